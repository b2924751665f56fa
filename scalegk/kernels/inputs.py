"""What a kernel may ask of the user's data besides the calls."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from scalegk.formats.tables.frames import Frame
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.markers import Census, MarkerSums
from scalegk.genotypes.variants import Variants
from scalegk.genotypes.views import GenotypeView
from scalegk.pedigree.relationships import Pedigree
from scalegk.pedigree.table import PedigreeTable
from scalegk.typedefs import Array, Flags, Texts


class Inputs(Protocol):
    """What the user gave besides calls. A kernel takes what it needs from it before any call is read.

    Attributes
    ----------
    samples
        The ids of the samples.
    variants
        All variants of the genotypes, whether they vary or not.
    seed
        The seed of anything that a kernel draws.
    """

    samples: Texts
    variants: Variants
    seed: int

    def contigs(self) -> Texts:
        """Return the name of each variant's contig."""

    def annotation(self, name: str) -> Array | None:
        """Return a variable along the variants, if there is one of that name."""

    def levels(self, column: str) -> list[str]:
        """Return the labels that the records have in a column."""

    def pedigree_rows(self) -> PedigreeTable:
        """Return the pedigree as it was given, which may be empty."""

    def pedigree(self) -> Pedigree:
        """Return the pedigree, with all samples among its members."""

    def moved(self, location: str) -> str | Frame:
        """Return where a file that a model names is now, or the DataFrame that takes its place."""


@dataclass(frozen=True, eq=False)
class TrainingCalls:
    """The training genotypes, as a kernel may learn from them.

    Attributes
    ----------
    census
        The allele counts of the calls as they were made.
    cohort
        The calls themselves. An `immediate` kernel does not need them.
    has_calls
        Whether each sample has any call. An `immediate` kernel does not need it.
    imputed
        The allele counts with the imputed calls, if any sample was imputed.
    """

    census: Census
    cohort: Cohort | None = None
    has_calls: Flags | None = None
    imputed: MarkerSums | None = None

    def census_of(self, view: GenotypeView) -> Census:
        """Return the census of a view's markers, with missing calls as that view fills them."""
        markers = self.census.markers
        positions = view.places(markers)
        if view.seed is not None:  # drawn calls have to be counted, in a pass of their own
            assert self.cohort is not None
            tally = self.cohort.tally(replace(view, diploid=False), markers)
            tally = tally[np.flatnonzero(view.markers(markers).varies)]
        elif self.imputed is None or view.as_called:
            tally = self.census.tally[positions]
        else:
            tally = self.imputed[positions]
        return Census(markers[positions], tally, self.census.samples)
