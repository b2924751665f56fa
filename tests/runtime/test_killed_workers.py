"""On eight workers, those that are killed or that join cost time only."""

import os
import random
import signal
import time
from collections import Counter
from itertools import count

import dask
import pytest
import xarray as xr
from distributed import Client

import scalegk as sk
from scalegk.errors import ResourceError
from scalegk.runtime import grid
from scalegk.runtime.cluster import ClusterMonitor
from tests import builders, clusters

X = builders.dosages(160, 20)  # With few markers, an iterative solver takes few passes.
DS = builders.dataset(X, y=builders.trait(X, {"additive": 0.3}))
WORKERS = 8
KNOWN = {"additive": 0.3, "residual": 1}  # without REML, a fit has a few passes


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with clusters.processes(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def after_each_graph(monkeypatch):
    """Give a way to act just after a graph is sent, while its tasks run. The action is told the graph's number."""
    monkeypatch.setattr(grid, "NARROWEST_BAND", 1)
    submit = ClusterMonitor.submit
    numbers = count(1)

    def install(action):
        def submit_and_act(*arguments, **options):
            futures = submit(*arguments, **options)
            action(next(numbers))
            return futures

        monkeypatch.setattr(ClusterMonitor, "submit", submit_and_act)

    return install


def fit(folder, solver, reliability="none", progress=None, variances=None):
    runtime = sk.Runtime(tile_size=40, temporary_dir=folder, progress=progress)
    model = sk.fit(DS, traits="y", solver=solver, reliability=reliability, variances=variances, runtime=runtime)
    return model[[name for name in ("variance", "genetic_value", "reliability") if name in model]]


def cross_validate(folder, solver):
    runtime = sk.Runtime(tile_size=40, temporary_dir=folder)
    return sk.cross_validate(DS, traits="y", solver=solver, folds=2, runtime=runtime)


ON_DISK = {"genotypes": "disk", "kernels": "disk", "factor": "disk"}
JOBS = {
    "cg, tiles in memory": (fit, {"solver": "cg"}, {}),
    "cg, tiles on own disks": (fit, {"solver": "cg"}, {"kernels": "disk", "own_disks": True}),
    "cg, matrix-free": (fit, {"solver": "cg"}, {"matrix_free": True}),
    "cholesky in memory": (fit, {"solver": "cholesky", "reliability": "exact"}, {}),
    "cholesky in the work directory": (fit, {"solver": "cholesky", "reliability": "exact"}, ON_DISK),
    "spectral": (fit, {"solver": "spectral", "reliability": "exact"}, {}),
    "equations": (fit, {"solver": "equations", "reliability": "exact"}, {}),
    "cv": (cross_validate, {"solver": "cg"}, {}),
}


@pytest.mark.parametrize("name", JOBS)
def test_workers_are_killed_at_random(name, cluster, after_each_graph, force, tmp_path):
    verb, options, layout = JOBS[name]
    force(matrix_free=layout.get("matrix_free", False))
    expected = verb(tmp_path, **options)

    # One graph is drawn from each span, so that kills come early and late in a job of any length.
    draws = random.Random(name)
    fatal_graphs = {draws.randrange(4**power, 4 ** (power + 1)) for power in range(6)}
    killed = []

    def kill_and_replace(graph_number):
        if graph_number in fatal_graphs:
            keys_of = cluster.client.has_what()
            living = {name: address for name, address in cluster.addresses().items() if name in cluster.workers}
            holders = [name for name, address in living.items() if keys_of.get(address)]
            killed.append(draws.choice(sorted(holders or living)))
            cluster.kill_worker(killed[-1])
            cluster.add_worker()

    cluster.scale(WORKERS)
    force(**{"matrix_free": False, **layout})
    after_each_graph(kill_and_replace)
    with cluster.client.as_current():
        result = verb(tmp_path, **options)
    xr.testing.assert_allclose(result, expected, rtol=0, atol=1e-7)
    assert len(killed) >= 2


def test_workers_that_join_are_given_tiles(cluster, after_each_graph, force, tmp_path):
    force(matrix_free=False)
    expected = fit(tmp_path, "cg", variances=KNOWN)
    cluster.scale(2)

    def grow(graph_number):
        if graph_number == 12:  # The tiles have been built.
            assert any("kernel_tile" in str(key) for key in cluster.client.who_has())
            cluster.scale(WORKERS)

    def has_multiplied(dask_worker):
        return any("multiply_run" in str(metric) for metric in dask_worker.digests_total)

    first = set(cluster.addresses().values())
    after_each_graph(grow)
    with cluster.client.as_current():
        xr.testing.assert_allclose(fit(tmp_path, "cg", variances=KNOWN), expected, rtol=0, atol=1e-7)
    multiplied = {address for address, answer in cluster.client.run(has_multiplied).items() if answer}
    assert len(multiplied - first) == WORKERS - 2


def test_all_workers_are_killed_at_once(cluster, after_each_graph, force, tmp_path, caplog):
    """Every vector and every tile is then made again, from the genotypes."""
    force(matrix_free=False)
    expected = fit(tmp_path, "cg", variances=KNOWN)

    def kill_all(graph_number):
        if graph_number == 30:  # in the middle of the solve
            cluster.scale(0)

    def start_two(label, done, _):
        if (label, done) == ("Waiting for workers", 0):
            cluster.scale(2)

    cluster.scale(WORKERS)
    force(matrix_free=False, kernels="disk", own_disks=True)
    after_each_graph(kill_all)
    with cluster.client.as_current():
        result = fit(tmp_path, "cg", progress=start_two, variances=KNOWN)
    xr.testing.assert_allclose(result, expected, rtol=0, atol=1e-7)
    assert "has no workers" in caplog.text


def lose_workers_one_by_one(cluster):
    """Kill all workers, following the task that has met the most deaths, and return how many that has met."""
    deaths_of_task = Counter()
    clusters.wait_until(lambda: any(cluster.client.processing().values()))
    while cluster.workers:
        tasks_at = cluster.client.processing()
        tasks_of = {name: tasks_at[address] for name, address in cluster.addresses().items()}
        deaths = {name: max((deaths_of_task[key] for key in keys), default=-1) for name, keys in tasks_of.items()}
        victim = max(deaths, key=deaths.get)
        deaths_of_task.update(tasks_of[victim])
        cluster.kill_worker(victim)
        cluster.settle()
    return max(deaths_of_task.values())


@pytest.mark.parametrize("fatal_graph", [3, 30])
def test_a_node_of_many_workers_is_lost(fatal_graph, cluster, monkeypatch, force, tmp_path):
    """The scheduler hands the tasks of each dead worker to those that it has not yet missed."""
    monkeypatch.setattr(grid, "NARROWEST_BAND", 1)
    force(matrix_free=False)
    expected = fit(tmp_path, "cg", variances=KNOWN)
    submit = ClusterMonitor.submit
    numbers = count(1)
    most_deaths = []

    def submit_to_lost_node(*arguments, **options):
        if next(numbers) != fatal_graph:
            return submit(*arguments, **options)
        for process in cluster.workers.values():
            os.kill(process.pid, signal.SIGSTOP)
        futures = submit(*arguments, **options)
        most_deaths.append(lose_workers_one_by_one(cluster))
        cluster.scale(2)
        return futures

    cluster.scale(WORKERS)
    monkeypatch.setattr(ClusterMonitor, "submit", submit_to_lost_node)
    with cluster.client.as_current():
        result = fit(tmp_path, "cg", variances=KNOWN)
    xr.testing.assert_allclose(result, expected, rtol=0, atol=1e-7)
    assert most_deaths[0] >= 4  # Left to itself, Dask would have given that task up.


def test_a_task_that_kills_its_workers_ends_the_job(cluster):
    def die_after_a_heartbeat():
        time.sleep(1)
        os._exit(1)

    cluster.scale(WORKERS)
    dying = pytest.raises(ResourceError, match="Workers died 4 times")
    with cluster.client.as_current(), sk.Runtime().activate(), dying:
        dask.delayed(die_after_a_heartbeat)().compute()
    for name in cluster.workers.keys() - cluster.addresses().keys():
        cluster.kill_worker(name)
    assert cluster.workers


def test_a_client_leaves_no_plugin_on_the_scheduler(cluster):
    def plugins():
        return cluster.client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.plugins))

    earlier = plugins()
    client = Client(scheduler_file=cluster.scheduler_file, set_as_default=False)
    with client, client.as_current(), sk.Runtime().activate():
        assert len(plugins() - earlier) == 1
    clusters.wait_until(lambda: plugins() == earlier)


def test_vectors_are_not_made_again_on_another_kind_of_cpu(cluster, after_each_graph, force, tmp_path):
    cluster.scale(0)
    cluster.scale(2)
    unlike, _ = cluster.addresses().values()
    cluster.client.run(lambda: os.environ.update(NUMBA_CPU_NAME="generic"), workers=[unlike])

    def kill_one(graph_number):
        if graph_number == 40:
            cluster.kill_worker(next(iter(cluster.workers)))

    force(matrix_free=False)
    after_each_graph(kill_one)
    with cluster.client.as_current(), pytest.raises(ResourceError, match="different kinds of CPU"):
        fit(tmp_path, "cg")
    cluster.scale(0)
