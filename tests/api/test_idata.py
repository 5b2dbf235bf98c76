import pickle

import arviz as az
import numpy as np
import pytest
import xarray as xr
from pytest import approx
from scipy import stats

import pyrelfac as prf
from tests.fits import assert_loo_matches_arviz, make_synthetic_fit
from tests.reference.factor import FAMILIES
from tests.reference.mixed import make_trial_data
from tests.storage.fits import make_synthetic_mixed_fit
from tests.synthetic import make_item_data

OPTIONS = {"chains": 2, "random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def factor_fit():
    return prf.fit("f =~ x1 + x2 + x3 + x4", make_item_data(200, gaps=0.1), **OPTIONS)


@pytest.fixture(scope="module")
def mixed_fit():
    return prf.fit("y ~ x + (1 | id)", make_trial_data([6] * 150), **OPTIONS)


def test_slow_groups_are_computed_only_when_read():
    fit = make_synthetic_fit("f =~ x1 + x2 + x3; rel(f) ~ 1", make_item_data())
    idata = fit.idata
    az.summary(idata), repr(idata), idata._repr_html_(), idata.copy(deep=True)
    _ = fit.loo_result
    assert not {"_log_likelihood", "_predicted_means"} & set(vars(fit))
    restored = pickle.loads(pickle.dumps(fit)).idata
    for group in ("log_likelihood", "posterior_predictive"):
        xr.testing.assert_identical(restored[group].to_dataset(), idata[group].to_dataset())


def test_diagnose_counts_divergences_and_tree_depth():
    fit = make_synthetic_fit("f =~ x1 + x2 + x3", make_item_data())
    rng, flags = np.random.default_rng(1), np.arange(40).reshape(2, 20)
    fit._stats = {
        "diverging": flags < 3,
        "maxdepth_reached": flags < 5,
        "energy": rng.random((2, 20)),
    }
    has_errors, results = az.diagnose(fit.idata, return_diagnostics=True)
    assert has_errors
    assert (results["divergent"]["n_divergent"], results["treedepth"]["n_max"]) == (3, 5)


def test_log_likelihood_is_aligned_with_the_posterior(factor_fit):
    idata, responses = factor_fit.idata, factor_fit.idata["observed_data"]["answers"].to_numpy()
    is_complete = ~np.isnan(responses).any(axis=1)
    for index in ({"chain": 0, "draw": 1}, {"chain": 1, "draw": 998}):
        point = idata["posterior"].to_dataset().sel(index)
        loading, variance = point["loading"].to_numpy(), point["error_variance"].to_numpy()
        normal = stats.multivariate_normal(
            point["intercept"], np.outer(loading, loading) + np.diag(variance)
        )
        actual = idata["log_likelihood"]["mean_response"].sel(index)[is_complete]
        assert actual.to_numpy() == approx(normal.logpdf(responses[is_complete]))


@pytest.mark.parametrize(
    ("make", "text", "data", "shape"),
    [
        (
            make_synthetic_fit,
            "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; f ~ age; rel(f) ~ gp(f) + sex + (1 | school)",
            make_item_data(categories=4),
            1,
        ),
        (
            make_synthetic_mixed_fit,
            "y ~ x + (1 + x | id) + (1 | item)",
            make_trial_data([8] * 12),
            3,
        ),
    ],
    ids=["factor", "mixed"],
)
def test_log_prior_matches_scipy(make, text, data, shape):
    fit = make(text, data, priors={"correlation": prf.Prior("LKJ", eta=shape)})
    expected = 0.0
    for p, x in zip(
        fit.model.spec.parameters, np.unstack(fit.draws.parameter, axis=-1), strict=True
    ):
        if p.prior.family == "LKJ":
            expected += (shape - 1) * np.log(1 - x**2)
        else:
            size = -x if p.kind == "rel_loading" else x
            expected += FAMILIES[p.prior.family](**p.prior.arguments).logpdf(size)
    actual = fit.idata["log_prior"].to_dataset().to_dataarray().sum("variable").to_numpy()
    assert np.ptp(actual - expected) < 1e-9 < np.ptp(actual)


def test_psense_detects_a_conflicting_prior(factor_fit):
    priors = {"f =~ x1": prf.Prior("Normal", mu=0.3, sigma=0.05)}
    conflicted = prf.fit(
        "f =~ x1 + x2 + x3 + x4", make_item_data(200, gaps=0.1), priors=priors, **OPTIONS
    )
    assert set(az.psense_summary(factor_fit.idata).diagnosis) == {"✓"}
    assert "conflict" in az.psense_summary(conflicted.idata).diagnosis["loading[f =~ x1]"]


@pytest.mark.parametrize("name", ["factor_fit", "mixed_fit"])
def test_arviz_agrees_with_a_fit_of_the_true_model(name, request):
    fit = request.getfixturevalue(name)
    assert_loo_matches_arviz(fit)
    pit = az.loo_pit(fit.idata)["mean_response"]
    assert pit.dims == ("person",)
    assert stats.kstest(pit, "uniform").pvalue > 0.01
    assert az.diagnose(fit.idata, return_diagnostics=True)[1]["treedepth"]["n_max"] == 0
