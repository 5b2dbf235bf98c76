"""Person-level factor scores, omega and standard errors of measurement."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from pyrelfac.analysis.omega.draws import get_observed_mask
from pyrelfac.analysis.omega.scales import (
    MeasurementModel,
    Scale,
    get_factor_units,
    get_person_thinning_slice,
    get_scales,
    get_thinning_slice,
)
from pyrelfac.analysis.tables import concat_by_factor
from pyrelfac.common.arrays import Array, Floats, iterate_draw_blocks, stack_chains
from pyrelfac.models.draws import Draws
from pyrelfac.spec.factor.types import Item, PersonData

# An ordinal item's SEM needs a normal CDF per threshold, person and draw, so it uses fewer draws.
_MAX_SEM_SIZE, _MIN_SEM_DRAW_COUNT = 600_000, 250

# Returns each person's omega and standard error on a scale, as (draw, person).
type PrecisionEstimator = Callable[[Scale], tuple[Floats, Floats]]


class StandardErrorModel(MeasurementModel):
    """The measurement model for `people`, at fewer draws the larger the whole `sample_size` is."""

    def __init__(self, draws: Draws, people: PersonData, sample_size: int) -> None:
        draw_count = max(_MAX_SEM_SIZE // sample_size, _MIN_SEM_DRAW_COUNT)
        self._draw_slice, self._people = get_thinning_slice(draws, draw_count), people
        super().__init__(draws, self._draw_slice)

    def compute_standard_errors(self, subscale: Scale) -> Floats:
        """Compute the standard error of each person's sum score, as (draw, person)."""
        return self.build_sum_score(subscale, "omega1").compute_standard_error(
            self.rel_score,
            stack_chains(self.draws.score)[self._draw_slice],
            self._people.covariates.astype(np.float32)[None],
            get_observed_mask(self._people, subscale),
        )


def build_scores_table(
    draws: Draws, people: PersonData, estimate_precision: PrecisionEstimator | None = None
) -> pd.DataFrame:
    """Build the table of `Fit.scores`, for the `people` whose scores `draws` holds."""
    spec, rel = draws.spec, stack_chains(draws.rel_score)
    estimate_precision = estimate_precision or _create_precision_estimator(draws, people)
    tables, style = {}, {}
    if spec.style_index is not None:
        moments = _compute_mean_and_sd(rel[:, :, spec.style_index])
        style = dict(zip(("style_score", "style_score_sd"), moments, strict=True))
    for subscale in get_scales(spec):
        observed_mask, f = get_observed_mask(people, subscale), subscale.factor
        item_count = observed_mask.sum(axis=0)
        assert f is not None
        score = compute_factor_scores(draws, f)
        rel_score: tuple[Floats, Floats] = (np.full(len(people), np.nan),) * 2
        if f in spec.reliabilities:
            rel_score = _compute_mean_and_sd(rel[:, :, spec.reliabilities.index(f)])
        omega, sem = (x.mean(axis=0, dtype=float) for x in estimate_precision(subscale))
        keyed = [
            compute_keyed_scores(spec.items[j], people.responses[:, j]) for j in subscale.items
        ]
        tables[subscale.name] = pd.DataFrame(
            {
                "score": score[0],
                "score_sd": score[1],
                "rel_score": rel_score[0],
                "rel_score_sd": rel_score[1],
                "omega": omega,
                "sum_score": np.where(item_count > 0, np.nansum(keyed, axis=0), np.nan),
                "sem": np.where(item_count > 0, sem, np.nan),
                "n_items": item_count,
            }
            | style
        )
    return concat_by_factor(tables, people.index, "person")


def _create_precision_estimator(draws: Draws, people: PersonData) -> PrecisionEstimator:
    model = MeasurementModel(draws, get_person_thinning_slice(draws))
    sem_model = StandardErrorModel(draws, people, len(people))

    def estimate(subscale: Scale) -> tuple[Floats, Floats]:
        sum_score = model.build_sum_score(subscale, subscale.default_kind)
        omega = sum_score.omega(model.rel_score, get_observed_mask(people, subscale))
        return omega, sem_model.compute_standard_errors(subscale)

    return estimate


def compute_factor_scores(draws: Draws, index: int) -> tuple[Array, Array]:
    """Compute each person's posterior mean and SD of factor `index`, on its reported scale."""
    return _compute_mean_and_sd(
        stack_chains(draws.score)[:, :, index], *get_factor_units(draws, index)
    )


def _compute_mean_and_sd(
    values: Floats, origin: Floats | float = 0.0, unit: Floats | float = 1.0
) -> tuple[Array, Array]:
    """Compute the mean and SD over draws of ``origin + unit * values``, without a full copy."""
    origin, unit = (np.broadcast_to(x, (len(values), 1)) for x in (origin, unit))
    reference = origin[0] + values[0] * unit[0]
    total, squares = np.zeros((2, values.shape[1]))
    for rows in iterate_draw_blocks(*values.shape):
        deviation = values[rows] * unit[rows] + origin[rows] - reference
        total += deviation.sum(axis=0)
        squares += np.einsum("dp,dp->p", deviation, deviation)
    draw_count = len(values)
    return reference + total / draw_count, np.sqrt(
        np.maximum(squares - total**2 / draw_count, 0) / max(draw_count - 1, 1)
    )


def compute_keyed_scores(item: Item, responses: Array) -> Array:
    """Convert an item's encoded `responses` to raw scores, reversed if it is reverse-keyed."""
    # Rounding to 12 digits removes the error of standardization, so integer sums are exact.
    raw = np.round(item.response_type.decode(responses), 11 - int(np.log10(item.scale)))
    return raw if item.key > 0 else item.low + item.high - raw
