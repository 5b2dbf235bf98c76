"""Record a factor model as the sampler's target, or as each person's log density."""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from pyrelfac.autodiff.program import Program
from pyrelfac.autodiff.tape import Plate
from pyrelfac.backends.tape.factor.backend import FactorTapeBackend, TapeBlock
from pyrelfac.backends.tape.factor.clusters import summarize_clusters
from pyrelfac.backends.tape.factor.initial_estimates import Estimates, estimate_block
from pyrelfac.backends.tape.factor.latent import can_marginalize_factors, has_factor_gp
from pyrelfac.backends.tape.factor.sufficient import compress_people
from pyrelfac.common.arrays import Index
from pyrelfac.common.ops import Value
from pyrelfac.models.factor.definition import define_factor_model, define_people
from pyrelfac.models.factor.equations import FactorEquations, arrange_equations, get_shared_names
from pyrelfac.sampling.target import DEFAULT_TARGET_ACCEPT, MetropolisUpdates, Target
from pyrelfac.spec.factor.types import FactorSpec, PersonData

# A GP's hyperparameters give regions of high curvature, which need smaller steps.
GP_TARGET_ACCEPT = 0.9
# So does the short tail of a skewed error, where a GP of the factor makes its SD small.
SKEWED_GP_TARGET_ACCEPT = 0.95


def build_factor_target(spec: FactorSpec, boundary_items: Sequence[int] = ()) -> Target:
    """Build the posterior. Its generated quantities are the arrays of `Draws`.

    Each item in `boundary_items` costs twice as much, and causes fewer divergences.
    """
    estimates = {block: estimate_block(block) for block in spec.block_specs}
    statistics, marginalize = None, can_marginalize_factors(spec)
    if spec.cluster_column:
        statistics = summarize_clusters(
            spec.people, estimates[spec.block_specs[0]], spec.reliabilities
        )
    backend = FactorTapeBackend(estimates, marginalize, boundary_items, statistics)
    define_factor_model(backend, spec)
    log_densities = {}
    is_quadratic = marginalize and not spec.rel_names and not spec.cluster_column
    for block in list(backend.blocks.values()):
        with backend.plate(block.spec):
            total = sum(block.terms)
        if is_quadratic:
            total = _record_compressed_people(backend, block)
        log_densities[f"log_density{block.spec.suffix}"] = [total]
    density = backend.build_density(*chain(*log_densities.values()))
    # The blocks whose people have responses.
    blocks = list(backend.blocks.values())[: 1 if spec.cluster_column else None]
    updates, target_accept = None, GP_TARGET_ACCEPT if spec.smooths else DEFAULT_TARGET_ACCEPT
    if (indices := _find_gp_input_indices(blocks, density, spec)).size:
        updates = MetropolisUpdates(
            Program(backend.tape, [], dict(islice(log_densities.items(), len(blocks)))), indices
        )
    if has_factor_gp(spec) and spec.get_parameters("error_skew"):
        target_accept = SKEWED_GP_TARGET_ACCEPT
    if backend.marginalize:
        backend.marginalize = False
        for block in blocks:
            assert block.scores is not None
            with backend.plate(block.spec):
                define_people(backend, block.scores.equations, block.spec.people)
    outputs = backend.get_outputs(spec.dimensions)
    return backend.build_target(density, outputs, target_accept, updates)


def _record_compressed_people(backend: FactorTapeBackend, block: TapeBlock) -> Value:
    """Record the log density of `block` on a plate whose length doesn't grow with its people."""
    assert block.scores is not None
    items, approximation = block.estimates
    people, approximation, weights = compress_people(block.spec.people, approximation)
    backend.blocks[block.spec.block_name] = TapeBlock(
        block.spec, (items, approximation), block.coordinates, Plate(len(people))
    )
    with backend.plate(block.spec):
        define_people(backend, block.scores.equations, people)
        total = sum(backend.plate_terms) * weights
    backend.blocks[block.spec.block_name] = block
    return total


def _find_gp_input_indices(blocks: list[TapeBlock], density: Program, spec: FactorSpec) -> Index:
    """Find the position of each person's z, for each factor that is the input of a GP."""
    variables = [
        (block.scores.factor_variables, np.arange(block.plate.length))
        for block in blocks
        if block.scores
    ]
    inputs = sorted({s.factor for s in spec.smooths if s.factor is not None})
    indices = [
        np.concatenate([density.variable_offsets[own[f].order] + rows for own, rows in variables])
        for f in inputs
        if all(f in own for own, _ in variables)
    ]
    return np.array(indices, np.int64)


def build_person_program(
    spec: FactorSpec, people: PersonData, estimates: Estimates, marginalize: bool
) -> Program:
    """Record each person's ``log_density`` and ``latent`` (η, r), given the shared values.

    The program's inputs are those of `arrange_equations`.
    """
    backend = FactorTapeBackend({spec: estimates}, marginalize)
    equations = create_input_equations(backend, spec)
    with backend.plate(spec):
        define_people(backend, equations, people)
        names = [] if marginalize else ["score", "rel_score"]
        latent = [x for name in names for x in backend.outputs[name + spec.suffix]]
        outputs = {"log_density": [sum(backend.plate_terms)], "latent": latent}
        return Program(backend.tape, [], outputs)


def create_input_equations(backend: FactorTapeBackend, spec: FactorSpec) -> FactorEquations:
    """Create an input of the tape for each value that `arrange_equations` takes."""
    shared = (spec.dimensions[name].values() for name in get_shared_names(spec))
    return arrange_equations(spec, [backend.tape.create_input() for _ in chain(*chain(*shared))])
