"""Expand the right-hand side of a rel() line or a mixed model into terms."""

from collections.abc import Iterable
from dataclasses import replace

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
    format_expression,
    quote,
    split_operands,
)
from pyrelfac.syntax.limits import MAX_INTERACTION_ORDER, MAX_TERM_COUNT
from pyrelfac.syntax.position import Position
from pyrelfac.syntax.transforms import read_gp, read_offset, read_transform
from pyrelfac.syntax.tree import Formula, GPTerm, GroupTerm, Term, Variable


def read_formula(expression: Expression, is_mixed: bool = False) -> Formula:
    """Parse a right-hand side into a formula with an empty `lhs`.

    Only if `is_mixed` may it have ``offset()``, ``||``, ``a/b`` or ``a:b``.
    """
    intercepts: set[bool] = set()
    terms: list[Term] = []
    gps: list[GPTerm] = []
    groups: list[GroupTerm] = []
    offsets: list[Call] = []
    for sign, part in split_operands(expression, "+", "-"):
        match sign, part:
            case "+", Number(1):
                intercepts.add(True)
            case ("+", Number(0) | Signed("-", Number(1))) | ("-", Number(1)):
                intercepts.add(False)
            case "-", _:
                raise _make_removal_error(part)
            case _, Call("gp") as call:
                gps.append(read_gp(call))
            case _, Parentheses(Chain(_, ("|" | "||", *_)) as group_chain):
                groups += _read_group_terms(group_chain, part.position, is_mixed)
            case _, Call("offset") as call if is_mixed:
                offsets.append(read_offset(call))
            case _:
                terms += _expand_terms(part)
        _validate_term_count(len(terms) + len(gps) + len(groups), part.position)
    if len(intercepts) == 2:
        raise expression.position.make_error(
            "The intercept is both included and removed.", "Write 1 or 0."
        )
    formula = Formula("", False not in intercepts, tuple(terms), tuple(gps), tuple(groups))
    return merge_formulas(Formula(""), replace(formula, offsets=tuple(offsets)))


def merge_formulas(first: Formula, second: Formula) -> Formula:
    """Return the union of both formulas' terms, with the `lhs` of `first`."""
    if second == Formula(second.lhs):
        return first
    gps: dict[str, GPTerm] = {}
    for gp in (*first.gps, *second.gps):
        if gps.setdefault(gp.name, gp) != gp:
            raise gp.position.make_error(f"{gp.name} has two gp() terms.", "Keep one of them.")
    groups: dict[str, GroupTerm] = {}
    for group in (*first.groups, *second.groups):
        if groups.setdefault(group.group, group) != group:
            raise group.position.make_error(
                f"{group.group} has two group terms, which would make their effects uncorrelated.",
                f"Combine them in one term, as in (1 + x | {quote(group.group)}). In a mixed "
                "model, || in place of | makes them uncorrelated.",
            )
    terms = _deduplicate_terms((*first.terms, *second.terms))
    _validate_term_count(len(terms) + len(gps) + len(groups), second.position)
    return replace(
        first,
        intercept=first.intercept and second.intercept,
        terms=tuple(terms),
        gps=tuple(gps.values()),
        groups=tuple(groups.values()),
        offsets=tuple(dict.fromkeys((*first.offsets, *second.offsets))),
    )


def _read_group_terms(group_chain: Chain, position: Position, is_mixed: bool) -> list[GroupTerm]:
    is_correlated = "||" not in group_chain.operators
    if not (is_correlated or is_mixed):
        raise position.make_error(
            "Uncorrelated group effects (||) are not supported in a factor model.",
            "Write a single |; the correlation is then estimated.",
        )
    effects, group, *others = group_chain.operands
    if len(others) == 1 and isinstance(others[0], Name):
        raise group.position.make_error(
            "A group term takes no ID between two bars, as in brms's (x | p | id).",
            f"Write ({format_expression(effects)} | {quote(others[0].name)}): all effects of one "
            "grouping column correlate, also between the outcome's formula and rel().",
        )
    if isinstance(group, Chain) and group.operators[0] in ("/", ":") and not is_mixed:
        raise group.position.make_error(
            "Nested and combined groups (a/b, a:b) are not supported in a factor model.",
            "Create a column ab that identifies each combination. Then a:b is (1 | ab), and a/b is "
            "(1 | a) + (1 | ab).",
        )
    if others:
        raise _make_grouping_error(group)
    inner = read_formula(effects)
    if inner.gps or inner.groups or not (inner.intercept or inner.terms):
        raise effects.position.make_error(
            "A group term may contain only an intercept, slopes or both.",
            "Write (1 | id), (1 + x | id) or (0 + x | id).",
        )
    term = GroupTerm("", inner.intercept, inner.terms, is_correlated, position=position)
    return [
        replace(term, group=":".join(names), combination=names if len(names) > 1 else ())
        for names in _expand_grouping(group)
    ]


