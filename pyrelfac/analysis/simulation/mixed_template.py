"""The trials of a simulated study, and a mixed model's specification for them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.analysis.simulation.design import DEFAULT_GROUP_COUNT
from pyrelfac.analysis.simulation.template import MAX_RESPONSE_COUNT
from pyrelfac.common.arguments import validate_count
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.data.frame import convert_to_frame
from pyrelfac.spec.mixed.build import build_mixed_spec, validate_formulas
from pyrelfac.spec.mixed.outcome import select_family, validate_family_name
from pyrelfac.spec.mixed.types import MixedSpec
from pyrelfac.syntax.expressions import evaluate, find_names
from pyrelfac.syntax.tree import Formula, ParsedModel


def build_trial_design(
    model: ParsedModel, n: int, trials: int | None, covariates: Any, rng: np.random.Generator
) -> pd.DataFrame:
    """Build every column but the outcome, for `n` levels of the first grouping column."""
    assert model.outcome is not None
    formulas, n = [model.outcome, *model.reliabilities], validate_count("n", n, 2)
    validate_formulas(formulas)
    person = next(group for formula in formulas for group in formula.groups).columns[0]
    names = list(dict.fromkeys([person, *(name for x in formulas for name in x.names)]))
    if trials is None and covariates is None:
        raise ValueError("A mixed model needs trials=, the number of rows for each person.")
    trials = None if trials is None else validate_count("trials", trials, 1)
    given = pd.DataFrame(index=range(1)) if covariates is None else convert_to_frame(covariates)
    given = given[[name for name in names if name in given]].reset_index(drop=True)
    if incomplete := given.columns[given.isna().any()].tolist():
        raise DataError(
            f"covariates= has missing values in {format_list(map(format_value, incomplete))}. Drop "
            "those rows, or impute the values."
        )
    templates = [np.arange(len(given))]
    if person in given:
        templates = list(given.groupby(person, observed=True).indices.values())
    if n * (trials or max(map(len, templates))) > MAX_RESPONSE_COUNT:
        raise ValueError(
            f"n={n:,} with these trials exceeds the limit of {MAX_RESPONSE_COUNT:,} responses."
        )
    if len(templates) != n:
        templates = [templates[i] for i in np.resize(rng.permutation(len(templates)), n)]
    if trials is not None:
        templates = [_resize_rows(rows, trials, rng) for rows in templates]
    design = given.iloc[np.concatenate(templates)].reset_index(drop=True)
    design[person] = np.repeat(np.arange(1, n + 1), list(map(len, templates)))
    _add_default_columns(design, formulas, person, rng)
    return design[names]


def _resize_rows(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Repeat all `rows` as often as fits in `count`, and fill the rest with a sample of them."""
    repeats, remainder = divmod(count, len(rows))
    return np.r_[np.tile(rows, repeats), np.sort(rng.choice(rows, remainder, replace=False))]


def _add_default_columns(
    design: pd.DataFrame, formulas: list[Formula], person: str, rng: np.random.Generator
) -> None:
    groups = [group for formula in formulas for group in formula.groups]
    variables = [v for part in (*formulas, *groups) for term in part.terms for v in term.variables]  # type: ignore[attr-defined]
    crossed = {group.group for group in groups}
    binary = {v.names[0] for v in variables if v.transform == "C"}
    binary |= {name for group in groups for name in group.combination if name not in crossed}
    required = (*formulas[0].offsets, *filter(None, [formulas[0].trials]))
    for node in (node for x in required for node in find_names(x) if node.name not in design):
        raise ValueError(
            f"covariates= needs the column {format_value(node.name)}, which has no default."
        )
    trial, period = design.groupby(person).cumcount().to_numpy(), 1
    for name in (name for formula in formulas for name in formula.names if name not in design):
        if name in binary:
            design[name], period = trial // period % 2 + 1, 2 * period
        elif name in crossed:
            design[name] = rng.permutation(len(design)) % DEFAULT_GROUP_COUNT + 1
        elif any(gp.name == name for formula in formulas for gp in formula.gps):
            design[name] = trial + 1
        else:
            design[name] = rng.standard_normal(len(design))


def build_mixed_template(
    model: ParsedModel, design: pd.DataFrame, family: str, category_count: int | None
) -> MixedSpec:
    """Build the spec of `design` and a placeholder outcome, whose units are those of the values."""
    assert model.outcome is not None
    validate_family_name(family)
    family = "cumulative" if category_count and family == "auto" else family
    distribution = select_family(model.outcome, family)
    if distribution.has_thresholds != bool(category_count):
        raise ValueError(
            "family='cumulative' requires categories= or values={'threshold': [...]}, which no "
            f"other family takes. The family is {distribution.name!r}."
        )
    index = np.arange(len(design), dtype=float)
    if distribution.is_continuous:
        placeholder = np.random.default_rng(0).uniform(1, 2, len(design))
    elif distribution.support == "successes":
        trials = model.outcome.trials
        assert trials is not None
        placeholder = (
            index % 2 * evaluate(trials, {k.name: design[k.name] for k in find_names(trials)})
        )
    else:
        placeholder = index % (category_count or 2 + (distribution.support == "count"))
        placeholder += distribution.has_thresholds
    data = design.assign(**{model.outcome.lhs: placeholder})
    spec = build_mixed_spec(model, data, missing=[], family=distribution.name)
    outcome = spec.outcome
    offset = None if outcome.offset is None else outcome.scale * outcome.offset
    unscaled = replace(outcome, center=0.0, scale=1.0, shape_unit=1.0, offset=offset)
    return replace(spec, outcome=replace(unscaled, observed=outcome.raw))
