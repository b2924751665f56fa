"""Match a batch's variants to a cohort's by the rules of `matching`, where neither side is complete.

A model knows both alleles of each marker that it uses. A cohort may know only one so far, learns others from the
batch, and has markers that came from batches on different strands.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from scalegk.genotypes import matching
from scalegk.genotypes.variants import Variants, bare_contig
from scalegk.typedefs import Array, Flags, Indexes, Texts

NEW = "new"
"""The outcome of a variant that the cohort does not have yet. The others are those of `matching`."""

UNKNOWN_STRAND = -1
_LEAST_SHARED = 20  # markers that show two batches to be on the same strand, if either has flips
_UNUSABLE = (matching.CONFLICT, matching.OTHER_INDEL, matching.AMBIGUOUS)
_SHOW_STRAND = (matching.SAME, matching.SWAPPED, matching.OTHER_STRAND)

Alleles = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Strands:
    """How the batches that brought markers to a cohort spelt all of theirs.

    Attributes
    ----------
    origin
        For each variant, the row of `flipped` of the batch whose spelling it has.
    flipped
        For each such batch and each variant: 1 if it had the other strand, 0 if the cohort's, or `UNKNOWN_STRAND`.
    """

    origin: Indexes
    flipped: Array

    def doubtful(self, flipped: Array) -> Flags:
        """Flag the variants that came from a batch whose strand may not be that of one with these flips."""
        differs = np.zeros(len(self.flipped), bool)
        for k, of_origin in enumerate(self.flipped):
            shared = (of_origin != UNKNOWN_STRAND) & (flipped != UNKNOWN_STRAND)
            has_flips = np.any(of_origin == 1) or np.any(flipped == 1)
            is_unproven = has_flips and shared.sum() < _LEAST_SHARED
            differs[k] = is_unproven or np.any(of_origin[shared] != flipped[shared])
        return differs[self.origin]

    def with_batch(self, flipped: Array, brought: Indexes, variants: int) -> "Strands":
        """Return the strands of a cohort of so many `variants`, after a batch has `brought` the spelling of some."""
        if not len(brought):
            return self
        rows = np.vstack([self.flipped, flipped])
        rows = np.pad(rows, ((0, 0), (0, variants - len(flipped))), constant_values=UNKNOWN_STRAND)
        rows[-1, brought] = 0
        origin = np.pad(self.origin, (0, variants - len(self.origin)))
        origin[brought] = len(rows) - 1
        return Strands(origin, rows)


@dataclass(frozen=True, eq=False)
class BatchMatch:
    """What a batch's variants are in a cohort.

    Attributes
    ----------
    found
        For each variant of the batch, the place of the cohort's that it is, or −1 for a new one.
    outcome
        For each, `NEW` or a phrase of `matching`.
    used
        Whether its calls can be put in the cohort's alleles.
    indexes
        For each of its alleles, the index of that allele in the cohort.
    alleles
        The alleles of the cohort's variants, with all that the batch adds.
    flipped
        For each variant of the cohort, as a row of `Strands.flipped`.
    """

    found: Indexes
    outcome: Texts
    used: Flags
    indexes: Array
    alleles: list[Sequence[str]]
    flipped: Array


def match_batch(cohort: Variants, strands: Strands, batch: Variants) -> BatchMatch:
    """Match the variants and alleles of a batch."""
    chosen = _with_repeats(matching.locate(cohort, batch), cohort, batch)
    _, outcome, palindromes = matching.compare_alleles(cohort, batch, chosen, _orient_either_way)
    # Where only a position is shared, other alleles make another variant.
    clashing = np.flatnonzero(_among(outcome, _UNUSABLE))
    chosen[clashing[cohort[clashing].nameless | batch[chosen[clashing]].nameless]] = -1

    is_flipped = outcome == matching.OTHER_STRAND
    flipped = np.where(_among(outcome, _SHOW_STRAND) & ~palindromes, is_flipped, UNKNOWN_STRAND).astype(np.int8)
    doubtful = strands.doubtful(flipped)
    outcome[palindromes & doubtful] = matching.AMBIGUOUS

    alleles: list[Sequence[str]] = cohort.alleles.tolist()
    given = batch.alleles.tolist()
    indexes = np.tile(np.arange(batch.alleles.shape[1], dtype=np.int8), (len(batch), 1))
    usable = (chosen >= 0) & ~_among(outcome, _UNUSABLE)
    for variant, place in zip(np.flatnonzero(usable).tolist(), chosen[usable].tolist(), strict=True):
        united = _united(tuple(alleles[variant]), tuple(given[place]), is_flipped[variant], doubtful[variant])
        if united is None:
            outcome[variant] = matching.AMBIGUOUS
        else:
            alleles[variant], indexes[place] = united
    # Where each side has only one allele of an A/T or a C/G, the other markers show the strand, as for any other.
    named_in_cohort = np.sum(cohort.alleles != "", axis=1)
    if np.sum((flipped != UNKNOWN_STRAND) & (named_in_cohort > 1)) >= _LEAST_SHARED:
        named_in_both = (named_in_cohort > 0) & np.any(batch.alleles != "", axis=1)[chosen]
        outcome[(outcome == matching.UNNAMED) & named_in_both] = matching.SWAPPED

    located = np.flatnonzero(chosen >= 0)
    found = np.full(len(batch), -1)
    found[chosen[located]] = located
    of_batch = np.full(len(batch), NEW, object)
    of_batch[chosen[located]] = outcome[located]
    is_named = _among(of_batch, (matching.SAME, matching.SWAPPED))
    of_batch[is_named] = matching.SAME
    of_batch[is_named & (indexes[:, 0] != 0)] = matching.SWAPPED
    if len(located):
        of_batch[is_named & matching.indistinguishable(batch)] = matching.BY_ORDER
    return BatchMatch(found, of_batch, ~_among(of_batch, _UNUSABLE), indexes, alleles, flipped)


def _among(outcome: Texts, phrases: Sequence[str]) -> Flags:
    return np.logical_or.reduce([outcome == phrase for phrase in phrases])


def _with_repeats(chosen: Indexes, cohort: Variants, batch: Variants) -> Indexes:
    """Pair off, in order, variants that a chip has more than once. Each of its batches would else add them again."""
    free_in_batch = np.setdiff1d(np.arange(len(batch)), chosen)
    free_in_cohort = np.flatnonzero(chosen < 0)
    if not len(free_in_batch) or not len(free_in_cohort):
        return chosen
    waiting = defaultdict(list)
    for place, key in reversed(list(zip(free_in_batch.tolist(), _keys(batch[free_in_batch]), strict=True))):
        waiting[key].append(place)
    for variant, key in zip(free_in_cohort.tolist(), _keys(cohort[free_in_cohort]), strict=True):
        if waiting.get(key):
            chosen[variant] = waiting[key].pop()
    return chosen


def _keys(variants: Variants) -> list[tuple[str, str, frozenset[str]]]:
    return list(zip(variants.names, map(bare_contig, variants.loci), matching.allele_sets(variants), strict=True))


def _orient_either_way(kept: list[str], given: list[str]) -> tuple[str, list[bool] | None]:
    """Do as `matching.orient` does. If the cohort names only one allele, the batch may be the side that knows more."""
    return _orient_once(tuple(kept), tuple(given))


@lru_cache(maxsize=4096)
def _orient_once(kept: Alleles, given: Alleles) -> tuple[str, list[bool] | None]:
    named = [allele for allele in kept if allele]
    if len(named) != 1:
        return matching.orient(list(kept), list(given))
    if len(set(given) - {""}) < 2:
        return matching.orient(["", *named], list(given))
    outcome, flags = matching.orient(list(given), list(kept))
    return outcome, flags and [True] * len(given)  # Only whether there are flags is used.


@lru_cache(maxsize=4096)
def _united(kept: Alleles, given: Alleles, flipped: bool, doubtful: bool) -> tuple[Alleles, Array] | None:
    """Return one variant's alleles with any that a batch adds, and the index among them of each `given` one.

    No kept allele moves, so that the cohort's calls hold. If the batch's strand is `doubtful`, an allele that only
    seems to be the second of an A/T or a C/G gives None.
    """
    if not any(given) or not any(kept):
        return (given if any(given) else kept), np.arange(len(given))
    if flipped:
        given = tuple(map(matching.other_strand, given))
    shows_strand = any(allele in kept for allele in given if allele)
    alleles = list(kept)
    indexes = [alleles.index(allele) if allele and allele in alleles else -1 for allele in given]
    for k, allele in enumerate(given):
        if allele and indexes[k] < 0:
            if "" not in alleles:
                alleles.append("")
            indexes[k] = alleles.index("")
            alleles[indexes[k]] = allele
    for k, allele in enumerate(given[:2]):
        if not allele:  # It is whichever of the two the file does not name.
            indexes[k] = next((index for index in (0, 1) if index not in indexes), -1)
    if doubtful and not shows_strand:  # Each side has one allele. They differ, but on which strand is not known.
        return None if matching.is_palindrome(alleles) else (kept, np.array(indexes))
    return tuple(alleles), np.array(indexes)
