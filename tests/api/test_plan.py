from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pandas as pd
import pytest
from pytest import approx

import pyrelfac as prf
from pyrelfac.api import replicate
from tests.fits import PAPER_MODEL

ONE_FACTOR = "f =~ x1 + x2 + x3 + x4"
OPTIONS = {"values": {}, "replicates": 2, "random_seed": 1, "progressbar": False} | PAPER_MODEL


@pytest.fixture(scope="module")
def serial():
    return prf.plan(ONE_FACTOR, 100, **OPTIONS)


def test_a_strong_effect_is_detected_and_recovered_in_the_datas_units():
    values = {"loading": 7, "f =~ x1": -7, "f =~ x2": -7, "f =~ x3": -7, "log_sd": 1.8}
    values |= {"rel_loading": 0.6, "rel_slope": 0.8}
    options = OPTIONS | {"values": values, "covariates": {"age": range(20, 60)}}
    table = prf.plan(ONE_FACTOR + "; rel(f) ~ age", 250, **options).loc[250]
    assert table.detection[["varying reliability", "rel(f) ~ age"]].tolist() == [1, 1]
    assert table.detection[["rel(f) =~ x1", "SD of omega of f"]].isna().all()
    assert table.estimate[["f =~ x1", "f =~ x4"]].tolist() == approx([-7, 7], abs=1)
    assert table.truth["rel(f) ~ age"] == approx(0.8 / 11.55, rel=0.02)
    assert abs(table.bias["mean omega of f"]) < 0.03
    assert 0.88 < table.coverage["own omega of f"] < 1


def test_an_absent_effect_is_not_detected():
    options = OPTIONS | {"values": {"rel_loading": 0}}
    table = prf.plan(ONE_FACTOR + "; rel(f) ~ 1", 150, **options).loc[150]
    assert table.detection["varying reliability"] == 0
    assert table.truth["SD of omega of f"] == approx(0, abs=1e-6)


def test_only_the_replicate_with_an_outlier_has_a_high_pareto_k(monkeypatch):
    has_outlier = iter([True, False])

    def run_with_outlier(job):
        # Shrink the tails, so that no other person exceeds the Pareto k threshold by chance.
        data = job.data.clip(-1.5, 1.5) + 0.1 * job.data
        if next(has_outlier):
            data.iloc[0, 0] = 12
        return replicate.run_job(replace(job, data=data))

    monkeypatch.setattr("pyrelfac.api.planning.run_job", run_with_outlier)
    table = prf.plan(ONE_FACTOR + "; rel(f) ~ 1", 150, **OPTIONS).loc[150]
    assert table.loc["varying reliability", ["high_pareto_k", "used"]].tolist() == [0.5, 2]


def test_results_are_independent_of_threads_and_other_sizes(serial, capsys):
    with ThreadPoolExecutor(2) as executor:
        table = prf.plan(
            ONE_FACTOR, [400, 100], executor=executor, **OPTIONS | {"progressbar": True}
        )
    pd.testing.assert_frame_equal(table.loc[100], serial.loc[100])
    assert table.width[400, "f =~ x1"] / table.width[100, "f =~ x1"] == approx(0.5, abs=0.15)
    assert "Replicates" in capsys.readouterr().out


def test_dask_matches_serial_execution(serial):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    # Over TCP, jobs and results are serialized as they are on a real cluster.
    local["protocol"] = "tcp"
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, **local
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        with pytest.raises(TypeError, match="get_executor"):
            prf.plan(ONE_FACTOR, 100, executor=client, **OPTIONS)
        table = prf.plan(ONE_FACTOR, 100, executor=client.get_executor(), **OPTIONS)
    pd.testing.assert_frame_equal(table, serial)


def test_failed_and_unconverged_replicates_are_counted(monkeypatch):
    job_modifiers = iter(
        [
            lambda job: job,
            lambda job: replace(job, data=job.data.assign(x1=1.0)),
            lambda job: replace(job, settings=replace(job.settings, draws=10)),
        ]
    )
    monkeypatch.setattr(
        "pyrelfac.api.planning.run_job", lambda job: replicate.run_job(next(job_modifiers)(job))
    )
    with pytest.warns(prf.ConvergenceWarning, match="2 of 3 replicates"):
        table = prf.plan(ONE_FACTOR, 100, **OPTIONS | {"replicates": 3})
    assert (table[["used", "unconverged", "failed"]] == 1).all(axis=None)
    failed, unconverged = (problem["reason"] for problem in table.attrs["problems"])
    assert failed.startswith("DataError") and "effective draws" in unconverged


def test_a_size_with_no_usable_replicate_keeps_its_row():
    with pytest.warns(prf.ConvergenceWarning):
        table = prf.plan(ONE_FACTOR, 50, **OPTIONS | {"values": {"threshold": [50]}})
    assert table.loc[(50, "no usable replicate"), ["used", "failed"]].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": []}, "at least one"),
        ({"n": [100, 0.5]}, "whole number"),
        ({"replicates": 0}, "whole number"),
        ({"values": {"lodaing": 1}}, "Did you mean"),
        ({"priors": {"lodaing": prf.Prior("Normal")}}, "Did you mean"),
        ({"errors": "student"}, "errors= takes"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        prf.plan(ONE_FACTOR, **{"n": 100} | OPTIONS | options)
