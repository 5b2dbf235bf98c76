"""The conditional reparameterization of a mixed model's effects.

Effects are L·w, with w standard normal. The sampler moves z, where w = mean + scale·z under a
normal approximation to the conditional posterior of w. For a conjugate family it is exact for the
innermost grouping's effects on the location, so z = 0 integrates them out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pyrelfac.autodiff.tape import Node
from pyrelfac.backends.tape.backend import (
    TapeBackend,
    compute_standard_normal_log_density,
    transform_to_normal,
)
from pyrelfac.backends.tape.mixed.batches import Batch, build_batch, split_batch
from pyrelfac.backends.tape.mixed.initial_estimates import InitialEstimates
from pyrelfac.common.arrays import Array, Index, split_by_sizes
from pyrelfac.common.linalg import (
    LOG_SQRT_TWO_PI,
    Matrix,
    Vector,
    cholesky,
    dot,
    quadratic_form,
    subtract_dot,
    sum_log_diagonal,
    transpose,
    zeros,
)
from pyrelfac.common.ops import Value, fold_constant
from pyrelfac.models.mixed import GroupingSite, get_shape_site, predict_cells, split_columns
from pyrelfac.models.priors import compute_log_prior, get_bounds
from pyrelfac.models.sites import EffectSite, LatentSite
from pyrelfac.spec.mixed.cells import Cells
from pyrelfac.spec.parameters import Parameter

# Up to this many effects of the outer groupings join the parameters' dense preconditioner.
_MAX_PRECONDITIONED_EFFECTS = 400
# Slopes' SDs are often a few hundredths of the outcome's, and mix best on a linear scale.
_SD_SOFTPLUS_SCALE = 0.02
_GP_STARTS, _GP_SOFTPLUS_SCALE = {"gp_amplitude": 0.3, "gp_length_scale": 1.0}, 0.5
# Levels with more cells than the first number have them evaluated in runs of the second.
_MAX_SLOT_COUNT, _RUN_LENGTH = 16, 8


@dataclass(frozen=True)
class _WhitenedEffects:
    """Values of w, and the Cholesky factor of the precision that standardized them."""

    values: Vector
    cholesky_factor: Matrix

    def compute_log_density(self) -> Value:
        """Compute the prior of w, with the Jacobian from z."""
        log_jacobian = -sum_log_diagonal(self.cholesky_factor)
        return compute_standard_normal_log_density(self.values) + log_jacobian


class MixedTapeBackend(TapeBackend):
    """Records a mixed model on sufficient statistics, with a plate for each batch of levels.

    Attributes
    ----------
    pieces
        For each grouping: the levels of each plate, with their standardized effects.
    plate_totals
        The log density of each plate's elements, with their number. Unless `splits_batches`, the
        elements are the levels of the batches.
    """

    def __init__(
        self, estimates: InitialEstimates, batches: Sequence[Batch], splits_batches: bool
    ) -> None:
        super().__init__()
        self._estimates, self._spec, self._batches = estimates, estimates.spec, batches
        self._innermost, self._is_conjugate = (
            estimates.innermost,
            self._spec.outcome.family.is_conjugate,
        )
        self._rel_count = len(self._spec.groupings[self._innermost].rel)
        self.pieces: list[list[tuple[Index, Vector]]] = [[] for _ in self._spec.groupings]
        self._batch, self._splits_batches = batches[0], splits_batches
        self.plate_totals: list[tuple[Node, int]] = []
        self._marginalized: list[tuple[GroupingSite, Batch, Vector]] = []

    @cached_property
    def _shape(self) -> Value:
        """The family's one shape parameter, which is created before those that depend on it."""
        ((_, p),) = get_shape_site(self._spec).rows
        return self.create_parameter(p, self._estimates.shape[0], softplus_scale=None)

    @cached_property
    def _log_stretch(self) -> Value:
        """The log of the factor by which a shift above its estimate widens log(y - shift)."""
        if (outcome := self._spec.outcome).family.shape_kind != "shift":
            return 0.0
        return (
            outcome.linearize_shape(self._estimates.shape)[0]
            - outcome.linearize_shape([self._shape])[0]
        )

    def sample_parameter(self, p: Parameter) -> Value:
        mean, rel, stretch = self._estimates.mean, self._estimates.rel, self._log_stretch
        unit = np.exp(stretch) if p.kind in ("slope", "group_sd") else 1.0
        if (g := p.grouping) is not None:
            sd = np.r_[rel.covariances[g].diagonal(), mean.covariances[g].diagonal()][p.row] ** 0.5
            return self.create_parameter(p, sd, softplus_scale=_SD_SOFTPLUS_SCALE, unit=unit)
        if p.kind == self._spec.outcome.family.shape_kind:
            return self._shape
        if p.kind in _GP_STARTS:
            return self.create_parameter(p, _GP_STARTS[p.kind], softplus_scale=_GP_SOFTPLUS_SCALE)
        start = (mean if p.kind in ("intercept", "slope") else rel).coefficients[p.row]
        start = -start if p.kind == "log_sd" else start
        if p.kind not in ("intercept", "log_sd") or np.isfinite(get_bounds(p)).any():
            return self.create_parameter(p, start, unit=unit)
        # These two follow the shift along a curve, which no linear preconditioner straightens.
        rate = 1.0 if p.kind == "log_sd" else -1 / self._spec.outcome.scale
        value = self.create_coordinate(p.name, start) + rate * stretch
        self.terms.append(compute_log_prior(p.prior, value))
        return value

    def get_initial_threshold(self, p: Parameter) -> float:
        return self._estimates.shape[p.column]

    def sample_effects(self, site: EffectSite) -> list[Vector]:
        """Set the GP weights of each formula jointly, from an approximation to their posterior."""
        weights: Vector = []
        spec, estimates = self._spec, self._estimates
        for fit, design in ((estimates.mean, spec.mean), (estimates.rel, spec.rel)):
            blocks = zip(spec.smooths, site.sds, strict=True)
            if sds := [sd for x, own in blocks if x.is_rel == (design is spec.rel) for sd in own]:
                information, vector = fit.approximate_fixed(len(design), self._innermost)
                factor = [
                    [sd if i == j else 0.0 for j in range(len(sds))] for i, sd in enumerate(sds)
                ]
                z: Vector = [self.create_coordinate(site.name) for _ in sds]
                white = _reparameterize_normal(factor, information.tolist(), vector.tolist(), z)
                self.terms.append(white.compute_log_density())
                weights += [sd * w for sd, w in zip(sds, white.values, strict=True)]
        return split_by_sizes(weights, site.sizes)

    def iterate_plates(self, data: Any) -> Iterator[Any]:
        """Replace the rows by cells, and yield each batch as one cell of each level at a time."""
        for batch in self._batches:
            with self.tape.plate(len(batch.people)):
                self._batch = batch
                is_long = len(batch.cells) > _MAX_SLOT_COUNT and not self._is_conjugate
                if is_long and self._splits_batches:
                    yield self._iterate_runs(batch)
                else:
                    yield _get_slots(self._estimates.cells, batch)
                    self._close_plate()

    def _iterate_runs(self, batch: Batch) -> Iterator[Cells]:
        """Yield the cells in a second plate, whose short program keeps its values in cache."""
        self._close_plate()
        runs = split_batch(batch, _RUN_LENGTH)
        with self.tape.plate(len(runs.people)):
            for cells in _get_slots(self._estimates.cells, runs):
                cells.groups[:, self._innermost] = runs.people
                yield cells
            self._close_plate()

    def _close_plate(self) -> None:
        """Move the sum of the active plate's terms to `plate_totals`."""
        assert self.tape.active_plate is not None
        total = self.tape.as_node(sum(self.plate_terms))
        self.plate_totals.append((total, self.tape.active_plate.length))
        self.plate_terms.clear()

    def sample_latent(self, site: LatentSite) -> Vector:
        assert isinstance(site, GroupingSite)
        if site.grouping != self._innermost:
            return self._sample_outer(site)
        batch, rel = self._batch, self._sample_rel(site, self._batch)
        location = self._sample_location(site, batch, rel.values, self._is_conjugate)
        self.plate_terms += [rel.compute_log_density(), location.compute_log_density()]
        effects = [dot(row, rel.values + location.values) for row in site.cholesky_factor]
        if self._is_conjugate:
            self.plate_terms.append(len(location.values) * LOG_SQRT_TWO_PI)
            self._marginalized.append((site, batch, rel.values))
        else:
            self.pieces[site.grouping].append((batch.people, effects))
        return effects

    def sample_marginalized(self) -> None:
        """Add what was integrated out to `pieces`, in plates that follow all that is sampled."""
        for site, batch, rel in self._marginalized:
            with self.tape.plate(len(batch.people)):
                white: Vector = [self.tape.gather(w, np.arange(len(batch.people))) for w in rel]
                white += self._sample_location(site, batch, white, marginalize=False).values
                effects = [dot(row, white) for row in site.cholesky_factor]
                self.pieces[site.grouping].append((batch.people, effects))

    def _approximate_likelihood(self, site: GroupingSite, levels: Index) -> tuple[Matrix, Vector]:
        """Return the approximate information matrix and vector of the effects of `levels`."""
        information, vector = zeros(len(site.mean), len(site.mean)), list[Value]()
        shape = self._spec.outcome.linearize_shape(site.coefficients.shape)
        fixed = site.coefficients.rel + shape, site.coefficients.mean + shape
        for part, coefficients in zip(
            self._estimates.likelihoods[site.grouping], fixed, strict=True
        ):
            start, size = len(vector), part.information_vector.shape[1]
            for i in range(size):
                information[start + i][start : start + size] = split_columns(
                    part.information[levels, i]
                )
                at_zero = fold_constant(part.information_vector[levels, i])
                vector.append(
                    subtract_dot(at_zero, split_columns(part.slope[levels, i]), coefficients)
                )
        return information, vector

    def _sample_rel(self, site: GroupingSite, batch: Batch) -> _WhitenedEffects:
        """Set the w of the effects on rel, from new variables of the plate."""
        if not (count := self._rel_count):
            return _WhitenedEffects([], [])
        # The last variables have their marginal distribution, so those of rel move to the end.
        columns = [row[count:] + row[:count] for row in site.cholesky_factor]
        z = [0.0] * (len(columns) - count) + [self.tape.create_variable() for _ in range(count)]
        joint = _reparameterize_normal(
            columns, *self._approximate_likelihood(site, batch.people), z
        )
        lower = [row[-count:] for row in joint.cholesky_factor[-count:]]
        return _WhitenedEffects(joint.values[-count:], lower)

    def _sample_location(
        self, site: GroupingSite, batch: Batch, rel_white: Vector, marginalize: bool
    ) -> _WhitenedEffects:
        """Set the w of the location effects: at their conditional mean, or from variables."""
        count, coefficients, source = self._rel_count, site.coefficients, self._estimates.cells
        size, expected = len(site.mean) - count, [dot(x, rel_white) for x in site.cholesky_factor]
        information, vector = zeros(size, size), [0.0] * size
        effects = {**site.other_effects, site.grouping: expected[:count] + [0.0] * size}
        if not self._is_conjugate:
            source, shape = (
                self._estimates.working_cells,
                self._spec.outcome.linearize_shape(coefficients.shape),
            )
            batch = build_batch(source.groups[:, site.grouping], batch.people)
            coefficients = replace(coefficients, mean=coefficients.mean + shape)
        for cells in _get_slots(source, batch):
            given = predict_cells(self._spec, coefficients, effects, cells)
            weight, residual = 1.0, given.data.y - given.predictors.location
            if self._is_conjugate:
                weight = np.exp(2.0 * given.predictors.log_precision)
            else:
                residual = residual - given.predictors.log_precision
            columns = split_columns(cells.mean[site.grouping])
            for i, column in enumerate(columns):
                weighted = dot([weight], [column])
                vector[i] = dot([weighted], [residual], vector[i])
                for j, other in enumerate(columns[: i + 1]):
                    information[i][j] = information[j][i] = dot(
                        [weighted], [other], information[i][j]
                    )
        vector = [
            subtract_dot(x, row, expected[count:])
            for x, row in zip(vector, information, strict=True)
        ]
        z = [0.0 if marginalize else self.tape.create_variable() for _ in vector]
        lower = [row[count:] for row in site.cholesky_factor[count:]]
        return _reparameterize_normal(lower, information, vector, z)

    def _sample_outer(self, site: GroupingSite) -> Vector:
        """Set the effects of a grouping other than the innermost, in a plate over its levels."""
        groupings, g, estimates = self._spec.groupings, site.grouping, self._estimates
        sizes = [
            len(x.labels) * len(x.names) for k, x in enumerate(groupings) if k != self._innermost
        ]
        is_dense, levels = (
            sum(sizes) <= _MAX_PRECONDITIONED_EFFECTS,
            np.arange(len(groupings[g].labels)),
        )
        parts = zip(estimates.likelihoods[g], (estimates.rel, estimates.mean), strict=True)
        precisions = np.hstack(
            [
                x.information.diagonal(0, 1, 2) + 1 / fit.covariances[g].diagonal()
                for x, fit in parts
            ]
        )
        with self.tape.plate(len(levels)):
            z: Vector = []
            for name, precision in zip(groupings[g].names, precisions.T, strict=True):
                free = [
                    self.create_coordinate(f"{name}[{i}]", 0.0, is_dense or i == 0) for i in levels
                ]
                z.append(self.tape.gather(_reflect(free, np.sqrt(precision)), levels))
            # The first effect on the location is the best identified. Set last, it depends on its
            # own z alone, whatever the correlations.
            order = np.roll(np.arange(len(z)), -len(groupings[g].rel)).tolist()
            factor, z = _reorder_cholesky(site.cholesky_factor, order), [z[k] for k in order[::-1]]
            white = _reparameterize_normal(factor, *self._approximate_likelihood(site, levels), z)
            self.terms.append(white.compute_log_density())
            self.pieces[g].append((levels, [dot(row, white.values) for row in factor]))
        return self.pieces[g][0][1]


