"""One run of a command: its cluster, its terminal, its log, and its folder of results."""

import logging
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

from scalegk.api.training import versions
from scalegk.cli import options
from scalegk.cli.cluster import cluster
from scalegk.cli.terminal import Terminal, printable
from scalegk.formats.staging import staged
from scalegk.runtime.resources import Runtime

log = logging.getLogger("scalegk")

LOG = "run.log"


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


@contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        handler.close()


@dataclass(frozen=True)
class Run:
    runtime: Runtime
    terminal: Terminal
    overwrite: bool

    @contextmanager
    def results(self, out: Path, names: Sequence[str], inputs: Sequence[Path] = ()) -> Iterator[Path]:
        """A folder to write `names` in, beside the log. They reach `out` only if the block succeeds."""
        with staged(out, [*names, LOG], self.overwrite, inputs) as folder:
            handler = logging.FileHandler(folder / LOG, encoding="utf-8")
            handler.setFormatter(_Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
            with _logging_to(handler):
                log.info("Command: %s", shlex.join(["scalegk", *sys.argv[1:]]))
                log.info("Versions: %s.", ", ".join(f"{name} {number}" for name, number in versions().items()))
                yield folder
                log.info("Finished in %.1f s.", self.seconds)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.terminal.started

    def done(self, what: str) -> None:
        self.terminal.say(f"Wrote {what} in {self.seconds:.1f} s.")


def with_run(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `options.running` to a command, and pass it a `Run` in their place."""

    @options.running
    @wraps(command)
    def wrapped(
        memory: str | None, threads: int | None, workers: int | None, scheduler: str | None,
        tile_size: int | None, overwrite: bool, quiet: bool, **others: Any,
    ) -> None:  # fmt: skip
        terminal = Terminal(quiet)
        runtime = Runtime(memory=memory, threads=threads, tile_size=tile_size, progress=terminal.progress)
        with ExitStack() as stack:
            stack.enter_context(_logging_to(terminal))
            stack.callback(terminal.clear)
            stack.enter_context(cluster(workers, scheduler, threads, runtime.budget))
            stack.enter_context(runtime.activate())
            command(Run(runtime, terminal, overwrite), **others)

    return wrapped
