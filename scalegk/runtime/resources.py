"""What a run may use: memory, threads, a work directory, and the Dask scheduler that is active."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import dask
import dask.threaded
import psutil
from dask.utils import parse_bytes
from threadpoolctl import threadpool_limits

from scalegk.errors import InputError
from scalegk.runtime import graph, preflight
from scalegk.runtime import progress as reporting
from scalegk.runtime.cluster import WORKER_TIMEOUT
from scalegk.runtime.counts import MOST, check_count
from scalegk.runtime.limits import within_limits
from scalegk.runtime.machine import available_memory
from scalegk.runtime.own_disk import least_free_space
from scalegk.runtime.places import Place
from scalegk.runtime.row_expressions import forget_pending
from scalegk.runtime.schedulers import active_client, active_cluster, monitored
from scalegk.runtime.ulimits import Limit
from scalegk.runtime.workspace import Workspace


@dataclass(frozen=True)
class Capacity:
    """The memory, threads and disk that a plan must fit. Sizes are in bytes, and None is no known limit.

    Attributes
    ----------
    memory
        For this process and the local workers together.
    threads
        Of all workers together. With no workers, they run in this process.
    workers
        The number of a cluster's workers.
    local
        How many of them are on this machine.
    worker_memory
        The least limit of memory that any worker has.
    disk
        The free space where tiles are stored.
    limited_by
        The name of the system's limit that `memory` has been held to, if any.
    process_limit
        With local workers, the limit that this process and each of them has to itself.
    worker_disk
        The least free space that any worker has to itself in its local directory.
    """

    memory: int
    threads: int
    workers: int = 0
    local: int = 0
    worker_memory: int | None = None
    disk: int | None = None
    limited_by: str = ""
    process_limit: Limit | None = None
    worker_disk: int | None = None

    @property
    def threads_each(self) -> int:
        """The threads of one worker, or of this process if there is none."""
        return math.ceil(self.threads / max(self.workers, 1))

    @property
    def worker_room(self) -> float:
        """What a plan may use of `worker_memory`. Beyond it, a Dask worker spills and then pauses."""
        return 0.7 * (self.worker_memory or math.inf)


def as_bytes(amount: int | str) -> int:
    """Return the bytes in an amount of memory, which is a number or a text such as ``"4GB"``."""
    try:
        size = parse_bytes(amount)
    except (ValueError, OverflowError):
        size = 0
    if size < 1:
        raise InputError(f"Cannot read {amount!r} as an amount of memory. Write it like 4GB.")
    return size


def free_disk(place: Place) -> int | None:
    """Return the free bytes on the disk of a place, which need not exist yet, or None if it is not local."""
    if not place.local:
        return None
    path = Path(place.path)
    nearest_existing = next(folder for folder in (path, *path.parents) if folder.exists())
    return shutil.disk_usage(nearest_existing).free


def _on_this_machine(workers: dict[str, Any]) -> list[Any]:
    """Return the scheduler's records of those workers whose addresses are this machine's."""
    hosts: set[str] = set()
    for interface in psutil.net_if_addrs().values():
        hosts.update(entry.address for entry in interface)
    return [worker for address, worker in workers.items() if urlsplit(address).hostname in hosts]


@dataclass(frozen=True, kw_only=True, repr=False)
class Runtime:
    """The resources of a run. An active ``distributed.Client`` is used; none is ever started.

    Parameters
    ----------
    memory
        The budget of this process and any workers on this machine together, in bytes or as text such as
        ``"4GB"``. By default, what is available. Each worker's own limit holds as well, and so do those of
        ``ulimit``, of a container and of Slurm.
    threads
        Threads of the local scheduler; by default, one for each core. A cluster has its own.
    work_dir
        A path or fsspec URL for tiles and REML's progress, which every worker must see. A run that was
        stopped resumes from it. Without one, tiles that do not fit memory go to a temporary folder.
    keep_kernels
        Leave the kernels in `work_dir` after success, for later runs to reuse.
    temporary_dir
        Where that temporary folder is made; by default, the system's place.
    tile_size
        Samples on the side of a tile. By default the planner chooses.
    progress
        Called with a label, the steps done and their total, as long work advances. The total is None if it is unknown.
        By default a notebook shows bars, and with False it does not.
    min_workers
        The workers of a cluster to wait for before the job is planned. An adaptive cluster is asked for them.
    worker_timeout
        The seconds to wait for those, and for a new worker whenever the last one has left. The job then ends with a
        `ResourceError`, and can resume from its `work_dir`. With ``math.inf``, it waits for ever.

    Returns
    -------
    Runtime
        A value to give to any verb as ``runtime``. It holds nothing open, so one serves for many calls.

    Examples
    --------
    >>> import scalegk as sk
    >>> runtime = sk.Runtime(memory="2GB", threads=1)
    >>> runtime.budget
    2000000000
    >>> ds = sk.simulate(samples=50, variants=100, seed=1)
    >>> sk.fit(ds, traits="trait", runtime=runtime)["genetic_value"].shape
    (1, 50)
    """

    memory: int | str | None = None
    threads: int | None = None
    work_dir: str | os.PathLike[str] | None = None
    keep_kernels: bool = False
    temporary_dir: str | os.PathLike[str] | None = None
    tile_size: int | None = None
    progress: reporting.Listener | Literal[False] | None = None
    min_workers: int = 1
    worker_timeout: float = WORKER_TIMEOUT

    def __post_init__(self) -> None:
        check_count("threads", self.threads, MOST["threads"])
        check_count("min_workers", self.min_workers, MOST["workers"])
        for name, value in (("memory", self.budget), ("tile_size", self.tile_size)):
            if value is not None and value < 1:
                raise InputError(f"{name} must be positive, not {getattr(self, name)}.")
        if not isinstance(self.worker_timeout, Real) or not self.worker_timeout >= 0:
            raise InputError(f"worker_timeout must be a number of seconds, zero or more, not {self.worker_timeout!r}.")
        if self.keep_kernels and self.work_dir is None:
            raise InputError("Kernels can only be kept in a work directory. Give --work-dir as well.")

    @property
    def budget(self) -> int | None:
        """The `memory` in bytes, if it was given."""
        return None if self.memory is None else as_bytes(self.memory)

    @property
    def folder(self) -> Place:
        """The work directory, or the place for a temporary one."""
        return Place.at(self.work_dir or self.temporary_dir or tempfile.gettempdir())

    def capacity(self) -> Capacity:
        """Return what tasks can use now: this process's threads, or the workers of the active cluster."""
        return within_limits(self._capacity_before_limits(), self.budget)

    def _capacity_before_limits(self) -> Capacity:
        cluster = active_cluster()
        workers = cluster.wait_for_workers(self.min_workers) if cluster else {}
        memory = self.budget or available_memory()
        disk = free_disk(self.folder)
        if cluster is None:
            return Capacity(memory, self._threads, disk=disk)
        local_workers = _on_this_machine(workers)
        if not self.budget:  # What they hold already is not among what is available.
            memory += sum(worker["metrics"]["memory"] for worker in local_workers)
        limits = [worker["memory_limit"] for worker in workers.values() if worker["memory_limit"]]
        return Capacity(
            memory=memory,
            threads=sum(worker["nthreads"] for worker in workers.values()),
            workers=len(workers),
            local=len(local_workers),
            worker_memory=min(limits, default=None),
            disk=disk,
            worker_disk=least_free_space(cluster),
        )

    def capacity_of_cluster(self, workers: int, memory: int | str, threads: int) -> Capacity:
        """Return what tasks could use on so many workers on other machines, each with this memory and these threads."""
        check_count("workers", workers, MOST["workers"])
        check_count("worker_threads", threads, MOST["threads"])
        present = self.capacity()
        return Capacity(
            memory=present.memory,
            threads=workers * threads,
            workers=workers,
            local=0,
            worker_memory=as_bytes(memory),
            disk=present.disk if self.work_dir else None,
            limited_by=present.limited_by,
        )

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Apply the thread count and the progress listener while the block runs."""
        with ExitStack() as stack:
            forget_pending()
            stack.enter_context(self.for_reading())
            # Dask's threads are the parallelism: a threaded BLAS under each would oversubscribe the cores.
            stack.enter_context(threadpool_limits(1, user_api="blas"))
            earlier_listener = reporting.listener.set(self._listener)
            stack.callback(reporting.listener.reset, earlier_listener)
            client = active_client()
            if client is None:
                scheduler = dask.config.get("scheduler", None) or dask.threaded.get
                settings = {"scheduler": scheduler, "num_workers": self._threads}
            else:  # The only arrays in our graphs are blocks of vectors, and they have to travel.
                settings = {"distributed.admin.large-graph-warning-threshold": "2GB"}
                cluster = stack.enter_context(monitored(client, self.min_workers, self.worker_timeout))
                preflight.check_versions()
                cluster.count_lost_nodes_once()
            stack.enter_context(dask.config.set(settings))
            yield

    @contextmanager
    def for_reading(self) -> Iterator[None]:
        """Make this the `active_runtime` while the block runs, whose budget and folders all readers keep to."""
        earlier = _active.set(self)
        try:
            yield
        finally:
            _active.reset(earlier)

    @contextmanager
    def workspace(self, needed: bool) -> Iterator[Workspace | None]:
        """Open the work directory if one was given, or a temporary one if `needed`. Otherwise yield None."""
        if self.work_dir is None and not needed:
            yield None
            return
        with ExitStack() as stack:
            folder = self.folder
            if not folder.local and set(folder.path) & set("*?["):  # fsspec would clean up whatever they match
                raise InputError(f"The URL of a work directory cannot hold *, ? or [, as {folder} does.")
            is_temporary = self.work_dir is None
            if is_temporary:
                folder = Place.at(tempfile.mkdtemp(prefix="scalegk-tiles-", dir=folder.path))
                stack.callback(folder.remove)
            workspace = stack.enter_context(Workspace(folder, self.keep_kernels, is_temporary).opened())
            remedy = "" if self.work_dir else " (this job needs one: give --work-dir)"
            preflight.check_folder(workspace.scratch_folder, f"the work directory {folder}{remedy}")
            if cluster := active_cluster():  # before the folder is cleared
                stack.enter_context(cluster.checking_newcomers())
            yield workspace

    @property
    def _listener(self) -> reporting.Listener | None:
        return reporting.listener.get() if self.progress is None else self.progress or None

    @property
    def _threads(self) -> int:
        return self.threads or graph.threads()


_active: ContextVar[Runtime | None] = ContextVar("runtime", default=None)


def active_runtime() -> Runtime:
    """Return the runtime that was last activated and still is, or else the default one."""
    return _active.get() or Runtime()
