"""Convert the `data` argument to a DataFrame, and validate its column names."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value, suggest_name


def convert_to_frame(data: Any) -> pd.DataFrame:
    """Convert a pandas or polars DataFrame, or a dict, to pandas with string column names.

    The result may share memory with `data`, so copy it before modifying it.
    """
    if isinstance(data, Mapping):
        try:
            is_row = all(map(pd.api.types.is_scalar, data.values()))
            data = pd.DataFrame(dict(data), index=[0] if data and is_row else None)
        except ValueError as error:
            raise DataError(
                "A dict passed as data must have columns of equal length, such as "
                f"{{'x1': [1, 2]}}: {error}."
            ) from None
    elif hasattr(data, "to_pandas"):
        data = _decode_dictionaries(data.to_pandas())
    if isinstance(data, str | PathLike):
        raise DataError("data must be a table, not a path. Read it with pandas.read_csv(path).")
    if not isinstance(data, pd.DataFrame):
        raise DataError(
            "data must be a pandas or polars DataFrame, or a dict of columns, not "
            f"{type(data).__name__}. For an array, use pandas.DataFrame(array, columns=[...])."
        )
    if isinstance(data.columns, pd.MultiIndex):
        raise DataError("The data have MultiIndex column names. Give each column one name.")
    if len(data) == 0:
        raise DataError("The data have no rows.")
    return data.set_axis([str(name) for name in data.columns], axis="columns")


def _decode_dictionaries(data: Any) -> Any:
    """Convert unordered Categoricals to plain values: polars lists them in order of appearance."""
    if not isinstance(data, pd.DataFrame):
        return data
    dtypes = data.dtypes.items()
    names = [name for name, x in dtypes if isinstance(x, pd.CategoricalDtype) and not x.ordered]
    return data.astype(dict.fromkeys(names, object))


def validate_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Validate that each of `names` matches exactly one column of `frame`."""
    required_names = list(dict.fromkeys(names))
    duplicate_names = set(frame.columns[frame.columns.duplicated()])
    absent = [name for name in required_names if name not in frame.columns]
    if absent:
        others = (
            f" Also absent: {format_list(map(format_value, absent[1:]))}." if absent[1:] else ""
        )
        hint = _explain_absent_column(frame, absent[0], required_names)
        raise DataError(f"The data have no column {format_value(absent[0])}.{others}{hint}")
    if repeated := [name for name in required_names if name in duplicate_names]:
        raise DataError(
            f"The data have more than one column named {format_value(repeated[0])}. Rename or drop "
            "one."
        )


def _explain_absent_column(frame: pd.DataFrame, name: str, required_names: list[str]) -> str:
    if name in frame.index.names:
        return " It is the index: use data.reset_index()."
    for column in frame.columns:
        for separator in ";\t|,":
            if separator in column and name in [p.strip('" ') for p in column.split(separator)]:
                return (
                    f" One column is named {format_value(column)}, so the file was not split into "
                    f"columns: read it with sep={separator!r}."
                )
    first_rows = frame.head(10)
    if any(
        name in str(cell).split(",")
        for cell in [*first_rows.to_numpy().ravel(), *np.ravel(first_rows.index.tolist())]
    ):
        return " The name occurs in the first rows: read the file with skiprows= or header=."
    suggestion = suggest_name(
        name, [column for column in frame.columns if column not in required_names]
    )
    return suggestion or f" The columns are {format_list(map(format_value, frame.columns), 12)}."
