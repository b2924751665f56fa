"""The verb `add_annotations`."""

import xarray as xr

from scalegk.api.verb import verb
from scalegk.dataset.annotations import join_annotations
from scalegk.formats.tables.frames import TableLike, table_source


@verb()
def add_annotations(ds: xr.Dataset, path: TableLike) -> xr.Dataset:
    r"""Return `ds` with each column of a table of variants as a variable, ``variant_<column>``, joined on their ids.

    Kernels use them through their parameters ``annotation`` and ``weights``.

    Parameters
    ----------
    ds
        Genotypes.
    path
        A file or a DataFrame with a header and one row for each variant, its id first or in the index.

    Returns
    -------
    xarray.Dataset
        A copy of `ds` with the new variables. A variant that the table lacks has NaN, or "" in a column of text.

    Examples
    --------
    >>> import scalegk as sk
    >>> from pathlib import Path
    >>> ds = sk.simulate(samples=20, variants=50)
    >>> _ = Path("regions.csv").write_text("variant,region\nsnp1,coding\nsnp3,intron\n")
    >>> sk.add_annotations(ds, "regions.csv")["variant_region"].values[:3].tolist()
    ['coding', '', 'intron']
    """
    return join_annotations(ds, table_source(path))
