"""Find estimates of a factor model that make its results doubtful, though the sampler converged."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from pyrelfac.analysis.factor.residuals import get_raw_responses
from pyrelfac.analysis.parameters import ReportedParameter
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.spec.factor.modifiers import MIN_MARKER_Z
from pyrelfac.spec.factor.types import FactorSpec

# An unexplained share of variance is at its bound if its posterior mean is below this value, and
# within two posterior SDs of 0.
_MAX_BOUNDARY_SHARE = 0.05
# The loading prior keeps an ordered item's share above that, so up to this share the item's
# correlations decide.
_MAX_CHECKED_SHARE = 0.2


def find_estimate_problems(
    spec: FactorSpec, residuals: pd.DataFrame, rows: Sequence[ReportedParameter]
) -> list[str]:
    """Describe Heywood cases, markers near 0, and loadings that oppose their keys."""
    rows = [row for row in rows if row.block == spec.block_name]
    problems = [
        *_describe_heywood_cases(spec, residuals, rows),
        *_describe_weak_markers(spec, rows),
        *_describe_opposed_keys(spec, rows),
    ]
    return [x if spec.block_name is None else f"In {spec.block_name}: {x}" for x in problems]


def _describe_heywood_cases(
    spec: FactorSpec, residuals: pd.DataFrame, rows: Sequence[ReportedParameter]
) -> Iterator[str]:
    fixed_items = {p.lhs for _, p in spec.get_parameters("log_sd") if p.fixed is not None}
    factors = {factor.name for factor in spec.factors}
    for row in rows:
        if row.group == "covariance" and {row.lhs, row.rhs} <= factors:
            share = 1 - row.standardized**2
            subject = f"the correlation {row.name} is at its bound"
        elif row.group in ("error_variance", "factor_variance") and row.lhs not in fixed_items:
            share, kind = row.standardized, "error" if row.group == "error_variance" else "residual"
            subject = f"the {kind} variance of {format_value(row.lhs)} is at its bound of 0"
        else:
            continue
        mean = share.mean()
        if mean < min(_MAX_BOUNDARY_SHARE, 2 * share.std()) or (
            row.group == "error_variance"
            and mean < _MAX_CHECKED_SHARE
            and (1 - mean) * _compute_communality_ratio(spec, residuals, row.lhs) > 1
        ):
            yield (
                f"Heywood case: {subject}. The model may be misspecified, or the sample too small, "
                "and omega may be wrong. Check residuals() for an omitted residual correlation or "
                "cross-loading."
            )


def _compute_communality_ratio(spec: FactorSpec, residuals: pd.DataFrame, name: str) -> float:
    """Divide an item's communality in the observed correlations by that in the implied ones.

    Each is Spearman's r_jk r_jl / r_kl, pooled over the other items of the item's factors.
    """
    loadings = [p for _, p in spec.get_item_loadings()]
    factors = {p.lhs for p in loadings if p.rhs == name}
    others = sorted({p.rhs for p in loadings if p.lhs in factors} - {name})
    observed = get_raw_responses(spec)[[name, *others]].corr(min_periods=3)
    implied = observed - residuals.loc[observed.index, observed.columns]
    weights = np.triu(np.outer(implied.iloc[0, 1:], implied.iloc[0, 1:]), 1)
    weights[implied.iloc[1:, 1:].isna().to_numpy() | np.isnan(weights)] = 0
    if not weights.any():
        return 1.0
    observed_communality, implied_communality = (
        np.nansum(weights * np.outer(r[0, 1:], r[0, 1:])) / np.nansum(weights * r[1:, 1:])
        for r in (observed.to_numpy(), implied.to_numpy())
    )
    return float(observed_communality / implied_communality)


def _describe_weak_markers(spec: FactorSpec, rows: Sequence[ReportedParameter]) -> Iterator[str]:
    markers = [
        p for p in spec.parameters if p.op == "=~" and p.fixed and not spec.is_phantom_link(p)
    ]
    counts, draws = Counter(p.lhs for p in markers), {row.name: row.standardized for row in rows}
    for p in markers:
        if counts[p.lhs] == 1 and abs(draws[p.name].mean()) < MIN_MARKER_Z * draws[p.name].std():
            yield (
                f"The standardised loading of the marker {p.name} is within {MIN_MARKER_Z:g} SDs "
                f"of 0, so estimates on the scale of {format_value(p.lhs)} are unstable. Read "
                "std_all, or use another marker."
            )


def _describe_opposed_keys(spec: FactorSpec, rows: Sequence[ReportedParameter]) -> Iterator[str]:
    loadings = [p for _, p in spec.get_item_loadings()]
    counts, draws = Counter(p.rhs for p in loadings), {row.name: row.standardized for row in rows}
    for factor in dict.fromkeys(p.lhs for p in loadings):
        keyed = {
            p.rhs: spec.items[p.row].key * draws[p.name].mean()
            for p in loadings
            if p.lhs == factor and counts[p.rhs] == 1
        }
        # A marker can turn the whole factor against its keys.
        if names := [name for name, x in keyed.items() if x * sum(keyed.values()) < 0]:
            yield (
                f"As keyed, {format_list(names)} load{'s' * (len(names) == 1)} on "
                f"{format_value(factor)} against its other items, which lowers omega. If the "
                "scoring key differs, state it with reverse=."
            )
