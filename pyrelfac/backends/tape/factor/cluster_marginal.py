"""The marginal likelihood of each cluster of a two-level model, at given draws."""

from dataclasses import replace

import numpy as np

from pyrelfac.autodiff.program import Program
from pyrelfac.backends.tape.factor.backend import FactorTapeBackend
from pyrelfac.backends.tape.factor.clusters import summarize_clusters
from pyrelfac.backends.tape.factor.initial_estimates import estimate_block
from pyrelfac.backends.tape.factor.latent import can_marginalize_factors
from pyrelfac.backends.tape.factor.target import create_input_equations
from pyrelfac.common.arrays import Index
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.models.factor.definition import define_clusters
from pyrelfac.models.factor.equations import stack_shared_draws
from pyrelfac.sampling.importance import (
    TARGET_DRAW_COUNT,
    ImportanceSampler,
    MarginalLogLikelihood,
    NestedProgram,
    get_thinning_interval,
)

# The points for each cluster, and for each row at each of those, if the rows have variables.
_CLUSTER_POINT_COUNT, _ROW_POINT_COUNT = 16, 8
# The points for each cluster otherwise.
_EXACT_ROWS_POINT_COUNT = 64


def compute_cluster_log_likelihood(
    draws: Draws, seed: int, cores: int | None = None
) -> MarginalLogLikelihood:
    """Integrate out each cluster's variables and, given them, each of its rows' own."""
    spec, (within, between) = draws.spec, draws.spec.block_specs
    marginalize, codes = can_marginalize_factors(spec), spec.people.clusters
    assert codes is not None
    is_exact = marginalize and not spec.reliabilities
    point_count, row_point_count = (
        (_EXACT_ROWS_POINT_COUNT, 1) if is_exact else (_CLUSTER_POINT_COUNT, _ROW_POINT_COUNT)
    )
    row_estimates, cluster_estimates = estimate_block(within), estimate_block(between)
    statistics = summarize_clusters(spec.people, row_estimates, spec.reliabilities)
    sizes = np.bincount(codes)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])

    def build_program(clusters: Index) -> NestedProgram:
        rows = np.concatenate([members[k] for k in clusters]).repeat(row_point_count)
        own_codes = np.arange(len(clusters)).repeat(sizes[clusters] * row_point_count)
        estimates = {
            within: (row_estimates[0], row_estimates[1].take(rows)),
            between: (cluster_estimates[0], cluster_estimates[1].take(clusters)),
        }
        backend = FactorTapeBackend(estimates, marginalize, (), statistics.take(clusters))
        first, second = (create_input_equations(backend, level) for level in (within, between))
        people = replace(spec.people.take(rows), clusters=own_codes)
        define_clusters(backend, first, second, people, between.people.take(clusters))
        outputs = {}
        for name, level in (("log_density", between), ("row_log_density", within)):
            with backend.plate(level):
                outputs[name] = [sum(backend.plate_terms)]
        variable_count = len(backend.blocks[within.block_name].plate.variables)
        starts = np.cumsum(sizes[clusters]) - sizes[clusters]
        return NestedProgram(
            Program(backend.tape, [], outputs), row_point_count, starts, variable_count
        )

    chain_count, draw_count = draws.parameter.shape[:2]
    interval = get_thinning_interval(chain_count, draw_count, TARGET_DRAW_COUNT)
    parameters = np.hstack(
        [stack_shared_draws(level) for level in split_blocks(draws.thin(interval))]
    )
    memory_factor = max(1, int(sizes.mean()) * row_point_count // 4)
    sampler = ImportanceSampler(
        build_program, parameters, len(sizes), point_count, memory_factor, cores
    )
    estimate = sampler.integrate(np.random.default_rng(seed))
    values = estimate.values.reshape(chain_count, -1, len(sizes))
    return MarginalLogLikelihood(values, interval, estimate.mc_error)
