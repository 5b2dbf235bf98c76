"""Moments of an item's score, where the score is a function of a normal latent response.

`compute_hermite_coefficients` expands the score in orthonormal Hermite polynomials of the
standardized latent response, with coefficients a_1, a_2, .... By Mehler's formula, two scores whose
latent responses have the correlation ρ have the covariance Σ_n a_n b_n ρⁿ.

`mean`, `sd` and `error_fraction` broadcast to (draw, point).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from pyrelfac.common.arrays import Floats

HERMITE_TERM_COUNT = 16
_ORDERS = np.arange(1, HERMITE_TERM_COUNT + 1, dtype=np.float32)[:, None, None]
# Standardized cutpoints are clipped to this limit, beyond which the normal tail is negligible.
_MAX_ABS_Z = 8.0
_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = (part.tolist() for part in np.polynomial.legendre.leggauss(6))


@dataclass(frozen=True, eq=False)
class OrdinalItemScore:
    """An ordinal score, which increases by `increments` at `cutpoints` (cutpoint, draw, 1)."""

    cutpoints: Floats
    increments: Floats

    def compute_hermite_coefficients(self, mean: Floats | float, sd: Floats) -> Floats:
        """Compute the Hermite coefficients, with shape (term, draw, point)."""
        functions = _sum_hermite_functions(_standardize(self.cutpoints, mean, sd), self.increments)
        return functions / np.sqrt(_ORDERS)

    def compute_mean(self, mean: Floats | float, sd: Floats) -> Floats:
        """Compute the score's mean, up to a constant."""
        return -np.tensordot(self.increments, ndtr(_standardize(self.cutpoints, mean, sd)), 1)

    def compute_variance(self, mean: Floats | float, sd: Floats) -> Floats:
        """Compute the score's variance, given the latent response's `mean` and `sd`."""
        cutpoints = _standardize(self.cutpoints, mean, sd)
        # The indicators of exceeding cutpoints c ≤ d have the covariance Φ(c) (1 - Φ(d)).
        total = cumulative = np.zeros((), cutpoints.dtype)
        for increment, below in zip(self.increments, ndtr(cutpoints), strict=True):
            total = total + increment * (1 - below) * (2 * cumulative + increment * below)
            cumulative = cumulative + increment * below
        return total

    def compute_error_variance(self, sd: Floats, error_fraction: Floats, hermite: Floats) -> Floats:
        """Compute E Var(score | factors), given the latent response's `error_fraction`.

        The Hermite series converges slowly for a small `error_fraction`, so this integrates the
        bivariate normal density from ρ = 1 - `error_fraction` to 1, by Gauss-Legendre quadrature in
        the angle arccos ρ.
        """
        cutpoints = _standardize(self.cutpoints, 0.0, sd)
        max_angle = 2 * np.arcsin(np.sqrt(error_fraction / 2))
        angles = np.stack([max_angle * (node + 1) / 2 for node in _LEGENDRE_NODES])
        difference_weight, product_weight = -0.5 / np.sin(angles) ** 2, -1 / (1 + np.cos(angles))
        density = np.zeros_like(difference_weight)
        for c, d in zip(*np.triu_indices(len(cutpoints)), strict=True):
            exponent = difference_weight * (cutpoints[c] - cutpoints[d]) ** 2 + product_weight * (
                cutpoints[c] * cutpoints[d]
            )
            # Below e⁻⁶⁰, products would be subnormal numbers, which are slow.
            np.exp(np.maximum(exponent, -60, out=exponent), out=exponent)
            density += self.increments[c] * self.increments[d] * (1 if c == d else 2) * exponent
        return (
            np.einsum("n,n...", np.array(_LEGENDRE_WEIGHTS, density.dtype), density)
            * max_angle
            / (4 * np.pi)
        )


