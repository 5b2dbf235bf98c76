"""Moment estimates, which set the sampler's initial values and coordinates but not its target."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from pyrelfac.common.arrays import Array, Index
from pyrelfac.common.ops import log_normal_interval
from pyrelfac.families.response_types import ItemResponses
from pyrelfac.models.factor.likelihood import split_responses
from pyrelfac.spec.factor.identification import find_forms
from pyrelfac.spec.factor.types import FactorSpec, PersonData

# Log ratios of a person's error SD to the typical one.
LOG_SCALE_GRID = np.linspace(-1.8, 1.5, 12)
_CLUSTER_ITERATION_COUNT = 4


@dataclass(frozen=True, eq=False)
class InitialEstimates:
    """A principal-axis factor analysis. Latent responses have unit variance, ordinal ones too."""

    loading: Array  # (item, factor)
    error_sd: Array  # (item,)
    thresholds: list[Array]
    # (item,): within a group, the mean and SD of each item that is not ordinal; else 0 and 1.
    center: Array
    scale: Array
    # (item,): in a two-level model, these units are those within clusters, and this is the variance
    # between them.
    between_variance: Array


@dataclass(frozen=True, eq=False)
class GaussianApproximation:
    """Gaussian approximations to the likelihood of each person's latent variables."""

    # (item, person): an interval acts as this exact response, with this much extra variance.
    site_mean: Array
    site_variance: Array
    # (factor, person) and (factor,): unshrunk factor scores, and their typical error variance.
    score: Array
    score_variance: Array
    # (reliability factor, person): the log likelihood of the log residual scale a is about
    # information_vector a - information a² / 2.
    information_vector: Array
    information: Array
    # (reliability factor,): the mean and SD of the log residual scale over people.
    log_scale_mean: Array
    log_scale_sd: Array
    # (reliability factor, person): the posterior mean of the log residual scale.
    log_scale: Array
    # (item, person): the slope of each response's log likelihood in its own log SD.
    gradient: Array

    def is_informative(self, reliability: int) -> bool:
        """Return whether a residual scale is informative; pure noise gives a ratio up to 0.5."""
        return self.information[reliability].mean() * self.log_scale_sd[reliability] ** 2 > 0.55

    def take(self, rows: NDArray[np.int64]) -> GaussianApproximation:
        """Select people by index."""
        per_person = (
            "site_mean",
            "site_variance",
            "score",
            "information_vector",
            "information",
            "log_scale",
            "gradient",
        )
        return replace(self, **{name: getattr(self, name)[..., rows] for name in per_person})


