"""What `fit` and `cross_validate` share: align, plan, read the genotypes once, and build the kernels."""

import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from importlib.metadata import version
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from scalegk.api.genotypes import read_training, source_of
from scalegk.api.records import Names, Table
from scalegk.api.setting import Setting, Subject, plan_for
from scalegk.errors import some
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.source import Source
from scalegk.inference.mixed import MixedModel, Records, Solved, has_repeats, naming, require_variation, sharing_records
from scalegk.kernels.fitted import FittedKernels, fit_kernels
from scalegk.kernels.matrices import digest, store_key
from scalegk.kernels.spec import KernelsLike, named
from scalegk.linalg.passes import side_by_side
from scalegk.linalg.tiled import KernelMatrix
from scalegk.planning.plan import Plan
from scalegk.planning.planner import Wishes
from scalegk.runtime.journal import Journal
from scalegk.runtime.resources import Capacity, Runtime
from scalegk.variables import PERMANENT, RESIDUAL, VERSION, Flags

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Request:
    """A model to fit. Faults in it show here, before any genotype is read."""

    source: Source
    subject: Subject
    table: Table

    @classmethod
    def of(cls, ds: xr.Dataset, traits: Names, kernels: KernelsLike, covariates: Names, factors: Names) -> "Request":
        recipes, source = named(kernels), source_of(ds)
        table = Table.of(ds, source.samples, traits, covariates, factors)
        return cls(source, Subject(source.samples, source.variants, recipes), table)

    def plan(self, wishes: Wishes, runtime: Runtime, folds: int = 0, capacity: Capacity | None = None) -> Plan:
        """The plan of a fit or, given the number of `folds` in all repeats, of a cross-validation."""
        records, _ = self.table.records()
        for trait, values in records.traits.items():
            require_variation(values[records.used(trait)], f"The trait {trait!r}")
        groups = sharing_records({trait: records.used(trait) for trait in records.traits})
        job = self.subject.job(
            self.source,
            records=max(int(used.sum()) for used, _ in groups),
            repeats=any(has_repeats(records.sample[used]) for used, _ in groups),
            fixed=len(records.design.terms),
            fits=len(records.traits) * max(folds, 1),
            sharing=min(len(traits) for _, traits in groups),
            scored=0 if wishes.reliability == "none" else len(records.traits),
        )
        return plan_for(self.subject, job, wishes, runtime, capacity)

    @contextmanager
    def train(self, plan: Plan, runtime: Runtime) -> Iterator["Training"]:
        with Setting.opened(self.subject, plan, runtime) as setting:
            cohort, census, has_calls = read_training(self.source, plan.tiling, setting.shelf(plan.genotypes))
            records, rows = self.table.records(has_calls)
            for trait in records.traits:
                sample = records.sample[records.used(trait)]
                log.info("Trait %r: %d records of %d samples.", trait, len(sample), len(np.unique(sample)))
                if has_repeats(sample):
                    log.warning("%r has repeated records. All are used, with a permanent-environment variance.", trait)
            fitted = fit_kernels(self.subject.recipes, census)
            fingerprint = cohort.fingerprint(fitted.markers)
            kernels = setting.kernels(fitted, cohort, fingerprint)
            log.info("Kernels are ready: %s.", some(kernels, len(kernels)))
            yield Training(self, setting, cohort, fingerprint, has_calls, fitted, kernels, records, rows)


@dataclass(frozen=True, eq=False)
class Fit:
    """One REML run: a trait on some of the records. `name` is what an error calls it."""

    name: str
    trait: str
    rows: Flags


@dataclass(frozen=True, eq=False)
class Training:
    request: Request
    setting: Setting
    cohort: Cohort
    fingerprint: str
    has_calls: Flags
    fitted: FittedKernels
    kernels: dict[str, KernelMatrix]
    records: Records
    rows: Flags

    @property
    def source(self) -> Source:
        return self.request.source

    @property
    def components(self) -> list[str]:
        """The variances that any of the traits has."""
        repeats = any(has_repeats(self.records.sample[self.records.used(trait)]) for trait in self.records.traits)
        return [*self.kernels, *([PERMANENT] if repeats else []), RESIDUAL]

    def run(
        self, fits: Sequence[Fit], then: Callable[[Fit, MixedModel, Solved], T], centred: bool = False
    ) -> Iterator[T]:
        """Do the `fits`, and yield what `then` makes of each. `centred` prepares for reliabilities.

        Under CG several go side by side, sharing each pass over the kernels. Otherwise they go in turn, and
        neighbours with the same records share a solver.
        """
        records, width = self.records, self.setting.plan.fits_per_pass

        @lru_cache(maxsize=int(width == 1))
        def model_of(key: bytes) -> MixedModel:
            model_of.cache_clear()  # the last model's factor goes before the next is made
            rows = np.frombuffer(key, bool)
            return self.setting.model(self.kernels, records.sample[rows], records.design[rows])

        def run(fit: Fit) -> T:
            with naming(fit.name):
                model, y = model_of(fit.rows.tobytes()), records.traits[fit.trait][fit.rows]
                solved = model.fit(y, self.has_calls if centred else None, self._journal(fit))
                return then(fit, model, solved)

        try:
            yield from side_by_side([partial(run, fit) for fit in fits], width)
        finally:
            model_of.cache_clear()

    def _journal(self, fit: Fit) -> Journal | None:
        workspace, plan, records = self.setting.workspace, self.setting.plan, self.records
        if workspace is None or workspace.temporary:
            return None
        keys = [store_key(self.fitted, name, self.fingerprint, self.source.samples) for name in self.kernels]
        data = records.sample[fit.rows], records.design.matrix[fit.rows], records.traits[fit.trait][fit.rows]
        return workspace.journal(
            self.setting.subject.outline(next(iter(self.kernels))), digest(keys, *data, plan.solver, plan.seed, VERSION)
        )

    def provenance(self) -> dict[str, Any]:
        """How a result was made."""
        return {
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": versions(),
            "covariates": self.request.table.covariates,
            "factors": self.request.table.factors,
            "seed": self.setting.plan.seed,
            "plan": self.setting.plan.summary(),
        }


def versions() -> dict[str, str]:
    libraries = ("numpy", "scipy", "dask", "xarray", "zarr", "numba")
    return {"scalegk": VERSION, "python": platform.python_version()} | {name: version(name) for name in libraries}
