"""Group people with similar cell counts into batches that share a plate."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pyrelfac.autodiff.layout import SIMD_WIDTH
from pyrelfac.common.arrays import Index

# A batch ends where its people have less than this share of its first person's cells.
_MIN_FILL_RATIO = 0.85


@dataclass(frozen=True, eq=False)
class Batch:
    """People with about as many cells each, who share a plate."""

    people: Index
    # (slot, person): the cell. Padding repeats a person's last cell, and is not `present`.
    cells: Index
    present: NDArray[np.bool_]


def make_batches(owners: Index) -> Iterator[Batch]:
    """Batch people so that few slots are padding. `owners` has each cell's person."""
    sizes = np.bincount(owners)
    remaining = np.argsort(-sizes, kind="stable")
    while len(remaining):
        similar_count = np.count_nonzero(sizes[remaining] >= _MIN_FILL_RATIO * sizes[remaining[0]])
        n = -(-similar_count // SIMD_WIDTH) * SIMD_WIDTH
        yield build_batch(owners, np.sort(remaining[:n]))
        remaining = remaining[n:]


def build_batch(owners: Index, people: Index) -> Batch:
    """Arrange the cells of `people`, who may repeat, in slots."""
    sizes, by_person = np.bincount(owners), np.argsort(owners, kind="stable")
    starts, slots = np.cumsum(sizes) - sizes, np.arange(sizes[people].max())[:, None]
    cells = by_person[starts[people] + np.minimum(slots, sizes[people] - 1)]
    return Batch(people, cells, slots < sizes[people])


def split_batch(batch: Batch, slot_count: int) -> Batch:
    """Split each person's cells into runs of `slot_count`. `people` then indexes `batch.people`."""
    padding = [(0, -len(batch.cells) % slot_count), (0, 0)]
    cells, present = (
        np.hstack(list(x.reshape(-1, slot_count, len(batch.people))))
        for x in (np.pad(batch.cells, padding, "edge"), np.pad(batch.present, padding))
    )
    runs = np.flatnonzero(present[0])
    return Batch(runs % len(batch.people), cells[:, runs], present[:, runs])
