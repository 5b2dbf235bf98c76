"""`add_terms` and `drop_terms` give the model that the same text and options give."""

import pickle

import numpy as np
import pandas as pd
import pytest

import pyrelfac as prf
from tests.fits import make_synthetic_fit
from tests.reference.two_level import simulate_clusters
from tests.synthetic import make_item_data

DATA = prf.load_data("holzinger_swineford")
CLUSTERS = simulate_clusters([6] * 30).rename(columns={f"y{j}": f"x{j}" for j in range(1, 5)})
TWO = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6\n"
SCALAR = {"group": "school", "group_equal": ["loadings", "intercepts"]}


def describe_parameters(model):
    """Map each parameter to its fixed value, its prior and the parameters that equal it."""
    table = model.spec.parameters
    return {
        p.qualified_name: (
            p.fixed,
            str(p.prior),
            {x.qualified_name for x in table if x is p or (p.label and x.label == p.label)},
        )
        for p in table
    }


def assert_same_model(actual, expected):
    assert describe_parameters(actual) == describe_parameters(expected)
    assert actual.spec.options == expected.spec.options
    assert actual.spec.parsed.definitions == expected.spec.parsed.definitions
    assert actual.spec.data.index.equals(expected.spec.data.index)


def make_row(lhs, op, rhs, group=None):
    return pd.Series({"lhs": lhs, "op": op, "rhs": rhs, "group": group, "index": 9.0})


@pytest.mark.parametrize(
    ("before", "terms", "after"),
    [
        ("", "x1 ~~ x4; f =~ x9", "x1 ~~ x4; f =~ x9"),
        ("", "rel(f) ~ 1", "rel(f) ~ 1"),
        ("rel(f) ~ age", "rel(f) ~ gp(f)", "rel(f) ~ gp(f) + age"),
        ("", "g ~ a*f; f ~ b*age; ab := a*b", "g ~ a*f; f ~ b*age; ab := a*b"),
        ("", "f ~~ 0*g", "f ~~ 0*g"),
        ("g ~ a*age; f ~ c*age", "a == c", "g ~ a*age; f ~ c*age; a == c"),
    ],
)
def test_drop_terms_reverses_add_terms(before, terms, after):
    model = prf.Model(TWO + before, DATA)
    added = model.add_terms(terms)
    assert_same_model(added, prf.Model(TWO + after, DATA))
    assert_same_model(added.drop_terms(terms), model)
    assert model.text == TWO + before


@pytest.mark.parametrize(
    ("before", "terms", "after"),
    [
        ("f =~ x1 + x2 + x3", "f =~ a*x1 + a*x2", "f =~ a*x1 + a*x2 + x3"),
        ("f =~ a*x1 + a*x2 + a*x3", make_row("f", "=~", "x2"), "f =~ a*x1 + x2 + a*x3"),
        (TWO + "f ~~ 0*g", make_row("g", "~~", "f"), TWO),
        ("f =~ x1 + x2 + x3; x1 ~ 4*1", make_row("x1", "~1", ""), "f =~ x1 + x2 + x3"),
        (
            "f =~ a*x1 + b*x2 + c*x3; a == b; b == c; d := a - b",
            make_row("f", "=~", "x2"),
            "f =~ a*x1 + b*x2 + c*x3; a == c; d := a - b",
        ),
    ],
)
def test_add_terms_replaces_or_releases_a_constraint(before, terms, after):
    assert_same_model(prf.Model(before, DATA).add_terms(terms), prf.Model(after, DATA))


def test_dropping_a_default_covariance_fixes_it_at_zero():
    for text in (TWO, TWO + "f ~~ g"):
        dropped = prf.Model(text, DATA).drop_terms("g ~~ f")
        assert_same_model(dropped, prf.Model(TWO + "g ~~ 0*f", DATA))


def test_options_are_kept_except_for_a_dropped_item():
    data, prior = make_item_data(200, categories=5), prf.Prior("Normal", mu=0.5, sigma=0.2)
    ordered, priors = ["x1", "x2", "x3"], {"f =~ x1": prior, "f =~ x2": prior}
    options = {"std_lv": True, "reverse": ["x2"], "errors": "normal", "response_style": False}
    text = "f =~ x1 + x2 + x3 + x4 + x5; x2 ~~ x3"
    model = prf.Model(text, data, ordered=ordered, priors=priors, **options)
    options |= {"reverse": [], "ordered": ["x1", "x3"], "priors": {"f =~ x1": prior}}
    expected = prf.Model("f =~ x1 + x3 + x4 + x5; rel(f) ~ 1", data, **options)
    # The model has its own copies.
    ordered.clear()
    data.loc[:, "x4"] = 1.0
    assert_same_model(model.drop_terms("f =~ x2").add_terms("rel(f) ~ 1"), expected)


def test_dropping_a_factor_drops_its_other_terms():
    model = prf.Model(TWO + "g ~ f; rel(g) ~ 1; x1 ~~ x4", DATA)
    assert model.drop_terms("g =~ x4 + x5 + x6").text == "f =~ x1 + x2 + x3"


def test_dropping_a_covariate_restores_its_rows():
    data = DATA.assign(age=DATA.age.mask(DATA.index < 5))
    with pytest.warns(prf.DataWarning, match="Dropped 5 rows"):
        model = prf.Model(TWO + "f ~ age", data)
    assert (len(model.spec.data), len(model.drop_terms("f ~ age").spec.data)) == (296, 301)


def test_a_loaded_model_gets_the_automatic_options_of_a_new_one(tmp_path):
    data, text = make_item_data(200, categories=5), "f =~ x1 + x3 + x4 + x5"
    make_synthetic_fit(text, data).save(tmp_path / "fit.nc", columns="x2")
    edited = prf.load(tmp_path / "fit.nc").model.add_terms("f =~ x2; rel(f) ~ 1")
    assert_same_model(edited, prf.Model(text + " + x2; rel(f) ~ 1", data))


