"""The distribution of a person's responses, given their means and error SDs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pyrelfac.common.arrays import Array
from pyrelfac.common.graphs import find_connected_components
from pyrelfac.common.linalg import (
    LOG_SQRT_TWO_PI,
    Matrix,
    Vector,
    cholesky,
    dot,
    solve_lower,
    subtract_dot,
    sum_log_diagonal,
)
from pyrelfac.common.ops import Value, fold_constant, is_zero, log_normal_interval, softplus, take
from pyrelfac.common.rectangle import log_normal_rectangle
from pyrelfac.families.errors import ErrorDistribution
from pyrelfac.families.response_types import ItemResponses
from pyrelfac.spec.factor.types import Item

# The logistic distribution with this slope is within 0.01 of the standard normal.
_LOGISTIC_SLOPE = 1.7


def split_responses(items: Sequence[Item], columns: Iterable[Array]) -> list[ItemResponses]:
    """Split each item's column of encoded responses into exact values and intervals."""
    return [
        item.response_type.split(np.nan_to_num(column), 1.0 - np.isnan(column))
        for item, column in zip(items, columns, strict=True)
    ]


def find_residual_blocks(correlation: Matrix) -> list[list[int]]:
    """Partition the items so that errors in different blocks are independent."""
    size = len(correlation)
    pairs = [(i, j) for i in range(size) for j in range(i) if not is_zero(correlation[i][j])]
    return find_connected_components(size, pairs)


def compute_masked_cholesky(correlation: Matrix, items: Sequence[int], masks: Vector) -> Matrix:
    """Compute the Cholesky factor for `items`, with those whose mask is 0 left independent."""
    pairs = list(zip(items, masks, strict=True))
    return cholesky(
        [
            [1.0 if i == j else dot([correlation[i][j]], [fold_constant(a * b)]) for j, b in pairs]
            for i, a in pairs
        ]
    )


def get_interval_limits(responses: ItemResponses, thresholds: Vector) -> Vector:
    """Return the lower and the upper limit of each person's latent response."""
    edges = responses.get_edges(thresholds)
    return [take(edges, index) for index in (responses.lower, responses.upper)]


