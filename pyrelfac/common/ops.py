"""Elementwise operations on numbers, NumPy arrays and the symbolic values of any backend.

NumPy's ufuncs already dispatch on symbolic values. The functions here have no ufunc, so each
backend registers its own implementation with ``function.register(value_type)``.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import gammaln, log_ndtr

# A number, a NumPy array, a tape node or a PyTensor variable.
type Value = Any


class Operation:
    """A function that dispatches on the first argument, or list entry, of a registered type."""

    def __init__(self, default: Callable[..., Value]) -> None:
        self._default, self.__doc__ = default, default.__doc__
        self._implementations: dict[type, Callable[..., Value]] = {}

    def register(self, value_type: type, implementation: Callable[..., Value]) -> None:
        """Call `implementation` whenever an argument is an instance of `value_type`."""
        self._implementations[value_type] = implementation

    def __call__(self, *arguments: Value) -> Value:
        values = [x for group in arguments for x in (group if isinstance(group, list) else [group])]
        for value_type, implementation in self._implementations.items():
            if any(isinstance(value, value_type) for value in values):
                return implementation(*arguments)
        return self._default(*arguments)


def fold_constant(value: Value) -> Value:
    """Convert a number, or an array with one distinct value, to a float."""
    if isinstance(value, np.ndarray):
        return float(value.flat[0]) if (value == value.flat[0]).all() else value
    return float(value) if isinstance(value, int | np.number) else value


def is_zero(value: Value) -> bool:
    """Return whether `value` is a structural zero: a plain number, not an array or a symbol."""
    return isinstance(value, int | float) and value == 0


@Operation
def softplus(x: Value) -> Value:
    """Compute log(1 + exp(x))."""
    return np.logaddexp(0.0, x)


@Operation
def log_gamma(x: Value) -> Value:
    """Compute log Γ(x) for x > 0."""
    return gammaln(x)


@Operation
def log_normal_interval(lower: Value, upper: Value) -> Value:
    """Compute log(Φ(upper) - Φ(lower)) for finite limits, stably in both tails."""
    mirror = lower + upper > 0
    near, far = log_ndtr(np.where(mirror, -lower, upper)), log_ndtr(np.where(mirror, -upper, lower))
    return near + np.log1p(-np.exp(np.minimum(far - near, -1e-12)))


@Operation
def evaluate_chebyshev(x: Value, weights: Sequence[Value]) -> Value:
    """Compute Σ_k weights[k] U_k(x), with Chebyshev polynomials of the second kind."""
    total, previous = 0.0, 0.0
    for weight in reversed(weights):
        total, previous = 2 * x * total - previous + weight, total
    return total


maximum = Operation(np.maximum)


@Operation
def take(table: Value, index: Value) -> Value:
    """Look up `index` in a list of values that are each a number or (draw, 1), or in an array."""
    if isinstance(table, list):
        table = np.concatenate(np.broadcast_arrays(*np.atleast_1d(*table, 0.0))[:-1], axis=-1)
    if np.ndim(table) < 2:
        return table[index] if np.ndim(table) else table
    return np.take_along_axis(table, np.atleast_2d(index), axis=1)


@Operation
def weighted_sum(values: Value, weights: Value) -> Value:
    """Sum a vector of `values` with an array of `weights`."""
    return sum(value * weight for value, weight in zip(values, weights.tolist(), strict=True))


@Operation
def center(values: Value, weights: Value) -> Value:
    """Subtract the weighted mean from a vector of `values`."""
    mean = weighted_sum(values, weights)
    return [value - mean for value in values]
