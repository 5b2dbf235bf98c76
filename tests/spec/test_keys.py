import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pyrelfac as prf
from pyrelfac.common.errors import DataError
from pyrelfac.datasets import load_data
from pyrelfac.spec.factor.build import build_factor_spec
from pyrelfac.spec.factor.keys import compute_pairwise_correlations, orient_factors
from pyrelfac.spec.factor.roles import assign_variable_roles
from pyrelfac.syntax import parse_model
from tests.scales import (
    format_factor,
    simulate_exact_correlations,
    simulate_scale,
    split_into_forms,
)

THREE_FACTORS = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9; "
BIFACTOR = (
    THREE_FACTORS + "g =~ x1+x2+x3+x4+x5+x6+x7+x8+x9; g ~~ 0*a+0*b+0*c; a ~~ 0*b+0*c; b ~~ 0*c"
)


def negate_columns(data, names):
    return data.assign(**{name: -data[name] for name in names})


def get_anchors(spec):
    return {p.lhs: (p.rhs, p.sign) for p in spec.parameters if p.sign}


def test_pairwise_correlations_match_pandas():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60, 1)) + rng.normal(size=(60, 4))
    values[rng.random(values.shape) < 0.3] = np.nan
    assert_allclose(compute_pairwise_correlations(values)[0], pd.DataFrame(values).corr())


@pytest.mark.parametrize("order", ["12345", "54321", "31524"])
@pytest.mark.parametrize("ordered", ["auto", False])
def test_bfi_keys_match_published_keys(bfi, order, ordered):
    text = "\n".join(f"{f} =~ " + " + ".join(f + i for i in order) for f in "ACENO")
    spec = build_factor_spec(text, bfi, ordered=ordered)
    assert sorted(spec.options["reverse"]) == ["A1", "C4", "C5", "E1", "E2", "O2", "O5"]
    keys = {item.name: item.key for item in spec.items}
    assert [sign == keys[item] for item, sign in get_anchors(spec).values()] == [True] * 5


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.sets(st.sampled_from([f"x{i}" for i in range(1, 10)]), max_size=4))
def test_general_factor_determines_all_keys(names):
    spec = build_factor_spec(BIFACTOR, negate_columns(load_data("holzinger_swineford"), names))
    assert set(spec.options["reverse"]) == names
    assert sum(bool(p.sign) for p in spec.parameters) == len(get_anchors(spec)) == 4
    assert all((sign < 0) == (item in names) for item, sign in get_anchors(spec).values())


@pytest.mark.parametrize(
    ("text", "flip", "reverse"),
    [
        ("f =~ x1 + x2 + x3", ["x1"], ["x1"]),
        ("f =~ x1 + x2 + x3", ["x1", "x3"], ["x2"]),
        ("f =~ x6 + x5 + x4 + x1", ["x1", "x4"], ["x6", "x5"]),
        ("f =~ x6 + x5 + x4 + x1", ["x6", "x5"], ["x6", "x5"]),
        # x9 is keyed by its primary factor c, which now correlates negatively with a.
        (THREE_FACTORS + "a =~ x9", ["x7", "x8", "x9"], []),
        (THREE_FACTORS + "a =~ x9", ["x9"], ["x9"]),
    ],
)
def test_majority_sign_sets_orientation(hs, text, flip, reverse):
    assert build_factor_spec(text, negate_columns(hs, flip)).options["reverse"] == reverse


def test_reverse_sets_keys_and_orientation(hs):
    data = negate_columns(hs, ["x5"])
    unreversed = build_factor_spec("f =~ x4 + x5 + x6", data, reverse=[])
    assert [item.key for item in unreversed.items] == [1, 1, 1]
    assert get_anchors(unreversed)["f"] in [("x4", 1), ("x6", 1)]
    reversed_spec = build_factor_spec("f =~ x4 + x5 + x6", data, reverse=["x4", "x6"])
    assert get_anchors(reversed_spec)["f"] in [("x4", -1), ("x5", 1), ("x6", -1)]


def test_marker_sets_orientation_without_changing_keys(hs):
    spec = build_factor_spec("f =~ x1 + x2 + x3", negate_columns(hs, ["x1"]), std_lv=False)
    assert get_anchors(spec) == {"f": ("x1", 1)}
    assert spec.options["reverse"] == ["x1"]
    assert get_anchors(build_factor_spec("f =~ x1 + -1*x2 + x3", hs)) == {"f": ("x2", -1)}


