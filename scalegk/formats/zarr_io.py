"""Every call to Zarr: groups of named arrays, as xarray and sgkit lay them out, in Zarr format 2."""

import json
import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import dask.array as da
import numcodecs
import numpy as np
import xarray as xr
import zarr

from scalegk.errors import InputError
from scalegk.runtime.graph import Graph
from scalegk.variables import Array

_DIMENSIONS = "_ARRAY_DIMENSIONS"


def is_group(path: Path) -> bool:
    return (path / ".zgroup").is_file()


def omits_zero_chunks(attributes: Mapping[Any, Any]) -> bool:
    """Whether bio2zarr 0.2 or later wrote the store. It leaves out all-zero chunks, yet sets no fill value."""
    version = re.match(r"bio2zarr-(\d+)\.(\d+)", str(attributes.get("source", "")))
    return version is not None and (int(version[1]), int(version[2])) >= (0, 2)


def open_arrays(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The attributes and arrays of a group. No absent chunk is ever read as uninitialised memory."""
    if (path / "zarr.json").exists():
        raise InputError(f"{path} is in Zarr format 3, which sgkit cannot read yet. Write it in Zarr format 2.")
    if not is_group(path):
        raise InputError(
            f"{path} is not a Zarr store: it has no .zgroup file." if path.exists() else f"{path} does not exist."
        )
    try:
        group = zarr.open_group(str(path.resolve()), mode="r")
        attributes, arrays = dict(group.attrs), dict(group.arrays())
    except (ValueError, KeyError) as error:
        raise InputError(f"The metadata of {path} are damaged: {error}") from None
    for name, array in arrays.items():
        if array.fill_value is None and omits_zero_chunks(attributes):
            arrays[name] = _zero_filled(array)
        elif array.fill_value is None:
            require_complete(array, path)
    return attributes, arrays


def _zero_filled(array: Any) -> Any:
    metadata = {key: array.store[key] for key in (f"{array.path}/.zarray", f"{array.path}/.zattrs")}
    fill = "" if array.dtype.kind in "OSU" else 0
    metadata[f"{array.path}/.zarray"] = json.dumps(
        json.loads(metadata[f"{array.path}/.zarray"]) | {"fill_value": fill}
    ).encode()
    return zarr.Array(zarr.KVStore(metadata), path=array.path, read_only=True, chunk_store=array.store)


def require_complete(array: Any, path: Path) -> None:
    folder = path / array.path
    present = sum(1 for file in folder.rglob("*") if re.fullmatch(r"[\d.]*\d", file.name) and file.is_file())
    if array.size and present < array.nchunks:
        raise InputError(
            f"{path} is incomplete: {array.path} has {present:,} of its {array.nchunks:,} chunks, and the others "
            "would be misread. Copy or write the store again."
        )


class _Chunks:
    """A stored array whose damaged chunks give an error that names it."""

    def __init__(self, array: Any, path: Path) -> None:
        self.array, self.path = array, path
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, selection: Any) -> Array:
        try:
            return self.array[selection]
        except (RuntimeError, ValueError, OSError) as error:
            raise InputError(f"A chunk of {self.array.path} in {self.path} is damaged: {error}") from None


def open_dataset(path: Path, eager: frozenset[str]) -> xr.Dataset:
    """The arrays as they are stored, with nothing masked or scaled. All but those in `eager` are lazy."""
    attributes, arrays = open_arrays(path)
    variables = {}
    for name, array in arrays.items():
        notes, chunks = dict(array.attrs), _Chunks(array, path)
        if _DIMENSIONS not in notes:
            raise InputError(f"{path} is not VCF Zarr: its array {name} does not name its dimensions.")
        if name in eager or not array.size or not array.ndim:
            data = chunks[...]
        else:
            data = da.from_array(chunks, array.chunks, name=False, meta=np.empty((0,) * array.ndim, array.dtype))
        # xarray stores booleans as bytes, and says so here.
        variables[name] = (
            notes.pop(_DIMENSIONS),
            data.astype(bool) if notes.pop("dtype", None) == "bool" else data,
            notes,
        )
    return xr.Dataset(variables, attrs=attributes)


def create_array(
    path: Path, name: str, dimensions: tuple[Hashable, ...], notes: Mapping[Hashable, Any], **options: Any
) -> Any:
    """Add an empty array to the group at `path`. Every chunk that is written is stored, even one of zeros."""
    array = zarr.open_group(str(path.resolve()), mode="a").create(name, write_empty_chunks=True, **options)
    array.attrs.put({**notes, _DIMENSIONS: list(dimensions)})
    return array


def write_dataset(ds: xr.Dataset, path: Path, chunks: Mapping[Hashable, int]) -> None:
    """Write each variable with its own type, in one pass over the lazy ones, and finish the group."""
    graph, writes = Graph(), []
    for name, variable in ds.variables.items():
        text = variable.dtype.kind in "OU"
        shuffle = numcodecs.Blosc.BITSHUFFLE if variable.dtype.itemsize == 1 else numcodecs.Blosc.SHUFFLE
        array = create_array(
            path, str(name), variable.dims, variable.attrs, shape=variable.shape, dtype=str if text else variable.dtype,
            chunks=tuple(max(min(chunks.get(d, n), n), 1) for d, n in variable.sizes.items()), fill_value=None,
            compressor=numcodecs.Blosc("zstd", 3, shuffle),
        )  # fmt: skip
        if variable.chunks is None:
            array[...] = variable.values
            continue
        data = variable.data.rechunk(array.chunks)
        graph.tasks.update(data.__dask_graph__())  # not optimised, so that the variables share their reads
        writes += [graph.add(write_chunk, array, at, (data.name, *at)) for at in np.ndindex(data.numblocks)]
    graph.compute(writes, "Writing")
    zarr.open_group(str(path.resolve()), mode="a").attrs.put(ds.attrs)
    zarr.consolidate_metadata(str(path.resolve()))


def write_chunk(array: Any, position: tuple[int, ...], values: Array) -> None:
    array.blocks[position] = values
