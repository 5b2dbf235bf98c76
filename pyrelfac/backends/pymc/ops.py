"""PyTensor implementations of the operations that model definitions use."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.gp.hsgp_approx import calc_eigenvalues, calc_eigenvectors
from pytensor.tensor import TensorVariable

from pyrelfac.common import ops, rectangle
from pyrelfac.common.linalg import Matrix, Vector
from pyrelfac.common.ops import Value
from pyrelfac.models import hsgp


def as_float(value: Value) -> TensorVariable:
    """Convert to a float64 tensor; PyTensor would store a Python float in single precision."""
    return value if isinstance(value, TensorVariable) else pt.constant(np.asarray(value, float))


def stack_vector(values: Vector) -> TensorVariable:
    """Stack values on a new last axis."""
    if not values:
        return pt.zeros((0,))
    return pt.stack(pt.broadcast_arrays(*map(as_float, values)), axis=-1)


def stack_matrix(matrix: Matrix) -> TensorVariable:
    """Stack a matrix of scalars."""
    return stack_vector([x for row in matrix for x in row]).reshape((len(matrix), -1))


def _take(table: Value, index: Value) -> TensorVariable:
    return (stack_vector(table) if isinstance(table, list) else table)[index]


def _log_normal_cdf(x: TensorVariable) -> TensorVariable:
    # Each branch sees only its own half, so that the other's gradient can't overflow.
    left, right = (pt.where(x < 0, x, -1.0), pt.where(x < 0, 1.0, x))
    tail = pt.log(pt.erfcx(-left / np.sqrt(2)) / 2) - left * left / 2
    return pt.where(x < 0, tail, pt.log1p(-pt.erfc(right / np.sqrt(2)) / 2))


def _log_normal_interval(lower: Value, upper: Value) -> TensorVariable:
    mirror = lower + upper > 0
    near = _log_normal_cdf(pt.where(mirror, -lower, upper))
    return near + pt.log1mexp(_log_normal_cdf(pt.where(mirror, -upper, lower)) - near)


def _log_integrate(log_integrand: Callable[[Value], Value], start: Value, stop: Value) -> Value:
    half = 0.5 * (stop - start)
    logs = log_integrand(0.5 * (start + stop) + half * rectangle.NODES[:, None])
    return pt.logsumexp(logs + np.log(rectangle.WEIGHTS)[:, None], axis=0) + pt.log(half)


def _compute_weight_sds(amplitude: Value, length_scale: Value, m: int, boundary: float) -> Value:
    frequencies = np.sqrt(calc_eigenvalues(np.array([boundary]), [m]))
    density = pm.gp.cov.ExpQuad(1, ls=length_scale).power_spectral_density(frequencies)
    # A long length scale makes the density underflow, where its square root has no gradient.
    return amplitude * pt.sqrt(density + 1e-300)


def _evaluate_gp(v: Value, weights: TensorVariable, boundary: float) -> TensorVariable:
    # pm.gp.HSGP.prior would center a latent input on one prior draw, so the boundary is fixed here.
    limits, size = np.array([boundary]), [weights.type.shape[0]]
    inputs = pt.clip(pt.atleast_1d(as_float(v)), -boundary, boundary)[:, None]
    return calc_eigenvectors(inputs, limits, calc_eigenvalues(limits, size), size) @ weights


for _operation, _implementation in (
    (ops.softplus, pt.softplus),
    (ops.log_gamma, pt.gammaln),
    (ops.maximum, lambda a, b: pt.maximum(as_float(a), as_float(b))),
    (ops.take, _take),
    (ops.weighted_sum, pt.dot),
    (ops.center, lambda values, weights: values - pt.dot(values, weights)),
    (ops.log_normal_interval, _log_normal_interval),
    (rectangle.log_integrate, _log_integrate),
    (hsgp.compute_weight_sds, _compute_weight_sds),
    (hsgp.evaluate_gp, _evaluate_gp),
):
    _operation.register(TensorVariable, _implementation)  # type: ignore[arg-type]
