"""Fit indices and residual correlations of each level of a two-level model.

Each level is compared with the data while the other is saturated (Ryu & West, 2009). Within, the
replicates keep the fitted clusters. Between, the clusters are new, and the sampling error of their
means is that of the data's own within covariance.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.analysis.factor.arrays import get_observations
from pyrelfac.analysis.factor.score_moments import (
    MOMENT_KINDS,
    CommonRandomNumbers,
    find_free_parameters,
    select_covariates,
    select_draws,
)
from pyrelfac.analysis.fit_indices import MomentComparison, build_fit_index_table
from pyrelfac.analysis.omega.sum_score import limit_blas_threads
from pyrelfac.analysis.sample_moments import Moments
from pyrelfac.analysis.tables import concat_tables
from pyrelfac.analysis.two_level.sample_moments import LevelMomentEstimator, LevelMoments
from pyrelfac.backends.numpy.factor import generate_people, generate_rows_of_fitted_clusters
from pyrelfac.common.arrays import Array, Index, iterate_draw_blocks
from pyrelfac.models.draws import Draws
from pyrelfac.spec.factor.types import BETWEEN, WITHIN, FactorSpec

# The number of draws is within these limits, and otherwise gives this many simulated responses.
_DRAW_COUNT_LIMITS, _RESPONSE_BUDGET = (40, 400), 1_000_000
# The smallest number of clusters, or of rows, whose random numbers all draws share.
_MIN_COMMON_COUNT = 100
# A lower bound on the eigenvalues of a simulated covariance matrix, relative to its reference.
_MIN_EIGENVALUE = 0.01
_INTRACLASS_CORRELATION_LIMITS = (0.05, 0.95)

# Generates each variable of a level's replicates at some draws, as (draw, row) or (row,).
type Generate = Callable[[Index, np.random.Generator], list[Array]]


@dataclass(frozen=True, eq=False)
class LevelComparison:
    """One level's moments, and its observed minus implied correlations in the same order."""

    moments: MomentComparison
    residuals: Array

    def compute_srmr(self) -> float:
        """Compute the root mean square of the residual correlations, as lavaan does by level."""
        values = self.residuals[np.tril(self.moments.pair_mask)]
        return float(np.sqrt(pd.Series(values**2).mean()))


