"""Posterior predictive statistics that every model type shares."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.common.arrays import Array


def label_replicates(
    replicates: Array, responses: xr.DataArray, convergence_warning: str | None
) -> xr.DataArray:
    """Label `replicates` with the dimension ``draw`` and then those of the observed `responses`."""
    attrs = {"caution": convergence_warning} if convergence_warning else {}
    return xr.DataArray(replicates, responses.coords, ("draw", *responses.dims), "answers", attrs)


def build_check_table(statistics: Mapping[tuple[str, str], Array], prob: float) -> pd.DataFrame:
    """Build the table of ``ppc()``. Each array has the observed value, and then the replicates'."""
    index = pd.MultiIndex.from_tuples(list(statistics), names=["variable", "statistic"])
    values = np.transpose(list(statistics.values()))
    table = summarize_draws(values[1:], prob, index)
    table.insert(0, "observed", values[0])
    # A mid-p value: counting ties in full would inflate it for discrete statistics.
    table["p_value"] = np.mean(np.sign(values[1:] - values[0]), axis=0) / 2 + 0.5
    return table.loc[np.isfinite(values[0])]


def compute_shape_statistics(name: str, values: Array) -> Iterator[tuple[tuple[str, str], Array]]:
    """Compute the skewness and excess kurtosis of each row."""
    deviation = values - values.mean(axis=1, keepdims=True)
    # A replicate of an item with a rare category may have zero variance.
    z = deviation / np.maximum(deviation.std(axis=1, keepdims=True), 1e-100)
    squared = z * z
    yield (name, "skewness"), np.mean(squared * z, axis=1)
    yield (name, "kurtosis"), np.mean(squared * squared, axis=1) - 3
