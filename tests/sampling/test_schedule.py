from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyrelfac.sampling.diagnostics import Diagnostics
from pyrelfac.sampling.schedule import INSTRUCTION_BUDGET, MAX_THIN, RunConfig, plan_next_run

FIRST_RUN = RunConfig(200, 1000, 0.9)
CONVERGED = Diagnostics(4, 1000, 1.004, "a", 900.0, "a", 1.01, "z", divergences=0, at_max_depth=0)


def test_converged_run_has_no_next_run():
    assert plan_next_run(FIRST_RUN, CONVERGED, 0) is None


@pytest.mark.parametrize("failure", [{"ess": 150.0}, {"rhat": 1.05}, {"person_rhat": 1.13}])
def test_slow_mixing_extends_the_chains_and_retains_thinned_draws(failure):
    next_run = plan_next_run(FIRST_RUN, replace(CONVERGED, **failure), 0)
    assert (next_run.thin, next_run.retained_draws, next_run.draws, next_run.target_accept) == (
        4,
        250,
        750,
        0.9,
    )


def test_divergence_rate_near_the_threshold_raises_target_accept():
    next_run = plan_next_run(FIRST_RUN, replace(CONVERGED, ess=150.0, divergences=3), 0)
    assert (next_run.retained_draws, next_run.target_accept) == (250, 0.95)


def test_high_rhat_retains_no_draws():
    next_run = plan_next_run(FIRST_RUN, replace(CONVERGED, rhat=1.3), 0)
    assert (next_run.retained_draws, next_run.draws) == (0, 1000)


def test_divergences_discard_the_draws_and_raise_target_accept():
    next_run = plan_next_run(RunConfig(200, 750, 0.9, 4, 250), replace(CONVERGED, divergences=5), 0)
    assert (next_run.retained_draws, next_run.draws, next_run.thin) == (
        0,
        1000,
        4,
    ) and next_run.target_accept > 0.95


@pytest.mark.parametrize(("ess", "continues"), [(5.0, False), (np.nan, False), (50.0, True)])
def test_fit_over_the_instruction_budget_continues_only_if_it_can_converge(ess, continues):
    assert (
        plan_next_run(FIRST_RUN, replace(CONVERGED, ess=ess), 2 * INSTRUCTION_BUDGET) is not None
    ) == continues


@pytest.mark.parametrize(
    ("accept", "divergences", "continues"),
    [(0.85, 500, True), (0.96, 20, True), (0.96, 500, False), (0.991, 20, False)],
)
def test_second_restart_requires_rare_divergences(accept, divergences, continues):
    previous, diagnostics = (
        replace(FIRST_RUN, target_accept=accept),
        replace(CONVERGED, divergences=divergences),
    )
    assert (plan_next_run(previous, diagnostics, 0) is not None) == continues


failures = st.builds(
    lambda ess, rhat, divergences: replace(CONVERGED, ess=ess, rhat=rhat, divergences=divergences),
    st.floats(1, 399) | st.just(np.nan),
    st.floats(1, 3),
    st.sampled_from([0, 0, 100]),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(failures, min_size=10, max_size=10))
def test_schedule_terminates_and_preserves_the_draw_count(series):
    config = FIRST_RUN
    while config := plan_next_run(config, series.pop(), 0):
        assert config.retained_draws + config.draws == 1000 and config.thin <= MAX_THIN
        assert series
