"""Select the format of an exported file by its suffix."""

import os
from collections.abc import Callable
from importlib import import_module
from numbers import Integral
from pathlib import Path

from pyrelfac.common.messages import format_list
from pyrelfac.reporting.export.document import build_document
from pyrelfac.reporting.report import Report

# By suffix, the module with the format's `render_document`.
_MODULES = {".docx": "word", ".xlsx": "excel", ".tex": "latex", ".html": "html", ".md": "markdown"}
_MAX_DECIMAL_COUNT = 10


def render_report(
    build_report: Callable[[], Report],
    path: str | os.PathLike[str],
    decimals: int,
    prob: float | None = None,
) -> bytes:
    """Return the content of the file `path`. `build_report` is slow, so it is called last."""
    if (name := _MODULES.get(Path(path).suffix.lower())) is None:
        raise ValueError(
            f"export_tables() needs a path that ends in one of {format_list(_MODULES)}, not "
            f"{str(path)!r}. For one table as CSV, use write_csv()."
        )
    is_integer = isinstance(decimals, Integral) and not isinstance(decimals, bool)
    if not is_integer or not 0 <= decimals <= _MAX_DECIMAL_COUNT:
        raise ValueError(
            f"decimals must be an integer from 0 to {_MAX_DECIMAL_COUNT}, not {decimals!r}."
        )
    try:
        module = import_module(f"{__package__}.{name}")
    except ModuleNotFoundError as error:
        error.add_note(f'To write {Path(path).suffix} files, install "pyrelfac[office]".')
        raise
    return module.render_document(build_document(build_report(), int(decimals), prob))
