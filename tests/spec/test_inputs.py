"""Rows that are not people, value labels, identifiers and extreme formulas."""

import io
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pyrelfac as prf
from pyrelfac.analysis.omega.groups import group_people
from pyrelfac.common.errors import DataError, DataWarning, ModelSyntaxError
from pyrelfac.spec.factor.build import build_factor_spec
from pyrelfac.spec.factor.constant import build_constant_factor_spec
from pyrelfac.spec.factor.encode import encode_new_data
from pyrelfac.spec.mixed.build import build_mixed_spec

TEXT = "f =~ q1 + q2 + q3 + q4 + q5"
REL_PREFIX = TEXT + "; rel(f) ~ "
SITES = ["1.1", "1.10", "01", "1", "10", "2"]


@pytest.fixture
def items(likert):
    return likert.iloc[:300, :5]


def append_rows(data, *rows):
    return pd.concat([data, pd.DataFrame(rows)], ignore_index=True)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda x: append_rows(x, x.mean(), x.std()),
            r"Rows 300, 301 hold the means, the SDs of the rows above.*iloc\[:300\]",
        ),
        (lambda x: append_rows(x, x.sum(), x.sum() * np.nan), "Row 300 holds the totals"),
        (
            lambda x: append_rows(x, x.sum() * np.nan, x.count(), x.mean().round(1)),
            r"Rows 301, 302 hold the counts, the means.*iloc\[:301\]",
        ),
        (
            lambda x: append_rows(x, x.sum()).iloc[::-1],
            r"Row 300 holds the totals of the rows below.*iloc\[1:\]",
        ),
        (
            lambda x: pd.concat([append_rows(x[:150], x[:150].mean()), x[150:]]),
            "Row 150 holds fractions",
        ),
    ],
)
def test_summary_rows_raise_with_row_labels(items, corrupt, message):
    with pytest.raises(DataError, match=message):
        build_factor_spec(TEXT, corrupt(items))
    assert len(build_factor_spec(TEXT, corrupt(items), missing=[]).people) > 300


def test_summary_rows_of_continuous_items_raise(hs):
    data = hs[["x1", "x2", "x3"]]
    with pytest.raises(DataError, match="Rows 301, 302 hold the means, the SDs"):
        build_factor_spec("f =~ x1 + x2 + x3", append_rows(data, data.mean(), data.std().round(2)))


def test_total_of_mixed_model_outcome_raises(hs):
    data = append_rows(hs[["x1", "school"]], {"x1": hs.x1.sum(), "school": "Total"})
    with pytest.raises(DataError, match="Row 301 holds the totals"):
        build_mixed_spec("x1 ~ (1 | school)", data)


def test_last_person_at_the_means_is_valid(items):
    symmetric = pd.concat([items, 6 - items])
    data = append_rows(symmetric, symmetric.mean())
    assert len(build_factor_spec(TEXT, data).people) == 601


@pytest.mark.parametrize("has_labels", [False, True])
def test_extra_header_rows_raise_with_working_hint(items, has_labels):
    data = items.replace(dict(enumerate("abcde", 1))) if has_labels else items
    header, body = data.to_csv(index=False).split("\n", 1)
    extra = [",".join(f"{prefix}{j}" for j in range(5)) for prefix in ("Question ", "QID")]
    text = "\n".join([header, *extra, body])
    with pytest.raises(DataError, match=r"Rows 0, 1 hold headers.*'q1'.*skiprows=\[1, 2\]"):
        build_factor_spec(TEXT, pd.read_csv(io.StringIO(text)))
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(text), skiprows=[1, 2]), data, check_dtype=False
    )


def test_repeated_header_raises_but_row_of_one_code_suggests_missing(items):
    data = items.astype(object)
    data.iloc[100] = list(data.columns)
    with pytest.raises(DataError, match="Row 100 holds headers"):
        build_factor_spec(TEXT, data)
    data.iloc[100] = "refused"
    with pytest.raises(DataError, match=r"missing=\['refused'\]"):
        build_factor_spec(TEXT, data)


