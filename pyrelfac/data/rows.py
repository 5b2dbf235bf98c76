"""Select the usable rows, and summarize the preprocessing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_count, format_list, format_value, warn_about_data
from pyrelfac.data.columns import Cell, Column

MIN_ROW_COUNT = 5


@dataclass(frozen=True)
class PreprocessingSummary:
    """A JSON-serializable record of the preprocessing. Field names are keys in saved files."""

    rows_given: int = 0
    rows_used: int = 0
    # Dropped rows: those with no response, then those with a missing covariate or group.
    rows_without_answers: int = 0
    rows_without_covariates: int = 0
    # Dropped rows per covariate or grouping column. A row may count toward several.
    covariate_gaps: dict[str, int] = field(default_factory=dict)
    # Missing values per item and observed outcome, in the rows used.
    missing_answers: dict[str, int] = field(default_factory=dict)
    # Only for columns with declared codes.
    missing_codes: dict[str, list[Cell]] = field(default_factory=dict)
    # The codes of a list in missing=, which also apply to columns outside the model.
    shared_missing_codes: list[Cell] = field(default_factory=list)
    reference_levels: dict[str, str] = field(default_factory=dict)
    # Dropped rows whose group is not in ``group_label``.
    rows_of_other_groups: int = 0


def select_usable_rows(
    columns: Mapping[str, Column], responses: Iterable[str], covariates: Iterable[str]
) -> tuple[NDArray[np.bool_], PreprocessingSummary]:
    """Return the mask of rows with a response and all covariates, and the row counts."""
    for column in columns.values():
        if column.is_missing.all():
            raise DataError(
                f"Column {format_value(column.name)} is empty. Remove it from the model."
            )
    has_response = ~np.all([columns[name].is_missing for name in responses], axis=0)
    keep_mask, missing_counts = has_response.copy(), {}
    for name in covariates:
        if row_count := int(np.sum(columns[name].is_missing & has_response)):
            missing_counts[name] = row_count
            keep_mask &= ~columns[name].is_missing
    preprocessing = PreprocessingSummary(
        rows_given=len(keep_mask),
        rows_used=int(keep_mask.sum()),
        rows_without_answers=int(np.sum(~has_response)),
        rows_without_covariates=int(np.sum(has_response & ~keep_mask)),
        covariate_gaps=missing_counts,
    )
    if preprocessing.rows_used < MIN_ROW_COUNT:
        reason = f", because {_format_missing_counts(missing_counts)}" if missing_counts else ""
        raise DataError(
            f"Only {preprocessing.rows_used} of {format_count(len(keep_mask), 'row')} can be "
            f"used{reason}. A model requires at least {MIN_ROW_COUNT}, and usually many more."
        )
    return keep_mask, preprocessing


def warn_about_dropped_rows(preprocessing: PreprocessingSummary) -> None:
    """Emit a DataWarning if rows with responses were dropped for missing covariates."""
    if preprocessing.rows_without_covariates:
        warn_about_data(
            f"Dropped {format_count(preprocessing.rows_without_covariates, 'row')} of "
            f"{preprocessing.rows_given:,}, because "
            f"{_format_missing_counts(preprocessing.covariate_gaps)}."
        )


def _format_missing_counts(missing_counts: dict[str, int]) -> str:
    return format_list(
        f"{format_value(name)} is missing in {row_count:,}"
        for name, row_count in missing_counts.items()
    )
