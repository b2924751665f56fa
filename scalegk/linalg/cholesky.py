"""Tiled Cholesky factorisation A = LL', and what follows from the factor.

Tiles may be ragged. Each task makes a new tile from finished ones, so Dask may repeat or move any of them.
Finished tiles go on a `Shelf`, and the same tasks run whether that is memory or disk.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import add

import numpy as np

from scalegk.errors import NotPositiveDefiniteError
from scalegk.linalg import lapack
from scalegk.linalg.operators import Operator
from scalegk.linalg.tiled import share_rows, transposed
from scalegk.runtime.graph import Graph, Handle, inline, threads
from scalegk.runtime.progress import stage
from scalegk.runtime.shelf import Shelf
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Floats, Texts

# Products of tiles in one task. More means fewer tasks, but more tiles that must meet in one worker's memory.
GROUP = 8


def _less_products(start: Floats | float, pairs: Sequence[Sequence[Floats]]) -> Floats:
    """start − Σ a·b, where a lone a stands for a·a', which costs half as much."""

    def product(a: Floats, b: Floats | None = None, *, out: Floats | None = None) -> Floats:
        a = np.asarray(a)
        return np.matmul(a, a.T if b is None else b, out=out)

    total, term = product(*pairs[0]), None
    for pair in pairs[1:]:
        term = product(*pair, out=term)
        total += term
    return np.subtract(start, total, out=total)


def _subtract(graph: Graph, start: Handle, pairs: list[list[Handle]], group: int | None) -> Handle:
    """Add the tasks for start − Σ a·b, `group` products to a task, and return the last, left inline.

    The last pair, whose tiles are the last to be finished, is on its own, so that the others need not wait
    for it. With no `group`, one task does all: it reads stored tiles in turn, and leaves no partial sum.
    """
    if not pairs or group is None:
        return inline(_less_products, start, pairs) if pairs else start
    for first in range(0, len(pairs) - 1, group):
        start = graph.add(_less_products, start, pairs[first : min(first + group, len(pairs) - 1)])
    return inline(_less_products, start, pairs[-1:])


def _group(shelf: Shelf) -> int | None:
    return GROUP if shelf.folder is None else None


def _factor_tile(tile: Floats, labels: Texts) -> Floats:
    factor, failed = lapack.cholesky(tile)
    if failed is not None:
        raise NotPositiveDefiniteError(
            f"The covariance matrix is not positive definite at sample {labels[failed]!r}: its row is not "
            "finite, or is a combination of earlier rows. Check that sample's genotypes and records."
        )
    return factor


def cholesky(matrix: Operator, labels: Texts, shelf: Shelf) -> "Factor":
    """Factor `matrix`, at n³/3 flops. `labels` name its rows, for the error if it is not positive definite."""
    graph, tiling, shelf = Graph(), matrix.tiling, shelf.section()
    tiles: dict[tuple[int, int], Handle] = {}
    for j, at in enumerate(tiling.slices):
        # L_jj·L_jj' = A_jj − Σ_k<j L_jk·L_jk'
        rest = _subtract(graph, matrix.tile(j, j), [[tiles[j, k]] for k in range(j)], _group(shelf))
        tiles[j, j] = shelf.add(graph, _factor_tile, rest, labels[at])
        for i in range(j + 1, len(tiling)):
            # L_ij = (A_ij − Σ_k<j L_ik·L_jk')·L_jj'⁻¹
            pairs = [[tiles[i, k], transposed(tiles[j, k])] for k in range(j)]
            rest = _subtract(graph, matrix.tile(i, j), pairs, _group(shelf))
            tiles[i, j] = shelf.add(graph, lapack.solve_lower, tiles[j, j], rest, True, True)
    return Factor(tiling, shelf.finish(graph, tiles, "Factoring"), shelf)


