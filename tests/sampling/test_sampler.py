import signal
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import pyrelfac as prf
from pyrelfac.backends.tape.backend import TapeBackend
from pyrelfac.sampling import chains, sampler, schedule
from pyrelfac.sampling.chain_statistics import compute_bulk_ess
from pyrelfac.sampling.diagnostics import MonitoredQuantities
from pyrelfac.sampling.settings import Settings
from pyrelfac.spec.parameters import Parameter
from tests.reference.cases import build_model

QUIET = Settings(random_seed=1, progressbar=False)


@pytest.fixture(scope="module")
def target():
    """Return a target with a ~ Gamma(9, 3) and b ~ N(a, 0.5²)."""
    backend = TapeBackend()
    a = backend.create_parameter(
        Parameter("slope", "a", "", "", 0, 0, prf.Prior("Gamma", alpha=9, beta=3)), 3.0
    )
    b = backend.create_coordinate("b", 3.0)
    density = backend.build_density(-2.0 * (b - a) * (b - a))
    return backend.build_target(density, {"values": [a, b - a]})


def sample(target, settings=QUIET, n_failures=0, chain_offset=5.0, build_fallback_target=None):
    """Sample, adding `chain_offset` between the monitored chains in the first `n_failures` runs."""
    runs = []

    def get_monitored(values):
        runs.append(values.copy())
        shift = chain_offset * np.arange(len(values))[:, None] * (len(runs) <= n_failures)
        return MonitoredQuantities({"a": values[..., 0] + shift})

    return *sampler.sample_target(
        target, settings, lambda out: out["values"], get_monitored, build_fallback_target
    ), runs


@pytest.fixture
def run_configs(monkeypatch):
    """Record the `RunConfig` of each call to `run_nuts`."""
    configs, run_nuts = [], chains.run_nuts

    def record_and_run(chain, seed):
        configs.append(chain.config)
        return run_nuts(chain, seed)

    monkeypatch.setattr(chains, "run_nuts", record_and_run)
    return configs


def test_draws_follow_a_known_distribution(target):
    values, statistics, diagnostics, runs = sample(target)
    assert diagnostics.converged and len(runs) == 1
    assert statistics["diverging"].shape == values.shape[:2] == (4, 1000)
    a, residual = values[:, ::5].reshape(-1, 2).T
    assert stats.kstest(a, stats.gamma(9, scale=1 / 3).cdf).pvalue > 0.001
    assert stats.kstest(residual, stats.norm(0, 0.5).cdf).pvalue > 0.001


@pytest.mark.parametrize("size", [3, 60])
def test_an_exactly_normal_target_mixes_well(size):
    backend = TapeBackend()
    z = [backend.create_standard_normal(f"z{i}", preconditioned=True) for i in range(size)]
    normal = backend.build_target(backend.build_density(), {"values": z})
    values, _, diagnostics, runs = sample(normal)
    assert len(runs) == 1 and diagnostics.ess > 2000
    assert compute_bulk_ess(values**2).min() > 1000


@pytest.mark.parametrize("thin", [1, 3])
def test_marginalized_variables_are_independent_across_chains_and_runs(thin):
    backend = TapeBackend()
    x = backend.create_standard_normal("x", preconditioned=True)
    density = backend.build_density()
    with backend.tape.plate(70):
        noise = backend.tape.create_variable()
    outputs = {"x": [x], "people": [noise, x + noise]}
    target = backend.build_target(density, outputs)
    all_chains = chains.Chains(target, QUIET, 200, np.random.default_rng(1))
    all_chains.run(schedule.RunConfig(50, 200, 0.8, thin), "")
    all_chains.run(schedule.RunConfig(50, 100, 0.8, thin, retained_draws=100), "")
    x, people = all_chains.outputs["x"], all_chains.outputs["people"]
    np.testing.assert_allclose(people[..., 1], x + people[..., 0], atol=1e-5)
    np.testing.assert_allclose(all_chains.stats["logp"], -0.5 * x[..., 0] ** 2, atol=1e-10)
    assert stats.kstest(people[..., 0].ravel(), "norm").pvalue > 0.001
    assert len(np.unique(people[..., 0].reshape(800, 70), axis=0)) == 800


