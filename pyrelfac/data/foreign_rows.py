"""Detect rows that hold headers or column statistics instead of responses."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.arrays import Array, Index
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.data.columns import Column, is_categorical, is_formatted_number
from pyrelfac.data.rows import MIN_ROW_COUNT

# The most rows that are examined at each end of the table.
_MAX_BLOCK_SIZE = 10
# With fewer columns, a person could match a statistic by chance.
_MIN_COLUMN_COUNT = 3
_MAX_DISCRETE_VALUE_COUNT = 30


def validate_no_header_rows(columns: Sequence[Column], items: Sequence[str]) -> None:
    """Validate that no row has a different text in most columns that must hold numbers."""
    candidates = [
        column
        for column in columns
        if column.storage == "plain" and (column.name in items or not is_categorical(column))
    ]
    texts = [(x, rows) for x in candidates if (rows := _find_rare_text_rows(x)).size]
    if not texts:
        return
    row_indices, counts = np.unique(np.concatenate([rows for _, rows in texts]), return_counts=True)
    header_rows: list[int] = []
    for row in row_indices[2 * counts > len(candidates)].tolist():
        values = [column.get_value(row) for column, rows in texts if row in rows]
        # One text throughout is a missing-value code. A single column's header must come first.
        if len(set(values)) > 1 or (len(candidates) == 1 and row == len(header_rows)):
            header_rows.append(row)
    if not header_rows:
        return
    column = next(column for column, rows in texts if header_rows[0] in rows)
    hint = "Drop them, and keep only the rows of responses."
    if header_rows == list(range(count := len(header_rows))):
        hint = (
            f"Drop them with data.iloc[{count}:], or read the file with "
            f"skiprows={list(range(1, count + 1))}."
        )
    raise DataError(
        f"{_format_rows(column.index, header_rows)} headers instead of responses, such as "
        f"{format_value(column.get_value(header_rows[0]))} in column {format_value(column.name)}. "
        f"{hint}"
    )


def _find_rare_text_rows(column: Column) -> Index:
    """Return the rows of text in a numeric column, or of unique text among repeated labels."""
    if not column.count_text_values():
        return np.empty(0, dtype=np.int64)
    is_suspect = np.array([isinstance(x, str) and not is_formatted_number(x) for x in column.cells])
    if is_categorical(column):
        is_suspect &= column.counts == 1
    rows = np.flatnonzero(np.append(is_suspect, False)[column.codes])
    return rows if len(rows) <= min(100, len(column.codes) / 2) else rows[:0]


def validate_no_summary_rows(columns: Sequence[Column]) -> None:
    """Validate that no row holds statistics of the items, such as a spreadsheet's means."""
    if not columns:
        return
    index = columns[0].index
    rows = np.flatnonzero(~np.all([column.is_missing for column in columns], axis=0))
    for step, side in ((1, "above"), (-1, "below")):
        ordered_rows = rows[::step]
        if matches := _match_statistics(columns, ordered_rows):
            first = int(ordered_rows[min(matches)])
            selection = f":{first}" if step == 1 else f"{first + 1}:"
            raise DataError(
                f"{_format_rows(index, ordered_rows[list(matches)].tolist())} "
                f"{format_list(f'the {name}' for name in matches.values())} of the rows {side}, "
                f"not a person's responses. Keep the responses with data.iloc[{selection}] or, if "
                "every row is valid, pass missing=[]."
            )
    if fractional_rows := _find_fractional_rows(columns):
        raise DataError(
            f"{_format_rows(index, fractional_rows)} fractions in items whose other values are all "
            "integers, as rows of means or SDs do. Drop those rows or, if every row is valid, pass "
            "missing=[]."
        )


def _match_statistics(columns: Sequence[Column], rows: Index) -> dict[int, str]:
    """Map indices into `rows`, among the last, to the statistic of earlier rows that they hold."""
    block_size = min(_MAX_BLOCK_SIZE, len(rows) - MIN_ROW_COUNT)
    if block_size < 1:
        return {}
    offset = len(rows) - block_size
    block = np.column_stack(
        [np.append(x.to_floats(), np.nan)[x.codes[rows[offset:]]] for x in columns]
    )
    with np.errstate(all="ignore"):
        is_candidate = _flag_unusual_rows(columns, rows, block)
    if not is_candidate.any():
        return {}
    best: dict[int, str] = {}
    with np.errstate(all="ignore"):
        count, center, squares, is_integer = np.transpose(
            [_summarize_rows(column, rows[:offset]) for column in columns]
        )
        rounding = _compute_rounding_errors(block)
        for start in range(block_size):
            # The statistics of all rows before `start`.
            deviations = block[:start] - center
            n, shift = count + np.isfinite(deviations).sum(axis=0), np.nansum(deviations, axis=0)
            variance = (squares + np.nansum(deviations**2, axis=0) - shift**2 / n) / (n - 1)
            is_fraction = (is_integer == 1) & (block != np.round(block))
            tolerance = np.minimum(
                rounding, np.where(is_fraction, np.inf, 0.01 * np.sqrt(variance))
            )
            matches = {}
            for name, statistic in _list_statistics(n, center + shift / n, variance):
                is_match = np.isnan(block) | (np.abs(block - statistic) <= tolerance)
                for row in np.flatnonzero(is_match.all(axis=1) & is_candidate).tolist():
                    if row >= start:
                        matches[offset + row] = name
            if len(matches) > len(best):
                best = dict(sorted(matches.items()))
    return best


