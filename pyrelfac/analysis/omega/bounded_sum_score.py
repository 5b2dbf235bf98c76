"""Variances of a sum of ordinal or censored items: Green and Yang's omega, conditional on σ.

With T = E[sum | η, σ], the true-score variance is Var(T) and the error variance is E Var(sum | η,
σ). If one factor defines the true score, Var(T) counts that factor's own loadings alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pyrelfac.analysis.omega.interpolation import GRID_LIMIT, NODES, interpolate_nodes
from pyrelfac.analysis.omega.sum_score import ObservedMask, SumScore
from pyrelfac.common.arrays import Floats, iterate_draw_blocks
from pyrelfac.common.linalg import dot
from pyrelfac.families.item_scores import (
    HERMITE_TERM_COUNT,
    ItemScore,
    compute_powers,
)
from pyrelfac.families.mixtures import NormalMixture

_MIN_VARIANCE = 1e-30


@dataclass(frozen=True, eq=False)
class BoundedSumScore(SumScore):
    """Σ_j weight_j score_j(y_j). `target` holds each y_j's own loading on the target factor."""

    # Cutpoints are relative to the item's intercept.
    scores: tuple[ItemScore, ...]
    # The distribution of each item's standardized error.
    mixtures: tuple[NormalMixture, ...]
    # (draw, item, covariate).
    slope: Floats

    def compute_variances(
        self, draw_slice: slice, rel: Floats, observed_mask: ObservedMask
    ) -> tuple[Floats, Floats]:
        """Compute the true-score and error variance, each broadcastable to (draw, person)."""
        if observed_mask is None and not self.reliabilities:
            true, error = self._variances_at_nodes[:, draw_slice]
        elif observed_mask is None and len(self.reliabilities) == 1:
            true, error = self._decode_variances(self.compute_log_variances(draw_slice, rel, None))
        else:
            shift = self._compute_log_sd_shift(draw_slice, rel).clip(-GRID_LIMIT, GRID_LIMIT)
            moments = np.empty((HERMITE_TERM_COUNT + 1, *shift.shape), np.float32)
            for j, table in enumerate(self._item_moments_at_nodes):
                moments[:, :, j] = interpolate_nodes(table[:, draw_slice], shift[:, j])
            true, error = self._sum_item_moments(
                draw_slice, moments, shift, self._mask_weights(observed_mask)
            )
        return true, error

    def compute_log_variances(
        self, draw_slice: slice, rel: Floats, observed_mask: ObservedMask
    ) -> Floats:
        """Apply `_encode_variances` to `compute_variances`."""
        if observed_mask is None and len(self.reliabilities) == 1:
            shift = self._max_rel_loading[draw_slice] * rel[:, :, self.reliabilities[0]]
            return interpolate_nodes(self._log_variances_at_nodes[:, draw_slice], shift)
        true, error = self.compute_variances(draw_slice, rel, observed_mask)
        # NaN marks a person without responses.
        return np.where(true + error > 0, self._encode_variances(true, error), np.nan)

    def _encode_variances(self, true: Floats, error: Floats) -> Floats:
        """Stack the logs of `true` and `error`, for interpolation.

        Omega2's `error` can be negative under a negative cross-loading, so the total replaces it.
        """
        second = true + error if self.other_factors_are_error else error
        return np.log(np.maximum(np.broadcast_arrays(true, second), _MIN_VARIANCE))

    def _decode_variances(self, logs: Floats) -> tuple[Floats, Floats]:
        """Invert `_encode_variances`, overwriting `logs`."""
        true, second = np.exp(logs.clip(-80, 80, out=logs), out=logs)
        return true, second - true if self.other_factors_are_error else second

    @cached_property
    def _max_rel_loading(self) -> Floats:
        """The largest absolute reliability loading, with shape (draw, 1)."""
        return np.maximum(np.abs(self.rel_loading).max(axis=(1, 2)), 1e-12)[:, None]

    @cached_property
    def _variances_at_nodes(self) -> Floats:
        """The full scale's true-score and error variance at `NODES` of its reliability factor."""
        nodes = NODES if self.reliabilities else np.zeros(1, np.float32)
        slopes = self.rel_loading.sum(axis=2) / (self._max_rel_loading if self.reliabilities else 1)
        table = np.empty((2, len(slopes), len(nodes)), np.float32)
        for draw_slice in iterate_draw_blocks(
            len(slopes), len(self.weight) * max(len(nodes), len(self.weight))
        ):
            shift = slopes[draw_slice, :, None] * nodes
            moments = [
                self._compute_item_moments(j, draw_slice, shift[:, j])
                for j in range(len(self.weight))
            ]
            table[:, draw_slice] = self._sum_item_moments(
                draw_slice, np.stack(moments, 2), shift, self._mask_weights(None)
            )
        return table

    @cached_property
    def _log_variances_at_nodes(self) -> Floats:
        return self._encode_variances(*self._variances_at_nodes)

    @cached_property
    def _item_moments_at_nodes(self) -> list[Floats]:
        return [self._compute_item_moments(j, slice(None), NODES) for j in range(len(self.weight))]

    @cached_property
    def _common_sd(self) -> Floats:
        """The SD of Λ η, with shape (draw, item)."""
        variance = ((self.loading @ self.factor_correlation) * self.loading).sum(axis=2)
        return np.sqrt(np.maximum(variance, 1e-12))

    def _get_item_score(self, item: int, draw_slice: slice) -> ItemScore:
        return replace(self.scores[item], cutpoints=self.scores[item].cutpoints[:, draw_slice])

    def _select_scores(self, draw_slice: slice) -> tuple[ItemScore, ...]:
        return tuple(self._get_item_score(j, draw_slice) for j in range(len(self.scores)))

    def _select_person_scores(self, draw_slice: slice, rel: Floats) -> tuple[ItemScore, ...]:
        """Return the items' scores for the people in `rel`."""
        return self._select_scores(draw_slice)

    def _iterate_components(
        self, item: int, draw_slice: slice, error_sd: Floats
    ) -> Iterator[tuple[np.floating, Floats, Floats]]:
        """Yield the weight, the mean and the SD of each normal component of the item's error."""
        mixture = self.mixtures[item]
        for weight, mean, sd in zip(mixture.weights, mixture.means, mixture.sds, strict=True):
            yield weight, error_sd * mean[draw_slice], error_sd * sd[draw_slice]

    def _compute_item_moments(self, item: int, draw_slice: slice, shift: Floats) -> Floats:
        """Stack the Hermite coefficients of the item's true score and its log error variance."""
        common_sd, score = (
            self._common_sd[draw_slice, item, None],
            self._get_item_score(item, draw_slice),
        )
        error_sd = np.exp(np.clip(self.log_sd[draw_slice, item, None] + shift, -15, 15))
        weights, components, error = [], [], np.zeros((), np.float32)
        for weight, mean, own_sd in self._iterate_components(item, draw_slice, error_sd):
            sd, shifted = (
                np.hypot(common_sd, own_sd),
                replace(score, cutpoints=score.cutpoints - mean),
            )
            hermite = shifted.compute_hermite_coefficients(0.0, sd)
            within = shifted.compute_error_variance(sd, np.minimum((own_sd / sd) ** 2, 1), hermite)
            moments = np.zeros((HERMITE_TERM_COUNT + 1, *sd.shape), np.float32)
            np.multiply(hermite, compute_powers(common_sd / sd), out=moments[:-1])
            if len(self.mixtures[item].weights) > 1:
                moments[-1] = score.compute_mean(mean, sd)
            weights.append(weight)
            components.append(moments)
            error = error + weight * within
        moments, between = _mix_components(weights, components)
        moments[-1] = np.log(np.maximum(error + between.sum(axis=0), _MIN_VARIANCE))
        return moments

    def _sum_item_moments(
        self, draw_slice: slice, moments: Floats, shift: Floats, weight: Floats
    ) -> tuple[Floats, Floats]:
        """Sum `moments`, with shape (moment, draw, item, person), over the items."""
        terms = moments[:-1] * weight
        error = (np.exp(moments[-1]) * weight**2).sum(axis=1)
        if self.residual_pairs:
            error = error + self._compute_error_covariance(
                draw_slice, self._compute_error_sd(draw_slice, shift), weight
            )
        if self.target is None:
            return self._compute_true_variance(draw_slice, terms), error
        # A negative cross-loading can put the ratio beyond ±1, where the series would diverge. The
        # linear term, which is the limit for many categories, stays exact.
        ratio = self.target[draw_slice] / self._common_sd[draw_slice]
        powers = compute_powers(ratio.clip(-1, 1)) * np.maximum(np.abs(ratio), 1)
        true = ((powers[:, :, None] @ terms)[:, :, 0] ** 2).sum(axis=0)
        if self.other_factors_are_error:
            error = error + (self._compute_true_variance(draw_slice, terms) - true)
        return true, error

    def _compute_common_correlation(self, draw_slice: slice) -> Floats:
        unit_loading = self.loading[draw_slice] / self._common_sd[draw_slice, :, None]
        return unit_loading @ self.factor_correlation[draw_slice] @ unit_loading.mT

    def _compute_true_variance(self, draw_slice: slice, terms: Floats) -> Floats:
        return np.einsum(
            "ndjp,ndjp->dp",
            terms,
            compute_powers(self._compute_common_correlation(draw_slice)) @ terms,
        )

    def _compute_error_covariance(
        self, draw_slice: slice, error_sd: Floats, weight: Floats
    ) -> Floats:
        """Compute the residual correlations' share of the error variance, as if for normals."""
        common_sd, common = (
            self._common_sd[draw_slice, :, None],
            self._compute_common_correlation(draw_slice),
        )
        total = np.zeros((), np.float32)
        for j, k, correlation in self.residual_pairs:
            sd_j, sd_k = (np.hypot(common_sd[:, i], error_sd[:, i]) for i in (j, k))
            common_part = (
                common[:, j, k, None] * (common_sd[:, j] / sd_j) * (common_sd[:, k] / sd_k)
            )
            error_part = correlation[draw_slice] * (error_sd[:, j] / sd_j) * (error_sd[:, k] / sd_k)
            terms = self._get_item_score(j, draw_slice).compute_hermite_coefficients(
                0.0, sd_j
            ) * self._get_item_score(k, draw_slice).compute_hermite_coefficients(0.0, sd_k)
            terms *= compute_powers(common_part + error_part) - compute_powers(common_part)
            total = total + 2 * weight[j] * weight[k] * terms.sum(axis=0)
        return total

    def _compute_conditional_error(
        self, draw_slice: slice, rel: Floats, factors: Floats, covariates: Floats, weight: Floats
    ) -> Floats:
        sd = self._compute_error_sd(draw_slice, self._compute_log_sd_shift(draw_slice, rel))
        mean = self.loading[draw_slice] @ factors.mT
        if self.slope.any():
            mean += self.slope[draw_slice] @ covariates.mT
        total, scores = np.zeros((), np.float32), self._select_person_scores(draw_slice, rel)
        for j, score in enumerate(scores):
            weights, means = self.mixtures[j].weights.tolist(), []
            for share, shift, own_sd in self._iterate_components(j, draw_slice, sd[:, j]):
                variance = score.compute_variance(mean[:, j] + shift, own_sd)
                total = total + weight[j] ** 2 * share * variance
                if len(weights) > 1:
                    means.append(score.compute_mean(mean[:, j] + shift, own_sd))
            if means:
                total = total + weight[j] ** 2 * _mix_components(weights, means)[1]
        for j, k, correlation in self.residual_pairs:
            first, second = (
                scores[i].compute_hermite_coefficients(mean[:, i], sd[:, i]) for i in (j, k)
            )
            covariance = (first * second * compute_powers(correlation[draw_slice])).sum(axis=0)
            total = total + 2 * weight[j] * weight[k] * covariance
        return total


def _mix_components(weights: Sequence[Any], values: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Compute the mean and the variance of `values` over a mixture's components."""
    if len(values) == 1:
        return values[0], np.zeros_like(values[0][:1])
    mean = dot(weights, values)
    return mean, dot(weights, [np.square(value - mean) for value in values])
