"""Estimate initial points and an affine preconditioner before sampling."""

from dataclasses import dataclass

import numpy as np

from pyrelfac.autodiff.evaluator import AffinePreconditioner, ProgramEvaluator
from pyrelfac.common.arrays import Array
from pyrelfac.sampling.target import Target

_ADAM_STEP_COUNT = 400
_HESSIAN_POINT_COUNT = 4


@dataclass(frozen=True, eq=False)
class MeanFieldApproximation:
    """A normal approximation to the posterior, with diagonal covariance."""

    mean: Array
    sd: Array

    def draw(self, rng: np.random.Generator) -> Array:
        """Draw one position from the approximation."""
        return self.mean + self.sd * rng.standard_normal(len(self.mean))


def fit_mean_field(target: Target, rng: np.random.Generator) -> MeanFieldApproximation:
    """Maximize the evidence lower bound (ELBO) with Adam, starting at `target.start`.

    With per-person latent variables, the posterior mode is too far from the typical set to use.
    """
    evaluator, n_inputs = ProgramEvaluator(target.density), len(target.start)
    state = np.zeros((2, target.density.size))
    mean, log_sd = state
    mean[:n_inputs] = target.start
    log_sd[:n_inputs] = -3.0
    log_sd[n_inputs:] = -0.3
    first_moment, second_moment = np.zeros_like(state), np.zeros_like(state)
    for step in range(1, _ADAM_STEP_COUNT + 1):
        offset = np.exp(log_sd) * rng.standard_normal(len(mean))
        value, gradient = evaluator.value_and_gradient(mean + offset)
        if not np.isfinite(value + gradient.sum()):
            continue
        elbo_gradient = np.array([gradient, gradient * offset + 1.0])
        first_moment += 0.2 * (elbo_gradient - first_moment)
        second_moment += max(0.05, 1 / step) * (elbo_gradient**2 - second_moment)
        state += (
            (0.07 * (1 - step / _ADAM_STEP_COUNT) + 0.003)
            * first_moment
            / np.sqrt(second_moment + 1e-8)
        )
    return MeanFieldApproximation(mean, np.exp(log_sd))


def estimate_preconditioner(
    target: Target, approximation: MeanFieldApproximation, rng: np.random.Generator
) -> AffinePreconditioner:
    """Estimate the affine map that whitens the mean Hessian of the preconditioned inputs."""
    evaluator, index = ProgramEvaluator(target.density), target.preconditioned_indices
    sd = approximation.sd[index]
    hessians = []
    for _ in range(_HESSIAN_POINT_COUNT):
        point = approximation.draw(rng)
        gradient = evaluator.value_and_gradient(point)[1][index]
        columns = []
        for i, step in zip(index, 1e-4 * sd, strict=True):
            point[i] += step
            columns.append((gradient - evaluator.value_and_gradient(point)[1][index]) * sd / 1e-4)
            point[i] -= step
        hessians.append(columns)
    precision = np.nan_to_num(np.mean(hessians, axis=0)).reshape(len(index), len(index))
    # The Hessian is unreliable in weakly identified directions. The ridge limits their scale to
    # about 1, and the eigenvalue floor limits it to about 3 mean-field SDs.
    eigenvalues, eigenvectors = np.linalg.eigh((precision + precision.T) / 2 + np.diag(sd**2))
    # The symmetric square root is the whitening transform closest to the identity.
    inverse_sqrt = eigenvectors / np.sqrt(np.maximum(np.abs(eigenvalues), 0.1)) @ eigenvectors.T
    return AffinePreconditioner(index, approximation.mean[index], sd[:, None] * inverse_sqrt)
