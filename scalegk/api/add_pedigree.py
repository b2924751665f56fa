"""The verb `add_pedigree`."""

import xarray as xr

from scalegk.api.verb import verb
from scalegk.dataset.pedigree import join_pedigree
from scalegk.formats.tables.frames import TableLike, table_source


@verb()
def add_pedigree(ds: xr.Dataset, path: TableLike | None = None) -> xr.Dataset:
    r"""Return `ds` with a pedigree along ``individuals``: sorted, and with a row for every parent and sample.

    Call it before `add_phenotypes`, which then keeps the records of ungenotyped relatives.

    Parameters
    ----------
    ds
        Genotypes that have no pedigree yet.
    path
        A file or a DataFrame of individuals, sires and dams, in any order. An unknown parent is 0, empty, ``NA``, or a
        code such as -999 or ``UPG1``. By default, the pedigree is that of the parents in a .fam, or of sgkit's
        ``parent_id``.

    Returns
    -------
    xarray.Dataset
        A copy of `ds` with ``individual_id``, ``individual_sire`` and ``individual_dam``. Parents come before their
        offspring, and an unknown one is "". Any codes are in ``individual_sire_group`` and ``individual_dam_group``,
        for the ``parent_groups`` of `fit`.

    Examples
    --------
    >>> import scalegk as sk
    >>> from pathlib import Path
    >>> ds = sk.simulate(samples=3, variants=50)
    >>> _ = Path("pedigree.csv").write_text("id,sire,dam\nS3,S1,S2\nS2,0,0\nS1,Rex,0\n")
    >>> ds = sk.add_pedigree(ds, "pedigree.csv")
    >>> sorted(zip(ds["individual_id"].values, ds["individual_sire"].values))
    [('Rex', ''), ('S1', 'Rex'), ('S2', ''), ('S3', 'S1')]
    """
    return join_pedigree(ds, None if path is None else table_source(path))
