"""Node positions of a path diagram, in inches.

From left to right: predictors, outcomes and higher-order factors; factors; items; reliability
factors; and their covariates. Items form one column, so their labels never overlap.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from rich.cells import cell_len

from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.syntax.tree import STYLE

type Role = Literal["item", "factor", "rel", "predictor", "covariate"]
type Key = tuple[Role, int | str]

_ROW_HEIGHT = 0.3
_CHARACTER_WIDTH = 0.074


@dataclass(frozen=True)
class Node:
    """A rectangle or an ellipse, centered at (`x`, `y`)."""

    text: str
    x: float
    y: float
    width: float
    is_latent: bool
    # For a factor: the y coordinate above its items at which an edge can cross their column.
    crossing_y: float = 0.0

    @property
    def height(self) -> float:
        return 0.44 if self.is_latent else 0.22


def get_covariate_name(spec: FactorSpec, covariate: int) -> str:
    """Return a covariate's node label. A column's dummies or spline terms share one node."""
    term = spec.covariates[covariate]
    shared = sum(other.columns == term.columns for other in spec.covariates) > 1
    return " × ".join(term.columns) if shared else term.name


def compute_arc_height(distance: float) -> float:
    """Compute the horizontal extent of an arc between two nodes `distance` apart in one column."""
    return 0.14 + 0.15 * abs(distance)


def compute_layout(spec: FactorSpec) -> dict[Key, Node]:
    """Compute the position and size of every node."""
    if not spec.items:
        return _place_path_nodes(spec)
    nodes = _place_measurement_nodes(spec)
    heights = [node.y for node in nodes.values()]
    span = max(heights), min(heights)
    factor_nodes = [node for (role, _), node in nodes.items() if role == "factor"]
    left: dict[Key, tuple[str, bool]] = {
        ("predictor", name): (name, False)
        for name in _get_covariate_names(spec, ("factor_slope", "item_slope"))
    }
    left |= {
        ("factor", f): (factor.name, not factor.observed)
        for f, factor in enumerate(spec.factors)
        if ("factor", f) not in nodes and factor.item is None
    }
    arc_height = compute_arc_height(np.ptp([node.y for node in factor_nodes]))
    nodes |= _place_column(
        left, min(n.x - n.width / 2 for n in factor_nodes) - arc_height - 0.9, -1, span
    )
    names = [
        *_get_covariate_names(spec, ("rel_slope",)),
        *(
            f"1 | {g.column}"
            for g in spec.groupings
            if g.reliability not in (None, spec.style_index)
        ),
    ]
    right: dict[Key, tuple[str, bool]] = {("covariate", name): (name, False) for name in names}
    edge = max(node.x + node.width / 2 for node in nodes.values())
    return nodes | _place_column(right, edge + 1.0 + 0.12 * (span[0] - span[1]), 1, span)


def _place_path_nodes(spec: FactorSpec) -> dict[Key, Node]:
    """Put each variable of a path model one column to the right of its last predictor."""
    depths = [0] * len(spec.factors)
    for _, p in sorted(spec.get_parameters("path", "factor_slope"), key=lambda row: row[1].row):
        depths[p.row] = max(depths[p.row], 1 + (depths[p.column] if p.kind == "path" else 0))
    columns: list[dict[Key, tuple[str, bool]]] = [{} for _ in range(max(depths) + 1)]
    columns[0] = {
        ("predictor", x): (x, False) for x in _get_covariate_names(spec, ("factor_slope",))
    }
    for f, factor in enumerate(spec.factors):
        columns[depths[f]]["factor", f] = factor.name, False
    nodes: dict[Key, Node] = {}
    edge = 0.0
    for depth, members in enumerate(columns):
        # The columns form an arch, so that direct paths pass below the mediators.
        middle = (
            0.45
            * max(map(len, columns))
            * depth
            * (len(columns) - 1 - depth)
            / max(len(columns) - 2, 1)
        )
        nodes |= _place_column(members, edge, 1, (middle, middle))
        edge = max((node.x + node.width / 2 for node in nodes.values()), default=0.0) + 1.3
    return nodes


def _get_covariate_names(spec: FactorSpec, kinds: tuple[str, ...]) -> list[str]:
    slopes = [p for p in spec.parameters if p.kind in kinds and p.lhs != STYLE]
    return [get_covariate_name(spec, p.column) for p in slopes]


def _compute_node_width(names: Iterable[str], is_latent: bool) -> float:
    text = _CHARACTER_WIDTH * max(map(cell_len, names), default=0)
    return max(0.7, 1.1 * text + 0.2) if is_latent else max(0.45, text + 0.16)


def _group_items_by_factor(spec: FactorSpec) -> dict[int, list[int]]:
    """Assign each item to its factor with the fewest items. Factors left empty come first."""
    items: dict[int, list[int]] = {}
    for _, p in spec.get_item_loadings():
        items.setdefault(p.column, []).append(p.row)
    factor_of_item = {j: f for f in sorted(items, key=lambda f: -len(items[f])) for j in items[f]}
    blocks = {f: [j for j in indices if factor_of_item[j] == f] for f, indices in items.items()}
    return dict(sorted(blocks.items(), key=lambda block: bool(block[1])))


def _place_measurement_nodes(spec: FactorSpec) -> dict[Key, Node]:
    blocks = _group_items_by_factor(spec)
    item_width = _compute_node_width((item.name for item in spec.items), False)
    width = _compute_node_width((spec.factors[f].name for f in blocks), True)

    rel_width = _compute_node_width(spec.rel_names, True)
    column_spacing = 1.1 + 0.035 * max(
        sum(p.column == f for _, p in spec.get_item_loadings()) for f in blocks
    ) * (1 if all(blocks.values()) else 2)
    nodes: dict[Key, Node] = {}
    top = 0.0
    for f, indices in blocks.items():
        row_count = max(len(indices), 2)
        middle, crossing_y = top - _ROW_HEIGHT * (row_count - 1) / 2, top + _ROW_HEIGHT * 0.95
        for k, j in enumerate(indices):
            y = middle + _ROW_HEIGHT * ((len(indices) - 1) / 2 - k)
            nodes["item", j] = Node(spec.items[j].name, 0, y, item_width, False)
        x = -(item_width + width) / 2 - column_spacing
        nodes["factor", f] = Node(spec.factors[f].name, x, middle, width, True, crossing_y)
        if f in spec.reliabilities:
            r, x = spec.reliabilities.index(f), (item_width + rel_width) / 2 + column_spacing
            nodes["rel", r] = Node(spec.rel_names[r], x, middle, rel_width, True)
        top -= _ROW_HEIGHT * (row_count + 0.9)
    return nodes


def _place_column(
    members: Mapping[Key, tuple[str, bool]], edge: float, side: int, span: tuple[float, float]
) -> dict[Key, Node]:
    """Space nodes evenly over `span`, to the left (`side` = -1) or right (1) of `edge`."""
    step = max(0.6, (span[0] - span[1]) / (len(members) + 0.5))
    nodes = {}
    for k, (key, (name, is_latent)) in enumerate(members.items()):
        width, y = (
            _compute_node_width([name], is_latent),
            sum(span) / 2 + step * ((len(members) - 1) / 2 - k),
        )
        nodes[key] = Node(name, edge + side * width / 2, y, width, is_latent)
    return nodes
