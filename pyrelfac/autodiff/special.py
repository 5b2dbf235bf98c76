"""Branch-free special functions for scalars and SIMD vectors, accurate to at least 11 digits."""

import math
from typing import Any

import numpy as np
from numba import njit
from scipy.special import erfcx

from pyrelfac.autodiff.simd import (
    ROUNDING_CONSTANT,
    get_exponent,
    get_mantissa,
    power_of_two,
    select_greater,
)

# Inlining avoids the cost of passing large vectors between functions.
_jit_inline = njit(
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)

_LOG_2 = math.log(2)
_EXP_LIMIT = 690.0
_MILLS_SCALE = 4.0


def _fit_mills_series() -> tuple[float, ...]:
    """Fit (1 + x / s) Φ(-x) exp(x² / 2) for x ≥ 0 as a polynomial in t = (x - s) / (x + s).

    Here s is `_MILLS_SCALE`.
    """

    def compute_scaled_tail(t: Any) -> Any:
        return erfcx(_MILLS_SCALE * (1 + t) / (1 - t) / math.sqrt(2)) / (1 - t)

    chebyshev = np.polynomial.chebyshev
    return tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(compute_scaled_tail, 16))[::-1])


# Coefficients in order of decreasing degree.
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(11, -1, -1))
_LOG_SERIES = tuple(2 / (2 * k + 1) for k in range(8, -1, -1))
_SIN_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9, -1, -1))
_MILLS_SERIES = _fit_mills_series()


@_jit_inline
def _evaluate_polynomial(x: Any, coefficients: Any) -> Any:
    total = x * coefficients[0] + coefficients[1]
    for k in range(2, len(coefficients)):
        total = total * x + coefficients[k]
    return total


@_jit_inline
def exp(x: Any) -> Any:
    """Compute exp(x), flushing to 0 below -`_EXP_LIMIT` / 2 to avoid slow subnormal arithmetic."""
    rounded = x * (1 / _LOG_2) + ROUNDING_CONSTANT
    value = _evaluate_polynomial(
        x - (rounded - ROUNDING_CONSTANT) * _LOG_2, _EXP_SERIES
    ) * power_of_two(rounded)
    return select_greater(x, _EXP_LIMIT, np.inf, select_greater(-_EXP_LIMIT / 2, x, 0.0, value))


@_jit_inline
def log(x: Any) -> Any:
    """Compute log(x), or NaN unless x is positive and finite."""
    fraction = get_mantissa(x)
    power = get_exponent(x) - ROUNDING_CONSTANT + select_greater(fraction, math.sqrt(2.0), 1.0, 0.0)
    fraction = select_greater(fraction, math.sqrt(2.0), fraction * 0.5, fraction)
    ratio = (fraction - 1.0) / (fraction + 1.0)
    value = ratio * _evaluate_polynomial(ratio * ratio, _LOG_SERIES) + power * _LOG_2
    return select_greater(x, 0.0, value + (x - x), np.nan)


@_jit_inline
def sin(x: Any) -> Any:
    """Compute sin(x), or NaN outside [-π/2, π/2], where the series and derivative are invalid."""
    square = x * x
    return select_greater(
        square, (math.pi / 2) ** 2, np.nan, x * _evaluate_polynomial(square, _SIN_SERIES)
    )


@_jit_inline
def softplus(x: Any) -> Any:
    """Compute log(1 + exp(x))."""
    exp_negative = exp(select_greater(x, 0.0, 0.0 - x, x))
    # The last term compensates for the rounding error of this sum.
    rounded = 1.0 + exp_negative
    return select_greater(x, 0.0, x, 0.0) + (log(rounded) + (exp_negative - (rounded - 1.0)))


@_jit_inline
def _compute_scaled_tail(x: Any) -> Any:
    """Compute Φ(-x) exp(x² / 2) for x ≥ 0."""
    reciprocal = _MILLS_SCALE / (x + _MILLS_SCALE)
    return reciprocal * _evaluate_polynomial(1.0 - 2.0 * reciprocal, _MILLS_SERIES)


@_jit_inline
def log_interval(lower: Any, upper: Any) -> Any:
    """Compute log(Φ(upper) - Φ(lower)) and its partial derivatives, stably in both tails."""
    # Reflect the interval so that its midpoint is positive, and factor out the density at `near`.
    limit_sum = lower + upper
    near = select_greater(limit_sum, 0.0, lower, 0.0 - upper)
    far = select_greater(limit_sum, 0.0, upper, 0.0 - lower)
    shift = select_greater(near, 0.0, 0.5 * near * near, 0.0)
    near_density = select_greater(near, 0.0, 1.0, exp(-0.5 * near * near))
    far_density = exp(shift - 0.5 * far * far)
    near_tail = near_density * _compute_scaled_tail(select_greater(near, 0.0, near, 0.0 - near))
    mass = select_greater(
        near, 0.0, near_tail, 1.0 - near_tail
    ) - far_density * _compute_scaled_tail(far)
    scale = (1 / math.sqrt(2 * math.pi)) / mass
    lower_derivative = (0.0 - scale) * select_greater(limit_sum, 0.0, near_density, far_density)
    upper_derivative = scale * select_greater(limit_sum, 0.0, far_density, near_density)
    return log(mass) - shift, lower_derivative, upper_derivative
