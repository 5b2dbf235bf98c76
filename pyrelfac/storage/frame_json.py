"""Convert a DataFrame to and from JSON-serializable data, with its dtypes and index.

pandas' own JSON rounds floats and infers dtypes, and Parquet rejects columns of mixed types.
"""

import json
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_value


def frame_to_json(frame: pd.DataFrame) -> dict[str, Any]:
    """Serialize `frame`, or raise a DataError that names a column which would not round-trip."""
    return {
        "names": [encode_value(name) for name in frame.columns],
        "columns": [
            _encode_exactly(x, f"column {format_value(name)}") for name, x in frame.items()
        ],
        **index_to_json(frame.index),
    }


def frame_from_json(saved: dict[str, Any]) -> pd.DataFrame:
    """Deserialize the result of `frame_to_json`."""
    frame = pd.DataFrame(dict(enumerate(map(_decode_column, saved["columns"]))))
    frame.columns = [decode_value(name) for name in saved["names"]]
    frame.index = index_from_json(saved)
    return frame


def index_to_json(index: pd.Index) -> dict[str, Any]:
    """Serialize `index`, without any category or level that it does not use."""
    levels = []
    for i, name in enumerate(index.names):
        level = index.get_level_values(i)
        if isinstance(level, pd.CategoricalIndex):
            level = level.remove_unused_categories()
        description = "the index" if name is None else f"the index {format_value(name)}"
        levels.append(_encode_exactly(level, description))
    return {"index_names": [encode_value(name) for name in index.names], "index": levels}


def index_from_json(saved: dict[str, Any]) -> pd.Index:
    """Deserialize the result of `index_to_json`."""
    levels = [pd.Index(level, dtype=level.dtype) for level in map(_decode_column, saved["index"])]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    return index.set_names([decode_value(name) for name in saved["index_names"]])


def _encode_exactly(values: pd.Series | pd.Index, description: str) -> dict[str, Any]:
    try:
        encoded = _encode_column(values)
        if json.dumps(_encode_column(_decode_column(encoded))) != json.dumps(encoded):
            raise ValueError("its values would change")
    except (TypeError, ValueError, NotImplementedError) as error:
        raise DataError(
            f"Can't save {description}, of dtype {values.dtype}: {error}. Convert it to strings or "
            "numbers before fitting."
        ) from None
    return encoded


def _encode_column(values: pd.Series | pd.Index) -> dict[str, Any]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return {
            "categories": _encode_column(values.dtype.categories),
            "ordered": bool(values.dtype.ordered),
            "codes": values.array.codes.tolist(),
        }
    if isinstance(values.dtype, np.dtype) and np.can_cast(values.dtype, float):
        return {"dtype": str(values.dtype), "values": values.tolist()}
    try:
        dtype = str(pd.api.types.pandas_dtype(str(values.dtype)))
    except TypeError, NotImplementedError:
        # Some extension types can't be built from their names.
        dtype = "object"
    return {"dtype": dtype, "values": [encode_value(value) for value in values.array]}


def _decode_column(saved: dict[str, Any]) -> pd.Series:
    if "categories" in saved:
        categories = _decode_column(saved["categories"])
        dtype = pd.CategoricalDtype(pd.Index(categories, dtype=categories.dtype), saved["ordered"])
        return pd.Series(pd.Categorical.from_codes(saved["codes"], dtype=dtype))
    return pd.Series(list(map(decode_value, saved["values"])), dtype=object).astype(saved["dtype"])


def encode_value(value: Any) -> Any:
    """Encode one cell as a JSON scalar, or as a list that starts with the name of its type."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case np.floating() if isinstance(value, np.longdouble):
            return ["longdouble", np.format_float_scientific(value)]
        case np.integer() | np.floating() | np.bool_() if not isinstance(value, np.timedelta64):
            return value.item()
        case _ if value is pd.NA or value is pd.NaT:
            return None
        case datetime():
            return ["timestamp", value.isoformat()]
        case date():
            return ["date", value.isoformat()]
        case time():
            return ["time", value.isoformat()]
        case timedelta():
            return ["timedelta", pd.Timedelta(value).isoformat()]
        case pd.Period():
            return ["period", value.ordinal, value.freqstr]
        case Decimal():
            return ["decimal", str(value)]
        case Fraction():
            return ["fraction", value.numerator, value.denominator]
        case UUID():
            return ["uuid", str(value)]
        case bytes():
            return ["bytes", value.hex()]
        case pd.Interval():
            return ["interval", encode_value(value.left), encode_value(value.right), value.closed]
        case tuple():
            return ["tuple", *map(encode_value, value)]
    raise TypeError(f"values of type {type(value).__name__} have no saved format")


_DECODERS: dict[str, Callable[..., Any]] = {
    "longdouble": np.longdouble,
    "timestamp": pd.Timestamp,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": pd.Timedelta,
    "period": lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    "decimal": Decimal,
    "fraction": Fraction,
    "uuid": UUID,
    "bytes": bytes.fromhex,
    "interval": pd.Interval,
    "tuple": lambda *parts: parts,
}


def decode_value(saved: Any) -> Any:
    """Decode the result of `encode_value`."""
    return _DECODERS[saved[0]](*map(decode_value, saved[1:])) if isinstance(saved, list) else saved
