import numpy as np
import pandas as pd
import polars as pl
import pytest

import pyrelfac as prf
from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.backends.tape.mixed.target import build_mixed_target
from pyrelfac.spec.mixed import build
from tests.reference.mixed import make_trial_data

DATA = make_trial_data(np.arange(12) + 3)
TEXT = "y ~ x + cond + (1 + x | id); rel(y) ~ age + (1 | id)"


def compute_log_density(data, text=TEXT, **options):
    target = build_mixed_target(prf.Model(text, data, **options).spec).target
    position = np.zeros(target.density.size)
    position[: len(target.start)] = np.linspace(-0.3, 0.6, len(target.start))
    return ProgramEvaluator(target.density).run(position)


@pytest.mark.parametrize(
    "ids",
    [
        DATA.id.map("p{:02}".format),
        DATA.id.astype(str),
        DATA.id + 0.5,
        DATA.id + 2**60,
        DATA.id.astype("Int64"),
        pd.Categorical(DATA.id, categories=range(20, -1, -1)),
        pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.id, "D"),
        DATA.id.map(lambda i: ("lab", i)),
    ],
    ids=["text", "digits", "floats", "huge", "nullable", "categorical", "dates", "tuples"],
)
def test_id_dtype_preserves_log_density_and_labels(ids):
    data = DATA.assign(id=ids)
    assert compute_log_density(data) == pytest.approx(compute_log_density(DATA))
    grouping = prf.Model(TEXT, data).spec.groupings[0]
    assert grouping.labels[grouping.codes].tolist() == data.id.tolist()


def test_log_density_is_invariant_to_container_row_order_and_units():
    before, expected = DATA.copy(), compute_log_density(DATA)
    rescaled = DATA.assign(x=1000 * DATA.x + 2e6, y=DATA.y + 1e4, age=365 * DATA.age)
    for data in (pl.DataFrame(DATA.to_dict("list")), DATA.iloc[::-1], DATA.astype(str), rescaled):
        assert compute_log_density(data) == pytest.approx(expected)
    pd.testing.assert_frame_equal(DATA, before)


@pytest.mark.parametrize("values", [[False, True], ["no", "yes"], [1, 2], ["0", "1"]])
def test_binary_outcome_selects_bernoulli_family(values):
    data, text = DATA.assign(hit=np.array(values)[DATA.hit]), "hit ~ x + (1 | id)"
    assert compute_log_density(data, text) == pytest.approx(compute_log_density(DATA, text))
    assert f"hit is {values[1]} rather than {values[0]}" in repr(prf.Model(text, data))


def test_family_option_overrides_detection():
    assert "Gaussian" in repr(prf.Model("hit ~ (1 | id)", DATA, family="gaussian"))


def test_incomplete_rows_are_dropped_and_counted():
    data = DATA.astype({"id": float})
    data.loc[:2, "y"], data.loc[3, "x"], data.loc[4, "id"] = -999, np.nan, np.nan
    with pytest.raises(prf.DataError, match="-999"):
        prf.Model(TEXT, data)
    with pytest.warns(prf.DataWarning, match="2 rows"):
        assert compute_log_density(data, missing=[-999]) == pytest.approx(
            compute_log_density(DATA.iloc[5:])
        )
        description = repr(prf.Model(TEXT, data, missing=[-999]))
    assert "no answers: 3 rows" in description
    assert "predictor or grouping missing: 2 rows" in description


@pytest.mark.parametrize(
    ("text", "changes", "message"),
    [
        ("y ~ x", {}, "neither a factor nor a group"),
        ("y ~ gp(cond) + (1 | id)", {}, "at least 3 distinct values"),
        ("y ~ 0 + gp(x) + (1 | id)", {}, "requires a formula with an intercept"),
        ("y ~ (1 | id); rel(y) ~ offset(x)", {}, "takes no offset"),
        ("y ~ 0 + (1 | id)", {}, "mean is zero"),
        ("y ~ 0 + cond:C(item) + (1 | id)", {}, "interaction of categorical"),
        ("y ~ (1 | id); rel(y) ~ y", {}, "its own error"),
        ("hit ~ (1 | id); rel(hit) ~ (1 | id)", {}, "no error variance"),
        ("y ~ (1 | ID)", {}, "Did you mean 'id'"),
        ("y ~ (1 + age | id)", {}, "never varies within"),
        ("y ~ (1 | id)", {"id": range(len(DATA))}, "long data"),
        ("y ~ (1 | id)", {"id": 1}, "constant"),
        ("y ~ (1 + x | id)", {"id": np.arange(len(DATA)) // 2}, "more rows than effects"),
        ("age ~ (1 | id)", {}, "has no error"),
        ("y ~ (1 | id)", {"y": DATA.item.map("kind {}".format)}, "exactly two values"),
        ("y ~ (1 + C(k) | id)", {"k": np.arange(len(DATA)) % 13}, "limit of 12"),
    ],
)
def test_invalid_models_and_data_raise(text, changes, message):
    with pytest.raises((prf.DataError, prf.ModelSyntaxError), match=message):
        prf.Model(text, DATA.assign(**changes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ordered": True}, "ordered= is for factor"),
        ({"censored": ["y"]}, "censored= is for factor"),
        ({"reverse": []}, "reverse= is for factor"),
        ({"std_lv": False}, "std_lv= is for factor"),
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"family": "bernoulli"}, "two values"),
        ({"priors": {"loading": prf.Prior("Normal")}}, "no class or parameter"),
        ({"priors": {"correlation": prf.Prior("Normal")}}, "LKJ"),
        ({"priors": {"y ~ cor(1|id, x|id)": prf.Prior("LKJ")}}, "share one prior"),
        ({"priors": {"group_sd": prf.Prior("Uniform", lower=-2, upper=0)}}, "positive"),
    ],
)
def test_invalid_options_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        prf.Model(TEXT, DATA, **options)


def test_row_limit_per_person_counts_distinct_rows(monkeypatch):
    monkeypatch.setattr(build, "MAX_CELLS", 10)
    prf.Model("y ~ x + (1 | id)", DATA)
    with pytest.raises(prf.DataError, match="14 rows"):
        prf.Model("hit ~ x + (1 | id)", DATA)


def test_priors_affect_repr_log_density_and_constant_model():
    priors = {"slope": prf.Prior("Normal", sigma=0.1), "y ~ sd(x | id)": prf.Prior("Exponential")}
    model = prf.Model(TEXT, DATA, priors=priors)
    for description in (repr(model), repr(model.drop_reliabilities())):
        assert "Normal(mu=0, sigma=0.1)" in description
        assert "Exponential(lam=1)" in description
    assert compute_log_density(DATA, priors=priors) != pytest.approx(compute_log_density(DATA))


@pytest.mark.parametrize(
    ("groups", "person"),
    [("(1|school) + (1|id)", "id"), ("(1|item) + (1|id)", "item"), ("(1|id) + (1|item)", "id")],
)
def test_person_grouping_is_first_without_nested_grouping(groups, person):
    spec = prf.Model(f"y ~ {groups}", DATA).spec
    assert spec.groupings[spec.person].column == person
