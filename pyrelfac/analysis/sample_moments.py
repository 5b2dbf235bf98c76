"""Means and covariance matrices of samples, by EM where values are missing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from pyrelfac.common.arrays import Array, Index

# With few people for each pair, EM tends to a singular matrix. The limit also regularizes it.
_MAX_ITERATION_COUNT = 25
# Of the largest change in one iteration, in standard errors of a correlation.
_TOLERANCE = 0.02
# Keeps a covariance matrix invertible if a variable is constant, relative to its variance.
_RIDGE = 1e-12


@dataclass(frozen=True, eq=False)
class Moments:
    """A `mean` (..., variable) and a `covariance` (..., variable, variable)."""

    mean: Array
    covariance: Array

    def __getitem__(self, index: int | slice) -> Moments:
        return Moments(self.mean[index], self.covariance[index])

    @property
    def sd(self) -> Array:
        """The standard deviations, with the shape of `mean`."""
        return np.sqrt(np.diagonal(self.covariance, axis1=-2, axis2=-1))


def concatenate_moments(parts: list[Moments]) -> Moments:
    """Join `parts` along their first axis."""
    return Moments(
        np.concatenate([x.mean for x in parts]), np.concatenate([x.covariance for x in parts])
    )


def compute_moments(values: Array) -> Moments:
    """Compute the maximum likelihood moments of complete `values` (..., variable, person)."""
    mean = values.mean(axis=-1)
    deviations = values - mean[..., None]
    return Moments(mean, deviations @ deviations.mT / values.shape[-1])


class MomentEstimator:
    """Estimates the moments of samples that share one `missing_mask` (variable, person)."""

    def __init__(self, missing_mask: NDArray[np.bool_]) -> None:
        self._missing_mask = missing_mask
        self._is_incomplete = missing_mask.any(axis=0)
        mask = missing_mask[:, self._is_incomplete].T
        # The E-step inverts the observed block of the covariance matrix or the missing block of the
        # precision matrix, whichever is smaller.
        self._inverts_observed = 2 * mask.sum() > mask.size
        mask = mask != self._inverts_observed
        sizes = mask.sum(axis=1)
        self._subsets = [_Subsets(mask, np.flatnonzero(sizes == k)) for k in set(sizes) - {0}]
        # The number of array elements that one iteration computes for one sample.
        self.cost = int(mask.size + (sizes**2).sum())

    def estimate(self, values: Array, start: Moments) -> Moments:
        """Estimate the moments of each sample of `values` (sample, variable, person).

        Cells of `missing_mask` are not read. EM begins at `start`, a single set of moments, which
        thereby supplies the covariance of two variables that are never observed together.
        """
        if not self.cost:
            return compute_moments(values)
        person_count, sd = values.shape[-1], start.sd
        scale = np.outer(sd, sd)
        standardized = (values - start.mean[:, None]) / sd[:, None]
        complete = standardized[..., ~self._is_incomplete]
        total, squares = complete.sum(axis=-1), complete @ complete.mT
        incomplete = standardized[..., self._is_incomplete]
        mean = np.zeros_like(total)
        covariance = np.broadcast_to(start.covariance / scale, squares.shape)
        for _ in range(_MAX_ITERATION_COUNT):
            filled, conditional_covariance = self._impute(incomplete, mean, covariance)
            previous, mean = covariance, (total + filled.sum(axis=-1)) / person_count
            covariance = (squares + filled @ filled.mT + conditional_covariance) / person_count
            covariance += _RIDGE * np.eye(len(sd)) - mean[:, :, None] * mean[:, None]
            if np.abs(covariance - previous).max() < _TOLERANCE / np.sqrt(person_count):
                break
        return Moments(start.mean + sd * mean, covariance * scale)

    def _impute(self, values: Array, mean: Array, covariance: Array) -> tuple[Array, Array]:
        """Return the conditional means of incomplete people, and their summed covariances."""
        mean = mean[..., None]
        deviations = np.where(self._missing_mask[:, self._is_incomplete], 0.0, values - mean)
        if self._inverts_observed:
            solution, inverses = self._solve(covariance, deviations)
            explained = covariance @ inverses @ covariance
            return mean + covariance @ solution, values.shape[-1] * covariance - explained
        precision = np.linalg.inv(covariance)
        solution, inverses = self._solve(precision, precision @ deviations)
        return mean + deviations - solution, inverses

    def _solve(self, matrix: Array, vectors: Array) -> tuple[Array, Array]:
        """Solve each person's subsystem, and sum the inverses. Both are padded with zeros."""
        solution, total = np.zeros_like(vectors), np.zeros(matrix.shape)
        for x in self._subsets:
            inverses = np.linalg.inv(matrix[:, x.patterns[:, :, None], x.patterns[:, None]])
            cells = np.s_[:, x.patterns[x.pattern_indices], x.people[:, None]]
            solution[cells] = np.einsum(
                "spij,spj->spi", inverses[:, x.pattern_indices], vectors[cells]
            )
            total += (inverses.reshape(len(matrix), -1) @ x.summation).reshape(matrix.shape)
        return solution, total


class _Subsets:
    """The `people` whose rows of `mask` select equally many variables."""

    def __init__(self, mask: NDArray[np.bool_], people: Index) -> None:
        self.people, size = people, mask.shape[1]
        variables = np.nonzero(mask[people])[1].reshape(len(people), -1)
        self.patterns, self.pattern_indices, counts = np.unique(
            variables, axis=0, return_inverse=True, return_counts=True
        )
        cells = (self.patterns[:, :, None] * size + self.patterns[:, None]).ravel()
        weights = counts.repeat(variables.shape[1] ** 2).astype(float)
        # Adds each pattern's submatrix to the full matrix, once for each of its people.
        self.summation = csr_array(
            (weights, (np.arange(len(cells)), cells)), shape=(len(cells), size * size)
        )
