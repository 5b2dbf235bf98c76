"""The parts of a model description and a summary that are specific to factor models."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from pyrelfac.analysis.factor.arrays import get_unit_name
from pyrelfac.analysis.factor.items import format_limits
from pyrelfac.analysis.factor.moments import ImpliedMoments
from pyrelfac.analysis.factor.scatter import compute_scatter_variances
from pyrelfac.analysis.omega.draws import STATISTICS, aggregate_omega
from pyrelfac.analysis.omega.scales import (
    MeasurementModel,
    Scale,
    get_person_thinning_slice,
    get_scales,
)
from pyrelfac.analysis.omega.tables import build_omega_table
from pyrelfac.analysis.parameters import ReportedParameter
from pyrelfac.analysis.tables import SUMMARY_COLUMNS, summarize_draws
from pyrelfac.common.messages import format_count, format_list, format_value
from pyrelfac.models.draws import Draws
from pyrelfac.reporting.description import MAX_LISTED_NAME_COUNT, build_description
from pyrelfac.reporting.estimate_checks import find_estimate_problems
from pyrelfac.reporting.fit_indices import describe_fit_indices
from pyrelfac.reporting.report import Block, Code, Report, Section
from pyrelfac.reporting.summary import SummaryContent
from pyrelfac.spec.factor.identification import find_forms
from pyrelfac.spec.factor.level_rows import get_sd_formulas
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.parameters import qualify_name
from pyrelfac.syntax.expressions import quote
from pyrelfac.syntax.tree import STYLE

# A wider 95% interval for reliability's share of the scatter is reported as undetermined.
_MAX_SHARE_INTERVAL_WIDTH = 0.5


def describe_factor_model(spec: FactorSpec) -> Report:
    """Describe the data, equations and priors of `spec`."""
    if not spec.items:
        variables = format_count(len(spec.factors), "modeled variable")
        return build_description(
            spec,
            f"Path model: {len(spec.people):,} people, {variables}",
            _describe_groups(spec),
            Section(
                "Equations, for person i",
                [Code("\n".join(_format_regressions(spec.block_specs[0])) or "No regressions.")],
            ),
            "standardised variables",
        )
    name = "Reliability-factor model" if spec.reliabilities else "Constant-reliability factor model"
    factors = format_count(sum(factor.is_latent for factor in spec.factors), "factor")
    factors += f", {len(spec.blocks)} groups" * bool(spec.group_column)
    size, unit = f"{len(spec.people):,} people", "person i"
    if spec.cluster_column:
        name, unit = f"Two-level {name.lower()}", "row i of cluster k"
        size = f"{len(spec.people):,} rows in {len(spec.block_specs[1].people):,} clusters"
    return build_description(
        spec,
        f"{name}: {size}, {format_count(len(spec.items), 'item')}, {factors}",
        _describe_items(spec),
        Section(f"Equations, for {unit}", _format_equations(spec)),
        "standardised items and covariates",
    )


def _describe_items(spec: FactorSpec) -> Iterator[str]:
    yield from _describe_groups(spec)
    by_kind, by_labels = defaultdict(list), defaultdict(list)
    for item in spec.items:
        limits = format_limits(item)
        by_kind[item.kind].append(f"{item.name} (at {limits})" if limits else item.name)
        # A wrong order of labeled categories would otherwise go unnoticed.
        if item.labels != tuple(map(format_value, item.values)):
            by_labels[item.labels].append(item.name)
    for kind, names in by_kind.items():
        yield f"{kind.capitalize()} items: {format_list(names, MAX_LISTED_NAME_COUNT)}."
    for labels, names in by_labels.items():
        yield f"Category order of {format_list(names, 3)}: {' < '.join(labels)}."
    if reversed_items := [item.name for item in spec.items if item.key < 0]:
        yield f"Reverse-keyed items: {format_list(reversed_items, MAX_LISTED_NAME_COUNT)}."
    exact_rows = (p for _, p in spec.get_parameters("log_sd") if p.fixed == 0)
    if exact := dict.fromkeys(p.lhs for p in exact_rows if not spec.is_phantom_link(p)):
        yield (
            f"Error variance fixed at 0: {format_list(exact, MAX_LISTED_NAME_COUNT)}. Omega takes "
            "that as given, and is 1 for a single indicator."
        )
    yield from _describe_unlinked_forms(spec)


def _describe_groups(spec: FactorSpec) -> Iterator[str]:
    if spec.people.clusters is not None:
        counts = np.bincount(spec.people.clusters)
        yield (
            f"Clusters of {spec.cluster_column}: {len(counts):,}, of {counts.min():,} to "
            f"{counts.max():,} rows (harmonic mean {1 / np.mean(1 / counts):.1f})."
        )
    if spec.group_column is None:
        return
    sizes = format_list((f"{x.name} ({len(x.rows):,})" for x in spec.blocks), MAX_LISTED_NAME_COUNT)
    yield f"Groups of {spec.group_column}: {sizes}. The first is the reference."
    if equal := spec.options["group_equal"]:
        released = format_list(spec.options["group_partial"], MAX_LISTED_NAME_COUNT)
        yield f"Equal across groups: {format_list(equal, 20)}" + (
            f", except {released}." if released else "."
        )


def _describe_unlinked_forms(spec: FactorSpec) -> Iterator[str]:
    for scale in get_scales(spec):
        forms = find_forms(~np.isnan(spec.people.responses[:, scale.items]))
        if len(forms) > 1:
            names = (format_list((spec.items[scale.items[k]].name for k in x), 4) for x in forms)
            yield (
                f"The forms of {scale.name} are not linked: few or no people answered more than "
                f"one of {format_list(f'({x})' for x in names)}. Omega assumes that they measure "
                "one factor as keyed, in samples from one population."
            )


def _format_regressions(spec: FactorSpec) -> list[str]:
    terms = defaultdict(list)
    for grouping in (x for x in spec.groupings if x.factor is not None):
        terms[spec.factors[grouping.factor or 0].name].append(f"effect[{grouping.column}[i]]")
    for _, p in spec.get_parameters("path", "factor_slope"):
        outcome, predictor = (p.rhs, p.lhs) if p.op == "=~" else (p.lhs, p.rhs)
        terms[outcome].append(f"{p.label or 'beta'}*{predictor}[i]")
    return [f"{y}[i] = {' + '.join(parts)} + disturbance[i]" for y, parts in terms.items()]


def _format_equations(pooled: FactorSpec) -> list[Block]:
    spec = pooled.block_specs[0]
    types = [item.response_type for item in spec.items]
    all_ordinal = not pooled.get_parameters("intercept", "log_sd")
    direct = " + slopes*covariates[i]" if spec.get_parameters("item_slope") else ""
    intercept = "mean[k] + " if spec.cluster_column else "" if all_ordinal else "intercept + "
    log_sd = [] if all_ordinal else ["log_sd"]
    log_sd += ["rel_loadings*rel[i]"] if spec.reliabilities else []
    flexible = [item for item in spec.items if item.errors == "johnson_su"]
    symmetric = [item.name for item in flexible if item.response_type.is_ordinal]
    skewed = [item.name for item in flexible if not item.response_type.is_ordinal]
    error = "error[i]" if flexible else "Normal(0, 1)"
    lines = [
        f"response[i] = {intercept}loadings*factors[i]{direct} + sigma[i]*{error}",
        f"log sigma[i] = {' + '.join(log_sd) or '0'}",
    ]
    if spec.cluster_column:
        lines.append("mean[k] = intercept + loadings*factors[k] + item_effect[k]")
        lines += [
            f"SD of {x.lhs}[i] = exp(sd({x.lhs})[k])"
            for x in get_sd_formulas(pooled.parsed)
            if x.intercept or x.groups
        ]
    lines += _format_regressions(spec)
    for formula in spec.parsed.reliabilities:
        name, slopes = f"rel({formula.lhs})", spec.get_parameters("rel_slope", "rel_path")
        parts = [f"beta*{p.rhs}[i]" for _, p in slopes if p.lhs == name]
        parts += [f"GP({gp.name}[i])" for gp in formula.gps]
        parts += [f"effect[{group.group}[i]]" for group in formula.groups]
        parts += [f"{name}[k]"] * bool(spec.cluster_column)
        lines.append(f"{name}[i] = {' + '.join([*parts, 'Normal(0, 1)'])}")
    if spec.style_index is not None:
        parts = [f"beta*{p.rhs}[i]" for _, p in spec.get_parameters("rel_slope") if p.lhs == STYLE]
        groupings = [g for g in spec.groupings if g.reliability == spec.style_index]
        parts += [f"effect[{grouping.column}[i]]" for grouping in groupings]
        lines += [
            "thresholds[i] = middle + exp(-style_loading*style[i])*(thresholds - middle)",
            f"style[i] = {' + '.join([*parts, 'Normal(0, 1)'])}",
        ]
    notes = {
        "Errors have mean 0 and SD 1, and may be skewed or heavy-tailed (Johnson SU) for "
        f"{format_list(skewed, MAX_LISTED_NAME_COUNT)}.": bool(skewed),
        "Errors have mean 0 and SD 1, are symmetric, and share one tail weight (Johnson SU) for "
        f"{format_list(symmetric, MAX_LISTED_NAME_COUNT)}.": bool(symmetric),
        "An ordered item's category is the interval between thresholds that contains its latent "
        "response. Its intercept and log_sd are 0, unless its thresholds are constrained.": any(
            t.is_ordinal for t in types
        ),
        "A censored item's score is its latent response, clipped at the limit.": any(
            not t.is_ordinal and not t.is_exact for t in types
        ),
        "Reliability loadings are negative: a higher rel means less error. Each term of rel is "
        "centered.": bool(spec.reliabilities),
        "Style is a person's preference for the ends of the rating scale: a higher style moves the "
        "thresholds towards their middle.": spec.style_index is not None,
    }
    return [Code("\n".join(lines)), *(note for note, applies in notes.items() if applies)]


def build_factor_content(
    draws: Draws,
    moments: Sequence[ImpliedMoments],
    residuals: Sequence[pd.DataFrame],
    fit_indices: pd.DataFrame,
    rmu: pd.DataFrame,
    flagged_count: int,
    prob: float,
) -> SummaryContent:
    """Build a factor model's sections. `moments` and `residuals` have an entry for each group."""
    spec = draws.spec
    rmu_note = "The squared correlation of people's estimates with their true values." + (
        " A rel() row says how well people's own omegas can be told apart."
        if spec.reliabilities
        else ""
    )
    if spec.style_index is not None:
        rmu_note += " The style() row is for their response styles."
    flag_note = (
        f"Flagged respondents: {flagged_count:,} of {len(spec.people):,} (kept); see "
        "flag_respondents()."
    )
    results = [
        Section(qualify_name(section.title, own.spec.block_name), section.blocks)
        for own in moments
        for section in _build_omega_sections(own.draws, prob)
    ]
    results += _build_contrast_section(draws, prob)
    results += [
        Section(qualify_name(section.title, own.spec.block_name), section.blocks)
        for own in moments
        for section in build_scatter_section(own, prob)
    ]
    blocks = list(zip(spec.block_specs, residuals, strict=True))
    fit_notes = describe_fit_indices(fit_indices, any(item.values for item in spec.items))
    fit_notes += [describe_residuals(*pair) for pair in blocks]
    results += [
        Section("Reliability of the estimated scores (RMU)", [rmu_note, rmu]),
        Section("Fit", [*fit_notes, flag_note, _suggest_next_step(spec)]),
    ]
    return SummaryContent(
        list_parameter_sections(spec),
        results,
        format_parameter_label,
        shows_standardized=True,
        find_problems=lambda rows: [
            x for pair in blocks for x in find_estimate_problems(*pair, rows)
        ],
    )


