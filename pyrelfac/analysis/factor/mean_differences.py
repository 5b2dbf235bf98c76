"""The paths of binary predictors, as mean differences in SDs of their outcomes."""

from collections.abc import Iterator, Sequence

import numpy as np

from pyrelfac.analysis.parameters import ReportedParameter
from pyrelfac.common.arrays import Array
from pyrelfac.spec.factor.types import FactorSpec


def compute_mean_differences(
    spec: FactorSpec, rows: Sequence[ReportedParameter]
) -> dict[ReportedParameter, Array]:
    """Compute the draws of d for each of `rows` that is the path of a binary predictor.

    ``std_all`` is for one SD of the predictor, and d for the distance between its two values.
    """
    distances = dict(x for block in spec.block_specs for x in _iterate_distances(block))
    return {
        row: row.standardized * distances[row.qualified_name]
        for row in rows
        if row.qualified_name in distances
    }


def _iterate_distances(spec: FactorSpec) -> Iterator[tuple[str, float]]:
    """Yield the name of each binary predictor's path, and the predictor's range in its SDs."""
    paths = [p for _, p in spec.get_parameters("factor_slope", "item_slope", "rel_slope")]
    sources = [spec.covariates[p.column].columns for p in paths]
    # Beside an interaction, a main effect is the difference where the other variable is 0.
    interacting = {
        (p.lhs, name)
        for p, names in zip(paths, sources, strict=True)
        for name in names
        if names[1:]
    }
    for p, names in zip(paths, sources, strict=True):
        values = spec.people.covariates[:, p.column]
        if interacting.isdisjoint((p.lhs, name) for name in names) and len(np.unique(values)) == 2:
            yield p.qualified_name, float(np.ptp(values) / values.std())
