"""Effects in the outcome's units, retest correlations, curves and the planning of trials."""

import numpy as np
import pandas as pd
import pytensor
import pytest
from scipy.special import ndtr

import pyrelfac as prf
from tests.acceptance.test_mixed_recovery import fit_model, make_long_frame
from tests.reference.mixed import FAMILY_MODELS, ReferenceMixedModel, make_trial_data
from tests.storage.fits import make_synthetic_mixed_fit

TRUE_RETEST = 0.6


@pytest.fixture(scope="module")
def stroop():
    """Two sittings of lognormal times, with each person's true effect in milliseconds in both."""
    rng, data = np.random.default_rng(1), make_long_frame(300, 120)
    data["word"] = np.where(data.trial % 2, "conflict", "agree")
    data["day"] = data.trial // 60 + 1
    speed = rng.normal(6.3, 0.15, (300, 1))
    slope = 0.1 + 0.06 * rng.multivariate_normal([0, 0], [[1, TRUE_RETEST], [TRUE_RETEST, 1]], 300)
    data["rt"] = rng.lognormal(
        speed[data.id, 0] + slope[data.id, data.day - 1] * (data.trial % 2), 0.2
    )
    return data, np.exp(speed + 0.02) * np.expm1(slope)


@pytest.fixture(scope="module")
def sittings_fit(stroop):
    return fit_model("log(rt) ~ word*C(day) + (word | id/day)", stroop[0], draws=500)


@pytest.fixture(scope="module")
def pilot(stroop):
    return fit_model("log(rt) ~ word + (word | id)", stroop[0].query("day == 1"))


def test_effects_in_milliseconds_match_the_truth(pilot, stroop):
    effects, truth = pilot.compute_effects("word"), stroop[1][:, 0]
    scores = effects.scores
    assert np.mean((scores.lower < truth) & (truth < scores.upper)) == pytest.approx(0.95, abs=0.04)
    squared = np.corrcoef(scores.estimate, truth)[0, 1] ** 2
    for table, expected in [
        (effects.average, truth.mean()),
        (effects.spread, truth.std()),
        (effects.rmu, squared),
    ]:
        assert table.estimate.item() == pytest.approx(expected, abs=3 * table.sd.item())
    assert "rt at word = conflict, minus at agree" in repr(effects)
    np.testing.assert_allclose(
        effects.plot().axes[0].lines[-1].get_ydata(), np.sort(scores.estimate)
    )
    reversed_effects = pilot.compute_effects("word", levels=["conflict", "agree"])
    np.testing.assert_allclose(reversed_effects.scores.estimate, -scores.estimate)


def test_retest_correlation_is_not_attenuated(sittings_fit, stroop):
    effects = sittings_fit.compute_effects("word", by="day")
    retest, estimates = effects.retest.loc[1, 2], effects.scores.estimate.unstack("day")
    assert retest.estimate == pytest.approx(np.corrcoef(stroop[1].T)[0, 1], abs=3 * retest.sd)
    means = stroop[0].pivot_table("rt", "id", ["word", "day"])
    assert (means.conflict - means.agree).corr().iloc[0, 1] < retest.lower
    assert estimates.shape == (300, 2)
    assert list(effects.rmu.index) == [1, 2]
    assert "Retest" in effects._repr_html_()


