import numpy as np
import pandas as pd
import pytest
from formulae import design_matrices, model_description

from pyrelfac.syntax import parse, parse_model
from pyrelfac.syntax.expressions import FUNCTIONS, evaluate
from pyrelfac.syntax.tree import GPTerm

FACTOR_LINE = "f =~ x1 + x2 + x3\n"


def parse_rel_formula(right):
    return parse_model(f"{FACTOR_LINE}rel(f) ~ {right}").reliabilities[0]


@pytest.mark.parametrize(
    "right", ["a*b*c", "(a + b):c", "(a + b)*(c + d)", "a + b:c*d", "a + a + a:a", "a:(b + c:d)"]
)
def test_term_expansion_matches_formulae(right):
    expected = {frozenset(term.name.split(":")) for term in model_description(right).common_terms}
    actual = [frozenset(term.names) for term in parse_rel_formula(right).terms]
    assert set(actual) == expected - {frozenset(["Intercept"])}
    assert len(actual) == len(set(actual))


@pytest.mark.parametrize(
    ("right", "reference"),
    [
        ("I(`a b`**2)", lambda x: x**2),
        ("I(-`a b`^2 + 1e-5)", lambda x: -(x**2) + 1e-5),
        ("I(2^-`a b`^2)", lambda x: 2.0 ** -(x**2)),
        ("I((`a b` - 1 - 2)/4*2)", lambda x: (x - 3) / 2),
        ("log(`a b` + 1):sqrt(`a b`)", lambda x: np.log(x + 1) * np.sqrt(x)),
        ("I(center(`a b`)^2)", lambda x: (x - x.mean()) ** 2),
        ("poly(`a b`, 2, raw=TRUE)", lambda x: x**2),
        ("C(`a b`)", lambda x: x == 5),
    ],
)
def test_generated_code_preserves_expression_values(right, reference):
    x = np.arange(1, 6)
    code = ":".join(v.code({"a b": "v0"}) for v in parse_rel_formula(right).terms[0].variables)
    data = pd.DataFrame({"v0": x if right.startswith("C") else x.astype(float)})
    design = design_matrices(code, data, extra_namespace=FUNCTIONS)
    np.testing.assert_allclose(np.asarray(design.common)[:, -1], reference(x), atol=1e-12)


def test_spline_basis_spans_cubic_polynomial():
    x = np.linspace(0, 3, 20)
    code = parse_rel_formula("bs(age, 4)").terms[0].variables[0].code({"age": "v0"})
    design = np.asarray(design_matrices(code, pd.DataFrame({"v0": x})).common)
    assert design.shape == (20, 5)
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, x**3)[0], x**3, atol=1e-9)


def test_rel_lines_of_one_factor_are_merged():
    model = parse_model(
        FACTOR_LINE + "g =~ y1; rel(f) + rel(g) ~ age\nrel(f) ~ gp(f, m=20) +\n (1 | site)"
    )
    f, g = model.reliabilities
    assert (f.gps, g.gps) == ((GPTerm("f", 20),), ())
    assert set(f.names) == {"age", "f", "site"}
    assert [term.name for term in g.terms] == ["age"]


def test_parse_model_reads_mixed_model():
    model = parse_model("rt ~ a*b - 1 + (a | id) + (0 + b | item); rel(rt) ~ 1 + (1 | id)")
    assert not model.outcome.intercept
    assert list(map(str, model.outcome.terms)) == ["a", "b", "a:b"]
    assert list(map(str, model.outcome.groups)) == ["(1 + a | id)", "(0 + b | item)"]
    assert model.reliabilities[0].groups[0].group == "id"


def test_keywords_and_quoted_names_are_valid_columns():
    model = parse_model(
        "rel =~ gp + lambda + `a˜#;b`; rel(rel) ~ gp(gp) + C + `NA`; `rel(f)` ~ rel"
    )
    assert [row.rhs for row in model.rows] == ["gp", "lambda", "a˜#;b", "rel"]
    assert model.rows[-1].lhs == "rel(f)"
    assert set(model.reliabilities[0].names) == {"gp", "C", "NA"}


def test_table_quotes_columns_named_like_calls():
    table = parse(FACTOR_LINE + "rel(f) ~ gp(f) + `gp(f)`; `rel(f)` ~ f; g =~ y; rel(g) ~ 1")
    assert table[["lhs", "op", "rhs"]][3:].to_numpy().tolist() == [
        ["rel(f)", "~", "gp(f)"],
        ["rel(f)", "~", "`gp(f)`"],
        ["`rel(f)`", "~", "f"],
        ["g", "=~", "y"],
        ["rel(g)", "~1", ""],
    ]


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("a - b - 1", lambda a, b: a - b - 1),
        ("a / b * 2", lambda a, b: a / b * 2),
        ("-a^2^b", lambda a, b: -(a ** (2**b))),
        ("sqrt(abs(a - b)) + exp(-log(a))", lambda a, b: np.sqrt(abs(a - b)) + 1 / a),
        ("sqrt(-a)", lambda a, b: a * np.nan),
    ],
)
def test_definitions_follow_operator_precedence(text, reference):
    a, b = np.array([0.5, 2.0]), np.array([3.0, 0.25])
    (definition,) = parse_model(f"f =~ a*x1 + b*x2; d := {text}").definitions
    np.testing.assert_allclose(evaluate(definition.expression, {"a": a, "b": b}), reference(a, b))


def test_definitions_are_sorted_by_dependency():
    model = parse_model("total := ab + a; ab := a*b; f =~ a*x1 + b*x2")
    assert [(d.name, d.labels) for d in model.definitions] == [
        ("ab", ("a", "b")),
        ("total", ("ab", "a")),
    ]
