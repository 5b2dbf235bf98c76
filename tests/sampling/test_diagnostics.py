"""Each convergence check fails on draws constructed to fail it, and the other checks pass."""

import tracemalloc

import numpy as np
import pytest
from arviz_stats.base import array_stats

from pyrelfac.sampling.chain_statistics import (
    compute_bulk_ess,
    compute_rank_rhat,
    compute_split_rhat,
)
from pyrelfac.sampling.diagnostics import MonitoredQuantities, compute_diagnostics


@pytest.fixture
def run():
    """Return independent draws that pass every check, for a test to modify."""
    rng = np.random.default_rng(0)
    return {
        "good": rng.normal(size=(4, 1000)),
        "loading": rng.normal(size=(4, 1000)),
        "fixed": np.ones((4, 1000)),
        "score": rng.normal(size=(4, 1000, 200)).astype(np.float32),
        "diverging": np.zeros((4, 1000), bool),
        "maxdepth_reached": np.zeros((4, 1000), bool),
    }


def get_problems(run):
    structural = {name: run[name] for name in ("good", "fixed", "loading")}
    diagnostics = compute_diagnostics(MonitoredQuantities(structural, {"score": run["score"]}), run)
    assert diagnostics.converged == (not diagnostics.problems)
    return diagnostics.problems


def test_independent_draws_pass_with_a_fixed_parameter_and_rare_divergences(run):
    run["diverging"][0, :4] = True
    run["score"][:, :, 0] = 0.3
    assert get_problems(run) == []


def test_shifted_chain_fails_rhat(run):
    run["loading"][2] += 0.7
    assert "R-hat for loading" in get_problems(run)[0]


def test_rescaled_chain_fails_rhat(run):
    run["loading"][2] *= 2
    (problem,) = get_problems(run)
    assert "R-hat for loading" in problem


def test_autocorrelated_chains_fail_ess(run):
    run["loading"] = np.tile(np.repeat(run["loading"][0, :25], 20), (4, 2))
    (problem,) = get_problems(run)
    assert "Bulk ESS for loading" in problem and "draws=" in problem


def test_shifted_chain_of_one_person_fails_person_rhat(run):
    run["score"][1, :, 77] += 1
    (problem,) = get_problems(run)
    assert "per-person R-hat for score" in problem


def test_divergence_rate_above_the_threshold_fails(run):
    run["diverging"][0, :5] = True
    (problem,) = get_problems(run)
    assert "5 of 4000 transitions diverged" in problem and "target_accept=" in problem


@pytest.mark.parametrize(("n_divergent", "converged"), [(12, True), (13, False)])
def test_divergence_rate_counts_transitions_before_thinning(run, n_divergent, converged):
    run["diverging"] = np.arange(12000).reshape(4, 3000) < n_divergent
    problems = get_problems(run)
    assert not problems if converged else "13 of 12000 transitions diverged" in problems[0]


def test_max_tree_depth_rate_above_the_threshold_fails(run):
    run["maxdepth_reached"][:, :51] = True
    (problem,) = get_problems(run)
    assert "204 of 4000" in problem and "tree depth" in problem


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["loading", "score"])
def test_nan_draw_fails(run, name):
    run[name][0, 5] = np.nan
    assert name in get_problems(run)[0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("chain_values", [[0, 0, 0, 0], [0, 1, 2, 3]])
def test_stuck_chains_fail(run, chain_values):
    run["good"][:] = run["loading"][:] = np.array(chain_values)[:, None]
    assert get_problems(run)


def test_single_chain_fails_only_with_a_trend(run):
    run = {name: values[:1] for name, values in run.items()}
    assert get_problems(run) == []
    run["loading"] += np.linspace(0, 2, 1000)
    assert "R-hat for loading" in get_problems(run)[0]


@pytest.mark.parametrize("n_draws", [100, 101])
def test_split_rhat_equals_arviz(run, n_draws):
    draws = run["score"][:, :n_draws, :5] + np.arange(4)[:, None, None]
    expected = array_stats.rhat(draws, chain_axis=0, draw_axis=1, method="split")
    np.testing.assert_allclose(compute_split_rhat(draws), expected, rtol=1e-5)


def test_split_rhat_does_not_copy_the_draws(run):
    tracemalloc.start()
    compute_split_rhat(run["score"])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < run["score"].nbytes / 4


@pytest.mark.parametrize("shape", [(4, 1000), (3, 1001), (1, 1001)])
def test_rank_statistics_are_computed_per_quantity(shape):
    draws = np.random.default_rng(0).normal(size=(*shape, 3))
    draws[..., 1] = draws[..., 1].cumsum(axis=1)
    draws[0, 0, 2] = np.nan
    rhat, relative_ess = compute_rank_rhat(draws), compute_bulk_ess(draws) / np.prod(shape)
    assert rhat[0] < 1.01 and relative_ess[0] > 0.7
    assert rhat[1] > 1.1 and relative_ess[1] < 0.1
    assert np.isnan(rhat[2]) and np.isnan(relative_ess[2])
