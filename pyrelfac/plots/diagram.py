"""A path diagram, drawn with Matplotlib alone."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse, FancyArrowPatch, Rectangle
from matplotlib.path import Path
from numpy.typing import ArrayLike, NDArray

from pyrelfac.plots import style
from pyrelfac.plots.diagram_layout import (
    Key,
    Node,
    Role,
    compute_arc_height,
    compute_layout,
    get_covariate_name,
)
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.parameters import Parameter
from pyrelfac.syntax.tree import STYLE

_FILL_COLORS = {"factor": "#DCECF7", "rel": "#FBE5D6"}
# By parameter kind: the roles of the source (the parameter's column) and the target (its row).
_EDGE_ROLES: dict[str, tuple[Role, Role]] = {
    "loading": ("factor", "item"),
    "rel_loading": ("rel", "item"),
    "residual_correlation": ("item", "item"),
    "path": ("factor", "factor"),
    "correlation": ("factor", "factor"),
    "rel_path": ("factor", "rel"),
    "factor_slope": ("predictor", "factor"),
    "item_slope": ("predictor", "item"),
    "rel_slope": ("covariate", "rel"),
}
_DIFFERENCE_PREFIX = "d = "
_CURVE_POSITIONS = np.linspace(0, 1, 41)
_CURVE_OFFSETS = (0, -0.15, 0.15, -0.3, 0.3, -0.45, 0.45, -0.6, 0.6, -0.8, 0.8)


@dataclass(frozen=True)
class _Edge:
    source: Key
    target: Key
    label: str
    is_correlation: bool = False

    @property
    def color(self) -> str:
        return style.VERMILION if "rel" in (self.source[0], self.target[0]) else style.BLACK


def plot_diagram(
    spec: FactorSpec,
    estimates: Mapping[str, float] | None = None,
    differences: Mapping[str, float] | None = None,
    *,
    ax: style.Axes | None = None,
    convergence_warning: str | None = None,
) -> style.Figure:
    """Draw the path diagram, labeled with `estimates` by parameter name, or with modifiers.

    `differences` are the d of binary predictors, which replace their `estimates`.
    """
    nodes, edges = compute_layout(spec), _build_edges(spec, estimates, differences or {})
    routes = [_route_edge(edge, nodes) for edge in edges]
    corners = [
        (n.x + side * n.width / 2, n.y + side * n.height / 2)
        for n in nodes.values()
        for side in (-1, 1)
    ]
    points = np.vstack([corners, *routes])
    low, high = points.min(axis=0) - 0.2, points.max(axis=0) + 0.2
    size = high - low
    figure, (panel,) = style.create_panels(
        1, ax, size=(max(size[0], 4.0), size[1] + 0.4 * bool(convergence_warning))
    )
    panel.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    panel.set_axis_off()
    if spec.block_name is not None:
        style.set_title(panel, spec.block_name)
    scale = 1.0 if ax is None else float(min(1, *(panel.bbox.size / (figure.dpi * size))))
    for edge, route in zip(edges, routes, strict=True):
        _draw_edge(panel, edge, route, scale)
    for (role, _), node in nodes.items():
        _draw_node(
            panel, node, _FILL_COLORS.get(role, "white") if node.is_latent else "white", scale
        )
    _draw_labels(panel, edges, routes, list(nodes.values()), scale)
    return style.finalize_figure(
        figure, [panel], _build_legend(spec, edges) if ax is None else {}, convergence_warning
    )


def _build_edges(
    spec: FactorSpec, estimates: Mapping[str, float] | None, differences: Mapping[str, float]
) -> list[_Edge]:
    edges: dict[tuple[Key, Key, bool], _Edge] = {}
    phantoms: dict[Key, Key] = {("factor", f): ("item", j) for f, j in spec.phantom_items.items()}
    for p in spec.parameters:
        if not spec.is_phantom_link(p) and (endpoints := _get_endpoints(spec, p)):
            endpoints = (
                phantoms.get(endpoints[0], endpoints[0]),
                phantoms.get(endpoints[1], endpoints[1]),
            )
            modifier = p.label or ("" if p.fixed is None else f"{p.fixed:g}")
            label = modifier if estimates is None else _format_estimate(estimates[p.name])
            if p.name in differences:
                label = _DIFFERENCE_PREFIX + _format_estimate(differences[p.name])
            key = (*endpoints, p.op == "~~")
            # An edge that represents several coefficients has no label.
            text = "" if key in edges else "GP" if spec.is_gp_parameter(p) else label
            edges[key] = _Edge(*endpoints, text, p.op == "~~")
    return list(edges.values())


def _format_estimate(value: float) -> str:
    return (f"{value:.2f}" if 0.005 <= abs(value) < 1000 else f"{value:.1g}").replace("-", "−")


def _get_endpoints(spec: FactorSpec, p: Parameter) -> tuple[Key, Key] | None:
    """Return the source and target nodes of the edge for `p`, or None if it is not drawn."""
    if STYLE in (p.lhs, p.rhs):
        return None
    if p.kind == "group_sd":
        grouping = spec.groupings[p.row]
        if grouping.reliability is None:
            return None
        return ("covariate", f"1 | {grouping.column}"), ("rel", grouping.reliability)
    if p.kind == "correlation" and (rel_index := p.row - len(spec.factors)) >= 0:
        # To limit clutter, draw a reliability factor's correlation with its own factor only.
        is_own_factor = spec.reliabilities[rel_index] == p.column
        return (("factor", p.column), ("rel", rel_index)) if is_own_factor else None
    if p.kind not in _EDGE_ROLES:
        return None
    source, target = _EDGE_ROLES[p.kind]
    is_covariate = source in ("predictor", "covariate")
    return (source, get_covariate_name(spec, p.column) if is_covariate else p.column), (
        target,
        p.row,
    )


def _route_edge(edge: _Edge, nodes: Mapping[Key, Node]) -> NDArray[np.float64]:
    """Compute the points of `edge`, from the source's boundary to the target's."""
    a, b, t = nodes[edge.source], nodes[edge.target], _CURVE_POSITIONS[:, None]
    if (edge.source[0], edge.target[0]) == ("factor", "rel"):
        return _route_across_items(a, b, max(n.crossing_y for n in nodes.values()))
    if abs(a.x - b.x) < (a.width + b.width) / 2:
        side = 1 if edge.source[0] == "item" else -1
        # Offset the endpoints, so that a node's incoming and outgoing edges do not coincide.
        angle = 0.0 if side == 1 else 0.5 * np.sign(b.y - a.y) / (1 + abs(b.y - a.y) / 2)
        start, end = _get_boundary_point(a, side, angle), _get_boundary_point(b, side, -angle)
        arc_height = compute_arc_height(a.y - b.y) * (1.5 if side == 1 else 1)
        return (1 - t) * start + t * end + 4 * t * (1 - t) * [side * arc_height, 0]
    side = 1 if b.x > a.x else -1
    angle = 0.6 * np.arctan2(b.y - a.y, abs(b.x - a.x))
    straight = (1 - t) * _get_boundary_point(a, side, angle) + t * _get_boundary_point(
        b, -side, -angle
    )
    # Curve around other latent nodes, which would otherwise appear to be the source.
    others = [n for n in nodes.values() if n.is_latent and n not in (a, b)]
    curves = [straight + 4 * t * (1 - t) * [0, offset] for offset in _CURVE_OFFSETS]
    return next(
        (route for route in curves if not any(_intersects_node(n, route) for n in others)), straight
    )


def _intersects_node(node: Node, route: NDArray[np.float64]) -> bool:
    offsets = (route - [node.x, node.y]) / [node.width / 2 + 0.05, node.height / 2 + 0.05]
    return bool((np.hypot(*offsets.T) < 1).any())


def _get_boundary_point(node: Node, side: int, angle: float) -> NDArray[np.float64]:
    """Return a boundary point on the left (-1) or right (1); on an ellipse, at `angle` radians."""
    angle *= node.is_latent
    offset = side * node.width * np.cos(angle), node.height * np.sin(angle)
    return np.array([node.x, node.y]) + np.array(offset) / 2


def _route_across_items(factor: Node, rel: Node, max_crossing_y: float) -> NDArray[np.float64]:
    """Route an edge from `factor` to `rel`, through the space above the factor's items."""
    crossing_y, t = factor.crossing_y or max_crossing_y, _CURVE_POSITIONS[::2, None]
    start = np.array([factor.x, factor.y + factor.height / 2])
    end, control_x = np.array([rel.x, rel.y + rel.height / 2]), rel.x
    if rel.y != factor.y:
        # The target belongs to another factor: avoid the reliability factors in between.
        end, control_x = (
            _get_boundary_point(rel, -1, 0.8 * np.sign(crossing_y - rel.y)),
            rel.x - rel.width / 2 - 0.3,
        )

    def evaluate_bezier(a: ArrayLike, corner: ArrayLike, b: ArrayLike) -> NDArray[np.float64]:
        return np.hstack([(1 - t) ** 3, 3 * t * (1 - t), t**3]) @ np.array([a, corner, b])

    first_half = evaluate_bezier(start, [factor.x, crossing_y], [0.0, crossing_y])
    return np.vstack(
        [first_half, evaluate_bezier([0.0, crossing_y], [control_x, crossing_y], end)[1:]]
    )