def test_items_labeled_at_ends_suggest_reading_codes(items):
    # pandas.read_spss maps the labels, and converts to an unordered Categorical.
    data = items.replace({1: "Never", 5: "Always"}).astype("category")
    with pytest.raises(DataError, match=r"'q1'.*convert_categoricals=False") as error:
        build_factor_spec(TEXT, data)
    assert "missing=" not in str(error.value)


@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        (REL_PREFIX + "age", {}),
        (TEXT + "; f ~ age", {"missing": ["Refused"]}),
        ("q1 ~ age + (1 | q2)", {}),
        (TEXT + " + age", {}),
    ],
)
def test_numbers_with_value_label_raise(items, is_ordered, text, options):
    categories = [*range(18, 65), "Refused"]
    data = items.assign(age=pd.Categorical.from_codes(items.index % 48, categories, is_ordered))
    with pytest.raises(DataError, match=r"'age'.*'Refused'.*convert_categoricals=False"):
        prf.Model(text, data, **options)
    assert len(build_factor_spec(REL_PREFIX + "C(age)", data).covariates) == 47
    assert len(build_factor_spec(REL_PREFIX + "age", data, legacy=True).covariates) == 47


def test_categorical_of_many_numbers_warns_and_of_few_does_not(items):
    data = items.assign(age=pd.Categorical(items.index % 47))
    with pytest.warns(DataWarning, match=r"'age'.*46 dummies.*astype\(float\)"):
        build_factor_spec(REL_PREFIX + "age", data)
    data["children"] = pd.Categorical.from_codes(items.index % 4, [0, 1, 2, "3+"])
    assert len(build_factor_spec(REL_PREFIX + "children", data).covariates) == 3


@pytest.mark.parametrize("dtype", [str, object, "category"])
def test_text_identifiers_are_not_parsed_as_numbers(items, dtype):
    data = items.assign(site=pd.Series(SITES * 50, dtype=dtype))
    spec = build_factor_spec(REL_PREFIX + "(1 | site)", data)
    assert np.take(spec.groupings[0].levels, spec.people.groups[:, 0]).tolist() == SITES * 50
    assert_array_equal(encode_new_data(spec, data).groups, spec.people.groups)
    assert set(build_factor_spec(REL_PREFIX + "C(site)", data).design.levels["site"]) == {*SITES}
    groups, labels = group_people(build_factor_spec(TEXT, data), ["site"])
    assert labels[groups].tolist() == SITES * 50
    grouping = build_mixed_spec("q1 ~ (1 | site)", data).groupings[0]
    assert grouping.labels.tolist() == ["01", "1", "1.1", "1.10", "2", "10"]


def test_legacy_merges_identifiers_in_fitted_and_new_rows(items):
    data = items.assign(site=SITES * 50)
    spec = build_factor_spec(REL_PREFIX + "(1 | site)", data, legacy=True)
    assert spec.groupings[0].levels == ("1", "1.1", "2", "10")
    assert_array_equal(encode_new_data(spec, data).groups, spec.people.groups)
    assert len(build_mixed_spec("q1 ~ (1 | site)", data, legacy=True).groupings[0].labels) == 4


def test_new_identifier_matches_text_exactly_and_numbers_by_value(items):
    data = items.assign(site=["1.1", "03"] * 150)
    spec = build_factor_spec(REL_PREFIX + "(1 | site)", data)
    assert encode_new_data(spec, data.head(1).assign(site=3)).groups.tolist() == [[1, 1]]
    for site in ("1.10", "3"):
        with pytest.raises(DataError, match="not a level of the fitted data"):
            encode_new_data(spec, data.head(1).assign(site=site))


@pytest.mark.parametrize(
    ("dtype", "levels"),
    [
        (pl.String, ("no", "yes")),
        (pl.Categorical, ("no", "yes")),
        (pl.Enum(["yes", "no"]), ("yes", "no")),
    ],
)
def test_polars_level_order_is_sorted_unless_declared(items, dtype, levels):
    hits = pl.Series(["yes", "no", "no"] * 100, dtype=dtype)
    data = pl.DataFrame(items.to_dict("list")).with_columns(hit=hits)
    assert build_mixed_spec("hit ~ (1 | q1)", data).outcome.levels == levels
    assert build_factor_spec(TEXT + "; f ~ hit", data).design.levels == {"hit": levels}


