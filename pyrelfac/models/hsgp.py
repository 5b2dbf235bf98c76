"""The Hilbert-space approximation to a Gaussian process with a squared-exponential kernel.

On [-L, L] the process is Σ_m weight_m sin(ω_m (v + L)) / √L, where ω_m = π m / 2L and each weight
is normal, with the kernel's spectral density at ω_m as its variance.
"""

from collections.abc import Sequence

import numpy as np

from pyrelfac.common.arrays import Array
from pyrelfac.common.ops import Operation, Value, evaluate_chebyshev


def compute_frequencies(m: int, boundary: float) -> Array:
    """Compute ω_1 to ω_m."""
    return np.pi * np.arange(1, m + 1) / (2 * boundary)


@Operation
def compute_weight_sds(amplitude: Value, length_scale: Value, m: int, boundary: float) -> Value:
    """Compute √S(ω) at each frequency, where S(ω) = α² √(2π) ℓ exp(-ℓ² ω² / 2)."""
    # The exponential is q^(k²) at the k-th frequency, so products replace all but one.
    q = np.exp(length_scale * length_scale * (-0.25 * compute_frequencies(1, boundary)[0] ** 2))
    sd, ratio, sds = amplitude * np.sqrt(np.sqrt(2 * np.pi) * length_scale), q, []
    for _ in range(m):
        sd, ratio = sd * ratio, ratio * (q * q)
        sds.append(sd)
    return sds


@Operation
def evaluate_gp(v: Value, weights: Sequence[Value], boundary: float) -> Value:
    """Evaluate the process at `v`. It is zero at the boundary and beyond."""
    # sin(mθ) = sin(θ) U_{m-1}(cos θ), with θ = π (v + L) / 2L, needs one sine for all m.
    limit = np.pi / 2 - 1e-4
    cosine = np.sin(np.maximum(-np.maximum(v * (np.pi / (2 * boundary)), -limit), -limit))
    return np.sqrt((1.0 - cosine * cosine) / boundary) * evaluate_chebyshev(cosine, list(weights))


def compute_basis(v: Array, m: int, boundary: float) -> Array:
    """Compute the basis functions at each `v`, as (m, len(v))."""
    return evaluate_gp(v, list(np.eye(m)[:, :, None]), boundary)


def compute_basis_mean_under_normal(m: int, boundary: float) -> Array:
    """Compute the mean of each basis function for a standard normal input."""
    at_zero = np.round(np.sin(np.pi * np.arange(1, m + 1) / 2)) / np.sqrt(boundary)
    return at_zero * np.exp(-0.5 * compute_frequencies(m, boundary) ** 2)
