"""A cluster of real processes that can be killed and replaced in a fraction of a second.

Each is forked from a server that has made the slow imports once. All listen on loopback only.
"""

import asyncio
import logging
import multiprocessing
import os
import time
from contextlib import contextmanager

import dask
from distributed import Client, Scheduler, Worker

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
# Without these, idle processes take a share of the cores for as long as the tests run.
IDLE_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
}
# A short fit is to learn who has come and gone.
SETTINGS = IDLE_SETTINGS | {"distributed.client.scheduler-info-interval": "200ms"}

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "pytest", "tests.warm_up"])


def _serve(kind, options, prepare):
    async def until_closed():
        async with kind(**options, **LOOPBACK) as server:
            await server.finished()

    logging.disable()
    dask.config.set(SETTINGS)
    if prepare:
        prepare()
    asyncio.run(until_closed())


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Processes:
    """A scheduler, its workers of one thread each by their names, and a client."""

    def __init__(self, folder):
        self.folder = folder
        self.scheduler_file = str(folder / "scheduler.json")
        self.scheduler = self._start(Scheduler, {"port": 0, "dashboard": False})
        self.workers = {}
        self._started = 0
        self.client = Client(scheduler_file=self.scheduler_file, set_as_default=False)

    def _start(self, kind, options, prepare=None):
        options = {**options, "scheduler_file": self.scheduler_file}
        process = _FORKS.Process(target=_serve, args=(kind, options, prepare), daemon=True)
        process.start()
        return process

    def addresses(self):
        """Return the address of each worker that the scheduler knows, by its name."""
        return {worker["name"]: address for address, worker in self.client.scheduler_info()["workers"].items()}

    def add_worker(self, prepare=None):
        """Start a worker, whose process first calls `prepare`, and return its name without waiting for it."""
        self._started += 1
        name = f"worker-{self._started}"
        options = {"name": name, "nthreads": 1, "memory_limit": 0, "local_directory": os.fspath(self.folder)}
        self.workers[name] = self._start(Worker, options, prepare)
        return name

    def kill_worker(self, name):
        process = self.workers.pop(name)
        process.kill()
        process.join()

    def kill_scheduler(self):
        self.scheduler.kill()
        self.scheduler.join()

    def settle(self):
        """Wait until the scheduler knows the workers that run, and no others."""
        wait_until(lambda: self.addresses().keys() == self.workers.keys())

    def scale(self, count):
        while len(self.workers) > count:
            self.kill_worker(next(iter(self.workers)))
        while len(self.workers) < count:
            self.add_worker()
        self.settle()


@contextmanager
def processes(folder):
    """Run a cluster that has no workers yet."""
    with dask.config.set(SETTINGS):
        cluster = Processes(folder)
        try:
            yield cluster
        finally:
            cluster.client.close()
            for name in list(cluster.workers):
                cluster.kill_worker(name)
            cluster.kill_scheduler()
