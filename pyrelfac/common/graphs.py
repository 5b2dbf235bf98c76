"""Algorithms on graphs."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def find_connected_components(node_count: int, pairs: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Return the components of the graph with edges `pairs`, ordered by their lowest node."""
    edges = np.array(list(pairs), dtype=int).reshape(-1, 2)
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(node_count, node_count))
    component_count, labels = connected_components(graph, directed=False)
    return [np.flatnonzero(labels == label).tolist() for label in range(component_count)]
