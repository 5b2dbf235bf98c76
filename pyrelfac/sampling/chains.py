"""Run a target's chains in parallel, and store their draws."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.sampling.metropolis_within_gibbs import (
    compile_gibbs_loop,
    run_metropolis_within_gibbs,
)
from pyrelfac.sampling.nutpie_adapter import run_nuts, run_warmup
from pyrelfac.sampling.preconditioner import estimate_preconditioner, fit_mean_field
from pyrelfac.sampling.progress import show_progress
from pyrelfac.sampling.recorder import ChainRecorder, compile_recorder
from pyrelfac.sampling.schedule import RunConfig
from pyrelfac.sampling.settings import Settings
from pyrelfac.sampling.target import Target
from pyrelfac.sampling.threads import run_in_threads

type Arrays = dict[str, NDArray[Any]]


def allocate_draw(target: Target) -> Arrays:
    """Allocate one draw of each output. Per-person outputs use float32 to halve their memory."""
    return {
        name: np.empty(slots.shape, np.float32 if slots.ndim > 1 else np.float64)
        for name, slots in target.generated_quantities.slots.items()
    }


class Chains:
    """MCMC chains, each of which resumes from its last position.

    Attributes
    ----------
    outputs
        The target's outputs, each with shape (chain, draw, ...). The next `run` overwrites them.
    history
        Sampler statistics with shape (chain, iteration), before thinning and without warm-up.
    """

    def __init__(
        self, target: Target, settings: Settings, draws: int, rng: np.random.Generator
    ) -> None:
        self.target, self._settings = target, settings
        approximation = fit_mean_field(target, rng)
        # Compile both in the first fit, so that no later fit has to compile.
        compile_recorder()
        compile_gibbs_loop()
        self._preconditioner = estimate_preconditioner(target, approximation, rng)
        self._rngs = rng.spawn(settings.chains)
        self._positions = [
            self._preconditioner.to_position(approximation.draw(r)) for r in self._rngs
        ]
        self.outputs: Arrays = {
            name: np.empty((settings.chains, draws, *draw.shape), draw.dtype)
            for name, draw in allocate_draw(target).items()
        }
        self.history: Arrays = {}
        # The index in `history` of each stored draw.
        self._draw_iterations = np.zeros(0, dtype=int)

    def run(self, config: RunConfig, title: str) -> None:
        """Fill `outputs` with `config.retained_draws` evenly spaced old draws, then new draws."""
        n_retained, iterations = config.retained_draws, self._draw_iterations
        indices = np.arange(1, n_retained + 1) * len(iterations) // max(n_retained, 1) - 1
        for chain in (chain for array in self.outputs.values() for chain in array):
            chain[:n_retained] = chain[indices]
        history, n_previous = self._run_chains(config, title), 0
        if n_retained:
            n_previous = iterations[-1] + 1
            history = {name: np.hstack([self.history[name], new]) for name, new in history.items()}
        new_iterations = n_previous + config.thin * np.arange(1, config.draws + 1) - 1
        self.history, self._draw_iterations = history, np.r_[iterations[indices], new_iterations]

    @property
    def stats(self) -> Arrays:
        """The statistics, with shape (chain, draw). Flags include the thinned-out iterations."""
        starts = np.r_[0, self._draw_iterations[:-1] + 1]
        return {
            name: np.logical_or.reduceat(values, starts, axis=1)
            if values.dtype == bool
            else values[:, self._draw_iterations]
            for name, values in self.history.items()
        }

    @property
    def instruction_count(self) -> float:
        """The number of plate instructions executed for the iterations in `history`."""
        plates = self.target.density.plates
        return self.history["n_steps"].sum() * float(plates["n_code"] @ plates["length"])

    def _run_chains(self, config: RunConfig, title: str) -> Arrays:
        settings = self._settings
        recorders = [self._create_recorder(chain, config) for chain in range(settings.chains)]

        def count_iterations() -> int:
            return sum(recorder.iteration_count for recorder in recorders)

        def stop_chains() -> None:
            for recorder in recorders:
                recorder.stop()

        total = settings.chains * config.iterations
        tasks = [partial(self._run_chain, *x) for x in zip(recorders, self._rngs, strict=True)]
        with show_progress(title, total, count_iterations, show=settings.progressbar):
            stats = run_in_threads(tasks, settings.cores, stop_chains)
        return {name: np.array([chain_stats[name] for chain_stats in stats]) for name in stats[0]}

    def _create_recorder(self, chain: int, config: RunConfig) -> ChainRecorder:
        return ChainRecorder(
            ProgramEvaluator(self.target.density, self._preconditioner),
            ProgramEvaluator(self.target.generated_quantities, self._preconditioner),
            self._positions[chain],
            config,
            {name: array[chain, config.retained_draws :] for name, array in self.outputs.items()},
            seed=int(self._rngs[chain].integers(2**32)),
        )

    def _run_chain(self, chain: ChainRecorder, rng: np.random.Generator) -> Arrays:
        updates, seed = self.target.metropolis_updates, int(rng.integers(2**63))
        if updates is None:
            return run_nuts(chain, seed)
        person_evaluator = ProgramEvaluator(updates.people, self._preconditioner)
        return run_metropolis_within_gibbs(
            chain, person_evaluator, updates.indices, run_warmup(chain, seed), rng
        )
