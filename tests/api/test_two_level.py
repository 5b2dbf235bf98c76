"""The results of two-level fits, and of random intercepts of a factor."""

import json
from pathlib import Path

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import pyrelfac as prf
from tests.reference.two_level import FACTOR, ITEMS, simulate_clusters

OPTIONS = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def data():
    frame = simulate_clusters([1, 8, 20, 20] * 9)
    frame.iloc[::9, 2] = np.nan
    return frame


@pytest.fixture(scope="module")
def fit(data):
    return prf.fit(FACTOR + "rel(f) ~ day", data, cluster="id", errors="normal", **OPTIONS)


def test_omegas_loadings_and_srmr_match_lavaan():
    expected = json.loads((Path(__file__).parents[1] / "data/lavaan_two_level.json").read_text())
    result = prf.fit(expected["model"], prf.load_data("schools"), cluster="school", **OPTIONS)
    omega = result.omega().xs(("f", "pooled"), level=("factor", "statistic")).estimate
    assert omega.to_dict() == pytest.approx(expected["omega"], abs=0.02)
    loadings = [x["est"] for x in expected["parameters"] if x["op"] == "=~"]
    actual = result.parameters().query("op == '=~'").estimate
    np.testing.assert_allclose(actual, loadings, atol=0.02)
    # lavaan 0.7-2 gives these as srmr_within and srmr_between, with 14 degrees of freedom.
    indices = result.compute_fit_indices()
    srmr = indices.estimate.xs("srmr", level="index").to_dict()
    assert srmr == pytest.approx({"within": 0.0132, "between": 0.0238}, abs=0.005)
    assert sum(indices.attrs["df"].values()) == 14
    assert result.residuals().loc[("within", "y2"), "y4"] == pytest.approx(-0.032, abs=0.005)


def test_intervals_cover_the_clusters_own_omegas(fit, data):
    table = fit.omega(by="cluster").xs("f", level="factor").sort_index()
    assert_frame_equal(fit.omega(by="id"), fit.omega(by="cluster"))
    truth = np.array(data.attrs["omega"])
    assert np.mean((table.lower < truth) & (truth < table.upper)) > 0.85
    assert np.corrcoef(table.estimate, truth)[0, 1] > 0.6


def test_tables_keep_the_labels_of_rows_and_clusters(fit, data):
    assert fit.omega(by="row").index.get_level_values("row").equals(data.index)
    clusters = fit.scores(level="between").xs("f", level="factor")
    assert clusters.n_rows.to_dict() == data.groupby("id").size().to_dict()
    attached = fit.attach_scores(data)
    np.testing.assert_allclose(attached.f_cluster_score, clusters.score[data.id])
    means = data[ITEMS].mean(axis=1)
    cluster_means = means.groupby(data.id).transform("mean")
    assert attached.f_cluster_score.corr(cluster_means) > 0.9
    assert attached.f_score.corr(means - cluster_means) > 0.9


def test_a_larger_cluster_has_a_more_reliable_mean(fit):
    clusters = fit.scores(level="between")
    assert clusters.groupby("n_rows").omega_between.mean().is_monotonic_increasing


def test_summary_names_rows_and_clusters(fit):
    text = str(fit.summary())
    assert "441 rows in 36 clusters" in text
    assert "people" not in text
    assert all(f"Omega [{level}]" in text for level in ("within", "between", "overall"))


def test_predict_accepts_a_dict_of_scalars(fit):
    assert_frame_equal(fit.predict({"day": 1}), fit.predict({"day": [1]}))


def test_saved_fit_has_the_same_results(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    assert_frame_equal(prf.load(tmp_path / "fit.nc").omega(), fit.omega())


def test_cluster_plot_has_one_interval_for_each_cluster(fit):
    assert len(fit.plot_cluster_omegas().axes[0].get_xticklabels()) == 36


@pytest.mark.filterwarnings("ignore:LOO", "ignore::pyrelfac.ConvergenceWarning")
def test_loo_pairs_clusters_whatever_the_order_of_the_rows():
    data = simulate_clusters([4] * 30, varying=False)
    first, second, other = (
        prf.fit(FACTOR, rows, cluster="id", draws=200, **OPTIONS)
        for rows in (data, data[::-1], data.assign(id=data.id.to_numpy()[::-1]))
    )
    assert first.loo().elpd_i.size == 30
    assert first.loo_compare(reversed=second).dse.max() < 1
    with pytest.raises(prf.DataError, match="the values of id differ"):
        first.loo_compare(other=other)


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        (FACTOR, lambda x: x.assign(id=x.id % 5), "has 5 clusters"),
        (FACTOR, lambda x: x.assign(id=np.nan), "missing in every row"),
        (FACTOR + "f ~ gp(day)", lambda x: x, "For a curve in the mean"),
        (FACTOR, lambda x: x.assign(id=range(len(x))), "no clusters"),
        (FACTOR, lambda x: x.assign(y2=x.groupby("id").y2.transform("mean")), "'y2' never varies"),
        (FACTOR + "sd(f) ~ day", lambda x: x, "'day' varies within a cluster"),
        (f"level: 1\n{FACTOR}level: 2\n{FACTOR}f ~ day", lambda x: x, "'day' varies within"),
        (f"level: 1\n{FACTOR}", lambda x: x, "level: 1 and level: 2"),
        (FACTOR + "day ~ f", lambda x: x, "outcome 'day' varies within"),
    ],
)
def test_refusal_names_the_cause(data, text, change, message):
    with pytest.raises(ValueError, match=message):
        prf.Model(text, change(data), cluster="id")


@pytest.mark.parametrize("options", [{"cluster": "id"}, {"std_lv": False}])
def test_pymc_dimensions_have_the_lengths_of_their_variables(data, options):
    data = data.assign(z=np.sin(data.id))
    model = prf.Model(FACTOR + "rel(f) ~ day; z ~ f", data, errors="normal", **options).pymc
    for variable in model.deterministics:
        lengths = [len(model.coords[dim]) for dim in model.named_vars_to_dims[variable.name]]
        assert all(x in (None, n) for x, n in zip(variable.type.shape, lengths, strict=True))


def test_grouping_in_rel_gives_the_factor_a_random_intercept(data):
    implicit = prf.Model(FACTOR + "rel(f) ~ (1 | id)", data).spec
    explicit = prf.Model(FACTOR + "f ~ (1 | id); rel(f) ~ (1 | id)", data).spec
    assert [p.name for p in implicit.parameters] == [p.name for p in explicit.parameters]
    assert "f ~ sd(1 | id)" in [p.name for p in implicit.parameters]


def test_random_intercept_widens_the_interval_of_a_cluster_level_predictor():
    data = simulate_clusters([15] * 24, varying=False)
    naive, clustered = (
        prf.fit(FACTOR + line, data, **OPTIONS).parameters().query("rhs == 'sex'").sd.item()
        for line in ("f ~ sex", "f ~ sex + (1 | id)")
    )
    # The design effect of 15 rows with an intraclass correlation near 0.5 is 8.
    assert 2 < clustered / naive < 4
