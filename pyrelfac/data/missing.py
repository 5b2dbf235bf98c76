"""Apply declared missing-value codes, and detect undeclared ones."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value, suggest_name, warn_about_data
from pyrelfac.data.columns import VALUE_LABEL_HINT, Cell, Column, parse_cell, read_column
from pyrelfac.data.foreign_rows import validate_no_header_rows, validate_no_summary_rows
from pyrelfac.data.frame import validate_columns
from pyrelfac.data.labels import validate_codes_match, validate_no_labeled_numbers

# An item with at most this many distinct integer values is a rating scale.
MAX_SCALE_POINTS = 11
# A covariate with a label and at most this many numbers, such as 1, 2, 3 and "4+", is categorical.
_MAX_NUMERIC_LEVEL_COUNT = 4

_CODE_MAGNITUDES = {int(digit * n) for digit in "6789" for n in range(2, 10)} | {
    int("9" * n + last) for n in range(9) for last in "789"
}
_NUMERIC_CODES = np.array(
    sorted({*_CODE_MAGNITUDES, *(-code for code in _CODE_MAGNITUDES), -1}), dtype=float
)
_TEXT_CODES = {
    "na", "n/a", "n.a.", "#n/a", "<na>", "null", "missing", ".", "-", "--", "–", "—", "?",
}  # fmt: skip


def read_columns(
    frame: pd.DataFrame,
    names: Iterable[str],
    missing: Any = "check",
    items: Sequence[str] = (),
    *,
    covariates: Iterable[str] = (),
    validate: bool = True,
    legacy: bool = False,
) -> tuple[dict[str, Column], dict[str, list[Cell]]]:
    """Read the columns `names`, and apply the codes in `missing`.

    Parameters
    ----------
    items
        The response columns. Their values are pooled to determine the rating scale's points.
    covariates
        The columns whose dtype determines whether they get a slope or dummies.
    validate
        False skips the checks of rows, labels and codes, for data that have passed them.
    legacy
        Whether to parse identifiers as numbers, as release 0.2.1 did.

    Returns
    -------
    columns : dict
        The columns by name.
    codes : dict
        The codes of each column that is read, or that `missing` names.
    """
    names = list(dict.fromkeys(names))
    validate_columns(frame, names)
    codes, exempt_names = _parse_missing_option(missing, names, frame)
    unmasked = {name: read_column(frame[name], name) for name in names}
    if legacy:
        unmasked = {name: replace(column, verbatim=None) for name, column in unmasked.items()}
    columns = {
        name: x.mask_values(codes[name]) if codes[name] else x for name, x in unmasked.items()
    }
    if not validate:
        return columns, codes
    validate_no_header_rows(list(columns.values()), items)
    for name in covariates:
        _validate_categorical_covariate(unmasked[name])
    validate_codes_match(unmasked, codes, items)
    if not isinstance(missing, Mapping):
        for name in (name for name in names if codes[name]):
            warn_about_interior_codes(unmasked[name], codes[name])
    validate_no_summary_rows([columns[name] for name in items if name not in exempt_names])
    _validate_no_undeclared_codes(
        [columns[name] for name in names if name not in exempt_names], codes, items
    )
    return columns, codes


def get_shared_codes(missing: Any) -> list[Cell]:
    """Return the codes that a valid `missing` declares for every column."""
    return [] if isinstance(missing, str | Mapping) else _parse_codes(missing)


def get_exempt_names(missing: Any, codes: Mapping[str, Sequence[Cell]]) -> set[str]:
    """Return the columns of `codes` for which a valid `missing` declares all values valid."""
    if isinstance(missing, str):
        return set()
    names = map(str, missing) if isinstance(missing, Mapping) else codes
    return {name for name in names if not codes[name]}


def _validate_categorical_covariate(column: Column) -> None:
    name = column.name
    dummy_hint = f" For dummies, write C({name}), or give every category a text label."
    validate_no_labeled_numbers(column, _MAX_NUMERIC_LEVEL_COUNT, dummy_hint)
    is_unlabeled = column.storage in ("ordered", "unordered") and not column.get_text_categories()
    if is_unlabeled and (level_count := np.count_nonzero(column.counts)) > MAX_SCALE_POINTS:
        warn_about_data(
            f"Column {format_value(name)} is a Categorical of {level_count:,} numbers, so it gets "
            f"{level_count - 1:,} dummies. For one slope, convert it with astype(float). "
            f"{VALUE_LABEL_HINT}{dummy_hint}"
        )


def _parse_missing_option(
    missing: Any, names: list[str], frame: pd.DataFrame
) -> tuple[dict[str, list[Cell]], set[str]]:
    """Return each column's declared codes, and the columns exempt from code detection."""
    if isinstance(missing, str):
        if missing != "check":
            raise ValueError(
                f"missing={missing!r} is not valid. Pass 'check', a list of codes such as [-99], "
                "or a dict of such lists by column. Every observed response is always used, as "
                "with lavaan's missing='ml'."
            )
        return {name: [] for name in names}, set()
    if isinstance(missing, Mapping):
        missing = {str(name): codes for name, codes in missing.items()}
        for name in missing:
            if name not in frame.columns:
                raise DataError(
                    f"missing= names {format_value(name)}, which is not a column of the "
                    f"data.{suggest_name(name, frame.columns)}"
                )
        return {name: _parse_codes(missing.get(name, [])) for name in [*names, *missing]}, set(
            missing
        )
    codes = _parse_codes(missing)
    return {name: list(codes) for name in names}, set() if codes else set(names)


