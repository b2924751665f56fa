"""Build a Dask task graph, and run it on the active client or on Dask's threaded scheduler.

Graphs are plain dictionaries: ``dask.delayed`` copies its layers at every call, which is quadratic along
the long chains of a factorisation.
"""

import secrets
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from types import ModuleType
from typing import Any

import dask
import dask.local
import dask.threaded
import numpy as np
from dask.callbacks import Callback
from dask.core import flatten, get_dependencies, istask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from scalegk.runtime.cluster import ClusterMonitor
from scalegk.runtime.machine import cpu_count
from scalegk.runtime.progress import stage
from scalegk.runtime.replays import refuse_inexact_replays
from scalegk.runtime.schedulers import active_cluster, dask_scheduler

FAN_IN = 8  # results that one task of a tree combines
_TOKEN_BYTES = 8  # A key is repeated in about ten messages.

Handle = Any
"""What a task may take as an argument: a key, an `inline` call, or something that `persist` returned."""


def dask_array() -> ModuleType:
    """Import ``dask.array``. That takes longer than a small fit, which does without it if the calls are in memory."""
    import dask.array

    return dask.array


def workers() -> dict[str, int]:
    """Return the threads of each worker by its address, once there is one. Without a cluster, that is "" alone."""
    cluster = active_cluster()
    if cluster is None:
        return {"": int(dask.config.get("num_workers", None) or cpu_count())}
    present = cluster.workers or cluster.wait_for_workers(1)
    return {address: worker["nthreads"] for address, worker in present.items()}


def threads() -> int:
    """Return how many tasks can run at once."""
    return sum(workers().values())


def gather(handles: Sequence[Handle]) -> list[Any]:
    """Bring here the results of tasks that have been started."""
    cluster = active_cluster()
    if cluster is None:
        return list(handles)
    results = cluster.gather(handles)
    refuse_inexact_replays(cluster)
    return results


def wait_for(handles: Sequence[Handle]) -> None:
    """Wait until the results among the handles are on workers, as they are not while Dask makes lost ones again."""
    cluster = active_cluster()
    if cluster is not None:
        from distributed import Future

        cluster.wait([handle for handle in handles if isinstance(handle, Future)])


def holders(handles: Sequence[Handle]) -> list[str]:
    """Return the worker that holds each result, or "", so that a task can take several without moving any."""
    cluster = active_cluster()
    if cluster is None:
        return [""] * len(handles)
    from distributed import Future

    keys = [handle.key for handle in handles if isinstance(handle, Future)]
    workers_of_key = cluster.call(lambda: cluster.client.scheduler.who_has(keys=keys)) if keys else {}

    def holder(handle: Handle) -> str:
        if not isinstance(handle, Future):
            return ""
        return min(workers_of_key.get(handle.key, ()), default="")

    return [holder(handle) for handle in handles]


def quick_to_pickle(value: Any) -> Any:
    """Return a value for a task, with a call by name in place of a NumPy ufunc.

    A ufunc does not know its module, so pickle would search all that are loaded, on the scheduler once for each task.
    """
    if not isinstance(value, np.ufunc):
        return value
    name = value.__name__
    return partial(_call_numpy, name) if getattr(np, name, None) is value else value


def _call_numpy(name: str, *arguments: Any) -> Any:
    return getattr(np, name)(*arguments)


def _without_futures(tasks: dict[Hashable, Any]) -> dict[Hashable, Any]:
    """Return tasks that name the results of earlier graphs by their keys alone.

    The scheduler looks for a client as it unpickles each future, and if it finds one, they exchange two messages.
    """
    from distributed import Future

    key_of_result = Future.__bases__[0]  # WrappedKey, which newer Dask calls TaskRef

    def lighter(part: Any) -> Any:
        kind = type(part)
        if kind is Future:
            return key_of_result(part.key)
        return kind(map(lighter, part)) if kind is tuple or kind is list else quick_to_pickle(part)

    return {key: lighter(task) for key, task in tasks.items()}


def _needed(tasks: Mapping[Any, Any], keys: Sequence[Handle]) -> tuple[dict[Hashable, Any], dict[Hashable, Any]]:
    """Return the tasks behind `keys`, and the keys of the inputs of each.

    Dask's own ``cull`` fails, in newer versions, at a task that takes the result of an earlier graph.
    """
    inputs_by_key: dict[Hashable, Any] = {}
    pending = list(keys)
    while pending:
        key = pending.pop()
        if key not in inputs_by_key:
            inputs_by_key[key] = [each for each in get_dependencies(tasks, key) if each in tasks]
            pending += inputs_by_key[key]
    return {key: tasks[key] for key in inputs_by_key}, inputs_by_key


def inline(function: Callable[..., Any], *arguments: Handle) -> Handle:
    """Return a call that runs inside the task that uses it, so that its result is never stored or sent."""
    return (function, *arguments)


