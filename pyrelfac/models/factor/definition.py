"""The generative definition of the reliability-factor model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pyrelfac.common.linalg import Matrix, Vector, cholesky, dot, identity, normal_log_density
from pyrelfac.common.ops import Value, center, fold_constant, take
from pyrelfac.models.backend import Backend
from pyrelfac.models.factor.constraints import BlockValues
from pyrelfac.models.factor.equations import FactorEquations, get_shared_names
from pyrelfac.models.factor.likelihood import ItemSite
from pyrelfac.models.factor.parameters import sample_parameters
from pyrelfac.models.hsgp import compute_weight_sds
from pyrelfac.models.sites import Deterministic, EffectSite, LatentSite
from pyrelfac.spec.base import Dimensions
from pyrelfac.spec.factor.types import FactorSpec, PersonData


@dataclass(frozen=True)
class ScoreSite(LatentSite):
    """Each factor η, and then the disturbance u of each reliability or style factor.

    An observed factor is ``(outcome - mean) / sd`` for each person whose outcome is not missing.
    """

    covariance: Matrix
    equations: FactorEquations
    people: PersonData
    # The terms of each reliability factor in the covariates and groups.
    rel_offsets: Vector

    def compute_log_density(self, values: Vector) -> Value:
        """Compute the joint log density of the latent `values` and the raw outcomes."""
        deviations = [x - mean for x, mean in zip(values, self.mean, strict=True)]
        total = normal_log_density(deviations, self.covariance)
        for f in (f for f, factor in enumerate(self.equations.spec.factors) if factor.observed):
            is_known = fold_constant(1.0 - np.isnan(self.people.outcomes[:, f]))
            total = total - is_known * np.log(self.equations.get_outcome_moments(f)[1])
        return total


@dataclass(frozen=True)
class ClusterScoreSite(ScoreSite):
    """The between-level factors of each cluster, whose rows follow the equations `within`."""

    within: FactorEquations


@dataclass(frozen=True)
class ItemEffectSite(LatentSite):
    """Each item's residual ε in each cluster, which is added to its entry of `item_means`."""

    item_means: Vector


def define_factor_model(backend: Backend, spec: FactorSpec, has_people: bool = True) -> None:
    """Define the whole model: the parameters, and each block's shared effects and people."""
    blocks: list[FactorEquations] = []
    for block in sample_parameters(backend, spec):
        with backend.plate(block.spec):
            blocks.append(
                sample_shared_effects(
                    backend, block, blocks[0] if blocks and spec.group_column else None
                )
            )
    if has_people and spec.cluster_column:
        within, between = blocks
        define_clusters(backend, within, between, spec.people, between.spec.people)
    elif has_people:
        for equations in blocks:
            with backend.plate(equations.spec):
                define_people(backend, equations, equations.spec.people)


def define_clusters(
    backend: Backend,
    within: FactorEquations,
    between: FactorEquations,
    rows: PersonData,
    clusters: PersonData,
) -> None:
    """Define each cluster's latent variables, and then its `rows` given those."""
    spec, items = between.spec, range(len(between.spec.items))
    with backend.plate(spec):
        covariates, scores, _ = _define_scores(
            backend, between, clusters, partial(ClusterScoreSite, within=within)
        )
        means = [between.predict_item_mean(j, scores, covariates) for j in items]
        dimensions = spec.dimensions["item_effect"] | {"person": clusters.index}
        pairs = zip(between.log_sd, cholesky(between.residual_correlation), strict=True)
        lower = [[dot([np.exp(log_sd)], [x]) for x in row] for log_sd, row in pairs]
        effects = backend.sample_latent(
            ItemEffectSite("item_effect", dimensions, [0.0] * len(means), lower, means)
        )
        effects = backend.deterministic(Deterministic("item_effect", dimensions, effects))
        values = compute_cluster_values(within.spec, between, scores, means, effects)
    with backend.plate(within.spec):
        by_row = ([take(x, rows.clusters) for x in own] for own in values)
        define_people(backend, within.condition_on_clusters(*by_row), rows)


def compute_cluster_values(
    within: FactorSpec, between: FactorEquations, scores: Vector, means: Vector, effects: Vector
) -> tuple[Vector, Vector, Vector]:
    """Compute each cluster's arguments of `FactorEquations.condition_on_clusters`."""
    values = {
        factor.name: between.get_factor_sd(f) * scores[f]
        for f, factor in enumerate(between.spec.factors)
        if f in between.spec.unmeasured_factors
    }
    sds = (values.get(f"sd({factor.name})") for factor in within.factors)
    return (
        [mean + effect for mean, effect in zip(means, effects, strict=True)],
        [values[name] for name in within.rel_names],
        [1.0 if log_sd is None else np.exp(log_sd) for log_sd in sds],
    )


