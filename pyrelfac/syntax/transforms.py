"""The allowlist of formula functions, and the validation of their arguments."""

import math

from pyrelfac.syntax.expressions import (
    FUNCTIONS,
    Call,
    Constant,
    Expression,
    Name,
    Number,
    evaluate,
    find_names,
    format_expression,
    iter_nodes,
    validate_arithmetic,
)
from pyrelfac.syntax.limits import MAX_BASIS_SIZE, MAX_DEGREE, MAX_SPLINE_DF, MAX_TRANSFORM_LENGTH
from pyrelfac.syntax.tree import GPTerm, Variable

# These map one column to one column, so they can be nested.
_COLUMNWISE_TRANSFORMS = ("I", "center", "scale", *FUNCTIONS)
TRANSFORMS = ("C", "poly", "bs", *_COLUMNWISE_TRANSFORMS)
_SUGGESTED_REPLACEMENTS = {
    "factor": "C(x)",
    "as.factor": "C(x)",
    "c": "C(x)",
    "offset": "offset(x) as a separate term of a mixed model",
    "s": "gp(x)",
    "hsgp": "gp(x)",
    "ns": "bs(x, df=4)",
    **{f"np.{name}": f"{name}(x)" for name in FUNCTIONS},
}


def read_gp(call: Call) -> GPTerm:
    """Parse ``gp(name)`` or ``gp(name, m=20)``."""
    match call:
        case Call(_, (Name(name),), ()):
            return GPTerm(name, position=call.position)
        case Call(_, (Name(name),), (("m", m),)):
            return GPTerm(name, _read_integer("m", m, 1, MAX_BASIS_SIZE), position=call.position)
    raise call.position.make_error(
        "gp() takes the name of one factor or column, and optionally m=.",
        "Write gp(age) or gp(age, m=20); for two inputs, gp(f) + gp(age).",
    )


def read_offset(call: Call) -> Call:
    """Validate ``offset(expression)``, whose expression is arithmetic on columns."""
    if len(call.arguments) != 1 or call.options or not find_names(call):
        raise call.position.make_error(
            "offset() takes one expression of columns.", "Write offset(log(time))."
        )
    validate_arithmetic(call.arguments[0])
    return call


def read_transform(call: Call) -> Variable:
    """Validate a call of one of `TRANSFORMS`, and return it as a variable."""
    if call.function not in TRANSFORMS:
        hint = (
            f"Write {_SUGGESTED_REPLACEMENTS[call.function]}. "
            if call.function in _SUGGESTED_REPLACEMENTS
            else ""
        )
        raise call.position.make_error(
            f"{call.function}() is not a supported transform.",
            f"{hint}A formula may call gp, {', '.join(TRANSFORMS)}. For anything else, create a "
            "column.",
        )
    if len(format_expression(call)) > MAX_TRANSFORM_LENGTH:
        raise call.position.make_error(
            f"This transform is longer than {MAX_TRANSFORM_LENGTH} characters.",
            "Compute it as a column of the data.",
        )
    _validate_arguments(call)
    return Variable(call)


def _validate_arguments(call: Call) -> None:
    match call:
        case Call("C", (Name(),), ()):
            pass
        case Call("C"):
            raise call.position.make_error(
                "C() takes exactly one column.",
                "To choose the reference level, put it first in a pandas Categorical.",
            )
        case Call("poly"):
            options = _read_options(call, ("degree", "raw"), "poly(x, 2) or poly(x, 2, raw=True)")
            _read_integer("degree", options["degree"], 1, MAX_DEGREE)
            if (raw := options.get("raw")) not in (None, Constant(True), Constant(False)):
                raise (raw or call).position.make_error(
                    "raw must be True or False.", "Write raw=True."
                )
        case Call("bs"):
            options = _read_options(call, ("df", "degree"), "bs(x, df=4) or bs(x, df=4, degree=2)")
            degree = _read_integer("degree", options.get("degree", Number(3.0)), 1, MAX_DEGREE)
            _read_integer("df", options["df"], degree, MAX_SPLINE_DF)
        case _:
            _validate_column_expression(call)


def _validate_column_expression(node: Expression) -> None:
    validate_arithmetic(node, _COLUMNWISE_TRANSFORMS)
    constants = [part for part in iter_nodes(node) if not find_names(part)]
    for part in constants:
        if part is node or (isinstance(part, Call) and part.function not in FUNCTIONS):
            raise part.position.make_error(
                "This expression contains no column.", "Include one, as in log(age)."
            )
    # formulae computes constants with Python's integers, in which 9^9^9 takes hours.
    for part in constants:
        if not math.isfinite(evaluate(part, {})):
            raise part.position.make_error(
                "This constant is undefined or too large.", "Use a finite value."
            )


def _read_options(call: Call, keys: tuple[str, ...], usage: str) -> dict[str, Expression]:
    """Return the arguments after the column. ``keys[0]`` is required, and may be positional."""
    pairs = [*((keys[0], argument) for argument in call.arguments[1:]), *call.options]
    options = dict(pairs)
    if not call.arguments or len(options) < len(pairs) or not {keys[0]} <= set(options) <= {*keys}:
        raise call.position.make_error(
            f"{call.function}() takes a column, {keys[0]} and optionally {keys[1]}=.",
            f"Write {usage}.",
        )
    _validate_column_expression(call.arguments[0])
    return options


def _read_integer(key: str, node: Expression, minimum: int, maximum: int) -> int:
    if isinstance(node, Number) and node.value.is_integer() and minimum <= node.value <= maximum:
        return int(node.value)
    raise node.position.make_error(
        f"{key} must be an integer from {minimum} to {maximum}.", "Choose a value in that range."
    )
