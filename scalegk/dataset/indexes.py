"""A user's Dataset, however xarray has indexed it, in the layout that all verbs read."""

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.errors import InputError, quoted
from scalegk.formats import netcdf
from scalegk.formats.attributes import RECORD_ID
from scalegk.formats.layout import texts
from scalegk.runtime.format_versions import FORMAT

ID_VARIABLES = {"samples": "sample_id", "variants": "variant_id", "records": RECORD_ID}

INDEX_OF = "scalegk_index_of"
"""An attribute of each index that scalegk has made: the variable whose ids it repeats."""


def in_layout(ds: xr.Dataset) -> xr.Dataset:
    """Return `ds` with each id as a variable along its own dimension. Refuse an index that contradicts the ids.

    ``set_index`` removes the variable, ``swap_dims`` renames the dimension, and ``sel`` of one sample removes that.
    A result that xarray has read from NetCDF is decoded.
    """
    ds = netcdf.decoded(ds)
    if FORMAT in ds.attrs:
        return ds
    for dimension, name in ID_VARIABLES.items():
        if name in ds.dims and dimension not in ds.dims:
            ids = ds[name].values
            ds = ds.drop_vars(dimension, errors="ignore").rename({name: dimension})
            ds = ds.assign({name: (dimension, ids)})
        if dimension == "samples" and dimension not in ds.dims:
            ds = _with_one_sample(ds)
        index = own_index(ds, dimension)
        if name in ds.variables:
            _require_one_dimension(ds[name], dimension)
            if index is not None and dimension != "variants":  # A result's may be loci.
                _require_agreement(ds, dimension, name)
        elif index is not None and not (dimension == "variants" and _counts_places(index)):
            ds = ds.assign({name: (dimension, index.to_numpy())})
    # A later table may lengthen the records, and their ids repeat, so only results are indexed by them.
    return ds.drop_vars("records") if _is_ours(ds, "records") and "sample_id" in ds else ds


def own_index(ds: xr.Dataset, dimension: str) -> pd.Index | None:
    """Return the index of a dimension, if it has one with a single level."""
    index = ds.get_index(dimension) if dimension in ds.xindexes else None
    return None if isinstance(index, pd.MultiIndex) else index


def sample_labels(ds: xr.Dataset) -> pd.Index | None:
    """Return the user's own labels of the samples, if there are any: an index, or ids that are numbers."""
    if "samples" in ds.xindexes:
        return own_index(ds, "samples")
    return pd.Index(ds["sample_id"].values) if "sample_id" in ds and ds["sample_id"].dtype.kind in "iuf" else None


def without_multi_indexes(ds: xr.Dataset) -> xr.Dataset:
    """Return `ds` with the levels of any index as plain variables, since no file holds such an index."""
    nested = [name for name in ds.dims if name in ds.xindexes and own_index(ds, str(name)) is None]
    return ds.reset_index(nested) if nested else ds


def _is_ours(ds: xr.Dataset, dimension: str) -> bool:
    return dimension in ds.variables and INDEX_OF in ds[dimension].attrs


def _counts_places(index: pd.Index) -> bool:
    """Say whether an index has numbers, which two files would give to different variants."""
    return bool(pd.api.types.is_numeric_dtype(index))


def _with_one_sample(ds: xr.Dataset) -> xr.Dataset:
    """Give the dimension back to the calls and the columns of a single sample, if that is what `ds` holds."""
    labels = [name for name in ("sample_id", "samples") if name in ds.variables and not ds[name].dims]
    if not labels:
        return ds
    ds = ds.reset_coords(labels[0]) if labels[0] == "sample_id" and labels[0] in ds.coords else ds
    columns = {
        name: variable.variable.set_dims({"samples": 1, **variable.variable.sizes})
        for name, variable in ds.items()
        if not variable.dims or str(name).startswith(("call_", "sample_pca_projection"))
    }
    index = {"samples": ds["samples"].values[None]} if "samples" in labels else {}
    return ds.drop_vars([*columns, *index]).assign(columns).assign_coords(index)


def _require_one_dimension(ids: xr.DataArray, dimension: str) -> None:
    if ids.ndim > 1:
        raise InputError(
            f"{ids.name} must lie along {dimension!r} alone, not {ids.dims}. Dataset.where and xarray.concat spread "
            "every variable over their dimensions. Choose samples or variants with sel or isel, and give concat "
            "data_vars='minimal'."
        )


def _require_agreement(ds: xr.Dataset, dimension: str, name: str) -> None:
    """Refuse an index that has the ids in another order, or that came with a result of other samples."""
    if np.array_equal(ds[dimension].values, ds[name].values):
        return
    labels = texts(ds[dimension])
    ids = texts(ds[name])
    differs = labels != ids
    if differs.any() and (_is_ours(ds, dimension) or set(labels) == set(ids)):
        raise InputError(
            f"The index of {dimension!r} has {quoted(labels[differs], 2)} where {name} has {quoted(ids[differs], 2)}. "
            "xarray assigns by position to a Dataset that has no index, so a result in another order is now "
            "misaligned: start again, and join it with scalegk.add_results. If you have changed the ids on purpose, "
            f"drop the index with drop_vars({dimension!r})."
        )
