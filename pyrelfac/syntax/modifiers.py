"""Parse lavaan modifiers, which precede ``*``: a fixed value, NA, a label or a start value."""

import math
import re
from typing import Any

from pyrelfac.syntax.expressions import (
    FUNCTIONS,
    Call,
    Chain,
    Constant,
    Expression,
    Name,
    Parentheses,
    evaluate,
    find_names,
    split_operands,
    validate_arithmetic,
)
from pyrelfac.syntax.position import Position

# Keyed by kind: "value" (a number, or None for NA), "label" and "start". For ``c(...)``, "groups"
# has a list of these.
type Modifiers = dict[str, Any]

_SHARED_LABEL_HINT = "Give the equal parameters one label, as in f =~ x1 + a*x2 + a*x3."
_BOUNDS_HINT = "Remove it. To bound a parameter, give it a prior with priors=."
_UNSUPPORTED_MODIFIER_HINTS = {
    "efa": "Exploratory blocks are not supported. List each factor's items, with cross-loadings "
    "where you need them.",
    "prior": 'Pass it as an option: priors={"f =~ x1": prf.Prior("Normal", mu=0, sigma=1)}.',
    "lower": _BOUNDS_HINT,
    "upper": _BOUNDS_HINT,
    "rv": "Random slopes need long data and a mixed model: y ~ x + (1 + x | id).",
}


def split_modifiers(term: Expression) -> tuple[list[Expression], Expression]:
    """Split ``1/2*a*x`` into the modifiers ``1/2`` and ``a``, and the target ``x``."""
    groups: list[list[Expression]] = []
    for operator, operand in split_operands(term, "*", "/"):
        if operator == "*":
            groups.append([])
        groups[-1].append(operand)
    parts = [group[0] if len(group) == 1 else _build_quotient(group) for group in groups]
    return parts[:-1], parts[-1]


def add_modifier(modifiers: Modifiers, node: Expression) -> None:
    """Parse `node` and add it to a parameter's `modifiers`, allowing one of each kind."""
    if isinstance(node, Call) and node.function == "c":
        _add_group_modifiers(modifiers, node)
        return
    kind, value = _read_modifier(node)
    if any(kind in own for own in (modifiers, *modifiers.get("groups", ()))):
        raise node.position.make_error(
            f"This parameter already has a {'starting value' if kind == 'start' else kind}.",
            "Give it at most one value (or NA) and one label. For an interaction, write a + b + "
            "a:b.",
        )
    modifiers[kind] = value


def _add_group_modifiers(modifiers: Modifiers, node: Call) -> None:
    if len(node.arguments) == 1 and not node.options:
        add_modifier(modifiers, node.arguments[0])
        return
    shared = {kind: value for kind, value in modifiers.items() if kind != "groups"}
    by_group = modifiers.setdefault("groups", [dict(shared) for _ in node.arguments])
    if node.options or not by_group or len(by_group) != len(node.arguments):
        raise node.position.make_error(
            "c() takes one value or label for each group.", "Write c(a, b)*x2, or c(1, NA)*f."
        )
    entries = [_read_modifier(argument) for argument in node.arguments]
    if any(kind == "label" and "~" in value for kind, value in entries):
        raise node.position.make_error("equal() is not supported in c().", _SHARED_LABEL_HINT)
    has_label = any(kind == "label" for kind, _ in entries)
    for own, argument, entry in zip(by_group, node.arguments, entries, strict=True):
        # In c(a, NA), NA stands for no label.
        if not (has_label and entry == ("value", None)):
            add_modifier(own, argument)


def validate_modifier_support(node: Expression) -> None:
    """Raise ModelSyntaxError if `node` is an unsupported lavaan modifier."""
    if isinstance(node, Call) and node.function in _UNSUPPORTED_MODIFIER_HINTS:
        raise node.position.make_error(
            f"The modifier {node.function}() is not supported.",
            _UNSUPPORTED_MODIFIER_HINTS[node.function],
        )


def _build_quotient(operands: list[Expression]) -> Chain:
    position = operands[0].position.extend_to(operands[-1].position)
    return Chain(tuple(operands), ("/",) * (len(operands) - 1), position=position)


def _read_modifier(node: Expression) -> tuple[str, Any]:
    validate_modifier_support(node)
    match node:
        case Parentheses(inner):
            return _read_modifier(inner)
        case Constant(None):
            return "value", None
        case Name(label) | Constant(str(label)) | Call("label", (Constant(str(label)),), ()):
            return "label", _validate_label(label, node.position)
        case Call("equal", (Constant(str(name)),), ()) if "~" in name:
            # `read_rows` resolves it. No other label has a tilde.
            return "label", "".join(name.split())
        case Call("equal"):
            raise node.position.make_error(
                'equal() takes the name of a parameter, as in equal("f=~x2").', _SHARED_LABEL_HINT
            )
        case Call("start", (Call("c"),), ()):
            return "start", None
        case Call("start", (value,), ()):
            return "start", evaluate_constant(value)
        case Call("fixed", (value,), ()):
            return "value", evaluate_constant(value)
        case Call(function) if function not in FUNCTIONS:
            raise node.position.make_error(
                f"{function}() is not a valid modifier.",
                'Before * put a number, NA, a label, label("a") or start(0.5). '
                "Transforms work in rel() lines; elsewhere, create a column for them.",
            )
    return "value", evaluate_constant(node)


def _validate_label(label: str, position: Position) -> str:
    # lavaan treats both forms as a reference to another parameter, and constrains the two equal.
    if "~" in label or re.fullmatch(r"\.p[0-9]+\.", label):
        raise position.make_error("A label can't refer to another parameter.", _SHARED_LABEL_HINT)
    if not label or "`" in label:
        raise position.make_error(
            "A label can't be empty or contain a backtick.", "Use a plain name."
        )
    return label


def evaluate_constant(node: Expression) -> float:
    """Evaluate the arithmetic of a fixed value."""
    validate_modifier_support(node)
    if find_names(node):
        raise node.position.make_error(
            "A fixed value can't be computed from names.",
            "Put one number or one label before *. For arithmetic on labels, use :=.",
        )
    validate_arithmetic(node)
    value = float(evaluate(node, {}))
    if not math.isfinite(value):
        raise node.position.make_error(
            f"This value is {value}, but must be finite.", "Correct the arithmetic."
        )
    return value
