"""The validated specification of a factor model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.graphs import find_connected_components
from pyrelfac.families.response_types import ContinuousResponse, OrdinalResponse, ResponseType
from pyrelfac.spec.base import Dimensions, ModelSpec
from pyrelfac.spec.design import Covariate, Design
from pyrelfac.spec.parameters import Parameter
from pyrelfac.syntax.tree import STYLE, ParsedModel

# Of each factor, in units of its SD in its own group: its mean there, and its mean and SD in the
# reference group.
FACTOR_MOMENTS = ("mean", "reference_mean", "reference_sd")
# The blocks of a two-level model.
WITHIN, BETWEEN = "within", "between"


@dataclass(frozen=True)
class Item:
    """An indicator. Its responses are stored as given: a reversed item has a negative loading."""

    name: str
    kind: Literal["continuous", "ordered", "censored"]
    key: int
    # standardized = (raw - center) / scale. An ordered item has 0 and 1.
    center: float
    scale: float
    # The ends of the response scale in raw units: a reversed item scores low + high - x.
    low: float
    high: float
    # Ordered: the score and the name of each category, in increasing order.
    values: tuple[float, ...] = ()
    labels: tuple[str, ...] = ()
    # Censored: the raw value at which responses are censored, for each censored end.
    floor: float | None = None
    ceiling: float | None = None
    errors: Literal["normal", "johnson_su"] = "normal"

    @property
    def has_style(self) -> bool:
        """Whether a style factor applies: the item has both extreme and moderate categories."""
        return len(self.values) > 2

    @cached_property
    def midpoint_weights(self) -> NDArray[np.float64]:
        """The weights of the thresholds that give the middle of the response scale."""
        positions = 0.5 * np.add(self.values[:-1], self.values[1:])
        middle = 0.5 * (self.low + self.high)
        return np.array([np.interp(middle, positions, row) for row in np.eye(len(positions))])

    @cached_property
    def response_type(self) -> ResponseType:
        """How the latent response is observed."""
        if self.kind == "ordered":
            return OrdinalResponse(self.values)
        return ContinuousResponse(self.center, self.scale, self.floor, self.ceiling)


def find_interval_blocks(
    items: Sequence[Item], pairs: Iterable[tuple[int, int]]
) -> list[list[int]]:
    """Find each set of three or more ordered or censored items that the correlated `pairs` link.

    Their joint probability has no closed form.
    """
    blocks = find_connected_components(len(items), pairs)
    intervals = ([j for j in block if items[j].kind != "continuous"] for block in blocks)
    return [block for block in intervals if len(block) > 2]


@dataclass(frozen=True)
class Factor:
    """A variable of the structural model: a latent factor, or an observed outcome or mediator."""

    name: str
    # The total variance that it is reported with; None where constraints or the data set it.
    variance: float | None = 1.0
    observed: bool = False
    # Observed: standardized = (raw - center) / scale. Latent: the same for the priors of its
    # intercept and its disturbance's SD.
    center: float = 0.0
    scale: float = 1.0
    # The fixed variance of the disturbance of a factor that has predictors.
    residual_variance: float | None = None
    # For a phantom factor: the index of the item that it equals, and whose name it has.
    item: int | None = None

    @property
    def is_latent(self) -> bool:
        """Whether this is a factor that the model text defines, or a cluster's scale."""
        return not self.observed and self.item is None


@dataclass(frozen=True)
class Smooth:
    """The Gaussian process of a ``gp()`` term. Its linear part is a rel_path or a rel_slope."""

    reliability: int
    # Exactly one of the two is an index; the other is None.
    factor: int | None
    covariate: int | None
    m: int
    boundary: float


@dataclass(frozen=True)
class Grouping:
    """A ``(1 | column)`` term of a reliability factor, the style factor, or a `factor`."""

    # Exactly one of `reliability` and `factor` is an index; the other is None.
    reliability: int | None
    column: str
    levels: tuple[str, ...]
    factor: int | None = None


