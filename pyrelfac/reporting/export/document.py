"""The content of an exported file, independent of its format."""

import math
import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pyrelfac.common.convergence import CONVERGENCE_WARNING, UNCONVERGED_LABEL
from pyrelfac.reporting.report import Alert, Code, Report, Section

_HEADERS = {
    "estimate": "Estimate",
    "sd": "SD",
    "lower": "Lower",
    "upper": "Upper",
    "std_all": "Std.",
    "prob_positive": "P(> 0)",
}
_SCALED_COLUMNS = ("estimate", "sd", "lower", "upper")
# The rows that papers report to at least three decimals.
_FIT_INDICES = ("rmsea", "cfi", "tli", "srmr", "ppp")
# A sentence that tells the reader to call a method has no use in a paper.
_CALL_PATTERN = re.compile(r"\b(?!(?:style|error|gp|rel|sd)\()\w+\(\)")
# XML, and so Word and Excel, can't store most of these.
_CONTROL_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")


@dataclass(frozen=True)
class Number:
    """A cell's unrounded value, and the decimals to show. None selects scientific notation."""

    value: float
    decimals: int | None

    def __str__(self) -> str:
        text = f"{self.value:.2e}" if self.decimals is None else f"{self.value:z.{self.decimals}f}"
        return text.replace("-", "−")


@dataclass(frozen=True)
class TableRow:
    """A label and its cells. A subheading has none."""

    label: str
    cells: tuple[Number | str, ...] = ()
    is_indented: bool = False


@dataclass(frozen=True)
class Table:
    """A numbered table. `header` omits the column of the labels."""

    number: int
    title: str
    header: tuple[str, ...]
    rows: tuple[TableRow, ...]
    note: str
    warnings: tuple[str, ...]

    def format_cells(self, row: TableRow) -> list[str]:
        """Format the cells of `row`, which are empty for a subheading."""
        return [str(cell) for cell in row.cells] or [""] * len(self.header)


@dataclass(frozen=True)
class Document:
    """A title, the sections of text that describe the analysis, and the tables."""

    title: str
    sections: list[tuple[str, list[str | Code | Alert]]]
    tables: list[Table]


def build_document(report: Report, decimals: int, prob: float | None) -> Document:
    """Select the content of `report`. With `prob`, its columns are those of a summary."""
    is_unconverged = report.title.startswith(UNCONVERGED_LABEL) and prob is not None
    sections, tables = [], list[Table]()
    for section in report.sections:
        frames = [x for x in section.blocks if isinstance(x, pd.DataFrame)]
        texts = [y for x in section.blocks if (y := _clean_block(x))]
        if texts and not frames and section.title != "Next":
            sections.append((_clean_text(section.title), texts))
        warnings = [CONVERGENCE_WARNING] * is_unconverged
        warnings += [x.text for x in texts if isinstance(x, Alert)]
        for frame in frames:
            if prob is not None:
                # The section Convergence has their worst values.
                frame = frame.drop(columns=["rhat", "ess"], errors="ignore")
            tables.append(
                Table(
                    len(tables) + 1,
                    _clean_text(section.title),
                    tuple(_format_header(name, prob) for name in frame.columns),
                    tuple(_build_rows(frame, decimals, prob is not None)),
                    _build_note(section, prob),
                    tuple(dict.fromkeys(warnings)),
                )
            )
    return Document(_clean_text(report.title), sections, tables)


def _clean_text(text: Any) -> str:
    return _CONTROL_PATTERN.sub(" ", str(text))


def _remove_instructions(text: str) -> str:
    sentences = re.split(r"(?<=\.) (?=[A-Z])", re.sub(r"; see \w+\([^)]*\)", "", text))
    kept = " ".join(x for x in sentences if not _CALL_PATTERN.search(x))
    return _clean_text(kept.replace("; std_all is for", "; Std. is for"))


def _clean_block(block: Any) -> str | Code | Alert:
    match block:
        case Code(text):
            return Code("\n".join(map(_clean_text, text.split("\n"))))
        case Alert(text):
            return Alert(_remove_instructions(text) or _clean_text(text))
        case str() if "add the line:" not in block and not block.startswith("Tables give"):
            return _remove_instructions(block)
    return ""


def _build_note(section: Section, prob: float | None) -> str:
    sentences = [y for x in section.blocks if isinstance(x, str) and (y := _clean_block(x))]
    if prob is not None:
        sentences.append(
            f"Estimate and SD are the posterior mean and SD, with the limits of the "
            f"{100 * prob:g}% credible interval."
        )
        if any(isinstance(x, pd.DataFrame) and "std_all" in x for x in section.blocks):
            sentences.append("Std. is the completely standardized estimate.")
    return " ".join(map(str, sentences))


def _format_header(name: Any, prob: float | None) -> str:
    return _clean_text(name if prob is None else _HEADERS.get(name, name))


def _build_rows(frame: pd.DataFrame, decimals: int, is_summary: bool) -> list[TableRow]:
    rows, heading, is_nested = [], None, frame.index.nlevels > 1
    has_fit_indices = any(str(x).startswith("srmr") for x in frame.index.get_level_values(-1))
    for key, record in zip(frame.index, frame.to_dict("records"), strict=True):
        if is_nested and key[:-1] != heading:
            heading = key[:-1]
            rows.append(TableRow(_clean_text(", ".join(map(str, heading)))))
        label, own_decimals = key[-1] if is_nested else key, decimals
        if has_fit_indices:
            name, *level = label.split(" ", 1)
            own_decimals = 0 if name == "df" else max(decimals, 3)
            label = " ".join([name.upper() if name in _FIT_INDICES else name, *level])
        scaled = [x for x in record if x in _SCALED_COLUMNS] if is_summary else []
        # A row of very small values would otherwise round to all zeros.
        largest = max((abs(record[x]) for x in scaled if not pd.isna(record[x])), default=0)
        is_small = 0 < largest < 10**-own_decimals and not has_fit_indices
        cells = tuple(
            _build_cell(value, None if is_small and column in scaled else own_decimals)
            for column, value in record.items()
        )
        rows.append(TableRow(_clean_text(label), cells, is_nested))
    return rows


def _build_cell(value: Any, decimals: int | None) -> Number | str:
    if pd.isna(value):
        return ""
    if isinstance(value, float) and math.isfinite(value):
        return Number(value, None if abs(value) >= 1e7 else decimals)
    return Number(value, 0) if type(value) is int else _clean_text(value)
