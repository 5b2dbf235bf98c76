"""Write a table as a CSV file for spreadsheets."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from pyrelfac.storage.atomic_file import replace_file, resolve_output_path

# A spreadsheet evaluates a cell that starts with one of these, even if it is quoted.
_FORMULA_PATTERN = re.compile(r"\s*[=+\-@]")
_NUMBER_PATTERN = re.compile(r"[+-]?\d+(\.\d+)?")


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `table`, with an apostrophe before any text that a spreadsheet would evaluate."""
    if Path(path).suffix.lower() != ".csv":
        raise ValueError(f"write_csv() needs a path that ends in .csv, not {str(path)!r}.")
    has_labels = any(table.index.names) or not pd.api.types.is_integer_dtype(table.index)
    escaped = (
        table.astype(object).map(_escape_text).rename(index=_escape_text, columns=_escape_text)
    )
    escaped = escaped.rename_axis(
        index=[*map(_escape_text, table.index.names)],
        columns=[*map(_escape_text, table.columns.names)],
    )
    # Without a byte order mark, Excel decodes the file in the system's code page.
    replace_file(resolve_output_path(path), escaped.to_csv(index=has_labels).encode("utf-8-sig"))


def _escape_text(value: Any) -> Any:
    if isinstance(value, str) and _FORMULA_PATTERN.match(value):
        return value if _NUMBER_PATTERN.fullmatch(value) else f"'{value}"
    return value
