"""Grouping of a fit's people by columns of the data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.data.columns import (
    Column,
    encode_levels,
    get_levels,
    read_column,
    validate_level_spelling,
)
from pyrelfac.data.frame import validate_columns
from pyrelfac.data.missing import warn_about_interior_codes
from pyrelfac.spec.factor.types import FactorSpec


def get_fitted_column(spec: FactorSpec, name: str) -> Column:
    """Read the column `name` of the fitted rows, treating missing-value codes as missing."""
    validate_columns(spec.data, [name])
    column = read_column(spec.data[name], name)
    if (codes := spec.options["missing"].get(name)) is None:
        codes = spec.preprocessing.shared_missing_codes
        warn_about_interior_codes(column, codes)
    return column.mask_values(codes)


def group_people(spec: FactorSpec, names: Sequence[str]) -> tuple[NDArray[np.intp], pd.Index]:
    """Return each person's group index (-1 if a value is missing), and the groups' labels."""
    columns = [get_fitted_column(spec, name) for name in names]
    for column in columns:
        validate_level_spelling(column)
    codes = np.column_stack([encode_levels(column, get_levels(column)) for column in columns])
    complete_rows = np.flatnonzero((codes >= 0).all(axis=1))
    if not complete_rows.size:
        raise DataError(
            f"No fitted row has a value of {format_list(map(format_value, names))} to group by."
        )
    _, first_rows, group_indices = np.unique(
        codes[complete_rows], axis=0, return_index=True, return_inverse=True
    )
    groups = np.full(len(codes), -1)
    groups[complete_rows] = group_indices.ravel()
    labels = [
        [
            v.strip() if isinstance(v, str) else v
            for v in spec.data[name].iloc[complete_rows[first_rows]]
        ]
        for name in names
    ]
    index = pd.MultiIndex.from_arrays(labels, names=names)
    return groups, index if len(names) > 1 else index.get_level_values(0)
