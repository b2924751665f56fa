"""The exact solver for any number of kernels: one tiled Cholesky factorisation for each set of variances."""

from collections.abc import Sequence

import numpy as np

from scalegk.linalg.cg import column_dots
from scalegk.linalg.cholesky import Factor, cholesky
from scalegk.linalg.contract import Estimate, Guide, Likelihood, Terms, terms_by_solves
from scalegk.linalg.guide import LanczosGuide
from scalegk.linalg.lanczos import random_signs
from scalegk.linalg.operators import Covariance
from scalegk.linalg.solvers.exact import FAINT, ExactSolver
from scalegk.linalg.span import FixedSpace
from scalegk.runtime.graph import Handle, inline
from scalegk.runtime.shelf import Shelf
from scalegk.variables import Floats

SKETCH_PROBES = 64
_ROWS_A_PROBE = 6  # for each term, from which the probes cost half as much as the inverse


class CholeskySolver(ExactSolver):
    def __init__(self, covariance: Covariance, fixed: FixedSpace, shelf: Shelf, costly: bool) -> None:
        """The factor goes on `shelf`."""
        super().__init__(covariance, fixed)
        self.shelf, self.costly = shelf, costly

    def invert(self, variances: Floats) -> "_Inverse":
        factor = cholesky(self.covariance.at(variances), self.covariance.labels, self.shelf)
        return _Inverse(self.covariance, variances, factor)

    def guide(self, y: Floats) -> Guide | None:
        kernel, *others = self.covariance.terms
        return LanczosGuide(kernel, self.fixed, y) if self.costly and len(others) == 1 else None

    def sketch(self, y: Floats) -> Likelihood | None:
        """An evaluation then takes only the factor, which is a third of the flops."""
        covariance = self.covariance

        def probed(variances: Floats) -> Terms:
            projection, signs = self.project(variances), random_signs(len(y), SKETCH_PROBES, 0)
            solved = projection.apply(signs)
            traces = np.stack([column_dots(signs, term.matmul(solved)) for term in covariance.terms])
            return terms_by_solves(covariance, projection, y, Estimate.mean_of(traces))

        count = len(covariance.terms)
        return probed if count > 2 and len(y) > _ROWS_A_PROBE * SKETCH_PROBES * count else None


class _Inverse:
    def __init__(self, covariance: Covariance, variances: Floats, factor: Factor) -> None:
        self.covariance, self.variances, self.factor = covariance, variances, factor
        self._diagonal: Floats | None = None

    def solve(self, block: Floats) -> Floats:
        return self.factor.solve(block)

    def logdet(self) -> float:
        return self.factor.logdet()

    def diagonal(self) -> Floats:
        if self._diagonal is None:
            self._diagonal = self.factor.inverse_diagonal()
        return self._diagonal

    def traces(self) -> Floats:
        (first, *others, residual), diagonals = self.variances, self.covariance.diagonals
        if not others and first * diagonals[0].mean() > FAINT * residual:
            # tr(V⁻¹V) = n gives the kernel's trace from the residual's, which needs half the work of the inverse.
            trace = self.diagonal().sum()
            return np.array([(diagonals.shape[1] - residual * trace) / first, trace])

        def summary(i: int, j: int, inverse: Handle) -> Handle:
            terms = [term.tile(i, j) for term in self.covariance.terms]
            return inline(_inner_products, inverse, terms, 1 if i == j else 2)

        traces, self._diagonal = self.factor.reduce_inverse(summary)
        return traces

    def quadratic_forms(self, blocks: Sequence[Sequence[Handle]]) -> Floats:
        return self.factor.quadratic_forms(blocks)


def _inner_products(inverse: Floats, tiles: Sequence[Floats | None], copies: int) -> Floats:
    inverse = np.asarray(inverse)

    def inner(tile: Floats) -> float:
        return float(np.vdot(inverse.diagonal() if tile.ndim == 1 else inverse, tile))

    return copies * np.array([0.0 if tile is None else inner(tile) for tile in tiles])
