import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import norm

import pyrelfac as prf

ONE_FACTOR = "f =~ x1 + x2 + x3 + x4"
TWO_FACTORS = ONE_FACTOR + "; g =~ y1 + y2 + y3"
PERSON_COUNT = 40_000


def unstack_truth(sim, column):
    return sim.truth[column].unstack()


def test_covariances_match_the_values():
    values = {"f =~ x2": -0.9, "x3 ~~ x3": 2.0, "x1 ~~ x4": -0.4, "g ~~ f": 0.5, "x1 ~1": 3}
    sim = prf.simulate(TWO_FACTORS + "; x1 ~~ x4", PERSON_COUNT, values=values, random_seed=1)
    loading = np.zeros((7, 2))
    loading[:4, 0], loading[4:, 1] = [0.7, -0.9, 0.7, 0.7], 0.7
    error = np.diag([np.exp(-1)] * 7)
    error[2, 2], error[0, 3], error[3, 0] = 2, -0.4 / np.e, -0.4 / np.e
    expected = loading @ [[1, 0.5], [0.5, 1]] @ loading.T + error
    assert sim.data.cov().to_numpy() == approx(expected, abs=0.04)
    assert sim.data.mean().to_numpy() == approx([3, 0, 0, 0, 0, 0, 0], abs=0.03)
    # The sum is keyed: x2 is reversed.
    assert unstack_truth(sim, "omega").f.to_numpy() == approx(
        9 / (9 + error[:4, :4].sum()), abs=1e-5
    )


@pytest.mark.parametrize("size", [0.6, -0.6])
def test_error_sds_match_the_true_rel_scores(size):
    values = {"rel_loading": size, "f ~~ rel(f)": -0.5}
    sim = prf.simulate(ONE_FACTOR + "; rel(f) ~ 1", PERSON_COUNT, values=values, random_seed=2)
    truth = sim.truth.xs("f", level="factor")
    sd = np.exp(-0.5 - 0.6 * truth.rel_score)
    errors = sim.data.sub(0.7 * truth.score, axis=0).div(sd, axis=0)
    assert errors.cov().to_numpy() == approx(np.eye(4), abs=0.03)
    assert truth.omega.to_numpy() == approx(2.8**2 / (2.8**2 + 4 * sd**2), abs=1e-5)
    assert truth.score.corr(truth.rel_score) == approx(-0.5, abs=0.02)
    assert sim.omega()["f", "mean"] == approx(truth.omega.mean(), abs=1e-5)


def test_ordered_items_match_their_thresholds():
    thresholds = [-0.2, 0.7, 1.5]
    sim = prf.simulate(
        ONE_FACTOR, PERSON_COUNT, values={"threshold": thresholds, "loading": 1.1}, random_seed=3
    )
    proportions = sim.data.x1.value_counts(normalize=True).sort_index()
    assert list(proportions.index) == [1, 2, 3, 4]
    assert proportions.cumsum().to_numpy()[:3] == approx(
        norm.cdf(thresholds, 0, np.hypot(1, 1.1)), abs=0.01
    )
    expected = sum(
        norm.cdf(1.1 * unstack_truth(sim, "score").f - threshold) for threshold in thresholds
    )
    omega = np.corrcoef(expected, sim.data.sum(axis=1))[0, 1] ** 2
    assert sim.truth.omega.iloc[0] == approx(omega, abs=0.01)
    mixed = prf.simulate(ONE_FACTOR, PERSON_COUNT, categories={"x2": 5}, random_seed=3).data
    assert mixed.x2.value_counts(normalize=True).to_numpy() == approx(0.2, abs=0.01)
    assert mixed.x1.nunique() == PERSON_COUNT


def test_paths_and_outcomes_are_standardized():
    text = TWO_FACTORS + "; f ~ age; g ~ a*f; z ~ b*g; ab := a*b"
    ages = pd.DataFrame({"age": np.arange(10, 70)})
    values = {"a": 0.6, "b": -0.5, "f ~ age": 0.4, "outcome_sd": 2}
    sim = prf.simulate(text, PERSON_COUNT, values=values, covariates=ages, random_seed=4)
    table = unstack_truth(sim, "score").join(sim.data[["age", "z"]])
    correlation = table.corr()
    assert [correlation.f.age, correlation.g.f, correlation.z.g] == approx(
        [0.4, 0.6, -0.5], abs=0.02
    )
    assert table[["f", "g", "z"]].std().to_numpy() == approx([1, 1, 2], rel=0.02)
    assert sim.parameters().set_index("lhs").value["ab"] == approx(0.6 * -0.5 * 2)


def test_fixed_values_and_labels_hold():
    text = "f =~ NA*x1 + 2*x2 + a*x3 + a*x4; f ~~ 4*f; x1 ~~ 0.25*x1"
    sim = prf.simulate(text, PERSON_COUNT, values={"f =~ x3": 0.5}, random_seed=5)
    score = unstack_truth(sim, "score").f
    assert score.std() == approx(2, rel=0.02)
    assert sim.data.apply(score.cov).to_numpy() / score.var() == approx(
        [0.7, 2, 0.5, 0.5], abs=0.01
    )
    assert (sim.data.x1 - 0.7 * score).var() == approx(0.25, rel=0.03)


def test_second_order_factor():
    sim = prf.simulate(
        TWO_FACTORS + "; h =~ z1 + z2 + z3; top =~ 1*f + g + h", PERSON_COUNT, random_seed=6
    )
    scores = unstack_truth(sim, "score")
    assert scores.f.corr(scores.g) == approx(0.49, abs=0.02)
    assert np.polyfit(scores.top, scores.f, 1)[0] == approx(1, abs=0.03)
    hierarchical = scores.top.corr(sim.data.sum(axis=1)) ** 2
    assert unstack_truth(sim, "omega").top.iloc[0] == approx(hierarchical, abs=0.015)


