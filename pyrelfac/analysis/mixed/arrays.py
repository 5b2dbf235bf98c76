"""A mixed model's random effects and responses as labeled arrays, and their check statistics."""

import numpy as np
import pandas as pd
import xarray as xr

from pyrelfac.analysis.loo import Observations
from pyrelfac.analysis.predictive import compute_shape_statistics
from pyrelfac.analysis.rmu import PersonDraws
from pyrelfac.backends.numpy.backend import NumpyBackend
from pyrelfac.common.arrays import Array, make_coords, stack_chains
from pyrelfac.models.draws import Draws
from pyrelfac.models.mixed import (
    build_row_cells,
    define_levels,
    get_coefficients,
    get_effects,
    select_effects,
)
from pyrelfac.spec.mixed.types import MixedSpec


def get_person_draws(draws: Draws[MixedSpec]) -> dict[str, PersonDraws]:
    """Return a view of each random effect. A grouping's effects on the mean come first."""
    units = draws.spec.outcome.family.link_units or draws.spec.outcome.name
    return {
        name: PersonDraws(
            effects[..., grouping.names.index(name)],
            grouping.labels,
            value_label,
            f"Levels of {grouping.column}",
        )
        for grouping, effects in zip(draws.spec.groupings, get_effects(draws), strict=True)
        for design, value_label in [
            (grouping.mean, f"Departure from average ({units})"),
            (grouping.rel, "Fall in log error SD"),
        ]
        for name in design.names
    }


def get_observations(spec: MixedSpec) -> Observations:
    """Return each person's outcomes, sorted so that the order of the data's rows has no effect."""
    person, outcome = spec.groupings[spec.person], spec.outcome
    order = np.lexsort([outcome.raw, person.codes])
    values = {outcome.name: outcome.raw[order], person.column: person.codes[order]}
    # Densities compare with densities, and probabilities with probabilities.
    likelihood = "continuous" if outcome.family.is_continuous else "discrete"
    return Observations(pd.DataFrame(values), {outcome.name: likelihood}, person.column)


def get_responses(spec: MixedSpec) -> xr.DataArray:
    """Return the outcome by row, in the data's units."""
    return xr.DataArray(spec.outcome.raw, make_coords(spec.data.index, "row"), ["row"])


def get_mean_responses(spec: MixedSpec) -> pd.Series:
    """Return each person's mean outcome."""
    return pd.Series(_average_rows(spec, spec.outcome.raw), spec.groupings[spec.person].labels)


def generate_mean_responses(draws: Draws[MixedSpec], rng: np.random.Generator) -> Array:
    """Generate `get_mean_responses` with new effects of the people, as (draw, person)."""
    spec, draw_count = draws.spec, len(stack_chains(draws.parameter))
    person_count, rows = len(spec.groupings[spec.person].labels), build_row_cells(spec)
    backend, means = NumpyBackend(rng, (person_count,)), np.empty((draw_count, person_count))
    for i in range(draw_count):
        others = {g: x for g, x in select_effects(draws, i).items() if g != spec.person}
        define_levels(backend, spec, get_coefficients(draws, i), others, spec.person, rows)
        means[i] = _average_rows(spec, backend.outputs["responses"][0])
    return means


def _average_rows(spec: MixedSpec, values: Array) -> Array:
    codes = spec.groupings[spec.person].codes
    return np.bincount(codes, values) / np.bincount(codes)


def compute_group_moments(spec: MixedSpec, replicates: Array) -> tuple[Array, Array, Array]:
    """Compute the outcome, the person means and the person SDs. Row 0 of each is the data's.

    A binomial outcome becomes a proportion.
    """
    values = np.vstack([spec.outcome.raw, replicates])
    if spec.outcome.trials is not None:
        values /= spec.outcome.trials
    by_person = pd.DataFrame(values.T).groupby(spec.groupings[spec.person].codes)
    return values, by_person.mean().to_numpy().T, by_person.std().dropna().to_numpy().T


def compute_check_statistics(spec: MixedSpec, replicates: Array) -> dict[tuple[str, str], Array]:
    """Compute the statistics of ``ppc()``: the observed value, and then each replicate's."""
    column = spec.groupings[spec.person].column
    values, means, sds = compute_group_moments(spec, replicates)
    statistics = {(column, "sd_of_means"): means.std(axis=1)}
    if spec.outcome.family.support != "binary":
        if sds.size:
            statistics[column, "spread_mean"] = sds.mean(axis=1)
            statistics[column, "spread_sd"] = sds.std(axis=1)
        statistics.update(compute_shape_statistics(spec.outcome.name, values))
    return statistics