def _compute_truncated_moments(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Compute the mean and variance of a standard normal truncated to these limits."""
    log_mass = log_normal_interval(lower, upper) + 0.5 * np.log(2 * np.pi)
    at_lower, at_upper = (np.exp(-0.5 * limit**2 - log_mass) for limit in (lower, upper))
    mean = at_lower - at_upper
    return mean, np.clip(1 + lower * at_lower - upper * at_upper - mean**2, 1e-6, 1 - 1e-6)


def _get_limits(responses: list[ItemResponses], thresholds: list[Array]) -> tuple[Array, Array]:
    edges = [np.array(a.get_edges(t.tolist())) for a, t in zip(responses, thresholds, strict=True)]
    pairs = list(zip(edges, responses, strict=True))
    return np.array([e[a.lower] for e, a in pairs]), np.array([e[a.upper] for e, a in pairs])


def _stack_responses(
    responses: list[ItemResponses],
) -> tuple[Array, NDArray[np.bool_], NDArray[np.bool_]]:
    """Stack the values and the masks of intervals and of all responses, as (item, person)."""
    bounded = np.array([column.bounded for column in responses]) > 0
    observed = bounded | (np.array([column.exact for column in responses]) > 0)
    return np.array([column.value for column in responses]), bounded, observed


def _split_standardized(
    spec: FactorSpec, people: PersonData, center: Array, scale: Array
) -> list[ItemResponses]:
    """Split the responses of `people`, standardized by `center` and `scale`."""
    columns = zip(split_responses(spec.items, people.responses.T), center, scale, strict=True)
    return [
        replace(x, value=(x.value - m) / s * x.exact, limits=tuple((np.array(x.limits) - m) / s))
        for x, m, s in columns
    ]


def _extract_principal_axis(correlation: Array) -> Array:
    reduced, loading = correlation.copy(), np.full(len(correlation), 0.7)
    for _ in range(5):
        np.fill_diagonal(reduced, loading**2)
        values, vectors = np.linalg.eigh(reduced)
        loading = np.clip(vectors[:, -1] * np.sqrt(max(values[-1], 0.02)), -0.93, 0.93)
    return loading


def sum_by_cluster(values: Array, clusters: Index) -> Array:
    """Sum (variable, row) `values` over each cluster's rows."""
    sums = [np.bincount(clusters, row) for row in values]
    return np.reshape(sums, (len(values), clusters.max() + 1))


def _center_in_clusters(value: Array, observed: Any, clusters: Index) -> tuple[Array, Array]:
    """Return the deviations from the cluster means, and each item's share of variance within."""
    counts = sum_by_cluster(observed, clusters)
    means = sum_by_cluster(value, clusters) / np.maximum(counts, 1)
    deviations = (value - means[:, clusters]) * observed
    within = np.sum(deviations**2, axis=1) / np.maximum(np.maximum(counts - 1, 0).sum(axis=1), 1)
    return deviations, np.clip(within * observed.sum(axis=1) / np.sum(value**2, axis=1), 0.02, 0.98)


def estimate_items(spec: FactorSpec) -> InitialEstimates:
    """Extract one factor after another, the largest first, from the items' correlations."""
    if not spec.items:
        empty = np.zeros(0)
        return InitialEstimates(np.zeros((0, len(spec.factors))), empty, [], empty, empty, empty)
    center, scale = np.zeros(len(spec.items)), np.ones(len(spec.items))
    for j, column in enumerate(spec.people.responses.T if spec.block_name is not None else ()):
        if not spec.items[j].values and not np.isnan(column).all():
            center[j], scale[j] = np.nanmean(column), np.nanstd(column)
    responses = _split_standardized(spec, spec.people, center, scale)
    thresholds = []
    for item, column in zip(spec.items, responses, strict=True):
        counts = (
            np.bincount(column.lower, column.bounded, len(item.values))[: len(item.values)] + 0.5
        )
        thresholds.append(ndtri(np.cumsum(counts)[:-1] / counts.sum()))
    value, bounded, observed = _stack_responses(responses)
    value[bounded] = _compute_truncated_moments(
        *(limit[bounded] for limit in _get_limits(responses, thresholds))
    )[0]
    between_variance = np.zeros(len(spec.items))
    if (clusters := spec.people.clusters) is not None:
        value, share = _center_in_clusters(value, observed, clusters)
        thresholds = [own / np.sqrt(x) for own, x in zip(thresholds, share, strict=True)]
        scale, between_variance = scale * np.sqrt(share), (1 - share) / share
    covariance = value @ value.T / np.maximum(observed @ observed.T.astype(float), 1)
    residual = covariance / np.sqrt(np.outer(*[np.diag(covariance) + 1e-6] * 2))

    loading = np.zeros((len(spec.items), len(spec.factors)))
    by_factor = [
        [p for _, p in spec.get_parameters("loading") if p.column == k]
        for k in range(len(spec.factors))
    ]
    for rows in sorted(filter(None, by_factor), key=len, reverse=True):
        # A marker can turn a factor against its keys.
        orientation = next((p.sign * spec.items[p.row].key for p in rows if p.sign), 1)
        for form in find_forms(observed[[p.row for p in rows]].T):
            items, signs = [rows[k].row for k in form], [rows[k].sign for k in form]
            axis = _extract_principal_axis(residual[np.ix_(items, items)])
            direction = axis @ signs or orientation * (axis @ [spec.items[j].key for j in items])
            loading[items, rows[0].column] = axis if direction >= 0 else -axis
            residual[np.ix_(items, items)] -= np.outer(axis, axis)
    error_sd = np.sqrt(np.maximum(1 - np.sum(loading**2, axis=1), 0.1))
    # The correlations say nothing about a single indicator, whose error variance is fixed.
    single = {rows[0].row for rows in by_factor if len(rows) == 1}
    for _, p in spec.get_parameters("log_sd"):
        if p.row in single and p.fixed is not None and not spec.items[p.row].values:
            share = np.clip(p.fixed / (spec.items[p.row].scale * scale[p.row]) ** 2, 1e-4, 0.9)
            error_sd[p.row] = np.sqrt(share)
            loading[p.row] *= np.sqrt((1 - share) / np.sum(loading[p.row] ** 2))
    return InitialEstimates(loading, error_sd, thresholds, center, scale, between_variance)


def _compute_cavity_moments(loading: Array, weight: Array, value: Array) -> tuple[Array, Array]:
    """Compute each true score's mean and variance, given the person's other responses."""
    products = np.einsum("jf,jg->jfg", loading, loading).reshape(len(loading), -1)
    size = loading.shape[1]
    covariance = np.linalg.inv((weight.T @ products).reshape(-1, size, size) + np.eye(size))
    mean = loading @ np.einsum("nfg,fn->gn", covariance, loading.T @ (weight * value))
    variance = products @ covariance.reshape(len(covariance), -1).T
    remaining = 1 - variance * weight
    return (mean - variance * weight * value) / remaining, variance / remaining


def fit_log_scale_sites(log_likelihood: Array) -> tuple[Array, Array, float, float]:
    """Fit a normal to people's log residual scales, then one to each likelihood under it."""
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=0))
    grid, mean, sd = LOG_SCALE_GRID, 0.0, 0.4
    for _ in range(12):
        prior_mean, prior_sd = mean, max(sd, 0.3)
        prior = np.exp(-0.5 * ((grid - prior_mean) / prior_sd) ** 2)
        mass, first, second = (prior * grid ** np.arange(3)[:, None]) @ likelihood
        means, variances = first / mass, np.maximum(second / mass - (first / mass) ** 2, 0.005)
        mean, sd = means.mean(), np.sqrt(means.var() + variances.mean())
    information = np.maximum(1 / variances - prior_sd**-2, 0.0)
    return information * means + (means - prior_mean) / prior_sd**2, information, mean, sd


