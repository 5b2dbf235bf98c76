"""Jointly truncated priors as PyMC variables that have a density, a transform and a generator.

A Potential would leave the truncation out of prior predictions.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import groupby
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor import TensorVariable

from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.autodiff.program import Program
from pyrelfac.backends.pymc.ops import as_float, stack_vector
from pyrelfac.backends.pymc.priors import build_distribution
from pyrelfac.backends.tape.backend import TapeBackend
from pyrelfac.backends.transforms import (
    DEFAULT_SOFTPLUS_SCALE,
    PATH_STRETCH_RATE,
    Transforms,
    find_ellipsoid,
    get_regression,
    iterate_regressions,
)
from pyrelfac.common.arrays import Array
from pyrelfac.common.linalg import Vector, cholesky, solve_lower, sum_log_diagonal
from pyrelfac.common.ops import Value
from pyrelfac.models.factor.parameters import StructuralPriorSite
from pyrelfac.models.priors import JointPriorSite, fill_block

# Each prior draw is the end of its own slice sampler, after this many sweeps.
_SWEEP_COUNT, _SLICE_WIDTH = 12, 8.0
_NEWTON_STEP_COUNT = 6


def create_joint_prior(
    site: JointPriorSite, dim: str, start_signs: Mapping[str, float]
) -> TensorVariable:
    """Add the variable of `site`."""
    rows = [p for _, p in site.rows]
    is_ordered = rows[0].kind == "threshold"
    transform = _OrderedTransform(site) if is_ordered else _StructuralTransform(site, start_signs)
    options = {
        "logp": lambda value, _: pt.where(
            transform.is_valid(value), transform.compute_log_density(value), -np.inf
        ),
        "support_point": lambda rv, size, point: point,
        "default_transform": transform,
        "signature": "(n)->(n)",
        "dims": dim,
    }
    items = [list(own) for _, own in groupby(rows, lambda p: (p.block, p.row))]
    if is_ordered and all(len({p.prior for p in own}) == 1 for own in items):
        # The order statistics of identical priors have exactly the truncated density.
        def sort_draws(point: Value, size: Value) -> TensorVariable:
            return pt.concatenate([pt.sort(build_distribution(own)) for own in items])

        point = transform.support_point
        return pm.CustomDist(site.name, point, dist=sort_draws, class_name="Ordered", **options)
    sampler, is_lkj = _SliceSampler(site), all(p.prior.family == "LKJ" for p in rows)
    variable = pm.CustomDist(
        site.name,
        transform.support_point,
        random=lambda point, rng, size: sampler.draw_batch(rng, size or ()),
        class_name="LKJ" if is_lkj else "JointlyTruncated",
        **options,
    )
    numba_core_rv_funcify.register(type(variable.owner.op), lambda *_: _compile(sampler.draw))
    return variable


def _compile(draw: Callable[[int], Array]) -> tuple[Any, None]:
    """Call `draw` from numba, where PyTensor's own fallback would warn at every compilation."""

    def call(seed: int) -> Array:
        return draw(seed)

    @numba.njit
    def draw_one(rng: np.random.Generator, point: Array) -> Array:
        seed = rng.integers(0, 2**62)
        with numba.objmode(values="float64[::1]"):
            values = call(int(seed))
        return values

    return draw_one, None


