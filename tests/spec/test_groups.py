"""What group= and its options tie, free and refuse."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyrelfac as prf
from pyrelfac import DataError, DataWarning, Model, ModelSyntaxError
from pyrelfac.syntax import format_model, parse_model
from tests.reference.groups import simulate_groups

ONE = "f =~ x1 + x2 + x3 + x4\n"
ORDINAL = ["x1", "x2", "x3", "x4"]
DATA, RATINGS = simulate_groups(90), simulate_groups(90, ORDINAL)


def get_names(spec, block, *kinds):
    return [p.name for _, p in spec.get_parameters(*kinds) if p.block == block]


def test_groups_are_in_order_of_appearance_unless_group_label_orders_them():
    spec = Model(ONE, DATA, group="school").spec
    assert [block.name for block in spec.blocks] == ["b", "a", "c"]
    model = Model(ONE, DATA, group="school", group_label=["c", "a"])
    assert [block.name for block in model.spec.blocks] == ["c", "a"]
    assert set(model.spec.block_specs[0].data.school) == {"c"}
    assert "Left out, not in group_label: 30 rows" in repr(model)


@pytest.mark.parametrize(
    "convert", [pd.Categorical, lambda x: x + " ", lambda x: x.map({"a": 2.0, "b": 10.0, "c": 1.0})]
)
def test_any_coding_of_the_column_gives_the_same_groups(convert):
    actual = Model(ONE, DATA.assign(school=convert(DATA.school)), group="school").spec.blocks
    for block, expected in zip(actual, Model(ONE, DATA, group="school").spec.blocks, strict=True):
        np.testing.assert_array_equal(block.rows, expected.rows)


def test_rows_without_a_group_are_counted_and_left_out():
    data = DATA.assign(school=DATA.school.mask(DATA.index < 4))
    with pytest.warns(DataWarning, match="'school' is missing in 4"):
        assert len(Model(ONE, data, group="school").spec.people) == 86


@pytest.mark.parametrize(
    ("data", "equal", "expected"),
    [
        (DATA, [], []),
        (DATA, ["loadings"], ["f ~~ f"]),
        (DATA, ["loadings", "intercepts", "residuals"], ["f ~1", "f ~~ f"]),
        (DATA, ["loadings", "intercepts", "means", "lv.variances"], []),
        (RATINGS, ["thresholds"], ["x1 ~1", "x1 ~~ x1"]),
        (RATINGS, ["thresholds", "loadings", "intercepts"], ["x1 ~~ x1", "f ~1", "f ~~ f"]),
        (RATINGS, ["thresholds", "loadings", "intercepts", "residuals"], ["f ~1", "f ~~ f"]),
    ],
)
def test_ties_free_parameters_outside_the_reference_group(data, equal, expected):
    spec = Model(ONE, data, group="school", group_equal=equal).spec
    reference = {p.name for p in spec.parameters if p.block == "b"}
    freed = [p for p in spec.parameters if p.block == "c" and p.name not in reference]
    assert [p.name for p in freed if p.lhs in ("f", "x1")] == expected


def test_ties_by_label_free_nothing():
    spec = Model("f =~ a*x1 + b*x2 + c*x3; x1 ~ k*1", DATA, group="school").spec
    assert not spec.get_parameters("factor_mean", "disturbance_sd")


def test_binary_items_and_unused_categories_are_identified():
    equal = ["thresholds", "loadings", "intercepts"]
    binary = RATINGS.assign(**{x: RATINGS[x].gt(2).astype(float) for x in ORDINAL})
    for count in (1, 2, 3):
        spec = Model(ONE, binary, group="school", group_equal=equal[:count]).spec
        assert bool(get_names(spec, "a", "log_sd")) == (count == 3)
    sparse = RATINGS.assign(x1=RATINGS.x1.mask((RATINGS.school == "a") & (RATINGS.x1 == 4), 3))
    assert len(get_names(Model(ONE, sparse, group="school").spec, "a", "threshold")) == 12


def test_blocks_are_matched_by_name_or_by_number():
    def get_correlated_group(*headers):
        lines = [f"group: {x}\n{ONE}{'x1 ~~ x2' * (k == 0)}" for k, x in enumerate(headers)]
        spec = Model("\n".join(lines), DATA, group="school").spec
        return [p.block for _, p in spec.get_parameters("residual_correlation")]

    assert get_correlated_group("c", "a", "b") == ["c"]
    assert get_correlated_group(2, 1, 3) == ["a"]


def test_constant_model_keeps_the_groups_and_ties():
    options = {"group_equal": ["loadings", "rel_loadings"], "group_partial": "rel(f) =~ x1"}
    constant = Model(ONE + "rel(f) ~ 1", DATA, group="school", **options).drop_reliabilities()
    assert len({p.label for _, p in constant.spec.get_parameters("loading")}) == 4
    assert len(constant.spec.blocks) == 3


def test_equality_of_labels_ties_or_fixes():
    spec = Model("f =~ a*x1 + b*x2 + c*x3 + x4; a == b; 0.5 == c; d := 2*b", DATA).spec
    loadings = [(p.label, p.fixed) for _, p in spec.get_parameters("loading")]
    assert loadings == [("a", None), ("a", None), ("c", 0.5), (None, None)]


@pytest.mark.parametrize(
    ("text", "options", "error", "message"),
    [
        (ONE, {"group_equal": "loading"}, ValueError, "Did you mean 'loadings'"),
        (ONE, {"group_equal": "loadings", "group_partial": "f=~x9"}, ValueError, "no parameter"),
        (ONE, {"group_equal": "loadings", "group_partial": "x1~1"}, ValueError, "Add 'intercepts'"),
        (ONE, {"group_label": ["a", "z"]}, DataError, "has 'z', but no usable row"),
        (ONE, {"group_label": ["a"]}, DataError, "at least 2 groups"),
        (ONE, {"group": "age"}, DataError, "continuous"),
        (ONE, {"group": "School"}, DataError, "Did you mean 'school'"),
        (ONE, {"group": "tiny"}, DataError, r"fewer than 10 usable rows: 'rare' \(3\)"),
        (ONE, {"group": None, "group_equal": "loadings"}, ValueError, "column of the groups"),
        (ONE + "rel(f) ~ school", {}, DataError, "both the group and a variable"),
        (ONE + "f =~ c(a, b)*x5", {}, ModelSyntaxError, "2 entries.*there are 3"),
        (ONE + "f =~ c(a, b)*x5", {"group": None}, ModelSyntaxError, "group= is not set"),
        (ONE + "f ~ c(0, NA, NA)*1", {}, ModelSyntaxError, "(?s)not identified.*'intercepts'"),
        (ONE + "f ~~ c(1, NA, 1)*f", {}, ModelSyntaxError, "(?s)not identified.*marker"),
        (ONE + "f =~ flat", {}, DataError, "'flat' is constant in group 'a'"),
        (ONE + "f ~ flat", {}, DataError, "constant in the rows of group 'a'"),
        (f"group: a\n{ONE}group: z\n{ONE}", {}, ModelSyntaxError, "not the groups of the data"),
        (ONE + "x1 | a*t1", {}, ModelSyntaxError, "not an ordered item"),
    ],
)
def test_invalid_groups_raise(text, options, error, message):
    data = DATA.assign(
        tiny=np.where(DATA.index < 3, "rare", "common"), flat=DATA.x5.mask(DATA.school == "a", 2.5)
    )
    with pytest.raises(error, match=message):
        Model(text, data, **{"group": "school"} | options)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (ONE, {"group": "school", "group_equal": ["loadings", "intercepts"]}, "'thresholds' and"),
        (ONE + "x1 ~ NA*1", {}, "needs a fixed or tied threshold"),
        (ONE + "x1 | a*t4", {}, "last threshold is t3"),
        (ONE + "x1 | 1*t1 + 0*t3", {}, "thresholds must increase"),
    ],
)
def test_invalid_ordinal_constraints_raise(text, options, message):
    with pytest.raises(ModelSyntaxError, match=message):
        Model(text, RATINGS, **options)


MODIFIERS = st.sampled_from(["NA", "0.5", "a", "b"])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.lists(MODIFIERS, min_size=3, max_size=3), min_size=1, max_size=3))
def test_group_modifiers_survive_printing(entries):
    terms = [f"c({', '.join(own)})*x{j}" for j, own in enumerate(entries)]
    parsed = parse_model(f"f =~ {' + '.join(terms)}")
    labels = prf.parse(format_model(parsed))["label"].fillna("NA").tolist()
    assert labels == [x if x in ("a", "b") else "NA" for own in entries for x in own]
