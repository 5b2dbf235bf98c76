"""The conditional reparameterization of each cluster's latent variables.

A cluster's rows enter through statistics that are computed once: the mean of each item, and the
spread of the rows' residuals and of their factor scores. Each is an approximately normal
observation of the cluster's variables, so the tape needs no sum over the cluster's rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyrelfac.autodiff.tape import Tape
from pyrelfac.backends.tape.backend import (
    add_observation,
    compute_standard_normal_log_density,
    transform_to_normal,
)
from pyrelfac.backends.tape.factor.initial_estimates import (
    LOG_SCALE_GRID,
    Estimates,
    fit_log_scale_sites,
    sum_by_cluster,
)
from pyrelfac.backends.tape.factor.latent import ScoreReparameterizer
from pyrelfac.backends.tape.factor.units import ResponseUnits
from pyrelfac.common.arrays import Array, Index
from pyrelfac.common.linalg import (
    Matrix,
    Vector,
    cholesky,
    dot,
    identity,
    inverse,
    quadratic_form,
    sum_log_diagonal,
)
from pyrelfac.common.ops import Value
from pyrelfac.models.factor.definition import ClusterScoreSite, ItemEffectSite
from pyrelfac.spec.factor.types import PersonData

# Stands for no response, where a count is a divisor.
_MIN_COUNT = 1e-6


@dataclass(frozen=True, eq=False)
class ClusterStatistics:
    """The statistics of each cluster, on the last axis, in the units of the initial estimates."""

    size: Array
    # (item, cluster): the mean latent response, the number of responses, and the variance that
    # their intervals add to each.
    mean: Array
    count: Array
    site_variance: Array
    # (covariate, cluster).
    covariates: Array
    # (reliability factor, cluster): as in `GaussianApproximation`, for the log residual scale.
    information_vector: Array
    information: Array
    # (factor, cluster): the same for the log of the factor's SD.
    sd_information_vector: Array
    sd_information: Array
    # (item, cluster) and (factor, cluster): the errors' and the factors' relative SDs.
    error_scale: Array
    factor_scale: Array

    def take(self, clusters: Index) -> ClusterStatistics:
        """Select clusters by index."""
        return ClusterStatistics(**{name: x[..., clusters] for name, x in vars(self).items()})


def summarize_clusters(
    rows: PersonData, estimates: Estimates, reliabilities: tuple[int, ...]
) -> ClusterStatistics:
    """Compute the statistics of the clusters of `rows`, whose `estimates` are given."""
    (items, people), clusters = estimates, rows.clusters
    assert clusters is not None
    size, observed = np.bincount(clusters).astype(float), 1.0 - np.isnan(rows.responses.T)
    weight = observed / (1 + people.site_variance)
    count, total_weight = (sum_by_cluster(x, clusters) + _MIN_COUNT for x in (observed, weight))
    information_vector, information = (
        sum_by_cluster(x, clusters) for x in (people.information_vector, people.information)
    )
    members = 1.0 * (items.loading[:, list(reliabilities)] != 0)
    deviations = (information_vector - information * people.log_scale_mean[:, None]) / (
        information + people.log_scale_sd[:, None] ** -2.0
    )
    error_scale = np.exp(members / np.maximum(members.sum(axis=1, keepdims=True), 1) @ deviations)
    sites = []
    for score, error_variance, loading in zip(
        people.score, people.score_variance, items.loading.T, strict=True
    ):
        errors = error_variance * np.average(
            error_scale**2, axis=0, weights=loading**2 + _MIN_COUNT
        )
        variance = np.exp(2 * LOG_SCALE_GRID)[:, None] + errors
        log_likelihood = (size - 1) * np.log(variance) + np.bincount(clusters, score**2) / variance
        sites.append(_fit_sd_site(-0.5 * log_likelihood, size))
    sd_vector, sd_information, factor_scale = map(np.array, zip(*sites, strict=True))
    return ClusterStatistics(
        size,
        sum_by_cluster(weight * people.site_mean, clusters) / total_weight,
        count,
        count / total_weight - 1,
        sum_by_cluster(rows.covariates.T, clusters) / size,
        *(information_vector, information, sd_vector, sd_information, error_scale, factor_scale),
    )


def _fit_sd_site(log_likelihood: Array, size: Array) -> tuple[Array, Array, Array]:
    vector, information, mean, sd = fit_log_scale_sites(log_likelihood)
    # The grid can't resolve a narrow likelihood, so its information is limited to the theoretical.
    limited = np.minimum(information, 2 * (size - 1))
    vector = vector * limited / np.maximum(information, _MIN_COUNT)
    return vector, limited, np.exp((vector - limited * mean) / (limited + sd**-2))


class ClusterReparameterizer(ScoreReparameterizer):
    """Creates the variables of a cluster's scores and then of its items' residuals."""

    def __init__(
        self,
        tape: Tape,
        site: ClusterScoreSite,
        estimates: Estimates,
        row_estimates: Estimates,
        statistics: ClusterStatistics,
    ) -> None:
        super().__init__(tape, site, *estimates)
        self._within, self._statistics, self._row_items = site.within, statistics, row_estimates[0]
        self._row_units = ResponseUnits(site.within, self._row_items)

    @cached_property
    def _observed_means(self) -> Vector:
        """Each item's mean in the cluster, less the effects of the rows' covariates."""
        within, covariates = self._within, list(self._statistics.covariates)
        factors = within.predict_factor_means(covariates)
        return [
            self._row_units.convert(j, mean) - within.predict_item_mean(j, factors, covariates)
            for j, mean in enumerate(self._statistics.mean)
        ]

    @cached_property
    def _mean_covariance(self) -> Matrix:
        """The sampling covariance of `_observed_means`, in its lower triangle."""
        within, own = self._within, self._statistics
        varying = {x.name for x in self._spec.factors}
        scales = [
            scale if f"sd({factor.name})" in varying else 1.0
            for factor, scale in zip(within.spec.factors, own.factor_scale, strict=True)
        ]
        psi = within.structure.compute_latent_covariance()
        loadings = [
            [dot([x], [s / np.sqrt(own.size)]) for x, s in zip(row, scales, strict=True)]
            for row in within.loading
        ]
        errors = [
            np.exp(log_sd) * (scale / np.sqrt(count))
            for log_sd, scale, count in zip(within.log_sd, own.error_scale, own.count, strict=True)
        ]
        covariance = [[quadratic_form(a, psi, b) for b in loadings] for a in loadings]
        for j, (row, sd) in enumerate(zip(covariance, self._row_units.sds, strict=True)):
            for k in range(j + 1):
                row[k] = dot([within.residual_correlation[j][k]], [errors[j] * errors[k]], row[k])
            row[j] = row[j] + (sd * sd) * (own.site_variance[j] / own.count[j])
        return covariance

    def _condition_factors(self) -> tuple[Matrix, Vector]:
        between, precision = self.equations, inverse(self._site.covariance)
        vector = [dot(row, self._site.mean) for row in precision]
        sds = [np.exp(log_sd) for log_sd in between.log_sd]
        covariance = [
            [dot([rho], [sds[j] * sds[k]], x) for k, (rho, x) in enumerate(zip(*rows, strict=True))]
            for j, rows in enumerate(
                zip(between.residual_correlation, self._mean_covariance, strict=True)
            )
        ]
        residuals = [
            mean - between.predict_item_mean(j, [], self._covariates)
            for j, mean in enumerate(self._observed_means)
        ]
        add_observation(precision, vector, cholesky(covariance), between.loading, residuals)
        for f in self._spec.unmeasured_factors:
            information, shift = self._observe_scale(self._spec.factors[f].name)
            sd = between.get_factor_sd(f)
            precision[f][f], vector[f] = (
                precision[f][f] + sd * sd * information,
                vector[f] + sd * shift,
            )
        return precision, vector

    def _observe_scale(self, name: str) -> tuple[Value, Value]:
        """Return the precision and information vector of a cluster's ``rel(f)`` or ``sd(f)``."""
        within, own = self._within, self._statistics
        if name in within.spec.rel_names:
            k = within.spec.rel_names.index(name)
            level, slopes = self._row_units.linearize_log_scale(k)
            offset = within.predict_rel_from_covariates(
                k, list(own.covariates), [0.0] * len(within.spec.groupings)
            )
            # Each row's own u absorbs part of a common shift.
            gain = slopes[k] / (1.0 + (own.information[k] / own.size) * (slopes[k] * slopes[k]))
            residual = own.information_vector[k] - own.information[k] * (level + slopes[k] * offset)
            return gain * slopes[k] * own.information[k], gain * residual
        f = [f"sd({factor.name})" for factor in within.spec.factors].index(name)
        estimates = self._row_items.loading[:, f]
        loadings = [
            dot([row[f]], [1.0 / sd])
            for row, sd in zip(within.loading, self._row_units.sds, strict=True)
        ]
        ratio = dot(loadings, (estimates / (estimates @ estimates + _MIN_COUNT)).tolist())
        level = 0.5 * np.log(ratio * ratio + 1e-4)
        return own.sd_information[f], own.sd_information_vector[f] - own.sd_information[f] * level

    def sample_item_effects(self, site: ItemEffectSite) -> tuple[Vector, Value]:
        """Return the site's values, and their log density with the log Jacobian."""
        precision, vector = identity(len(site.mean)), [0.0] * len(site.mean)
        residuals = [
            x - mean for x, mean in zip(self._observed_means, site.item_means, strict=True)
        ]
        add_observation(
            precision, vector, cholesky(self._mean_covariance), site.cholesky_factor, residuals
        )
        lower = cholesky(precision)
        white = transform_to_normal(lower, vector, [self._tape.create_variable() for _ in vector])
        log_density = compute_standard_normal_log_density(white) - sum_log_diagonal(lower)
        return [dot(row, white) for row in site.cholesky_factor], log_density