def test_exception_in_one_chain_stops_the_others_and_propagates(target, monkeypatch):
    run_nuts, started = chains.run_nuts, []

    def fail_after_first_chain(chain, seed):
        started.append(chain)
        if chain is not started[0]:
            raise MemoryError("allocation failed")
        return run_nuts(chain, seed)

    monkeypatch.setattr(chains, "run_nuts", fail_after_first_chain)
    with pytest.raises(MemoryError, match="allocation failed"):
        sample(target, replace(QUIET, chains=2, cores=2, tune=10**6))
    assert started[0].iteration_count < 10**6


def test_high_rhat_discards_the_draws_and_runs_longer(target, run_configs):
    values, _, diagnostics, (first, _) = sample(target, n_failures=1)
    assert diagnostics.converged and values.shape == first.shape
    assert not np.isin(values, first).any()
    assert run_configs[-1].iterations >= 2 * run_configs[0].iterations


def test_moderate_rhat_extends_the_chains_and_retains_evenly_spaced_draws(target, run_configs):
    values, statistics, diagnostics, (first, _) = sample(target, n_failures=1, chain_offset=0.22)
    thin, retained_draws = run_configs[-1].thin, run_configs[-1].retained_draws
    assert diagnostics.converged and thin > 1 and retained_draws == 1000 // thin
    retained_indices = np.flatnonzero(np.isin(first, values).all(axis=(0, 2)))
    np.testing.assert_array_equal(values[:, :retained_draws], first[:, retained_indices])
    assert retained_indices[-1] == 999 and set(np.diff(retained_indices)) <= {thin, thin + 1}
    assert not np.isin(values[:, retained_draws:], first).any()
    # The statistics stay aligned with the draws. The transform is a = 0.1 softplus(x).
    a, residual = values[..., 0], values[..., 1]
    logp = 8 * np.log(a) - 3 * a - 2 * residual**2 + np.log(-0.1 * np.expm1(-a / 0.1))
    np.testing.assert_allclose(statistics["logp"], logp, atol=1e-8)


def test_thinning_preserves_divergence_flags(target, monkeypatch):
    run_nuts = chains.run_nuts

    def diverge_once(*arguments):
        statistics = run_nuts(*arguments)
        return statistics | {"diverging": np.arange(len(statistics["depth"])) == 5}

    monkeypatch.setattr(chains, "run_nuts", diverge_once)
    _, statistics, diagnostics, _ = sample(target, n_failures=1, chain_offset=0.22)
    assert diagnostics.divergences == 8 and diagnostics.thin > 1
    draw_index = 5 // diagnostics.thin
    assert np.flatnonzero(statistics["diverging"][0]).tolist() == [
        draw_index,
        1000 // diagnostics.thin + draw_index,
    ]


def test_retries_end_and_the_failure_is_reported(target, run_configs):
    _, _, diagnostics, _ = sample(target, replace(QUIET, chains=2), n_failures=99)
    assert run_configs[-1].thin == schedule.MAX_THIN and not diagnostics.converged


@pytest.mark.parametrize("options", [{"draws": 500}, {"tune": 100}, {"target_accept": 0.85}])
def test_explicit_settings_disable_retries(target, run_configs, options):
    _, _, diagnostics, runs = sample(target, replace(QUIET, **options), n_failures=1)
    assert len(runs) == 1 and not diagnostics.converged
    assert all(getattr(config, k) == v for config in run_configs for k, v in options.items())


