"""A mixed model's parameters in the data's units, for uncentered covariates, as in lme4."""

from collections.abc import Iterator

import numpy as np

from pyrelfac.analysis.parameters import ReportedParameter
from pyrelfac.common.arrays import Array, stack_chains
from pyrelfac.common.linalg import stack_matrix
from pyrelfac.models.draws import Draws
from pyrelfac.models.mixed import Coefficients, arrange_coefficients, get_effects
from pyrelfac.models.smooths import evaluate_smooths, get_smooth_unit
from pyrelfac.sampling.diagnostics import MonitoredQuantities
from pyrelfac.spec.mixed.types import DesignMatrix, MixedSpec, Outcome

_MONITORED_POINT_COUNT = 5
# The class of each parameter that `Family.report_parameters` names, if that is not its name.
ERROR_CLASSES = {"sd(error)": "error_sd", "sigma": "error_sd"}


def get_error_row(y: str, name: str) -> tuple[str, str, str]:
    """Return the lhs, op and rhs of a parameter that `Family.report_parameters` names."""
    return y if name == "sd(error)" else f"error({y})", "~", name


def _compute_column_sds(design: DesignMatrix) -> Array:
    """Compute the SD of each raw column, or 1 for an intercept."""
    return np.where(
        design.constant, 1.0, design.values.std(axis=0, ddof=1) / design.to_raw.diagonal()
    )


def compute_reported_parameters(draws: Draws[MixedSpec]) -> list[ReportedParameter]:
    """Compute the rows of ``parameters()``, in order."""
    spec, values = draws.spec, stack_chains(draws.parameter).T
    coefficients = arrange_coefficients(spec, list(values))
    rows = [*_iterate_table_rows(spec, coefficients, values)]
    index = len(spec.get_parameters("intercept", "slope"))
    rows[index:index] = _iterate_error_rows(spec, coefficients)
    order = list(dict.fromkeys(row.group for row in rows))
    return sorted(rows, key=lambda row: order.index(row.group))


def _compute_location_sd(outcome: Outcome) -> float:
    """Compute the SD by which ``std_all`` divides: the outcome's, on the scale of its location."""
    if not outcome.family.is_continuous:
        return 1.0
    return float(np.std(np.log(outcome.raw) if outcome.family.is_log else outcome.raw, ddof=1))


def _iterate_error_rows(spec: MixedSpec, coefficients: Coefficients) -> Iterator[ReportedParameter]:
    """Yield the family's scale and shape, which hold at the covariates' means."""
    outcome, unit = spec.outcome, _compute_location_sd(spec.outcome)
    scale = outcome.scale * np.exp(-coefficients.rel[0]) if coefficients.rel else 1.0
    report, y = outcome.family.report_parameters, outcome.name
    standardized = report(scale / unit, coefficients.shape)
    for name, raw in report(scale, [outcome.shape_unit * x for x in coefficients.shape]).items():
        group, lhs_op_rhs = ERROR_CLASSES.get(name, name), get_error_row(y, name)
        yield ReportedParameter(group, *lhs_op_rhs, raw, standardized[name])
        if name == "sd(error)":
            yield ReportedParameter("error_variance", y, "~~", y, raw**2, standardized[name] ** 2)


def _iterate_table_rows(
    spec: MixedSpec, coefficients: Coefficients, values: Array
) -> Iterator[ReportedParameter]:
    """Yield the other parameters in the data's units, and in SDs of the outcome and covariate."""
    outcome, unit, shape = spec.outcome, _compute_location_sd(spec.outcome), values.shape[1:]
    mean = outcome.scale * stack_matrix([coefficients.mean], shape)[:, 0] @ spec.mean.to_raw.T
    mean += outcome.center * spec.mean.constant
    rel = stack_matrix([coefficients.rel], shape)[:, 0] @ spec.rel.to_raw.T
    mean_units, rel_units = _compute_column_sds(spec.mean) / unit, _compute_column_sds(spec.rel)
    covariances, effect_units = list[Array](), list[Array]()
    for g, grouping in enumerate(spec.groupings):
        lower = spec.get_effect_transform(g) @ stack_matrix(coefficients.cholesky_factors[g], shape)
        covariances.append((lower @ lower.mT).T)
        units = _compute_column_sds(grouping.rel), _compute_column_sds(grouping.mean) / unit
        effect_units.append(np.concatenate(units))
    for p, value in zip(spec.parameters, values, strict=True):
        i, j, raw = p.row, p.column, value
        factor: float | Array = 1.0
        if p.grouping is not None and p.kind == "correlation":
            covariance = covariances[p.grouping]
            raw = covariance[i, j] / np.sqrt(covariance[i, i] * covariance[j, j])
        elif p.grouping is not None:
            raw, factor = np.sqrt(covariances[p.grouping][i, i]), effect_units[p.grouping][i]
        elif p.kind in ("intercept", "slope"):
            raw, factor = mean[:, i], mean_units[i]
        elif p.kind == "rel_slope":
            raw, factor = rel[:, i], rel_units[i]
        elif p.kind == "threshold":
            raw = value - mean[:, 0]
        elif p.kind == "gp_amplitude" and not spec.smooths[i].is_rel:
            raw, factor = outcome.scale * value, 1 / unit
        elif p.kind == "gp_length_scale":
            factor = get_smooth_unit(spec, spec.smooths[i])
            raw = value / factor
        elif p.kind in ("log_sd", outcome.family.shape_kind):
            continue
        yield ReportedParameter(p.kind, p.lhs, p.op, p.rhs, raw, raw * factor)


def get_monitored_quantities(draws: Draws[MixedSpec]) -> MonitoredQuantities:
    """Return the quantities to diagnose: the reported parameters, curves and random effects."""
    shape = draws.parameter.shape[:2]
    curves = {
        f"{smooth.name} at point {k + 1} of {_MONITORED_POINT_COUNT}": point.reshape(shape)
        for smooth, _, values in evaluate_smooths(draws, _MONITORED_POINT_COUNT)
        for k, point in enumerate(values)
    }
    return MonitoredQuantities(
        {row.name: row.values.reshape(shape) for row in compute_reported_parameters(draws)}
        | curves,
        {
            f"effect {name}": effects[..., k]
            for grouping, effects in zip(draws.spec.groupings, get_effects(draws), strict=True)
            for k, name in enumerate(grouping.names)
        },
    )
