"""The sample, implied and replicated moments of item scores, and a model's degrees of freedom.

The variables of a group are its `select_covariates`, its items and its observed outcomes. Their
implied moments are simulated, so that one method serves every kind of item and error.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr

from pyrelfac.analysis.factor.arrays import get_observations
from pyrelfac.analysis.fit_indices import MomentComparison, average_moments, build_fit_index_table
from pyrelfac.analysis.omega.sum_score import limit_blas_threads
from pyrelfac.analysis.sample_moments import (
    MomentEstimator,
    Moments,
    compute_moments,
    concatenate_moments,
)
from pyrelfac.backends.numpy.factor import generate_people
from pyrelfac.common.arrays import Array, Index, iterate_draw_blocks, stack_chains
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.models.factor.constraints import find_free_rows
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.parameters import Parameter

# The number of draws is within these limits, and otherwise gives this many simulated responses.
_DRAW_COUNT_LIMITS, _RESPONSE_BUDGET = (40, 400), 1_000_000
# The same for the replicates that need EM, in units of `MomentEstimator.cost`.
_MIN_REPLICATE_COUNT, _EM_BUDGET = 20, 200_000
# The limits of the number of people whose random numbers all draws share.
_COMMON_PERSON_COUNT_LIMITS = (200, 2000)
# A rare category may be absent from those people, so a draw's variance has this lower bound,
# relative to the mean over the draws.
_MIN_VARIANCE_RATIO = 0.2
MOMENT_KINDS = (
    *("intercept", "outcome_mean", "factor_mean"),
    *("loading", "log_sd", "item_slope", "residual_correlation", "path", "factor_slope"),
    *("disturbance_sd", "outcome_sd", "correlation"),
)


def select_covariates(spec: FactorSpec, design: Array | None = None) -> list[int]:
    """Select a basis, within one group, of the covariates that predict a factor or an item."""
    used = sorted({p.column for _, p in spec.pooled.get_parameters("factor_slope", "item_slope")})
    if not used:
        return []
    design = (spec.people.covariates if design is None else design)[:, used]
    triangle, pivots = qr(design - design.mean(axis=0), mode="r", pivoting=True)
    return sorted(used[k] for k in pivots[: (np.abs(np.diag(triangle)) > 1e-6).sum()])


def get_variables(spec: FactorSpec) -> Array:
    """Return the data of one group as (variable, person), with NaN for missing responses."""
    covariates = spec.people.covariates[:, select_covariates(spec)]
    return np.hstack([covariates, get_observations(spec).values.to_numpy()]).T


def count_responses(spec: FactorSpec) -> int:
    """Count the cells of the items or, in a path model, of the outcomes."""
    return spec.people.responses.size or spec.people.outcomes.size


def select_draws(draws: Draws, count: int, rng: np.random.Generator) -> Index:
    """Select `count` evenly spaced stacked draws, in random order. They repeat if too few."""
    return rng.permutation(np.arange(count) * len(stack_chains(draws.parameter)) // count)


def generate_variables(
    draws: Draws, indices: Index, rows: Index, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield new people like `rows` at the draws `indices`, in (draw, variable, person) blocks."""
    covariates = draws.spec.people.covariates[rows][:, select_covariates(draws.spec)].T
    for block in iterate_draw_blocks(len(indices), 4 * len(rows)):
        responses = generate_people(draws, indices[block], rows, rng).responses
        yield np.stack(np.broadcast_arrays(*covariates, *responses), axis=1)


