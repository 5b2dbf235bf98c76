"""Rewrite the rows that put observed variables in the structural model, as lavaan does.

A column with a stated mean, variance or covariance becomes an observed factor. An item in a
structural relation gets a phantom factor, which takes over its loadings and its error, and which it
measures exactly. The phantom is reported under the item's name.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from pyrelfac.common.messages import format_value
from pyrelfac.spec.factor.block_tables import BlockTable
from pyrelfac.spec.factor.keys import Orientation
from pyrelfac.spec.factor.roles import VariableRoles
from pyrelfac.spec.parameters import Parameter
from pyrelfac.syntax.tree import ParsedModel, Row


def rewrite_observed_variables(
    model: ParsedModel, columns: Collection[str]
) -> tuple[ParsedModel, dict[str, str]]:
    """Return the rewritten model, and the name of each phantom factor by its item."""
    items = {row.rhs for row in model.rows if row.op == "=~"} - set(model.factors)
    stated = (x for r in model.rows if r.op in ("~~", "~1") for x in (r.lhs, *r.rhs_names))
    modeled = tuple(x for x in dict.fromkeys(stated) if x not in (*items, *model.factors))
    model = replace(model, modeled_columns=modeled)
    phantoms = {}
    for item in _find_structural_items(model, items):
        # Error messages show this name.
        phantoms[item] = f"item {item}"
        while phantoms[item] in (*columns, *model.factors):
            phantoms[item] += "_"

    def rewrite(rows: Sequence[Row]) -> tuple[Row, ...]:
        return _fix_single_indicators(list(_insert_phantoms(rows, phantoms)))

    blocks = tuple(replace(block, rows=rewrite(block.rows)) for block in model.blocks)
    rewritten = replace(model, rows=rewrite(model.rows), blocks=blocks)
    _validate_loading_labels(model, phantoms)
    _validate_exact_items(model, find_exact_items(rewritten), phantoms)
    return rewritten, phantoms


def find_exact_items(model: ParsedModel) -> set[str]:
    """Find the items whose error variance is fixed at 0, in any group."""
    items = {row.rhs for row in model.rows if row.op == "=~"} - set(model.factors)
    return {
        row.lhs
        for row in (*model.rows, *(row for block in model.blocks for row in block.rows))
        if row.op == "~~" and row.lhs == row.rhs and row.lhs in items
        if 0 in (row.fixed, *(x.fixed for x in row.by_group))
    }


def _find_structural_items(model: ParsedModel, items: set[str]) -> list[str]:
    regressions = [row for row in model.rows if row.op == "~" and not row.is_random_intercept]
    variables = {*items, *model.factors, *model.modeled_columns, *(x.lhs for x in regressions)}
    names = {x for row in regressions if row.rhs in variables for x in (row.lhs, row.rhs)} & items
    pairs = [{row.lhs, row.rhs} for row in model.rows if row.op == "~~" and row.fixed != 0]
    # An error can covary with a disturbance only if it is a disturbance too.
    while added := {x for pair in pairs if pair - (items - names) for x in pair & items} - names:
        names |= added
    return sorted(names)


def _insert_phantoms(rows: Sequence[Row], phantoms: Mapping[str, str]) -> Iterator[Row]:
    for row in rows:
        is_structural = row.op in ("=~", "~", "~~") and not row.is_random_intercept
        yield _rename(row, phantoms) if is_structural else row
    positions = {row.rhs: row.position for row in rows if row.op == "=~" and row.rhs in phantoms}
    for item, position in positions.items():
        yield Row(phantoms[item], "=~", item, 1.0, position=position, lhs_position=position)


def _rename[T: (Row, Parameter)](row: T, names: Mapping[str, str]) -> T:
    return replace(row, lhs=names.get(row.lhs, row.lhs), rhs=names.get(row.rhs, row.rhs))


def _fix_single_indicators(rows: Sequence[Row]) -> tuple[Row, ...]:
    """Fix at 0 the unstated error variance of an item that is its only factor's only indicator."""
    loadings = [row for row in rows if row.op == "=~"]
    indicator_counts = Counter(row.lhs for row in loadings)
    factor_counts = Counter(row.rhs for row in loadings)
    stated = {row.lhs for row in rows if row.op == "~~" and row.lhs == row.rhs}
    zero_rows = (
        Row(row.rhs, "~~", row.rhs, 0.0, position=row.position, lhs_position=row.position)
        for row in loadings
        if indicator_counts[row.lhs] == factor_counts[row.rhs] == 1
        if row.rhs not in indicator_counts and row.rhs not in stated
    )
    return (*rows, *zero_rows)


