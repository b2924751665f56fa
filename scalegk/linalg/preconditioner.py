"""A low-rank preconditioner for covariances with a few huge eigenvalues, as structured cohorts have."""

from dataclasses import dataclass

import numpy as np

from scalegk.linalg.operators import Covariance
from scalegk.variables import Floats

_POWER_STEPS = 2


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """M = U·diag(values)·U' + rest·(I − UU'), where U = basis·rotation has orthonormal columns."""

    basis: Floats
    rotation: Floats
    values: Floats
    rest: float

    def power(self, exponent: float, block: Floats) -> Floats:
        """M^exponent·block."""
        core = self.rotation * (self.values**exponent - self.rest**exponent) @ self.rotation.T
        result = self.basis @ (core @ (self.basis.T @ block))
        result += self.rest**exponent * block
        return result

    @property
    def logdet(self) -> float:
        return float(np.log(self.values).sum() + (len(self.basis) - len(self.values)) * np.log(self.rest))


@dataclass(frozen=True, eq=False)
class Subspace:
    """A basis Q near the terms' leading eigenvectors, with Q'V_kQ and tr V_k. It serves all variances."""

    basis: Floats
    cores: Floats
    traces: Floats

    @classmethod
    def find(cls, covariance: Covariance, rank: int, random: np.random.Generator) -> "Subspace":
        """Randomised subspace iteration (Halko et al. 2011), in three passes over each term."""
        traces = covariance.diagonals.sum(axis=1)
        kernels = covariance.at(np.append(1 / np.where(traces > 0, traces, np.inf)[:-1], 0))
        basis = random.standard_normal((covariance.tiling.length, rank))
        for _ in range(_POWER_STEPS):
            basis = np.linalg.qr(kernels.matmul(basis)).Q
        return cls(basis, np.stack([basis.T @ term.matmul(basis) for term in covariance.terms]), traces)

    def preconditioner(self, variances: Floats) -> Preconditioner:
        """V itself within the subspace, and its mean eigenvalue outside."""
        values, rotation = np.linalg.eigh(np.tensordot(variances, self.cores, 1))
        rows, rank = self.basis.shape
        rest = (variances @ self.traces - values.sum()) / (rows - rank)
        # No eigenvalue of V is below the residual variance, though rounding can suggest one.
        return Preconditioner(self.basis, rotation, np.maximum(values, variances[-1]), max(rest, variances[-1]))
