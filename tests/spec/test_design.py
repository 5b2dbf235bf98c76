"""Design matrices, encoding of new rows, and rebuilding a spec from its options."""

import json
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyrelfac.common.errors import DataError, DataWarning, ModelSyntaxError
from pyrelfac.common.priors import Prior
from pyrelfac.data.rows import PreprocessingSummary
from pyrelfac.spec.factor.build import build_factor_spec
from pyrelfac.spec.factor.constant import build_constant_factor_spec
from pyrelfac.spec.factor.encode import encode_new_data

ONE_FACTOR = "f =~ x1 + x2 + x3; "
REL_PREFIX = ONE_FACTOR + "rel(f) ~ "


def get_raw_covariates(spec):
    columns = zip(spec.covariates, spec.people.covariates.T, strict=True)
    return {c.name: x * c.scale + c.center for c, x in columns}


def test_covariates_have_expected_names_and_values(hs):
    hs["year"] = hs.age // 2
    spec = build_factor_spec(
        REL_PREFIX + "age * sex + C(year) + log(x4 + 1) + I(-x5^2); f ~ sex", hs
    )
    male = hs.sex == "male"
    expected = {"sex[male]": male, "age": hs.age, "age:sex[male]": hs.age * male}
    expected |= {f"year[{y}]": hs.year == y for y in (6, 7, 8)}
    expected |= {"log(x4+1)": np.log(hs.x4 + 1), "I(-x5^2)": -(hs.x5**2)}
    actual = get_raw_covariates(spec)
    assert set(actual) == set(expected)
    for name, values in expected.items():
        assert_allclose(actual[name], values, atol=1e-9)
    assert spec.covariates[0].scale == 1
    assert spec.preprocessing.reference_levels == {"sex": "female", "year": "5"}
    assert spec.get_source_columns([0, 1]) == {"sex": "categorical", "age": "numeric"}


@pytest.mark.parametrize(
    ("formula", "column_count"),
    [
        ("sex:school", 3),
        ("sex:school + school + sex", 3),
        ("sex + sex:school", 3),
        ("age:sex", 2),
        ("age * sex * school", 7),
        ("x4:age + age:sex:x4", 2),
        ("poly(age, 3) * sex", 7),
        ("bs(age, df=4) + scale(x4) + center(log(x5))", 6),
    ],
)
def test_design_has_full_rank_and_encodes_new_rows_consistently(hs, formula, column_count):
    spec = build_factor_spec(REL_PREFIX + formula, hs)
    assert np.linalg.matrix_rank(spec.people.covariates) == len(spec.covariates) == column_count
    for rows in ([17], [300, 4, 160]):
        assert_allclose(
            encode_new_data(spec, hs.iloc[rows]).covariates, spec.people.covariates[rows]
        )


def test_categorical_keeps_reference_and_drops_unused_levels(hs):
    hs["sex"] = pd.Categorical(hs.sex, ["other", "male", "female"])
    assert list(get_raw_covariates(build_factor_spec(REL_PREFIX + "sex", hs))) == ["sex[female]"]


def test_levels_can_be_floats_booleans_or_long_ids(hs):
    third = np.arange(301) % 3
    hs = hs.assign(dose=third / 3, older=hs.age > 13, site=10**17 + third)
    spec = build_factor_spec(REL_PREFIX + "C(dose) + older + (1 | site)", hs)
    assert_allclose(get_raw_covariates(spec)["older[True]"], hs.older, atol=1e-9)
    assert len(spec.covariates) == 3
    assert_array_equal(spec.people.groups[:, 0], third)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REL_PREFIX + "age + months", "'age', 'months' are collinear"),
        (REL_PREFIX + "log(x4 - 2)", r"log\(x4-2\) is undefined or infinite where 'x4' is"),
        (REL_PREFIX + "log(sex)", "requires numbers"),
        (REL_PREFIX + "months + C(months)", "is numeric here"),
        (REL_PREFIX + "name", "301 levels"),
        (REL_PREFIX + "C(age) * C(x4)", "more than 300 columns"),
        (REL_PREFIX + "poly(half, 3)", "poly"),
        (REL_PREFIX + "ONE_FACTOR", "no column 'ONE_FACTOR'"),  # a Python global, not a column
    ],
)
def test_invalid_covariates_raise_data_error(hs, text, message):
    hs = hs.assign(months=hs.age * 12, name=[f"p{i}" for i in range(301)], half=hs.index % 2)
    with pytest.raises(DataError, match=message):
        build_factor_spec(text, hs)


