"""The item sets that omega describes, and their keyed sum scores at a model's draws."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pyrelfac.analysis.omega.bounded_sum_score import BoundedSumScore
from pyrelfac.analysis.omega.styled_sum_score import StyledSumScore
from pyrelfac.analysis.omega.sum_score import SumScore
from pyrelfac.common.arguments import select_names, validate_choice
from pyrelfac.common.arrays import Array, Floats, stack_chains
from pyrelfac.common.linalg import (
    Matrix,
    Vector,
    dot,
    quadratic_form,
    select_submatrix,
    stack_matrix,
)
from pyrelfac.common.ops import is_zero
from pyrelfac.families.errors import NormalError, compute_pearson_correlation
from pyrelfac.families.mixtures import build_normal_mixture
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.models.factor.equations import build_equations
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.parameters import Parameter

# Person-level tables use all draws up to this many draws × people, and `THINNED_DRAW_COUNT` draws
# above it.
_MAX_UNTHINNED_SIZE = 1_500_000
THINNED_DRAW_COUNT = 1000


@dataclass(frozen=True)
class Scale:
    """The items of a factor or, where `factor` is None, all items."""

    name: str
    factor: int | None
    items: tuple[int, ...]
    # True for a second-order factor or a bifactor model's general factor, which need omega2.
    is_general: bool = False

    @property
    def default_kind(self) -> str:
        """The kind of omega to report when only one is shown."""
        return "omega2" if self.is_general else "omega1"


def get_scales(spec: FactorSpec, kind: str = "omega1") -> list[Scale]:
    """List the scales that `kind` describes, ordered by each factor's first loading."""
    validate_choice("kind", kind, ("omega1", "omega2", "total"))
    items: dict[int, set[int]] = {}
    for _, loading in spec.get_item_loadings():
        if loading.op == "=~" and loading.fixed != 0:
            items.setdefault(loading.column, set()).add(loading.row)
    if kind == "total":
        return [Scale("total", None, tuple(sorted(set().union(*items.values()))))]
    higher_order_paths = [
        p
        for _, p in spec.get_parameters("path")
        if p.op == "=~" and p.fixed != 0 and p.row not in spec.phantom_items
    ]
    for path in sorted(higher_order_paths, key=lambda path: -path.column):
        items.setdefault(path.column, set()).update(items.get(path.row, ()))
    general = {path.column for path in higher_order_paths}
    general |= {
        f for f, indices in items.items() if any(other < indices for other in items.values())
    }
    return [
        Scale(spec.factors[f].name, f, tuple(sorted(indices)), f in general)
        for f, indices in items.items()
        if indices and not spec.factors[f].observed
    ]


def select_scales(spec: FactorSpec, factor: str | list[str] | None) -> list[Scale]:
    """Select the scales named by `factor`, or all scales if it is None."""
    scales = {subscale.name: subscale for subscale in get_scales(spec)}
    return [scales[name] for name in select_names(factor, scales, "factor with items named")]


