"""Penalized estimates, which set the sampler's initial values and coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyrelfac.backends.tape.mixed.regression import QuadraticLikelihood, WorkingRegression
from pyrelfac.backends.tape.mixed.scoring import FisherScoring
from pyrelfac.common.arrays import Array
from pyrelfac.models.mixed import build_row_cells
from pyrelfac.spec.mixed.cells import (
    Cells,
    aggregate_cells,
    rank_distinct_rows,
    split_like,
    triangularize_strata,
)
from pyrelfac.spec.mixed.types import MixedSpec

_ITERATION_COUNT = 15


@dataclass(frozen=True, eq=False)
class InitialEstimates:
    """The cells, and their working regressions for the location and for rel."""

    spec: MixedSpec
    cells: Cells
    mean: WorkingRegression
    rel: WorkingRegression
    # The grouping whose effects are sampled last, or integrated out.
    innermost: int
    shape: list[float]
    # For each cell, the fall in the best-fitting location for a unit rise in the log precision.
    tradeoff: Array

    @cached_property
    def likelihoods(self) -> list[tuple[QuadraticLikelihood, QuadraticLikelihood]]:
        """For each grouping, the likelihood of its effects on rel and on the location."""
        return [
            (self.rel.approximate(g, self.innermost), self.mean.approximate(g, self.innermost))
            for g in range(len(self.spec.groupings))
        ]

    @cached_property
    def working_cells(self) -> Cells:
        """Few cells of unit weight that inform the innermost effects on the location as all do.

        Their residuals are ``y - location - log_precision``, where the linearized shape follows
        the fixed coefficients of the location.
        """
        cells, fit, root = self.cells, self.mean, np.sqrt(self.mean.weight)[:, None]
        mean = [*cells.mean[:-1], np.hstack([cells.mean[-1], -fit.shape_slopes])]
        rel, own = [self.tradeoff[:, None] * x for x in cells.rel], cells.mean[self.innermost]
        response = fit.response + self.tradeoff * self.rel.fitted
        strata, pivot_count = rank_distinct_rows([cells.groups]), 1 + own.shape[1]
        matrix = root * np.column_stack([np.ones(len(root)), own, *mean, *rel, response])
        owner, rows, _ = triangularize_strata(strata, matrix, pivot_count)
        parts = split_like(rows[:, pivot_count:-1], [*mean, *rel])
        groups = cells.groups[np.unique(strata, return_index=True)[1][owner]]
        zeros, mean, rel = np.zeros(len(rows)), parts[: len(mean)], parts[len(mean) :]
        return Cells(zeros + 1, rows[:, -1], zeros, groups, mean, rel, zeros, is_rotated=True)


def fit_initial_estimates(spec: MixedSpec, innermost: int) -> InitialEstimates:
    """Run iteratively reweighted least squares, for the location and for rel in turn."""
    cells = aggregate_cells(build_row_cells(spec), spec.outcome.family)
    mean, rel = (WorkingRegression(columns, cells.groups) for columns in (cells.mean, cells.rel))
    estimates = InitialEstimates(spec, cells, mean, rel, innermost, [], np.zeros(len(cells.y)))
    if not spec.outcome.family.is_conjugate:
        scoring = FisherScoring(spec, cells, mean, rel)
        tradeoff = scoring.fit(_ITERATION_COUNT)
        return replace(estimates, shape=scoring.shape, tradeoff=tradeoff)
    for _ in range(_ITERATION_COUNT):
        mean.step(np.exp(2.0 * rel.fitted), cells.y)
        squares = mean.weight * (cells.within + (cells.y - mean.fitted) ** 2)
        dof = np.maximum(cells.count - mean.leverage, 0.01)
        # Halfway between observed and expected information, so that no step exceeds 1.
        rel.step(dof + squares, rel.fitted + (dof - squares) / (dof + squares))
    return estimates
