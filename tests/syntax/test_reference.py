"""Compare parsed rows with lavaan's reference output."""

import json
import re
from pathlib import Path

import pytest

from pyrelfac import ModelSyntaxError
from pyrelfac.syntax import parse


def load_cases(file):
    text = (Path(__file__).parents[1] / "data" / file).read_text(encoding="utf-8")
    return {case["name"].removeprefix("edge/"): case for case in json.loads(text)}


UNAMBIGUOUS, AMBIGUOUS = (
    load_cases("lavaan_syntax.json"),
    load_cases("lavaan_syntax_ambiguous.json"),
)
BASE_MODEL = "f =~ x1 + x2 + x3"
# The intended model, for texts that lavaan rejects or parses incorrectly.
INTENDED_MODELS = {
    "nbsp": BASE_MODEL,
    "tilde_operator_u223c": BASE_MODEL,
    "fullwidth_tilde": BASE_MODEL,
    "unicode_minus": "f =~ x1 + -0.5*x2 + x3",
    "equal_call": "f =~ x1 + equal2*x2 + equal2*x3",
    "label_in": "f =~ x1 + label('in')*x2 + x3",
}
SAME_AS_LAVAAN = [
    "space_in_operator",
    "chained_modifiers",
    "covariance_reverse_order",
    "tilde_zero",
    "interaction",
    "star_in_regression",  # detecting that the label is a column requires the data
    "fraction",
]


def normalize_rows(rows):
    return [
        row | dict(zip(("lhs", "rhs"), sorted([row["lhs"], row["rhs"]]), strict=True))
        if row["op"] == "~~"
        else row
        for row in rows
    ]


def parse_rows(text):
    table = parse(text).astype(object)
    return normalize_rows(table.where(table.notna(), None).to_dict("records"))


def assert_caret_error(text):
    with pytest.raises(ModelSyntaxError) as error:
        parse(text)
    assert re.fullmatch(r"Line \d+, column \d+: .+\n.*\n +\^+\n.+", str(error.value))


@pytest.mark.parametrize("name", UNAMBIGUOUS)
def test_unambiguous_models_match_lavaan(name):
    case = UNAMBIGUOUS[name]
    if case.get("error"):
        assert_caret_error(case["model"])
    else:
        assert parse_rows(case["model"]) == normalize_rows(case["rows"])


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_ambiguous_models_parse_as_intended_or_raise(name):
    case = AMBIGUOUS[name]
    if name in INTENDED_MODELS:
        assert parse_rows(case["model"]) == parse_rows(INTENDED_MODELS[name])
    elif name in SAME_AS_LAVAAN:
        assert parse_rows(case["model"]) == normalize_rows(case["lavaan_0.7-2"]["rows"])
    elif name == "backticks":
        assert parse(case["model"]).rhs.tolist() == ["item 1", "item-2", "x3"]
    else:
        assert_caret_error(case["model"])


@pytest.mark.parametrize(
    "multiline",
    [
        "x1 +\n x2 ~~ x3",
        "x1\n + x2 ~~ x3",
        "x1 +  # the first\n\n x2 +\n x3\n ~~\n x4",
        "rel(f) +\n rel(g) ~ age",
        "h\n =~ z1 + z2",
    ],
)
@pytest.mark.parametrize("end", ["\n", ";", "\n + x4\n"])
def test_left_hand_side_can_span_lines(multiline, end):
    before, after = "g =~ y1 + y2\nf =~ x1 + x2 +\n x3" + end, "\nf ~ g"
    joined = re.sub(r"(#.*)?\n", " ", multiline)
    assert parse_rows(before + multiline + after) == parse_rows(before + joined + after)
