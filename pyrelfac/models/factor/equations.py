"""The equations of the reliability-factor model, for given values of its parameters."""

import operator
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property, lru_cache
from itertools import zip_longest
from typing import Self

import numpy as np

from pyrelfac.common.arrays import Array, Index, split_by_sizes, stack_chains
from pyrelfac.common.linalg import Matrix, Vector, dot, identity, zeros
from pyrelfac.common.ops import Value, fold_constant, is_zero, weighted_sum
from pyrelfac.families.errors import ErrorDistribution, JohnsonSUError, NormalError
from pyrelfac.models import hsgp
from pyrelfac.models.draws import Draws
from pyrelfac.models.factor.structural import StructuralModel
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.parameters import ParameterKind


@lru_cache(maxsize=2)
def compute_basis_means(spec: FactorSpec) -> list[Array]:
    """Compute what centers each smooth: under its factor's distribution, or over the sample."""
    return [
        hsgp.compute_basis_mean_under_normal(smooth.m, smooth.boundary)
        if smooth.covariate is None
        else hsgp.compute_basis(
            spec.people.covariates[:, smooth.covariate], smooth.m, smooth.boundary
        ).mean(axis=1)
        for smooth in spec.smooths
    ]


def compute_covariate_covariance(spec: FactorSpec) -> Matrix:
    """Compute the covariance of the design matrix."""
    design = spec.people.covariates - spec.covariate_means
    return (design.T @ design / len(design)).tolist()


def compute_own_sds(spec: FactorSpec, values: Sequence[Value] | Mapping[int, Value]) -> Vector:
    """Compute the SD of each standardized disturbance, apart from its random intercepts."""
    variances: Vector = [1.0] * (len(spec.factors) + len(spec.rel_names))
    for (i, _), grouping in zip(spec.get_parameters("group_sd"), spec.groupings, strict=True):
        if grouping.factor is not None:
            variances[grouping.factor] = variances[grouping.factor] + values[i] * values[i]
    return [fold_constant(1.0 / np.sqrt(variance)) for variance in variances]


def _scale_matrix(matrix: Matrix, sds: Vector) -> Matrix:
    def scale(x: Value, sd: Value) -> Value:
        return x if is_zero(x) or (isinstance(sd, float) and sd == 1) else x * sd

    return [
        [scale(scale(x, sds[i]), sds[j]) for j, x in enumerate(row)] for i, row in enumerate(matrix)
    ]


