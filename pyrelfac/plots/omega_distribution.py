"""Plots of the distribution of omega: over people, and under the prior."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.analysis.blocks import select_blocks
from pyrelfac.analysis.omega.distribution import bin_omegas, build_omega_distribution_table
from pyrelfac.analysis.omega.draws import compute_omega_draws
from pyrelfac.analysis.omega.scales import Scale, select_scales
from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.common.arguments import validate_prob
from pyrelfac.common.arrays import Floats
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.plots import style
from pyrelfac.spec.parameters import qualify_name


def plot_omega_distribution(
    draws: Draws,
    factor: str | list[str] | None = None,
    *,
    group: str | list[str] | None = None,
    ax: style.AxesArgument = None,
    prob: float = 0.95,
    convergence_warning: str | None = None,
    get_cluster_omegas: Callable[[Scale], Floats] | None = None,
) -> style.Figure:
    """Plot the histogram of people's or clusters' omegas, with a panel per group and factor."""
    validate_prob(prob)
    blocks = select_blocks(draws, group)
    panels = [(block, scale) for block in blocks for scale in select_scales(block.spec, factor)]
    figure, axes = style.create_panels(len(panels), ax)
    entries: dict[str, Any] = {}
    for (block, subscale), panel in zip(panels, axes, strict=True):
        if get_cluster_omegas:
            values = get_cluster_omegas(subscale)
            mean, unit = values.mean(axis=1), "clusters"
            table = bin_omegas(values, prob) if np.ptp(values, axis=1).any() else None
        else:
            omega = compute_omega_draws(block, subscale.default_kind)[subscale.name]
            mean, unit, table = omega.mean.ravel(), "people", None
            if omega.sd.any():
                table = build_omega_distribution_table(block, subscale.name, prob=prob)
        if table is not None:
            entries |= _draw_histogram(panel, table, prob, unit)
        else:
            entries |= _draw_constant_omega(panel, summarize_draws(mean, prob).iloc[0], prob)
        entries["Mean ω"] = panel.axvline(float(mean.mean()), color=style.VERMILION, linewidth=1.3)
        panel.set_xlabel(style.get_omega_label(subscale.is_general))
        panel.xaxis.set_major_locator(style.make_locator())
        style.set_title(panel, qualify_name(subscale.name, block.spec.block_name))
    for k, panel in enumerate(axes if len(blocks) > 1 else ()):
        # A factor has one range in all groups.
        limits = [
            x.get_xlim() for x in axes[k % (len(axes) // len(blocks)) :: len(axes) // len(blocks)]
        ]
        panel.set_xlim(np.min(limits), np.max(limits))
    return style.finalize_figure(figure, axes, entries, convergence_warning)


def _draw_histogram(ax: style.Axes, bins: pd.DataFrame, prob: float, unit: str) -> dict[str, Any]:
    edges = np.append(bins["start"], bins["end"].iloc[-1])
    interval = ax.stairs(
        bins["upper"],
        edges,
        baseline=bins["lower"],
        fill=True,
        color=style.BLUE,
        alpha=0.22,
        lw=0,
    )
    line = ax.stairs(bins["estimate"], edges, color=style.BLUE, linewidth=1.5)
    estimates = ax.stairs(bins["share_of_estimates"], edges, color=style.GREY, lw=0.9, ls=":")
    ax.set_ylabel(f"Share of {unit}")
    # Cap the y limit, since shrinkage can concentrate the posterior means in one bin.
    max_upper = bins["upper"].max()
    ax.set_ylim(0, 1.05 * np.clip(bins["share_of_estimates"].max(), max_upper, 2 * max_upper))
    style.format_percent_axis(ax)
    return {
        f"{unit.capitalize()}'{'s' * (unit == 'people')} ω, with {100 * prob:g}% interval": (
            interval,
            line,
        ),
        "Point estimates (shrunk)": estimates,
    }


def _draw_constant_omega(ax: style.Axes, omega: pd.Series, prob: float) -> dict[str, Any]:
    interval = ax.axvspan(
        omega["lower"], omega["upper"], 0, 0.8, color=style.VERMILION, alpha=0.2, lw=0
    )
    margin = max(omega["upper"] - omega["lower"], 0.01)
    ax.set_xlim(max(omega["lower"] - margin, 0), min(omega["upper"] + margin, 1))
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    note = "One ω for everyone:\nno rel() line for these items"
    box = {"facecolor": "white", "edgecolor": "none"}
    ax.text(
        0.5,
        0.99,
        note,
        transform=ax.transAxes,
        ha="center",
        va="top",
        bbox=box,
        fontsize=style.FONT_SIZE - 1,
        color=style.BLACK,
    )
    return {f"{100 * prob:g}% interval of a constant ω": interval}


def plot_prior(
    draws: Draws,
    factor: str | list[str] | None = None,
    *,
    ax: style.AxesArgument = None,
    convergence_warning: str | None = None,
) -> style.Figure:
    """Plot histograms of each factor's mean omega and, if it varies, of its SD over people."""
    quantities = []
    for block, subscale in product(split_blocks(draws), select_scales(draws.spec, factor)):
        omega = compute_omega_draws(block, subscale.default_kind)[subscale.name]
        title = qualify_name(subscale.name, block.spec.block_name)
        name = "hierarchical ω" if subscale.is_general else "ω"
        if omega.sd.any():
            quantities.append((title, f"Mean {name} over people", omega.mean, 1.0))
            quantities.append((title, f"SD of {name} over people", omega.sd, 0.5))
        else:
            quantities.append((title, style.get_omega_label(subscale.is_general), omega.mean, 1.0))
    return plot_prior_histograms(quantities, ax, convergence_warning)


def plot_prior_histograms(
    quantities: Sequence[tuple[str, str, Floats, float]],
    ax: style.AxesArgument,
    convergence_warning: str | None,
) -> style.Figure:
    """Plot a panel for each (title, axis label, draws, upper limit)."""
    figure, axes = style.create_panels(len(quantities), ax, max_column_count=2)
    for panel, (name, xlabel, values, upper_limit) in zip(axes, quantities, strict=True):
        counts, edges = np.histogram(np.minimum(values, upper_limit), 20, (0, upper_limit))
        bars = panel.stairs(counts / values.size, edges, fill=True, color=style.SKY, alpha=0.6)
        line = panel.axvline(float(values.mean()), color=style.VERMILION, linewidth=1.3)
        panel.set(xlabel=xlabel, ylabel="Prior probability", xlim=(0, upper_limit))
        style.format_percent_axis(panel)
        style.set_title(panel, name)
    return style.finalize_figure(
        figure, axes, {"Prior draws": bars, "Prior mean": line}, convergence_warning
    )
