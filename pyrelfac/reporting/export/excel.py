"""Render a document as a workbook, with a sheet for each table and unrounded numbers."""

import re
from functools import cache
from io import BytesIO
from typing import Any

import xlsxwriter

from pyrelfac.reporting.export.document import Document, Number, Table
from pyrelfac.reporting.report import Alert

_MAX_SHEET_NAME_LENGTH = 31
_NUMBER_WIDTH, _LINE_HEIGHT = 13, 15


def render_document(document: Document) -> bytes:
    """Return the content of an .xlsx file. Text is written as strings, and never as formulas."""
    stream = BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as workbook:
        get_format = cache(lambda **properties: workbook.add_format(properties))
        sheet = workbook.add_worksheet("Analysis")
        lines = [(document.title, True)]
        for title, blocks in document.sections:
            lines += [("", False), (title, True)]
            for block in blocks:
                text = block if isinstance(block, str) else block.text
                lines += [(line, isinstance(block, Alert)) for line in text.split("\n")]
        sheet.set_column(0, 0, 85)
        for i, (text, is_bold) in enumerate(lines):
            sheet.write_string(i, 0, text, get_format(bold=is_bold, text_wrap=True))
        for table in document.tables:
            name = re.sub(r"[\[\]:*?/\\']", "", f"{table.number} {table.title}")
            _write_table(workbook.add_worksheet(name[:_MAX_SHEET_NAME_LENGTH]), table, get_format)
    return stream.getvalue()


def _write_table(sheet: Any, table: Table, get_format: Any) -> None:
    label_width = min(max(len(row.label) for row in table.rows) + 4, 60)
    widths = [max(_NUMBER_WIDTH, len(name) + 2) for name in table.header]
    for k, width in enumerate([label_width, *widths]):
        sheet.set_column(k, k, width)
    sheet.fit_to_pages(1, 0)
    titles = [f"Table {table.number}. {table.title}", *table.warnings]
    for i, text in enumerate(titles):
        sheet.write_string(i, 0, text, get_format(bold=True))
    for k, text in enumerate(("", *table.header)):
        sheet.write_string(len(titles), k, text, get_format(top=1, bottom=1, align="right"))
    for i, row in enumerate(table.rows, len(titles) + 1):
        sheet.write_string(i, 0, row.label, get_format(indent=int(row.is_indented)))
        for k, cell in enumerate(row.cells, 1):
            if isinstance(cell, Number):
                pattern = "0.00E+00" if cell.decimals is None else f"{0:.{cell.decimals}f}"
                sheet.write_number(i, k, cell.value, get_format(num_format=pattern))
            elif cell:
                sheet.write_string(i, k, cell, get_format(align="right"))
    i, style = len(titles) + len(table.rows) + 1, get_format(top=1, text_wrap=True, valign="top")
    sheet.merge_range(i, 0, i, len(widths), "", style)
    sheet.write_string(i, 0, table.note and f"Note. {table.note}", style)
    sheet.set_row(i, _LINE_HEIGHT * (2 + len(table.note) // (label_width + sum(widths))))
