"""The probability of a rectangle under a bivariate normal distribution."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from pyrelfac.common.linalg import LOG_SQRT_TWO_PI, Vector, dot
from pyrelfac.common.ops import Operation, Value, log_normal_interval, maximum

NODES, WEIGHTS = np.polynomial.legendre.leggauss(32)
# A standard normal has less than 1e-8 of its mass beyond this.
_HALF_WIDTH = 5.7


def _clip(x: Value, low: Value, high: Value) -> Value:
    return maximum(-maximum(-x, -high), low)


@Operation
def log_integrate(log_integrand: Callable[[Value], Value], start: Value, stop: Value) -> Value:
    """Compute the log of an integral from `start` to `stop` by Gauss-Legendre quadrature."""
    middle, half = 0.5 * (start + stop), 0.5 * (stop - start)
    logs = [log_integrand(middle + half * node) for node in NODES]
    largest = reduce(maximum, logs)
    return largest + np.log(dot(WEIGHTS.tolist(), [np.exp(x - largest) for x in logs]) * half)


def log_normal_rectangle(first: Vector, second: Vector, correlation: Value) -> Value:
    """Compute the log probability that two standard normals lie within (lower, upper) limits.

    It integrates over the first, around the rectangle's mode. Every term is positive, so nothing
    cancels in the tails, as it would between four values of the distribution function.
    """
    mode = _clip(correlation * _clip(correlation * _clip(0.0, *first), *second), *first)
    precision = 1.0 / np.sqrt(1.0 - correlation * correlation)

    def log_integrand(t: Value) -> Value:
        limits = [(limit - correlation * t) * precision for limit in second]
        return log_normal_interval(*limits) - 0.5 * (t * t)

    start, stop = _clip(mode - _HALF_WIDTH, *first), _clip(mode + _HALF_WIDTH, *first)
    return log_integrate(log_integrand, start, stop) - LOG_SQRT_TWO_PI
