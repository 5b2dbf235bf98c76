"""Group tokens into statements, and reject unsupported operators."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from pyrelfac.syntax.expressions import Expression
from pyrelfac.syntax.grammar import read_expression
from pyrelfac.syntax.tokens import Token, tokenize
from pyrelfac.syntax.tree import RowBlock

# A line's tokens, and whether a semicolon precedes it.
type _Line = tuple[list[Token], bool]

_OPERATORS = ("=~", "~~", "~", ":=")
# A | before these tokens is part of a binomial outcome, and not an operator.
_TRIALS = ["trials", "("]
# These also occur within parentheses, where they are no statement's operator.
_OUTER_OPERATORS = ("|", "==")
_INEQUALITY_ERROR = (
    "Inequality constraints (<, >) are not supported.",
    "Define the difference, as in d := a - b, and read its interval; or set a prior with priors=.",
)
_UNSUPPORTED_OPERATORS = {
    "<~": (
        "Formative factors and composites (<~) are not supported.",
        "Compute the composite as a column of the data, or regress on its parts with ~.",
    ),
    "~*~": (
        "Scaling factors (~*~) are not supported.",
        "Remove the line: an ordered item's scale is set by its error SD, as in lavaan's theta "
        "parameterization.",
    ),
    "|~": (
        "Instruments (|~) are not supported.",
        "Remove the line, and write the instrument's regression with ~.",
    ),
    "=": (
        "A single = is not an operator.",
        "Use =~ to define a factor, ~ for a regression, or := for a derived quantity.",
    ),
    **dict.fromkeys(("<", ">", "<=", ">="), _INEQUALITY_ERROR),
}
_UNSUPPORTED_BLOCK_HINTS = {
    "class": "Latent classes are not supported. For reliability that varies, write rel(f) ~ 1.",
    "block": "Fit each block as a separate model.",
}
_SEMOPY_COMMAND_HINTS = {
    "DEFINE": "Remove the line. For DEFINE(ordinal), pass ordered=['x1', 'x2']; a name on the left "
    "of =~ is latent already.",
    "START": "Remove the line: initial values are estimated from the data.",
    "BOUND": "Remove the line, and pass a bounded prior in priors=.",
    "CONSTRAINT": "Give equal parameters one label, as in a*x1 + a*x2, or estimate d := a - b.",
}
_MPLUS_OPERATORS = {"BY": "=~", "ON": "~", "WITH": "~~"}


@dataclass(frozen=True)
class Statement:
    """A statement of the form ``left operator right``."""

    left: Expression
    operator: str
    right: Expression


def read_sections(text: str) -> list[tuple[RowBlock | None, list[Statement]]]:
    """Parse `text` into the statements before any block header, and those after each header."""
    headers: list[RowBlock | None] = [None]
    sections: list[list[_Line]] = [[]]
    for line in _iter_lines(text):
        previous = sections[-1][-1][0][-1] if sections[-1] and not line[1] else None
        if _is_statement_end(previous) and (header := _read_block_header(line[0])):
            headers.append(header)
            sections.append([])
        else:
            sections[-1].append(line)
    statements = ([_parse_statement(x) for x in _join_lines(lines)] for lines in sections)
    return list(zip(headers, statements, strict=True))


def _is_statement_end(token: Token | None) -> bool:
    return token is None or token.kind != "symbol" or token.is_symbol(")")


def _iter_lines(text: str) -> Iterator[_Line]:
    """Yield each non-empty line."""
    after_semicolon = False
    for is_separator, tokens in groupby(
        tokenize(text), lambda t: t.kind == "newline" or t.is_symbol(";")
    ):
        if is_separator:
            after_semicolon = any(token.is_symbol(";") for token in tokens)
        else:
            yield list(tokens), after_semicolon


def _join_lines(lines: list[_Line]) -> list[list[Token]]:
    """Group tokens by statement. Either side of an operator may span lines.

    A line without an operator continues the previous statement, unless that is complete and the
    line starts the next left-hand side, as ``x1 +`` does before ``x2 ~~ x3``.
    """
    statements: list[list[Token]] = []
    has_operator, depth = False, 0
    # Candidate start of the next statement: the last line break with no operator next to it.
    boundary_index: int | None = None
    for line, after_semicolon in lines:
        if after_semicolon or not statements:
            statements.append([])
            has_operator, depth, boundary_index = False, 0, None
        current = statements[-1]
        if _is_statement_end(current[-1] if current else None):
            _validate_no_foreign_command(line)
            if current and line[0].kind != "symbol":
                if not has_operator:
                    break  # tokens without an operator, which _parse_statement reports
                boundary_index = len(current)
        line_has_operator = _find_operator(line, depth) is not None
        if line_has_operator and has_operator:
            split_index = boundary_index or len(current)
            statements[-1:] = current[:split_index], current[split_index:]
            depth, boundary_index = _count_open_parentheses(current[split_index:]), None
        statements[-1] += line
        has_operator |= line_has_operator
        depth += _count_open_parentheses(line)
    return statements


def _count_open_parentheses(tokens: list[Token]) -> int:
    """Count the opening parentheses in `tokens` minus the closing ones."""
    return sum(token.is_symbol("(") - token.is_symbol(")") for token in tokens)


def _find_operator(tokens: list[Token], depth: int = 0) -> int | None:
    """Return the index of the statement's operator, ignoring | and = inside parentheses."""
    for index, token in enumerate(tokens):
        depth += _count_open_parentheses([token])
        if token.is_symbol("|") and [t.text for t in tokens[index + 1 : index + 3]] == _TRIALS:
            continue
        if token.is_symbol(*_OPERATORS) or (
            depth <= 0 and token.is_symbol(*_OUTER_OPERATORS, *_UNSUPPORTED_OPERATORS)
        ):
            return index
    return None


