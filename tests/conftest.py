import gc
import logging
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import dask
import pytest
from click.testing import CliRunner
from hypothesis import settings
from threadpoolctl import threadpool_limits

# The planner reads this as it is imported, here and in subprocesses. So no test's plan depends on the machine's CPU.
os.environ["SCALEGK_PLAN_CPU"] = "avx512-popcount"

from scalegk.analysis import imputation, training_set
from scalegk.cli.main import commands
from scalegk.kernels.pairs import FittedKernels
from scalegk.planning.forms import MATRIX_FREE
from scalegk.runtime import grid, precision

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_reaches_subprocesses():
    """A background job ignores SIGINT, and its children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def little_overhead():
    """Spare the search for garbage among all that was imported, and BLAS's idle threads beside the other tests."""
    gc.freeze()
    gc.set_threshold(50_000)
    with threadpool_limits(1 if "PYTEST_XDIST_WORKER" in os.environ else None):
        yield


@pytest.fixture(scope="session")
def data():
    """Real data with other programs' answers. They are GPL, so they lie outside the project."""
    folder = Path(os.environ.get("SCALEGK_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The reference data are absent: set SCALEGK_TEST_DATA.")
    return folder.resolve()


@pytest.fixture(scope="session")
def sgkit():
    """sgkit, which only the environment with the newest Dask and Zarr may lack."""
    is_latest = os.environ.get("SCALEGK_TEST_LATEST") or sys.version_info >= (3, 14)
    return (pytest.importorskip if is_latest else import_module)("sgkit")


@pytest.fixture
def plink2(tmp_path):
    """Run PLINK 2, and give the stem of its output."""
    if not shutil.which("plink2"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("plink2 is not installed.")

    def run(*arguments):
        options = ["--threads", "1", "--memory", "640", "--out", tmp_path / "plink"]
        subprocess.run(["plink2", *map(str, [*arguments, *options])], check=True, capture_output=True)
        return tmp_path / "plink"

    return run


def local_cluster():
    from distributed import Client, LocalCluster

    from tests import clusters

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with dask.config.set(clusters.IDLE_SETTINGS):
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=logging.CRITICAL, **local)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


two_processes = pytest.fixture(scope="session", name="two_processes")(local_cluster)
spare_cluster = pytest.fixture(scope="module", name="spare_cluster")(local_cluster)  # for tests that change it


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    """Run the test on Dask's threaded scheduler, and again on a real cluster of two processes."""
    if request.param == "threads":
        yield request.param
    else:
        with dask.config.set(scheduler=request.getfixturevalue("two_processes")):
            yield request.param


@pytest.fixture
def narrow_bands(monkeypatch):
    """Keep even a few rows of vectors on a cluster's workers. Each sum over the rows then takes a round trip."""
    monkeypatch.setattr(grid, "NARROWEST_BAND", 1)


@pytest.fixture
def as_if_on_workers(monkeypatch):
    """Return a function after which vectors are distributed as for five workers, though this process runs the tasks."""

    def distribute():
        monkeypatch.setattr(grid, "NARROWEST_BAND", 1)
        monkeypatch.setattr(grid, "workers", lambda: {f"worker {k}": 1 for k in range(5)})

    return distribute


@pytest.fixture
def force(monkeypatch):
    """Overrule the planner, as a tight budget would on larger data."""
    make_plan = training_set.make_plan

    def choose(matrix_free=None, **choices):
        if matrix_free is not None:
            choices["untiled"] = (MATRIX_FREE,) if matrix_free else ()
        for module in (training_set, imputation):
            monkeypatch.setattr(module, "make_plan", lambda *job: replace(make_plan(*job), **choices))

    return choose


@pytest.fixture
def built(monkeypatch):
    """Return a list that gains an entry for each tile that is built."""
    calls = []
    block = FittedKernels.block
    monkeypatch.setattr(FittedKernels, "block", lambda *arguments: calls.append(1) or block(*arguments))
    return calls


@pytest.fixture
def all_large(monkeypatch):
    """Treat any cohort as one that is large enough for compact tiles and for float32 products."""
    monkeypatch.setattr(precision, "LARGE_SAMPLES", 1)


@pytest.fixture
def cli():
    """Run the command line in this process, and check its exit status."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(commands, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
