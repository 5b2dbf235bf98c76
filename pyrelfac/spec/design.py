"""Build one standardized design matrix from covariate terms, for fitted and new rows."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.data.columns import (
    Column,
    compute_center_and_scale,
    encode_levels,
    get_levels,
    get_numeric_values,
    is_categorical,
    validate_level_spelling,
    validate_variation,
)
from pyrelfac.syntax.expressions import FUNCTIONS, Call, Name, Number
from pyrelfac.syntax.position import Position
from pyrelfac.syntax.tree import Formula, GroupTerm, ParsedModel, Term, Variable

MAX_LEVEL_COUNT = 100
MAX_COLUMN_COUNT = 300


@dataclass(frozen=True)
class Covariate:
    """A design matrix column: (raw - center) / scale. Dummies are centered, with scale 1."""

    name: str
    center: float
    scale: float
    # The data columns from which it is computed.
    columns: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Design:
    """The deduplicated covariates of several formulas. It stores no formulae objects."""

    formulas: tuple[tuple[Term, ...], ...] = ()
    covariates: tuple[Covariate, ...] = ()
    # For each formula, a mapping from covariate index to source term.
    members: tuple[dict[int, Term], ...] = ()
    # The levels of each categorical column. The first is the reference.
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The fitted rows' values (codes for levels), which determine the transforms' knots and means.
    fitted: dict[str, NDArray[Any]] = field(default_factory=dict)
    # Whether the data were coded as in release 0.2.1, which new rows must then follow.
    legacy: bool = False

    def encode(
        self, columns: Mapping[str, Column], indices: Iterable[int], row_count: int
    ) -> NDArray[Any]:
        """Encode `row_count` new rows. Covariates not in `indices` are set to 0, their mean."""
        matrix, remaining = np.zeros((row_count, len(self.covariates))), set(indices)
        names = {name for c in remaining for name in self.covariates[c].columns}
        values = {
            name: _encode_column(columns[name], self.levels)
            for name in self.fitted
            if name in names
        }
        covariate_indices = {covariate.name: c for c, covariate in enumerate(self.covariates)}
        for terms, members in zip(self.formulas, self.members, strict=True):
            if remaining.isdisjoint(members):
                continue
            for name, term, raw in _expand_formula(
                terms, self.levels, self.fitted, values, legacy=self.legacy
            ):
                if (c := covariate_indices[name]) in remaining:
                    _validate_finite(name, raw, term, columns)
                    matrix[:, c] = (raw - self.covariates[c].center) / self.covariates[c].scale
                    remaining.remove(c)
        return matrix


def make_plain_term(names: Iterable[str], position: Position) -> Term:
    """Create the untransformed term of one column, or of the interaction of several."""
    return Term(tuple(Variable(Name(name, position=position)) for name in names))


def build_design(
    formulas: Sequence[Sequence[Term]],
    columns: Mapping[str, Column],
    row_count: int,
    *,
    legacy: bool = False,
) -> tuple[Design, NDArray[np.float64]]:
    """Build the design of `formulas`, and its matrix for `row_count` complete rows.

    Each formula is coded as if it had an intercept, but the matrix has no intercept column.
    """
    variables = [v for terms in formulas for term in terms for v in term.variables]
    levels = _find_levels(variables, columns)
    names = dict.fromkeys(name for variable in variables for name in variable.names)
    fitted = {name: _encode_column(columns[name], levels) for name in names}
    covariates: dict[str, Covariate] = {}
    standardized: dict[str, NDArray[np.float64]] = {}
    members, coded_formulas = [], []
    for terms in formulas:
        coded_terms, expanded = _code_formula(terms, levels, fitted, legacy)
        coded_formulas.append(coded_terms)
        formula_terms = {}
        for name, term, raw in expanded:
            formula_terms[name] = term
            if name not in covariates:
                _validate_finite(name, raw, term, columns)
                center, scale = compute_center_and_scale(raw, name)
                scale = 1.0 if all(column in levels for column in term.names) else scale
                covariates[name] = Covariate(name, center, scale, term.names)
                standardized[name] = (raw - center) / scale
        if collinear := find_dependent_columns(
            {name: standardized[name] for name in formula_terms}
        ):
            raise DataError(
                formula_terms[collinear[-1]].position.format_error(
                    f"The covariates {format_list(map(format_value, collinear))} are collinear: in "
                    "the rows used, one is a linear combination of the others.",
                    "Remove one of them.",
                )
            )
        members.append({list(covariates).index(name): term for name, term in formula_terms.items()})
    design = Design(
        tuple(coded_formulas), tuple(covariates.values()), tuple(members), levels, fitted, legacy
    )
    return design, np.column_stack([np.empty((row_count, 0)), *standardized.values()])


def find_untyped_columns(model: ParsedModel, slope_names: Iterable[str] = ()) -> list[str]:
    """Return the covariates that are not in C(), so that their dtype determines their coding."""
    formulas = [*filter(None, [model.outcome]), *model.scale_formulas.values()]
    parts: list[Formula | GroupTerm] = [*formulas, *(x for f in formulas for x in f.groups)]
    variables = [v for part in parts for term in part.terms for v in term.variables]
    declared = {v.names[0] for v in variables if v.transform == "C"}
    names = [*slope_names, *(name for v in variables for name in v.names)]
    names += [gp.name for formula in formulas for gp in formula.gps]
    return [name for name in dict.fromkeys(names) if name not in declared]


def find_dependent_columns(columns: Mapping[str, NDArray[np.float64]]) -> list[str]:
    """Return the names of non-constant `columns` in an exact linear dependency, or []."""
    if len(columns) < 2:
        return []
    eigenvalues, eigenvectors = np.linalg.eigh(np.corrcoef(list(columns.values())))
    if eigenvalues[0] > 1e-11:
        return []
    return [name for name, w in zip(columns, eigenvectors[:, 0], strict=True) if abs(w) > 1e-4]


def _find_levels(
    variables: list[Variable], columns: Mapping[str, Column]
) -> dict[str, tuple[str, ...]]:
    declared_categorical = {v.names[0] for v in variables if v.transform == "C"}
    levels = {}
    for name in dict.fromkeys(name for variable in variables for name in variable.names):
        column = columns[name]
        has_levels = name in declared_categorical or is_categorical(column)
        validate_variation(column.to_identifiers() if has_levels else column)
        if has_levels:
            validate_level_spelling(column)
            levels[name] = get_levels(column)
    for variable in variables:
        for name in (name for name in variable.names if name in levels):
            _validate_categorical_use(variable, name, levels[name], is_categorical(columns[name]))
    return levels


def _validate_categorical_use(
    variable: Variable, name: str, levels: tuple[str, ...], is_stored_as_categorical: bool
) -> None:
    if variable.transform != "C" and not is_stored_as_categorical:
        message = f"{format_value(name)} is numeric here, but categorical in C({name})."
        hint = f"Write C({name}) throughout, or copy the column for one of the uses."
    elif variable.transform not in (None, "C"):
        level_list = format_list(map(format_value, levels), 4)
        message = (
            f"{variable} requires numbers, but {format_value(name)} has the levels {level_list}."
        )
        hint = f"Write {name} without a transform, to compare its levels."
    elif len(levels) > MAX_LEVEL_COUNT:
        message = (
            f"{format_value(name)} has {len(levels):,} levels, above the limit of "
            f"{MAX_LEVEL_COUNT}."
        )
        hint = f"Make it numeric, merge levels, or write (1 | {name}) for a group effect."
    else:
        return
    raise DataError(variable.position.format_error(message, hint))


def _encode_column(column: Column, levels: Mapping[str, tuple[str, ...]]) -> NDArray[Any]:
    if column.name in levels:
        return encode_levels(column, levels[column.name])
    return get_numeric_values(column, f" If it is categorical, write C({column.name}).")


def _validate_finite(
    name: str, raw: NDArray[np.float64], term: Term, columns: Mapping[str, Column]
) -> None:
    if (rows := np.flatnonzero(~(np.abs(raw) < 1e150))).size:
        used = [columns[column] for column in term.names]
        location = format_list(
            f"{format_value(c.name)} is {c.format_occurrences(c.get_value(rows[0]))}" for c in used
        )
        raise DataError(
            term.position.format_error(
                f"{name} is undefined or infinite where {location}.",
                "Change the transform, or correct the values.",
            )
        )


def _code_formula(
    terms: Sequence[Term],
    levels: Mapping[str, tuple[str, ...]],
    fitted: Mapping[str, NDArray[Any]],
    legacy: bool,
) -> tuple[tuple[Term, ...], list[tuple[str, Term, NDArray[np.float64]]]]:
    """Return terms whose columns span the formula's column space as in R, and those columns."""
    if legacy:
        return tuple(terms), _expand_formula(terms, levels, fitted, legacy=True)
    _validate_column_count(terms, levels)
    margins = _add_categorical_margins(terms, levels)
    rank = sum(_count_columns(term, levels, contrasts=True) for term in margins)
    # formulae omits columns of some interactions that lack their margins, such as a:b:d. Adding
    # the margins leaves the column space unchanged.
    for candidate in (terms, margins):
        if len(expanded := _expand_formula(candidate, levels, fitted)) == rank:
            return tuple(candidate), expanded
    raise terms[0].position.make_error(
        f"These terms span {rank} columns, but their coding has {len(expanded)}.",
        "Compute the interactions as columns of the data.",
    )


