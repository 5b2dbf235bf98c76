"""Estimates of the covariance matrices within and between clusters, from pairs of variables."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from pyrelfac.common.arrays import Array, Index


@dataclass(frozen=True, eq=False)
class LevelMoments:
    """The `mean` (..., variable), and the covariance matrices of the two levels."""

    mean: Array
    within: Array
    between: Array

    def average(self) -> LevelMoments:
        """Average over the first axis."""
        return LevelMoments(*(x.mean(axis=0) for x in (self.mean, self.within, self.between)))


class LevelMomentEstimator:
    """Computes unbiased estimates for samples that share their clusters and missing values.

    Parameters
    ----------
    observed_mask
        (variable, row).
    clusters
        The index of each row's cluster.
    intraclass_correlation
        Sets the weight of each cluster's mean, which is the inverse of its variance.

    Attributes
    ----------
    within_mask, between_mask
        (variable, variable): whether the data estimate that covariance.
    noise_share
        (variable, variable): the multiple of the within covariance that cluster means contain.
    """

    def __init__(
        self, observed_mask: NDArray[np.bool_], clusters: Index, intraclass_correlation: float
    ) -> None:
        self._mask, self._clusters, rows = observed_mask, clusters, np.arange(len(clusters))
        self._membership = csr_array((np.ones(len(rows)), (rows, clusters)))
        self.row_count, observed = len(rows), observed_mask.astype(float)
        counts = self._sum_clusters(observed)
        self._counts = np.maximum(counts, 1)
        # (variable, variable, cluster): the rows with both, and the covariance of their means.
        pairs = np.array([self._sum_clusters(x * observed) for x in observed])
        overlap = pairs / (self._counts[:, None] * self._counts)
        within_df = np.sum(
            pairs * (1 - 1 / self._counts[:, None] - 1 / self._counts + overlap), axis=-1
        )
        self.within_mask = within_df > 1e-6
        self._within_divisor = np.where(self.within_mask, within_df, np.inf)
        weights = 1 / (
            intraclass_correlation + (1 - intraclass_correlation) / np.bincount(clusters)
        )
        self._weights, self._is_present = weights, 1.0 * (counts > 0)
        total, squares = ((self._is_present * weights**k) @ self._is_present.T for k in (1, 2))
        self.between_mask = self._is_present @ self._is_present.T > 1
        total = np.where(self.between_mask, total, np.inf)
        self._between_divisor = total - squares / total
        self.noise_share = overlap @ weights / total

    def _sum_clusters(self, values: Array) -> Array:
        sums = values.reshape(-1, values.shape[-1]) @ self._membership
        return np.asarray(sums).reshape(*values.shape[:-1], -1)

    def estimate(self, values: Array) -> LevelMoments:
        """Estimate the moments of `values` (..., variable, row). See `fill` for masked entries."""
        means = self._sum_clusters(np.where(self._mask, values, 0.0)) / self._counts
        deviations = np.where(self._mask, values - means[..., self._clusters], 0.0)
        within = deviations @ deviations.mT / self._within_divisor
        mean = means @ self._weights / (self._is_present @ self._weights)
        means = (means - mean[..., None]) * self._is_present
        covariance = (means * self._weights) @ means.mT / self._between_divisor
        return LevelMoments(mean, within, covariance - self.noise_share * within)

    def fill(self, estimates: LevelMoments, default: LevelMoments) -> LevelMoments:
        """Take the covariances that the data don't estimate from `default`."""
        within = np.where(self.within_mask, estimates.within, default.within)
        between = estimates.between - self.noise_share * (within - estimates.within)
        return LevelMoments(
            estimates.mean, within, np.where(self.between_mask, between, default.between)
        )
