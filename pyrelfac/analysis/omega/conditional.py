"""Omega and related quantities, conditional on factor scores and covariates.

The remaining latent variables are normal, and are integrated out by quadrature. The nodes are
fixed, so the result for a row is independent of the other rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

from pyrelfac.analysis.omega.bounded_sum_score import BoundedSumScore
from pyrelfac.analysis.omega.interpolation import GRID_LIMIT, interpolate_linear
from pyrelfac.analysis.omega.scales import (
    MeasurementModel,
    Scale,
    get_factor_units,
    get_thinning_slice,
)
from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.common.arrays import Array, Floats, Index, iterate_draw_blocks
from pyrelfac.common.linalg import Matrix, Vector, cholesky, condition_normal, dot, quadratic_form
from pyrelfac.common.ops import Value, is_zero, take
from pyrelfac.models.draws import Draws

_GAUSS_NODE_COUNT, _SOBOL_NODE_COUNT, _NEW_PEOPLE_PER_DRAW = 21, 256, 16
_BLOCK_SIZE = 2**21
_FACTOR_GRID = np.linspace(-GRID_LIMIT, GRID_LIMIT, 301)


@dataclass(frozen=True, eq=False)
class Conditions:
    """The values to condition on, with one row per prediction."""

    # By factor index: scores on the reported scale, or raw values of an observed variable.
    factors: Mapping[int, Array]
    # Encoded as in `PersonData`. A group index of -1 denotes a new group.
    covariates: Array
    groups: Index

    def select_rows(self, rows: slice | Index) -> Conditions:
        """Select some of the rows."""
        factors = {f: values[rows] for f, values in self.factors.items()}
        return Conditions(factors, self.covariates[rows], self.groups[rows])


class ConditionalPredictor:
    """Predictor of one `quantity` of a scale: ``"omega"``, ``"sem"`` or ``"rel"``."""

    def __init__(
        self,
        draws: Draws,
        subscale: Scale,
        kind: str,
        scale: str = "observed",
        quantity: str = "omega",
    ) -> None:
        draw_slice, spec = get_thinning_slice(draws), draws.spec
        model = MeasurementModel(draws, draw_slice)
        self._spec, self._quantity = spec, quantity
        self._own_rel_indices = [
            k for k, f in enumerate(spec.reliabilities) if f == subscale.factor
        ]
        self._equations, self._draw_count = model.equations, model.draw_count
        self._sum_score = model.build_sum_score(subscale, kind, scale)
        self._factor_units = [
            [x[draw_slice] for x in get_factor_units(draws, f)] for f in range(len(spec.factors))
        ]
        self._rel_indices = self._sum_score.reliabilities
        self._latent_covariance = model.equations.structure.compute_latent_covariance()
        self._effect_tables: dict[tuple[int, int], Floats] = {}
        # A factor with a nonlinear effect needs its own quadrature dimension.
        nonlinear = {s.factor for s in spec.smooths if s.reliability in self._rel_indices}
        if quantity == "sem" and isinstance(self._sum_score, BoundedSumScore):
            nonlinear |= set(np.flatnonzero(self._sum_score.loading.any(axis=(0, 1))).tolist())
        self._nonlinear_factors = [f for f in range(len(spec.factors)) if f in nonlinear]

    def predict(
        self, conditions: Conditions, *, new_person: bool, prob: float, seed: int
    ) -> pd.DataFrame:
        """Summarize each row's expected value or, with `new_person`, one new person's value."""
        integrated = [f for f in self._nonlinear_factors if f not in conditions.factors]
        dimension_count = len(integrated) + len(self._rel_indices)
        if new_person and dimension_count:
            points = _draw_sobol_normals(
                dimension_count, self._draw_count * _NEW_PEOPLE_PER_DRAW, seed
            )
            nodes, weights = points.reshape(dimension_count, self._draw_count, 1, -1), None
        else:
            nodes, weights = _make_quadrature_rule(dimension_count, is_smooth=not integrated)
        block_length = max(1, _BLOCK_SIZE // (nodes.shape[3] * self._draw_count))
        tables = []
        for start in range(0, len(conditions.covariates), block_length):
            values = self._evaluate(
                conditions.select_rows(slice(start, start + block_length)), integrated, nodes
            )
            if weights is None:
                tables.append(summarize_draws(values.mT.reshape(-1, values.shape[1]), prob))
            else:
                tables.append(summarize_draws(np.einsum("dpk,k->dp", values, weights), prob))
        return pd.concat(tables, ignore_index=True)

    def _evaluate(self, conditions: Conditions, integrated: list[int], nodes: Floats) -> Floats:
        """Evaluate the quantity, with shape (draw, row, node)."""
        shape = self._draw_count, len(conditions.covariates), nodes.shape[3]
        factors, rel = self._compute_latents(conditions, integrated, nodes.astype(np.float32))
        if self._quantity == "rel":
            return np.broadcast_to(rel[self._own_rel_indices[0]], shape)
        if self._quantity == "omega":
            return self._sum_score.omega(_stack_variables(rel, shape)).reshape(shape)
        covariates = conditions.covariates.astype(np.float32).repeat(shape[2], axis=0)[None]
        errors = self._sum_score.compute_standard_error(
            _stack_variables(rel, shape), _stack_variables(factors, shape), covariates
        )
        return errors.reshape(shape)

    def _compute_latents(
        self, conditions: Conditions, integrated: list[int], nodes: Floats
    ) -> tuple[Vector, Vector]:
        """Compute the factors and reliability factors, each broadcastable to (draw, row, node).

        A factor in neither `conditions` nor `integrated` is set to its conditional mean, and its
        variance is absorbed into the reliability factors.
        """
        model, factor_count = self._equations, len(self._spec.factors)
        means, unconditioned, covariance = self._condition_latents(conditions)
        cholesky_factor = self._compute_cholesky_factor(
            conditions, integrated, unconditioned, covariance
        )
        deviations = [
            dot([_add_node_axis(entry) for entry in row], list(nodes)) for row in cholesky_factor
        ]
        factors: Vector = [_add_node_axis(mean) for mean in means[:factor_count]]
        for f, deviation in zip(integrated, deviations, strict=False):
            factors[f], means[f] = factors[f] + deviation, 0.0
        effects = [
            np.where(levels < 0, 0.0, take(effect, levels))
            for effect, levels in zip(model.group_effects, conditions.groups.T, strict=True)
        ]
        rel: Vector = [0.0] * len(self._spec.rel_names)
        for k, deviation in zip(self._rel_indices, deviations[len(integrated) :], strict=True):
            mean = model.predict_rel_from_covariates(k, list(conditions.covariates.T), effects)
            mean = (
                mean
                + model.predict_rel_from_factors(k, means[:factor_count])
                + means[factor_count + k]
            )
            rel[k] = sum(
                (self._interpolate_effect(k, f, factors[f]) for f in integrated), deviation
            ) + _add_node_axis(mean)
        return factors, rel

    def _condition_latents(self, conditions: Conditions) -> tuple[Vector, list[int], Matrix]:
        """Return all latent means, the unconditioned variables' indices, and their covariance."""
        model = self._equations
        means = model.predict_factor_means(list(conditions.covariates.T)) + [0.0] * len(
            self._spec.rel_names
        )
        conditioned = sorted(conditions.factors)
        unconditioned = [i for i in range(len(means)) if i not in conditioned]
        slopes, covariance = condition_normal(self._latent_covariance, unconditioned, conditioned)
        scores = [
            (conditions.factors[f] - self._factor_units[f][0]) / self._factor_units[f][1]
            for f in conditioned
        ]
        residuals = [score - means[f] for f, score in zip(conditioned, scores, strict=True)]
        for i, row in zip(unconditioned, slopes, strict=True):
            means[i] = dot(row, residuals, means[i])
        for f, score in zip(conditioned, scores, strict=True):
            means[f] = score
        return means, unconditioned, covariance

    def _interpolate_effect(self, reliability: int, factor: int, scores: Floats) -> Floats:
        """Interpolate the effect of `factor` on `reliability`, relative to a score of 0.

        A lookup table is faster than evaluating the HSGP basis at every node.
        """
        if (reliability, factor) not in self._effect_tables:
            at_zero: Vector = [0.0] * len(self._spec.factors)
            grid_scores = [*at_zero[:factor], _FACTOR_GRID, *at_zero[factor + 1 :]]
            table = np.empty((1, self._draw_count, len(_FACTOR_GRID)), np.float32)
            table[0] = self._equations.predict_rel_from_factors(reliability, grid_scores)
            table[0] -= self._equations.predict_rel_from_factors(reliability, at_zero)
            self._effect_tables[reliability, factor] = table
        scores = np.broadcast_to(scores, (self._draw_count, *scores.shape[1:]))
        values, table = np.empty(scores.shape, np.float32), self._effect_tables[reliability, factor]
        for rows in iterate_draw_blocks(len(scores), 4 * scores[0].size):
            flat = scores[rows].reshape(-1, scores[0].size)
            values[rows] = interpolate_linear(table[:, rows], flat).reshape(-1, *scores.shape[1:])
        return values

    def _compute_cholesky_factor(
        self,
        conditions: Conditions,
        integrated: list[int],
        unconditioned: list[int],
        covariance: Matrix,
    ) -> Matrix:
        """Compute the Cholesky factor of the `integrated` factors and each r's residual."""
        model, factor_count = self._equations, len(self._spec.factors)
        weights: Matrix = [[float(i == f) for i in unconditioned] for f in integrated]
        for k in self._rel_indices:
            paths = [0.0 if f in integrated else path for f, path in enumerate(model.rel_path[k])]
            weights.append(
                [
                    paths[i] if i < factor_count else float(i == factor_count + k)
                    for i in unconditioned
                ]
            )
        joint = [[quadratic_form(a, covariance, b) for b in weights] for a in weights]
        for g, grouping in enumerate(self._spec.groupings):
            if grouping.reliability is not None and grouping.reliability in self._rel_indices:
                i = len(integrated) + self._rel_indices.index(grouping.reliability)
                joint[i][i] = joint[i][i] + model.group_sd[g] ** 2 * (conditions.groups[:, g] < 0)
        return cholesky(joint)


