"""Plot of omega against a factor or a covariate."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from pyrelfac.analysis.blocks import select_blocks
from pyrelfac.analysis.factor.arrays import get_unit_name
from pyrelfac.analysis.factor.respondents import compute_flags
from pyrelfac.analysis.omega.curves import (
    MAX_CURVE_COUNT,
    CurveVariable,
    build_conditional_omega_table,
    get_curve_variable,
)
from pyrelfac.analysis.omega.draws import compute_omega_draws
from pyrelfac.analysis.omega.scales import Scale, select_scales
from pyrelfac.models.draws import Draws
from pyrelfac.plots import style
from pyrelfac.spec.parameters import qualify_name

_Y_LABELS = {
    "rel": "Reliability factor",
    "sem": "Standard error of the sum score",
    "score_sd": "Posterior SD of the factor score",
}
# The height of the marginal histogram, as a fraction of the panel's.
_MARGINAL_HEIGHT = 0.09
_EXPECTED_ALPHA, _NEW_PERSON_ALPHA = 0.3, 0.12
_POOLED_STYLE: dict[str, Any] = {"color": style.BLACK, "linestyle": (0, (5, 3)), "linewidth": 0.9}
_MARGINAL_STYLE: dict[str, Any] = {"color": style.GREY, "alpha": 0.45, "linewidth": 0}


def plot_conditional_omega(
    draws: Draws,
    factor: str | list[str] | None = None,
    *,
    x: str | None = None,
    by: str | None = None,
    y: str = "omega",
    group: str | list[str] | None = None,
    ax: style.AxesArgument = None,
    prob: float = 0.95,
    seed: int = 0,
    convergence_warning: str | None = None,
) -> style.Figure:
    """Draw the figure of `Fit.plot_conditional_omega`. `seed` is for the new-person interval."""
    blocks, column = select_blocks(draws, group), draws.spec.group_column
    if by is None and x != column and len(blocks) <= MAX_CURVE_COUNT:
        by = column
    elif by == column and x != column and len(blocks) > MAX_CURVE_COUNT:
        by = None
    # By title: the groups that a panel shows, its scale, and their rows of the table.
    panels: dict[str, list[tuple[Draws, Scale, pd.DataFrame]]] = defaultdict(list)
    for block in blocks:
        table = build_conditional_omega_table(block, factor, x=x, by=by, y=y, prob=prob, seed=seed)
        for subscale in (
            s for s in select_scales(block.spec, factor) if s.name in set(table["factor"])
        ):
            rows = table[table["factor"] == subscale.name]
            rows = (
                rows.assign(flagged=compute_flags(draws if draws.spec.cluster_column else block))
                if y == "score_sd"
                else rows
            )
            title = qualify_name(
                subscale.name, None if column in (x, by) else block.spec.block_name
            )
            panels[title].append((block, subscale, rows))
    figure, axes = style.create_panels(len(panels), ax, sharey=y == "omega")
    tables = [pd.concat([rows for _, _, rows in parts]) for parts in panels.values()]
    scales = [parts[0][1] for parts in panels.values()]
    entries: dict[str, Any] = {}
    for (title, parts), subscale, rows, panel in zip(
        panels.items(), scales, tables, axes, strict=True
    ):
        entries |= _draw_groups(
            panel, rows, by, prob, "row" if draws.spec.cluster_column else "person"
        )
        if y == "omega" and (column is None or x != column) and not draws.spec.cluster_column:
            _draw_pooled_omegas(panel, [block for block, _, _ in parts], subscale)
            entries["Classical (pooled) ω"] = Line2D([], [], **_POOLED_STYLE)
        if ax is not None or _needs_y_label(panel, scales):
            panel.set_ylabel(_Y_LABELS.get(y) or style.get_omega_label(subscale.is_general))
        variables = [
            get_curve_variable(own, subscale.name if x is None else x) for own, _, _ in parts
        ]
        x_variable = replace(variables[0], people=np.concatenate([v.people for v in variables]))
        _label_x_axis(panel, x_variable)
        if y != "score_sd":
            entries[f"Distribution of {get_unit_name(draws.spec)}"] = _draw_marginal_histogram(
                panel, x_variable
            )
        style.set_title(panel, title)
    for rows, panel in zip(tables, axes, strict=True):
        _set_y_range(panel, pd.concat(tables) if y == "omega" else rows, y)
    return style.finalize_figure(figure, axes, entries, convergence_warning)


def _draw_pooled_omegas(ax: style.Axes, blocks: list[Draws], scale: Scale) -> None:
    """Draw a line for a single group, or for each group in the color of its curve."""
    for block, color in zip(
        blocks, style.COLORS if len(blocks) > 1 else [style.BLACK], strict=False
    ):
        pooled = compute_omega_draws(block, scale.default_kind)[scale.name].pooled.mean()
        ax.axhline(pooled, **_POOLED_STYLE).set_color(color)


def _needs_y_label(ax: style.Axes, scales: list[Scale]) -> bool:
    """Return whether `ax` is in the first column, or any scale shows hierarchical omega."""
    subplot_spec = ax.get_subplotspec()
    return (
        subplot_spec is None
        or subplot_spec.is_first_col()
        or any(subscale.is_general for subscale in scales)
    )


def _draw_groups(
    ax: style.Axes, rows: pd.DataFrame, by: str | None, prob: float, unit: str
) -> dict[str, Any]:
    groups = [(None, rows)] if by is None else list(rows.groupby("by", observed=True))
    is_categorical = isinstance(rows["x"].dtype, pd.CategoricalDtype)
    entries: dict[str, Any] = {}
    flag_entries: dict[str, Any] = {}
    for i, (level, group_rows) in enumerate(groups):
        color, position = (
            style.COLORS[i],
            group_rows["x"].cat.codes if is_categorical else group_rows["x"],
        )
        if is_categorical:
            position = position + 0.6 * ((i + 0.5) / len(groups) - 0.5)
        if "lower" not in group_rows:
            handle = _draw_points(ax, position, group_rows, color)
            flags = group_rows["flagged"].to_numpy()
            # Black, because the groups take the other colors.
            flag_entries |= style.mark_flagged(
                ax, position[flags], group_rows["estimate"][flags], style.BLACK
            )
        elif is_categorical:
            handle = _draw_interval_bars(ax, position, group_rows, color)
        else:
            handle = _draw_bands(ax, position, group_rows, color, is_single_group=by is None)
        if by is not None:
            entries[f"{by} = {level if isinstance(level, str) else format(level, '.4g')}"] = handle
        elif "lower" in group_rows:
            entries["Expected value"] = handle
    if "lower" in rows:
        color, percent = style.BLUE if by is None else style.BLACK, f"{100 * prob:g}% interval"
        entries[f"{percent}, expected value"] = Patch(
            color=color, alpha=_EXPECTED_ALPHA + _NEW_PERSON_ALPHA, lw=0
        )
        if (rows["new_upper"] > rows["upper"] + 1e-6).any():
            entries[f"{percent}, new {unit}"] = (
                Patch(color=color, alpha=_NEW_PERSON_ALPHA, lw=0)
                if by is None or is_categorical
                else Line2D([], [], color=color, linestyle=":", linewidth=0.9)
            )
    return entries | flag_entries


def _draw_bands(
    ax: style.Axes, x: pd.Series, rows: pd.DataFrame, color: str, *, is_single_group: bool
) -> Any:
    # Filled new-person intervals of several groups would overlap, so draw their outlines.
    if is_single_group:
        ax.fill_between(
            x, rows["new_lower"], rows["new_upper"], color=color, alpha=_NEW_PERSON_ALPHA, lw=0
        )
    else:
        ax.plot(x, rows[["new_lower", "new_upper"]].to_numpy(), ":", color=color, linewidth=0.9)
    alpha = _EXPECTED_ALPHA if is_single_group else 0.2
    ax.fill_between(x, rows["lower"], rows["upper"], color=color, alpha=alpha, lw=0)
    ax.margins(x=0)
    return ax.plot(x, rows["estimate"], color=color, linewidth=1.7, zorder=3)[0]


def _draw_interval_bars(ax: style.Axes, x: pd.Series, rows: pd.DataFrame, color: str) -> Any:
    width = np.clip(60 / len(x), 1.5, 8)
    ax.vlines(
        x, rows["new_lower"], rows["new_upper"], color=color, alpha=_NEW_PERSON_ALPHA, lw=width
    )
    ax.vlines(x, rows["lower"], rows["upper"], color=color, alpha=_EXPECTED_ALPHA, lw=width)
    return ax.plot(x, rows["estimate"], "o", color=color, markersize=2 + width / 3, zorder=3)[0]


def _draw_points(ax: style.Axes, x: pd.Series, rows: pd.DataFrame, color: str) -> Any:
    alpha = np.clip(15 / np.sqrt(len(x)), 0.1, 0.7)
    ax.plot(
        x, rows["estimate"], "o", color=color, ms=3, mew=0, alpha=alpha, rasterized=len(x) > 5000
    )
    return Line2D([], [], marker="o", linestyle="", color=color, markersize=4)


def _draw_marginal_histogram(ax: style.Axes, x_variable: CurveVariable) -> Any:
    """Draw the histogram of `x_variable` at the bottom of the panel."""
    grid = x_variable.make_grid()
    centers, counts = np.unique(x_variable.people, return_counts=True)
    if x_variable.levels or (x_variable.factor is None and len(centers) <= 30):
        width = (
            0.3 if x_variable.levels else 0.6 * min(np.diff(centers).min(), np.ptp(centers) / 15)
        )
    else:
        # Limit the bin count to avoid aliasing with rounded values, such as ages.
        bin_count = min(40, len(centers) // 3 + 1)
        counts, edges = np.histogram(x_variable.people, bin_count, (grid[0], grid[-1]))
        centers, width = (edges[:-1] + edges[1:]) / 2, edges[1] - edges[0]
    edges = np.column_stack([centers - width / 2, centers + width / 2]).ravel()
    heights = np.column_stack(
        [_MARGINAL_HEIGHT * counts / counts.max(), np.zeros(len(counts))]
    ).ravel()
    return ax.fill_between(
        edges, heights, step="post", transform=ax.get_xaxis_transform(), **_MARGINAL_STYLE
    )


def _label_x_axis(ax: style.Axes, x_variable: CurveVariable) -> None:
    ax.set_xlabel(
        style.escape_text(
            x_variable.name if x_variable.sd is None else f"Factor score on {x_variable.name}"
        )
    )
    if x_variable.levels:
        labels = [style.escape_text(level) for level in x_variable.levels]
        labels_overlap = (
            sum(len(label) + 2 for label in labels) > 12 * ax.bbox.width / ax.figure.dpi
        )
        ax.set_xticks(range(len(labels)), labels, rotation=90 if labels_overlap else 0)
        ax.set_xlim(-0.6, len(labels) - 0.4)


def _set_y_range(ax: style.Axes, rows: pd.DataFrame, y: str) -> None:
    if y == "score_sd":
        ax.set_ylim(0, 1.08 * rows["estimate"].max())
        return
    low, high = rows[["lower", "new_lower"]].min().min(), rows[["upper", "new_upper"]].max().max()
    span = max(high - low, 0.1 * abs(high))
    top = high + 0.05 * span
    # Leave a margin below the curves for the marginal histogram.
    bottom, top = (
        low - 1.5 * _MARGINAL_HEIGHT * span,
        min(top, max(high, 1)) if y == "omega" else top,
    )
    if not ax.get_autoscaley_on() and len(ax.get_shared_y_axes().get_siblings(ax)) > 1:
        # Keep the limits of an earlier plot that shares this axis.
        bottom, top = min(bottom, ax.get_ylim()[0]), max(top, ax.get_ylim()[1])
    ticks = np.asarray(style.make_locator(6).tick_values(bottom, top))
    ax.set_yticks(ticks[(ticks >= 0) | (y == "rel")])
    ax.set_ylim(bottom, top)
