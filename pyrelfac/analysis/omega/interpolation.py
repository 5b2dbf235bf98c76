"""Interpolation of smooth functions of a shift in log error SD, tabulated for each draw.

The nodes are fixed, so the value at a point is independent of the other evaluation points.
"""

from functools import cache

import numpy as np

from pyrelfac.common.arrays import Floats

# Covers error SDs from 1/400 to 400 times their value at a shift of 0.
GRID_LIMIT = 6.0
_GRID_INTERVAL_COUNT = 192
_GRID = np.linspace(-GRID_LIMIT, GRID_LIMIT, _GRID_INTERVAL_COUNT + 1)
NODES = (2 * np.sinh(np.linspace(-1, 1, 17) * np.arcsinh(GRID_LIMIT / 2))).astype(np.float32)


@cache
def _build_spline_matrix() -> Floats:
    """Build the cubic-spline matrix that maps values at `NODES` to a fine uniform grid."""
    # Deferred, since importing scipy.interpolate would delay the start of sampling.
    from scipy.interpolate import CubicSpline

    return CubicSpline(NODES, np.eye(len(NODES)), axis=1)(_GRID).astype(np.float32)


def interpolate_nodes(at_nodes: Floats, shift: Floats) -> Floats:
    """Interpolate `at_nodes` (function, draw, node) at `shift`, giving (function, draw, point)."""
    on_grid = at_nodes.reshape(-1, len(NODES)) @ _build_spline_matrix()
    return interpolate_linear(on_grid.reshape(*at_nodes.shape[:2], -1), shift)


def interpolate_linear(on_grid: Floats, x: Floats) -> Floats:
    """Interpolate linearly on a uniform grid over ±`GRID_LIMIT`, and extrapolate beyond it."""
    point_count = on_grid.shape[2]
    position = (x + GRID_LIMIT) * ((point_count - 1) / (2 * GRID_LIMIT))
    cell = np.floor(np.clip(position, 0, point_count - 2))
    position -= cell
    index = cell.astype(np.intp)
    index += point_count * np.arange(len(x))[:, None]
    flat = on_grid.reshape(len(on_grid), -1)
    starts, values = (flat.take(indices, axis=1, mode="clip") for indices in (index, index + 1))
    values -= starts
    values *= position
    values += starts
    return values
