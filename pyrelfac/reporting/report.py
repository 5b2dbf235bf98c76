"""A report as plain data, shown as text in a terminal and as HTML in a notebook."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd
from rich.cells import cell_len

_LINE_WIDTH = 88


@dataclass(frozen=True)
class Code:
    """Preformatted lines, such as model text or equations."""

    text: str


@dataclass(frozen=True)
class Alert:
    """A highlighted warning."""

    text: str


# A table's index has one level, or two, of which the first gives subheadings.
type Block = str | Code | Alert | pd.DataFrame


@dataclass(frozen=True, eq=False)
class Section:
    """A heading with its paragraphs and tables."""

    title: str
    blocks: list[Block]


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Sections of paragraphs and tables. Print it, or leave it as a notebook cell's last line.

    Attributes
    ----------
    title : str
    sections : list of Section
        Their tables are unrounded DataFrames.
    """

    title: str
    sections: list[Section]

    def __repr__(self) -> str:
        parts = [self.title]
        for section in self.sections:
            body = ""
            for block, previous in zip(section.blocks, [None, *section.blocks], strict=False):
                is_preformatted = isinstance(block, pd.DataFrame | Code)
                if previous is not None and (is_preformatted or isinstance(previous, Code)):
                    body += "\n"
                body += "\n" + _render_text(block)
            parts.append(f"{section.title}:{textwrap.indent(body, '  ')}")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        body = "".join(
            f"<h4>{_escape_html(section.title)}</h4>{''.join(map(_render_html, section.blocks))}"
            for section in self.sections
        )
        # The two "ignore" classes keep MathJax from reading a column named $a$ as mathematics.
        return (
            f'<div class="pyrelfac tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>'
            f"<h3>{_escape_html(self.title)}</h3>{body}</div>"
        )


def _format_cells(row: dict[str, Any]) -> list[str]:
    # A row of very small values would otherwise round to all zeros.
    scaled_columns = ("estimate", "sd", "lower", "upper")
    is_small = (
        0 < max((abs(row[name]) for name in scaled_columns if name in row), default=0) < 0.005
    )

    def format_cell(name: str, value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        if math.isnan(value):
            return ""
        if name == "ess":
            return f"{value:.0f}"
        is_scientific = abs(value) >= 1e7 or (is_small and name in scaled_columns)
        return f"{value:.2e}" if is_scientific else f"{value:z.3f}"

    return [format_cell(name, value) for name, value in row.items()]


def _format_rows(table: pd.DataFrame) -> Iterator[tuple[int, list[str]]]:
    """Yield the header and each row as (indentation level, cells). A subheading has no values."""
    yield 0, ["", *map(str, table.columns)]
    group, is_nested = None, table.index.nlevels > 1
    for label, row in zip(table.index, table.to_dict("records"), strict=True):
        if is_nested and label[0] != group:
            group = label[0]
            yield 0, [str(group), *[""] * len(row)]
        yield int(is_nested), [str(label[1] if is_nested else label), *_format_cells(row)]


def _get_text_column_mask(table: pd.DataFrame) -> list[bool]:
    return [True, *(not pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes)]


def _render_text(block: Block) -> str:
    match block:
        case str():
            return textwrap.fill(
                block, _LINE_WIDTH - 2, subsequent_indent="  ", break_on_hyphens=False
            )
        case Alert(text):
            return _render_text(f"! {text}")
        case Code(text):
            return text
    lines = [["  " * depth + cells[0], *cells[1:]] for depth, cells in _format_rows(block)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    is_text = _get_text_column_mask(block)

    def pad_cell(cell: str, width: int, left: bool) -> str:
        space = " " * (width - cell_len(cell))
        return cell + space if left else space + cell

    return "\n".join(
        "  ".join(map(pad_cell, line, widths, is_text, strict=True)).rstrip() for line in lines
    )


def _escape_html(text: str) -> str:
    return escape(text).replace("$", "<span>$</span>")


def _render_html(block: Block) -> str:
    match block:
        case str():
            return f"<p>{_escape_html(block)}</p>"
        case Alert(text):
            return f'<p class="alert-text">{_escape_html(text)}</p>'
        case Code(text):
            return f"<pre>{_escape_html(text)}</pre>"
    classes = ["text" if is_text else "number" for is_text in _get_text_column_mask(block)]

    def format_row(tag: str, cells: list[str], depth: int) -> str:
        inner = "".join(
            f'<{tag} class="{kind}">{_escape_html(cell)}</{tag}>'
            for kind, cell in zip(classes, cells, strict=True)
        )
        kind = "inner" if depth else "row" if any(cells[1:]) else "group"
        return f'<tr class="{kind}">{inner}</tr>'

    (_, header), *rows = _format_rows(block)
    body = "".join(format_row("td", cells, depth) for depth, cells in rows)
    return f"<table><thead>{format_row('th', header, 0)}</thead><tbody>{body}</tbody></table>"


# Colors are inherited or translucent, so that light and dark themes both work.
_STYLE = """
div.pyrelfac {max-width: 52em; line-height: 1.4; overflow-x: auto}
div.pyrelfac h3 {margin: .4em 0; font-size: 1.2em}
div.pyrelfac h4 {margin: 1.2em 0 .3em; font-size: 1.05em; font-weight: 600}
div.pyrelfac p {margin: .25em 0; text-align: left}
div.pyrelfac pre {margin: .4em 0; padding: .5em .8em; background: #8882; color: inherit;
  white-space: pre-wrap}
div.pyrelfac .alert-text {padding: .3em .7em; border-left: 4px solid #d55e00; background: #d55e0026;
  font-weight: 600}
div.pyrelfac table {margin: .4em 0; border-collapse: collapse; color: inherit; font-size: inherit;
  table-layout: auto; font-variant-numeric: tabular-nums}
div.pyrelfac table tbody tr:nth-child(n) {background: none}
div.pyrelfac table th, div.pyrelfac table td {padding: .1em .6em; border: none}
div.pyrelfac table thead th {border-bottom: 1px solid #888; font-weight: 600}
div.pyrelfac table .text {text-align: left}
div.pyrelfac table .number {text-align: right; white-space: nowrap}
div.pyrelfac table .text:first-child {min-width: 10em}
div.pyrelfac table .group td {padding-top: .35em; font-weight: 600}
div.pyrelfac table .inner td:first-child {padding-left: 1.8em}
"""
