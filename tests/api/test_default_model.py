"""Every public call on fits with Johnson SU errors and, for ordered items, a style factor."""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from pytest import approx
from scipy import stats

import pyrelfac as prf
from pyrelfac.api import replicate
from pyrelfac.sampling.diagnostics import Diagnostics
from tests.fits import PAPER_MODEL, get_parameters_by_name

# The chains are too short to converge.
pytestmark = pytest.mark.filterwarnings(
    "ignore::pyrelfac.ConvergenceWarning",
    "ignore:LOO.* is unreliable",
    "ignore:Estimated shape parameter",
)
SCALES = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6"
TEXT = f"{SCALES}; rel(f) ~ age + (1 | site); rel(g) ~ 1"
ITEMS = [f"x{j}" for j in range(1, 7)]
PERSON_COUNT = 120
COVARIATES = {"age": np.linspace(20, 60, PERSON_COUNT), "site": [*"abcd"] * (PERSON_COUNT // 4)}
DESIGNS = {
    "continuous": {"values": {"error_tail": 0.6, "error_skew": 1}},
    "ordered": {"values": {"style_loading": 0.6}, "categories": 4},
}
SHORT_CHAINS = {"draws": 40, "tune": 80, "chains": 2, "random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module", params=DESIGNS)
def design(request):
    return request.param


@pytest.fixture(scope="module")
def simulation(design):
    return prf.simulate(TEXT, PERSON_COUNT, covariates=COVARIATES, random_seed=1, **DESIGNS[design])


@pytest.fixture(scope="module")
def data(simulation):
    return simulation.data.assign(wave=[1, 2] * (PERSON_COUNT // 2))


@pytest.fixture(scope="module")
def fit(data):
    with pytest.warns(prf.ConvergenceWarning):
        return prf.fit(TEXT, data, **SHORT_CHAINS)


@pytest.fixture
def has_style(design):
    return design == "ordered"


def get_texts(figure):
    figure.draw_without_rendering()
    return {text.get_text() for text in figure.findobj(Text)}


def get_nuisance_names(fit):
    return {p.name for p in fit.model.spec.parameters if p.lhs.startswith(("style(", "error("))}


def test_reports_explain_error_shapes_and_style(fit, has_style):
    summary = fit.summary()
    for report in (str(summary), summary._repr_html_()):
        text = " ".join(report.split())
        assert "Error shapes" in text and "Why errors differ in size" in text
        for phrase in ("Response style", "The style() row", "error() is shared"):
            assert (phrase in text) == has_style
        assert ("A positive skew" in text) != has_style
    description = " ".join(str(fit.model).split())
    assert ("style[i] = beta*age[i] + effect[site[i]]" in description) == has_style
    assert ("are symmetric" in description) == has_style != ("may be skewed" in description)


def test_parameters_and_idata_have_every_nuisance_parameter(fit, has_style):
    expected = {f"error({x}) ~ {name}" for x in ITEMS for name in ("tail", "skew")}
    if has_style:
        expected = {"error() ~ tail", "style() =~ thresholds"}
        expected |= {"style() ~ age", "style() ~ sd(1 | site)"}
    assert get_nuisance_names(fit) == expected
    table, posterior = get_parameters_by_name(fit), fit.idata["posterior"].to_dataset()
    means = pd.concat([x.mean(("chain", "draw")).to_series() for x in posterior.values()])
    assert means[list(expected)].to_dict() == approx(table.estimate[list(expected)].to_dict())
    assert ("style()" in fit.idata["scores"]["rel_factor"]) == has_style
    assert ("style()" in fit.rmu().index) == has_style
    assert np.isfinite(az.loo(fit.idata).elpd)


@pytest.mark.parametrize("kind", ["omega1", "omega2", "total"])
def test_omega_is_consistent_by_person_by_column_and_overall(fit, simulation, kind):
    overall = fit.omega(kind).xs("mean", level="statistic")
    for by in ("person", "wave"):
        estimates = fit.omega(kind, by=by).estimate
        assert estimates.between(0, 1).all()
        means = estimates.groupby(level="factor").mean()
        assert means.to_dict() == approx(overall.estimate.to_dict(), abs=0.01)
    truth = simulation.omega(kind).xs("mean", level="statistic")
    assert (abs(overall.estimate - truth) < 4 * overall.sd).all()


def test_fitted_people_get_the_same_scores_as_new_data(fit, data, simulation, has_style):
    fitted, new = fit.scores(), fit.scores(data)
    assert list(new) == list(fitted)
    assert ({"style_score", "style_score_sd"} <= set(fitted)) == has_style
    for column in ["score", *["style_score"] * has_style]:
        assert fitted[column].corr(new[column]) > 0.9
        assert fitted[column].corr(simulation.truth[column]) > 0.5
    assert fit.attach_scores(data).f_omega.tolist() == fitted.omega[:, "f"].tolist()
    assert fit.flag_respondents().flagged.tolist() == fitted.flagged[:, "f"].tolist()


def test_predicted_omega_follows_the_slope(fit):
    newdata = {"age": [20, 60], "site": "a"}
    expected, new = fit.predict(newdata), fit.predict(newdata, new_person=True)
    slope = get_parameters_by_name(fit).estimate["rel(f) ~ age"]
    assert np.sign(expected.estimate[1, "f"] - expected.estimate[0, "f"]) == np.sign(slope)
    assert (new.sd > expected.sd).all()


def test_the_true_model_passes_its_checks(fit, data):
    items = fit.items()
    assert list(items.index) == ITEMS and (items.rel_loading < 0).all()
    assert items.omega_if_dropped.between(0, 1).all()
    assert fit.residuals()[ITEMS].abs().max(axis=None) < 3 / np.sqrt(PERSON_COUNT)
    assert fit.ppc().p_value.between(0.01, 0.99).mean() > 0.85
    replicates = fit.posterior_predictive(40).to_numpy()
    assert replicates.std() == approx(data[ITEMS].to_numpy().std(), rel=0.15)


def test_the_constant_model_keeps_error_shapes_and_style(fit):
    assert set(fit.loo_compare().index) == {"model", "constant"}
    constant = fit.constant_fit
    assert get_nuisance_names(constant) == get_nuisance_names(fit)
    assert "Constant-reliability" in str(constant.summary())
    with pytest.raises(ValueError, match="constant reliability already"):
        constant.loo_compare()


def test_prior_predictive_responses_are_valid(fit, has_style):
    prior = fit.model.prior_predictive(random_seed=1)
    assert prior.omega().estimate.between(0, 1).all()
    responses = prior.data(5).to_numpy()
    assert np.isfinite(responses).all()
    assert (set(responses.ravel()) == {1, 2, 3, 4}) == has_style
    assert len(prior.plot("f").axes) == 2


def test_plots_draw_finite_values_and_mention_style(fit, has_style):
    assert ("Response style is not drawn" in get_texts(fit.plot_diagram())) == has_style
    assert ("style()" in {ax.get_title("left") for ax in fit.plot_people().axes}) == has_style
    for figure in (
        fit.plot_conditional_omega("f", x="age"),
        *(fit.plot_conditional_omega("f", y=y) for y in ("rel", "sem", "score_sd")),
        fit.plot_omega_distribution("f"),
        fit.plot_ppc("f", items=False),
    ):
        assert np.isfinite(figure.axes[0].dataLim.get_points()).all()


def test_a_loaded_fit_gives_the_same_results(fit, data, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = prf.load(tmp_path / "fit.nc")
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.scores(data.head(3)), fit.scores(data.head(3)))
    assert str(loaded.model.drop_reliabilities()) == str(fit.model.drop_reliabilities())


def test_a_column_that_only_style_uses_is_saved_and_not_drawn(tmp_path):
    text = "f =~ x1 + x2 + x3 + x4; rel(f) ~ 1; style() ~ haste"
    data = prf.simulate(text, 60, categories=4, random_seed=1).data
    fit = prf.fit(text, data, **SHORT_CHAINS | {"chains": 1})
    fit.save(tmp_path / "fit.nc")
    loaded = prf.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.attach_scores(data), fit.attach_scores(data))
    pd.testing.assert_frame_equal(loaded.scores(data.head(3)), fit.scores(data.head(3)))
    assert set(loaded.loo_compare().index) == {"model", "constant"}
    assert "style() ~ haste" in get_nuisance_names(loaded.constant_fit)
    assert "haste" not in get_texts(loaded.plot_diagram())


@pytest.mark.parametrize("version", [1, 2, 3])
def test_old_files_load_as_the_papers_model(version):
    fit = prf.load(Path(__file__).parents[1] / "data" / f"fit_format_{version}.nc")
    assert set(fit.loo_compare().index) == {"model", "constant"}
    assert not get_nuisance_names(fit) and not get_nuisance_names(fit.constant_fit)


def test_simulated_errors_have_the_given_shape():
    values = {"loading": 0.01, "log_sd": 0, "error_tail": 0.4, "error_skew": 0.8}
    data = prf.simulate("f =~ x1 + x2 + x3", 5000, values=values, random_seed=1).data
    shape = stats.johnsonsu(-0.8 / 0.4, 1 / 0.4)
    assert stats.kstest(data.x1 * shape.std() + shape.mean(), shape.cdf).pvalue > 0.001


def test_simulated_style_predicts_extreme_responses():
    values = {"style_loading": 0.6, "correlation": 0}
    simulation = prf.simulate(SCALES, 2000, values=values, categories=5, random_seed=1)
    extreme_share = simulation.data.isin([1, 5]).mean(axis=1)
    assert extreme_share.corr(simulation.truth.style_score[:, "f"]) > 0.5


@pytest.mark.parametrize("options", [{}, PAPER_MODEL], ids=["default", "paper"])
def test_plan_fits_the_requested_model(options, monkeypatch):
    def build_short_settings(seed, **settings):
        return replicate.Settings(seed, draws=40, tune=80, chains=1, **settings)

    monkeypatch.setattr("pyrelfac.api.planning.Settings", build_short_settings)
    monkeypatch.setattr(Diagnostics, "converged", True)
    text = "f =~ x1 + x2 + x3 + x4; rel(f) ~ age + (1 | site)"
    table = prf.plan(
        text, 80, replicates=1, random_seed=1, progressbar=False, **DESIGNS["ordered"], **options
    ).loc[80]
    assert (table.used == 1).all() and "varying reliability" in table.index
    assert ("style() =~ thresholds" in table.index) == (not options)
    if not options:
        assert table.truth["style() =~ thresholds"] == approx(0.6)
        assert table.detection["style() ~ age"] in (0, 1)
        assert np.isnan(table.detection["style() ~ sd(1 | site)"])
