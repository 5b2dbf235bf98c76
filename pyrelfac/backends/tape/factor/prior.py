"""Draws from a factor model's prior."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from pyrelfac.backends.numpy.factor import draw_scores
from pyrelfac.backends.tape.factor.target import GP_TARGET_ACCEPT
from pyrelfac.backends.tape.prior import sample_shared_prior
from pyrelfac.common.linalg import cholesky, sum_log_diagonal
from pyrelfac.models.draws import Draws, split_blocks, split_groups
from pyrelfac.models.factor.definition import define_factor_model
from pyrelfac.models.factor.equations import build_equations
from pyrelfac.sampling.diagnostics import Diagnostics
from pyrelfac.spec.factor.types import FactorSpec

# Omega is summarized over at most this many people.
_MAX_PERSON_COUNT = 500
# A two-level model keeps all of its rows, at fewer draws.
_MAX_THINNING_INTERVAL = 10


def sample_prior(spec: FactorSpec, seed: int) -> tuple[Draws, Diagnostics]:
    """Draw the parameters, as one chain, with the scores of new people at each draw."""

    define = partial(define_factor_model, spec=spec, has_people=False)
    draws, diagnostics = sample_shared_prior(spec, define, seed, GP_TARGET_ACCEPT)
    is_valid, rng = _find_valid_draws(draws), np.random.default_rng([seed, 1])
    draws = Draws(spec, {name: x[:, is_valid] for name, x in draws.arrays.items()})
    if spec.cluster_column:
        draws = draws.thin(min(-(-len(spec.people) // _MAX_PERSON_COUNT), _MAX_THINNING_INTERVAL))
    for block in split_groups(draws):
        rows = np.arange(len(block.spec.people))
        rows = rows if spec.cluster_column else rng.permutation(rows)[:_MAX_PERSON_COUNT]
        with np.errstate(over="ignore", invalid="ignore"):
            draws = draws.assign(**draw_scores(block, rows, rng))
    return draws, diagnostics


@np.errstate(invalid="ignore")
def _find_valid_draws(draws: Draws) -> NDArray[np.bool_]:
    """Mark the draws of one chain at which each derived value lies within its support."""
    total = draws.parameter[0].sum(axis=1, keepdims=True)
    for equations in map(build_equations, split_blocks(draws)):
        matrices = equations.structure.compute_latent_covariance(), equations.residual_correlation
        total = total + sum(sum_log_diagonal(cholesky(matrix)) for matrix in matrices)
    return ~np.isnan(total[:, 0])
