"""Items' expected responses and category probabilities along their factors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.lines import Line2D

from pyrelfac.analysis.factor.item_curves import RELIABILITY_QUANTILES, ItemCurves
from pyrelfac.common.messages import format_list
from pyrelfac.plots import style
from pyrelfac.spec.parameters import qualify_name

_LEVEL_COLORS = {"Low": style.VERMILION, "Typical": style.BLACK, "High": style.BLUE}


def plot_item_curves(
    curves: Sequence[ItemCurves],
    y: str,
    prob: float,
    *,
    ax: style.AxesArgument = None,
    convergence_warning: str | None = None,
) -> style.Figure:
    """Plot `curves`, as the ``"response"`` or as each category's ``"probability"``."""
    legend: dict[str, Any] = {}
    if y == "response":
        # Two groups get a column each.
        column_count = 2 if len({x.group for x in curves}) == 2 else 3
        figure, axes = style.create_panels(len(curves), ax, max_column_count=column_count)
        for panel, own in zip(axes, curves, strict=True):
            legend |= _draw_responses(panel, own, prob)
        return style.finalize_figure(figure, axes, legend, convergence_warning)
    if continuous := dict.fromkeys(x.item.name for x in curves if not x.item.values):
        raise ValueError(
            f"y='probability' needs ordered items, which excludes {format_list(continuous)}. Use "
            "y='response', or select ordered items with items=."
        )
    # Items with three levels come first, so that each fills one row of panels.
    panels = [
        (x, level) for x in sorted(curves, key=lambda x: -len(x.levels)) for level in x.levels
    ]
    figure, axes = style.create_panels(len(panels), ax)
    labels = list(dict.fromkeys(label for x in curves for label in x.item.labels))
    values = {
        label: v for x in curves for label, v in zip(x.item.labels, x.item.values, strict=True)
    }
    labels.sort(key=values.__getitem__)
    colors = dict(zip(labels, colormaps["viridis"](np.linspace(0, 0.9, len(labels))), strict=True))
    for panel, (own, level) in zip(axes, panels, strict=True):
        for label, probability in zip(own.item.labels, own.levels[level].details, strict=True):
            panel.plot(own.scores, probability, color=colors[label], linewidth=1.4)
        panel.set(ylim=(0, 1.02), ylabel="Probability")
        _label_panel(panel, own, f"\n{level} reliability" * (len(own.levels) > 1))
    legend = {label: Line2D([], [], color=color) for label, color in colors.items()}
    return style.finalize_figure(figure, axes, legend, convergence_warning)


def _draw_responses(ax: style.Axes, curves: ItemCurves, prob: float) -> dict[str, Any]:
    item, legend = curves.item, {}
    for level, own in curves.levels.items():
        color = _LEVEL_COLORS[level]
        # Reliability doesn't change the mean of an exactly observed response.
        if level == "Typical" or not item.response_type.is_exact:
            ax.plot(curves.scores, own.expected, color=color, linewidth=1.4)
        if not item.values:
            ax.plot(curves.scores, own.details.T, color=color, linewidth=0.9, linestyle="--")
        if len(curves.levels) > 1:
            label = f"{level} reliability ({100 * RELIABILITY_QUANTILES[level]:g}th percentile)"
            legend[label] = Line2D([], [], color=color)
    if item.values:
        ax.set_ylim(item.values[0], item.values[-1])
        ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    else:
        dashed = Line2D([], [], color=style.GREY, linewidth=0.9, linestyle="--")
        legend[f"Limits of {100 * prob:g}% of responses"] = dashed
    ax.set_ylabel("Expected response")
    _label_panel(ax, curves)
    return legend


def _label_panel(ax: style.Axes, curves: ItemCurves, suffix: str = "") -> None:
    style.set_title(ax, qualify_name(curves.item.name, curves.group) + suffix)
    ax.set(xlabel=style.escape_text(curves.factor), xlim=curves.scores[[0, -1]])
