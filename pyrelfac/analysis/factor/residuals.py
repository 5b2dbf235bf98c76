"""Residual correlations: observed minus model-implied correlations of the item scores."""

import numpy as np
import pandas as pd

from pyrelfac.analysis.factor.moments import ImpliedMoments
from pyrelfac.analysis.omega.sum_score import limit_blas_threads
from pyrelfac.backends.numpy.factor import generate_people
from pyrelfac.common.arrays import Array, stack_chains
from pyrelfac.models.draws import Draws
from pyrelfac.spec.factor.types import FactorSpec

# Only the effect of thresholding and censoring is simulated; its Monte Carlo error is about 0.002.
_DRAW_COUNT, _PERSON_COUNT = 100, 600


def get_raw_responses(spec: FactorSpec) -> pd.DataFrame:
    """Return the responses in raw units, with NaN for missing values."""
    columns = zip(spec.items, spec.people.responses.T, strict=True)
    raw = {item.name: item.response_type.decode(encoded) for item, encoded in columns}
    return pd.DataFrame(raw, index=spec.people.index)


@limit_blas_threads()
def compute_residual_correlations(moments: ImpliedMoments, seed: int) -> pd.DataFrame:
    """Compute pairwise-complete Pearson correlations minus the model-implied ones."""
    implied = moments.compute_mean_item_correlation()
    if not all(item.response_type.is_exact for item in moments.spec.items):
        implied += _simulate_attenuation(moments.draws, np.random.default_rng(seed))
    return get_raw_responses(moments.spec).corr(min_periods=3) - implied


def _simulate_attenuation(draws: Draws, rng: np.random.Generator) -> Array:
    """Simulate the correlations of the scores minus those of the latent responses."""
    draw_indices = np.linspace(0, len(stack_chains(draws.parameter)) - 1, _DRAW_COUNT).astype(int)
    rows = rng.integers(len(draws.spec.people), size=(_DRAW_COUNT, _PERSON_COUNT))
    people, item_count = generate_people(draws, draw_indices, rows, rng), len(draws.spec.items)
    scores, latent = (
        np.reshape(x, (item_count, -1))
        for x in (people.responses[:item_count], people.latent_responses)
    )
    return np.asarray(np.corrcoef(scores) - np.corrcoef(latent))
