"""Resolution of the ``values=`` argument to a value for every parameter."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtri

from pyrelfac.common.arrays import split_by_sizes
from pyrelfac.common.linalg import Vector, stack_matrix
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.models.factor.constraints import (
    BlockValues,
    LabelValues,
    compute_factor_moments,
    find_free_rows,
    resolve_block,
)
from pyrelfac.models.factor.equations import FactorEquations, compute_covariate_covariance
from pyrelfac.models.factor.structural import StructuralModel
from pyrelfac.spec.factor.types import BETWEEN, FactorSpec
from pyrelfac.spec.parameters import Parameter
from pyrelfac.spec.prior_table import DEFAULT_PRIORS as CLASSES
from pyrelfac.spec.prior_table import resolve_keys

DEFAULT_VALUES = {
    "loading": 0.7,
    "intercept": 0.0,
    "log_sd": -0.5,
    "threshold": math.nan,  # Derived from the loadings.
    "item_slope": 0.3,
    "residual_correlation": 0.2,
    "path": 0.3,
    "factor_slope": 0.3,
    "factor_mean": 0.0,
    "disturbance_sd": 1.0,
    "outcome_mean": 0.0,
    "outcome_sd": 1.0,
    "correlation": 0.3,
    "rel_loading": -0.3,
    "rel_slope": 0.3,
    "rel_path": 0.3,
    "gp_amplitude": 1.0,
    "gp_length_scale": 1.0,
    "group_sd": 0.5,
    "style_loading": 0.35,
    "style_mean": 0.0,
    "error_tail": 0.5,
    "error_skew": 0.0,
}
# With an error SD of 1, this gives about the same standardized loading as the continuous default.
_ORDINAL_DEFAULTS = {"loading": 1.2, "log_sd": 0.0}
# Between clusters: the log SD of an item's effects, and the SDs of a factor, rel(f) and sd(f).
_ITEM_EFFECT_LOG_SD, _BETWEEN_FACTOR_SD, _CLUSTER_SCALE_SDS = -1.5, 0.7, {"rel": 1.0, "sd": 0.25}
# Exclusive bounds by kind. Outside them, the model is undefined or overflows.
_BOUNDS = {
    "correlation": (-1, 1),
    "residual_correlation": (-1, 1),
    "log_sd": (-20, 20),
    "rel_loading": (-5, 5),
    "style_loading": (-5, 5),
    "error_tail": (-3, 3),
    "error_skew": (-10, 10),
    "outcome_sd": (0, 1e9),
    "disturbance_sd": (0, 1e9),
    "gp_length_scale": (0, 1e9),
}


def get_thresholds(values: Mapping[str, Any]) -> list[float]:
    """Return the thresholds that ``values["threshold"]`` sets for all ordinal items, if any."""
    return [
        _validate_number("threshold", x) for x in np.ravel(values.get("threshold", [])).tolist()
    ]


def resolve_parameter_values(
    spec: FactorSpec, values: Mapping[str, Any], zero_slopes: set[tuple[str, int, int]]
) -> list[BlockValues]:
    """Return a value for each row of each group's parameter table.

    `zero_slopes` holds the (kind, row, column) of slopes that default to 0, because a
    user-supplied curve includes its linear term.
    """
    given = _parse_user_values(spec, values)
    table = [
        # A marker with its fixed value gives its factor an SD of 1.
        p.fixed
        if p.kind == "loading" and p.fixed is not None
        else given.get(
            i, 0.0 if (p.kind, p.row, p.column) in zero_slopes else _get_default(spec, p)
        )
        for i, p in enumerate(spec.parameters)
    ]
    tables = split_by_sizes(table, [len(block.parameters) for block in spec.block_specs])
    known_labels: set[str | None] = set()
    labels: LabelValues = {}
    blocks: list[BlockValues] = []
    for own, raw in zip(spec.block_specs, tables, strict=True):
        free = find_free_rows(own, known_labels)
        _validate_covariances(FactorEquations(own, raw))
        block = _resolve_from_raw(own, raw, free, labels)
        equations = FactorEquations(own, block.values)
        _validate_covariances(equations)
        _fill_thresholds(equations, raw)
        block = _resolve_from_raw(own, raw, free, labels)
        _validate_thresholds(own, raw, block.values)
        # The last pass records this group's labels.
        resolve_block(BlockValues(own, block.values), free, labels)
        blocks.append(block)
        if own.has_factor_means:
            block.moments = compute_factor_moments(block, blocks[0] if spec.group_column else block)
    return blocks


def _resolve_from_raw(
    spec: FactorSpec, raw: Vector, free: Collection[int], labels: LabelValues
) -> BlockValues:
    """Apply the constraints to values whose loadings are in the data's units."""
    first = BlockValues(spec, list(raw))
    with np.errstate(invalid="ignore"):
        resolve_block(first, free, dict(labels))
        block = BlockValues(spec, list(raw))
        for i, p in spec.get_parameters("loading"):
            block.values[i] *= first.factor_sds[p.column]
        resolve_block(block, free, dict(labels))
    return block


