"""The table of reported parameters, for any model type."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.sampling.chain_statistics import compute_bulk_ess, compute_rank_rhat
from pyrelfac.spec.parameters import qualify_name


@dataclass(frozen=True, eq=False)
class ReportedParameter:
    """One row of `Fit.parameters`, with the draws of all chains."""

    group: str
    lhs: str
    op: str
    rhs: str
    values: NDArray[np.float64]
    standardized: NDArray[np.float64]
    label: str | None = None
    # The name of its group, in a multi-group model.
    block: str | None = None

    @property
    def name(self) -> str:
        return self.lhs if self.op == ":=" else f"{self.lhs} {self.op} {self.rhs}".strip()

    @property
    def qualified_name(self) -> str:
        return qualify_name(self.name, self.block)

    @property
    def is_fixed(self) -> bool:
        """Whether it is constant, up to the rounding error of a change of units."""
        return bool(np.ptp(self.values) <= 1e-11 * abs(self.values[0]))


def compute_parameter_diagnostics(rows: Sequence[ReportedParameter], chains: int) -> pd.DataFrame:
    """Compute R-hat and ESS of each row; NaN where it is fixed or undefined."""
    diagnostics = pd.DataFrame(np.nan, index=range(len(rows)), columns=["rhat", "ess"])
    free = [i for i, row in enumerate(rows) if not row.is_fixed and np.isfinite(row.values).all()]
    if free:
        values = np.stack([rows[i].values.reshape(chains, -1) for i in free], axis=-1)
        diagnostics.iloc[free] = np.column_stack(
            [compute_rank_rhat(values), compute_bulk_ess(values)]
        )
    return diagnostics


def build_parameter_table(
    rows: Sequence[ReportedParameter],
    diagnostics: pd.DataFrame,
    prob: float,
    block_column: str = "group",
) -> pd.DataFrame:
    """Build the table of `Fit.parameters`."""
    names = pd.DataFrame([(row.lhs, row.op, row.rhs) for row in rows], columns=["lhs", "op", "rhs"])
    if any(row.block is not None for row in rows):
        names[block_column] = [row.block for row in rows]
    values = [
        np.full_like(row.values, float(f"{row.values[0]:.12g}")) if row.is_fixed else row.values
        for row in rows
    ]
    table = pd.concat([names, summarize_draws(np.transpose(values), prob)], axis="columns")
    table["std_all"] = [row.standardized.mean() for row in rows]
    table = table.join(diagnostics)
    if any(row.label for row in rows):
        table["label"] = [row.label or "" for row in rows]
    return table


def build_value_table(
    rows: Sequence[ReportedParameter], block_column: str = "group"
) -> pd.DataFrame:
    """Build the table of a simulation's true parameters, which have one draw."""
    records = [(r.lhs, r.op, r.rhs, r.block, r.values[0], r.standardized[0]) for r in rows]
    table = pd.DataFrame(records, columns=["lhs", "op", "rhs", block_column, "value", "std_all"])
    return table if table[block_column].notna().any() else table.drop(columns=block_column)
