"""Bound the curvature that a nearly exact ordinal or censored response gives a factor score.

As a person's error SD shrinks, such a response confines their score to an interval, and the log
density's curvature at its limits grows without bound, so trajectories diverge there. The score's
scale is therefore compressed beyond each limit, in proportion to that curvature.
"""

import numpy as np

from pyrelfac.common.arrays import stack_chains
from pyrelfac.common.linalg import Vector
from pyrelfac.common.ops import Value, softplus
from pyrelfac.models.draws import Draws
from pyrelfac.models.factor.equations import build_equations

# The compression starts gradually, over this many SDs of the response.
_TRANSITION_WIDTH = 0.5
# An item is transformed if its loading is this many error SDs for the best measured person.
_MIN_LOADING_RATIO = 4.0


def find_high_curvature_items(draws: Draws) -> list[int]:
    """Find the ordinal and censored items that need the transform, the most severe last.

    Each transform shifts the earlier ones a little, so only the last meets its limit exactly.
    """
    equations = build_equations(draws)
    highest = list(stack_chains(draws.rel_score).max(axis=1).T[:, :, None])
    ratios = {
        j: np.mean(
            sum(map(abs, equations.loading[j])) / np.exp(equations.predict_item_log_sd(j, highest))
        )
        for j, item in enumerate(draws.spec.items)
        if not item.response_type.is_exact
    }
    return sorted((j for j in ratios if ratios[j] > _MIN_LOADING_RATIO), key=ratios.__getitem__)


def apply_boundary_transform(
    score: Value, score_sd: Value, loading: Value, error_sd: Value, limits: Vector
) -> tuple[Value, Value]:
    """Compress `score` outside one response's interval; return it and its derivative.

    `limits` are the bounds on loading·score + error.
    """
    signal_sd = loading * score_sd
    total_sd = np.sqrt(error_sd * error_sd + signal_sd * signal_sd)
    # Far outside, the derivative is error_sd / total_sd, which is 1 - loading·compression.
    compression = signal_sd * score_sd / (total_sd * (total_sd + error_sd))
    width, response = _TRANSITION_WIDTH * total_sd, loading * score
    below, above = (limits[0] - response) / width, (response - limits[1]) / width
    past_lower, past_upper = softplus(below), softplus(above)
    outside = np.exp(below - past_lower) + np.exp(above - past_upper)
    transformed = score - compression * width * (past_upper - past_lower)
    return transformed, 1.0 - loading * compression * outside
