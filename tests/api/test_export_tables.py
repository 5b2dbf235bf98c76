"""Each exported format, read back by an independent parser."""

import re
import sys
from dataclasses import replace
from functools import cache
from xml.etree import ElementTree

import docx
import numpy as np
import openpyxl
import pytest
from markdown_it import MarkdownIt

import pyrelfac as prf
from tests.fits import make_synthetic_fit, make_uniform_fit
from tests.reference.two_level import simulate_clusters
from tests.synthetic import make_item_data

NAMES = ["=1+1", "<b>a</b> & *b*|[c](d)", r"\input{x} 5% $_#^~", "[1] a--b"]
SUFFIXES = ["docx", "xlsx", "html", "md", "tex"]


def read_html_rows(html):
    tables = map(ElementTree.fromstring, re.findall(r"<table>.*?</table>", html, re.DOTALL))
    rows = [row for table in tables for row in table.iter("tr")]
    assert not any(len(cell) for row in rows for cell in row), "A cell has markup."
    return [[cell.text or "" for cell in row] for row in rows]


def read_rows(path):
    """Read the cells of all tables as text."""
    if path.suffix == ".docx":
        tables = docx.Document(path).tables
        rows = [[cell.text for cell in row.cells] for table in tables for row in table.rows]
    elif path.suffix == ".xlsx":
        cells = [row for sheet in openpyxl.load_workbook(path) for row in sheet.iter_rows()]
        assert not any(cell.data_type == "f" for row in cells for cell in row)
        rows = [
            [f"{x.value:z.2f}" if isinstance(x.value, float) else str(x.value or "") for x in row]
            for row in cells
        ]
    elif path.suffix == ".md":
        rows = read_html_rows(
            MarkdownIt("commonmark").enable("table").render(path.read_text("utf-8"))
        )
    elif path.suffix == ".html":
        rows = read_html_rows(path.read_text("utf-8"))
    else:
        text = path.read_text("utf-8").replace(r"\ensuremath{-}", "-").replace(r"\quad", "")
        rows = [re.split(r"(?<!\\)&", x) for x in re.findall(r"(?m)^(.*)\\\\\*?$", text)]
    return [[cell.strip().replace("−", "-") for cell in row] for row in rows]


def read_text(path):
    if path.suffix == ".docx":
        return "\n".join(paragraph.text for paragraph in docx.Document(path).paragraphs)
    return str(read_rows(path)) if path.suffix == ".xlsx" else path.read_text("utf-8")


@cache
def make_fit(kind):
    data, factor = make_item_data(80), "f =~ x1 + x3 + x4 + x5"
    if kind == "single":
        text = f"f =~ {' + '.join(f'`{name}`' for name in NAMES)}; f ~ sex"
        renamed = data.rename(columns=dict(zip(["x1", "x2", "x3", "x4"], NAMES, strict=True)))
        return make_synthetic_fit(text, renamed, 10)
    if kind == "grouped":
        return make_uniform_fit(factor, data.replace({"male": "=a/b'"}), group="sex")
    clusters = simulate_clusters([5] * 20)
    if kind == "two-level":
        return make_uniform_fit("f =~ y1 + y2 + y3 + y4", clusters, cluster="id")
    return make_uniform_fit("y1 ~ day + (1 | id)", clusters)


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [
        *(("single", suffix) for suffix in SUFFIXES),
        *[("grouped", "xlsx"), ("two-level", "md"), ("mixed", "docx")],
    ],
)
def test_every_parameter_is_in_the_file(kind, suffix, tmp_path):
    fit, path = make_fit(kind), tmp_path / f"tables.{suffix}"
    fit.export_tables(path, prob=0.9)
    actual = {tuple(row[1:5]) for row in read_rows(path)}
    free = fit.parameters(prob=0.9).dropna(subset="rhat")[["estimate", "sd", "lower", "upper"]]
    expected = {tuple(row) for row in free.map("{:z.2f}".format).to_numpy()}
    assert len(expected) > 3 and expected <= actual
    assert "90% credible" in read_text(path).replace("\\%", "%")
    assert "not converged" not in read_text(path).lower()


@pytest.mark.parametrize("suffix", SUFFIXES[:-1])
def test_names_and_operators_stay_text(suffix, tmp_path):
    make_fit("single").export_tables(path := tmp_path / f"tables.{suffix}")
    assert {*NAMES, "f =~"} <= {row[0] for row in read_rows(path)}


def test_latex_escapes_names(tmp_path):
    make_fit("single").export_tables(path := tmp_path / "tables.tex")
    escaped = r"\textbackslash{}input\{x\} 5\% \$\_\#\textasciicircum{}\ensuremath{\sim}"
    assert {escaped, "{[}1{]} a-{}-b"} <= {row[0] for row in read_rows(path)}
    assert r"\input" not in path.read_text("utf-8")


def test_excel_holds_unrounded_numbers(tmp_path):
    make_fit("single").export_tables(path := tmp_path / "tables.xlsx", decimals=3)
    cells = [row[1] for row in openpyxl.load_workbook(path)["1 Latent variables"]["A4:B7"]]
    np.testing.assert_allclose(
        [x.value for x in cells], make_fit("single").parameters().estimate[:4]
    )
    assert cells[0].number_format == "0.000"


def test_each_level_has_its_own_table_of_fit_indices(tmp_path):
    make_fit("two-level").export_tables(path := tmp_path / "tables.md")
    for level in ("within", "between"):
        (part,) = (x for x in read_text(path).split("## ") if f"Fit indices {level}" in x)
        assert part.splitlines()[0].endswith(rf"Fit \[{level}\]")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_unconverged_fit_says_so_in_every_table(suffix, tmp_path):
    source, path = make_fit("mixed"), tmp_path / f"tables.{suffix}"
    diagnostics = replace(source.diagnostics, rhat=1.5)
    fit = prf.MixedFit(source.model, source.settings, source.draws, source._stats, diagnostics)
    with pytest.warns(prf.ConvergenceWarning):
        fit.export_tables(path)
    head, *tables = re.split(r"Table \d|\\caption", read_text(path))
    assert "NOT CONVERGED" in head
    assert len(tables) > 2 and all("has not converged" in table for table in tables)


def test_invalid_arguments_leave_an_existing_file_unchanged(tmp_path, monkeypatch):
    fit, path = make_fit("single"), tmp_path / "tables.docx"
    path.write_text("draft")
    with pytest.raises(ValueError, match=r"\.docx, \.xlsx"):
        fit.export_tables(tmp_path / "tables.pdf")
    with pytest.raises(ValueError, match="decimals"):
        fit.export_tables(path, decimals=-1)
    with pytest.raises(FileNotFoundError, match="no directory"):
        fit.export_tables(tmp_path / "absent" / "tables.md")
    monkeypatch.delitem(sys.modules, "pyrelfac.reporting.export.word", raising=False)
    monkeypatch.setitem(sys.modules, "docx", None)
    with pytest.raises(ModuleNotFoundError, match=r"pyrelfac\[office\]"):
        fit.export_tables(path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["draft"]