def sample_shared_effects(
    backend: Backend, block: BlockValues, reference: FactorEquations | None = None
) -> FactorEquations:
    """Sample one group's GP weights and group effects. Tied curves are those of `reference`."""
    spec, values = block.spec, block.values
    amplitudes, length_scales, group_sds = (
        [values[i] for i, _ in spec.get_parameters(kind)]
        for kind in ("gp_amplitude", "gp_length_scale", "group_sd")
    )
    if reference and any(p.label for _, p in spec.get_parameters("gp_amplitude")):
        weights = list(reference.gp_weights)
    else:
        terms = zip(amplitudes, length_scales, spec.smooths, strict=True)
        sds = [compute_weight_sds(a, length, x.m, x.boundary) for a, length, x in terms]
        weights = backend.sample_effects(EffectSite("gp_weight", [s.m for s in spec.smooths], sds))
    sizes = [len(grouping.levels) for grouping in spec.groupings]
    effects = backend.sample_effects(EffectSite("group_effect", sizes, group_sds))
    effects = [
        center(own, np.bincount(codes, minlength=size) / len(codes))
        for own, codes, size in zip(effects, spec.people.groups.T, sizes, strict=True)
    ]
    shared = {"gp_weight": weights, "group_effect": effects, "factor_moment": block.moments}
    weights, effects, *moments = (
        backend.deterministic(Deterministic(name, spec.dimensions[name], shared[name]))
        for name in get_shared_names(spec)[1:]
    )
    return FactorEquations(spec, values, weights, effects, *moments)


def _define_scores(
    backend: Backend,
    equations: FactorEquations,
    people: PersonData,
    create_site: Callable[..., ScoreSite] = ScoreSite,
) -> tuple[Vector, Vector, Vector]:
    """Define the covariates, the factors and the reliability factors of `people`."""
    spec = equations.spec
    plate: Dimensions = {"person": people.index}
    factor_count, design = len(spec.factors), spec.covariates
    covariates = backend.deterministic(
        Deterministic(
            "covariates",
            plate | {"covariate": [covariate.name for covariate in design]},
            list(np.unstack(people.covariates, axis=-1)),
            [covariate.center for covariate in design],
            [covariate.scale for covariate in design],
        )
    )
    effects = [_select_effect(backend, equations, people, g) for g in range(len(spec.groupings))]
    rel_offsets = [
        equations.predict_rel_from_covariates(k, covariates, effects)
        for k in range(len(spec.rel_names))
    ]
    covariance = equations.compute_conditional_covariance()
    terms = equations.predict_factor_means(covariates), equations.predict_random_intercepts(effects)
    latent = backend.sample_latent(
        create_site(
            "score",
            plate | {"latent": [*(factor.name for factor in spec.factors), *spec.rel_names]},
            [a + b for a, b in zip(*terms, strict=True)] + [0.0] * len(rel_offsets),
            cholesky(covariance),
            *(covariance, equations, people, rel_offsets),
        )
    )
    scores = backend.deterministic(
        Deterministic("score", spec.dimensions["score"] | plate, latent[:factor_count])
    )
    rel_scores = [
        u + equations.predict_rel_from_factors(k, scores) + offset
        for k, (u, offset) in enumerate(zip(latent[factor_count:], rel_offsets, strict=True))
    ]
    rel_scores = backend.deterministic(
        Deterministic("rel_score", spec.dimensions["rel_score"] | plate, rel_scores)
    )
    return covariates, scores, rel_scores


def define_people(backend: Backend, equations: FactorEquations, people: PersonData) -> None:
    """Define the scores and responses of `people`, given all that `equations` holds."""
    spec, (covariates, scores, rel_scores) = (
        equations.spec,
        _define_scores(backend, equations, people),
    )
    if not spec.items:
        return
    items = range(len(spec.items))
    moments = [equations.predict_item(j, scores, rel_scores, covariates) for j in items]
    noise = _sample_residual_noise(backend, spec, people) if spec.auxiliary_items else []
    backend.observe(
        ItemSite(
            spec.items,
            np.unstack(people.responses, axis=-1),
            [mean for mean, _ in moments],
            [log_precision for _, log_precision in moments],
            equations.thresholds,
            equations.residual_correlation,
            equations.errors,
            dict(zip(spec.auxiliary_items, noise, strict=True)),
        )
    )


def _sample_residual_noise(backend: Backend, spec: FactorSpec, people: PersonData) -> Vector:
    name, count = "residual_noise", len(spec.auxiliary_items)
    dimensions = spec.dimensions[name] | {"person": people.index}
    noise = backend.sample_latent(LatentSite(name, dimensions, [0.0] * count, identity(count)))
    return backend.deterministic(Deterministic(name, dimensions, noise))


def _select_effect(
    backend: Backend, equations: FactorEquations, people: PersonData, g: int
) -> Value:
    """Return each person's effect in grouping `g`: their level's, or that of a new level."""
    codes = people.groups[..., g]
    effect = take(equations.group_effects[g], codes)
    if (codes >= 0).all():
        return effect
    dimensions = {"person": people.index, "new_level": [g]}
    site = LatentSite("new_level", dict(dimensions), [0.0], [[equations.group_sd[g]]])
    (new_effect,), is_new = backend.sample_latent(site), fold_constant(1.0 * (codes < 0))
    return effect * (1.0 - is_new) + new_effect * is_new
