"""Tiled Cholesky factorisation A = LL', and what follows from the factor.

Tiles may be ragged. Each task makes a new tile from finished ones, so Dask may repeat or move any of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import add

import numpy as np

from scalegk.errors import NotPositiveDefiniteError
from scalegk.linalg import lapack
from scalegk.linalg.operators import Operator
from scalegk.linalg.tiled import share_rows, transposed
from scalegk.runtime.graph import Graph, Handle, inline
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Floats, Texts

# Products of tiles in one task. More means fewer tasks, but more tiles that must meet on one worker.
_GROUP = 8


def _less_products(start: Floats | float, pairs: Sequence[Sequence[Floats]]) -> Floats:
    """start − Σ a·b."""
    total = pairs[0][0] @ pairs[0][1]
    term = None
    for a, b in pairs[1:]:
        term = np.matmul(a, b, out=term)
        total += term
    return np.subtract(start, total, out=total)


def _subtract(graph: Graph, start: Handle, pairs: list[list[Handle]], group: int = _GROUP) -> Handle:
    """Add the tasks for start − Σ a·b.

    The last pair, whose tiles are the last to be finished, has a task of its own, so that the others
    need not wait for it. That task is left inline, for the caller to use.
    """
    if not pairs:
        return start
    for first in range(0, len(pairs) - 1, group):
        start = graph.add(_less_products, start, pairs[first : min(first + group, len(pairs) - 1)])
    return inline(_less_products, start, pairs[-1:])


def _factor_tile(tile: Floats, labels: Texts) -> Floats:
    factor, failed = lapack.cholesky(tile)
    if failed is not None:
        raise NotPositiveDefiniteError(
            f"The covariance matrix is not positive definite at sample {labels[failed]!r}: its row is not "
            "finite, or is a combination of earlier rows. Check that sample's genotypes and records."
        )
    return factor


def cholesky(matrix: Operator, labels: Texts) -> "Factor":
    """Factor `matrix`, at n³/3 flops. `labels` name its rows, for the error if it is not positive definite."""
    graph, tiling = Graph(), matrix.tiling
    tiles: dict[tuple[int, int], Handle] = {}
    for j, at in enumerate(tiling.slices):
        for i in range(j, len(tiling)):
            # S = A_ij − Σ_k<j L_ik·L_jk'
            rest = _subtract(graph, matrix.tile(i, j), [[tiles[i, k], transposed(tiles[j, k])] for k in range(j)])
            if i == j:  # L_jj·L_jj' = S
                tiles[i, j] = graph.add(_factor_tile, rest, labels[at])
            else:  # L_ij = S·L_jj'⁻¹
                tiles[i, j] = graph.add(lapack.solve_lower, tiles[j, j], rest, True, True)
    return Factor(tiling, graph.persist_all(tiles, "Factoring"))


@dataclass(frozen=True, eq=False)
class Factor:
    """The tiles of L, on and below the diagonal."""

    tiling: Tiling
    tiles: Mapping[tuple[int, int], Handle]

    def logdet(self) -> float:
        """log det A."""
        graph = Graph()
        return float(sum(graph.compute([graph.add(_logdet, self.tiles[i, i]) for i in range(len(self.tiling))])))

    def solve(self, block: Floats) -> Floats:
        """A⁻¹·block. A task uses one tile, and so goes to it: only vectors travel."""
        graph, count = Graph(), len(self.tiling)
        x = self._forward(graph, share_rows(graph, block, self.tiling), 1)
        for i in reversed(range(count)):
            # x_i = L_ii'⁻¹·(y_i − Σ_k>i L_ki'·x_k)
            pairs = [[transposed(self.tiles[k, i]), x[k]] for k in range(count - 1, i, -1)]
            rest = graph.add(np.asarray, _subtract(graph, x[i], pairs, 1))
            x[i] = graph.add(lapack.solve_lower, self.tiles[i, i], rest, True)
        return np.concatenate(graph.compute(x))

    def quadratic_forms(self, blocks: Sequence[Sequence[Handle]]) -> Floats:
        """c'A⁻¹c = ‖L⁻¹c‖² for each column c of `blocks`, each of which is a column of tiles."""
        graph = Graph()
        sums = [
            graph.add_tree(add, [graph.add(_squares, y) for y in self._forward(graph, block, _GROUP)])
            for block in blocks
        ]
        return np.concatenate(graph.compute(sums, "Reliabilities"))

    def reduce_inverse(self, summary: Callable[[int, int, Handle], Handle]) -> Floats:
        """Σ summary(i, j, Z_ij) over the lower triangle of Z = A⁻¹, at 2n³/3 flops. Z is not kept.

        Z comes from Takahashi's recurrence, last column first, with Y_kj = L_kj·L_jj⁻¹.
        """
        graph, count = Graph(), len(self.tiling)
        z: dict[tuple[int, int], Handle] = {}
        for j in reversed(range(count)):
            below = range(count - 1, j, -1)
            y = {k: graph.add(lapack.solve_lower, self.tiles[j, j], self.tiles[k, j], False, True) for k in below}
            for i in below:  # Z_ij = −Σ_k>j Z_ik·Y_kj
                pairs = [[z[i, k] if i >= k else transposed(z[k, i]), y[k]] for k in below]
                z[i, j] = graph.add(np.asarray, _subtract(graph, 0.0, pairs))
            # Z_jj = (L_jj·L_jj')⁻¹ − Σ_k>j Z_kj'·Y_kj
            own = graph.add(lapack.inverse_from_factor, self.tiles[j, j])
            z[j, j] = graph.add(np.asarray, _subtract(graph, own, [[transposed(z[k, j]), y[k]] for k in below]))
        parts = [graph.add(np.asarray, summary(i, j, tile)) for (i, j), tile in z.items()]
        return graph.compute([graph.add_tree(add, parts)], "Traces")[0]

    def _forward(self, graph: Graph, block: Sequence[Handle], group: int) -> list[Handle]:
        y: list[Handle] = []
        for i, piece in enumerate(block):
            # y_i = L_ii⁻¹·(b_i − Σ_k<i L_ik·y_k)
            rest = _subtract(graph, piece, [[self.tiles[i, k], y[k]] for k in range(i)], group)
            y.append(graph.add(lapack.solve_lower, self.tiles[i, i], graph.add(np.asarray, rest)))
        return y


def _logdet(factor: Floats) -> float:
    return 2 * float(np.log(factor.diagonal()).sum())


def _squares(block: Floats) -> Floats:
    return np.einsum("ij,ij->j", block, block)
