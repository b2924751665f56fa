"""The plan of a scan over sets of variants."""

import math
from dataclasses import dataclass, replace

from scalegk.errors import ResourceError
from scalegk.genotypes.source import BLOCK_CALLS
from scalegk.inference.sets.null import BATCH_VALUES
from scalegk.inference.sets.polygenic import DIRECTIONS, PROBES
from scalegk.inference.sets.scan import EXCEEDANCES, SHARED_BATCHES
from scalegk.planning.costs import PROCESS_BYTES
from scalegk.planning.plan import Plan, size_text, time_text
from scalegk.runtime.notebook import html_table
from scalegk.runtime.resources import Capacity

SAMPLED_VARIANTS = 256  # that show whether the samples were typed on several chips
SAMPLES_IN_TILE = 8192
_BLOCK_BYTES = 2**25  # of calls that are read together
_SETS_IN_TASK = 16  # at most
_DOSAGE_COPIES = 10  # of a set's dosages as floats, at the peak


@dataclass(frozen=True, kw_only=True)
class ScanWorkload:
    """The sizes that decide what a scan costs.

    Attributes
    ----------
    samples
        The tested samples and any candidates.
    set_sizes
        The number of variants in each set.
    tests
        The tests of each trait.
    permutations
        The most draws for a set.
    features
        Whether each test of each set returns a number for each sample.
    bytes_per_call, chunk_bytes
        What a call takes once it is read, and what the largest stored chunk takes.
    background_bytes
        The calls of the markers that a polygenic term keeps in hand, or zero if it has none.
    """

    samples: int
    set_sizes: list[int]
    traits: int
    tests: int
    permutations: int
    features: bool
    bytes_per_call: float
    chunk_bytes: int
    background_bytes: float

    def process_bytes(self, threads: int) -> float:
        """Return the peak memory of a process that runs so many tasks at once, with kernels of low rank."""
        batch = 8 * min(BATCH_VALUES, 512 * self.samples)
        dosages = 8 * _DOSAGE_COPIES * self.samples * max(self.set_sizes)
        testing = dosages + 6 * batch + 6 * self.chunk_bytes + 4 * BLOCK_CALLS
        finding_chips = 32 * SAMPLED_VARIANTS * self.samples
        task = max(testing, finding_chips)
        first_batches = 1.5 * SHARED_BATCHES * batch * self.traits
        total = PROCESS_BYTES + first_batches + threads * (task + 4 * _BLOCK_BYTES)
        if self.background_bytes:
            condensed_forms = 8 * (DIRECTIONS + 4 * PROBES) * self.samples * self.traits
            total += self.background_bytes + condensed_forms
        return total

    @property
    def result_bytes(self) -> int:
        """The memory of the sets and of their outcomes, which the user's own process holds."""
        outcome = 1000
        if self.features:
            outcome += 16 * self.samples
        return len(self.set_sizes) * self.traits * self.tests * outcome + 16 * sum(self.set_sizes)

    @property
    def thread_seconds(self) -> float:
        """The time on one thread, with kernels of low rank and no association, so that most sets stop early."""
        draws = EXCEEDANCES * (1 + math.log(max(self.permutations / EXCEEDANCES, 1))) * 1.5
        for_variants = sum(self.set_sizes) * (1e-7 + draws * 3e-10)
        for_sets = len(self.set_sizes) * draws * 2e-8
        return self.traits * self.tests * self.samples * (for_variants + for_sets)


