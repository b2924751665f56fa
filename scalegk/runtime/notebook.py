"""What a notebook shows while a verb runs: progress bars, the warnings, and the rest of the log folded away.

It is plain HTML in one output that is updated in place, so it needs no widgets and stays in a saved notebook.
"""

import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from html import escape
from typing import Any

from scalegk.runtime import progress
from scalegk.runtime.places import redact

SLOW = 1.0  # seconds that a verb runs before anything but a warning is shown
REDRAW_EVERY = 0.25  # seconds
_MOST_LINES = 200  # of warnings, and of the log

_LEFT = 'style="text-align: left"'
_WARNING = 'style="border-left: 4px solid #dd6b20; padding-left: 0.6em; margin: 0.3em 0"'

_showing = threading.Lock()  # Of verbs that call each other, or that run in several threads, only the first is shown.


def html_table(lines: Mapping[str, str]) -> str:
    """Return a table with a heading and its text in each row."""
    rows = (f"<tr><th {_LEFT}>{escape(name)}</th><td {_LEFT}>{escape(text)}</td></tr>" for name, text in lines.items())
    return f"<table>{''.join(rows)}</table>"


@contextmanager
def shown_in_notebook(verb: str) -> Iterator[None]:
    """In a notebook, show the progress and the log of the block. Anywhere else, do nothing.

    The log is left alone if the user has given it a handler.
    """
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    if not in_notebook or not _showing.acquire(blocking=False):
        yield
        return
    with ExitStack() as stack:
        stack.callback(_showing.release)
        output = stack.enter_context(CellOutput(verb).drawing())
        stack.callback(progress.listener.reset, progress.listener.set(output.progress))
        logger = logging.getLogger("scalegk")
        if not logger.hasHandlers():
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logger.level or logging.INFO)
            logger.addHandler(output)
            stack.callback(logger.removeHandler, output)
        yield


class CellOutput(logging.Handler):
    """A logging handler and a listener to progress, which draws both under a notebook's cell."""

    def __init__(self, verb: str) -> None:
        super().__init__()
        self._verb = verb
        self._started = time.monotonic()
        self._stages: dict[str, tuple[int, int | None]] = {}
        self._has_stages = False
        self._warnings: list[str] = []
        self._notes: list[str] = []
        self._handle: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        """Keep a message for the next drawing."""
        lines = self._warnings if record.levelno >= logging.WARNING else self._notes
        lines.append(redact(record.getMessage()))

    def progress(self, label: str, done: int, total: int | None) -> None:
        """Keep how far a stage is for the next drawing."""
        self._has_stages = True
        if done == total:
            self._stages.pop(label, None)
        else:
            self._stages[label] = done, total

    @contextmanager
    def drawing(self) -> Iterator["CellOutput"]:
        """Redraw from a thread while the block runs, so that the clock goes on during a long step."""
        ended = threading.Event()

        def redraw() -> None:
            while not ended.wait(REDRAW_EVERY):
                self._draw("is running:")

        thread = threading.Thread(target=copy_context().run, args=(redraw,), daemon=True)  # The context has the cell.
        thread.start()
        state = "stopped after"
        try:
            yield self
            state = "took"
        finally:
            ended.set()
            thread.join()
            self._stages.clear()
            self._draw(state)

    def _draw(self, state: str) -> None:
        from IPython.display import display

        seconds = time.monotonic() - self._started
        if not self._warnings and (seconds < SLOW or not self._has_stages):
            return
        heading = f"{self._verb} {state} {seconds:.1f} s"
        warnings = [f"Warning: {text}" for text in _first(self._warnings)]
        notes = "".join(f"<li>{escape(text)}</li>" for text in _first(self._notes))
        parts = [f"<details><summary>{heading}</summary><ul>{notes}</ul></details>" if notes else f"<p>{heading}</p>"]
        parts += [f"<div {_WARNING}>{escape(text)}</div>" for text in warnings]
        parts += [_bar(label, *steps) for label, steps in self._stages.copy().items()]
        content = {"text/html": "".join(parts), "text/plain": "\n".join([heading, *warnings])}
        if self._handle is None:
            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)


def _first(lines: list[str]) -> Iterable[str]:
    """Return as many lines as are shown, and then a count of the rest."""
    rest = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + ([f"… and {rest:,} more."] if rest > 0 else [])


def _bar(label: str, done: int, total: int | None) -> str:
    """Return the bar of a stage, which only moves to and fro if the total is unknown."""
    text = f"{escape(redact(label))}: {done:,}"
    if total is None:
        return f"<div><progress></progress> {text}</div>"
    return f'<div><progress value="{done}" max="{total}"></progress> {text} of {total:,}</div>'