def test_rel_score_sums_curves_covariates_and_group_effects():
    text = ONE_FACTOR + "; rel(f) ~ gp(f) + gp(age) + sex + (1 | school)"
    rng = np.random.default_rng(0)
    covariates = pd.DataFrame(
        {
            "age": rng.uniform(10, 70, PERSON_COUNT),
            "sex": rng.choice(["f", "m"], PERSON_COUNT),
            "school": rng.integers(200, size=PERSON_COUNT),
        }
    )
    values = {
        "rel(f) ~ gp(f)": lambda f: -0.6 * f - 3 * np.sin(2 * f),
        "rel(f) ~ gp(age)": lambda age: (age / 40) ** 2,
        "group_sd": 0.8,
    }
    sim = prf.simulate(
        text,
        PERSON_COUNT,
        values=values | {"rel_loading": 0.1},
        covariates=covariates,
        random_seed=7,
    )
    pd.testing.assert_frame_equal(sim.data[list(covariates)], covariates)
    f, r = unstack_truth(sim, "score").f, unstack_truth(sim, "rel_score").f
    residual = r + 0.6 * f + 3 * np.sin(2 * f) - (covariates.age / 40) ** 2
    assert r.mean() == approx(0, abs=0.04)
    assert residual.groupby(covariates.sex).mean().diff().iloc[1] == approx(0.3, abs=0.05)
    residual -= 0.3 * (covariates.sex == "m")
    assert residual.groupby(covariates.school).mean().std() == approx(0.8, abs=0.12)
    assert residual.groupby(covariates.school).var().mean() == approx(1, abs=0.03)


def test_random_curve_has_the_requested_amplitude():
    text, values = ONE_FACTOR + "; rel(f) ~ gp(f)", {"gp_amplitude": 2, "gp_length_scale": 0.5}
    values |= {"rel_path": 0, "rel_loading": 0.1}
    sims = [prf.simulate(text, 300, values=values, random_seed=seed) for seed in range(40)]
    # Var(u) + α² (1 - E k(a, b)), for independent standard normal a and b.
    expected = 1 + 4 * (1 - 0.5 / np.sqrt(0.25 + 2))
    assert np.mean([sim.truth.rel_score.var() for sim in sims]) == approx(expected, rel=0.2)


def test_seed_reproduces_a_small_sample():
    text = ONE_FACTOR + "; rel(f) ~ age + C(sex) + (1 | site)"
    first, repeated, other = (prf.simulate(text, 8, categories=7, random_seed=s) for s in (1, 1, 2))
    assert first.data.equals(repeated.data) and not first.data.equals(other.data)
    assert list(first.data) == ["x1", "x2", "x3", "x4", "age", "sex", "site"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y ~ 1 + (1 | id)", {}, "needs trials="),
        (ONE_FACTOR, {"n": 2.5}, "whole number"),
        (ONE_FACTOR, {"n": 10**9}, "fewer people"),
        (ONE_FACTOR, {"values": [0.7]}, "takes a dict"),
        (ONE_FACTOR, {"values": {"loadings": 1}}, "Did you mean 'loading'"),
        (ONE_FACTOR, {"values": {"loading": np.nan}}, "finite number"),
        (ONE_FACTOR, {"values": {"loading": np.sin}}, "only a gp"),
        (ONE_FACTOR, {"values": {"x1 ~~ x1": -0.5}}, "error variance"),
        (ONE_FACTOR, {"values": {"threshold": [1, 0]}}, "must rise"),
        (ONE_FACTOR, {"values": {"threshold": [0, 1]}, "categories": 5}, "needs 4"),
        (ONE_FACTOR, {"categories": 1}, "at least 2"),
        (ONE_FACTOR, {"categories": {"x9": 3}}, "not an item"),
        ("f =~ 1*x1 + x2 + x3", {"values": {"f =~ x1": 2}}, "fixes"),
        (TWO_FACTORS, {"values": {"f ~~ g": 1}}, "between -1 and 1"),
        (TWO_FACTORS + "; h =~ a + b + c", {"values": {"correlation": -0.6}}, "positive definite"),
        (TWO_FACTORS + "; g ~ f + age", {"values": {"path": 0.9, "g ~ age": 0.6}}, "117%"),
        (
            ONE_FACTOR + "; rel(f) ~ 1",
            {"values": {"rel_loading": 1, "rel(f) =~ x1": -1}},
            "both signs",
        ),
        (ONE_FACTOR + "; rel(f) ~ (1 | site)", {"values": {"group_sd": -1}}, "is an SD"),
        (ONE_FACTOR + "; rel(f) ~ age", {"values": {"rel_slope": 5000}}, "too large"),
        (
            ONE_FACTOR + "; rel(f) ~ gp(f)",
            {"values": {"rel(f) ~ gp(f)": lambda f: np.sin(20 * f)}},
            "sharply",
        ),
        (ONE_FACTOR + "; rel(f) ~ age", {"covariates": {"Age": [1, 2, 3]}}, "no column 'age'"),
        (ONE_FACTOR + "; rel(f) ~ age", {"covariates": {"age": [1, 2, None]}}, "gaps"),
    ],
)
def test_invalid_arguments_raise(text, options, message):
    with pytest.raises(ValueError, match=message):
        prf.simulate(text, **{"n": 100} | options)
