"""Warnings and table labels for fits that have not converged."""

import os
import warnings
from pathlib import Path

import pandas as pd

from pyrelfac.common.errors import ConvergenceWarning

UNCONVERGED_LABEL = "NOT CONVERGED"
CONVERGENCE_WARNING = "This fit has not converged: don't rely on these numbers."


def warn_at_caller(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Emit a warning attributed to the first caller outside the package."""
    package_prefix = f"{Path(__file__).parents[1]}{os.sep}"
    warnings.warn(message, category, skip_file_prefixes=(package_prefix,))


def mark_unconverged(
    table: pd.DataFrame, message: str | None, mark: str = UNCONVERGED_LABEL
) -> pd.DataFrame:
    """Emit `message`, and set `mark` as the column axis name and as a column, which exports keep.

    A `message` of None, for converged draws, returns `table` unchanged.
    """
    if message is None:
        return table
    warn_at_caller(message)
    table = table.rename_axis(columns=mark)
    if table.index.equals(table.columns):
        # A matrix stays square, with `mark` in its corner.
        table = table.rename_axis(index=mark)
    else:
        table[mark] = True
    table.attrs["caution"] = message
    return table