@dataclass(frozen=True, eq=False)
class CensoredItemScore:
    """A score equal to the latent response, clipped to the two `cutpoints`."""

    cutpoints: Floats

    def compute_hermite_coefficients(self, mean: Floats | float, sd: Floats) -> Floats:
        """Compute the Hermite coefficients, with shape (term, draw, point)."""
        cutpoints = _standardize(self.cutpoints, mean, sd)
        uncensored_prob = ndtr(cutpoints[1]) - ndtr(cutpoints[0])
        higher = _sum_hermite_functions(cutpoints, np.array([1.0, -1.0]))[:-1]
        return sd * np.concatenate(
            [uncensored_prob[None], higher / np.sqrt(_ORDERS[1:] * _ORDERS[:-1])]
        )

    def compute_mean(self, mean: Floats | float, sd: Floats) -> Floats:
        """Compute the score's mean."""
        low, high = _standardize(self.cutpoints, mean, sd)
        density = _compute_normal_pdf(low) - _compute_normal_pdf(high)
        inside = low * ndtr(low) + high * ndtr(-high) + density
        return np.where(
            (low < _MAX_ABS_Z) & (high > -_MAX_ABS_Z),
            mean + sd * inside,
            np.clip(mean, *self.cutpoints),
        )

    def compute_variance(self, mean: Floats | float, sd: Floats) -> Floats:
        """Compute the score's variance, given the latent response's `mean` and `sd`."""
        low, high = _standardize(self.cutpoints, mean, sd)
        below, above, pdf_low, pdf_high = (
            ndtr(low),
            ndtr(-high),
            _compute_normal_pdf(low),
            _compute_normal_pdf(high),
        )
        first = low * below + high * above + pdf_low - pdf_high
        second = low**2 * below + high**2 * above + 1 - below - above
        return sd**2 * np.maximum(second + low * pdf_low - high * pdf_high - first**2, 0)

    def compute_error_variance(self, sd: Floats, error_fraction: Floats, hermite: Floats) -> Floats:
        """Compute E Var(score | factors), given the latent response's `error_fraction`."""
        log_rho = np.log1p(-np.minimum(error_fraction.astype(float), 1 - 1e-12))
        squares = hermite**2
        # The truncated terms decay as n^(-5/2), so their mean order is 3 * HERMITE_TERM_COUNT.
        remainder = np.maximum(self.compute_variance(0.0, sd) - squares.sum(axis=0), 0)
        series_sum = (squares * np.expm1(_ORDERS * log_rho)).sum(axis=0)
        return -series_sum - remainder * np.expm1(3 * HERMITE_TERM_COUNT * log_rho)


type ItemScore = OrdinalItemScore | CensoredItemScore


def compute_powers(base: Floats) -> Floats:
    """Compute powers 1 to `HERMITE_TERM_COUNT` of `base`, in [-1, 1], along a new first axis."""
    result = np.empty((HERMITE_TERM_COUNT, *base.shape), base.dtype)
    result[0] = base
    for n in range(1, HERMITE_TERM_COUNT):
        np.multiply(result[n - 1], base, out=result[n])
        # Flush negligible terms to zero, since arithmetic on subnormal numbers is slow.
        result[n] *= np.abs(result[n]) > 1e-7
    return result


def _standardize(cutpoints: Floats, mean: Floats | float, sd: Floats) -> Floats:
    return np.clip((cutpoints - mean) / sd, -_MAX_ABS_Z, _MAX_ABS_Z)


def _compute_normal_pdf(z: Floats) -> Floats:
    return np.exp(-0.5 * z * z) * (2 * np.pi) ** -0.5


def _sum_hermite_functions(cutpoints: Floats, weights: Floats) -> Floats:
    """Compute Σ_c weight_c φ(cutpoint_c) He_n(cutpoint_c) / √n!, for n from 0."""
    current = weights[:, None, None] * _compute_normal_pdf(cutpoints)
    previous = np.zeros_like(current)
    sums = np.empty((HERMITE_TERM_COUNT, *cutpoints.shape[1:]), current.dtype)
    for n in range(HERMITE_TERM_COUNT):
        current.sum(axis=0, out=sums[n])
        previous *= -(n**0.5)
        previous += cutpoints * current
        previous *= (n + 1) ** -0.5
        current, previous = previous, current
    return sums
