"""simulate(), plan() and prior_predictive() of mixed models."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pyrelfac as prf
from pyrelfac.api.mixed_simulation import read_parameter_table
from tests.reference.mixed import FAMILY_MODELS, ReferenceMixedModel, make_trial_data

DATA = make_trial_data([10] * 12)


@pytest.mark.parametrize(("text", "family"), FAMILY_MODELS)
def test_simulated_trials_have_the_score_of_their_true_parameters(text, family):
    """Under the reference's density, the scores of the location and the scale average 0."""
    options = {"categories": 4} if family == "cumulative" else {}
    values = {"slope": 0.1, "rel_slope": 0.05, "group_sd": 0.2, "error_sd": 0.4}
    sim = prf.simulate(
        text,
        60,
        trials=100,
        covariates=DATA,
        family=family,
        values=values,
        random_seed=1,
        **options,
    )
    spec, data = sim.draws.spec, DATA.iloc[:0].reindex(sim.data.index).assign(**sim.data)
    data = data.assign(time=data.time.fillna(1), x=data.x.fillna(0))
    data[spec.outcome.name] = data[spec.outcome.name].astype(float)
    reference = ReferenceMixedModel(
        data,
        spec.outcome.name,
        read_parameter_table(sim.parameters()),
        spec.outcome.family.name,
        text,
    )
    effects = {
        name: sim.truth.score.xs(name, level="effect").to_numpy()[grouping.codes]
        for grouping in spec.groupings
        for name in grouping.names
    }
    for step in 1e-5 * np.eye(2)[: 1 + spec.outcome.family.has_scale]:
        scores = reference.log_likelihood(effects, step) - reference.log_likelihood(effects, -step)
        assert abs(scores.mean()) < 4 * stats.sem(scores)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.floats(-500, 500), st.floats(0.01, 100), st.floats(-0.9, 0.9), st.booleans())
def test_parameters_return_the_given_values(slope, sd, correlation, is_ordered):
    values = {"y ~ x": slope, "y ~ sd(1|id)": sd, "y ~ sd(x|id)": 2.0, "rel(y) ~ x": 0.01}
    values |= {"y ~ cor(1|id, x|id)": correlation}
    values |= (
        {"y | t1": -1.0, "y | t2": 4.0} if is_ordered else {"y ~1": 7.0, "error(y) ~ beta": 3.0}
    )
    family = "auto" if is_ordered else "exgaussian"
    sim = prf.simulate(
        "y ~ x + (x | id); rel(y) ~ x", 10, covariates=DATA, values=values, family=family
    )
    actual = read_parameter_table(sim.parameters())
    assert {name: actual[name] for name in values} == pytest.approx(values, rel=1e-6, abs=1e-6)


def test_true_effects_have_the_given_covariance():
    values = {"y ~ sd(1|id)": 80, "y ~ sd(x|id)": 3, "correlation": -0.5}
    sim = prf.simulate(
        "y ~ x + (x | id)", 4000, covariates={"x": [10, 20, 30]}, values=values, random_seed=1
    )
    effects = sim.truth.score.unstack("effect")
    np.testing.assert_allclose(effects.std(), [80, 3], rtol=0.05)
    assert effects.corr().iloc[0, 1] == pytest.approx(-0.5, abs=0.05)
    assert sim.data.x.tolist()[:6] == [10, 20, 30] * 2


def test_default_design_crosses_conditions_and_follows_a_curve():
    values = {"y ~ gp(trial)": np.sqrt, "slope": 0, "group_sd": 0, "error_sd": 1e-3}
    data = prf.simulate("y ~ C(a) + C(b) + gp(trial) + (1 | id)", 5, trials=40, values=values).data
    assert (data.groupby(["id", "a", "b"]).size() == 10).all()
    np.testing.assert_allclose(data.y, np.sqrt(data.trial) - np.sqrt(data.trial).mean(), atol=0.02)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y ~ (1 | id)", {"trials": None}, "needs trials="),
        ("y ~ (1 | id)", {"trials": 10**8}, "exceeds the limit"),
        ("y ~ (1 | id)", {"values": {"y ~ sd(1|ID)": 1}}, "Did you mean"),
        ("y ~ (1 | id)", {"values": {"error_sd": 0}}, "positive number"),
        ("y ~ (1 | id)", {"values": {"intercept": "high"}}, "finite number"),
        ("y ~ (1 | id)", {"values": {"threshold": [1, 0]}}, "increasing"),
        ("y ~ (1 | id)", {"values": pd.DataFrame({"a": [1]})}, r"parameters\(\) returns"),
        ("y ~ (1 | id)", {"family": "cumulative"}, "requires categories="),
        ("y ~ (1 | id)", {"family": "lognormal", "values": {"intercept": 600}}, "log units"),
        ("y ~ (a + b | id)", {"values": {"correlation": -0.7}}, "positive definite"),
        ("y ~ gp(t) + (1 | id)", {"values": {"y ~ gp(t)": 1}}, "takes a function"),
        ("k | trials(n) ~ (1 | id)", {}, "needs the column 'n'"),
        ("y ~ x + (1 | id)", {"covariates": {"x": [1, np.nan]}}, "missing values in 'x'"),
        ("f =~ a + b + c", {}, "are for mixed models"),
    ],
)
def test_invalid_arguments_raise(text, options, message):
    with pytest.raises(ValueError, match=message):
        prf.simulate(text, 20, **{"trials": 8} | options)


def test_plan_compares_rmu_and_parameters_with_the_truth():
    values = {"y ~1": 1.0, "slope": 0.4}
    options = {"trials": 12, "family": "poisson", "random_seed": 1, "progressbar": False}
    table = prf.plan("y ~ x + (1 | id)", 150, values=values, replicates=3, **options).loc[150]
    assert list(table.index) == ["RMU of 1|id", "y ~1", "y ~ x", "y ~ sd(1|id)"]
    assert (table.bias.abs() < 0.08).all()
    assert table.detection["y ~ x"] == 1
    with pytest.raises(ValueError, match="for factor models"):
        prf.plan("y ~ (1 | id)", 20, values={}, replicates=1, errors="johnson_su", **options)


def test_prior_predictive_matches_the_priors_in_the_units_of_the_data():
    priors = {
        "slope": prf.Prior("Normal", mu=1, sigma=0.1),
        "shift": prf.Prior("Beta", alpha=3, beta=1),
    }
    model = prf.Model("rt ~ x + (1 | id)", DATA, family="shifted_lognormal", priors=priors)
    prior = model.prior_predictive(random_seed=1)
    table, unit = prior.parameters(), np.log(DATA.rt - DATA.rt.min() / 2).std() / DATA.x.std()
    assert table.loc["rt ~ x", ["estimate", "sd"]].tolist() == pytest.approx(
        [unit, unit / 10], rel=0.1
    )
    assert table.estimate["error(rt) ~ shift"] == pytest.approx(0.75 * DATA.rt.min(), rel=0.03)
    forward = pm.draw(model.pymc["rt"], 1000, random_seed=1, mode="FAST_COMPILE")
    assert stats.ks_2samp(prior.data(1000)[:, 0], forward[:, 0]).pvalue > 0.001
    assert len(prior.plot().axes) == 3
