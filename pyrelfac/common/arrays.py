"""Helpers for arrays of posterior draws."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.linalg import Vector
from pyrelfac.common.ops import Value

type Array = NDArray[np.float64]
type Index = NDArray[np.int64]
type Floats = NDArray[np.floating]


_BLOCK_SIZE = 2**17


def iterate_draw_blocks(n_draws: int, values_per_draw: int) -> Iterator[slice]:
    """Yield consecutive slices of `n_draws` draws, each sized to fit the CPU cache."""
    step = max(1, _BLOCK_SIZE // max(1, values_per_draw))
    return (slice(start, start + step) for start in range(0, n_draws, step))


def stack_chains[T: np.generic](array: NDArray[T]) -> NDArray[T]:
    """Flatten the chain and draw axes of `array` into one axis."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def select_draw_indices(n: int, total: int) -> NDArray[np.intp]:
    """Select `n` evenly spaced indices below `total`. `n` is the public ``draws=`` argument."""
    if isinstance(n, bool) or not isinstance(n, Integral) or not 1 <= n <= total:
        raise ValueError(f"draws= must be a whole number from 1 to {total:,}, not {n!r}.")
    return np.arange(n) * total // n


def split_by_sizes(values: Sequence[Value], sizes: Sequence[int]) -> list[Vector]:
    """Split `values` into consecutive lists whose lengths are `sizes`."""
    ends = np.cumsum(sizes, dtype=int)
    return [list(values[end - size : end]) for size, end in zip(sizes, ends, strict=True)]


def make_coords(labels: pd.Index, dim: str = "person") -> dict[str, Any]:
    """Make xarray coordinates for `dim`.

    Unique numeric or string `labels` become the index. Any others are stored as strings in
    ``{dim}_label``, with an integer index.
    """
    if labels.is_unique and labels.inferred_type in ("integer", "floating", "string"):
        return {dim: np.asarray(labels.tolist())}
    return {dim: np.arange(len(labels)), f"{dim}_label": (dim, list(map(str, labels)))}
