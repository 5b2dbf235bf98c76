"""Resolve ``errors=`` and ``response_style=``: the components that can resemble unreliability."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pyrelfac.common.arguments import is_auto
from pyrelfac.spec.factor.items import parse_item_names
from pyrelfac.spec.factor.roles import VariableRoles
from pyrelfac.spec.factor.types import Item
from pyrelfac.syntax.position import Position
from pyrelfac.syntax.tree import STYLE, Formula, ParsedModel


def find_johnson_su_items(errors: Any, model: ParsedModel, roles: VariableRoles) -> list[str]:
    """Return the items whose errors ``errors=`` makes Johnson SU."""
    by_choice = {"auto": roles.get_rel_items(model), "normal": (), "johnson_su": roles.items}
    if isinstance(errors, str) and errors in by_choice:
        names = by_choice[errors]
    elif isinstance(errors, str):
        raise ValueError(
            f"errors= takes 'auto', 'normal', 'johnson_su' or a list of item names, not {errors!r}."
        )
    else:
        names = parse_item_names("errors", errors, roles.items, "'auto', 'normal', 'johnson_su'")
    return [name for name in roles.items if name in names]


def resolve_style(
    response_style: Any, model: ParsedModel, roles: VariableRoles, items: Sequence[Item]
) -> ParsedModel:
    """Return `model` with the formula of its style factor, if it has one."""
    if not is_auto(response_style) and not isinstance(response_style, bool | np.bool_):
        raise ValueError(f"response_style= takes 'auto', True or False, not {response_style!r}.")
    rating_items = {item.name for item in items if item.has_style}
    if model.style:
        _validate_style_formula(model.style, roles, bool(rating_items), bool(response_style))
        return model
    if is_auto(response_style):
        response_style = bool(rating_items & roles.get_rel_items(model))
    elif response_style and not rating_items:
        raise ValueError(
            "response_style=True requires ordered items with at least 3 categories, and this "
            "model has none."
        )
    return (
        replace(model, style=build_default_style(model, roles.factors)) if response_style else model
    )


def build_default_style(model: ParsedModel, factors: Sequence[str]) -> Formula:
    """Collect the linear terms and groupings of all rel() lines, except those in `factors`.

    Without them, an effect of a covariate on style would be attributed to reliability.
    """
    terms = [term for formula in model.reliabilities for term in formula.linear_terms]
    groups = [group for formula in model.reliabilities for group in formula.groups]
    return Formula(
        STYLE,
        terms=tuple(term for term in dict.fromkeys(terms) if term.name not in factors),
        groups=tuple(dict.fromkeys(groups)),
        position=next((x.position for x in model.reliabilities), Position(model.text)),
    )


def _validate_style_formula(
    formula: Formula, roles: VariableRoles, has_rating_items: bool, is_enabled: bool
) -> None:
    if not is_enabled:
        raise formula.position.make_error(
            "A style() line conflicts with response_style=False.", "Remove one of the two."
        )
    if not has_rating_items:
        raise formula.position.make_error(
            "style() requires ordered items with at least 3 categories, and this model has none.",
            "Remove the line, or name the items in ordered=.",
        )
    for name, position in formula.names.items():
        if name in roles.factors or name in roles.items:
            raise position.make_error(
                f"{name} can't predict style(), which takes covariates only.",
                "Remove it. Style already correlates with each factor.",
            )
    for gp in formula.gps:
        raise gp.position.make_error(
            "gp() is not supported in style().", f"Write {gp.name}, for a linear effect."
        )
    for group in (group for group in formula.groups if group.terms or not group.intercept):
        raise group.position.make_error(
            "Random slopes in style() are not supported.", f"Write (1 | {group.group})."
        )
