"""Simulation, planning and prior prediction of two-level and multi-group models."""

import numpy as np
import pandas as pd
import pytest

import pyrelfac as prf
from tests.reference.two_level import FACTOR, ITEMS

FIT_OPTIONS = {"replicates": 1, "random_seed": 1, "progressbar": False}


def test_two_level_data_have_the_given_covariances_and_omegas():
    values = {"f ~~ f [between]": 0.8, "y1 ~~ y1 [between]": 0.3, "log_sd": 0}
    study = prf.simulate(FACTOR, 8000, cluster="id", cluster_size=5, values=values, random_seed=1)
    means = study.data.groupby("id").transform("mean")
    within, effects = 0.49 + np.eye(4), np.diag([0.3, *[np.exp(-3)] * 3])
    between = 0.8 * 0.49 + effects
    np.testing.assert_allclose((study.data[ITEMS] - means).cov() * 5 / 4, within, atol=0.04)
    np.testing.assert_allclose(means.cov(), between + within / 5, atol=0.05)
    assert study.data.id.nunique() == 8000


def test_two_level_truth_matches_the_definitions_of_omega():
    text = FACTOR + "rel(f) ~ 1; z ~ f"
    study = prf.simulate(text, 40, cluster="id", cluster_size=300, random_seed=1)
    clusters, rows = (x.xs("f", level="factor") for x in (study.cluster_truth, study.truth))
    true = 2.8**2 * np.exp(2 * clusters.log_sd)
    error = 4 * np.exp(-1 - 0.6 * clusters.rel_score + 2 * 0.3**2)
    np.testing.assert_allclose(clusters.omega_within, true / (true + error), atol=1e-3)
    sums = study.data[ITEMS].sum(axis=1).groupby(study.data.id)
    np.testing.assert_allclose(sums.var() / (true + error), 1, atol=0.3)
    assert sums.mean().corr(clusters.score) > 0.9
    assert rows.rel_score.groupby(study.data.id).mean().corr(clusters.rel_score) > 0.99
    assert study.omega()["within", "f", "mean"] == pytest.approx(clusters.omega_within.mean())
    assert study.data.groupby("id").z.nunique().eq(1).all()


def test_covariates_give_the_rows_of_one_cluster_or_of_several():
    text, options = FACTOR + "f ~ day", {"cluster": "id", "random_seed": 1}
    data = prf.simulate(text, 12, covariates={"day": [1, 2, 4]}, **options).data
    assert data.day.tolist() == [1, 2, 4] * 12
    design = pd.DataFrame({"id": list("abbbb"), "day": [1, 1, 2, 3, 4]})
    data = prf.simulate(text, 12, covariates=design, **options).data
    assert sorted(data.groupby("id").size()) == [1] * 6 + [4] * 6
    data = prf.simulate(text, 12, covariates=design, cluster_size=3, **options).data
    assert data.groupby("id").size().eq(3).all()


def test_groups_have_their_own_values_and_keep_the_order_of_covariates():
    study = prf.simulate(
        FACTOR,
        30000,
        group="sex",
        group_equal=["loadings", "intercepts"],
        covariates={"sex": ["m", "f", "f"] * 10000},
        values={"f ~1 [f]": 0.5, "f ~~ f [f]": 2, "y1 ~~ y1 [m]": 1},
        random_seed=1,
    )
    for name, mean, variance, error in (("m", 0, 1, 1), ("f", 0.5, 2, np.exp(-1))):
        own = study.data.loc[study.data.sex == name, ITEMS]
        np.testing.assert_allclose(own.mean(), 0.7 * mean, atol=0.04)
        expected = 0.49 * variance + np.diag([error, *[np.exp(-1)] * 3])
        np.testing.assert_allclose(own.cov(), expected, atol=0.06)
        assert study.omega()[name, "f", "pooled"] == pytest.approx(
            16 * 0.49 * variance / expected.sum(), abs=1e-4
        )
    assert np.corrcoef(study.truth.score, study.data[ITEMS].sum(axis=1))[0, 1] > 0.85


def test_random_intercept_gives_the_factor_its_intraclass_correlation():
    sites = {"site": np.arange(20000) // 10}
    data = prf.simulate(
        FACTOR + "f ~ (1 | site)", 20000, covariates=sites, values={"group_sd": 1}, random_seed=1
    ).data
    assert data.y1.cov(data.y2) == pytest.approx(0.49, abs=0.04)
    assert data.y1.cov(data.groupby("site").y2.shift()) == pytest.approx(0.245, abs=0.04)
    assert prf.simulate(FACTOR + "f ~ (1 | site)", 100).data.site.nunique() == 20


@pytest.mark.parametrize(
    ("n", "options", "message"),
    [
        (30, {"cluster": "id"}, "needs cluster_size="),
        (30, {"cluster_size": 5}, "cluster='id'"),
        (30, {"cluster": "id", "cluster_size": 1}, "cluster_size"),
        (30, {"cluster": "y1", "cluster_size": 3}, "is a variable of the model"),
        (30, {"cluster": "id", "cluster_size": 3, "group": "sex"}, "can't be combined"),
        (15, {"group": "sex"}, "group 1 has 8 people"),
        (30, {"group_equal": "loadings"}, "need the column of the groups"),
    ],
)
def test_invalid_design_is_refused(n, options, message):
    with pytest.raises(ValueError, match=message):
        prf.simulate(FACTOR, n, **options)


def test_plan_crosses_the_numbers_of_clusters_and_of_rows():
    table = prf.plan(FACTOR, 30, cluster="id", cluster_size=[3, 12], values={}, **FIT_OPTIONS)
    assert table.index.names == ["n", "cluster_size", "quantity"]
    within = table.xs("pooled omega of f [within]", level="quantity")
    np.testing.assert_allclose(within.truth, 7.84 / (7.84 + 4 / np.e), atol=1e-4)
    assert within.width[30, 12] < 0.7 * within.width[30, 3]
    assert table.coverage.mean() > 0.8


def test_plan_detects_differences_between_groups():
    values = {"f ~1 [2]": 1, "f ~~ f [2]": 4}
    table = prf.plan(
        FACTOR, 300, group="g", group_equal=["loadings", "intercepts"], values=values, **FIT_OPTIONS
    ).loc[300]
    assert table.detection.dropna().to_dict() == {
        "difference in pooled omega of f [2 - 1]": 1,
        "f ~1 [2]": 1,
    }
    assert table.coverage.mean() > 0.8


@pytest.mark.parametrize(
    ("design", "blocks"),
    [({"cluster": "id"}, ["within", "between", "overall"]), ({"group": "g"}, ["1", "2"])],
)
def test_prior_predictive_follows_the_priors_in_each_block(design, blocks):
    size = {"cluster_size": 3} if "cluster" in design else {}
    data = prf.simulate(FACTOR, 40, random_seed=1, **design, **size).data
    priors = {
        "loading": prf.Prior("Normal", mu=0.5, sigma=0.01),
        "log_sd": prf.Prior("Normal", mu=-0.7, sigma=0.01),
    }
    prior = prf.Model(FACTOR, data, priors=priors, **design).prior_predictive(random_seed=1)
    omega = prior.omega().xs("pooled", level="statistic").estimate
    assert list(omega.index.get_level_values(0)) == blocks
    assert omega.iloc[0] == pytest.approx(4 / (4 + 4 * np.exp(-1.4)), abs=0.01)
    assert prior.data(5).shape == (5, len(data), 4)
    assert len(prior.plot().axes) == len(blocks)
