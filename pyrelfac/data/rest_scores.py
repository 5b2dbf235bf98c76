"""Compute rest scores: for each response, the standardized score of the person's other responses.

`codes` has the shape (people, items), and holds each response's category from 0, or -1 if it is
missing. The results have the same shape, with NaN where a person has no other response.
"""

from collections.abc import Sequence

import numpy as np

from pyrelfac.common.arrays import Array, Index

_FOLD_COUNT = 4
# Added to each category's count, so that a rare category can't dominate the optimal scaling.
_PRIOR_COUNT = 2.0
# In SDs. Skewed items give outliers, for which a z test is invalid.
_MAX_REST_SCORE = 2.5
_EPSILON = 1e-9


def compute_rank_rest_scores(codes: Index) -> Array:
    """Score categories by their midranks. Each item's rest score is oriented by its key."""
    is_observed = codes >= 0
    counts = np.sum(codes[:, :, None] == np.arange(codes.max() + 1), axis=0)
    midranks = (np.cumsum(counts, axis=1) - counts / 2) / np.maximum(counts.sum(axis=1), 1)[:, None]
    scores = (midranks[np.arange(len(counts)), codes] - 0.5) * is_observed
    weights = np.linalg.eigh(scores.T @ scores * (1 - np.eye(codes.shape[1])))[1][:, -1]
    return _compute_rest_means(scores * weights, is_observed) * np.sign(weights)


def compute_optimal_rest_scores(codes: Index, groups: Sequence[Sequence[int]]) -> Array:
    """Score categories to maximize the items' covariances, regardless of their given order.

    Fitted scores correlate with the responses even in pure noise, so each person is scored with
    the solution of the other folds. Within each of `groups`, the items are oriented alike.
    """
    is_observed, folds = codes >= 0, np.arange(len(codes)) % _FOLD_COUNT
    indicators = codes[:, :, None] == np.arange(codes.max() + 1)
    counts = indicators.sum(axis=0)
    items, categories = np.nonzero(counts)
    shares = counts[items, categories] / counts.sum(axis=1)[items]
    norms = np.sqrt(counts[items, categories] + _PRIOR_COUNT)
    centered = (indicators[:, items, categories] - shares) * is_observed[:, items] / norms
    products = [x.T @ x for x in (centered[folds == f] for f in range(_FOLD_COUNT))]

    def fit_scores(product: Array) -> Array:
        scores = np.zeros(counts.shape)
        vector = np.linalg.eigh(product * (items[:, None] != items))[1][:, -1]
        scores[items, categories] = vector / norms
        return scores

    total = np.sum(products, axis=0)
    weighted_scores, profiles = fit_scores(total) * np.sqrt(counts), np.zeros(counts.shape)
    for group in map(list, groups):
        profile = np.linalg.svd(weighted_scores[group], full_matrices=False)[2][0]
        profiles[group] = profile / np.sqrt(counts[group].sum(axis=0) + _PRIOR_COUNT)
    response_scores, keys = np.zeros(codes.shape), np.zeros(codes.shape)
    for f, product in enumerate(products):
        scores = fit_scores(total - product)
        # An eigenvector's sign is arbitrary, and must agree between the folds.
        scores *= np.sign(np.sum(scores * weighted_scores)) or 1
        response_scores[folds == f] = scores[np.arange(len(scores)), codes[folds == f]]
        keys[folds == f] = np.sign(np.sum(scores * counts * profiles, axis=1))
    return _compute_rest_means(response_scores * is_observed, is_observed) * keys


def _compute_rest_means(scores: Array, is_observed: np.ndarray) -> Array:
    other_counts = is_observed.sum(axis=1, keepdims=True) - is_observed
    means = (scores.sum(axis=1, keepdims=True) - scores) / np.maximum(other_counts, 1)
    clipped = np.clip(_standardize(means, other_counts > 0), -_MAX_REST_SCORE, _MAX_REST_SCORE)
    return np.where(other_counts > 0, clipped, np.nan)


def _standardize(values: Array, is_observed: np.ndarray) -> Array:
    """Standardize each column. Unobserved entries and constant columns become 0."""
    counts = np.maximum(is_observed.sum(axis=0), 1)
    centered = (values - np.sum(values * is_observed, axis=0) / counts) * is_observed
    sds = np.sqrt(np.sum(centered**2, axis=0) / counts)
    return centered / np.where(sds > _EPSILON, sds, np.inf)
