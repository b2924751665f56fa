"""Variables with several values for each sample, such as principal components, as columns of their own."""

from collections.abc import Iterable

import xarray as xr

from scalegk.errors import InputError, quoted, repeated
from scalegk.formats.attributes import COLUMN_OF
from scalegk.formats.layout import texts
from scalegk.formats.tables.text import tidy

ROW_DIMENSIONS = ("samples", "individuals", "records")


def with_named_columns(ds: xr.Dataset, names: Iterable[str]) -> xr.Dataset:
    """Return `ds` with the variables that the `names` mention in memory, and with each column of a matrix among them.

    A column is called ``matrix[label]``, by the index of the other dimension, or else by its position from 0. A lazy
    variable would otherwise be computed each time that it is read, and sgkit's components take a pass over all calls.
    """
    mentioned = "\n".join(tidy(str(name)).casefold() for name in names)
    variables = {}
    for name, variable in ds.variables.items():
        rows = [dimension for dimension in variable.dims if dimension in ROW_DIMENSIONS]
        if len(rows) != 1 or str(name).casefold() not in mentioned or "variants" in variable.dims:
            continue
        if variable.ndim == 1 and variable.chunks is not None:
            variables[name] = variable
        elif variable.ndim == 2 and not columns_of_matrix(ds, str(name)):
            variables[name] = variable.transpose(..., *rows)
    if not variables:
        return ds
    columns = {}
    for name, variable in xr.Dataset(variables).compute().variables.items():
        if variable.ndim == 1:
            columns[name] = variable
            continue
        labels = texts(ds[variable.dims[0]])
        if twice := repeated(labels):
            raise InputError(f"{name!r} has more than one column called {quoted(twice)}. Give each its own label.")
        for label, values in zip(labels, variable.values, strict=True):
            columns[f"{name}[{label}]"] = xr.Variable(variable.dims[1], values, {COLUMN_OF: name})
    return ds.assign(columns)


def columns_of_matrix(ds: xr.Dataset, name: str) -> list[str]:
    """Return the columns that `with_named_columns` has made of a variable, if any."""
    return [str(column) for column, variable in ds.variables.items() if variable.attrs.get(COLUMN_OF) == name]
