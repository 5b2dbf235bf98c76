"""``errors=``, ``response_style=`` and ``style()``: parsing, defaults and refusals."""

import re

import numpy as np
import pytest

from pyrelfac import DataError, Model, ModelSyntaxError
from pyrelfac.spec.factor.constant import build_constant_factor_spec
from pyrelfac.syntax import parse, parse_model
from pyrelfac.syntax.printing import format_model
from tests.synthetic import make_item_data

FACTORS = "f =~ x1 + x2 + x3 + x4; g =~ x5 + x6 + x7"
TEXT = f"{FACTORS}; rel(f) ~ 1"
CONTINUOUS, BINARY, RATINGS = (make_item_data(200, 7, count) for count in (0, 2, 5))


def get_parameter_names(spec, prefix):
    return [p.name for p in spec.parameters if p.name.startswith(prefix)]


def test_style_line_is_parsed_and_printed():
    text = f"{TEXT}; style() ~ age * sex; style() ~ (1 | school)"
    model, table = parse_model(text), parse(text)
    assert parse_model(format_model(model)) == model
    assert format_model(model).endswith("style() ~ age + sex + age:sex + (1 | school)")
    assert table.query("lhs == 'style()'").rhs.tolist()[:3] == ["age", "sex", "age:sex"]


def test_style_without_parentheses_is_an_ordinary_name():
    model = parse_model("style =~ x1 + x2 + x3; style ~ age; rel(style) ~ 1")
    assert model.style is None and model.factors == ("style",)


@pytest.mark.parametrize(
    ("text", "errors", "items"),
    [
        (TEXT, "auto", [1, 2, 3, 4]),
        (FACTORS, "auto", []),
        (TEXT, "normal", []),
        (FACTORS, "johnson_su", range(1, 8)),
        (TEXT, ["x6", "x2"], [2, 6]),
    ],
)
def test_errors_option_selects_items(text, errors, items):
    expected = [f"error(x{j}) ~ {name}" for name in ("tail", "skew") for j in items]
    assert get_parameter_names(Model(text, CONTINUOUS, errors=errors).spec, "error(") == expected


def test_ordered_items_share_one_tail():
    assert get_parameter_names(Model(TEXT, RATINGS).spec, "error(") == ["error() ~ tail"]


@pytest.mark.parametrize(
    ("text", "data", "response_style", "expected"),
    [
        (TEXT, RATINGS, "auto", ["rel(f)", "style()"]),
        (TEXT, RATINGS, False, ["rel(f)"]),
        (TEXT, BINARY, "auto", ["rel(f)"]),
        (TEXT, CONTINUOUS, "auto", ["rel(f)"]),
        (FACTORS, RATINGS, "auto", []),
        (FACTORS, RATINGS, True, ["style()"]),
        (f"{FACTORS}; style() ~ 1", RATINGS, "auto", ["style()"]),
    ],
)
def test_response_style_option_adds_the_factor(text, data, response_style, expected):
    assert Model(text, data, response_style=response_style).spec.rel_names == expected


@pytest.mark.parametrize(
    ("style_line", "predictors"),
    [("", ["age", "sex[male]", "sd(1 | school)"]), ("style() ~ y", ["y"]), ("style() ~ 1", [])],
)
def test_constant_model_keeps_error_shapes_and_style_predictors(style_line, predictors):
    text = f"{FACTORS}; rel(f) ~ gp(f) + gp(age) + (1 | school); rel(g) ~ f + sex; {style_line}"
    spec = Model(text, RATINGS.assign(x7=CONTINUOUS.x7)).spec
    constant = build_constant_factor_spec(spec)
    assert constant.rel_names == ["style()"] and constant.items == spec.items
    for each in (spec, constant):
        assert get_parameter_names(each, "style() ~ ") == [f"style() ~ {x}" for x in predictors]
        expected = ["error() ~ tail", "error(x7) ~ tail", "error(x7) ~ skew"]
        assert get_parameter_names(each, "error(") == expected
        pairs = {(p.lhs, p.rhs) for p in each.parameters if p.op == "~~" and "style()" in p.name}
        assert pairs == {("f", "style()"), ("g", "style()")}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("style(f) ~ age", "takes no arguments"),
        ("style() ~ 0 + age", "can't remove the intercept"),
        ("style() ~ f", "covariates only"),
        ("style() ~ x1", "covariates only"),
        ("style() ~ gp(age)", "gp() is not supported"),
        ("style() ~ (1 + age | school)", "Random slopes"),
    ],
)
def test_invalid_style_line_is_refused(line, message):
    with pytest.raises(ModelSyntaxError, match=re.escape(message)):
        Model(f"{TEXT}; {line}", RATINGS)


@pytest.mark.parametrize(
    ("text", "data", "options", "message"),
    [
        (TEXT, RATINGS, {"errors": "student"}, "errors= takes"),
        (TEXT, RATINGS, {"errors": ["x9"]}, "x9"),
        (TEXT, RATINGS, {"errors": True}, "errors="),
        (TEXT, RATINGS, {"response_style": "yes"}, "response_style= takes"),
        (TEXT, BINARY, {"response_style": True}, "at least 3 categories"),
        (f"{TEXT}; style() ~ 1", CONTINUOUS, {}, "at least 3 categories"),
        (f"{TEXT}; style() ~ 1", RATINGS, {"response_style": False}, "conflicts"),
        ("y ~ 1 + (1 | school); style() ~ 1", RATINGS, {}, "requires a model with a factor"),
        ("y ~ 1 + (1 | school)", RATINGS, {"errors": "johnson_su"}, "errors"),
        ("y ~ 1 + (1 | school)", RATINGS, {"response_style": True}, "response_style"),
    ],
)
def test_invalid_option_is_refused(text, data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Model(text, data, **options)


def test_style_predictor_must_vary_among_respondents_to_rating_items():
    data = CONTINUOUS.assign(x1=np.where(RATINGS.sex == "male", RATINGS.x1, np.nan))
    text = f"{FACTORS}; rel(f) ~ sex"
    with pytest.raises(DataError, match=r"don't identify style\(\) ~ sex"):
        Model(text, data, ordered=["x1"])
    assert Model(f"{text}; style() ~ 1", data, ordered=["x1"]).spec.style_index == 1
