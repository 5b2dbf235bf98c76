"""Render a document as LaTeX, with booktabs tables that may span pages."""

import re

from tabulate import tabulate

from pyrelfac.reporting.export.document import Document, Table
from pyrelfac.reporting.report import Alert, Code

_PREAMBLE = r"""\documentclass{article}
\usepackage{iftex}
\ifPDFTeX\usepackage[T1]{fontenc}\fi
\usepackage[margin=1in]{geometry}
\usepackage{array,booktabs,longtable}
\setlength{\parindent}{0pt}
\begin{document}"""
# As shares of the line width.
_NUMBER_WIDTH, _MIN_LABEL_WIDTH = 0.13, 0.25
# Brackets and * are in braces, because \\ would read them as its options.
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\ensuremath{\sim}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "−": r"\ensuremath{-}",
    }
)


def render_document(document: Document) -> bytes:
    """Return the content of a .tex file that compiles on its own."""
    parts = [_PREAMBLE, rf"\section*{{{_escape_text(document.title)}}}"]
    for title, blocks in document.sections:
        parts += [rf"\subsection*{{{_escape_text(title)}}}", *map(_render_block, blocks)]
    parts += map(_render_table, document.tables)
    return "\n\n".join([*parts, "\\end{document}\n"]).encode()


def _escape_text(text: str) -> str:
    # Two hyphens would become a dash.
    return re.sub("-(?=-)", "-{}", text.translate(_ESCAPES))


def _render_block(block: str | Code | Alert) -> str:
    match block:
        case Code(text):
            return "\n".join(rf"\texttt{{{_escape_text(x)}}}\par" for x in text.split("\n"))
        case Alert(text):
            return rf"\textbf{{{_escape_text(text)}}}"
    return _escape_text(block)


def _format_columns(count: int) -> str:
    """Fix the widths, so that long labels wrap and one run of LaTeX aligns the header."""
    width = min(_NUMBER_WIDTH, (1 - _MIN_LABEL_WIDTH) / count)
    label, number = (
        rf">{{\ragged{side}\arraybackslash}}p{{\dimexpr{x:.3f}\linewidth-2\tabcolsep}}"
        for side, x in (("right", 0.99 - count * width), ("left", width))
    )
    return rf"{label}*{{{count}}}{{{number}}}"


def _render_table(table: Table) -> str:
    rows = [["", *map(_escape_text, table.header)]]
    for row in table.rows:
        label = r"\quad " * row.is_indented + _escape_text(row.label)
        rows.append([label, *map(_escape_text, table.format_cells(row))])
    # The first two and the last two lines open and close a tabular.
    header, *body = tabulate(rows, tablefmt="latex_raw", disable_numparse=True).split("\n")[2:-2]
    caption = " ".join(
        [_escape_text(table.title) + ".", *map(_render_block, map(Alert, table.warnings))]
    )
    head = [r"\toprule", header, r"\midrule"]
    lines = [
        rf"\begin{{longtable}}{{{_format_columns(len(table.header))}}}",
        rf"\caption{{{caption}}}\\",
        *[*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"],
        # \\* keeps a subheading, and all of a short table, on one page.
        *(
            x + "*" * (len(body) <= 20 or not y.cells)
            for x, y in zip(body, table.rows, strict=True)
        ),
        r"\end{longtable}",
    ]
    if table.note:
        lines.append(rf"{{\small\textit{{Note.}} {_escape_text(table.note)}\par}}")
    return "\n".join(lines)
