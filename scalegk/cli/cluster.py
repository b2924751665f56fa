"""Start or join a Dask cluster for the length of a command."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dask.system import CPU_COUNT

from scalegk.errors import InputError

_LOOPBACK = "127.0.0.1"
_PATIENCE = 120  # seconds to wait for a running cluster's first worker


@contextmanager
def cluster(workers: int | None, scheduler: str | None, threads: int | None, memory: int | None) -> Iterator[None]:
    """Make the cluster that the options ask for the active one. With neither option, threads do the work."""
    if workers and scheduler:
        raise InputError("--workers starts a cluster and --scheduler joins one. Give one of them.")
    if workers:
        with _local(workers, threads, memory):
            yield
    elif scheduler:
        with _remote(scheduler):
            yield
    else:
        yield


@contextmanager
def _local(workers: int, threads: int | None, memory: int | None) -> Iterator[None]:
    from distributed import Client, LocalCluster

    # A Dask port runs any code sent to it. Left unset, both dashboards listen on every interface.
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=max((threads or CPU_COUNT) // workers, 1),
            memory_limit=memory // workers if memory else "auto",
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=f"{_LOOPBACK}:0",
            silence_logs=logging.CRITICAL,
        ) as local,
        Client(local),
    ):
        yield


@contextmanager
def _remote(scheduler: str) -> Iterator[None]:
    from distributed import Client

    is_file = Path(scheduler).is_file()
    if not is_file and ":" not in scheduler:
        raise InputError(f"--scheduler {scheduler} is neither a scheduler file nor an address such as tcp://host:8786.")
    try:
        client = Client(scheduler_file=scheduler) if is_file else Client(scheduler)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach the scheduler {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise InputError(f"No worker joined the scheduler {scheduler} in {_PATIENCE} seconds.") from None
        yield