def _validate_loading_labels(model: ParsedModel, phantoms: Collection[str]) -> None:
    """Validate that no label ties a phantom factor's loading to an item's."""
    loadings = [row for row in model.rows if row.op == "=~" and row.rhs not in model.factors]
    labels = {label for row in loadings if row.rhs not in phantoms for label in row.labels}
    for row in (row for row in loadings if row.rhs in phantoms and row.labels & labels):
        raise row.position.make_error(
            f"The loading of {format_value(row.rhs)} can be tied only to those of other items "
            "that are in a regression or covary with a factor.",
            "Remove the label, or use the factor in the structural model.",
        )


def _validate_exact_items(model: ParsedModel, exact: set[str], phantoms: Collection[str]) -> None:
    formulas = {formula.lhs: formula for formula in model.reliabilities}
    for row in model.rows:
        if row.op == "=~" and row.fixed != 0 and row.lhs in formulas and row.rhs in exact:
            cause = (
                "is in a regression, or covaries with a variable that is"
                if row.rhs in phantoms
                else "has an error variance of 0"
            )
            raise formulas[row.lhs].position.make_error(
                f"rel({row.lhs}) can't scale the error of {format_value(row.rhs)}, which {cause}.",
                "Remove this rel() line, or give the factor only items with errors of their own.",
            )
        names = {row.lhs, row.rhs} if row.op == "~~" and row.fixed != 0 else set()
        for name in (x for x in names & exact if len(names) == 2 and x not in phantoms):
            raise row.position.make_error(
                f"{format_value(name)} has an error variance of 0, so its error can't covary.",
                f"Write its factor in place of {name}.",
            )


def remove_phantoms(roles: VariableRoles, phantoms: Mapping[str, str]) -> VariableRoles:
    """Return `roles` with the loadings as written, from which the keys are inferred."""
    items = {phantom: item for item, phantom in phantoms.items()}
    return replace(
        roles,
        latent=tuple(name for name in roles.latent if name not in items),
        loadings=tuple(_rename(row, items) for row in roles.loadings if row.lhs not in items),
    )


def orient_phantoms(orientation: Orientation, phantoms: Mapping[str, str]) -> Orientation:
    """Move the anchors of items to their phantom factors, which point the way of the raw item."""
    anchors = {(f, phantoms.get(x, x)): sign for (f, x), sign in orientation.anchors.items()}
    return replace(
        orientation,
        anchors=anchors | {(phantom, item): 1 for item, phantom in phantoms.items()},
        expected={pair: x for pair, x in orientation.expected.items() if pair[1] not in phantoms},
    )


def restore_item_names(
    table: BlockTable, phantoms: Mapping[str, str], items: Sequence[str]
) -> BlockTable:
    """Name each phantom factor after its item, except in the rows that link the two."""
    names = {phantom: item for item, phantom in phantoms.items()}
    factors = tuple(
        replace(x, name=names[x.name], item=items.index(names[x.name])) if x.name in names else x
        for x in table.factors
    )
    parameters = [
        _rename(p, phantoms)
        if p.kind == "log_sd"
        else p
        if p.kind == "loading"
        else _rename(p, names)
        for p in table.parameters
    ]
    rows = (row for row in table.model.rows if row.op == "~1" or row.rhs not in phantoms)
    model = replace(table.model, rows=tuple(_rename(row, names) for row in rows))
    return BlockTable(model, factors, parameters)
