"""Variants as names and alleles."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scalegk.typedefs import Flags, Indexes, Texts


@dataclass(frozen=True, eq=False)
class Variants:
    """What identifies each variant. Whatever is unknown is the empty string.

    Attributes
    ----------
    names
        The identifiers.
    loci
        The places on the genome, as ``contig:position``.
    alleles
        The alleles, (variants, 2 or more), with the reference first.
    """

    names: Texts
    loci: Texts
    alleles: Texts

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, chosen: Indexes | Flags) -> "Variants":
        return Variants(self.names[chosen], self.loci[chosen], self.alleles[chosen])

    @cached_property
    def labels(self) -> Texts:
        """What a message calls each variant."""
        return np.where(self.names != "", self.names, self.loci)

    @cached_property
    def nameless(self) -> Flags:
        """Whether each has no name, or one that only spells its position and alleles, as ``chr2:1360:A:G`` does."""
        spelled = [_spells_locus(name, locus) for name, locus in zip(self.names, self.loci, strict=True)]
        return (self.names == "") | np.array(spelled, bool)

    @property
    def default_counted(self) -> Flags:
        """Flags, (variants, alleles), for the alleles that a dosage counts by default: all but the first."""
        return np.tile(np.arange(self.alleles.shape[1]) > 0, (len(self), 1))


def bare_contig(name: str) -> str:
    """Return what is the same in ``chr1``, ``Chr1`` and ``1``."""
    return name.casefold().removeprefix("chr")


def _spells_locus(name: str, locus: str) -> bool:
    """Return whether a name begins with its contig and position, as ``chr2:1360:A:G`` and ``S2_1360`` do."""
    fields = re.split("[:_]", bare_contig(name).removeprefix("s"))
    return fields[:2] == bare_contig(locus).rsplit(":", 1)
