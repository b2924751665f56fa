"""Names for the arrays of a Zarr store, in which a variable called ``g/day`` would become a folder."""

import re

import xarray as xr

_OWN_NAME = "scalegk_name"  # the attribute that holds a variable's name, where its array has another
_UNSAFE = re.compile(r'[/\\:*?"<>|\x00-\x1f]|^\.|\.$')  # in Zarr's keys, or in Windows' file names


def with_storable_names(ds: xr.Dataset) -> xr.Dataset:
    """Return `ds` with the signs that an array's name cannot hold written as in a URL: ``g%2Fday``."""
    names: dict[str, str] = {}
    for name in filter(_UNSAFE.search, map(str, ds.data_vars)):
        stored = _UNSAFE.sub(lambda sign: f"%{ord(sign[0]):02X}", name)
        while stored in ds or stored in names.values():
            stored += "_"
        names[name] = stored
    marked = {name: ds[name].variable.copy(deep=False) for name in names}
    for name, variable in marked.items():
        variable.attrs = {**variable.attrs, _OWN_NAME: name}
    return ds.assign(marked).rename_vars(names)


def with_own_names(ds: xr.Dataset) -> xr.Dataset:
    """Undo `with_storable_names` in a Dataset that has just been opened."""
    names = {
        name: variable.attrs.pop(_OWN_NAME) for name, variable in ds.variables.items() if _OWN_NAME in variable.attrs
    }
    return ds.rename_vars(names)
