"""Convert lavaan statements to rows of the parameter table."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Literal, cast

from pyrelfac.common.errors import ModelSyntaxError
from pyrelfac.syntax.expressions import (
    Call,
    Chain,
    Constant,
    Expression,
    Name,
    Number,
    Parentheses,
    Signed,
    quote,
    split_operands,
)
from pyrelfac.syntax.limits import MAX_PARAMETER_COUNT
from pyrelfac.syntax.modifiers import (
    Modifiers,
    add_modifier,
    split_modifiers,
    validate_modifier_support,
)
from pyrelfac.syntax.position import Position
from pyrelfac.syntax.statements import Statement
from pyrelfac.syntax.tree import GroupModifier, Row

_DUPLICATE_HINT = "Remove one of the two, or correct the name."


def read_rows(statements: list[Statement]) -> tuple[Row, ...]:
    """Convert ``=~``, ``~~``, ``~`` and ``|`` statements to rows, in source order."""
    rows: dict[Hashable, Row] = {}
    for statement in statements:
        names, terms = read_left_names(statement.left), _read_right_side(statement)
        validate_row_count(len(rows) + len(names) * len(terms), statement.left.position)
        for name in names:
            for term in terms:
                row = replace(term, lhs=name.name, lhs_position=name.position)
                _validate_no_self_reference(row)
                if (first := rows.setdefault(row.key, row)) is not row:
                    raise row.position.make_error(
                        f"{row.lhs} {row.op} {row.rhs}".strip()
                        + f" is already specified on line {first.position.line}.",
                        _DUPLICATE_HINT,
                    )
    _validate_regression_labels(list(rows.values()))
    return _resolve_references(list(rows.values()))


def _resolve_references(rows: list[Row]) -> tuple[Row, ...]:
    """Give each row with ``equal("f=~x2")`` and the row that it names one label."""
    indices = {f"{row.rhs}~~{row.lhs}": i for i, row in enumerate(rows) if row.op == "~~"}
    indices |= {f"{row.lhs}{row.op}{row.rhs}": i for i, row in enumerate(rows)}
    used_names = {name for row in rows for name in (row.lhs, row.rhs, *row.labels)}
    references = {i: row.label for i, row in enumerate(rows) if row.label and "~" in row.label}
    for i, name in references.items():
        index = indices.get(name)
        if index is None or index in references or rows[index].by_group or rows[i].by_group:
            raise rows[i].position.make_error(
                f"equal() names {name}, which is not a stated parameter without equal() or c().",
                "Give the equal parameters one label, as in f =~ x1 + a*x2 + a*x3.",
            )
        if (label := rows[index].label) is None:
            label = f"equal{index + 1}"
            while label in used_names:
                label += "_"
        rows[i], rows[index] = replace(rows[i], label=label), replace(rows[index], label=label)
    return tuple(rows)


def validate_row_count(row_count: int, position: Position) -> None:
    """Validate that `row_count` does not exceed `MAX_PARAMETER_COUNT`."""
    if row_count > MAX_PARAMETER_COUNT:
        raise position.make_error(
            f"The model expands to more than {MAX_PARAMETER_COUNT:,} parameters.",
            "Fit a smaller model.",
        )


def split_summands(expression: Expression) -> list[Expression]:
    """Split `expression` at ``+``, raising ModelSyntaxError at a binary ``-``."""
    parts = split_operands(expression, "+", "-")
    for sign, part in parts:
        if sign == "-":
            raise part.position.make_error(
                "A minus sign can't join terms.",
                "List every name, joined by +. Reverse-keyed items need no sign (see reverse=). "
                "Write a negative value as + -0.5*x2, and a name with a hyphen in backticks.",
            )
    return [part for _, part in parts]


def read_left_names(expression: Expression) -> list[Name]:
    """Parse a left-hand side as a list of names."""
    names = []
    for part in split_summands(expression):
        modifiers, target = split_modifiers(part)
        if modifiers:
            validate_modifier_support(modifiers[0])
            raise part.position.make_error(
                "A modifier is not allowed on the left-hand side.",
                "Put it before a name on the right-hand side.",
            )
        if not isinstance(target, Name):
            raise _make_expected_name_error(target)
        names.append(target)
    return names


def _read_right_side(statement: Statement) -> list[Row]:
    """Build rows with an empty `lhs`. ``NA*x1 + a*x1`` is one row, as in lavaan."""
    rows_by_key: dict[Hashable, tuple[Row, Modifiers]] = {}
    for term in split_summands(statement.right):
        nodes, target = split_modifiers(term)
        row = _build_unmodified_row(statement.operator, target, term.position)
        first, modifiers = rows_by_key.setdefault(row.key, (row, {}))
        if row.is_random_intercept and nodes:
            raise term.position.make_error("A group term takes no modifier.", "Remove it.")
        if row.fixed is not None:
            nodes.append(target)
        if first is not row and not nodes and not modifiers:
            raise term.position.make_error(f"{row.rhs or 1} is listed twice.", _DUPLICATE_HINT)
        for node in nodes:
            add_modifier(modifiers, node)
    return [_apply_modifiers(row, modifiers) for row, modifiers in rows_by_key.values()]


def _apply_modifiers(row: Row, modifiers: Modifiers) -> Row:
    def convert(own: Modifiers) -> GroupModifier:
        is_free = "value" in own and own["value"] is None
        return GroupModifier(own.get("value"), own.get("label"), is_free)

    by_group = modifiers.get("groups", [])
    if not by_group:
        return replace(row, **vars(convert(modifiers)))
    return replace(row, by_group=tuple(convert(own | modifiers) for own in by_group))


def merge_rows(rows: Iterable[Row]) -> tuple[Row, ...]:
    """Keep the first row for each parameter, or the first that doesn't fix it at 0."""
    merged: dict[Hashable, Row] = {}
    for row in rows:
        if row.key not in merged or (merged[row.key].fixed == 0 and row.fixed != 0):
            merged[row.key] = row
    return tuple(merged.values())