def get_thinning_slice(draws: Draws, max_draw_count: int = THINNED_DRAW_COUNT) -> slice:
    """Return a slice that selects at most `max_draw_count` evenly spaced stacked draws."""
    return slice(
        None, None, -(-draws.parameter.shape[0] * draws.parameter.shape[1] // max_draw_count)
    )


def get_person_thinning_slice(draws: Draws) -> slice:
    """Return the slice of the stacked draws that person-level tables use."""
    size = sum(np.prod(block.score.shape[:3]) for block in split_blocks(draws))
    return (
        slice(None)
        if size <= _MAX_UNTHINNED_SIZE
        else get_thinning_slice(draws, THINNED_DRAW_COUNT)
    )


def thin_if_expensive(draws: Draws, kind: str, scale: str) -> Draws:
    """Thin large `draws` for total omega of non-exact items with several reliability factors.

    One-dimensional interpolation does not apply there, so each person costs about 20 times as much.
    """
    spec, interval = draws.spec, get_person_thinning_slice(draws).step
    is_bounded = scale == "observed" and not all(x.response_type.is_exact for x in spec.items)
    if kind != "total" or not is_bounded or len(spec.reliabilities) < 2 or interval is None:
        return draws
    return Draws(spec, {k: np.ascontiguousarray(a) for k, a in draws.thin(interval).arrays.items()})


def get_factor_units(draws: Draws, index: int) -> tuple[Floats, Floats]:
    """Return the mean and the SD that factor `index` is reported with, each as (draw, 1)."""
    if draws.spec.factors[index].observed:
        return build_equations(draws).get_outcome_moments(index)
    sd = stack_chains(draws.factor_sd)[:, index, None]
    mean = stack_chains(draws.factor_moment)[:, index, None] if draws.spec.has_factor_means else 0.0
    return mean * sd, sd


class MeasurementModel:
    """The measurement model at `draw_slice` of the stacked draws, which are on axis 0."""

    _dtype: ClassVar[type[np.floating]] = np.float32

    def __init__(self, draws: Draws, draw_slice: slice = slice(None)) -> None:
        self.draws, self.spec, self.equations = (
            draws,
            draws.spec,
            build_equations(draws, draw_slice),
        )
        self.rel_score = stack_chains(draws.rel_score)[draw_slice]
        self.draw_count = len(self.rel_score)

    def build_sum_score(self, subscale: Scale, kind: str, scale: str = "observed") -> SumScore:
        """Build the keyed sum of a scale's items in raw units, or of their latent responses."""
        validate_choice("scale", scale, ("observed", "latent"))
        equations, items = self.equations, [self.spec.items[j] for j in subscale.items]
        is_bounded = scale == "observed" and not all(x.response_type.is_exact for x in items)
        unit = max(item.scale for item in items)
        loadings, log_sds, correlations = self._item_equations
        loading = self.stack_matrix([loadings[j] for j in subscale.items])
        linear = SumScore(
            weight=np.array([item.key * item.scale / unit for item in items], np.float32),
            unit=unit,
            loading=loading,
            factor_correlation=self.factor_correlation,
            target=None
            if subscale.factor is None
            else self._compute_target(subscale.factor, loading),
            other_factors_are_error=kind == "omega2",
            log_sd=self.stack_matrix([[log_sds[j] for j in subscale.items]])[:, 0],
            rel_loading=self.stack_matrix([equations.rel_loading[j] for j in subscale.items]),
            residual_pairs=tuple(
                (subscale.items.index(j), subscale.items.index(k), correlation.astype("f4"))
                for (j, k), correlation in correlations.items()
                if j in subscale.items and k in subscale.items
            ),
        )
        if not is_bounded:
            return linear
        bounded = BoundedSumScore(
            **vars(linear),
            mixtures=tuple(
                # The moments of an exact item's score don't depend on the shape of its error.
                build_normal_mixture(
                    NormalError() if item.response_type.is_exact else equations.errors[j],
                    self.draw_count,
                )
                for j, item in zip(subscale.items, items, strict=True)
            ),
            scores=tuple(
                item.response_type.build_score(
                    np.ascontiguousarray(
                        self.stack_matrix([equations.thresholds[j]]).transpose(2, 0, 1)
                    ),
                    self.stack_matrix([[equations.intercept[j]]])[:, 0],
                )
                for j, item in zip(subscale.items, items, strict=True)
            ),
            slope=self.stack_matrix([equations.item_slope[j] for j in subscale.items]),
        )
        if self.spec.style_index is None or not any(item.has_style for item in items):
            return bounded
        return StyledSumScore(
            **vars(bounded),
            style_loading=equations.style_loading[-1].astype("f4"),
            midpoints=tuple(
                (equations.compute_midpoint(j) - equations.intercept[j]).astype("f4")
                if item.has_style
                else None
                for j, item in zip(subscale.items, items, strict=True)
            ),
        )

    @cached_property
    def _item_equations(self) -> tuple[Matrix, Vector, dict[tuple[int, int], Array]]:
        """The items' loadings, log error SDs and error correlations, without phantom factors.

        A phantom factor's disturbance is its item's error, and reaches the items that it predicts.
        """
        equations, phantoms = self.equations, self.spec.phantom_items
        loadings, log_sds = list(equations.loading), list(equations.log_sd)
        correlations = {
            (p.row, p.column): self.compute_error_correlation(p)
            for _, p in self.spec.get_parameters("residual_correlation")
        }
        # Each phantom's item, as a linear function of the other factors and of the disturbances.
        on_factors: dict[int, Vector] = {}
        on_errors: dict[int, Vector] = {}
        for f, j in phantoms.items():
            paths, columns = equations.path[f], range(len(self.spec.factors))
            earlier = [paths[k] for k in on_factors]
            direct = [0.0 if k in phantoms else paths[k] for k in columns]
            own = [equations.structure.disturbance_sd[f] if k == f else 0.0 for k in columns]
            for rows, row in ((on_factors, direct), (on_errors, own)):
                rows[f] = [dot(earlier, [x[k] for x in rows.values()], row[k]) for k in columns]
            loadings[j] = [dot([equations.loading[j][f]], [x]) for x in on_factors[f]]
        block = select_submatrix(equations.correlation, *[range(len(self.spec.factors))] * 2)
        sds = {f: np.sqrt(quadratic_form(row, block, row)) for f, row in on_errors.items()}
        for f, j in phantoms.items():
            log_sds[j] = np.log(equations.loading[j][f] * sds[f])
        for f, g in combinations(phantoms, 2):
            if not is_zero(covariance := quadratic_form(on_errors[f], block, on_errors[g])):
                correlations[phantoms[g], phantoms[f]] = covariance / (sds[f] * sds[g])
        return loadings, log_sds, correlations

    def compute_error_correlation(self, p: Parameter) -> Array:
        """Compute the Pearson correlation, as (draw, 1), that a residual correlation implies."""
        errors, correlation = self.equations.errors, self.equations.residual_correlation
        return compute_pearson_correlation(
            errors[p.row], errors[p.column], correlation[p.row][p.column]
        )

    def stack_matrix(self, matrix: Matrix) -> NDArray[Any]:
        """Stack a `matrix` of the equations into an array with shape (draw, row, column)."""
        return stack_matrix(matrix, (self.draw_count, 1))[:, 0].astype(self._dtype, copy=False)

    @cached_property
    def factor_correlation(self) -> Floats:
        """Ψ, as (draw, factor, factor)."""
        return self.stack_matrix(self.equations.structure.compute_factor_correlation())

    def _compute_target(self, factor: int, loading: Floats) -> Floats:
        paths = (
            p for _, p in self.spec.get_parameters("path") if p.row not in self.spec.phantom_items
        )
        if any(p.op == "=~" and p.column == factor for p in paths):
            identity = np.eye(len(self.spec.factors), dtype=np.float32)
            effect = np.linalg.inv(identity - self.stack_matrix(self.equations.path))[:, :, factor]
        else:
            return np.ascontiguousarray(loading[:, :, factor])
        return np.einsum("djf,df->dj", loading, effect)
