"""The omega and score tables of a two-level model."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from pyrelfac.analysis.omega.groups import group_people
from pyrelfac.analysis.omega.levels import summarize_levels, validate_level_count
from pyrelfac.analysis.omega.scales import Scale, get_scales
from pyrelfac.analysis.omega.scores import build_scores_table, compute_factor_scores
from pyrelfac.analysis.tables import concat_by_factor, order_levels, summarize_draws
from pyrelfac.analysis.two_level.omega import TwoLevelOmega
from pyrelfac.common.arrays import Floats
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.spec.factor.types import BETWEEN, WITHIN, FactorSpec

OVERALL = "overall"


def iterate_level_statistics(
    omega: TwoLevelOmega, spec: FactorSpec, kind: str | None, scale: str
) -> Iterator[tuple[tuple[str, str, str], Floats]]:
    """Yield the draws of each (level, factor, statistic). Without `kind`, each scale's default."""
    within, between = spec.block_specs
    for subscale in get_scales(within, kind or "omega1"):
        true, error = omega.compute_cluster_variances(
            subscale, kind or subscale.default_kind, scale
        )
        own = true / (true + error)
        yield (WITHIN, subscale.name, "mean"), own.mean(axis=1)
        yield (WITHIN, subscale.name, "sd"), (own - own[:, :1]).std(axis=1, ddof=1)
        yield (WITHIN, subscale.name, "pooled"), true.sum(axis=1) / (true + error).sum(axis=1)
    overall, harmonic_size = [], 1 / np.mean(1 / omega.sizes)
    for subscale in get_scales(between, kind or "omega1"):
        parts = omega.compute_level_variances(subscale, kind or subscale.default_kind, scale)
        values = parts.compute_between_omega((parts.total - parts.between)[:, None], harmonic_size)
        yield (BETWEEN, subscale.name, "pooled"), values[:, 0]
        if counterpart := omega.find_within_scale(subscale):
            overall.append(((OVERALL, counterpart.name, "pooled"), parts.true_total / parts.total))
    yield from overall


def build_level_summary(
    omega: TwoLevelOmega, spec: FactorSpec, kind: str | None, scale: str, prob: float
) -> pd.DataFrame:
    """Build the table by (level, factor, statistic)."""
    statistics = dict(iterate_level_statistics(omega, spec, kind, scale))
    index = pd.MultiIndex.from_tuples(list(statistics), names=["level", "factor", "statistic"])
    return order_levels(summarize_draws(np.transpose(list(statistics.values())), prob, index))


def compute_own_omegas(
    omega: TwoLevelOmega, subscale: Scale, kind: str, scale: str, level: str
) -> Floats:
    """Compute each cluster's omega at `level`, for a scale of that level, as (draw, cluster)."""
    if level == WITHIN:
        return omega.compute_cluster_omegas(subscale, kind, scale)
    counterpart = omega.find_within_scale(subscale) or Scale(
        f"{subscale.name} items", None, subscale.items
    )
    variance = omega.compute_cluster_variances(counterpart, kind, scale).sum(axis=0)
    parts = omega.compute_level_variances(subscale, kind, scale)
    return parts.compute_between_omega(variance, omega.sizes)


def build_cluster_table(
    omega: TwoLevelOmega, spec: FactorSpec, kind: str, scale: str, level: str, prob: float
) -> pd.DataFrame:
    """Build the table by (cluster label, factor)."""
    tables = {
        subscale.name: summarize_draws(
            compute_own_omegas(omega, subscale, kind, scale, level), prob
        )
        for subscale in get_scales(spec.block_specs[level == BETWEEN], kind)
    }
    return concat_by_factor(tables, spec.block_specs[1].people.index, "cluster")


def build_row_table(
    omega: TwoLevelOmega,
    spec: FactorSpec,
    kind: str,
    scale: str,
    columns: Sequence[str],
    contrast: bool,
    prob: float,
) -> pd.DataFrame:
    """Build the table of each row's omega or, with `columns`, of its mean over their levels."""
    scales = get_scales(spec.block_specs[0], kind)
    omegas = {x.name: omega.compute_row_omegas(x, kind, scale) for x in scales}
    if not columns:
        tables = {name: summarize_draws(values, prob) for name, values in omegas.items()}
        return concat_by_factor(tables, spec.people.index, "row")
    codes, levels = group_people(spec, columns)
    validate_level_count(columns, levels, contrast)
    means = {
        name: pd.DataFrame(values.T).groupby(codes).mean().drop(-1, errors="ignore").to_numpy().T
        for name, values in omegas.items()
    }
    return summarize_levels(means, {}, levels, contrast, prob)


def build_row_scores(omega: TwoLevelOmega, draws: Draws) -> pd.DataFrame:
    """Build the table of ``scores(level="within")``, without its flags."""

    def estimate_precision(subscale: Scale) -> tuple[Floats, Floats]:
        omegas = omega.compute_row_omegas(subscale, subscale.default_kind, "observed")
        return omegas, omega.compute_row_standard_errors(subscale)

    within = split_blocks(draws)[0]
    table = build_scores_table(within, within.spec.people, estimate_precision)
    return table.rename_axis(index={"person": "row"})


def build_cluster_scores(omega: TwoLevelOmega, draws: Draws) -> pd.DataFrame:
    """Build the table of ``scores(level="between")``."""
    between = split_blocks(draws)[1]
    names, tables = [factor.name for factor in between.spec.factors], {}
    for subscale in get_scales(between.spec):
        own, kind = omega.find_within_scale(subscale), subscale.default_kind
        columns: dict[str, Floats | float] = {}
        for prefix, name in {
            "score": subscale.name,
            "rel_score": own and f"rel({own.name})",
            "log_sd": own and f"sd({own.name})",
        }.items():
            moments = (
                compute_factor_scores(between, names.index(name))
                if name in names
                else (np.nan,) * 2
            )
            columns |= {prefix: moments[0], f"{prefix}_sd": moments[1]}
        if own:
            columns["omega_within"] = compute_own_omegas(
                omega, own, own.default_kind, "observed", WITHIN
            ).mean(axis=0)
        columns["omega_between"] = compute_own_omegas(
            omega, subscale, kind, "observed", BETWEEN
        ).mean(axis=0)
        tables[subscale.name] = pd.DataFrame(columns | {"n_rows": omega.sizes})
    return concat_by_factor(tables, between.spec.people.index, "cluster")
