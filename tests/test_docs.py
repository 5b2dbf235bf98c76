"""The README, the manual and the examples run as a reader would run them."""

import re
import runpy
from functools import cache
from itertools import zip_longest
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import pyrelfac as prf

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
START_PAGES = [ROOT / "README.md", ROOT / "docs" / "index.md"]
NOTEBOOKS = sorted((ROOT / "examples").glob("*.ipynb"))


def text_of(path):
    return path.read_text(encoding="utf-8")


def each(name, paths):
    return pytest.mark.parametrize(name, list(paths), ids=lambda path: path.name)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_page(page, tmp_path):
    """pytest's settings make a warning about convergence or data a failure."""
    text, lines = text_of(page), []
    for block in BLOCK.finditer(text):
        # Blank lines in place of the prose give a traceback the page's own line numbers.
        lines += [""] * (text.count("\n", 0, block.start(1)) - len(lines))
        lines += block[1].splitlines()
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text("\n".join(lines), encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


@each("page", (page for page in PAGES if page not in START_PAGES and BLOCK.search(text_of(page))))
def test_page_runs_from_top_to_bottom(page, tmp_path):
    run_page(page, tmp_path)


def test_quickstart_readme_and_index_run_the_same_fit(tmp_path, monkeypatch):
    """The pages reuse the quickstart's fit and LOO comparison, which take a CPU minute."""
    monkeypatch.setattr(prf.Fit, "loo_compare", cache(prf.Fit.loo_compare))
    result = runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    assert f'prf.fit("{result["fit"].model.spec.text}", data' in text_of(ROOT / "README.md")
    assert (tmp_path / "omega.png").read_bytes().startswith(b"\x89PNG")

    def get_quickstart_fit(text, data, **options):
        assert prf.parse(text).equals(prf.parse(result["fit"].model.spec.text))
        assert data.equals(result["data"])
        assert options == {"random_seed": result["fit"].settings.random_seed}
        return result["fit"]

    monkeypatch.setattr(prf, "fit", get_quickstart_fit)
    for page in START_PAGES:
        run_page(page, tmp_path)


def get_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def get_stream_text(cells):
    return "".join(output.get("text", "") for cell in cells for output in cell.outputs)


@each("path", NOTEBOOKS)
def test_notebook_runs(path):
    """As on the pages, a warning about convergence or data is a failure."""
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600).execute()
    printed = get_stream_text(get_code_cells(notebook))
    assert re.findall(r"(?:Convergence|Data)Warning.*", printed) == []


@each("path", NOTEBOOKS)
def test_notebook_stores_the_outputs_of_one_clean_run(path):
    """The site shows the stored outputs. docs/teaching.md has the command that updates them."""
    cells = get_code_cells(nbformat.read(path, as_version=4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    output_types = {output.output_type for cell in cells for output in cell.outputs}
    assert "execute_result" in output_types
    assert "error" not in output_types
    # A progress bar, a warning's source path, the first fit's notice, or a failed check.
    forbidden_pattern = r"\r|\.py:\d+|is compiling|(?:Convergence|Data)Warning"
    assert re.findall(forbidden_pattern, get_stream_text(cells)) == []
    assert path.stat().st_size < 500_000


@each("path", NOTEBOOKS)
def test_notebook_explains_each_stored_warning(path):
    cells = nbformat.read(path, as_version=4).cells
    for cell, next_cell in zip_longest(cells, cells[1:]):
        if any(output.get("name") == "stderr" for output in cell.get("outputs", [])):
            assert next_cell is not None, cell.source
            assert next_cell.cell_type == "markdown", cell.source
            assert "warning" in next_cell.source, cell.source
