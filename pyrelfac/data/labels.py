"""Handle Categoricals whose categories are value labels, as read from Stata or SPSS files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import numpy as np

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value, suggest_name, warn_about_data
from pyrelfac.data.columns import VALUE_LABEL_HINT, Cell, Column

type Labels = tuple[Cell, ...]


def align_labels(columns: Sequence[Column], scales: Iterable[Sequence[int]]) -> list[Column]:
    """Give each ordered Categorical the labels that it lacks and its scale's other items have.

    pandas creates only the categories that occur, so an unused label would shift the codes.
    `scales` lists the indices of each factor's columns.
    """
    aligned = list(columns)
    for scale in scales:
        labels = {j: tuple(aligned[j].cells) for j in scale if aligned[j].storage == "ordered"}
        distinct = sorted(dict.fromkeys(labels.values()), key=len, reverse=True)
        completed = {own: _complete_labels(own, distinct) for own in distinct}
        for j, own in labels.items():
            if (full := completed[own]) != own and any(isinstance(x, str) for x in full):
                codes = np.array([*map(full.index, own), -1])[aligned[j].codes]
                cells = np.array(full, dtype=object)
                aligned[j] = replace(aligned[j], cells=cells, codes=codes, verbatim=None)
    return aligned


def _complete_labels(labels: Labels, candidates: Sequence[Labels]) -> Labels:
    for other in candidates:
        if len(set(labels) & set(other)) > 1 and not set(other) <= set(labels):
            # A recoded reverse-keyed item lists the labels in the opposite order.
            merged = _merge_orders(labels, other) or _merge_orders(labels, other[::-1])
            if merged:
                return _complete_labels(merged, candidates)
    return labels


def _merge_orders(first: Labels, second: Labels) -> Labels | None:
    """Return the only order that is consistent with both, or None if there are none or several."""
    pairs = {*pairwise(first), *pairwise(second)}
    sorter: TopologicalSorter[Cell] = TopologicalSorter()
    for lower, higher in pairs:
        sorter.add(higher, lower)
    try:
        merged = tuple(sorter.static_order())
    except CycleError:
        return None
    return merged if pairs.issuperset(pairwise(merged)) else None


def validate_no_labeled_numbers(column: Column, max_number_count: int, hint: str = "") -> None:
    """Validate that `column` is not a numeric variable that value labels made a Categorical."""
    labels = column.get_text_categories()
    number_count = len(column.cells) - len(labels)
    if labels and number_count > max(max_number_count, 2 * len(labels)):
        raise DataError(
            f"Column {format_value(column.name)} is a Categorical of {number_count:,} numbers and "
            f"the text {format_list(map(format_value, labels), 4)}, so its values would not be "
            f"read as numbers. {VALUE_LABEL_HINT} If the text marks missing values, convert the "
            f"column with pandas.to_numeric(column.astype(object), errors='coerce').{hint}"
        )


def validate_codes_match(
    columns: Mapping[str, Column], codes: Mapping[str, Sequence[Cell]], responses: Iterable[str]
) -> None:
    """Validate that each declared code occurs, where value labels may have replaced it."""
    response_names = set(responses)
    for code in dict.fromkeys(code for name in columns for code in codes[name]):
        targets = [column for name, column in columns.items() if code in codes[name]]
        labeled = [
            column
            for column in targets
            if (column.storage == "ordered" or column.name in response_names)
            and column.get_text_categories()
        ]
        if labeled and not any(np.any(column.cells == code) for column in targets):
            labels = dict.fromkeys(x for column in labeled for x in column.get_text_categories())
            raise DataError(
                f"missing= lists {format_value(code)}, which matches no value, and column "
                f"{format_value(labeled[0].name)} holds labels instead of codes. The labels are "
                f"{format_list(map(format_value, labels), 12)}.{suggest_name(str(code), labels)} "
                f"List the label in missing=, or remove {format_value(code)} from it. "
                f"{VALUE_LABEL_HINT}"
            )


def warn_about_unused_labels(columns: Sequence[Column]) -> None:
    """Warn if the missing responses may belong to a category that no item uses.

    pandas converts a response to NaN if its spelling differs from that in `categories`.
    """
    groups: dict[Labels, list[Column]] = {}
    for column in columns:
        if column.storage == "ordered" and column.get_text_categories():
            groups.setdefault(tuple(column.cells), []).append(column)
    for labels, group in groups.items():
        counts = np.sum([column.counts for column in group], axis=0)
        missing_count = sum(int(column.is_missing.sum()) for column in group)
        # A rare neighbor makes an unused category plausible.
        neighbor_counts = np.convolve(counts, [1, 0, 1])[1:-1]
        is_suspect = (counts == 0) & (neighbor_counts >= max(50, 0.1 * counts.sum()))
        if is_suspect.any() and missing_count >= 0.02 * counts.sum():
            warn_about_data(
                f"No response to {format_list(format_value(c.name) for c in group)} is "
                f"{format_value(labels[is_suspect.argmax()])}, and {missing_count:,} are missing. "
                "pandas converts a value that is not in categories= to NaN: check that this "
                "category is spelled as in the data. If it is, pass missing=[]."
            )
