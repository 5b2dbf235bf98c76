"""The results of multi-group fits, and of models of several occasions."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyrelfac as prf
from tests.fits import PAPER_MODEL, get_parameters_by_name

ITEMS = [f"x{j}" for j in range(1, 7)]
ONE_FACTOR = f"f =~ {' + '.join(ITEMS)}"
OPTIONS = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def data():
    """Loadings of 0.8 and 0.4 and errors of SD 0.6 give omegas of 0.91 and 0.73."""
    rng = np.random.default_rng(0)
    is_first = np.resize([True, False], 600)
    values = np.where(is_first, 0.8, 0.4)[:, None] * rng.normal(size=(600, 1))
    frame = pd.DataFrame(values + 0.6 * rng.normal(size=(600, 6)), columns=ITEMS)
    return frame.assign(arm=np.where(is_first, "b", "a")).set_axis(rng.permutation(600) + 100)


@pytest.fixture(scope="module")
def fit(data):
    return prf.fit(ONE_FACTOR, data, group="arm", **OPTIONS)


def test_omega_by_group_and_its_contrast_recover_the_truth(fit):
    pooled = fit.omega().xs("pooled", level="statistic")
    assert pooled.index.names == ["group", "factor"]
    np.testing.assert_allclose(pooled.estimate, [0.914, 0.727], atol=0.04)
    contrast = fit.omega(contrast=True).loc["a - b", "f", "pooled"]
    assert contrast.estimate == pytest.approx(pooled.estimate.diff().iloc[1])
    assert contrast.prob_positive == 0


def test_within_finds_the_same_omegas_in_a_single_group_fit(data):
    single = prf.fit(ONE_FACTOR, data, **OPTIONS)
    table = single.omega(by="arm")
    assert np.ptp(table.estimate) == 0
    assert (table.within_lower < [0.727, 0.914]).all() and (
        table.within_upper > [0.727, 0.914]
    ).all()
    assert single.omega(by="arm", contrast=True).within_lower.item() > 0.1


def test_tables_by_person_keep_the_order_of_the_data(fit, data):
    scores = fit.scores().xs("f", level="factor")
    assert scores.index.equals(data.index)
    np.testing.assert_allclose(scores.sum_score, data[ITEMS].sum(axis=1))
    expected = fit.omega().xs("mean", level="statistic").estimate.droplevel("factor")
    np.testing.assert_allclose(fit.omega(by="person").estimate, expected[data.arm], atol=0.005)
    assert fit.flag_respondents().index.equals(data.index)
    spreads = fit.posterior_predictive(50).std(["draw", "item"]).to_numpy()
    assert spreads[data.arm == "b"].min() > spreads[data.arm == "a"].mean()


def test_new_rows_use_their_own_group(fit, data):
    new = data.iloc[[1, 0, 3]]
    expected = fit.scores().loc[new.index]
    np.testing.assert_allclose(fit.scores(new).score, expected.score, atol=0.08)
    np.testing.assert_allclose(fit.predict(new[["arm"]]).estimate, expected.omega, atol=0.005)
    assert fit.predict({"f": [0.0]}).index.unique("group").tolist() == ["b", "a"]
    with pytest.raises(prf.DataError, match="'arm'"):
        fit.scores(new[ITEMS])


def test_saved_fit_keeps_its_groups(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = prf.load(tmp_path / "fit.nc")
    assert_frame_equal(loaded.parameters(), fit.parameters())
    assert_frame_equal(loaded.omega(by="arm"), fit.omega(by="arm"))


def test_plots_show_each_group(fit):
    legend = fit.plot_conditional_omega().legends[0]
    assert [text.get_text() for text in legend.get_texts()][:2] == ["arm = b", "arm = a"]
    titles = [ax.get_title("left") or ax.get_title() for ax in fit.plot_omega_distribution().axes]
    assert titles == ["f [b]", "f [a]"]
    assert len(fit.plot_ppc(items=False, group="a").axes) == 2
    with pytest.raises(ValueError, match="group"):
        fit.plot_diagram(group="c")


def test_tied_curve_is_one_function_of_the_factor(data):
    equal = ["loadings", "intercepts", "residuals", "rel_loadings", "rel_regressions"]
    text = "f =~ x1 + x2 + x3 + x4; rel(f) ~ gp(f, m=10)"
    model = prf.Model(text, data[:160], group="arm", group_equal=equal, **PAPER_MODEL)
    with pytest.warns(prf.ConvergenceWarning):
        axes = model.fit(draws=30, chains=2, **OPTIONS).plot_conditional_omega(y="rel").axes[0]
    first, second = (line.get_xydata().T for line in axes.lines if line.get_linewidth() > 1.5)
    np.testing.assert_allclose(np.interp(second[0], *first), second[1], atol=0.03)


def test_growth_curve_recovers_means_and_variances():
    rng = np.random.default_rng(0)
    level, slope = rng.multivariate_normal([500, 20], [[6400, 300], [300, 400]], 400).T
    waves = pd.DataFrame({f"t{t}": level + t * slope + 40 * rng.normal(size=400) for t in range(4)})
    text = (
        "i =~ 1*t0 + 1*t1 + 1*t2 + 1*t3; s =~ 1*t1 + 2*t2 + 3*t3; t0 + t1 + t2 + t3 ~ 0; i + s ~ 1"
    )
    growth = prf.fit(text, waves, **OPTIONS)
    table = get_parameters_by_name(growth).loc[["i ~1", "s ~1", "i ~~ i", "s ~~ s", "i ~~ s"]]
    assert (abs(table.estimate - [500, 20, 6400, 400, 300]) < 3 * table.sd).all()
    scores = growth.scores().score.unstack()
    assert np.sqrt(np.mean((scores["i"] - level) ** 2)) < 35


@pytest.mark.slow
def test_three_waves_of_ordinal_items_recover_means_and_residual_correlations():
    rng, waves, items = np.random.default_rng(0), range(3), range(3)
    eta = rng.multivariate_normal([0, 0.3, 0.6], 0.4 * np.eye(3) + 0.6, 250)
    errors = rng.multivariate_normal(np.zeros(3), 0.7 * np.eye(3) + 0.3, (250, 3))
    latent = {f"x{j}_{t}": 1.3 * eta[:, t] + errors[:, j, t] for j in items for t in waves}
    ratings = pd.DataFrame({name: np.digitize(x, [-1, 0.3, 1.5]) for name, x in latent.items()})
    lines = [f"f{t} =~ l{j}*x{j}_{t}" for t in waves for j in items] + ["f1 + f2 ~ 1"]
    lines += [f"x{j}_{t} | a{j}*t1 + b{j}*t2 + c{j}*t3" for t in waves for j in items]
    lines += [f"x{j}_0 ~~ x{j}_1 + x{j}_2; x{j}_1 ~~ x{j}_2" for j in items]
    table = get_parameters_by_name(prf.fit("\n".join(lines), ratings, draws=400, **OPTIONS))
    expected = {"f1 ~1": 0.3, "f2 ~1": 0.6, "f2 ~~ f2": 1} | {
        f"x{j}_0 ~~ x{j}_2": 0.3 for j in items
    }
    table = table.loc[list(expected)]
    assert (abs(table.estimate - list(expected.values())) < 3 * table.sd).all()
