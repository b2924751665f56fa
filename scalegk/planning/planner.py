"""Choose the tile size and the solver from the size of a job, and refuse one that cannot fit."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scalegk.errors import InputError, ResourceError, some
from scalegk.linalg.contract import Solver
from scalegk.linalg.operators import Covariance
from scalegk.linalg.solvers import CholeskySolver, IterativeSolver, SpectralSolver
from scalegk.linalg.solvers.iterative import PROBES, RANK
from scalegk.runtime.resources import Capacity
from scalegk.runtime.tiling import Tiling

SOLVERS = ("auto", "spectral", "cholesky", "cg")

PROCESS_BYTES = 300_000_000  # a process that has imported scalegk and Numba
_ONE_TILE = 1024  # below this, more tasks would cost more than they gain
_LARGEST_TILE = 4096
_MOST_TILES = 512
_EIGH_IN_FACTORISATIONS = 8  # what an eigendecomposition costs, in REML steps by Cholesky; a fit takes about 7
_ALWAYS_SPECTRAL = 1024  # up to here overheads decide, and the spectral solver has fewer tasks


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


@dataclass(frozen=True)
class Job:
    """What the planner knows. `records` and `sharing` describe the fits.

    `sharing` counts the REML fits that use one set of records; with none, the variances are known.
    """

    samples: int
    markers: int
    bytes_per_call: float
    kernels: int
    records: int = 0
    repeats: bool = False
    sharing: int = 1
    fixed: int = 1
    candidates: int = 0
    candidate_bytes_per_call: float = 0


@dataclass(frozen=True)
class Plan:
    """`candidates` is the tiling of the samples to predict, and `batch` how many of their tiles go at a time."""

    tiling: Tiling
    candidates: Tiling
    batch: int
    solver: str
    memory: int
    capacity: Capacity
    seed: int

    def make_solver(self, covariance: Covariance) -> Solver:
        if self.solver == "spectral":
            # Threads only pay on a large matrix, and a cluster's workers decide their own.
            threaded = self.capacity.processes == 1 and covariance.tiling.length > _ALWAYS_SPECTRAL
            return SpectralSolver(covariance, self.capacity.threads if threaded else 1)
        if self.solver == "cholesky":
            return CholeskySolver(covariance)
        return IterativeSolver.start(covariance, self.seed)

    def __str__(self) -> str:
        return (
            f"solver {self.solver}; {len(self.tiling)} tiles a side of up to {max(self.tiling.sizes):,} samples; "
            f"about {_gigabytes(self.memory)} of {_gigabytes(self.capacity.memory)}; "
            f"{self.capacity.threads} threads in {self.capacity.processes} processes; seed {self.seed}"
        )


def choose_tiling(job: Job, capacity: Capacity, tile_size: int | None) -> Tiling:
    """Enough tiles to keep the threads busy along a factorisation, each small enough for the budget."""
    if tile_size is None:
        spare = max(capacity.memory - capacity.processes * PROCESS_BYTES, 0)
        largest = min(math.sqrt(spare / 4 / _task_bytes(job, capacity, 1)), _LARGEST_TILE)
        wanted = min(max(job.samples / (4 * math.sqrt(capacity.threads)), _ONE_TILE), max(largest, 256))
        tile_size = math.ceil(job.samples / math.ceil(job.samples / wanted) / 32) * 32
    elif job.samples > _MOST_TILES * tile_size:
        raise InputError(
            f"A tile size of {tile_size} cuts {job.samples:,} samples into more than {_MOST_TILES} tiles a side. "
            "Use a larger one."
        )
    return Tiling.regular(job.samples, tile_size)


def _task_bytes(job: Job, capacity: Capacity, tile: int) -> int:
    """What the running tasks hold besides the stored tiles."""
    return capacity.threads * (2 * job.kernels + 5) * 8 * tile**2


def _triangle(rows: int, tile: int) -> int:
    return 4 * rows * (rows + min(tile, rows))


def _base_bytes(job: Job, capacity: Capacity, tile: int) -> int:
    calls = job.markers * (job.samples * job.bytes_per_call + job.candidates * job.candidate_bytes_per_call)
    return int(capacity.processes * PROCESS_BYTES + calls + _task_bytes(job, capacity, tile))


def _solver_bytes(job: Job, solver: str, tile: int) -> int:
    vectors = 8 * job.samples * job.fixed * (job.kernels + 6)
    if solver == "spectral":
        return vectors + 8 * 5 * job.records**2  # the matrix, LAPACK's copy and workspace, the eigenvectors
    if solver == "cholesky":
        return vectors + 2 * _triangle(job.records, tile) + 8 * job.records * tile  # factor, inverse, a panel
    return vectors + 8 * job.samples * (8 * max(RANK, PROBES) + RANK)


def _preferred(job: Job, requested: str) -> Sequence[str]:
    """The solvers to try, best first. Exact answers come before stochastic ones."""
    if requested not in SOLVERS:
        raise InputError(f"Unknown solver {requested!r}. The solvers are {some(SOLVERS)}.")
    single = job.kernels == 1 and not job.repeats
    if requested == "spectral" and not single:
        raise InputError("The spectral solver takes one kernel and one record for each sample. Use cholesky.")
    if requested != "auto":
        return [requested]
    if single and job.sharing and (job.records <= _ALWAYS_SPECTRAL or 7 * job.sharing > _EIGH_IN_FACTORISATIONS):
        return ["spectral", "cholesky", "cg"]
    return ["cholesky", "cg"]


def plan_fit(job: Job, capacity: Capacity, tile_size: int | None, solver: str, seed: int) -> Plan:
    """The first of the preferred solvers that fits the memory beside the kernels."""
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"The seed must be a whole number, zero or more; got {seed!r}.")
    tiling = choose_tiling(job, capacity, tile_size)
    tile = max(tiling.sizes)
    candidates = Tiling.regular(job.candidates, tile_size or max(tile, _ONE_TILE))
    batch = math.ceil(2 * capacity.threads / len(tiling))
    entries = 8 * job.samples * sum(candidates.sizes[:batch]) * 2  # the next batch is built beside the last
    entries += _triangle(job.samples, tile) if job.records else 0
    base = _base_bytes(job, capacity, tile) + job.kernels * entries
    needs = {name: base + _solver_bytes(job, name, tile) for name in _preferred(job, solver)}
    for name, need in needs.items():
        one_worker = _solver_bytes(job, name, tile) < capacity.memory / capacity.processes
        if need <= capacity.memory and (name != "spectral" or one_worker):
            return Plan(tiling, candidates, batch, name, need, capacity, seed)
    other = "" if solver in ("auto", "cg") else ", the cg solver"
    raise _too_large(job, min(needs.values()), capacity, f"fewer kernels{other}")


def plan_stream(job: Job, capacity: Capacity, tile_size: int | None) -> Tiling:
    """The tiling for work that passes over a kernel's tiles without keeping them."""
    tiling = choose_tiling(job, capacity, tile_size)
    need = _base_bytes(job, capacity, max(tiling.sizes))
    if need > capacity.memory:
        raise _too_large(job, need, capacity, "fewer markers")
    return tiling


def require_disk(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise ResourceError(f"The output needs {_gigabytes(size)} of disk, and {_gigabytes(free)} are free.")


def _too_large(job: Job, need: int, capacity: Capacity, remedies: str) -> ResourceError:
    return ResourceError(
        f"{job.samples:,} samples and {job.markers:,} markers need about {_gigabytes(need)} of memory, and "
        f"{_gigabytes(capacity.memory)} may be used. What would help: more memory or workers, fewer samples, "
        f"{remedies}."
    )
