"""Draws of a mixed model's effects and outcomes, at given values of its parameters."""

import numpy as np

from pyrelfac.backends.numpy.backend import NumpyBackend
from pyrelfac.common.arrays import Array, select_draw_indices, stack_chains
from pyrelfac.common.linalg import stack_matrix
from pyrelfac.models.draws import Draws
from pyrelfac.models.mixed import build_row_cells, get_coefficients, predict_cells, select_effects
from pyrelfac.spec.mixed.types import MixedSpec


def generate_replicates(draws: Draws[MixedSpec], n: int, rng: np.random.Generator) -> Array:
    """Draw (replicate, row) outcomes in the data's units, from `n` evenly spaced draws."""
    spec, indices = draws.spec, select_draw_indices(n, len(stack_chains(draws.parameter)))
    backend, cells = NumpyBackend(rng), build_row_cells(spec)
    replicates = np.empty((n, len(spec.data)))
    for replicate, i in zip(replicates, indices.tolist(), strict=True):
        effects = select_effects(draws, i)
        backend.observe(predict_cells(spec, get_coefficients(draws, i), effects, cells))
        replicate[:] = backend.outputs["responses"][0]
    return replicates


def draw_effects(draws: Draws[MixedSpec], rng: np.random.Generator) -> Draws[MixedSpec]:
    """Add new effects of every level to `draws`, which need only hold the shared parameters."""
    spec, shape, effects = draws.spec, draws.parameter.shape[:2], {}
    indices = np.arange(shape[0] * shape[1])
    for g, factor in enumerate(get_coefficients(draws, indices).cholesky_factors):
        raw_factor = spec.get_effect_transform(g) @ stack_matrix(factor, (len(indices), 1))[:, 0]
        noise = rng.standard_normal((len(indices), len(spec.groupings[g].labels), len(factor)))
        effects[spec.effect_names[g]] = (noise @ raw_factor.mT).reshape(*shape, *noise.shape[1:])
    return draws.assign(**effects)
