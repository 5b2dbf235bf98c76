"""The parts of a summary that are specific to two-level models."""

from collections.abc import Sequence

import pandas as pd

from pyrelfac.analysis.factor.arrays import get_unit_name
from pyrelfac.analysis.factor.moments import ImpliedMoments
from pyrelfac.reporting.factor import (
    build_scatter_section,
    describe_residuals,
    format_parameter_label,
    list_parameter_sections,
)
from pyrelfac.reporting.fit_indices import describe_fit_indices
from pyrelfac.reporting.report import Section
from pyrelfac.reporting.summary import SummaryContent
from pyrelfac.spec.factor.types import BETWEEN, WITHIN, FactorSpec
from pyrelfac.syntax.expressions import quote

_LEVEL_NOTES = {
    "within": "The reliability of a row's deviation from its cluster's mean.",
    "between": "The reliability of a cluster's observed mean, at the harmonic mean cluster size.",
    "overall": "The reliability of one row's sum score.",
}


def build_two_level_content(
    spec: FactorSpec,
    moments: Sequence[ImpliedMoments],
    omega: pd.DataFrame,
    rmu: pd.DataFrame,
    fit_sections: Sequence[Section],
    flag_note: str,
    prob: float,
) -> SummaryContent:
    """Build the sections. `omega` is indexed by (level, factor, statistic)."""
    results = []
    for level, rows in omega.groupby("level", sort=False):
        table, notes = rows.droplevel("level"), [_LEVEL_NOTES[str(level)]]
        if level == WITHIN and table.xs("sd", level="statistic")["estimate"].any():
            notes.append("mean and sd are over the clusters' own omegas; see omega(by='cluster').")
        else:
            table = table.xs("pooled", level="statistic")
        results.append(Section(f"Omega [{level}]", [*notes, table]))
    rmu_note = "The squared correlation of the rows' or clusters' estimates with their true values."
    results += [
        *build_scatter_section(moments[0], prob),
        Section("Reliability of the estimated scores (RMU)", [rmu_note, rmu]),
        *fit_sections,
        Section("Further checks", [flag_note, _suggest_next_step(spec)]),
    ]
    notes = ["Of the clusters' item effects and factors, or of their disturbances."]
    if spec.block_specs[1].unmeasured_factors:
        notes.append(
            "rel(f) is a cluster's mean reliability factor, and sd(f) the log of its own SD of f."
        )
    return SummaryContent(
        list_parameter_sections(spec),
        results,
        format_parameter_label,
        shows_standardized=True,
        block_notes={("Variances", BETWEEN): notes},
    )


def build_fit_sections(
    spec: FactorSpec, indices: pd.DataFrame, residuals: Sequence[pd.DataFrame]
) -> list[Section]:
    """Present each level's rows of ``compute_fit_indices()``, and its largest residual."""
    sections = []
    for block, level, own in zip(spec.block_specs, (WITHIN, BETWEEN), residuals, strict=True):
        table = indices.loc[level]
        table.attrs = {"df": indices.attrs["df"][level]}
        has_ordered_items = any(item.values for item in spec.items)
        notes = describe_fit_indices(table, has_ordered_items, get_unit_name(block), level)
        sections.append(Section(f"Fit [{level}]", [*notes, describe_residuals(block, own)]))
    return sections


def _suggest_next_step(spec: FactorSpec) -> str:
    if spec.reliabilities:
        return (
            "To see whether reliability does differ between rows or clusters, call loo_compare()."
        )
    factor = quote(spec.parameters[0].lhs)
    return (
        "This model gives all rows the same error variance. To give each cluster and row its own, "
        f"add the line: rel({factor}) ~ 1"
    )
