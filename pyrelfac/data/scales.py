"""Validate that the categories of each scale's items are scale points, in the right order."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from pyrelfac.common.arrays import Array, Index
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value, warn_about_data
from pyrelfac.data.category_order import OrderViolation, find_order_violations
from pyrelfac.data.columns import Cell, Column

MAX_CATEGORIES = 30
# The cost is bounded by testing a sample of the rows, and long scales in parts.
_MAX_ROW_COUNT = 5_000
_MAX_ITEM_COUNT = 15
# A continuous item contributes to the rest scores in this many quantile bins.
_BIN_COUNT = 5


def validate_category_order(
    columns: Sequence[Column],
    scales: Sequence[Sequence[int]],
    exempt_names: Collection[str] = (),
    declared_names: Collection[str] = (),
) -> None:
    """Raise DataError if the responses contradict the order of an item's categories.

    Parameters
    ----------
    scales
        The indices of each factor's columns.
    exempt_names
        The items that are not tested.
    declared_names
        The items whose type the user has declared, for which a violation is a DataWarning.
    """
    reported_names: set[str] = set()
    for part in _split_scales(scales):
        items = [columns[j] for j in part]
        if all(column.name in exempt_names for column in items):
            continue
        codes, groups = _encode_scale(items, exempt_names)
        alphabetical = [j for labels, js in groups.items() if _is_alphabetical(labels) for j in js]
        violations = find_order_violations(codes, list(groups.values()), alphabetical)
        for violation in violations:
            labels = next(x for x, group in groups.items() if violation.items[0] in group)
            affected = _select_affected_columns(items, labels, violation)
            message = _format_violation(affected, labels, violation)
            names = {column.name for column in affected}
            if not names.issubset(declared_names):
                raise DataError(message)
            if not names <= reported_names:
                warn_about_data(message)
            reported_names |= names


def _split_scales(scales: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    for scale in dict.fromkeys(tuple(scale) for scale in scales if len(scale) > 1):
        for part in np.array_split(scale, -(-len(scale) // _MAX_ITEM_COUNT)):
            yield part.tolist()


def _encode_scale(
    columns: Sequence[Column], exempt_names: Collection[str]
) -> tuple[Index, dict[tuple[Cell, ...], list[int]]]:
    """Return the category codes of a sample of rows, and the tested items by their categories."""
    rows = np.arange(len(columns[0].codes))
    if len(rows) > _MAX_ROW_COUNT:
        rows = np.random.default_rng(0).choice(len(rows), _MAX_ROW_COUNT, replace=False)
    categories = [_get_categories(column) for column in columns]
    is_numeric = [x is not None and _is_increasing(x) for x in categories]
    numbers = {
        x for own, flag in zip(categories, is_numeric, strict=True) if flag for x in own or ()
    }
    codes = np.empty((len(rows), len(columns)), dtype=np.int64)
    groups: dict[tuple[Cell, ...], list[int]] = {}
    for j, (column, labels) in enumerate(zip(columns, categories, strict=True)):
        if labels is None:
            codes[:, j] = _bin_values(np.append(column.to_floats(), np.nan)[column.codes[rows]])
            continue
        if is_numeric[j] and len(numbers) <= MAX_CATEGORIES:
            labels = tuple(sorted(numbers))
        indices = {label: i for i, label in enumerate(labels)}
        codes[:, j] = np.array([*(indices.get(x, -1) for x in column.cells), -1])[
            column.codes[rows]
        ]
        if column.name not in exempt_names:
            groups.setdefault(labels, []).append(j)
    return codes, groups


def _get_categories(column: Column) -> tuple[Cell, ...] | None:
    """Return an item's categories in their given order, or None if it is continuous."""
    if column.storage == "ordered":
        return tuple(column.cells.tolist()) if len(column.cells) <= MAX_CATEGORIES else None
    values = column.to_floats()[column.counts > 0]
    is_discrete = len(values) <= MAX_CATEGORIES and np.all(values == np.round(values))
    return tuple(np.sort(values).tolist()) if is_discrete else None


def _is_increasing(labels: Sequence[Cell]) -> bool:
    return not any(isinstance(x, str) for x in labels) and list(labels) == sorted(labels)


def _is_alphabetical(labels: Sequence[Cell]) -> bool:
    texts = [x for x in labels if isinstance(x, str)]
    return len(texts) == len(labels) and texts == sorted(texts)


def _bin_values(values: Array) -> Index:
    observed = np.sort(values[~np.isnan(values)])
    bins = np.searchsorted(observed, values) * _BIN_COUNT // max(len(observed), 1)
    return np.where(np.isnan(values), -1, bins)


def _select_affected_columns(
    columns: Sequence[Column], labels: Sequence[Cell], violation: OrderViolation
) -> list[Column]:
    suspects = {labels[c] for c in violation.outliers or violation.order}
    tested = [columns[j] for j in violation.items]
    return [x for x in tested if suspects.intersection(x.cells[x.counts > 0])]


def _format_violation(
    columns: Sequence[Column], labels: Sequence[Cell], violation: OrderViolation
) -> str:
    def format_labels(categories: Sequence[int]) -> str:
        return ", ".join(
            repr(x) if isinstance(x := labels[c], str) else format_value(x) for c in categories
        )

    names = format_list(format_value(column.name) for column in columns)
    evidence = (
        f"the other items' mean score reverses direction by {violation.decrease:.1f} SD. The data "
        f"suggest the order [{format_labels(violation.order)}], or its reverse."
    )
    reorder_hint = (
        "list the categories from lowest to highest: "
        "pandas.Categorical(column, categories=[...], ordered=True)"
    )
    override_hint = "If the given order is right, pass missing=[], or {column: []} for one column."
    if not violation.outliers or _is_alphabetical(labels):
        cause = "in alphabetical order" if _is_alphabetical(labels) else "out of order"
        return (
            f"The categories of {names} are {cause}: along "
            f"[{format_labels(sorted(violation.order))}], {evidence} To correct it, "
            f"{reorder_hint}, and list any that is not a scale point in missing=. {override_hint}"
        )
    outliers = format_labels(violation.outliers)
    option = f"[{outliers}]"
    if not any(isinstance(labels[c], str) for c in violation.outliers):
        # A number next to the scale may be a valid value of other columns.
        option = "{" + ", ".join(f"{column.name!r}: {option}" for column in columns) + "}"
    return (
        f"In {names}, the scale can't end with {outliers}: there {evidence} If that is not a "
        f"scale point, add missing={option}. Otherwise, {reorder_hint}. {override_hint}"
    )