def build_path_content(spec: FactorSpec, fit_indices: pd.DataFrame) -> SummaryContent:
    """Build the sections of a model without factors."""
    sections = list_parameter_sections(spec)
    sections["Variances"] = sections["Variances"][0], ["Residual ones, for predicted variables."]
    return SummaryContent(
        sections,
        [Section("Fit", [*describe_fit_indices(fit_indices, False)])],
        format_parameter_label,
        shows_standardized=True,
    )


def _build_contrast_section(draws: Draws, prob: float) -> Iterator[Section]:
    """Compare each group's omega with the reference group's."""
    if not draws.spec.blocks:
        return
    table = build_omega_table(draws, contrast=True, prob=prob).xs("pooled", level="statistic")
    names = table.index.unique("contrast")[: len(draws.spec.blocks) - 1]
    note = "In pooled omega. Each group's uses its own loadings, factor variance and errors."
    yield Section("Differences between groups", [note, table.loc[names]])


def list_parameter_sections(spec: FactorSpec) -> dict[str, tuple[list[str], list[str]]]:
    has_slopes = spec.get_parameters("factor_slope", "item_slope")
    at_means = ["At the covariates' means."] if has_slopes else []
    errors = "Of items' errors" + f", averaged over {get_unit_name(spec)}," * bool(
        spec.reliabilities
    )
    disturbances = " or their disturbances" if spec.get_parameters("path", "factor_slope") else ""
    gp_note = (
        "A gp() term's linear part, amplitude and length scale are not separately identified. "
        "Read its curve instead, with plot_conditional_omega()."
    )
    return {
        "Latent variables": (["loading"], []),
        "Regressions": (["regression"], []),
        "Covariances": (["covariance", "residual_covariance"], []),
        "Intercepts": (["intercept"], at_means),
        "Thresholds": (["threshold"], at_means),
        "Variances": (
            ["error_variance", "factor_variance"],
            [f"{errors} and of factors{disturbances}."],
        ),
        "Reliability factors": (
            ["rel_loading"],
            ["The change in an item's log error SD for one unit of the reliability factor."],
        ),
        "Reliability regressions": (
            ["rel_regression", "gp_amplitude", "gp_length_scale"],
            ["A positive effect means less error.", *([gp_note] if spec.smooths else [])],
        ),
        "Spread between groups": (
            ["group_sd"],
            [
                f"The SD of the groups' effects, where that of {get_unit_name(spec)} within a "
                f"group is 1."
            ],
        ),
        "Response style": (
            ["style_loading", "style_regression"],
            [
                "Style is a person's preference for the ends of the rating scale, which could "
                "otherwise be mistaken for reliability. The thresholds row is its loading, which "
                "is 0 if people don't differ in style: one unit of style multiplies the distances "
                "between thresholds by exp(-loading). A positive effect means more use of the ends."
            ],
        ),
        "Error shapes": (
            ["error_shape"],
            _describe_error_shapes(spec),
        ),
        "Defined parameters": (["defined"], []),
    }


