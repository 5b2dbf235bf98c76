"""The distributions of an item's error, each a monotone transform of a standard normal.

All have mean 0 and variance 1. Residual correlations apply to the normals, as a Gaussian copula.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from pyrelfac.common.ops import Value

# The formulas cancel catastrophically as the tail weight nears 0, where they give the normal.
MIN_TAIL = 1e-3


@dataclass(frozen=True)
class NormalError:
    """The standard normal distribution."""

    is_normal: ClassVar[bool] = True
    # The Johnson SU parameters that approximate it.
    tail: ClassVar[float] = 0.0
    skew: ClassVar[float] = 0.0

    def from_normal(self, z: Value) -> Value:
        """Transform standard normal values to errors."""
        return z

    def to_normal(self, error: Value) -> Value:
        """Invert `from_normal`."""
        return error

    def compute_log_jacobian(self, error: Value) -> Value:
        """Compute the log derivative of `to_normal`."""
        return 0.0

    def compute_kurtosis(self) -> Value:
        """Compute the fourth moment."""
        return 3.0


@dataclass(frozen=True, eq=False)
class JohnsonSUError:
    """``sinh(tail·z + skew)``, standardized. It is normal at a `tail` of 0, whatever the `skew`."""

    tail: Value
    skew: Value

    is_normal: ClassVar[bool] = False

    @cached_property
    def _slope(self) -> Value:
        return np.sqrt(self.tail * self.tail + MIN_TAIL**2)

    @cached_property
    def _moments(self) -> tuple[Value, Value]:
        return _compute_sinh_moments(self._slope, self.skew)

    def _unstandardize(self, error: Value) -> Value:
        return self._moments[0] + self._moments[1] * error

    def from_normal(self, z: Value) -> Value:
        """Transform standard normal values to errors."""
        return (np.sinh(self._slope * z + self.skew) - self._moments[0]) / self._moments[1]

    def to_normal(self, error: Value) -> Value:
        """Invert `from_normal`."""
        return (np.arcsinh(self._unstandardize(error)) - self.skew) / self._slope

    def compute_log_jacobian(self, error: Value) -> Value:
        """Compute the log derivative of `to_normal`."""
        y = self._unstandardize(error)
        return np.log(self._moments[1] / self._slope) - 0.5 * np.log(1.0 + y * y)

    def compute_kurtosis(self) -> Value:
        """Compute the fourth moment, for parameters of shape (draw, 1)."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        return self.from_normal(nodes) ** 4 @ weights[:, None] / weights.sum()

    def compute_conditional_moments(self, mean: Value, sd: Value) -> tuple[Value, Value]:
        """Compute the error's mean and SD, given that its normal has this `mean` and `sd`."""
        moments = _compute_sinh_moments(self._slope * sd, self._slope * mean + self.skew)
        return (moments[0] - self._moments[0]) / self._moments[1], moments[1] / self._moments[1]


type ErrorDistribution = NormalError | JohnsonSUError


def _compute_sinh_moments(a: Value, b: Value) -> tuple[Value, Value]:
    """Compute the mean and the SD of ``sinh(a·z + b)``, for a standard normal z."""
    growth, sinh = np.exp(a * a), 0.5 * (np.exp(b) - np.exp(-b))
    variance = 0.5 * (growth - 1.0) * (growth * (1.0 + 2.0 * sinh * sinh) + 1.0)
    return np.sqrt(growth) * sinh, np.sqrt(variance)


def compute_pearson_correlation(
    first: ErrorDistribution, second: ErrorDistribution, normal_correlation: Value
) -> Value:
    """Compute the correlation of two errors from that of their normals."""
    if first.is_normal and second.is_normal:
        return normal_correlation
    (a, b), (c, d) = ((np.hypot(e.tail, MIN_TAIL), e.skew) for e in (first, second))
    exponent = a * c * normal_correlation
    covariance = np.expm1(exponent) * np.cosh(b + d) - np.expm1(-exponent) * np.cosh(b - d)
    sds = _compute_sinh_moments(a, b)[1] * _compute_sinh_moments(c, d)[1]
    return 0.5 * np.exp(0.5 * (a * a + c * c)) * covariance / sds
