"""The shared style of all figures. Matplotlib's rcParams are not modified.

A plot gets its axes from `create_panels`, passes user-supplied text through `escape_text`, and
returns the result of `finalize_figure`.
"""

import math
import textwrap
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

type AxesArgument = Axes | Sequence[Axes] | None

# The Okabe-Ito palette, which is distinguishable under the common color vision deficiencies.
BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, BLACK, GREY = "#E69F00", "#56B4E9", "#222222", "#777777"
COLORS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK, GREY)
FONT_SIZE = 9
# DejaVu Sans comes with Matplotlib. The others, where installed, add East Asian scripts.
_FONTS = (
    *("DejaVu Sans", "Noto Sans CJK JP", "Noto Sans CJK SC", "Hiragino Sans", "PingFang SC"),
    *("Yu Gothic", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS"),
)


class _ManagedFigure(Figure):
    """A figure that closes itself on display, so that the inline backend does not show it twice."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if "inline" in plt.get_backend():
            plt.close(self)
        return {}


def escape_text(text: object) -> str:
    """Escape dollar signs in `text`, which Matplotlib would parse as mathtext."""
    return str(text).replace("$", r"\$")


def get_omega_label(is_hierarchical: bool) -> str:
    """Return the label of an axis that shows omega."""
    return "Hierarchical ω" if is_hierarchical else "Reliability (ω)"


def create_panels(
    panel_count: int = 1,
    ax: AxesArgument = None,
    *,
    size: tuple[float, float] | None = None,
    max_column_count: int = 3,
    sharey: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Create a figure with `panel_count` styled axes, or validate and return the user's `ax`.

    `size` is each panel's (width, height) in inches.
    """
    if ax is not None:
        return _validate_axes(panel_count, ax)
    row_count = math.ceil(panel_count / max_column_count)
    column_count = math.ceil(panel_count / row_count)
    width, height = size or {1: (5.0, 3.2), 2: (3.5, 2.8)}.get(column_count, (2.5, 2.5))
    figure = plt.figure(
        FigureClass=_ManagedFigure,
        figsize=(width * column_count, height * row_count + 0.5),
        dpi=130,
        layout="constrained",
        facecolor="white",
    )
    axes: list[Axes] = []
    for i in range(panel_count):
        shared = axes[0] if sharey and axes else None
        axes.append(_apply_style(figure.add_subplot(row_count, column_count, i + 1, sharey=shared)))
    return figure, axes


def finalize_figure(
    figure: Figure,
    axes: Sequence[Axes],
    legend: Mapping[str, Any],
    convergence_warning: str | None = None,
) -> Figure:
    """Add the `legend`, given as {label: handle}, and any `convergence_warning`."""
    if legend:
        _add_legend(figure, axes, legend)
    text_style: dict[str, Any] = {"color": VERMILION, "fontsize": FONT_SIZE, "fontweight": "bold"}
    if isinstance(figure, _ManagedFigure):
        for text in figure.findobj(Text):
            text.set_fontfamily(_get_installed_fonts())
        if convergence_warning:
            figure.suptitle(
                escape_text(textwrap.fill(convergence_warning, int(11 * figure.get_figwidth()))),
                **text_style,
            )
    elif convergence_warning:
        # The other axes of a user's figure may show other fits.
        for ax in axes:
            wrapped = escape_text(
                textwrap.fill(convergence_warning, int(11 * ax.bbox.width / figure.dpi))
            )
            ax.text(0.5, 0.98, wrapped, transform=ax.transAxes, ha="center", va="top", **text_style)
    return figure


def make_locator(max_bin_count: int = 5) -> MaxNLocator:
    """Make a tick locator whose step is 1, 2 or 5 times a power of 10."""
    return MaxNLocator(max_bin_count, steps=[1, 2, 5, 10])


def mark_flagged(ax: Axes, x: ArrayLike, y: ArrayLike, color: str = VERMILION) -> dict[str, Any]:
    """Mark flagged respondents at (`x`, `y`), and return the legend entry if there are any."""
    if not np.size(x):
        return {}
    markers = ax.scatter(x, y, s=36, marker="x", color=color, linewidths=0.8, zorder=4)
    return {"Flagged respondent": markers}


def format_percent_axis(ax: Axes) -> None:
    """Show the proportions on the y axis as percentages."""
    ax.yaxis.set(major_locator=make_locator(), major_formatter=PercentFormatter(1, decimals=0))


def _add_legend(figure: Figure, axes: Sequence[Axes], entries: Mapping[str, Any]) -> None:
    """Add one legend below the panels, or inside the first of the user's axes."""
    handles, labels = list(entries.values()), [escape_text(label) for label in entries]
    text_style: dict[str, Any] = {"frameon": False, "fontsize": FONT_SIZE - 1}
    if isinstance(figure, _ManagedFigure):
        max_column_count = int(figure.get_figwidth() / (0.6 + 0.06 * max(map(len, labels))))
        row_count = math.ceil(len(labels) / max(1, max_column_count))
        column_count = math.ceil(len(labels) / row_count)
        figure.legend(handles, labels, loc="outside lower center", ncols=column_count, **text_style)
    else:
        # Exclude the marginal histogram at the bottom, which loc="best" does not detect.
        axes[0].legend(handles, labels, bbox_to_anchor=(0, 0.1, 1, 0.9), **text_style)


def _validate_axes(panel_count: int, ax: Axes | Sequence[Axes]) -> tuple[Figure, list[Axes]]:
    axes = list(np.ravel(np.asarray(ax, dtype=object)))
    if not all(isinstance(element, Axes) for element in axes):
        raise TypeError(f"ax must be Matplotlib axes, or a list of them, not {type(ax).__name__}.")
    if len(axes) != panel_count:
        raise ValueError(
            f"This plot has {panel_count} panel{'s' * (panel_count != 1)}, but ax has {len(axes)}. "
            "Pass one Axes per panel, or select one factor."
        )
    return axes[0].figure.figure, axes


def _apply_style(ax: Axes) -> Axes:
    ax.set_facecolor("white")
    ax.set_prop_cycle(color=COLORS)
    ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set(color=BLACK, linewidth=0.7)
    ax.tick_params(colors=BLACK, labelsize=FONT_SIZE - 1, length=3, width=0.7)
    for label in (ax.xaxis.label, ax.yaxis.label):
        label.set(color=BLACK, fontsize=FONT_SIZE)
    return ax


def set_title(ax: Axes, text: object) -> None:
    """Set a panel's title."""
    ax.set_title(
        escape_text(text), loc="left", color=BLACK, fontsize=FONT_SIZE + 1, fontweight="bold"
    )


@cache
def _get_installed_fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return [name for name in _FONTS if name in installed]
