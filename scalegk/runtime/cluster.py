"""Wait on a Dask cluster that may grow, shrink or be lost.

Dask's own calls wait for ever if there is no worker. Here a call runs on the client's event loop, and the caller
looks up from waiting a few times a second. That sends no message, but for one every two seconds that lists the
workers. The client's own list will not do, since in newer Dask it holds few of them or none.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakValueDictionary

import dask
from dask.utils import parse_timedelta

from scalegk.errors import ResourceError
from scalegk.runtime.cluster_errors import LOST, RESUMES, explained, is_connected, quiet_once_lost
from scalegk.runtime.progress import stage
from scalegk.runtime.reservation import Reservation

log = logging.getLogger(__name__)

WORKER_TIMEOUT = 600.0  # seconds; a batch system may take minutes to start a worker
_TICK = 0.25  # seconds between looks at the cluster
# Seconds between batches of messages. At Dask's 10 ms, each graph waits behind the release of the last one's results.
_BATCH_INTERVAL = 0.002
_SILENCE = 300  # seconds without an answer after which a scheduler counts as lost, as a worker does in Dask

Check = Callable[["ClusterMonitor"], Iterable[str]]
"""A function that raises an error if some worker is unfit for the job, and else returns those that it has reached."""


class ClusterMonitor:
    """A job's view of a cluster, through which goes every call that waits for it.

    Attributes
    ----------
    client
        The ``distributed.Client``.
    min_workers
        The workers that a plan waits for.
    timeout
        The seconds for which the job waits for workers.
    cpu_of_worker
        The kind of CPU of each worker that the job has had, by its address.
    """

    def __init__(self, client: Any, min_workers: int = 1, timeout: float = WORKER_TIMEOUT) -> None:
        self.client = client
        self.min_workers = min_workers
        self.timeout = timeout
        self.cpu_of_worker: dict[str, str] = {}
        self._reservation = Reservation(client, min_workers)
        self._passed: dict[Check, set[str]] = {}  # the workers that have passed each check
        self._futures: WeakValueDictionary[Any, Any] = WeakValueDictionary()
        self._present: set[str] = set()
        self._workers: dict[str, Any] = {}
        self._listed_at = -math.inf
        self._list_seconds = parse_timedelta(dask.config.get("distributed.client.scheduler-info-interval"), "ms")
        self._rescued_at = -math.inf  # the time of a list
        self._last_report: Any = None
        self._silence = 0.0  # seconds of waiting since that report came
        self._attending = threading.Lock()  # Fits side by side wait in several threads, and one of them looks.

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Run the block as a job on the cluster, and leave the client as it was."""
        stream = self.client.scheduler_comm
        self.refresh()
        interval = stream.interval
        stream.interval = _BATCH_INTERVAL
        try:
            with quiet_once_lost(self.client), self.checking_newcomers():
                yield
        except BaseException:
            # A traceback would keep the results wanted, and an adaptive cluster would start workers to make them again.
            for reference in self._futures.valuerefs():
                if future := reference():
                    future.release()
            raise
        finally:
            stream.interval = interval
            self._reservation.release()

    # The workers.

    @property
    def workers(self) -> dict[str, Any]:
        """The scheduler's record of each worker, by its address, as it was at most two seconds ago."""
        is_recent = time.monotonic() - self._listed_at < self._list_seconds
        return dict(self._workers) if is_recent else self.refresh()

    def refresh(self) -> dict[str, Any]:
        """Bring `workers` up to date, and return them."""

        async def list_workers() -> None:
            with suppress(OSError):  # If the scheduler is lost, the next wait says so.
                self._workers = (await self.client.scheduler.identity())["workers"]
            self._listed_at = time.monotonic()

        self.call(list_workers)
        return dict(self._workers)

    def wait_for_workers(self, count: int, is_needless: Callable[[], bool] = lambda: False) -> dict[str, Any]:
        """Return `workers` once there are `count` or the wait `is_needless`, and raise an error after the timeout."""
        workers = self.refresh()
        if len(workers) >= count:
            return workers
        log.warning("%s. Waiting for up to %g s.", _shortage(len(workers), count), self.timeout)
        deadline = time.monotonic() + self.timeout
        with stage("Waiting for workers") as advance:
            while len(workers) < count and not is_needless():
                if time.monotonic() >= deadline:
                    raise ResourceError(
                        f"{_shortage(len(workers), count)}, after a wait of {self.timeout:g} s. Start workers, or give "
                        f"a longer --worker-timeout. {RESUMES}"
                    )
                with explained(self.client):
                    self._reservation.renew([worker["nthreads"] for worker in workers.values()])
                advance()
                time.sleep(_TICK)
                workers = self.refresh()
        log.info("Workers now: %d.", len(workers))
        return workers

    def count_lost_nodes_once(self) -> None:
        """Have the scheduler count workers that die together as one death, for as long as the client is there."""
        from scalegk.runtime.lost_nodes import CountLostNodeOnce  # This imports distributed, which is slow.

        self.call(lambda: self.client.register_plugin(CountLostNodeOnce(self.client.id)))

    # Checks of the workers.

    def require(self, check: Check) -> None:
        """Make a check now, and again whenever a worker has joined."""
        if check not in self._passed:
            self._passed[check] = set(check(self))

    @contextmanager
    def checking_newcomers(self) -> Iterator[None]:
        """Check the last workers to have joined when the block ends. An unfit one may be why it has failed."""

        def check() -> None:
            with suppress(ResourceError):  # Results that are here need no scheduler.
                self.refresh()
                self._check_newcomers()

        try:
            yield
        except Exception:
            check()
            raise
        check()

    def _check_newcomers(self) -> None:
        for check, passed in list(self._passed.items()):
            if not passed.issuperset(self.workers):
                passed.update(check(self))

    # Waiting.

    def call(self, request: Callable[[], Awaitable[Any]]) -> Any:
        """Return the answer to a request that needs no worker. It is made on the client's event loop."""
        return self._await(request, SimpleQueue(), needs_workers=False)

    def run(self, function: Callable[..., Any], expected: tuple[type[Exception], ...] = ()) -> dict[str, Any]:
        """Call a function on each worker, and return its result or `expected` error by address, unless it has left."""
        answers = self.call(lambda: self.client.run(function, on_error="return"))
        answers = {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}
        for answer in answers.values():
            if isinstance(answer, Exception) and not isinstance(answer, expected):
                raise answer
        return answers

    def gather(self, futures: Sequence[Any]) -> list[Any]:
        """Wait for futures, and bring their results here."""
        with _released_on_failure(futures):
            return list(self._await(lambda: self.client.gather(list(futures)), SimpleQueue(), needs_workers=True))

    def wait(self, futures: Sequence[Any], label: str | None = None) -> None:
        """Wait for futures, and raise the first error among them. With a `label`, progress is reported."""
        steps: SimpleQueue[Any] = SimpleQueue()
        with _released_on_failure(futures), stage(label, len(futures)) as advance:

            async def all_finished() -> None:
                for next_to_end in asyncio.as_completed([_ended(future) for future in futures]):
                    future = await next_to_end
                    if future.status in ("error", "cancelled"):
                        await future.result()  # raises the task's own error
                    if label:
                        steps.put(advance)

            self._await(all_finished, steps, needs_workers=True)

    def submit(self, tasks: Any, keys: Any, **options: Any) -> Any:
        """Send a graph to the scheduler, and return the futures of `keys`, nested as those are."""
        from distributed import futures_of

        self._check_connection()
        with explained(self.client):
            futures = self.client.get(tasks, keys, sync=False, **options)
        self._futures.update((future.key, future) for future in futures_of(futures))
        return futures

    def _await(self, request: Callable[[], Awaitable[Any]], steps: SimpleQueue[Any], needs_workers: bool) -> Any:
        """Run a request on the client's event loop, and return its answer. Call here whatever it puts in `steps`."""

        async def answer() -> Any:
            return await request()

        self._check_connection()
        with explained(self.client):
            outcome = asyncio.run_coroutine_threadsafe(answer(), self.client.loop.asyncio_loop)
        outcome.add_done_callback(lambda _: steps.put(None))
        while True:
            if needs_workers:
                self._attend_to_workers(outcome.done)
            try:
                step = steps.get(timeout=_TICK)
            except Empty:
                self._silence += _TICK
                self._check_connection()
                if needs_workers:
                    self._rescue_if_idle()
                continue
            if step is None:
                with explained(self.client):
                    return outcome.result()
            step()

    def _attend_to_workers(self, is_needless: Callable[[], bool]) -> None:
        """Wait for a worker if the last one has left, and check any that have joined."""
        if not self._attending.acquire(blocking=False):
            return
        try:
            present = set(self.workers)
            for address in self._present - present:  # A gather would go on calling a dead worker for 30 s.
                self.client.loop.add_callback(self.client.rpc.remove, address)
            self._present = present
            if not present:
                self.wait_for_workers(1, is_needless)
            self._check_newcomers()
        finally:
            self._attending.release()

    def _rescue_if_idle(self) -> None:
        """Have any stranded tasks started, if the job waits although a new list shows that no worker works."""
        workers = self.workers
        if self._listed_at == self._rescued_at:
            return
        self._rescued_at = self._listed_at
        counts = [worker["metrics"].get("task_counts", {}) for worker in workers.values()]
        if counts and not any(count.get("executing") for count in counts):
            self.call(lambda: self.client.run_on_scheduler(_start_stranded_tasks))

    def _check_connection(self) -> None:
        """Raise an error if the scheduler has gone, or has not answered for minutes of our waiting."""
        report = self.client._scheduler_identity  # The client asks for a new one every few seconds.
        if report is not self._last_report:
            self._last_report = report
            self._silence = 0.0
        if not is_connected(self.client) or self._silence > _SILENCE:
            raise ResourceError(LOST)


def _shortage(present: int, wanted: int) -> str:
    if wanted == 1:
        return "The Dask cluster has no workers"
    return f"The Dask cluster has {present} of the {wanted} workers that --min-workers asks for"


def _start_stranded_tasks(dask_scheduler: Any) -> None:
    """Start the tasks that prefer a worker which has left. This runs on the scheduler.

    If there was no other worker at that moment, Dask waits for that very one, even after others have joined.
    """
    stranded = {task.key: "processing" for task in dask_scheduler.unrunnable if task.loose_restrictions}
    dask_scheduler.transitions(stranded, "scalegk-stranded-tasks")


async def _ended(future: Any) -> Any:
    """Return a future once it has finished, failed or been cancelled."""
    await future.exception()
    return future


@contextmanager
def _released_on_failure(futures: Sequence[Any]) -> Iterator[None]:
    """Give up unfinished futures if the block fails, so that their tasks stop before the job cleans up."""
    from distributed import futures_of

    try:
        yield
    except BaseException:
        for future in futures_of(list(futures)):
            if not future.done():
                future.release()
        raise
