"""Find the variable of a Dataset that a user names."""

from itertools import product

import xarray as xr

from scalegk.dataset.matrix_columns import ROW_DIMENSIONS, columns_of_matrix
from scalegk.errors import InputError, quoted
from scalegk.formats.attributes import ID_COLUMNS, RECORD_ID, UNREAD
from scalegk.formats.tables.text import names_ids, tidy
from scalegk.names import OWN_ID

_DIMENSIONS = [(dimension,) for dimension in ROW_DIMENSIONS]

PARENTS = {"sire": ("individual_sire", "sample_paternal_id"), "dam": ("individual_dam", "sample_maternal_id")}
"""The variables that may hold each parent."""


def column_names(ds: xr.Dataset) -> list[str]:
    """Return the variables that have a value for each sample, individual or record."""
    return [str(key) for key, variable in ds.variables.items() if variable.dims in _DIMENSIONS]


def has_column(ds: xr.Dataset, name: str) -> bool:
    """Return whether a variable has this name, in any case of letters."""
    return tidy(str(name)).casefold() in {str(key).casefold() for key in ds.variables}


def find_column(ds: xr.Dataset, name: str) -> str:
    """Return the name of the variable called `name`, or of the only one that differs from it in case alone."""
    columns = column_names(ds)
    if name in columns:
        return name
    alike = [column for column in columns if column.casefold() == tidy(str(name)).casefold()]
    if len(alike) == 1:
        return alike[0]
    if name in ds:
        hint = " Only a covariate may have a second dimension." if ds[name].ndim == 2 else ""
        raise InputError(f"{name!r} must lie along 'samples' alone, not {ds[name].dims}.{hint}")

    unread = ds.encoding.get(UNREAD, ())
    if name in unread:
        raise InputError(f"The column {name!r} was not read from its table. Name it in the columns of add_phenotypes.")
    phenotypes = list(dict.fromkeys([*(column for column in columns if not _holds_ids(column)), *unread]))
    if phenotypes:
        hint = f"The columns are {quoted(phenotypes, 20)}."
    else:
        hint = "There are none: give a table with --pheno (add_phenotypes)."
    if "PHENO1" in phenotypes:
        hint += " Those are the names for a table without a header. A header needs a name for the ids too."
    if names_ids(name):
        hint += (
            f" The records' own ids are called {OWN_ID!r}, and repeated records share an effect without being asked."
        )
    raise InputError(f"There is no column {name!r} among the phenotypes. {hint}")


def id_columns(ds: xr.Dataset) -> set[str]:
    """Return the names, in lower case, that stand for the records' own ids: "id", and the headers of their columns."""
    variables = {str(name).casefold() for name in ds.variables}
    return {OWN_ID} | ({name.casefold() for name in ds.encoding.get(ID_COLUMNS, ())} - variables)


def find_grouping(ds: xr.Dataset, name: str) -> str:
    """Return what `find_column` does for a column of labels, which may also be made of others.

    ``a:b`` has the combinations of two columns, and ``id`` the records' own ids. Where no table has a ``sire`` or a
    ``dam``, those are the pedigree's.
    """
    lower_case = tidy(str(name)).casefold()
    if has_column(ds, name):
        return find_column(ds, name)
    if lower_case in id_columns(ds):
        return OWN_ID
    if lower_case in PARENTS and any(parent in ds for parent in PARENTS[lower_case]):
        return lower_case
    if ":" in lower_case:
        return ":".join(find_grouping(ds, part) for part in name.split(":"))
    return find_column(ds, name)


def find_covariate(ds: xr.Dataset, name: str) -> str:
    """Return what `find_column` does for a column of numbers, which may also be the product ``a:b`` of others."""
    if has_column(ds, name) or ":" not in str(name):
        return find_column(ds, name)
    return ":".join(find_column(ds, part) for part in name.split(":"))


def find_covariates(ds: xr.Dataset, name: str) -> list[str]:
    """Return what `find_covariate` does, for each column of any matrix that `name` is, or is a product with."""
    parts = [name] if has_column(ds, name) else str(name).split(":")
    combinations = product(*(columns_of_matrix(ds, part) or [part] for part in parts))
    return [find_covariate(ds, ":".join(map(str, columns))) for columns in combinations]


def _holds_ids(name: str) -> bool:
    """Say whether a variable holds the ids of samples, records or the pedigree."""
    of_samples = name.startswith("sample_") and name.endswith("_id")
    return of_samples or name == RECORD_ID or name.startswith("individual_")
