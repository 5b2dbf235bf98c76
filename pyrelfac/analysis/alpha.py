"""Coefficient alpha, with Feldt's interval."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtri

from pyrelfac.analysis.rmu import MIN_PERSON_COUNT
from pyrelfac.common.arguments import validate_prob
from pyrelfac.common.arrays import Array
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value, warn_about_data
from pyrelfac.data.columns import Column, get_numeric_values, validate_variation
from pyrelfac.data.frame import convert_to_frame, validate_columns
from pyrelfac.data.labels import align_labels, validate_no_labeled_numbers
from pyrelfac.data.missing import MAX_SCALE_POINTS, get_exempt_names, read_columns
from pyrelfac.data.scales import validate_category_order


@dataclass(frozen=True, repr=False)
class Alpha:
    """Coefficient alpha of a sum score.

    Attributes
    ----------
    estimate, lower, upper : float
        Alpha, and Feldt's confidence interval at the level `prob`.
    n_people, n_items : int
        The numbers of complete rows and of columns.
    """

    estimate: float
    lower: float
    upper: float
    prob: float
    n_people: int
    n_items: int

    def __repr__(self) -> str:
        return (
            f"Alpha {self.estimate:.3f}, {100 * self.prob:g}% Feldt interval [{self.lower:.3f}, "
            f"{self.upper:.3f}] ({self.n_people:,} people, {self.n_items:,} items)"
        )


def alpha(
    items: Any,
    *,
    prob: float = 0.95,
    reverse: Iterable[str | int] | None = None,
    missing: Any = "check",
) -> Alpha:
    """Compute coefficient alpha of the sum of all columns, with Feldt's interval.

    Parameters
    ----------
    items : DataFrame, dict of columns or 2-D array
        One row per person and one column per item. Rows with missing values are dropped with a
        warning, since Feldt's interval needs complete rows.
    prob : float
        Confidence level of the interval.
    reverse : list, optional
        Items to reverse before summing. By default none is reversed, and a warning names those
        that correlate negatively with the other items; ``[]`` disables the warning.
    missing : "check", list or dict
        ``"check"`` raises on a suspected missing-value code; a list, or a dict by column, gives
        the codes; ``[]`` treats every value as observed.

    Returns
    -------
    Alpha
        With ``estimate``, ``lower`` and ``upper``.

    Examples
    --------
    >>> from pyrelfac.datasets import load_data
    >>> round(alpha(load_data("holzinger_swineford")[["x1", "x2", "x3"]]).estimate, 3)
    0.626
    """
    validate_prob(prob)
    frame = _convert_to_item_frame(items)
    names = list(frame.columns)
    responses = _get_complete_responses(frame, missing)
    row_count, item_count = responses.shape
    if reverse is None:
        _warn_about_reversed_items(responses, names)
    else:
        reversed_names = [str(name) for name in ([reverse] if np.isscalar(reverse) else reverse)]
        validate_columns(frame, reversed_names)
        responses = np.where(frame.columns.isin(reversed_names), -responses, responses)
    item_variance_sum, total_variance = responses.var(axis=0).sum(), responses.sum(axis=1).var()
    if total_variance <= 1e-12 * item_variance_sum:
        raise DataError(
            "Alpha is undefined, because every row of items has the same sum. Check for "
            "ranks, proportions, or an item that is the reverse of another."
        )
    estimate = float(item_count / (item_count - 1) * (1 - item_variance_sum / total_variance))
    # (1 - true alpha) / (1 - estimate) follows F(n - 1, (n - 1)(k - 1)).
    quantiles = fdtri(
        row_count - 1, (row_count - 1) * (item_count - 1), [(1 + prob) / 2, (1 - prob) / 2]
    )
    lower, upper = (1 - (1 - estimate) * quantiles).tolist()
    return Alpha(estimate, lower, upper, prob, row_count, item_count)


def _convert_to_item_frame(items: Any) -> pd.DataFrame:
    if isinstance(items, np.ndarray | list | tuple | pd.Series):
        if isinstance(items, np.ndarray) and items.ndim not in (1, 2):
            raise DataError(
                f"items must be a people × items table, but has the shape {items.shape}."
            )
        items = pd.DataFrame(items)
    frame = convert_to_frame(items)
    if frame.shape[1] < 2:
        raise DataError(
            f"Alpha needs at least 2 items (columns), but items has {frame.shape[1]}. "
            f"Convert long format to wide with DataFrame.pivot."
        )
    return frame


def _get_complete_responses(frame: pd.DataFrame, missing: Any) -> Array:
    names = list(frame.columns)
    by_name, codes = read_columns(frame, names, missing, items=names)
    scales = [range(len(names))]
    columns = align_labels(list(by_name.values()), scales)
    for column in columns:
        validate_no_labeled_numbers(column, MAX_SCALE_POINTS)
    responses = np.column_stack([_get_item_scores(column) for column in columns])
    is_complete = ~np.isnan(responses).any(axis=1)
    row_count = int(is_complete.sum())
    missing_counts = format_list(
        f"{format_value(c.name)}: {c.is_missing.sum():,}" for c in columns if c.is_missing.any()
    )
    if row_count < MIN_PERSON_COUNT:
        raise DataError(
            f"Alpha needs at least {MIN_PERSON_COUNT} people with no missing responses, but found "
            f"{row_count}."
            + (
                f" Drop the items with the most missing values ({missing_counts})."
                if missing_counts
                else ""
            )
        )
    for column in columns:
        validate_variation(column.select_rows(is_complete))
    validate_category_order(columns, scales, get_exempt_names(missing, codes))
    if row_count < len(frame):
        warn_about_data(
            f"Alpha excludes {len(frame) - row_count:,} of {len(frame):,} rows, which have "
            f"missing values ({missing_counts}). Omega from fit() uses every observed response."
        )
    return responses[is_complete]


def _get_item_scores(column: Column) -> Array:
    if column.storage == "ordered" and column.count_text_values():
        return column.map_to_rows(np.arange(1.0, len(column.cells) + 1))
    return get_numeric_values(column, " Pass only the items' columns.")


def _warn_about_reversed_items(responses: Array, names: list[str]) -> None:
    """Warn about minority-keyed items whose item-rest correlation is below -3 standard errors."""
    scores = (responses - responses.mean(axis=0)) / responses.std(axis=0)
    keys = np.where(np.linalg.svd(scores, full_matrices=False)[2][0] < 0, -1, 1)
    keys *= np.sign(keys.sum()) or keys[0]
    rest_scores = (scores @ keys)[:, None] - scores * keys
    is_negative = (scores * rest_scores).mean(axis=0) < -3 * rest_scores.std(axis=0) / np.sqrt(
        len(scores)
    )
    if flagged_items := [names[j] for j in np.flatnonzero(is_negative & (keys < 0))]:
        warn_about_data(
            f"These items have a negative item-rest correlation, which lowers alpha: "
            f"{format_list(map(format_value, flagged_items))}."
            f" If they are reverse-keyed, pass reverse={flagged_items}; if not, reverse=[]."
        )
