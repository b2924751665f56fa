"""The verb `write_genotypes`."""

from pathlib import Path

import xarray as xr

from scalegk.api.verb import verb
from scalegk.dataset.genotypes import save_genotypes
from scalegk.dataset.indexes import without_multi_indexes
from scalegk.runtime.resources import Runtime
from scalegk.typedefs import PathLike


@verb()
def write_genotypes(ds: xr.Dataset, path: PathLike, *, overwrite: bool = False, runtime: Runtime | None = None) -> None:
    """Write genotypes as VCF Zarr (``.vcz``, ``.zarr``) or PLINK 1 (``.bed``), in bounded memory.

    Parameters
    ----------
    ds
        Genotypes in sgkit's layout, with ``sample_id``.
    path
        The file, whose ending gives the format. VCF Zarr holds any calls, and all the other variables of `ds`. A
        ``.bed`` holds only diploid, biallelic hard calls, and comes with a ``.bim`` and a ``.fam``. They have PLINK's
        code for unknown in place of any contigs, positions, variant ids or alleles that `ds` lacks.
    overwrite
        Whether to replace files of the same names. Those that `ds` was opened from are never replaced.
    runtime
        The threads and memory that the work may use.

    Returns
    -------
    None
        The files appear whole or not at all.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=20, variants=50)
    >>> sk.write_genotypes(ds, "cohort.vcz")
    >>> sk.open_genotypes("cohort.vcz")["call_genotype"].equals(ds["call_genotype"])
    True
    """
    save_genotypes(without_multi_indexes(ds), Path(path).expanduser(), overwrite, runtime or Runtime())
