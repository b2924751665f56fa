"""Groups of named arrays in Zarr, as xarray and sgkit lay them out. Formats 2 and 3 are read, and 2 is written.

What is written does not depend on the installed version of Zarr, and every version reads it.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import xarray as xr

from scalegk.errors import InputError
from scalegk.formats.array_names import with_own_names, with_storable_names
from scalegk.formats.stamps import StampedStore
from scalegk.formats.zarr_arrays import DIMENSIONS, ZarrArray, group_file, read_file
from scalegk.runtime.graph import Graph, dask_array
from scalegk.runtime.places import Place
from scalegk.runtime.store import array_description, plain_texts
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array


def is_group(location: Path | Place) -> bool:
    """Say whether a folder is a Zarr group."""
    return group_file(Place.at(location)) is not None


def omits_zero_chunks(attributes: Mapping[Any, Any]) -> bool:
    """Say whether bio2zarr 0.2 or later wrote the store. It leaves out all-zero chunks, yet sets no fill value."""
    version = re.match(r"bio2zarr-(\d+)\.(\d+)", str(attributes.get("source", "")))
    return version is not None and (int(version[1]), int(version[2])) >= (0, 2)


def open_arrays(place: Place) -> tuple[dict[str, Any], dict[str, ZarrArray]]:
    """Return the attributes and the arrays of a group. No absent chunk is ever read as uninitialised memory."""
    if not is_group(place):
        fault = "is not a Zarr store: it has no .zgroup or zarr.json" if place.exists() else "does not exist"
        raise InputError(f"{place} {fault}.")
    store = StampedStore.of(place)
    try:
        attributes, arrays = _read_format_3(store) if (place / "zarr.json").exists() else _read_format_2(store)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"The metadata of {place} are damaged: {error}") from None
    for name, array in arrays.items():
        if array.fill_value is None and omits_zero_chunks(attributes):
            arrays[name] = replace(array, fill_value="" if array.dtype.kind in "OSU" else 0)
        elif array.fill_value is None:
            require_complete(array, place)
    return attributes, arrays


def _read_format_2(store: StampedStore) -> tuple[dict[str, Any], dict[str, ZarrArray]]:
    """Return the attributes and the arrays of a group that has a ``.zgroup``."""
    if _read_json(store, ".zgroup")["zarr_format"] != 2:
        raise ValueError("its .zgroup is not of format 2")
    arrays = {}
    for name in store.place.names():
        if description := _read_json(store, f"{name}/.zarray"):
            arrays[name] = ZarrArray.of_format_2(store, name, description, _read_json(store, f"{name}/.zattrs"))
    return _read_json(store, ".zattrs"), arrays


def _read_format_3(store: StampedStore) -> tuple[dict[str, Any], dict[str, ZarrArray]]:
    """Return the attributes and the arrays of a group that has a ``zarr.json``."""
    arrays = {}
    for name in store.place.names():
        description = _read_json(store, f"{name}/zarr.json")
        if description.get("node_type") == "array":
            arrays[name] = ZarrArray.of_format_3(store, name, description)
    return dict(_read_json(store, "zarr.json").get("attributes") or {}), arrays


def _read_json(store: StampedStore, key: str) -> dict[str, Any]:
    """Return what a file of metadata holds, which is nothing if it is absent."""
    content = read_file(store, key)
    return {} if content is None else dict(json.loads(content))


def require_complete(array: ZarrArray, path: Place) -> None:
    """Refuse an array of the store at `path` that lacks any of its chunks."""
    files = path.filesystem.find((path / array.name).path)
    present = sum(1 for file in files if re.fullmatch(r"c|(c\.)?[\d.]*\d", file.rpartition("/")[2]))
    if present < array.chunk_count:
        raise InputError(
            f"{path} is incomplete: {array.name} has {present:,} of its {array.chunk_count:,} chunks, and the others "
            "would be misread. Copy or write the store again. With Zarr 3, give to_zarr write_empty_chunks=True."
        )


def dimensions_of(array: ZarrArray) -> list[str]:
    """Return the names of an array's axes, without which it can be no part of a Dataset."""
    if array.dimensions is None:
        raise InputError(f"{array.store.place} is not VCF Zarr: its array {array.name} does not name its dimensions.")
    return array.dimensions


