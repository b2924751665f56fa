"""Kernels as matrices: a lazy array, or a file."""

from dataclasses import replace
from operator import getitem
from pathlib import Path
from typing import Any, overload

import dask.array as da
import numpy as np
import xarray as xr

from scalegk.api.genotypes import PathLike, location_of, read_training, source_of
from scalegk.api.setting import Setting, Subject, plan_for
from scalegk.errors import InputError, ResourceError
from scalegk.formats import grm, layout
from scalegk.formats.staging import staged
from scalegk.genotypes.cohort import Cohort, add_census
from scalegk.genotypes.source import Source
from scalegk.kernels.fitted import FittedKernels, add_panels, fit_kernels
from scalegk.kernels.matrices import add_triangle, block_of, store_key
from scalegk.kernels.spec import KernelLike, KernelsLike, named
from scalegk.planning.plan import Plan, size_text
from scalegk.planning.planner import Wishes
from scalegk.runtime import preflight
from scalegk.runtime.graph import Graph, inline
from scalegk.runtime.places import Place, is_url
from scalegk.runtime.resources import Capacity, Runtime, free_disk
from scalegk.runtime.store import TileStore
from scalegk.runtime.tiling import Tiling

_DIMENSIONS = ("samples_0", "samples_1")


@overload
def kernel_matrix(ds: xr.Dataset, *, kernel: KernelLike = ..., runtime: Runtime | None = ...) -> xr.DataArray: ...
@overload
def kernel_matrix(ds: xr.Dataset, *, kernels: KernelsLike, runtime: Runtime | None = ...) -> xr.Dataset: ...
def kernel_matrix(
    ds: xr.Dataset,
    *,
    kernel: KernelLike | None = None,
    kernels: KernelsLike | None = None,
    runtime: Runtime | None = None,
) -> xr.DataArray | xr.Dataset:
    """A kernel between all samples, as a lazy, Dask-backed array over ``samples_0`` × ``samples_1``.

    Nothing is read until it is computed, and then only one triangle of tiles is built. `kernel` is additive
    by default. With `kernels` instead, the result is a Dataset with a variable for each, and they share one
    pass over the genotypes when they are computed together.
    """
    if kernel is not None and kernels is not None:
        raise InputError("Give either kernel, for one matrix, or kernels, for a Dataset of several.")
    source, subject, plan = plan_kernel(
        ds, [kernel or "additive"] if kernels is None else kernels, runtime or Runtime()
    )
    graph = Graph()
    calls = source.read(graph, plan.tiling)
    fitted = graph.add(fit_kernels, subject.recipes, add_census(graph, calls, source.ploidy)[0])
    blocks = add_triangle(graph, fitted, add_panels(graph, fitted, calls))
    arrays = {}
    for k, (name, recipe) in enumerate(subject.recipes.items()):
        array = _mirrored(graph, plan.tiling, {at: inline(getitem, block, k) for at, block in blocks.items()})
        arrays[name] = _DIMENSIONS, array, {"kernel": recipe.spec}
    result = xr.Dataset(arrays, dict.fromkeys(_DIMENSIONS, source.samples))
    return result[next(iter(arrays))] if kernels is None else result


def _mirrored(graph: Graph, tiling: Tiling, lower: dict[tuple[int, int], Any]) -> da.Array:
    """The symmetric array whose tiles on and below the diagonal are made by the tasks `lower`."""
    name = f"kernel-{Graph().token}"
    tasks: dict[Any, Any] = {(name, i, j): task for (i, j), task in lower.items()}
    tasks |= {(name, j, i): inline(np.transpose, (name, i, j)) for i, j in lower if i != j}
    return da.Array(graph.tasks | tasks, name, (tiling.sizes,) * 2, meta=np.empty((0, 0)))


def plan_kernel(
    ds: xr.Dataset, kernels: KernelsLike, runtime: Runtime, capacity: Capacity | None = None
) -> tuple[Source, Subject, Plan]:
    recipes, source = named(kernels), source_of(ds)
    subject = Subject(source.samples, source.variants, recipes)
    return source, subject, plan_for(subject, subject.job(source), Wishes(), runtime, capacity)