@pytest.mark.parametrize("missing", [[-99], {"school": [-99]}])
def test_missing_codes_apply_to_columns_outside_model(items, missing):
    spec = build_factor_spec(
        REL_PREFIX + "1", items.assign(school=[1, 2, -99] * 100), missing=missing
    )
    for variant in (spec, build_constant_factor_spec(spec)):
        groups, labels = group_people(variant, ["school"])
        assert (groups.tolist(), labels.tolist()) == ([0, 1, -1] * 100, [1, 2])


@pytest.mark.parametrize(
    ("formula", "change"),
    [
        ("age", {"age": 1990}),
        ("log(age)", {"age": 1e-6}),
        ("age", {"x1": 512}),
        ("age", {"x4": 512}),
    ],
)
def test_new_values_far_outside_fitted_range_raise(hs, formula, change):
    spec = build_factor_spec(f"f =~ x1 + x2 + x3; x4 ~ f; rel(f) ~ {formula}", hs)
    assert np.isfinite(encode_new_data(spec, hs.head(1).assign(age=25)).covariates).all()
    with pytest.raises(DataError, match=f"'{next(iter(change))}' has .* in row 0.*far outside"):
        encode_new_data(spec, hs.head(1).assign(**change))


@pytest.fixture
def crossed(items):
    rng = np.random.default_rng(0)
    levels = {
        name: rng.choice(list(x), 300) for name, x in {"a": "uvw", "b": "uv", "d": "uv"}.items()
    }
    return items.assign(**levels, **{name: rng.normal(size=300) for name in "xzkmnp"})


@pytest.mark.parametrize(
    "formula", ["a:b:d", "a + a:b:d", "a:b + b:d", "a:b:d:x", "x + a:b:d:x", "a:x:z + b:z:x + x"]
)
def test_interactions_span_the_columns_of_their_cells(crossed, formula):
    expected = [np.ones(300)]
    for term in formula.split(" + "):
        blocks = [
            pd.get_dummies(crossed[name]).to_numpy().T if name in "abd" else [crossed[name]]
            for name in term.split(":")
        ]
        expected += [np.prod(columns, axis=0) for columns in itertools.product(*blocks)]
    spec = build_factor_spec(REL_PREFIX + formula, crossed)
    actual, rank = [np.ones(300), *spec.people.covariates.T], np.linalg.matrix_rank(expected)
    assert len(actual) == rank == np.linalg.matrix_rank([*actual, *expected])
    assert_allclose(encode_new_data(spec, crossed.head(2)).covariates, spec.people.covariates[:2])


def test_transforms_that_differ_in_parentheses_are_distinct(crossed):
    spec = build_factor_spec(REL_PREFIX + "I((x+z)*k) + I(x+z*k)", crossed)
    raw = [
        c.center + c.scale * x
        for c, x in zip(spec.covariates, spec.people.covariates.T, strict=True)
    ]
    assert_allclose(raw, [crossed.eval("(x + z) * k"), crossed.eval("x + z * k")], atol=1e-9)


@pytest.mark.parametrize(("formula", "column_count"), [("a:b:d", 8), ("I((x+z)*k) + I(x+z*k)", 1)])
def test_legacy_keeps_design_columns(crossed, formula, column_count):
    spec = build_factor_spec(REL_PREFIX + formula, crossed, legacy=True)
    assert len(spec.covariates) == column_count
    assert_allclose(encode_new_data(spec, crossed).covariates, spec.people.covariates)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REL_PREFIX + "*".join(f"bs({name}, df=20)" for name in "xzkmnp"), "more than 300 columns"),
        (REL_PREFIX + ":".join(f"poly({name}, 10)" for name in "xzkmnp"), "more than 300 columns"),
        ("\n".join(f"f{i} =~ q1 + q2 + q3" for i in range(100)), "100 factors.*only 6 variances"),
    ],
    ids=["splines", "polynomials", "factors"],
)
def test_oversized_models_raise_before_expansion(crossed, text, message):
    with pytest.raises((DataError, ModelSyntaxError), match=message):
        prf.Model(text, crossed)
