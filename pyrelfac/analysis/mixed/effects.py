"""Each person's expected outcome, or a covariate's effect on it, in the outcome's own units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from pyrelfac.analysis.rmu import MIN_PERSON_COUNT
from pyrelfac.common.arguments import select_names
from pyrelfac.common.arrays import Array, Index, iterate_draw_blocks, select_draw_indices
from pyrelfac.common.linalg import Vector
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.data.columns import get_levels
from pyrelfac.models.draws import Draws
from pyrelfac.models.mixed import Coefficients, get_coefficients, predict_cells, select_effects
from pyrelfac.models.smooths import add_smooth_columns
from pyrelfac.spec.mixed.cells import Cells, get_row_cells, merge_cells, rank_distinct_rows
from pyrelfac.spec.mixed.columns import read_grouping_levels
from pyrelfac.spec.mixed.counterfactual import (
    get_covariate_names,
    read_fitted_columns,
    set_covariate,
)
from pyrelfac.spec.mixed.types import Grouping, MixedSpec
from pyrelfac.syntax.expressions import quote

# Draws are thinned to keep their product with the cells below this, down to the second number.
_MAX_EVALUATION_COUNT, _MIN_DRAW_COUNT = 5e6, 1000


@dataclass(frozen=True, eq=False)
class Contrast:
    """A weighted sum of expected responses for each *unit*: a person, in one sitting."""

    spec: MixedSpec
    name: str
    # The index of the people's grouping.
    grouping: int
    # Each unit's person and sitting, and the sittings' labels: None if the rows are not split.
    people: Index
    sittings: Index
    sitting_labels: pd.Index | None
    # Cells, each set with its (unit, cell) weights.
    terms: list[tuple[Cells, sparse.csr_array]]

    def evaluate(self, coefficients: Coefficients, effects: Mapping[int, Vector]) -> Array:
        """Compute each unit's value, as (unit,) for one draw and (draw, unit) for several."""
        parts = [
            predict_cells(self.spec, coefficients, effects, cells).compute_expected_response()
            @ weights.T
            for cells, weights in self.terms
        ]
        return np.sum(parts, axis=0)


def build_averaging_matrix(owners: Index, counts: Array) -> sparse.csr_array:
    """Build the (owner, cell) matrix that averages each owner's cells, weighted by `counts`."""
    weights = counts / np.bincount(owners, counts)[owners]
    return sparse.csr_array((weights, (owners, np.arange(len(owners)))))


def build_contrast(
    spec: MixedSpec, column: str | None, levels: Any, by: str | None, group: str | None
) -> Contrast:
    """Validate the arguments of `MixedFit.compute_effects`, and build their contrast."""
    sitting_labels, sittings = _read_sittings(spec, by)
    g = _select_grouping(spec, group, sittings if by else None)
    if column is None:
        if levels is not None:
            raise ValueError("levels= requires the column whose levels they are.")
        name, signed_rows = f"mean {spec.outcome.name}", [(1.0, get_row_cells(spec))]
    else:
        (column,) = select_names([column], get_covariate_names(spec), "covariate")
        first, second = _select_levels(spec, column, levels)
        name = f"{spec.outcome.name} at {column} = {second}, minus at {first}"
        signed_rows = [
            (sign, set_covariate(spec, column, x)) for sign, x in ((-1.0, first), (1.0, second))
        ]
    _validate_variation_between_people(spec, g, column, by, sittings)
    people = spec.groupings[g].codes
    units, terms = rank_distinct_rows([sittings, people]), []
    for sign, rows in signed_rows:
        cells, strata = merge_cells(add_smooth_columns(spec, rows), units)
        owners = units[np.unique(strata, return_index=True)[1]]
        terms.append((cells, sign * build_averaging_matrix(owners, cells.count)))
    first_rows = np.unique(units, return_index=True)[1]
    return Contrast(spec, name, g, people[first_rows], sittings[first_rows], sitting_labels, terms)


def _read_sittings(spec: MixedSpec, by: str | None) -> tuple[pd.Index | None, Index]:
    if by is None:
        return None, np.zeros(len(spec.data), np.int64)
    formulas = [spec.formula, *spec.parsed.reliabilities]
    select_names([by], [name for formula in formulas for name in formula.names], "model column")
    series = spec.data[by]
    column = read_fitted_columns(spec, [by])[by]
    return read_grouping_levels(column, series)


