"""Residual correlations among censored or ordered items."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyrelfac.common.graphs import find_connected_components
from pyrelfac.datasets import load_data
from pyrelfac.spec.factor.build import build_factor_spec
from pyrelfac.spec.factor.constant import build_constant_factor_spec

# y2, y4, y6 and y7 have over 20% of responses at a limit. The first three share a block.
BOLLEN = """
    ind60 =~ x1 + x2 + x3;  dem60 =~ y1 + y2 + y3 + y4;  dem65 =~ y5 + y6 + y7 + y8
    dem60 ~ ind60;  dem65 ~ ind60 + dem60
    y1 ~~ y5;  y2 ~~ y4 + y6;  y3 ~~ y7;  y4 ~~ y8;  y6 ~~ y8
"""
BOLLEN_TWO_REL = BOLLEN + "rel(dem60) + rel(dem65) ~ 1"


def get_censored_items(text, **options):
    spec = build_factor_spec(text, load_data("political_democracy"), **options)
    assert build_constant_factor_spec(spec).items == spec.items
    return list(spec.options["censored"])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=8))
def test_connected_components_match_transitive_closure(pairs):
    adjacency = np.eye(8, dtype=bool)
    for pair in pairs:
        adjacency[pair] = adjacency[pair[::-1]] = True
    reachable = np.linalg.matrix_power(adjacency, 8)
    expected = sorted({tuple(np.flatnonzero(row).tolist()) for row in reachable})
    assert find_connected_components(8, pairs) == list(map(list, expected))


@pytest.mark.parametrize(
    ("factor", "expected"),
    [("ind60", ["y7"]), ("dem60", ["y2", "y4", "y7"]), ("dem65", ["y6", "y7"])],
)
def test_oversized_block_censors_only_items_with_reliability_factor(factor, expected):
    assert get_censored_items(BOLLEN + f"rel({factor}) ~ 1") == expected


def test_required_or_explicit_censoring_is_never_dropped():
    assert get_censored_items(BOLLEN_TWO_REL) == ["y2", "y4", "y6", "y7"]
    explicit = ["y2", "y4", "y6"]
    assert get_censored_items(BOLLEN + "rel(ind60) ~ 1", censored=explicit) == explicit
    assert get_censored_items(BOLLEN_TWO_REL, censored=["y2", "y6"]) == ["y2", "y6"]
    assert (
        get_censored_items(BOLLEN_TWO_REL, censored=False)
        == get_censored_items(BOLLEN_TWO_REL, censored=np.False_)
        == []
    )
