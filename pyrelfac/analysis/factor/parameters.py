"""Parameter draws as lavaan reports them: in raw units, and standardized."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pyrelfac.analysis.factor.moments import ImpliedMoments
from pyrelfac.analysis.omega.sum_score import limit_blas_threads
from pyrelfac.analysis.parameters import ReportedParameter
from pyrelfac.common.arrays import Array, stack_chains
from pyrelfac.models.factor.constraints import get_raw_units
from pyrelfac.models.factor.equations import compute_own_sds
from pyrelfac.models.factor.parameters import include_outcome_sds
from pyrelfac.spec.parameters import Parameter
from pyrelfac.syntax.expressions import evaluate
from pyrelfac.syntax.tree import STYLE

# The reported class of each parameter kind, in table order.
_CLASS_OF_KIND = {
    "loading": "loading",
    "path": "regression",
    "factor_slope": "regression",
    "item_slope": "regression",
    "correlation": "covariance",
    "residual_correlation": "residual_covariance",
    "intercept": "intercept",
    "outcome_mean": "intercept",
    "factor_mean": "intercept",
    "threshold": "threshold",
    "log_sd": "error_variance",
    "outcome_sd": "factor_variance",
    "rel_loading": "rel_loading",
    "rel_slope": "rel_regression",
    "rel_path": "rel_regression",
    "gp_amplitude": "gp_amplitude",
    "gp_length_scale": "gp_length_scale",
    "group_sd": "group_sd",
    "style_loading": "style_loading",
    "error_tail": "error_shape",
    "error_skew": "error_shape",
}
_CLASS_ORDER = [*dict.fromkeys(_CLASS_OF_KIND.values()), "style_regression", "defined"]


@limit_blas_threads()
def compute_reported_parameters(*blocks: ImpliedMoments) -> list[ReportedParameter]:
    """Compute every row of the parameter table, group by group."""
    rows = [row for moments in blocks for row in _compute_block_rows(moments)]
    return rows + list(_evaluate_definitions(blocks[0], rows))


def _compute_block_rows(moments: ImpliedMoments) -> list[ReportedParameter]:
    converter = _UnitConverter(moments)
    rows = [
        *converter.iterate_model_parameters(),
        *converter.iterate_zero_parameters(),
        *converter.iterate_derived_variances(),
    ]
    rows.sort(key=lambda row: _CLASS_ORDER.index(row.group))
    return [replace(row, block=moments.spec.block_name) for row in rows]


class _UnitConverter:
    """Converter of draws from the sampler's scale to raw units and to unit variances."""

    def __init__(self, moments: ImpliedMoments) -> None:
        self.moments, self.spec = moments, moments.spec
        self.values = stack_chains(moments.draws.parameter)
        self.item_sd = np.sqrt(moments.item_variance)
        self.covariate_sd = self.spec.people.covariates.std(axis=0)
        factor_sds = list(stack_chains(moments.draws.factor_sd).T)
        self.factor_sd = np.transpose(
            include_outcome_sds(self.spec, list(self.values.T), factor_sds)
        )
        # SDs of the variables that `~~` relates: the factors' disturbances, then the reliability
        # factors' disturbances u.
        self.disturbance_sd = np.hstack(
            [self.factor_sd * moments.disturbance_sd, np.ones_like(moments.rel_sd)]
        )

    def iterate_model_parameters(self) -> Iterator[ReportedParameter]:
        for i, p in enumerate(self.spec.parameters):
            # These are reported with the other factors' variances.
            if p.kind not in ("outcome_sd", "disturbance_sd") and not self.spec.is_phantom_link(p):
                if p.lhs == STYLE and p.op in ("~", "~1"):
                    group = "style_regression"
                else:
                    is_loading = (p.kind, p.op) == ("path", "=~")
                    group = "loading" if is_loading else _CLASS_OF_KIND[p.kind]
                raw, std = self._convert(p, self.values[:, i])
                # Report a fixed value without rounding error. A fixed error variance holds only at
                # rel_score = 0, so its mean over people is reported instead.
                if p.fixed is not None and p.kind != "log_sd":
                    raw = np.full_like(raw, p.fixed)
                elif p.fixed == 0:
                    raw = std = np.zeros_like(raw)
                yield ReportedParameter(group, p.lhs, p.op, p.rhs, raw, std, p.label)

    def _convert(self, p: Parameter, x: Array) -> tuple[Array, Array]:
        """Convert the draws `x` of `p` to (raw, standardized) values."""
        spec, i, j, rel_sd = self.spec, p.row, p.column, self.moments.rel_sd
        offset, scale = get_raw_units(spec, p, list(self.factor_sd.T))
        raw = offset + scale * x
        if p.kind in ("item_slope", "factor_slope", "rel_slope"):
            x = x * self.covariate_sd[j]
        match p.kind:
            case "correlation":
                x = self.moments.equations.correlation[i][j][:, 0]
                return x * self.disturbance_sd[:, i] * self.disturbance_sd[:, j], x
            case "residual_correlation":
                scale = spec.items[i].scale * spec.items[j].scale
                correlation = self.moments.compute_error_correlation(p)[:, 0]
                return self.moments.error_covariance[i, j] * scale, correlation
            case "log_sd":
                return self._convert_error_variance(i)
            case "threshold" | "loading" | "item_slope":
                return raw, x / self.item_sd[:, i]
            case "intercept":
                return raw, raw / (scale * self.item_sd[:, i])
            case "outcome_mean" | "factor_mean":
                return raw, raw / self.factor_sd[:, i]
            case "rel_loading":
                return raw, x * rel_sd[:, j]
            case "style_loading":
                return raw, x * rel_sd[:, i]
            case "rel_slope" | "rel_path" | "style_mean":
                return raw, x / rel_sd[:, i]
            case "gp_amplitude" | "group_sd":
                term = spec.smooths[i] if p.kind == "gp_amplitude" else spec.groupings[i]
                if term.reliability is not None:
                    return raw, x / rel_sd[:, term.reliability]
                f = term.factor or 0
                own_sd = compute_own_sds(spec, list(self.values.T))[f]
                return raw, x * own_sd * self.moments.disturbance_sd[:, f]
        return raw, x

    def _convert_error_variance(self, item: int) -> tuple[Array, Array]:
        variance = self.moments.error_variance[:, item]
        return variance * self.spec.items[item].scale ** 2, variance / self.item_sd[:, item] ** 2

    def iterate_zero_parameters(self) -> Iterator[ReportedParameter]:
        """Yield rows such as ``f ~~ 0*g``, which `spec.parameters` omits."""
        zero, items = np.zeros(len(self.values)), {item.name for item in self.spec.items}
        sampled = {(p.lhs, p.op, p.rhs) for p in self.spec.parameters}
        for row in self.spec.parsed.rows:
            covariance = "residual_covariance" if row.lhs in items else "covariance"
            group = {"=~": "loading", "~": "regression", "~~": covariance, "~1": "intercept"}
            if row.fixed == 0 and (row.lhs, row.op, row.rhs) not in sampled and row.lhs != row.rhs:
                yield ReportedParameter(
                    group[row.op], row.lhs, row.op, row.rhs, zero, zero, row.label
                )

    def iterate_derived_variances(self) -> Iterator[ReportedParameter]:
        """Yield the derived variances: of ordinal items' errors, and of factors' disturbances."""
        sampled = {p.row for _, p in self.spec.get_parameters("log_sd")}
        for j, item in enumerate(self.spec.items):
            if j not in sampled:
                x = item.name
                yield ReportedParameter(
                    "error_variance", x, "~~", x, *self._convert_error_variance(j)
                )
        labels = self.spec.variance_labels
        for f, factor in enumerate(self.spec.factors):
            raw, std = self.disturbance_sd[:, f] ** 2, self.moments.disturbance_sd[:, f] ** 2
            x = factor.name
            yield ReportedParameter("factor_variance", x, "~~", x, raw, std, labels.get(f))


def _evaluate_definitions(
    moments: ImpliedMoments, rows: Sequence[ReportedParameter]
) -> Iterator[ReportedParameter]:
    """Yield the ``:=`` rows. The standardized value of a shared label is NaN."""
    label_counts = Counter(row.label for row in rows)
    raw = {row.label: row.values for row in rows if row.label}
    std = {
        row.label: row.standardized * (1 if label_counts[row.label] == 1 else np.nan)
        for row in rows
        if row.label
    }
    for definition in moments.spec.parsed.definitions:
        name = definition.name
        for namespace in (raw, std):
            values = evaluate(definition.expression, namespace)
            namespace[name] = np.where(np.isfinite(values), values, np.nan)
        yield ReportedParameter("defined", name, ":=", definition.text, raw[name], std[name], name)