def _describe_error_shapes(spec: FactorSpec) -> list[str]:
    flexible = [item for item in spec.items if item.errors == "johnson_su"]
    notes = [
        "How far errors are from normal (Johnson SU parameters). A tail of 0 is normal, and a "
        "larger one means more outliers."
    ]
    if any(not item.response_type.is_ordinal for item in flexible):
        notes.append("A positive skew means a longer upper tail; it has no effect at a tail of 0.")
    if any(item.response_type.is_ordinal for item in flexible):
        notes.append("error() is shared by the ordered items.")
    return [" ".join(notes)]


def format_parameter_label(row: ReportedParameter) -> str | tuple[str, str]:
    suffix = f" ({row.label})" if row.label else ""
    if row.group in ("defined", "threshold"):
        return f"{row.lhs} {row.op} {row.rhs}"
    if row.group in ("intercept", "error_variance", "factor_variance"):
        return row.lhs + suffix
    return f"{row.lhs} {row.op}", row.rhs + suffix


def _build_omega_sections(draws: Draws, prob: float) -> Iterator[Section]:
    spec, get_omega_table = draws.spec, partial(build_omega_table, draws, prob=prob)

    def select_statistics(table: pd.DataFrame) -> pd.DataFrame:
        table = table[SUMMARY_COLUMNS]
        return table if spec.reliabilities else table.xs("pooled", level="statistic")

    def select_rows(kind: str, factors: list[str]) -> pd.DataFrame:
        return select_statistics(get_omega_table(kind).loc[factors])

    scales, counts = get_scales(spec), Counter(p.row for _, p in spec.get_item_loadings())
    specific = [scale for scale in scales if not scale.is_general]
    # Omega1 omits other factors' variance, so it is not the reliability of these sums.
    shared = [scale for scale in specific if any(counts[j] > 1 for j in scale.items)]
    tables = {x.name: get_omega_table("omega1").loc[x.name] for x in specific if x not in shared}
    notes: list[Block] = ["The reliability of each factor's sum score."]
    if shared:
        tables |= _summarize_subscale_reliability(draws, shared, prob)
        notes.append(
            f"For {format_list(x.name for x in shared)}, every factor that the items load on "
            "counts as true score."
        )
    if spec.reliabilities:
        notes.append(
            "mean and sd are over people's own omegas; typical is at the mean reliability factor; "
            "pooled is the counterpart of classical omega."
        )
    if tables := {x.name: tables[x.name] for x in specific if x.name in tables}:
        table = pd.concat(tables, names=["factor", "statistic"])
        yield Section("Omega", [*notes, select_statistics(table)])
    if shared:
        note = "The share of a factor's sum score's variance that is due to that factor alone."
        yield Section("Omega subscale", [note, select_rows("omega2", [x.name for x in shared])])
    if general := [scale.name for scale in scales if scale.is_general]:
        note = "The share of a sum score's variance that is due to the general factor."
        yield Section("Hierarchical omega", [note, select_rows("omega2", general)])
        note = "The share of the total score's variance that is due to all factors."
        yield Section("Total omega", [note, select_rows("total", ["total"])])


