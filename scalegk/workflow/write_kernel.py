"""Write a kernel to a file, tile by tile."""

from dataclasses import replace
from operator import getitem
from pathlib import Path

import numpy as np
import xarray as xr

from scalegk.analysis.analysis import Analysis
from scalegk.analysis.storage import Storage
from scalegk.dataset.genotypes import files_of
from scalegk.errors import InputError, ResourceError
from scalegk.formats import families
from scalegk.formats.kernels import grm
from scalegk.formats.staging import staged
from scalegk.kernels.base import Kernel
from scalegk.kernels.pairs import FittedKernels, add_panels
from scalegk.matrices.tiles import block_of
from scalegk.planning.plan import size_text
from scalegk.runtime import preflight
from scalegk.runtime.graph import Graph, inline
from scalegk.runtime.places import Place, is_url
from scalegk.runtime.resources import Runtime, free_disk
from scalegk.runtime.store import TileStore
from scalegk.typedefs import PathLike
from scalegk.workflow.kernel_plan import plan_kernels


def write_kernel_file(
    ds: xr.Dataset, path: PathLike, kernels: dict[str, Kernel], seed: int, overwrite: bool, runtime: Runtime
) -> None:
    """Do what `scalegk.write_kernel` describes, for the one kernel of `kernels`."""
    if is_url(path):
        raise InputError("A kernel is written to a path. To keep one behind a URL, use --work-dir and --keep-kernels.")
    path = Path(path).expanduser()
    as_grm = path.name.endswith(grm.ENDING)
    if not as_grm and path.suffix != ".zarr":
        raise InputError(f"Cannot write a kernel as {path.name}: its ending must be .zarr or {grm.ENDING}.")
    names = [file.name for file in grm.companions(path)] if as_grm else [path.name]
    (kernel,) = kernels.values()
    kernel_files = [getattr(factor, "file", "") for factor in kernel.factors]
    inputs = files_of(ds) + [Path(file) for file in kernel_files if file and isinstance(file, str)]
    with runtime.activate(), staged(path.parent, names, overwrite, inputs) as folder:
        runtime = replace(runtime, temporary_dir=runtime.temporary_dir or folder)
        training, plan = plan_kernels(ds, kernels, seed, runtime, written=True)
        free = free_disk(Place.at(folder)) or 0
        if plan.output > free:
            raise ResourceError(
                f"The kernel needs {size_text(plan.output)} of disk, and {path.parent} has {size_text(free)}. "
                "Write it to a larger disk. A fit with a linear kernel needs no stored kernel."
            )
        preflight.check_folder(Place.at(folder), f"the folder {path.parent}")
        with Storage(runtime) as storage:
            analysis = Analysis.open(training, plan, storage)
            writer = _start_grm(analysis, folder / path.name) if as_grm else _start_store(analysis, folder / path.name)
            _write_tiles(analysis, writer)


def _start_grm(analysis: Analysis, path: Path) -> grm.GrmWriter:
    """Write GCTA's file of ids, and return the writer of the other two files."""
    genotypes = analysis.genotypes
    relatives = analysis.training.source.relatives
    identities = families.identities(analysis.training.ds)
    family_ids = np.append(identities.families, relatives)
    member_ids = np.append(identities.members, relatives)
    counts = [len(factor.view.places(genotypes.markers)) for factor in genotypes.terms.genomic]
    return grm.GrmWriter(path, analysis.plan.tiling, family_ids, member_ids, markers=max(counts, default=1))


def _start_store(analysis: Analysis, path: Path) -> TileStore:
    """Make an empty tile store, with the key by which a fit recognises its kernel."""
    ((name, kernel),) = analysis.genotypes.terms.kernels.items()
    key = analysis.genotypes.store_key(kernel, analysis.plan)
    ids = analysis.training.source.ids.tolist()
    return TileStore.create(Place.at(path), key, analysis.plan.tiling, ids, analysis.training.store_notes(name, kernel))


def _write_tiles(analysis: Analysis, writer: grm.GrmWriter | TileStore) -> None:
    genotypes = analysis.genotypes
    graph = Graph()
    positions = genotypes.cohort.tiling.lower_triangle
    if genotypes.terms.ruled or analysis.storage.lasting:
        # It goes by way of the distances that a rule needs, or of the work directory, where tiles outlive a kill.
        (matrix,) = analysis.matrices.built.values()
        tiles = [inline(np.asarray, matrix.tile(i, j)) for i, j in positions]
    else:
        kernels = list(genotypes.terms.kernels.values())
        fitted = graph.share(FittedKernels(kernels, genotypes.markers, analysis.plan.product_type))
        panels = add_panels(graph, fitted, genotypes.cohort)
        tiles = [inline(getitem, block_of(fitted, panels, i, j), 0) for i, j in positions]
    # The tile's own task writes it, so that finished tiles never queue up in memory.
    writes = [graph.add(writer.write, i, j, tile) for (i, j), tile in zip(positions, tiles, strict=True)]
    parts = graph.compute(writes, "Writing the kernel")
    if isinstance(writer, grm.GrmWriter):
        writer.finish(dict(zip(positions, parts, strict=True)))
