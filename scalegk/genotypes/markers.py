"""What is learnt about each marker from the training samples."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from scalegk.variables import Flags, Floats


class Coding(Enum):
    """The number that stands for a call."""

    DOSAGE = "dosage"
    HETEROZYGOSITY = "heterozygosity"


@dataclass(frozen=True, eq=False)
class Markers:
    """The mean dosage of each marker, on which all samples, new ones too, are centred."""

    mean: Floats
    ploidy: int

    @cached_property
    def frequency(self) -> Floats:
        return self.mean / self.ploidy

    @cached_property
    def varies(self) -> Flags:
        """False for monomorphic and all-missing markers, which add nothing to any kernel."""
        return (self.frequency > 0) & (self.frequency < 1)

    def centre(self, coding: Coding) -> Floats:
        """The expected code of a call, which a missing call takes: the mean dosage, or 2pq."""
        return self.mean if coding is Coding.DOSAGE else 2 * self.frequency * (1 - self.frequency)


@dataclass(frozen=True, eq=False)
class Tally:
    """Sums over samples for each marker, and what else a pass over the calls shows."""

    called: Floats
    total: Floats
    squares: Floats
    heterozygous: bool
    fractional: bool

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.called + other.called,
            self.total + other.total,
            self.squares + other.squares,
            self.heterozygous or other.heterozygous,
            self.fractional or other.fractional,
        )


@dataclass(frozen=True, eq=False)
class Census:
    """All that a kernel may learn from the training genotypes. `samples` counts those that have calls."""

    markers: Markers
    tally: Tally
    samples: int

    @property
    def mean_squared_distance(self) -> float:
        """The mean of ‖x_i − x_j‖² over distinct pairs, which is 2·Σ‖x_i − mean‖²/(n − 1)."""
        spread = np.sum(self.tally.squares - self.tally.total * self.markers.mean)
        return float(2 * spread / max(self.samples - 1, 1))


def markers_of(tally: Tally, ploidy: int) -> Markers:
    """The means of the observed calls; zero for a marker with none."""
    return Markers(tally.total / np.maximum(tally.called, 1), ploidy)