@dataclass(frozen=True, eq=False)
class ItemSite:
    """Latent responses ``mean + error / precision``, observed as each item's response type says.

    Each error is a transform of a standard normal, and these have the matrix `correlation`.
    """

    items: Sequence[Item]
    # Encoded responses; NaN where missing.
    columns: Sequence[Array]
    means: Vector
    log_precisions: Vector
    thresholds: Matrix
    correlation: Matrix
    errors: Sequence[ErrorDistribution]
    # By item, the auxiliary standard normal variables of `FactorSpec.auxiliary_items`.
    noise: Mapping[int, Value] = field(default_factory=dict)

    @cached_property
    def blocks(self) -> list[list[int]]:
        """The groups of items whose errors correlate."""
        return find_residual_blocks(self.correlation)

    def draw(self, rng: np.random.Generator) -> dict[str, list[Array]]:
        """Draw the raw ``responses``, and the ``latent_responses`` behind them."""
        noise = list(rng.standard_normal((len(self.items), *np.shape(self.means[0]))))
        rows = zip(self.errors, cholesky(self.correlation), strict=True)
        errors = [error.from_normal(dot(row, noise)) for error, row in rows]
        parts = zip(self.means, self.log_precisions, errors, strict=True)
        latent = [mean + np.exp(-log_precision) * error for mean, log_precision, error in parts]
        scored = zip(self.items, latent, self.thresholds, strict=True)
        responses = [item.response_type.score(x, thresholds) for item, x, thresholds in scored]
        return {"responses": responses, "latent_responses": latent}

    def compute_log_density(self, responses: list[ItemResponses] | None = None) -> Value:
        """Compute the log density of every observed response, in raw units."""
        responses = responses or split_responses(self.items, self.columns)
        types, correlation = [item.response_type for item in self.items], self.correlation
        precisions = [np.exp(value) for value in self.log_precisions]
        is_exact = [fold_constant(column.exact) for column in responses]
        is_bounded = [fold_constant(column.bounded) for column in responses]
        total, squares, constant = 0.0, 0.0, 0.0
        for block in self.blocks:
            if not self.noise.keys().isdisjoint(block):
                total = total + self._estimate_log_density(block, responses)
                continue
            exact = [j for j in block if not (types[j].is_ordinal or is_zero(is_exact[j]))]
            masks = [is_exact[j] for j in exact]
            lower = compute_masked_cholesky(correlation, exact, masks)
            errors = {j: (responses[j].value - self.means[j]) * precisions[j] for j in exact}
            white = solve_lower(
                lower, [self.errors[j].to_normal(errors[j]) * is_exact[j] for j in exact]
            )
            squares = dot(white, white, squares)
            log_jacobians = [
                self.log_precisions[j] + self.errors[j].compute_log_jacobian(errors[j])
                for j in exact
            ]
            total = dot(masks, log_jacobians, total - sum_log_diagonal(lower))
            normalizers = [-LOG_SQRT_TWO_PI - np.log(self.items[j].scale) for j in exact]
            constant = dot(masks, normalizers, constant)

            bounded = [j for j in block if not (types[j].is_exact or is_zero(is_bounded[j]))]
            limits, slopes = [], []
            for j in bounded:
                row = [
                    dot([correlation[j][k]], [fold_constant(is_exact[k] * is_bounded[j])])
                    for k in exact
                ]
                slopes.append(solve_lower(lower, row))
                normal_limits = self._compute_normal_limits(j, responses[j], precisions[j])
                limits.append([subtract_dot(x, slopes[-1], white) for x in normal_limits])
            if bounded:
                first, last = bounded[0], bounded[-1]
                both = fold_constant(is_bounded[first] * is_bounded[last])
                total = total + _log_intervals(limits, slopes, correlation[first][last], both)
        return total - 0.5 * squares + constant

    def _compute_normal_limits(self, j: int, responses: ItemResponses, precision: Value) -> Vector:
        return [
            self.errors[j].to_normal((limit - self.means[j]) * precision)
            for limit in get_interval_limits(responses, self.thresholds[j])
        ]

    def _estimate_log_density(self, block: list[int], responses: list[ItemResponses]) -> Value:
        """Compute the log of a function of `noise` whose mean is the block's density.

        Each error is conditioned on those before it, and one within an interval is set from its
        auxiliary variable, as in the GHK simulator. Sampling these gives the exact posterior.
        """
        order = sorted(block, key=lambda j: not self.items[j].response_type.is_exact)
        masks = [fold_constant(responses[j].exact + responses[j].bounded) for j in order]
        total, white = 0.0, list[Value]()
        for j, row in zip(
            order, compute_masked_cholesky(self.correlation, order, masks), strict=True
        ):
            item, error, own = self.items[j], self.errors[j], responses[j]
            mean, sd, precision = dot(row, white), row[len(white)], np.exp(self.log_precisions[j])
            value, is_exact = 0.0, fold_constant(own.exact)
            if not item.response_type.is_exact:
                limits = [(x - mean) / sd for x in self._compute_normal_limits(j, own, precision)]
                if j in self.noise:
                    value, log_weight = _map_to_interval(self.noise[j], *limits)
                    value, total = value * fold_constant(1.0 - is_exact), total + log_weight
                else:
                    total = total + log_normal_interval(*limits)
            if not item.response_type.is_ordinal:
                standardized = (own.value - self.means[j]) * precision
                z = (error.to_normal(standardized) - mean) / sd
                log_jacobian = self.log_precisions[j] + error.compute_log_jacobian(standardized)
                log_density = log_jacobian - np.log(sd * item.scale) - 0.5 * z * z - LOG_SQRT_TWO_PI
                value, total = value + z * is_exact, total + log_density * is_exact
            white.append(value)
        return total


def _map_to_interval(noise: Value, lower: Value, upper: Value) -> tuple[Value, Value]:
    """Map standard normal `noise` into an interval; also return its log importance weight.

    The map is the quantile transform for a logistic approximation to the normal. The weight's mean
    is the interval's normal probability.
    """
    growth = np.exp(_LOGISTIC_SLOPE * noise)
    below, above = (
        [np.exp(-softplus(sign * _LOGISTIC_SLOPE * limit)) for limit in (lower, upper)]
        for sign in (-1.0, 1.0)
    )
    numerator, denominator = below[0] + below[1] * growth, above[0] + above[1] * growth
    value = np.log(numerator / denominator) / _LOGISTIC_SLOPE
    derivative = growth * (below[1] * above[0] - below[0] * above[1]) / (numerator * denominator)
    return value, np.log(derivative) + 0.5 * (noise * noise - value * value)


def _log_intervals(limits: Matrix, slopes: Matrix, correlation: Value, both: Value) -> Value:
    """Compute the log probability of a block's one or two intervals, given its exact responses.

    `slopes` regress each interval's error on the whitened exact errors.
    """
    sds = [np.sqrt(subtract_dot(1.0, row, row)) for row in slopes]
    limits = [[limit / sd for limit in pair] for pair, sd in zip(limits, sds, strict=True)]
    independent = sum(log_normal_interval(*pair) for pair in limits)
    if len(limits) == 1 or is_zero(both):
        return independent
    # Without both intervals the ratio may exceed 1, and a weight of zero would not cancel NaN.
    partial = both * subtract_dot(correlation, *slopes) / (sds[0] * sds[1])
    joint = log_normal_rectangle(limits[0], limits[1], partial)
    return both * joint + fold_constant(1.0 - both) * independent
