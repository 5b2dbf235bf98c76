"""Read the rows of a factor model: its ``group:`` or ``level:`` blocks, and ``==`` constraints."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyrelfac.syntax.expressions import Name, find_names
from pyrelfac.syntax.modifiers import evaluate_constant
from pyrelfac.syntax.rows import read_rows, validate_row_count
from pyrelfac.syntax.statements import Statement
from pyrelfac.syntax.tree import Definition, GroupModifier, Row, RowBlock


def read_blocks(
    common: list[Statement], sections: Sequence[tuple[RowBlock, list[Statement]]]
) -> tuple[RowBlock, ...]:
    """Read each block's rows. The `common` statements, before the first header, apply to all."""
    blocks: list[RowBlock] = []
    for header, statements in sections:
        if header.kind != sections[0][0].kind:
            raise header.position.make_error(
                "A model can't have both group: and level: blocks.", "Fit each group separately."
            )
        if header.name in (block.name for block in blocks):
            raise header.position.make_error(
                f"There is already a block for {header.kind} {header.name}.", "Join the two."
            )
        blocks.append(replace(header, rows=read_rows([*common, *statements])))
        validate_row_count(sum(len(block.rows) for block in blocks), header.position)
    return tuple(blocks)


def apply_equalities(
    tables: list[tuple[Row, ...]], statements: Sequence[Statement]
) -> tuple[list[tuple[Row, ...]], list[Definition]]:
    """Apply each ``a == b`` or ``a == 0.5`` to the rows of `tables`.

    Equal parameters get the first label. The second becomes a definition, so it stays usable.
    """
    aliases: dict[str, Definition] = {}
    for statement in statements:
        labels = {label for rows in tables for row in rows for label in row.labels}
        left, right = sorted((statement.left, statement.right), key=lambda x: not find_names(x))
        if not isinstance(left, Name) or (find_names(right) and not isinstance(right, Name)):
            raise statement.left.position.make_error(
                "A constraint (==) can only make a label equal to another, or to a number.",
                "Write a == b or a == 0.5. To estimate any other expression, define it with :=.",
            )
        names = [_resolve_alias(x, aliases, labels) for x in (left, right) if isinstance(x, Name)]
        changes: dict[str, Any]
        if len(names) == 1:
            changes = {"fixed": evaluate_constant(right), "free_na": False}
        elif names[0] != names[1]:
            changes = {"label": names[0]}
            aliases[names[1]] = Definition(names[1], Name(names[0]), position=right.position)
        else:
            continue
        tables = [tuple(_update_row(row, names[-1], changes) for row in rows) for rows in tables]
    return tables, list(aliases.values())


def _resolve_alias(node: Name, aliases: dict[str, Definition], labels: set[str]) -> str:
    name = node.name
    while name in aliases:
        (name,) = aliases[name].labels
    if name not in labels:
        raise node.position.make_error(
            f"No parameter has the label {name}.",
            "Label a parameter by putting a name before it, as in f =~ a*x1.",
        )
    return name


def _update_row(row: Row, label: str, changes: dict[str, Any]) -> Row:
    def update[T: (Row, GroupModifier)](target: T) -> T:
        return replace(target, **changes) if target.label == label else target

    return replace(update(row), by_group=tuple(map(update, row.by_group)))
