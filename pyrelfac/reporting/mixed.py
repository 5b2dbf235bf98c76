"""The parts of a model description and a summary that are specific to mixed models."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pyrelfac.common.messages import format_count, format_list, format_value
from pyrelfac.reporting.description import build_description
from pyrelfac.reporting.report import Block, Code, Report, Section
from pyrelfac.reporting.summary import SummaryContent
from pyrelfac.spec.mixed.outcome import describe_anticipations
from pyrelfac.spec.mixed.types import MixedSpec
from pyrelfac.syntax.expressions import format_expression, quote


def describe_mixed_model(spec: MixedSpec) -> Report:
    """Describe the data, equations and priors of `spec`."""
    family = spec.outcome.family
    levels = ", ".join(
        f"{format_count(len(g.labels), 'level')} of {g.column}" for g in spec.groupings
    )
    units = family.link_units
    if family.is_continuous:
        units = f"a standardised {'log ' * family.is_log}outcome"
    return build_description(
        spec,
        f"{family.title} mixed model: {len(spec.data):,} rows, {levels}",
        _describe_data(spec),
        Section("Equations, for one row", _format_equations(spec)),
        f"{units} and centered, standardised covariates",
    )


def _describe_data(spec: MixedSpec) -> Iterator[str]:
    outcome = spec.outcome
    for grouping in spec.groupings:
        sizes = np.bincount(grouping.codes)
        size_range = " to ".join(f"{n:,}" for n in np.unique([sizes.min(), sizes.max()]))
        yield f"Rows for each level of {grouping.column}: {size_range}."
    if outcome.scores:
        yield f"The categories of {outcome.name}, in order: {format_list(outcome.levels, 12)}."
    elif outcome.levels:
        yield (
            f"Effects are on the {outcome.family.link_units} that {outcome.name} is "
            f"{outcome.levels[1]} rather than {outcome.levels[0]}."
        )
    if outcome.family.is_log or not (
        outcome.family.is_continuous or outcome.family.support == "binary"
    ):
        yield (
            f"Effects are in {outcome.family.link_units}. For each person's effect in the units of "
            f"{outcome.name}, call the fit's compute_effects()."
        )
    if outcome.family.shape_kind == "shift":
        yield f"The shift's prior is on its fraction of the smallest value, {outcome.shape_unit:g}."
    if rounded_count := np.count_nonzero(spec.rounding):
        yield (
            f"Rows of levels whose {outcome.name} shows no error at all: {rounded_count:,} (kept, "
            "with the error of rounding to the outcome's smallest step)."
        )


def _format_equations(spec: MixedSpec) -> list[Block]:
    def format_term(coefficient: str, name: str) -> str:
        return coefficient if name == "1" else f"{coefficient}*{name}"

    y, prefix = spec.outcome.name, f"rel({spec.outcome.name}) ~ "
    family, first = spec.outcome.family, int(spec.outcome.family.has_thresholds)
    mean = [format_term("beta", name) for name in spec.mean.names[first:]]
    rel = [format_term("gamma", name) for name in spec.rel.names[1:]]
    for smooth in spec.smooths:
        (rel if smooth.is_rel else mean).append(f"gp({smooth.covariate})")
    mean += [format_expression(offset.arguments[0]) for offset in spec.formula.offsets]
    for g in spec.groupings:
        for terms, names, letter in ((mean, g.mean.names, "b"), (rel, g.rel.names, "u")):
            covariates = (x.removeprefix(prefix).removesuffix(f"|{g.column}") for x in names)
            terms += [format_term(f"{letter}[{g.column}]", name) for name in covariates]
    note = "Each term has its own coefficient. A level's effects are jointly normal around 0."
    event = f"{y} = {spec.outcome.levels[1]}" if family.support == "binary" else y
    lines = [
        family.equation.format(y=event, scale=family.scale_name),
        f"mu = {' + '.join(mean) or 0}",
    ]
    if family.has_scale:
        lines.append(f"log {family.scale_name} = {0 if family.has_thresholds else 'log_sd'}")
    if rel:
        lines[-1] += f" - rel({y})\nrel({y}) = {' + '.join(rel)}"
        note += " A higher rel means less error, and its gamma terms are centered."
    return [Code("\n".join(lines)), note]


def build_mixed_content(spec: MixedSpec, rmu: pd.DataFrame, misfits: list[str]) -> SummaryContent:
    """Build a mixed model's sections. `misfits` describe where replicates miss the data."""
    error_note = "Where rel is 0: for a typical level, at the covariates' means."
    parameter_sections = {
        "Fixed effects": (
            ["intercept", "slope"],
            ["An intercept holds where all covariates are 0."],
        ),
        "Thresholds": (["threshold"], ["They hold where all covariates are 0."]),
        "Curves": (
            ["gp_amplitude", "gp_length_scale"],
            ["A curve departs from its covariate's linear term. See it with plot_curves()."],
        ),
        "Group effects": (
            ["group_sd", "rel_sd", "correlation"],
            ["The SDs and correlations of the levels' own effects."],
        ),
        "Error": (
            ["error_sd", "error_variance", "nu", "beta", "shift", "shape"],
            [error_note] if spec.has_rel else [],
        ),
        "Reliability regressions": (
            ["rel_slope"],
            ["A positive effect means less error: it is the fall in the log of the error SD."],
        ),
    }
    rmu_section = Section(
        "Reliability of the estimated effects (RMU)",
        [
            "The squared correlation of the levels' estimates with their true effects.",
            rmu if len(rmu) else "It needs at least three levels.",
        ],
    )
    next_section = Section("Next", [_suggest_next_step(spec)])
    problems = [x for x in (describe_anticipations(spec.outcome, spec.data.index), *misfits) if x]
    return SummaryContent(
        parameter_sections, [rmu_section, next_section], find_problems=lambda _: problems
    )


def _suggest_next_step(spec: MixedSpec) -> str:
    if spec.has_rel:
        return "To see whether the error variance does differ, call loo_compare()."
    step = "See each level's effects with scores() and plot_people()."
    if not spec.outcome.family.has_scale:
        return step
    column = spec.groupings[spec.person].column
    names = next((x.columns for x in spec.formula.groups if x.group == column), [column])
    return (
        f"{step} To give each level of {format_value(column)} its own error variance, add the "
        f"line: rel({quote(spec.outcome.name)}) ~ 1 + (1 | {':'.join(map(quote, names))})"
    )
