"""Kernels that fall with the distance between genotypes."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from scalegk.errors import InputError
from scalegk.genotypes.markers import Census, Coding
from scalegk.kernels.base import Kernel, Pairs, Projector, learned
from scalegk.variables import Floats


@dataclass(frozen=True)
class Gaussian(Kernel):
    name = "gaussian"
    h: float = 1.0
    theta: float = learned()

    def __post_init__(self) -> None:
        if not (isinstance(self.h, Real) and 0 < self.h < math.inf):
            raise InputError(f"The bandwidth h of the gaussian kernel must be a positive number, not {self.h!r}.")

    @property
    def codings(self) -> frozenset[Coding]:
        return frozenset([Coding.DOSAGE])

    def fit(self, census: Census) -> Kernel:
        return replace(self, h=float(self.h), theta=float(self.h) / census.mean_squared_distance)

    def evaluate(self, pairs: Pairs) -> Floats:
        exponent = pairs.squared_distance(Coding.DOSAGE) * -self.theta
        return np.exp(exponent, out=exponent)

    def feature(self, project: Projector, random: np.random.Generator) -> Floats:
        """Random Fourier features (Rahimi and Recht 2007)."""
        angles = math.sqrt(2 * self.theta) * project(Coding.DOSAGE)
        return math.sqrt(2) * np.cos(angles + np.pi / 4 * random.choice([1, 3, 5, 7], angles.shape[1]))


def gaussian(h: float = 1.0) -> Kernel:
    """The Gaussian kernel of RKHS regression: exp(−h·d²/mean d²).

    d is the Euclidean distance between two samples' dosages, and the mean is over the distinct pairs of
    training samples. A larger `h` makes similarity fall faster.
    """
    return Gaussian(h)