def test_second_order_orientation_follows_majority_sign(hs):
    spec = build_factor_spec(
        THREE_FACTORS + "g =~ a + b + c", negate_columns(hs, ["x1", "x2", "x3"])
    )
    assert get_anchors(spec)["g"] in [("b", 1), ("c", 1)]


def test_shared_label_has_consistent_sign(hs):
    spec = build_factor_spec("a =~ k*x1 + x2 + x3; b =~ k*x4 + x5 + x6", negate_columns(hs, ["x1"]))
    assert get_anchors(spec)["b"] == ("x4", -1)


def test_equal_loadings_of_negatively_correlated_items_raise(hs):
    with pytest.raises(DataError, match="'x4' and 'x5' are constrained to equal loadings"):
        build_factor_spec("f =~ k*x4 + k*x5 + k*x6", negate_columns(hs, ["x5"]))


def orient(text, data, **options):
    model = parse_model(text)
    roles = assign_variable_roles(model, set(data))
    outcomes = np.full((len(data), len(roles.factors)), np.nan)
    return orient_factors(model, roles, data.to_numpy(), outcomes, "auto", **options)


def test_independent_items_are_rarely_reversed():
    samples = [simulate_scale(60, [0] * 10, seed) for seed in range(100)]
    reversals = [-1 in orient(format_factor(x), x).keys.values() for x in samples]
    # The test's level is 5%.
    assert sum(reversals) <= 10


def test_omega_interval_of_independent_items_reaches_zero():
    data = simulate_scale(60, [0] * 10)
    fit = prf.fit(format_factor(data), data, random_seed=1, progressbar=False)
    assert fit.omega().lower["f", "pooled"] < 0.02


@pytest.mark.parametrize(("person_count", "item_count", "size"), [(30, 5, 0.7), (100, 10, 0.4)])
def test_reversed_items_are_found_in_small_samples(person_count, item_count, size):
    keys = np.where(np.arange(item_count) % 3 == 1, -1, 1)
    samples = [simulate_scale(person_count, size * keys, seed) for seed in range(50)]
    assert sum([*orient(format_factor(x), x).keys.values()] == [*keys] for x in samples) >= 45


def simulate_exact_loadings(loadings):
    correlations = np.outer(loadings, loadings)
    np.fill_diagonal(correlations, 1)
    return simulate_exact_correlations(300, correlations)


def test_unrelated_items_are_not_reversed_and_do_not_orient_the_factor():
    data = simulate_exact_loadings([-0.03, -0.03, -0.03, -0.03, 0.7, 0.7, 0.8])
    orientation = orient(format_factor(data), data)
    assert set(orientation.keys.values()) == {1}
    assert orientation.anchors == {("f", "q7"): 1}


@pytest.mark.parametrize(
    ("text", "std_lv"), [("f =~ q1 + q2 + q3 + q4", False), ("f =~ q2 + 1*q1 + q3 + q4", True)]
)
def test_marker_with_a_loading_near_zero_raises_and_names_a_better_one(text, std_lv):
    data = simulate_exact_loadings([-0.08, 0.7, 0.8, 0.7])
    with pytest.raises(DataError, match=r"(?s)^Line 1.*marker 'q1'.*NA\*q1 \+ 1\*q3"):
        build_factor_spec(text, data, std_lv=std_lv)
    spec = build_factor_spec("f =~ NA*q1 + 1*q3 + q2 + q4", data, std_lv=std_lv)
    assert get_anchors(spec) == {"f": ("q3", 1)}


def test_second_order_marker_with_a_loading_near_zero_raises(hs):
    noise = simulate_scale(len(hs), [0.8] * 3).set_index(hs.index)
    text = THREE_FACTORS + "d =~ q1 + q2 + q3; g =~ d + a + b + c"
    with pytest.raises(DataError, match="marker 'd' can't set the scale of 'g'"):
        build_factor_spec(text, hs.join(noise), std_lv=False)


def test_legacy_orientation_reverses_by_sign_and_accepts_any_marker():
    data, text = simulate_exact_loadings([-0.03, 0.7, 0.8, 0.7]), "f =~ 1*q1 + q2 + q3 + q4"
    orientation = orient(text, data, legacy=True)
    assert orientation.keys == {"q1": -1, "q2": 1, "q3": 1, "q4": 1}
    assert orientation.anchors == {("f", "q1"): 1}


def test_legacy_orientation_has_one_anchor_for_unlinked_forms():
    data = split_into_forms(simulate_scale(400, [0.75] * 6))
    assert len(orient(format_factor(data), data, legacy=True).anchors) == 1
