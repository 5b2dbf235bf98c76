"""The user-facing parameter table."""

import re
from dataclasses import replace

import pandas as pd

from pyrelfac.syntax.expressions import format_expression, quote
from pyrelfac.syntax.parser import parse_model
from pyrelfac.syntax.transforms import TRANSFORMS
from pyrelfac.syntax.tree import Formula, GroupTerm, Row, RowBlock

_CALL_PATTERN = re.compile(rf"(rel|gp|{'|'.join(TRANSFORMS)})\(.*\)")


def parse(text: str) -> pd.DataFrame:
    """Parse a model text into its parameter table, as written. No data are required.

    Parameters
    ----------
    text : str
        The model, in lavaan syntax with ``rel()`` lines.

    Returns
    -------
    pandas.DataFrame
        A row for each parameter or term, with the columns ``lhs, op, rhs``, ``fixed`` and
        ``label`` (missing where absent), and ``free_na`` (whether ``NA*`` frees it). An intercept
        has the op ``~1``. Derived quantities come last. Blocks and ``c()`` modifiers add the column
        ``group`` or ``level``.

    Raises
    ------
    ModelSyntaxError
        If the text is invalid. The message has the line, the column, a caret and a hint.

    Examples
    --------
    >>> parse("f =~ 1*x1 + x2; rel(f) ~ gp(f)")["rhs"].tolist()
    ['x1', 'x2', 'gp(f)']
    """
    model = parse_model(text)
    offset_records = [
        (max(row.lhs_position.start, block.position.start), record)
        for block in model.blocks or [RowBlock("group", "", model.rows)]
        for row in block.rows
        for record in _build_group_records(row, block.name)
    ]
    sd_formulas = {f"sd({formula.lhs})": formula for formula in model.factor_sds}
    if outcome := model.outcome:
        intercept = _build_record(Row(outcome.lhs, "~1", "", None if outcome.intercept else 0.0))
        records = [intercept, *_build_term_records(_format_name(outcome.lhs), outcome)]
        offset_records += [(outcome.position.start, record) for record in records]
    for lhs, formula in (model.scale_formulas | sd_formulas).items():
        records = _build_term_records(lhs, formula) or [
            (lhs, "~1", "", None if formula.intercept else 0.0, None, False)
        ]
        offset_records += [(formula.position.start, record) for record in records]
    offset_records += [
        (len(text) + d.position.start, (d.name, ":=", d.text, None, None, False))
        for d in model.definitions
    ]
    records = [record for _, record in sorted(offset_records, key=lambda pair: pair[0])]
    block_column = model.blocks[0].kind if model.blocks else "group"
    columns = ["lhs", "op", "rhs", "fixed", "label", "free_na", block_column]
    table = pd.DataFrame([dict(zip(columns, record, strict=False)) for record in records])
    return table.astype({"fixed": float})


def _build_group_records(row: Row, block_name: str) -> list[tuple[object, ...]]:
    """Build a record for each entry of a ``c()``, with the group's number or the block's name."""
    if not row.by_group:
        return [_build_record(row) + (block_name,) * bool(block_name)]
    variants = enumerate(row.by_group, 1)
    return [(*_build_record(replace(row, **vars(x))), str(number)) for number, x in variants]


def _build_record(row: Row) -> tuple[object, ...]:
    rhs = str(GroupTerm(row.rhs)) if row.is_random_intercept else _format_name(row.rhs)
    return _format_name(row.lhs), row.op, rhs, row.fixed, row.label, row.free_na


def _build_term_records(lhs: str, formula: Formula) -> list[tuple[object, ...]]:
    parts = [(gp.position, str(gp)) for gp in formula.gps]
    parts += [
        (t.variables[-1].position, _format_name(t.name) if t.name else str(t))
        for t in formula.terms
    ]
    parts += [(group.position, str(group)) for group in formula.groups]
    parts += [(offset.position, format_expression(offset)) for offset in formula.offsets]
    parts.sort(key=lambda part: part[0].start)
    return [(lhs, "~", rhs, None, None, False) for _, rhs in parts]


def _format_name(name: str) -> str:
    """Quote a column named like ``rel(f)``, to distinguish it from the call."""
    return quote(name) if _CALL_PATTERN.fullmatch(name) else name
