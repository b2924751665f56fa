"""The verb `qc`."""

import xarray as xr

from scalegk.api.verb import from_arguments, verb
from scalegk.quality.verdicts import Thresholds
from scalegk.results.indexed import indexed
from scalegk.runtime.resources import Runtime
from scalegk.workflow.qc import check_quality


@verb()
def qc(
    ds: xr.Dataset,
    *,
    sample_call_rate: float | None = None,
    heterozygosity: float | None = None,
    concordance: float | None = None,
    keep_duplicates: bool = False,
    call_rate: float | None = None,
    maf: float | None = None,
    hwe: float | None = None,
    conflict_rate: float | None = None,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    """Check the samples, the markers and the pedigree, and say which samples and markers to keep.

    It gives call rates, heterozygosity, allele frequencies, Hardy–Weinberg tests and principal components, finds
    duplicates among all pairs, tests each listed parent, and suggests the true one. Each limit that is not given is
    learnt from the cohort, so inbred lines, breeds, families and several chips need no options.

    Parameters
    ----------
    ds
        Genotypes, with any pedigree: that of `add_pedigree`, or else the parents in a .fam or in ``parent_id``.
    sample_call_rate
        The least share of its own chip's markers at which a sample has calls. By default it is 0.9, or less where the
        median sample lacks over 3% of them.
    heterozygosity
        The greatest share of a sample's calls that are heterozygous. By default only a sample fails that is far beyond
        both the others and random mating, as a mixture of two is.
    concordance
        The least share of their calls at which duplicates agree. By default they differ at about a tenth of those at
        which two samples usually do.
    keep_duplicates
        List duplicates, but fail none of them, as for clones or twins.
    call_rate
        The least share of calls that a marker has on the chips that carry it. The default is found as for samples.
    maf
        The least minor allele frequency. By default only markers that do not vary fail.
    hwe
        The least p-value of the exact test of Hardy–Weinberg equilibrium. By default a marker fails only if its share
        of heterozygotes is far from that of the others. With 0, none does.
    conflict_rate
        The greatest share of opposing homozygotes that a true parent has. By default it follows the typing errors that
        the other parents show.
    runtime
        The memory, threads and work directory to use.

    Returns
    -------
    xarray.Dataset
        ``sample_passed`` and ``variant_passed``, with reasons and statistics, along ``samples`` and ``variants``; those
        with nearly the same calls along ``pairs``; and each offspring with each genotyped parent along ``links``.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=60, variants=1000, seed=1).load()
    >>> ds["call_genotype"][:, 40] = ds["call_genotype"][:, 7]
    >>> checked = sk.qc(ds)
    >>> checked["sample_reason"].sel(samples="S41").item()
    'duplicate of S8'
    >>> keep = checked["samples"][checked["sample_passed"]].values
    >>> extract = checked["variants"][checked["variant_passed"]].values
    >>> sk.select(ds, keep=keep, extract=extract).sizes["samples"]
    59
    """
    thresholds = from_arguments(Thresholds, locals())
    return indexed(check_quality(ds, thresholds, keep_duplicates, runtime or Runtime()), ds)
