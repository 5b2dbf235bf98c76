"""The rows, reduced to as few cells as give the same likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.arrays import Array, Index
from pyrelfac.families.base import Family
from pyrelfac.spec.mixed.types import MixedSpec

# Standardized values below this are rounding errors of the arithmetic.
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Cells:
    """Each array has a row for each cell. The first three are `SufficientStatistics`."""

    count: Array
    y: Array
    within: Array
    # (cells, groupings)
    groups: Index
    # The columns of each grouping's terms, and last those of the fixed terms.
    mean: list[Array]
    rel: list[Array]
    offset: Array
    # Whether cells are linear combinations of rows, which a count of 0 does not remove.
    is_rotated: bool = False

    def select(self, index: Index) -> Cells:
        """Select cells."""
        count, y, within, offset = (
            x[index] for x in (self.count, self.y, self.within, self.offset)
        )
        mean, rel = ([x[index] for x in part] for part in (self.mean, self.rel))
        return Cells(count, y, within, self.groups[index], mean, rel, offset, self.is_rotated)

    def take(self, index: Index, present: NDArray[np.bool_]) -> Cells:
        """Select cells. Those not `present` add nothing to the likelihood."""
        cells = self.select(index)
        cells = replace(cells, count=cells.count * present)
        if not self.is_rotated:
            return cells
        mean = [x * present[:, None] for x in cells.mean]
        return replace(cells, y=cells.y * present, within=cells.within * present, mean=mean)


def rank_distinct_rows(columns: Sequence[NDArray]) -> Index:
    """Rank each row's values among the distinct rows."""
    table = pd.DataFrame(np.column_stack(columns))
    return table.groupby(list(table)).ngroup().to_numpy()


def triangularize_strata(
    strata: Index, matrix: Array, pivot_count: int | None = None
) -> tuple[Index, Array, Array]:
    """Rotate each stratum's rows of [predictors, outcome] into one row for each dimension.

    This is a QR decomposition of all strata at once, by modified Gram-Schmidt. It keeps every sum
    of squares and products or, with `pivot_count`, those with that many leading columns.

    Returns
    -------
    The stratum of each new row; the new rows; and each stratum's residual sum of squares.
    """
    order = np.argsort(strata, kind="stable")
    strata, remainder = strata[order], np.ascontiguousarray(matrix[order].T)
    sizes = np.bincount(strata)
    starts = np.cumsum(sizes) - sizes
    row_strata, rows = [], []
    for j in range(pivot_count or len(remainder) - 1):
        norm = np.sqrt(np.add.reduceat(remainder[j] ** 2, starts))
        is_nonzero = norm > _TOLERANCE * np.sqrt(sizes)
        if is_nonzero.any():
            unit = remainder[j] / np.where(is_nonzero, norm, np.inf)[strata]
            row = np.add.reduceat(remainder[j:] * unit, starts, axis=1)
            remainder[j:] -= row[:, strata] * unit
            row_strata.append(np.flatnonzero(is_nonzero))
            rows.append(np.pad(row.T[is_nonzero], ((0, 0), (j, 0))))
    reduced = np.concatenate(rows)
    reduced[np.abs(reduced) < 1e-3 * _TOLERANCE] = 0.0
    return np.concatenate(row_strata), reduced, np.add.reduceat(remainder[-1] ** 2, starts)


def get_row_cells(spec: MixedSpec) -> Cells:
    """Return a cell for each row of the data, without the basis functions of gp() terms."""
    outcome, groups = spec.outcome, np.column_stack([g.codes for g in spec.groupings])
    mean = [*(grouping.mean.values for grouping in spec.groupings), spec.mean.values]
    rel = [*(grouping.rel.values for grouping in spec.groupings), spec.rel.values]
    count = np.ones(len(groups)) if outcome.trials is None else outcome.trials
    offset = np.zeros(len(groups)) if outcome.offset is None else outcome.offset
    return Cells(count, outcome.values, spec.rounding, groups, mean, rel, offset)


def merge_cells(cells: Cells, *keys: NDArray) -> tuple[Cells, Index]:
    """Merge the cells that have equal predictors and `keys`, and return the index of each's."""
    strata = rank_distinct_rows([cells.groups, *cells.mean, *cells.rel, cells.offset, *keys])
    merged = cells.select(np.unique(strata, return_index=True)[1])
    return replace(merged, count=np.bincount(strata, cells.count)), strata


def aggregate_cells(rows: Cells, family: Family) -> Cells:
    """Reduce `rows` to the sufficient statistics of `family`."""
    if family.is_conjugate:
        return _rotate_cells(rows)
    if not family.is_linear:
        return merge_cells(rows, rows.y)[0]
    cells, strata = merge_cells(rows)
    return replace(cells, y=np.bincount(strata, rows.count * rows.y) / cells.count)


def _rotate_cells(rows: Cells) -> Cells:
    """Triangularize the rows that share their levels and their error SD."""
    strata = rank_distinct_rows([rows.groups, *rows.rel])
    _, first, sizes = np.unique(strata, return_index=True, return_counts=True)
    # The leading ones give each stratum a first cell, which carries the residuals.
    owner, rotated, residual = triangularize_strata(
        strata, np.column_stack([np.ones(len(strata)), *rows.mean, rows.y - rows.offset])
    )
    count, (within, offset) = np.ones(len(rotated)), np.zeros((2, len(rotated)))
    count[: len(sizes)] += sizes - np.bincount(owner)
    within[: len(sizes)] = residual + np.bincount(strata, rows.within)
    mean, source = split_like(rotated[:, 1:-1], rows.mean), rows.select(first[owner])
    return Cells(count, rotated[:, -1], within, source.groups, mean, source.rel, offset, True)


def split_like(matrix: Array, parts: Sequence[Array]) -> list[Array]:
    """Split the columns of `matrix` into blocks that are as wide as `parts`."""
    return np.split(matrix, np.cumsum([x.shape[1] for x in parts[:-1]]), axis=1)
