"""Draws of omega: per person, and aggregated over people."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from pyrelfac.analysis.omega.scales import MeasurementModel, Scale, get_scales
from pyrelfac.analysis.omega.sum_score import SumScore, limit_blas_threads
from pyrelfac.common.arrays import Array, Floats, iterate_draw_blocks, stack_chains
from pyrelfac.models.draws import Draws
from pyrelfac.spec.factor.types import PersonData

STATISTICS = ("mean", "sd", "typical", "pooled")


@dataclass(frozen=True, eq=False)
class OmegaDraws:
    """Draws of one scale's omega. The four statistics, (chain, draw), use all of its items."""

    mean: Array
    sd: Array
    typical: Array
    pooled: Array
    # (chain, draw, person), if requested.
    person: Floats | None = None


# Caches the statistics but not `person`. An entry expires with its `Draws` key.
_CACHE: WeakKeyDictionary[Draws, dict[tuple[str, str, str], OmegaDraws]] = WeakKeyDictionary()


def compute_omega_draws(
    draws: Draws, kind: str = "omega1", scale: str = "observed", *, person: bool = False
) -> dict[str, OmegaDraws]:
    """Compute omega at each posterior or prior draw, keyed by factor or by ``"total"``.

    ``person=True`` adds each person's omega for the items that they responded to.
    """
    result, cached, model = {}, _CACHE.get(draws, {}), None
    for subscale in get_scales(draws.spec, kind):
        summaries = cached.get((subscale.name, kind, scale))
        if summaries is None or person:
            model = model or MeasurementModel(draws)
            sum_score = model.build_sum_score(subscale, kind, scale)
            summaries = summaries or compute_scale_omega(
                draws, sum_score, (subscale.name, kind, scale)
            )
        if person:
            person_omega = sum_score.omega(
                stack_chains(draws.rel_score), get_observed_mask(draws.spec.people, subscale)
            )
            summaries = replace(summaries, person=person_omega.reshape(draws.rel_score.shape[:3]))
        result[subscale.name] = summaries
    return result


def compute_scale_omega(
    draws: Draws, sum_score: SumScore, key: tuple[str, str, str], people: slice = slice(0)
) -> OmegaDraws:
    """Compute the statistics and cache them under `key`, which is (name, kind, scale).

    The same pass computes the full-scale omega of the selected `people`.
    """
    rel, shape = stack_chains(draws.rel_score), draws.rel_score.shape[:2]
    person_omega = np.empty(rel[:, people].shape[:2], np.float32)
    statistics = aggregate_omega(sum_score, rel, person_output=(people, person_omega))
    statistics.flags.writeable = False
    summaries = OmegaDraws(*statistics.reshape(len(STATISTICS), *shape))
    _CACHE.setdefault(draws, {})[key] = summaries
    return replace(summaries, person=person_omega.reshape(*shape, person_omega.shape[1]))


def get_observed_mask(people: PersonData, subscale: Scale) -> NDArray[np.bool_]:
    """Return the mask of observed responses to a scale's items, with shape (item, person)."""
    return ~np.isnan(people.responses[:, list(subscale.items)].T)


@limit_blas_threads()
def aggregate_omega(
    sum_score: SumScore,
    rel: Floats,
    groups: NDArray[np.intp] | None = None,
    person_output: tuple[slice, Floats] | None = None,
) -> Array:
    """Compute the `STATISTICS` of full-scale omega, with shape (statistic, draw, group).

    `groups` holds each person's group index, or -1 to exclude the person. `person_output` is a
    slice of people and an output buffer for their omegas.
    """
    members: slice | NDArray[np.intp] = slice(None)
    sizes = np.array([rel.shape[1]])
    if groups is not None:
        members = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
        sizes = np.bincount(groups[members])
    starts, person_count = np.cumsum(sizes) - sizes, sizes.sum()

    def average_by_group(values: Floats) -> Floats:
        if values.shape[1] == 1:
            return values
        return np.add.reduceat(values, starts, axis=1) / sizes.astype(np.float32)

    result = np.empty((len(STATISTICS), len(rel), len(sizes)))
    mean_rel = np.zeros((len(rel), len(sizes), rel.shape[2]), np.float32)
    for rows in iterate_draw_blocks(
        len(rel), len(sum_score.weight) * (person_count if sum_score.reliabilities else 1)
    ):
        member_rel = rel[rows, members] if sum_score.reliabilities else rel[rows]
        true, error = sum_score.compute_variances(rows, member_rel, None)
        variance = error + true
        omega = true / variance
        if person_output is not None:
            person_output[1][rows] = omega if omega.shape[1] == 1 else omega[:, person_output[0]]
        result[0, rows] = group_mean = average_by_group(omega)
        result[3, rows] = average_by_group(true) / average_by_group(variance)
        omega -= group_mean if group_mean.shape[1] == 1 else np.repeat(group_mean, sizes, axis=1)
        result[1, rows] = average_by_group(np.square(omega, out=omega))
        for k in sum_score.reliabilities:
            mean_rel[rows, :, k] = average_by_group(member_rel[:, :, k])
    result[1] = np.sqrt(result[1] * sizes / np.where(sizes > 1, sizes - 1, np.nan))
    result[2] = sum_score.omega(mean_rel)
    return result
