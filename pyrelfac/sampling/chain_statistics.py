"""R-hat and effective sample size (ESS) of arrays with shape (chain, draw, quantity).

The functions import ArviZ when called, so that building a model does not load it.
"""

import numpy as np
from numpy.typing import NDArray


def compute_rank_rhat(draws: NDArray[np.floating]) -> NDArray[np.float64]:
    """Compute the rank-normalized split R-hat. Treat the halves of a single chain as two chains."""
    from arviz_stats.base import array_stats

    chains = draws if len(draws) > 1 else np.stack(_split_chains(draws))
    return array_stats.rhat(chains, chain_axis=0, draw_axis=1, method="rank")


def compute_bulk_ess(draws: NDArray[np.floating]) -> NDArray[np.float64]:
    """Compute the bulk ESS."""
    from arviz_stats.base import array_stats

    return array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk")


def compute_split_rhat(draws: NDArray[np.floating]) -> NDArray[np.float64]:
    """Compute the split R-hat without rank normalization. Return 1 for a constant quantity.

    This equals ArviZ's ``method="split"``, whose Python loop over quantities is too slow for
    per-person arrays. Temporary memory is limited to half of one chain.
    """
    halves, n = _split_chains(draws), draws.shape[1] // 2
    within = np.mean([half.var(axis=0, ddof=1) for half in halves], axis=0, dtype=float)
    between = np.var([half.mean(axis=0) for half in halves], axis=0, ddof=1, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(between == 0, 1.0, np.sqrt((n - 1) / n + between / within))


def _split_chains(draws: NDArray[np.floating]) -> list[NDArray[np.floating]]:
    """Return views of the first and last half of each chain."""
    n = draws.shape[1] // 2
    return [half for chain in draws for half in (chain[:n], chain[-n:])]
