"""Assign a role to each name in a factor model, and sort its factors topologically."""

from collections.abc import Collection
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_value, suggest_name
from pyrelfac.syntax.tree import Formula, ParsedModel, Row


@dataclass(frozen=True)
class VariableRoles:
    """The names and rows of a factor model, grouped by role. Rows fixed at 0 are excluded."""

    latent: tuple[str, ...]
    outcomes: tuple[str, ...]
    # Latent factors and outcomes, in topological order.
    factors: tuple[str, ...]
    items: tuple[str, ...]
    # Predictor and grouping columns, which must be non-missing in every row used.
    covariates: tuple[str, ...]
    # `=~` rows, of items and of factors.
    loadings: tuple[Row, ...]
    # `~` rows whose predictor is a factor (paths) or a covariate (slopes).
    paths: tuple[Row, ...]
    slopes: tuple[Row, ...]
    random_intercepts: tuple[Row, ...] = ()

    def get_indicators(self, factor: str) -> list[str]:
        """Return the items and factors that load on `factor`."""
        return [row.rhs for row in self.loadings if row.lhs == factor]

    def get_items(self, factor: str) -> list[str]:
        return [name for name in self.get_indicators(factor) if name not in self.factors]

    def get_rel_items(self, model: ParsedModel) -> set[str]:
        """Return the items that have a reliability factor in `model`."""
        return {name for formula in model.reliabilities for name in self.get_items(formula.lhs)}

    def is_exogenous(self, factor: str) -> bool:
        return all(row.rhs != factor for row in self.loadings) and all(
            row.lhs != factor for row in (*self.paths, *self.slopes)
        )


def assign_variable_roles(model: ParsedModel, columns: Collection[str]) -> VariableRoles:
    """Assign and validate the roles of the model's names, given the data's `columns`."""
    latent = model.factors
    measurement_rows = [row for row in model.rows if row.op == "=~"]
    regression_rows = [row for row in model.rows if row.op == "~" and not row.is_random_intercept]
    random_intercepts = tuple(row for row in model.rows if row.is_random_intercept)
    for row in (row for row in random_intercepts if row.lhs not in latent or row.rhs in latent):
        raise row.position.make_error(
            f"A random intercept needs a latent factor and a column, not {row.lhs} and {row.rhs}.",
            f"Write {next(iter(latent), 'f')} ~ (1 | column). For cluster effects of items, pass "
            f"cluster=.",
        )
    items = tuple(dict.fromkeys(row.rhs for row in measurement_rows if row.rhs not in latent))
    modeled = (*(row.lhs for row in regression_rows), *model.modeled_columns)
    outcomes = tuple(name for name in dict.fromkeys(modeled) if name not in (*latent, *items))
    factors = (*latent, *outcomes)
    _validate_no_name_conflicts(model, columns)
    _validate_factor_spelling(model, columns)
    for row in regression_rows:
        _validate_regression(row, items, factors)
    predictors = [name for row in (*regression_rows, *random_intercepts) for name in row.rhs_names]
    predictors += [name for formula in model.scale_formulas.values() for name in formula.names]
    loadings = tuple(row for row in measurement_rows if row.fixed != 0)
    nonzero_rows = [row for row in regression_rows if row.fixed != 0]
    paths = tuple(row for row in nonzero_rows if row.rhs in factors)
    roles = VariableRoles(
        latent=latent,
        outcomes=outcomes,
        factors=_sort_topologically(factors, [*loadings, *paths]),
        items=items,
        covariates=tuple(dict.fromkeys(name for name in predictors if name not in factors)),
        loadings=loadings,
        paths=paths,
        slopes=tuple(row for row in nonzero_rows if row.rhs not in factors),
        random_intercepts=random_intercepts,
    )
    _validate_nonzero_loadings(measurement_rows, loadings, latent)
    for formula in model.reliabilities:
        _validate_reliability_formula(formula, roles)
    return roles


def _validate_no_name_conflicts(model: ParsedModel, columns: Collection[str]) -> None:
    used_labels = {label for definition in model.definitions for label in definition.labels}
    for row in model.rows:
        if row.op == "=~" and row.lhs in columns:
            raise DataError(
                row.lhs_position.format_error(
                    f"The factor {format_value(row.lhs)} has the name of a column of the data, "
                    "which is ambiguous.",
                    "Rename the factor, or drop the column.",
                )
            )
        if row.op == "~" and row.label in columns and row.label not in used_labels:
            a, b = row.label, row.rhs
            raise row.position.make_error(
                f"In a regression, {a}*{b} gives the slope of {b} the label {a}, but {a} is also a "
                "variable.",
                f"For an interaction, write {a} + {b} + {a}:{b}. For a label, choose another name.",
            )


