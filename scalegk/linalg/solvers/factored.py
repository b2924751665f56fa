"""The exact solver for any number of kernels: one tiled Cholesky factorisation for each set of variances."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scalegk.linalg.cholesky import Factor, cholesky
from scalegk.linalg.contract import Estimate, exact_traces
from scalegk.linalg.operators import Covariance, CrossCovariance
from scalegk.runtime.graph import Handle, inline
from scalegk.variables import Floats


@dataclass(frozen=True, eq=False)
class CholeskySolver:
    covariance: Covariance

    def invert(self, variances: Floats) -> "_Inverse":
        return _Inverse(self.covariance, cholesky(self.covariance.at(variances), self.covariance.labels))

    def refined(self) -> "CholeskySolver":
        return self


@dataclass(frozen=True, eq=False)
class _Inverse:
    covariance: Covariance
    factor: Factor

    def solve(self, block: Floats) -> Floats:
        return self.factor.solve(block)

    def logdet(self) -> Estimate:
        return Estimate.exact(self.factor.logdet())

    def traces(self, removed: Floats) -> Estimate:
        def summary(i: int, j: int, inverse: Handle) -> Handle:
            terms = [term.tile(i, j) for term in self.covariance.terms]
            return inline(_inner_products, inverse, terms, 1 if i == j else 2)

        return exact_traces(self.covariance, self.factor.reduce_inverse(summary), removed)

    def quadratic_forms(self, cross: CrossCovariance) -> Floats:
        return self.factor.quadratic_forms([cross.column_block(t) for t in range(len(cross.targets))])


def _inner_products(inverse: Floats, tiles: Sequence[Floats | None], copies: int) -> Floats:
    def inner(tile: Floats) -> float:
        return float(np.vdot(inverse.diagonal() if tile.ndim == 1 else inverse, tile))

    return copies * np.array([0.0 if tile is None else inner(tile) for tile in tiles])