class _SliceSampler:
    """Draws a site's prior by coordinate-wise slice sampling (Neal, 2003) on the tape."""

    def __init__(self, site: JointPriorSite) -> None:
        self._site = site

    def __getstate__(self) -> dict[str, Any]:
        return {"_site": self._site}

    @cached_property
    def _evaluator(self) -> ProgramEvaluator:
        backend = TapeBackend()
        values = backend.sample(self._site)
        return ProgramEvaluator(Program(backend.tape, backend.terms, {"values": values}))

    def draw(self, seed: int) -> Array:
        evaluator, rng = self._evaluator, np.random.default_rng(seed)
        position = evaluator.position
        position[:] = 0.0
        log_density = evaluator.run()
        for k in list(range(len(position))) * _SWEEP_COUNT:
            level, start = log_density - rng.standard_exponential(), position[k]
            # Random widths suit any scale of prior, without adaptation.
            width = _SLICE_WIDTH * np.exp(abs(rng.normal(0, 1.5)))
            low = start - width * rng.random()
            high = low + width
            while True:
                position[k] = proposal = low + (high - low) * rng.random()
                if (log_density := evaluator.run()) >= level and np.isfinite(log_density):
                    break
                low, high = (proposal, high) if proposal < start else (low, proposal)
        return evaluator.get_output("values")

    def draw_batch(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        seeds = rng.integers(2**62, size=shape)
        return np.reshape([self.draw(int(seed)) for seed in seeds.flat], (*shape, -1))


class _OrderedTransform(Transform):
    """Each item's first threshold, and the logs of the steps to the others."""

    name, ndim_supp = "ordered", 1

    def __init__(self, site: JointPriorSite) -> None:
        self._rows = [p for _, p in site.rows]
        self._is_first = np.array(site.is_first_threshold)
        runs = np.cumsum(self._is_first)
        self._cumulate = np.tril(runs[:, None] == runs).astype(float)
        counts = {p.row: p.column + 1 for p in sorted(self._rows, key=lambda p: p.column)}
        ranks = np.array([(p.column + 1) / (counts[p.row] + 1) for p in self._rows])
        self.support_point = 4.0 * ranks - 2.0

    def _get_steps(self, value: Value) -> TensorVariable:
        return value - pt.where(self._is_first, 0.0, pt.roll(value, 1, axis=-1))

    def is_valid(self, value: Value) -> TensorVariable:
        return pt.all(self._is_first | (self._get_steps(value) > 0), axis=-1)

    def compute_log_density(self, value: Value) -> TensorVariable:
        total = as_float(0.0)
        for family in dict.fromkeys(p.prior.family for p in self._rows):
            own = [k for k, p in enumerate(self._rows) if p.prior.family == family]
            distribution = build_distribution([self._rows[k] for k in own])
            total += pm.logp(distribution, value[..., own]).sum(axis=-1)
        return total

    def forward(self, value: Value, *inputs: Value) -> TensorVariable:
        steps = self._get_steps(value)
        return pt.where(self._is_first, steps, pt.log(steps))

    def backward(self, value: Value, *inputs: Value) -> TensorVariable:
        return pt.where(self._is_first, value, pt.exp(value)) @ self._cumulate.T

    def log_jac_det(self, value: Value, *inputs: Value) -> TensorVariable:
        return pt.where(self._is_first, 0.0, value).sum(axis=-1)


class _StructuralTransform(Transform):
    """The tape's own bijection for correlations and standardized paths, with its inverse."""

    name, ndim_supp = "unconstrained", 1

    def __init__(self, site: JointPriorSite, start_signs: Mapping[str, float]) -> None:
        self._site = site
        self._index = {p.qualified_name: k for k, (_, p) in enumerate(site.rows)}
        transforms = Transforms(lambda name, start: start or start_signs.get(name, 0.0))
        self.support_point = np.array(transforms.create_joint(site, []))

    def _unstack(self, value: Value) -> Vector:
        return [value[..., k] for k in range(len(self._index))]

    def _constrain(self, value: Value) -> tuple[Vector, Value]:
        transforms = Transforms(lambda name, _: value[..., self._index[name]])
        return transforms.create_joint(self._site, []), sum(transforms.terms)

    def is_valid(self, value: Value) -> TensorVariable:
        site, values = self._site, self._unstack(value)
        logs = [sum_log_diagonal(cholesky(fill_block(x, values))) for x in site.correlation_blocks]
        logs += [pt.log(p.sign * x) for (_, p), x in zip(site.rows, values, strict=True) if p.sign]
        logs += [pt.log(sd) for _, sd, _ in self._describe_regressions(values)]
        return ~pt.isnan(sum(logs))

    def compute_log_density(self, value: Value) -> TensorVariable:
        return as_float(self._site.compute_log_density(self._unstack(value)))

    def _describe_regressions(self, values: Vector) -> list[tuple[list[int], Value, Value]]:
        """Return each predicted factor's path indices, disturbance SD and explained variance."""
        if not isinstance(site := self._site, StructuralPriorSite):
            return []
        return [
            (
                indices,
                structure.compute_disturbance_sd(*terms),
                structure.compute_moments(*terms)[0],
            )
            for structure, indices in iterate_regressions(site, values)
            for terms in [get_regression(site, values, indices)]
        ]

    def forward(self, value: Value, *inputs: Value) -> TensorVariable:
        values = self._unstack(value)
        coordinates = list(values)
        for block in self._site.correlation_blocks:
            matrix = fill_block(block, values)
            for i in range(1, block[0]):
                columns, axes = find_ellipsoid(matrix, block[1], i)
                squared_radius = 1.0
                unit_ball = solve_lower(axes, [matrix[i][j] for j in columns])
                for j, x in zip(columns, unit_ball, strict=True):
                    coordinates[block[1][i, j]] = pt.arctanh(x / np.sqrt(squared_radius))
                    squared_radius = squared_radius - x * x
        for indices, sd, explained in self._describe_regressions(values):
            # The log of the squared stretch is Lambert's W of this.
            target = 2 * PATH_STRETCH_RATE * explained / sd**2
            w = pt.log1p(target)
            for _ in range(_NEWTON_STEP_COUNT):
                w = (w * w + target * pt.exp(-w)) / (1.0 + w)
            for k in indices:
                coordinates[k] = values[k] / (sd * pt.exp(w / 2))
                if sign := self._site.rows[k][1].sign:
                    coordinates[k] = pt.log(
                        pt.expm1(sign * coordinates[k] / DEFAULT_SOFTPLUS_SCALE)
                    )
        return stack_vector(coordinates)

    def backward(self, value: Value, *inputs: Value) -> TensorVariable:
        return stack_vector(self._constrain(value)[0])

    def log_jac_det(self, value: Value, *inputs: Value) -> TensorVariable:
        return self._constrain(value)[1]