def _get_slots(cells: Cells, batch: Batch) -> list[Cells]:
    return list(map(cells.take, batch.cells, batch.present, strict=True))


def _reparameterize_normal(
    factor: Matrix, information: Matrix, information_vector: Vector, z: Vector
) -> _WhitenedEffects:
    """Set w from `z`, given a quadratic log likelihood of the effects, which are factor·w."""
    columns = transpose(factor)
    lower = cholesky(
        [
            [
                quadratic_form(a, information, b) + float(i == j)
                for j, b in enumerate(columns[: i + 1])
            ]
            for i, a in enumerate(columns)
        ]
    )
    vector = [dot(column, information_vector) for column in columns]
    return _WhitenedEffects(transform_to_normal(lower, vector, z), lower)


def _reorder_cholesky(factor: Matrix, order: list[int]) -> Matrix:
    """Refactor the same covariance: its Cholesky factor in `order`, with the last column first."""
    lower = cholesky([[dot(factor[i], factor[j]) for j in order] for i in order])
    return [lower[order.index(i)][::-1] for i in range(len(factor))]


def _reflect(values: Sequence[Value], direction: Array) -> Vector:
    """Apply a Householder reflection, after which the first value moves all along `direction`.

    A shift of all levels trades off against a fixed effect. As one coordinate, that shift can join
    the dense preconditioner however many levels there are.
    """
    normal = direction / np.linalg.norm(direction)
    normal[0] += 1.0
    projection = dot(values, normal.tolist()) / normal[0]
    return [x - projection * weight for x, weight in zip(values, normal.tolist(), strict=True)]
