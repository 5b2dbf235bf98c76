"""Omega tables: overall, by person, and contrasts between the groups of a multi-group model."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from pyrelfac.analysis.blocks import stack_blocks, tabulate_people
from pyrelfac.analysis.omega.draws import STATISTICS, compute_omega_draws, get_observed_mask
from pyrelfac.analysis.omega.levels import build_level_table
from pyrelfac.analysis.omega.scales import (
    MeasurementModel,
    get_person_thinning_slice,
    get_scales,
    thin_if_expensive,
)
from pyrelfac.analysis.tables import (
    concat_by_factor,
    concat_tables,
    summarize_differences,
    summarize_draws,
)
from pyrelfac.common.arguments import validate_choice, validate_prob
from pyrelfac.common.arrays import Array
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.spec.factor.types import FactorSpec


def build_omega_table(
    draws: Draws,
    kind: str = "omega1",
    *,
    by: str | Sequence[str] | None = None,
    scale: str = "observed",
    statistic: str = "mean",
    contrast: bool = False,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Build the table of `Fit.omega`."""
    validate_prob(prob)
    validate_choice("statistic", statistic, STATISTICS)
    if not isinstance(contrast, bool | np.bool_):
        raise ValueError(f"contrast must be True or False, not {contrast!r}.")
    if by is not None and not is_by_row(draws.spec, by):
        columns = parse_column_names(by)
        return build_level_table(draws, kind, scale, columns, statistic, contrast, prob)
    if statistic != "mean" or (contrast and (by is not None or not draws.spec.blocks)):
        raise ValueError(
            f"{'contrast=True' if contrast else f'statistic={statistic!r}'} applies to groups, so "
            "it needs a column of the data, as in by='sex'."
        )
    if by is None:
        return _build_overall_table(draws, kind, scale, contrast, prob)
    return tabulate_people(draws, lambda block: _build_person_table(block, kind, scale, prob))


def is_by_row(spec: FactorSpec, by: object) -> bool:
    """Return whether ``by=`` asks for each row's own omega."""
    if not isinstance(by, str) or by not in ("person", "row"):
        return False
    if by in spec.data.columns and spec.data[by].duplicated().any(axis=None):
        other = "row" if by == "person" else "person"
        raise ValueError(
            f"by={by!r} is ambiguous, because the data have a column {by!r} with repeated values. "
            f"Write by=[{by!r}] for that column's levels, or by={other!r} for each row."
        )
    return True


def parse_column_names(by: object) -> list[str]:
    """Validate ``by=`` as one or more names of columns."""
    names = list(by) if isinstance(by, list | tuple) else [by]
    if not names or not all(isinstance(name, str | int) for name in names):
        raise TypeError(
            f"by must be 'person', a column name or a list of column names, not "
            f"{type(by).__name__}. "
            "To group by new values, add them to the data as a column before fitting."
        )
    return list(dict.fromkeys(map(str, names)))


def _compute_statistics(draws: Draws, kind: str, scale: str) -> tuple[Array, pd.Index]:
    """Compute the draws of each factor's statistics, as columns, and their labels."""
    omegas = compute_omega_draws(draws, kind, scale)
    columns = [getattr(omega, name).ravel() for omega in omegas.values() for name in STATISTICS]
    index = pd.MultiIndex(
        levels=[list(omegas), STATISTICS],
        codes=np.divmod(np.arange(len(columns)), len(STATISTICS)),
        names=["factor", "statistic"],
    )
    return np.column_stack(columns), index


def _build_overall_table(
    draws: Draws, kind: str, scale: str, contrast: bool, prob: float
) -> pd.DataFrame:
    results = [
        _compute_statistics(x, kind, scale)
        for x in split_blocks(thin_if_expensive(draws, kind, scale))
    ]
    if not contrast:
        return stack_blocks(draws.spec, [summarize_draws(x, prob, index) for x, index in results])
    names = [block.name for block in draws.spec.blocks]
    tables = {
        f"{names[b]} - {names[a]}": summarize_differences(
            results[b][0] - results[a][0], prob
        ).set_axis(results[a][1])
        for a, b in combinations(range(len(names)), 2)
    }
    return concat_tables(tables, "contrast")


def _build_person_table(draws: Draws, kind: str, scale: str, prob: float) -> pd.DataFrame:
    model, people = MeasurementModel(draws, get_person_thinning_slice(draws)), draws.spec.people
    tables = {
        subscale.name: summarize_draws(
            model.build_sum_score(subscale, kind, scale).omega(
                model.rel_score, get_observed_mask(people, subscale)
            ),
            prob,
        )
        for subscale in get_scales(draws.spec, kind)
    }
    return concat_by_factor(tables, people.index, "person")
