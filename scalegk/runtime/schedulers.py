"""Find what runs Dask's graphs: a local scheduler, or a client under the monitor of the running job."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler

from scalegk.runtime.cluster import ClusterMonitor

_monitor: ContextVar[ClusterMonitor | None] = ContextVar("monitor", default=None)


def dask_scheduler() -> Callable[..., Any]:
    """Return the function with which Dask would run a graph."""
    # get_scheduler imports distributed to look for a client, which none can have made without it.
    if "distributed" not in sys.modules and not dask.config.get("scheduler", None):
        return dask.threaded.get
    scheduler = get_scheduler() or dask.threaded.get
    return scheduler.outside_job() if isinstance(scheduler, _MonitoredScheduler) else scheduler


def active_cluster() -> ClusterMonitor | None:
    """Return the monitor of the running job's cluster, or else one of the client that Dask would use, or None."""
    monitor = _monitor.get()
    if monitor is not None:
        return monitor
    client = getattr(dask_scheduler(), "__self__", None)
    return None if client is None else ClusterMonitor(client)


def active_client() -> Any:
    """Return the ``distributed.Client`` that graphs run on, or None."""
    cluster = active_cluster()
    return None if cluster is None else cluster.client


@contextmanager
def monitored(client: Any, min_workers: int, timeout: float) -> Iterator[ClusterMonitor]:
    """Run all graphs under one monitor while the block runs, those of lazy arrays included."""
    outer = _monitor.get()
    if outer is not None and (outer.min_workers, outer.timeout) == (min_workers, timeout):
        with outer.checking_newcomers():
            yield outer
        return
    monitor = ClusterMonitor(client, min_workers, timeout)
    scheduler = _MonitoredScheduler(dask.config.get("scheduler", None))
    token = _monitor.set(monitor)
    try:
        with monitor.opened(), dask.config.set(scheduler=scheduler):
            yield monitor
    finally:
        _monitor.reset(token)


@dataclass(frozen=True)
class _MonitoredScheduler:
    """The scheduler of lazy arrays during a job, in place of Dask's `earlier` setting.

    It holds no monitor, since settings are shared by all threads, and are pickled for each worker that starts.
    """

    earlier: Any

    def __call__(self, tasks: Any, keys: Any, **options: Any) -> Any:
        monitor = _monitor.get()
        if monitor is None:
            return self.outside_job()(tasks, keys, **options)
        return monitor.gather([monitor.submit(tasks, keys, **options)])[0]

    def outside_job(self) -> Callable[..., Any]:
        """Return the function that Dask would have used."""
        from distributed import get_client

        if isinstance(self.earlier, _MonitoredScheduler):
            return self.earlier.outside_job()
        if self.earlier:
            return get_scheduler(scheduler=self.earlier)
        with suppress(ValueError):  # There is no client.
            return get_client().get
        return dask.threaded.get
