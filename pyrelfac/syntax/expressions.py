"""Expression trees: node types, formatting and evaluation."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyrelfac.syntax.position import Position

# The elementwise functions of `:=` lines and of formulas.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
}
ARITHMETIC_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}
# Reserved literals. A column with one of these names requires backticks.
CONSTANTS = {"NA": None, "TRUE": True, "True": True, "FALSE": False, "False": False}


@dataclass(frozen=True)
class Node:
    """Base class of the nodes that have a source position."""

    position: Position = field(default=Position(), compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Name(Node):
    name: str


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class Constant(Node):
    """A string literal, a boolean, or None for ``NA``."""

    value: str | bool | None


@dataclass(frozen=True)
class Call(Node):
    function: str
    arguments: tuple[Expression, ...]
    options: tuple[tuple[str, Expression], ...] = ()


@dataclass(frozen=True)
class Parentheses(Node):
    inner: Expression


@dataclass(frozen=True)
class Signed(Node):
    sign: str
    operand: Expression


@dataclass(frozen=True)
class Chain(Node):
    """Operands joined by operators of equal precedence, stored flat to bound the depth."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


type Expression = Name | Number | Constant | Call | Parentheses | Signed | Chain


def iter_nodes(node: Expression) -> Iterator[Expression]:
    """Yield `node` and its descendants in pre-order."""
    yield node
    children: tuple[Expression, ...] = ()
    match node:
        case Call(_, arguments, options):
            children = (*arguments, *(value for _, value in options))
        case Parentheses(child) | Signed(_, child):
            children = (child,)
        case Chain(operands, _):
            children = operands
    for child in children:
        yield from iter_nodes(child)


def find_names(node: Expression) -> list[Name]:
    """Return every `Name` node in an expression. Function names are not included."""
    return [part for part in iter_nodes(node) if isinstance(part, Name)]


def split_operands(node: Expression, *operators: str) -> list[tuple[str, Expression]]:
    """Split a chain of `operators` into (operator, operand) pairs; other nodes give one pair."""
    if isinstance(node, Chain) and node.operators[0] in operators:
        return list(zip((operators[0], *node.operators), node.operands, strict=True))
    return [(operators[0], node)]


def is_name_character(character: str) -> bool:
    """Return whether `character` is a Unicode letter, mark or digit, a dot or an underscore."""
    return character in "._" or unicodedata.category(character)[0] in "LMN"


def quote(name: str) -> str:
    """Enclose `name` in backticks unless it is a valid identifier."""
    is_identifier = all(map(is_name_character, name)) and not re.match(r"\.?[0-9]", name)
    return name if is_identifier and name not in CONSTANTS else f"`{name}`"


def format_number(value: float) -> str:
    """Format `value` as the shortest round-trip decimal; formulae can't parse exponents."""
    return np.format_float_positional(value, trim="-")


def format_expression(node: Expression, aliases: Mapping[str, str] | None = None) -> str:
    """Format an expression as model text or, given `aliases`, as code for formulae."""

    def format_operand(child: Expression) -> str:
        # formulae gives unary signs and powers a different precedence, so parenthesize them.
        needs_parentheses = aliases is not None and isinstance(child, Signed | Chain)
        return (
            f"({format_expression(child, aliases)})"
            if needs_parentheses
            else format_expression(child, aliases)
        )

    match node:
        case Name(name):
            return quote(name) if aliases is None else aliases[name]
        case Number(value):
            return format_number(value)
        case Constant(value):
            return "NA" if value is None else repr(value)
        case Call(function, arguments, options):
            parts = [format_expression(argument, aliases) for argument in arguments]
            parts += [f"{key}={format_expression(value, aliases)}" for key, value in options]
            return f"{function}({', '.join(parts)})"
        case Parentheses(inner):
            return f"({format_expression(inner, aliases)})"
        case Signed(sign, operand):
            return sign + format_operand(operand)
        case Chain(operands, operators):
            symbols = ["**" if o == "^" and aliases is not None else o for o in operators]
            return "".join(
                s + format_operand(x) for s, x in zip(["", *symbols], operands, strict=True)
            )


def validate_arithmetic(node: Expression, functions: tuple[str, ...] = tuple(FUNCTIONS)) -> None:
    """Validate that `node` has only numbers, names, ``+ - * / ^`` and unary `functions`."""
    hint = f"Use numbers, names, + - * / ^, parentheses and {', '.join(functions)}."
    for part in iter_nodes(node):
        if isinstance(part, Call) and part.function not in functions:
            raise part.position.make_error(f"{part.function}() is not allowed here.", hint)
        if isinstance(part, Call) and (len(part.arguments) != 1 or part.options):
            raise part.position.make_error(
                f"{part.function}() takes one argument.", f"Write {part.function}(x)."
            )
        if isinstance(part, Constant) or (
            isinstance(part, Chain) and part.operators[0] not in ARITHMETIC_OPERATORS
        ):
            raise part.position.make_error("This expression is not arithmetic.", hint)


def evaluate(node: Expression, values: Mapping[str, ArrayLike]) -> NDArray[Any]:
    """Evaluate an expression that passed `validate_arithmetic`; undefined values are NaN."""
    with np.errstate(all="ignore"):
        match node:
            case Name(name):
                return np.asarray(values[name], dtype=float)
            case Number(value):
                return np.asarray(value)
            case Call(function, (argument,)):
                return FUNCTIONS[function](evaluate(argument, values))
            case Parentheses(inner) | Signed("+", inner):
                return evaluate(inner, values)
            case Signed("-", operand):
                return -evaluate(operand, values)
            case Chain(operands, operators):
                result = evaluate(operands[0], values)
                for operator, operand in zip(operators, operands[1:], strict=True):
                    result = ARITHMETIC_OPERATORS[operator](result, evaluate(operand, values))
                return result
    raise ValueError(f"{format_expression(node)} is not arithmetic.")
