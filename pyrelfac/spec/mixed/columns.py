"""Read a mixed model's grouping levels and terms from the data's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.data.columns import (
    Column,
    encode_levels,
    get_levels,
    validate_level_spelling,
    validate_variation,
)
from pyrelfac.spec.design import Design, build_design
from pyrelfac.spec.mixed.cells import rank_distinct_rows
from pyrelfac.spec.mixed.types import DesignMatrix
from pyrelfac.syntax.tree import Term


def read_grouping_levels(column: Column, series: pd.Series) -> tuple[pd.Index, NDArray[np.int64]]:
    """Return a grouping column's sorted levels, as stored, and each row's level index."""
    validate_variation(column.to_identifiers())
    validate_level_spelling(column)
    plain = replace(column.to_identifiers(), storage="plain")
    codes = encode_levels(plain, get_levels(plain))
    first_rows = np.unique(codes, return_index=True)[1]
    return pd.Index(series.iloc[first_rows].tolist(), tupleize_cols=False, name=column.name), codes


def combine_grouping_levels(
    parts: Sequence[tuple[pd.Index, NDArray[np.int64]]], name: str
) -> tuple[pd.Index, NDArray[np.int64]]:
    """Return the levels of ``a:b``, labeled like ``"3:pre"``, from those of its columns."""
    if len(parts) == 1:
        return parts[0]
    codes = rank_distinct_rows([own for _, own in parts])
    first_rows = np.unique(codes, return_index=True)[1]
    values = zip(*(labels[own[first_rows]] for labels, own in parts), strict=True)
    return pd.Index([":".join(map(str, level)) for level in values], name=name), codes


def uncenter_design(design: DesignMatrix) -> DesignMatrix:
    """Scale the raw columns without centering them, which would correlate their effects."""
    raw = design.values @ np.linalg.inv(design.to_raw)
    raw[np.abs(raw) < 1e-12 * np.abs(raw).max(axis=0)] = 0.0
    root_mean_square = np.sqrt(np.mean(raw * raw, axis=0))
    return replace(design, values=raw / root_mean_square, to_raw=np.diag(1 / root_mean_square))


def remove_intercept(design: DesignMatrix) -> DesignMatrix:
    """Set the intercept's column to zero. `to_raw` still gives the effect of centering."""
    return replace(design, values=design.values * (np.arange(len(design)) > 0))


def make_empty_design(row_count: int) -> DesignMatrix:
    """Create a design matrix with `row_count` rows and no columns."""
    return DesignMatrix((), np.empty((row_count, 0)), np.empty((0, 0)), np.empty(0))


def build_design_matrix(
    terms: Sequence[Term],
    intercept: bool,
    columns: Mapping[str, Column],
    *,
    brief: bool = False,
    legacy: bool = False,
) -> tuple[DesignMatrix, Design]:
    """Build the design matrix of `terms`. With `brief`, one-column terms omit the level name.

    If the terms span an intercept, covariates are centered, so that the priors and the posterior
    geometry don't depend on a covariate's origin.
    """
    row_count = len(next(iter(columns.values())).codes)
    design, matrix = build_design([terms], columns, row_count, legacy=legacy)
    source_terms = list(design.members[0].values())
    names = [covariate.name for covariate in design.covariates]
    if brief:
        names = [
            ":".join(v.name or str(v) for v in term.variables)
            if source_terms.count(term) == 1
            else name
            for name, term in zip(names, source_terms, strict=True)
        ]
    center = np.array([covariate.center for covariate in design.covariates])
    scale = np.array([covariate.scale for covariate in design.covariates])
    fully_coded_term = None if intercept else _find_fully_coded_term(terms, design)
    if not intercept and fully_coded_term is None:
        root_mean_square = np.hypot(center, scale * matrix.std(axis=0))
        values = (center + scale * matrix) / root_mean_square
        return DesignMatrix(
            tuple(names), values, np.diag(1 / root_mean_square), np.zeros(len(names))
        ), design

    # The first column is 1 minus the fully coded term's dummies: an intercept if there are none.
    dummy_indices = [c for c, term in enumerate(source_terms) if term == fully_coded_term]
    matrix[:, dummy_indices] = np.round(matrix[:, dummy_indices] + center[dummy_indices])
    center[dummy_indices] = 0.0
    first_name = "1"
    if fully_coded_term is not None:
        first_name = f"{fully_coded_term.names[0]}[{design.levels[fully_coded_term.names[0]][0]}]"
        names = [
            design.covariates[c].name if c in dummy_indices else x for c, x in enumerate(names)
        ]
    constant = np.r_[1.0, np.isin(np.arange(len(names)), dummy_indices)]
    to_raw = np.diag(np.r_[1.0, 1 / scale]) - np.outer(constant, np.r_[0.0, center / scale])
    values = np.column_stack([1 - matrix[:, dummy_indices].sum(axis=1), matrix])
    return DesignMatrix((first_name, *names), values, to_raw, constant), design


def _find_fully_coded_term(terms: Sequence[Term], design: Design) -> Term | None:
    """Return the first categorical term, which gets a column per level if no intercept (as R)."""
    categorical = [term for term in terms if set(term.names) <= set(design.levels)]
    main_effect = next((term for term in categorical if len(term.variables) == 1), None)
    if categorical and main_effect is None:
        raise categorical[0].position.make_error(
            "Without an intercept, an interaction of categorical columns requires a main effect.",
            "Write a*b, or create one column that identifies each combination.",
        )
    return main_effect
