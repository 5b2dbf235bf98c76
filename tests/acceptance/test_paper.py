"""Martin and Rast's three examples."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import pyrelfac as prf
from benchmarks.convergence import (
    EXAMPLE_3,
    WAVY,
    WAVY_TRUTH,
    compute_curve_rmse,
    compute_wavy_omega,
    coverage,
)
from tests.acceptance.common import (
    OMEGAD,
    compute_gain_in_standard_errors,
    fit_model,
    get_omegas,
    make_item_frame,
)

pytestmark = pytest.mark.slow

LINES = {"constant": "", "covariance": "; rel(f) ~ 1", "gp": "; rel(f) ~ gp(f)"}
REFERENCE = dict(zip(LINES, OMEGAD, strict=False))


@pytest.fixture(scope="module")
def wavy():
    return {name: fit_model(WAVY + line, prf.load_data("wavy")) for name, line in LINES.items()}


def test_example_3_matches_the_papers_omegas():
    mean = get_omegas(fit_model(EXAMPLE_3, prf.load_data("holzinger_swineford")), "mean")
    assert dict(mean) == approx({"visual": 0.631, "textual": 0.870, "speed": 0.704}, abs=0.015)


def test_new_people_are_simulated_from_the_wavy_samples_design():
    truth = pd.read_csv(WAVY_TRUTH)
    below = compute_wavy_omega(truth.eta, np.array(1.0)) > truth.omega
    assert below.mean() == approx(0.841, abs=0.05)


@pytest.mark.parametrize("name", ["covariance", "gp"])
def test_wavy_omegas_match_omegad_and_intervals_cover(wavy, name):
    for statistic in ("mean", "sd"):
        expected = REFERENCE[name][f"omega_{statistic}"][0]
        assert get_omegas(wavy[name], statistic)["f"] == approx(expected, abs=0.01)
    assert min(coverage(wavy[name])) >= 0.92


def test_the_gp_follows_the_true_curve(wavy):
    grid, u = np.linspace(-2, 2, 41), np.random.default_rng(0).normal(size=(20_000, 1))
    band, truth = wavy["gp"].predict({"f": grid}), compute_wavy_omega(grid, u).mean(axis=0)
    assert ((band.estimate - truth).abs() < 3 * band.sd).all()
    assert band.estimate.min() < 0.8 and 0.4 < grid[band.estimate.argmin()] < 1.5
    assert compute_curve_rmse(wavy["gp"]) < compute_curve_rmse(wavy["covariance"]) / 2


@pytest.mark.parametrize("name", ["constant", "covariance"])
def test_loo_matches_quadrature_on_omegads_draws(wavy, name):
    assert wavy[name].loo().elpd == approx(REFERENCE[name]["marginal_elpd"], abs=3)


@pytest.mark.parametrize("name", LINES)
def test_no_pareto_k_is_high(wavy, name):
    assert wavy[name].loo().pareto_k.max() <= 0.7


def test_loo_ranks_the_gp_first_and_the_constant_model_last(wavy):
    table = wavy["gp"].loo_compare(constant=wavy["constant"], covariance=wavy["covariance"])
    assert list(table.index) == ["model", "covariance", "constant"]


def test_loo_shows_no_gain_with_constant_reliability():
    rng = np.random.default_rng(0)
    data = make_item_frame(0.7 * rng.normal(size=(300, 1)) + 0.6 * rng.normal(size=(300, 8)))
    assert compute_gain_in_standard_errors(fit_model(WAVY + "; rel(f) ~ 1", data)) < 2
