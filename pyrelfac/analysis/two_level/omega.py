"""Omega in a two-level model: within each cluster and row, between clusters, and overall."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyrelfac.analysis.factor.moments import ImpliedMoments
from pyrelfac.analysis.omega.draws import get_observed_mask
from pyrelfac.analysis.omega.scales import MeasurementModel, Scale, get_scales, get_thinning_slice
from pyrelfac.analysis.omega.sum_score import limit_blas_threads
from pyrelfac.common.arrays import Array, Floats, Index, stack_chains
from pyrelfac.common.linalg import Vector, dot
from pyrelfac.common.ops import Value, take
from pyrelfac.families.response_types import ContinuousResponse
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.models.factor.definition import compute_cluster_values

# The number of draws is within these limits, and otherwise follows from a budget of draws × rows
# or, for ordinal and censored items, of draws × clusters.
_DRAW_COUNT_LIMITS, _ROW_BUDGET, _BOUNDED_CLUSTER_BUDGET = (100, 1000), 10_000_000, 20_000
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


@dataclass(frozen=True, eq=False)
class LevelVariances:
    """The parts of a sum score's variance, each (draw,), without any that its `kind` excludes."""

    true_between: Array
    between: Array
    true_total: Array
    total: Array

    def compute_between_omega(self, within_variance: Floats, size: Value) -> Floats:
        """Compute the reliability of a mean of `size` rows, as (draw, cluster)."""
        return self.true_between[:, None] / (self.between[:, None] + within_variance / size)