def test_divergences_restart_the_fallback_target_with_higher_target_accept(
    target, run_configs, monkeypatch
):
    fallback_inputs, run_nuts = [], chains.run_nuts

    def diverge_in_first_run(*arguments):
        return run_nuts(*arguments) | {"diverging": np.full(1000, not fallback_inputs)}

    monkeypatch.setattr(chains, "run_nuts", diverge_in_first_run)

    def build_fallback_target(values):
        fallback_inputs.append(values.copy())
        return target

    _, _, diagnostics, runs = sample(target, build_fallback_target=build_fallback_target)
    assert len(runs) == 2 and diagnostics.converged
    assert run_configs[-1].target_accept > run_configs[0].target_accept
    np.testing.assert_array_equal(fallback_inputs[0], runs[0])


@pytest.mark.parametrize("show", [True, False])
def test_progress_bar_follows_the_setting_and_leaks_no_thread(target, capsys, show):
    sample(target, replace(QUIET, progressbar=show), n_failures=1)
    out, err = capsys.readouterr()
    assert (
        ("Sampling:" in out and "Sampling more iterations" in out and "%" in out)
        if show
        else not out
    )
    assert not err
    assert not [t for t in threading.enumerate() if "refresh" in t.name or "Pool" in t.name]


def test_seeded_fit_is_independent_of_the_core_count():
    model = build_model("covariance")
    one, three, other = (
        model.fit(random_seed=seed, cores=cores, progressbar=False)
        for seed, cores in [(1, 1), (1, 3), (2, 3)]
    )
    for name in ("parameter", "score", "rel_score"):
        np.testing.assert_array_equal(getattr(one._draws, name), getattr(three._draws, name))
    assert one.loo().elpd == three.loo().elpd
    assert not np.isin(other._draws.parameter, one._draws.parameter).any()
    assert len(np.unique(one._draws.parameter[:, 0, 0])) == 4


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_single_chain_supports_summary_parameters_and_loo():
    fit = build_model("covariance").fit(chains=1, random_seed=1, progressbar=False)
    assert "1 chain of" in str(fit.summary())
    assert fit.parameters().rhat.max() < 1.05
    assert np.isfinite(fit.loo().elpd)


def test_insufficient_memory_raises_before_sampling(run_configs):
    with pytest.raises(prf.DataError, match=r"needs about .* GB.*draws=\d+ or fewer"):
        build_model("covariance").fit(draws=10**11)
    assert not run_configs


def test_draw_count_suggested_by_the_memory_error_is_accepted(target, monkeypatch):
    monkeypatch.setattr(schedule, "get_available_memory", lambda: 50_000)
    with pytest.raises(prf.DataError) as error:
        sample(target)
    draws = int(str(error.value).split("draws=")[1].split()[0])
    assert sample(target, replace(QUIET, draws=draws))[0].shape == (4, draws, 2)


SETUP_SCRIPT = """
import signal, sys
import pyrelfac as prf
signal.signal(signal.SIGINT, signal.default_int_handler)
data, text = prf.load_data("wavy"), "f =~ x1 + x2 + x3 + x4"
"""


@pytest.mark.slow
def test_sigint_stops_a_fit_and_the_next_fit_runs_without_pymc():
    script = """
try:
    prf.fit(text + "; rel(f) ~ 1", data, tune=10**6, draws=10, cores=2)
except KeyboardInterrupt:
    print("interrupted", prf.fit(text, data, random_seed=1, progressbar=False).converged)
prf.parse(text), prf.alpha(data), prf.rmu(data.to_numpy().repeat(20, axis=1))
print("imported", {"pymc", "pytensor"} & set(sys.modules))
"""
    command = [sys.executable, "-u", "-c", SETUP_SCRIPT + script]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        watchdog = threading.Timer(180, process.kill)
        watchdog.start()
        # The progress bar prints its second line after the chains have started.
        lines = (line for line in process.stdout if line.startswith("Sampling"))
        next(lines), next(lines)
        process.send_signal(signal.SIGINT)
        output = process.stdout.read()
        watchdog.cancel()
    assert "interrupted True" in output and "panic" not in output
    assert "imported set()" in output
    assert process.returncode == 0