def test_label_requires_single_slope(hs):
    hs["team"] = np.take(["a", "b", "c"], hs.index % 3)
    spec = build_factor_spec(ONE_FACTOR + "f ~ k*sex + age + m*age:sex", hs)
    labels = {p.rhs: p.label for _, p in spec.get_parameters("factor_slope")}
    assert labels == {"sex[male]": "k", "age": None, "age:sex[male]": "m"}
    with pytest.raises(ModelSyntaxError, match="2 slopes"):
        build_factor_spec(ONE_FACTOR + "f ~ k*team", hs)


def test_only_requested_covariates_are_required(hs):
    spec = build_factor_spec(REL_PREFIX + "gp(age) + (1 | school); f ~ sex", hs)
    new = pd.DataFrame({"age": [hs.age[4]]}, index=["Ann"])
    slopes = [p.column for _, p in spec.get_parameters("rel_slope") if p.row == 0]
    people = encode_new_data(spec, new, responses=False, covariates=slopes)
    assert_allclose(people.covariates, [[0, spec.people.covariates[4, 1]]])
    assert people.groups.tolist() == [[-1, -1]]
    assert np.isnan(people.responses).all()
    assert list(people.index) == ["Ann"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sex": "Male"}, "'Male' in row 0, which is not a level of the fitted data.*'male'"),
        ({"school": "Elm"}, "'school' has 'Elm'"),
        ({"age": 40}, r"beyond the boundary of gp\(age\)"),
        ({"age": np.nan}, "'age' is missing in 1 row"),
        ({"x1": -99}, "'x1' has -99.*missing-value code"),
        ({"x2": 2.5}, "'x2' has 2.5"),
        ({"x3": "lots"}, "'x3' must hold numbers"),
    ],
)
def test_invalid_new_rows_raise_data_error(hs, change, message):
    hs["x2"] = hs.x2.round()
    spec = build_factor_spec(REL_PREFIX + "gp(age) + sex + (1 | school)", hs)
    with pytest.raises(DataError, match=message):
        encode_new_data(spec, hs.head(1).assign(**change))


@pytest.fixture
def preprocessed_spec(hs):
    """Return a spec that uses every automatic preprocessing step and drops rows."""
    data = hs.assign(x1=-hs.x1, x2=hs.x2.clip(lower=5.5), x4=hs.x4.round())
    data["x5"] = pd.cut(hs.x5, [0, 3, 5, 9], labels=["low", "fair", "high"])
    data.loc[2, "x3"], data.loc[9, "age"] = -99, np.nan
    text = ONE_FACTOR + "g =~ x4 + x5 + x6; x7 ~ g; rel(f) ~ gp(age) + sex + (1 | school)"
    priors = {"rel(f) ~ age": Prior("Laplace"), "f =~ x2": Prior("Cauchy"), "path": Prior("Cauchy")}
    with pytest.warns(DataWarning):
        return build_factor_spec(text, data, missing=[-99], priors=priors, std_lv=False)


def assert_same_people(a, b):
    for name in ("responses", "covariates", "groups", "outcomes", "index"):
        assert_array_equal(getattr(a, name), getattr(b, name))


def test_options_rebuild_equal_spec(preprocessed_spec):
    options = json.loads(json.dumps(preprocessed_spec.options))
    assert (options["ordered"], options["censored"]) == (["x4", "x5"], {"x2": [5.5, None]})
    rebuilt = build_factor_spec(preprocessed_spec.text, preprocessed_spec.data, **options)
    for name in ("items", "factors", "covariates", "smooths", "groupings", "parameters", "options"):
        assert getattr(rebuilt, name) == getattr(preprocessed_spec, name)
    assert_same_people(rebuilt.people, preprocessed_spec.people)
    assert (
        PreprocessingSummary(**json.loads(json.dumps(asdict(preprocessed_spec.preprocessing))))
        == preprocessed_spec.preprocessing
    )


def test_encoding_fitted_rows_reproduces_person_data(preprocessed_spec):
    assert_same_people(
        encode_new_data(preprocessed_spec, preprocessed_spec.data), preprocessed_spec.people
    )
    assert_same_people(
        encode_new_data(preprocessed_spec, preprocessed_spec.data.astype(str)),
        preprocessed_spec.people,
    )


def test_constant_spec_removes_only_reliability_parameters(preprocessed_spec):
    constant = build_constant_factor_spec(preprocessed_spec)
    assert constant.reliabilities == constant.covariates == ()
    assert constant.items == preprocessed_spec.items
    # The random intercept of f stays, and becomes the first grouping.
    assert constant.parameters == tuple(
        replace(p, row=0) if p.kind == "group_sd" else p
        for p in preprocessed_spec.parameters
        if "rel(" not in p.name
    )
    assert_array_equal(constant.people.responses, preprocessed_spec.people.responses)
    assert constant.preprocessing.rows_given == 301
    rebuilt = build_factor_spec(constant.text, constant.data, **constant.options)
    assert rebuilt.parameters == constant.parameters
