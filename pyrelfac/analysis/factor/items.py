"""Item statistics: keys, loadings, missing counts and omega if the item is dropped."""

import numpy as np
import pandas as pd

from pyrelfac.analysis.omega.draws import compute_omega_draws
from pyrelfac.analysis.omega.scales import MeasurementModel, Scale, get_scales, get_thinning_slice
from pyrelfac.common.arrays import Array, stack_chains
from pyrelfac.models.draws import Draws
from pyrelfac.models.factor.constraints import get_raw_units
from pyrelfac.spec.factor.types import Item

# The change in omega is averaged over this many people per draw, a different subset each draw.
_PEOPLE_PER_DRAW = 8


def format_limits(item: Item) -> str:
    """Format the floor and ceiling of a censored `item`, or return "" if it has neither."""
    return " and ".join(f"{x:g}" for x in (item.floor, item.ceiling) if x is not None)


def build_items_table(draws: Draws) -> pd.DataFrame:
    """Build the table of `Fit.items`."""
    spec, values = draws.spec, stack_chains(draws.parameter)
    model = MeasurementModel(draws, get_thinning_slice(draws))
    rel_loadings: dict[tuple[int, int | None], float] = {
        (p.row, spec.reliabilities[p.column]): values[:, i].mean()
        for i, p in spec.get_parameters("rel_loading")
    }
    rows, names = [], []
    for subscale in get_scales(spec):
        loadings = [(i, p.row) for i, p in spec.get_item_loadings() if p.column == subscale.factor]
        if not loadings:
            continue
        mean_omega = compute_omega_draws(draws, subscale.default_kind)[subscale.name].mean.mean()
        change = _compute_omega_changes(model, subscale)
        omega_if_dropped = dict(
            zip(subscale.items, np.maximum(mean_omega + change, 0), strict=True)
        )
        for i, j in ((i, j) for i, j in loadings if j in omega_if_dropped):
            item = spec.items[j]
            _, unit = get_raw_units(spec, spec.parameters[i], list(stack_chains(draws.factor_sd).T))
            names.append(item.name)
            rows.append(
                {
                    "factor": subscale.name,
                    "key": item.key,
                    "loading": np.mean(unit * values[:, i]),
                    "rel_loading": rel_loadings.get((j, subscale.factor), np.nan),
                    "n_missing": np.count_nonzero(np.isnan(spec.people.responses[:, j])),
                    "omega_if_dropped": omega_if_dropped[j],
                }
            )
    return pd.DataFrame(rows, index=pd.Index(names, name="item"))


def _compute_omega_changes(model: MeasurementModel, subscale: Scale) -> Array:
    sum_score, item_count, rel = (
        model.build_sum_score(subscale, subscale.default_kind),
        len(subscale.items),
        model.rel_score,
    )
    people_per_draw = _PEOPLE_PER_DRAW if sum_score.reliabilities else 1
    person_indices = np.linspace(
        0, rel.shape[1], people_per_draw * len(rel), endpoint=False
    ).astype(int)
    rel_subset = rel[
        np.arange(len(rel))[:, None], person_indices.reshape(people_per_draw, len(rel)).T
    ]
    full_omega = sum_score.omega(rel_subset).mean(dtype=float)
    reduced_omega = sum_score.omega(
        np.tile(rel_subset, (1, item_count, 1)),
        ~np.eye(item_count, dtype=bool).repeat(people_per_draw, 1),
    )
    return (
        reduced_omega.reshape(len(rel), item_count, people_per_draw).mean(axis=(0, 2), dtype=float)
        - full_omega
    )
