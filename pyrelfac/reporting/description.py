"""The description of a model of any type: its text, data, equations and priors."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from pyrelfac.common.messages import format_count, format_list, format_value
from pyrelfac.data.rows import PreprocessingSummary
from pyrelfac.reporting.report import Code, Report, Section
from pyrelfac.spec.base import ModelSpec
from pyrelfac.spec.parameters import Parameter
from pyrelfac.syntax import format_model

MAX_LISTED_NAME_COUNT = 30


def build_description(
    spec: ModelSpec,
    title: str,
    data_lines: Iterator[str],
    equations: Section,
    prior_scale: str,
) -> Report:
    """Build the report that printing a `Model` shows. Its first sections are Model and Data.

    `data_lines` follow the lines that all model types share. `prior_scale` completes the heading
    "Priors, for".
    """
    names = defaultdict(list)
    for parameter in spec.parameters:
        names[parameter.kind, _format_prior(parameter)].append(parameter.qualified_name)
    priors = pd.DataFrame(
        [(prior, format_list(members, 2)) for (_, prior), members in names.items()],
        index=[kind for kind, _ in names],
        columns=["prior", "of"],
    )
    hint = "Change them with priors={class or parameter: Prior(...)}."
    return Report(
        title,
        [
            Section("Model", [Code(format_model(spec.parsed))]),
            Section("Data", [*_describe_preprocessing(spec.preprocessing), *data_lines]),
            equations,
            Section(f"Priors, for {prior_scale}", [priors, hint]),
        ],
    )


def _format_prior(parameter: Parameter) -> str:
    # A marker sets a scale, and its standardized loading is still estimated.
    if parameter.fixed is not None and parameter.op != "=~":
        return f"fixed at {parameter.fixed:g}"
    return f"-{parameter.prior}" if parameter.kind == "rel_loading" else str(parameter.prior)


def _describe_preprocessing(summary: PreprocessingSummary) -> Iterator[str]:
    # The manual quotes these lines.
    yield f"Rows used: {summary.rows_used:,} of {summary.rows_given:,}."
    if summary.rows_without_answers:
        yield f"Left out, with no answers: {format_count(summary.rows_without_answers, 'row')}."
    if summary.rows_without_covariates:
        counts = format_list(f"{name} in {n:,}" for name, n in summary.covariate_gaps.items())
        rows = format_count(summary.rows_without_covariates, "row")
        yield f"Left out, with a predictor or grouping missing: {rows} ({counts})."
    if summary.rows_of_other_groups:
        yield f"Left out, not in group_label: {format_count(summary.rows_of_other_groups, 'row')}."
    if codes := dict.fromkeys(code for codes in summary.missing_codes.values() for code in codes):
        yield f"Read as missing: {format_list(map(format_value, codes))}."
    if missing_counts := [n for n in summary.missing_answers.values() if n]:
        yield (
            f"Missing answers: {sum(missing_counts):,}, in "
            f"{format_count(len(missing_counts), 'column')}. Every observed answer is used."
        )
    if summary.reference_levels:
        levels = (f"{name} = {level}" for name, level in summary.reference_levels.items())
        yield f"Reference levels: {format_list(levels, MAX_LISTED_NAME_COUNT)}."
