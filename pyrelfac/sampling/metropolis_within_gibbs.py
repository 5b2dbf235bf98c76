"""Metropolis-within-Gibbs for factor scores with multimodal conditional posteriors.

With a GP of a factor, a person's score can have a mode at each local minimum of the reliability
curve, and HMC rarely moves between them. People are conditionally independent given the parameters,
so independence Metropolis-Hastings updates all of them at once. nutpie has no hook to change the
position between draws, so it runs only the warm-up, whose settings the HMC transitions here reuse.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, njit, typeof, types
from numpy.typing import NDArray

from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.autodiff.kernel import call_kernel, compile_kernel, compile_with_cache
from pyrelfac.autodiff.simd import as_float64_pointer, as_void_pointer
from pyrelfac.common.arrays import Array, Index
from pyrelfac.sampling.nutpie_adapter import STATS, WarmupResult
from pyrelfac.sampling.recorder import ChainRecorder, call_recorder, compile_recorder

# Proposals per iteration, for each factor that is a GP input.
_PROPOSAL_COUNT = 3
# The proposal is a Student t, since a distant mode lies in the tail of a person's z.
_PROPOSAL_DF, _PROPOSAL_SCALE = 4.0, 1.3
# A standard normal makes a U-turn at π. Longer trajectories help the slower-mixing parameters.
_MIN_TRAJECTORY_LENGTH = 4.5
# nutpie's defaults.
_MAX_LEAPFROG_STEPS, _MAX_ENERGY_ERROR = 1023, 1000.0

_STATS_DTYPE = np.dtype(list(STATS.items()), align=True)
# The addresses of a C function and of its user data.
type _Callback = tuple[int, int]

_jit_internal = njit(
    error_model="numpy", fastmath={"reassoc"}, no_cpython_wrapper=True, no_cfunc_wrapper=True
)


@_jit_internal
def _evaluate(
    program: _Callback, size: int, position: Array, gradient: Array, result: Array
) -> int:
    position_pointer, gradient_pointer = (
        as_float64_pointer(position.ctypes.data),
        as_float64_pointer(gradient.ctypes.data),
    )
    result_pointer = as_float64_pointer(result.ctypes.data)
    return call_kernel(
        program[0],
        (size, position_pointer, gradient_pointer, result_pointer, as_void_pointer(program[1])),
    )


@_jit_internal
def _run_metropolis_updates(
    people: _Callback,
    log_densities: tuple[Array, Index],
    indices: Index,
    position: Array,
    rng: np.random.Generator,
) -> None:
    """Update ``position[indices]``, which has one variable of each person, in place.

    `log_densities` is the memory that evaluating `people` writes to, and each person's slot in it.
    """
    memory, slots = log_densities
    current, log_weight = np.empty(len(slots)), np.empty(len(slots))
    # Without a gradient, the kernel writes only the total log density, which is unused.
    total = np.empty(1)
    for attempt in range(_PROPOSAL_COUNT + 1):
        _evaluate(people, np.int64(0), position, total, total)
        for i in range(len(slots)):
            z = position[indices[i]]
            # The log weight is the log ratio of the target density to the proposal density.
            log_kernel = math.log(_PROPOSAL_DF + (z / _PROPOSAL_SCALE) ** 2)
            proposed_log_weight = memory[slots[i]] + 0.5 * (_PROPOSAL_DF + 1) * log_kernel
            if attempt == 0 or log_weight[i] - proposed_log_weight < rng.standard_exponential():
                current[i], log_weight[i] = z, proposed_log_weight
            position[indices[i]] = (
                _PROPOSAL_SCALE * rng.standard_t(_PROPOSAL_DF)
                if attempt < _PROPOSAL_COUNT
                else current[i]
            )


@_jit_internal
def _run_hmc_transition(
    density: _Callback,
    position: Array,
    tuning: tuple[Array, float, float],
    stats: Any,
    rng: np.random.Generator,
) -> None:
    """Run one HMC transition in place, and fill `stats`. Jitter prevents periodic trajectories."""
    (scale, base_step_size, trajectory_length), size = tuning, len(position)
    step_size = base_step_size * (0.7 + 0.4 * rng.random())
    n_steps = math.ceil(
        min(trajectory_length * (0.5 + rng.random()) / base_step_size, _MAX_LEAPFROG_STEPS)
    )
    stats.step_size, stats.n_steps, stats.depth = step_size, n_steps, int(math.log2(n_steps)) + 1
    stats.maxdepth_reached = n_steps == _MAX_LEAPFROG_STEPS

    proposal, momentum, gradient, logp = np.empty(size), np.empty(size), np.empty(size), np.empty(1)
    for i in range(size):
        proposal[i], momentum[i] = position[i], rng.standard_normal()
    for step_index in range(n_steps + 1):
        status = _evaluate(density, size, proposal, gradient, logp)
        energy = -logp[0]
        for i in range(size):
            half_step = 0.5 * step_size * scale[i] * gradient[i]
            full_step_momentum = momentum[i] + half_step * (step_index > 0)
            energy += 0.5 * full_step_momentum * full_step_momentum
            momentum[i] = full_step_momentum + half_step
            proposal[i] += step_size * scale[i] * momentum[i] * (step_index < n_steps)
        if step_index == 0:
            stats.logp, stats.energy = logp[0], energy
        stats.diverging = status != 0 or not energy < stats.energy + _MAX_ENERGY_ERROR
        if stats.diverging:
            return
    if energy - stats.energy < rng.standard_exponential():
        stats.logp, stats.energy = logp[0], energy
        for i in range(size):
            position[i] = proposal[i]


def _run_iterations(
    callbacks: tuple[_Callback, _Callback, _Callback],
    log_densities: tuple[Array, Index],
    indices: Index,
    position: Array,
    tuning: tuple[Array, float, float],
    n_burn_in: int,
    stats: NDArray[Any],
    rng: np.random.Generator,
    stop_flag: NDArray[np.bool_],
) -> bool:
    """Run `n_burn_in` iterations, then record one per row of `stats`. Return False if stopped."""
    density, people, recorder = callbacks
    total = np.empty(1)
    for row in range(-n_burn_in, len(stats)):
        for k in range(len(indices)):
            _run_metropolis_updates(people, log_densities, indices[k], position, rng)
        _run_hmc_transition(density, position, tuning, stats[max(row, 0)], rng)
        # numba frees an array after its last use, so its pointer is taken inside the loop.
        position_pointer, scratch_pointer = (
            as_float64_pointer(position.ctypes.data),
            as_float64_pointer(total.ctypes.data),
        )
        arguments = (
            len(position),
            0,
            position_pointer,
            scratch_pointer,
            as_void_pointer(recorder[1]),
        )
        if stop_flag[0] or (row >= 0 and call_recorder(recorder[0], arguments)):
            return False
    return True


@cache
def compile_gibbs_loop() -> Any:
    """Compile `_run_iterations`."""
    array_type, callback_type = types.float64[::1], types.UniTuple(types.int64, 2)
    tuning = types.Tuple([array_type, types.float64, types.float64])
    callbacks, indices, stats = (
        types.UniTuple(callback_type, 3),
        types.int64[:, ::1],
        from_dtype(_STATS_DTYPE)[::1],
    )
    rng = typeof(np.random.default_rng())
    log_densities = types.Tuple([array_type, types.int64[::1]])
    signature = (callbacks, log_densities, indices, array_type, tuning, types.int64, stats, rng)
    decorator = njit((*signature, types.boolean[::1]), cache=True, nogil=True)
    return compile_with_cache(decorator, _run_iterations)


def run_metropolis_within_gibbs(
    chain: ChainRecorder,
    people: ProgramEvaluator,
    indices: Index,
    tuning: WarmupResult,
    rng: np.random.Generator,
) -> dict[str, NDArray[Any]]:
    """Sample after `run_warmup`, and return the statistics of each iteration.

    `indices` is that of `MetropolisUpdates`.
    """
    slots, config = np.concatenate(list(people.program.slots.values())).ravel(), chain.config
    stats, state = np.zeros(config.iterations - config.tune, _STATS_DTYPE), chain.state.ctypes.data
    density = compile_kernel().address
    finished = compile_gibbs_loop()(
        (
            (density, state),
            (density, people.header.ctypes.data),
            (compile_recorder().address, state),
        ),
        (people.memory, slots),
        indices,
        chain.position,
        (tuning.scale, tuning.step_size, max(tuning.trajectory_length, _MIN_TRAJECTORY_LENGTH)),
        # Burn-in, since the warm-up may leave scores in low-probability modes.
        config.tune // 10,
        stats,
        rng,
        chain.stop_flag,
    )
    if not finished:
        raise RuntimeError("The chain was stopped.")
    return {name: stats[name] for name in STATS}
