"""Marginalize or draw each person's latent variables by adaptive importance sampling."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cache, partial
from threading import Event

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.autodiff.program import Program
from pyrelfac.common.arrays import Array, Index
from pyrelfac.sampling.threads import run_in_threads

# z with shape (variable, point, person), and its proposal log density with shape (point, person).
type _Points = tuple[Array, Array]

_ADAPTATION_COUNT, _DRAWS_PER_ADAPTATION = 3, 8
# Each posterior draw uses one of the first `_BATCH_COUNT` point sets. The reference uses them all.
_BATCH_COUNT, _POINT_SET_COUNT = 8, 40
_LOGITS = np.linspace(-20, 20, 2001)
# The limit on points times people per program, which keeps its data in cache.
_MAX_PLATE_LENGTH = 2**13
# The fraction of people to integrate again, and the factors on point count and proposal volume.
_REFINED_FRACTION, _REFINED_POINT_FACTOR, _REFINED_VOLUME_FACTOR = 0.01, 16, 4.0
# A logistic proposal of this scale has an SD of 1.13, and bounds the weights of a standard normal.
_LOGISTIC_SCALE = 0.62


def get_point_count(n_variables: int) -> int:
    """Return the number of importance points per person for `n_variables` dimensions."""
    return {0: 1, 1: 16, 2: 32}.get(n_variables, 64)


@cache
def _tabulate_log_radii(n_dims: int, df: int) -> Array:
    """Tabulate quantiles of a multivariate t's log radius, at probabilities expit(`_LOGITS`)."""
    return 0.5 * np.log(n_dims * special.fdtri(n_dims, df, special.expit(_LOGITS)))


def _log_mean_exp(values: Array) -> Array:
    maximum = values.max(axis=0)
    return maximum + np.log(np.exp(values - maximum).mean(axis=0))