def _add_categorical_margins(
    terms: Sequence[Term], levels: Mapping[str, tuple[str, ...]]
) -> list[Term]:
    """Return `terms` and, for each, the terms that omit some of its categorical variables."""
    margins: dict[frozenset[Variable | str], Term] = {}
    for term in terms:
        choices = [(True, False) if v.names[0] in levels else (True,) for v in term.variables]
        for mask in itertools.product(*choices):
            if variables := tuple(itertools.compress(term.variables, mask)):
                # C(a) and a are one variable.
                key = frozenset(v.names[0] if v.names[0] in levels else v for v in variables)
                margins.setdefault(key, Term(variables))
    return list(margins.values())


def _expand_formula(
    terms: Sequence[Term],
    levels: Mapping[str, tuple[str, ...]],
    fitted: Mapping[str, NDArray[Any]],
    new_values: Mapping[str, NDArray[Any]] | None = None,
    *,
    legacy: bool = False,
) -> list[tuple[str, Term, NDArray[np.float64]]]:
    """Return the name, term and unstandardized values of each column of one formula.

    With `new_values`, evaluate the new rows instead, for the terms whose columns are present.
    """
    if not terms:
        return []
    # formulae imports SciPy's splines, so models without covariates skip the import.
    from formulae import design_matrices, model_description
    from formulae.environment import Environment

    aliases = {name: f"v{i}" for i, name in enumerate(fitted)}
    code = {
        v: aliases[v.names[0]] if v.transform == "C" else v.code(aliases)
        for term in terms
        for v in term.variables
    }
    # formulae names a transform without its parentheses, and merges transforms of equal name. So
    # each is passed through an identity function of its own.
    transforms = [] if legacy else [v for v in code if v.transform not in (None, "C")]
    code |= {v: f"t{i}({code[v]})" for i, v in enumerate(transforms)}
    identities = {f"t{i}": np.asarray for i in range(len(transforms))}
    ordered = [
        ":".join(code[v] for v in variables) for variables in _sort_margins_first(terms, levels)
    ]

    def build_frame(values: Mapping[str, NDArray[Any]]) -> pd.DataFrame:
        return pd.DataFrame(
            {
                aliases[name]: pd.Categorical.from_codes(x, range(len(levels[name])), ordered=True)
                if name in levels
                else x
                for name, x in values.items()
            }
        )

    variables_by_code = {model_description("0 + " + c).terms[0].name: v for v, c in code.items()}
    formula, environment = (
        " + ".join(["1", *dict.fromkeys(ordered)]),
        Environment([FUNCTIONS | identities]),
    )
    expanded = []
    with np.errstate(all="ignore"):
        try:
            common = design_matrices(formula, build_frame(fitted), "error", environment).common
        except (ValueError, TypeError, ArithmeticError, np.linalg.LinAlgError) as error:
            raise DataError(
                terms[0].position.format_error(
                    f"These terms can't be computed from the data: {error}",
                    "Check the transforms' arguments.",
                )
            ) from None
        for part in list(common.terms.values())[1:]:
            term = Term(tuple(variables_by_code[component.name] for component in part.components))
            if new_values is not None and not set(term.names) <= set(new_values):
                continue
            block = part.data if new_values is None else part.eval_new_data(build_frame(new_values))
            component_names = [
                _get_component_names(variables_by_code[c.name], c, levels) for c in part.components
            ]
            names = [":".join(combination) for combination in itertools.product(*component_names)]
            block = np.asarray(block, dtype=float).reshape(-1, len(names))
            expanded += [(name, term, block[:, i]) for i, name in enumerate(names)]
    return expanded