@limit_blas_threads()
def compare_levels(draws: Draws, seed: int) -> list[LevelComparison]:
    """Compare the data with the model, within and then between clusters."""
    rng, size = np.random.default_rng(seed), draws.spec.people.responses.size
    indices = select_draws(draws, int(np.clip(_RESPONSE_BUDGET // size, *_DRAW_COUNT_LIMITS)), rng)
    return [_compare_within(draws, indices, rng), _compare_between(draws, indices, rng)]


def _compare_within(draws: Draws, indices: Index, rng: np.random.Generator) -> LevelComparison:
    spec = draws.spec.block_specs[0]
    design = pd.DataFrame(spec.people.covariates)
    design -= design.groupby(spec.people.clusters).transform("mean")
    covariates = list(design.to_numpy().T[select_covariates(spec, design.to_numpy())])
    values = np.array([*covariates, *get_observations(spec).values.to_numpy().T])

    def generate(block: Index, rng: np.random.Generator) -> list[Array]:
        return [*covariates, *generate_rows_of_fitted_clusters(draws, block, rng)]

    estimators = _create_estimators(spec, values, slice(len(covariates), None))
    count, mask = (
        len(spec.people) - len(draws.spec.block_specs[1].people),
        estimators[0].within_mask,
    )
    replicated, average, common = _simulate(*estimators, generate, indices, count, rng)
    sample, expected = (
        estimators[0].fill(estimators[0].estimate(values), average).within,
        average.within,
    )
    moments = MomentComparison(
        _center(sample),
        _center(_align(common.within, expected)),
        _center(replicated.within),
        person_count=count,
        pair_mask=mask,
        covariate_count=len(covariates),
    )
    return LevelComparison(moments, _subtract_correlations(sample, expected, mask))


def _compare_between(draws: Draws, indices: Index, rng: np.random.Generator) -> LevelComparison:
    within, spec = draws.spec.block_specs
    clusters, rows = within.people.clusters, np.arange(len(within.people))
    covariates = list(spec.people.covariates[clusters].T[select_covariates(spec)])
    outcomes = [
        x.center + x.scale * spec.people.outcomes[clusters, f]
        for f, x in enumerate(spec.factors)
        if x.observed
    ]
    values = np.array([*covariates, *get_observations(within).values.to_numpy().T, *outcomes])

    def generate(block: Index, rng: np.random.Generator) -> list[Array]:
        new = generate_people(draws, block, rows, rng)
        return [*covariates, *new.responses, *(x[:, clusters] for x in new.outcomes.values())]

    items = slice(len(covariates), len(covariates) + len(spec.items))
    estimator, complete = _create_estimators(within, values, items)
    replicated, average, common = _simulate(
        estimator, complete, generate, indices, len(spec.people), rng
    )
    sample, expected = estimator.fill(estimator.estimate(values), average), average.between
    noise = estimator.noise_share * sample.within
    implied = Moments(
        common.mean - common.mean.mean(axis=0) + average.mean,
        _align(
            common.between + complete.noise_share * common.within.mean(axis=0), expected + noise
        ),
    )
    moments = MomentComparison(
        Moments(sample.mean, sample.between + noise),
        implied,
        Moments(replicated.mean, replicated.between + noise),
        person_count=len(spec.people),
        pair_mask=estimator.between_mask,
        covariate_count=len(covariates),
        known_covariance=noise,
    )
    # The unbiased estimate may have negative eigenvalues, and so correlations beyond 1.
    root = np.linalg.cholesky(implied.covariance.mean(axis=0))
    admissible = root @ _clip_eigenvalues(_whiten(sample.between, root), 0.0) @ root.T
    return LevelComparison(moments, _subtract_correlations(admissible, expected, moments.pair_mask))


def _create_estimators(
    spec: FactorSpec, values: Array, items: slice
) -> tuple[LevelMomentEstimator, LevelMomentEstimator]:
    """Create the estimators with and without the missing values of `values`.

    Their weights suit the mean intraclass correlation of the `items`.
    """
    assert spec.people.clusters is not None
    mask, clusters = ~np.isnan(values), spec.people.clusters
    first = LevelMomentEstimator(mask, clusters, 0.5).estimate(values)
    between, within = (np.diag(x)[items] for x in (first.between, first.within))
    share = float(np.clip(np.mean(between / (between + within)), *_INTRACLASS_CORRELATION_LIMITS))
    return LevelMomentEstimator(mask, clusters, share), LevelMomentEstimator(
        np.ones_like(mask), clusters, share
    )


def _simulate(
    estimator: LevelMomentEstimator,
    complete: LevelMomentEstimator,
    generate: Generate,
    indices: Index,
    unit_count: int,
    rng: np.random.Generator,
) -> tuple[LevelMoments, LevelMoments, LevelMoments]:
    """Simulate the moments at the draws `indices`.

    Returns
    -------
    replicated
        Of a replicate at each draw, with the data's missing values.
    average
        The mean over the draws, for `complete` data.
    common
        At each draw, for `complete` data from common random numbers.
    """

    def iterate_values(generator: np.random.Generator) -> Iterator[Array]:
        for block in iterate_draw_blocks(len(indices), 4 * estimator.row_count):
            if isinstance(generator, CommonRandomNumbers):
                generator.reset()
            yield np.stack(np.broadcast_arrays(*generate(indices[block], generator)), axis=1)

    pairs = [(estimator.estimate(x), complete.estimate(x)) for x in iterate_values(rng)]
    replicated, full = (_join(np.concatenate, x) for x in zip(*pairs, strict=True))
    repeats = [
        _join(np.concatenate, map(complete.estimate, iterate_values(CommonRandomNumbers(rng))))
        for _ in range(-(-_MIN_COMMON_COUNT // unit_count))
    ]
    average = full.average()
    return estimator.fill(replicated, average), average, _join(np.stack, repeats).average()


def _join(join: Callable[..., Array], parts: Iterable[LevelMoments]) -> LevelMoments:
    return LevelMoments(*map(join, zip(*(vars(x).values() for x in parts), strict=True)))


def _center(covariance: Array) -> Moments:
    return Moments(np.zeros(covariance.shape[:-1]), covariance)


def _whiten(covariance: Array, root: Array) -> Array:
    inverse = np.linalg.inv(root)
    return inverse @ covariance @ inverse.T


def _clip_eigenvalues(matrix: Array, minimum: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, minimum)[..., None, :]) @ vectors.mT


def _align(covariances: Array, expected: Array) -> Array:
    """Map each draw's matrix so that their mean is `expected`, keeping each positive definite."""
    sd = np.sqrt(np.abs(np.diag(expected)))[:, None]
    source, target = (
        sd * np.linalg.cholesky(_clip_eigenvalues(x / (sd * sd.T), _MIN_EIGENVALUE**2))
        for x in (covariances.mean(axis=0), expected)
    )
    return target @ _clip_eigenvalues(_whiten(covariances, source), _MIN_EIGENVALUE) @ target.T


@np.errstate(invalid="ignore", divide="ignore")
def _subtract_correlations(sample: Array, implied: Array, mask: NDArray[np.bool_]) -> Array:
    first, second = (x / np.outer(*[np.sqrt(np.diag(x))] * 2) for x in (sample, implied))
    return np.where(mask, np.where(np.eye(len(mask)), 0.0, first - second), np.nan)


def build_residual_tables(
    spec: FactorSpec, levels: Sequence[LevelComparison]
) -> list[pd.DataFrame]:
    """Select the items' residual correlations of each level."""
    names, starts = [item.name for item in spec.items], [x.moments.covariate_count for x in levels]
    return [
        pd.DataFrame(level.residuals[k:, k:][: len(names), : len(names)], names, names)
        for level, k in zip(levels, starts, strict=True)
    ]


def count_degrees_of_freedom(spec: FactorSpec, levels: Sequence[LevelComparison]) -> dict[str, int]:
    """Count each level's moments, less its free parameters. One that both share counts within.

    An item's thresholds set its score's mean, between, and its variance, within.
    """
    free, counts = find_free_parameters(spec), Counter[str | None]()
    for block in spec.block_specs:
        # A cluster's rel(f) and sd(f) are no part of the covariance structure.
        ignored = {*block.rel_names, *(block.factors[f].name for f in block.unmeasured_factors)}
        counts[block.block_name] = sum(
            p.kind in MOMENT_KINDS and p.block == block.block_name and not ignored & {p.lhs, p.rhs}
            for p in free
        )
    thresholds = Counter(p.row for p in free if p.kind == "threshold")
    counts[BETWEEN] += len(thresholds)
    counts[WITHIN] += sum(thresholds[j] > 1 or len(x.values) == 2 for j, x in enumerate(spec.items))
    dfs = {}
    for name, x in zip((WITHIN, BETWEEN), (level.moments for level in levels), strict=True):
        response_count = len(x.pair_mask) - x.covariate_count
        dfs[name] = max(x.pair_count + (1 + (name == BETWEEN)) * response_count - counts[name], 0)
    return dfs


def build_level_fit_indices(
    spec: FactorSpec, levels: Sequence[LevelComparison], prob: float
) -> pd.DataFrame:
    """Build the table by (level, index). ``attrs["df"]`` is a dict by level."""
    dfs, tables = count_degrees_of_freedom(spec, levels), {}
    for (name, df), level in zip(dfs.items(), levels, strict=True):
        with np.errstate(invalid="ignore"):
            tables[name] = build_fit_index_table([level.moments], df, has_means=False, prob=prob)
        tables[name].loc["srmr", "estimate"] = level.compute_srmr()
    table = concat_tables(tables, "level")
    table.attrs["df"] = dfs
    return table
