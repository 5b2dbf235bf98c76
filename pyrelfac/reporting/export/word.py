"""Render a document for Word, with tables in APA style."""

from io import BytesIO
from typing import Any

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt, RGBColor

from pyrelfac.reporting.export.document import Document, Table
from pyrelfac.reporting.report import Alert, Code

_TEXT_WIDTH, _NUMBER_WIDTH, _MIN_LABEL_WIDTH = 6.5, 0.95, 1.75
# A longer table may break across pages.
_MAX_UNBROKEN_ROW_COUNT = 30


def render_document(document: Document) -> bytes:
    """Return the content of a .docx file."""
    output = docx.Document()
    properties = output.core_properties
    properties.author = properties.comments = ""
    output.sections[0].left_margin = output.sections[0].right_margin = Inches(1)
    normal: Any = output.styles["Normal"]
    normal.font.name, normal.font.size = "Times New Roman", Pt(11)
    normal.paragraph_format.space_after, normal.paragraph_format.line_spacing = Pt(3), 1
    _add_heading(output, document.title, 1)
    for title, blocks in document.sections:
        _add_heading(output, title, 2)
        for block in blocks:
            run = output.add_paragraph().add_run(block if isinstance(block, str) else block.text)
            run.bold = isinstance(block, Alert)
            if isinstance(block, Code):
                run.font.name, run.font.size = "Courier New", Pt(10)
    for table in document.tables:
        _add_table(output, table)
    output.save(stream := BytesIO())
    return stream.getvalue()


def _add_heading(output: Any, text: str, level: int) -> None:
    font = output.add_heading(level=level).add_run(text).font
    font.name, font.color.rgb = "Times New Roman", RGBColor(0, 0, 0)


def _add_table(output: Any, table: Table) -> None:
    number, title = output.add_paragraph(), output.add_paragraph()
    number.add_run(f"Table {table.number}").bold = True
    title.add_run(table.title).italic = True
    number.paragraph_format.space_before = Pt(18)
    number.paragraph_format.keep_with_next = title.paragraph_format.keep_with_next = True
    for text in table.warnings:
        warning = output.add_paragraph()
        warning.add_run(text).bold = warning.paragraph_format.keep_with_next = True
    count = len(table.header)
    width = min(_NUMBER_WIDTH, (_TEXT_WIDTH - _MIN_LABEL_WIDTH) / count)
    grid = output.add_table(rows=0, cols=1 + count)
    grid.autofit = False
    for k, column in enumerate(grid.columns):
        column.width = Inches(width if k else _TEXT_WIDTH - count * width)
    lines = [("", table.header, False)]
    lines += [(x.label, tuple(table.format_cells(x)), x.is_indented) for x in table.rows]
    for i, (label, texts, is_indented) in enumerate(lines):
        row = grid.add_row()
        edges = ["top"] * (i == 0) + ["bottom"] * (i in (0, len(lines) - 1))
        for k, (cell, text) in enumerate(zip(row.cells, (label, *texts), strict=True)):
            paragraph = cell.paragraphs[0]
            paragraph.add_run(text)
            layout = paragraph.paragraph_format
            layout.keep_with_next = len(lines) <= _MAX_UNBROKEN_ROW_COUNT or not any(texts) or not i
            if k:
                layout.alignment = WD_ALIGN_PARAGRAPH.RIGHT
            elif is_indented:
                layout.left_indent = Inches(0.15)
            _draw_borders(cell, edges)
        if i == 0:
            # Repeat the header on each page.
            row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    note = output.add_paragraph()
    note.paragraph_format.space_before = Pt(4)
    if table.note:
        note.add_run("Note. ").italic = True
        note.add_run(table.note)


def _draw_borders(cell: Any, edges: list[str]) -> None:
    # python-docx has no interface for borders.
    if edges:
        borders = OxmlElement("w:tcBorders")
        for edge in edges:
            borders.append(OxmlElement(f"w:{edge}", {qn("w:val"): "single", qn("w:sz"): "6"}))
        cell._tc.get_or_add_tcPr().append(borders)
