"""Collect the covariate terms, GP terms and groupings of regressions and rel() lines."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.data.columns import Column, get_levels, validate_level_spelling, validate_variation
from pyrelfac.spec.design import Design, make_plain_term
from pyrelfac.spec.factor.roles import VariableRoles
from pyrelfac.spec.factor.types import Grouping, Smooth
from pyrelfac.syntax.position import Position
from pyrelfac.syntax.rows import merge_rows
from pyrelfac.syntax.tree import GPTerm, ParsedModel, Row, Term

DEFAULT_BASIS_SIZE = 40
DEFAULT_BOUNDARY = 7.5
# The HSGP basis is 0 at the boundary, so the data must end this many SDs inside it.
_BOUNDARY_MARGIN = 3.0


def collect_covariate_formulas(model: ParsedModel, roles: VariableRoles) -> dict[str, list[Term]]:
    """Collect covariate terms per regressed name and ``rel(f)``, with the GPs' linear terms."""
    formulas: dict[str, list[Term]] = {}
    for row in roles.slopes:
        formulas.setdefault(row.lhs, []).append(make_plain_term(row.rhs_names, row.position))
    for name, formula in model.scale_formulas.items():
        formulas[name] = [term for term in formula.linear_terms if term.name not in roles.factors]
    return formulas


def find_smooths(model: ParsedModel, roles: VariableRoles, design: Design) -> tuple[Smooth, ...]:
    smooths = []
    for r, formula in enumerate(model.reliabilities):
        for gp in formula.gps:
            basis_size = gp.m or DEFAULT_BASIS_SIZE
            if gp.name in roles.factors:
                smooths.append(
                    Smooth(r, roles.factors.index(gp.name), None, basis_size, DEFAULT_BOUNDARY)
                )
            else:
                covariate_index, max_distance = _locate_gp_covariate(gp, design)
                smooths.append(
                    Smooth(
                        r,
                        None,
                        covariate_index,
                        basis_size,
                        max(DEFAULT_BOUNDARY, max_distance + _BOUNDARY_MARGIN),
                    )
                )
    return tuple(smooths)


def _locate_gp_covariate(gp: GPTerm, design: Design) -> tuple[int, float]:
    """Return the index of a GP's covariate, and its largest absolute standardized value."""
    values = np.unique(design.fitted[gp.name])
    if gp.name in design.levels or len(values) < 3:
        levels = design.levels.get(gp.name) or values.tolist()
        raise DataError(
            gp.position.format_error(
                "gp() requires a numeric column with at least 3 distinct values, but "
                f"{format_value(gp.name)} has the levels "
                f"{format_list(map(format_value, levels), 4)}.",
                f"Write {gp.name} instead of gp({gp.name}).",
            )
        )
    covariate_index = [covariate.name for covariate in design.covariates].index(gp.name)
    covariate = design.covariates[covariate_index]
    return covariate_index, float(np.abs(values - covariate.center).max() / covariate.scale)


def add_random_intercepts(model: ParsedModel) -> ParsedModel:
    """Give a factor the random intercept of each grouping in its rel() line.

    Clusters that differ in reliability also differ in their means, and without that term the
    intervals of cluster-level effects would be too narrow.
    """
    added = [
        Row(formula.lhs, "~", x.group, position=x.position, is_random_intercept=True)
        for formula in model.reliabilities
        for x in formula.groups
    ]
    blocks = tuple(replace(block, rows=merge_rows([*block.rows, *added])) for block in model.blocks)
    return replace(model, rows=merge_rows([*model.rows, *added]), blocks=blocks)


def find_groupings(
    model: ParsedModel, roles: VariableRoles, columns: Mapping[str, Column]
) -> tuple[Grouping, ...]:
    def read_levels(name: str, position: Position) -> tuple[str, ...]:
        column = columns[name].to_identifiers()
        validate_variation(column)
        validate_level_spelling(column)
        if column.counts.max() == 1:
            raise DataError(
                position.format_error(
                    f"Grouping column {format_value(name)} has {len(column.codes):,} levels for "
                    f"{len(column.codes):,} rows, so its random effects are not identifiable.",
                    "Remove this term: factors and rel() already vary between people.",
                )
            )
        return get_levels(column)

    groupings = [
        Grouping(r, group.group, read_levels(group.group, group.position))
        for r, formula in enumerate(model.scale_formulas.values())
        for group in formula.groups
    ]
    for row in roles.random_intercepts:
        levels = read_levels(row.rhs, row.position)
        groupings.append(Grouping(None, row.rhs, levels, roles.factors.index(row.lhs)))
    return tuple(groupings)
