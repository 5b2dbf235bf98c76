"""Caterpillar plots of person-level estimates and intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from pyrelfac.analysis.rmu import PersonDraws
from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.common.arguments import validate_prob
from pyrelfac.common.arrays import stack_chains
from pyrelfac.plots import style

# Above these counts, the tick labels and the intervals would overlap.
_MAX_LABEL_COUNT, _MAX_INTERVAL_COUNT = 50, 150


def plot_people(
    quantities: Mapping[str, PersonDraws],
    prob: float,
    *,
    flags: Mapping[str, NDArray[np.bool_]],
    ax: style.AxesArgument = None,
    convergence_warning: str | None = None,
) -> style.Figure:
    """Draw a caterpillar plot for each of `quantities`, titled by its key.

    `flags` has the same keys, and masks the people to mark as flagged respondents.
    """
    if not quantities:
        raise ValueError("plot_people() needs a factor or a group effect, and this model has none.")
    prob = validate_prob(prob)
    size = (6.0, 3.2) if len(quantities) == 1 else (4.4, 2.7)
    figure, axes = style.create_panels(
        len(quantities), ax, size=size, max_column_count=2 if len(quantities) < 7 else 3
    )
    flag_entries: dict[str, Any] = {}
    for panel, (title, quantity) in zip(axes, quantities.items(), strict=True):
        flag_entries |= _draw_panel(panel, title, quantity, flags[title], prob)
    interval = f"{100 * prob:g}% interval"
    if any(len(quantity.labels) > _MAX_INTERVAL_COUNT for quantity in quantities.values()):
        interval += f" (for at most {_MAX_INTERVAL_COUNT}, evenly spaced in rank)"
    entries = {
        "Estimate": Line2D([], [], color=style.BLACK, marker="o", markersize=3, linestyle=""),
        interval: Line2D([], [], color=style.SKY, linewidth=1.5),
    }
    return style.finalize_figure(figure, axes, entries | flag_entries, convergence_warning)


def _draw_panel(
    ax: style.Axes, title: str, quantity: PersonDraws, flags: NDArray[np.bool_], prob: float
) -> dict[str, Any]:
    """Draw one quantity, and return the legend entry of any flagged respondents."""
    summary = summarize_draws(stack_chains(quantity.values), prob, quantity.labels)
    table = summary.assign(flagged=flags).sort_values("estimate", kind="stable")
    person_count = len(table)
    rank = np.arange(1, person_count + 1)
    interval_indices = (
        np.linspace(0, person_count - 1, min(person_count, _MAX_INTERVAL_COUNT)).round().astype(int)
    )
    lower, upper = table[["lower", "upper"]].to_numpy()[interval_indices].T
    ax.vlines(
        rank[interval_indices],
        lower,
        upper,
        color=style.SKY,
        linewidth=min(2.0, 120 / len(interval_indices)),
    )
    ax.axhline(table["estimate"].mean(), color=style.GREY, linewidth=0.6, linestyle=":")
    size = float(np.clip(150 / person_count, 1.5, 3.5))
    ax.plot(rank, table["estimate"], "o", color=style.BLACK, markersize=size, markeredgewidth=0)
    if person_count <= _MAX_LABEL_COUNT:
        names = [style.escape_text(_truncate_label(str(label))) for label in table.index]
        ax.set_xticks(rank, names, rotation=90, fontsize=min(8, 270 / person_count))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.set_xlabel(style.escape_text(f"{quantity.unit}, from lowest to highest estimate"))
    ax.set_ylabel(style.escape_text(quantity.value_label))
    ax.margins(x=0.02)
    style.set_title(ax, title)
    is_flagged = table["flagged"].to_numpy()
    return style.mark_flagged(ax, rank[is_flagged], table["estimate"][is_flagged])


def _truncate_label(label: str) -> str:
    return label if len(label) <= 14 else f"{label[:6]}…{label[-7:]}"