def open_kernel(location: PathLike) -> xr.Dataset:
    """Open a tile store, on a path or URL, as a lazy Dataset with the whole symmetric ``kernel``.

    Each tile is checked against its checksum as it is read: one that is missing or damaged is an error.
    """
    store, notes = TileStore.open(Place.at(location))
    ids = np.array(store.ids(), object)
    array = _mirrored(Graph(), store.tiling, {at: inline(store.read, *at) for at in store.tiling.lower_triangle})
    return xr.Dataset(
        {"kernel": (_DIMENSIONS, array), "sample_id": ("samples", ids)}, dict.fromkeys(_DIMENSIONS, ids), notes
    )


def write_kernel(
    ds: xr.Dataset,
    path: PathLike,
    *,
    kernel: KernelLike = "additive",
    overwrite: bool = False,
    runtime: Runtime | None = None,
) -> None:
    """Write a kernel as a tile store (``.zarr``, float64) or as GCTA's ``.grm.bin`` (float32).

    No tile is held once it is written. A fit whose work directory holds the store reuses it. With a work
    directory here, a run that was stopped resumes.
    """
    if is_url(path):
        raise InputError("A kernel is written to a path. To keep one behind a URL, use --work-dir and --keep-kernels.")
    path, runtime = Path(path).expanduser(), runtime or Runtime()
    as_grm = path.name.endswith(grm.ENDING)
    if not as_grm and path.suffix != ".zarr":
        raise InputError(f"Cannot write a kernel as {path.name}: its ending must be .zarr or {grm.ENDING}.")
    names = [file.name for file in grm.companions(path)] if as_grm else [path.name]
    inputs = [Path(place)] if (place := location_of(ds)) else []
    with runtime.activate(), staged(path.parent, names, overwrite, inputs) as folder:
        runtime = replace(runtime, temporary_dir=runtime.temporary_dir or folder)
        source, subject, plan = plan_kernel(ds, [kernel], runtime)
        if plan.output > (free := free_disk(Place.at(folder)) or 0):
            raise ResourceError(
                f"The kernel needs {size_text(plan.output)} of disk, and {path.parent} has {size_text(free)}. "
                "Write it to a larger disk. A fit with a linear kernel needs no stored kernel."
            )
        preflight.check_folder(Place.at(folder), f"the folder {path.parent}")
        with Setting.opened(subject, plan, runtime) as setting:
            cohort, census, _ = read_training(source, plan.tiling, setting.shelf(plan.genotypes))
            fitted, (name,) = fit_kernels(subject.recipes, census), subject.recipes
            fingerprint = cohort.fingerprint(fitted.markers)
            if as_grm:
                pair = (layout.texts(ds.get(f"sample_{part}_id", source.samples)) for part in ("family", "member"))
                writer: grm.GrmWriter | TileStore = grm.GrmWriter(folder / path.name, plan.tiling, *pair)
                grm.write_counts(folder / path.name, plan.samples, int(fitted.markers.varies.sum()))
            else:
                key, notes = store_key(fitted, name, fingerprint, source.samples), subject.notes(fitted, name)
                writer = TileStore.create(
                    Place.at(folder / path.name), key, plan.tiling, source.samples.tolist(), notes
                )
            _write_tiles(writer, setting, fitted, cohort, fingerprint)


def _write_tiles(
    writer: grm.GrmWriter | TileStore, setting: Setting, fitted: FittedKernels, cohort: Cohort, fingerprint: str
) -> None:
    graph, positions = Graph(), cohort.tiling.lower_triangle
    if setting.workspace is None or setting.workspace.temporary:
        shared = graph.share(fitted)
        panels = add_panels(graph, shared, cohort.tiles)
        tiles = [inline(getitem, block_of(shared, panels, *at), 0) for at in positions]
    else:  # by way of the work directory, where finished tiles outlive a kill
        (matrix,) = setting.kernels(fitted, cohort, fingerprint).values()
        tiles = [inline(np.asarray, matrix.tile(*at)) for at in positions]
    # The tile's own task writes it, so that finished tiles never queue up in memory.
    graph.compute(
        [graph.add(writer.write, *at, tile) for at, tile in zip(positions, tiles, strict=True)], "Writing the kernel"
    )
