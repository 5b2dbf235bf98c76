"""Determine each item's response type and categories, and convert its responses to scores."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.arguments import is_auto
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value, suggest_name
from pyrelfac.data.columns import (
    Column,
    compute_center_and_scale,
    encode_levels,
    get_numeric_values,
    get_value_labels,
    validate_variation,
)
from pyrelfac.data.missing import is_rating_scale
from pyrelfac.data.scales import MAX_CATEGORIES
from pyrelfac.spec.factor.types import Item

CENSORING_THRESHOLD = 0.2
# Without categories=, pandas sorts the labels alphabetically.
_TEXT_RESPONSE_HINT = (
    " For text responses, list them from lowest to highest: "
    "pandas.Categorical(column, categories=[...], ordered=True)."
)


def parse_item_names(option: str, value: Any, items: Sequence[str], choices: str) -> list[str]:
    """Parse an option's `value`, one item name or several, as a list of names."""
    # A dict's values, such as the keys +1 and -1, would be ignored.
    is_list = pd.api.types.is_list_like(value) and not isinstance(value, Mapping)
    if not isinstance(value, str) and not is_list:
        raise ValueError(f"{option}= takes {choices} or a list of item names, not {value!r}.")
    names = [value] if isinstance(value, str) else [str(name) for name in value]
    if unknown := [name for name in names if name not in items]:
        raise DataError(
            f"{option}= names {format_value(unknown[0])}, which is not an item of the model."
            f"{suggest_name(unknown[0], items)} It takes {choices} or a list of names from "
            f"{format_list(items)}."
        )
    return names


def read_items(
    columns: Sequence[Column],
    scales: Sequence[Sequence[int]],
    ordered: Any,
    censored: Any,
    has_reliability: bool,
    exact_names: Collection[str] = (),
) -> tuple[list[Item], NDArray[np.float64]]:
    """Return the items, each with key +1, and their raw scores.

    `scales` lists the items of each factor. `ordered` is "auto", a bool, or a list of known names.
    The items in `exact_names` have no error, and are continuous.
    """
    names = [column.name for column in columns]
    scores = [_compute_cell_scores(column) for column in columns]
    raw = np.array([c.map_to_rows(s) for c, s in zip(columns, scores, strict=True)]).T
    never_censor = censored is False or (is_auto(censored) and not has_reliability)
    limits = {str(k): ends for k, ends in censored.items()} if isinstance(censored, Mapping) else {}
    if never_censor or is_auto(censored):
        censored_names = []
    else:
        declared = list(limits) if isinstance(censored, Mapping) else censored
        censored_names = parse_item_names("censored", declared, names, "'auto', False")
    ordered_names = _select_ordered_names(ordered, columns, scores, censored_names)
    declared_names = [*censored_names, *(ordered if isinstance(ordered, list) else ())]
    for name in (name for name in declared_names if name in exact_names):
        raise DataError(
            f"{format_value(name)} can't be ordered or censored: it is a single indicator, has an "
            "error variance of 0, or is in a regression or covaries with a variable that is. "
            "Remove it from ordered= and censored=, to treat it as a number."
        )
    ordered_names -= set(exact_names)
    items = []
    for j, column in enumerate(columns):
        item = _build_item(column, scores[j], raw[:, j], column.name in ordered_names)
        if column.name in censored_names:
            item = _censor_declared_item(item, raw[:, j], limits.get(column.name))
        elif (
            is_auto(censored)
            and not never_censor
            and ordered is not False
            and not item.values
            and column.name not in exact_names
        ):
            item = _censor_tied_ends(item, raw[:, j], CENSORING_THRESHOLD)
        items.append(item)
    return _extend_scale_ends(items, columns, raw, scales), raw


def _compute_cell_scores(column: Column) -> NDArray[np.float64]:
    """Score each cell. An ordered Categorical counts from 1, unless its values increase."""
    numbers = column.to_floats()
    if column.storage == "ordered" and not np.all(np.diff(numbers) > 0):
        numbers = np.arange(1.0, len(numbers) + 1)
    else:
        get_numeric_values(column, _TEXT_RESPONSE_HINT)
    validate_variation(column)
    return numbers


def _select_ordered_names(
    ordered: Any,
    columns: Sequence[Column],
    scores: list[NDArray[np.float64]],
    censored_names: list[str],
) -> set[str]:
    if is_auto(ordered):
        return {
            column.name
            for column, score in zip(columns, scores, strict=True)
            if column.storage == "ordered" or is_rating_scale(score[column.counts > 0])
        } - set(censored_names)
    if isinstance(ordered, bool):
        return {column.name for column in columns} - set(censored_names) if ordered else set()
    if conflicts := [name for name in censored_names if name in ordered]:
        raise DataError(
            f"{format_value(conflicts[0])} is named in both ordered= and censored=. Choose one."
        )
    return set(ordered)


