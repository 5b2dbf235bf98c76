"""Posterior predictive plots."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from pyrelfac.analysis.factor.predictive import Histogram, PredictiveChecks
from pyrelfac.analysis.mixed.arrays import compute_group_moments
from pyrelfac.analysis.omega.scales import select_scales
from pyrelfac.analysis.predictive import build_check_table
from pyrelfac.common.arrays import Array
from pyrelfac.plots import style
from pyrelfac.spec.mixed.types import MixedSpec
from pyrelfac.spec.parameters import qualify_name

MAX_PANEL_COUNT = 60
_INTERVAL_STYLE: dict[str, Any] = {"color": style.SKY, "alpha": 0.6, "linewidth": 0}


_LEGEND = {"Data": Line2D([], [], color=style.BLACK), "95% of replicates": Patch(**_INTERVAL_STYLE)}
# Proportions of few binary trials take few distinct values, so they need wider bins.
_MAX_BIN_COUNT, _MAX_BINARY_BIN_COUNT = 40, 9


def _draw_histogram(
    ax: style.Axes, histogram: Histogram, title: str, xlabel: str, ylabel: str = "People"
) -> None:
    """Draw the observed counts over the central 95% interval of the replicated counts."""
    lower, upper = np.quantile(histogram.counts[1:], [0.025, 0.975], axis=0)
    ax.stairs(upper, histogram.edges, baseline=lower, fill=True, **_INTERVAL_STYLE)
    ax.stairs(histogram.counts[0], histogram.edges, color=style.BLACK, linewidth=1.1)
    ax.set(ylim=(0, None), xlabel=style.escape_text(xlabel), ylabel=style.escape_text(ylabel))
    style.set_title(ax, title)


def plot_factor_ppc(
    blocks: Sequence[PredictiveChecks],
    factor: str | list[str] | None = None,
    *,
    items: bool = True,
    ax: style.AxesArgument = None,
    convergence_warning: str | None = None,
) -> style.Figure:
    """Plot each factor's residual SDs and their split-half correlation, then each item."""
    painters = [draw for checks in blocks for draw in _list_factor_panels(checks, factor, items)]
    if not 0 < len(painters) <= MAX_PANEL_COUNT:
        raise ValueError(
            f"The plot would have {len(painters)} panels, but the supported range is 1 to "
            f"{MAX_PANEL_COUNT}. Change factor=, group= or items=, or call ppc() for the table."
        )
    figure, axes = style.create_panels(
        len(painters), ax, max_column_count=4, size=(2.3, 1.9) if len(painters) > 3 else None
    )
    for draw, panel in zip(painters, axes, strict=True):
        draw(panel)
    return style.finalize_figure(figure, axes, _LEGEND, convergence_warning)


def _list_factor_panels(
    checks: PredictiveChecks, factor: str | list[str] | None, items: bool
) -> Iterator[Callable[[style.Axes], None]]:
    """Yield a function that draws each panel of one group."""
    spec, scales = checks.spec, select_scales(checks.spec, factor)
    table = build_check_table(checks.statistics, 0.95)
    for name in (subscale.name for subscale in scales if subscale.name in checks.histograms):
        title, unit = (
            qualify_name(name, spec.block_name),
            "row" if spec.cluster_column else "person",
        )
        labels: dict[str, Any] = {
            "xlabel": f"A {unit}'s spread (item SDs)",
            "ylabel": _get_count_label(checks),
        }
        yield partial(_draw_histogram, histogram=checks.histograms[name], title=title, **labels)
        if (key := (name, "spread_consistency")) in table.index:
            values, p_value = checks.statistics[key], table["p_value"][key]
            yield partial(_draw_consistency, name=title, values=values, p_value=p_value)
    for j in sorted({j for subscale in scales for j in subscale.items if items}):
        yield partial(_draw_item, checks=checks, index=j)