def _add_node_axis(value: Value) -> Value:
    """Append a node axis to a value that broadcasts to (draw, row). Keep structural zeros."""
    return value if is_zero(value) else np.asarray(value, np.float32)[..., None]


def _stack_variables(variables: Vector, shape: tuple[int, int, int]) -> Floats:
    """Stack `variables`, broadcast to (draw, row, node), as (draw, row * node, variable)."""
    points = np.zeros((len(variables), *shape), np.float32)
    for point, variable in zip(points, variables, strict=True):
        if not is_zero(variable):
            point[...] = variable
    return points.reshape(len(variables), shape[0], shape[1] * shape[2]).transpose(1, 2, 0)


def _make_quadrature_rule(dimension_count: int, *, is_smooth: bool) -> tuple[Floats, Floats]:
    """Return standard normal nodes, with shape (dimension, 1, 1, node), and their weights."""
    if dimension_count == 0:
        return np.empty((0, 1, 1, 1)), np.ones(1)
    if dimension_count == 1 and is_smooth:
        nodes, weights = np.polynomial.hermite_e.hermegauss(_GAUSS_NODE_COUNT)
        return nodes[None, None, None], weights / weights.sum()
    # Moment matching makes the rule exact for quadratic integrands.
    points = _draw_sobol_normals(dimension_count, _SOBOL_NODE_COUNT, 0)
    points -= points.mean(axis=1, keepdims=True)
    points = np.linalg.solve(np.linalg.cholesky(points @ points.T / _SOBOL_NODE_COUNT), points)
    return points[:, None, None], np.full(_SOBOL_NODE_COUNT, 1 / _SOBOL_NODE_COUNT)


def _draw_sobol_normals(dimension_count: int, point_count: int, seed: int) -> Floats:
    """Draw standard normal scrambled Sobol points, with shape (dimension, point)."""
    points = qmc.Sobol(dimension_count, rng=seed).random_base2((point_count - 1).bit_length())[
        :point_count
    ]
    return ndtri(np.clip(points.T, 1e-9, 1 - 1e-9))
