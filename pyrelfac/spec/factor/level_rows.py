"""Divide the rows of a two-level model between its levels."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations, product

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.spec.factor.types import BETWEEN, WITHIN
from pyrelfac.syntax.printing import format_model
from pyrelfac.syntax.tree import Formula, ParsedModel, Row

# An item's cluster effects must have some variance to be sampled. This rounds to 0 in any table.
_ZERO_VARIANCE = 1e-12


def get_sd_formulas(parsed: ParsedModel) -> tuple[Formula, ...]:
    """Return the sd() lines, with the default one for each other factor that has a rel() line."""
    formulas = {x.lhs: Formula(x.lhs, position=x.position) for x in parsed.reliabilities}
    return tuple((formulas | {formula.lhs: formula for formula in parsed.factor_sds}).values())


def split_levels(
    parsed: ParsedModel, cluster: str, constant_columns: Collection[str]
) -> tuple[ParsedModel, ParsedModel]:
    """Return the within-cluster and the between-cluster model.

    `constant_columns` are those that never vary within a cluster.
    """
    if parsed.blocks:
        within_rows, between_rows = _match_blocks(parsed, cluster)
    else:
        within_rows, between_rows = _copy_rows(parsed, constant_columns)
    # Each cluster has its own mean and its own reliability already.
    rows = (row for row in within_rows if not (row.is_random_intercept and row.rhs == cluster))
    reliabilities = tuple(
        replace(x, groups=tuple(g for g in x.groups if g.group != cluster or g.terms))
        for x in parsed.reliabilities
    )
    within = ParsedModel(tuple(rows), reliabilities, parsed.definitions, style=parsed.style)
    between = ParsedModel(tuple(map(_replace_zero_variance, between_rows)))
    _validate_levels(parsed, within, between, constant_columns)
    return replace(within, text=format_model(within)), between


def _replace_zero_variance(row: Row) -> Row:
    is_zero = row.op == "~~" and row.lhs == row.rhs and row.fixed == 0
    return replace(row, fixed=_ZERO_VARIANCE) if is_zero else row


def _match_blocks(parsed: ParsedModel, cluster: str) -> tuple[list[Row], list[Row]]:
    levels = {"1": 0, WITHIN: 0, "2": 1, BETWEEN: 1, cluster: 1}
    rows = {levels.get(block.name): list(block.rows) for block in parsed.blocks}
    first = parsed.blocks[0]
    if first.kind != "level" or len(parsed.blocks) != 2 or set(rows) != {0, 1}:
        raise first.position.make_error(
            f"With cluster=, the model needs the blocks level: 1 and level: 2, or none, but it has "
            f"{format_list(f'{x.kind}: {x.name}' for x in parsed.blocks)}.",
            "Write level: 1 (or within), and level: 2 (or between).",
        )
    return rows[0], rows[1]


def _copy_rows(parsed: ParsedModel, constant: Collection[str]) -> tuple[list[Row], list[Row]]:
    """Give both levels the factors, with equal loadings, and each covariate to its own level."""
    within, between, factors = [], [], parsed.factors
    for number, row in enumerate(parsed.rows, 1):
        is_structural = all(name in factors for name in (row.lhs, *row.rhs_names))
        if row.op == "=~":
            is_free = row.fixed is None and not row.label
            within.append(replace(row, label=f".p{number}.") if is_free else row)
            between.append(within[-1])
        elif (
            row.op == "~1"
            or row.lhs in constant
            or (
                row.op == "~"
                and set(row.rhs_names) <= set(constant)
                and not row.is_random_intercept
            )
        ):
            between.append(row)
        else:
            within.append(row)
            if is_structural and row.lhs != row.rhs:
                between.append(replace(row, label=None, fixed=0.0 if row.fixed == 0 else None))
    return within, between


def _validate_levels(
    parsed: ParsedModel, within: ParsedModel, between: ParsedModel, constant: Collection[str]
) -> None:
    for number, level in enumerate((within, between), 1):
        if not level.factors:
            raise parsed.blocks[0].position.make_error(
                f"Level {number} has no factor.",
                "Give each level a line such as f =~ x1 + x2 + x3.",
            )
    for formula in (x for x in get_sd_formulas(parsed) if x.lhs not in within.factors):
        raise formula.position.make_error(
            f"{format_value(formula.lhs)} is not a factor of level 1.",
            "rel() and sd() take the factor of level 1, and then vary at both levels.",
        )
    items = {row.rhs for row in within.rows if row.op == "=~"} - set(within.factors)
    for row in within.rows:
        if row.op == "~" and row.lhs not in (*items, *within.factors):
            raise row.lhs_position.make_error(
                f"The outcome {format_value(row.lhs)} varies within clusters, which is not "
                "supported: it would have no cluster effects.",
                "Use it as a predictor, or average it over each cluster.",
            )
        if row.op != "~1" and not row.is_random_intercept and set(row.rhs_names) <= set(constant):
            role = "an item of a within-cluster factor" if row.op == "=~" else "part of level 1"
            raise DataError(
                row.position.format_error(
                    f"{format_value(row.rhs)} never varies within a cluster, so it can't be "
                    f"{role}.",
                    "Remove it, or use it as a covariate or an outcome of level 2.",
                )
            )
    for row in between.rows:
        _validate_between_row(row, items, between.factors, constant)


def _validate_between_row(
    row: Row, items: Collection[str], factors: Collection[str], constant: Collection[str]
) -> None:
    if row.op == "|" or row.is_random_intercept:
        raise row.position.make_error("This term belongs to level 1.", "Move it there.")
    for name in (x for x in (row.lhs, *row.rhs_names) if x not in items and x not in factors):
        if row.op == "=~":
            raise row.position.make_error(
                f"{format_value(name)} is an item of level 2 alone, which is not supported.",
                f"Give it a factor at level 1 too, or write {name} ~ {row.lhs}.",
            )
        validate_constant_column(row, name, constant)


def validate_constant_column(row: Row, name: str, constant: Collection[str]) -> None:
    """Validate that the column `name`, which `row` uses between clusters, has one value in each."""
    if name not in constant:
        raise DataError(
            row.position.format_error(
                f"{format_value(name)} varies within a cluster, so it can't be a variable of the "
                "between level.",
                "Use each cluster's mean of it, or use it at level 1.",
            )
        )


def iterate_scale_rows(
    parsed: ParsedModel, cluster: str, factors: Collection[str]
) -> Iterator[Row]:
    """Yield the between-level rows of each cluster's reliability, ``rel(f)``, and ``sd(f)``.

    Each has a free variance, and correlates with the others and with the `factors`.
    """
    positions = {f"rel({formula.lhs})": formula.position for formula in parsed.reliabilities}
    for formula in get_sd_formulas(parsed):
        is_plain = all(v.name for term in formula.terms for v in term.variables)
        groups = [x for x in formula.groups if x.group != cluster or x.terms]
        if formula.gps or groups or not is_plain or (formula.terms and not formula.intercept):
            raise formula.position.make_error(
                f"sd() takes 0, or columns and their interactions with (1 | {cluster}).",
                f"Write sd({formula.lhs}) ~ 0 for one SD in all clusters, or add predictors.",
            )
        if formula.intercept or formula.groups:
            positions[name := f"sd({formula.lhs})"] = formula.position
        for term in formula.terms:
            interaction = term.names if len(term.names) > 1 else ()
            yield Row(
                name, "~", ":".join(term.names), interaction=interaction, position=term.position
            )
    for name, position in positions.items():
        yield Row(name, "~~", name, free_na=True, position=position)
    for first, second in (*product(factors, positions), *combinations(positions, 2)):
        yield Row(first, "~~", second, position=positions[second])
