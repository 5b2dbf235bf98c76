"""The priors of a factor model's parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

from pyrelfac.common.arrays import split_by_sizes
from pyrelfac.common.linalg import Vector
from pyrelfac.common.priors import Prior
from pyrelfac.models.backend import Backend
from pyrelfac.models.factor.constraints import (
    STRUCTURAL_KINDS,
    BlockValues,
    LabelValues,
    compute_factor_moments,
    find_free_rows,
    get_raw_units,
    resolve_block,
)
from pyrelfac.models.priors import JointPriorSite, PriorSite
from pyrelfac.models.sites import Deterministic
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.parameters import Parameter, ParameterKind

# Rows of the whole table, each with its index.
type _Rows = list[tuple[int, Parameter]]

_ITEM_KINDS: tuple[ParameterKind, ...] = ("loading", "intercept", "log_sd")
# These have no units, or those of a reliability factor, so they have one value for all scales.
_UNITLESS_KINDS = (
    *("gp_amplitude", "group_sd", "style_loading", "style_mean", "error_tail", "error_skew"),
)
# In the order of sampling: a term of rel() follows the loadings and hyperparameters that scale it.
_INDEPENDENT_KINDS: tuple[ParameterKind, ...] = (
    *("style_loading", "rel_loading", "item_slope", "outcome_mean", "outcome_sd", "gp_amplitude"),
    *("gp_length_scale", "rel_slope", "rel_path", "group_sd", "error_tail", "error_skew"),
    *("factor_mean", "disturbance_sd", "style_mean"),
)
_UNIFORM_CORRELATION = Prior("Uniform", lower=-1, upper=1)


@dataclass(frozen=True, eq=False)
class StructuralPriorSite(JointPriorSite):
    """The correlations and standardized paths of the structural model of `spec`."""

    spec: FactorSpec


def sample_parameters(backend: Backend, spec: FactorSpec) -> list[BlockValues]:
    """Return the standardized values of the parameters, for each of ``spec.block_specs``."""
    known_labels: set[str | None] = set()
    free_rows = [find_free_rows(block, known_labels) for block in spec.block_specs]
    starts = [0, *accumulate(len(block.parameters) for block in spec.block_specs)]
    free = {
        start + i: p for start, own in zip(starts, free_rows, strict=False) for i, p in own.items()
    }
    values: Vector = [0.0] * len(spec.parameters)
    for site in (site for site in _iterate_sites(spec, free) if site.rows):
        for (i, p), value in zip(site.rows, backend.sample(site), strict=True):
            values[i] = -value if p.kind == "rel_loading" else value

    tables = split_by_sizes(values, [len(block.parameters) for block in spec.block_specs])
    blocks = list(map(BlockValues, spec.block_specs, tables, strict=True))
    labels: LabelValues = {}
    for block, own in zip(blocks, free_rows, strict=True):
        resolve_block(block, own, labels)
        _record_factor_sds(backend, block)
    _record_kinds(backend, spec, blocks)
    for block in (block for block in blocks if block.spec.has_factor_means):
        block.moments = compute_factor_moments(block, blocks[0] if spec.group_column else block)
    table = [value for block in blocks for value in block.values]
    backend.deterministic(Deterministic("parameter", spec.dimensions["parameter"], table))
    return blocks


def _iterate_sites(spec: FactorSpec, free: dict[int, Parameter]) -> Iterator[PriorSite]:
    def select(*kinds: ParameterKind) -> _Rows:
        return [(i, free[i]) for i, _ in spec.get_parameters(*kinds) if i in free]

    def select_block(rows: _Rows, block: FactorSpec) -> _Rows:
        return [(i, p) for i, p in rows if p.block == block.block_name]

    def has_derived_row(block: FactorSpec, *kinds: ParameterKind) -> bool:
        return any(i not in free for i, _ in select_block(spec.get_parameters(*kinds), block))

    def get_name(kind: ParameterKind, rows: _Rows) -> str:
        # The variable with the name of a kind has all its rows.
        return kind if len(rows) == len(spec.get_parameters(kind)) else f"{kind}_free"

    for kind in _ITEM_KINDS:
        yield PriorSite(f"{kind}_std", select(kind))
    yield JointPriorSite(get_name("threshold", select("threshold")), select("threshold"))
    # Beside a derived value, the free ones have no known joint support, so they are independent.
    residual, independent = list[tuple[int, Parameter]](), list[tuple[int, Parameter]]()
    for block in spec.block_specs:
        is_joint = not has_derived_row(block, "residual_correlation")
        (residual if is_joint else independent).extend(
            select_block(select("residual_correlation"), block)
        )
    yield JointPriorSite(get_name("residual_correlation", residual), residual)
    for block in spec.block_specs:
        rows = select_block(select(*STRUCTURAL_KINDS), block)
        kinds = STRUCTURAL_KINDS[: 1 if has_derived_row(block, *STRUCTURAL_KINDS) else None]
        joint = (
            [] if has_derived_row(block, "correlation") else [x for x in rows if x[1].kind in kinds]
        )
        name = "structure_std" if block.get_parameters("path", "factor_slope") else "correlation"
        yield StructuralPriorSite(name + block.suffix, joint, block)
        independent += [row for row in rows if row not in joint]
    yield PriorSite(
        "constrained_std",
        [
            (i, replace(p, prior=_UNIFORM_CORRELATION) if p.prior.family == "LKJ" else p)
            for i, p in independent
        ],
    )
    for kind in _INDEPENDENT_KINDS:
        name = get_name(kind, select(kind)) if kind in _UNITLESS_KINDS else f"{kind}_std"
        yield PriorSite("rel_loading_abs" if kind == "rel_loading" else name, select(kind))


def _record_factor_sds(backend: Backend, block: BlockValues) -> None:
    """Record the latent factors' SDs. An outcome's is a parameter, and is recorded as 1."""
    spec = block.spec
    pairs = list(zip(spec.factors, block.factor_sds, strict=True))
    sds = [1.0 if factor.observed else sd for factor, sd in pairs]
    # PyMC's dimension "factor" has only the latent factors of one level, so this needs its own.
    name = "factor_sd" + spec.suffix
    site = Deterministic(name, {f"{name}_name": spec.dimensions["factor_sd"]["factor"]}, sds)
    block.factor_sds = backend.deterministic(site)


def include_outcome_sds(spec: FactorSpec, values: Vector, factor_sds: Vector) -> Vector:
    """Return `factor_sds` with each observed factor's SD in the data's units."""
    rows = spec.get_parameters("outcome_sd")
    observed = {p.row: values[i] * spec.factors[p.row].scale for i, p in rows}
    return [observed.get(f, sd) for f, sd in enumerate(factor_sds)]


def _record_kinds(backend: Backend, spec: FactorSpec, blocks: list[BlockValues]) -> None:
    """Pass the values through a deterministic for each kind, in the data's units."""
    # An outcome's SD is the unit of the paths to it, so it comes first.
    for kind in sorted(dict.fromkeys(p.kind for p in spec.parameters), key="outcome_sd".__ne__):
        rows = [(block, *row) for block in blocks for row in block.spec.get_parameters(kind)]
        units = (get_raw_units(block.spec, p, block.factor_sds) for block, _, p in rows)
        site = Deterministic(
            kind,
            {f"{kind}_name": [p.qualified_name for _, _, p in rows]},
            [block.values[i] for block, i, _ in rows],
            *map(list, zip(*units, strict=True)),
        )
        for (block, i, _), value in zip(rows, backend.deterministic(site), strict=True):
            block.values[i] = value
        for block in blocks if kind == "outcome_sd" else ():
            block.factor_sds = include_outcome_sds(block.spec, block.values, block.factor_sds)