def assign_keys(spec: FactorSpec, reference: BlockValues) -> FactorSpec:
    """Set each item's key to the sign of its general-factor loading, or else of its largest."""
    loading = stack_matrix(FactorEquations(reference.spec, reference.values).loading, ())
    members = [set(np.flatnonzero(column)) for column in loading.T]
    is_specific = np.array([any(items < other for other in members) for items in members])
    key_factor = np.abs(loading * ~is_specific).argmax(axis=1)
    keys = np.where(loading[np.arange(len(loading)), key_factor] < 0, -1, 1).tolist()
    blocks = (replace(x, base=x.base and _set_keys(x.base, keys)) for x in spec.blocks)
    return replace(_set_keys(spec, keys), blocks=tuple(blocks))


def _set_keys(spec: FactorSpec, keys: list[int]) -> FactorSpec:
    items = (replace(item, key=key) for item, key in zip(spec.items, keys, strict=True))
    return replace(spec, items=tuple(items))


def _is_between(spec: FactorSpec, p: Parameter) -> bool:
    return spec.cluster_column is not None and p.block == BETWEEN


def _get_between_default(spec: FactorSpec, p: Parameter) -> float | None:
    """Return the default of a parameter of the between level `spec`, if it has its own."""
    if p.kind == "disturbance_sd":
        is_scale = p.row in spec.unmeasured_factors
        return _CLUSTER_SCALE_SDS[p.lhs.partition("(")[0]] if is_scale else _BETWEEN_FACTOR_SD
    if p.kind == "correlation":
        is_scale = p.row in spec.unmeasured_factors or p.column in spec.unmeasured_factors
        return 0.0 if is_scale else DEFAULT_VALUES[p.kind]
    return _ITEM_EFFECT_LOG_SD if p.kind == "log_sd" else None


def _get_default(spec: FactorSpec, p: Parameter) -> float:
    if _is_between(spec, p) and (value := _get_between_default(spec.block_specs[1], p)) is not None:
        return value
    if p.kind in _ORDINAL_DEFAULTS and spec.items[p.row].response_type.is_ordinal:
        return _ORDINAL_DEFAULTS[p.kind]
    if p.kind == "path" and p.op == "=~":
        return math.copysign(DEFAULT_VALUES["loading"], p.fixed or 1)
    if p.kind == "correlation" and p.row >= len(spec.factors):
        return 0.0
    return DEFAULT_VALUES[p.kind]


def _parse_user_values(spec: FactorSpec, values: Mapping[str, Any]) -> dict[int, float]:
    """Return the user's `values` by parameter index, on the scale of the parameter table."""
    table, thresholds = spec.parameters, get_thresholds(values)
    numbers = {key: _validate_number(key, x) for key, x in values.items() if key != "threshold"}
    user_values = resolve_keys(numbers, table, "values")
    named = resolve_keys({k: x for k, x in numbers.items() if k not in CLASSES}, table, "values")
    # The class log_sd is that of errors, and not of the items' cluster effects.
    for i in (i for i, p in spec.get_parameters("log_sd") if _is_between(spec, p)):
        user_values.pop(i, None)
    for i, x in named.items():
        user_values[i] = _convert_named_value(table[i], x)
    for i, p in spec.get_parameters("threshold") if thresholds else ():
        if len(thresholds) != (expected_count := len(spec.items[p.row].values) - 1):
            raise ValueError(
                f"{format_value(p.lhs)} has {expected_count + 1} categories, so 'threshold' "
                f"needs {expected_count} "
                f"numbers, not {len(thresholds)}."
            )
        user_values.setdefault(i, thresholds[p.column])
    for i, x in user_values.items():
        _validate_range(table[i], x)
    rel_loadings = {
        i: user_values[i] for i, _ in spec.get_parameters("rel_loading") if i in user_values
    }
    if rel_loadings and min(rel_loadings.values()) < 0 < max(rel_loadings.values()):
        raise ValueError(
            "values= has reliability loadings of both signs, but all must be negative, since "
            "higher reliability means a lower error SD. Give all as negative numbers, or all "
            "as magnitudes."
        )
    return user_values | {i: -abs(x) for i, x in rel_loadings.items()}