def build_scatter_section(moments: ImpliedMoments, prob: float) -> Iterator[Section]:
    variances = compute_scatter_variances(moments)
    if len(variances) < 2:
        return
    table = summarize_draws(np.sqrt(list(variances.values())).T, prob, pd.Index(list(variances)))
    meanings = {
        "reliability": f"some {get_unit_name(moments.spec)} are measured more precisely than "
        "others",
        "response style": "some people favor the ends of the rating scale",
        "error shape": "any response can have an occasional large error",
    }
    notes: list[Block] = [
        "How much each source makes the size of errors vary, as an SD on the log scale; 0 is not "
        "at all. " + " ".join(f"{source.capitalize()}: {meanings[source]}." for source in variances)
    ]
    low, high = np.quantile(variances["reliability"] / sum(variances.values()), [0.025, 0.975])
    if high - low > _MAX_SHARE_INTERVAL_WIDTH:
        remedy = "More people or more items"
        if "response style" in variances:
            remedy = "More scales, or items that differ more in difficulty,"
        notes.append(
            f"The data can't tell these apart: reliability accounts for anywhere from {low:.0%} "
            f"to {high:.0%} of the total variance. {remedy} would separate them."
        )
    notes.append(
        "Noise alone keeps these intervals above 0, so they are no test. To test whether "
        "reliability varies, call loo_compare()."
    )
    yield Section("Why errors differ in size", [notes[0], table[SUMMARY_COLUMNS], *notes[1:]])


