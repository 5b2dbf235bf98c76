"""The validated specification of a mixed model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.arrays import Array
from pyrelfac.common.linalg import Vector
from pyrelfac.families.base import Family
from pyrelfac.spec.base import Dimensions, ModelSpec
from pyrelfac.syntax.tree import Formula


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """The columns of one part of a formula: its fixed terms, or those of one group term."""

    names: tuple[str, ...]
    # (rows, columns), standardized.
    values: Array
    # Turns coefficients of `values` into those of the raw, uncentered columns.
    to_raw: Array
    # The raw coefficients that predict 1 in every row. All zero if there are none.
    constant: Array

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True, eq=False)
class Outcome:
    """The modeled column. The family's location is ``center + scale·(terms + offset)``."""

    name: str
    family: Family
    # What the likelihood reads: standardized for a conjugate family, a proportion for a binomial
    # one, a category's index for a Bernoulli or cumulative one, and otherwise the raw value.
    values: Array
    center: float = 0.0
    scale: float = 1.0
    # The names of the categories, in order, and for a cumulative outcome their scores.
    levels: tuple[str, ...] = ()
    scores: tuple[float, ...] = ()
    # The raw values. If None, they are ``center + scale·values``.
    observed: Array | None = None
    trials: Array | None = None
    offset: Array | None = None
    # The family's shape is this times the shape parameters.
    shape_unit: float = 1.0

    @property
    def raw(self) -> Array:
        return self.center + self.scale * self.values if self.observed is None else self.observed

    @cached_property
    def _median(self) -> float:
        return float(np.median(self.raw))

    def linearize_shape(self, shape: Vector) -> Vector:
        """Apply `Family.linearize_shape` to values of the shape parameters."""
        return self.family.linearize_shape(shape, self._median / self.shape_unit)


@dataclass(frozen=True)
class Smooth:
    """A ``gp()`` term: a curve that is added to the linear term of its covariate."""

    # Such as "rt ~ gp(trial)".
    name: str
    covariate: str
    # Whether it is a term of rel(), and the index of its covariate among those fixed terms.
    is_rel: bool
    column: int
    m: int
    boundary: float


@dataclass(frozen=True, eq=False)
class Grouping:
    """A column whose levels have effects: first on rel, then on the mean."""

    column: str
    # The data's own value for each level, and each row's index among them.
    labels: pd.Index
    codes: NDArray[np.int64]
    rel: DesignMatrix
    mean: DesignMatrix
    # The effects of || terms. All the others correlate.
    uncorrelated: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """Each effect, such as ``1|id``."""
        return self.rel.names + self.mean.names


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedSpec(ModelSpec):
    """A mixed model that has been validated against its data.

    The family's location is the sum of the `mean` terms. Minus the log of its scale is the sum of
    the `rel` terms, of which a family without a scale has none. Where thresholds replace the
    intercepts, the first column of both is zero and has no parameter.
    """

    outcome: Outcome
    mean: DesignMatrix
    rel: DesignMatrix
    groupings: tuple[Grouping, ...]
    # The grouping whose levels LOO leaves out.
    person: int
    # What each row adds to its squared error: 0, or the variance of rounding for an exact fit.
    rounding: Array
    smooths: tuple[Smooth, ...] = ()

    @property
    def formula(self) -> Formula:
        """The outcome's formula."""
        assert self.parsed.outcome is not None
        return self.parsed.outcome

    @property
    def has_rel(self) -> bool:
        """Whether the error variance differs between rows."""
        return len(self.rel) > 1 or any(grouping.rel for grouping in self.groupings)

    @cached_property
    def effect_names(self) -> list[str]:
        """For each grouping, the name of its array of effects: ``effect`` for the people's."""
        numbers = iter(range(2, len(self.groupings) + 1))
        return [
            "effect" if g == self.person else f"effect_{next(numbers)}"
            for g in range(len(self.groupings))
        ]

    @cached_property
    def dimensions(self) -> dict[str, Dimensions]:
        # The effects are in the data's units.
        table: Dimensions = {"parameter_name": [p.name for p in self.parameters]}
        weights = [f"{smooth.name}[{k + 1}]" for smooth in self.smooths for k in range(smooth.m)]
        shared: dict[str, Dimensions] = (
            {"gp_weight": {"gp_weight_name": weights}} if weights else {}
        )
        return {"parameter": table, **shared} | {
            name: {
                "person" if name == "effect" else name.replace("effect", "level"): grouping.labels,
                f"{name}_name": grouping.names,
            }
            for name, grouping in zip(self.effect_names, self.groupings, strict=True)
        }

    @cached_property
    def fixed_twins(self) -> list[list[int | None]]:
        """For each grouping's effects on the mean, the index of an equal fixed column, or None."""
        fixed = list(enumerate(self.mean.values.T))
        return [
            [next((j for j, x in fixed if np.array_equal(x, z)), None) for z in g.mean.values.T]
            for g in self.groupings
        ]

    def get_effect_transform(self, g: int) -> Array:
        """Return the matrix that takes one level's standardized effects to the data's units."""
        rel, mean = self.groupings[g].rel.to_raw, self.outcome.scale * self.groupings[g].mean.to_raw
        corner = np.zeros((len(rel), len(mean)))
        return np.block([[rel, corner], [corner.T, mean]])
