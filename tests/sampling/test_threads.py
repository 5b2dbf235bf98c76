import _thread
import signal
import threading

import numpy as np
import pytest

import pyrelfac as prf
from pyrelfac.backends.tape.factor import marginal as factor_marginal
from pyrelfac.backends.tape.mixed import marginal as mixed_marginal
from pyrelfac.models.draws import Draws
from pyrelfac.sampling import chains, importance
from pyrelfac.sampling.threads import run_in_threads
from tests.fits import PAPER_MODEL
from tests.synthetic import make_item_data, make_synthetic_draws


@pytest.fixture(autouse=True)
def _default_sigint_handler():
    # A process started in the background ignores SIGINT, and `interrupt_main` then does nothing.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_interrupt_stops_the_running_task_and_cancels_the_others():
    stop_event, results = threading.Event(), []

    def run_task():
        # The delay lets the main thread start waiting.
        threading.Timer(0.2, _thread.interrupt_main).start()
        results.append(stop_event.wait(60))

    with pytest.raises(KeyboardInterrupt):
        run_in_threads([run_task] * 3, 1, stop_event.set)
    assert results == [True]


@pytest.mark.parametrize("rel_line", ["", "rel(f) ~ gp(f)"])
def test_interrupt_main_stops_all_chains_without_output(rel_line, monkeypatch, capfd):
    model = prf.Model(f"f =~ x1 + x2 + x3; {rel_line}", make_item_data(), **PAPER_MODEL)
    recorders, run_chain = [], chains.Chains._run_chain
    barrier = threading.Barrier(4, threading.Timer(0.2, _thread.interrupt_main).start)

    def run_after_all_start(self, chain, rng):
        recorders.append(chain)
        barrier.wait()
        return run_chain(self, chain, rng)

    monkeypatch.setattr(chains.Chains, "_run_chain", run_after_all_start)
    with pytest.raises(KeyboardInterrupt):
        model.fit(tune=10**6, draws=10, cores=4, progressbar=False)
    assert [chain.iteration_count < 10**6 for chain in recorders] == [True] * 4
    assert "panic" not in capfd.readouterr().err


def test_importance_sampling_uses_the_given_core_count(monkeypatch):
    thread_counts = []

    def record_threads(tasks, cores, stop_tasks):
        thread_counts.append(cores)
        return run_in_threads(tasks, cores, stop_tasks)

    monkeypatch.setattr(importance, "run_in_threads", record_threads)
    data = make_item_data()
    draws = make_synthetic_draws("f =~ x1 + x2 + x3; rel(f) ~ 1", data, n_draws=8)
    factor_marginal.compute_marginal_log_likelihood(draws, seed=1, cores=1)
    factor_marginal.sample_new_scores(draws, draws.spec.people, seed=1, cores=1)
    spec = prf.Model("y ~ 1 + (1 | school)", data).spec
    parameters = np.full((2, 8, len(spec.parameters)), 0.5)
    mixed_marginal.compute_marginal_log_likelihood(Draws(spec, {"parameter": parameters}), 1, 1)
    assert thread_counts == [1] * 4


def test_one_core_runs_every_task_on_one_thread_in_order():
    tasks = [lambda k=k: (k, threading.get_ident()) for k in range(20)]
    indices, thread_ids = zip(*run_in_threads(tasks, 1, lambda: None), strict=True)
    assert indices == tuple(range(20)) and len(set(thread_ids)) == 1
