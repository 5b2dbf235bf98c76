"""Add terms to, and drop terms from, a ``rel()``, ``sd()``, ``style()`` or mixed-model formula."""

from collections.abc import Hashable
from dataclasses import replace

from pyrelfac.syntax.expressions import (
    Call,
    Name,
    Number,
    format_expression,
    quote,
    split_operands,
)
from pyrelfac.syntax.formulas import merge_formulas, read_formula
from pyrelfac.syntax.outcome import read_outcome_names
from pyrelfac.syntax.statements import Statement
from pyrelfac.syntax.tree import STYLE, Formula, GroupTerm, ParsedModel, Term

_FIELDS = {"rel": "reliabilities", "sd": "factor_sds"}


def find_formula_targets(model: ParsedModel, statement: Statement) -> list[tuple[str, str]]:
    """List the (field of `model`, left-hand name) of each formula that `statement` addresses."""
    targets = []
    for _, part in split_operands(statement.left, "+") if statement.operator == "~" else ():
        match part:
            case Call("rel" | "sd" as function, (Name(name),), ()):
                targets.append((_FIELDS[function], name))
            case Call("style", (), ()):
                targets.append(("style", STYLE))
            case _ if not model.outcome:
                return []
    if model.outcome and not targets:
        names = read_outcome_names(statement.left) if statement.operator == "~" else []
        if [x.name for x in names] != [model.outcome.lhs]:
            y = quote(model.outcome.lhs)
            raise statement.left.position.make_error(
                f"This is a mixed model of {y}.", f"Write {y} ~ ... or rel({y}) ~ ..."
            )
        return [("outcome", model.outcome.lhs)]
    return targets


def edit_formula(
    model: ParsedModel, field: str, name: str, statement: Statement, *, drop: bool
) -> ParsedModel:
    """Apply the right-hand side of `statement` to the formula `name` in `field` of `model`."""
    is_single, value = field in ("style", "outcome"), getattr(model, field)
    formulas = {x.lhs: x for x in ([value] if is_single else value) if x}
    change = replace(read_formula(statement.right, bool(model.outcome)), lhs=name)
    old = formulas.get(name)
    if not drop:
        new = _add_terms(old, change, statement) if old else change
        if new == old:
            raise statement.right.position.make_error(
                "The model has these terms already.", "Print the model to see its text."
            )
    elif old is None:
        raise statement.left.position.make_error(
            f"The model has no line for {format_expression(statement.left)}.",
            "Print the model to see its text.",
        )
    elif _list_keys(change):
        new = _drop_terms(old, change, statement)
    else:
        new = replace(old, intercept=False)
    formulas[name] = new
    # A mixed model's rel(y) ~ 1 is its constant error SD.
    is_redundant = bool(model.outcome) and not _list_keys(new)
    if drop and field != "outcome" and (is_redundant or not _list_keys(change)):
        del formulas[name]
    changes: dict = {field: formulas.get(name) if is_single else tuple(formulas.values())}
    return replace(model, **changes)


def _get_key(term: Term) -> Hashable:
    return frozenset(term.variables)


def _list_keys(formula: Formula) -> dict[Hashable, str]:
    """Map a key of each term but the intercept to its text. A group term has one per effect."""
    keys: dict[Hashable, str] = {_get_key(term): str(term) for term in formula.terms}
    keys |= {("gp", gp.name): str(gp) for gp in formula.gps}
    keys |= {offset: format_expression(offset) for offset in formula.offsets}
    for x in formula.groups:
        keys |= {(x.group, None): str(replace(x, terms=()))} if x.intercept else {}
        for term in x.terms:
            keys[x.group, _get_key(term)] = str(replace(x, intercept=False, terms=(term,)))
    return keys


def _add_terms(old: Formula, change: Formula, statement: Statement) -> Formula:
    groups = {x.group: x for x in old.groups}
    for new in change.groups:
        own = groups.get(new.group, new)
        terms = {_get_key(term): term for term in (*new.terms, *own.terms)}
        keys = dict.fromkeys(map(_get_key, (*own.terms, *new.terms)))
        groups[new.group] = replace(
            new, intercept=own.intercept or new.intercept, terms=tuple(terms[x] for x in keys)
        )
    gps = {gp.name: gp for gp in (*old.gps, *change.gps)}
    merged = merge_formulas(old, replace(change, groups=(), gps=()))
    has_one = any(x == Number(1) for _, x in split_operands(statement.right, "+", "-"))
    return replace(
        merged,
        intercept=change.intercept and (old.intercept or has_one),
        groups=tuple(groups.values()),
        gps=tuple(gps.values()),
    )


def _drop_terms(old: Formula, change: Formula, statement: Statement) -> Formula:
    present, dropped = _list_keys(old), _list_keys(change)
    for text in (text for key, text in dropped.items() if key not in present):
        raise statement.right.position.make_error(
            f"{text} is not a term of {format_expression(statement.left)}.",
            f"Its terms are {' + '.join(present.values()) or '1'}.",
        )

    def drop_effects(x: GroupTerm) -> GroupTerm:
        terms = tuple(term for term in x.terms if (x.group, _get_key(term)) not in dropped)
        return replace(x, intercept=x.intercept and (x.group, None) not in dropped, terms=terms)

    return replace(
        old,
        terms=tuple(term for term in old.terms if _get_key(term) not in dropped),
        gps=tuple(gp for gp in old.gps if ("gp", gp.name) not in dropped),
        groups=tuple(x for x in map(drop_effects, old.groups) if x.intercept or x.terms),
        offsets=tuple(offset for offset in old.offsets if offset not in dropped),
    )
