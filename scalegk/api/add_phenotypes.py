"""The verb `add_phenotypes`."""

from collections.abc import Iterable
from contextlib import nullcontext

import xarray as xr

from scalegk.api.verb import verb
from scalegk.dataset.phenotypes import join_phenotypes, phenotypes_alone
from scalegk.formats.tables.frames import TableLike, table_source
from scalegk.formats.tables.text import MissingCodes
from scalegk.runtime.resources import Runtime
from scalegk.typedefs import Names, listed


@verb()
def add_phenotypes(
    ds: xr.Dataset | None,
    path: TableLike,
    *,
    id_column: str | None = None,
    missing: Iterable[object] | str | float | None = None,
    parents: Names = (),
    keep_all: bool = False,
    columns: Names | None = None,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    r"""Return `ds` with each column of a table as a variable, joined on the ids as text.

    An ungenotyped id with several rows is kept, since a model can use it as a check. Other rows without genotypes are
    counted and listed in the log.

    Parameters
    ----------
    ds
        Genotypes. If ungenotyped relatives have records, call `add_pedigree` first. With None, the table's ids
        are the samples, which is enough for a model of ``iid`` and ``ar1`` terms.
    path
        The table: CSV, TSV, in PLINK's or TASSEL's form, .xlsx, or a DataFrame with its ids in a column or in the
        index; and wide, or long with columns of traits and values.
    id_column
        The column of ids, by its name or by its number from 1. By default it is ``IID``, or whichever matches the
        genotypes of the first column and those named like ids.
    missing
        Codes for a missing value, besides an empty cell, ``NA``, ``NaN`` and ``.``. A code such as ``"weight=0"``
        holds in that column alone.
    parents
        The columns that name the genotyped parents of hybrids. Every row is then kept, and needs no id of its own.
    keep_all
        Keep the rows of ungenotyped ids too, for a model in which no kernel on genotypes is of a record's own id.
    columns
        Read only these columns of a wide table, or traits of a long one. They may be named as in a model, such as
        ``"herd:year"``, and any that the table lacks are passed over. A few columns of labels may come with them, for
        the checks of a model's data.
    runtime
        The memory that reading may use, and where progress goes. A table that needs more is a `ResourceError`.

    Returns
    -------
    xarray.Dataset
        A copy of `ds` with the new variables. They lie along ``samples``; along ``individuals``, if some rows are of
        ungenotyped members of the pedigree; or along ``records``, if an id has several rows. A column is numeric if
        all its cells are.

    Examples
    --------
    >>> import scalegk as sk
    >>> from pathlib import Path
    >>> ds = sk.simulate(samples=4, variants=50)
    >>> _ = Path("weights.csv").write_text("id,weight,herd\nS3,61.5,east\nS1,58,west\nS2,-99,east\n")
    >>> ds = sk.add_phenotypes(ds, "weights.csv", missing=-99)
    >>> ds["weight"].values.tolist()
    [58.0, nan, 61.5, nan]
    >>> ds["herd"].values.tolist()
    ['west', 'east', 'east', '']
    """
    table = table_source(path)
    names = None if columns is None else listed(columns)
    with runtime.activate() if runtime else nullcontext():
        if ds is None:
            return phenotypes_alone(table, id_column, MissingCodes(missing), names)
        return join_phenotypes(ds, table, id_column, MissingCodes(missing), listed(parents), keep_all, names)
