"""The contract with nutpie: each internal that the adapter uses, checked on a known Gaussian.

Run this file before widening nutpie's version range in pyproject.toml.
"""

import threading

import numpy as np
import pytest
from scipy import stats

from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.autodiff.program import Program
from pyrelfac.autodiff.tape import Tape
from pyrelfac.sampling.nutpie_adapter import STATS, run_nuts, run_warmup
from pyrelfac.sampling.recorder import ChainRecorder
from pyrelfac.sampling.schedule import RunConfig

MEAN, SD = np.array([1.0, -20.0, 0.0]), np.array([0.1, 5.0, 1.0])
TUNE = 300


def make_chain(n_draws, *, mean=MEAN, sd=SD, offset=0.5, target_accept=0.8, lower_bound=None):
    """Return a recorder for N(mean, sd²) that starts `offset` SDs off the mean, and its buffer."""
    tape = Tape()
    x = [tape.create_input() for _ in mean]
    terms = [-0.5 / s**2 * (v - m) * (v - m) for v, m, s in zip(x, mean, sd, strict=True)]
    if lower_bound is not None:
        # This term is negligible above the bound, and NaN below it.
        terms.append(1e-30 * np.log(x[-1] - lower_bound))
    evaluator = ProgramEvaluator(Program(tape, terms))
    output_evaluator = ProgramEvaluator(Program(tape, [], {"x": x}))
    draws, config = np.full((n_draws, len(mean)), np.nan), RunConfig(TUNE, n_draws, target_accept)
    start = mean + offset * sd
    return ChainRecorder(evaluator, output_evaluator, start, config, {"x": draws}, seed=0), draws


def test_logp_callback_and_user_data_give_the_target_distribution():
    chain, draws = make_chain(4000)
    run_nuts(chain, seed=1)
    for z in ((draws[::5] - MEAN) / SD).T:
        assert stats.kstest(z, "norm").pvalue > 0.001


def test_expand_callback_runs_once_per_iteration_in_the_order_of_the_statistics():
    chain, draws = make_chain(200)
    statistics = run_nuts(chain, seed=1)
    assert chain.iteration_count == TUNE + 200
    np.testing.assert_array_equal(chain.position, draws[-1])
    expected = -0.5 * np.sum(((draws - MEAN) / SD) ** 2, axis=1)
    np.testing.assert_allclose(statistics["logp"], expected, atol=1e-10)


def test_raw_trace_has_every_statistic():
    statistics = run_nuts(make_chain(200)[0], seed=1)
    actual = {name: (values.shape, values.dtype == bool) for name, values in statistics.items()}
    assert actual == {name: ((200,), dtype is np.bool_) for name, dtype in STATS.items()}
    assert not statistics["diverging"].any() and not statistics["maxdepth_reached"].any()
    assert (statistics["n_steps"] >= 2 ** statistics["depth"] - 1).all()
    assert (statistics["step_size"] > 0).all()


def test_seed_determines_the_draws():
    chains, draws = zip(*(make_chain(20) for _ in range(3)), strict=True)
    for chain, seed in zip(chains, [1, 1, 2], strict=True):
        run_nuts(chain, seed)
    np.testing.assert_array_equal(draws[0], draws[1])
    assert not np.isin(draws[2], draws[0]).any()


def test_warmup_returns_standard_deviations_and_records_no_draw():
    chain, draws = make_chain(10)
    result = run_warmup(chain, seed=1)
    # nutpie's `mass_matrix_inv` holds SDs, not variances. They are exact for a Gaussian.
    np.testing.assert_allclose(result.scale, SD, rtol=1e-3)
    # The leapfrog integrator is stable on a standard normal below a step size of 2.
    assert 0.3 < result.step_size < 2 and result.step_size < result.trajectory_length < 2 * np.pi
    assert chain.iteration_count == TUNE and np.isnan(draws).all()


def test_higher_target_accept_gives_a_smaller_step_size():
    low, high = (run_warmup(make_chain(1, target_accept=p)[0], seed=1) for p in (0.6, 0.99))
    assert high.step_size < 0.7 * low.step_size


def test_exact_normal_integrator_reaches_the_maximum_step_size():
    chain, draws = make_chain(1000, mean=np.zeros(400), sd=np.ones(400))
    statistics = run_nuts(chain, seed=1)
    # In 400 dimensions, leapfrog adapts to a step size of about 0.4.
    assert statistics["step_size"].mean() == pytest.approx(0.8, rel=0.05)
    assert stats.kstest(draws[::20].ravel(), "norm").pvalue > 0.001


def test_initial_point_is_the_chain_position_and_may_have_a_zero_gradient():
    # The density is finite only near this mean, far from nutpie's default initial points.
    chain, draws = make_chain(20, mean=MEAN + 1000, offset=0.0, lower_bound=990.0)
    run_nuts(chain, seed=1)
    assert np.isfinite(draws).all()


def test_non_finite_log_density_is_a_divergence():
    chain, draws = make_chain(200, lower_bound=0.0)
    assert run_nuts(chain, seed=1)["diverging"].any()
    assert (draws[:, -1] > 0).all()


def test_stop_cancels_a_background_sampler_without_a_panic(capfd):
    chain, _ = make_chain(10**6)
    threading.Timer(0.2, chain.stop).start()
    with pytest.raises(RuntimeError, match="stopped"):
        run_nuts(chain, seed=1)
    assert chain.iteration_count < 10**6
    assert "panic" not in capfd.readouterr().err