def test_the_largest_modification_index_is_the_known_cross_loading(constant_fit):
    table, model = constant_fit.suggest_modifications(), constant_fit.model
    rows = table.query("op == '=~'")
    for terms in (rows.iloc[0], rows.head(1), next(rows.itertuples()), [rows.iloc[0].to_dict()]):
        assert model.add_terms(terms).text.startswith("visual =~ x1 + x2 + x3 + x9\n")


def test_an_equality_of_two_groups_is_released_through_group_partial():
    model = prf.Model(TWO, DATA, **SCALAR)
    expected = prf.Model(TWO, DATA, group_partial=["x3 ~1"], **SCALAR)
    for terms in (make_row("x3", "~1", "", "Grant-White"), "x3 ~ 1"):
        assert_same_model(model.add_terms(terms), expected)
    text = "f =~ x1 + x2; g =~ x4 + x5 + x6"
    assert_same_model(expected.drop_terms("f =~ x3"), prf.Model(text, DATA, **SCALAR))


def test_an_equality_of_three_groups_is_released_in_one():
    data = DATA.assign(school=np.resize(["a", "b c", "d"], len(DATA)))
    edited = prf.Model(TWO, data, **SCALAR).add_terms(make_row("f", "=~", "x2", "b c"))
    expected = prf.Model(TWO.replace("x2", "c(p, q, p)*x2"), data, **SCALAR)
    assert_same_model(edited, expected)


def test_the_reference_groups_variance_is_released_by_freeing_the_others():
    data = DATA.assign(school=np.resize(["a", "b", "c"], len(DATA)))
    options = {"group": "school", "group_equal": ["loadings", "lv_variances"]}
    edited = prf.Model(TWO, data, **options).add_terms(make_row("f", "~~", "f", "a"))
    expected = prf.Model(TWO + "f ~~ c(1, NA, NA)*c(u, v, v)*f", data, **options)
    assert_same_model(edited, expected)
    assert "f ~~ f [b]" in describe_parameters(edited)


def test_a_term_is_added_to_and_dropped_from_one_group():
    model = prf.Model(TWO, DATA, group="school")
    edited = model.add_terms(make_row("x1", "~~", "x4", "Grant-White"))
    added = set(describe_parameters(edited)) - set(describe_parameters(model))
    assert added == {"x1 ~~ x4 [Grant-White]"}
    assert_same_model(edited.drop_terms("group: Grant-White; x1 ~~ x4"), model)


def test_a_term_is_added_to_one_level():
    data = CLUSTERS
    model = prf.Model("f =~ x1 + x2 + x3 + x4", data, cluster="id")
    edited = describe_parameters(model.add_terms("level: 2; x1 ~~ x2"))
    assert edited.pop("x1 ~~ x2 [between]")
    assert edited == describe_parameters(model)
    expected = prf.Model(model.text + "; rel(f) ~ 1; sd(f) ~ 0", data, cluster="id")
    assert_same_model(model.add_terms("rel(f) ~ 1; sd(f) ~ 0"), expected)


def test_a_path_model_keeps_its_type_with_one_regression_left():
    model = prf.Model("x4 ~ x1; x5 ~ x4", DATA)
    assert_same_model(model.drop_terms("x5 ~ x4"), prf.Model("x4 ~ x1; x4 ~~ x4", DATA))


def test_a_pickled_model_can_be_edited():
    model = pickle.loads(pickle.dumps(prf.Model(TWO, DATA, **SCALAR)))
    assert_same_model(model.add_terms("x1 ~~ x4"), prf.Model(TWO + "x1 ~~ x4", DATA, **SCALAR))


def test_a_mixed_model_gains_and_loses_terms():
    data = CLUSTERS
    model = prf.Model("x1 ~ x2 + (1 | id)", data, family="student")
    terms = "x1 ~ day + (0 + day | id); rel(x1) ~ (1 | id)"
    text = "x1 ~ x2 + day + (1 + day | id); rel(x1) ~ (1 | id)"
    assert_same_model(model.add_terms(terms), prf.Model(text, data, family="student"))
    assert model.add_terms(terms).drop_terms(terms).text == model.text
    with pytest.raises(prf.ModelSyntaxError, match="mixed model of x1"):
        model.add_terms("x3 ~ day")


@pytest.mark.parametrize(
    ("method", "terms", "error", "message"),
    [
        ("add_terms", "f =~ x1", prf.ModelSyntaxError, "has f =~ x1 already"),
        ("add_terms", "rel(f) ~ age", prf.ModelSyntaxError, "these terms already"),
        ("add_terms", " # nothing", prf.ModelSyntaxError, "empty"),
        ("add_terms", "f =~ x99", prf.DataError, "no column 'x99'"),
        ("add_terms", "group: a; x1 ~~ x2", ValueError, "no group 'a'"),
        ("add_terms", 3, TypeError, "not int"),
        ("add_terms", pd.Series([1.0]), TypeError, "lhs, op and rhs"),
        ("drop_terms", "f =~ x4", prf.ModelSyntaxError, "no term f =~ x4"),
        ("drop_terms", "rel(f) ~ sex", prf.ModelSyntaxError, "Its terms are age"),
        ("drop_terms", "rel(g) ~ 1", prf.ModelSyntaxError, r"no line for rel\(g\)"),
    ],
)
def test_invalid_terms_are_refused(method, terms, error, message):
    with pytest.raises(error, match=message):
        getattr(prf.Model(TWO + "rel(f) ~ age", DATA), method)(terms)
