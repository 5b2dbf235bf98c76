"""The reliability of a person-level quantity as a function of the number of trials.

A person's effects have the prior covariance LL', and n trials add the information n·I. To a normal
approximation, a quantity with the gradient g keeps the variance g'L (1 + n·L'IL)⁻¹ L'g of its
g'LL'g. Reliability is 1 minus the ratio of their sums over people. That is exact for the location
effects of a conjugate family, given the parameters.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyrelfac.analysis.mixed.effects import Contrast, build_averaging_matrix
from pyrelfac.common.arrays import Array, select_draw_indices
from pyrelfac.common.linalg import Vector, stack_matrix
from pyrelfac.models.draws import Draws
from pyrelfac.models.mixed import (
    Coefficients,
    build_row_cells,
    get_coefficients,
    predict_cells,
    select_effects,
)
from pyrelfac.spec.mixed.build import is_nested
from pyrelfac.spec.mixed.cells import Cells, merge_cells
from pyrelfac.spec.mixed.types import MixedSpec

MAX_TRIAL_COUNT = 1_000_000
_DRAW_COUNT, _MAX_PERSON_COUNT = 400, 500
_STEP = 1e-5
# The effects of an enclosing grouping count as known if each has this many levels within it.
_MIN_CLUSTER_SIZE = 10


@dataclass(frozen=True, eq=False)
class ReliabilityCurve:
    """For each (draw, component): its share of the true variance, and one trial's information."""

    shares: Array
    rates: Array
    # The pilot's trial count, and the share by which its unreliability exceeds the prediction.
    pilot_trial_count: float = 1.0
    excess: float = 0.0

    def _compute_unreliability(self, trial_count: float | Array) -> Array:
        return np.sum(self.shares / (1 + np.reshape(trial_count, (-1, 1)) * self.rates), axis=1)

    @cached_property
    def _pilot_unreliability(self) -> Array:
        return self._compute_unreliability(self.pilot_trial_count)

    def calibrate(self, trial_count: float, rmu: float) -> ReliabilityCurve:
        """Lower the curve to the pilot's own `rmu`, which also pays for estimating the parameters.

        As in empirical Bayes estimation, that loss falls with the square of the unreliability.
        """
        excess = (1 - rmu) / self._compute_unreliability(trial_count).mean() - 1
        return replace(self, pilot_trial_count=trial_count, excess=float(np.fmax(excess, 0)))

    def evaluate(self, trial_count: float | Array) -> Array:
        """Compute each draw's reliability at one trial count, or at one for each draw."""
        unreliability = self._compute_unreliability(trial_count)
        factor = 1 + self.excess * np.minimum(unreliability / self._pilot_unreliability, 1)
        return np.maximum(1 - factor * unreliability, 0)

    def solve(self, target: float, *, pooled: bool) -> Array:
        """Find the trial count at which each draw, or if `pooled` their mean, reaches `target`."""
        low = np.zeros(1 if pooled else len(self.shares))
        high = low + MAX_TRIAL_COUNT + 1
        while np.any(high - low > 1):
            middle = (low + high + 1) // 2
            reliability = self.evaluate(middle)
            is_reached = (reliability.mean() if pooled else reliability) >= target
            low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
        return np.where(high > MAX_TRIAL_COUNT, np.inf, high)


def validate_not_nested(spec: MixedSpec, g: int) -> None:
    """Validate that no other grouping's effects are confounded with those of grouping `g`."""
    own = spec.groupings[g]
    for other in spec.groupings:
        is_small = len(own.labels) < _MIN_CLUSTER_SIZE * len(other.labels)
        if is_nested(other, own) or (is_small and is_nested(own, other)):
            raise ValueError(
                f"plan_trials() can't separate the effects of {own.column} from those of "
                f"{other.column}, since one is nested in the other. Simulate the study with "
                "pyrelfac.plan(text, n, trials=..., values=fit.parameters(), ...)."
            )


def compute_reliability_curves(
    draws: Draws[MixedSpec], g: int, quantities: Mapping[str, int | Contrast]
) -> dict[str, ReliabilityCurve]:
    """Compute the curve of each quantity of grouping `g`: an effect, by its index, or a contrast.

    The fitted people stand for new ones, each with their own mix of trials.
    """
    spec, total = draws.spec, draws.parameter[..., 0].size
    cells, person_count = merge_cells(build_row_cells(spec))[0], len(spec.groupings[g].labels)
    people = select_draw_indices(min(person_count, _MAX_PERSON_COUNT), person_count)
    cells = cells.select(np.flatnonzero(np.isin(cells.groups[:, g], people)))
    averaging = build_averaging_matrix(np.searchsorted(people, cells.groups[:, g]), cells.count)
    rates, variances = [], {name: list[Array]() for name in quantities}
    for i in select_draw_indices(min(total, _DRAW_COUNT), total).tolist():
        coefficients, effects = get_coefficients(draws, i), select_effects(draws, i)
        lower = stack_matrix(coefficients.cholesky_factors[g], ())
        information = averaging @ _compute_information(spec, g, coefficients, effects, cells)
        values, vectors = np.linalg.eigh(lower.T @ information.reshape(-1, *lower.shape) @ lower)
        rates.append(np.maximum(values, 0).ravel())
        for name, quantity in quantities.items():
            if isinstance(quantity, Contrast):
                gradient = _differentiate(quantity, coefficients, effects)[people, None]
            else:
                gradient = spec.get_effect_transform(g)[quantity]
            variances[name].append(np.ravel(gradient @ lower @ vectors) ** 2)
    return {
        name: ReliabilityCurve(own / np.sum(own, axis=1, keepdims=True), np.array(rates))
        for name, own in variances.items()
    }


def _compute_information(
    spec: MixedSpec, g: int, coefficients: Coefficients, effects: Mapping[int, Vector], cells: Cells
) -> Array:
    """Compute one trial's information about the effects of `g`, as (cell, flattened matrix)."""
    information = predict_cells(spec, coefficients, effects, cells).information
    location, both, scale = np.broadcast_arrays(*information, cells.y)[:3]
    columns = np.hstack([cells.rel[g], cells.mean[g]])
    is_mean = (np.arange(columns.shape[1]) >= cells.rel[g].shape[1]).astype(int)
    weights = np.column_stack([scale, both, location])[:, np.add.outer(is_mean, is_mean)]
    return (weights * columns[:, :, None] * columns[:, None, :]).reshape(len(columns), -1)


def _differentiate(
    contrast: Contrast, coefficients: Coefficients, effects: Mapping[int, Vector]
) -> Array:
    """Differentiate each person's value by their own effects, as (person, effect)."""
    g, value = contrast.grouping, contrast.evaluate(coefficients, effects)
    moved = (list(effects[g] + step[:, None]) for step in _STEP * np.eye(len(effects[g])))
    changes = [contrast.evaluate(coefficients, {**effects, g: own}) - value for own in moved]
    return np.column_stack(changes) / _STEP
