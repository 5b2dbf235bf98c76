"""Each person's likelihood with their effects integrated out, at given draws of all else."""

from functools import partial

import numpy as np

from pyrelfac.autodiff.program import Program
from pyrelfac.backends.tape.mixed.backend import MixedTapeBackend
from pyrelfac.backends.tape.mixed.batches import Batch, make_batches
from pyrelfac.backends.tape.mixed.initial_estimates import InitialEstimates, fit_initial_estimates
from pyrelfac.common.arrays import Index, stack_chains
from pyrelfac.models.draws import Draws
from pyrelfac.models.mixed import (
    arrange_coefficients,
    compute_log_constants,
    define_levels,
    get_standardized_effects,
)
from pyrelfac.sampling.importance import (
    ImportanceSampler,
    MarginalEstimate,
    MarginalLogLikelihood,
    get_point_count,
    get_thinning_interval,
)
from pyrelfac.spec.mixed.types import MixedSpec

# A person with this many cells takes about as much memory as one in a factor model.
_TYPICAL_CELL_COUNT = 16


def compute_marginal_log_likelihood(
    draws: Draws[MixedSpec], seed: int, cores: int | None = None
) -> MarginalLogLikelihood:
    """Integrate conjugate location effects exactly, and the rest by importance sampling."""
    spec, (chain_count, draw_count) = draws.spec, draws.parameter.shape[:2]
    interval, rng = get_thinning_interval(chain_count, draw_count), np.random.default_rng(seed)
    indices = np.arange(chain_count * draw_count).reshape(chain_count, -1)[:, ::interval].ravel()
    others = (g for g in range(len(spec.groupings)) if g != spec.person)
    effects = (get_standardized_effects(draws, g, indices).mT for g in others)
    shared = (stack_chains(draws.arrays[name])[indices] for name in _get_shared_sizes(spec))
    inputs = np.hstack([*shared, *(x.reshape(len(indices), -1) for x in effects)])
    person, estimates = spec.groupings[spec.person], fit_initial_estimates(spec, spec.person)
    point_count = get_point_count(
        len(person.rel if spec.outcome.family.is_conjugate else person.names)
    )
    batches = list(make_batches(estimates.cells.groups[:, spec.person]))
    estimate = MarginalEstimate.concatenate(
        ImportanceSampler(
            partial(_build_program, estimates, batch),
            inputs,
            len(batch.people),
            point_count,
            -(-len(batch.cells) // _TYPICAL_CELL_COUNT),
            cores,
        ).integrate(rng)
        for batch in batches
    )
    order = np.argsort(np.concatenate([batch.people for batch in batches]))
    constants = compute_log_constants(spec.outcome, spec.outcome.raw)
    values = estimate.values[:, order] + np.bincount(person.codes, constants)
    values = values.reshape(chain_count, -1, len(order))
    return MarginalLogLikelihood(values, interval, estimate.mc_error)


def _get_shared_sizes(spec: MixedSpec) -> dict[str, int]:
    """Return the length of each array of draws that is not indexed by level."""
    return {k: len(*x.values()) for k, x in spec.dimensions.items() if k not in spec.effect_names}


def _build_program(estimates: InitialEstimates, batch: Batch, rows: Index) -> Program:
    """Record the log density of some of a batch's people, given parameters and other effects."""
    batch = Batch(batch.people[rows], batch.cells[:, rows], batch.present[:, rows])
    spec, backend, others = (
        estimates.spec,
        MixedTapeBackend(estimates, [batch], splits_batches=False),
        {},
    )
    shared = (
        [backend.tape.create_input() for _ in range(n)] for n in _get_shared_sizes(spec).values()
    )
    coefficients = arrange_coefficients(spec, *shared)
    for g, grouping in enumerate(spec.groupings):
        if g != spec.person:
            others[g] = [
                [backend.tape.create_input() for _ in grouping.labels] for _ in grouping.names
            ]
    define_levels(backend, spec, coefficients, others, spec.person, estimates.cells)
    return Program(backend.tape, [], {"log_density": [backend.plate_totals[0][0]]})