def _get_count_label(checks: PredictiveChecks) -> str:
    return "Rows" if checks.spec.cluster_column else "People"


def _draw_item(ax: style.Axes, checks: PredictiveChecks, index: int) -> None:
    item = checks.spec.items[index]
    title = qualify_name(item.name, checks.spec.block_name)
    _draw_histogram(ax, checks.histograms[item.name], title, "Response", _get_count_label(checks))
    if 0 < len(item.values) <= 7:
        ax.set_xticks(item.values)


def _draw_consistency(ax: style.Axes, name: str, values: Array, p_value: float) -> None:
    counts, edges = np.histogram(values[1:], 25)
    lower, upper = np.quantile(values[1:], [0.025, 0.975])
    in_interval = (edges[1:] > lower) & (edges[:-1] < upper)
    ax.stairs(counts * in_interval, edges, fill=True, **_INTERVAL_STYLE)
    ax.stairs(counts, edges, color=style.SKY, linewidth=0.8)
    ax.axvline(values[0], color=style.BLACK, linewidth=1.3)
    ax.set(xlabel="Consistency of spread", ylabel="Replicates")
    ax.use_sticky_edges = False
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(style.make_locator(4))
    p = "< 0.01" if p_value < 0.01 else "> 0.99" if p_value > 0.99 else f"= {p_value:.2f}"
    style.set_title(ax, f"{name}: p {p}")


def plot_mixed_ppc(
    spec: MixedSpec,
    replicates: Array,
    *,
    ax: style.AxesArgument = None,
    convergence_warning: str | None = None,
) -> style.Figure:
    """Plot each statistic's histogram over the central 95% interval of the replicated counts."""
    outcome, count_label = spec.outcome, f"Levels of {spec.groupings[spec.person].column}"
    name = outcome.name if outcome.trials is None else f"{outcome.name} / trials"
    values, means, spreads = compute_group_moments(spec, replicates)
    panels = [
        ("Outcome", name, "Rows", values),
        ("Means", f"Mean of {name}", count_label, means),
        ("Spreads", f"SD of {name}", count_label, spreads),
    ][: 3 if spreads.size else 2]
    max_bin_count = _MAX_BIN_COUNT
    if outcome.trials is not None:
        max_bin_count = min(max_bin_count, int(np.median(outcome.trials)) + 1)
    if outcome.family.support == "binary":
        panels = [("Means", f"Share with {name} = {outcome.levels[1]}", count_label, means)]
        max_bin_count = _MAX_BINARY_BIN_COUNT
    figure, axes = style.create_panels(len(panels), ax)
    for panel, (title, xlabel, ylabel, table) in zip(axes, panels, strict=True):
        bin_count = min(max_bin_count, int(np.sqrt(table.shape[1])) + 2)
        is_whole = table is values and outcome.trials is None and not np.any(values % 1)
        edges = _compute_bin_edges(table, bin_count, is_whole)
        histogram = Histogram(edges, [np.histogram(row, edges)[0] for row in table])
        _draw_histogram(panel, histogram, title, xlabel, ylabel)
    return style.finalize_figure(figure, axes, _LEGEND, convergence_warning)


def _compute_bin_edges(table: Array, bin_count: int, is_whole: bool) -> Array:
    """Cover the data, in row 0, and a typical replicate. Heavy tails would leave one full bin."""
    lows, highs = np.quantile(table, [0.002, 0.998], axis=1, method="nearest")
    margin = highs[0] - lows[0]
    low = np.clip(np.median(lows[1:]), lows[0] - margin, lows[0])
    high = np.clip(np.median(highs[1:]), highs[0], highs[0] + margin)
    if is_whole:
        step = np.ceil((high - low + 1) / bin_count)
        return np.arange(np.floor(low), high + step + 0.5, step) - 0.5
    padding = 0.05 * (high - low)
    low, high = max(low - padding, table.min()), min(high + padding, table.max())
    return np.histogram_bin_edges([low, high], bin_count)
