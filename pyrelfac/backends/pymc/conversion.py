"""Convert the draws of any PyMC sampler to `Draws`, if they belong to the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph.replace import graph_replace

from pyrelfac.backends.pymc.graph import PymcGraph
from pyrelfac.common.arrays import stack_chains
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.models.draws import Draws
from pyrelfac.sampling.diagnostics import MonitoredQuantities

_MIN_DRAW_COUNT = 8
_MAX_PARAMETER_SIZE = 30
# What each PyMC sampler calls the statistics that convergence is judged by.
_FLAG_NAMES = {
    "diverging": ("diverging",),
    "maxdepth_reached": ("maxdepth_reached", "reached_max_treedepth"),
}
# NumPyro and BlackJAX report only the depth, whose limit is 10 by default.
_DEFAULT_MAX_DEPTH = 10


@dataclass(frozen=True, eq=False)
class ImportedDraws:
    """The posterior of a PyMC sampler, divided into the model's own part and a user's additions."""

    draws: Draws[Any]
    # (chain, draw) each.
    stats: dict[str, NDArray]
    # (chain, draw, element) each.
    added_variables: dict[str, NDArray]
    # The added observed variables and potentials.
    added_likelihoods: tuple[str, ...]

    def extend(self, monitored: MonitoredQuantities) -> MonitoredQuantities:
        """Add the user's variables: a few elements as parameters, many as people's values."""
        structural, personal = dict(monitored.structural), dict(monitored.personal)
        for name, values in self.added_variables.items():
            if values.shape[2] > _MAX_PARAMETER_SIZE:
                personal[name] = values
                continue
            for k, column in enumerate(np.unstack(values, axis=-1)):
                structural[name if values.shape[2] == 1 else f"{name}[{k}]"] = column
        return MonitoredQuantities(structural, personal)


def import_draws(graph: PymcGraph, idata: Any) -> ImportedDraws:
    """Validate `idata` against `graph`, and compute the arrays of `Draws` from it."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError(
            "create_fit() takes the result of pymc.sample, a DataTree with the group 'posterior', "
            f"not this {type(idata).__name__}."
        )
    posterior = idata["posterior"].to_dataset()
    inputs = [_read_variable(graph, posterior, variable.name) for variable in graph.free_variables]
    _validate_data(graph, idata)
    shape = inputs[0].shape[:2]
    if shape[1] < _MIN_DRAW_COUNT:
        raise ValueError(
            f"create_fit() needs at least {_MIN_DRAW_COUNT} draws a chain, not {shape[1]}."
        )
    recorded = [x for x in graph.deterministics if x.name in posterior]
    # Scores may depend on an observed outcome, and a user may since have set other data.
    known = {graph.model[name]: x for name, x in (graph.data | graph.observations).items()}
    constants = {k: k.type.make_constant(k.type.filter(x)) for k, x in known.items()}
    outputs = graph_replace([*graph.outputs.values(), *recorded], constants, strict=False)
    function = pm.compile(graph.free_variables, outputs, on_unused_input="ignore")
    first = function(*(x[0, 0] for x in inputs))
    for variable, expected in zip(recorded, first[len(graph.outputs) :], strict=True):
        actual = _read_variable(graph, posterior, variable.name)[0, 0]
        if not np.allclose(actual, expected, rtol=1e-4, atol=1e-5):
            raise _make_error(
                f"their {variable.name!r} does not follow from this model's equations"
            )
    arrays = {
        name: np.empty((*shape, *x.shape), np.float32 if x.ndim > 1 else np.float64)
        for name, x in zip(graph.outputs, first, strict=False)
    }
    for i, point in enumerate(zip(*map(stack_chains, inputs), strict=True)):
        for array, values in zip(arrays.values(), function(*point), strict=False):
            stack_chains(array)[i] = values
    added = {
        str(name): values.transpose("chain", "draw", ...)
        .to_numpy()
        .reshape(*shape, -1)
        .astype(float)
        for name, values in posterior.data_vars.items()
        if name not in graph.names and values.size
    }
    observed = idata["observed_data"].data_vars if "observed_data" in idata.children else ()
    likelihoods = [str(name) for name in observed if name not in graph.observations]
    likelihoods += [potential.name for potential in graph.model.potentials]
    return ImportedDraws(
        Draws(graph.spec, arrays), _read_stats(idata, shape), added, tuple(likelihoods)
    )


def _make_error(reason: str) -> ValueError:
    return ValueError(
        f"These draws are not of this model: {reason}. Sample this model's .pymc, or an extension "
        "that leaves its variables and data as they are, and keep every free variable."
    )


def _read_variable(graph: PymcGraph, posterior: xr.Dataset, name: str) -> NDArray:
    if name not in posterior:
        raise _make_error(f"they have no variable {name!r}")
    dims, values = graph.model.named_vars_to_dims[name], posterior[name]
    if set(values.dims) != {"chain", "draw", *dims}:
        raise _make_error(f"their {name!r} has the dimensions {format_list(values.dims)}")
    for dim in dims:
        if values[dim].to_numpy().tolist() != list(graph.model.coords[dim]):
            labels = format_list(map(format_value, values[dim].to_numpy().tolist()), 3)
            raise _make_error(f"their dimension {dim!r} has other labels ({labels})")
    array = np.ascontiguousarray(values.transpose("chain", "draw", *dims), float)
    if not np.isfinite(array).all():
        raise ValueError(f"The draws of {name!r} have missing or infinite values.")
    return array


def _validate_data(graph: PymcGraph, idata: xr.DataTree) -> None:
    """Compare the data that `idata` records with the model's."""
    for group, arrays in (("observed_data", graph.observations), ("constant_data", graph.data)):
        if group not in idata.children:
            continue
        for name, expected in arrays.items():
            actual = idata[group][name].to_numpy() if name in idata[group] else np.empty(0)
            if actual.size != expected.size or not np.allclose(
                actual.ravel(), expected.ravel(), rtol=1e-12, atol=0, equal_nan=True
            ):
                is_id = name == "model_id"
                raise _make_error(
                    "their priors or constraints differ"
                    if is_id
                    else f"their data for {name!r} differ"
                )
        for name in (graph.names - set(arrays)).intersection(idata[group].data_vars):
            raise _make_error(f"{name!r} was fixed with pm.do or pm.observe")


def _read_stats(idata: xr.DataTree, shape: tuple[int, ...]) -> dict[str, NDArray]:
    """Return the sampler's numeric statistics. One without trajectories has no divergences."""
    group = idata["sample_stats"].data_vars if "sample_stats" in idata.children else {}
    arrays = {str(k): x.to_numpy() for k, x in group.items() if x.dims[:2] == ("chain", "draw")}
    arrays = {k: x for k, x in arrays.items() if x.shape[:2] == shape and x.dtype.kind in "biuf"}
    stats = {name: x for name, x in arrays.items() if x.ndim == 2}
    defaults = {"maxdepth_reached": stats.get("tree_depth", np.zeros(shape)) >= _DEFAULT_MAX_DEPTH}
    for name, aliases in _FLAG_NAMES.items():
        flags = next(
            (arrays[x] for x in aliases if x in arrays), defaults.get(name, np.zeros(shape))
        )
        stats[name] = flags.reshape(*shape, -1).any(axis=-1)
    return stats
