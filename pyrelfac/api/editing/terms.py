"""Read the argument of `Model.add_terms` and `Model.drop_terms`."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pyrelfac.common.errors import ModelSyntaxError
from pyrelfac.syntax.statements import Statement, read_sections
from pyrelfac.syntax.tree import RowBlock

# A statement, with the header of the one group or level that it applies to.
type Edit = tuple[RowBlock | None, Statement]


def read_edits(terms: Any) -> list[Edit]:
    """Parse model text, rows of `Fit.suggest_modifications`, or a list of either."""
    if not (edits := list(_iterate_edits(terms))):
        raise ModelSyntaxError("terms is empty. Pass a line of model text, such as 'x1 ~~ x2'.")
    return edits


def _iterate_edits(terms: Any) -> Iterator[Edit]:
    if isinstance(terms, str):
        yield from ((header, x) for header, own in read_sections(terms) for x in own)
    elif isinstance(terms, pd.DataFrame):
        yield from _iterate_edits(terms.to_dict("records"))
    elif isinstance(terms, pd.Series | Mapping):
        yield from _iterate_row_edits(dict(terms))
    elif hasattr(terms, "_asdict"):
        yield from _iterate_row_edits(terms._asdict())
    elif isinstance(terms, list | tuple):
        yield from (edit for part in terms for edit in _iterate_edits(part))
    else:
        raise TypeError(
            "terms must be model text, such as 'x1 ~~ x2', or rows of suggest_modifications(), "
            f"not {type(terms).__name__}."
        )


def _iterate_row_edits(row: dict[str, Any]) -> Iterator[Edit]:
    if not all(isinstance(row.get(name), str) for name in ("lhs", "op", "rhs")):
        raise TypeError(
            "A row of terms needs text in lhs, op and rhs, as in "
            "fit.suggest_modifications().iloc[0]."
        )
    header = None
    for kind in ("group", "level"):
        if not pd.isna(name := row.get(kind)) and name != "":
            header = RowBlock(kind, str(name))
    for _, statement in _iterate_edits(f"{row['lhs']} {row['op']} {row['rhs']}"):
        yield header, statement
