"""The distribution of omega over people: the data of `plot_omega_distribution`."""

import numpy as np
import pandas as pd

from pyrelfac.analysis.omega.scales import MeasurementModel, get_thinning_slice, select_scales
from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.common.arguments import validate_prob
from pyrelfac.common.arrays import Array, Floats
from pyrelfac.models.draws import Draws

# The bin width is the smallest of these that needs at most `_MAX_BIN_COUNT` bins.
_BIN_WIDTHS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.025, 0.04)
_MAX_BIN_COUNT = 30


def build_omega_distribution_table(
    draws: Draws, factor: str | list[str] | None = None, *, prob: float = 0.95
) -> pd.DataFrame:
    """Compute the proportion of people in each bin of full-scale omega.

    Returns
    -------
    pandas.DataFrame
        ``factor``; the bin edges ``start`` and ``end``; ``estimate, sd, lower, upper`` of the
        proportion whose true omega is in the bin; and ``share_of_estimates``, the proportion whose
        posterior mean is. Shrinkage makes the posterior means vary less than the true omegas.
    """
    validate_prob(prob)
    model = MeasurementModel(draws, get_thinning_slice(draws))
    tables = []
    for subscale in select_scales(draws.spec, factor):
        omega = model.build_sum_score(subscale, subscale.default_kind).omega(model.rel_score)
        tables.append(bin_omegas(omega, prob).assign(factor=subscale.name))
    return pd.concat(tables, ignore_index=True)


def bin_omegas(omega: Floats, prob: float) -> pd.DataFrame:
    """Build one factor's rows of that table, from the (draw, person) `omega`."""
    edges = _compute_bin_edges(omega)
    bins = pd.DataFrame({"start": edges[:-1], "end": edges[1:]})
    estimates = _compute_proportions(omega.mean(axis=0, keepdims=True), edges)[0]
    proportions = summarize_draws(_compute_proportions(omega, edges), prob)
    return bins.join(proportions).assign(share_of_estimates=estimates)


def _compute_bin_edges(omega: Floats) -> Array:
    """Compute round bin edges that cover all posterior means and all but the tails of `omega`."""
    means, thinned = omega.mean(axis=0), omega[:: 1 + omega.size // 200_000]
    low, high = np.quantile(thinned, [0.002, 0.999]).tolist()
    low, high = min(low, float(means.min())), max(high, float(means.max()))
    width = next(
        (w for w in _BIN_WIDTHS if high - low <= _MAX_BIN_COUNT * w), (high - low) / _MAX_BIN_COUNT
    )
    first = np.floor(low / width)
    return np.round(width * np.arange(first, max(np.ceil(high / width), first + 1) + 1), 6)


def _compute_proportions(omega: Floats, edges: Array) -> Array:
    """Compute the proportion of people in each bin, with shape (draw, bin)."""
    bin_count = len(edges) - 1
    # Bins 0 and `bin_count` + 1 hold the values outside `edges`.
    bin_indices = (
        np.ceil((row - edges[0]) / (edges[1] - edges[0])).clip(0, bin_count + 1) for row in omega
    )
    counts = np.array([np.bincount(i.astype(int), minlength=bin_count + 2) for i in bin_indices])
    return counts[:, 1:-1] / omega.shape[1]
