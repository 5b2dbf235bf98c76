"""Fit indices, as functions of sample moments, implied moments, sample sizes and df."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.analysis.omega.sum_score import limit_blas_threads
from pyrelfac.analysis.sample_moments import Moments
from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.common.arrays import Array

FIT_INDEX_NAMES = ("rmsea", "cfi", "tli", "srmr", "ppp")
# A sample's covariance matrix is singular below this eigenvalue, relative to the implied matrix.
_MIN_EIGENVALUE = 1e-9


@dataclass(frozen=True, eq=False)
class MomentComparison:
    """The moments of one group. The model conditions on the first `covariate_count` variables."""

    sample: Moments
    # At each posterior draw.
    implied: Moments
    # Of one replicated sample for each of the first draws of `implied`.
    replicated: Moments
    person_count: int
    # (variable, variable): whether the data estimate that covariance.
    pair_mask: NDArray[np.bool_]
    covariate_count: int = 0
    # A part of the covariances that every model has: the sampling error of cluster means.
    known_covariance: Array | float = 0.0

    @property
    def pair_count(self) -> int:
        """The number of estimable covariances that the independence model fixes at 0."""
        return int(np.tril(self.pair_mask, -1)[self.covariate_count :].sum())


def compute_discrepancy(sample: Moments, implied: Moments, person_count: int) -> Array:
    """Compute N times the normal-theory ML discrepancy; NaN where `sample` is singular."""
    whitening = np.linalg.inv(np.linalg.cholesky(implied.covariance))
    eigenvalues = np.linalg.eigvalsh(whitening @ sample.covariance @ whitening.mT)
    is_regular = (eigenvalues > _MIN_EIGENVALUE) & (person_count > eigenvalues.shape[-1])
    eigenvalues = np.where(is_regular, eigenvalues, np.nan)
    shifts = np.matvec(whitening, sample.mean - implied.mean)
    return person_count * (eigenvalues - np.log(eigenvalues) - 1 + shifts**2).sum(axis=-1)


def compute_baseline_discrepancy(
    sample: Moments, person_count: int, covariate_count: int, known_covariance: Array | float = 0.0
) -> Array:
    """Compute the discrepancy of the independence model, in which only covariates correlate."""
    covariance, covariates = np.diag(sample.sd**2), np.s_[:covariate_count, :covariate_count]
    # A variance below the known one is raised to it, which keeps the matrix positive definite.
    covariance = known_covariance + np.maximum(covariance - known_covariance, 0) * np.eye(
        len(covariance)
    )
    covariance[covariates] = sample.covariance[covariates]
    return compute_discrepancy(sample, Moments(sample.mean, covariance), person_count)


def average_moments(implied: Moments) -> Moments:
    """Average the draws of `implied`, with the covariance of least mean discrepancy.

    That is the harmonic mean. The arithmetic mean exceeds the ML estimate in a small sample.
    """
    precision = np.linalg.inv(implied.covariance).mean(axis=0)
    return Moments(implied.mean.mean(axis=0), np.linalg.inv(precision))


def compute_srmr(
    sample: Moments, implied: Moments, pair_mask: NDArray[np.bool_], has_means: bool
) -> float:
    """Compute the root mean square of the residual moments, in units of the sample's SDs."""
    residuals = (sample.covariance - implied.covariance) / np.outer(sample.sd, sample.sd)
    means = (sample.mean - implied.mean) / sample.sd if has_means else np.empty(0)
    return float(np.sqrt(np.mean(np.concatenate([residuals[np.tril(pair_mask)], means]) ** 2)))


@limit_blas_threads()
def build_fit_index_table(
    groups: Sequence[MomentComparison], df: int, *, has_means: bool, prob: float
) -> pd.DataFrame:
    """Summarize the fit indices of a model of `groups` that has `df` degrees of freedom.

    `has_means` is whether the SRMR includes the means. The table's ``attrs`` hold ``df``.
    """
    count = min(len(x.replicated.mean) for x in groups)
    observed = np.sum([compute_discrepancy(x.sample, x.implied, x.person_count) for x in groups], 0)
    replicated = np.ma.masked_invalid(
        [
            compute_discrepancy(x.replicated[:count], x.implied[:count], x.person_count)
            for x in groups
        ]
    )
    # A replicate is singular if an item is constant in it. The data are not, so it is left out.
    means = replicated.mean(axis=1).filled(np.nan)
    expected = means.sum()
    totals = np.where(replicated.mask, means[:, None], replicated.data).sum(axis=0)
    noncentrality, sizes = np.maximum(observed - expected, 0), [x.person_count for x in groups]

    baseline_df = sum(x.pair_count for x in groups)
    moment_count = baseline_df + 2 * sum(len(x.sample.mean) - x.covariate_count for x in groups)
    baseline = -baseline_df * expected / moment_count + sum(
        compute_baseline_discrepancy(
            x.sample, x.person_count, x.covariate_count, x.known_covariance
        )
        for x in groups
    )

    # Without degrees of freedom or a baseline misfit, the ratios are undefined.
    misfit = noncentrality / df if df > 0 else np.full_like(noncentrality, np.nan)
    baseline = baseline if baseline > 0 and df > 0 else np.nan
    indices = [
        np.sqrt(len(groups) * misfit / sum(sizes)),
        1 - noncentrality / np.maximum(baseline, noncentrality),
        1 - misfit * baseline_df / baseline,
    ]
    table = summarize_draws(np.transpose(indices), prob).reindex(range(len(FIT_INDEX_NAMES)))
    table.index = pd.Index(FIT_INDEX_NAMES, name="index")
    srmrs = [
        compute_srmr(x.sample, average_moments(x.implied), x.pair_mask, has_means) for x in groups
    ]
    table.loc["srmr", "estimate"] = np.average(srmrs, weights=sizes)
    table.loc["ppp", "estimate"] = np.heaviside(totals - observed[:count], 1).mean()
    table.attrs["df"] = df
    return table
