"""Choose the length and `target_accept` of the first run, and of each run after a failed check."""

import math
from dataclasses import dataclass, replace

from pyrelfac.common.errors import DataError
from pyrelfac.sampling.diagnostics import Diagnostics
from pyrelfac.sampling.memory import get_available_memory
from pyrelfac.sampling.settings import Settings

DEFAULT_TUNE, DEFAULT_DRAWS = 200, 1000
MAX_THIN = 16
# A divergent run restarts only if its target_accept is at most this limit.
TARGET_ACCEPT_LIMIT = 0.95
# The limit is higher if the divergence rate is below RARE_DIVERGENCE_RATE.
RARE_DIVERGENCE_ACCEPT_LIMIT, RARE_DIVERGENCE_RATE = 0.99, 0.02
# About a minute of CPU time. An instruction count, unlike a timeout, is deterministic.
INSTRUCTION_BUDGET = 2e11
# Above this size, the default run is thinned by 2 or 4.
DRAW_BUDGET_BYTES = 1e9
# Peak memory of post-processing, as a multiple of the size of the draws.
MEMORY_FACTOR = 2
# From this R-hat on, the chains may not be stationary, so the next run discards their draws.
MAX_RETAINED_RHAT = 1.1


@dataclass(frozen=True)
class RunConfig:
    """The configuration of one run. Every `thin`-th iteration after warm-up is stored as a draw."""

    tune: int
    draws: int
    target_accept: float
    thin: int = 1
    # The number of draws retained from the previous run, in addition to `draws`.
    retained_draws: int = 0

    @property
    def iterations(self) -> int:
        """The number of iterations per chain, including warm-up."""
        return self.tune + self.draws * self.thin


def plan_first_run(settings: Settings, target_accept: float, draw_bytes: int) -> RunConfig:
    """Apply defaults to `settings`. Raise DataError if the draws would not fit in memory."""
    bytes_per_draw, thin = settings.chains * draw_bytes, 1
    while (
        settings.draws is None
        and thin < 4
        and bytes_per_draw * DEFAULT_DRAWS / thin > DRAW_BUDGET_BYTES
    ):
        thin *= 2
    draws = settings.draws or DEFAULT_DRAWS // thin
    required, available = MEMORY_FACTOR * bytes_per_draw * draws, get_available_memory()
    if required > available:
        raise DataError(
            f"This fit needs about {required / 1e9:.1f} GB of memory for {settings.chains} chains "
            f"of {draws:,} draws, but {available / 1e9:.1f} GB is available. Use "
            f"draws={int(draws * available / required)} or fewer, fewer chains, or a subset of "
            "the rows."
        )
    return RunConfig(
        settings.tune or DEFAULT_TUNE, draws, settings.target_accept or target_accept, thin
    )


def plan_next_run(
    previous: RunConfig, diagnostics: Diagnostics, instruction_count: float
) -> RunConfig | None:
    """Plan a restart after divergences, or a longer run after slow mixing. Return None to stop.

    `instruction_count` is the cost of the iterations that `diagnostics` covers.
    """
    draws, shortfall = previous.retained_draws + previous.draws, diagnostics.shortfall
    if instruction_count > INSTRUCTION_BUDGET and not previous.thin * shortfall < 3 * MAX_THIN:
        return None
    if diagnostics.too_divergent:
        is_rare = diagnostics.divergences < RARE_DIVERGENCE_RATE * diagnostics.transitions
        if previous.target_accept > (
            RARE_DIVERGENCE_ACCEPT_LIMIT if is_rare else TARGET_ACCEPT_LIMIT
        ):
            return None
        thin = min(previous.thin * (1 if shortfall <= 1 else 2), MAX_THIN)
        return RunConfig(2 * DEFAULT_TUNE, draws, 1 - (1 - previous.target_accept) / 4, thin)
    if shortfall <= 1 or previous.thin == MAX_THIN:
        return None
    thin = min(math.ceil(previous.thin * min(max(1.3 * shortfall, 1.5), 4)), MAX_THIN)
    retained_draws = draws * previous.thin // thin if diagnostics.rhat < MAX_RETAINED_RHAT else 0
    # Exceeding the divergence threshold would discard the run, so keep a safety margin of 2.
    is_near_threshold = replace(diagnostics, divergences=2 * diagnostics.divergences).too_divergent
    target_accept = 1 - (1 - previous.target_accept) / (2 if is_near_threshold else 1)
    return RunConfig(previous.tune, draws - retained_draws, target_accept, thin, retained_draws)
