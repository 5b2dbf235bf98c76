"""Coordinates for a Gaussian process's weights that suit weak and strong data alike.

People cover only the middle of the basis's range, so the data identify a few features of the GP
(its slope, its curvature, and so on) and leave the rest to the prior. Centered weights put the rest
in a funnel with the amplitude and length scale; non-centered ones do that to the features.

So the sampler moves auxiliary variables: each feature plus noise, about as much as the data leave.
The weights are then a draw from their prior given those variables, by Matheron's rule. Their
marginal prior is exactly the model's, whatever features and noise are chosen.
"""

import numpy as np
from numpy.polynomial import hermite_e
from numpy.typing import NDArray

from pyrelfac.backends.tape.backend import TapeBackend
from pyrelfac.common.linalg import (
    Vector,
    cholesky,
    dot,
    identity,
    solve_lower,
    solve_upper,
    sum_log_diagonal,
)
from pyrelfac.common.ops import Value
from pyrelfac.models import hsgp
from pyrelfac.spec.factor.types import PersonData, Smooth


def compute_gp_features(
    smooth: Smooth, people: PersonData, information: float
) -> NDArray[np.float64]:
    """Project the basis, and lastly the line, on polynomials that are orthonormal among people.

    Each further degree holds about half as much of a curve's variance, which with the `information`
    that all people hold about its level sets how many are worth having.
    """
    mass: NDArray[np.number]
    if smooth.covariate is None:
        v, mass = hermite_e.hermegauss(60)
    else:
        v, mass = np.unique(people.covariates[:, smooth.covariate], return_counts=True)
    sqrt_mass = np.sqrt(mass / mass.sum())
    degree = min(int(np.log2(2 + information)), len(v) - 1, 14)
    polynomials = np.linalg.qr(sqrt_mass[:, None] * hermite_e.hermevander(v, degree))[0][:, 1:]
    features = (
        np.vstack([hsgp.compute_basis(v, smooth.m, smooth.boundary), v]) * sqrt_mass @ polynomials
    ).T
    # Dropping small entries costs little accuracy, and saves most of the work.
    return np.where(np.abs(features) > 0.002, features, 0.0)


def reparameterize_gp_weights(
    backend: TapeBackend,
    name: str,
    sds: Vector,
    features: NDArray[np.float64],
    precision: Value,
) -> Vector:
    """Create normal weights with these `sds`, whose `features` have this likelihood `precision`."""
    variances = [sd * sd for sd in sds]
    prior = [
        sd * backend.create_standard_normal(f"{name}, weight {m}") for m, sd in enumerate(sds, 1)
    ]
    sqrt_precision = np.sqrt(precision)
    # A strong GP lies tens of noise SDs from zero, further than the mean-field fit would move.
    sampled = [
        4.0 * backend.create_coordinate(f"{name}, feature {j + 1}") for j in range(len(features))
    ]
    noise = [
        backend.create_standard_normal(f"{name}, noise {j + 1}", preconditioned=True)
        for j in range(len(features))
    ]
    covariance = identity(len(features))
    for i, j in zip(*np.tril_indices(len(features)), strict=True):
        shared = dot((features[i] * features[j]).tolist(), variances)
        covariance[i][j] = dot([precision], [shared], covariance[i][j])
    lower = cholesky(covariance)
    white = solve_lower(lower, sampled)
    backend.terms.append(-0.5 * dot(white, white) - sum_log_diagonal(lower))
    residuals = [
        x - e - sqrt_precision * dot(row, prior)
        for x, e, row in zip(sampled, noise, features.tolist(), strict=True)
    ]
    coefficients = [sqrt_precision * x for x in solve_upper(lower, solve_lower(lower, residuals))]
    return [
        weight + variance * dot(column, coefficients)
        for weight, variance, column in zip(prior, variances, features.T.tolist(), strict=True)
    ]