def _flag_unusual_rows(columns: Sequence[Column], rows: Index, block: Array) -> NDArray[np.bool_]:
    """Flag the rows of `block`, the last of `rows`, that a person is unlikely to have given.

    On a discrete scale, a person's responses may well equal a statistic.
    """
    is_rare, is_far = np.zeros((2, *block.shape), dtype=bool)
    for j, column in enumerate(columns):
        values, counts = column.to_floats(), column.counts
        is_continuous = (values != np.round(values)) | (len(values) > _MAX_DISCRETE_VALUE_COUNT)
        is_rare[:, j] = np.append(is_continuous & (counts <= 2), False)[
            column.codes[rows[-len(block) :]]
        ]
        others = np.append(values, np.nan)[column.codes[rows[: -len(block)]]]
        low, high = np.fmin.reduce(others), np.fmax.reduce(others)
        is_far[:, j] = (high > low) & (np.abs(block[:, j] - (low + high) / 2) > 1.5 * (high - low))
    value_counts = np.isfinite(block).sum(axis=1)
    is_far_throughout = (is_far.sum(axis=1) == value_counts) & (2 * value_counts > len(columns))
    return is_far_throughout | (is_rare.any(axis=1) & (value_counts >= _MIN_COLUMN_COUNT))


def _summarize_rows(column: Column, rows: Index) -> tuple[float, float, float, bool]:
    """Return the count, the mean, the sum of squared deviations and whether all are integers."""
    counts = np.bincount(column.codes[rows] + 1, minlength=len(column.cells) + 1)[1:]
    values = column.to_floats()
    is_used = (counts > 0) & np.isfinite(values)
    values, counts = values[is_used], counts[is_used]
    count = int(counts.sum())
    mean = float(values @ counts) / max(count, 1)
    return count, mean, float((values - mean) ** 2 @ counts), bool(np.all(values % 1 == 0))


def _list_statistics(count: Array, mean: Array, variance: Array) -> Iterator[tuple[str, Array]]:
    yield from {"counts": count, "totals": count * mean, "means": mean}.items()
    for estimate in (variance, variance * (count - 1) / count):
        yield from {"variances": estimate, "SDs": np.sqrt(estimate)}.items()


def _compute_rounding_errors(values: Array) -> Array:
    """Return half a unit of each value's last decimal, for up to six decimals."""
    errors = np.full(values.shape, 1e-6) + 1e-9 * np.abs(values)
    for decimals in range(6, -1, -1):
        errors[np.round(values, decimals) == values] = 0.501 * 10.0**-decimals
    return errors


def _find_fractional_rows(columns: Sequence[Column]) -> list[int]:
    """Return the few rows, anywhere in the table, that alone make most items non-integer."""
    fractional = []
    for column in columns:
        values = column.to_floats()
        # Half points are responses between two categories.
        is_fraction = np.isfinite(values) & (2 * values != np.round(2 * values))
        if 0 < column.counts[is_fraction].sum() <= column.counts.sum() / 20:
            fractional.append(np.flatnonzero(np.append(is_fraction, False)[column.codes]))
    if len(fractional) < _MIN_COLUMN_COUNT:
        return []
    rows, counts = np.unique(np.concatenate(fractional), return_counts=True)
    is_summary = (counts >= _MIN_COLUMN_COUNT) & (2 * counts > len(columns))
    # Scattered fractions, such as imputed values, are not rows of statistics.
    return rows[is_summary].tolist() if 2 * counts[is_summary].sum() > counts.sum() else []


def _format_rows(index: pd.Index, rows: Sequence[int]) -> str:
    labels = format_list(map(format_value, index[list(rows)].tolist()))
    return f"Row {labels} holds" if len(rows) == 1 else f"Rows {labels} hold"
