"""A plan put into effect: where a job's genotypes, kernels and factors are held."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.source import Source
from scalegk.genotypes.variants import Variants
from scalegk.inference.design import Design
from scalegk.inference.mixed import MixedModel
from scalegk.inference.sampling import Simulation
from scalegk.kernels import matrices
from scalegk.kernels.base import Kernel
from scalegk.kernels.fitted import FittedKernels
from scalegk.kernels.linear import Linear
from scalegk.linalg.tiled import KernelMatrix
from scalegk.planning.costs import Job
from scalegk.planning.plan import Plan
from scalegk.planning.planner import Wishes, make_plan
from scalegk.runtime.resources import Capacity, Runtime
from scalegk.runtime.shelf import Shelf
from scalegk.runtime.workspace import Workspace, stores_in
from scalegk.variables import Floats, Indexes, Texts

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Subject:
    """The samples, variants and kernel recipes of a job: all that is known before any call is read."""

    samples: Texts
    variants: Variants
    recipes: Mapping[str, Kernel]

    def outline(self, name: str) -> str:
        """Stores with this digest hold that kernel, unless the calls differ."""
        return matrices.digest(self.samples.tolist(), self.variants.labels.tolist(), self.recipes[name].spec)

    def job(self, source: Source, **work: int | float) -> Job:
        linear = sum(isinstance(recipe, Linear) for recipe in self.recipes.values())
        job = Job(
            len(self.samples),
            len(source.variants),
            source.bytes_per_call,
            len(self.recipes),
            linear,
            source.chunk_bytes,
        )
        return replace(job, **work)  # type: ignore[arg-type]

    def notes(self, fitted: FittedKernels, name: str) -> dict[str, object]:
        """What a store says of itself."""
        kernel, markers = fitted.kernels[name], int(fitted.markers.varies.sum())
        return {"kernel": kernel.spec, "state": kernel.state(), "markers": markers, "outline": self.outline(name)}


def plan_for(subject: Subject, job: Job, wishes: Wishes, runtime: Runtime, capacity: Capacity | None = None) -> Plan:
    """Plan a job, with the tile size of any stored kernel that it may be able to reuse."""
    found = None
    if runtime.work_dir is not None:
        outlines = {subject.outline(name) for name in subject.recipes}
        found = next((s.tile_size for s, notes in stores_in(runtime.folder) if notes.get("outline") in outlines), None)
    wishes = replace(wishes, tile_size=runtime.tile_size, found_tile=found)
    wishes = replace(wishes, work_dir=runtime.work_dir is not None, keep_kernels=runtime.keep_kernels)
    return make_plan(job, capacity or runtime.capacity(), wishes)


@dataclass(frozen=True, eq=False)
class Setting:
    subject: Subject
    plan: Plan
    workspace: Workspace | None

    @classmethod
    @contextmanager
    def opened(cls, subject: Subject, plan: Plan, runtime: Runtime) -> Iterator["Setting"]:
        log.info("Plan: %s.", plan.summary())
        with runtime.workspace("disk" in (plan.genotypes, plan.kernels, plan.factor)) as workspace:
            yield cls(subject, plan, workspace)

    def shelf(self, place: str) -> Shelf:
        return self.workspace.shelf() if self.workspace and place == "disk" else Shelf()

    def kernels(self, fitted: FittedKernels, cohort: Cohort, fingerprint: str) -> dict[str, KernelMatrix]:
        """The kernels among the training samples, held as the plan says."""
        free = [name for name, kernel in fitted.kernels.items() if self.plan.matrix_free and isinstance(kernel, Linear)]
        tiled = fitted.only(name for name in fitted.kernels if name not in free)
        if not tiled.kernels:
            built = []
        elif self.workspace is None or (self.plan.kernels == "memory" and self.workspace.temporary):
            built = matrices.build(tiled, cohort)
        else:
            ids, stores = self.subject.samples, []
            for name in tiled.kernels:
                key = matrices.store_key(fitted, name, fingerprint, ids)
                stores.append(self.workspace.store(key, cohort.tiling, ids.tolist(), self.subject.notes(fitted, name)))
            built = matrices.build_stored(tiled, cohort, stores)
            built = [matrices.loaded(matrix) for matrix in built] if self.plan.kernels == "memory" else built
        found: dict[str, KernelMatrix] = dict(zip(tiled.kernels, built, strict=True))
        found |= matrices.unstored(fitted.only(free), cohort, cohort)
        for matrix in found.values():
            matrix.diagonal  # noqa: B018  (now, and not in each of several fits at once)
        return {name: found[name] for name in fitted.kernels}

    def simulation(self, fitted: FittedKernels, training: Cohort, variances: Floats) -> Simulation | None:
        """What estimates reliabilities, if the plan is to estimate them."""
        plan = self.plan
        return (
            Simulation(fitted, training, variances, plan.seed, plan.batches_per_pass)
            if plan.reliability == "estimated"
            else None
        )

    def model(self, kernels: Mapping[str, KernelMatrix], sample: Indexes, design: Design) -> MixedModel:
        make_solver = partial(self.plan.make_solver, self.shelf(self.plan.factor))
        return MixedModel(kernels, self.subject.samples, sample, design, make_solver)
