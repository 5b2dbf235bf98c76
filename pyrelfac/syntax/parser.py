"""Parse model text into a `ParsedModel`."""

import re
from dataclasses import replace
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter

from pyrelfac.syntax.blocks import apply_equalities, read_blocks
from pyrelfac.syntax.expressions import (
    Call,
    Name,
    Parentheses,
    find_names,
    quote,
    split_operands,
    validate_arithmetic,
)
from pyrelfac.syntax.formulas import merge_formulas, read_formula
from pyrelfac.syntax.limits import MAX_CHARACTER_COUNT
from pyrelfac.syntax.outcome import apply_outcome_form, read_outcome_names
from pyrelfac.syntax.position import Position
from pyrelfac.syntax.rows import (
    merge_rows,
    read_rows,
    split_summands,
    validate_row_count,
)
from pyrelfac.syntax.statements import Statement, read_sections
from pyrelfac.syntax.tree import STYLE, Definition, Formula, ParsedModel, RowBlock

type _FormulaLine = tuple[list[Name], Statement]  # the left-hand names, and their statement

_NO_FACTOR_HINT = (
    "Define a factor with =~. A model without one is a mixed model of a single outcome, such as y "
    "~ 1 + (1 | id)."
)


def parse_model(text: str) -> ParsedModel:
    """Parse a model text, and run all validation that requires no data.

    Parameters
    ----------
    text : str
        The model, in lavaan syntax with ``rel()`` lines.

    Returns
    -------
    ParsedModel

    Raises
    ------
    ModelSyntaxError
        If the text is invalid. The message has the line, the column, a caret and a hint.
    """
    _validate_text(text)
    sections = read_sections(text)
    statements = [statement for _, own in sections for statement in own]
    if not statements:
        raise Position(text).make_error(
            "The model is empty.", "Write one, such as f =~ x1 + x2 + x3."
        )
    style_lines = [(names, x) for x in statements if (names := _read_style_name(x))]
    rel_lines, sd_lines = (
        [(names, x) for x in statements if (names := _read_factor_names(x, function))]
        for function in ("rel", "sd")
    )
    others = [statement for statement in statements if not _is_formula(statement)]
    if not others:
        raise statements[0].left.position.make_error(
            "The model has only rel() lines.", _NO_FACTOR_HINT
        )
    if any(x.operator == "=~" for x in others) or _is_path_model(others, bool(rel_lines)):
        model = _parse_factor_model(sections)
    elif header := sections[-1][0]:
        raise header.position.make_error(
            f"{header.kind}: blocks require a model with a factor.", _NO_FACTOR_HINT
        )
    else:
        model = _parse_mixed_model(others)
    if sd_lines and not model.factors:
        raise sd_lines[0][1].left.position.make_error(
            "sd() requires a two-level model with a factor.", "For the errors' SD, write rel()."
        )
    _validate_rel_names([*rel_lines, *sd_lines], model)
    reliabilities = _build_formulas(rel_lines, len(model.rows), is_mixed=bool(model.outcome))
    for formula in reliabilities:
        if not formula.intercept:
            raise formula.position.make_error(
                "A rel() line can't remove the intercept, which sets the baseline error SDs.",
                "Remove the 0 or -1. For constant reliability, remove the line.",
            )
    style = next(iter(_build_formulas(style_lines, len(model.rows))), None)
    if style and not model.factors:
        raise style.position.make_error("style() requires a model with a factor.", _NO_FACTOR_HINT)
    if style and not style.intercept:
        raise style.position.make_error(
            "A style() line can't remove the intercept.",
            "For no predictors, write style() ~ 1. For no style factor, pass response_style=False.",
        )
    factor_sds = _build_formulas(sd_lines, len(model.rows))
    return replace(
        model, reliabilities=reliabilities, style=style, factor_sds=factor_sds, text=text
    )


def _is_path_model(statements: list[Statement], has_rel_line: bool) -> bool:
    """Return whether statements without ``=~`` are a path model, and not a mixed model.

    A path model has several outcomes or another operator, and nothing that only a mixed model has.
    """
    regressions = [x for x in statements if x.operator == "~"]
    lefts = [part for x in regressions for _, part in split_operands(x.left, "+", "-")]
    rights = [part for x in regressions for _, part in split_operands(x.right, "+", "-")]
    outcomes = {part.name for part in lefts if isinstance(part, Name)}
    is_mixed = (
        has_rel_line
        or not all(isinstance(part, Name) for part in lefts)
        or any(isinstance(part, Parentheses) for part in rights)
    )
    if is_mixed or not any(x.operator in ("~", "~~") for x in statements):
        return False
    return len(regressions) < len(statements) or len(outcomes - {"sigma"}) > 1


