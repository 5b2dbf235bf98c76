"""Relate a user's table to the rows of a fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.convergence import warn_at_caller
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_count, format_list, format_value
from pyrelfac.data.frame import convert_to_frame, validate_columns
from pyrelfac.spec.base import ModelSpec


def get_model_columns(spec: ModelSpec) -> list[str]:
    """Return the columns of the data that the model reads."""
    parsed = spec.parsed
    formulas = [
        *parsed.scale_formulas.values(),
        *parsed.factor_sds,
        *([parsed.outcome] if parsed.outcome else []),
    ]
    names = [name for row in parsed.rows for name in (row.lhs, *row.rhs_names)]
    names += [name for formula in formulas for name in (formula.lhs, *formula.names)]
    names += [spec.options[option] for option in ("group", "cluster") if option in spec.options]
    # A latent factor may have the name of a column that the model does not read.
    return [x for x in dict.fromkeys(names) if x in spec.data and x not in parsed.factors]


def warn_about_duplicate_labels(index: pd.Index, hint: str) -> None:
    """Warn that a table with these row labels can't be joined to the data by label."""
    if index.has_duplicates:
        labels = format_list(map(format_value, index[index.duplicated()].unique()), 3)
        warn_at_caller(
            f"The data have duplicate row labels ({labels}), so joining this table to them by "
            f"label would mix up rows. {hint}",
            UserWarning,
        )


def attach_columns(spec: ModelSpec, data: Any, tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return `data` with the columns of `tables`, which each have a row for each fitted row."""
    frame = convert_to_frame(data)
    added = pd.concat(
        [
            table.reset_index(drop=True).dropna(axis="columns", how="all").add_prefix(f"{name}_")
            for name, table in tables.items()
        ],
        axis="columns",
    )
    names = frame.columns.unique().append(added.columns)
    if names.has_duplicates:
        raise DataError(
            f"attach_scores() would duplicate the column "
            f"{format_value(names[names.duplicated()][0])}. "
            "Drop or rename it in data."
        )
    indices = _find_fitted_rows(spec, frame)
    if (indices < 0).any():
        # With NaN, a mask would become a column of objects.
        added = added.astype(dict.fromkeys(added.select_dtypes(bool), "boolean"))
    added = added.reindex(indices).reset_index(drop=True)
    original = data if isinstance(data, pd.DataFrame) else frame
    joined = pd.concat([original.reset_index(drop=True), added], axis="columns")
    return joined.set_axis(original.index)


def _find_fitted_rows(spec: ModelSpec, frame: pd.DataFrame) -> NDArray[np.intp]:
    """Return the index among the fitted rows of each row of `frame`, or -1 for a dropped row.

    Rows are matched by their values in the model's columns. Rows with equal values have the same
    posterior, so labels and order only break ties.
    """
    names, fitted_count = get_model_columns(spec), len(spec.data)
    validate_columns(frame, names)
    codes = [_factorize_together(spec.data[name], frame[name]) for name in names]
    labels = _factorize_together(spec.data.index.to_flat_index(), frame.index.to_flat_index())
    for keys in ([*codes, labels], codes):
        ranks = np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()
        fitted, given = (
            pd.MultiIndex.from_arrays([part, pd.Series(part).groupby(part).cumcount()])
            for part in np.split(ranks, [fitted_count])
        )
        if (is_present := fitted.isin(given)).all():
            break
    else:
        absent = spec.data.index[~is_present]
        raise DataError(
            f"data lacks {format_count(len(absent), 'fitted row')} (the first had the label "
            f"{format_value(absent[0])}), or has other values of {format_list(names)}. Pass the "
            "table that was fitted, and filter or recode the result."
        )
    if len(frame) > spec.preprocessing.rows_given:
        raise DataError(
            f"data has {len(frame):,} rows, but the fit was given "
            f"{spec.preprocessing.rows_given:,}. "
            "Pass the table that was fitted. For new people, use scores(newdata)."
        )
    return fitted.get_indexer(given)


def _factorize_together(
    first: pd.Series | pd.Index, second: pd.Series | pd.Index
) -> NDArray[np.intp]:
    """Return codes for the values of `first` and then `second`, whatever their dtypes."""
    return pd.factorize(np.concatenate([first.to_numpy(object), second.to_numpy(object)]))[0]