class CommonRandomNumbers(np.random.Generator):
    """Gives the same (variable, draw, person) normals for every draw, and for every block."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng.bit_generator)
        self._seed = int(rng.integers(2**32))
        self._call_count = 0

    def reset(self) -> None:
        self._call_count = 0

    def standard_normal(self, size: Any) -> Any:  # type: ignore[override]
        self._call_count += 1
        rng = np.random.default_rng([self._seed, self._call_count])
        return np.broadcast_to(rng.standard_normal((size[0], 1, size[2])), size)


def _simulate_implied_moments(draws: Draws, indices: Index, rng: np.random.Generator) -> Moments:
    """Simulate the implied moments at each of the draws `indices`.

    Independent samples give their average over the draws, and common random numbers give each
    draw's deviation from it. Both have a small error, with only one sample for each draw.
    """
    size = len(draws.spec.people)
    common_count = int(np.clip(size, *_COMMON_PERSON_COUNT_LIMITS))
    rows = np.tile(np.arange(size), -(-common_count // size))
    samples = concatenate_moments(
        [compute_moments(x) for x in generate_variables(draws, indices, rows, rng)]
    )
    common, parts = CommonRandomNumbers(rng), []
    if size > common_count and not draws.spec.covariates:
        rows = rng.choice(size, common_count, replace=False)
    for block in generate_variables(draws, indices, rows, common):
        parts.append(compute_moments(block))
        common.reset()
    own, target = concatenate_moments(parts), samples.covariance.mean(axis=0)
    shortfall = np.maximum(_MIN_VARIANCE_RATIO * np.diag(target) - own.sd**2, 0)
    covariance = own.covariance + shortfall[:, None] * np.eye(len(target))
    # A triangular map keeps each matrix positive definite, and the covariates' block exact.
    transform = np.linalg.cholesky(target) @ np.linalg.inv(np.linalg.cholesky(covariance.mean(0)))
    # A sample's covariance lacks that of its mean, which fixed covariates don't have.
    is_response = np.arange(len(target)) >= len(select_covariates(draws.spec))
    transform *= np.sqrt(len(rows) / (len(rows) - is_response))[:, None]
    mean = own.mean - own.mean.mean(axis=0) + samples.mean.mean(axis=0)
    return Moments(mean, transform @ covariance @ transform.T)


def _compare_block(draws: Draws, indices: Index, rng: np.random.Generator) -> MomentComparison:
    values, implied = get_variables(draws.spec), _simulate_implied_moments(draws, indices, rng)
    estimator, start = MomentEstimator(np.isnan(values)), average_moments(implied)
    cost = max(estimator.cost * len(draws.spec.pooled.block_specs), 1)
    indices = indices[: max(_EM_BUDGET // cost, _MIN_REPLICATE_COUNT)]
    replicates = generate_variables(draws, indices, np.arange(values.shape[1]), rng)
    is_observed = 1.0 - np.isnan(values)
    return MomentComparison(
        sample=estimator.estimate(values[None], start)[0],
        implied=implied,
        replicated=concatenate_moments([estimator.estimate(x, start) for x in replicates]),
        person_count=values.shape[1],
        pair_mask=is_observed @ is_observed.T > 1,
        covariate_count=len(select_covariates(draws.spec)),
    )


@limit_blas_threads()
def compare_moments(draws: Draws, seed: int) -> list[MomentComparison]:
    """Compute each group's moments, at the same draws."""
    rng, size = np.random.default_rng(seed), count_responses(draws.spec)
    indices = select_draws(draws, int(np.clip(_RESPONSE_BUDGET // size, *_DRAW_COUNT_LIMITS)), rng)
    return [_compare_block(block, indices, rng) for block in split_blocks(draws)]


def find_free_parameters(spec: FactorSpec) -> list[Parameter]:
    labels: set[str | None] = set()
    return [p for block in spec.block_specs for p in find_free_rows(block, labels).values()]


def count_degrees_of_freedom(spec: FactorSpec, groups: Sequence[MomentComparison]) -> int:
    """Count the moments, less the free parameters of the mean and covariance structure.

    An item's thresholds set only its score's mean and variance, so at most two of them count. A
    binary item's variance follows from its mean, so it is no further moment.
    """
    free, factor_count = find_free_parameters(spec), len(spec.factors)
    thresholds = Counter((p.block, p.row) for p in free if p.kind == "threshold")
    parameter_count = sum(min(count, 2) for count in thresholds.values()) + sum(
        p.kind in MOMENT_KINDS and not (p.kind == "correlation" and p.row >= factor_count)
        for p in free
    )
    binary_count = sum(len(item.values) == 2 for item in spec.items)
    moment_count = sum(
        x.pair_count + 2 * (len(x.sample.mean) - x.covariate_count) - binary_count for x in groups
    )
    return max(moment_count - parameter_count, 0)


def build_factor_fit_indices(
    spec: FactorSpec, groups: Sequence[MomentComparison], prob: float
) -> pd.DataFrame:
    """Build the table of `Fit.compute_fit_indices`."""
    # As in lavaan, the SRMR covers the means if there are groups or the text states an intercept.
    has_means = bool(spec.blocks) or any(row.op == "~1" for row in spec.parsed.rows)
    df = count_degrees_of_freedom(spec, groups)
    return build_fit_index_table(groups, df, has_means=has_means, prob=prob)