def _summarize_subscale_reliability(
    draws: Draws, scales: list[Scale], prob: float
) -> dict[str, pd.DataFrame]:
    """Summarize the total omega of each scale's own items, by statistic."""
    model, tables = MeasurementModel(draws, get_person_thinning_slice(draws)), {}
    for scale in scales:
        sum_score = model.build_sum_score(Scale(scale.name, None, scale.items), "total")
        values = aggregate_omega(sum_score, model.rel_score)[..., 0].T
        tables[scale.name] = summarize_draws(values, prob, pd.Index(STATISTICS))
    return tables


def describe_residuals(spec: FactorSpec, residuals: pd.DataFrame) -> str:
    values = residuals.to_numpy()
    j, k = np.unravel_index(np.nanargmax(np.abs(np.triu(values))), values.shape)
    return (
        f"{qualify_name('The largest residual correlation', spec.block_name)} is "
        f"{values[j, k]:.3f}, of {residuals.index[j]} and {residuals.index[k]}; see residuals()."
    )


def _suggest_next_step(spec: FactorSpec) -> str:
    if spec.reliabilities:
        return "To see whether reliability does differ between people, call loo_compare()."
    factor = quote(spec.factors[spec.get_item_loadings()[0][1].column].name)
    return (
        "This model gives everyone the same error variance. To let reliability differ between "
        f"people, add the line: rel({factor}) ~ 1"
    )