def _determines(first: Index, second: Index) -> bool:
    """Return whether rows with equal codes in `first` have equal codes in `second`."""
    return bool(rank_distinct_rows([first, second]).max() == first.max())


def _select_grouping(spec: MixedSpec, group: str | None, sittings: Index | None) -> int:
    """Return the named grouping, or else the people's, or else the largest that spans sittings."""
    names = [grouping.column for grouping in spec.groupings]
    if group is not None:
        return names.index(select_names([group], names, "grouping")[0])
    if sittings is None or not _determines(spec.groupings[spec.person].codes, sittings):
        return spec.person
    person = spec.groupings[spec.person].codes
    spanning = [
        g
        for g, x in enumerate(spec.groupings)
        if _determines(person, x.codes) and not _determines(x.codes, sittings)
    ]
    return max(spanning, key=lambda g: len(spec.groupings[g].labels), default=spec.person)


def _select_levels(spec: MixedSpec, column: str, levels: Any) -> Sequence[Any]:
    observed = get_levels(read_fitted_columns(spec, [column])[column])
    if levels is None and len(observed) == 2:
        return observed
    is_pair = pd.api.types.is_list_like(levels) and len(levels := list(levels)) == 2
    if not is_pair or levels[0] == levels[1] or pd.isna(levels).any():
        raise ValueError(
            f"levels= takes the two values of {format_value(column)} to compare, with the baseline "
            f"first. The data have {format_list(observed)}."
        )
    return levels


def _validate_variation_between_people(
    spec: MixedSpec, g: int, column: str | None, by: str | None, sittings: Index
) -> None:
    """Refuse a result that the formula fixes: a common effect, or a retest correlation of 1."""
    person = spec.groupings[g]
    own = {x.column: x for x in spec.groupings if _determines(x.codes, person.codes)}
    # Each term of a grouping within people, as the grouping and the term's columns.
    terms: list[tuple[Grouping, tuple[str, ...]]] = [
        (own[group.group], names)
        for group in spec.formula.groups
        if group.group in own
        for names in [(), *(term.names for term in group.terms)]
        if column is None or column in names
    ]
    slope = quote(column) if column else "1"
    if not terms:
        raise ValueError(
            f"In this model {f'the effect of {column}' if column else 'the location'} is the same "
            f"for every level of {person.column}. Add the term ({slope} | {person.column})."
        )
    if by is None or _determines(person.codes, sittings):
        return
    if not any(by in names or _determines(x.codes, sittings) for x, names in terms):
        term = f"{slope}*{quote(by)}" if column else quote(by)
        raise ValueError(
            f"In this model, people differ in the same way at each value of {format_value(by)}, so "
            f"the retest correlation is 1 by assumption. Write {term} + ({term} | {person.column})."
        )


def compute_contrast_draws(draws: Draws[MixedSpec], contrast: Contrast) -> Array:
    """Evaluate `contrast` at evenly spaced draws, as (draw, unit)."""
    total, cell_count = draws.parameter[..., 0].size, len(contrast.terms[0][0].y)
    count = min(total, max(int(_MAX_EVALUATION_COUNT / cell_count), _MIN_DRAW_COUNT))
    indices = select_draw_indices(count, total)
    return np.concatenate(
        [
            contrast.evaluate(
                get_coefficients(draws, indices[block]), select_effects(draws, indices[block])
            )
            for block in iterate_draw_blocks(count, cell_count)
        ]
    )


def compute_retest_correlations(contrast: Contrast, values: Array) -> dict[tuple[Any, Any], Array]:
    """Correlate the true values of each pair of sittings, over the people in both, at each draw."""
    labels, correlations = contrast.sitting_labels, {}
    for pair in combinations(range(0 if labels is None else len(labels)), 2):
        first, second = (np.flatnonzero(contrast.sittings == s) for s in pair)
        _, i, j = np.intersect1d(
            contrast.people[first], contrast.people[second], return_indices=True
        )
        if labels is not None and len(i) >= MIN_PERSON_COUNT:
            result = stats.pearsonr(values[:, first[i]], values[:, second[j]], axis=1)
            correlations[labels[pair[0]], labels[pair[1]]] = result.statistic
    return correlations
