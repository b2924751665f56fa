"""A fit's quick look for duplicates and for parents who cannot be parents. It changes no result."""

import logging
from dataclasses import replace

import numpy as np

from scalegk.analysis.analysis import Analysis
from scalegk.errors import quoted
from scalegk.genotypes.call_bits import CallBits, packed
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.duplicates import LEAST_SHARED_CALLS, Fingerprints, confirmed_by_dosages, error_inflation
from scalegk.genotypes.markers import Census
from scalegk.quality.counts import SampleCounts
from scalegk.quality.inheritance import Evidence, Limits, Links, count_conflicts
from scalegk.quality.panel import compare_cases
from scalegk.quality.pedigrees import listed_parents
from scalegk.quality.sexes import INBRED, SexChromosomes
from scalegk.runtime.blocks import bands_for_vectors
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Flags, Indexes, Texts

log = logging.getLogger(__name__)

_MOST_SAMPLES = 200_000  # whose fingerprints, at half a kilobyte each, fit in what a plan leaves for the solver
_MOST_NAMED = 3


def point_out_suspects(analysis: Analysis) -> None:
    """Warn of samples with nearly the same calls, and of conflicts with the pedigree, from about a thousand markers."""
    genotypes = analysis.genotypes
    source = analysis.training.source
    ids = source.samples
    if genotypes.census is None or not genotypes.terms.uses_calls:
        return
    if len(ids) > _MOST_SAMPLES or bands_for_vectors(genotypes.cohort.tiling):  # The client would get them all.
        log.info("A fit of so many samples does not look for duplicates and wrong parents. scalegk qc does.")
        return
    cohort = _without_relatives(genotypes.cohort, len(ids))
    fingerprints = Fingerprints.of(cohort, genotypes.census)
    if fingerprints is None:
        return

    # In the order of the ids, so that the order of the files plays no part.
    pairs = fingerprints.duplicates(np.argsort(ids), sorts_a_word=1)
    pairs = confirmed_by_dosages(cohort, genotypes.census, np.unique(np.sort(pairs, axis=0), axis=1))
    if pairs.size:
        log.warning(
            "%d samples have nearly the same calls as another, such as %s. They are fitted as different individuals; "
            "scalegk qc lists the duplicates.",
            len(np.unique(pairs)),
            _name_pairs(ids, pairs, "and"),
        )

    links = Links.of(listed_parents(analysis.training.ds, ids)[0])
    if not len(links):
        return
    census = genotypes.census
    markers = census.markers
    conflicting = _conflicting(links, cohort, census, fingerprints, np.ones(len(markers.mean), bool))
    if conflicting.any():  # A son has no X from his sire. To find that chromosome takes a pass over the calls.
        sexes = source.sex_of_ids[: cohort.tiling.length]
        autosomal = SexChromosomes.find(cohort, markers, source.contigs, sexes).autosomal
        if not autosomal.all():
            conflicting = _conflicting(links, cohort, census, fingerprints, autosomal)
    if conflicting.any():
        log.warning(
            "The calls of %d samples conflict with their listed parents, such as %s. scalegk qc tests each parent, and "
            "suggests the true one.",
            len(np.unique(links.offspring[conflicting])),
            _name_pairs(ids, np.array([links.offspring, links.parent])[:, conflicting], "with"),
        )


def _without_relatives(cohort: Cohort, samples: int) -> Cohort:
    """Return the tiles that hold the first so many samples. Ungenotyped relatives come after those."""
    count = sum(span.start < samples for span in cohort.tiling.slices)
    if count == len(cohort.tiling):
        return cohort
    tiling = Tiling(cohort.tiling.sizes[:count])
    return replace(cohort, tiling=tiling, tiles=cohort.tiles[:count], ids=cohort.ids[: tiling.length])


def _conflicting(links: Links, cohort: Cohort, census: Census, fingerprints: Fingerprints, used: Flags) -> Flags:
    """Flag the links that conflict at those of the fingerprints' markers that are `used`."""
    in_use = used[fingerprints.chosen]
    if in_use.sum() < LEAST_SHARED_CALLS:
        return np.zeros(len(links), bool)
    markers = census.markers
    chosen = fingerprints.chosen[in_use]
    bits = CallBits(fingerprints.bits.at_least & packed(in_use))
    inbred = SampleCounts.of(cohort, markers, np.isin(np.arange(len(used)), chosen)).relative_heterozygosity < INBRED
    counts = compare_cases(count_conflicts, bits, links.trios)
    inflation = error_inflation(markers[used], census.tally.called[used])
    evidence = Evidence.of(links, counts, inbred, Limits.expected(markers[chosen], inflation))
    return evidence.fails_alone | evidence.fails_jointly


def _name_pairs(ids: Texts, pairs: Indexes, word: str) -> str:
    return ", ".join(f"{quoted([first])} {word} {quoted([second])}" for first, second in ids[pairs[:, :_MOST_NAMED]].T)
