"""Convert draws to the groups of an ArviZ DataTree.

Users' names are only ever coordinate values, so none can collide with a dimension or a group.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from pyrelfac.analysis.parameters import ReportedParameter
from pyrelfac.common.arrays import make_coords
from pyrelfac.models.draws import Draws

# The one variable of ``observed_data``, ``posterior_predictive`` and ``log_likelihood``. ArviZ
# needs the same name and dimensions in all three, and LOO leaves out all of a person's responses.
OBSERVED_NAME = "mean_response"
# ArviZ's names for nutpie's statistics.
_STAT_ALIASES = {"maxdepth_reached": "reached_max_treedepth", "depth": "tree_depth", "logp": "lp"}


def build_posterior_dataset(rows: Sequence[ReportedParameter], chain_count: int) -> xr.Dataset:
    """Build the ``posterior`` group: the free parameters, with a variable for each class."""
    posterior = {}
    free = [row for row in rows if not row.is_fixed]
    for group in dict.fromkeys(row.group for row in free):
        members = (row for row in free if row.group == group)
        named = {row.qualified_name: row.values.reshape(chain_count, -1) for row in members}
        values, dim = np.stack(list(named.values()), axis=-1), f"{group}_name"
        posterior[group] = xr.DataArray(values, {dim: list(named)}, ("chain", "draw", dim))
    return xr.Dataset(posterior)


def build_scores_dataset(draws: Draws[Any]) -> xr.Dataset:
    """Build the ``scores`` group: a view of each array that is indexed by person or by level."""
    scores = xr.Dataset()
    for name, dimensions in draws.spec.dimensions.items():
        if draws.arrays[name].size and next(iter(dimensions)).startswith(("person", "level")):
            scores[name] = ("chain", "draw", *dimensions), draws.arrays[name]
            for dim, labels in dimensions.items():
                index = labels if isinstance(labels, pd.Index) else pd.Index(labels)
                scores.coords.update(make_coords(index, dim))
    return scores


def build_draws_dataset(arrays: Mapping[str, NDArray]) -> xr.Dataset:
    """Build a group from (chain, draw) arrays."""
    return xr.Dataset({name: (("chain", "draw"), values) for name, values in arrays.items()})


def build_stats_dataset(stats: Mapping[str, NDArray]) -> xr.Dataset:
    """Build the ``sample_stats`` group, under both the sampler's names and ArviZ's."""
    aliases = {alias: stats[name] for name, alias in _STAT_ALIASES.items() if name in stats}
    return build_draws_dataset({**stats, **aliases})


def build_observed_dataset(means: pd.Series, responses: xr.DataArray) -> xr.Dataset:
    """Build the ``observed_data`` group: each person's mean, with all responses as a coordinate."""
    dataset = xr.Dataset({OBSERVED_NAME: ("person", means.to_numpy())}, make_coords(means.index))
    return dataset.assign_coords(responses.coords).assign_coords(answers=responses.variable)


def build_lazy_dataset(
    compute: Callable[[], NDArray], sample_shape: tuple[int, ...], people: pd.Index
) -> xr.Dataset:
    """Build a group of one (chain, draw, person) variable, which calls `compute` when read."""
    values = indexing.LazilyIndexedArray(_LazyArray(compute, (*sample_shape, len(people))))
    return xr.Dataset({OBSERVED_NAME: (("chain", "draw", "person"), values)}, make_coords(people))


class _LazyArray(BackendArray):
    """xarray's interface for an array that is not in memory."""

    def __init__(self, compute: Callable[[], NDArray], shape: tuple[int, ...]) -> None:
        self._compute, self.shape, self.dtype = compute, shape, np.dtype(float)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> NDArray:
        # The copy keeps a user's changes out of the fit's cache.
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, lambda k: self._compute()[k].copy()
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # `compute` refers to the whole fit.
        return self


def build_tree(groups: Mapping[str, xr.Dataset], caution: str | None) -> xr.DataTree:
    """Combine `groups`, with chain and draw numbers, and with labels that netCDF can store."""
    labeled = {}
    for name, group in groups.items():
        numbers = {
            dim: np.arange(group.sizes[dim]) for dim in ("chain", "draw") if dim in group.dims
        }
        labels = {
            key: (x.dims, [_format_label(label) for label in x.to_numpy()])
            for key, x in group.coords.items()
            if not np.can_cast(x.dtype, float)
        }
        labeled[name] = group.assign_coords(numbers | labels)
    tree = xr.DataTree.from_dict(labeled)
    tree.attrs = {"inference_library": "pyrelfac"} | ({"caution": caution} if caution else {})
    return tree


def _format_label(label: object) -> str:
    """Escape what HDF5 strings can't hold: NUL, and unpaired surrogates."""
    return str(label).replace("\0", r"\0").encode(errors="backslashreplace").decode()