class FactorEquations:
    """The model at given parameter values, on the standardized scale.

    Methods take `factors`, `reliabilities` and `covariates` as one value for each variable, such
    as ``list(people.covariates.T)``. An entry whose coefficient is a structural zero is not read.

    Parameters
    ----------
    spec
        The model.
    values
        One for each row of ``spec.parameters``.
    gp_weights
        For each smooth, the weights of its basis functions.
    group_effects
        For each grouping, the centered effect of each level.
    factor_moments
        The `FACTOR_MOMENTS`, end to end. Scores are centered in their group, so `intercept` and
        `outcome_mean` include the effects of the factors' means.
    """

    def __init__(
        self,
        spec: FactorSpec,
        values: Sequence[Value] | Mapping[int, Value],
        gp_weights: Sequence[Vector] = (),
        group_effects: Sequence[Vector] = (),
        factor_moments: Sequence[Value] = (),
    ) -> None:
        assert not spec.blocks, "The equations hold for each of block_specs."
        self.spec, self.values = spec, values
        self.gp_weights, self.group_effects = gp_weights, group_effects
        n_items, n_factors = len(spec.items), len(spec.factors)
        n_reliabilities, n_covariates = len(spec.rel_names), len(spec.covariates)
        self.loading = self._fill_matrix("loading", zeros(n_items, n_factors))
        self.intercept = self._fill_vector("intercept", n_items)
        self.log_sd = self._fill_vector("log_sd", n_items)
        self.item_slope = self._fill_matrix("item_slope", zeros(n_items, n_covariates))
        self.thresholds = self._fill_matrix(
            "threshold", [[0.0] * (len(item.values) - 1) for item in spec.items]
        )
        self.residual_correlation = self._fill_symmetric("residual_correlation", n_items)
        self.path = self._fill_matrix("path", zeros(n_factors, n_factors))
        self.factor_slope = self._fill_matrix("factor_slope", zeros(n_factors, n_covariates))
        self.outcome_mean = self._fill_vector("outcome_mean", n_factors)
        self.outcome_sd = self._fill_vector("outcome_sd", n_factors)
        # Of the disturbances, among people who share their random intercepts; then among all.
        self._own_correlation = self._fill_symmetric("correlation", n_factors + n_reliabilities)
        self._own_sds = compute_own_sds(spec, values)
        self.correlation = _scale_matrix(self._own_correlation, self._own_sds)
        for k, row in enumerate(self.correlation):
            row[k] = 1.0
        self.rel_loading = self._fill_matrix("rel_loading", zeros(n_items, n_reliabilities))
        self.rel_slope = self._fill_matrix("rel_slope", zeros(n_reliabilities, n_covariates))
        self.rel_path = self._fill_matrix("rel_path", zeros(n_reliabilities, n_factors))
        self.group_sd = self._fill_vector("group_sd", len(spec.groupings))
        self.style_loading = self._fill_vector("style_loading", n_reliabilities)
        self.rel_intercept = self._fill_vector("style_mean", n_reliabilities)
        self.factor_mean, reference_mean, self._reference_sd = split_by_sizes(
            factor_moments or [0.0] * (2 * n_factors) + [1.0] * n_factors, [n_factors] * 3
        )
        self._reference_shift = list(
            map(operator.sub, self.factor_mean, reference_mean, strict=False)
        )
        if factor_moments:
            pairs = zip(self.loading, self.intercept, strict=True)
            self.intercept = [dot(row, self.factor_mean, intercept) for row, intercept in pairs]
            self.outcome_mean = list(
                map(operator.mul, self.factor_mean, self.outcome_sd, strict=False)
            )

    def _fill_matrix(self, kind: ParameterKind, matrix: Matrix) -> Matrix:
        for i, parameter in self.spec.get_parameters(kind):
            matrix[parameter.row][parameter.column] = self.values[i]
        return matrix

    def _fill_symmetric(self, kind: ParameterKind, size: int) -> Matrix:
        lower = self._fill_matrix(kind, identity(size))
        return [[lower[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]

    def _fill_vector(self, kind: ParameterKind, size: int) -> Vector:
        return [row[0] for row in self._fill_matrix(kind, zeros(size, 1))]

    @cached_property
    def structure(self) -> StructuralModel:
        """The structural model, which gives the covariances of the latent variables."""
        structure = StructuralModel(self.correlation, compute_covariate_covariance(self.spec))
        for paths, slopes in zip(self.path, self.factor_slope, strict=True):
            structure.add(paths, slopes)
        return structure

    @cached_property
    def errors(self) -> list[ErrorDistribution]:
        """The distribution of each item's standardized error."""
        items = self.spec.items
        tails, skews = (self._fill_vector(x, len(items)) for x in ("error_tail", "error_skew"))
        errors: list[ErrorDistribution] = [NormalError()] * len(items)
        shared = None
        for j in (j for j, item in enumerate(items) if item.errors == "johnson_su"):
            errors[j] = JohnsonSUError(tails[j], skews[j])
            if items[j].response_type.is_ordinal:
                errors[j] = shared = shared or errors[j]
        return errors

    def condition_on_clusters(self, intercepts: Vector, reliabilities: Vector, sds: Vector) -> Self:
        """Return the equations of rows whose clusters have these values.

        They are each item's intercept, the mean of each r, and the SD of each factor's disturbance
        relative to a typical cluster's.
        """
        conditioned = copy(self)
        conditioned.structure = self.structure
        conditioned.intercept = list(map(operator.add, self.intercept, intercepts, strict=True))
        conditioned.rel_intercept = reliabilities
        pairs = zip_longest(self._own_sds, sds, fillvalue=1.0)
        conditioned._own_sds = [own * sd for own, sd in pairs]
        return conditioned

    def compute_conditional_covariance(self) -> Matrix:
        """Compute the covariance of η and u, given covariates, random intercepts and clusters."""
        disturbances = _scale_matrix(self._own_correlation, self._own_sds)
        return self.structure.compute_latent_covariance(disturbances)

    def predict_random_intercepts(self, group_effects: Sequence[Value]) -> Vector:
        """Compute the terms of E[η] in the person's effect in each grouping."""
        own_sds = compute_own_sds(self.spec, self.values)
        shifts: Vector = [0.0] * len(self.spec.factors)
        for grouping, effect in zip(self.spec.groupings, group_effects, strict=True):
            if (f := grouping.factor) is not None:
                shifts[f] = shifts[f] + own_sds[f] * effect
        return [dot(row, shifts) for row in self.structure.on_disturbances]

    def compute_midpoint(self, item: int) -> Value:
        """Compute c, the latent response at the middle of an ordinal item's response scale."""
        return dot(self.spec.items[item].midpoint_weights.tolist(), self.thresholds[item])

    def predict_log_extremity(self, item: int, reliabilities: Sequence[Value]) -> Value:
        """Compute γ s. The item's thresholds are at c + exp(-γ s) (τ - c)."""
        return dot(self.style_loading, reliabilities) if self.spec.items[item].has_style else 0.0

    def predict_item(
        self, item: int, factors: Vector, reliabilities: Vector, covariates: Vector
    ) -> tuple[Value, Value]:
        """Compute the mean and the log precision of the item's latent response.

        Contracting the thresholds about c is equivalent to expanding the latent response about c.
        """
        mean = self.predict_item_mean(item, factors, covariates)
        log_precision = self.predict_item_log_sd(item, reliabilities, power=-1.0)
        if is_zero(log_extremity := self.predict_log_extremity(item, reliabilities)):
            return mean, log_precision
        midpoint = self.compute_midpoint(item)
        return midpoint + np.exp(log_extremity) * (mean - midpoint), log_precision - log_extremity

    def predict_factor_means(self, covariates: Sequence[Value]) -> Vector:
        """Compute E[η | X]."""
        centered = list(map(operator.sub, covariates, self.spec.covariate_means, strict=False))
        return [dot(row, centered) for row in self.structure.on_covariates]

    def get_factor_sd(self, factor: int) -> Value:
        """Return the total SD of a factor whose disturbance's SD is a parameter."""
        index = next(i for i, p in self.spec.get_parameters("disturbance_sd") if p.row == factor)
        unit = self.spec.factors[factor].scale
        return unit * self.values[index] / self.structure.disturbance_sd[factor]

    def get_outcome_moments(self, factor: int) -> tuple[Value, Value]:
        """Return the mean and the SD of an observed factor, in the data's units."""
        outcome = self.spec.factors[factor]
        mean = outcome.center + outcome.scale * self.outcome_mean[factor]
        return mean, outcome.scale * self.outcome_sd[factor]

    def predict_item_mean(
        self, item: int, factors: Sequence[Value], covariates: Sequence[Value]
    ) -> Value:
        """Compute ν + Λ η, with any direct effects of covariates."""
        direct = dot(self.item_slope[item], covariates, self.intercept[item])
        return dot(self.loading[item], factors, direct)

    def predict_item_log_sd(
        self, item: int, reliabilities: Sequence[Value], power: float = 1.0
    ) -> Value:
        """Compute power·log σ, where log σ = ν_σ + Λ_σ r. The power costs nothing per person."""
        loadings = [power * loading for loading in self.rel_loading[item]]
        return dot(loadings, reliabilities, power * self.log_sd[item])

    def predict_rel_from_factors(self, reliability: int, factors: Sequence[Value]) -> Value:
        """Compute the terms of f(η, X) in η."""
        total = dot(self.rel_path[reliability], factors)
        for s, smooth in enumerate(self.spec.smooths):
            if smooth.reliability == reliability and (f := smooth.factor) is not None:
                # The curve's input is the factor on the reference group's scale.
                v = (factors[f] + self._reference_shift[f]) / self._reference_sd[f]
                total = total + self._evaluate_smooth(s, v)
        return total

    def predict_rel_from_covariates(
        self, reliability: int, covariates: Sequence[Value], group_effects: Sequence[Value]
    ) -> Value:
        """Compute the terms of f(η, X) in X, given the person's effect in each grouping."""
        total = dot(
            self.rel_path[reliability], self._reference_shift, self.rel_intercept[reliability]
        )
        total = dot(self.rel_slope[reliability], covariates, total)
        for s, smooth in enumerate(self.spec.smooths):
            if smooth.reliability == reliability and smooth.covariate is not None:
                total = total + self._evaluate_smooth(s, covariates[smooth.covariate])
        for grouping, effect in zip(self.spec.groupings, group_effects, strict=True):
            if grouping.reliability == reliability:
                total = total + effect
        return total

    def _evaluate_smooth(self, index: int, v: Value) -> Value:
        weights = self.gp_weights[index]
        mean = weighted_sum(weights, compute_basis_means(self.spec.pooled)[index])
        return hsgp.evaluate_gp(v, weights, self.spec.smooths[index].boundary) - mean


def get_shared_names(spec: FactorSpec) -> list[str]:
    """Name the arrays of `Draws` that the equations take."""
    return ["parameter", "gp_weight", "group_effect", *["factor_moment"] * spec.has_factor_means]


def arrange_equations(spec: FactorSpec, values: Vector) -> FactorEquations:
    """Build the equations from the values of `get_shared_names`, end to end."""
    sizes = [len(spec.parameters), *(smooth.m for smooth in spec.smooths)]
    sizes += [len(grouping.levels) for grouping in spec.groupings]
    (table, *blocks), count = split_by_sizes(values, sizes), len(spec.smooths)
    return FactorEquations(spec, table, blocks[:count], blocks[count:], values[sum(sizes) :])


def stack_shared_draws(draws: Draws, indices: slice | Index = slice(None)) -> Array:
    """Join what `arrange_equations` takes, as (draw, value), at some of the stacked draws."""
    arrays = (draws.arrays[name] for name in get_shared_names(draws.spec))
    return np.hstack([stack_chains(array)[indices] for array in arrays])


def build_equations(draws: Draws, indices: slice | Index = slice(None)) -> FactorEquations:
    """Build the equations at some stacked draws. Each value is (draw, 1), to meet (person,)."""
    return arrange_equations(draws.spec, list(stack_shared_draws(draws, indices).T[:, :, None]))
