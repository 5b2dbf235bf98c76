"""Leave-one-out cross-validation, and validation of the fits that it compares."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from threading import Lock
from typing import TYPE_CHECKING, Any

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO
from numpy.typing import NDArray

from pyrelfac.common.arrays import Array
from pyrelfac.common.convergence import warn_at_caller
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.models.draws import Draws

if TYPE_CHECKING:
    from pyrelfac.sampling.importance import MarginalLogLikelihood

# Pareto smoothing fits the largest 20% of the weights, and needs five of them.
_MIN_DRAW_COUNT = 25
# Warning filters are global, and `plan` may run fits in threads.
_WARNING_FILTER_LOCK = Lock()


@dataclass(kw_only=True, repr=False)
class Loo(ELPDDataLOO):
    """ArviZ's LOO result, with two more attributes.

    Attributes
    ----------
    mc_error : float
        The Monte Carlo standard error that integrating out people's scores adds to `elpd`.
    convergence_warning : str or None
        Set if the fit has not converged.
    """

    mc_error: float = 0.0
    convergence_warning: str | None = None

    def __str__(self) -> str:
        error = f"Monte Carlo SE of elpd_loo from integrating out the scores: {self.mc_error:.2f}"
        parts = [self.convergence_warning, super().__str__().rstrip(), self.mc_error and error]
        return "\n\n".join(part for part in parts if part)


@dataclass(frozen=True, eq=False)
class Observations:
    """The observed variables of a fit's likelihood."""

    # In the data's own units and with its row labels; a column for each modeled variable.
    values: pd.DataFrame
    # The name of each column's likelihood, such as "continuous" or "ordered".
    likelihoods: Mapping[str, str]
    # The column whose levels LOO leaves out, or None if it leaves out rows.
    grouping: str | None = None
    # Each row's index among the left-out levels, where their order follows that of the rows.
    clusters: NDArray[np.intp] | None = None


def compute_at_all_draws(
    compute: Callable[[Draws[Any], int], MarginalLogLikelihood], draws: Draws[Any], seed: int
) -> Array:
    """Return the (chain, draw, person) log-likelihood, without thinning.

    ArviZ pairs it with the posterior draw by draw, so `compute` gets interleaved subsets that are
    too small for it to thin.
    """
    from pyrelfac.sampling.importance import get_thinning_interval

    chain_count, draw_count = draws.parameter.shape[:2]
    interval = min(get_thinning_interval(chain_count, draw_count), draw_count)
    values = np.empty(0)
    for offset in range(interval):
        subset = draws.assign(**{name: x[:, offset::interval] for name, x in draws.arrays.items()})
        part = compute(subset, seed + offset)
        if offset == 0:
            values = np.empty((chain_count, draw_count, part.log_likelihood.shape[2]))
        values[:, offset::interval] = part.log_likelihood
    return values


def compute_loo(idata: xr.DataTree, mc_error: float, convergence_warning: str | None) -> Loo:
    """Compute PSIS-LOO from the groups ``posterior`` and ``log_likelihood``, as ArviZ does."""
    chains, draws = (idata["log_likelihood"].sizes[dim] for dim in ("chain", "draw"))
    if chains * draws < _MIN_DRAW_COUNT:
        raise ValueError(
            f"LOO needs at least {_MIN_DRAW_COUNT} draws, but the fit has {chains * draws}. "
            "Raise draws=."
        )
    with _WARNING_FILTER_LOCK, warnings.catch_warnings():
        # `warn_about_pareto_k` gives the same warning, and names the fit and the people.
        warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")
        result = arviz_stats.loo(idata, pointwise=True)
    return Loo(**vars(result), mc_error=mc_error, convergence_warning=convergence_warning)


def warn_about_pareto_k(result: Loo, row: str | None = None, unit: str = "people") -> None:
    """Warn about people with a high Pareto k. `row` names the fit in a comparison."""
    k = result.pareto_k
    influential = k.coords.get("person_label", k["person"])[k > result.good_k].to_numpy().tolist()
    if influential:
        location = "" if row is None else f" in the row {format_value(row)}"
        warn_at_caller(
            f"LOO{location} is unreliable for {len(influential):,} of {k.size:,} {unit}, "
            f"{'who' if unit == 'people' else 'which'} are highly influential "
            f"(Pareto k above {result.good_k:.2g}). Their labels: "
            f"{format_list(map(format_value, influential))}. Check their data for errors, and "
            "don't rely on small differences in elpd.",
            UserWarning,
        )