def _build_unmodified_row(operator: str, target: Expression, position: Position) -> Row:
    match operator, target:
        case "|", Name(name) if re.fullmatch("t[1-9][0-9]{0,2}", name):
            return Row("", "|", name, position=position)
        case "|", _:
            raise position.make_error(
                "Expected a threshold, such as t1, to the right of |.",
                "Write x1 | a*t1 + b*t2. A group term needs parentheses: (1 | id).",
            )
        case _, Name(name):
            return Row("", cast(Literal["=~", "~~", "~"], operator), name, position=position)
        case "~", Number(value) if value in (0, 1):
            return Row("", "~1", "", fixed=None if value else 0.0, position=position)
        case "~", Chain(operands, (":", *_)):
            names = _read_interaction(operands)
            return Row("", "~", ":".join(names), interaction=names, position=position)
        case "~", Parentheses(Chain((Number(1), Name(name)), ("|",))):
            return Row("", "~", name, position=position, is_random_intercept=True)
        case "=~", Number(0):
            raise position.make_error(
                "Phantom factors (=~ 0) are not supported.",
                "Give the factor items. For a derived quantity, use :=.",
            )
    raise _make_expected_name_error(target)


def _read_interaction(operands: tuple[Expression, ...]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for operand in operands:
        if not isinstance(operand, Name):
            raise _make_expected_name_error(operand)
        if operand.name in names:
            raise operand.position.make_error(
                f"{operand.name} can't interact with itself.", "Create a column for its square."
            )
        names[operand.name] = None
    return tuple(names)


def _make_expected_name_error(node: Expression) -> ModelSyntaxError:
    """Create the error for an expression found where lavaan syntax requires a name."""
    validate_modifier_support(node)
    message, hint = "Expected a name.", "If this is a column name, put it in backticks."
    match node:
        case Call("rel"):
            message = "rel() is allowed only on the left of ~, alone or with other rel()s."
            hint = (
                "Write rel(f) ~ 1 or rel(f) ~ g + age. Its loadings and correlations are implied "
                "by that line. Put a column of this name in backticks."
            )
        case Call(function):
            message = f"{function}() is not allowed here."
            hint = (
                "gp() and transforms work on the right of a rel() line. Here, create a column for "
                "it; text and categorical columns are dummy-coded automatically."
            )
            if function in ("gp", "bs"):
                hint += " For a curve in the mean, use a column and its square, or its categories."
        case Parentheses(Chain(_, ("|" | "||", *_))) | Chain(_, ("|" | "||", *_)):
            message = "A group term is not allowed here."
            hint = (
                "A factor takes f ~ (1 | group). Random slopes need a mixed model, with no =~ line."
            )
        case Chain(_, (":", *_)):
            message = "An interaction (:) is allowed only on the right of ~."
            hint = "A colon is not a range: list each name, as in x1 + x2 + x3."
        case Parentheses():
            message = "Parentheses can't group names here."
            hint = "Give each name its own modifier, as in a*x1 + a*x2."
        case Signed(sign):
            message = f"This {sign} has no name or number before it."
            hint = "Remove it, or add the missing name."
        case Number():
            hint = "A value goes before a name, as in 0.5*x1; an intercept is x1 ~ 0.5*1."
        case Constant(str()):
            hint = "Write names without quotes, or in backticks if they contain spaces or symbols."
    return node.position.make_error(message, hint)


def _validate_no_self_reference(row: Row) -> None:
    if row.op == "=~" and row.lhs == row.rhs:
        raise row.position.make_error(
            f"The factor {row.lhs} has the same name as one of its own indicators.",
            "A factor is not a column: give it a name that no column has.",
        )
    if row.op == "~" and row.lhs in row.rhs_names:
        raise row.position.make_error(
            f"{row.lhs} can't predict itself.", "Remove it from the right-hand side."
        )


def _validate_regression_labels(rows: list[Row]) -> None:
    variables = {name for row in rows for name in (row.lhs, *row.rhs_names)}
    for row in rows:
        if row.op == "~" and row.label in variables:
            a, b = quote(str(row.label)), ":".join(map(quote, row.rhs_names))
            raise row.position.make_error(
                f"Before *, {a} would be a label, but it is also a variable of the model.",
                f"For an interaction, write {a} + {b} + {a}:{b}. For a label, use another name.",
            )
