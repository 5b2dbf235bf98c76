import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pyrelfac as prf
from tests.reference.mixed import make_trial_data

TEXT = "y ~ x + (1 + x | id) + (1 | item)"


def fit_model(text, data, **options):
    return prf.fit(text, data, chains=2, random_seed=1, progressbar=False, **options)


@pytest.fixture(scope="module")
def data():
    """People who differ in their error SD, with string ids and a string index."""
    rng = np.random.default_rng(1)
    table = make_trial_data(rng.integers(10, 25, size=60))
    table["item"] = rng.integers(10, size=len(table))
    level, slope, item = rng.normal(0, [[8], [2], [3]], (3, 60))
    mean = 50 + level[table.id] + (1 + slope[table.id]) * table.x + item[table.item]
    table["y"] = rng.normal(mean, rng.lognormal(1.5, 0.6, 60)[table.id])
    table["id"] = table.id.map("p{}".format)
    return table.set_axis([f"row {i}" for i in range(len(table))])


@pytest.fixture(scope="module")
def varying(data):
    return fit_model(f"{TEXT}; rel(y) ~ 1 + (1 | id)", data)


@pytest.fixture(scope="module")
def constant(data):
    return fit_model(TEXT, data)


def test_scores_are_indexed_by_level_and_effect(varying, data):
    assert list(varying.rmu().index) == ["1|id", "x|id", "rel(y) ~ 1|id", "1|item"]
    scores = varying.scores()
    assert scores.index.names == ["level", "effect"]
    assert len(scores) == 3 * 60 + 10
    slopes = data.groupby("id").apply(lambda rows: np.polyfit(rows.x, rows.y, 1)[0])
    assert scores.xs("x|id", level="effect").score.corr(slopes) > 0.9
    draws = varying.idata["scores"]["effect"].sel(person="p7", effect_name="x|id")
    assert float(draws.mean()) == pytest.approx(scores.score["p7", "x|id"], abs=1e-4)


def test_arviz_and_rmu_read_the_draws(varying):
    assert len(az.summary(varying.idata)) == len(varying.parameters())
    direct = prf.rmu(varying.idata["scores"]["effect"], dim="person", random_seed=1).estimate
    np.testing.assert_allclose(direct, varying.rmu().estimate[direct.index], atol=0.01)


def test_std_all_is_the_standardized_slope(constant, data):
    slope = constant.parameters().set_index("rhs").loc["x"]
    assert slope.std_all == pytest.approx(slope.estimate * data.x.std() / data.y.std())


def test_loo_detects_varying_error_sd(varying, constant):
    table = varying.loo_compare()
    assert list(table.index) == ["model", "constant"]
    assert table.elpd_diff["constant"] < -3 * table.dse["constant"]
    assert table.elpd["constant"] == pytest.approx(constant.loo().elpd, abs=1)
    assert varying.loo().pareto_k.sizes == {"person": 60}
    assert (varying.loo().pareto_k < 0.7).mean() > 0.95


@pytest.mark.parametrize("mean", ["x + (1 | id)", "x"])
def test_loo_shows_no_gain_with_constant_error_sd(mean):
    data = make_trial_data([8] * 80)
    data["y"] = data.x + np.random.default_rng(3).normal(size=len(data)) + data.age * ("id" in mean)
    fit = fit_model(f"y ~ {mean}; rel(y) ~ (1 | id)", data)
    table = fit.loo_compare()
    assert "rel(y) ~ 1 + (1 | id)" in " ".join(repr(fit.constant_fit.summary()).split())
    assert table.elpd["model"] - table.elpd["constant"] < 2


