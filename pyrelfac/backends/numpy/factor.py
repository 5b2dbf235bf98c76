"""New people and their responses, at any draws of a factor model's parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pyrelfac.backends.numpy.backend import NumpyBackend
from pyrelfac.common.arrays import Array, Floats, Index, select_draw_indices, stack_chains
from pyrelfac.common.ops import take
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.models.factor.definition import compute_cluster_values, define_clusters, define_people
from pyrelfac.models.factor.equations import build_equations
from pyrelfac.spec.factor.types import FactorSpec

# Draws × people in one block: few enough for the processor's cache.
_BLOCK_SIZE = 2**15
_OUTPUT_NAMES = ("score", "rel_score", "latent_responses", "responses")


@dataclass(frozen=True, eq=False)
class GeneratedPeople:
    """New people. Each list has a (draw, person) array for each variable."""

    # On the standardized scale.
    score: list[Array]
    rel_score: list[Array]
    # Before thresholding or censoring.
    latent_responses: list[Array]
    # In the data's own units, in the order of `get_response_names`.
    responses: list[Array]
    # In a two-level model, the (draw, cluster) variables of the between level, by array name.
    clusters: dict[str, list[Array]] = field(default_factory=dict)
    # Its observed outcomes, by name, as (draw, cluster) in the data's own units.
    outcomes: dict[str, Array] = field(default_factory=dict)

    def get_scores(self, suffix: str = "") -> dict[str, Floats]:
        """Return the latent arrays of `Draws`, as (draw, person or cluster, variable).

        `suffix` is that of the people's block.
        """
        arrays = _stack_variables(
            {f"score{suffix}": self.score, f"rel_score{suffix}": self.rel_score}
        )
        return arrays | _stack_variables(self.clusters)


def _stack_variables(arrays: dict[str, list[Array]]) -> dict[str, Floats]:
    """Stack each list on a last axis. The first list is not empty, and gives the others' shape."""
    shape = next((x[0].shape for x in arrays.values()), ())
    return {
        name: np.moveaxis(np.array(x, np.float32).reshape(len(x), *shape), 0, -1)
        for name, x in arrays.items()
    }


def get_response_names(spec: FactorSpec) -> list[str]:
    """Return the columns that the model generates: the items, and then the observed outcomes."""
    return [item.name for item in spec.items] + [f.name for f in spec.factors if f.observed]


def generate_people(
    draws: Draws, indices: Index, rows: Index, rng: np.random.Generator
) -> GeneratedPeople:
    """At the stacked draws `indices`, draw new people with the covariates and groups of `rows`.

    `rows` indexes ``draws.spec.people``, as (person,) or (draw, person).
    """
    backend = NumpyBackend(rng, (len(indices), rows.shape[-1]))
    if draws.spec.cluster_column:
        return _generate_clusters(backend, draws, indices, rows)
    spec, equations = draws.spec, build_equations(draws, indices)
    define_people(backend, equations, spec.people.take(rows))
    # A path model has no items.
    outputs = backend.outputs
    for name in _OUTPUT_NAMES:
        outputs.setdefault(name, [])
    for f in (f for f, factor in enumerate(spec.factors) if factor.observed):
        mean, sd = equations.get_outcome_moments(f)
        outputs["responses"].append(mean + sd * outputs["score"][f])
    return GeneratedPeople(*(outputs[name] for name in _OUTPUT_NAMES))


def _generate_clusters(
    backend: NumpyBackend, draws: Draws, indices: Index, rows: Index
) -> GeneratedPeople:
    """Draw new clusters, and their rows. With (draw, person) `rows`, each has its own cluster."""
    within, between = (build_equations(level, indices) for level in split_blocks(draws))
    people, clusters = draws.spec.people.take(rows), between.spec.people
    if rows.ndim > 1:
        assert people.clusters is not None
        clusters = clusters.take(people.clusters)
        people = replace(people, clusters=np.arange(rows.shape[1]))
    backend.shapes[between.spec.suffix] = len(indices), clusters.responses.shape[-2]
    define_clusters(backend, within, between, people, clusters)
    outputs = backend.outputs
    score, rel_score = (outputs[name + within.spec.suffix] for name in ("score", "rel_score"))
    names = (name + between.spec.suffix for name in ("score", "rel_score", "item_effect"))
    by_cluster = {name: outputs[name] for name in names}
    outcomes = {}
    for f, factor in enumerate(between.spec.factors):
        if factor.observed:
            mean, sd = between.get_outcome_moments(f)
            outcomes[factor.name] = mean + sd * by_cluster["score" + between.spec.suffix][f]
    return GeneratedPeople(
        score, rel_score, outputs["latent_responses"], outputs["responses"], by_cluster, outcomes
    )


def generate_rows_of_fitted_clusters(
    draws: Draws, indices: Index, rng: np.random.Generator
) -> list[Array]:
    """Draw each item's (draw, row) responses, given the clusters' values at the draws `indices`."""
    levels, rows = split_blocks(draws), draws.spec.people
    within, between = (build_equations(level, indices) for level in levels)
    scores, effects = (
        list(np.unstack(stack_chains(levels[1].arrays[name])[indices], axis=-1))
        for name in ("score", "item_effect")
    )
    covariates = list(between.spec.people.covariates.T)
    means = [between.predict_item_mean(j, scores, covariates) for j in range(len(effects))]
    values = compute_cluster_values(within.spec, between, scores, means, effects)
    by_row = ([take(x, rows.clusters) for x in own] for own in values)
    backend = NumpyBackend(rng, (len(indices), len(rows)))
    define_people(backend, within.condition_on_clusters(*by_row), rows)
    return list(backend.outputs["responses"])


def _generate_in_blocks(
    draws: Draws, indices: Index, rows: Index, rng: np.random.Generator
) -> Iterator[GeneratedPeople]:
    step = max(1, _BLOCK_SIZE // len(rows))
    for start in range(0, len(indices), step):
        yield generate_people(draws, indices[start : start + step], rows, rng)


def generate_replicates(draws: Draws, n: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield `n` data sets with the data's missing values, in (draw, column, person) blocks."""
    people, indices = draws.spec.people, select_draw_indices(n, len(stack_chains(draws.parameter)))
    is_observed = [factor.observed for factor in draws.spec.factors]
    missing_mask = np.isnan(np.hstack([people.responses, people.outcomes[:, is_observed]])).T
    for block in _generate_in_blocks(draws, indices, np.arange(len(people)), rng):
        yield np.where(missing_mask, np.nan, np.stack(block.responses, axis=1))


def draw_scores(draws: Draws, rows: Index, rng: np.random.Generator) -> dict[str, Floats]:
    """At draws of one chain, draw the scores of new people with the covariates of `rows`."""
    indices = np.arange(draws.parameter.shape[1])
    suffix = draws.spec.block_specs[0].suffix
    blocks = [block.get_scores(suffix) for block in _generate_in_blocks(draws, indices, rows, rng)]
    return {name: np.concatenate([block[name] for block in blocks])[None] for name in blocks[0]}
