"""Raw data either give the same spec as clean data, or raise a descriptive error."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyrelfac.common.errors import DataError, DataWarning
from pyrelfac.spec.factor.build import build_factor_spec

VISUAL_MODEL = "visual =~ x1 + x2 + x3"
COVARIATE_MODEL = VISUAL_MODEL + "; rel(visual) ~ age + sex"
LIKERT_MODEL = "f =~ q1 + q2 + q3 + q4 + q5"


def replace_cells(data, column, value, rows=(3,)):
    changed = data.astype({column: object})
    changed.loc[list(rows), column] = value
    return changed.infer_objects()


def assert_same_people(a, b):
    assert_allclose(a.people.responses, b.people.responses, atol=1e-9)
    assert_allclose(a.people.covariates, b.people.covariates, atol=1e-9)


def test_responses_are_standardized_without_mutating_data(hs):
    before = hs.copy()
    spec = build_factor_spec(COVARIATE_MODEL, hs)
    items = hs[["x1", "x2", "x3"]]
    assert_allclose(spec.people.responses, (items - items.mean()) / items.std())
    spec.data.iloc[0, spec.data.columns.get_loc("x1")] = 0.0
    pd.testing.assert_frame_equal(hs, before)
    assert list(spec.data.columns) == list(hs.columns)
    assert spec.preprocessing.rows_used == 301  # grade has a missing value, but is unused


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.to_dict("list"),
        lambda d: pl.DataFrame(d[["x1", "x2", "x3", "age", "sex"]].to_dict("list")),
        lambda d: d.astype(str),
        lambda d: d.astype(object),
        lambda d: d.assign(x1=d.x1.astype(str).str.translate(str.maketrans("3.", "３．"))),
        lambda d: d.assign(sex=np.where(d.sex == "male", ["mâle"] * 300 + ["ma\u0302le\0"], "f")),
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.assign(x1=" " + d.x1.astype(str) + "\xa0", sex=d.sex.astype(str) + " "),
        lambda d: d.assign(x1=d.x1 * 1e6, x2=d.x2 / 1000, age=d.age * 365.25),
    ],
)
def test_spec_is_invariant_to_dtype_and_units(hs, convert):
    assert_same_people(
        build_factor_spec(COVARIATE_MODEL, convert(hs)), build_factor_spec(COVARIATE_MODEL, hs)
    )


@pytest.mark.parametrize(
    "index", [np.arange(301)[::-1], [f"p{i}" for i in range(301)], np.arange(301) // 2]
)
def test_row_index_is_preserved(hs, index):
    hs.loc[5, ["x1", "x2", "x3"]] = np.nan
    hs.loc[7, "x1"] = np.nan
    spec = build_factor_spec(VISUAL_MODEL, hs.set_axis(index))
    assert list(spec.people.index) == list(spec.data.index) == list(np.delete(index, 5))
    item = spec.items[1]
    assert_allclose(spec.people.responses[:, 1] * item.scale + item.center, hs.x2.drop(5))
    assert spec.preprocessing.rows_without_answers == 1
    assert spec.preprocessing.missing_answers == {"x1": 1, "x2": 0, "x3": 0}


def test_missing_covariate_drops_row_with_warning(hs):
    hs.loc[[1, 2], "age"] = np.nan
    with pytest.warns(DataWarning, match="2 rows of 301.*'age' is missing in 2") as caught:
        spec = build_factor_spec(COVARIATE_MODEL, hs)
    assert caught[0].filename == __file__
    assert len(spec.people) == 299
    assert spec.preprocessing.covariate_gaps == {"age": 2}


@pytest.mark.parametrize(
    ("column", "code"),
    [
        ("q2", -99),
        ("q2", 9),
        ("q2", 8),
        ("q2", -1),
        ("q2", 333),
        ("q2", "n/a"),
        ("age", 999),
        ("age", -9),
        ("sex", "?"),
        ("sex", -99),
    ],
)
def test_missing_codes_raise_unless_declared(likert, column, code):
    data = likert.assign(age=np.arange(600) % 60 + 18, sex=["f", "m"] * 300)
    text, coded = LIKERT_MODEL + "; f ~ age + sex", replace_cells(data, column, code, (3, 9))
    with pytest.raises(DataError) as error:
        build_factor_spec(text, coded)
    assert f"{column!r} has {code!r} in 2 rows" in str(error.value)
    assert f"missing={{{column!r}: [{code!r}]}}" in str(error.value)
    with pytest.warns(DataWarning) if column != "q2" else np.errstate():
        clean = build_factor_spec(text, replace_cells(data, column, np.nan, (3, 9)))
        for missing in ([code], {column: [code]}, {column: code}):
            assert_same_people(build_factor_spec(text, coded, missing=missing), clean)


def test_error_lists_all_undeclared_codes(hs):
    coded = replace_cells(replace_cells(replace_cells(hs, "x1", 9999), "x1", -99, [4]), "age", 99)
    coded["x1"] = coded.x1.where(coded.x1.abs() > 90, coded.x1 - 5)
    with pytest.raises(DataError, match=r"missing=\{'x1': \[9999, -99\], 'age': \[99\]\}"):
        build_factor_spec(COVARIATE_MODEL, coded)
    for missing in ([9999, -99], {"x1": [9999, -99]}):
        with pytest.raises(DataError, match="'age' has 99"):
            build_factor_spec(COVARIATE_MODEL, coded, missing=missing)


def test_declared_code_within_value_range_warns(likert):
    data = replace_cells(likert, "q2", 9).assign(q1=np.arange(600) % 20)
    with pytest.warns(DataWarning, match="'q1' has 9 in 30 rows.*pass a dict"):
        build_factor_spec(LIKERT_MODEL, data, missing=[9])
    assert (
        build_factor_spec(LIKERT_MODEL, data, missing={"q2": [9]}).preprocessing.missing_answers[
            "q1"
        ]
        == 0
    )


def test_frequent_code_is_detected_at_smaller_distance(likert):
    data = likert.assign(age=np.arange(600) % 68 + 18)
    assert (
        len(build_factor_spec(LIKERT_MODEL + "; f ~ age", replace_cells(data, "age", 99)).people)
        == 600
    )
    with pytest.raises(DataError, match="'age' has 99 in 20 rows"):
        build_factor_spec(LIKERT_MODEL + "; f ~ age", replace_cells(data, "age", 99, range(20)))


def test_valid_values_are_not_detected_as_codes(likert):
    assert (
        build_factor_spec(LIKERT_MODEL, replace_cells(likert, "q1", 9), missing=[])
        .items[0]
        .values[-1]
        == 9
    )
    assert build_factor_spec(LIKERT_MODEL, likert - 2).items[0].values == (-1, 0, 1, 2, 3)
    assert build_factor_spec(LIKERT_MODEL, likert * 2 - 1).items[0].values == (1, 3, 5, 7, 9)
    sparse = (likert + 4).assign(q1=(likert.q1 + 4).replace(8, 7))
    assert build_factor_spec(LIKERT_MODEL, sparse).items[0].values == (5, 6, 7, 9)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda d: replace_cells(d, "x1", "3,5"),
            "'x1' must hold numbers.*'3,5' in row 3.*decimal=",
        ),
        (lambda d: replace_cells(d, "x1", "refused"), r"'refused' in row 3.*missing=\['refused'\]"),
        (lambda d: replace_cells(d, "age", "13y"), r"'age' must hold numbers.*'13y'.*C\(age\)"),
        (lambda d: d.assign(age=d.age.astype(str).str.replace(".", ",")), "'age'.*decimal="),
        (lambda d: d.assign(x1=np.where(d.x1 > 5, "agree", "no")), "'x1'.*highest.*categories="),
        (lambda d: replace_cells(d, "sex", "Male"), "both 'male' and 'Male'"),
        (lambda d: replace_cells(d, "sex", "male."), "both 'male' and 'male.'"),
        (lambda d: replace_cells(d, "sex", "ｍａｌｅ"), "both 'male' and 'ｍａｌｅ'"),
        (lambda d: pd.concat([d, d.sum(numeric_only=True).to_frame().T]), "the totals"),
        (lambda d: pd.concat([d, d.mean(numeric_only=True).round(2).to_frame().T]), "the means"),
        (lambda d: d.assign(x2=4.5), "'x2' is constant"),
        (lambda d: d.assign(age=12), "'age' is constant"),
        (lambda d: d.assign(x2=np.nan), "'x2' is empty"),
        (lambda d: d.assign(age=None), "'age' is empty"),
        (lambda d: replace_cells(d, "x2", -np.inf), "'x2' has the infinite value -inf in row 3"),
        (lambda d: d.assign(x3=8 - d.x1), "'x1' and 'x3' are duplicates"),
        (lambda d: d.assign(x3=d.x1 + d.x2), "'x1', 'x2', 'x3', one is a linear combination"),
        (lambda d: d.rename(columns={"x4": "x1"}), "more than one column named 'x1'"),
        (lambda d: d.rename(columns={"x1": "X1"}), "no column 'x1'. Did you mean 'X1'"),
        (lambda d: d.rename(columns={"x1": "x1 "}), "Did you mean 'x1 '"),
        (lambda d: d.set_index("sex"), "reset_index"),
        (lambda d: d.assign(age=pd.Timestamp("2020")), "'age' has the unsupported dtype datetime"),
        (lambda d: d.assign(x1=[[1]] * 301), "'x1' contains lists"),
        (lambda d: pd.DataFrame({"x1;x2;x3": ["1;2;3"]}), "sep=';'"),
        (lambda d: d.head(3), "Only 3 of 3 rows"),
        (lambda d: d.head(0), "no rows"),
        (lambda d: "hs.csv", "read_csv"),
        (lambda d: d.to_numpy(), "not ndarray"),
        (lambda d: {"x1": [1, 2], "x2": [1]}, "equal length"),
    ],
)
def test_invalid_data_raise_data_error(hs, corrupt, message):
    with pytest.raises(DataError, match=message):
        build_factor_spec(COVARIATE_MODEL, corrupt(hs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing": "ml"}, "Every observed response"),
        ({"missing": None}, "missing= takes"),
        ({"missing": {"X1": [9]}}, "Did you mean 'x1'"),
        ({"ordered": ["x4"]}, "'x4', which is not an item"),
        ({"ordered": True}, "'x1' has 35 different values"),
        ({"reverse": True}, "reverse= takes"),
        ({"censored": True}, "censored= takes"),
        ({"censored": ["x1"], "ordered": ["x1"]}, "both ordered= and censored="),
        ({"censored": ["x1"]}, "no ties at the minimum"),
        ({"reverse": {"x1": 1, "x2": -1}}, "reverse= takes"),
        ({"ordered": {"x1": False}}, "ordered= takes"),
        ({"censored": {"x1": [10, 0]}}, "needs .floor, ceiling"),
        ({"censored": {"x1": [0, np.nan]}}, "needs .floor, ceiling"),
        ({"censored": {"x1": [None, np.inf]}}, "needs .floor, ceiling"),
        ({"censored": {"x1": "09"}}, "needs .floor, ceiling"),
        ({"censored": {"x1": [2, None]}}, "censored at 2, but has"),
        ({"std_lv": "no"}, "True or False"),
    ],
)
def test_invalid_options_raise_value_error(hs, options, message):
    with pytest.raises(ValueError, match=message):
        build_factor_spec(VISUAL_MODEL, hs, **options)


def test_unicode_and_quoted_names_are_supported(hs):
    names = {"x1": "項目1", "x2": "item 1", "x3": "<b>x</b>", "age": "lambda", "sex": "gp"}
    text = "不安 =~ 項目1 + `item 1` + `<b>x</b>`; rel(不安) ~ lambda + gp"
    spec = build_factor_spec(text, hs.rename(columns=names))
    assert_same_people(spec, build_factor_spec(COVARIATE_MODEL, hs))
    assert [covariate.name for covariate in spec.covariates] == ["lambda", "gp[male]"]


CATEGORY_LABELS = ["never", "seldom", "at times", "often", "always"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        lambda x: x.astype(float),
        lambda x: x.astype("Int64"),
        lambda x: x.astype(str),
        lambda x: x.astype("category"),
        lambda x: pd.Categorical.from_codes(x - 1, CATEGORY_LABELS, ordered=True),
    ],
)
def test_rating_scales_are_ordered(likert, convert):
    spec = build_factor_spec(LIKERT_MODEL, {name: convert(likert[name]) for name in likert})
    assert {(item.kind, item.values) for item in spec.items} == {("ordered", (1, 2, 3, 4, 5))}
    assert_array_equal(spec.people.responses, likert.iloc[:, :5] - 1)


def test_booleans_with_missing_values_are_ordered(likert):
    spec = build_factor_spec(LIKERT_MODEL, replace_cells(likert > 2, "q1", None))
    assert {item.labels for item in spec.items} == {("False", "True")}
    assert np.isnan(spec.people.responses[3, 0])


def test_eleven_values_are_ordered_and_twelve_are_not(likert):
    data = likert.assign(q1=np.arange(600) % 11, q2=np.arange(600) % 12)
    assert [item.kind for item in build_factor_spec(LIKERT_MODEL, data).items[:2]] == [
        "ordered",
        "continuous",
    ]
    assert build_factor_spec(LIKERT_MODEL, data, ordered="q3").options["ordered"] == ["q3"]


def test_dropping_unused_categories_preserves_scores_and_limits(likert):
    data = likert.assign(q1=likert.q1.replace(3, 2), q2=likert.q2.clip(upper=4), q3=likert.q3 > 2)
    skips_category, truncated, binary, *_ = build_factor_spec(LIKERT_MODEL, data).items
    assert skips_category.values == (1, 2, 4, 5)
    assert (truncated.values, truncated.low, truncated.high) == ((1, 2, 3, 4), 1, 5)
    assert (binary.low, binary.high) == (0, 1)
    declared = likert.assign(q1=pd.Categorical(likert.q1, range(1, 8), ordered=True))
    assert build_factor_spec(LIKERT_MODEL, declared).items[0].high == 7


def test_floor_effect_is_censored_only_with_rel():
    rng = np.random.default_rng(1)
    slider = 20 + 25 * rng.normal(size=(500, 1)) + 15 * rng.normal(size=(500, 4))
    data = pd.DataFrame(slider.round().clip(0, 100), columns=list("abcd"))
    text = "f =~ a + b + c + d"
    censored = build_factor_spec(text + "; rel(f) ~ 1", data)
    assert {(x.kind, x.floor, x.ceiling) for x in censored.items} == {("censored", 0, None)}
    assert build_factor_spec(text, data).options["censored"] == {}
    assert build_factor_spec(text, data, censored=["b"]).options["censored"] == {"b": [0, None]}
    with pytest.raises(DataError, match=r"gave \(0, 0, 0, 0\).*censored="):
        build_factor_spec(text + "; rel(f) ~ 1", data, ordered=False)


def test_variance_collapse_raises_but_moderate_ties_pass(bfi):
    rng = np.random.default_rng(2)
    latent = rng.normal(size=(800, 1)) + 0.6 * rng.normal(size=(800, 5))
    floored = pd.DataFrame(np.digitize(latent, [0.15, 1, 1.7]) + 1).add_prefix("q")
    assert (floored == 1).all(axis=1).mean() == pytest.approx(1 / 3, abs=0.05)
    text = "f =~ q0 + q1 + q2 + q3 + q4"
    with pytest.raises(DataError, match=r"rel\(f\).*gave \(1, 1, 1, 1, 1\).*collapse"):
        build_factor_spec(text + "; rel(f) ~ 1", floored, ordered=False)
    assert build_factor_spec(text, floored, ordered=False).reliabilities == ()
    assert build_factor_spec(text + "; rel(f) ~ 1", floored).reliabilities == (0,)
    assert build_factor_spec("n =~ N1 + N2 + N3; rel(n) ~ 1", bfi, ordered=False).reliabilities == (
        0,
    )


def test_options_accept_integer_column_names(hs):
    data = replace_cells(hs, "x2", -99)[["x1", "x2", "x3"]].set_axis([1, 2, 3], axis="columns")
    spec = build_factor_spec(
        "f =~ `1` + `2` + `3`", data, missing={2: [-99]}, censored={1: [0, np.inf]}
    )
    assert spec.preprocessing.missing_answers == {"1": 0, "2": 1, "3": 0}
    assert spec.options["censored"] == {"1": [0, None]}