@dataclass(frozen=True, repr=False)
class ScanPlan:
    """How a scan over sets will run, and what it will take. Print it to see it.

    Attributes
    ----------
    samples, sets
        How many there are.
    tests
        The tests of each set, over all traits.
    permutations
        The most draws for a set.
    block_variants, blocks
        Sets are read in blocks of about so many variants, and so many blocks are in hand at once. So memory does not
        grow with the number of sets.
    sets_in_task
        The sets that one task tests.
    memory
        The peak on this machine, in bytes.
    room
        The bytes that a task may take for a kernel that is not of low rank.
    seconds
        The estimated time.
    capacity
        The machines that it is planned for.
    polygenic, null_models
        The plan of any polygenic null models, and their number. Each is fitted before its sets are tested.
    """

    samples: int
    sets: int
    tests: int
    permutations: int
    block_variants: int
    blocks: int
    sets_in_task: int
    memory: int
    room: float
    seconds: float
    capacity: Capacity
    polygenic: Plan | None = None
    null_models: int = 0

    @classmethod
    def of(cls, workload: ScanWorkload, capacity: Capacity) -> "ScanPlan":
        """Plan a scan without its polygenic null models. Raise a ResourceError if it cannot fit."""
        process = workload.process_bytes(capacity.threads_each)
        processes = PROCESS_BYTES + process * capacity.local if capacity.workers else process
        memory = workload.result_bytes + processes
        room = _room_of_task(capacity, memory, process)
        if memory > capacity.memory or room < 0:
            or_features = ", or no features" if workload.features else ""
            raise ResourceError(
                f"A scan of {workload.samples:,} samples, whose largest set has {max(workload.set_sizes):,} variants, "
                f"needs {size_text(process)} in each process and {size_text(memory)} on this machine, where "
                f"{size_text(capacity.memory)} may be used. What would help: more memory, fewer threads, or smaller "
                f"sets{or_features}."
            )
        sets = len(workload.set_sizes)
        return cls(
            samples=workload.samples,
            sets=sets,
            tests=workload.traits * workload.tests,
            permutations=workload.permutations,
            block_variants=max(int(_BLOCK_BYTES / workload.samples / workload.bytes_per_call), 1),
            blocks=2 * capacity.threads,
            sets_in_task=min(max(sets // (8 * capacity.threads), 1), _SETS_IN_TASK),
            memory=int(memory),
            room=room,
            seconds=2 + workload.thread_seconds / capacity.threads,
            capacity=capacity,
        )

    def with_polygenic(self, plan: Plan, null_models: int) -> "ScanPlan":
        """Return the plan with the cost of the null models added."""
        memory = max(self.memory, plan.memory)
        return replace(
            self, polygenic=plan, null_models=null_models, memory=memory, seconds=self.seconds + plan.seconds
        )

    def lines(self) -> dict[str, str]:
        """Return the lines of the printed plan, by their headings."""
        polygenic = "none"
        plan = self.polygenic
        if plan is not None:
            kernel = f"{plan.markers:,} markers" if plan.markers else "the pedigree"
            polygenic = f"from {kernel}; null models: {self.null_models}, by {plan.solver} in {time_text(plan.seconds)}"
        return {
            "data": f"{self.samples:,} samples, {self.sets:,} sets, {self.tests} tests of each",
            "polygenic term": polygenic,
            "permutations": f"up to {self.permutations:,}",
            "memory": f"{size_text(self.memory)} of {size_text(self.capacity.memory)}, with low-rank kernels",
            "tasks": f"about {math.ceil(self.sets / self.sets_in_task):,} on {self.capacity.threads:,} threads",
            "estimated time": f"{time_text(self.seconds)}, with low-rank kernels and no association",
        }

    def _repr_html_(self) -> str:
        return html_table(self.lines())

    def __repr__(self) -> str:
        return "\n".join(f"{name:<16}{text}" for name, text in self.lines().items())


def _room_of_task(capacity: Capacity, memory: float, process: float) -> float:
    """Return each task's share of what is left once this machine holds `memory`, and each worker a `process`."""
    rooms = []
    if capacity.local or not capacity.workers:
        rooms.append((capacity.memory - memory) / capacity.threads_each / max(capacity.local, 1))
    if capacity.worker_memory:
        rooms.append((capacity.worker_room - process) / capacity.threads_each)
    return min(rooms, default=math.inf)
