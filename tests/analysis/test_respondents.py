"""Flags, against naive implementations and simulated data."""

from itertools import groupby

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from pytest import approx
from scipy import stats

import pyrelfac as prf
from benchmarks.respondents import run_replicate
from pyrelfac.analysis.factor.respondents import build_respondents_table
from pyrelfac.backends.numpy.factor import generate_people
from pyrelfac.spec.factor.encode import encode_new_data
from tests.fits import PAPER_MODEL, make_synthetic_fit
from tests.synthetic import ReferenceOmega, make_item_data, make_synthetic_draws

ITEMS = [f"x{j}" for j in range(1, 7)]
CONSTANT = "f =~ " + " + ".join(ITEMS)
VARYING = CONSTANT + "; rel(f) ~ 1"
SHORT_CHAINS = {"draws": 150, "tune": 200, "chains": 1, "random_seed": 1, "progressbar": False}
ignore_convergence = pytest.mark.filterwarnings("ignore::pyrelfac.ConvergenceWarning")


def flag_new_rows(draws, rows):
    frame = pd.DataFrame(rows, columns=[item.name for item in draws.spec.items], dtype=float)
    return build_respondents_table(draws, encode_new_data(draws.spec, frame))


def simulate_ratings(rng, person_count, keys, thresholds):
    latent = 1.3 * rng.normal(size=(person_count, 1)) + rng.normal(size=(person_count, len(keys)))
    ratings = 1.0 + np.digitize(latent, thresholds)
    ratings = np.where(np.array(keys) > 0, ratings, len(thresholds) + 2 - ratings)
    return pd.DataFrame(ratings, columns=[f"x{j + 1}" for j in range(len(keys))])


@pytest.fixture(scope="module")
def flagged_fit():
    """Synthetic draws for data with duplicate row labels, whose first row is straight-lining."""
    data = make_item_data(80, categories=5, gaps=0.1)
    data.loc[data.index[0], ITEMS] = 5
    text = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; rel(f) ~ 1 + (1 | school)"
    values = {"loading": 2.0, "f =~ x2": -2.0, "rel_loading": -0.2}
    data = data.iloc[:, ::-1].set_axis(list("ab") * 40)
    return make_synthetic_fit(text, data, values=values)


@pytest.mark.parametrize("ordered", [True, False])
def test_descriptive_columns_match_naive_loop_in_column_order(ordered):
    columns = ["x4", "x1", "x6", "x2", "x5", "x3"]
    data = make_item_data(200, categories=5, gaps=0.2)[columns] / 10
    options = {"ordered": ordered, "censored": False}
    table = build_respondents_table(make_synthetic_draws(CONSTANT, data, **options))
    rows = [row.dropna() for _, row in data.iterrows()]
    assert list(table) == ["longest_run", "extreme_share", "fit_p", "flagged", "reason"]
    assert list(table.index) == list(data.index)
    assert list(table.longest_run) == [max(len(list(g)) for _, g in groupby(x)) for x in rows]
    assert_allclose(table.extreme_share, [x.isin([0.1, 0.5]).mean() for x in rows])
    assert_array_equal(table.flagged, table.reason != "")


def test_extreme_share_excludes_binary_items():
    data = make_item_data(100, categories=5).assign(x1=lambda frame: 1.0 * (frame.x1 > 3))
    rows = [[1, 3, 3, 2, 4, 5], [0, *[np.nan] * 5]]
    table = flag_new_rows(make_synthetic_draws(VARYING, data), rows)
    assert_allclose(table.extreme_share, [0.2, np.nan])


def test_fit_p_of_normal_items_is_chi_squared_tail_probability(monkeypatch):
    # 40 times the default count reduces the Monte Carlo SD from about 0.01 to 0.002.
    monkeypatch.setattr("pyrelfac.analysis.factor.respondents._REPLICATE_COUNT", 400_000)
    draws = make_synthetic_draws(CONSTANT, make_item_data(200, gaps=0.3), alike=True)
    model, expected = ReferenceOmega(draws), []
    covariance = model.loading @ model.loading.T + np.diag(np.exp(2 * model.log_sd))
    for row in draws.spec.people.responses - model.intercept:
        mask = ~np.isnan(row)
        distance = row[mask] @ np.linalg.solve(covariance[np.ix_(mask, mask)], row[mask])
        expected.append(stats.chi2.sf(distance, mask.sum()))
    assert_allclose(build_respondents_table(draws).fit_p, expected, atol=0.01)


@pytest.mark.parametrize("missing_share", [0.0, 0.15])
@pytest.mark.parametrize(
    ("text", "categories", "options"),
    [
        (CONSTANT, 0, {}),
        (VARYING, 0, {"censored": {"x1": [9.5, None], "x3": [9.5, None]}}),
        (CONSTANT, 5, {}),
        (CONSTANT + "; f ~ age; x3 ~ sex; y ~ f; rel(f) ~ age + (1 | school)", 5, {}),
        (VARYING, 0, {"ordered": ITEMS[:2]}),
    ],
    ids=["continuous", "censored", "ordered", "covariates", "mixed"],
)
def test_fit_p_is_uniform_for_data_from_the_model(text, categories, options, missing_share):
    data, rng = make_item_data(2000, categories=categories), np.random.default_rng(3)
    if options.get("censored"):
        data[["x1", "x3"]] = data[["x1", "x3"]].clip(lower=9.5)
    for name in options.get("ordered", []):
        data[name] = data[name].round().clip(8, 12)
    draws = make_synthetic_draws(text, data, alike=True, **options)
    responses = generate_people(draws, np.array([0]), np.arange(len(data)), rng).responses
    responses = np.vstack(responses[:6]).T
    data[ITEMS] = np.where(rng.random(responses.shape) < missing_share, np.nan, responses)
    table = build_respondents_table(draws, encode_new_data(draws.spec, data))
    # Each bound is about four standard errors.
    for level in (0.05, 0.25, 0.5, 0.75):
        tolerance = 4.4 * np.sqrt(level * (1 - level) / len(data))
        assert (table.fit_p <= level).mean() == approx(level, abs=tolerance)
    assert table.flagged.mean() < 0.035
    assert (table.reason == "straight-lining").mean() < 0.01


