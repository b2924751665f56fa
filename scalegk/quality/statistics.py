"""All that is counted for each sample and each marker, before any of them is judged."""

from dataclasses import dataclass

import numpy as np

from scalegk.errors import InputError
from scalegk.genotypes.call_bits import best_of_stretches
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.duplicates import are_common
from scalegk.genotypes.markers import Markers, markers_of
from scalegk.genotypes.source import Source
from scalegk.quality.call_rates import Chips
from scalegk.quality.counts import SampleCounts, genotype_counts
from scalegk.quality.hardy_weinberg import exact_p_values, inbreeding
from scalegk.quality.sexes import INBRED, SexChromosomes, Sexes
from scalegk.typedefs import Flags, Floats, Indexes


@dataclass(frozen=True, eq=False)
class Statistics:
    """The counts of a cohort, with its chips and sexes.

    Attributes
    ----------
    markers, marker_calls
        The markers' means, and how many samples have a call at each.
    genotypes
        How many have each dosage as a hard call, (ploidy + 1, markers).
    inbreeding, p_values
        Each marker's F, and its exact test of Hardy–Weinberg equilibrium.
    autosomal, common
        Flags for the markers outside the sex chromosomes, and for those of them that can tell samples apart.
    sample_calls
        How many calls each sample has.
    at_autosomal, at_common
        Its counts at those markers.
    chips, sexes
        Its chip and its sex.
    """

    markers: Markers
    marker_calls: Floats
    genotypes: Floats
    inbreeding: Floats
    p_values: Floats
    autosomal: Flags
    common: Flags
    sample_calls: Floats
    at_autosomal: SampleCounts
    at_common: SampleCounts
    chips: Chips
    sexes: Sexes

    @classmethod
    def of(cls, cohort: Cohort, source: Source) -> "Statistics":
        """Count the calls of a cohort, which has been read from this source."""
        tally = cohort.tally()
        markers = markers_of(tally, source.ploidy)
        chromosomes = SexChromosomes.find(cohort, markers, source.contigs, source.sex_of_ids)
        autosomal = chromosomes.autosomal
        if not tally.called[autosomal].any():
            raise InputError("No sample has any call, so there is nothing to check. Is the missing-value code right?")
        common = autosomal & are_common(markers)
        genotypes = genotype_counts(cohort, source.ploidy)
        p_values = np.full(len(autosomal), np.nan)
        if source.ploidy == 2:
            p_values[autosomal] = exact_p_values(genotypes[:, autosomal])

        # Each marker is in one of these, so that together they take one pass.
        at_common = SampleCounts.of(cohort, markers, common)
        at_autosomal = at_common + SampleCounts.of(cohort, markers, autosomal & ~common)
        at_telling = SampleCounts.of(cohort, markers, chromosomes.telling)
        at_others = SampleCounts.of(cohort, markers, ~autosomal & ~chromosomes.telling)
        return cls(
            markers=markers,
            marker_calls=tally.called,
            genotypes=genotypes,
            inbreeding=inbreeding(genotypes),
            p_values=p_values,
            autosomal=autosomal,
            common=common,
            sample_calls=at_autosomal.called + at_telling.called + at_others.called,
            at_autosomal=at_autosomal,
            at_common=at_common,
            chips=Chips.of(cohort, autosomal, tally.called),
            sexes=Sexes.of(
                source.sex_of_ids, at_telling, at_common.relative_heterozygosity, chromosomes.hemizygous_sex
            ),
        )

    @property
    def hard_calls(self) -> Floats:
        """How many samples have a hard call at each marker."""
        return self.genotypes.sum(axis=0)

    @property
    def inbred(self) -> Flags:
        """Whether each sample is an inbred line."""
        return self.at_common.relative_heterozygosity < INBRED

    def spread(self, map_order: Indexes, eligible: Flags, most: int) -> Indexes:
        """Return up to so many of each chip's `eligible` markers, spread evenly and in the order of the map.

        The best called are taken, so the chips share as many as they can.
        """
        is_chosen = np.zeros(len(map_order), bool)
        for has_marker in self.chips.has_marker:
            places = map_order[(eligible & has_marker)[map_order]]
            if len(places):
                is_chosen[best_of_stretches(places, self.hard_calls, most)] = True
        return map_order[is_chosen[map_order]]
