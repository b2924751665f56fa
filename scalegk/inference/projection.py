"""P = V⁻¹ − V⁻¹F(F'V⁻¹F)⁻¹F'V⁻¹, on which REML and BLUP both rest."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from scalegk.linalg.contract import Inverse
from scalegk.variables import Floats


@dataclass(frozen=True, eq=False)
class Projection:
    """P = V⁻¹ − BB', with B = `removed` = V⁻¹F·R and RR' = (F'V⁻¹F)⁻¹, R = `root`."""

    inverse: Inverse
    removed: Floats
    root: Floats

    @classmethod
    def of(cls, inverse: Inverse, fixed: Floats, block: Floats) -> tuple["Projection", Floats]:
        """P for the design `fixed`, and P·block from the same solve."""
        columns = fixed.shape[1]
        solved = inverse.solve(np.hstack([fixed, block]))
        lower = np.linalg.cholesky(fixed.T @ solved[:, :columns])
        root = solve_triangular(lower, np.eye(columns), lower=True).T
        removed = solved[:, :columns] @ root
        return cls(inverse, removed, root), solved[:, columns:] - removed @ (removed.T @ block)

    def apply(self, block: Floats) -> Floats:
        return self.inverse.solve(block) - self.removed @ (self.removed.T @ block)

    @property
    def logdet_fixed(self) -> float:
        """log det F'V⁻¹F."""
        return -2 * float(np.log(self.root.diagonal()).sum())
