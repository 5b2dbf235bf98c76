"""The fitted rows with one covariate set to another value."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.data.columns import Column, read_column
from pyrelfac.data.missing import read_columns
from pyrelfac.spec.mixed.build import convert_dates_to_strings
from pyrelfac.spec.mixed.cells import Cells, get_row_cells
from pyrelfac.spec.mixed.outcome import read_offset
from pyrelfac.spec.mixed.terms import build_part
from pyrelfac.spec.mixed.types import MixedSpec
from pyrelfac.syntax.expressions import find_names
from pyrelfac.syntax.tree import Formula, GroupTerm


def get_covariate_names(spec: MixedSpec) -> list[str]:
    """Return the columns that the terms of the outcome's formula and of rel() read."""
    formulas = [spec.formula, *spec.parsed.reliabilities]
    terms = [
        x for f in formulas for x in (*f.linear_terms, *(t for g in f.groups for t in g.terms))
    ]
    return list(dict.fromkeys(name for term in terms for name in term.names))


def read_fitted_columns(spec: MixedSpec, names: list[str]) -> dict[str, Column]:
    """Read columns of the fitted rows as the model did."""
    missing = {name: codes for name, codes in spec.options["missing"].items() if name in names}
    legacy = spec.options.get("legacy", False)
    return read_columns(
        convert_dates_to_strings(spec.data, names), names, missing, validate=False, legacy=legacy
    )[0]


def set_covariate(spec: MixedSpec, name: str, value: Any) -> Cells:
    """Return `get_row_cells` as it would be with `value` in every row of the column `name`."""
    offset_names = [node.name for call in spec.formula.offsets for node in find_names(call)]
    fitted = read_fitted_columns(spec, [*get_covariate_names(spec), *offset_names])
    columns = fitted | {name: read_column(pd.Series(value, spec.data.index), name)}
    rows, indices = get_row_cells(spec), {g.column: k for k, g in enumerate(spec.groupings)}

    def encode(part: Formula | GroupTerm) -> np.ndarray:
        matrix, design = build_part(part, fitted, spec.options.get("legacy", False))
        standardized = design.encode(columns, range(len(design.covariates)), len(spec.data))
        raw = standardized * [c.scale for c in design.covariates]
        raw += [c.center for c in design.covariates]
        if len(matrix) > raw.shape[1]:
            raw = np.column_stack([1 - raw @ matrix.constant[1:], raw])
        return raw @ matrix.to_raw

    mean, rel = list(rows.mean), list(rows.rel)
    for formula, parts in zip(
        [spec.formula, *spec.parsed.reliabilities], (mean, rel), strict=False
    ):
        # A removed intercept stays zero.
        parts[-1] = encode(formula) * parts[-1].any(axis=0)
        for group in formula.groups:
            parts[indices[group.group]] = encode(group)
    offset = read_offset(spec.formula, columns)
    return replace(
        rows,
        mean=mean,
        rel=rel,
        offset=rows.offset if offset is None else offset / spec.outcome.scale,
    )
