"""Kernels as matrices: a lazy array, or a file."""

from collections.abc import Callable
from operator import getitem
from pathlib import Path
from typing import Any, overload

import dask.array as da
import numpy as np
import xarray as xr

from scalegk.api.genotypes import PathLike, location_of, read_training, source_of
from scalegk.errors import InputError
from scalegk.formats import grm, layout
from scalegk.formats.staging import staged
from scalegk.formats.stored import KernelWriter
from scalegk.genotypes.cohort import add_census
from scalegk.genotypes.source import Source
from scalegk.kernels.fitted import add_panels, add_triangle, fit_kernels
from scalegk.kernels.spec import KernelLike, KernelsLike, named
from scalegk.planning.planner import Job, plan_stream, require_disk
from scalegk.runtime.graph import Graph
from scalegk.runtime.resources import Runtime
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Floats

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
    recipes = named([kernel or "additive"] if kernels is None else kernels)
    source = source_of(ds)
    tiling = _tiling(source, len(recipes), runtime or Runtime())
    graph = Graph()
    calls = source.read(graph, tiling)
    fitted = graph.add(fit_kernels, recipes, add_census(graph, calls, source.ploidy)[0])
    blocks = add_triangle(graph, fitted, add_panels(graph, fitted, calls))
    arrays = {}
    for k, (name, recipe) in enumerate(recipes.items()):
        key = f"kernel-{k}-{graph.token}"
        tasks: dict[Any, Any] = {(key, i, j): (getitem, block, k) for (i, j), block in blocks.items()}
        tasks |= {(key, j, i): (np.transpose, (key, i, j)) for i, j in blocks if i != j}
        array = da.Array(graph.tasks | tasks, key, (tiling.sizes,) * 2, meta=np.empty((0, 0)))
        arrays[name] = _DIMENSIONS, array, {"kernel": recipe.spec}
    result = xr.Dataset(arrays, dict.fromkeys(_DIMENSIONS, source.samples))
    return result[next(iter(recipes))] if kernels is None else result


def write_kernel(
    ds: xr.Dataset,
    path: PathLike,
    *,
    kernel: KernelLike = "additive",
    overwrite: bool = False,
    runtime: Runtime | None = None,
) -> None:
    """Write a kernel as Zarr (``.zarr``, float64) or as GCTA's ``.grm.bin`` (float32). No tile is kept."""
    path, runtime = Path(path).expanduser(), runtime or Runtime()
    as_grm = path.name.endswith(grm.ENDING)
    if not as_grm and path.suffix != ".zarr":
        raise InputError(f"Cannot write a kernel as {path.name}: its ending must be .zarr or {grm.ENDING}.")
    recipes, source = named([kernel]), source_of(ds)
    names = [file.name for file in grm.companions(path)] if as_grm else [path.name]
    inputs = [Path(place)] if (place := location_of(ds)) else []
    with runtime.activate(), staged(path.parent, names, overwrite, inputs) as folder:
        tiling, ids = _tiling(source, 1, runtime), source.samples
        require_disk(folder, (4 if as_grm else 8) * len(ids) ** 2)
        if as_grm:
            pair = (layout.texts(ds.get(f"sample_{part}_id", ids)) for part in ("family", "member"))
            writer: grm.GrmWriter | KernelWriter = grm.GrmWriter(folder / path.name, tiling, *pair)
        else:
            writer = KernelWriter(folder / path.name, tiling)
        cohort, census, _ = read_training(source, tiling)
        fitted = fit_kernels(recipes, census)
        graph = Graph()
        shared = graph.share(fitted)
        blocks = add_triangle(graph, shared, add_panels(graph, shared, cohort.tiles))
        # The tile's own task writes it, so that finished tiles never queue up in memory.
        writes = [graph.add(_write, writer.write, i, j, graph.tasks[block]) for (i, j), block in blocks.items()]
        graph.compute(writes, "Building the kernel")
        (recipe,) = fitted.kernels.values()
        markers = int(census.markers.varies.sum())
        if isinstance(writer, KernelWriter):
            writer.finish(ids, {"kernel": recipe.spec, "state": recipe.state(), "markers": markers})
        else:
            writer.finish(markers)


def _write(write: Callable[[int, int, Floats], None], i: int, j: int, block: list[Floats]) -> None:
    write(i, j, block[0])


def _tiling(source: Source, kernels: int, runtime: Runtime) -> Tiling:
    job = Job(len(source.samples), len(source.variants), source.bytes_per_call, kernels)
    return plan_stream(job, runtime.capacity(), runtime.tile_size)
