"""Keep Dask from blaming a task for the loss of a whole node.

Dask gives up a task once four workers have died that it was given to. When a node is lost, the scheduler misses its
workers one by one, and hands the tasks of each to others that are just as dead.
"""

from dataclasses import dataclass
from typing import Any

from distributed import SchedulerPlugin


@dataclass(frozen=True)
class _Survivor:
    """A worker that the scheduler still had when it missed another."""

    state: Any
    last_seen: float
    deaths_of_task: dict[Any, int]  # for each of its tasks, the deaths that Dask had blamed on that


class CountLostNodeOnce(SchedulerPlugin):
    """Blame no task for the death of a worker that has been silent since the death before.

    A task that really kills workers is still given up, once it has killed some that were heard from. The plugin
    leaves the scheduler with the client whose `client_id` it is given.
    """

    idempotent = True

    def __init__(self, client_id: str) -> None:
        self.name = f"scalegk-lost-nodes-{client_id}"
        self._client_id = client_id
        self._survivors: dict[str, _Survivor] = {}

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        """Take back the blame that Dask has just given, if the worker may have died with the last one."""
        dead = self._survivors.get(worker)
        if dead is not None and dead.state.last_seen == dead.last_seen:
            for task, deaths in dead.deaths_of_task.items():
                task.suspicious = deaths
        self._survivors = {
            address: _Survivor(state, state.last_seen, {task: task.suspicious for task in state.processing})
            for address, state in scheduler.workers.items()
        }

    def remove_client(self, scheduler: Any, client: str) -> None:
        """Leave the scheduler if that client is ours."""
        if client == self._client_id:
            scheduler.remove_plugin(self.name)