@dataclass(frozen=True, eq=False)
class Factor:
    """The tiles of L, on and below the diagonal."""

    tiling: Tiling
    tiles: Mapping[tuple[int, int], Handle]
    shelf: Shelf

    def logdet(self) -> float:
        """log det A."""
        graph = Graph()
        return float(sum(graph.compute([graph.add(_logdet, self.tiles[i, i]) for i in range(len(self.tiling))])))

    def solve(self, block: Floats) -> Floats:
        """A⁻¹·block. A task uses one tile, and so goes to it: only vectors travel."""
        graph, count = Graph(), len(self.tiling)
        x: list[Handle] = []
        for i, piece in enumerate(share_rows(graph, block, self.tiling)):
            # y_i = L_ii⁻¹·(b_i − Σ_k<i L_ik·y_k)
            rest = graph.add(np.asarray, _subtract(graph, piece, [[self.tiles[i, k], x[k]] for k in range(i)], 1))
            x.append(graph.add(lapack.solve_lower, self.tiles[i, i], rest))
        for i in reversed(range(count)):
            # x_i = L_ii'⁻¹·(y_i − Σ_k>i L_ki'·x_k)
            pairs = [[transposed(self.tiles[k, i]), x[k]] for k in range(count - 1, i, -1)]
            x[i] = graph.add(
                lapack.solve_lower, self.tiles[i, i], graph.add(np.asarray, _subtract(graph, x[i], pairs, 1)), True
            )
        return np.concatenate(graph.compute(x))

    def quadratic_forms(self, blocks: Sequence[Sequence[Handle]]) -> Floats:
        """c'A⁻¹c = ‖L⁻¹c‖² for each column c of `blocks`, each of which is a column of tiles.

        Each thread has one block at a time, which bounds what L⁻¹c takes on the shelf.
        """
        batches, forms = Tiling.regular(len(blocks), threads()).slices, []
        with stage("Reliabilities", len(batches)) as advance:
            for at in batches:
                graph, shelf = Graph(), self.shelf.section()
                forms += graph.compute([self._add_squared_norms(graph, shelf, block) for block in blocks[at]])
                advance()
        return np.concatenate(forms)

    def reduce_inverse(self, summary: Callable[[int, int, Handle], Handle]) -> Floats:
        """Σ summary(i, j, Z_ij) over the lower triangle of Z = A⁻¹, at 2n³/3 flops. Z is not kept.

        Z comes from Takahashi's recurrence, last column first, with Y_kj = L_kj·L_jj⁻¹.
        """
        graph, count, shelf = Graph(), len(self.tiling), self.shelf.section()
        z: dict[tuple[int, int], Handle] = {}
        for j in reversed(range(count)):
            below, corner = range(count - 1, j, -1), self.tiles[j, j]
            # Y waits for a later column of Z, or idle threads would make all of it at the start.
            turn = z.get((j + 2, j + 2))
            y = {k: shelf.add(graph, _scaled, corner, self.tiles[k, j], turn) for k in below}
            for i in below:  # Z_ij = −Σ_k>j Z_ik·Y_kj
                pairs = [[z[i, k] if i >= k else transposed(z[k, i]), y[k]] for k in below]
                z[i, j] = shelf.add(graph, np.asarray, _subtract(graph, 0.0, pairs, _group(shelf)))
            # Z_jj = (L_jj·L_jj')⁻¹ − Σ_k>j Z_kj'·Y_kj
            pairs = [[transposed(z[k, j]), y[k]] for k in below]
            rest = _subtract(graph, inline(lapack.inverse_from_factor, corner), pairs, _group(shelf))
            z[j, j] = shelf.add(graph, np.asarray, rest)
        parts = [graph.add(np.asarray, summary(i, j, tile)) for (i, j), tile in z.items()]
        return graph.compute([graph.add_tree(add, parts)], "Traces")[0]

    def _add_squared_norms(self, graph: Graph, shelf: Shelf, block: Sequence[Handle]) -> Handle:
        y: list[Handle] = []
        for i, piece in enumerate(block):
            rest = _subtract(graph, piece, [[self.tiles[i, k], y[k]] for k in range(i)], _group(shelf))
            y.append(shelf.add(graph, lapack.solve_lower, self.tiles[i, i], rest))
        return graph.add_tree(add, [graph.add(_squares, part) for part in y])


def _scaled(corner: Floats, tile: Floats, _turn: object) -> Floats:
    return lapack.solve_lower(corner, tile, from_right=True)


def _logdet(factor: Floats) -> float:
    return 2 * float(np.log(np.diagonal(factor)).sum())


def _squares(block: Floats) -> Floats:
    block = np.asarray(block)
    return np.einsum("ij,ij->j", block, block)
