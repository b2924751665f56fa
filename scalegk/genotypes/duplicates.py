"""Find samples that are one line under several ids, without comparing all pairs.

Each sample is reduced to its calls at about a thousand markers. The samples are then sorted many times, each time by
other markers, and only neighbours are compared. Two copies of a line become neighbours in any sort whose first markers
have no typing error or missing call. The cost is n·log n for n samples.
"""

from dataclasses import dataclass

import numpy as np

from scalegk.genotypes.call_bits import WORD, CallBits, best_of_stretches, call_bits, count_bits, packed
from scalegk.genotypes.calls import Calls
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.markers import Census, Markers
from scalegk.genotypes.uncertain_dosages import differ_where_uncertain
from scalegk.typedefs import Array, Flags, Floats, Indexes

SAME_LINE = 0.1  # the most that two copies differ, as a share of what two different samples do
DISCORDANCE_OF_ERRORS = 0.02  # the share of their calls at which two copies differ if each has 1% of errors
LEAST_SHARED_CALLS = 50
_MARKERS = 1024  # in a fingerprint
_LEAST_FREQUENCY = 0.05  # at rarer markers, typing errors are about as common as true differences
_RANDOM_PAIRS = 2000


def are_common(markers: Markers) -> Flags:
    """Flag the markers whose rarer allele is common enough to tell samples apart."""
    return np.minimum(markers.frequency, 1 - markers.frequency) >= _LEAST_FREQUENCY


def error_inflation(markers: Markers, calls: Floats) -> float:
    """Return how many markers' typing errors gather at each common one, given the number of `calls` at each.

    That is 1, unless the samples are so few that one wrong call makes a marker common.
    """
    common = are_common(markers)
    if calls.max() * _LEAST_FREQUENCY > 1 or not common.any():
        return 1.0
    return float(np.count_nonzero(calls) / common.sum())


def random_pairs(candidates: Indexes) -> Indexes:
    """Return pairs of different `candidates`, (2, pairs), that are the same in every run."""
    pairs = np.random.default_rng(0).choice(candidates, (2, _RANDOM_PAIRS))
    return pairs[:, pairs[0] != pairs[1]]


def usual_discordance(differences: Indexes, shared: Indexes) -> float:
    """Return the share of calls at which random pairs differ. Its lower quartile is that within a breed."""
    comparable = shared >= LEAST_SHARED_CALLS
    if not comparable.any():
        return 0.0
    return float(np.quantile(differences[comparable] / shared[comparable], 0.25))


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """The calls of all samples at a few markers.

    Attributes
    ----------
    chosen
        The places of those markers.
    bits
        The calls.
    sort_keys
        Whether each dosage is above the mean, (samples, words), with the markers in a shuffled order.
    """

    chosen: Indexes
    bits: CallBits
    sort_keys: Array

    @classmethod
    def of(cls, cohort: Cohort, census: Census) -> "Fingerprints | None":
        """Take the fingerprints of a cohort, or return None if too few of its markers are common."""
        common = np.flatnonzero(are_common(census.markers))
        if len(common) < LEAST_SHARED_CALLS:
            return None
        # The best called marker of each stretch is on all chips, if any is.
        chosen = best_of_stretches(common, census.tally.called, _MARKERS)
        words = np.concatenate(cohort.map_tiles(_fingerprint, chosen, census.markers[chosen]), axis=1)
        return cls(chosen, CallBits(words[1:]), words[0])

    def duplicates(self, candidates: Indexes, sorts_a_word: int = 8) -> Indexes:
        """Return pairs of the `candidates`, (2, pairs), that connect all copies of each line.

        Each further sort puts other markers of a word first, and so finds more of the copies that lack many calls.
        """
        duplicates = np.empty((2, 0), np.intp)
        if len(candidates) < 2:
            return duplicates
        different, shared = self._compare(random_pairs(candidates))
        tolerance = SAME_LINE * usual_discordance(count_bits(different), shared)
        for word in self.sort_keys.T:
            keys = word[candidates]
            for shift in range(0, WORD, WORD // sorts_a_word):
                rotated = (keys << shift) | (keys >> (WORD - shift))
                order = candidates[np.argsort(rotated, kind="stable")]
                duplicates = np.hstack([duplicates, self._duplicate_neighbours(order, tolerance)])
            duplicates = np.unique(duplicates, axis=1)
        return duplicates

    def _compare(self, pairs: Indexes, words: slice = slice(None)) -> tuple[Array, Indexes]:
        """Return the bits of the markers at which each pair differs, and the count of those that both have called."""
        bits = CallBits(self.bits.at_least[..., words])
        different, shared = bits[pairs[0]].differences(bits[pairs[1]])
        return different, count_bits(shared)

    def _duplicate_neighbours(self, order: Indexes, tolerance: float) -> Indexes:
        """Return the pairs of samples, (2, pairs), that follow each other in this order and are one line."""
        neighbours = np.stack([order[:-1], order[1:]])
        # A look at two words rules out nearly all pairs, at an eighth of the cost.
        different, shared = self._compare(neighbours, words=slice(2))
        alike = neighbours[:, count_bits(different) <= 2 * tolerance * shared + 3]
        return alike[:, self._same_line(alike, tolerance)]

    def _same_line(self, pairs: Indexes, tolerance: float) -> Flags:
        """Flag the pairs that differ at no more than a share `tolerance` of their calls, and not in segments."""
        different, shared = self._compare(pairs)
        differences = count_bits(different)
        # Typing errors are scattered, whereas sister lines differ in whole segments, and so at adjacent markers.
        adjacent_differences = count_bits(different & (different >> 1))
        in_segments = adjacent_differences > np.maximum(differences / 5, 2)
        return (shared >= LEAST_SHARED_CALLS) & (differences <= tolerance * shared) & ~in_segments


def duplicate_pairs(cohort: Cohort, census: Census, candidates: Indexes) -> Indexes:
    """Return pairs of the `candidates`, (2, pairs), that connect all copies of each line."""
    fingerprints = Fingerprints.of(cohort, census)
    if fingerprints is None:
        return np.empty((2, 0), np.intp)
    return confirmed_by_dosages(cohort, census, fingerprints.duplicates(candidates))


def confirmed_by_dosages(cohort: Cohort, census: Census, pairs: Indexes) -> Indexes:
    """Return those of some `pairs` with the same hard calls whose other dosages are alike too."""
    if not census.tally.fractional:
        return pairs
    markers = census.markers
    return pairs[:, ~differ_where_uncertain(cohort, markers, are_common(markers), census.tally.called, pairs)]


def _fingerprint(calls: Calls, chosen: Indexes, markers: Markers) -> Array:
    """Return the sort keys of one tile, and then its `CallBits.at_least`. A missing call sorts as the mean does."""
    bits = call_bits(calls, chosen, markers.ploidy)
    above = ~bits[0] & packed(np.rint(markers.mean) > markers.mean)
    for dosage in range(1, markers.ploidy + 1):
        above |= bits[dosage] & packed(dosage > markers.mean)
    shuffle = np.random.default_rng(0).permutation(len(chosen))
    sort_keys = packed(np.unpackbits(above.view(np.uint8), axis=1, bitorder="little").take(shuffle, axis=1) > 0)
    return np.concatenate([sort_keys[None], bits])
