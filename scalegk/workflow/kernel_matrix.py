"""Kernels as lazy arrays: of genotypes, or of a file that holds one."""

from operator import call, getitem
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.analysis.analysis import Analysis
from scalegk.analysis.hemizygous import add_lazy_hemizygous
from scalegk.analysis.imputation import add_lazy_imputation
from scalegk.analysis.storage import Storage
from scalegk.analysis.training_set import TrainingSet
from scalegk.formats.kernels.matrices import is_store, open_matrix
from scalegk.formats.tables.frames import Frame, TableLike
from scalegk.genotypes.cohort import Cohort, add_census
from scalegk.genotypes.hemizygous import add_hemizygous_notes
from scalegk.genotypes.imputation import add_imputation
from scalegk.genotypes.markers import Census, MarkerSums
from scalegk.genotypes.source import Source
from scalegk.kernels.base import Kernel
from scalegk.kernels.inputs import TrainingCalls
from scalegk.kernels.pairs import FittedKernels, add_panels
from scalegk.kernels.terms import KernelTerms
from scalegk.matrices.tiles import add_triangle
from scalegk.planning.plan import Plan
from scalegk.runtime.graph import Graph, Handle, dask_array, inline
from scalegk.runtime.places import Place
from scalegk.runtime.resources import Runtime
from scalegk.runtime.scratch import Scratch
from scalegk.runtime.store import TileStore
from scalegk.runtime.tiling import Position, Tiling
from scalegk.workflow.kernel_plan import plan_kernels

_DIMENSIONS = ("samples_0", "samples_1")
_TILE_OF_A_FILE = 1024


def lazy_kernels(ds: xr.Dataset, kernels: dict[str, Kernel], seed: int, runtime: Runtime) -> xr.Dataset:
    """Do what `scalegk.kernel_matrix` describes, with a variable for each kernel."""
    training, plan = plan_kernels(ds, kernels, seed, runtime, written=False)
    graph = Graph()
    if training.terms.immediate:
        cohort, fitted = _add_learning(graph, training, plan)
    else:
        with runtime.activate(), Storage(runtime) as storage:
            cohort, fitted = _add_learnt(graph, Analysis.open(training, plan, storage))
    blocks = add_triangle(graph, fitted, add_panels(graph, fitted, cohort))
    arrays = {}
    for k, (name, kernel) in enumerate(training.terms.kernels.items()):
        tiles = {position: inline(getitem, block, k) for position, block in blocks.items()}
        arrays[name] = _DIMENSIONS, _mirrored(graph, cohort.tiling, tiles), {"kernel": kernel.spec}
    return xr.Dataset(arrays, dict.fromkeys(_DIMENSIONS, training.source.ids))


def _add_learning(graph: Graph, training: TrainingSet, plan: Plan) -> tuple[Cohort, Handle]:
    """Add the tasks that read the genotypes and fit the kernels. Return the cohort and the `FittedKernels`."""
    source = training.source
    cohort = _add_reading(graph, source, plan.tiling)
    census, _ = add_census(graph, cohort.tiles, source.ploidy)
    terms = training.terms.with_own_fills()
    imputed_tally = None
    if terms.imputation:
        cohort, imputed_tally = add_lazy_imputation(graph, cohort, census, terms, source.variants.loci)
    shared_terms = graph.share(terms)
    if terms.has_dominance:
        markers = graph.add(getattr, census, "markers")
        cohort, shared_terms = add_lazy_hemizygous(graph, cohort, shared_terms, markers, source)
    return cohort, graph.add(_fitted, shared_terms, census, imputed_tally, plan.product_type)


def _fitted(terms: KernelTerms, census: Census, imputed_tally: MarkerSums | None, product_type: type) -> FittedKernels:
    calls = TrainingCalls(census, imputed=imputed_tally)
    kernels = terms.map(lambda factor: factor.fit(calls)).kernels
    return FittedKernels(list(kernels.values()), census.markers, product_type)


def _add_learnt(graph: Graph, analysis: Analysis) -> tuple[Cohort, Handle]:
    """Add the tasks that read the genotypes as an analysis did, since its own tiles do not outlive its storage."""
    genotypes = analysis.genotypes
    markers = genotypes.markers
    terms = analysis.terms if genotypes.terms.ruled else genotypes.terms  # Only a rule needs the matrices.
    cohort = _add_reading(graph, analysis.training.source, analysis.plan.tiling)
    if genotypes.cohort.imputed:
        poorly_typed = graph.share(genotypes.cohort.poorly_typed)
        cohort = add_imputation(graph, cohort, poorly_typed, graph.share(markers), graph.share(genotypes.linkage))
    if terms.sex_linked:
        sex_linked = graph.share(terms.sex_linked)
        cohort = add_hemizygous_notes(graph, cohort, sex_linked, graph.share(markers), graph.share(genotypes.sexes))
    if terms.single_step:
        cohort = terms.single_step.imputed(graph, cohort, markers)
    return cohort, graph.share(FittedKernels(list(terms.kernels.values()), markers, analysis.plan.product_type))


def _add_reading(graph: Graph, source: Source, tiling: Tiling) -> Cohort:
    return Cohort(tiling, source.read(graph, tiling), Scratch(), source.ids)


def lazy_kernel_of_file(location: TableLike) -> xr.Dataset:
    """Do what `scalegk.open_kernel` describes."""
    graph = Graph()
    source = Frame(location) if isinstance(location, pd.DataFrame) else str(location)
    if isinstance(source, str) and (is_store(source) or Path(source).is_dir()):
        store, notes = TileStore.open(Place.at(location))
        ids = np.array(store.ids(), object)
        tiling = store.tiling
        tiles = {(i, j): inline(store.read, i, j) for i, j in tiling.lower_triangle}
    else:
        file = open_matrix(source)
        notes = {}
        ids = file.names[0]
        tiling = Tiling.regular(len(ids), _TILE_OF_A_FILE)
        entries = graph.share(file.entries)
        places = [np.arange(rows.start, rows.stop) for rows in tiling.slices]
        tiles = {(i, j): inline(call, entries, places[i][:, None], places[j]) for i, j in tiling.lower_triangle}
    variables = {"kernel": (_DIMENSIONS, _mirrored(graph, tiling, tiles)), "sample_id": ("samples", ids)}
    return xr.Dataset(variables, dict.fromkeys(_DIMENSIONS, ids), notes)


def _mirrored(graph: Graph, tiling: Tiling, lower: dict[Position, Handle]) -> Any:
    """Return the symmetric Dask array whose tiles on and below the diagonal are made by the tasks `lower`."""
    name = f"kernel-{Graph().token}"
    tasks: dict[Any, Any] = {(name, i, j): task for (i, j), task in lower.items()}
    tasks |= {(name, j, i): inline(np.transpose, (name, i, j)) for i, j in lower if i != j}
    return dask_array().Array(graph.tasks | tasks, name, (tiling.sizes, tiling.sizes), meta=np.empty((0, 0)))
