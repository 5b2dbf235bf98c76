"""Metropolis-within-Gibbs and its HMC transition, checked against exact posteriors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pyrelfac as prf
from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.autodiff.program import Program
from pyrelfac.backends.tape.backend import TapeBackend
from pyrelfac.backends.tape.factor.target import build_factor_target
from pyrelfac.common.ops import softplus
from pyrelfac.sampling import chains, metropolis_within_gibbs
from pyrelfac.sampling.diagnostics import MonitoredQuantities
from pyrelfac.sampling.nutpie_adapter import WarmupResult
from pyrelfac.sampling.recorder import ChainRecorder
from pyrelfac.sampling.sampler import sample_target
from pyrelfac.sampling.schedule import RunConfig
from pyrelfac.sampling.settings import Settings
from pyrelfac.sampling.target import MetropolisUpdates
from pyrelfac.spec.parameters import Parameter
from tests.fits import PAPER_MODEL
from tests.reference.cases import build_model, draw_positions

COMPONENT_SD = 0.15
Y = np.linspace(-1.0, 2.0, 30)


@pytest.fixture(scope="module")
def bimodal_target():
    """Return a target in which z is near 1 with log odds a, else -1. Y ~ N(z, 1), a ~ N(0, 1)."""
    backend = TapeBackend()
    a, tape = backend.create_standard_normal("a", preconditioned=True), backend.tape
    with tape.plate(len(Y)):
        z = tape.create_variable()
        low, high = (-0.5 / COMPONENT_SD**2 * (z - mean) * (z - mean) for mean in (-1.0, 1.0))
        log_density = low + softplus(a + high - low) - softplus(a) - 0.5 * (Y - z) * (Y - z)
        density, people = (
            backend.build_density(log_density),
            Program(tape, [], {"log_density": [log_density]}),
        )
        outputs = {"a": [a], "z": [z]}
    return backend.build_target(
        density, outputs, updates=MetropolisUpdates(people, np.arange(1, density.size)[None])
    )


def sample(target, **settings):
    def get_monitored(outputs):
        return MonitoredQuantities({"a": outputs["a"][..., 0]}, {"z": outputs["z"][..., 0]})

    return sample_target(target, Settings(1, progressbar=False, **settings), dict, get_monitored)


def test_mode_probabilities_match_the_exact_posterior(bimodal_target):
    grid = np.linspace(-6, 6, 2001)[:, None]
    low, high = (stats.norm.pdf(Y, mean, np.hypot(1, COMPONENT_SD)) for mean in (-1, 1))
    low, high = low * special.expit(-grid), high * special.expit(grid)
    weight = stats.norm.pdf(grid[:, 0]) * (low + high).prod(axis=1)
    weight /= weight.sum()

    outputs, _, diagnostics = sample(bimodal_target, draws=4000)
    assert diagnostics.converged
    upper_mode_rate = (outputs["z"][..., 0] > 0).mean(axis=(0, 1))
    np.testing.assert_allclose(upper_mode_rate, weight @ (high / (low + high)), atol=0.04)
    a = outputs["a"][:, ::40].ravel()
    assert stats.kstest(a, lambda x: np.interp(x, grid[:, 0], weight.cumsum())).pvalue > 0.001


def test_stop_ends_the_chain(bimodal_target, monkeypatch):
    run_original, stopped = metropolis_within_gibbs.run_metropolis_within_gibbs, []

    def stop_and_run(chain, *arguments):
        chain.stop()
        stopped.append(chain)
        return run_original(chain, *arguments)

    monkeypatch.setattr(chains, "run_metropolis_within_gibbs", stop_and_run)
    with pytest.raises(RuntimeError, match="stopped"):
        sample(bimodal_target, chains=1, tune=50)
    assert stopped[0].iteration_count == 50


def test_nuts_alone_fails_person_rhat(bimodal_target):
    _, _, diagnostics = sample(replace(bimodal_target, metropolis_updates=None), draws=500)
    assert diagnostics.person_rhat > 2


def run_hmc(tuning, n, draws=None):
    """Run HMC alone on the log of a gamma variable, and return the draws and statistics."""
    backend = TapeBackend()
    a = backend.create_parameter(
        Parameter("slope", "a", "", "", 0, 0, prf.Prior("Gamma", alpha=2, beta=1)),
        1.0,
        softplus_scale=None,
    )
    density, outputs = backend.build_density(), Program(backend.tape, [], {"log_density": [a]})
    draws, config = np.empty(n) if draws is None else draws, RunConfig(0, n, 0.8)
    chain = ChainRecorder(
        ProgramEvaluator(density),
        ProgramEvaluator(outputs),
        np.zeros(1),
        config,
        {"log_density": draws},
        seed=0,
    )
    return draws, metropolis_within_gibbs.run_metropolis_within_gibbs(
        chain, ProgramEvaluator(outputs), np.zeros((0, 1), int), tuning, np.random.default_rng(0)
    )


def test_hmc_preserves_the_target_with_poor_tuning():
    draws, statistics = run_hmc(
        WarmupResult(np.array([1.4]), step_size=0.7, trajectory_length=0.0), 20_000
    )
    np.testing.assert_allclose(statistics["logp"], 2 * np.log(draws) - draws, atol=1e-9)
    assert (statistics["energy"] > -statistics["logp"]).all()
    assert set(zip(statistics["n_steps"], statistics["depth"], strict=True)) == {
        (n, n.bit_length()) for n in range(4, 11)
    }
    # The rejection rate is high enough to exercise the Metropolis correction.
    assert 0.1 < np.mean(np.diff(draws) == 0) < 0.7
    assert stats.kstest(draws[::10], stats.gamma(2).cdf).pvalue > 0.001


def test_divergent_trajectory_is_flagged_and_rejected():
    draws, statistics = run_hmc(
        WarmupResult(np.array([1e4]), step_size=1.0, trajectory_length=0.0), 10
    )
    assert statistics["diverging"].all() and (draws == 1).all()


def test_recorder_does_not_overflow_the_output_buffer():
    memory = np.zeros(10)
    with pytest.raises(RuntimeError, match="stopped"):
        run_hmc(WarmupResult(np.ones(1), step_size=0.5, trajectory_length=0.0), 10, memory[:6])
    assert memory[:6].all() and not memory[6:].any()


def test_tiny_step_size_reaches_the_leapfrog_limit():
    _, statistics = run_hmc(WarmupResult(np.ones(1), step_size=1e-30, trajectory_length=0.0), 3)
    assert statistics["maxdepth_reached"].all() and (statistics["n_steps"] == 1023).all()


@pytest.mark.parametrize("name", ["gp", "ordered gp"])
def test_metropolis_updates_of_a_factor_model_match_its_joint_density(name):
    spec = build_model(name).spec
    target = build_factor_target(spec)
    density, people, outputs = map(
        ProgramEvaluator,
        (target.density, target.metropolis_updates.people, target.generated_quantities),
    )

    def evaluate(position):
        people.run(position), outputs.run(position)
        return (
            density.run(position),
            people.get_output("log_density").sum(),
            outputs.get_output("score"),
        )

    inputs = sorted({smooth.factor for smooth in spec.smooths} - {None})
    for indices, factor in zip(target.metropolis_updates.indices, inputs, strict=True):
        position = draw_positions(target, 1)[0]
        before = evaluate(position)
        position[indices] += 1.0
        after = evaluate(position)
        assert after[0] - before[0] == pytest.approx(after[1] - before[1])
        assert (after[2][:, factor] > before[2][:, factor]).all()


def test_model_without_a_factor_gp_has_no_metropolis_updates():
    assert build_factor_target(build_model("covariance").spec).metropolis_updates is None


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_fit_converges_with_multimodal_factor_scores(seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(300, 1))
    rel = -0.6 * factor - 3 * np.sin(2 * factor) + rng.normal(size=(300, 1))
    responses = 0.7 * factor + np.exp(-0.5 - 0.6 * stats.zscore(rel)) * rng.normal(size=(300, 8))
    data = pd.DataFrame(responses).add_prefix("x")
    text = f"f =~ {' + '.join(data)}; rel(f) ~ gp(f)"
    assert prf.fit(text, data, random_seed=seed, progressbar=False, **PAPER_MODEL).converged
