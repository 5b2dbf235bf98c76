import numpy as np
import pytest
from pytest import approx
from scipy import stats

import pyrelfac as prf
from pyrelfac.analysis.factor.predictive import compute_consistency, compute_spreads
from tests.fits import PAPER_MODEL, make_synthetic_fit

CONSTANT = "f =~ x1 + x2 + x3 + x4 + x5 + x6"
VARYING = CONSTANT + "; rel(f) ~ 1"


def fit_and_run_ppc(text, data):
    return prf.fit(text, data, missing=[], random_seed=1, progressbar=False, **PAPER_MODEL).ppc()


def test_spreads_match_per_person_regression_residual_sds():
    rng = np.random.default_rng(0)
    responses, loading = rng.normal(size=(1, 4, 3)), np.array([0.5, -0.8, 0.7, 0.3])
    responses[0, 0, 1] = responses[0, 1:, 2] = np.nan
    actual = compute_spreads(responses, loading)[0]
    for person, observed_items in enumerate([slice(None), slice(1, None)]):
        squares = np.linalg.lstsq(
            loading[observed_items, None], responses[0, observed_items, person]
        )[1][0]
        assert actual[person] == approx(np.sqrt(squares / (len(loading[observed_items]) - 1)))
    assert np.isnan(actual[2])


def test_consistency_is_zero_for_independent_nonnormal_errors():
    rng, loading = np.random.default_rng(1), np.linspace(-0.9, 0.9, 6)
    errors = rng.standard_t(3, (1, 6, 20_000)) + rng.exponential(size=(1, 6, 20_000)) - 1
    errors[rng.random(errors.shape) < 0.1] = np.nan
    level, person_sd = 5 * loading[:, None] * rng.normal(size=20_000), rng.lognormal(0, 0.4, 20_000)
    assert compute_consistency(level + errors, loading) == approx(0, abs=0.02)
    assert compute_consistency(level + person_sd * errors, loading) > 0.15


def test_ppc_distinguishes_heavy_tails_from_varying_reliability():
    sim = prf.simulate(VARYING, 300, values={"rel_loading": 0.4}, random_seed=1)
    assert 0.025 < fit_and_run_ppc(VARYING, sim.data).p_value["f", "spread_consistency"] < 0.975
    constant = fit_and_run_ppc(CONSTANT, sim.data).p_value["f"]
    assert constant["spread_consistency"] < 0.01 and constant["spread_sd"] < 0.01
    errors = 0.4 * np.random.default_rng(1).standard_t(4, sim.data.shape)
    heavy_tailed = sim.data * 0 + 0.7 * sim.truth[["score"]].to_numpy() + errors
    assert fit_and_run_ppc(VARYING, heavy_tailed).p_value["f", "spread_consistency"] > 0.99


def test_replicates_are_in_raw_units(constant_fit):
    data, replicates = prf.load_data("holzinger_swineford"), constant_fit.posterior_predictive()
    pooled = replicates.stack(row=["draw", "person"]).to_pandas().T
    items = data[list(pooled)]
    assert pooled.mean().to_numpy() == approx(items.mean().to_numpy(), abs=0.04)
    assert pooled.std().to_numpy() == approx(items.std().to_numpy(), rel=0.03)
    implied = items.corr() - constant_fit.residuals()
    assert pooled.corr().to_numpy() == approx(implied.to_numpy(), abs=0.025)
    assert replicates.equals(constant_fit.posterior_predictive())
    observed = constant_fit.ppc().observed["x6"]
    assert observed.tolist() == approx([stats.skew(data.x6), stats.kurtosis(data.x6)])
    with pytest.raises(ValueError, match="from 1 to 4,000"):
        constant_fit.posterior_predictive(0)


def test_replicates_preserve_missing_values_categories_outcomes_and_labels():
    text = CONSTANT.replace("x6", "`$a$`") + "; y ~ f; rel(f) ~ age + (1 | site)"
    data = prf.simulate(text, 80, categories={"x1": 4}, random_seed=2).data
    data = data.assign(x2=data.x2.clip(lower=0), x1=10 * data.x1).rename(index="p{}".format)
    data.loc["p3", ["x3", "y"]] = data.loc["p5", "x1"] = np.nan
    fit = make_synthetic_fit(text, data, ordered=["x1"], censored=["x2"], missing=[])
    replicates = fit.posterior_predictive(5)
    first = replicates[0].to_pandas()
    assert (first.isna() == data[list(first)].isna()).all(axis=None) and "y" in first
    assert set(first.x1.dropna()) <= {10, 20, 30, 40} and replicates.sel(item="x2").min() == 0
    assert np.isfinite(fit.ppc()).all(axis=None)
    assert fit.plot_ppc().axes[-1].get_title("left") == r"\$a\$"


def test_ppc_plot_shows_observed_counts(constant_fit):
    figure = constant_fit.plot_ppc("visual")
    assert [ax.get_title("left") for ax in figure.axes] == ["visual", "x1", "x2", "x3"]
    counts, edges, _ = figure.axes[1].patches[1].get_data()
    assert list(counts) == list(np.histogram(prf.load_data("holzinger_swineford").x1, edges)[0])
    assert counts.sum() == 301
    assert len(constant_fit.plot_ppc(items=False).axes) == 3


@pytest.mark.parametrize("call", ["ppc", "plot_ppc", "posterior_predictive"])
def test_unconverged_fit_warns(unconverged_fit, call):
    with pytest.warns(prf.ConvergenceWarning):
        getattr(unconverged_fit, call)(**{"draws": 5} if call == "posterior_predictive" else {})


def test_mixed_model_ppc_has_same_columns(constant_fit):
    rng, person = np.random.default_rng(0), np.arange(600) // 10
    y = rng.normal(rng.normal(size=60)[person], rng.lognormal(0, 0.5, 60)[person])
    constant, varying = (
        fit_and_run_ppc("y ~ 1 + (1 | id)" + rel, {"y": y, "id": person})
        for rel in ("", "; rel(y) ~ 1 + (1 | id)")
    )
    assert list(constant) == list(constant_fit.ppc())
    assert constant.observed["id", "spread_sd"] == approx(y.reshape(60, 10).std(1, ddof=1).std())
    assert constant.p_value["id", "spread_sd"] < 0.01 < varying.p_value["id", "spread_sd"] < 0.99
