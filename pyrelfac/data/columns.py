"""Read a column of any dtype as numeric values or categorical levels."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import (
    format_count,
    format_list,
    format_value,
    normalize_name,
    suggest_name,
)

type Cell = float | str

_INVISIBLE_CHARACTERS = str.maketrans("", "", "\x00\u200b\u200e\u200f\ufeff")
_NUMBER_SIGNS = str.maketrans("−－＋．", "--+.")
_NUMBER_PATTERN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
# Numbers formatted with commas, thousands separators, units or spreadsheet quoting.
_FORMATTED_NUMBER_PATTERN = re.compile(r"[\s'=\"$€£(<>+-]*\d[\d\s.,'’]*[\s%$€£)\"+-]*")

VALUE_LABEL_HINT = (
    "For a Stata or SPSS file, read the codes instead of their labels with "
    "convert_categoricals=False."
)


@dataclass(frozen=True, eq=False)
class Column:
    """A dictionary-encoded column: its distinct values (`cells`) and a code per row."""

    name: str
    # Floats for numbers, including numeric strings; stripped strings for all other values.
    cells: NDArray[np.float64] | NDArray[np.object_]
    # For each row an index into cells, or -1 where it is missing.
    codes: NDArray[np.intp]
    index: pd.Index
    # "plain", "boolean", or for a Categorical "ordered" or "unordered". A Categorical's cells keep
    # their order, and include unused categories.
    storage: str
    # The same rows with strings such as "1.10" or "007" unparsed; None if there are none.
    verbatim: Column | None = None

    @property
    def is_missing(self) -> NDArray[np.bool_]:
        return self.codes < 0

    @property
    def counts(self) -> NDArray[np.intp]:
        """The number of rows with each value of `cells`."""
        return np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]

    def count_text_values(self) -> dict[str, int]:
        """Return the non-numeric values that occur, with their row counts."""
        if self.cells.dtype != object:
            return {}
        pairs = zip(self.cells, self.counts, strict=True)
        return {cell: int(n) for cell, n in pairs if n and isinstance(cell, str)}

    def get_text_categories(self) -> list[str]:
        """Return a Categorical's non-numeric categories, or [] for other columns."""
        is_labeled = self.storage in ("ordered", "unordered")
        return [cell for cell in self.cells if isinstance(cell, str)] if is_labeled else []

    def to_identifiers(self) -> Column:
        """Return the column for use as levels, in which "1.1" and "1.10" are distinct."""
        if self.verbatim is None:
            return self
        return replace(self.verbatim, codes=np.where(self.is_missing, -1, self.verbatim.codes))

    def to_floats(self) -> NDArray[np.float64]:
        """Return `cells` as floats, with NaN for non-numeric values."""
        if self.cells.dtype != object:
            return self.cells.astype(float)
        return np.array([math.nan if isinstance(c, str) else c for c in self.cells], dtype=float)

    def map_to_rows(self, cell_values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Map `cell_values`, one per cell, to one value per row, with NaN for missing rows."""
        return np.append(cell_values, np.nan)[self.codes]

    def select_rows(self, keep_mask: NDArray[np.bool_] | NDArray[np.int64]) -> Column:
        """Select rows by a mask, or by their indices."""
        verbatim = self.verbatim and self.verbatim.select_rows(keep_mask)
        return replace(
            self, codes=self.codes[keep_mask], index=self.index[keep_mask], verbatim=verbatim
        )

    def mask_values(self, missing_codes: Iterable[Cell]) -> Column:
        """Return a copy in which `missing_codes` are missing values."""
        keep_mask = ~pd.Index(self.cells, dtype=self.cells.dtype).isin(list(missing_codes))
        codes = np.append(np.where(keep_mask, np.cumsum(keep_mask) - 1, -1), -1)[self.codes]
        return replace(self, cells=self.cells[keep_mask], codes=codes)

    def get_value(self, row: int) -> Cell:
        return self.cells[self.codes[row]]

    def format_occurrences(self, cell: Cell) -> str:
        """Format `cell` with its location, as in ``'n/a' in 2 rows (first in row 17)``."""
        rows = np.flatnonzero(np.isin(self.codes, np.flatnonzero(self.cells == cell)))
        first = format_value(self.index[rows[:1]].tolist()[0])
        location = (
            f"row {first}" if len(rows) == 1 else f"{len(rows):,} rows (first in row {first})"
        )
        return f"{format_value(cell)} in {location}"


def parse_cell(value: object) -> Cell | None:
    """Convert a number to a float, a blank to None, and any other value to a stripped string."""
    if isinstance(value, Real | Decimal | np.bool_):
        return None if math.isnan(value) else float(value)
    text = _normalize_text(value)
    if text.lower() in ("", "nan"):
        return None
    normalized = text.translate(_NUMBER_SIGNS)
    return float(normalized) if _NUMBER_PATTERN.fullmatch(normalized) else text


def _normalize_text(value: object) -> str:
    text = unicodedata.normalize("NFC", str(value))
    return " ".join(text.translate(_INVISIBLE_CHARACTERS).split())


def _format_cell(cell: Cell) -> str:
    return cell if isinstance(cell, str) else repr(cell + 0.0).removesuffix(".0")


def is_formatted_number(text: str) -> bool:
    """Return whether `text` is a number with separators, a unit or spreadsheet quoting."""
    return bool(_FORMATTED_NUMBER_PATTERN.fullmatch(text))


def read_column(series: pd.Series, name: str) -> Column:
    """Normalize and encode `series`, without classifying it as numeric or categorical."""
    if series.dtype.kind in "mMc":
        raise DataError(
            f"Column {format_value(name)} has the unsupported dtype {series.dtype}. Convert it to "
            "numbers, such as years or seconds."
        )
    if isinstance(series.dtype, pd.CategoricalDtype):
        storage = "ordered" if series.cat.ordered else "unordered"
        return _build_merged_column(
            name, series.cat.categories, series.cat.codes, series.index, storage
        )
    if series.dtype.kind in "fu" or (series.dtype.kind == "i" and _is_exact_as_float(series)):
        codes, cells = pd.factorize(series.to_numpy(dtype=float, na_value=np.nan))
        return Column(name, cells, codes, series.index, "plain")
    try:
        codes, values = pd.factorize(series)
    except TypeError:
        raise DataError(
            f"Column {format_value(name)} contains lists or other containers. Use one value per "
            "row."
        ) from None
    if all(str(value).strip().lower() in ("true", "false") for value in values):
        booleans = pd.Index([str(value).strip().lower() == "true" for value in values])
        return _build_merged_column(name, booleans, codes, series.index, "boolean")
    return _build_merged_column(name, values, codes, series.index, "plain")


def _is_exact_as_float(series: pd.Series) -> bool:
    return not (series.abs() > 2**53).any()


def _build_merged_column(
    name: str, values: pd.Index, codes: pd.Series, index: pd.Index, storage: str
) -> Column:
    """Build a column, merging values that parse equally, such as ``3`` and ``' 3'``."""
    cells = np.array([_parse_long_id(value) or parse_cell(value) for value in values], dtype=object)

    def build_column(cells: NDArray[np.object_]) -> Column:
        merged, distinct = pd.factorize(cells)
        return Column(name, distinct, np.append(merged, -1)[np.asarray(codes)], index, storage)

    column = build_column(cells)
    spellings = {
        i: text
        for i, (value, cell) in enumerate(zip(values.tolist(), cells, strict=True))
        if isinstance(value, str) and isinstance(cell, float) and value != _format_cell(cell)
        if (text := _normalize_text(value)) != _format_cell(cell)
    }
    if not spellings:
        return column
    cells[list(spellings)] = list(spellings.values())
    return replace(column, verbatim=build_column(cells))


def _parse_long_id(value: object) -> str | None:
    """Return an integer of over 15 digits as a string, since floats could merge two IDs."""
    return text if (text := str(value).strip()).isdigit() and len(text) > 15 else None


def get_numeric_values(column: Column, hint: str = "") -> NDArray[np.float64]:
    """Return a finite number or NaN per row. `hint` extends the error for non-numeric values."""
    if text_counts := column.count_text_values():
        # A formatted number reveals a CSV parsing problem; otherwise the rarest string is the
        # likeliest typo.
        formatted_numbers = list(filter(is_formatted_number, text_counts))
        text = (
            formatted_numbers[0]
            if formatted_numbers
            else min(text_counts, key=text_counts.__getitem__)
        )
        if formatted_numbers:
            full_hint = (
                "Remove the number formatting: pandas.read_csv takes decimal= and "
                f"thousands=.{hint}"
            )
        elif len(text_counts) > 1 and len(text_counts) == np.count_nonzero(column.counts):
            full_hint = (
                f"Recode its text values ({format_list(map(format_value, text_counts), 5)}) as "
                f"numbers.{hint}"
            )
        elif len(text_counts) > 1 and column.get_text_categories():
            full_hint = (
                f"Its categories mix numbers and labels "
                f"({format_list(map(format_value, text_counts), 5)}).{hint}"
            )
        else:
            full_hint = (
                "Correct it or, if it is a missing-value code, pass "
                f"missing=[{format_list(map(format_value, text_counts))}].{hint}"
            )
        if column.get_text_categories():
            full_hint = f"{VALUE_LABEL_HINT} {full_hint}"
        raise DataError(
            f"Column {format_value(column.name)} must hold numbers, but has "
            f"{column.format_occurrences(text)}. "
            f"{full_hint}"
        )
    cells = column.to_floats()
    # The square of a value above 1e150 can overflow.
    if (overflowing := cells[(np.abs(cells) > 1e150) & (column.counts > 0)]).size:
        raise DataError(
            f"Column {format_value(column.name)} has the infinite value "
            f"{column.format_occurrences(float(overflowing[0]))}. Correct it, or set it to NaN."
        )
    return column.map_to_rows(cells)


def is_categorical(column: Column) -> bool:
    """Return whether a covariate is categorical. A mostly numeric column counts as numeric."""
    if column.storage != "plain":
        return True
    text_counts = [
        n for text, n in column.count_text_values().items() if not is_formatted_number(text)
    ]
    return 2 * sum(text_counts) > int(column.counts.sum())


def get_value_labels(column: Column) -> list[str]:
    """Return the display label of each cell."""
    if column.storage == "boolean":
        return [str(bool(cell)) for cell in column.cells]
    return list(map(_format_cell, column.cells.tolist()))


def get_levels(column: Column) -> tuple[str, ...]:
    """Return the observed levels: in a Categorical's order, else sorted with numbers first."""
    column = column.to_identifiers()
    observed_indices, names = np.flatnonzero(column.counts).tolist(), get_value_labels(column)

    def get_sort_key(i: int) -> tuple[bool, Cell, str]:
        cell = column.cells[i]
        if isinstance(cell, str) and not _parse_long_id(cell):
            cell = parse_cell(cell)
        return isinstance(cell, str), cell, names[i]

    if column.storage not in ("ordered", "unordered"):
        observed_indices.sort(key=get_sort_key)
    return tuple(names[i] for i in observed_indices)


def validate_level_spelling(column: Column) -> None:
    """Validate that no levels differ only by case, whitespace or a trailing period."""
    spellings: dict[str, str] = {}
    for text in column.count_text_values() if column.storage == "plain" else ():
        if (first := spellings.setdefault(normalize_name(text).rstrip("."), text)) != text:
            raise DataError(
                f"Column {format_value(column.name)} has both {format_value(first)} and "
                f"{column.format_occurrences(text)}. Use one spelling per level or, if the "
                f"levels are distinct, "
                "convert the column to a Categorical."
            )


def encode_levels(
    column: Column, levels: Sequence[str], *, exact: bool = False
) -> NDArray[np.int64]:
    """Return each row's index in `levels`, or -1 if missing. Other levels raise DataError.

    Unless `exact`, a number that is no level as spelled matches the only level of equal value.
    """
    column = column.to_identifiers()
    boolean_aliases = {"False": "0", "True": "1"}
    level_indices = {boolean_aliases.get(level, level): i for i, level in enumerate(levels)}
    cell_indices = np.array(
        [level_indices.get(boolean_aliases.get(x, x), -1) for x in get_value_labels(column)],
        dtype=np.int64,
    )
    if (
        not exact
        and (unknown_cells := np.flatnonzero((cell_indices < 0) & (column.counts > 0))).size
    ):
        by_value: dict[Cell | None, int] = {}
        for i, level in enumerate(levels):
            value = _parse_long_id(level) or parse_cell(boolean_aliases.get(level, level))
            by_value[value] = -1 if value in by_value else i
        for c in unknown_cells:
            cell = column.cells[c]
            cell_indices[c] = by_value.get(_parse_long_id(cell) or parse_cell(cell), -1)
    if (unknown_cells := np.flatnonzero((cell_indices < 0) & (column.counts > 0))).size:
        cell = column.cells[unknown_cells[0]]
        raise DataError(
            f"Column {format_value(column.name)} has {column.format_occurrences(cell)}, which is "
            f"not a level of "
            "the fitted data. Use one of "
            f"{format_list(map(format_value, levels))}.{suggest_name(str(cell), levels)}"
        )
    return np.append(cell_indices, -1)[column.codes]


def validate_variation(column: Column) -> None:
    """Validate that `column` is neither empty nor constant."""
    observed_indices = np.flatnonzero(column.counts)
    if len(observed_indices) == 0:
        raise DataError(f"Column {format_value(column.name)} is empty. Remove it from the model.")
    if len(observed_indices) == 1:
        raise DataError(
            f"Column {format_value(column.name)} is constant: it is "
            f"{format_value(column.cells[observed_indices[0]])} in the "
            f"{format_count(int(column.counts.sum()), 'row')} used. Remove it from the model."
        )


def compute_center_and_scale(values: NDArray[np.float64], name: str) -> tuple[float, float]:
    """Compute the mean and sample SD of the non-missing `values`."""
    observed = values[~np.isnan(values)]
    center, scale = float(observed.mean()), float(observed.std(ddof=1))
    if scale <= 1e-12 * abs(center):
        raise DataError(
            f"{format_value(name)} is constant in the rows used. Remove it from the model."
        )
    return center, scale
