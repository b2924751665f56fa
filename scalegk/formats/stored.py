"""Write and open a fitted or an exported model in Zarr, and open one in NetCDF."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from scalegk.formats import netcdf, zarr_io
from scalegk.formats.zarr_arrays import ZarrArray
from scalegk.runtime.format_versions import FORMAT, check_format
from scalegk.runtime.places import Place
from scalegk.typedefs import Array

_CHUNKS = {"samples": 4096, "records": 4096, "variants": 4096}


def require_whole_model(path: Path) -> tuple[dict[str, Any], dict[str, ZarrArray]]:
    """Return the attributes and arrays of a model. Refuse a store of another kind or version, or with a lost chunk."""
    place = Place.at(path)
    attributes, arrays = zarr_io.open_arrays(place)
    _check_kind(attributes, path)
    for array in arrays.values():
        zarr_io.require_complete(array, place)
    return attributes, arrays


def keep_every_chunk(model: xr.Dataset) -> xr.Dataset:
    """Have ``to_zarr`` write the model's chunks of zeros too. Zarr 3 leaves them out, and they would seem lost."""
    for variable in model.variables.values():
        variable.encoding["write_empty_chunks"] = True
    return model


def _check_kind(attributes: Mapping[Any, Any], path: Path) -> None:
    kind = "export" if attributes.get(FORMAT) == "export" else "model"
    check_format(attributes, kind, str(path))


def write_model(model: xr.Dataset, path: Path) -> None:
    """Do what ``model.to_zarr`` does, without the import of distributed that it would cost a small fit."""
    zarr_io.write_dataset(model, path, _CHUNKS)


def open_model(path: Path) -> xr.Dataset:
    """Open a stored model, once it is known to be whole."""
    if path.is_file():
        model = netcdf.open_result(path)
        _check_kind(model.attrs, path)
        return model
    return xr.open_dataset(path, engine=_ModelBackend)


class _ModelBackend(BackendEntrypoint):
    """Opens a model as ``xarray.open_zarr`` would, but in either of Zarr's formats, whichever Zarr is installed."""

    def open_dataset(self, filename_or_obj: Any, *, drop_variables: object = None) -> xr.Dataset:
        attributes, arrays = require_whole_model(filename_or_obj)
        variables = {}
        for name, array in arrays.items():
            mask = {} if array.masked_value is None else {"_FillValue": array.masked_value}
            values = indexing.LazilyIndexedArray(_LazyArray(array))
            variables[name] = xr.Variable(zarr_io.dimensions_of(array), values, array.attrs | mask)
        return xr.decode_cf(xr.Dataset(variables, attrs=attributes))


class _LazyArray(BackendArray):
    """A stored array of which xarray reads only what is used."""

    def __init__(self, array: ZarrArray) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Array:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.array.__getitem__)
