"""The verb `merge`."""

from collections.abc import Iterable

import xarray as xr

from scalegk.api.open_genotypes import open_genotypes
from scalegk.api.select import select
from scalegk.api.verb import from_arguments, verb
from scalegk.dataset.selection import Ids
from scalegk.runtime.resources import Runtime
from scalegk.typedefs import PathLike
from scalegk.workflow.merge import merge_batches
from scalegk.workflow.merging.batches import Batches, MergeOptions


@verb(open_genotypes, select)
def merge(
    genotypes: Batches,
    out: PathLike,
    *,
    coding: str | None = None,
    ploidy: int | None = None,
    missing: Iterable[object] | str | float | None = None,
    rows: str | None = None,
    dosages: bool = False,
    keep: Ids | None = None,
    remove: Ids | None = None,
    extract: Ids | None = None,
    exclude: Ids | None = None,
    trust_alleles: bool = False,
    trust_ids: bool = False,
    overwrite: bool = False,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    """Merge batches and chips into one store of VCF Zarr, or add them to one, in bounded memory.

    The store has every sample and every marker. Markers and alleles are matched as in `predict`. Of a sample that was
    typed twice, calls that agree are kept, a call fills a missing one, and calls that conflict become missing.

    Parameters
    ----------
    genotypes
        The batches: paths, patterns or Datasets, in any formats; or a mapping of them by name. A marker has the name,
        position and alleles of the first batch that has it. If the path `out` is among them, the others are added to
        that store. Its chunks then stay as they are, but for those in which a call changes or is added.
    out
        The store, whose name ends in ``.vcz`` or ``.zarr``. It appears, or grows, whole or not at all.
    dosages
        Whether to take the field DS, and not GT, of each VCF or VCF Zarr that has it.
    trust_alleles
        Where a batch does not name its alleles, take it to count the store's even if its frequencies say otherwise.
    trust_ids
        Join two typings of one id even if they differ as different individuals do, which is otherwise an error.
    overwrite
        Whether to replace a store at `out` that is not among the `genotypes`.
    runtime
        The threads and memory that the work may use.

    Returns
    -------
    xarray.Dataset
        The store, opened. ``sample_batch`` names the batch that brought each sample. The tables ``batches.csv``,
        ``samples.csv`` and ``variants.csv`` in the store's folder ``merges/1``, and then ``merges/2`` and so on, say
        what became of each.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=30, variants=200)
    >>> sk.write_genotypes(ds.isel(samples=slice(20), variants=slice(150)), "spring.bed")
    >>> sk.write_genotypes(ds.isel(samples=slice(18, 25), variants=slice(50, 200)), "summer.bed")
    >>> sk.merge(["spring.bed", "summer.bed"], "cohort.vcz")["call_genotype"].shape
    (200, 25, 2)

    To add to the store, name it among the genotypes:

    >>> sk.write_genotypes(ds.isel(samples=slice(25, 30)), "autumn.bed")
    >>> sk.merge(["cohort.vcz", "autumn.bed"], "cohort.vcz")["sample_batch"].values[[0, 24, 29]].tolist()
    ['spring.bed', 'summer.bed', 'autumn.bed']
    """
    return merge_batches(genotypes, out, from_arguments(MergeOptions, locals()), overwrite, runtime or Runtime())
