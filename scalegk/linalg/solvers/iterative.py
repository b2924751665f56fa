"""The solver for what cannot be factored: conjugate gradient, with traces and log det from random probes.

The probes z are ±1 and the same at all variances, so REML climbs a smooth function. With M the
preconditioner, one block solve u = V⁻¹M^½z gives both

    log det V = log det M + E z'·log(M^-½·V·M^-½)·z        tr(V⁻¹V_k) = E (M^-½z)'·V_k·u
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from scalegk.errors import ConvergenceError
from scalegk.linalg.cg import Solution, conjugate_gradient
from scalegk.linalg.contract import Estimate
from scalegk.linalg.operators import Covariance, CrossCovariance, WeightedSum
from scalegk.linalg.preconditioner import Preconditioner, Subspace
from scalegk.runtime.graph import run
from scalegk.runtime.progress import stage
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Floats

PROBES = 64  # the Monte Carlo error of a variance is about its standard error over √probes
RANK = 256
_MOST_PROBES = 4096
_COLUMNS = 256  # targets solved for at a time
_SOLVE_TOLERANCE = 1e-10
_PROBE_TOLERANCE = 1e-7
_FORM_TOLERANCE = 1e-6  # the error of b'x is the square of the residual


@dataclass(frozen=True, eq=False)
class IterativeSolver:
    covariance: Covariance
    subspace: Subspace
    seed: int
    probes: int

    @classmethod
    def start(cls, covariance: Covariance, seed: int, probes: int = PROBES) -> "IterativeSolver":
        rank = min(RANK, max(covariance.tiling.length // 4, 1))
        return cls(covariance, Subspace.find(covariance, rank, np.random.default_rng([seed, 0])), seed, probes)

    def invert(self, variances: Floats) -> "_Inverse":
        return _Inverse(self, self.covariance.at(variances), self.subspace.preconditioner(variances))

    def refined(self) -> "IterativeSolver":
        if self.probes >= _MOST_PROBES:
            raise ConvergenceError(
                f"The Monte Carlo error of REML is still too large with {self.probes} probes. Use the cholesky solver."
            )
        return replace(self, probes=2 * self.probes)

    def signs(self) -> Floats:
        shape = (self.probes, self.covariance.tiling.length)
        return np.where(np.random.default_rng([self.seed, 1]).random(shape).T < 0.5, -1.0, 1.0)


@dataclass(frozen=True, eq=False)
class _Inverse:
    solver: IterativeSolver
    matrix: WeightedSum
    preconditioner: Preconditioner

    def solve(self, block: Floats) -> Floats:
        return self._solve(block, _SOLVE_TOLERANCE).x

    def logdet(self) -> Estimate:
        return Estimate.mean_of(self.preconditioner.logdet + self._probed.log_quadrature())

    def traces(self, removed: Floats) -> Estimate:
        # B is taken out of each probe, so the directions of the fixed effects add no noise.
        signs = self.solver.signs()
        solved = self._probed.x - removed @ (removed.T @ self.preconditioner.power(0.5, signs))
        left = self.preconditioner.power(-0.5, signs)
        draws = [np.einsum("rp,rp->p", left, term.matmul(solved)) for term in self.solver.covariance.terms]
        return Estimate.mean_of(np.stack(draws))

    def quadratic_forms(self, cross: CrossCovariance) -> Floats:
        pieces = [
            (target, at)
            for target, size in enumerate(cross.targets.sizes)
            for at in Tiling.regular(size, _COLUMNS).slices
        ]
        forms = []
        with stage("Reliabilities", len(pieces)) as advance:
            for target, at in pieces:
                block = run(_columns, cross.column_block(target), at)
                forms.append(np.einsum("rv,rv->v", block, self._solve(block, _FORM_TOLERANCE).x))
                advance()
        return np.concatenate(forms)

    @cached_property
    def _probed(self) -> Solution:
        return self._solve(self.preconditioner.power(0.5, self.solver.signs()), _PROBE_TOLERANCE)

    def _solve(self, block: Floats, tolerance: float) -> Solution:
        return conjugate_gradient(self.matrix.matmul, block, partial(self.preconditioner.power, -1), tolerance)


def _columns(tiles: Sequence[Floats], at: slice) -> Floats:
    return np.concatenate([tile[:, at] for tile in tiles])
