"""Symmetric operators on records, of which a covariance is a weighted sum."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from scalegk.linalg.passes import product
from scalegk.linalg.tiled import KernelMatrix, weighted_sum
from scalegk.runtime.graph import Handle, inline
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Floats, Indexes, Texts


class Operator(Protocol):
    """A symmetric, positive semi-definite matrix that is never held in one piece."""

    @property
    def tiling(self) -> Tiling: ...

    def matmul(self, block: Floats) -> Floats:
        """The product with a block of vectors, (rows, vectors)."""

    def diagonal(self) -> Floats: ...

    def tile(self, i: int, j: int) -> Handle | None:
        """A tile for a task to use: None if it is zero, and one-dimensional if it is diagonal."""


class RecordMap:
    """L, which gives each record the value of its sample. Missing phenotypes and folds are such masks.

    `sample` must be sorted, so that a tile of records draws on a single tile of samples.
    """

    def __init__(self, sample: Indexes, samples: Tiling) -> None:
        self.sample, self.samples = sample, samples
        self._pieces: list[tuple[int, Indexes | None]] = []
        sizes = []
        for source, at in enumerate(samples.slices):
            local = sample[slice(*np.searchsorted(sample, [at.start, at.stop]))] - at.start
            for piece in np.array_split(local, -(-len(local) // max(samples.sizes))) if len(local) else ():
                whole = np.array_equal(piece, np.arange(at.stop - at.start))
                self._pieces.append((source, None if whole else piece))
                sizes.append(len(piece))
        self.tiling = Tiling(tuple(sizes))

    def to_samples(self, block: Floats) -> Floats:
        """L'·block."""
        samples, starts = self._runs
        if len(samples) == len(block) == self.samples.length:
            return block
        sums = np.zeros((self.samples.length, *block.shape[1:]))
        sums[samples] = block if len(samples) == len(block) else np.add.reduceat(block, starts)
        return sums

    def from_samples(self, block: Floats) -> Floats:
        """L·block."""
        return block if len(self._runs[0]) == len(self.sample) == len(block) else block[self.sample]

    def both_sides(self, matrix: KernelMatrix, i: int, j: int) -> Handle:
        """A tile of L·matrix·L'."""
        (row, rows), (column, columns) = self._pieces[i], self._pieces[j]
        return inline(_select, matrix.tile(row, column), rows, columns)

    def right_side(self, matrix: KernelMatrix, i: int, j: int) -> Handle:
        """A tile of matrix·L'."""
        column, columns = self._pieces[j]
        return inline(_select, matrix.tile(i, column), None, columns)

    @cached_property
    def _runs(self) -> tuple[Indexes, Indexes]:
        return np.unique(self.sample, return_index=True)


def _select(tile: Floats, rows: Indexes | None, columns: Indexes | None) -> Floats:
    tile = np.asarray(tile) if rows is None else np.asarray(tile)[rows]
    return tile if columns is None else tile.take(columns, axis=1)


@dataclass(frozen=True, eq=False)
class Mapped:
    """L·K·L': a stored kernel on samples, seen from the records."""

    kernel: KernelMatrix
    records: RecordMap

    @property
    def tiling(self) -> Tiling:
        return self.records.tiling

    def matmul(self, block: Floats) -> Floats:
        return self.records.from_samples(product(self.kernel, self.records.to_samples(block)))

    def diagonal(self) -> Floats:
        return self.kernel.diagonal[self.records.sample]

    def tile(self, i: int, j: int) -> Handle:
        return self.records.both_sides(self.kernel, i, j)


@dataclass(frozen=True, eq=False)
class SameSample:
    """L·L': one where two records are of the same sample."""

    records: RecordMap

    @property
    def tiling(self) -> Tiling:
        return self.records.tiling

    def matmul(self, block: Floats) -> Floats:
        return self.records.to_samples(block)[self.records.sample]

    def diagonal(self) -> Floats:
        return np.ones(self.tiling.length)

    def tile(self, i: int, j: int) -> Handle | None:
        rows, columns = (self.records.sample[self.tiling.slices[k]] for k in (i, j))
        return inline(_same, rows, columns) if rows[0] <= columns[-1] and columns[0] <= rows[-1] else None


