"""The basis functions of a mixed model's gp() terms, as further fixed columns."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pyrelfac.common.arrays import Array, stack_chains
from pyrelfac.models.draws import Draws
from pyrelfac.models.hsgp import compute_basis
from pyrelfac.spec.mixed.cells import Cells
from pyrelfac.spec.mixed.types import MixedSpec, Smooth


def get_smooth_inputs(spec: MixedSpec, smooth: Smooth) -> Array:
    """Return the standardized covariate of `smooth` in each fitted row."""
    return (spec.rel if smooth.is_rel else spec.mean).values[:, smooth.column]


def get_smooth_unit(spec: MixedSpec, smooth: Smooth) -> float:
    """Return the standardized length of one raw unit of the covariate of `smooth`."""
    return float((spec.rel if smooth.is_rel else spec.mean).to_raw[smooth.column, smooth.column])


def compute_smooth_basis(spec: MixedSpec, smooth: Smooth, x: Array) -> Array:
    """Compute the (len(x), m) basis at standardized `x`, less its best line in the fitted rows.

    The intercept and the covariate's slope then keep their meaning, and stay identified.
    """
    fitted, counts = np.unique(get_smooth_inputs(spec, smooth), return_counts=True)
    basis = compute_basis(fitted, smooth.m, smooth.boundary).T
    intercepts, slopes = np.polynomial.polynomial.polyfit(fitted, basis, 1, w=np.sqrt(counts))
    distinct, index = np.unique(x, return_inverse=True)
    basis = compute_basis(distinct, smooth.m, smooth.boundary).T
    return (basis - intercepts - np.outer(distinct, slopes))[index]


def add_smooth_columns(spec: MixedSpec, rows: Cells) -> Cells:
    """Append each smooth's basis to the fixed columns of its formula."""
    mean, rel = list(rows.mean), list(rows.rel)
    for smooth in spec.smooths:
        part = rel if smooth.is_rel else mean
        basis = compute_smooth_basis(spec, smooth, part[-1][:, smooth.column])
        part[-1] = np.hstack([part[-1], basis])
    return replace(rows, mean=mean, rel=rel)


def evaluate_smooths(
    draws: Draws[MixedSpec], point_count: int
) -> Iterator[tuple[Smooth, Array, Array]]:
    """Yield each smooth, a grid over its standardized covariate, and its (point, draw) values."""
    spec, start = draws.spec, 0
    for smooth in spec.smooths:
        weights = stack_chains(draws.gp_weight)[:, start : start + smooth.m]
        fitted, start = get_smooth_inputs(spec, smooth), start + smooth.m
        x = np.linspace(fitted.min(), fitted.max(), point_count)
        yield smooth, x, compute_smooth_basis(spec, smooth, x) @ weights.T