@dataclass(frozen=True, eq=False)
class PersonData:
    """What the model reads about each person, a row each."""

    # (people, items): standardized values, or an ordered item's category from 0. NaN is missing.
    responses: NDArray[np.float64]
    # (people, covariates), standardized.
    covariates: NDArray[np.float64]
    # (people, groupings): the index of the level, or -1 where the group is not given.
    groups: NDArray[np.int64]
    # (people, factors): standardized values of observed factors; NaN if latent or missing.
    outcomes: NDArray[np.float64]
    # The data's own row labels.
    index: pd.Index
    # In a two-level model, whose people are rows: the index of each one's cluster.
    clusters: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.responses)

    def take(self, rows: NDArray[np.int64]) -> PersonData:
        """Select people by index. If `rows` has several axes, so do the arrays."""
        arrays = {name: x[rows] for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return PersonData(**arrays, index=self.index[rows.ravel()])


@dataclass(frozen=True, eq=False)
class Block:
    """One group or level of a model. Its parameters are those whose `block` is `name`."""

    name: str
    # Its own rows, with each constraint written out.
    parsed: ParsedModel
    factors: tuple[Factor, ...]
    # The indices of its people.
    rows: NDArray[np.int64]
    # The between level has its own items and covariates, and its people are the clusters.
    base: FactorSpec | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class FactorSpec(ModelSpec):
    """A factor model that has been validated against its data.

    With `blocks`, the equations hold for each of `block_specs`, and not for this specification.
    """

    items: tuple[Item, ...]
    # Each factor stands after all that predict it or that it indicates.
    factors: tuple[Factor, ...]
    # For each reliability factor, the index of its factor.
    reliabilities: tuple[int, ...]
    covariates: tuple[Covariate, ...]
    smooths: tuple[Smooth, ...]
    groupings: tuple[Grouping, ...]
    people: PersonData
    # Which raw columns make the covariates, and how.
    design: Design = field(default_factory=Design, repr=False)
    blocks: tuple[Block, ...] = ()

    @property
    def group_column(self) -> str | None:
        """The column of ``group=``."""
        return self.options.get("group")

    @property
    def cluster_column(self) -> str | None:
        """The column of ``cluster=``. The blocks are then `WITHIN` and `BETWEEN`."""
        return self.options.get("cluster")

    @property
    def is_reference(self) -> bool:
        """Whether this is the first block, or the only one."""
        return True

    @property
    def block_name(self) -> str | None:
        """The name of the group or level, if this is one of a specification's `block_specs`."""
        return None

    @property
    def suffix(self) -> str:
        """What the names of this block's arrays and PyMC variables end with."""
        return ""

    @property
    def pooled(self) -> FactorSpec:
        """The specification of the whole sample, over which covariate terms are centered."""
        return self

    @property
    def block_specs(self) -> tuple[FactorSpec, ...]:
        """The single-group specification of each block; without blocks, this one."""
        return self._block_specs or (self,)

    @cached_property
    def _block_specs(self) -> tuple[FactorSpec, ...]:
        return tuple(self._build_block_spec(index) for index in range(len(self.blocks)))

    def _build_block_spec(self, index: int) -> FactorSpec:
        block = self.blocks[index]
        base = block.base or self
        values: dict[str, Any] = {x.name: getattr(base, x.name) for x in fields(FactorSpec)}
        values |= {
            "options": self.options,
            "blocks": (),
            "parsed": block.parsed,
            "factors": block.factors,
            "parameters": tuple(p for p in self.parameters if p.block == block.name),
            "people": base.people.take(block.rows),
            "data": base.data.iloc[block.rows],
        }
        return BlockSpec(**values, parent=self, index=index)

    @property
    def row_order(self) -> NDArray[np.intp] | slice:
        """The index that restores the data's order to the groups' people, end to end."""
        if self.group_column is None:
            return slice(None)
        return np.argsort(np.concatenate([block.rows for block in self.blocks]))

    @cached_property
    def auxiliary_items(self) -> list[int]:
        """The items whose likelihood takes an auxiliary variable for each person."""
        pairs = [(p.row, p.column) for _, p in self.get_parameters("residual_correlation")]
        return [j for block in find_interval_blocks(self.items, pairs) for j in block[:-1]]

    @cached_property
    def unmeasured_factors(self) -> list[int]:
        """The latent factors without indicators: a cluster's ``rel(f)`` and ``sd(f)``."""
        measured = {p.lhs for p in self.parameters if p.op == "=~"}
        return [f for f, x in enumerate(self.factors) if x.is_latent and x.name not in measured]

    @cached_property
    def phantom_items(self) -> dict[int, int]:
        """By the index of each phantom factor, that of its item."""
        return {f: x.item for f, x in enumerate(self.factors) if x.item is not None}

    def get_item_loadings(self) -> list[tuple[int, Parameter]]:
        """Return the items' loadings as written: a phantom factor's has its item as the `row`."""
        phantoms = self.phantom_items
        return [
            (i, p if p.kind == "loading" else replace(p, row=phantoms[p.row]))
            for i, p in self.get_parameters("loading", "path")
            if p.op == "=~" and p.column not in phantoms
            if p.kind == "loading" or p.row in phantoms
        ]

    def is_phantom_link(self, p: Parameter) -> bool:
        """Return whether `p` only equates an item with its phantom factor, and is not reported."""
        return p.kind in ("loading", "log_sd") and p.row in self.phantom_items.values()

    @cached_property
    def has_factor_means(self) -> bool:
        """Whether a factor's mean may be other than 0."""
        return self.pooled is not self or bool(self.get_parameters("factor_mean"))

    @cached_property
    def has_marker_parameters(self) -> bool:
        """Whether each free factor SD follows from a standardized loading, and is no parameter."""
        return (
            self.is_reference
            and not self.get_parameters("disturbance_sd")
            and all(factor.residual_variance is None for factor in self.factors)
            and len(set(self.variance_labels.values())) == len(self.variance_labels)
        )

    @cached_property
    def variance_labels(self) -> dict[int, str]:
        """By factor index, the label of its variance or, if it has predictors, its residual's."""
        labels = {r.lhs: r.label for r in self.parsed.rows if r.op == "~~" and r.lhs == r.rhs}
        return {f: label for f, x in enumerate(self.factors) if (label := labels.get(x.name))}

    @cached_property
    def covariate_means(self) -> list[float]:
        """The means of the design matrix, which is centered over the pooled sample."""
        if self.pooled is self:
            return [0.0] * len(self.covariates)
        return self.people.covariates.mean(axis=0).tolist()

    @property
    def style_index(self) -> int | None:
        """The style factor's index in `rel_names`, if there is one."""
        return len(self.reliabilities) if self.get_parameters("style_loading") else None

    @property
    def rel_names(self) -> list[str]:
        """The factors that scale responses: ``rel(f)`` for each, and then any ``style()``."""
        names = [f"rel({self.factors[f].name})" for f in self.reliabilities]
        return names if self.style_index is None else [*names, STYLE]

    @property
    def smooth_names(self) -> list[str]:
        """``rel(f) ~ gp(v)`` for each smooth."""
        rows = self.get_parameters("gp_amplitude")[: len(self.smooths)]
        return [p.name.removesuffix(".amplitude") for _, p in rows]

    @property
    def grouping_names(self) -> list[str]:
        """``rel(f) ~ 1|column`` for each grouping."""
        rows = self.get_parameters("group_sd")
        return [f"{p.lhs} ~ 1|{g.column}" for (_, p), g in zip(rows, self.groupings, strict=False)]

    @cached_property
    def dimensions(self) -> dict[str, Dimensions]:
        # Every row of the table, fixed and equal ones included.
        parameter: Dimensions = {"parameter_name": [p.name for p in self.parameters]}
        if self.blocks:
            return {
                name + block.suffix: {qualify_dim(dim, block): x for dim, x in own.items()}
                for block in self.block_specs
                for name, own in block.dimensions.items()
                if name != "parameter"
            } | {"parameter": {"parameter_name": [p.qualified_name for p in self.parameters]}}
        factors = [factor.name for factor in self.factors]
        auxiliary_names = [self.items[j].name for j in self.auxiliary_items]
        noise: Dimensions = {
            "person": self.people.index,
            f"auxiliary{self.suffix}": auxiliary_names,
        }
        item_effects: Dimensions = {
            "person": self.people.index,
            "item": [x.name for x in self.items],
        }
        moments = [f"{moment}({name})" for moment in FACTOR_MOMENTS for name in factors]
        smooths = zip(self.smooth_names, self.smooths, strict=True)
        groupings = zip(self.grouping_names, self.groupings, strict=True)
        return {
            "parameter": parameter,
            "gp_weight": {"gp_basis": [f"{x}[{m + 1}]" for x, s in smooths for m in range(s.m)]},
            # Centered over the people.
            "group_effect": {"level": [f"{x}[{v}]" for x, g in groupings for v in g.levels]},
            # The SD that a factor is reported with; markers and shared labels make it vary.
            "factor_sd": {"factor": factors},
            **({"factor_moment": {"moment": moments}} if self.has_factor_means else {}),
            # η, of mean 0 and unit variance in its group; then r and any style score s.
            "score": {"person": self.people.index, "factor": factors},
            "rel_score": {"person": self.people.index, "rel_factor": self.rel_names},
            # Each item's residual ε in each cluster.
            **(
                {"item_effect": item_effects}
                if self.block_name == BETWEEN and self.cluster_column
                else {}
            ),
            **({"residual_noise": noise} if self.auxiliary_items else {}),
        }

    def find_smooth(self, p: Parameter) -> int | None:
        """Find the index of the smooth whose linear part is `p`, if there is one."""
        for s, smooth in enumerate(self.smooths):
            columns = {"rel_path": smooth.factor, "rel_slope": smooth.covariate}
            if p.row == smooth.reliability and p.column == columns.get(p.kind):
                return s
        return None

    def is_gp_parameter(self, p: Parameter) -> bool:
        """Return whether `p` is a ``gp()`` term's slope, amplitude or length scale."""
        return p.kind in ("gp_amplitude", "gp_length_scale") or self.find_smooth(p) is not None

    def get_source_columns(
        self, covariates: Iterable[int]
    ) -> dict[str, Literal["numeric", "categorical"]]:
        """The raw columns that these covariates are made from, each with its type."""
        names = [name for c in covariates for name in self.covariates[c].columns]
        return {name: "categorical" if name in self.design.levels else "numeric" for name in names}


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockSpec(FactorSpec):
    """Block `index` of `parent`, as a model of its own people."""

    parent: FactorSpec = field(repr=False)
    index: int

    @property
    def block_name(self) -> str:
        return self.parent.blocks[self.index].name

    @property
    def suffix(self) -> str:
        return f"_{self.block_name}" if self.cluster_column else f"_g{self.index + 1}"

    @property
    def is_reference(self) -> bool:
        return self.index == 0

    @property
    def pooled(self) -> FactorSpec:
        return self if self.cluster_column else self.parent


def qualify_dim(dim: str, spec: FactorSpec) -> str:
    """Name a dimension of `spec`. Groups share all but that of their people."""
    is_between = spec.cluster_column is not None and spec.block_name == BETWEEN
    return dim + spec.suffix if dim == "person" or is_between else dim
