"""Clusters that start empty, lose all their workers, gain unfit ones, or lose their scheduler."""

import logging
import math
import pickle
import subprocess
import sys
import threading
from functools import cache

import dask.array
import pandas as pd
import psutil
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import scalegk as sk
from scalegk.runtime import graph
from scalegk.runtime.cluster_errors import LOST
from scalegk.runtime.places import Place
from tests import builders, clusters
from tests.reference import dense

X = builders.dosages(60, 40)
Y = builders.trait(X, {"additive": 1})
DS = builders.dataset(X, y=Y)
FIT = ["fit", "x.bed", "--pheno", "y.csv", "--trait", "y", "--reliability", "none"]


def fit(**options):
    runtime = sk.Runtime(tile_size=32, **options)
    return sk.fit(DS, traits="y", solver="spectral", reliability="none", runtime=runtime)[["variance", "genetic_value"]]


@cache
def undisturbed():
    with dask.config.set(scheduler="threads"):
        return fit()


def assert_right(result):
    xr.testing.assert_allclose(result, undisturbed(), rtol=0, atol=1e-9)


def at_start_of(actions):
    """Return a progress listener that calls each action once, when the stage with its label starts."""
    return lambda label, *_: actions.pop(label, bool)()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builders.write_bed(tmp_path / "x.bed", X)
    builders.write_table(tmp_path / "y.csv", builders.ids(60), {"y": Y})


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    undisturbed()
    with clusters.processes(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def cluster(shared_cluster):
    """A cluster of one worker, which is the active one."""
    shared_cluster.scale(1)
    with shared_cluster.client.as_current():
        yield shared_cluster


@pytest.fixture
def adaptive():
    """An empty cluster that starts workers of two threads while tasks wait, and soon retires idle ones."""
    undisturbed()
    options = {"processes": False, "protocol": "tcp://", "worker_dashboard_address": "127.0.0.1:0", **clusters.LOOPBACK}
    with LocalCluster(n_workers=0, threads_per_worker=2, silence_logs=logging.CRITICAL, **options) as local:
        local.adapt(minimum=0, maximum=6, interval="50ms", wait_count=2)
        yield local


# Adaptive clusters.


def test_an_adaptive_cluster_starts_the_workers_of_the_plan_and_retires_them_afterwards(adaptive):
    runtime = sk.Runtime(min_workers=3, worker_timeout=60)
    with Client(adaptive, set_as_default=False) as client, client.as_current():
        with runtime.activate():
            capacity = sk.plan(DS, traits="y", runtime=runtime).capacity
        assert (capacity.workers, capacity.threads) == (3, 6)
        clusters.wait_until(lambda: not adaptive.scheduler.workers)
        assert_right(fit())


@pytest.mark.usefixtures("files")
def test_a_command_runs_on_an_adaptive_cluster_by_its_address(adaptive, cli):
    cli(*FIT, "--out", "threads")
    result = cli(*FIT, "--scheduler", adaptive.scheduler_address, "--worker-timeout", 60, "--out", "cluster")
    assert "Warning: The Dask cluster has no workers. Waiting for up to 60 s." in result.stderr
    pd.testing.assert_frame_equal(pd.read_csv("cluster/predictions.csv"), pd.read_csv("threads/predictions.csv"))


def test_workers_may_retire_between_two_graphs(adaptive):
    with Client(adaptive, set_as_default=False) as client, client.as_current(), sk.Runtime().activate():
        for number in range(2):
            assert graph.run(abs, -number) == number
            adaptive.sync(adaptive.scale_down, list(adaptive.workers))


# The last worker leaves.


def test_a_job_says_that_it_waits_and_goes_on_when_a_worker_comes(cluster, caplog):
    actions = {"Decomposing": lambda: cluster.scale(0), "Waiting for workers": cluster.add_worker}
    assert_right(fit(progress=at_start_of(actions)))
    assert not actions
    assert "The Dask cluster has no workers. Waiting for up to 600 s." in caplog.text


def test_a_job_without_workers_ends_in_time_and_resumes(cluster, tmp_path, caplog):
    leave = at_start_of({"Decomposing": lambda: cluster.scale(0)})
    with pytest.raises(sk.ResourceError, match=r"no workers, after a wait of 0\.3 s.*--worker-timeout") as failure:
        fit(work_dir=tmp_path, worker_timeout=0.3, progress=leave)

    def waiting_tasks(dask_scheduler):
        return [task.key for task in dask_scheduler.tasks.values() if task.state == "no-worker"]

    # Nothing is left to run on the next worker, although the traceback is still held.
    clusters.wait_until(lambda: not cluster.client.run_on_scheduler(waiting_tasks))
    del failure
    cluster.add_worker()
    with caplog.at_level(logging.INFO, "scalegk"):
        assert_right(fit(work_dir=tmp_path))
    assert "Reusing 3 of the 3 tiles" in caplog.text


def test_a_task_for_the_last_worker_runs_on_one_that_came_unnoticed(cluster):
    (address,) = graph.workers()
    cluster.scale(0)
    tasks = graph.Graph()
    futures = tasks.start([tasks.add(abs, -1, on=address)])
    cluster.scale(1)
    assert graph.gather(futures) == [1]


def started_task():
    tasks = graph.Graph()
    return tasks.start([tasks.add(abs, -1)])


@pytest.mark.parametrize(
    "block",
    [
        lambda: graph.run(abs, -1),
        lambda: graph.gather(started_task()),
        lambda: graph.wait_for(started_task()),
        graph.threads,
        lambda: dask.array.ones(3).compute(),
        lambda: fit(worker_timeout=0),
    ],
    ids=["compute", "gather", "wait_for", "threads", "a lazy array", "a plan"],
)
def test_no_call_waits_for_ever(block, shared_cluster):
    shared_cluster.scale(0)
    with (
        shared_cluster.client.as_current(),
        sk.Runtime(worker_timeout=0).activate(),
        pytest.raises(sk.ResourceError, match="has no workers"),
    ):
        block()


def test_too_few_workers_are_counted(cluster):
    with pytest.raises(sk.ResourceError, match="has 1 of the 2 workers that --min-workers asks for"):
        fit(min_workers=2, worker_timeout=0)


@pytest.mark.parametrize(
    "options",
    [
        {"min_workers": 0},
        {"min_workers": 10**9},
        {"min_workers": 1.5},
        {"worker_timeout": -1},
        {"worker_timeout": math.nan},
    ],
    ids=str,
)
def test_absurd_waits_are_refused(options):
    with pytest.raises(sk.InputError, match=f"{next(iter(options))} must be"):
        sk.Runtime(**options)


@pytest.mark.usefixtures("files")
def test_a_command_does_not_wait_for_workers_that_cannot_come(cli):
    assert "Give --scheduler" in cli(*FIT, "--workers", 2, "--min-workers", 3, "--out", "out", status=2).stderr


# Workers that join.


def install_another_version():
    sk.__version__ = "0.0.1"


def install_another_dask():
    sys.modules["distributed"].__version__ = "2020.1.0"


def see_empty_files():
    Place.size = lambda _: 0


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (install_another_version, "has scalegk 0.0.1"),
        (install_another_dask, "has distributed 2020.1.0"),
        (see_empty_files, "cannot see the work directory"),
    ],
)
def test_a_worker_that_joins_is_checked(prepare, message, cluster, tmp_path):
    names = []

    def join():
        names.append(cluster.add_worker(prepare))
        cluster.settle()

    with pytest.raises(sk.InputError, match=message) as failure:
        fit(work_dir=tmp_path, progress=at_start_of({"Decomposing": join}))
    assert cluster.addresses()[names[0]] in str(failure.value)
    cluster.kill_worker(names[0])
    assert list(tmp_path.glob("kernel-*.zarr"))


