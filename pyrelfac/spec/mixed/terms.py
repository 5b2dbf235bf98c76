"""Read a mixed model's formulas into design matrices, smooths and groupings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pyrelfac.common.arrays import Index
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_value
from pyrelfac.data.columns import Column
from pyrelfac.spec.design import Design
from pyrelfac.spec.mixed.columns import (
    build_design_matrix,
    combine_grouping_levels,
    make_empty_design,
    read_grouping_levels,
    uncenter_design,
)
from pyrelfac.spec.mixed.types import DesignMatrix, Grouping, Smooth
from pyrelfac.syntax.limits import MAX_BASIS_SIZE
from pyrelfac.syntax.tree import Formula, GroupTerm

# The HSGP basis is 0 at its boundary, so the data end this many SDs inside it.
_BOUNDARY_MARGIN = 3.0
# Basis functions per SD of the boundary. These resolve length scales from about 0.4 SD.
_BASIS_DENSITY = 4.2


def build_part(
    part: Formula | GroupTerm, columns: Mapping[str, Column], legacy: bool
) -> tuple[DesignMatrix, Design]:
    """Build the design of a formula's fixed terms, or of a group term."""
    if isinstance(part, Formula):
        return build_design_matrix(part.linear_terms, part.intercept, columns, legacy=legacy)
    terms, design = build_design_matrix(
        part.terms, part.intercept, columns, brief=True, legacy=legacy
    )
    return terms if part.is_correlated else uncenter_design(terms), design


class FormulaReader:
    """Reads the parts of the outcome's formula and of rel(), and records their reference levels."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        used_rows: pd.DataFrame,
        formulas: Sequence[Formula],
        legacy: bool,
    ) -> None:
        self._columns, self._used_rows, self._formulas = columns, used_rows, formulas
        self._legacy = legacy
        self.references: dict[str, str] = {}

    def read_terms(self, part: Formula | GroupTerm) -> DesignMatrix:
        terms, design = build_part(part, self._columns, self._legacy)
        if part.intercept:
            self.references |= {name: levels[0] for name, levels in design.levels.items()}
        return terms

    def read_groupings(self) -> tuple[Grouping, ...]:
        groups = {g.group: g.columns for formula in self._formulas for g in formula.groups}
        return tuple(map(self._read_grouping, groups, groups.values(), strict=True))

    def _read_grouping(self, name: str, column_names: Sequence[str]) -> Grouping:
        labels, codes = combine_grouping_levels(
            [read_grouping_levels(self._columns[x], self._used_rows[x]) for x in column_names], name
        )
        parts, uncorrelated = [make_empty_design(len(codes))] * 2, tuple[str, ...]()
        for i, formula in enumerate(self._formulas):
            for group in (group for group in formula.groups if group.group == name):
                terms, prefix = self.read_terms(group), f"rel({formula.lhs}) ~ " if i else ""
                _validate_within_level_variation(group, terms, codes)
                parts[i] = replace(terms, names=tuple(f"{prefix}{x}|{name}" for x in terms.names))
                uncorrelated += () if group.is_correlated else parts[i].names
        return Grouping(name, labels, codes, parts[1], parts[0], uncorrelated)

    def read_smooths(self, mean: DesignMatrix, rel: DesignMatrix) -> Iterator[Smooth]:
        for formula, design in zip(self._formulas, (mean, rel), strict=False):
            for gp in formula.gps:
                column = design.names.index(gp.name) if gp.name in design.names else None
                if column is None or len(np.unique(design.values[:, column])) < 3:
                    raise DataError(
                        gp.position.format_error(
                            "gp() requires a numeric column with at least 3 distinct values.",
                            f"Write {gp.name} instead of gp({gp.name}).",
                        )
                    )
                if not design.constant.any():
                    raise gp.position.make_error(
                        "gp() requires a formula with an intercept.", "Leave out the 0 or -1."
                    )
                boundary = float(np.abs(design.values[:, column]).max()) + _BOUNDARY_MARGIN
                m = gp.m or min(math.ceil(_BASIS_DENSITY * boundary), MAX_BASIS_SIZE)
                lhs = f"rel({formula.lhs})" if design is rel else formula.lhs
                yield Smooth(f"{lhs} ~ gp({gp.name})", gp.name, design is rel, column, m, boundary)


def _validate_within_level_variation(group: GroupTerm, terms: DesignMatrix, codes: Index) -> None:
    first_rows = np.unique(codes, return_index=True)[1][codes]
    is_constant = np.all(terms.values == terms.values[first_rows], axis=0)
    if group.intercept and is_constant[1:].any():
        name = terms.names[1 + is_constant[1:].argmax()]
        raise DataError(
            group.position.format_error(
                f"{name} never varies within a level of {format_value(group.group)}, so its "
                "random slope is not identifiable.",
                "Move it out of the parentheses.",
            )
        )
