"""Items with correlated residuals, and the automatic censoring that they make expensive."""

from collections.abc import Sequence
from dataclasses import replace

from pyrelfac.spec.factor.roles import VariableRoles
from pyrelfac.spec.factor.types import Item, find_interval_blocks
from pyrelfac.syntax.tree import ParsedModel, Row


def find_residual_pairs(model: ParsedModel, roles: VariableRoles) -> dict[tuple[int, int], Row]:
    """Map the index pair of each residual correlation to the row that specifies it."""
    item_indices = {name: j for j, name in enumerate(roles.items)}
    return {
        (item_indices[row.lhs], item_indices[row.rhs]): row
        for row in model.rows
        if row.op == "~~" and row.lhs != row.rhs and row.fixed != 0
        if row.lhs in item_indices and row.rhs in item_indices
    }


def drop_unneeded_censoring(
    items: Sequence[Item], model: ParsedModel, roles: VariableRoles
) -> list[Item]:
    """Make automatically censored items continuous in large blocks, unless under rel().

    Without a reliability factor, ties at an item's limit can't be mistaken for high precision, so a
    continuous likelihood is as safe as in a constant-reliability model.
    """
    rel_items = roles.get_rel_items(model)
    blocks = find_interval_blocks(items, find_residual_pairs(model, roles))
    oversized_indices = {j for block in blocks for j in block}
    return [
        replace(item, kind="continuous", floor=None, ceiling=None)
        if j in oversized_indices and item.kind == "censored" and item.name not in rel_items
        else item
        for j, item in enumerate(items)
    ]