class _CavityDistributions:
    """Each response's cavity distribution given the person's others, as (item, person) arrays.

    Intervals are replaced by Gaussian sites through expectation propagation. `offset` is subtracted
    from every latent response.
    """

    def __init__(
        self, responses: list[ItemResponses], items: InitialEstimates, offset: Array | float = 0.0
    ) -> None:
        value, self._bounded, self.observed = _stack_responses(responses)
        self.value = (value - offset) * self.observed
        bounded, error = self._bounded, items.error_sd[:, None] ** 2
        lower, upper = (
            (limit - offset)[bounded] for limit in _get_limits(responses, items.thresholds)
        )
        self.site_variance = np.zeros_like(self.value)
        mean, cavity_sd = np.zeros_like(self.value), np.ones_like(self.value)
        for _ in range(4 if bounded.any() else 1):
            center, sd = mean[bounded], cavity_sd[bounded]
            shift, variance_ratio = _compute_truncated_moments(
                (lower - center) / sd, (upper - center) / sd
            )
            variance_ratio = np.minimum(variance_ratio, 0.97)
            self.value[bounded] = center + sd * shift / (1 - variance_ratio)
            self.site_variance[bounded] = sd**2 * variance_ratio / (1 - variance_ratio)
            self.weight = self.observed / (error + self.site_variance)
            mean, variance = _compute_cavity_moments(items.loading, self.weight, self.value)
            cavity_sd = np.sqrt(variance + error)
        self.error_share = error / cavity_sd**2
        self._squared = ((self.value - mean) / cavity_sd) ** 2
        self._limits = [(limit - mean[bounded]) / cavity_sd[bounded] for limit in (lower, upper)]

    def compute_log_likelihood(self, log_scale: Array | np.float64) -> Array:
        """Compute each response's log likelihood with its cavity SD times exp(log_scale)."""
        inverse_scale = np.broadcast_to(np.exp(-log_scale), self.value.shape)
        values = (-log_scale - 0.5 * inverse_scale**2 * self._squared) * self.observed
        values[self._bounded] = log_normal_interval(
            *(limit * inverse_scale[self._bounded] for limit in self._limits)
        )
        return values


