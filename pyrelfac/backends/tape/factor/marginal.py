"""People at given draws of the parameters: their marginal likelihood, and new people's scores."""

import numpy as np

from pyrelfac.autodiff.program import Program
from pyrelfac.backends.tape.factor.initial_estimates import approximate_people, estimate_items
from pyrelfac.backends.tape.factor.latent import can_marginalize_factors, has_factor_gp
from pyrelfac.backends.tape.factor.target import build_person_program
from pyrelfac.common.arrays import Index, stack_chains
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.models.factor.equations import stack_shared_draws
from pyrelfac.sampling.importance import (
    TARGET_DRAW_COUNT,
    ImportanceSampler,
    MarginalEstimate,
    MarginalLogLikelihood,
    get_point_count,
    get_thinning_interval,
)
from pyrelfac.spec.factor.types import PersonData


def compute_marginal_log_likelihood(
    draws: Draws, seed: int, cores: int | None = None
) -> MarginalLogLikelihood:
    """Integrate η out in closed form where that is exact, and the rest by importance sampling."""
    spec, interval, rng = draws.spec, _choose_thinning(draws), np.random.default_rng(seed)
    estimate = MarginalEstimate.concatenate(
        _build_sampler(x, x.spec.people, can_marginalize_factors(spec), cores).integrate(rng)
        for x in split_blocks(draws.thin(interval))
    )
    values = estimate.values[:, spec.row_order].reshape(len(draws.parameter), -1, len(spec.people))
    return MarginalLogLikelihood(values, interval, estimate.mc_error)


def sample_new_scores(
    draws: Draws, people: PersonData, seed: int, cores: int | None = None
) -> Draws:
    """Return thinned draws whose scores are those of `people`, given their responses."""
    draws, factor_count = draws.thin(_choose_thinning(draws)), len(draws.spec.factors)
    size = factor_count + len(draws.spec.rel_names)
    latent = np.empty((*draws.parameter.shape[:2], len(people), size), np.float32)
    sampler = _build_sampler(draws, people, marginalize=False, cores=cores)
    sampler.resample("latent", stack_chains(latent), np.random.default_rng(seed))
    return draws.assign(score=latent[..., :factor_count], rel_score=latent[..., factor_count:])


def _choose_thinning(draws: Draws) -> int:
    # In a small sample, one person can determine the end of a GP. Their importance weights have a
    # heavy tail, whose shape takes more draws to estimate.
    is_heavy_tailed = has_factor_gp(draws.spec) and len(draws.spec.people) <= 500
    chain_count, draw_count = draws.parameter.shape[:2]
    return get_thinning_interval(chain_count, draw_count, TARGET_DRAW_COUNT * (1 + is_heavy_tailed))


def _build_sampler(
    draws: Draws, people: PersonData, marginalize: bool, cores: int | None
) -> ImportanceSampler:
    spec, items = draws.spec, estimate_items(draws.spec)
    approximation = approximate_people(spec, items, people)

    def build_program(rows: Index) -> Program:
        estimates = items, approximation.take(rows)
        return build_person_program(spec, people.take(rows), estimates, marginalize)

    variable_count = len(spec.rel_names) + len(spec.auxiliary_items)
    point_count = get_point_count(variable_count + (not marginalize) * len(spec.factors))
    if has_factor_gp(spec):
        # A GP can give a person's factor score several modes.
        point_count = max(point_count, 64)
    return ImportanceSampler(
        build_program, stack_shared_draws(draws), len(people), point_count, cores=cores
    )
