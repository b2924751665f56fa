"""The verb `open_genotypes`."""

from collections.abc import Iterable
from contextlib import nullcontext

import xarray as xr

from scalegk.api.verb import verb
from scalegk.dataset import genotypes
from scalegk.runtime.resources import Runtime
from scalegk.typedefs import Paths


@verb()
def open_genotypes(
    path: Paths,
    *,
    coding: str | None = None,
    ploidy: int | None = None,
    missing: Iterable[object] | str | float | None = None,
    rows: str | None = None,
    dosages: bool | None = False,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    r"""Open genotypes as a lazy Dataset in sgkit's layout.

    Parameters
    ----------
    path
        The file. Its ending gives the format: VCF Zarr (``.vcz``, ``.zarr``, ``.vcz.zip``; also behind an fsspec URL),
        ``.bed``, ``.pgen``, ``.bgen``, ``.vcf``, ``.vcf.gz`` or ``.bcf``; or a table of dosages, a DArT report or a
        table in HapMap form. Several paths, or a pattern such as ``"chr*.bed"``, hold different variants of the same
        samples.
    coding
        What the numbers in a table mean: ``"012"`` for allele counts, ``"-101"`` for counts less half the ploidy,
        ``"01"`` for shares of the ploidy, or ``"dart"`` for DArT's codes. By default, the header and the values decide.
    ploidy
        The ploidy of dosages. It is 2 by default.
    missing
        A table's codes for a missing call, besides an empty cell, ``NA``, ``NaN`` and ``.``.
    rows
        Whether a table's rows are ``"samples"`` or ``"markers"``. By default its header decides, or else the ids of the
        first table or model that it meets.
    dosages
        Whether to take the field DS of a VCF or of VCF Zarr, and not GT. None takes it if the file has it.
    runtime
        The memory that reading may use, and where progress goes. VCF, BCF and BGEN are read at once. Calls that do not
        fit memory wait in its ``work_dir`` or ``temporary_dir``, for as long as the Dataset is in use.

    Returns
    -------
    xarray.Dataset
        The calls, as ``call_genotype`` (variants, samples, ploidy) or as ``call_dosage`` (variants, samples), with
        ``sample_id``, ``variant_id`` and what else the file says of its samples and variants.

    Examples
    --------
    >>> import scalegk as sk
    >>> sk.write_genotypes(sk.simulate(samples=20, variants=50), "herd.bed")
    >>> sk.open_genotypes("herd.bed")["call_genotype"].shape
    (50, 20, 2)

    This table has a row for each sample, and 9 for a missing call:

    >>> from pathlib import Path
    >>> _ = Path("calls.csv").write_text("id,m1,m2\nA,0,2\nB,1,9\n")
    >>> sk.open_genotypes("calls.csv", missing=9)["call_dosage"].values.tolist()
    [[0.0, 1.0], [2.0, nan]]
    """
    with runtime.activate() if runtime else nullcontext():
        return genotypes.open_genotypes(path, coding=coding, ploidy=ploidy, missing=missing, rows=rows, dosages=dosages)