def _build_item(
    column: Column, scores: NDArray[np.float64], raw: NDArray[np.float64], ordered: bool
) -> Item:
    used = np.flatnonzero(column.counts)
    ends = scores if column.storage == "ordered" else scores[used]
    low, high = float(ends.min()), float(ends.max())
    if not ordered:
        return Item(
            column.name, "continuous", 1, *compute_center_and_scale(raw, column.name), low, high
        )
    if len(used) > MAX_CATEGORIES:
        raise DataError(
            f"Item {format_value(column.name)} has {len(used):,} different values, but an "
            f"ordered item may have {MAX_CATEGORIES}. Name only the rating scales in ordered=[...]."
        )
    sorted_indices, names = used[np.argsort(scores[used])], get_value_labels(column)
    values, labels = tuple(scores[sorted_indices].tolist()), tuple(names[i] for i in sorted_indices)
    return Item(column.name, "ordered", 1, 0.0, 1.0, low, high, values, labels)


def _censor_tied_ends(item: Item, raw: NDArray[np.float64], min_share: float) -> Item:
    """Censor `item` at each end that holds at least `min_share` of the responses."""
    observed = raw[~np.isnan(raw)]
    ends = float(observed.min()), float(observed.max())
    if np.isin(observed, ends).all():
        return item
    min_tie_count = max(min_share * len(observed), 2)
    floor, ceiling = (end if np.sum(observed == end) >= min_tie_count else None for end in ends)
    if floor is None and ceiling is None:
        return item
    return replace(item, kind="censored", floor=floor, ceiling=ceiling)


def _censor_declared_item(item: Item, raw: NDArray[np.float64], ends: Any) -> Item:
    if ends is None:
        for min_share in (CENSORING_THRESHOLD / 4, 0):
            if (result := _censor_tied_ends(item, raw, min_share)).kind == "censored":
                return result
        raise DataError(
            f"censored= names {format_value(item.name)}, but its responses have no ties at the "
            "minimum or maximum, or no values between them. Remove it from censored=."
        )
    floor, ceiling = _parse_limits(item.name, ends)
    result = replace(item, kind="censored", floor=floor, ceiling=ceiling)
    _validate_within_limits(result, raw)
    return result


def _parse_limits(name: str, ends: Any) -> tuple[float | None, float | None]:
    """Parse a [floor, ceiling] pair of `censored`. An infinite limit becomes None."""
    try:
        low, high = ends
        low, high = float(-np.inf if low is None else low), float(np.inf if high is None else high)
    except TypeError, ValueError:
        low = high = np.nan
    if isinstance(ends, str) or not low < high or np.isinf([low, high]).all():
        raise ValueError(
            f"censored= needs [floor, ceiling] for {format_value(name)}, such as [0, None], not "
            f"{ends!r}."
        )
    return low if np.isfinite(low) else None, high if np.isfinite(high) else None


def _validate_within_limits(item: Item, raw: NDArray[np.float64]) -> None:
    for limit, side in ((item.floor, -1), (item.ceiling, 1)):
        if limit is not None and (out_of_range := raw[side * raw > side * limit]).size:
            raise DataError(
                f"Item {format_value(item.name)} is censored at {format_value(limit)}, but has "
                f"the response {format_value(float(out_of_range[0]))} beyond that. Correct it, "
                f"or set "
                "it to NaN."
            )


def _extend_scale_ends(
    items: list[Item],
    columns: Sequence[Column],
    raw: NDArray[np.float64],
    scales: Sequence[Sequence[int]],
) -> list[Item]:
    """Extend each item's `low` and `high` to unused end points of its factor's rating scale."""
    rating_indices = {
        j
        for j, column in enumerate(columns)
        if column.storage == "ordered" or is_rating_scale(column.to_floats()[column.counts > 0])
    }
    result = list(items)
    for j in (j for j in rating_indices if columns[j].storage not in ("ordered", "boolean")):
        others = {k for scale in scales if j in scale for k in scale if k != j} & rating_indices
        responses = raw[~np.isnan(raw[:, j]), j]
        low = -_infer_upper_end(-responses, [-items[k].low for k in others])
        high = _infer_upper_end(responses, [items[k].high for k in others])
        result[j] = replace(items[j], low=low + 0.0, high=high)
    return result


def _infer_upper_end(responses: NDArray[np.float64], others: list[float]) -> float:
    maximum = float(responses.max())
    if np.mean(responses == maximum) <= 0.1:
        return max([maximum, *(end for end in others if end <= maximum + 2)])
    most_items_extend = (
        2 * others.count(maximum + 1) > len(others) and maximum - responses.min() >= 2
    )
    return maximum + 1 if most_items_extend else maximum


def encode_new_responses(item: Item, column: Column, fitted: Column) -> NDArray[np.float64]:
    """Encode an item's column of `PersonData.responses` for new rows, as `fitted` was scored."""
    if item.kind == "ordered":
        codes = encode_levels(column, item.labels)
        return np.where(codes < 0, np.nan, codes)
    if fitted.storage == "ordered":
        raw = np.append(_compute_cell_scores(fitted), np.nan)[
            encode_levels(column, get_value_labels(fitted))
        ]
    else:
        raw = get_numeric_values(column)
    _validate_within_limits(item, raw)
    return item.response_type.encode(raw)
