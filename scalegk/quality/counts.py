"""Counts of calls and of heterozygotes, by sample and by marker."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from scalegk.genotypes.call_bits import hard_calls
from scalegk.genotypes.calls import Calls, HeldCalls
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.markers import Markers
from scalegk.genotypes.packed_calls import PackedCalls
from scalegk.genotypes.recoding import as_dosage
from scalegk.typedefs import Array, Flags, Floats, Indexes, Texts


def share(part: Array, whole: Array | float) -> Floats:
    """Divide one count by another, with NaN where there is nothing to divide by."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=np.greater(whole, 0))


def first_reasons(faults: dict[str, Flags]) -> Texts:
    """Return the name of the first fault that each has, or ""."""
    return np.select(list(faults.values()), list(faults), "").astype(object)


@dataclass(frozen=True, eq=False)
class SampleCounts:
    """Each sample's counts over some markers.

    Attributes
    ----------
    called, hard, heterozygous
        Its calls, those that are hard calls, and those of them that have both alleles.
    expected
        How many of its hard calls would be heterozygous if alleles met at random.
    """

    called: Floats
    hard: Floats
    heterozygous: Floats
    expected: Floats

    @classmethod
    def of(cls, cohort: Cohort, markers: Markers, counted: Flags) -> "SampleCounts":
        """Count over the flagged markers."""
        places = np.flatnonzero(counted)
        if not len(places):
            return cls(*np.zeros((4, cohort.tiling.length)))
        return cls(*np.hstack(cohort.map_tiles(_count_by_sample, places, markers[places])))

    def __add__(self, other: "SampleCounts") -> "SampleCounts":
        return SampleCounts(
            self.called + other.called,
            self.hard + other.hard,
            self.heterozygous + other.heterozygous,
            self.expected + other.expected,
        )

    @property
    def relative_heterozygosity(self) -> Floats:
        """The heterozygous calls over those expected: about 1 under random mating, and 0 for an inbred line."""
        return share(self.heterozygous, self.expected)


def genotype_counts(cohort: Cohort, ploidy: int) -> Floats:
    """Count the samples that have each dosage as a hard call, (ploidy + 1, markers)."""
    return cohort.total(_count_genotypes, np.empty((cohort.tiling.length, 0)), ploidy)


def calls_by_group(cohort: Cohort, groups: Indexes, count: int) -> Floats:
    """Count the calls of so many groups at each marker, (groups, markers). A sample of group −1 is in none."""
    membership = groups[:, None] == np.arange(count)
    return np.rint(cohort.total(_count_calls, membership.astype(float)).T)


def heterozygosity_among(cohort: Cohort, markers: Markers, places: Indexes, counted: Flags) -> Floats:
    """Return the `counted` samples' heterozygous calls over those expected, at the markers at these `places`."""
    heterozygous, hard = cohort.total(_count_heterozygous, counted[:, None].astype(float), places, markers.ploidy)
    return share(heterozygous, hard * _chance_of_both_alleles(markers[places]))


def _chance_of_both_alleles(markers: Markers) -> Floats:
    return 1 - markers.frequency**markers.ploidy - (1 - markers.frequency) ** markers.ploidy


# What follows runs in tasks.


def _count_by_sample(calls: Calls, places: Indexes, markers: Markers) -> Floats:
    """Return the arrays of `SampleCounts` for one tile."""
    if len(places) < calls.markers:
        calls = calls.take(places)
    chance = _chance_of_both_alleles(markers)
    called = calls.sum_by_sample(_is_called)
    hard = called if isinstance(calls, PackedCalls) else calls.sum_by_sample(_is_hard)
    heterozygous = calls.sum_by_sample(partial(_is_heterozygous, markers.ploidy))
    return np.array([called, hard, heterozygous, calls.sum_by_sample(partial(_where_hard, chance))])


def _is_called(dosage: Array, span: slice) -> Floats:
    return 1.0 - np.isnan(dosage)


def _is_hard(dosage: Array, span: slice) -> Flags:
    return ~np.isnan(hard_calls(dosage))


def _is_heterozygous(ploidy: int, dosage: Array, span: slice) -> Flags:
    whole = hard_calls(dosage)
    return (whole > 0) & (whole < ploidy)


def _where_hard(values: Floats, dosage: Array, span: slice) -> Floats:
    return _is_hard(dosage, span) * values[span, None]


def _count_genotypes(tile: HeldCalls, no_weights: Floats, ploidy: int) -> Floats:
    calls = tile.load()
    if isinstance(calls, PackedCalls):
        sums = calls.tally()
        twos = (sums.squares - sums.total) / 2
        ones = sums.total - 2 * twos
        return np.array([sums.called - ones - twos, ones, twos])
    counts = np.empty((ploidy + 1, calls.markers))
    for span in calls.strips():
        whole = hard_calls(calls.recoded(as_dosage, span, np.float32))
        for dosage in range(ploidy + 1):
            counts[dosage, span] = np.count_nonzero(whole == dosage, axis=1)
    return counts


def _count_heterozygous(tile: HeldCalls, weights: Floats, places: Indexes, ploidy: int) -> Floats:
    calls = tile.load().take(places)
    return np.hstack(
        [calls.back_project(recode, weights) for recode in (partial(_is_heterozygous, ploidy), _is_hard)]
    ).T


def _count_calls(tile: HeldCalls, membership: Floats) -> Floats:
    return tile.load().back_project(_is_called, membership)
