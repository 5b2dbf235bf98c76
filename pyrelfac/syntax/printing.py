"""Format a parsed model as model text."""

from collections.abc import Sequence
from itertools import groupby

from pyrelfac.syntax.expressions import format_expression, format_number, quote
from pyrelfac.syntax.tree import Formula, GroupModifier, ParsedModel, Row


def format_model(model: ParsedModel) -> str:
    """Format canonical text that parses to an equal model, without comments or start values."""
    lines = [] if model.blocks else _format_rows(model.rows)
    if model.outcome:
        lines.append(f"{model.outcome.left_text} ~ {_format_formula(model.outcome)}")
    lines += [f"rel({quote(f.lhs)}) ~ {_format_formula(f)}" for f in model.reliabilities]
    lines += [f"sd({quote(f.lhs)}) ~ {_format_formula(f)}" for f in model.factor_sds]
    if model.style:
        lines.append(f"{model.style.lhs} ~ {_format_formula(model.style)}")
    for block in model.blocks:
        name = block.name if block.name.isdecimal() else quote(block.name)
        lines += [f"{block.kind}: {name}", *_format_rows(block.rows)]
    lines += [f"{quote(d.name)} := {d.text}" for d in model.definitions]
    return "\n".join(lines)


def _format_rows(rows: Sequence[Row]) -> list[str]:
    return [
        f"{quote(lhs)} {op} {' + '.join(map(_format_term, own))}"
        for (lhs, op), own in groupby(rows, lambda row: (row.lhs, row.op.rstrip("1")))
    ]


def _format_formula(formula: Formula) -> str:
    """Format the expanded right-hand side of `formula`."""
    parts = [str(part) for part in (*formula.gps, *formula.terms, *formula.groups)]
    parts += map(format_expression, formula.offsets)
    return " + ".join(parts if formula.intercept else ["0", *parts]) or "1"


def _format_term(row: Row) -> str:
    if row.is_random_intercept:
        return f"(1 | {quote(row.rhs)})"
    entries = row.by_group or (GroupModifier(row.fixed, row.label, row.free_na),)
    values = ["NA" if x.fixed is None else format_number(x.fixed) for x in entries]
    labels = [quote(x.label) if x.label else "NA" for x in entries]
    columns = [values] * any(x.free_na or x.fixed is not None for x in entries)
    columns += [labels] * bool(row.labels)
    modifiers = [f"c({', '.join(column)})" if row.by_group else column[0] for column in columns]
    target = row.rhs if row.op == "|" else ":".join(map(quote, row.rhs_names)) or "1"
    return "*".join([*modifiers, target])
