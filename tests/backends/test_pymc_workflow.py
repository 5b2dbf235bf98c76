"""`Model.pymc` under PyMC's own functions, and the conversions to and from a fit."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy import stats

import pyrelfac as prf
from pyrelfac.analysis.omega.draws import compute_omega_draws
from tests.fits import PAPER_MODEL
from tests.reference.cases import build_model
from tests.reference.mixed import make_trial_data

pytestmark = pytest.mark.slow

HS = prf.load_data("holzinger_swineford")
TEXT = "f =~ x1 + x2 + x3 + x4; rel(f) ~ age"
DATA = prf.simulate(TEXT, 150, random_seed=0).data
QUIET = {"progressbar": False, "random_seed": 1}


def sample(model, draws=1000, **options):
    return pm.sample(draws, chains=4, cores=2, model=model, **QUIET, **options)


def sample_prior(model, count):
    prior = pm.sample_prior_predictive(count, model=model, random_seed=1)
    return {
        k: x.to_numpy()[0]
        for group in prior.children.values()
        for k, x in group.items()
        if "draw" in x.dims
    }


@pytest.fixture(scope="module")
def fit():
    return prf.fit(TEXT, DATA, **PAPER_MODEL, **QUIET)


def make_ordered_data():
    text = "f =~ x1 + x2 + x3 + x4 + x5; rel(f) ~ 1"
    data = prf.simulate(text, 150, categories=4, random_seed=0).data
    return text, data.mask(np.random.default_rng(0).random(data.shape) < 0.15)


@pytest.mark.parametrize(
    ("text", "data", "draws"),
    [
        ("visual =~ x1 + x2 + x3; rel(visual) ~ gp(visual) + age + sex", HS, 1500),
        (*make_ordered_data(), 1000),
        ("y ~ x + (1 + x | id); rel(y) ~ (1 | id)", make_trial_data([8] * 30), 2500),
    ],
    ids=["readme", "ordered with missing responses", "mixed"],
)
@pytest.mark.filterwarnings("ignore::pyrelfac.ConvergenceWarning")
def test_pymc_and_fit_agree_within_monte_carlo_error(text, data, draws):
    model = prf.Model(text, data, **(PAPER_MODEL if "=~" in text else {}))
    fits = model.fit(**QUIET), model.create_fit(sample(model.pymc, draws, target_accept=0.9))

    def collect(fit):
        columns = [fit.draws.parameter]
        if "rel_score" in fit.draws.arrays:
            omegas = compute_omega_draws(fit.draws).values()
            columns += [np.stack([x.mean, x.sd], axis=-1) for x in omegas]
        return np.concatenate(columns, axis=-1)

    ours, theirs = map(collect, fits)
    assert array_stats.ess(theirs, chain_axis=0, draw_axis=1).min() > 100
    for method, statistic in (("mean", np.mean), ("sd", np.std)):
        errors = [array_stats.mcse(x, 0, 1, method=method) for x in (ours, theirs)]
        z = (statistic(ours, axis=(0, 1)) - statistic(theirs, axis=(0, 1))) / np.hypot(*errors)
        assert np.abs(z).max() < 4


def test_prior_draws_follow_the_truncated_and_ordered_priors():
    priors = {"loading": prf.Prior("Normal", mu=0.3), "x1 | t1": prf.Prior("Normal", mu=-1)}
    text, data = make_ordered_data()
    model = prf.Model(text, data, **PAPER_MODEL)
    draws = sample_prior(model.pymc, 1500)
    rng = np.random.default_rng(0)
    expected = np.sort(rng.normal(0, 3, (20_000, 3)))
    assert all(
        stats.ks_2samp(draws["threshold"][:, k], expected[:, k]).pvalue > 1e-3 for k in range(3)
    )
    assert stats.kstest(draws["correlation"][:, 0], stats.uniform(-1, 2).cdf).pvalue > 1e-3
    assert set(np.unique(draws["x1"])) == {0, 1, 2, 3}

    draws = sample_prior(prf.Model(text, data, priors=priors, **PAPER_MODEL).pymc, 1500)
    proposals = rng.normal([-1, 0, 0], [1, 3, 3], (100_000, 3))
    expected = proposals[(np.diff(proposals) > 0).all(axis=1)]
    assert all(
        stats.ks_2samp(draws["threshold"][:, k], expected[:, k]).pvalue > 1e-3 for k in range(3)
    )
    for (_, p), values in zip(
        model.spec.get_parameters("loading"), draws["loading"].T, strict=True
    ):
        distribution = stats.truncnorm(-0.3 if p.sign else -np.inf, np.inf, 0.3)
        assert stats.kstest(values, distribution.cdf).pvalue > 1e-3


def test_prior_draws_of_the_structure_equal_rejection_sampling():
    text = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9; c ~ a + b; x1 ~~ x4"
    model = prf.Model(text, HS)
    draws, rng = sample_prior(model.pymc, 1500), np.random.default_rng(0)
    a, b, correlation = *rng.normal(size=(2, 100_000)), rng.uniform(-1, 1, 100_000)
    keep = a**2 + b**2 + 2 * a * b * correlation < 1
    actual = [*draws["path"].T, draws["correlation"][:, 0]]
    for x, y in zip(
        [*actual, np.prod(actual, axis=0)], [a, b, correlation, a * b * correlation], strict=True
    ):
        assert stats.ks_2samp(x, y[keep]).pvalue > 1e-3


def test_interventions_reach_the_items_and_an_outcome():
    model = prf.Model("f =~ x1 + x2 + x3; x4 ~ f; x2 ~~ x3", HS).pymc
    values = {
        "loading": [2.0, 0.0, 0.0],
        "intercept": [10.0, 0.0, 0.0],
        "log_sd": np.log([0.1, 1.0, 3.0]),
        "residual_correlation": [0.6],
        "score": np.ones((301, 1)),
        "path": [0.6],
        "outcome_mean": [5.0],
        "outcome_sd": [1.0],
    }
    draws = sample_prior(pm.do(model, {k: np.array(x) for k, x in values.items()}), 50)
    assert (draws["x1"].mean(), draws["x1"].std()) == pytest.approx((12, 0.1), abs=0.01)
    assert (draws["x4"].mean(), draws["x4"].std()) == pytest.approx((5.6, 0.8), abs=0.03)
    covariance = np.cov(draws["x2_x3"].reshape(-1, 2).T)
    np.testing.assert_allclose(covariance, [[1, 1.8], [1.8, 9]], rtol=0.06)


def test_observing_a_parameter_removes_it_from_the_free_variables():
    model = prf.Model(TEXT, DATA).pymc
    observed = pm.observe(model, {"rel_slope_std": np.array([0.3])})
    assert "rel_slope_std" not in [x.name for x in observed.free_RVs]
    point = model.initial_point() | {"rel_slope_std": np.array([0.3])}
    expected = model.compile_logp(mode="FAST_COMPILE")(point)
    del point["rel_slope_std"]
    assert observed.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(expected)


def test_exported_draws_give_pymc_the_likelihood_and_replicates(fit):
    idata = fit.to_pymc_idata().isel(draw=slice(50), missing_dims="ignore")
    with fit.model.pymc:
        log_likelihood = pm.compute_log_likelihood(idata, progressbar=False)["log_likelihood"]
        replicates = pm.sample_posterior_predictive(idata, **QUIET)["posterior_predictive"]
    at = dict(
        zip([p.name for p in fit.model.spec.parameters], fit.draws.parameter[:, :50].T, strict=True)
    )
    at = {name: x.T[..., None] for name, x in at.items()}
    score, rel = (x[:, :50, :, 0] for x in (fit.draws.score, fit.draws.rel_score))
    mean = DATA.x1.mean() + DATA.x1.std() * (at["x1 ~1"] + at["f =~ x1"] * score)
    sd = DATA.x1.std() * np.exp(at["x1 ~~ x1"] + at["rel(f) =~ x1"] * rel)
    np.testing.assert_allclose(
        log_likelihood["x1"], stats.norm.logpdf(DATA.x1, mean, sd), atol=1e-6
    )
    assert stats.kstest(((replicates["x1"].to_numpy() - mean) / sd).ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("name", ["groups", "mediator", "style"])
@pytest.mark.filterwarnings("ignore::pyrelfac.ConvergenceWarning")
def test_exported_draws_convert_back_unchanged(name):
    model = build_model(name)
    fit = model.fit(draws=30, tune=100, **QUIET)
    again = model.create_fit(fit.to_pymc_idata())
    for key, expected in fit.draws.arrays.items():
        np.testing.assert_allclose(again.draws.arrays[key], expected, atol=1e-5)
    assert not again.converged and "NOT CONVERGED" in repr(again.summary())


def test_an_extension_is_sampled_with_nuts_and_gives_results(tmp_path):
    simulation = prf.simulate(TEXT, 150, values={"rel_loading": -0.5}, random_seed=0)
    rel = simulation.truth["rel_score"].to_numpy()
    model = prf.Model(TEXT, simulation.data, **PAPER_MODEL)
    with model.pymc as graph:
        mean = pm.Normal("beta") * graph["rel_score"][:, 0]
        outcome = np.random.default_rng(0).normal(0.8 * rel, 0.7)
        pm.Normal("grade", mean, 0.7, observed=outcome, dims="person")
    with pytest.raises(ValueError, match=r"ignore your changes to \.pymc: beta, grade"):
        model.fit()
    idata = sample(graph, 2000, target_accept=0.95)
    assert "diverging" in idata["sample_stats"]
    assert idata["posterior"]["beta"].mean() == pytest.approx(0.8, abs=0.25)
    fit = model.create_fit(idata)
    assert fit.omega().loc[("f", "mean"), "estimate"] == pytest.approx(
        simulation.omega()["f", "mean"], abs=0.05
    )
    fit.save(tmp_path / "fit.nc")
    for each in (fit, prf.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert "sampled in PyMC together with grade" in " ".join(repr(each.summary()).split())
        with pytest.raises(ValueError, match="also condition on grade"):
            each.loo_compare()

    idata["posterior"]["beta"] = idata["posterior"]["beta"] + idata["posterior"]["chain"]
    with pytest.warns(prf.ConvergenceWarning, match="R-hat for beta"):
        model.create_fit(idata)


def test_fit_detects_changed_data():
    model = prf.Model(TEXT, DATA)
    pm.set_data({"covariates": np.zeros((150, 1))}, model=model.pymc)
    with pytest.raises(ValueError, match="covariates"):
        model.fit()


@pytest.mark.parametrize(
    ("text", "data", "options", "message"),
    [
        ("f =~ x1 + x2 + x3; rel(f) ~ age", DATA, {}, "other labels"),
        (f"{TEXT} + gp(f)", DATA, {}, "no variable 'gp_amplitude'"),
        ("f =~ x1 + x2 + x3 + x4", DATA, {}, "other labels"),
        (TEXT, DATA.iloc[::-1], {}, "other labels"),
        (TEXT, DATA.assign(x2=2 * DATA.x2), {}, "data for 'x2' differ"),
        (TEXT, DATA.assign(age=-DATA.age), {}, "data for 'covariates' differ"),
        (
            TEXT,
            DATA,
            {"priors": {"loading": prf.Prior("Normal", sigma=2)}},
            "priors or constraints",
        ),
    ],
)
def test_create_fit_rejects_draws_of_another_model(fit, text, data, options, message):
    with pytest.raises(ValueError, match=message):
        prf.Model(text, data, **PAPER_MODEL, **options).create_fit(fit.to_pymc_idata())


def test_create_fit_rejects_interventions_and_other_objects(fit):
    idata = fit.to_pymc_idata()
    with pytest.raises(TypeError, match="DataTree"):
        fit.model.create_fit(idata["posterior"].to_dataset())
    idata["posterior"]["loading"] = xr.ones_like(idata["posterior"]["loading_std"])
    with pytest.raises(ValueError, match="'loading' does not follow"):
        fit.model.create_fit(idata)
    idata["constant_data"]["loading"] = ("loading_name", np.ones(4))
    with pytest.raises(ValueError, match=r"'loading' was fixed with pm\.do"):
        fit.model.create_fit(idata)


def test_create_fit_reads_the_statistics_of_other_samplers():
    model = prf.Model("f =~ x1 + x2 + x3", DATA)
    options = {"nuts_sampler": "pymc", "nuts": {"max_treedepth": 2}, "chains": 2, "cores": 1}
    idata = pm.sample(20, tune=30, model=model.pymc, **QUIET, **options)
    with pytest.warns(prf.ConvergenceWarning, match="tree depth"):
        fit = model.create_fit(idata)
    np.testing.assert_allclose(fit.draws.score, idata["posterior"]["score"], atol=1e-5)
    # Metropolis and SMC have no trajectories.
    with pytest.warns(prf.ConvergenceWarning, match="R-hat"):
        assert model.create_fit(idata.drop_nodes("sample_stats")).diagnostics.at_max_depth == 0


def test_columns_may_have_any_name():
    names = {"x1": "score", "x2": "a/b", "x3": "person", "x4": "loading_std"}
    data = DATA.rename(columns=names).set_axis(pd.Index(["p"] * 150))
    model = prf.Model("f =~ score + `a/b` + person + loading_std", data).pymc
    expected = ["score_observed", "a_b", "person_observed", "loading_std_observed"]
    assert [x.name for x in model.observed_RVs] == expected
    assert "score_observed" in pm.model_to_graphviz(model).source