def _draw_edge(ax: style.Axes, edge: _Edge, route: NDArray[np.float64], scale: float) -> None:
    linestyle = "--" if edge.is_correlation else "-"
    ax.plot(*route[1:-1].T, color=edge.color, linewidth=0.7 * scale, linestyle=linestyle, zorder=1)
    for segment in [route[-3:], *([route[2::-1]] if edge.is_correlation else [])]:
        head = FancyArrowPatch(
            path=Path(segment[[0, -1]]),
            arrowstyle="-|>",
            mutation_scale=7 * scale,
            color=edge.color,
            linewidth=0.7 * scale,
        )
        ax.add_patch(head)
    if not edge.is_correlation:
        ax.plot(*route[:2].T, color=edge.color, linewidth=0.7 * scale, zorder=1)


def _draw_node(ax: style.Axes, node: Node, fill: str, scale: float) -> None:
    corner = node.x - node.width / 2, node.y - node.height / 2
    shape = (
        Ellipse((node.x, node.y), node.width, node.height)
        if node.is_latent
        else Rectangle(corner, node.width, node.height)
    )
    shape.set(facecolor=fill, edgecolor=style.BLACK, linewidth=0.8 * scale, zorder=2)
    ax.add_patch(shape)
    text = ax.text(node.x, node.y, style.escape_text(node.text), ha="center", va="center_baseline")
    text.set(color=style.BLACK, fontsize=style.FONT_SIZE * scale)