class Graph:
    """A task graph under construction. A task is pure, so that Dask may repeat it.

    Attributes
    ----------
    tasks
        The tasks and the shared data, by key.
    token
        A random part of every key, which sets them apart from those of other graphs.
    """

    def __init__(self) -> None:
        self.tasks: dict[Hashable, Any] = {}
        self.token = secrets.token_hex(_TOKEN_BYTES)
        self._keys_by_worker: dict[str, list[Hashable]] = {}
        self._turns: dict[Hashable, int] = {}

    def add(self, function: Callable[..., Any], *arguments: Handle, on: str = "") -> Handle:
        """Add a task and return its key. Lists among the arguments may hold handles.

        It runs `on` that worker, one of `holders`, unless that dies or Dask finds another much less busy.
        """
        return self._put(function.__name__.strip("_"), (function, *arguments), on)

    def add_tree(self, combine: Callable[[Any, Any], Any], keys: Sequence[Handle]) -> Handle:
        """Add the tasks that combine `keys` a few at a time, in a fixed order, and return the last."""
        branches = self.add_branches(combine, keys)
        return self.add(reduce, combine, branches) if len(branches) > 1 else branches[0]

    def add_branches(self, combine: Callable[[Any, Any], Any], keys: Sequence[Handle]) -> list[Handle]:
        """Add such a tree but for its last task, and return the few keys which that would combine."""
        while len(keys) > FAN_IN:
            groups = [list(keys[start : start + FAN_IN]) for start in range(0, len(keys), FAN_IN)]
            keys = [self.add(reduce, combine, group) for group in groups]
        return list(keys)

    def start_in_order(self, keys: Sequence[Handle]) -> None:
        """Ask for tasks that wait for no others to start in this order. A cluster's scheduler keeps to its own."""
        self._turns = {key: turn for turn, key in enumerate(keys)}

    def share(self, value: object, on: str = "") -> Handle:
        """Add an array or object that several tasks use, so that it goes to each worker once, first `on` that one."""
        return self._put("data", value, on)

    def include(self, array: Any) -> Any:
        """Add the tasks of a Dask array, and return the nested list of its chunks' keys."""
        keys = array.__dask_keys__()
        self.tasks.update(array.__dask_optimize__(array.__dask_graph__(), keys))
        # Newer Dask's optimiser drops the chunks that are on workers already.
        self.tasks.update({key: array.dask[key] for key in flatten(keys) if key not in self.tasks})
        return keys

    def compute(self, keys: Sequence[Handle], label: str | None = None) -> list[Any]:
        """Run the tasks behind `keys`, and bring their results here. With a `label`, progress is reported."""
        cluster = active_cluster()
        if cluster is None or not keys:
            return self.persist(keys, label)
        futures = self._submit(cluster, list(keys))
        if label is not None:
            cluster.wait(futures, label)
        return cluster.gather(futures)

    def persist(self, keys: Sequence[Handle], label: str | None = None) -> list[Handle]:
        """Run the tasks behind `keys`, leave the results where they are, and return handles to them."""
        keys = list(keys)
        cluster = active_cluster()
        if not keys:
            return []
        if cluster is None:
            return self._run_locally(keys, label)
        futures = self._submit(cluster, keys)
        cluster.wait(futures, label)
        return futures

    def start(self, keys: Sequence[Handle]) -> list[Handle]:
        """Do as `persist` does, but do not wait for a cluster. Any error comes with the results that depend on them."""
        cluster = active_cluster()
        return self.persist(keys) if cluster is None else self._submit(cluster, list(keys))

    def persist_all(self, keys: Mapping[Any, Handle], label: str | None = None) -> dict[Any, Handle]:
        """Do as `persist` does, for the values of a mapping."""
        return dict(zip(keys, self.persist(list(keys.values()), label), strict=True))

    def _run_locally(self, keys: list[Handle], label: str | None) -> list[Any]:
        """Run tasks without a client, and return their results."""
        tasks, dependencies = _needed(self.tasks, keys)
        # A pool of our own, so that after an error or Ctrl-C no task is still writing when we clean up.
        with stage(label, len(tasks)) as advance, ThreadPoolExecutor(threads()) as pool:
            report = Callback(start_state=self._order_ready_tasks, posttask=lambda *_: advance())._callback
            get = dask_scheduler()
            if get is dask.threaded.get and self._is_chain(dependencies, keys):
                get = dask.local.get_sync  # starting a thread would cost a small fit more than its arithmetic
            options = {"pool": pool} if get is dask.threaded.get else {}
            return list(get(tasks, keys, callbacks=[*Callback.active, report], **options))

    def _order_ready_tasks(self, tasks: object, state: dict[str, Any]) -> None:
        """Sort the local scheduler's stack of tasks that can start, whose last is taken first."""
        state["ready"].sort(key=lambda key: -self._turns.get(key, 0))

    def _submit(self, cluster: ClusterMonitor, keys: list[Handle]) -> list[Handle]:
        """Send the tasks behind `keys` to a cluster, and return their futures at once."""
        tasks, _ = _needed(self.tasks, keys)
        return list(cluster.submit(self._with_preferred_workers(_without_futures(tasks)), keys))

    def _is_chain(self, dependencies: Mapping[Hashable, Sequence[Hashable]], keys: Sequence[Handle]) -> bool:
        """Return whether no two tasks could run at once."""
        if len(keys) != 1:
            return False
        for inputs in dependencies.values():
            input_tasks = {key for key in inputs if istask(self.tasks[key])}
            if len(input_tasks) > 1:
                return False
        return True

    def _with_preferred_workers(self, tasks: dict[Hashable, Any]) -> HighLevelGraph:
        """Move the tasks that prefer a worker out of `tasks` into a layer that says so, and return all the layers."""
        layers = {}
        for worker, keys in self._keys_by_worker.items():
            worker_tasks = {key: tasks.pop(key) for key in keys if key in tasks}
            layers[worker] = MaterializedLayer(worker_tasks, {"workers": [worker], "allow_other_workers": True})
        layers[self.token] = MaterializedLayer(tasks)
        return HighLevelGraph(layers, {name: set() for name in layers})

    def _put(self, name: str, task: object, worker: str) -> Handle:
        """Add a task or a value under a new key, and return the key."""
        key = (f"{name}-{self.token}", len(self.tasks))
        self.tasks[key] = task
        if worker:
            self._keys_by_worker.setdefault(worker, []).append(key)
        return key


def run(function: Callable[..., Any], *arguments: Handle) -> Any:
    """Run one task where its arguments are, and bring its result here."""
    graph = Graph()
    return graph.compute([graph.add(function, *arguments)])[0]