def _validate_text(text: str) -> None:
    if not isinstance(text, str):
        raise TypeError(
            f"The model must be a string such as 'f =~ x1 + x2 + x3', not {type(text).__name__}. "
            "The model comes first, and the data second."
        )
    if len(text) > MAX_CHARACTER_COUNT:
        raise Position(text[: MAX_CHARACTER_COUNT + 1], MAX_CHARACTER_COUNT).make_error(
            f"The model has {len(text):,} characters; the limit is {MAX_CHARACTER_COUNT:,}.",
            "Shorten it.",
        )
    if invalid_character := re.search(r"[\x00\ud800-\udfff]", text):
        raise Position(text, *invalid_character.span()).make_error(
            f"The character {invalid_character[0]!r} is not valid text.",
            "If the model comes from a file, read it with the right encoding=.",
        )
    if assignment := re.match(r"""\s*([\w.]+\s*(?:<-|=)\s*['"])""", text):
        raise Position(text, *assignment.span(1)).make_error(
            "The model text includes an R assignment.", "Pass only the text between the quotes."
        )


def _read_style_name(statement: Statement) -> list[Name]:
    """Return the left-hand name of ``style() ~ ...``, or [] for any other statement."""
    left = statement.left
    if not (isinstance(left, Call) and left.function == "style" and statement.operator == "~"):
        return []
    if left.arguments or left.options:
        raise left.position.make_error(
            "style() takes no arguments, since all ordered items share one style factor.",
            "Write style() ~ age.",
        )
    return [Name(STYLE, position=left.position)]


def _read_factor_names(statement: Statement, function: str) -> list[Name]:
    """Return the factors of ``function(f) + function(g) ~ ...``, or else []."""
    parts = [part for _, part in split_operands(statement.left, "+", "-")]
    if statement.operator != "~" or not all(
        isinstance(part, Call) and part.function == function for part in parts
    ):
        return []
    names = []
    for part in split_summands(statement.left):
        match part:
            case Call(_, (Name() as name,), ()):
                names.append(name)
            case _:
                raise part.position.make_error(
                    f"{function}() takes the name of one factor, or of the outcome without any "
                    f"log().",
                    f"For several factors, write {function}(f) + {function}(g) ~ 1.",
                )
    return names


def _parse_factor_model(sections: list[tuple[RowBlock | None, list[Statement]]]) -> ParsedModel:
    def select_rows(statements: list[Statement]) -> list[Statement]:
        return [x for x in statements if x.operator not in (":=", "==") and not _is_formula(x)]

    def select(operator: str) -> list[Statement]:
        return [x for _, own in sections for x in own if x.operator == operator]

    common = select_rows(sections[0][1])
    headed = [(header, own) for header, own in sections if header]
    _validate_group_formulas(headed)
    blocks = read_blocks(common, [(header, select_rows(own)) for header, own in headed])
    tables, aliases = apply_equalities(
        [block.rows for block in blocks] or [read_rows(common)], select("==")
    )
    rows = [row for table in tables for row in table]
    labels = {label for row in rows for label in row.labels}
    return ParsedModel(
        rows=merge_rows(rows),
        definitions=_read_definitions(select(":="), labels, aliases),
        blocks=tuple(replace(x, rows=table) for x, table in zip(blocks, tables, strict=False)),
    )


def _is_formula(statement: Statement) -> bool:
    return any(
        [_read_style_name(statement), *(_read_factor_names(statement, x) for x in ("rel", "sd"))]
    )


def _validate_group_formulas(sections: list[tuple[RowBlock, list[Statement]]]) -> None:
    formulas = [{(x.left, x.right) for x in own if _is_formula(x)} for _, own in sections]
    for (header, _), own in zip(sections, formulas, strict=True):
        if header.kind == "group" and own != formulas[0]:
            raise header.position.make_error(
                "The rel() and style() lines of this block differ from the first block's.",
                "Write them once, before the first group: header. Each group gets its own "
                "estimates.",
            )


