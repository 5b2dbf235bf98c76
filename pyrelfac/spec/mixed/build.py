"""Build the validated specification of a mixed model from its text and long-format data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.common.arguments import is_auto
from pyrelfac.common.arrays import Array, Index
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value, warn_about_data
from pyrelfac.data.foreign_rows import validate_no_summary_rows
from pyrelfac.data.frame import convert_to_frame, validate_columns
from pyrelfac.data.missing import get_exempt_names, get_shared_codes, read_columns
from pyrelfac.data.rows import select_usable_rows, warn_about_dropped_rows
from pyrelfac.families.base import Family
from pyrelfac.spec.base import drop_reliabilities
from pyrelfac.spec.design import find_untyped_columns
from pyrelfac.spec.mixed.cells import (
    aggregate_cells,
    get_row_cells,
    rank_distinct_rows,
    triangularize_strata,
)
from pyrelfac.spec.mixed.columns import make_empty_design, remove_intercept
from pyrelfac.spec.mixed.outcome import (
    describe_anticipations,
    read_outcome,
    select_family,
    validate_family_name,
)
from pyrelfac.spec.mixed.parameters import list_parameters
from pyrelfac.spec.mixed.terms import FormulaReader
from pyrelfac.spec.mixed.types import DesignMatrix, Grouping, MixedSpec, Outcome
from pyrelfac.spec.prior_table import MIXED_DEFAULT_PRIORS, assign_priors, read_priors
from pyrelfac.syntax import parse_model
from pyrelfac.syntax.tree import Formula, ParsedModel

# The recorded density grows with the cube of MAX_EFFECTS, and linearly with MAX_CELLS.
MAX_EFFECTS = 12
MAX_CELLS = 10_000
# A mean squared residual below this, in units of the outcome's variance, is an exact fit.
_EXACT_FIT_TOLERANCE = 1e-18


def build_mixed_spec(
    text: str | ParsedModel,
    data: Any,
    *,
    missing: Any = "check",
    family: str = "auto",
    priors: Mapping[str, Any] | None = None,
    legacy: bool = False,
) -> MixedSpec:
    """Validate a mixed model against its data. The arguments are those of `pyrelfac.Model`.

    With `legacy`, the data are coded as in release 0.2.1 and later checks are skipped.
    """
    validate_family_name(family)
    model = text if isinstance(text, ParsedModel) else parse_model(text)
    frame, given_priors = convert_to_frame(data), read_priors(priors)
    assert model.outcome is not None
    y, formulas = model.outcome.lhs, [model.outcome, *model.reliabilities]
    validate_formulas(formulas)
    predictors = list(dict.fromkeys(name for formula in formulas for name in formula.names))
    group_names = list(
        dict.fromkeys(x for formula in formulas for group in formula.groups for x in group.columns)
    )
    validate_columns(frame, [y, *predictors])
    columns, codes = read_columns(
        convert_dates_to_strings(frame, group_names),
        [y, *predictors],
        missing,
        covariates=find_untyped_columns(model),
        validate=not legacy,
        legacy=legacy,
    )
    if not legacy and y not in get_exempt_names(missing, codes):
        # A row without a group is dropped below, so it can't be mistaken for a person.
        has_no_group = np.any([columns[name].is_missing for name in group_names], axis=0)
        grouped = replace(columns[y], codes=np.where(has_no_group, -1, columns[y].codes))
        validate_no_summary_rows([grouped])
    keep_mask, preprocessing = select_usable_rows(columns, [y], predictors)
    columns = {name: column.select_rows(keep_mask) for name, column in columns.items()}
    used_rows = frame.iloc[np.flatnonzero(keep_mask)].copy()

    reader = FormulaReader(columns, used_rows, formulas, legacy)
    mean, distribution = (
        reader.read_terms(model.outcome),
        select_family(model.outcome, family, columns[y]),
    )
    outcome = read_outcome(model.outcome, columns, distribution, centered=bool(mean.constant.any()))
    _validate_family_terms(formulas, distribution)
    rel = make_empty_design(len(used_rows))
    if distribution.has_scale:
        rel = reader.read_terms(formulas[1] if model.reliabilities else Formula(y))
    if distribution.has_thresholds:
        mean, rel = remove_intercept(mean), remove_intercept(rel)
    groupings = reader.read_groupings()
    for grouping in groupings:
        _validate_grouping(grouping, outcome, mean)
    rounding = _compute_rounding_variances(outcome, groupings)
    spec = MixedSpec(
        parsed=model,
        outcome=outcome,
        mean=mean,
        rel=rel,
        groupings=groupings,
        person=_find_person_grouping(groupings),
        parameters=(),
        smooths=tuple(reader.read_smooths(mean, rel)),
        rounding=rounding,
        data=used_rows,
        options={
            "missing": codes,
            "family": outcome.family.name,
            "priors": {key: prior.to_dict() for key, prior in given_priors.items()},
        }
        | ({"legacy": True} if legacy else {}),
        preprocessing=replace(
            preprocessing,
            missing_codes={name: codes[name] for name in columns if codes[name]},
            shared_missing_codes=get_shared_codes(missing),
            reference_levels=reader.references,
        ),
    )
    table = assign_priors(list(list_parameters(spec)), given_priors, {}, MIXED_DEFAULT_PRIORS)
    _validate_cell_counts(spec)
    warn_about_dropped_rows(spec.preprocessing)
    if anticipations := describe_anticipations(outcome, used_rows.index):
        warn_about_data(anticipations)
    return replace(spec, parameters=table)


def validate_no_factor_options(ordered: Any, censored: Any, reverse: Any, std_lv: Any) -> None:
    """Validate that the factor-model options of `pyrelfac.Model` have their default values."""
    family_hint = "Choose its outcome's distribution with family=, such as 'cumulative'."
    for name, is_default, hint in (
        ("ordered", is_auto(ordered), family_hint),
        ("censored", is_auto(censored), family_hint),
        ("reverse", is_auto(reverse), "Recode the outcome in the data."),
        ("std_lv", std_lv is True, "Its parameters() have the column std_all."),
    ):
        if not is_default:
            raise ValueError(
                f"{name}= is for factor models, and a text with no =~ line is a mixed model. {hint}"
            )


def build_constant_mixed_spec(spec: MixedSpec) -> MixedSpec:
    """Build the model without its rel() line, on the same rows, people and priors."""
    row_count = len(spec.data)
    rel = DesignMatrix(("1",), spec.rel.values[:, :1], np.eye(1), np.ones(1))
    kept_indices = [
        g for g, grouping in enumerate(spec.groupings) if grouping.mean or g == spec.person
    ]
    groupings = tuple(
        replace(spec.groupings[g], rel=make_empty_design(row_count)) for g in kept_indices
    )
    constant = replace(
        spec,
        parsed=drop_reliabilities(spec.parsed),
        rel=rel if spec.rel else spec.rel,
        groupings=groupings,
        person=kept_indices.index(spec.person),
        rounding=np.zeros(row_count),
        smooths=tuple(smooth for smooth in spec.smooths if not smooth.is_rel),
    )
    priors = {p.name: p.prior for p in spec.parameters}
    table = tuple(replace(p, prior=priors[p.name]) for p in list_parameters(constant))
    return replace(constant, parameters=table)


def _validate_family_terms(formulas: Sequence[Formula], family: Family) -> None:
    outcome, *rel = formulas
    if rel and not family.has_scale:
        hint = ", or pass family='negbinomial'" if family.support == "count" else ""
        raise rel[0].position.make_error(
            f"{outcome.lhs} is a {family.title} outcome, which has no error variance to model.",
            f"Remove the rel() line{hint}.",
        )
    if family.has_thresholds and not outcome.intercept:
        raise outcome.position.make_error(
            "A cumulative outcome's thresholds are its intercepts, which can't be removed.",
            "Leave out the 0 or -1.",
        )


def validate_formulas(formulas: Sequence[Formula]) -> None:
    outcome, *rel = formulas
    for offset in (offset for formula in rel for offset in formula.offsets):
        raise offset.position.make_error(
            "A rel() line takes no offset().", "Use the column as a predictor."
        )
    if not any(formula.groups for formula in formulas):
        raise outcome.position.make_error(
            "This model has neither a factor nor a group term, so it has no person-level scores.",
            "Name the column of people, as in y ~ 1 + (1 | id), or define a factor with =~.",
        )
    if not (outcome.intercept or outcome.linear_terms):
        raise outcome.position.make_error(
            "Group effects vary around zero, so this formula says that the mean is zero.",
            "Leave out the 0 or -1.",
        )
    if rel and outcome.lhs in rel[0].names:
        raise (
            rel[0]
            .names[outcome.lhs]
            .make_error(f"{outcome.lhs} can't predict its own error.", "Remove it from the right.")
        )


def convert_dates_to_strings(frame: pd.DataFrame, group_names: Sequence[str]) -> pd.DataFrame:
    """Convert date-valued grouping columns to strings, since `read_column` rejects dates."""
    frame = frame.copy(deep=False)
    for name in (name for name in group_names if frame[name].dtype.kind in "mM"):
        frame[name] = frame[name].astype(str).where(frame[name].notna())
    return frame


def _validate_grouping(grouping: Grouping, outcome: Outcome, mean: DesignMatrix) -> None:
    name, row_count, level_count = (
        format_value(grouping.column),
        len(grouping.codes),
        len(grouping.labels),
    )
    if len(grouping.names) > MAX_EFFECTS:
        raise DataError(
            f"Each level of {name} has {len(grouping.names)} effects, above the limit of "
            f"{MAX_EFFECTS}. Let fewer terms vary."
        )
    # One count of several trials or events does identify its level's effect.
    is_count = outcome.family.is_linear and outcome.raw.max() > 1
    if row_count == level_count and not (is_count and len(grouping.names) == 1):
        raise DataError(
            f"Grouping column {name} has {level_count:,} levels for {row_count:,} rows, so its "
            "random effects are not identifiable. Pass long data, with a row for each trial: see "
            "pandas.melt."
        )
    if not outcome.family.is_continuous:
        return
    y = _standardize_outcome(outcome)
    row_counts, rank, residual = _fit_level_regressions(grouping, y, mean.values)
    if np.all(row_counts <= _fit_level_regressions(grouping, y)[1]):
        raise DataError(
            f"No level of {name} has more rows than effects ({len(grouping.mean)}), so the effects "
            "are not identifiable. Use each trial's row, not means, or let fewer terms vary."
        )
    if (
        grouping.mean
        and np.any(row_counts > rank)
        and residual.sum() < _EXACT_FIT_TOLERANCE * row_count
    ):
        raise DataError(
            f"{format_value(outcome.name)} has no error: within each level of {name} it is "
            "constant, or follows exactly from the covariates. Use the column that "
            "holds each trial's value."
        )


def _standardize_outcome(outcome: Outcome) -> Array:
    """Return a continuous outcome on the standardized scale of its location, less any offset."""
    values = outcome.values
    if not outcome.family.is_conjugate:
        values = np.log(values) if outcome.family.is_log else values
        values = (values - outcome.center) / outcome.scale
    return values if outcome.offset is None else values - outcome.offset


def _fit_level_regressions(
    grouping: Grouping, y: Array, *covariates: Array
) -> tuple[Index, Index, Array]:
    """Return the row count, rank and residual sum of squares of a regression per level."""
    matrix = np.column_stack([np.ones(len(y)), grouping.mean.values, *covariates, y])
    level_indices, _, residual = triangularize_strata(grouping.codes, matrix)
    return np.bincount(grouping.codes), np.bincount(level_indices), residual


def _compute_rounding_variances(outcome: Outcome, groupings: Sequence[Grouping]) -> Array:
    """Compute each row's rounding variance, which is 0 unless its level's responses fit exactly.

    An exact fit has an unbounded likelihood as the error SD approaches 0. Its responses are known
    only to the outcome's smallest increment, so that rounding variance is added.
    """
    is_exact = np.zeros(len(outcome.values), dtype=bool)
    for grouping in (g for g in groupings if g.rel and outcome.family.is_continuous):
        row_counts, rank, residual = _fit_level_regressions(grouping, _standardize_outcome(outcome))
        has_no_error = (row_counts > rank) & (residual < _EXACT_FIT_TOLERANCE * row_counts)
        if has_no_error.any() and not outcome.family.is_conjugate:
            raise DataError(
                f"{format_value(outcome.name)} has no error for these levels of "
                f"{format_value(grouping.column)}, so rel() would give them a scale of 0: "
                f"{format_list(map(format_value, grouping.labels[has_no_error]))}. Remove their "
                "rows, or pass family='gaussian' or 'cumulative'."
            )
        is_exact |= has_no_error[grouping.codes]
    if not is_exact.any():
        return np.zeros(len(is_exact))
    steps = np.diff(np.unique(outcome.values))
    return is_exact * steps[steps > np.sqrt(_EXACT_FIT_TOLERANCE)].min() ** 2 / 12


def is_nested(inner: Grouping, outer: Grouping) -> bool:
    """Return whether each level of `inner` lies within one of the fewer levels of `outer`."""
    pairs = rank_distinct_rows([outer.codes, inner.codes]).max() + 1
    return len(outer.labels) < len(inner.labels) == pairs


def _find_person_grouping(groupings: Sequence[Grouping]) -> int:
    """Return the index of the first grouping in which no other grouping is nested."""
    return next(g for g, x in enumerate(groupings) if not any(is_nested(y, x) for y in groupings))


def find_largest_grouping(spec: MixedSpec) -> int:
    """Return the index of the grouping with the most levels, which is the sampler's plate."""
    return int(np.argmax([len(grouping.labels) for grouping in spec.groupings]))


def _validate_cell_counts(spec: MixedSpec) -> None:
    for g in {spec.person, find_largest_grouping(spec)}:
        grouping = spec.groupings[g]
        if np.bincount(grouping.codes).max() <= MAX_CELLS:
            continue
        cells = aggregate_cells(get_row_cells(spec), spec.outcome.family)
        if (cell_count := np.bincount(cells.groups[:, g]).max()) > MAX_CELLS:
            raise DataError(
                f"A level of {format_value(grouping.column)} has {cell_count:,} rows that differ "
                f"in their covariates or groups, above the limit of {MAX_CELLS:,}. Round the "
                "covariates, or use a sample of the rows."
            )
