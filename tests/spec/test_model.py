"""Building the parameter table: structure, modifiers, identification and priors."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyrelfac.common.errors import DataError, ModelSyntaxError
from pyrelfac.common.priors import Prior
from pyrelfac.datasets import load_data
from pyrelfac.spec.factor.build import build_factor_spec
from pyrelfac.spec.prior_table import resolve_keys

ONE_FACTOR = "a =~ x1 + x2 + x3; "
TWO_FACTORS = ONE_FACTOR + "b =~ x4 + x5 + x6; "
THREE_FACTORS = TWO_FACTORS + "c =~ x7 + x8 + x9; "
LAVAAN_FITS = json.loads((Path(__file__).parents[1] / "data" / "lavaan_fits.json").read_text())[
    "fits"
]


def get_parameter_names(spec, kind):
    return [p.name for _, p in spec.get_parameters(kind)]


@pytest.mark.parametrize("fit", LAVAAN_FITS.values(), ids=LAVAAN_FITS)
def test_parameter_count_matches_lavaan(fit, hs, bfi):
    democracy = load_data("political_democracy")
    data = {"hs1939.csv": hs, "bfi.csv": bfi, "political_democracy.csv": democracy}[fit["data"]]
    spec = build_factor_spec(fit["model"], data, ordered=False)
    assert len({p.name for p in spec.parameters}) == len(spec.parameters) == fit["npar"]


@pytest.mark.parametrize(
    ("text", "correlations"),
    [
        (THREE_FACTORS + "a ~~ 0*c", ["a ~~ b", "b ~~ c"]),
        (THREE_FACTORS + "b + c ~ a", ["b ~~ c"]),
        (THREE_FACTORS + "b ~ a; c ~ b", []),
        (THREE_FACTORS + "b ~ 0*a; c ~ age", ["b ~~ c"]),
        (THREE_FACTORS + "g =~ a + b + c", []),
        (THREE_FACTORS + "g =~ a + b", ["c ~~ g"]),
        (TWO_FACTORS + "b ~ a; x7 ~ a", ["b ~~ x7"]),
        (TWO_FACTORS + "rel(a) ~ 1", ["a ~~ b", "a ~~ rel(a)", "b ~~ rel(a)"]),
        (TWO_FACTORS + "rel(a) + rel(b) ~ gp(a)", ["a ~~ b", "b ~~ rel(b)", "rel(a) ~~ rel(b)"]),
    ],
)
def test_default_correlations(hs, text, correlations):
    spec = build_factor_spec(text, hs)
    assert get_parameter_names(spec, "correlation") == correlations
    variables = [f.name for f in spec.factors]
    variables += [f"rel({variables[f]})" for f in spec.reliabilities]
    for _, p in spec.get_parameters("correlation"):
        assert p.row > p.column
        assert {variables[p.row], variables[p.column]} == {p.lhs, p.rhs}


def test_mediator_is_observed_factor_in_topological_order(hs):
    hs.loc[0, "x7"] = np.nan
    spec = build_factor_spec(
        TWO_FACTORS + "a ~ k*x7; x7 ~ m*b + sex; x2 ~ age; a ~~ v*a; km := k*m/v", hs
    )
    assert [(f.name, f.observed) for f in spec.factors] == [("b", 0), ("x7", 1), ("a", 0)]
    paths = [(p.row, p.column, p.label) for _, p in spec.get_parameters("path")]
    assert paths == [(2, 1, "k"), (1, 0, "m")]
    assert get_parameter_names(spec, "factor_slope") + get_parameter_names(spec, "item_slope") == [
        "x7 ~ sex[male]",
        "x2 ~ age",
    ]
    np.testing.assert_allclose(spec.people.outcomes[:, 1], (hs.x7 - hs.x7.mean()) / hs.x7.std())
    assert spec.variance_labels == {2: "v"}
    assert spec.parsed.definitions[0].labels == ("k", "m", "v")


def test_spec_records_gp_terms_and_groupings(hs):
    hs.loc[0, "age"] = 30
    spec = build_factor_spec(
        ONE_FACTOR + "rel(a) ~ gp(a) + a + gp(age, m=20) + age + (1 | school)", hs
    )
    factor_smooth, age_smooth = spec.smooths
    assert (factor_smooth.factor, factor_smooth.m, factor_smooth.boundary) == (0, 40, 7.5)
    assert (age_smooth.covariate, age_smooth.m) == (0, 20)
    assert age_smooth.boundary > spec.people.covariates[0, 0] + 1 > 7.5
    assert get_parameter_names(spec, "rel_slope") + get_parameter_names(spec, "rel_path") == [
        "rel(a) ~ age",
        "rel(a) ~ a",
    ]
    assert list(np.take(spec.groupings[0].levels, spec.people.groups[:, 0])) == list(hs.school)
    assert len({p.name for p in spec.parameters}) == len(spec.parameters)


@pytest.mark.parametrize(
    ("text", "std_lv", "variances", "fixed"),
    [
        (TWO_FACTORS, False, [None, None], {"a =~ x1": 1, "b =~ x4": 1}),
        ("a =~ NA*x1 + x2 + x3; a ~~ 2*a", False, [2], {}),
        ("a =~ k*x1 + k*x2 + x3", False, [None], {"a =~ x1": 1, "a =~ x2": 1}),
        ("a =~ x1 + 0.5*x2 + x3; x1 ~ 0*1", True, [None], {"a =~ x2": 0.5, "x1 ~1": 0}),
        ("a =~ x1 + k*x2 + x3; b =~ x4 + k*x5 + x6", True, [1, None], {}),
        ("a =~ 1*x1; x1 ~~ 0.3*x1", True, [None], {"a =~ x1": 1, "x1 ~~ x1": 0.3}),
        (THREE_FACTORS + "g =~ 1*a + b + c", True, [None, 1, 1, 1], {"g =~ a": 1}),
    ],
)
def test_modifiers_determine_factor_variances(hs, text, std_lv, variances, fixed):
    spec = build_factor_spec(text, hs, std_lv=std_lv)
    assert [factor.variance for factor in spec.factors] == variances
    assert {p.name: p.fixed for p in spec.parameters if p.fixed is not None} == fixed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO_FACTORS + "a ~ b; b ~ a", "form a cycle"),
        (THREE_FACTORS + "g =~ a + b + c; a ~ g", "specified twice"),
        (TWO_FACTORS + "b ~ x1; rel(a) ~ 1", "error of 'x1', which is in a regression"),
        ("a =~ k*x1 + k*x2 + x3; x4 ~ x1", "loading of 'x1' can be tied only"),
        (ONE_FACTOR + "x2 ~ x1", "not identified.*x2 ~ x1"),
        (TWO_FACTORS + "b ~ x1:age", "'x1' can't also be a predictor"),
        (ONE_FACTOR + "rel(a) ~ x1", "'x1' can't also be a predictor"),
        (TWO_FACTORS + "b ~ a:age", "Interactions with a factor"),
        (ONE_FACTOR + "rel(a) ~ a * age", "Interactions and transforms of a factor"),
        (ONE_FACTOR + "rel(a) ~ I(a^2)", r"gp\(a\)"),
        (ONE_FACTOR + "rel(a) ~ (1 + age | school)", "Random slopes"),
        (ONE_FACTOR + "a ~ age*sex", r"age \+ sex \+ age:sex"),
        (THREE_FACTORS + "g =~ a + b + c; rel(g) ~ 1", "second-order factor"),
        (ONE_FACTOR + "a =~ 0*x4", "'x4' measures no factor"),
        (ONE_FACTOR + "x1 ~~ -1*x1", "must be positive"),
        (ONE_FACTOR + "x1 ~~ 0*x1; rel(a) ~ 1", "has an error variance of 0"),
        (TWO_FACTORS + "x1 ~~ 0*x1 + x4", "its error can't covary"),
        (ONE_FACTOR + "a ~ 1", "free factor mean needs intercepts"),
        (ONE_FACTOR + "a ~~ NA*a", "scale of 'a' is not identified"),
        ("a =~ k*x1 + x2 + x3; x2 ~~ k*x2", "error variance equal to an earlier loading"),
        ("a =~ x1; x1 ~~ x1", "one item.*\n.*\n.*\n.*x1 ~~ 0.3"),
        ("a =~ x1 + x2", "only two items"),
        ("a =~ x1 + x2; rel(a) ~ age", "only two items"),
        (ONE_FACTOR + "b =~ x4 + x5; a ~~ 0*b", "'b' has only two items"),
        (TWO_FACTORS + "g =~ a + b", "only two factors"),
        (ONE_FACTOR + "x1 ~~ x2", "not identified.*x1 ~~ x2"),
        (TWO_FACTORS + "b ~ a; a ~~ b", "not identified.*b ~ a"),
        (ONE_FACTOR + "a + x1 + x2 + x3 ~ age", "not identified.*a ~ age"),
        (
            THREE_FACTORS + "g =~ x1+x2+x3+x4+x5+x6+x7+x8+x9",
            r"(?s)bifactor.*g ~~ 0\*a \+ 0\*b \+ 0\*c",
        ),
        ("a =~ x1; x1 ~~ 0.3*x1; rel(a) ~ 1", "with 1 item"),
    ],
)
def test_invalid_models_raise_with_position(hs, text, message):
    with pytest.raises(ModelSyntaxError, match=message) as error:
        build_factor_spec(text, hs)
    assert str(error.value).startswith("Line 1, column")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("age =~ x1 + x2 + x3", {}, "factor 'age' has the name of a column"),
        ("visual =~ x1 + x2 + x3; visaul ~ age", {}, "Did you mean 'visual'"),
        ("visual =~ x1 + x2 + x3; rel(visual) ~ gp(visaul)", {}, "Did you mean 'visual'"),
        (ONE_FACTOR + "sex ~ a", {}, "outcome of a regression can't be categorical"),
        (ONE_FACTOR + "grade ~ a", {"ordered": ["grade"]}, "ordered outcomes"),
        (ONE_FACTOR + "rel(a) ~ gp(sex)", {}, r"Write sex instead of gp\(sex\)"),
        (ONE_FACTOR + "rel(a) ~ (1 | x7)", {}, "'x7' has 301 levels for 301 rows"),
    ],
)
def test_models_incompatible_with_data_raise_data_error(hs, text, options, message):
    with pytest.raises(DataError, match=message):
        build_factor_spec(text, hs.assign(x7=np.arange(301) + 0.5), **options)


@pytest.mark.parametrize(
    "text",
    [
        "a =~ k*x1 + k*x2",
        "a =~ 1000*x1 + x2 + x3; b =~ 0.001*x4 + x5 + x6",
        "a =~ x1 + x2; a ~ age",
        "a =~ x1 + x2; x7 ~ a",
        "a =~ x1 + x2; b =~ x4 + x5",
        "a =~ x1 + x2 + x3 + x4; x1 ~~ x2",
        "a =~ k*x1 + k*x2 + k*x3; x1 ~~ e*x1; x2 ~~ e*x2; x1 ~ i*1; x2 ~ i*1; a ~ 0*1",
        "i =~ 1*x1 + 1*x2 + 1*x3; s =~ 0*x1 + 1*x2 + 2*x3",
        TWO_FACTORS + "a ~ age; b ~ a; a ~~ b",  # age is an instrument
        ONE_FACTOR + "a + x1 + x2 ~ age",
    ],
)
def test_identified_models_have_one_anchor_per_factor(hs, text):
    spec = build_factor_spec(text, hs)
    assert sum(bool(p.sign) for p in spec.parameters) == sum(not f.observed for f in spec.factors)


def test_long_factor_chain_is_identified():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 120))).add_prefix("x")
    lines = [f"f{f} =~ " + " + ".join(f"x{4 * f + j}" for j in range(4)) for f in range(30)]
    lines += [f"f{f} ~ " + " + ".join(f"f{g}" for g in range(f)) for f in range(1, 30)]
    assert len(build_factor_spec("\n".join(lines), data).get_parameters("path")) == 435
    with pytest.raises(ModelSyntaxError, match="not identified"):
        build_factor_spec("\n".join([*lines, "f28 ~~ f29"]), data)


def test_ordered_item_parameters_and_identification(likert):
    spec = build_factor_spec("f =~ q1 + q2 + q3 + q4; q1 ~~ q2; rel(f) ~ 1", likert)
    assert get_parameter_names(spec, "threshold")[:5] == [
        "q1 | t1",
        "q1 | t2",
        "q1 | t3",
        "q1 | t4",
        "q2 | t1",
    ]
    assert not get_parameter_names(spec, "intercept") + get_parameter_names(spec, "log_sd")
    assert {p.prior for _, p in spec.get_parameters("loading")} == {Prior("Normal", sigma=1.5)}
    assert {p.prior for _, p in spec.get_parameters("rel_loading")} == {
        Prior("HalfNormal", sigma=0.5)
    }
    assert build_factor_spec("f =~ q1 + q2 + q3 + q4; rel(f) ~ 1", likert > 2).reliabilities == (0,)
    for text, data, message in [
        ("f =~ q1 + q2 + q3; rel(f) ~ 1", likert > 2, "3 binary items"),
        ("f =~ q1; q1 ~~ q1", likert, "one item"),
        ("f =~ q1 + q2", likert, "only two items"),
    ]:
        with pytest.raises(ModelSyntaxError, match=message):
            build_factor_spec(text, data)


def test_priors_by_class_name_and_label(hs):
    wide, narrow, lkj = Prior("Normal", sigma=5), Prior("Laplace", b=0.1), Prior("LKJ", eta=2)
    priors = {"a=~x1": narrow, "loading": wide, "correlation": lkj, "x4 ~ 1": wide}
    spec = build_factor_spec("a =~ k*x1 + k*x2 + x3; b =~ x4 + x5 + x6", hs, priors=priors)
    assert [p.prior for _, p in spec.get_parameters("loading")] == [narrow] * 2 + [wide] * 4
    assert [p.prior.arguments["sigma"] for _, p in spec.get_parameters("intercept")] == [
        1,
        1,
        1,
        5,
        1,
        1,
    ]
    assert spec.parameters[-1].prior == lkj
    values = resolve_keys({"k": 0.7, "b ~~ a": 0.3}, spec.parameters, "values")
    assert values == {0: 0.7, 1: 0.7, len(spec.parameters) - 1: 0.3}


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"loadings": Prior("Normal")}, "Did you mean 'loading'"),
        ({"a =~ x9": Prior("Normal")}, "no class or parameter"),
        ({"loading": "Normal(0, 1)"}, "must be a pyrelfac.Prior"),
        (Prior("Normal"), "takes a dict"),
        ({"loading": Prior("LKJ")}, "prior of correlations"),
        ({"correlation": Prior("Normal")}, "prior of correlations"),
        ({"a ~~ rel(a)": Prior("LKJ")}, "share one prior"),
        ({"path": Prior("Uniform")}, "whole real line"),
        ({"rel_loading": Prior("Normal", mu=-0.5)}, "size"),
        ({"log_sd": Prior("HalfNormal")}, "log of"),
        ({"loading": Prior("HalfNormal")}, "a =~ x1: this loading is negative"),
        ({"b =~ x4": Prior("Normal"), "k": Prior("Cauchy")}, "one parameter"),
    ],
)
def test_invalid_priors_raise_value_error(hs, priors, message):
    with pytest.raises(ValueError, match=message):
        text = ONE_FACTOR + "b =~ k*x4 + x5 + x6; b ~ a; rel(a) ~ 1"
        build_factor_spec(text, hs.assign(x1=-hs.x1), priors=priors)


@pytest.mark.parametrize(
    ("key", "item"),
    [("f=~item1", "item1"), ("f =~ `item 1`", "item 1"), ("f=~item 1", "item 1"), ("my a", "x3")],
)
def test_prior_keys_distinguish_names_by_whitespace(hs, key, item):
    data, wide = hs.rename(columns={"x1": "item 1", "x2": "item1"}), Prior("Normal", sigma=5)
    spec = build_factor_spec("f =~ `item 1` + item1 + `my a`*x3", data, priors={key: wide})
    assert [p.rhs for p in spec.parameters if p.prior == wide] == [item]
