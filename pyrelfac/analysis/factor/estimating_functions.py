"""Each person's contribution to the normal-theory score of a group's parameters.

A person's residual moments are those of the standardized latent responses: means, covariances and
thresholds. An ordinal item's location and scale are nuisance parameters, which connect its
thresholds to the other moments. The residuals are about simulated moments, so their mean is 0 under
the fitted model, whatever its errors. The normal approximations only cost power.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri
from scipy.stats import norm

from pyrelfac.analysis.factor.path_model import Entry, PathModel
from pyrelfac.analysis.factor.score_moments import (
    count_responses,
    generate_variables,
    get_variables,
    select_draws,
)
from pyrelfac.analysis.sample_moments import compute_moments, concatenate_moments
from pyrelfac.common.arrays import Array, iterate_draw_blocks
from pyrelfac.models.draws import Draws

# The implied moments take one replicate at each of these draws, which adds 1 / count to an index's
# variance. The count gives the budget of simulated responses, within the limits.
_DRAW_COUNT_LIMITS, _RESPONSE_BUDGET = (100, 2000), 6_000_000
# The number of simulated people for the variance of the scores, over all groups and in each.
_PERSON_COUNT, _MIN_PERSON_COUNT = 12_000, 2000
# Bounds the weight of a category that is rare, or that a group never uses.
_MIN_PROBABILITY, _THRESHOLD_RIDGE = 1e-4, 0.01


class EstimatingFunctions:
    """The scores of `entries` in one group, and then those of its nuisance parameters."""

    def __init__(
        self, draws: Draws, model: PathModel, entries: Sequence[Entry], rng: np.random.Generator
    ) -> None:
        self._draws, self._rng, self._model = draws, rng, model
        self.values, size = get_variables(draws.spec), len(model.observed)
        items = dict(zip(map(model.observed.index, model.items), draws.spec.items, strict=True))
        self._ordinal = [j for j, item in items.items() if item.values]
        # For each threshold: its variable, the score below it and the increment of the score.
        self._owners = np.array([j for j in self._ordinal for _ in items[j].values[1:]], int)
        self._limits = np.array([x for j in self._ordinal for x in items[j].values[:-1]])
        increments = [x for j in self._ordinal for x in np.diff(items[j].values)]
        self._simulate_implied_moments()
        self._z = ndtri(self._probabilities)
        # The correlation of each score with its latent response.
        self._attenuation = np.ones(size)
        covariances = np.bincount(self._owners, increments * norm.pdf(self._z), size)
        self._attenuation[self._ordinal] = (covariances / self._sd)[self._ordinal]
        self._build_derivatives(entries)

    def _simulate_implied_moments(self) -> None:
        size, rows = count_responses(self._draws.spec.pooled), np.arange(self.values.shape[1])
        count = int(np.clip(_RESPONSE_BUDGET // size, *_DRAW_COUNT_LIMITS))
        indices, parts, shares = select_draws(self._draws, count, self._rng), [], []
        for block in generate_variables(self._draws, indices, rows, self._rng):
            parts.append(compute_moments(block))
            shares.append((block[:, self._owners] <= self._limits[:, None]).mean(axis=2))
        samples = concatenate_moments(parts)
        covariance = samples.covariance.mean(axis=0) + np.cov(samples.mean.T, ddof=0)
        self._mean, self._sd = samples.mean.mean(axis=0), np.sqrt(np.diag(covariance))
        self._correlation = covariance / np.outer(self._sd, self._sd)
        self._probabilities = np.clip(
            np.concatenate(shares).mean(axis=0), _MIN_PROBABILITY, 1 - _MIN_PROBABILITY
        )

    def _build_derivatives(self, entries: Sequence[Entry]) -> None:
        """Set `derivatives` of the moments, as (parameter, moment), and their `weighted` form."""
        model, observed = self._model, self._model.observed
        sd, size = model.sd[observed], len(observed)
        correlation = model.covariance[np.ix_(observed, observed)] / np.outer(sd, sd)
        cuts = sorted(
            (x for x in model.entries if x.matrix == "threshold"), key=lambda x: (x.row, x.column)
        )
        z = np.array([(x.value - model.mean[x.row]) / model.sd[x.row] for x in cuts])
        rows = []
        for x in entries:
            (u, v, c), thresholds = model.differentiate(x), np.zeros(len(cuts))
            if x.matrix == "threshold":
                thresholds[cuts.index(x)] = 1 / model.sd[x.row]
            rows.append((u[observed] / sd, v[observed] / sd, c, thresholds))
        for j in self._ordinal:
            unit, is_own = np.eye(size)[j], 1.0 * (self._owners == j)
            rows += [(unit, 0 * unit, 1.0, is_own), (unit, correlation[j], 0.0, z * is_own)]
        left, right, shifts, thresholds = map(np.array, zip(*rows, strict=True))

        def flatten(u: Array, v: Array, thresholds: Array, diagonal_weight: float) -> Array:
            i, j = np.tril_indices(size)
            products = (u[:, i] * v[:, j] + u[:, j] * v[:, i]) * np.where(
                i == j, diagonal_weight, 1
            )
            return np.hstack([shifts[:, None] * u, products, thresholds])

        precision = np.linalg.inv(correlation)
        self.derivatives = flatten(left, right, thresholds, 1.0)
        self.weighted = flatten(
            left @ precision, right @ precision, thresholds @ self._compute_threshold_weights(), 0.5
        )

    def _compute_threshold_weights(self) -> Array:
        """Invert the sampling covariance of thresholds, given the latent mean and variance."""
        weights = [np.zeros((0, 0))]
        for j in self._ordinal:
            p, z = self._probabilities[self._owners == j], self._z[self._owners == j]
            total = (np.minimum.outer(p, p) - np.outer(p, p)) / np.outer(norm.pdf(z), norm.pdf(z))
            unexplained = total - 1 - np.outer(z, z) / 2
            weights.append(np.linalg.inv(unexplained + _THRESHOLD_RIDGE * np.eye(len(z))))
        return np.asarray(block_diag(*weights))

    def simulate_people(self) -> tuple[Array, Array]:
        """Simulate people as (variable, person): complete, and with the data's missing values."""
        size, group_count = self.values.shape[1], len(self._draws.spec.pooled.block_specs)
        count = max(_PERSON_COUNT // group_count, _MIN_PERSON_COUNT)
        rows = self._rng.permutation(size)[:count]
        indices = select_draws(self._draws, -(-count // size), self._rng)
        complete = np.concatenate(list(generate_variables(self._draws, indices, rows, self._rng)))
        masked = np.where(np.isnan(self.values[:, rows]), np.nan, complete)
        return np.hstack(list(complete)), np.hstack(list(masked))

    def iterate_scores(self, values: Array) -> Iterator[Array]:
        """Yield the scores of `values` (variable, person), in (person, parameter) blocks."""
        # Blocks of hundreds of people keep the matrix product efficient.
        for block in iterate_draw_blocks(values.shape[1], min(len(values) ** 2, 500)):
            yield self._compute_residuals(values[:, block].T) @ self.weighted.T

    def _compute_residuals(self, values: Array) -> Array:
        """Compute the residual moments of `values` (person, variable), given what is observed."""
        is_missing, correlation = np.isnan(values), self._correlation
        size, owners = len(correlation), self._owners
        r = np.nan_to_num((values - self._mean) / self._sd)
        products = np.broadcast_to(-correlation, (len(r), size, size)).copy()
        if (incomplete := is_missing.any(axis=1)).any():
            precision = np.linalg.inv(correlation)
            pairs = is_missing[incomplete, :, None] & is_missing[incomplete, None]
            conditional = np.linalg.inv(np.where(pairs, precision, np.eye(size))) * pairs
            r[incomplete] -= np.matvec(conditional, r[incomplete] @ precision)
            products[incomplete] += conditional
        products += r[:, :, None] * r[:, None]

        is_ordinal = np.isin(np.arange(size), self._ordinal)
        log_sds = 0.5 * np.diagonal(products, axis1=1, axis2=2) * is_ordinal
        i, j = np.tril_indices(size)
        covariances = products[:, i, j] - correlation[i, j] * (log_sds[:, i] + log_sds[:, j])
        a = self._attenuation
        thresholds = np.where(
            is_missing[:, owners],
            -(r / a)[:, owners] - self._z * (log_sds / a**2)[:, owners],
            ((values[:, owners] <= self._limits) - self._probabilities) / norm.pdf(self._z),
        )
        return np.hstack([r * ~is_ordinal, covariances / (a[i] * a[j]), thresholds])
