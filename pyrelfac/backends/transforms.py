"""Bijections from unconstrained coordinates to the supports of parameters."""

from collections.abc import Callable, Iterator

import numpy as np

from pyrelfac.common.linalg import (
    Vector,
    cholesky,
    dot,
    identity,
    select_submatrix,
    sum_log_diagonal,
)
from pyrelfac.common.ops import Value, softplus
from pyrelfac.models.factor.equations import compute_covariate_covariance
from pyrelfac.models.factor.parameters import StructuralPriorSite
from pyrelfac.models.factor.structural import StructuralModel
from pyrelfac.models.priors import CorrelationBlock, JointPriorSite

# Creates an unconstrained coordinate, given its name and its initial value.
type CoordinateFactory = Callable[[str, float], Value]

# Paths are scaled by exp(rate·explained variance), which lightens their coordinates' tails.
PATH_STRETCH_RATE = 1 / 6
DEFAULT_SOFTPLUS_SCALE = 0.1


class Transforms:
    """Creates constrained values, and collects the log Jacobian determinants in `terms`."""

    def __init__(self, create_coordinate: CoordinateFactory) -> None:
        self._create, self.terms = create_coordinate, list[Value]()

    def create_positive(self, name: str, start: float, softplus_scale: float | None) -> Value:
        """Create a positive value: linear in its coordinate above `softplus_scale`, if given.

        On the log scale, a posterior that reaches zero has unbounded curvature in its upper tail,
        where trajectories diverge. The softplus bounds it.
        """
        if softplus_scale is None:
            x = self._create(name, np.log(start))
            self.terms.append(x)
            return np.exp(x)
        ratio = start / softplus_scale
        x = self._create(name, ratio + np.log(-np.expm1(-ratio)))
        self.terms.append(x - softplus(x) + np.log(softplus_scale))
        return softplus_scale * softplus(x)

    def create_bounded(
        self,
        name: str,
        bounds: tuple[float, float],
        start: float,
        softplus_scale: float | None = DEFAULT_SOFTPLUS_SCALE,
        unit: Value = 1.0,
    ) -> Value:
        """Create a value within `bounds`.

        Unless both bounds are finite, the coordinate and `start` measure it in multiples of `unit`,
        which may depend on earlier values.
        """
        low, high = bounds
        if np.isfinite(bounds).all():
            fraction = np.clip((start - low) / (high - low), 0.05, 0.95)
            x = self._create(name, np.log(fraction / (1 - fraction)))
            self.terms.append(x - 2.0 * softplus(x) + np.log(high - low))
            return low + (high - low) * np.exp(x - softplus(x))
        self.terms.append(np.log(unit))
        if np.isfinite(low):
            return low + unit * self.create_positive(name, max(start - low, 0.02), softplus_scale)
        if np.isfinite(high):
            return high - unit * self.create_positive(name, max(high - start, 0.02), softplus_scale)
        return unit * self._create(name, start)

    def create_joint(self, site: JointPriorSite, starts: list[float]) -> Vector:
        """Create the values of `site`. `starts` has increasing initial values for thresholds."""
        values: Vector = [0.0] * len(site.rows)
        for k, (_, p) in enumerate(site.rows):
            if p.kind == "threshold" and site.is_first_threshold[k]:
                values[k] = self._create(p.qualified_name, starts[k])
            elif p.kind == "threshold":
                step = starts[k] - starts[k - 1]
                values[k] = values[k - 1] + self.create_positive(p.qualified_name, step, step / 2)
        for block in site.correlation_blocks:
            self._create_correlations(site, block, values)
        if isinstance(site, StructuralPriorSite):
            self._create_paths(site, values)
        return values

    def _create_correlations(
        self, site: JointPriorSite, block: CorrelationBlock, values: Vector
    ) -> None:
        """Map partial correlations to the ellipsoid that earlier rows leave for each row.

        Every position is then positive definite, for any pattern of zeros.
        """
        (size, cells), matrix = block, identity(block[0])
        for i in range(1, size):
            columns, axes = find_ellipsoid(matrix, cells, i)
            unit_ball, radius, jacobian = [], 1.0, 1.0
            for j, axis in zip(columns, axes, strict=True):
                growth = np.exp(self._create(site.rows[cells[i, j]][1].qualified_name, 0.0))
                sech = 2.0 / (growth + 1.0 / growth)
                unit_ball.append(radius * (1.0 - sech / growth))
                jacobian, radius = jacobian * radius * sech * sech, radius * sech
                values[cells[i, j]] = matrix[i][j] = matrix[j][i] = dot(axis, unit_ball)
            self.terms.append(np.log(jacobian) + sum_log_diagonal(axes))

    def _create_paths(self, site: StructuralPriorSite, values: Vector) -> None:
        """Read each factor's coordinates as paths beside a unit disturbance, and standardize."""
        for structure, indices in iterate_regressions(site, values):
            for k in indices:
                p = site.rows[k][1]
                values[k] = (
                    p.sign * self.create_positive(p.qualified_name, 0.7, DEFAULT_SOFTPLUS_SCALE)
                    if p.sign
                    else self._create(p.qualified_name, 0.0)
                )
            explained, covariance = structure.compute_moments(
                *get_regression(site, values, indices)
            )
            stretch = np.exp(PATH_STRETCH_RATE * explained)
            variance = 1.0 + stretch * (stretch * explained + 2.0 * covariance)
            scale = stretch / np.sqrt(variance)
            jacobian = (1.0 + 2 * PATH_STRETCH_RATE * explained) * (1.0 + stretch * covariance)
            self.terms.append(len(indices) * np.log(scale) + np.log(jacobian / variance))
            for k in indices:
                values[k] = scale * values[k]


def find_ellipsoid(
    matrix: list[Vector], cells: dict[tuple[int, int], int], row: int
) -> tuple[list[int], list[Vector]]:
    """Return the free columns of `row`, and the axes of the ellipsoid that holds their values."""
    columns = [j for j in range(row) if (row, j) in cells]
    order, last = (
        [j for j in range(row) if j not in columns] + columns,
        range(row - len(columns), row),
    )
    return columns, select_submatrix(cholesky(select_submatrix(matrix, order, order)), last, last)


def iterate_regressions(
    site: StructuralPriorSite, values: Vector
) -> Iterator[tuple[StructuralModel, list[int]]]:
    """Yield the model of the earlier factors, and the indices in `site` of the next one's paths.

    The caller may set those `values` before it continues.
    """
    correlation = identity(len(site.spec.factors) + len(site.spec.rel_names))
    for (_, p), value in zip(site.rows, values, strict=True):
        if p.kind == "correlation":
            correlation[p.row][p.column] = correlation[p.column][p.row] = value
    structure = StructuralModel(correlation, compute_covariate_covariance(site.spec))
    for f in range(len(site.spec.factors)):
        indices = [
            k for k, (_, p) in enumerate(site.rows) if p.row == f and p.kind != "correlation"
        ]
        if indices:
            yield structure, indices
        structure.add(*get_regression(site, values, indices))


def get_regression(
    site: StructuralPriorSite, values: Vector, indices: list[int]
) -> tuple[Vector, Vector]:
    """Arrange one factor's `values` as paths from every factor and slopes of every covariate."""
    paths, slopes = [0.0] * len(site.spec.factors), [0.0] * len(site.spec.covariates)
    for k in indices:
        p = site.rows[k][1]
        (paths if p.kind == "path" else slopes)[p.column] = values[k]
    return paths, slopes