def _same(rows: Indexes, columns: Indexes) -> Floats:
    return np.equal.outer(rows, columns).astype(float)


@dataclass(frozen=True)
class Identity:
    tiling: Tiling

    def matmul(self, block: Floats) -> Floats:
        return block

    def diagonal(self) -> Floats:
        return np.ones(self.tiling.length)

    def tile(self, i: int, j: int) -> Handle | None:
        return inline(np.ones, self.tiling.sizes[i]) if i == j else None


@dataclass(frozen=True, eq=False)
class Covariance:
    """The family V = Σ variance_k·term_k, whose last term is the identity. `labels` name the rows."""

    terms: Sequence[Operator]
    labels: Texts

    @property
    def tiling(self) -> Tiling:
        return self.terms[-1].tiling

    @cached_property
    def diagonals(self) -> Floats:
        """(terms, rows)."""
        return np.stack([term.diagonal() for term in self.terms])

    def products(self, block: Floats) -> Floats:
        """Each term's product with `block`, (terms, rows, vectors)."""
        return np.stack([term.matmul(block) for term in self.terms])

    def at(self, variances: Floats) -> "WeightedSum":
        return WeightedSum([(float(v), term) for v, term in zip(variances, self.terms, strict=True) if v], self.tiling)


def _combined(parts: Iterable[tuple[float, Callable[[Floats], Floats]]], block: Floats) -> Floats:
    terms = (weight * matmul(block) for weight, matmul in parts)
    total = next(terms)
    for term in terms:
        total += term
    return total


@dataclass(frozen=True, eq=False)
class WeightedSum:
    """A lazy sum of operators."""

    parts: Sequence[tuple[float, Operator]]
    tiling: Tiling

    def matmul(self, block: Floats) -> Floats:
        return _combined(((weight, term.matmul) for weight, term in self.parts), block)

    def diagonal(self) -> Floats:
        return sum((weight * term.diagonal() for weight, term in self.parts), np.zeros(self.tiling.length))

    def tile(self, i: int, j: int) -> Handle:
        tiles = [(weight, tile) for weight, term in self.parts if (tile := term.tile(i, j)) is not None]
        shape = [self.tiling.sizes[i], self.tiling.sizes[j]]
        return inline(weighted_sum, [pair[0] for pair in tiles], [pair[1] for pair in tiles], shape)


@dataclass(frozen=True, eq=False)
class CrossCovariance:
    """C = Σ variance_k·K_k between some target samples (rows) and the training samples (columns)."""

    variances: Floats
    kernels: Sequence[KernelMatrix]
    records: RecordMap

    @property
    def targets(self) -> Tiling:
        return self.kernels[0].rows

    def products(self, block: Floats) -> Floats:
        """Each term's product with a block of vectors on the training samples, (terms, targets, vectors)."""
        return np.stack([v * product(kernel, block) for v, kernel in zip(self.variances, self.kernels, strict=True)])

    def matmul(self, block: Floats) -> Floats:
        return _combined(((v, partial(product, k)) for v, k in zip(self.variances, self.kernels, strict=True)), block)

    def diagonal(self) -> Floats:
        """The variance of each target."""
        return self.variances @ np.stack([kernel.diagonal for kernel in self.kernels])

    def column_block(self, target: int) -> list[Handle]:
        """L·C' for one tile of targets: a tile for each tile of records."""
        blocks = []
        for j, size in enumerate(self.records.tiling.sizes):
            tiles = [self.records.right_side(kernel, target, j) for kernel in self.kernels]
            total = inline(weighted_sum, self.variances.tolist(), tiles, [self.targets.sizes[target], size])
            blocks.append(inline(np.transpose, total))
        return blocks
