"""A matrix held as tiles where tasks run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import add

import numpy as np

from scalegk.runtime.graph import Graph, Handle, inline
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Floats


def transposed(tile: Handle) -> Handle:
    return inline(np.transpose, tile)


def share_rows(graph: Graph, block: Floats, tiling: Tiling) -> list[Handle]:
    """Add the rows of a block of vectors to `graph`, one piece for each tile."""
    return [graph.share(block[at]) for at in tiling.slices]


@dataclass(frozen=True, eq=False)
class TiledMatrix:
    """Tiles by position. A `symmetric` matrix holds only those on and below the diagonal."""

    rows: Tiling
    columns: Tiling
    tiles: Mapping[tuple[int, int], Handle]
    symmetric: bool

    def tile(self, i: int, j: int) -> Handle:
        return transposed(self.tiles[j, i]) if self.symmetric and j > i else self.tiles[i, j]

    def matmul(self, block: Floats) -> Floats:
        """The product with a block of vectors, in one pass. Each task goes to its tile: only vectors travel."""
        graph = Graph()
        pieces = share_rows(graph, block, self.columns)
        sums = [
            graph.add_tree(add, [graph.add(np.matmul, self.tile(i, j), piece) for j, piece in enumerate(pieces)])
            for i in range(len(self.rows))
        ]
        return np.concatenate(graph.compute(sums))

    def diagonal(self) -> Floats:
        graph = Graph()
        return np.concatenate(graph.compute([graph.add(_diagonal, self.tiles[i, i]) for i in range(len(self.rows))]))


def _diagonal(tile: Floats) -> Floats:
    return tile.diagonal().copy()


def weighted_sum(weights: Sequence[float], tiles: Sequence[Floats], shape: Sequence[int]) -> Floats:
    """Σ weight × tile, as a new array. A one-dimensional tile stands for a diagonal one."""
    total = np.zeros(shape)
    for weight, tile in zip(weights, tiles, strict=True):
        if tile.ndim == 1:
            total[np.diag_indices(len(tile))] += weight * tile
        else:
            total += weight * tile
    return total