def test_a_worker_that_starts_during_a_job_can_inherit_the_settings(cluster):
    """A nanny pickles them for each process that it starts."""
    with sk.Runtime().activate():
        assert pickle.loads(pickle.dumps(dask.config.config)) == dask.config.config


def test_other_threads_keep_their_client_during_a_job(cluster):
    totals = []
    with dask.config.set(scheduler=cluster.client), sk.Runtime().activate():
        thread = threading.Thread(target=lambda: totals.append((dask.array.ones(3).sum().compute(), graph.workers())))
        thread.start()
        thread.join()
    assert totals == [(3, cluster.client.nthreads())]


@pytest.mark.parametrize("chunks", [{}, {"variants": 16, "samples": 25}], ids=["one chunk", "several"])
def test_calls_that_are_on_the_workers_already_are_used(chunks, cluster, tmp_path):
    with dask.config.set(scheduler=cluster.client):
        held = DS.chunk(chunks).persist()
        sk.write_genotypes(held, tmp_path / "x.vcz")
        for ds in (held, sk.open_genotypes(tmp_path / "x.vcz")):
            assert_allclose(sk.kernel_matrix(ds), dense.kernel("additive", X), atol=1e-12)


# The scheduler is lost.


def test_a_scheduler_that_stops_answering_counts_as_lost(cluster, monkeypatch):
    monkeypatch.setattr("scalegk.runtime.cluster._SILENCE", 0.5)
    scheduler = psutil.Process(cluster.scheduler.pid)
    scheduler.suspend()
    try:
        with pytest.raises(sk.ResourceError, match="scheduler was lost"):
            graph.run(abs, -1)
    finally:
        scheduler.resume()


def test_a_fit_that_has_its_results_needs_no_scheduler(tmp_path):
    with clusters.processes(tmp_path) as doomed, doomed.client.as_current():
        doomed.scale(1)
        with sk.Runtime().activate():
            result = fit()
            doomed.kill_scheduler()
    assert_right(result)


def test_a_lost_scheduler_is_one_error(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    with clusters.processes(tmp_path) as doomed, doomed.client.as_current():
        doomed.scale(1)
        with pytest.raises(sk.ResourceError, match="scheduler was lost"):
            fit(progress=at_start_of({"Decomposing": doomed.kill_scheduler}))
        with pytest.raises(sk.ResourceError, match="scheduler was lost"):
            fit()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.usefixtures("files")
def test_a_command_that_loses_its_scheduler_prints_one_line(tmp_path):
    with clusters.processes(tmp_path) as doomed:
        doomed.scale(1)
        options = ["--scheduler", doomed.scheduler_file, "--solver", "cg", "--quiet", "--out", "out"]
        with subprocess.Popen(
            [sys.executable, "-m", "scalegk", *FIT, *options], stderr=subprocess.PIPE, text=True
        ) as run:
            clusters.wait_until(lambda: doomed.client.who_has() or run.poll() is not None)
            doomed.kill_scheduler()
            assert run.communicate()[1] == f"Error: {LOST}\n"
    assert run.returncode == 2
    assert not (tmp_path / "out").exists()
