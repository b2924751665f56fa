"""What `fit` and `cross_validate` share: align, plan, read the genotypes once, and build the kernels."""

import logging
import platform
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np

from scalegk.api.genotypes import read_training
from scalegk.api.records import Table
from scalegk.errors import some
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.source import Source
from scalegk.inference.mixed import MixedModel, Records, has_repeats, require_variation, sharing_records
from scalegk.kernels.base import Kernel
from scalegk.kernels.fitted import FittedKernels, build, fit_kernels
from scalegk.linalg.tiled import TiledMatrix
from scalegk.planning.planner import Job, Plan, plan_fit
from scalegk.runtime.resources import Runtime
from scalegk.variables import PERMANENT, RESIDUAL, VERSION, Flags

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Training:
    source: Source
    plan: Plan
    cohort: Cohort
    has_calls: Flags
    fitted: FittedKernels
    kernels: dict[str, TiledMatrix]
    records: Records
    rows: Flags

    @property
    def components(self) -> list[str]:
        """The variances that any of the traits has."""
        repeats = any(has_repeats(self.records.sample[self.records.used(trait)]) for trait in self.records.traits)
        return [*self.kernels, *([PERMANENT] if repeats else []), RESIDUAL]

    def model(self, used: Flags) -> MixedModel:
        records = self.records
        return MixedModel(
            self.kernels, self.source.samples, records.sample[used], records.design[used], self.plan.make_solver
        )


def job_of(source: Source, kernels: int, records: Records) -> Job:
    groups = sharing_records({trait: records.used(trait) for trait in records.traits})
    return Job(
        len(source.samples),
        len(source.variants),
        source.bytes_per_call,
        kernels,
        records=max(int(used.sum()) for used, _ in groups),
        repeats=any(has_repeats(records.sample[used]) for used, _ in groups),
        sharing=min(len(traits) for _, traits in groups),
        fixed=len(records.design.terms),
    )


def train(
    source: Source, table: Table, kernels: dict[str, Kernel], solver: str, seed: int, runtime: Runtime
) -> Training:
    # Faults in the phenotypes and a job that cannot fit are reported before any genotype is read.
    records, _ = table.records()
    for trait, values in records.traits.items():
        require_variation(values[records.used(trait)], f"The trait {trait!r}")
    plan = plan_fit(job_of(source, len(kernels), records), runtime.capacity(), runtime.tile_size, solver, seed)
    log.info("Plan: %s.", plan)
    cohort, census, has_calls = read_training(source, plan.tiling)
    records, rows = table.records(has_calls)
    for trait in records.traits:
        sample = records.sample[records.used(trait)]
        log.info("Trait %r: %d records of %d samples.", trait, len(sample), len(np.unique(sample)))
        if has_repeats(sample):
            log.warning("%r has repeated records. All are used, with a permanent-environment variance.", trait)
    fitted = fit_kernels(kernels, census)
    log.info(
        "Kernels: %s.",
        some(f"{name} = {kernel.spec}" if name != kernel.spec else name for name, kernel in kernels.items()),
    )
    return Training(
        source, plan, cohort, has_calls, fitted, dict(zip(kernels, build(fitted, cohort), strict=True)), records, rows
    )


def versions() -> dict[str, str]:
    libraries = ("numpy", "scipy", "dask", "xarray", "zarr", "numba")
    return {"scalegk": VERSION, "python": platform.python_version()} | {name: version(name) for name in libraries}


def provenance(training: Training, table: Table) -> dict[str, Any]:
    """How a result was made."""
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions(),
        "covariates": table.covariates,
        "factors": table.factors,
        "seed": training.plan.seed,
        "plan": str(training.plan),
    }
