"""Keep what a table takes in memory within the budget of the run."""

from scalegk.errors import ResourceError
from scalegk.runtime.machine import available_to_process
from scalegk.runtime.resources import active_runtime

_PROCESS_BYTES = 250_000_000  # the imports, and the blocks of text that are being read
_LEAST_BYTES = 50_000_000  # so that it is the planner which refuses a budget that no job fits


class Room:
    """The memory that is left for the table `name`. The `remedy` tells how else to make it fit than with more."""

    def __init__(self, name: str, remedy: str) -> None:
        available = available_to_process()
        self._memory = min(active_runtime().budget or available, available)
        self._name = name
        self._remedy = remedy
        self._taken = 0

    def take(self, size: int, what: str) -> None:
        """Count more bytes, or stop if there is no room for them. `what` says what all that are counted so far hold."""
        self._taken += size
        if self._taken > max(self._memory - _PROCESS_BYTES, _LEAST_BYTES):
            raise ResourceError(
                f"{self._name} does not fit in {self._memory / 1e9:,.2f} GB of memory: {what} would take "
                f"{self._taken / 1e9:,.2f} GB, beside {_PROCESS_BYTES / 1e9:,.2f} GB for the program. "
                f"Give more --memory, or {self._remedy}."
            )
