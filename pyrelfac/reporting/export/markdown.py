"""Render a document as GitHub-flavored Markdown."""

import re
import textwrap

from tabulate import tabulate

from pyrelfac.reporting.export.document import Document, Table
from pyrelfac.reporting.report import Alert, Code

# The colon of :// and the @ are escaped so that no text becomes a link or a citation.
_SPECIAL_PATTERN = re.compile(r"[\\`*_\[\]<>|~$&#^@]|:(?=//)")


def render_document(document: Document) -> bytes:
    """Return the content of an .md file."""
    parts = [f"# {_escape_text(document.title)}"]
    for title, blocks in document.sections:
        parts += [f"## {_escape_text(title)}", *map(_render_block, blocks)]
    for table in document.tables:
        parts += [f"## Table {table.number}. {_escape_text(table.title)}"]
        parts += [*map(_render_block, map(Alert, table.warnings)), _render_table(table)]
        parts += [f"*Note.* {_escape_text(table.note)}"] * bool(table.note)
    return ("\n\n".join(parts) + "\n").encode()


def _escape_text(text: str) -> str:
    # Some dialects pass \< through as the start of a tag.
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
    return _SPECIAL_PATTERN.sub(lambda x: entities.get(x[0], f"\\{x[0]}"), text)


def _render_block(block: str | Code | Alert) -> str:
    match block:
        case Code(text):
            # No text can close an indented block, as it could a fence.
            return textwrap.indent(text, "    ")
        case Alert(text):
            return f"**{_escape_text(text)}**"
    return _escape_text(block)


def _render_table(table: Table) -> str:
    rows = [
        [
            "&emsp;" * x.is_indented + _escape_text(x.label),
            *map(_escape_text, table.format_cells(x)),
        ]
        for x in table.rows
    ]
    header, alignment = ["", *map(_escape_text, table.header)], ["right"] * len(table.header)
    return tabulate(rows, header, "pipe", disable_numparse=True, colalign=["left", *alignment])