def _validate_number(key: str, x: Any) -> float:
    if isinstance(x, bool) or not isinstance(x, Real) or not abs(float(x)) < 1e9:
        raise ValueError(f"values= needs a finite number for {key!r}, not {x!r}.")
    return float(x)


def _convert_named_value(p: Parameter, x: float) -> float:
    if p.fixed is not None and p.kind != "path" and x != p.fixed:
        raise ValueError(
            f"The model fixes {p.name} at {p.fixed:g}, but values= gives it {x:g}. Remove one of "
            f"the two."
        )
    if p.kind == "outcome_sd":
        raise ValueError(
            f"{p.name} is a residual variance derived from the paths, so values= cannot set "
            f"it. Set the total SD with 'outcome_sd'."
        )
    if p.kind not in ("log_sd", "disturbance_sd"):
        return x
    if x <= 0:
        raise ValueError(
            f"{p.name} is an error variance or a factor's, which must be above 0, not {x:g}. For "
            f"the log of "
            "every error SD, use the key 'log_sd'."
        )
    return 0.5 * math.log(x) if p.kind == "log_sd" else math.sqrt(x)


def _validate_range(p: Parameter, x: float) -> None:
    low, high = _BOUNDS.get(p.kind, (-math.inf, math.inf))
    if not low < x < high:
        bounds = "be above 0" if low == 0 else f"lie between {low} and {high}"
        raise ValueError(f"The {p.kind} {p.name} must {bounds}, not {x:g}.")
    if p.kind == "path" and p.op == "=~" and p.fixed is not None and x * p.fixed <= 0:
        raise ValueError(
            f"{p.name} is a marker, so its standardized value needs the sign of {p.fixed:g}, but "
            f"is {x:g}."
        )
    if p.kind in ("gp_amplitude", "group_sd") and x < 0:
        raise ValueError(f"{p.name} is an SD, so it must be non-negative, not {x:g}.")
    if p.kind in ("style_loading", "error_tail") and x < 0:
        raise ValueError(f"{p.name} must be non-negative, not {x:g}.")


def _validate_covariances(equations: FactorEquations) -> None:
    spec = equations.spec
    for kind in ("correlation", "residual_correlation"):
        if np.linalg.eigvalsh(stack_matrix(getattr(equations, kind), ()))[0] < 1e-8:
            pairs = zip(spec.parameters, equations.values, strict=True)
            listed_values = format_list(
                f"{p.name} = {x:g}" for p, x in pairs if p.kind == kind and x
            )
            raise ValueError(
                f"The correlation matrix is not positive definite: {listed_values}. Give "
                f"smaller correlations in values=."
            )
    structure = StructuralModel(equations.correlation, compute_covariate_covariance(spec))
    for factor, paths, slopes in zip(
        spec.factors, equations.path, equations.factor_slope, strict=True
    ):
        variance, _ = structure.compute_moments(paths, slopes)
        if not variance < 1 - 1e-8:
            raise ValueError(
                f"The paths to {format_value(factor.name)} explain {variance:.0%} of its "
                f"variance, but standardized paths must explain under 100%. Give smaller "
                f"coefficients in values=."
            )
        structure.add(paths, slopes)


def _fill_thresholds(equations: FactorEquations, values: Vector) -> None:
    """Set the NaN thresholds in `values` for about equally likely categories."""
    spec, loading = equations.spec, stack_matrix(equations.loading, ())
    correlation = stack_matrix(equations.structure.compute_factor_correlation(), ())
    sd = np.sqrt(1 + np.sum(loading @ correlation * loading, axis=1))
    for i, p in spec.get_parameters("threshold"):
        if np.isnan(values[i]):
            values[i] = sd[p.row] * ndtri((p.column + 1) / len(spec.items[p.row].values))


def _validate_thresholds(spec: FactorSpec, given: Vector, values: Vector) -> None:
    for i, p in spec.get_parameters("threshold"):
        if p.column and not values[i] > values[i - 1]:
            raise ValueError(
                f"Thresholds must rise strictly, but {p.qualified_name} is {given[i]:g} and the "
                f"previous threshold is {values[i - 1]:g}."
            )
