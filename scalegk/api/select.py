"""The verb `select`."""

import xarray as xr

from scalegk.api.verb import verb
from scalegk.dataset.selection import Ids, select_samples, select_variants


@verb()
def select(
    ds: xr.Dataset,
    *,
    keep: Ids | None = None,
    remove: Ids | None = None,
    extract: Ids | None = None,
    exclude: Ids | None = None,
) -> xr.Dataset:
    """Return `ds` with fewer samples or variants, as PLINK's options of the same names would.

    A sample's records go with it; in a pedigree it stays as a link. Ungenotyped relatives and checks stay under
    `keep`, and go if `remove` lists them.

    Parameters
    ----------
    ds
        Genotypes, with any phenotypes and pedigree.
    keep, remove
        The samples to keep, and those to leave out, as ids or as a file or a DataFrame of them. A file has an id on
        each line, or a family's and an individual's, as in a .fam.
    extract, exclude
        The variants to keep, and those to leave out, as ids or as a file or a DataFrame of them. A file has ids, or is
        a table with a column of them, such as a .bim.

    Returns
    -------
    xarray.Dataset
        What is left of `ds`, in its order. The account of any later run lists what was left out here.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=4, variants=50)
    >>> fewer = sk.select(ds, remove=["S2"], extract=["snp7", "snp3"])
    >>> fewer["sample_id"].values.tolist()
    ['S1', 'S3', 'S4']
    >>> fewer["variant_id"].values.tolist()
    ['snp3', 'snp7']
    """
    if keep is not None:
        ds = select_samples(ds, keep, "keep")
    if remove is not None:
        ds = select_samples(ds, remove, "remove")
    if extract is not None:
        ds = select_variants(ds, extract, "extract")
    if exclude is not None:
        ds = select_variants(ds, exclude, "exclude")
    return ds
