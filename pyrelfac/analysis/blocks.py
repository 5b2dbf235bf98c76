"""Join the results of a model's groups, each of which is computed as for a single group."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from pyrelfac.analysis.tables import concat_tables, order_levels
from pyrelfac.common.arguments import select_names
from pyrelfac.common.arrays import Index
from pyrelfac.models.draws import Draws, split_blocks, split_groups
from pyrelfac.spec.factor.types import FactorSpec


def stack_blocks(spec: FactorSpec, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack a table for each of ``spec.block_specs``, indexed by ``group`` or ``level``."""
    if not spec.blocks:
        return tables[0]
    by_name = dict(zip((block.name for block in spec.blocks), tables, strict=True))
    return concat_tables(by_name, "level" if spec.cluster_column else "group")


def tabulate_blocks(draws: Draws, build: Callable[[Draws], pd.DataFrame]) -> pd.DataFrame:
    """Apply `build` to each group, and stack the tables."""
    return stack_blocks(draws.spec, [build(block) for block in split_blocks(draws)])


def tabulate_people(draws: Draws, build: Callable[[Draws], pd.DataFrame]) -> pd.DataFrame:
    """Apply `build` to each group, and join the tables by person in the data's order."""
    rows = [block.rows for block in draws.spec.blocks]
    return merge_rows([build(block) for block in split_groups(draws)], rows)


def merge_rows(tables: Sequence[pd.DataFrame], rows: Sequence[Index]) -> pd.DataFrame:
    """Interleave `tables`, each with equally many adjacent rows for each of its `rows`."""
    if len(tables) == 1:
        return tables[0]
    indices = np.concatenate(rows)
    table = pd.concat(tables)
    table = table.iloc[np.argsort(indices.repeat(len(table) // len(indices)), kind="stable")]
    return order_levels(table)


def select_blocks(draws: Draws, group: str | list[str] | None) -> list[Draws]:
    """Select the groups that the argument ``group=`` names, or all if it is None."""
    if group is None:
        # A two-level model's plots show its rows.
        return split_blocks(draws)[: 1 if draws.spec.cluster_column else None]
    if not draws.spec.group_column:
        raise ValueError("group= selects groups of a multi-group model, and this has one group.")
    blocks = {str(block.spec.block_name): block for block in split_blocks(draws)}
    names = [str(name) for name in (group if isinstance(group, list) else [group])]
    selected = select_names(names, blocks, "group")
    return [block for name, block in blocks.items() if name in selected]
