"""Omega by the levels of columns of the data, and contrasts between them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from pyrelfac.analysis.omega.draws import STATISTICS, aggregate_omega
from pyrelfac.analysis.omega.groups import group_people
from pyrelfac.analysis.omega.scales import (
    MeasurementModel,
    Scale,
    get_person_thinning_slice,
    get_scales,
    thin_if_expensive,
)
from pyrelfac.analysis.omega.scores import StandardErrorModel, compute_keyed_scores
from pyrelfac.analysis.tables import concat_by_factor, summarize_differences, summarize_draws
from pyrelfac.common.arrays import Array, Index
from pyrelfac.common.messages import format_value
from pyrelfac.models.draws import Draws, split_blocks

MAX_CONTRASTED_GROUPS = 100
# With fewer complete rows, a level's variance says too little about its reliability.
MIN_WITHIN_ROW_COUNT = 10
_WITHIN_COLUMNS = {"estimate": "within", "lower": "within_lower", "upper": "within_upper"}


def build_level_table(
    draws: Draws,
    kind: str,
    scale: str,
    columns: list[str],
    statistic: str,
    contrast: bool,
    prob: float,
) -> pd.DataFrame:
    """Build the table of ``Fit.omega(by=columns)``. A multi-group model's groups stay apart."""
    spec = draws.spec
    if spec.group_column and spec.group_column not in columns:
        columns = [spec.group_column, *columns]
    codes, levels = group_people(spec, columns)
    validate_level_count(columns, levels, contrast)
    draws = thin_if_expensive(draws, kind, scale)
    is_large = len(levels) > MAX_CONTRASTED_GROUPS
    draw_slice = get_person_thinning_slice(draws) if is_large else slice(None)
    omegas, withins, order = defaultdict(list), defaultdict(list), []
    # A constant seed makes the table a function of the draws.
    rng, rows = (
        np.random.default_rng(0),
        [block.rows for block in spec.blocks] or [np.arange(len(codes))],
    )
    for block, own_rows in zip(split_blocks(draws), rows, strict=True):
        present, own = np.unique(np.r_[-1, codes[own_rows]], return_inverse=True)
        order += present[1:].tolist()
        model = MeasurementModel(block, draw_slice)
        error_model = StandardErrorModel(block, block.spec.people, len(spec.people))
        for subscale in get_scales(block.spec, kind) if len(present) > 1 else ():
            sum_score = model.build_sum_score(subscale, kind, scale)
            statistics = aggregate_omega(sum_score, model.rel_score, own[1:] - 1)
            omegas[subscale.name].append(statistics[STATISTICS.index(statistic)])
            withins[subscale.name].append(_draw_within(error_model, subscale, own[1:] - 1, rng))

    def join(parts: dict[str, list[Array]]) -> dict[str, Array]:
        return {name: np.hstack(own)[:, np.argsort(order)] for name, own in parts.items()}

    return summarize_levels(
        join(omegas), join(withins) if scale == "observed" else {}, levels, contrast, prob
    )


def validate_level_count(columns: Sequence[str], levels: pd.Index, contrast: bool) -> None:
    """Validate that the `levels` of `columns` are few enough to `contrast`."""
    if contrast and not 2 <= len(levels) <= MAX_CONTRASTED_GROUPS:
        raise ValueError(
            f"contrast=True compares 2 to {MAX_CONTRASTED_GROUPS} groups, but "
            f"{' by '.join(map(format_value, columns))} has {len(levels):,}. Group by "
            f"another column, or call predict() for a numeric one."
        )


def summarize_levels(
    omegas: Mapping[str, Array],
    withins: Mapping[str, Array],
    levels: pd.Index,
    contrast: bool,
    prob: float,
) -> pd.DataFrame:
    """Summarize each factor's (draw, level) values, or their differences."""
    first, second = np.triu_indices(len(levels) * contrast, 1)

    def summarize(values: Array) -> pd.DataFrame:
        if contrast:
            return summarize_differences(values[:, second] - values[:, first], prob)
        return summarize_draws(values, prob)

    tables = {name: summarize(values) for name, values in omegas.items()}
    for name, values in withins.items():
        within = summarize(values)[list(_WITHIN_COLUMNS)]
        tables[name] = tables[name].join(within.rename(columns=_WITHIN_COLUMNS))
    if not contrast:
        return concat_by_factor(tables, levels, "level")
    names = [", ".join(map(_format_level, x if levels.nlevels > 1 else [x])) for x in levels]
    contrasts = [f"{names[b]} - {names[a]}" for a, b in zip(first, second, strict=True)]
    return concat_by_factor(tables, pd.Index(contrasts), "contrast")


def _draw_within(
    model: StandardErrorModel, subscale: Scale, codes: Index, rng: np.random.Generator
) -> Array:
    """Draw 1 - mean(sem²) / Var(sum score) over each level's complete rows, as (draw, level).

    A Bayesian bootstrap of the rows adds the sampling error of the variance.
    """
    spec, errors = model.spec, model.compute_standard_errors(subscale)
    keyed = [
        compute_keyed_scores(spec.items[j], spec.people.responses[:, j]) for j in subscale.items
    ]
    sums, within = np.sum(keyed, axis=0), np.full((len(errors), codes.max() + 1), np.nan)
    for level, rows in (
        pd.Series(codes).groupby(np.where(np.isnan(sums), -1, codes)).indices.items()
    ):
        if level >= 0 and len(rows) >= MIN_WITHIN_ROW_COUNT and np.ptp(sums[rows]) > 0:
            weights = rng.dirichlet(np.ones(len(rows)), len(errors))
            deviations = sums[rows] - sums[rows].mean()
            variance = weights @ deviations**2 - (weights @ deviations) ** 2
            error_variance = np.sum(weights * errors[:, rows] ** 2, axis=1)
            within[:, level] = 1 - error_variance / variance * (len(rows) - 1) / (len(rows) + 1)
    return within


def _format_level(level: object) -> str:
    """Format a level's label, without quotes or a trailing ``.0``."""
    return level if isinstance(level, str) else format_value(level)