def _approximate_log_scales(
    cavities: _CavityDistributions, members: NDArray[Any], last_log_likelihood: Array | float
) -> tuple[Array, ...]:
    """Compute the last six fields of a `GaussianApproximation`, for the items in `members`.

    `last_log_likelihood`, as (grid point, person), is added to that of the last row.
    """
    if not len(members):
        empty = np.zeros((0, cavities.value.shape[1]))
        return empty, empty, empty[:, 0], empty[:, 0], empty, empty
    # Each response is predicted from the others, so one of them is counted twice.
    share = 1 - 1 / np.maximum(members @ cavities.observed, 1)
    log_likelihoods = np.array(
        [share * (members @ cavities.compute_log_likelihood(a)) for a in LOG_SCALE_GRID]
    )
    log_likelihoods[:, -1] += last_log_likelihood
    sites = [fit_log_scale_sites(log_likelihoods[:, k]) for k in range(len(members))]
    information_vector, information, mean, sd = map(np.array, zip(*sites, strict=True))

    prior = sd[:, None] ** -2.0
    log_scale = (information_vector + prior * mean[:, None]) / (information + prior)
    typical = (members / np.maximum(members.sum(axis=0), 1)).T @ log_scale
    difference = cavities.compute_log_likelihood(typical + 0.01) - cavities.compute_log_likelihood(
        typical - 0.01
    )
    slope = difference / 0.02 * cavities.error_share
    # An outlier's gradient shrinks as its error SD grows, so it is damped.
    slope /= 1 + 0.1 * np.maximum(slope, 0)
    return (
        information_vector,
        information,
        mean,
        sd,
        log_scale,
        slope - slope.mean(axis=1, keepdims=True),
    )


def _compute_style_log_likelihood(
    spec: FactorSpec, items: InitialEstimates, cavities: _CavityDistributions
) -> Array:
    """Compute the log likelihood of γ s on the grid, from how extreme the factor scores are."""
    has_style = np.array([item.has_style for item in spec.items])
    midpoints = [
        x.midpoint_weights @ t
        for x, t in zip(spec.items, items.thresholds, strict=True)
        if x.has_style
    ]
    loading, weight = items.loading[has_style].T, cavities.weight[has_style]
    precision = loading**2 @ weight
    score, midpoint = (
        loading @ (weight * x) / np.maximum(precision, 1e-6)
        for x in (cavities.value[has_style], np.array(midpoints)[:, None])
    )
    grid, share = LOG_SCALE_GRID[:, None, None], precision / (1 + precision)
    unstyled = midpoint + np.exp(-grid) * (score - midpoint)
    return -(share * (grid + 0.5 * share * unstyled**2)).sum(axis=1)


def approximate_people(
    spec: FactorSpec, items: InitialEstimates, people: PersonData
) -> GaussianApproximation:
    """Approximate the likelihoods of `people` under the initial estimates `items`."""
    if not spec.items:
        rows, score, empty = (
            np.zeros((0, len(people))),
            np.nan_to_num(people.outcomes.T),
            np.zeros(0),
        )
        return GaussianApproximation(
            rows, rows, score, np.ones(len(score)), rows, rows, empty, empty, rows, rows
        )
    responses = _split_standardized(spec, people, items.center, items.scale)
    cavities = _CavityDistributions(responses, items)
    offset = np.zeros_like(cavities.value)
    for _ in range(0 if people.clusters is None else _CLUSTER_ITERATION_COUNT):
        # Alternate between the rows' sites and the shrunk means of their clusters.
        assert people.clusters is not None
        weight = cavities.observed / (1 + cavities.site_variance)
        total, precision = (
            sum_by_cluster(weight * x, people.clusters) for x in (cavities.value + offset, 1)
        )
        offset = (total / (precision + 1 / items.between_variance[:, None]))[:, people.clusters]
        cavities = _CavityDistributions(responses, items, offset)
    precision = items.loading.T**2 @ cavities.weight
    members = 1.0 * (items.loading[:, list(spec.reliabilities)].T != 0)
    style_log_likelihood: Array | float = 0.0
    if spec.style_index is not None:
        # The style factor's row holds only what the reliability factors' rows leave out.
        has_style = np.array([item.has_style for item in spec.items])
        members = np.vstack([members, has_style & ~members.any(axis=0)])
        style_log_likelihood = _compute_style_log_likelihood(spec, items, cavities)
    return GaussianApproximation(
        cavities.value + offset,
        cavities.site_variance,
        items.loading.T @ (cavities.weight * cavities.value) / np.maximum(precision, 0.5),
        1 / np.maximum(precision.mean(axis=1), 1e-3),
        *_approximate_log_scales(cavities, members, style_log_likelihood),
    )


type Estimates = tuple[InitialEstimates, GaussianApproximation]


def estimate_block(spec: FactorSpec) -> Estimates:
    """Estimate the items of one group, and approximate its people."""
    items = estimate_items(spec)
    return items, approximate_people(spec, items, spec.people)
