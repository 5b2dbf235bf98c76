"""Approximate an error distribution by a mixture of normals, whose scores have known moments.

Each mixture has mean 0 and variance 1. For tail weights up to 0.6, its CDF is within 0.006 of the
distribution's. Only omega and the standard error of ordinal and censored items use them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import erf

from pyrelfac.common.arrays import Floats
from pyrelfac.common.ops import is_zero
from pyrelfac.families.errors import MIN_TAIL, ErrorDistribution, JohnsonSUError

_WIDE_WEIGHT = 0.3
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
# The share of the underlying normal's variance that lies between the components.
_BETWEEN_VARIANCE = 0.85


@dataclass(frozen=True, eq=False)
class NormalMixture:
    """`weights` has shape (component,), and `means` and `sds` (component, draw, 1)."""

    weights: Floats
    means: Floats
    sds: Floats


def build_normal_mixture(error: ErrorDistribution, draw_count: int) -> NormalMixture:
    """Approximate `error`, whose parameters have shape (draw, 1)."""
    if not isinstance(error, JohnsonSUError):
        weights, means, sds = np.ones(1), 0.0, 1.0
    elif is_zero(error.skew):
        # Two scales that match the mean absolute error.
        weights, means = np.array([1 - _WIDE_WEIGHT, _WIDE_WEIGHT]), 0.0
        tail = np.maximum(error.tail, MIN_TAIL)
        mean_sd = erf(tail / np.sqrt(2)) * np.sqrt(np.pi * np.exp(tail**2) / np.expm1(2 * tail**2))
        steps = (np.sqrt(weights[::-1] / weights) * [-1, 1])[:, None, None]
        sds = np.maximum(mean_sd + steps * np.sqrt(np.maximum(1 - mean_sd**2, 0)), 0.05)
    else:
        weights = _WEIGHTS / _WEIGHTS.sum()
        means, sds = error.compute_conditional_moments(
            np.sqrt(_BETWEEN_VARIANCE) * _NODES[:, None, None], np.sqrt(1 - _BETWEEN_VARIANCE)
        )
    shape = len(weights), draw_count, 1
    arrays = (np.broadcast_to(np.asarray(x, np.float32), shape) for x in (means, sds))
    return NormalMixture(weights.astype(np.float32), *arrays)
