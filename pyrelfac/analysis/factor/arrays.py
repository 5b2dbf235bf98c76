"""A factor model's person-level draws and responses, as labeled arrays."""

import numpy as np
import pandas as pd
import xarray as xr

from pyrelfac.analysis.factor.items import format_limits
from pyrelfac.analysis.factor.residuals import get_raw_responses
from pyrelfac.analysis.loo import Observations
from pyrelfac.analysis.rmu import PersonDraws
from pyrelfac.backends.numpy.factor import generate_replicates
from pyrelfac.common.arrays import Array, make_coords, stack_chains
from pyrelfac.models.draws import Draws, split_blocks, split_groups
from pyrelfac.spec.factor.types import BETWEEN, FactorSpec
from pyrelfac.spec.parameters import qualify_name


def get_person_draws(draws: Draws) -> dict[str, PersonDraws]:
    """Return views of each group's factor scores, reliability factors and group effects."""
    return {
        qualify_name(name, block.spec.block_name): quantity
        for block in split_blocks(draws)
        for name, quantity in _get_block_person_draws(block).items()
    }


def get_unit_name(spec: FactorSpec) -> str:
    """Return what the people of `spec` are: people, or a two-level model's rows or clusters."""
    if spec.cluster_column is None:
        return "people"
    return "clusters" if spec.block_name == BETWEEN else "rows"


def _get_block_person_draws(draws: Draws) -> dict[str, PersonDraws]:
    spec, index = draws.spec, draws.spec.people.index
    label = f"Factor score ({'z within group' if spec.group_column else 'SD units'})"
    unit = get_unit_name(spec).capitalize()
    quantities = {
        factor.name: PersonDraws(draws.score[..., f], index, label, unit)
        for f, factor in enumerate(spec.factors)
        if factor.is_latent
    }
    for r, name in enumerate(spec.rel_names):
        label = "Style factor" if r == spec.style_index else "Reliability factor"
        quantities[name] = PersonDraws(draws.rel_score[..., r], index, label, unit)
    ends = np.cumsum([len(grouping.levels) for grouping in spec.groupings])
    for name, grouping, end in zip(spec.grouping_names, spec.groupings, ends, strict=True):
        quantities[name] = PersonDraws(
            draws.group_effect[..., end - len(grouping.levels) : end],
            pd.Index(grouping.levels),
            {spec.style_index: "Effect on style", None: "Effect on the factor"}.get(
                grouping.reliability, "Effect on reliability"
            ),
            f"Levels of {grouping.column}",
        )
    return quantities


def get_observations(spec: FactorSpec) -> Observations:
    """Return the items and the observed outcomes, with their likelihoods."""
    values, likelihoods = get_raw_responses(spec), {}
    for item in spec.items:
        limits = format_limits(item)
        likelihoods[item.name] = f"censored at {limits}" if limits else str(item.kind)
    for factor, standardized in zip(spec.factors, spec.people.outcomes.T, strict=True):
        if factor.observed:
            values[factor.name] = factor.center + factor.scale * standardized
            likelihoods[factor.name] = "continuous"
    return Observations(values, likelihoods, spec.cluster_column, spec.people.clusters)


def get_responses(spec: FactorSpec) -> xr.DataArray:
    """Return the items and then the observed outcomes, as (person, item) in the data's units."""
    values = get_observations(spec).values
    dim = "row" if spec.cluster_column else "person"
    coords = make_coords(spec.people.index, dim) | {"item": list(values)}
    return xr.DataArray(values.to_numpy(), coords, (dim, "item"))


def generate_responses(draws: Draws, count: int, rng: np.random.Generator) -> Array:
    """Generate `count` replicates of `get_responses`, as (draw, person, item)."""
    parts = [np.concatenate(list(generate_replicates(x, count, rng))) for x in split_groups(draws)]
    return np.concatenate(parts, axis=2)[..., draws.spec.row_order].swapaxes(1, 2)


def get_mean_responses(spec: FactorSpec) -> pd.Series:
    """Return each person's or cluster's mean keyed score, over the items that were answered."""
    means = _average_items(spec, get_responses(spec).to_numpy())
    if spec.people.clusters is None:
        return pd.Series(means, spec.people.index)
    return pd.Series(_average_clusters(spec, means[None])[0], spec.block_specs[1].people.index)


def generate_mean_responses(draws: Draws, rng: np.random.Generator) -> Array:
    """Generate `get_mean_responses` with new scores at each draw, as (draw, person)."""
    spec, count = draws.spec, len(stack_chains(draws.parameter))
    parts = [
        np.concatenate([_average_items(spec, x.mT) for x in generate_replicates(block, count, rng)])
        for block in split_groups(draws)
    ]
    means = np.hstack(parts)[:, spec.row_order]
    return means if spec.people.clusters is None else _average_clusters(spec, means)


def _average_clusters(spec: FactorSpec, values: Array) -> Array:
    """Average (draw, row) `values` over each cluster's rows."""
    return pd.DataFrame(values.T).groupby(spec.people.clusters).mean().to_numpy().T


def _average_items(spec: FactorSpec, responses: Array) -> Array:
    keyed = [
        x if item.key > 0 else item.low + item.high - x
        for item, x in zip(spec.items, np.unstack(responses, axis=-1), strict=False)
    ]
    # A path model has no items, so its outcomes are averaged.
    return np.nanmean(keyed, axis=0) if keyed else np.nanmean(responses, axis=-1)
