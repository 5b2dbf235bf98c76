"""Edit the text of a validated model, statement by statement."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from itertools import count
from typing import cast

from pyrelfac.api.editing.formulas import edit_formula, find_formula_targets
from pyrelfac.common.messages import format_list, format_value, suggest_name
from pyrelfac.spec.base import ModelSpec
from pyrelfac.spec.factor.groups import split_model
from pyrelfac.spec.factor.invariance import read_strings, select_tied_names
from pyrelfac.spec.factor.level_rows import split_levels
from pyrelfac.spec.factor.types import BETWEEN, WITHIN, FactorSpec
from pyrelfac.syntax import format_model, parse_model
from pyrelfac.syntax.expressions import Name, format_expression, quote
from pyrelfac.syntax.rows import read_rows
from pyrelfac.syntax.statements import Statement, read_sections
from pyrelfac.syntax.tree import Definition, Row, RowBlock

type _Table = dict[Hashable, Row]

_PRINT_HINT = "Print the model to see its text."


class ModelEditor:
    """The statements of `text`, which gave `spec`, and its ``group_partial``, as mutable state."""

    def __init__(self, spec: ModelSpec, text: str) -> None:
        self._spec = cast(FactorSpec, spec)
        self.group_partial = read_strings("group_partial", spec.options.get("group_partial"))
        # The covariances that `drop` removed, which the model may have by default too.
        self._dropped_covariances: list[tuple[RowBlock | None, Row]] = []
        # The parser merges the labels of ``a == b``, so these lines are kept apart.
        statements = [x for _, own in read_sections(text) for x in own]
        equalities = [x for x in statements if x.operator == "=="]
        self._equalities = list(map(_format_sides, equalities))
        for x in reversed(equalities):
            text = text[: x.left.position.start] + text[x.right.position.end :]
        self._model = parse_model(text)
        blocks = self._model.blocks
        self._headers = [replace(block, rows=()) for block in blocks]
        self._tables = [_index_rows(x.rows) for x in blocks] or [_index_rows(self._model.rows)]

    def format_text(self) -> str:
        """Format the edited model."""
        tables = [tuple(table.values()) for table in self._tables]
        outcomes = {row.lhs for row in tables[0]}
        if len(outcomes) == 1 and all(row.op in ("~", "~1") for row in tables[0]):
            # One regression alone would parse as a mixed model.
            tables[0] += tuple(Row(name, "~~", name) for name in outcomes)
        blocks = tuple(replace(x, rows=y) for x, y in zip(self._headers, tables, strict=False))
        text = format_model(replace(self._model, rows=tables[0], blocks=blocks))
        return "\n".join([text, *map(" == ".join, self._equalities)])

    def apply(self, header: RowBlock | None, statement: Statement, *, drop: bool) -> None:
        """Add or drop `statement`, in the block that `header` names or else in all."""
        if targets := find_formula_targets(self._model, statement):
            if header and header.kind == "group":
                raise statement.left.position.make_error(
                    "All groups share the rel() and style() lines.",
                    "Remove the group: header. Each group gets its own estimates.",
                )
            for field, name in targets:
                self._model = edit_formula(self._model, field, name, statement, drop=drop)
        elif statement.operator == ":=":
            self._edit_definition(statement, drop)
        elif statement.operator == "==":
            self._edit_equality(statement, drop)
        else:
            for row in read_rows([statement]):
                (self._drop_row if drop else self._add_row)(header, row)

    def fix_default_covariances(self, spec: ModelSpec) -> bool:
        """Fix at 0 each dropped covariance that `spec` still has. Return whether there was one."""
        remaining = [x for x in self._dropped_covariances if _has_covariance(spec, x[1])]
        for header, row in remaining:
            for table in self._select_tables(header):
                if {row.lhs, row.rhs} <= _get_variables(table):
                    table[row.key] = Row(row.lhs, "~~", row.rhs, fixed=0.0)
        return bool(remaining)

    def _edit_definition(self, statement: Statement, drop: bool) -> None:
        definitions, left = {x.name: x for x in self._model.definitions}, statement.left
        if not isinstance(left, Name):
            raise left.position.make_error("Expected one name before :=", "Write ab := a*b.")
        if not drop:
            definitions[left.name] = Definition(left.name, statement.right)
        elif definitions.pop(left.name, None) is None:
            raise left.position.make_error(f"The model doesn't define {left.name}.", _PRINT_HINT)
        self._model = replace(self._model, definitions=tuple(definitions.values()))

    def _edit_equality(self, statement: Statement, drop: bool) -> None:
        sides = _format_sides(statement)
        others = [x for x in self._equalities if set(x) != set(sides)]
        if drop and others == self._equalities:
            raise statement.left.position.make_error("The model has no such line.", _PRINT_HINT)
        self._equalities = others if drop else [*others, sides]

    def _add_row(self, header: RowBlock | None, row: Row) -> None:
        has_modifier = row.fixed is not None or row.label or row.free_na or row.by_group
        is_released = not has_modifier and self._release_group_tie(header, row)
        # With two groups, releasing one releases both.
        if is_released and len(self._spec.blocks) == 2 and not self._is_constrained(row):
            return
        tables = self._select_tables(header)
        if header is None:
            # Without a header, a row goes to each block that has its factors.
            factors = {row.lhs, *row.rhs_names} & set(self._model.factors)
            tables = [x for x in tables if factors <= _get_variables(x)] or tables
        before, label_counts = self.format_text(), self._count_labels()
        for table in tables:
            if (old := table.get(row.key)) is None:
                _insert_row(table, row)
            else:
                table[row.key] = row if has_modifier else self._release_row(old, label_counts)
            if header and old and old.op == "=~" and old.fixed and not has_modifier:
                # The factor's variance stays free in a block that loses its marker.
                variance = Row(row.lhs, "~~", row.lhs, free_na=True)
                table.setdefault(variance.key, variance)
        if header and is_released and len(self._spec.blocks) > 2:
            self._label_one_group(tables[0], row)
        if self.format_text() == before and not is_released:
            raise row.position.make_error(f"The model has {_get_name(row)} already.", _PRINT_HINT)

    def _label_one_group(self, own: _Table, row: Row) -> None:
        """Separate `row` in `own` from the other groups by a label, which overrides group_equal."""
        tables, label = [own], self._create_label("free")
        if own is self._tables[0] and row.lhs == row.rhs and row.lhs in self._model.factors:
            # The reference group's variance sets the scale, so the others get the label.
            tables = self._tables[1:]
        for table in tables:
            old = table.get(row.key, row)
            table[row.key] = replace(old, label=old.label or label, free_na=old.fixed is None)

    def _is_constrained(self, row: Row) -> bool:
        own = (table[row.key] for table in self._tables if row.key in table)
        return any(x.fixed is not None or x.labels or x.by_group for x in own)

    def _release_group_tie(self, header: RowBlock | None, row: Row) -> bool:
        """Return whether ``group_equal`` ties `row`, and release it if that is for all groups."""
        name, equal = _get_name(row), self._spec.options.get("group_equal")
        if not equal or not select_tied_names([name], equal, self._spec):
            return False
        released = [x.key for text in self.group_partial for x in _parse_rows(text)]
        if row.key in released or self._is_partly_omitted(header, row):
            return False
        if header:
            self._find_block(header)
        if header is None or len(self._spec.blocks) == 2:
            self.group_partial.append(name)
        return True

    def _is_partly_omitted(self, header: RowBlock | None, row: Row) -> bool:
        """Whether `row` is a path or covariance that only other groups have."""
        if header is None or row.op not in ("=~", "~", "~~") or row.lhs == row.rhs:
            return False
        own = self._spec.block_specs[self._find_block(header)]
        return not any({p.lhs, p.rhs} == {row.lhs, row.rhs} for p in own.parameters) and any(
            row.key in table for table in self._tables
        )

    def _release_row(self, row: Row, label_counts: Counter[str]) -> Row:
        """Remove the fixed value of `row`, and every equality with another parameter."""
        label = row.label if label_counts[row.label or ""] == 1 else None
        was_fixed = row.fixed is not None or row.free_na
        was_fixed |= any(x.fixed is not None or x.free_na for x in row.by_group)
        if label:
            name = quote(label)
            partners = [x for pair in self._equalities if name in pair for x in pair if x != name]
            self._equalities = [pair for pair in self._equalities if name not in pair]
            self._equalities += [(partners[0], other) for other in partners[1:]]
        return replace(row, fixed=None, label=label, free_na=was_fixed, by_group=())

    def _count_labels(self) -> Counter[str]:
        # Without blocks, each group of a multi-group model has a copy of the row.
        weight = len(self._spec.blocks) if self._spec.group_column and not self._headers else 1
        rows = [row for table in self._tables for row in table.values()] * weight
        return Counter(label for row in rows for label in row.labels)

    def _create_label(self, prefix: str) -> str:
        used = {*self._count_labels(), *(x.name for x in self._model.definitions)}
        used |= {*self._spec.data.columns, *self._model.factors}
        return next(label for k in count(1) if (label := f"{prefix}{k}") not in used)

    def _drop_row(self, header: RowBlock | None, row: Row) -> None:
        tables = self._select_tables(header)
        measured = _get_measured_names(self._tables)
        removed = [table.pop(row.key) for table in tables if row.key in table]
        is_covariance = row.op == "~~" and row.lhs != row.rhs
        if not removed and not (is_covariance and _has_covariance(self._spec, row)):
            names = [_get_name(x) for table in tables for x in table.values()]
            raise row.position.make_error(
                f"The model text has no term {_get_name(row)}.",
                suggest_name(_get_name(row), names).strip() or _PRINT_HINT,
            )
        # Dropping ``f ~~ 0*g`` removes the constraint.
        if is_covariance and not any(x.fixed == 0 for x in removed):
            self._dropped_covariances.append((header, row))
        self._drop_variables(measured - _get_measured_names(self._tables))

    def _drop_variables(self, names: set[str]) -> None:
        """Drop all that refers to `names`, which are no longer items or factors."""
        factors = {row.lhs for x in self._tables for row in x.values() if row.op == "=~"}
        names |= set(self._model.factors) - factors
        for table in self._tables:
            for key in [k for k, x in table.items() if not names.isdisjoint((x.lhs, *x.rhs_names))]:
                del table[key]
        self._model = replace(
            self._model,
            reliabilities=tuple(x for x in self._model.reliabilities if x.lhs not in names),
            factor_sds=tuple(x for x in self._model.factor_sds if x.lhs not in names),
        )

    def _find_block(self, header: RowBlock) -> int:
        """Return the index of the group or level that `header` names."""
        spec = self._spec
        names = [str(block.name) for block in spec.blocks]
        # A row of suggest_modifications() has its level in the column "group".
        is_valid = spec.cluster_column or header.kind == "group"
        numbers = [str(k + 1) for k in range(len(names))]
        for labels in (names, numbers, [None, spec.cluster_column]):
            if is_valid and header.name in labels:
                return labels.index(header.name)
        raise ValueError(
            f"The model has no {header.kind} {format_value(header.name)}."
            + (f" Its {header.kind}s are {format_list(names)}." if names and is_valid else "")
        )

    def _select_tables(self, header: RowBlock | None) -> list[_Table]:
        if header is None:
            return self._tables
        index, spec = self._find_block(header), self._spec
        names = [str(block.name) for block in spec.blocks]
        if spec.group_column:
            tables = [tuple(table.values()) for table in self._tables]
            blocks = tuple(replace(x, rows=y) for x, y in zip(self._headers, tables, strict=False))
            models = split_model(replace(self._model, rows=tables[0], blocks=blocks), names)
            self._tables = [_index_rows(model.rows) for model in models]
        elif not self._headers:
            self._split_levels()
        elif self._headers[0].name not in ("1", WITHIN):
            self._tables.reverse()
        self._headers = [RowBlock("group" if spec.group_column else "level", x) for x in names]
        return [self._tables[index]]

    def _split_levels(self) -> None:
        """Write out the two levels that a model without ``level:`` blocks stands for."""
        spec = self._spec
        between = next(block.parsed for block in spec.blocks if block.name == BETWEEN)
        constant = _get_variables(_index_rows(between.rows)) - _get_measured_names(self._tables)
        model = replace(self._model, rows=tuple(self._tables[0].values()))
        levels = split_levels(model, str(spec.cluster_column), constant)
        self._tables = [_index_rows(level.rows) for level in levels]
        # Generated labels, such as .p1., are invalid in model text.
        for key, row in self._tables[0].items():
            if row.op == "=~" and (row.label or "").startswith(".p"):
                labeled = replace(row, label=self._create_label("l"))
                self._tables[0][key] = self._tables[1][key] = labeled


def _index_rows(rows: tuple[Row, ...]) -> _Table:
    return {row.key: row for row in rows}


def _insert_row(table: _Table, row: Row) -> None:
    """Insert `row` after the last one with its left-hand side, so that they share a line."""
    rows = list(table.values())
    ends = [i + 1 for i, x in enumerate(rows) if (x.lhs, x.op) == (row.lhs, row.op)]
    rows.insert(max(ends, default=len(rows)), row)
    table.clear()
    table.update(_index_rows(tuple(rows)))


def _parse_rows(text: str) -> list[Row]:
    """Parse an entry of ``group_partial``. One that names a label or a rel() term has no rows."""
    if "(" in text or not any(operator in text for operator in "~|"):
        return []
    try:
        return list(read_rows([x for _, own in read_sections(text) for x in own]))
    except ValueError:
        # A name such as "item 1" needs no backticks there.
        return []


def _format_sides(statement: Statement) -> tuple[str, str]:
    return format_expression(statement.left), format_expression(statement.right)


def _get_name(row: Row) -> str:
    return f"{row.lhs} {row.op} {row.rhs}".strip()


def _get_variables(table: _Table) -> set[str]:
    return {name for row in table.values() for name in (row.lhs, *row.rhs_names)}


def _get_measured_names(tables: list[_Table]) -> set[str]:
    """Return the factors and their indicators."""
    return {x for t in tables for row in t.values() if row.op == "=~" for x in (row.lhs, row.rhs)}


def _has_covariance(spec: ModelSpec, row: Row) -> bool:
    return any(p.op == "~~" and {p.lhs, p.rhs} == {row.lhs, row.rhs} for p in spec.parameters)
