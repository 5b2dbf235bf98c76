"""Build the parameter table and the factors of each group of a model."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from pyrelfac.spec.factor.factor_scales import resolve_factor_scales
from pyrelfac.spec.factor.groups import validate_same_variables
from pyrelfac.spec.factor.invariance import Ties
from pyrelfac.spec.factor.modifiers import fix_ordinal_scales
from pyrelfac.spec.factor.roles import assign_variable_roles
from pyrelfac.spec.factor.table import ParameterTableBuilder
from pyrelfac.spec.factor.types import Factor
from pyrelfac.spec.parameters import Parameter
from pyrelfac.syntax.tree import ParsedModel


@dataclass(frozen=True)
class BlockTable:
    """One block's model with every constraint written out, and what follows from it."""

    model: ParsedModel
    factors: tuple[Factor, ...]
    parameters: list[Parameter]


def build_block_tables(
    pooled: ParameterTableBuilder,
    factors: Sequence[Factor],
    models: Sequence[ParsedModel],
    names: Sequence[str],
    ties: Ties,
    columns: Collection[str],
) -> Iterator[BlockTable]:
    """Yield a table for each of `models`. `pooled` has every row that any of them has.

    `names` is empty for a single group.
    """
    items, roles = pooled.items, pooled.structure
    models = [
        ties.complete_model(replace(model, style=pooled.model.style), roles, items, g == 0)
        for g, model in enumerate(models)
    ]
    models = fix_ordinal_scales(models, {item.name for item in items if item.values})
    for g, model in enumerate(models):
        name, own = names[g] if names else None, assign_variable_roles(model, columns)
        validate_same_variables(model, own, roles, name)
        own = replace(roles, loadings=own.loadings, paths=own.paths, slopes=own.slopes)
        own_factors, free_names = resolve_factor_scales(model, own, factors, items, models[:g])
        builder = replace(
            pooled,
            model=model,
            structure=own,
            free_sd_factors=free_names,
            has_style_mean=g > 0 and ties.frees_style_mean,
            block=name,
        )
        yield BlockTable(model, own_factors, ties.label_parameters(builder.parameters()))


def validate_constraints(tables: Sequence[BlockTable]) -> None:
    """Validate that fixed thresholds increase, and that constrained covariances are supported."""
    label_counts = Counter(p.label for table in tables for p in table.parameters if p.label)
    for table in tables:
        rows = {(row.lhs, str(row.op), row.rhs): row for row in table.model.rows}
        ancestors: dict[int, set[int]] = defaultdict(set)
        last_thresholds: dict[int, float] = {}
        for p in sorted(table.parameters, key=lambda p: (p.kind != "path", p.row)):
            position = rows.get((p.lhs, p.op, p.rhs), table.model.rows[0]).position
            is_constrained = p.fixed is not None or label_counts[p.label or ""] > 1
            if p.kind == "path":
                ancestors[p.row] |= {p.column, *ancestors[p.column]}
            elif p.kind == "correlation" and is_constrained and p.column in ancestors[p.row]:
                raise position.make_error(
                    f"{p.name} can't be fixed or tied, because one of the two predicts the other.",
                    "Leave it free, or remove it.",
                )
            elif p.kind == "threshold" and p.fixed is not None:
                if p.fixed <= last_thresholds.get(p.row, -math.inf):
                    raise position.make_error(
                        f"{p.name} is fixed at {p.fixed:g}, but thresholds must increase.",
                        f"Give it a value above {last_thresholds[p.row]:g}.",
                    )
                last_thresholds[p.row] = p.fixed