def _expand_grouping(node: Expression) -> list[tuple[str, ...]]:
    """Return the columns of each grouping: ``a/b`` is ``a`` and ``a:b``."""
    match node:
        case Name(name):
            return [(name,)]
        case Chain(operands, operators) if set(operators) in ({"/"}, {":"}):
            _validate_interaction_order(len(operands), node.position)
            groupings: list[tuple[str, ...]] = [()]
            for operand in operands:
                names = (*groupings[-1], *_expand_grouping(operand)[-1])
                groupings.append(tuple(dict.fromkeys(names)))
            return groupings[1:] if "/" in operators else groupings[-1:]
    raise _make_grouping_error(node)


def _make_grouping_error(node: Expression) -> ModelSyntaxError:
    return node.position.make_error(
        "Expected one grouping column after the |.", "Write a term for each: (1 | a) + (1 | b)."
    )


def _expand_terms(node: Expression) -> list[Term]:
    match node:
        case Name():
            return [Term((Variable(node),))]
        case Call(function) if function not in ("gp", "rel"):
            return [Term((read_transform(node),))]
        case Parentheses(inner):
            return _expand_terms(inner)
        case Chain(_, ("+" | "-", *_)):
            terms: list[Term] = []
            for sign, part in split_operands(node, "+", "-"):
                if sign == "-":
                    raise _make_removal_error(part)
                terms += _expand_terms(part)
                _validate_term_count(len(terms), node.position)
            return _deduplicate_terms(terms)
        case Chain(operands, operators) if set(operators) in ({"*"}, {":"}):
            _validate_interaction_order(len(operands), node.position)
            terms = _expand_terms(operands[0])
            for operand in operands[1:]:
                others = _expand_terms(operand)
                products = _build_interactions(terms, others, node.position)
                terms = _deduplicate_terms(
                    [*terms, *others, *products] if "*" in operators else products
                )
            return terms
    raise _make_invalid_term_error(node)


def _build_interactions(left: list[Term], right: list[Term], position: Position) -> list[Term]:
    _validate_term_count(len(left) * len(right), position)
    terms = [Term(tuple(dict.fromkeys(a.variables + b.variables))) for a in left for b in right]
    _validate_interaction_order(max(len(term.variables) for term in terms), position)
    return terms


def _deduplicate_terms(terms: Iterable[Term]) -> list[Term]:
    """Remove duplicate terms, treating ``a:b`` and ``b:a`` as equal."""
    unique_terms: dict[frozenset[Variable], Term] = {}
    for term in terms:
        unique_terms.setdefault(frozenset(term.variables), term)
    return list(unique_terms.values())


def _validate_term_count(count: int, position: Position) -> None:
    if count > MAX_TERM_COUNT:
        raise position.make_error(
            f"This formula expands to more than {MAX_TERM_COUNT} terms.",
            "List only the terms that you need, with : for single interactions.",
        )


def _validate_interaction_order(order: int, position: Position) -> None:
    if order > MAX_INTERACTION_ORDER:
        raise position.make_error(
            f"This interaction has more than {MAX_INTERACTION_ORDER} variables.",
            "Use interactions of fewer variables.",
        )


def _make_removal_error(node: Expression) -> ModelSyntaxError:
    return node.position.make_error(
        "A minus sign can't remove a term.",
        "List only the terms to include. For a difference, write I(a - b); put a name with a "
        "hyphen in backticks.",
    )


def _make_invalid_term_error(node: Expression) -> ModelSyntaxError:
    message, hint = (
        "This expression is not a valid formula term.",
        "Join names and transforms with +, * or :.",
    )
    match node:
        case Call("gp"):
            message = "gp() is not allowed in an interaction or in parentheses."
            hint = "Add it as a separate term: gp(age) + sex."
        case Call("rel"):
            message = "A reliability factor can't be a predictor."
            hint = "Remove it: the reliability factors of a model already correlate."
        case Number() | Constant(None) | Signed(_, Number()):
            message = "A formula takes no fixed values: here * is an interaction."
            hint = "Remove it; to constrain a coefficient, use priors=. For arithmetic, use I()."
        case Chain(_, ("|" | "||", *_)):
            message = "A group term must be a separate term, in its own parentheses."
            hint = "Write x + (1 | id) or x + (1 + x | id)."
        case Chain(_, ("^",)):
            message = "A power in a formula must be inside I()."
            hint = "For a square, write I(x^2). For interactions, write a*b or a:b."
        case Chain():
            message = "Nesting or dividing with / is not supported."
            hint = "For nesting, write a + a:b. For a ratio, write I(a/b)."
        case Constant():
            hint = "Write names without quotes, or in backticks."
    return node.position.make_error(message, hint)