def open_dataset(path: Place, eager: frozenset[str]) -> xr.Dataset:
    """Open the arrays as they are stored, with nothing masked or scaled. All but those in `eager` are lazy."""
    attributes, arrays = open_arrays(path)
    variables = {}
    for name, array in arrays.items():
        array_attributes = dict(array.attrs)
        if name in eager or not array.size or not array.ndim:
            data = array[()]
        else:
            meta = np.empty((0,) * array.ndim, array.dtype)
            data = dask_array().from_array(array, array.chunks, name=False, fancy=False, meta=meta)
        if array_attributes.pop("dtype", None) == "bool":  # xarray stores booleans as bytes, and says so here.
            data = data.astype(bool)
        variables[name] = dimensions_of(array), data, array_attributes
    return with_own_names(xr.Dataset(variables, attrs=attributes))


def write_dataset(
    ds: xr.Dataset, path: Path, chunks: Mapping[str, int], others: Mapping[str, Any] | None = None
) -> None:
    """Write each variable with its own type, in one pass over the lazy ones, and finish the group.

    Every chunk is stored, even one of zeros. `others` has the files of metadata, by their keys, of any further arrays
    whose chunks the caller writes.
    """
    graph = Graph()
    writes = []
    place = Place.at(path)
    place.make_folder()
    metadata = {".zgroup": {"zarr_format": 2}, ".zattrs": ds.attrs, **(others or {})}
    for name, variable in with_storable_names(ds).variables.items():
        array = _NewArray.create(place / str(name), variable, chunks)
        metadata[f"{name}/.zarray"] = array.description
        metadata[f"{name}/.zattrs"] = {**variable.attrs, DIMENSIONS: list(variable.dims)}
        if not variable.size:
            continue
        if variable.chunks is None:
            array.write_all(variable.values)
            continue
        data = variable.data.rechunk(array.chunks)
        graph.tasks.update(data.__dask_graph__())  # not optimised, so that the variables share their reads
        for position in np.ndindex(data.numblocks):
            writes.append(graph.add(array.write_chunk, position, (data.name, *position)))
    graph.compute(writes, "Writing")
    consolidated = {"zarr_consolidated_format": 1, "metadata": metadata}
    for key, value in (metadata | {".zmetadata": consolidated}).items():
        (place / key).write(json.dumps(value, indent=4, sort_keys=True, default=_plain).encode())


def _plain(value: object) -> object:
    """Return an attribute of NumPy's as the list or the number that JSON can hold."""
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"Zarr cannot store an attribute of the type {type(value).__name__}.")
    return value.tolist()


@dataclass(frozen=True)
class _NewArray:
    """An array that is being written, in its `folder`. Texts have the type of objects."""

    folder: Place
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def create(cls, folder: Place, variable: xr.Variable, chunks: Mapping[str, int]) -> "_NewArray":
        """Make the folder of a variable. A dimension that `chunks` does not name is one chunk."""
        folder.make_folder()
        sizes = [min(chunks.get(str(name), size), size) for name, size in variable.sizes.items()]
        dtype = np.dtype(object if variable.dtype.kind in "OUT" else variable.dtype)
        return cls(folder, variable.shape, tuple(max(size, 1) for size in sizes), dtype)

    @property
    def description(self) -> dict[str, Any]:
        """Its ``.zarray``."""
        shuffle = numcodecs.Blosc.BITSHUFFLE if self.dtype.itemsize == 1 else numcodecs.Blosc.SHUFFLE
        compressor = {"id": "blosc", "cname": "zstd", "clevel": 3, "shuffle": shuffle, "blocksize": 0}
        filters = [{"id": "vlen-utf8"}] if self.dtype.hasobject else None
        plain = array_description(list(self.shape), list(self.chunks), self.dtype.str, None, filters)
        return plain | {"compressor": compressor}

    def write_all(self, values: Array) -> None:
        """Write every chunk."""
        spans = [Tiling.regular(size, chunk).slices for size, chunk in zip(self.shape, self.chunks, strict=True)]
        for position in np.ndindex(*map(len, spans)):
            self.write_chunk(position, values[tuple(axis[k] for axis, k in zip(spans, position, strict=True))])

    def write_chunk(self, position: tuple[int, ...], values: Array) -> None:
        """Write a chunk. One at an edge is filled up to the full size."""
        data = np.asarray(values, self.dtype, order="C")
        if data.shape != self.chunks:
            data = np.full(self.chunks, "", object) if self.dtype.hasobject else np.zeros(self.chunks, self.dtype)
            data[tuple(map(slice, np.shape(values)))] = values
        if self.dtype.hasobject:
            data = plain_texts(data)
        description = self.description
        for settings in (*(description["filters"] or ()), description["compressor"]):
            data = numcodecs.get_codec(settings).encode(data)
        (self.folder / (".".join(map(str, position)) or "0")).write(bytes(data))
