"""The memory that a merge takes, and the tiles and threads with which it fits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scalegk.errors import ResourceError
from scalegk.planning.costs import PROCESS_BYTES
from scalegk.planning.plan import size_text
from scalegk.runtime.resources import Capacity
from scalegk.workflow.merging.batches import Batch

_TILE_CALLS = 2**22
# Upper bounds, in bytes, with all the copies that a step makes.
_BYTES_PER_ALLELE = 12
_BYTES_PER_DOSAGE = 40
_BYTES_PER_MARKER = 400  # of each chip
_BYTES_TO_MATCH = 600  # for each marker of the two largest chips
_BYTES_PER_SAMPLE = 600


class Budget(NamedTuple):
    """The variants and samples of a tile, and the tasks that may run at once without a cluster."""

    tile: tuple[int, int]
    threads: int


def plan_merge(batches: Sequence[Batch], chunk: tuple[int, int], capacity: Capacity) -> Budget:
    """Fit a merge into a store with chunks of this shape to the `capacity`, or refuse it."""
    markers = sorted(map(len, {batch.chip for batch in batches}))
    held = _BYTES_PER_MARKER * sum(markers) + _BYTES_PER_SAMPLE * sum(len(batch.ids) for batch in batches)
    held += PROCESS_BYTES * (1 + capacity.local)
    per_call = _BYTES_PER_ALLELE * batches[0].ploidy
    if any("call_dosage" in batch.calls for batch in batches):
        per_call += _BYTES_PER_DOSAGE
    chunks = [next(iter(batch.calls.values())).chunksize[:2] for batch in batches]
    least_task = per_call * max(map(math.prod, [chunk, *chunks]))

    threads_here = capacity.local * capacity.threads_each if capacity.workers else 1
    needed = held + max(_BYTES_TO_MATCH * sum(markers[-2:]), threads_here * least_task)
    if needed > capacity.memory:
        raise ResourceError(
            f"The merge needs {size_text(needed)} of memory, and has {size_text(capacity.memory)}. Each process takes "
            f"{size_text(PROCESS_BYTES)}, a task {size_text(least_task)}, and the rest is for the labels of samples "
            "and markers. Give a larger --memory."
        )
    room = capacity.memory - held
    threads = min(capacity.threads, room // least_task) if not capacity.workers else threads_here
    task = room / max(threads, 1)
    if capacity.workers:
        on_worker = (capacity.worker_room - PROCESS_BYTES) / capacity.threads_each
        task = min(task, on_worker) if capacity.local else on_worker
        if task < least_task:
            raise ResourceError(
                f"Each thread of a worker needs {size_text(least_task)} for this merge, besides "
                f"{size_text(PROCESS_BYTES)} for the process. Give the workers more memory, or fewer threads."
            )
    columns = max(int(min(task / per_call, _TILE_CALLS)) // math.prod(chunk), 1)
    return Budget((chunk[0], columns * chunk[1]), max(threads, 1))
