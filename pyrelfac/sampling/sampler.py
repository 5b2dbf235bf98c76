"""Sample a target, and rerun it until it converges or the run schedule ends."""

from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from pyrelfac.sampling.chains import Arrays, Chains, allocate_draw
from pyrelfac.sampling.diagnostics import Diagnostics, MonitoredQuantities, compute_diagnostics
from pyrelfac.sampling.schedule import plan_first_run, plan_next_run
from pyrelfac.sampling.settings import Settings
from pyrelfac.sampling.target import Target


def sample_target[Result](
    target: Target,
    settings: Settings,
    collect: Callable[[Arrays], Result],
    get_monitored: Callable[[Result], MonitoredQuantities],
    build_fallback_target: Callable[[Result], Target] | None = None,
) -> tuple[Result, Arrays, Diagnostics]:
    """Sample `target`, and check convergence.

    Unless `settings` fixes `draws`, `tune` or `target_accept`, extend chains that mix slowly, and
    restart divergent chains with a smaller step size.

    Parameters
    ----------
    target, settings
        The log density, and the sampler options.
    collect
        Builds the result from the target's outputs, each with shape (chain, draw, ...).
    get_monitored
        Returns the quantities of a result to check for convergence.
    build_fallback_target
        Given a result with divergences, builds a more robust parameterization of `target`.

    Returns
    -------
    The result, the sampler statistics with shape (chain, draw), and the diagnostics.
    """
    draw_bytes = sum(array.nbytes for array in allocate_draw(target).values())
    config = plan_first_run(settings, target.target_accept, draw_bytes)
    may_retry = (settings.draws, settings.tune, settings.target_accept) == (None, None, None)
    rng, title = np.random.default_rng(settings.random_seed), "Sampling"
    # Idle BLAS threads busy-wait on the cores that the chains need.
    with threadpool_limits(1):
        chains = Chains(target, settings, config.draws, rng)
        while True:
            chains.run(config, title)
            result = collect(dict(chains.outputs))
            diagnostics = compute_diagnostics(get_monitored(result), chains.history)
            next_config = plan_next_run(config, diagnostics, chains.instruction_count)
            if next_config is None or not may_retry:
                return result, chains.stats, diagnostics
            config, title = next_config, "Sampling more iterations"
            if diagnostics.too_divergent:
                title = "Sampling with a smaller step size"
                if build_fallback_target is not None:
                    chains = Chains(build_fallback_target(result), settings, config.draws, rng)
            # Free the result's memory before the next run.
            del result