@pytest.mark.filterwarnings("ignore::pyrelfac.ConvergenceWarning")
@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("y ~ 0 + cond + poly(x, 2, raw=True) + (0 + cond | id)", "gaussian"),
        ("rt ~ cond*x + (cond || id) + (1 | item); rel(rt) ~ (cond | id)", "shifted_lognormal"),
        ("events ~ cond + offset(log(time)) + (cond | id)", "poisson"),
        ("rating ~ cond + x + (cond | id); rel(rating) ~ (1 | id)", "cumulative"),
    ],
)
def test_effects_equal_the_reference_with_the_column_changed(text, family):
    data = make_trial_data([8] * 12)
    data["poly(x, 2, raw=True)[1]"], data["poly(x, 2, raw=True)[2]"] = data.x, data.x**2
    fit = fit_model(text, data, family=family, draws=200, tune=100)
    spec, draws, differences = fit.model.spec, fit.draws, []
    for i in range(0, 400, 4):
        reference, means = ReferenceMixedModel.at(draws, i), []
        effects = {
            name: draws.arrays[array][i // 200, i % 200, grouping.codes, k]
            for grouping, array in zip(spec.groupings, spec.effect_names, strict=True)
            for k, name in enumerate(grouping.names)
        }
        for level in ("easy", "hard"):
            reference.data = data.assign(cond=level)
            mean, rel = reference.predictors(effects)
            if family == "shifted_lognormal":
                mean = np.exp(mean + (reference.value["error(rt) ~ sigma"] * np.exp(-rel)) ** 2 / 2)
            elif family == "cumulative":
                cuts = [x for name, x in reference.value.items() if " | " in name]
                mean = sum(ndtr((mean - cut) * np.exp(rel)) for cut in cuts)
            means.append(np.exp(mean) if family == "poisson" else mean)
        differences.append(pd.Series(means[1] - means[0]).groupby(data.id).mean())
    thinned = prf.MixedFit(fit.model, fit.settings, draws.thin(4), fit._stats, fit.diagnostics)
    actual = thinned.compute_effects("cond").scores.estimate
    np.testing.assert_allclose(actual, np.mean(differences, axis=0), rtol=1e-4, atol=1e-5)


def test_trial_plan_agrees_with_gaussian_theory():
    rng, data = np.random.default_rng(1), make_long_frame(400, 6)
    data["y"] = rng.normal(rng.normal(0, 1, 400)[data.id], 3)
    fit = fit_model("y ~ (1 | id)", data)
    plan, values = fit.plan_trials(target=0.9), {x.rhs: x.values for x in fit.reported_parameters}
    ratio = (values["sd(error)"] / values["sd(1|id)"]) ** 2
    assert plan.predict(20).estimate.item() == pytest.approx(np.mean(20 / (20 + ratio)), abs=0.005)
    required = plan.required.loc["1|id"]
    expected = np.quantile(9 * ratio, [0.025, 0.975])
    np.testing.assert_allclose(required[["lower", "upper"]], expected, rtol=0.1)
    below, reached = plan.predict([int(required.trials) - 1, int(required.trials)]).estimate
    assert below < 0.9 <= reached
    assert required.pilot_trials == 6
    assert f"{required.trials:.0f}" in repr(plan)
    assert plan.plot().axes[0].texts[0].get_text() == f"{required.trials:.0f}"


def test_planned_study_reaches_the_target(pilot):
    trials = int(pilot.plan_trials(pilot.compute_effects("word")).required.trials.item())
    text = pilot.model.spec.text
    study = prf.simulate(
        text,
        500,
        trials=trials,
        values=pilot.parameters(),
        covariates=pilot.model.spec.data,
        random_seed=1,
    )
    rmu = fit_model(text, study.data).compute_effects("word").rmu.estimate.item()
    assert rmu == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.compute_effects("wrod"), "Did you mean 'word'"),
        (lambda fit: fit.compute_effects("word", levels=["agree"]), "two values"),
        (lambda fit: fit.compute_effects("word", levels=["agree", "odd"]), "not a level"),
        (lambda fit: fit.compute_effects(levels=[1, 2]), "requires the column"),
        (lambda fit: fit.compute_effects("word", by="day"), "no model column 'day'"),
        (lambda fit: fit.plan_trials(target=80), "between 0 and 1"),
        (lambda fit: fit.plan_trials("word"), "no effect 'word'"),
        (lambda fit: fit.plan_trials().predict(0), "whole number"),
        (lambda fit: fit.plot_curves(), r"no gp\(\) term"),
    ],
)
def test_invalid_arguments_raise(pilot, call, message):
    with pytest.raises(ValueError, match=message):
        call(pilot)


