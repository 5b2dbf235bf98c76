"""A simulated mixed model's true parameters and effects, from values in the data's units."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np
from scipy.special import ndtri

from pyrelfac.analysis.mixed.parameters import ERROR_CLASSES, get_error_row
from pyrelfac.backends.numpy.backend import NumpyBackend
from pyrelfac.backends.numpy.mixed import draw_effects
from pyrelfac.common.arrays import Array, split_by_sizes
from pyrelfac.models.draws import Draws
from pyrelfac.models.mixed import sample_coefficients
from pyrelfac.models.smooths import compute_smooth_basis, get_smooth_inputs, get_smooth_unit
from pyrelfac.spec.mixed.counterfactual import read_fitted_columns
from pyrelfac.spec.mixed.types import MixedSpec
from pyrelfac.spec.parameters import Parameter, ParameterKind
from pyrelfac.spec.prior_table import resolve_keys

# By the class of a row of ``parameters()``. Thresholds and length scales depend on the design.
_DEFAULT_VALUES = {
    **dict.fromkeys(("intercept", "correlation", "threshold", "gp_length_scale"), 0.0),
    **dict.fromkeys(("slope", "rel_slope", "rel_sd", "gp_amplitude"), 0.3),
    **dict.fromkeys(("error_sd", "beta"), 1.0),
    **{"group_sd": 0.5, "nu": 5.0, "shift": 0.5, "shape": 2.0},
}
_POSITIVE_CLASSES = ("error_sd", "beta", "nu", "shape", "gp_length_scale")
_NON_NEGATIVE_CLASSES = ("group_sd", "rel_sd", "gp_amplitude", "shift")
# An SD of 0 is raised to this share of the largest, so that correlations stay defined.
_MIN_SD_RATIO = 1e-6


def draw_mixed_truth(
    spec: MixedSpec, values: Mapping[str, Any], rng: np.random.Generator
) -> Draws[MixedSpec]:
    """Return one draw, with the given `values` and new effects. `spec` has an unscaled outcome."""
    curves = {x.name: values[x.name] for x in spec.smooths if x.name in values}
    raw = _resolve_values(spec, {key: x for key, x in values.items() if key not in curves})
    table = _standardize_values(spec, raw)
    backend = NumpyBackend(rng, values=table)
    sample_coefficients(backend, spec)
    arrays = {"parameter": np.array(table)}
    if spec.smooths:
        arrays["gp_weight"] = np.concatenate(backend.outputs["gp_weight"])
        _set_curves(spec, curves, arrays)
    return draw_effects(Draws(spec, {name: x[None, None] for name, x in arrays.items()}), rng)


def _resolve_values(spec: MixedSpec, values: Mapping[str, Any]) -> dict[str, float]:
    """Return a valid value for each row of ``parameters()``, by name."""
    family, y = spec.outcome.family, spec.outcome.name
    rows = [p for p in spec.parameters if p.kind not in ("log_sd", "nu", "shift", "tail_ratio")]
    for name in family.report_parameters(1.0, [1.0]):
        lhs, op, rhs = get_error_row(y, name)
        kind = cast(ParameterKind, ERROR_CLASSES.get(name, name))
        rows.append(replace(spec.parameters[0], kind=kind, lhs=lhs, op=op, rhs=rhs))
    given, resolved = resolve_keys(values, rows, "values", _DEFAULT_VALUES), {}
    for i, p in enumerate(rows):
        value: Any = given[i] if i in given else _get_default(spec, p)
        if p.kind == "threshold" and np.shape(value) == (len(spec.outcome.levels) - 1,):
            value = value[p.column]
        if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
            raise ValueError(f"values= needs a finite number for {p.name}, not {value!r}.")
        resolved[p.name] = number = float(value)
        if (p.kind in _POSITIVE_CLASSES and number <= 0) or (
            p.kind in _NON_NEGATIVE_CLASSES and number < 0
        ):
            raise ValueError(f"values= needs a positive number for {p.name}, not {value!r}.")
    return resolved


def _get_default(spec: MixedSpec, p: Parameter) -> float:
    if p.kind == "threshold":
        return float(ndtri((p.column + 1) / len(spec.outcome.levels)))
    if p.kind == "gp_length_scale":
        return 1 / get_smooth_unit(spec, spec.smooths[p.row])
    is_rel = p.kind == "rel_slope"
    # A curve's covariate may count trials, where the default slope would be enormous.
    if p.kind.endswith("slope") and any(
        (x.is_rel, x.column) == (is_rel, p.row) for x in spec.smooths
    ):
        return 0.0
    return _DEFAULT_VALUES[p.kind]


def _standardize_values(spec: MixedSpec, raw: Mapping[str, float]) -> list[float]:
    """Convert the values of ``parameters()`` to those of the parameter table."""
    family, y, mean = spec.outcome.family, spec.outcome.name, np.zeros(len(spec.mean))
    for _, p in spec.get_parameters("intercept", "slope"):
        mean[p.row] = raw[p.name]
    mean = np.linalg.solve(spec.mean.to_raw, mean)
    names = family.report_parameters(1.0, [1.0])
    scale, shape = family.read_parameters({x: raw[" ".join(get_error_row(y, x))] for x in names})
    if np.any(np.diff([raw[p.name] for _, p in spec.get_parameters("threshold")]) <= 0):
        raise ValueError("values= needs increasing thresholds.")
    covariances = [_standardize_covariance(spec, g, raw) for g in range(len(spec.groupings))]

    def standardize(p: Parameter) -> float:
        i, j = p.row, p.column
        if p.grouping is not None:
            covariance = covariances[p.grouping]
            sds = np.sqrt(covariance.diagonal())
            return covariance[i, j] / (sds[i] * sds[j]) if p.kind == "correlation" else sds[i]
        match p.kind:
            case "intercept" | "slope":
                return mean[i]
            case "log_sd":
                return np.log(scale)
            case "rel_slope":
                return raw[p.name] / spec.rel.to_raw[i, i]
            case "threshold":
                return raw[p.name] - mean[0]
            case "gp_amplitude":
                return raw[p.name]
            case "gp_length_scale":
                return raw[p.name] * get_smooth_unit(spec, spec.smooths[i])
        return shape[0]

    return [float(standardize(p)) for p in spec.parameters]


def _standardize_covariance(spec: MixedSpec, g: int, raw: Mapping[str, float]) -> Array:
    from_raw = np.linalg.inv(spec.get_effect_transform(g))
    sds, correlation = np.zeros(len(from_raw)), np.eye(len(from_raw))
    for p in (p for p in spec.parameters if p.grouping == g):
        if p.kind == "correlation":
            correlation[p.row, p.column] = correlation[p.column, p.row] = raw[p.name]
        else:
            sds[p.row] = raw[p.name]
    if np.linalg.eigvalsh(correlation)[0] < _MIN_SD_RATIO:
        raise ValueError(
            f"values= gives the effects of {spec.groupings[g].column} correlations that are not "
            "positive definite. Move them towards 0."
        )
    lengths = np.linalg.norm(from_raw, axis=0)
    factor = from_raw * np.maximum(sds, _MIN_SD_RATIO * (np.max(sds * lengths) or 1.0) / lengths)
    return factor @ correlation @ factor.T


def _set_curves(
    spec: MixedSpec, curves: Mapping[str, Callable[[Array], Array]], arrays: dict[str, Array]
) -> None:
    """Replace the slope and the weights of each smooth in `curves` by a fit to its function."""
    blocks = split_by_sizes(range(len(arrays["gp_weight"])), [x.m for x in spec.smooths])
    for smooth, block in zip(spec.smooths, blocks, strict=True):
        if (function := curves.get(smooth.name)) is None:
            continue
        column = read_fitted_columns(spec, [smooth.covariate])[smooth.covariate]
        x, raw = get_smooth_inputs(spec, smooth), column.to_floats()[column.codes]
        target = np.asarray(function(raw), float) if callable(function) else np.nan
        if np.shape(target) != x.shape or not np.isfinite(target).all():
            raise ValueError(
                f"values= takes a function for {smooth.name}, which maps an array of "
                f"{smooth.covariate} to finite values, such as numpy.log."
            )
        columns = np.column_stack([x, compute_smooth_basis(spec, smooth, x)])
        slope, *weights = np.linalg.lstsq(columns, target - np.mean(target), rcond=1e-6)[0]
        rows = spec.get_parameters("rel_slope" if smooth.is_rel else "slope")
        arrays["parameter"][next(i for i, p in rows if p.row == smooth.column)] = slope
        arrays["gp_weight"][block] = weights