@dataclass(frozen=True, eq=False)
class MarginalEstimate:
    """Log marginal likelihoods with shape (draw, person), and per-person Monte Carlo errors."""

    values: Array
    variance: Array
    # The magnitude of the bias that Monte Carlo error in `values` adds to a LOO estimate.
    bias: Array

    @classmethod
    def concatenate(cls, parts: Iterable[MarginalEstimate]) -> MarginalEstimate:
        """Concatenate `parts` along the person axis."""
        return cls(*map(np.hstack, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def mc_error(self) -> float:
        """The root mean squared Monte Carlo error of the sum over people."""
        return float(np.hypot(np.sqrt(self.variance.sum()), self.bias.sum()))


@dataclass(frozen=True, eq=False)
class NestedProgram:
    """A program whose people are clusters of rows, with further variables for each row.

    Those come last in the position, and are integrated out for each point of the cluster's own.
    The output ``row_log_density`` has `point_count` adjacent values for each row.
    """

    program: Program
    point_count: int
    # The index of each cluster's first row, and the number of variables of each row.
    starts: Index
    variable_count: int

    def draw_points(self, rng: np.random.Generator) -> _Points:
        """Draw randomly shifted Sobol points of a logistic proposal, as (variable, value)."""
        shape = (
            self.variable_count,
            len(self.program.slots["row_log_density"]) // self.point_count,
            1,
        )
        if not self.variable_count:
            return np.zeros(0), np.zeros(1)
        sobol = qmc.Sobol(self.variable_count, rng=rng).random(self.point_count).T[:, None]
        uniform = ((sobol + rng.random(shape)) % 1).reshape(shape[0], -1).clip(1e-12, 1 - 1e-12)
        log_density = np.log(uniform * (1 - uniform) / _LOGISTIC_SCALE).sum(axis=0)
        return _LOGISTIC_SCALE * special.logit(uniform), log_density

    def integrate_rows(self, evaluator: ProgramEvaluator, log_proposal: Array) -> Array:
        """Sum the log marginal likelihoods of each cluster's rows, after a run of `evaluator`."""
        log_weights = np.fmax(evaluator.get_output("row_log_density")[:, 0] - log_proposal, -1e300)
        rows = _log_mean_exp(np.ascontiguousarray(log_weights.reshape(-1, self.point_count).T))
        return np.add.reduceat(rows, self.starts)


@dataclass(frozen=True, eq=False)
class ImportanceSampler:
    """A multithreaded importance sampler for per-person latent variables.

    Attributes
    ----------
    program
        Builds the program for an array of person indices, which may repeat. Its inputs are the
        parameters, and its output ``log_density`` is each person's log joint density. Its
        variables, z, should be approximately standard normal under each person's posterior.
    parameters
        Posterior draws, with shape (draw, parameter).
    n_people
        The number of people.
    n_points
        The number of importance points per person, a power of two.
    memory_factor
        The size of one person's data, relative to that in a factor model.
    cores
        The number of threads. None uses every CPU that the process may use.
    """

    program: Callable[[Index], Program | NestedProgram]
    parameters: Array
    n_people: int
    n_points: int
    memory_factor: int = 1
    cores: int | None = None

    def integrate(self, rng: np.random.Generator) -> MarginalEstimate:
        """Estimate each person's log marginal likelihood at each draw."""
        person_indices = np.arange(self.n_people)
        estimate = MarginalEstimate.concatenate(
            self._map_chunks(_Chunk.integrate, person_indices, self.n_points, rng)
        )
        if estimate.mc_error:
            # LOO gives most weight to the draws with a person's lowest likelihood, where their
            # conditional posterior may lie in the tail of the proposal.
            max_drop = estimate.values.mean(axis=0) - estimate.values.min(axis=0)
            indices = np.argsort(-max_drop)[: int(np.ceil(_REFINED_FRACTION * self.n_people))]
            n_points = _REFINED_POINT_FACTOR * self.n_points
            parts = self._map_chunks(_Chunk.integrate_overdispersed, indices, n_points, rng)
            for name, refined in vars(MarginalEstimate.concatenate(parts)).items():
                getattr(estimate, name)[..., indices] = refined
        return estimate

    def resample(
        self, output: str, output_buffer: NDArray[np.floating], rng: np.random.Generator
    ) -> None:
        """Fill `output_buffer`, of shape (draw, person, value), with resampled `output` values."""
        person_indices = np.arange(self.n_people)
        self._map_chunks(
            lambda chunk: chunk.resample(output, output_buffer), person_indices, self.n_points, rng
        )

    def _map_chunks[T](
        self,
        function: Callable[[_Chunk], T],
        people: Index,
        n_points: int,
        rng: np.random.Generator,
    ) -> list[T]:
        """Apply `function` to chunks of `people`. The chunks don't depend on the core count."""
        stop_event = Event()

        def run(rows: Index, rng: np.random.Generator) -> T:
            program = self.program(np.tile(rows, n_points))
            return function(_Chunk(program, self.parameters, rows, n_points, rng, stop_event))

        n_chunks = -(-len(people) * n_points * self.memory_factor // _MAX_PLATE_LENGTH)
        chunks = np.array_split(people, min(len(people), max(2, n_chunks)))
        tasks = [partial(run, *x) for x in zip(chunks, rng.spawn(len(chunks)), strict=True)]
        with threadpool_limits(1):
            return run_in_threads(tasks, self.cores, stop_event.set)


class _Chunk:
    """The people of one program, each with a multivariate t proposal adapted to their posterior."""

    def __init__(
        self,
        program: Program | NestedProgram,
        parameters: Array,
        rows: Index,
        n_points: int,
        rng: np.random.Generator,
        stop_event: Event,
    ) -> None:
        self._nested, inner_size = None, 0
        if isinstance(program, NestedProgram):
            self._nested, program = program, program.program
            inner_size = self._nested.variable_count * len(program.slots["row_log_density"])
        self._evaluator, self._parameters, self._rng = ProgramEvaluator(program), parameters, rng
        self._rows, self._n_points, self._stop_event = rows, n_points, stop_event
        self._inputs, self._z, self._inner_z = np.split(
            self._evaluator.position, [program.n_inputs, program.size - inner_size]
        )
        self._inner_log_proposal = np.zeros(1)
        n_dims = len(self._z) // (n_points * len(rows))
        # Heavy tails bound the weights, but lose efficiency as the dimension grows.
        self._df = 5 + 2 * n_dims
        self._mean = np.zeros((len(rows), n_dims))
        self._covariance = np.tile(1.5 * np.eye(n_dims), (len(rows), 1, 1))
        for _ in range(_ADAPTATION_COUNT if n_dims else 0):
            self._adapt_proposal()

    def _draw_univariate_points(self) -> _Points:
        """Draw evenly spaced quantiles of a univariate t with 2 degrees of freedom.

        A random shift per person replaces the random rotation used in higher dimensions.
        """
        shifts = self._rng.uniform(1e-9, 1 - 1e-9, len(self._mean))
        uniform = (np.arange(self._n_points)[:, None] + shifts) / self._n_points
        t = (2 * uniform - 1) / np.sqrt(2 * uniform * (1 - uniform))
        scale = np.sqrt(self._covariance[:, 0, 0])
        return (self._mean[:, 0] + scale * t)[None], -1.5 * np.log(2 + t * t) - np.log(scale)

    def _generate_point_sets(self, count: int) -> Iterator[_Points]:
        """Yield `count` sets of randomized quasi-Monte Carlo points and their log densities."""
        n_people, n_dims = self._mean.shape
        if n_dims == 1:
            yield from (self._draw_univariate_points() for _ in range(count))
            return
        cholesky_factor, df = np.linalg.cholesky(self._covariance), self._df
        log_normalizer = special.gammaln((df + n_dims) / 2) - special.gammaln(df / 2)
        log_normalizer -= n_dims / 2 * np.log(df * np.pi) + np.linalg.slogdet(cholesky_factor)[1]
        # A random rotation per person decorrelates the errors, which reduces that of their sum.
        cholesky_factor = (
            cholesky_factor @ np.linalg.qr(self._rng.normal(size=cholesky_factor.shape))[0]
        )
        sobol = qmc.Sobol(n_dims + 1, rng=self._rng)
        for _ in range(count):
            uniform = sobol.random(self._n_points).T.clip(1e-12, 1 - 1e-12)
            directions = special.ndtri(uniform[1:])
            directions /= np.linalg.norm(directions, axis=0)
            # Rotation preserves radii, so their quantiles get a random shift per person.
            quantiles = (uniform[0] + self._rng.random((n_people, 1))) % 1
            radii = np.exp(
                np.interp(special.logit(quantiles), _LOGITS, _tabulate_log_radii(n_dims, df))
            )
            signs = self._rng.choice([-1.0, 1.0], (n_people, 1, n_dims))
            points = (
                self._mean[:, :, None] + (cholesky_factor * signs) @ directions * radii[:, None]
            )
            log_kernel = (df + n_dims) / 2 * np.log1p(radii * radii / df)
            yield np.ascontiguousarray(points.transpose(1, 2, 0)), log_normalizer - log_kernel.T

    def _compute_log_density(self, parameters: Array) -> Array:
        """Compute the log joint density at the current z, with shape (point, person)."""
        if self._stop_event.is_set():
            raise CancelledError
        self._inputs[:] = parameters
        self._evaluator.run()
        values = self._evaluator.get_output("log_density")
        if self._nested:
            rows = self._nested.integrate_rows(self._evaluator, self._inner_log_proposal)
            values = values[:, 0] + rows
        # The output is a scalar if all people have identical data and no latent variables.
        return values if values.size == 1 else values.reshape(self._n_points, -1)

    def _compute_log_weights(self, draws: Iterable[Array], points: _Points) -> Iterator[Array]:
        """Yield the log importance weights of `points` at each of `draws`."""
        self._z[:] = points[0].ravel()
        if self._nested:
            inner_points, self._inner_log_proposal = self._nested.draw_points(self._rng)
            self._inner_z[:] = inner_points.ravel()
        # Give zero weight to a point whose log density overflows to NaN.
        return (np.fmax(self._compute_log_density(draw) - points[1], -1e300) for draw in draws)

    def _adapt_proposal(self) -> None:
        """Match each proposal's moments, shrinking toward its last covariance if ESS is low."""
        point_sets = list(self._generate_point_sets(_DRAWS_PER_ADAPTATION))
        draws = self._rng.choice(self._parameters, len(point_sets))
        log_weight_sets = [
            next(self._compute_log_weights([x], point_set))
            for x, point_set in zip(draws, point_sets, strict=True)
        ]
        weights = np.concatenate(special.softmax(log_weight_sets, axis=1)).T[:, None] / len(draws)
        points = np.concatenate([points for points, _ in point_sets], axis=1).transpose(2, 0, 1)
        self._mean = np.sum(weights * points, axis=2)
        deviations = points - self._mean[:, :, None]
        shrinkage = np.minimum(2 * points.shape[1] * np.sum(weights**2, axis=2, keepdims=True), 0.5)
        estimate = (weights * deviations) @ deviations.transpose(0, 2, 1)
        self._covariance = (1 - shrinkage) * estimate + shrinkage * self._covariance

    def integrate(self) -> MarginalEstimate:
        """Estimate the log marginal likelihood at each draw.

        With common random numbers, the ratio of two similar likelihoods has a much lower variance
        than either one. So each draw is estimated relative to a reference, the posterior mean, and
        only the reference uses all point sets.
        """
        reference, draws = self._parameters.mean(axis=0), self._parameters
        values = np.empty((len(draws), len(self._rows)))
        if not self._z.size:
            for row, draw in zip(values, draws, strict=True):
                row[:] = self._compute_log_density(draw)[0]
            return MarginalEstimate(values, *np.zeros((2, len(self._rows))))
        reference_estimates, log_ratios = [], []
        for k, points in enumerate(self._generate_point_sets(_POINT_SET_COUNT)):
            parameter_sets = (
                [reference, draws[0], *draws[k::_BATCH_COUNT]] if k < _BATCH_COUNT else [reference]
            )
            estimate = np.array(
                list(map(_log_mean_exp, self._compute_log_weights(parameter_sets, points)))
            )
            reference_estimates.append(estimate[0])
            if k < _BATCH_COUNT:
                log_ratios.append(estimate[1] - estimate[0])
                values[k::_BATCH_COUNT] = estimate[2:] - estimate[0]
        ratio_variance = np.var(log_ratios, axis=0, ddof=1)
        variance = (
            np.var(reference_estimates, axis=0, ddof=1) / _POINT_SET_COUNT
            + ratio_variance / _BATCH_COUNT
        )
        return MarginalEstimate(
            values + _log_mean_exp(np.array(reference_estimates)), variance, ratio_variance / 2
        )

    def integrate_overdispersed(self) -> MarginalEstimate:
        """Inflate the proposal's volume by `_REFINED_VOLUME_FACTOR`, and call `integrate`."""
        self._covariance *= _REFINED_VOLUME_FACTOR ** (2 / self._mean.shape[1])
        return self.integrate()

    def resample(self, output: str, output_buffer: NDArray[np.floating]) -> None:
        """Select one point per person and draw by importance weight, and store `output` at it."""
        n = len(self._rows)
        for k, points in enumerate(self._generate_point_sets(_POINT_SET_COUNT)):
            log_weight_sets = self._compute_log_weights(
                self._parameters[k::_POINT_SET_COUNT], points
            )
            for row, log_weights in zip(
                output_buffer[k::_POINT_SET_COUNT], log_weight_sets, strict=True
            ):
                cumulative_weights = np.cumsum(special.softmax(log_weights, axis=0)[:-1], axis=0)
                point = np.sum(cumulative_weights < self._rng.random(n), axis=0)
                row[self._rows] = self._evaluator.get_output(output, point * n + np.arange(n))


# Enough draws for Pareto smoothing, and for per-person credible intervals.
TARGET_DRAW_COUNT = 1000


@dataclass(frozen=True, eq=False)
class MarginalLogLikelihood:
    """Each person's log likelihood with latent variables marginalized, at every `thin`-th draw."""

    # Shape (chain, draw, person), in the units of the data.
    log_likelihood: Array
    thin: int
    # The Monte Carlo error of the sum over people.
    mc_error: float


def get_thinning_interval(
    n_chains: int, n_draws: int, target_count: int = TARGET_DRAW_COUNT
) -> int:
    """Return the thinning interval that leaves about `target_count` draws."""
    return max(n_chains * n_draws // target_count, 1)
