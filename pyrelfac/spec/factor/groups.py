"""Read the groups of a multi-group model, and give each its own rows of the model text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_count, format_list, format_value, suggest_name
from pyrelfac.data.columns import (
    Column,
    encode_levels,
    get_levels,
    get_value_labels,
    parse_cell,
    validate_level_spelling,
)
from pyrelfac.spec.factor.roles import VariableRoles
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.syntax.tree import ParsedModel, Row

MAX_GROUP_COUNT, MIN_GROUP_SIZE = 100, 10
# A numeric column with more distinct values than this is continuous, if any group is too small.
_MAX_DISCRETE_VALUE_COUNT = 10


def validate_group_column(group: Any, roles: VariableRoles) -> None:
    """Validate that ``group=`` names a column that the model does not otherwise use."""
    if not isinstance(group, str):
        raise TypeError(f"group= takes the name of a column, not {type(group).__name__}.")
    if group in (*roles.items, *roles.factors, *roles.covariates):
        raise DataError(
            f"{format_value(group)} is both the group and a variable of the model, but is constant "
            "within each group. Remove it from the model text."
        )


def select_groups(column: Column, labels: Any) -> tuple[list[str], NDArray[np.int64]]:
    """Return the names of the groups, and each row's index in them, or -1.

    By default they are in order of first appearance. `labels` selects and orders them.
    """
    column = column.to_identifiers()
    validate_level_spelling(column)
    levels = get_levels(column)
    codes = encode_levels(column, levels)
    if labels is None:
        order = list(dict.fromkeys(codes[codes >= 0].tolist()))
    elif isinstance(labels, str) or not np.iterable(labels):
        raise TypeError(f"group_label= takes a list of the groups' values, not {labels!r}.")
    else:
        order = [levels.index(_find_level(column, levels, label)) for label in labels]
    if len(set(order)) < len(order):
        raise ValueError(f"group_label= names a group twice: {list(labels)!r}.")
    indices = np.full(len(levels) + 1, -1)
    indices[order] = range(len(order))
    return [levels[k] for k in order], indices[codes]


def _find_level(column: Column, levels: Sequence[str], label: Any) -> str:
    by_cell = dict(zip(column.cells.tolist(), get_value_labels(column), strict=True))
    name = str(label).strip() if str(label).strip() in levels else by_cell.get(parse_cell(label))
    if name is None or name not in levels:
        raise DataError(
            f"group_label= has {format_value(label)}, but no usable row has that value of "
            f"{format_value(column.name)}.{suggest_name(str(label), levels)} Its values are "
            f"{format_list(map(format_value, levels))}."
        )
    return name


def validate_group_sizes(column: Column, names: Sequence[str], codes: NDArray[np.int64]) -> None:
    """Validate the number of groups, and of the rows in each."""
    sizes, subject = np.bincount(codes, minlength=len(names)), format_value(column.name)
    small = [
        f"{format_value(x)} ({n})" for x, n in zip(names, sizes, strict=True) if n < MIN_GROUP_SIZE
    ]
    if len(names) < 2:
        raise DataError(f"group= needs at least 2 groups, but {subject} has one. Remove group=.")
    is_numeric = not column.count_text_values() and len(names) > _MAX_DISCRETE_VALUE_COUNT
    if is_numeric and len(small) > len(names) / 2:
        raise DataError(
            f"{subject} has {len(names):,} distinct numbers in {len(codes):,} rows, so it is "
            f"continuous and can't be the group. Use it as a covariate, as in rel(f) ~ "
            f"{column.name}, or cut it into a few groups first."
        )
    if len(names) > MAX_GROUP_COUNT:
        raise DataError(
            f"{subject} has {len(names):,} groups, above the limit of {MAX_GROUP_COUNT}. Select "
            f"some with group_label=, or pass cluster={subject}."
        )
    if small:
        raise DataError(
            f"{format_count(len(small), 'group')} of {subject} can't be fitted, with fewer than "
            f"{MIN_GROUP_SIZE} usable rows: {format_list(small)}. Merge groups, or list the "
            "others in group_label=."
        )


def split_model(parsed: ParsedModel, names: Sequence[str]) -> list[ParsedModel]:
    """Return each group's model: its own block, with its own entry of each ``c()``."""
    tables = [parsed.rows] * max(len(names), 1)
    if parsed.blocks:
        tables = [parsed.blocks[k].rows for k in _match_blocks(parsed, names)]
    return [
        replace(parsed, blocks=(), rows=tuple(_select_modifier(x, g, names) for x in rows))
        for g, rows in enumerate(tables)
    ]


def _match_blocks(parsed: ParsedModel, names: Sequence[str]) -> list[int]:
    """Find each group's block: by name if the blocks name the groups, or else by number."""
    headers, first = [block.name for block in parsed.blocks], parsed.blocks[0]
    if not names:
        raise first.position.make_error(
            "group: blocks need the column of the groups.", "Pass it, as in group='school'."
        )
    for labels in (names, [str(g + 1) for g in range(len(names))]):
        if set(labels) == set(headers):
            return [headers.index(label) for label in labels]
    unknown = next((block for block in parsed.blocks if block.name not in names), first)
    raise unknown.position.make_error(
        f"The blocks ({format_list(headers)}) are not the groups of the data "
        f"({format_list(names)}).",
        f"Write one block for each group, under its name or its number from 1 to {len(names)}.",
    )


def _select_modifier(row: Row, group: int, names: Sequence[str]) -> Row:
    if not row.by_group:
        return row
    if len(row.by_group) != len(names):
        raise row.position.make_error(
            f"This c() has {len(row.by_group)} entries, one for each group, but "
            + (f"there are {len(names)}: {format_list(names)}." if names else "group= is not set."),
            "Give it an entry for each group." if names else "Pass group=, or give one modifier.",
        )
    return replace(row, by_group=(), **vars(row.by_group[group]))


def validate_same_variables(
    model: ParsedModel, own: VariableRoles, pooled: VariableRoles, name: str | None
) -> None:
    """Validate that the model of group `name` has every item, factor and outcome."""
    for variable in sorted({*pooled.items, *pooled.factors} - {*own.items, *own.factors}):
        raise model.rows[0].lhs_position.make_error(
            f"The block of group {format_value(name)} lacks {format_value(variable)}.",
            "Give all groups the same items, factors and outcomes. Their loadings may differ.",
        )


def validate_variation_in_group(spec: FactorSpec) -> None:
    """Validate that each item and outcome varies within one group."""
    columns = dict(zip((x.name for x in spec.items), spec.people.responses.T, strict=True))
    outcomes = zip(spec.factors, spec.people.outcomes.T, strict=True)
    for name, column in (columns | {x.name: y for x, y in outcomes if x.observed}).items():
        if (value_count := len(np.unique(column[~np.isnan(column)]))) < 2:
            raise DataError(
                f"{format_value(name)} is {'constant' if value_count else 'empty'} in group "
                f"{format_value(spec.block_name)}. Remove it from the model, or leave the group "
                "out with group_label=."
            )
