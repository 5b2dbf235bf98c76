"""Choose a mixed model's family, and validate and encode its outcome."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.arrays import Array
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_count, format_list, format_value, suggest_name
from pyrelfac.data.columns import (
    Column,
    compute_center_and_scale,
    encode_levels,
    get_levels,
    get_numeric_values,
    read_column,
    validate_level_spelling,
    validate_variation,
)
from pyrelfac.families.base import Family
from pyrelfac.families.distributions import FAMILIES
from pyrelfac.spec.mixed.types import Outcome
from pyrelfac.syntax.expressions import Name, evaluate, find_names, format_expression, quote
from pyrelfac.syntax.tree import Formula

MAX_CATEGORY_COUNT = 30
# The family of y that each family of log(y) amounts to.
_LOG_FAMILIES = {
    **dict.fromkeys(("auto", "gaussian", "lognormal"), "lognormal"),
    **dict.fromkeys(("student", "log_student"), "log_student"),
}
# The quantile that stands for the fastest genuine responses.
_FAST_QUANTILE = 0.02


def validate_family_name(name: object) -> None:
    """Validate the option ``family=``."""
    if not isinstance(name, str) or name not in ("auto", *FAMILIES):
        raise ValueError(
            f"family= takes {format_list(map(repr, ['auto', *FAMILIES]), 20)}, not {name!r}."
            f"{suggest_name(str(name), FAMILIES)}"
        )


def select_family(formula: Formula, name: str, column: Column | None = None) -> Family:
    """Resolve ``family=name``, given the form of the outcome and any values of it."""
    y = quote(formula.lhs)
    if formula.is_log and name not in _LOG_FAMILIES:
        raise formula.position.make_error(
            f"log({y}) takes family='gaussian' or 'student', not {name!r}.",
            f"Write {y} without log(), or leave out family=.",
        )
    if name != "auto" and (name == "binomial") != bool(formula.trials):
        raise formula.position.make_error(
            f"family='binomial' and trials() require each other, but family is {name!r} and the "
            f"outcome is {formula.left_text}.",
            f"Write {y} | trials(n) for successes out of n, and {y} for any other family.",
        )
    if formula.is_log or formula.trials:
        return FAMILIES[_LOG_FAMILIES[name] if formula.is_log else "binomial"]
    if name == "auto" and column is not None and np.count_nonzero(column.counts) == 2:
        return FAMILIES["bernoulli"]
    if name == "auto":
        return FAMILIES["cumulative" if column and column.storage == "ordered" else "gaussian"]
    return FAMILIES[name]


def read_outcome(
    formula: Formula, columns: Mapping[str, Column], family: Family, *, centered: bool
) -> Outcome:
    """Read the outcome. A formula that spans no intercept requires ``centered=False``."""
    column, offset = columns[formula.lhs], read_offset(formula, columns)
    validate_variation(column)
    if family.support in ("binary", "ordinal"):
        outcome = _read_categories(column, family)
    elif family.is_continuous:
        return _read_continuous(column, family, offset, centered)
    else:
        outcome = _read_counts(formula, columns, family)
    if family.support == "count" and centered:
        # The priors then don't depend on the size of the counts, or on the units of an exposure.
        log_exposure = np.logaddexp.reduce(
            np.zeros(len(column.codes)) if offset is None else offset
        )
        outcome = replace(outcome, center=float(np.log(outcome.values.sum()) - log_exposure))
    elif offset is not None and centered:
        outcome = replace(outcome, center=-float(offset.mean()))
    return replace(outcome, offset=offset)


def read_offset(formula: Formula, columns: Mapping[str, Column]) -> Array | None:
    """Sum the formula's offset() terms, in the units of the family's location."""
    total = None
    for call in formula.offsets:
        used = {node.name: columns[node.name] for node in find_names(call)}
        values = evaluate(call.arguments[0], {k: get_numeric_values(x) for k, x in used.items()})
        _validate_rows(
            next(iter(used.values())),
            ~np.isfinite(values),
            f"{format_expression(call)} must be finite",
            "Remove those rows, or correct the values.",
        )
        total = values if total is None else total + values
    return total


def _validate_rows(column: Column, is_invalid: NDArray[np.bool_], rule: str, hint: str) -> None:
    if is_invalid.any():
        raise DataError(f"{rule}, but {_format_rows(column, is_invalid)}. {hint}")


def _format_rows(column: Column, mask: NDArray[np.bool_]) -> str:
    """Name the masked rows with their values, as in ``'rt' is 0 in row 4, -1 in row 9``."""
    rows = np.flatnonzero(mask)
    pairs = zip(rows[:5], column.index[rows[:5]].tolist(), strict=True)
    listed = [f"{format_value(column.get_value(i))} in row {format_value(x)}" for i, x in pairs]
    suffix = f" ({format_count(len(rows), 'row')} in all)" if len(rows) > len(listed) else ""
    return f"{format_value(column.name)} is {', '.join(listed)}{suffix}"


def _read_categories(column: Column, family: Family) -> Outcome:
    validate_level_spelling(column)
    # An outcome is a value, not an identifier: "1" and "1.0" are equal.
    column = replace(column, verbatim=None)
    name, levels = format_value(column.name), get_levels(column)
    outcome = Outcome(column.name, family, encode_levels(column, levels).astype(float))
    if family.support == "binary":
        if len(levels) != 2:
            raise DataError(
                f"family='bernoulli' requires an outcome with two values, but {name} has "
                f"{format_list(map(format_value, levels), 5)}. Use one row per trial, coded 0 or "
                f"1, or write {quote(column.name)} | trials(n)."
            )
        return replace(outcome, levels=levels, observed=outcome.values)
    if len(levels) > MAX_CATEGORY_COUNT:
        raise DataError(
            f"A cumulative outcome may have {MAX_CATEGORY_COUNT} categories, but {name} has "
            f"{len(levels):,}. Merge categories, or pass family='gaussian'."
        )
    if column.storage == "ordered" and column.get_text_categories():
        observed = column.codes.astype(float) + 1
    else:
        hint = " For ordered labels, use pandas.Categorical(values, categories, ordered=True)."
        observed = get_numeric_values(column, hint)
    scores = observed[np.unique(outcome.values, return_index=True)[1]]
    return replace(outcome, levels=levels, scores=tuple(scores.tolist()), observed=observed)


def _read_whole_numbers(column: Column, minimum: int, rule: str, hint: str) -> Array:
    values = get_numeric_values(column)
    _validate_rows(column, (values < minimum) | (values != np.round(values)), rule, hint)
    return values


def _read_counts(formula: Formula, columns: Mapping[str, Column], family: Family) -> Outcome:
    column = columns[formula.lhs]
    counts = _read_whole_numbers(
        column,
        0,
        f"family={family.name!r} requires whole numbers from 0",
        "Pass counts, not proportions or rates. For a rate, add offset(log(time)).",
    )
    if formula.trials is None:
        return Outcome(column.name, family, counts, observed=counts)
    if isinstance(formula.trials, Name):
        rule, hint = "trials() requires whole numbers from 1", "Remove or correct those rows."
        trials = _read_whole_numbers(columns[formula.trials.name], 1, rule, hint)
    elif formula.trials.value >= 1 and formula.trials.value.is_integer():
        trials = np.full(len(counts), formula.trials.value)
    else:
        raise formula.trials.position.make_error(
            "trials() requires a whole number from 1.", "Write trials(20), or name a column."
        )
    _validate_rows(
        column,
        counts > trials,
        f"Successes can't exceed trials({format_expression(formula.trials)})",
        "trials() takes the total number of trials, not the number of failures.",
    )
    return Outcome(column.name, family, counts / trials, observed=counts, trials=trials)


def _read_continuous(
    column: Column, family: Family, offset: Array | None, centered: bool
) -> Outcome:
    values = get_numeric_values(
        column, " A text outcome must have exactly two values, or be an ordered Categorical."
    )
    if family.support == "positive":
        _validate_rows(
            column,
            values <= 0,
            f"A {family.title.lower()} outcome must be positive",
            "Remove those rows or, if the value codes a missed response, pass it in missing=.",
        )
    # A shift is a fraction of the smallest response. Standardizing assumes that it is a half.
    minimum = float(values.min()) if family.shape_kind == "shift" else 0.0
    location = np.log(values - minimum / 2) if family.is_log else values
    center, scale = compute_center_and_scale(
        location if offset is None else location - offset, column.name
    )
    if not centered:
        center, scale = 0.0, float(np.hypot(center, scale))
    return Outcome(
        column.name,
        family,
        (location - center) / scale if family.is_conjugate else values,
        center,
        scale,
        observed=None if family.is_conjugate and not family.is_log else values,
        offset=None if offset is None else offset / scale,
        shape_unit=minimum or 1.0,
    )


def describe_anticipations(outcome: Outcome, labels: pd.Index) -> str | None:
    """Describe the responses that lie far below the others, and so cap a shifted lognormal's shift.

    Three quantiles of a shifted lognormal determine its shift, whatever the extreme responses.
    """
    if outcome.family.shape_kind != "shift":
        return None
    low, median, high = np.quantile(outcome.raw, [_FAST_QUANTILE, 0.5, 1 - _FAST_QUANTILE])
    if low + high <= 2 * median:
        return None
    shift = (low * high - median**2) / (low + high - 2 * median)
    # The second limit allows for the sampling error of the first.
    limit = min(shift, low - 0.5 * (median - low))
    if outcome.raw.min() >= limit:
        return None
    ordered = pd.Series(outcome.raw, labels).sort_values(kind="stable")
    column, is_early = read_column(ordered, outcome.name), ordered.to_numpy() < limit
    return (
        f"{_format_rows(column, is_early)}. The shift must lie below the smallest response, so "
        f"these decide it: the other responses suggest about {shift:.3g}. If they are "
        f"anticipations, remove the rows with {outcome.name} below {limit:.3g}, or use "
        "family='exgaussian'."
    )
