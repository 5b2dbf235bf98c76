"""Each level's fit indices, at the true parameters of simulated studies."""

import numpy as np
import pytest

import pyrelfac as prf
from pyrelfac.analysis.two_level.fit_indices import (
    build_level_fit_indices,
    build_residual_tables,
    compare_levels,
)
from pyrelfac.analysis.two_level.sample_moments import LevelMomentEstimator
from pyrelfac.reporting.two_level import build_fit_sections

FACTOR = "f =~ y1 + y2 + y3 + y4 + y5\n"


def test_level_covariances_are_unbiased_with_unequal_sizes_and_missing_values():
    rng, clusters = np.random.default_rng(0), np.arange(40).repeat([1, 2, 5, 12] * 10)
    within, between = np.array([[1, 0.6], [0.6, 2]]), np.array([[0.5, -0.2], [-0.2, 0.4]])
    values = rng.multivariate_normal([0, 0], within, (2000, len(clusters)))
    values += rng.multivariate_normal([3, 1], between, (2000, 40))[:, clusters]
    mask = rng.random((2, len(clusters))) > 0.25
    result = LevelMomentEstimator(mask, clusters, 0.3).estimate(np.where(mask, values.mT, np.nan))
    np.testing.assert_allclose(result.within.mean(axis=0), within, atol=0.02)
    np.testing.assert_allclose(result.between.mean(axis=0), between, atol=0.02)
    np.testing.assert_allclose(result.mean.mean(axis=0), [3, 1], atol=0.02)


@pytest.mark.parametrize("level", [None, "within", "between"])
def test_misfit_shows_at_its_own_level_only(level):
    study = prf.simulate(FACTOR + "rel(f) ~ 1", 150, cluster="id", cluster_size=6, random_seed=1)
    rng, draws = np.random.default_rng(2), study.draws
    shifts = {
        None: 0.0,
        "within": 0.6 * rng.normal(size=900),
        "between": 0.6 * rng.normal(size=150).repeat(6),
    }
    responses = study.data[["y1", "y2", "y3", "y4", "y5"]].to_numpy()
    responses = responses + np.reshape(shifts[level], (-1, 1)) * [1, -1, 0, 0, 0]
    for spec in (draws.spec, draws.spec.block_specs[0]):
        spec.people.responses[:] = responses

    levels = compare_levels(draws, 1)
    table = build_level_fit_indices(draws.spec, levels, 0.95)
    assert table.attrs["df"] == {"within": 5, "between": 9}
    ppp = table.estimate.xs("ppp", level="index")
    assert list(ppp.index[ppp < 0.01]) == [level] * bool(level)
    residuals = build_residual_tables(draws.spec, levels)
    text = str(build_fit_sections(draws.spec, table, residuals))
    for name, own in zip(ppp.index, residuals, strict=True):
        assert (f"fits poorly {name} clusters" in text) == (name == level)
        assert (own.loc["y1", "y2"] < -0.25) == (name == level)


@pytest.mark.parametrize("column", ["row", "id"])
def test_items_that_are_never_answered_together_do_not_imply_misfit(column):
    study = prf.simulate(FACTOR, 150, cluster="id", cluster_size=6, random_seed=1)
    data, draws = study.data.assign(row=range(900)), study.draws
    responses = data[["y1", "y2", "y3", "y4", "y5"]].to_numpy(copy=True)
    responses[data.row, data[column] % 2] = np.nan
    for spec in (draws.spec, draws.spec.block_specs[0]):
        spec.people.responses[:] = responses
    levels = compare_levels(draws, 1)
    table = build_level_fit_indices(draws.spec, levels, 0.95)
    assert table.attrs["df"] == {"within": 4, "between": 9 - (column == "id")}
    assert (table.estimate.xs("cfi", level="index") > 0.97).all()
    assert np.isnan(build_residual_tables(draws.spec, levels)[0].loc["y1", "y2"])


def test_degrees_of_freedom_count_covariates_outcomes_and_thresholds():
    text = f"level: 1\n{FACTOR}f ~ day\nlevel: 2\n{FACTOR}f ~ w; z ~ f"
    draws = prf.simulate(text, 30, cluster="id", cluster_size=4, categories=4, random_seed=1).draws
    table = build_level_fit_indices(draws.spec, compare_levels(draws, 1), 0.95)
    # One factor of 6 variables has 9, and of 7 variables 14.
    assert table.attrs["df"] == {"within": 9, "between": 14}
    assert table.estimate.notna().all()
