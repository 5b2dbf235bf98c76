"""The summary of a fit of any model type."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd

from pyrelfac.analysis.parameters import ReportedParameter
from pyrelfac.analysis.tables import SUMMARY_COLUMNS
from pyrelfac.common.convergence import CONVERGENCE_WARNING, UNCONVERGED_LABEL
from pyrelfac.common.messages import format_count, format_list
from pyrelfac.reporting.report import Alert, Report, Section
from pyrelfac.sampling.diagnostics import Diagnostics
from pyrelfac.sampling.settings import Settings
from pyrelfac.spec.parameters import qualify_name

_MEAN_DIFFERENCE_NOTE = (
    "For a binary predictor, d is the mean difference between its two values, in total SDs of the "
    "outcome; std_all is for one SD of the predictor."
)


@dataclass(frozen=True, eq=False)
class SummaryContent:
    """The parts of a summary that are specific to a model type."""

    # By heading: the classes of parameter in its table, and the notes above the table.
    parameter_sections: Mapping[str, tuple[Sequence[str], Sequence[str]]]
    # The sections after the parameters.
    results: Sequence[Section]
    # A row's label in its table, or its subheading and label.
    format_label: Callable[[ReportedParameter], str | tuple[str, str]] = lambda row: row.name
    shows_standardized: bool = False
    # Warnings about the estimates, which are shown with the main result.
    find_problems: Callable[[Sequence[ReportedParameter]], list[str]] = lambda _: []
    # By (heading, block): notes that replace those of `parameter_sections`.
    block_notes: Mapping[tuple[str, str | None], Sequence[str]] = field(default_factory=dict)


def build_summary(
    description: Report,
    content: SummaryContent,
    rows: Sequence[ReportedParameter],
    table: pd.DataFrame,
    diagnostics: Diagnostics,
    *,
    settings: Settings,
    prob: float,
) -> Report:
    """Build the report of ``summary()``. `table` summarizes `rows` with `prob` intervals and d."""
    model, data, *_ = description.sections
    convergence = _build_convergence_section(diagnostics, settings)
    convergence.blocks.append(
        f"Tables give the posterior mean, SD and {100 * prob:g}% interval in the data's units"
        + ("; std_all is standardised." if content.shows_standardized else ".")
    )
    title, (main, *others) = description.title, content.results
    problems = content.find_problems(rows)
    if not diagnostics.converged:
        title, problems = f"{UNCONVERGED_LABEL}. {title}", [CONVERGENCE_WARNING, *problems]
    # Readers scroll past the top of the report to the main result.
    main = Section(main.title, [*map(Alert, problems), *main.blocks])
    parameters = _build_parameter_sections(content, rows, table)
    return Report(title, [data, convergence, model, *parameters, main, *others])


def _build_convergence_section(d: Diagnostics, settings: Settings) -> Section:
    source = f"seed {settings.random_seed}" if settings.sampler == "pyrelfac" else "sampled in PyMC"
    if settings.added_likelihoods:
        source += f" together with {format_list(settings.added_likelihoods)}"
    status = ["Converged."] if d.converged else map(Alert, [CONVERGENCE_WARNING, *d.problems])
    thinning = f" (1 in {d.thin} was kept)" if d.thin > 1 else ""
    return Section(
        "Convergence",
        [
            *status,
            f"{format_count(d.chains, 'chain')} of {format_count(d.draws, 'draw')}{thinning}, "
            f"{source}; {format_count(d.divergences, 'divergence')}.",
            f"Largest R-hat {d.rhat:.3f} ({d.rhat_of}); smallest effective sample size "
            f"{d.ess:,.0f} ({d.ess_of}).",
        ],
    )


def _build_parameter_sections(
    content: SummaryContent, rows: Sequence[ReportedParameter], table: pd.DataFrame
) -> Iterator[Section]:
    table = table[[*SUMMARY_COLUMNS, *["std_all"] * content.shows_standardized, "d", "rhat", "ess"]]
    table.loc[[row.is_fixed for row in rows], ["sd", "lower", "upper"]] = np.nan
    blocks = dict.fromkeys(row.block for row in rows)
    for block, (heading, (groups, notes)) in product(blocks, content.parameter_sections.items()):
        own = [(i, row) for i, row in enumerate(rows) if row.block == block]
        if indices := [i for group in groups for i, row in own if row.group == group]:
            labels = pd.Index([content.format_label(rows[i]) for i in indices])
            # Make the rows of each subheading adjacent.
            order = np.argsort(labels.get_level_values(0).factorize()[0], kind="stable")
            shown = table.iloc[indices].set_axis(labels).iloc[order]
            own_notes = content.block_notes.get((heading, block), notes)
            if shown["d"].isna().all():
                shown = shown.drop(columns="d")
            else:
                own_notes = [*own_notes, _MEAN_DIFFERENCE_NOTE]
            yield Section(qualify_name(heading, block), [*own_notes, shown])