def _read_block_header(line: list[Token]) -> RowBlock | None:
    """Read a line such as ``group: Grant-White``. Return None for any other line."""
    keyword, position = line[0].text.lower(), line[0].position.extend_to(line[-1].position)
    if line[0].kind != "name" or not line[1:] or not line[1].is_symbol(":"):
        return None
    if keyword in _UNSUPPORTED_BLOCK_HINTS:
        raise line[0].position.make_error(
            f"lavaan's {keyword}: blocks are not supported.", _UNSUPPORTED_BLOCK_HINTS[keyword]
        )
    if keyword not in ("group", "level"):
        return None
    if len(line) == 2 or _find_operator(line) is not None:
        raise position.make_error(
            f"A {keyword}: header takes a name or a number, on a line of its own.",
            f"Write {keyword}: 1, and start the block's statements on the next line.",
        )
    is_quoted = len(line) == 3 and line[2].kind in ("string", "quoted")
    name = line[2].text if is_quoted else position.text[line[2].position.start : position.end]
    return RowBlock("group" if keyword == "group" else "level", name, position=position)


def _validate_no_foreign_command(line: list[Token]) -> None:
    """Reject the statements of semopy and Mplus, and give the equivalent."""
    if len(line) < 3 or line[0].kind != "name":
        return
    first, second, third = line[:3]
    if first.text in _SEMOPY_COMMAND_HINTS and second.is_symbol("("):
        raise first.position.make_error(
            f"semopy's {first.text}() is not supported.", _SEMOPY_COMMAND_HINTS[first.text]
        )
    operator = _MPLUS_OPERATORS.get(second.text.upper())
    if operator and second.kind == third.kind == "name":
        raise second.position.make_error(
            f"This statement has no operator: Mplus's {second.text.upper()} is {operator} here.",
            f"Write {first.text} {operator} {third.text}, and join further names with +.",
        )


def _parse_statement(tokens: list[Token]) -> Statement:
    index = _find_operator(tokens)
    if index is None:
        position = tokens[0].position.extend_to(tokens[-1].position)
        raise position.make_error(
            "This statement has no operator.",
            "Write f =~ x1 + x2 + x3 for a factor, ~ for a regression or ~~ for a correlation. "
            "Start a comment with #.",
        )
    left, operator, right = tokens[:index], tokens[index], tokens[index + 1 :]
    if operator.text in _UNSUPPORTED_OPERATORS:
        raise operator.position.make_error(*_UNSUPPORTED_OPERATORS[operator.text])
    if not left or not right:
        raise operator.position.make_error(
            f"Expected an expression to the {'right' if left else 'left'} of {operator.text}",
            "Put names on both sides, as in f =~ x1 + x2 + x3.",
        )
    return Statement(read_expression(left), operator.text, read_expression(right))