def match_rows(reference: Observations, other: Observations, name: str) -> NDArray[np.intp] | None:
    """Return the index in `other` of each row or cluster of `reference`, or None if it is equal.

    Raise a DataError that names the fit `name` if the observations differ in anything but order.
    """
    if (reference.grouping is None) != (other.grouping is None):
        raise DataError(
            f"Can't compare with {format_value(name)}: LOO leaves out single rows in one fit, and "
            f"the levels of {reference.grouping or other.grouping} in the other. Fit both with "
            "the same cluster= or group term."
        )
    if reference.grouping != other.grouping:
        raise DataError(
            f"Can't compare with {format_value(name)}: LOO leaves out a level of "
            f"{reference.grouping} here, and of {other.grouping} there. Write the same group term "
            "first in both."
        )
    prefix = (
        f"Can't compare with {format_value(name)}: LOO compares predictions of the same "
        "responses, but"
    )
    if unshared := sorted(set(reference.values) ^ set(other.values)):
        raise DataError(
            f"{prefix} only one of the fits models {format_list(unshared)}. Use the same items and "
            "outcomes in both."
        )
    for column, likelihood in reference.likelihoods.items():
        if likelihood != other.likelihoods[column]:
            raise DataError(
                f"{prefix} {column} is {likelihood} here and {other.likelihoods[column]} there. "
                "Fit both with the same ordered=, censored= and family=."
            )
    a, b = reference.values, other.values[reference.values.columns]
    if len(a) != len(b):
        raise DataError(
            f"{prefix} this fit used {len(a):,} rows and that one {len(b):,}. A missing covariate "
            "excludes its row: drop those rows first, and fit both to what remains."
        )
    order = None
    if _find_differing_columns(a, b) and a.index.is_unique and b.index.is_unique:
        order = b.index.to_flat_index().get_indexer(a.index.to_flat_index())
        if (order < 0).any():
            raise DataError(
                f"{prefix} that fit has no row {format_value(a.index[order < 0].tolist()[0])}. "
                "Fit both to the same rows."
            )
        b = b.iloc[order]
    if differing := _find_differing_columns(a, b):
        raise DataError(
            f"{prefix} the values of {format_list(differing)} differ. Fit both to the same data, "
            "coded alike and in the same order."
        )
    if reference.clusters is None or other.clusters is None:
        return order
    pairs = np.unique([reference.clusters, other.clusters[... if order is None else order]], axis=1)
    if not pairs.shape[1] == len(set(pairs[0])) == len(set(pairs[1])):
        raise DataError(f"{prefix} the values of {reference.grouping} differ.")
    return pairs[1]


def _find_differing_columns(a: pd.DataFrame, b: pd.DataFrame) -> list[str]:
    return [
        name
        for name in a
        if not np.allclose(a[name], b[name], rtol=0, atol=1e-7 * a[name].std(), equal_nan=True)
    ]


def compare_loo(results: Mapping[str, Loo], orders: Mapping[str, NDArray | None]) -> pd.DataFrame:
    """Build ArviZ's comparison table, unrounded, with each fit's Monte Carlo error."""

    def align_rows(result: Loo, order: NDArray | None) -> Loo:
        # ArviZ pairs people by their labels, which two fits to the same responses need not share.
        rows = slice(None) if order is None else order
        elpd_i, pareto_k = (
            xr.DataArray(values.to_numpy()[rows], dims="unit")
            for values in (result.elpd_i, result.pareto_k)
        )
        return replace(result, elpd_i=elpd_i, pareto_k=pareto_k, log_weights=xr.DataArray())

    table = arviz_stats.compare(
        {name: align_rows(result, orders.get(name)) for name, result in results.items()},
        round_to="none",
    )
    return table.assign(mc_error=[results[name].mc_error for name in table.index])
