"""What REML and BLUP ask of a solver. They are written once, against this."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from scalegk.linalg.operators import Covariance, CrossCovariance
from scalegk.variables import Floats


@dataclass(frozen=True, eq=False)
class Estimate:
    """A vector with the covariance of its Monte Carlo error, which is zero when it is exact."""

    value: Floats
    covariance: Floats

    @classmethod
    def exact(cls, value: Floats | float) -> "Estimate":
        value = np.atleast_1d(value)
        return cls(value, np.zeros((len(value), len(value))))

    @classmethod
    def mean_of(cls, draws: Floats) -> "Estimate":
        """From independent draws, (quantities, draws)."""
        draws = np.atleast_2d(draws)
        return cls(draws.mean(axis=1), np.atleast_2d(np.cov(draws)) / draws.shape[1])

    @property
    def error(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())


class Inverse(Protocol):
    """V⁻¹ at one set of variances."""

    def solve(self, block: Floats) -> Floats:
        """V⁻¹·block, for a block of vectors (rows, vectors)."""

    def logdet(self) -> Estimate:
        """log det V."""

    def traces(self, removed: Floats) -> Estimate:
        """tr((V⁻¹ − BB')·V_k) for each term V_k, where B = `removed`. REML's P has this form."""

    def quadratic_forms(self, cross: CrossCovariance) -> Floats:
        """c'V⁻¹c for the covariance c between each target sample and the records."""


class Solver(Protocol):
    """A way to invert the members of one family of covariances."""

    @property
    def covariance(self) -> Covariance: ...

    def invert(self, variances: Floats) -> Inverse: ...

    def refined(self) -> "Solver":
        """A solver with less Monte Carlo error; an exact solver returns itself."""


def exact_traces(covariance: Covariance, of_inverse: Floats, removed: Floats) -> Estimate:
    """`Inverse.traces`, given tr(V⁻¹V_k) for each term."""
    return Estimate.exact(of_inverse - np.einsum("krv,rv->k", covariance.products(removed), removed))
