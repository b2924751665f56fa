"""What a run may use: memory, threads, and the Dask scheduler that is active."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import dask
import dask.threaded
import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from threadpoolctl import threadpool_limits

from scalegk.errors import InputError, ResourceError
from scalegk.runtime import progress as reporting
from scalegk.runtime.graph import active_client


@dataclass(frozen=True)
class Capacity:
    """The memory in bytes, the threads and the processes that tasks run in."""

    memory: int
    threads: int
    processes: int


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """The resources of a run. An active ``distributed.Client`` is used; none is ever started.

    Parameters
    ----------
    memory
        The budget, in bytes or as text such as ``"4GB"``. By default, the memory that is free, or the sum
        of the workers' limits.
    threads
        Threads of the local scheduler; by default, one for each core. A cluster has its own.
    tile_size
        Samples on the side of a tile. By default the planner chooses.
    progress
        Called with a label, the steps done and their total, as long work advances.
    """

    memory: int | str | None = None
    threads: int | None = None
    tile_size: int | None = None
    progress: reporting.Listener | None = None

    def __post_init__(self) -> None:
        for name, value in (("memory", self.budget), ("threads", self.threads), ("tile_size", self.tile_size)):
            if value is not None and value < 1:
                raise InputError(f"{name} must be positive, not {getattr(self, name)}.")

    @property
    def budget(self) -> int | None:
        """`memory` in bytes."""
        try:
            return None if self.memory is None else parse_bytes(self.memory)
        except ValueError:
            raise InputError(f"Cannot read {self.memory!r} as an amount of memory. Write it like 4GB.") from None

    def capacity(self) -> Capacity:
        """What tasks can use now."""
        client = active_client()
        free = psutil.virtual_memory().available
        if client is None:
            return Capacity(self.budget or free + psutil.Process().memory_info().rss, self._threads, 1)
        workers = client.scheduler_info()["workers"].values()
        if not workers:
            raise ResourceError(
                "The Dask cluster has no workers. Start some, or wait for them with client.wait_for_workers()."
            )
        limits = sum(worker["memory_limit"] or free // len(workers) for worker in workers)
        threads = sum(worker["nthreads"] for worker in workers)
        return Capacity(min(limits, self.budget or limits), threads, len(workers))

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Apply the thread count and the progress listener while the block runs."""
        with ExitStack() as stack:
            # Dask's threads are the parallelism: a threaded BLAS under each would oversubscribe the cores.
            stack.enter_context(threadpool_limits(1, user_api="blas"))
            stack.callback(reporting.listener.reset, reporting.listener.set(self.progress))
            if active_client() is None:
                scheduler = dask.config.get("scheduler", None) or dask.threaded.get
                settings = {"scheduler": scheduler, "num_workers": self._threads}
            else:  # The only arrays in our graphs are blocks of vectors, and they have to travel.
                settings = {"distributed.admin.large-graph-warning-threshold": "2GB"}
            stack.enter_context(dask.config.set(settings))
            yield

    @property
    def _threads(self) -> int:
        return int(self.threads or dask.config.get("num_workers", None) or CPU_COUNT)
