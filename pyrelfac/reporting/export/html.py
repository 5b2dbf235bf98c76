"""Render a document as a standalone HTML page."""

from html import escape

from tabulate import tabulate

from pyrelfac.reporting.export.document import Document, Table
from pyrelfac.reporting.report import Alert, Code

_STYLE = """
body {max-width: 46em; margin: 2em auto; padding: 0 1em; font-family: "Times New Roman", serif}
h1 {font-size: 1.3em} h2 {font-size: 1em; margin: 1.8em 0 .4em} p {margin: .3em 0}
pre {white-space: pre-wrap}
table {border-collapse: collapse; border-top: 1px solid; border-bottom: 1px solid; width: 100%}
th {border-bottom: 1px solid; font-weight: normal}
th, td {padding: .15em .6em}
"""


def render_document(document: Document) -> bytes:
    """Return the content of an .html file."""
    title = escape(document.title)
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
    ]
    for heading, blocks in document.sections:
        parts += [f"<h2>{escape(heading)}</h2>", *map(_render_block, blocks)]
    for table in document.tables:
        parts += [f"<h2>Table {table.number}. <i>{escape(table.title)}</i></h2>"]
        parts += [*map(_render_block, map(Alert, table.warnings)), _render_table(table)]
        parts += [f"<p><i>Note.</i> {escape(table.note)}</p>"] * bool(table.note)
    return "\n".join([*parts, "</body>\n</html>\n"]).encode()


def _render_block(block: str | Code | Alert) -> str:
    match block:
        case Code(text):
            return f"<pre>{escape(text)}</pre>"
        case Alert(text):
            return f"<p><strong>{escape(text)}</strong></p>"
    return f"<p>{escape(block)}</p>"


def _render_table(table: Table) -> str:
    rows = [["\N{EM SPACE}" * x.is_indented + x.label, *table.format_cells(x)] for x in table.rows]
    # tabulate escapes every cell.
    return tabulate(
        rows,
        ["", *table.header],
        "html",
        disable_numparse=True,
        colalign=["left", *["right"] * len(table.header)],
        preserve_whitespace=True,
    )
