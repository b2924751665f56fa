"""Results in NetCDF, whose attributes are only texts and numbers, and whose classic format has few types.

What a file cannot hold as it is goes into it in another form, and the attribute `NOTES` says how to get it back.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scalegk.errors import InputError

NOTES = "scalegk_netcdf"

_CLASSIC = b"CDF\x01", b"CDF\x02"  # how the files that SciPy reads begin
_EXACT_IN_INT32 = 2**31
_EXACT_IN_FLOAT64 = 2**53


def encoded(ds: xr.Dataset) -> xr.Dataset:
    """Return a plain Dataset that every one of xarray's NetCDF engines can write."""
    ds = decoded(ds)
    nested = [name for name, value in ds.attrs.items() if not _is_plain(value)]
    attributes = ds.attrs | {name: json.dumps(ds.attrs[name], default=_as_python) for name in nested}
    variables = {name: _storable(variable) for name, variable in ds.variables.items() if variable.size}
    notes = {
        "json": nested,
        "types": {name: variable.dtype.str for name, variable in ds.variables.items()},
        # To NetCDF, a dimension of length zero is one that may grow.
        "empty": {name: (each.dims, each.shape, each.attrs) for name, each in ds.variables.items() if not each.size},
    }
    stored = xr.Dataset(variables, attrs=attributes | {NOTES: json.dumps(notes, default=_as_python)})
    return stored.set_coords([name for name in ds.coords if name in variables])


def decoded(ds: xr.Dataset) -> xr.Dataset:
    """Return what `encoded` was given. Any other Dataset is returned as it is."""
    if NOTES not in ds.attrs:
        return ds
    attributes = {name: value.item() if isinstance(value, np.generic) else value for name, value in ds.attrs.items()}
    notes = json.loads(attributes.pop(NOTES))
    attributes |= {name: json.loads(attributes[name]) for name in notes["json"] if name in attributes}
    variables = {}
    for name, variable in ds.variables.items():
        dtype = np.dtype(notes["types"].get(name, variable.dtype))
        if dtype.kind == "U":  # The texts of a file that was joined to this one may be longer.
            dtype = np.dtype(str)
        is_widened = variable.dtype.kind == "f" and dtype.kind != "f" and bool(variable.isnull().any())  # by a reindex
        if dtype != variable.dtype and not is_widened:
            variable = variable.to_base_variable().astype(dtype)
        variables[name] = variable.to_base_variable().drop_encoding()
    for name, (dimensions, shape, described) in notes["empty"].items():
        shape = [ds.sizes.get(dimension, size) for dimension, size in zip(dimensions, shape, strict=True)]
        variables[name] = xr.Variable(dimensions, np.empty(shape, notes["types"][name]), described)
    restored = xr.Dataset(variables, attrs=attributes).set_coords(list(ds.coords))
    restored.encoding = ds.encoding
    return restored


def open_result(path: Path) -> xr.Dataset:
    """Read a whole file into memory, and decode it."""
    with open(path, "rb") as file:
        is_classic = file.read(4) in _CLASSIC
    try:
        # The C library would read what a classic file has lost at its end as zeros.
        return decoded(xr.load_dataset(path, engine="scipy" if is_classic else None))
    except (OSError, ValueError, TypeError, IndexError, KeyError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot read {path} as NetCDF: it is damaged or of another format, or it is NetCDF-4 and the package "
            f"netCDF4 is not installed. ({cause})"
        ) from None


def _is_plain(value: object) -> bool:
    """Say whether an attribute comes back from any NetCDF file as it went in."""
    if isinstance(value, str):
        return bool(value)
    return isinstance(value, float) or (type(value) is int and abs(value) < _EXACT_IN_INT32)


def _as_python(value: Any) -> Any:
    """Return NumPy's arrays and scalars as what JSON takes."""
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"An attribute of type {type(value).__name__} cannot be written to NetCDF.")
    return value.tolist()


def _storable(variable: xr.Variable) -> xr.Variable:
    """Return a variable in a type of the classic format that holds all its values exactly."""
    variable = variable.to_base_variable().drop_encoding()
    dtype = variable.dtype
    if dtype.kind not in "iu" or np.can_cast(dtype, np.int32):
        return variable.astype(np.int32) if dtype.kind == "u" else variable
    largest = max(int(variable.max()), -int(variable.min()))
    if largest < _EXACT_IN_INT32:
        return variable.astype(np.int32)
    return variable.astype(float if largest <= _EXACT_IN_FLOAT64 else str)
