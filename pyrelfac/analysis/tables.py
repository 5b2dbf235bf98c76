"""Posterior summary tables: mean, SD and equal-tailed interval."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pyrelfac.common.arguments import validate_prob
from pyrelfac.common.arrays import iterate_draw_blocks

SUMMARY_COLUMNS = ["estimate", "sd", "lower", "upper"]


def summarize_draws(
    draws: ArrayLike, prob: float = 0.95, index: pd.Index | None = None
) -> pd.DataFrame:
    """Compute the posterior mean, SD and equal-tailed interval of each quantity.

    Parameters
    ----------
    draws
        Draws on axis 0. The other axes are flattened, last axis fastest, into the table's rows.
        A quantity with a NaN among its draws gets NaN throughout.
    prob
        Probability mass of the interval.
    index
        Row labels of the result.

    Returns
    -------
    pandas.DataFrame
        With the columns ``estimate, sd, lower, upper``.
    """
    tail = (1 - validate_prob(prob)) / 2
    values = np.asarray(draws)
    draw_count = len(values)
    values = values.reshape(draw_count, -1)
    lower_index, fraction = np.divmod(np.array([tail, 1 - tail]) * (draw_count - 1), 1)
    lower_index = lower_index.astype(int)
    upper_index = np.minimum(lower_index + 1, draw_count - 1)
    table = np.empty((values.shape[1], 4))
    for columns in iterate_draw_blocks(len(table), draw_count):
        # NumPy's sort is vectorized, and several times faster than its quantile.
        block = values[:, columns].T.copy()
        block.sort(axis=1)
        # Centering on the median makes a constant's mean exact and its SD exactly 0.
        median = block[:, draw_count // 2].astype(float)
        rows = table[columns]
        deviation = block - median[:, None]
        rows[:, 0] = median + deviation.mean(axis=1)
        rows[:, 1] = deviation.std(axis=1, ddof=min(1, draw_count - 1))
        rows[:, 2:] = block[:, lower_index] + fraction * (
            block[:, upper_index] - block[:, lower_index]
        )
    table[np.isnan(table[:, 0])] = np.nan
    return pd.DataFrame(table, index=index, columns=SUMMARY_COLUMNS)


def summarize_differences(differences: NDArray[np.floating], prob: float) -> pd.DataFrame:
    """Summarize (draw, contrast) `differences`, with the probability that each is positive."""
    table = summarize_draws(differences, prob)
    # With constant reliability every difference is 0, so its sign has no probability.
    positive = pd.Series((differences > 0).mean(axis=0))
    return table.assign(prob_positive=positive.where(table["sd"] > 0))


def concat_by_factor(tables: Mapping[str, pd.DataFrame], rows: pd.Index, name: str) -> pd.DataFrame:
    """Concatenate per-factor `tables` that share `rows`, indexed by (row label, factor).

    `name` names the first index level if `rows` is unnamed.
    """
    row_count, factor_count = len(rows), len(tables)
    order = np.arange(row_count * factor_count).reshape(factor_count, row_count).T.ravel()
    joined = pd.concat(list(tables.values()), ignore_index=True).iloc[order]
    # Levels in order of appearance keep the codes sorted, which avoids a PerformanceWarning.
    parts = [rows.get_level_values(i).factorize() for i in range(rows.nlevels)]
    names = [name] if list(rows.names) == [None] else rows.names
    joined.index = pd.MultiIndex(
        levels=[*(levels for _, levels in parts), list(tables)],
        codes=[
            *(codes.repeat(factor_count) for codes, _ in parts),
            np.tile(range(factor_count), row_count),
        ],
        names=[*names, "factor"],
    )
    return joined


def concat_tables(tables: Mapping[str, pd.DataFrame], name: str) -> pd.DataFrame:
    """Stack `tables` under a new first index level, `name`."""
    return order_levels(pd.concat(tables, names=[name]))


def order_levels(table: pd.DataFrame) -> pd.DataFrame:
    """Code each index level in order of appearance, which avoids a PerformanceWarning."""
    if table.index.nlevels == 1:
        return table
    parts = [table.index.get_level_values(i).factorize() for i in range(table.index.nlevels)]
    codes, levels = zip(*parts, strict=True)
    return table.set_axis(pd.MultiIndex(list(levels), list(codes), names=table.index.names))
