"""Run one chain of nutpie's NUTS on compiled callbacks, with no Python call per iteration.

This module relies on nutpie's internals. tests/sampling/test_nutpie_adapter.py checks each one.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pyarrow
from numpy.typing import NDArray

from pyrelfac.autodiff.kernel import compile_kernel
from pyrelfac.common.arrays import Array
from pyrelfac.sampling.recorder import ChainRecorder, compile_recorder
from pyrelfac.sampling.threads import POLL_INTERVAL_SECONDS

STATS = {
    "diverging": np.bool_,
    "maxdepth_reached": np.bool_,
    "energy": np.float64,
    "n_steps": np.int64,
    "depth": np.int64,
    "step_size": np.float64,
    "logp": np.float64,
}

# Up to this dimension, the leapfrog integrator takes large steps and mixes better.
_MAX_LEAPFROG_DIMENSION = 50


@dataclass(frozen=True, eq=False)
class WarmupResult:
    """The sampler settings that a warm-up adapted."""

    # The estimated posterior SD of each coordinate.
    scale: Array
    step_size: float
    # The median integration time until a U-turn.
    trajectory_length: float


def run_nuts(chain: ChainRecorder, seed: int) -> dict[str, NDArray[Any]]:
    """Run warm-up and sampling, and return the statistics of each iteration after warm-up."""
    # This integrator is exact for a standard normal, which most coordinates approximately follow.
    # Without a cap, its step size would adapt to π, which only negates each coordinate.
    exact_normal = {"exact_normal_trajectory": True, "max_step_size": 0.8}
    options = exact_normal if len(chain.position) > _MAX_LEAPFROG_DIMENSION else {}
    config = chain.config
    table = _sample(chain, config.iterations - config.tune, seed, **options)
    return {name: table[name].to_numpy(zero_copy_only=False)[config.tune :] for name in STATS}


def run_warmup(chain: ChainRecorder, seed: int) -> WarmupResult:
    """Run only the warm-up, with the leapfrog integrator."""
    table = _sample(chain, 0, seed, store_mass_matrix=True)
    scale = np.array(table["mass_matrix_inv"].drop_null()[-1].values)
    trajectory_lengths = table["n_steps"].to_numpy() * table["step_size"].to_numpy()
    median_length = float(np.median(trajectory_lengths[chain.config.tune // 2 :]))
    return WarmupResult(scale, table["step_size_bar"][-1].as_py(), median_length)


def _sample(chain: ChainRecorder, n_draws: int, seed: int, **options: Any) -> Any:
    """Run nutpie, and return its sampler statistics as an Arrow record batch.

    `chain` stores the draws. nutpie's own trace holds one dummy value per iteration, since storing
    every position would multiply the memory use.
    """
    position = chain.position

    def make_initial_point(attempt: int) -> Array:
        # nutpie rejects an initial point with a zero gradient component, so add jitter.
        return position + 1e-3 * np.random.default_rng(attempt).normal(size=len(position))

    model = nutpie.compile_pymc.CompiledPyMCModel(
        dims={},
        compiled_logp_func=compile_kernel(),
        compiled_expand_func=compile_recorder(),
        initial_point_func=make_initial_point,
        shared_data={},
        shared_var_keys={},
        user_data=chain.state,
        n_expanded=1,
        shape_info=(["unused"], None, [()]),
        logp_func=None,
        expand_func=None,
        _n_dim=len(position),
        _shapes={},
        _coords={},
    )
    sampler = nutpie.sample(
        model,
        draws=n_draws,
        tune=chain.config.tune,
        chains=1,
        cores=1,
        seed=seed,
        target_accept=chain.config.target_accept,
        progress_bar=False,
        return_raw_trace=True,
        blocking=False,
        **options,
    )
    # An error status from a callback would also stop nutpie, but with a Rust panic.
    while not chain.stop_flag[0]:
        with suppress(TimeoutError):
            trace = sampler.wait(timeout=POLL_INTERVAL_SECONDS)
            return pyarrow.record_batch(trace.get_arrow_trace()[1][0])
    sampler.cancel()
    raise RuntimeError("The chain was stopped.")
