"""Plots of a mixed model's curves: gp() terms, and reliability against the number of trials."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from pyrelfac.plots import style
from pyrelfac.spec.mixed.types import MixedSpec

_BAND_STYLE: dict[str, Any] = {"color": style.SKY, "alpha": 0.4, "linewidth": 0}


def _draw_band(ax: style.Axes, table: pd.DataFrame, prob: float) -> dict[str, object]:
    """Draw a summary table against its index, and return the legend's entries."""
    ax.fill_between(table.index, table["lower"], table["upper"], **_BAND_STYLE)
    (line,) = ax.plot(table.index, table["estimate"], color=style.BLUE, linewidth=1.5)
    ax.margins(x=0)
    return {"Estimate": line, f"{100 * prob:g}% interval": Patch(**_BAND_STYLE)}


def plot_curves(
    spec: MixedSpec,
    table: pd.DataFrame,
    prob: float,
    *,
    ax: style.AxesArgument = None,
    convergence_warning: str | None = None,
) -> style.Figure:
    """Plot each gp() term of `table` against its covariate."""
    figure, axes = style.create_panels(len(spec.smooths), ax)
    units = spec.outcome.family.link_units or spec.outcome.name
    for panel, smooth in zip(axes, spec.smooths, strict=True):
        legend = _draw_band(panel, table.loc[smooth.name], prob)
        panel.axhline(0, color=style.GREY, linewidth=0.6, linestyle=":")
        label = "Fall in log error SD" if smooth.is_rel else f"Departure from average ({units})"
        panel.set(xlabel=style.escape_text(smooth.covariate), ylabel=style.escape_text(label))
        style.set_title(panel, smooth.name)
    return style.finalize_figure(figure, axes, legend, convergence_warning)


def plot_trial_plan(
    curves: pd.DataFrame,
    required: pd.DataFrame,
    target: float,
    prob: float,
    *,
    ax: style.AxesArgument = None,
    convergence_warning: str | None = None,
) -> style.Figure:
    """Plot each quantity's expected RMU against the trials, with the pilot's own and the target."""
    figure, axes = style.create_panels(len(required), ax, sharey=True)
    for panel, (name, row) in zip(axes, required.iterrows(), strict=True):
        legend = _draw_band(panel, curves.loc[name], prob)
        line = panel.axhline(target, color=style.GREY, linewidth=0.8, linestyle="--")
        (point,) = panel.plot(row["pilot_trials"], row["pilot_rmu"], "o", color=style.BLACK, ms=4)
        if np.isfinite(count := row["trials"]):
            panel.vlines(count, 0, target, color=style.VERMILION, linewidth=1)
            panel.annotate(
                f"{count:,.0f}",
                (count, 0),
                xytext=(3, 3),
                textcoords="offset points",
                color=style.VERMILION,
                fontsize=style.FONT_SIZE,
            )
        panel.set(
            xscale="log",
            ylim=(0, 1),
            xlabel="Trials for each person",
            ylabel="Expected RMU",
        )
        is_narrow = np.ptp(np.log10(curves.loc[name].index)) < 2.5 and len(required) == 1
        panel.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5) if is_narrow else (1,)),
            major_formatter=StrMethodFormatter("{x:,.0f}"),
            minor_formatter=NullFormatter(),
        )
        style.set_title(panel, name)
    legend |= {
        "Pilot's RMU": point,
        f"Target, {target:g}": line,
        "Trials needed": Line2D([], [], color=style.VERMILION, linewidth=1),
    }
    return style.finalize_figure(figure, axes, legend, convergence_warning)
