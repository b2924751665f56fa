"""Say how a job would run, without running it."""

import numpy as np
import xarray as xr

from scalegk.api.genotypes import PathLike
from scalegk.api.kernel import plan_kernel
from scalegk.api.predict import Scoring
from scalegk.api.records import Names
from scalegk.api.training import Request
from scalegk.api.validate import Folds
from scalegk.errors import InputError
from scalegk.formats.layout import sample_ids
from scalegk.kernels.spec import KernelLike, KernelsLike
from scalegk.planning.plan import Plan
from scalegk.planning.planner import Wishes
from scalegk.runtime.resources import Capacity, Runtime, as_bytes


def plan(
    ds: xr.Dataset,
    *,
    traits: Names | None = None,
    kernels: KernelsLike = "additive",
    covariates: Names = (),
    factors: Names = (),
    folds: int | None = None,
    fold_column: str | None = None,
    repeats: int = 1,
    model: xr.Dataset | PathLike | None = None,
    training: xr.Dataset | PathLike | None = None,
    min_overlap: float = 0.9,
    kernel: KernelLike | None = None,
    solver: str = "auto",
    reliability: str = "auto",
    seed: int = 0,
    runtime: Runtime | None = None,
    workers: int | None = None,
    worker_memory: int | str = "16GB",
    worker_threads: int = 4,
) -> Plan:
    """The solver, tile size, memory, disk, tasks and time of a job. No call is read.

    The job is `fit` with these arguments; `cross_validate`, given `folds` or `fold_column`; `predict`, given
    `model`; or `write_kernel`, given `kernel`. Without `traits`, every sample is taken to have one record.

    Parameters
    ----------
    workers, worker_memory, worker_threads
        Plan for a cluster of so many workers on other machines, in place of what is there now.

    Raises
    ------
    ResourceError
        If the job cannot fit, with what would help.
    """
    runtime = runtime or Runtime()
    with runtime.activate():
        capacity = runtime.capacity()
        if workers is not None:
            if min(workers, worker_threads) < 1:
                raise InputError("A cluster has at least one worker with one thread.")
            disk = capacity.disk if runtime.work_dir else None
            capacity = Capacity(capacity.memory, workers * worker_threads, workers, 0, as_bytes(worker_memory), disk)
        if kernel is not None:
            return plan_kernel(ds, [kernel], runtime, capacity)[2]
        if model is not None:
            return Scoring.of(ds, model, training, min_overlap).plan(
                Wishes(solver, reliability, seed=seed), runtime, capacity
            )
        if traits is None:
            traits, ds = "trait", ds.assign(trait=("samples", np.arange(len(sample_ids(ds)), dtype=float)))
        request = Request.of(ds, traits, kernels, covariates, factors)
        if folds is None and fold_column is None:
            return request.plan(Wishes(solver, reliability, seed=seed), runtime, capacity=capacity)
        count = Folds.of(request, folds, fold_column, repeats, seed).count
        return request.plan(Wishes(solver, seed=seed), runtime, count, capacity)