@ignore_convergence
@pytest.mark.parametrize("ordered", [True, False])
def test_floor_and_ceiling_responses_are_never_flagged(ordered):
    data = simulate_ratings(np.random.default_rng(0), 300, [1] * 6, [1.0, 2.0, 3.0])
    data.iloc[0], data.iloc[1] = 4, [1, 1, np.nan, 1, 1, 1]
    at_floor = (data.fillna(1) == 1).all(axis=1)
    assert at_floor.mean() > 0.3
    table = prf.fit(CONSTANT, data, ordered=ordered, **SHORT_CHAINS).flag_respondents()
    assert not table.flagged[at_floor].any()
    assert not table.flagged[0]


@ignore_convergence
def test_constant_row_at_an_end_is_flagged_given_a_reversed_item():
    data = simulate_ratings(np.random.default_rng(0), 300, [1, -1, 1, 1, 1, 1], [0.5, 1.5, 2.5])
    data.iloc[:3], data.iloc[3:6] = 1, 4
    data.iloc[0, 3] = np.nan
    keyed_floor = (data == [1, 4, 1, 1, 1, 1]).all(axis=1)
    assert keyed_floor.mean() > 0.2
    table = prf.fit(VARYING, data, **SHORT_CHAINS, **PAPER_MODEL).flag_respondents()
    assert list(table.reason[:6]) == ["straight-lining"] * 6
    assert not table.flagged[keyed_floor].any()


def test_interior_run_is_flagged_only_if_improbable():
    data = make_item_data(200, 20, categories=5)
    values = {"rel_loading": -0.1}
    for item_count, expected in ((4, ""), (20, "straight-lining")):
        text = "f =~ " + " + ".join(data.columns[:item_count]) + "; rel(f) ~ 1"
        draws = make_synthetic_draws(text, data, values=values)
        assert flag_new_rows(draws, [[3] * item_count]).reason[0] == expected


def test_runs_of_rounded_continuous_items_are_not_improbable():
    data = make_item_data(1000, categories=5)
    table = build_respondents_table(make_synthetic_draws(CONSTANT, data, ordered=False))
    assert (table.longest_run >= 3).mean() > 0.2
    assert (table.reason == "straight-lining").mean() < 0.01


def test_row_without_responses_is_not_flagged():
    table = flag_new_rows(make_synthetic_draws(VARYING, make_item_data()), [[np.nan] * 6, [10] * 6])
    assert (table.longest_run[0], table.flagged[0], table.reason[0]) == (0, False, "")
    assert table.loc[0, ["extreme_share", "fit_p"]].isna().all()
    assert table.reason[1] == "straight-lining"


def test_person_tables_and_summary_have_the_flags(flagged_fit):
    flags = flagged_fit.flag_respondents().flagged.to_numpy()
    assert flags[0]
    assert not flags.all()
    for table in (flagged_fit.scores(), flagged_fit.omega(by="person")):
        assert table.flagged.dtype == bool
        assert_array_equal(table.flagged.xs("g", level="factor"), flags)
    assert_array_equal(flagged_fit.omega("total", by="person").flagged, flags)
    new_scores = flagged_fit.scores(flagged_fit.model.spec.data.iloc[9::-1, ::-1])
    assert_array_equal(new_scores.flagged.xs("f", level="factor"), flags[9::-1])
    assert "flagged" not in flagged_fit.omega(by="sex")
    assert f"Flagged respondents: {flags.sum()} of 80" in str(flagged_fit.summary())


def test_table_is_unchanged_by_save_and_load_or_by_mutating_a_result(flagged_fit, tmp_path):
    flagged_fit.save(tmp_path / "fit.nc")
    table = flagged_fit.flag_respondents()
    table["flagged"] = False
    expected = prf.load(tmp_path / "fit.nc").flag_respondents()
    assert_frame_equal(flagged_fit.flag_respondents(), expected, check_exact=True)


def test_plots_mark_the_flagged_people(flagged_fit):
    scores = flagged_fit.scores().xs("f", level="factor").query("flagged")
    figures = {
        "score": flagged_fit.plot_people("f"),
        "score_sd": flagged_fit.plot_conditional_omega("f", y="score_sd", by="school"),
    }
    for column, figure in figures.items():
        assert figure.legends[0].get_texts()[-1].get_text() == "Flagged respondent"
        markers = [x.get_offsets() for x in figure.axes[0].collections if x.get_zorder() == 4]
        assert_allclose(np.sort(np.vstack(markers)[:, 1]), np.sort(scores[column]), atol=1e-5)
    legend = flagged_fit.plot_people("rel(f) ~ 1|school").legends[0]
    assert "Flagged respondent" not in [text.get_text() for text in legend.get_texts()]


@pytest.mark.slow
def test_careless_respondents_added_to_bfi_are_detected():
    result = run_replicate(seed=0, person_count=900, draw_count=200, **PAPER_MODEL)
    assert result["straight flagged"] == 1
    assert max(result["real flagged"], result["real flagged, none added"]) < 0.1
    assert result["AUC of fit_p"] >= result["AUC of Mahalanobis"]