def _parse_mixed_model(statements: list[Statement]) -> ParsedModel:
    for statement in statements:
        if statement.operator != "~":
            raise statement.left.position.make_error(
                f"{statement.operator} requires a factor model or a path model.", _NO_FACTOR_HINT
            )
    lines = [(read_outcome_names(statement.left), statement) for statement in statements]
    outcome, *others = formulas = _build_formulas(lines, 0, is_mixed=True)
    if len(others) == 1 and (sigma := next((f for f in formulas if f.lhs == "sigma"), None)):
        name = quote(next(formula.lhs for formula in formulas if formula is not sigma))
        raise sigma.position.make_error(
            "brms's formula for sigma is a rel() line here.",
            f"Write rel({name}) in place of sigma. It models -log(sigma), so its coefficients "
            "have the opposite sign.",
        )
    if others:
        raise others[0].position.make_error(
            "A mixed model has one outcome.",
            "Fit each outcome separately. A path model of several takes no group term, rel() line "
            "or transformed outcome.",
        )
    outcome = apply_outcome_form(outcome, [statement.left for statement in statements])
    if outcome.lhs in outcome.names:
        raise outcome.names[outcome.lhs].make_error(
            f"{outcome.lhs} can't predict itself.", "Remove it from the right-hand side."
        )
    return ParsedModel(outcome=outcome)


def _validate_rel_names(lines: list[_FormulaLine], model: ParsedModel) -> None:
    valid_names = dict.fromkeys([model.outcome.lhs] if model.outcome else model.factors)
    for name in (name for names, _ in lines for name in names):
        if name.name not in valid_names:
            raise name.position.make_error(
                f"{name.name} is not {'the outcome' if model.outcome else 'a factor'} of this "
                "model.",
                f"rel() accepts: {', '.join(map(quote, list(valid_names)[:20]))}.",
            )


def _build_formulas(
    lines: list[_FormulaLine], row_count: int, is_mixed: bool = False
) -> tuple[Formula, ...]:
    """Build a formula per left-hand name, merging its statements as lavaan does."""
    formulas: dict[str, Formula] = {}
    for names, statement in lines:
        right = read_formula(statement.right, is_mixed)
        slope_count = sum(len(group.terms) for group in right.groups)
        row_count += len(names) * (
            1 + len(right.terms) + len(right.gps) + len(right.groups) + slope_count
        )
        validate_row_count(row_count, statement.left.position)
        for name in names:
            formula = replace(right, lhs=name.name, position=name.position)
            previous = formulas.get(name.name)
            formulas[name.name] = merge_formulas(previous, formula) if previous else formula
    return tuple(formulas.values())


def _read_definitions(
    statements: list[Statement], labels: set[str], aliases: list[Definition]
) -> tuple[Definition, ...]:
    """Parse and validate the definitions, and return them in dependency order."""
    definitions = {alias.name: alias for alias in aliases}
    for statement in statements:
        left = statement.left
        if not isinstance(left, Name):
            raise left.position.make_error("Expected one name before :=", "Write ab := a*b.")
        if left.name in labels or left.name in definitions:
            raise left.position.make_error(
                f"{left.name} is already a label or a derived quantity.", "Choose another name."
            )
        validate_arithmetic(statement.right)
        definitions[left.name] = Definition(left.name, statement.right, position=left.position)
    known_names = labels | set(definitions)
    for definition in definitions.values():
        _validate_labels(definition, known_names)
    return _sort_by_dependency(definitions)


def _validate_labels(definition: Definition, known_names: set[str]) -> None:
    if not definition.labels:
        raise definition.expression.position.make_error(
            f"{definition.name} uses no label, so it is a constant.",
            "Use the number directly.",
        )
    for node in find_names(definition.expression):
        if node.name not in known_names:
            matches = get_close_matches(node.name[:100], known_names - {definition.name}, n=1)
            raise node.position.make_error(
                f"No parameter has the label {node.name}.",
                (f"Did you mean {matches[0]}? " if matches else "")
                + "Label a parameter by putting a name before it, as in g ~ a*f.",
            )


def _sort_by_dependency(definitions: dict[str, Definition]) -> tuple[Definition, ...]:
    dependencies = {
        name: [u for u in d.labels if u in definitions] for name, d in definitions.items()
    }
    depth: dict[str, int] = {}
    try:
        for name in TopologicalSorter(dependencies).static_order():
            depth[name] = max(
                (depth[dependency] + 1 for dependency in dependencies[name]), default=0
            )
    except CycleError as error:
        first = definitions[error.args[1][0]]
        raise first.position.make_error(
            f"{first.name} is defined in terms of itself.", "Define it from labels of parameters."
        ) from None
    return tuple(sorted(definitions.values(), key=lambda definition: depth[definition.name]))