def _validate_factor_spelling(model: ParsedModel, columns: Collection[str]) -> None:
    """Report misspelled factor names, which would otherwise be reported as absent columns."""
    positions = {row.lhs: row.lhs_position for row in model.rows}
    positions |= {name: row.position for row in model.rows for name in row.rhs_names}
    for formula in model.scale_formulas.values():
        positions |= formula.names
    for name, position in positions.items():
        if name in columns or name in model.factors:
            continue
        suggestion = suggest_name(name, model.factors)
        is_numbered_item = name[-1].isdigit() and name.rstrip("0123456789_.") in model.factors
        if (
            suggestion
            and not is_numbered_item
            and suggestion == suggest_name(name, [*columns, *model.factors])
        ):
            message = f"{format_value(name)} is neither a factor nor a column of the data."
            raise DataError(position.format_error(message, suggestion.strip()))


def _validate_regression(row: Row, items: tuple[str, ...], factors: tuple[str, ...]) -> None:
    for name in row.rhs_names:
        if name in items:
            raise row.position.make_error(
                f"The item {format_value(name)} can't also be a predictor.",
                "Use its factor as the predictor or, between two items, a residual correlation "
                "(~~).",
            )
        if name in factors and row.interaction:
            raise row.position.make_error(
                f"Interactions with a factor or an outcome, here {format_value(name)}, are not "
                "supported.",
                "Use interactions of covariates only.",
            )
    if row.lhs in items and row.rhs in factors:
        raise row.position.make_error(
            f"The item {format_value(row.lhs)} can be regressed on covariates, but not on "
            f"{format_value(row.rhs)}.",
            f"If {row.rhs} is a factor, write it as a loading: {row.rhs} =~ {row.lhs}.",
        )


def _sort_topologically(factors: tuple[str, ...], rows: list[Row]) -> tuple[str, ...]:
    edges = {((r.lhs, r.rhs) if r.op == "=~" else (r.rhs, r.lhs)): r for r in rows}
    if len(edges) < len(rows):
        unique_rows = set(edges.values())
        row = next(row for row in rows if row not in unique_rows)
        raise row.position.make_error(
            f"The path between {row.lhs} and {row.rhs} is specified twice, with =~ and with ~.",
            "Keep one of them.",
        )
    sorter = TopologicalSorter({f: [a for a, b in edges if b == f] for f in factors})
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise edges[cycle[0], cycle[1]].position.make_error(
            f"The paths {' -> '.join(cycle)} form a cycle, and non-recursive models are not "
            "supported.",
            "Remove one of these paths.",
        ) from None
    order: list[str] = []
    ready: list[str] = []
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=factors.index)
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return tuple(order)


def _validate_nonzero_loadings(
    measurement_rows: list[Row], loadings: tuple[Row, ...], latent: tuple[str, ...]
) -> None:
    factors, indicators = {row.lhs for row in loadings}, {row.rhs for row in loadings}
    for row in measurement_rows:
        if row.lhs not in factors:
            raise row.lhs_position.make_error(
                f"Every loading of {format_value(row.lhs)} is fixed at 0, so it has no indicators.",
                "Free a loading, or remove the factor.",
            )
        if row.rhs not in indicators and row.rhs not in latent:
            raise row.position.make_error(
                f"With this loading fixed at 0, the item {format_value(row.rhs)} measures no "
                "factor.",
                "Remove the item from the model.",
            )


def _validate_reliability_formula(formula: Formula, roles: VariableRoles) -> None:
    factor, items = formula.lhs, roles.get_items(formula.lhs)
    if not items:
        first = roles.get_indicators(factor)[0]
        raise formula.position.make_error(
            f"{format_value(factor)} is a second-order factor: it has no items whose errors could "
            "vary.",
            f"Apply rel() to its first-order factors, as in rel({first}) ~ 1.",
        )
    for name, position in formula.names.items():
        if name in roles.items:
            raise position.make_error(
                f"The item {format_value(name)} can't also be a predictor.",
                f"Use its factor, as in rel({factor}) ~ gp({factor}).",
            )
    for term in formula.terms:
        if term.name is None and (factor_names := [n for n in term.names if n in roles.factors]):
            raise term.position.make_error(
                f"Interactions and transforms of a factor, as in {term}, are not supported.",
                f"Write {factor_names[0]} for a linear effect, or gp({factor_names[0]}) for a "
                "nonlinear one.",
            )
    for group in formula.groups:
        if group.terms or not group.intercept:
            raise group.position.make_error(
                "Random slopes in rel() are not supported.", f"Write (1 | {group.group})."
            )
        if group.group in roles.factors:
            raise group.position.make_error(
                f"{format_value(group.group)} is a factor or an outcome, so it can't be a grouping "
                "column.",
                "Use a column of the data, as in (1 | school).",
            )
