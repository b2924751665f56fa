"""Kernels that are a scaled cross-product of centred codes: K = ZZ'/scale."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from scalegk.errors import InputError
from scalegk.genotypes.markers import Census, Coding
from scalegk.kernels.base import Kernel, Pairs, Projector, learned
from scalegk.variables import Floats


@dataclass(frozen=True)
class Linear(Kernel):
    coding: ClassVar[Coding]
    scale: float = learned()

    @property
    def codings(self) -> frozenset[Coding]:
        return frozenset([self.coding])

    def evaluate(self, pairs: Pairs) -> Floats:
        return pairs.product(self.coding) * (1 / self.scale)

    def feature(self, project: Projector, random: np.random.Generator) -> Floats:
        return project(self.coding) * self.scale**-0.5


@dataclass(frozen=True)
class Additive(Linear):
    name = "additive"
    coding = Coding.DOSAGE

    def fit(self, census: Census) -> Kernel:
        markers = census.markers
        return replace(self, scale=float(markers.mean @ (1 - markers.frequency)))


@dataclass(frozen=True)
class Dominance(Linear):
    name = "dominance"
    coding = Coding.HETEROZYGOSITY

    def fit(self, census: Census) -> Kernel:
        for applies, cause in (
            (census.markers.ploidy != 2, f"are polyploid (ploidy {census.markers.ploidy})"),
            (census.tally.fractional, "hold fractional dosages"),
            (not census.tally.heterozygous, "have no heterozygous call, as in inbred lines"),
        ):
            if applies:
                raise InputError(
                    f"The dominance kernel needs diploid hard calls with heterozygotes, and these genotypes "
                    f"{cause}. Fit the model without dominance."
                )
        h = census.markers.centre(self.coding)
        return replace(self, scale=float(h @ (1 - h)))


def additive() -> Kernel:
    """The genomic relationship matrix of GBLUP: G = ZZ'/(ploidy·Σpq), Z the centred dosages.

    This is the first method of VanRaden (2008).
    """
    return Additive()


def dominance() -> Kernel:
    """The dominance relationships of Su et al. (2012): D = WW'/Σh(1 − h).

    W is 1 for a heterozygote and 0 otherwise, less h = 2pq.
    """
    return Dominance()
