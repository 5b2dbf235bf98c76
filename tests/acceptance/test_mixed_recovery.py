"""The RMU tutorial's designs, and others with known true values."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import pyrelfac as prf


def fit_model(text, data, **options):
    return prf.fit(text, data, chains=2, random_seed=1, progressbar=False, **options)


def make_long_frame(people, trials):
    index = pd.MultiIndex.from_product([range(people), range(trials)], names=["id", "trial"])
    return index.to_frame(index=False)


def assert_recovers(result, truth):
    table = result.parameters()
    table.index = (table.lhs + " " + table.op + " " + table.rhs).str.strip()
    z = (table.estimate - pd.Series(truth)) / table.sd
    assert (z[list(truth)].abs() < 3.5).all(), z


@pytest.mark.parametrize(("trials", "true", "error"), [(5, 3, 2), (3, 1, 10)])
def test_rmu_of_repeated_measurements_is_alpha(trials, true, error):
    rng = np.random.default_rng(1)
    wide = rng.normal(rng.normal(0, true**0.5, (5000, 1)), error**0.5, (5000, trials))
    result = fit_model("y ~ 1 + (1 | id)", make_long_frame(5000, trials).assign(y=wide.ravel()))
    rmu = result.rmu().loc["1|id"]
    assert rmu.estimate == pytest.approx(prf.alpha(wide).estimate, abs=0.01)
    assert rmu.estimate == pytest.approx(true / (true + error / trials), abs=3 * rmu.sd)
    assert_recovers(result, {"y ~1": 0, "y ~ sd(1|id)": true**0.5, "y ~~ y": error})


def test_rmu_of_binary_trials_is_the_squared_correlation_with_the_truth():
    rng = np.random.default_rng(1)
    truth, data = logit(rng.beta(3, 3, 5000)), make_long_frame(5000, 9)
    data = data[data.trial < rng.integers(3, 10, 5000)[data.id]]
    data = data.assign(y=rng.binomial(1, expit(truth[data.id] + 0.1 * data.trial)))
    result = fit_model("y ~ 1 + trial + (1 | id)", data)
    squared = np.corrcoef(result.scores().score, truth)[0, 1] ** 2
    assert result.rmu().estimate["1|id"] == pytest.approx(squared, abs=0.04)
    assert_recovers(result, {"y ~1": 0, "y ~ trial": 0.1, "y ~ sd(1|id)": truth.std()})


def test_rmu_of_a_stroop_effect_agrees_with_theory():
    rng = np.random.default_rng(1)
    covariance = np.array([[80**2, 0.3 * 80 * 30], [0.3 * 80 * 30, 30**2]])
    speed, effect = rng.multivariate_normal([600, 60], covariance, 2000).T
    data = make_long_frame(2000, 60)
    data["condition"] = np.where(data.trial % 2, "incongruent", "congruent")
    data["rt"] = rng.normal(speed[data.id] + effect[data.id] * (data.trial % 2), 100)
    result = fit_model("rt ~ 1 + condition + (1 + condition | id)", data)
    information = np.array([[60, 30], [30, 30]]) / 100**2
    posterior = np.linalg.inv(np.linalg.inv(covariance) + information)
    theory = 1 - posterior.diagonal() / covariance.diagonal()
    rmu = result.rmu().loc[["1|id", "condition|id"]]
    assert (np.abs(rmu.estimate - theory) < np.minimum(3 * rmu.sd, 0.04)).all()
    truth = {"rt ~1": 600, "rt ~ condition[incongruent]": 60, "rt ~ sd(error)": 100}
    truth |= {"rt ~ sd(1|id)": 80, "rt ~ sd(condition|id)": 30, "rt ~ cor(1|id, condition|id)": 0.3}
    assert_recovers(result, truth)


def test_crossed_groups_and_rel_recover_the_truth():
    rng = np.random.default_rng(1)
    data = make_long_frame(150, 30).sample(frac=0.8, random_state=1)
    level, rel = rng.multivariate_normal([0, 0], [[4, -0.4], [-0.4, 0.16]], 150).T
    item, data["x"] = rng.normal(0, 1, 30), rng.normal(5, 2, len(data))
    error_sd = 1.5 * np.exp(-rel[data.id] - 0.1 * (data.x - data.x.mean()))
    data["y"] = rng.normal(10 + 0.5 * data.x + level[data.id] + item[data.trial], error_sd)
    result = fit_model("y ~ x + (1 | id) + (1 | trial); rel(y) ~ x + (1 | id)", data)
    truth = {
        "y ~1": 10,
        "y ~ x": 0.5,
        "y ~ sd(error)": 1.5,
        "y ~ sd(1|id)": 2,
        "y ~ sd(1|trial)": 1,
    }
    truth |= {"rel(y) ~ x": 0.1, "rel(y) ~ sd(1|id)": 0.4, "y ~ cor(1|id, rel(y) ~ 1|id)": -0.5}
    assert_recovers(result, truth)
    for name, values in {"1|id": level, "rel(y) ~ 1|id": rel, "1|trial": item}.items():
        scores = result.scores().xs(name, level="effect")
        errors = (scores.score - values[scores.index]) / scores.score_sd
        assert np.mean(errors**2) < 2.5
        squared = np.corrcoef(scores.score, values[scores.index])[0, 1] ** 2
        assert result.rmu().estimate[name] == pytest.approx(squared, abs=0.06)


def test_people_with_constant_responses_get_a_finite_error_sd():
    rng = np.random.default_rng(1)
    data = make_long_frame(100, 20)
    y = rng.normal(rng.normal(4, 1, 100)[data.id], rng.lognormal(0, 0.3, 100)[data.id])
    data["y"] = np.where(data.id < 5, 4, y.round().clip(1, 7))
    result = fit_model("y ~ (1 | id); rel(y) ~ (1 | id)", data)
    rel = result.scores().xs("rel(y) ~ 1|id", level="effect").score
    assert set(rel.nlargest(5).index) == set(range(5))
    assert rel.max() < 2
    assert "no error at all: 100" in repr(result.summary())


def test_many_items_with_constant_error_sd_converge_in_one_run():
    """The correlation of mean and rel is then free, and must not affect the people's means."""
    rng, data = np.random.default_rng(1), make_long_frame(30, 200)
    data["y"] = rng.normal(rng.normal(0, 1, 30)[data.id] + rng.normal(0, 0.4, 200)[data.trial])
    text = "y ~ (1 | id) + (1 | trial); rel(y) ~ (1 | id)"
    result = prf.fit(text, data, draws=1000, chains=2, random_seed=1, progressbar=False)
    assert result.converged
    assert result.parameters().set_index("lhs").upper["rel(y)"] < 0.1