def test_comparison_ignores_the_order_of_rows_but_not_their_values(constant, data):
    table = constant.loo_compare(shuffled=fit_model(TEXT, data.iloc[::-1].reset_index()))
    # Pairing the wrong people would give a dse of about √2 se.
    assert table.dse.max() < table.se.min() / 20
    with pytest.raises(prf.DataError, match="values of y differ"):
        constant.loo_compare(other=fit_model("y ~ (1 | id)", data.assign(y=data.y * 2)))
    with pytest.raises(prf.DataError, match="same group term first"):
        constant.loo_compare(other=fit_model("y ~ (1 | item)", data))
    with pytest.raises(ValueError, match="other=fit2"):
        constant.loo_compare()


def test_replicates_match_person_error_sds_only_with_rel(varying, constant, data):
    def correlate_error_sds(fit):
        replicates = fit.posterior_predictive(200).to_pandas()
        assert list(replicates.columns) == list(data.index)
        errors = data.y - replicates.mean()
        assert (errors / replicates.std()).std() == pytest.approx(1, abs=0.2)
        return errors.groupby(data.id).std().corr(replicates.std().groupby(data.id).mean())

    assert correlate_error_sds(varying) > 0.95
    assert correlate_error_sds(constant) < 0.5


def test_bernoulli_replicates_match_the_observed_proportion():
    data = make_trial_data([10] * 40)
    fit = fit_model("hit ~ x + (1 | id)", data)
    replicates = fit.posterior_predictive()
    assert set(np.unique(replicates)) == {0, 1}
    assert float(replicates.mean()) == pytest.approx(data.hit.mean(), abs=0.02)
    assert fit.plot_ppc().axes[0].get_xlabel() == "Share with hit = 1"


def test_plots_match_the_tables(varying):
    points = varying.plot_people("x|id").axes[0].lines[-1].get_ydata()
    np.testing.assert_allclose(points, np.sort(varying.scores().xs("x|id", level="effect").score))
    assert [ax.get_xlabel() for ax in varying.plot_ppc().axes] == ["y", "Mean of y", "SD of y"]


def test_pymc_samples_the_same_posterior(varying):
    with varying.model.pymc:
        idata = pm.sample(300, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
    for name in ("effect", "effect_2"):
        actual, expected = varying.idata["scores"][name], idata["posterior"][name]
        z_score = (actual.mean(["chain", "draw"]) - expected.mean(["chain", "draw"])) / actual.std(
            ["chain", "draw"]
        )
        assert z_score.shape == actual.shape[2:]
        assert abs(z_score).max() < 0.4


def test_a_loaded_fit_gives_the_same_results(varying, tmp_path):
    varying.save(tmp_path / "fit.nc")
    loaded = prf.load(tmp_path / "fit.nc")
    assert repr(loaded.summary()) == repr(varying.summary())
    pd.testing.assert_frame_equal(loaded.scores(), varying.scores())
    xr.testing.assert_identical(loaded.posterior_predictive(3), varying.posterior_predictive(3))


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda fit: fit.omega(by="person"), "rmu"),
        (lambda fit: fit.predict({"x": [1]}), "scores"),
        (lambda fit: fit.plot_omega_distribution(), "plot_people"),
        (lambda fit: fit.scores({"y": [1]}), "fit again"),
        (lambda fit: fit.model.plot_diagram(), "Print the model"),
        (lambda fit: fit.posterior_predictive(0), "whole number"),
    ],
)
def test_unsupported_calls_raise_with_a_hint(constant, call, hint):
    with pytest.raises(ValueError, match=hint):
        call(constant)


def test_unconverged_fit_is_marked_and_names_are_escaped(data):
    renamed = data.rename(columns={"y": "<b>y</b>", "id": "chain", "x": "draw"})
    with pytest.warns(prf.ConvergenceWarning):
        fit = fit_model("`<b>y</b>` ~ draw + (draw | chain)", renamed, draws=20, tune=50)
    for table in (fit.scores, fit.parameters, fit.rmu):
        with pytest.warns(prf.ConvergenceWarning):
            assert "NOT CONVERGED" in repr(table())
    assert "NOT CONVERGED" in repr(fit.summary())
    assert "<b>" not in fit.summary()._repr_html_() + fit.model._repr_html_()