def _parse_codes(codes: Any) -> list[Cell]:
    if codes is None or isinstance(codes, bool):
        raise ValueError(f"missing= takes codes such as [-99], or [] for none, not {codes!r}.")
    code_list = codes if pd.api.types.is_list_like(codes) else [codes]
    return [cell for code in code_list if (cell := parse_cell(code)) is not None]


def warn_about_interior_codes(column: Column, codes: list[Cell]) -> None:
    """Warn if a code, such as 9, lies within the range of the column's other values."""
    numbers = _get_sorted_numbers(column)
    is_code = np.isin(numbers, [code for code in codes if not isinstance(code, str)])
    others = numbers[~is_code]
    if (
        others.size
        and (
            interior_codes := numbers[is_code & (numbers > others[0]) & (numbers < others[-1])]
        ).size
    ):
        warn_about_data(
            f"Column {format_value(column.name)} has "
            f"{column.format_occurrences(float(interior_codes[0]))}, "
            "which missing= treats as missing although it is within the range of the column's "
            "other values. To give each column its own codes, pass a dict."
        )


def _validate_no_undeclared_codes(
    columns: list[Column], declared_codes: dict[str, list[Cell]], items: Sequence[str]
) -> None:
    values = {column.name: _get_sorted_numbers(column) for column in columns}
    scales = [v for name, v in values.items() if name in items and is_rating_scale(v)]
    scale_points = np.unique(np.concatenate([[], *scales]))
    suspected_codes: dict[str, list[Cell]] = {}
    for column in columns:
        suspects = _find_suspected_codes(
            column, values[column.name], scale_points if column.name in items else None
        )
        if suspects:
            suspected_codes[column.name] = suspects
    if not suspected_codes:
        return
    by_name = {column.name: column for column in columns}
    locations = [
        f"{format_value(n)} has {by_name[n].format_occurrences(v)}"
        for n, cells in suspected_codes.items()
        for v in cells
    ]
    codes_if_valid = {
        name: codes for name, codes in declared_codes.items() if codes or name in suspected_codes
    }
    all_codes = {
        name: codes + suspected_codes.get(name, []) for name, codes in codes_if_valid.items()
    }
    valid_option = _format_codes(codes_if_valid) if any(declared_codes.values()) else "[]"
    raise DataError(
        f"Column {format_list(locations, 6)}. That looks like a missing-value code. If it is, pass "
        f"missing={_format_codes(all_codes)}. If the values are valid, pass missing={valid_option}."
    )