class TwoLevelOmega:
    """Computes omega from the `draws` of a two-level model, at a subset of them."""

    def __init__(self, draws: Draws) -> None:
        within, between = split_blocks(draws)
        self._rows, count = within.spec.people, _ROW_BUDGET // len(within.spec.people)
        if not all(item.response_type.is_exact for item in within.spec.items):
            count = min(count, _BOUNDED_CLUSTER_BUDGET // len(between.spec.people))
        self._slice = get_thinning_slice(draws, int(np.clip(count, *_DRAW_COUNT_LIMITS)))
        self._within, self._between = (ImpliedMoments(x, self._slice) for x in (within, between))
        self._base = MeasurementModel(within, self._slice)
        assert self._rows.clusters is not None
        self._clusters, self.sizes = self._rows.clusters, np.bincount(self._rows.clusters)
        self._cache: dict[tuple[str, str, str], Floats] = {}

    def _select(self, draws: Draws, name: str) -> Vector:
        return list(np.unstack(stack_chains(draws.arrays[name])[self._slice], axis=-1))

    @cached_property
    def cluster_values(self) -> tuple[Vector, Vector, Vector]:
        """The items' intercepts, the means of r and the factors' SDs, as (draw, cluster)."""
        draws, equations = self._between.draws, self._between.equations
        scores, covariates = self._select(draws, "score"), list(draws.spec.people.covariates.T)
        items = range(len(draws.spec.items))
        means = [equations.predict_item_mean(j, scores, covariates) for j in items]
        effects = self._select(draws, "item_effect")
        return compute_cluster_values(self._base.spec, equations, scores, means, effects)

    def _condition(self, intercepts: Vector, sds: Vector) -> tuple[MeasurementModel, Floats]:
        """Return the model of one cluster with its factors standardized, and their SDs."""
        model, base = copy(self._base), self._base.equations
        equations = model.equations = base.condition_on_clusters(intercepts, [], sds)
        count = len(base.spec.factors)
        own, typical = (
            model.stack_matrix(x.compute_conditional_covariance())[:, :count, :count]
            for x in (equations, base)
        )
        covariance = self._base.factor_correlation + own - typical
        sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        equations.loading = [
            [dot([x], [sd[:, f, None]]) for f, x in enumerate(row)] for row in base.loading
        ]
        model.factor_correlation = covariance / (sd[:, :, None] * sd[:, None])
        return model, sd

    def _iterate_clusters(self) -> Iterator[tuple[Index, MeasurementModel, Floats]]:
        """Yield each cluster's rows, and its results of `_condition`."""
        intercepts, _, sds = self.cluster_values
        order = np.argsort(self._clusters, kind="stable")
        for k, rows in enumerate(np.split(order, np.cumsum(self.sizes)[:-1])):
            own = ([take(x, np.array([k])) for x in values] for values in (intercepts, sds))
            yield rows, *self._condition(*own)

    @cached_property
    def _systematic_rels(self) -> Floats:
        """Each row's r less its own u, as (draw, row, reliability factor)."""
        equations, rows = self._base.equations, self._rows
        scores = self._select(self._base.draws, "score")
        effects = [
            take(x, codes) for x, codes in zip(equations.group_effects, rows.groups.T, strict=True)
        ]
        rels = np.empty_like(self._base.rel_score)
        for k, means in enumerate(self.cluster_values[1]):
            offsets = equations.predict_rel_from_covariates(k, list(rows.covariates.T), effects)
            rels[:, :, k] = (
                means[:, self._clusters] + offsets + equations.predict_rel_from_factors(k, scores)
            )
        return rels

    @limit_blas_threads()
    def compute_cluster_variances(self, subscale: Scale, kind: str, scale: str) -> Floats:
        """Compute the true and the error variance, averaged over u, as (2, draw, cluster)."""
        if (key := (subscale.name, kind, scale)) not in self._cache:
            variances = np.empty((2, self._base.draw_count, len(self.sizes)))
            for k, (rows, model, _) in enumerate(self._iterate_clusters()):
                sum_score = model.build_sum_score(subscale, kind, scale)
                rels = self._systematic_rels[:, rows]
                spread = np.sqrt(1 + rels.var(axis=1, keepdims=True))
                offsets = spread * _NODES[:, None].astype(np.float32)
                nodes = rels.mean(axis=1, keepdims=True) + offsets
                parts = sum_score.compute_variances(slice(None), nodes, None)
                for part, values in enumerate(parts):
                    weights = _WEIGHTS / _WEIGHTS.sum() if values.shape[1] > 1 else np.ones(1)
                    variances[part, :, k] = values @ weights * sum_score.unit**2
            self._cache[key] = variances
        return self._cache[key]

    def compute_cluster_omegas(self, subscale: Scale, kind: str, scale: str) -> Floats:
        """Compute each cluster's within omega, as (draw, cluster)."""
        true, error = self.compute_cluster_variances(subscale, kind, scale)
        return true / (true + error)

    def compute_row_omegas(self, subscale: Scale, kind: str, scale: str) -> Floats:
        """Compute each row's omega, for the items that were answered, as (draw, row)."""
        omegas = np.empty(self._base.rel_score.shape[:2], np.float32)
        mask = get_observed_mask(self._rows, subscale)
        for rows, model, _ in self._iterate_clusters():
            sum_score = model.build_sum_score(subscale, kind, scale)
            omegas[:, rows] = sum_score.omega(model.rel_score[:, rows], mask[:, rows])
        return omegas

    def compute_row_standard_errors(self, subscale: Scale) -> Floats:
        """Compute the standard error of each row's sum score, as (draw, row)."""
        errors = np.empty(self._base.rel_score.shape[:2], np.float32)
        mask = get_observed_mask(self._rows, subscale)
        scores = stack_chains(self._base.draws.score)[self._slice]
        covariates = self._rows.covariates.astype(np.float32)
        for rows, model, sd in self._iterate_clusters():
            errors[:, rows] = model.build_sum_score(subscale, "omega1").compute_standard_error(
                model.rel_score[:, rows],
                scores[:, rows] / sd[:, None],
                covariates[None, rows],
                mask[:, rows],
            )
        return errors

    def find_within_scale(self, subscale: Scale) -> Scale | None:
        """Find the within-level counterpart of a between-level scale: by name, or by its items."""
        scales = get_scales(self._base.spec, "total" if subscale.factor is None else "omega1")
        matches = [x for x in scales if x.name == subscale.name]
        return next(iter(matches or [x for x in scales if x.items == subscale.items]), None)

    @limit_blas_threads()
    def compute_level_variances(self, subscale: Scale, kind: str, scale: str) -> LevelVariances:
        """Divide the variance of the sum of a between-level scale's items.

        For ordinal and censored items, each latent response is taken as normal over all rows.
        """
        items, counterpart = subscale.items, self.find_within_scale(subscale)
        sds = [
            np.sqrt(np.mean(np.square(np.atleast_2d(x)), axis=1, keepdims=True))
            for x in self.cluster_values[2]
        ]
        pooled = self._condition(self._between.equations.intercept, sds)[0]
        true_b, common_b, error_b = _compute_covariances(self._between, self._between, subscale)
        own = Scale("", counterpart.factor if counterpart else None, items)
        true_w, common_w, error_w = _compute_covariances(pooled, self._within, own)
        total = common_b + error_b + common_w + error_w
        sd = np.sqrt(np.diagonal(total, axis1=1, axis2=2))
        coefficients, remainder = [], np.zeros(len(sd))
        for column, j in enumerate(items):
            item, equations = pooled.spec.items[j], pooled.equations
            response_type = item.response_type if scale == "observed" else ContinuousResponse(0, 1)
            thresholds = pooled.stack_matrix([equations.thresholds[j]]).transpose(2, 0, 1)
            score = response_type.build_score(
                thresholds, pooled.stack_matrix([[equations.intercept[j]]])[:, 0]
            )
            hermite = score.compute_hermite_coefficients(0.0, sd[:, column, None])[..., 0]
            variance = score.compute_variance(0.0, sd[:, column, None])[:, 0]
            # The series converges slowly at a correlation of 1, where the variance is known.
            remainder = remainder + item.scale**2 * (variance - np.sum(hermite**2, axis=0))
            coefficients.append(item.key * item.scale * hermite)
        weights = np.stack(coefficients, axis=-1)

        def compute_variance(covariance: Array) -> Array:
            """Compute Var(E[sum | a part of the latent responses]), by Mehler's formula."""
            correlation = covariance / (sd[:, :, None] * sd[:, None])
            powers = np.array([correlation**n for n in range(1, len(weights) + 1)])
            return np.einsum("ndj,ndjk,ndk->d", weights, powers, weights)

        true_between, true_total = compute_variance(true_b), compute_variance(true_b + true_w)
        # Omega1 leaves out the variance of other factors.
        others = [
            compute_variance(common_b) - true_between,
            compute_variance(common_b + common_w) - true_total,
        ]
        between, whole = compute_variance(common_b + error_b), compute_variance(total) + remainder
        if kind == "omega1":
            between, whole = between - others[0], whole - others[1]
        return LevelVariances(true_between, between, true_total, whole)


def _compute_covariances(
    model: MeasurementModel, moments: ImpliedMoments, subscale: Scale
) -> list[Array]:
    """Compute the covariances of one level's true parts, common parts and errors."""
    sum_score, items = model.build_sum_score(subscale, "omega1", "latent"), list(subscale.items)
    common = sum_score.loading @ sum_score.factor_correlation @ sum_score.loading.mT
    target = sum_score.target
    error = moments.error_variance[:, :, None] * np.eye(len(model.spec.items))
    for (j, k), covariance in moments.error_covariance.items():
        error[:, j, k] = error[:, k, j] = covariance
    true = common if target is None else target[:, :, None] * target[:, None]
    return [true, common, error[:, items][:, :, items]]
