"""P = V⁻¹ − V⁻¹F(F'V⁻¹F)⁻¹F'V⁻¹, on which REML and BLUP both rest."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from scalegk.linalg.contract import TIGHT, Estimate, Inverse, Terms
from scalegk.linalg.operators import Covariance
from scalegk.variables import Floats

_STEP = 1e-7  # the relative residual of solves that only steer REML


@dataclass(frozen=True, eq=False)
class Projection:
    """P = V⁻¹ − BB', with B = `removed` = V⁻¹F·R and RR' = (F'V⁻¹F)⁻¹, R = `root`."""

    inverse: Inverse
    removed: Floats
    root: Floats

    @classmethod
    def of(
        cls, inverse: Inverse, fixed: Floats, block: Floats, tolerance: float = TIGHT
    ) -> tuple["Projection", Floats]:
        """P for the design `fixed`, and P·block from the same solve."""
        columns = fixed.shape[1]
        solved = inverse.solve(np.hstack([fixed, block]), tolerance)
        lower = np.linalg.cholesky(fixed.T @ solved[:, :columns])
        root = solve_triangular(lower, np.eye(columns), lower=True).T
        removed = solved[:, :columns] @ root
        return cls(inverse, removed, root), solved[:, columns:] - removed @ (removed.T @ block)

    def apply(self, block: Floats, tolerance: float = TIGHT) -> Floats:
        solved = self.inverse.solve(block, tolerance)
        solved -= self.removed @ (self.removed.T @ block)
        return solved


def terms_by_solves(covariance: Covariance, inverse: Inverse, fixed: Floats, y: Floats) -> Terms:
    """The likelihood's terms from two block solves."""
    projection, weights = Projection.of(inverse, fixed, y[:, None], _STEP)
    working = covariance.products(weights)[:, :, 0].T
    cubic = working.T @ projection.apply(working, _STEP)
    logdet = inverse.logdet()
    return Terms(
        Estimate(logdet.value - 2 * np.log(projection.root.diagonal()).sum(), logdet.covariance),
        inverse.traces(projection.removed),
        float(y @ weights[:, 0]),
        weights[:, 0] @ working,
        (cubic + cubic.T) / 2,
    )