def test_results_that_the_formula_fixes_are_refused(sittings_fit):
    fit = make_synthetic_mixed_fit("y ~ cond*C(item) + x + (cond | id)", make_trial_data([20] * 8))
    with pytest.raises(ValueError, match=r"same for every level of id. Add the term \(x \| id\)"):
        fit.compute_effects("x", levels=(0, 1))
    with pytest.raises(ValueError, match="1 by assumption"):
        fit.compute_effects("cond", by="item")
    with pytest.raises(ValueError, match="nested"):
        sittings_fit.plan_trials()


@pytest.mark.filterwarnings("ignore::pyrelfac.ConvergenceWarning")
def test_sittings_may_be_dates():
    data = make_trial_data([20] * 8)
    data["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.item, "D")
    fit = fit_model("y ~ (1 | id/date)", data, draws=20, tune=40)
    assert list(fit.compute_effects(by="date").rmu.index) == sorted(data.date.unique())


@pytest.mark.filterwarnings("ignore::pyrelfac.ConvergenceWarning")
def test_draws_survive_a_round_trip_through_pymc():
    text = "rating ~ gp(x, m=4) + (1 | id); rel(rating) ~ (1 | id)"
    fit = fit_model(text, make_trial_data([8] * 9), family="cumulative", draws=20, tune=40)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        restored = fit.model.create_fit(fit.to_pymc_idata())
    for name, expected in fit.draws.arrays.items():
        np.testing.assert_allclose(restored.draws.arrays[name], expected, atol=1e-5)


def test_curves_recover_practice_and_fatigue():
    rng, data = np.random.default_rng(1), make_long_frame(30, 80)
    practice, fatigue = 90 * np.exp(-data.trial / 20), -0.5 * (data.trial / 80) ** 2
    data["y"] = rng.normal(rng.normal(500, 50, 30)[data.id] + practice, 40 * np.exp(-fatigue))
    fit = fit_model("y ~ gp(trial) + (1 | id); rel(y) ~ gp(trial, m=10)", data, draws=500)
    curves = fit.compute_curves()
    for name, truth in {"y ~ gp(trial)": practice, "rel(y) ~ gp(trial)": fatigue}.items():
        curve = curves.loc[name]
        expected = np.interp(curve.index, data.trial[:80], truth[:80] - truth.mean())
        assert np.sqrt(np.mean(((curve.estimate - expected) / curve.sd) ** 2)) < 2
        assert np.corrcoef(curve.estimate, expected)[0, 1] > 0.95
    assert [ax.get_xlabel() for ax in fit.plot_curves().axes] == ["trial", "trial"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("text", "family"), [*FAMILY_MODELS, ("y ~ gp(x, m=4) + (1 | id); rel(y) ~ gp(x, m=3)", "auto")]
)
def test_every_family_saves_summarizes_and_marks_unconverged_results(text, family, tmp_path):
    fit = fit_model(text, make_trial_data([8] * 9), family=family, draws=20, tune=40)
    fit.save(tmp_path / "fit.nc")
    loaded = prf.load(tmp_path / "fit.nc")
    assert repr(loaded.summary()) == repr(fit.summary())
    assert loaded.compute_effects().scores.equals(fit.compute_effects().scores)
    assert "NOT CONVERGED" in repr(loaded.compute_effects())
    assert np.isfinite(fit.ppc().estimate).all()
    assert len(fit.plot_ppc().axes) == 3
    assert np.isfinite(fit.idata["posterior_predictive"]["mean_response"]).all()
    assert np.isfinite(fit.loo().elpd)
    if "school" not in text:
        assert "NOT CONVERGED" in repr(fit.plan_trials())
    if "rel(" in text:
        assert not fit.model.drop_reliabilities().spec.has_rel
