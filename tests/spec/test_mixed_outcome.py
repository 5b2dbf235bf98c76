import numpy as np
import pandas as pd
import pytest

import pyrelfac as prf
from pyrelfac.syntax import format_model, parse_model
from tests.reference.mixed import FAMILY_MODELS, make_trial_data
from tests.spec.test_mixed import compute_log_density

DATA = make_trial_data(np.arange(12) + 8)
DATA.index = [f"r{i}" for i in range(len(DATA))]
WORDS = ["never", "rarely", "often", "always"]


def change_rows(column, *values):
    changed = DATA[column].astype(float)
    changed.iloc[3 : 3 + len(values)] = values
    return DATA.assign(**{column: changed})


@pytest.mark.parametrize(
    ("text", "family", "data", "message"),
    [
        ("rt ~ (1|id)", "lognormal", change_rows("rt", 0, -20), "0 in row 'r3', -20 in row 'r4'"),
        ("log(rt) ~ (1|id)", "auto", change_rows("rt", *[0] * 9), "positive.*9 rows in all"),
        ("rt ~ (1|id)", "shifted_lognormal", change_rows("rt", 0), "positive.*row 'r3'"),
        ("events ~ (1|id)", "poisson", change_rows("events", 2.5), "whole.*2.5 in row 'r3'"),
        ("events ~ (1|id)", "negbinomial", change_rows("events", -2), "-2 in row 'r3'"),
        ("k | trials(n) ~ (1|id)", "auto", change_rows("k", 10), "exceed.*10 in row 'r3'"),
        ("k | trials(n) ~ (1|id)", "auto", change_rows("n", 0), "'n' is 0 in row 'r3'"),
        ("k | trials(2.5) ~ (1|id)", "auto", DATA, "whole number"),
        ("k ~ (1|id)", "binomial", DATA, r"k \| trials\(n\)"),
        ("k | trials(n) ~ (1|id)", "poisson", DATA, "require each other"),
        ("log(rt) ~ (1|id)", "exgaussian", DATA, "without log"),
        ("k ~ offset(log(time)) + (1|id)", "poisson", change_rows("time", 0), "finite.*row 'r3'"),
        ("k ~ (1|id); rel(k) ~ x", "poisson", DATA, "negbinomial"),
        ("k | trials(n) ~ (1|id); rel(k) ~ x", "auto", DATA, "no error variance"),
        ("rating ~ 0 + cond + (1|id)", "cumulative", DATA, "thresholds are its intercepts"),
        ("y ~ (1|id)", "cumulative", DATA, "may have 30 categories"),
        ("cond ~ (1|id)", "cumulative", DATA, "ordered=True"),
        (
            "rt ~ (1|id); rel(rt) ~ (1|id)",
            "exgaussian",
            DATA.assign(rt=DATA.rt.mask(DATA.id == 4, 500)),
            "scale of 0: 4",
        ),
    ],
)
def test_invalid_outcome_raises_with_its_rows(text, family, data, message):
    with pytest.raises((prf.DataError, prf.ModelSyntaxError), match=f"(?s){message}"):
        prf.Model(text, data, family=family)


@pytest.mark.parametrize(("text", "family"), FAMILY_MODELS)
def test_text_and_options_rebuild_the_model(text, family):
    spec = prf.Model(text, DATA, family=family).spec
    assert parse_model(format_model(spec.parsed)) == spec.parsed
    assert prf.Model(text, DATA, **spec.options).spec.outcome.family is spec.outcome.family


@pytest.mark.parametrize(("text", "family"), FAMILY_MODELS)
def test_standardized_posterior_does_not_depend_on_units(text, family):
    """Only the Jacobian of a non-conjugate density differs, since the sampler omits the others."""
    rescaled = DATA.assign(rt=DATA.rt / 1000, y=DATA.y / 1000, time=DATA.time / 60)
    has_jacobian = (
        family in ("student", "exgaussian", "shifted_lognormal") and "log(rt)" not in text
    )
    expected = compute_log_density(DATA, text, family=family)
    expected += has_jacobian * len(DATA) * np.log(1000)
    assert compute_log_density(rescaled, text, family=family) == pytest.approx(expected, abs=0.02)


def test_ordered_categorical_is_cumulative_in_its_own_order():
    words = pd.Categorical.from_codes(DATA.rating - 1, [*WORDS, "unused"], ordered=True)
    data, text = DATA.assign(rating=words), "rating ~ x + (1 | id)"
    assert "in order: never, rarely, often, always." in repr(prf.Model(text, data))
    assert compute_log_density(data, text) == compute_log_density(DATA, text, family="cumulative")


def test_nested_groups_equal_a_column_of_their_combinations():
    data = DATA.assign(pair=DATA.id * 10 + DATA.item)
    nested, explicit = "y ~ (1 | id/item)", "y ~ (1 | id) + (1 | pair)"
    assert compute_log_density(data, nested) == pytest.approx(compute_log_density(data, explicit))
    assert prf.Model(nested, data).spec.groupings[1].labels[-1] == "11:2"


def test_double_bar_leaves_other_effects_correlated():
    spec = prf.Model("y ~ (x || id); rel(y) ~ (cond | id)", DATA).spec
    names = [p.rhs for _, p in spec.get_parameters("correlation")]
    assert names == ["cor(rel(y) ~ 1|id, rel(y) ~ cond|id)"]


def test_one_binomial_row_for_each_person_is_accepted():
    totals = DATA.groupby("id", as_index=False).agg(k=("hit", "sum"), n=("hit", "size"))
    assert len(prf.Model("k | trials(n) ~ (1 | id)", totals).spec.groupings[0].labels) == 12


def test_shift_prior_must_be_on_a_fraction():
    with pytest.raises(ValueError, match="fraction of the smallest"):
        prf.Model(
            "rt ~ (1|id)", DATA, family="shifted_lognormal", priors={"shift": prf.Prior("Normal")}
        )


def simulate_shifted_times(rng, count, sigma):
    return pd.DataFrame({"id": np.arange(count) % 10, "rt": 300 + rng.lognormal(5.3, sigma, count)})


@pytest.mark.parametrize("anticipation", [5, 150])
def test_anticipation_warns_with_its_row(anticipation):
    data = simulate_shifted_times(np.random.default_rng(1), 1000, 0.4)
    data.loc[17, "rt"] = anticipation
    with pytest.warns(prf.DataWarning, match=f"{anticipation} in row 17. The shift must"):
        prf.Model("rt ~ (1 | id)", data, family="shifted_lognormal")


def test_clean_shifted_times_rarely_warn(recwarn):
    rng = np.random.default_rng(1)
    for count, sigma in [(100, 0.2), (100, 1.0), (3000, 0.2), (3000, 0.5), (3000, 1.0)] * 8:
        data = simulate_shifted_times(rng, count, sigma)
        prf.Model("rt ~ (1 | id)", data, family="shifted_lognormal")
    assert len(recwarn) <= 1