def _find_suspected_codes(
    column: Column, numbers: NDArray[np.float64], scale_points: NDArray[np.float64] | None
) -> list[Cell]:
    text_counts = column.count_text_values()
    suspects: list[Cell] = [text for text in text_counts if text.lower() in _TEXT_CODES]
    if len(text_counts) > len(suspects) and len(numbers) <= 2:
        return suspects + [v for v in numbers.tolist() if v in _NUMERIC_CODES and not 0 < v < 10]
    frequent_values = column.to_floats()[column.counts >= 5]
    # A code in one tail inflates the range and can mask one in the other, so make two passes.
    for side in (1, -1, 1, -1):
        outliers = _find_tail_outliers(numbers, side, scale_points, frequent_values)
        suspects += outliers
        numbers = numbers[~np.isin(numbers, outliers)] if outliers else numbers
    return suspects


def _format_codes(codes: dict[str, list[Cell]]) -> str:
    pairs = [f"{name!r}: [{', '.join(map(format_value, cells))}]" for name, cells in codes.items()]
    return "{" + ", ".join(pairs) + "}"


def _get_sorted_numbers(column: Column) -> NDArray[np.float64]:
    numbers = column.to_floats()[column.counts > 0]
    return np.sort(numbers[np.isfinite(numbers)])


def is_rating_scale(distinct: NDArray[np.float64]) -> bool:
    """Return whether the `distinct` values are at most `MAX_SCALE_POINTS` integers."""
    return len(distinct) <= MAX_SCALE_POINTS and bool(np.all(distinct == np.round(distinct)))


def _find_tail_outliers(
    numbers: NDArray[np.float64],
    side: int,
    scale_points: NDArray[np.float64] | None = None,
    frequent_values: Container[float] = (),
) -> list[float]:
    """Return the outliers in one tail (`side` 1 is the upper) that resemble missing codes.

    `scale_points` has the values of all rating-scale items if this column is an item, and
    `frequent_values` the values that occur in many rows.
    """
    toward_tail = numbers[::side]
    for n in range(min(4, len(toward_tail) - 1), 0, -1):
        tail, rest = toward_tail[-n:], toward_tail[:-n]
        distance, value_range = abs(tail[0] - rest[-1]), abs(rest[-1] - rest[0])
        if not np.isin(tail, _NUMERIC_CODES).all():
            # A typo such as 55 for 5 would become a separate category.
            is_outlying = scale_points is not None and len(rest) > 2 and is_rating_scale(rest)
            is_outlying = is_outlying and distance > 3 * value_range
        elif len(rest) == 1:
            is_outlying = n == 1 and distance > 5 and rest[0] not in _NUMERIC_CODES
        elif is_rating_scale(rest):
            is_outlying = _skips_scale_points(tail, rest, scale_points)
        else:
            only_negatives = side < 0 and tail[0] < 0 <= rest[-1] and value_range >= 10
            has_point_mass = (
                tail[0] >= 97 and tail[-1] in frequent_values and distance > value_range / 10
            )
            is_outlying = distance > value_range / 2 or only_negatives or has_point_mass
        if is_outlying:
            return tail.tolist()
    return []


def _skips_scale_points(
    tail: NDArray[np.float64], rest: NDArray[np.float64], scale_points: NDArray[np.float64] | None
) -> bool:
    steps = abs(tail[0] - rest[-1]) / np.median(np.abs(np.diff(rest)))
    if steps > 2:
        return True
    # One unused point is attributed to chance if other items use it, or if it precedes 7 or 8.
    skipped = (tail[0] + rest[-1]) / 2
    return (
        steps == 2
        and tail[-1] not in (7, 8)
        and (scale_points is None or skipped not in scale_points)
    )


def validate_new_values(column: Column, fitted: Column) -> None:
    """Validate that `column` has no likely missing-value code outside the range of `fitted`."""
    fitted_values = _get_sorted_numbers(fitted)
    if len(fitted_values) == 0:
        return
    new_values = _get_sorted_numbers(column)
    for value in new_values[
        np.isin(new_values, _NUMERIC_CODES)
        & ((new_values < fitted_values[0]) | (new_values > fitted_values[-1]))
    ].tolist():
        if _find_tail_outliers(
            np.sort(np.append(fitted_values, value)), 1 if value > fitted_values[-1] else -1
        ):
            raise DataError(
                f"Column {format_value(column.name)} has {column.format_occurrences(value)}, far "
                f"outside the "
                "range of the fitted data. That looks like a missing-value code: set it to NaN."
            )