def _draw_labels(
    ax: style.Axes, edges: list[_Edge], routes: list[NDArray], nodes: list[Node], scale: float
) -> None:
    """Place each label at the point of its edge that minimizes overlap and displacement."""
    occupied = [(n.x, n.y, n.width / 2, n.height / 2) for n in nodes]
    for edge, route in zip(edges, routes, strict=True):
        if not edge.label:
            continue
        half_size = 0.031 * len(edge.label) + 0.02, 0.06
        boxes = np.array(occupied)
        overlap = (boxes[:, 2:] + half_size - np.abs(route[:, None] - boxes[:, :2])).clip(0)
        is_fan_edge = edge.target[0] == "item" != edge.source[0] or edge.source[0] == "covariate"
        default_position = 0.7 if is_fan_edge else 0.5
        # Paths from one factor to several reliability factors share their first half.
        if (edge.source[0], edge.target[0]) == ("factor", "rel") and route[0, 1] != route[-1, 1]:
            default_position = 0.92
        x, y = route[
            np.argmin(
                500 * overlap.prod(axis=2).sum(axis=1) + np.abs(_CURVE_POSITIONS - default_position)
            )
        ]
        occupied.append((x, y, *half_size))
        text = ax.text(x, y, style.escape_text(edge.label), ha="center", va="center")
        text.set(color=edge.color, fontsize=(style.FONT_SIZE - 2) * scale)
        text.set_bbox({"facecolor": "white", "edgecolor": "none", "pad": 0.7})


def _build_legend(spec: FactorSpec, edges: list[_Edge]) -> dict[str, Line2D]:
    entries = {"Effect on the level": Line2D([], [], color=style.BLACK, linewidth=0.8)}
    if spec.reliabilities:
        entries["Effect on the error"] = Line2D([], [], color=style.VERMILION, linewidth=0.8)
    correlation_count = sum(
        p.kind.endswith("correlation") and p.rhs != STYLE for p in spec.parameters
    )
    if correlation_count:
        omitted_count = correlation_count - sum(edge.is_correlation for edge in edges)
        label = (
            f"Correlation ({omitted_count} with rel not drawn)" if omitted_count else "Correlation"
        )
        entries[label] = Line2D([], [], color=style.GREY, linewidth=0.8, linestyle="--")
    if any(edge.label.startswith(_DIFFERENCE_PREFIX) for edge in edges):
        entries["d: mean difference, in SDs"] = Line2D([], [], linestyle="")
    if spec.style_index is not None:
        entries["Response style is not drawn"] = Line2D([], [], linestyle="")
    return entries
