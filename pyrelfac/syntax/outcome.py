"""Parse the left-hand side of a mixed model: ``y``, ``log(y)`` or ``k | trials(n)``."""

from collections.abc import Sequence
from dataclasses import replace

from pyrelfac.syntax.expressions import Call, Chain, Expression, Name, Number
from pyrelfac.syntax.rows import read_left_names
from pyrelfac.syntax.tree import Formula


def read_outcome_names(left: Expression) -> list[Name]:
    """Return the outcome columns that `left` names."""
    match left:
        case Call("log", (Name() as name,), ()):
            return [name]
        case Chain((Name() as name, Call("trials", (Name() | Number(),), ())), ("|",)):
            return [name]
        case Chain(_, ("|", *_)):
            raise left.position.make_error(
                "Expected one column of successes, and one column or number of trials.",
                "Write k | trials(n) or k | trials(20).",
            )
        case Call("cbind"):
            raise left.position.make_error(
                "lme4's cbind(k, n - k) is k | trials(n) here.",
                "Name the columns of successes and of trials. For several outcomes, fit a model to "
                "each.",
            )
        case Call(function) if function != "rel":
            raise left.position.make_error(
                "The only transform of an outcome is log() of one column.",
                "Write log(y), choose a distribution with family=, or compute a column.",
            )
    return read_left_names(left)


def apply_outcome_form(formula: Formula, sides: Sequence[Expression]) -> Formula:
    """Record on `formula` the ``log()`` or ``trials()`` that all its left-hand `sides` have."""
    for other in (side for side in sides if side != sides[0]):
        raise other.position.make_error(
            f"The outcome {formula.lhs} is written in two ways.", "Write it alike in each line."
        )
    match sides[0]:
        case Call():
            return replace(formula, is_log=True)
        case Chain((_, Call(_, (Name() | Number() as trials,)))):
            return replace(formula, trials=trials)
    return formula
