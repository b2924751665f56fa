"""A plan: how a job will run, and what it will take."""

from dataclasses import dataclass

from scalegk.linalg.column_space import FixedSpace
from scalegk.linalg.contract import Solver
from scalegk.linalg.covariance import Covariance
from scalegk.planning.layout import Layout
from scalegk.planning.solvers.base import AsEffects
from scalegk.planning.solvers.no_solver import solver_kind
from scalegk.planning.timing import Times
from scalegk.runtime.notebook import html_table
from scalegk.runtime.scratch import Scratch

_PLACE_TEXTS = {"memory": "in memory", "disk": "on disk"}


def size_text(size: float) -> str:
    """Return a number of bytes in gigabytes or terabytes."""
    if size >= 1e12:
        return f"{size / 1e12:,.2f} TB"
    return f"{size / 1e9:,.2f} GB"


def time_text(seconds: float) -> str:
    """Return a time in seconds, minutes or hours."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:,.1f} h"


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan(Layout):
    """The choices of the planner, and its projections. Print it to see them.

    Attributes
    ----------
    solver, tile_size, precision, reliability, breeding_reliability
        What will be used.
    genotypes, kernels, factor
        Where each is held: "memory" or "disk", or "none" if there is none. With `matrix_free`, linear kernels have no
        tiles.
    compact
        Whether any tiles of kernels are in fixed point, at four bytes an entry.
    fits_per_pass, batches_per_pass
        How many traits or folds, and how many batches of simulated reliabilities, share each pass over the kernels.
    memory, worker_memory, disk, output, traffic
        Bytes: the peak of this machine's processes together, the peak of one worker, the peak in the work
        directory, a kernel that is written out, and all that moves between processes or through the work directory.
    worker_disk
        The bytes on one worker's own disk.
    tasks, seconds
        Dask tasks in all, and a rough time.
    times
        That time by what the job waits for, without any null models.
    null_models
        For single-snp, the plan of its tests' polygenic models, which the figures above include.
    """

    memory: int
    worker_memory: int
    disk: int
    worker_disk: int
    output: int
    traffic: int
    tasks: int
    seconds: float
    times: Times
    null_models: "Plan | None" = None

    @property
    def matrix_free(self) -> bool:
        """Whether linear kernels have no tiles."""
        return bool(self.untiled)

    @property
    def exact(self) -> bool:
        """Whether the likelihood is evaluated, and with no Monte Carlo error."""
        return solver_kind(self.solver).is_exact(self)

    def make_solver(self, scratch: Scratch, as_effects: AsEffects, covariance: Covariance, fixed: FixedSpace) -> Solver:
        """Return the solver of one model. `scratch` is where a factor goes."""
        return solver_kind(self.solver).make(self, scratch, as_effects, covariance, fixed)

    def limits(self) -> list[tuple[int, float, str]]:
        """Return each resource that has a limit: the bytes that are needed, those that may be used, and its name."""
        capacity = self.capacity
        limits = [(self.memory, float(capacity.memory), f"memory {self._where_text()}")]
        if capacity.process_limit:
            name, room = capacity.process_limit
            largest_process = max(self.worker_memory, self.memory - capacity.local * self.worker_memory)
            limits.append((largest_process, float(room), f"memory in one process under {name}"))
        if capacity.worker_memory:
            limits.append((self.worker_memory, capacity.worker_room, "memory on each worker"))
        if capacity.disk is not None and self.disk:
            limits.append((self.disk, float(capacity.disk), "disk in the work directory"))
        if capacity.worker_disk is not None and self.worker_disk:
            limits.append((self.worker_disk, float(capacity.worker_disk), "disk on each worker"))
        return limits

    @property
    def load(self) -> float:
        """The largest share of any resource that is needed. The plan fits if that is at most 1."""
        return max(needed / max(room, 1) for needed, room, _ in self.limits())

    def lines(self) -> dict[str, str]:
        """Return the lines of the printed plan, by their headings."""
        capacity = self.capacity
        lines = {
            "data": f"{self.samples:,} samples, {self.markers:,} markers",
            "solver": self.solver,
            "tile size": f"{self.tile_size:,} ({len(self.tiling)} a side)",
            "precision": self._precision_text(),
            "layout": self._layout_text(),
            "reliabilities": self.reliability,
            "memory": f"{size_text(self.memory)} of {size_text(capacity.memory)} {self._where_text()}",
            "disk": size_text(self.disk),
            "output": size_text(self.output),
            "traffic": size_text(self.traffic),
            "tasks": f"about {self.tasks:,} on {capacity.threads:,} threads",
            "estimated time": time_text(self.seconds),
        }
        if self.fits_per_pass > 1:
            lines["solver"] += f", {self.fits_per_pass} fits side by side"
        if self.breeding_reliability not in ("none", self.reliability):
            lines["reliabilities"] += ", but estimated for breeding values"
        if capacity.workers:
            lines["memory"] += f", and {size_text(self.worker_memory)} for a worker"
            lines["tasks"] += f" in {capacity.workers} workers"
            lines["time goes to"] = self.times.text()
        if capacity.disk is not None:
            lines["disk"] += f" of {size_text(capacity.disk)}"
        if self.worker_disk:
            lines["disk"] += f", and {size_text(self.worker_disk)} on each worker's own"
        if not self.output:
            del lines["output"]
        return lines

    def _where_text(self) -> str:
        return f"under {self.capacity.limited_by}" if self.capacity.limited_by else "on this machine"

    def _precision_text(self) -> str:
        if self.compact and self.kernels != "none":
            return f"{self.precision}, with kernel tiles in 32-bit fixed point and probes in float32"
        if self.rough and self.untiled:
            return f"{self.precision}, with probes in float32"
        return self.precision

    def _layout_text(self) -> str:
        places = {"genotypes": self.genotypes, "kernel tiles": self.kernels, "factor": self.factor}
        texts = [f"{name} {_PLACE_TEXTS[place]}" for name, place in places.items() if place != "none"]
        if self.holding.own_disk:
            texts[1] = "kernel tiles on the workers' own disks"
        texts += [form.description for form in self.untiled]
        return ", ".join(texts)

    def summary(self) -> str:
        """Return the plan and the seed in one line."""
        return "; ".join(f"{name} {text}" for name, text in self.lines().items()) + f"; seed {self.seed}"

    def _repr_html_(self) -> str:
        return html_table(self.lines())

    def __repr__(self) -> str:
        return "\n".join(f"{name:<16}{text}" for name, text in self.lines().items())