def _sort_margins_first(
    terms: Sequence[Term], levels: Mapping[str, tuple[str, ...]]
) -> Iterator[list[Variable]]:
    """Order terms for formulae: margins first, with numeric variables in a consistent order."""
    orders: dict[frozenset[Variable], list[Variable]] = {}
    for term in sorted(terms, key=lambda term: len(term.variables)):
        numeric = [v for v in term.variables if v.names[0] not in levels]
        order = iter(orders.setdefault(frozenset(numeric), numeric))
        yield [next(order) if v in numeric else v for v in term.variables]


def _get_component_names(
    variable: Variable, component: Any, levels: Mapping[str, tuple[str, ...]]
) -> list[str]:
    if component.kind == "categoric":
        name = variable.names[0]
        return [f"{name}[{levels[name][int(i)]}]" for i in component.contrast_matrix.labels]
    name, column_count = variable.name or str(variable), len(component.labels)
    return [name] if column_count == 1 else [f"{name}[{i + 1}]" for i in range(column_count)]


def _count_columns(term: Term, levels: Mapping[str, tuple[str, ...]], *, contrasts: bool) -> int:
    """Count a term's columns, with a dummy for each level or, with `contrasts`, all but one."""
    widths: dict[Variable | str, int] = {}
    for variable in term.variables:
        if (name := variable.names[0]) in levels:
            widths[name] = len(levels[name]) - contrasts
        elif isinstance(call := variable.expression, Call) and call.function in ("poly", "bs"):
            key = "degree" if call.function == "poly" else "df"
            width = call.arguments[1] if call.arguments[1:] else dict(call.options)[key]
            assert isinstance(width, Number)
            widths[variable] = int(width.value)
    return math.prod(widths.values())


def _validate_column_count(terms: Sequence[Term], levels: Mapping[str, tuple[str, ...]]) -> None:
    column_count = 0
    for term in terms:
        column_count += _count_columns(term, levels, contrasts=False)
        if column_count > MAX_COLUMN_COUNT:
            raise DataError(
                term.position.format_error(
                    f"This formula expands to more than {MAX_COLUMN_COUNT} columns.",
                    "Use fewer terms, levels or spline columns, or a group effect such as (1 | "
                    "school).",
                )
            )
