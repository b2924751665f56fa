"""The second pass of a merge: make each tile of the store from its pieces, and write the chunks that differ."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from scalegk.formats.genotypes.call_chunks import CallChunks
from scalegk.formats.spill import SpillFolder
from scalegk.runtime.graph import Graph
from scalegk.runtime.tiling import Position
from scalegk.typedefs import Array, Floats, Indexes
from scalegk.workflow.merging.pieces import PIECE, as_slice, read_piece
from scalegk.workflow.merging.typings import Typing

MEASURES = ("compared", "conflicts", "filled", "by_chance")
"""What is counted of a sample that is typed again. The last is the least that an unrelated one has of conflicts."""


class Counts(NamedTuple):
    """What came of joining one batch's typings to earlier ones in one tile.

    Attributes
    ----------
    columns, measures
        The store's samples that were typed again, and their `MEASURES`, (measures, samples).
    rows, conflicts
        The store's variants at which there were conflicts, and how many.
    """

    batch: int
    columns: Indexes
    measures: Array
    rows: Indexes
    conflicts: Array


@dataclass
class Written:
    """What has come of making some tiles.

    Attributes
    ----------
    counts
        Those of each batch in each tile where it met earlier typings.
    changed
        The columns of the old store in which a call has changed.
    replaced
        The number of its chunk files that new ones supersede.
    """

    counts: list[Counts] = field(default_factory=list)
    changed: set[int] = field(default_factory=set)
    replaced: int = 0


@dataclass(frozen=True, eq=False)
class TileGrid:
    """The tiles of a store. A tile is a whole number of chunks, and is made by one task.

    Attributes
    ----------
    old, new
        The arrays of the store that is added to, which are only read, and of the one that is written.
    tile
        The variants and samples of a tile.
    folder
        Where the pieces are.
    first_new
        For each batch, the first column that no earlier one has typed.
    """

    old: CallChunks
    new: CallChunks
    tile: tuple[int, int]
    folder: SpillFolder
    first_new: Sequence[int]

    def chunks_of(self, position: Position) -> list[Position]:
        """Return the chunks of a tile."""
        counts = [side // chunk for side, chunk in zip(self.tile, self.new.chunk, strict=True)]
        spans = [range(k * count, (k + 1) * count) for k, count in zip(position, counts, strict=True)]
        return [(i, j) for i, j in product(*spans) if all(self.new.extent(i, j))]

    def grows(self, chunk: Position) -> bool:
        """Say whether a chunk gains variants, samples or an array, and so must be made even if no piece is in it."""
        return len(self.new.metadata) > len(self.old.metadata) or self.old.extent(*chunk) != self.new.extent(*chunk)

    def work(self, pieces: Array) -> tuple[dict[Position, Array], dict[Position, Array]]:
        """Return the pieces of each tile that must be made: of those in which typings may meet, and of the rest."""
        pieces = pieces[np.lexsort((pieces["batch"], pieces["column"], pieces["row"]))]
        starts = np.flatnonzero((np.diff(pieces["row"]) != 0) | (np.diff(pieces["column"]) != 0)) + 1
        of_tile = {(group["row"][0], group["column"][0]): group for group in np.split(pieces, starts) if len(group)}
        meeting = {}
        others = {}
        down, across = (range(-(-size // side)) for size, side in zip(self.new.shape, self.tile, strict=True))
        for i, j in product(down, across):
            group = of_tile.get((i, j), np.empty(0, PIECE))
            if len(group) and j * self.tile[1] < self.first_new[group["batch"][-1]]:
                meeting[i, j] = group
            elif len(group) or any(map(self.grows, self.chunks_of((i, j)))):
                others[i, j] = group
        return meeting, others

    def write(self, pieces: Mapping[Position, Array], diversity: Floats, total: Written, label: str) -> None:
        """Make these tiles on Dask, and add what came of them to the `total`.

        `diversity` has, for each variant, the chance that two unrelated inbred lines differ.
        """
        height = self.tile[0]
        graph = Graph()
        grid = graph.share(self)
        of_row = {i: graph.share(diversity[i * height : (i + 1) * height]) for i in {i for i, _ in pieces}}
        tasks = [graph.add(_write_tile, grid, (i, j), group, of_row[i]) for (i, j), group in pieces.items()]
        for written in graph.compute(tasks, label):
            total.counts += written.counts
            total.changed |= written.changed
            total.replaced += written.replaced


def _write_tile(grid: TileGrid, position: Position, pieces: Array, diversity: Floats) -> Written:
    tile = _Tile(grid, position, diversity)
    for batch in np.unique(pieces["batch"]).tolist():
        tile.add_batch(batch, pieces[pieces["batch"] == batch])
    tile.write()
    return tile.written


class _Tile:
    """A tile while it is made. Of the old store, only the chunks that must be made again are read into it."""

    def __init__(self, grid: TileGrid, position: Position, diversity: Floats) -> None:
        self.grid = grid
        self.diversity = diversity.astype(np.float32)
        self.written = Written()
        self.chunks = grid.chunks_of(position)
        self.top = position[0] * grid.tile[0]
        self.left = position[1] * grid.tile[1]
        rows, columns = self._place(self.chunks[-1], grid.new.chunk)
        self.shape = rows.stop, columns.stop
        dosage_type = grid.new.metadata.get("call_dosage", {}).get("dtype")
        self.calls = Typing.blank(grid.new.ploidy, self.shape, dosage_type)
        self.stored: dict[Position, dict[str, Array]] = {}  # the old arrays, if any, of each chunk that is made

    def add_batch(self, batch: int, pieces: Array) -> None:
        """Put a batch's new samples in the tile, and join its others to what the tile has of them."""
        height, width = self.grid.new.chunk
        measures = np.zeros((len(MEASURES), self.shape[1]), np.float32)
        conflicts = np.zeros(self.shape[0], np.int32)
        for piece in pieces:
            rows, columns, typing = read_piece(piece, self.grid.folder)
            down = np.unique((self.top + rows) // height).tolist()
            self._load(product(down, np.unique((self.left + columns) // width).tolist()))
            retyped = int(np.searchsorted(self.left + columns, self.grid.first_new[batch]))
            if retyped < len(columns):
                self.calls.put(as_slice(rows), as_slice(columns[retyped:]), typing[:, retyped:])
            if retyped:
                where = as_slice(rows), as_slice(columns[:retyped])
                joined, comparison = self.calls[where].joined(typing[:, :retyped])
                self.calls.put(*where, joined)
                by_chance = self.diversity[rows] @ comparison.compared
                measures[:, where[1]] += [*(flags.sum(axis=0, dtype=np.int32) for flags in comparison), by_chance]
                conflicts[rows] += comparison.conflicts.sum(axis=1, dtype=np.int32)
        columns = np.flatnonzero(measures.any(axis=0))
        rows = np.flatnonzero(conflicts)
        if len(columns):
            counts = Counts(batch, self.left + columns, measures[:, columns], self.top + rows, conflicts[rows])
            self.written.counts.append(counts)

    def write(self) -> None:
        """Write each array of a chunk that has no old file, or that differs from it within the store's edges."""
        new = self.grid.new
        self._load(filter(self.grid.grows, self.chunks))
        for chunk, old in self.stored.items():
            arrays = self.calls[self._place(chunk, new.chunk)].as_stored()
            for name in new.metadata:
                if name not in old or self._note_differences(chunk, arrays[name], old[name]):
                    new.write(name, *chunk, arrays[name])

    def _note_differences(self, chunk: Position, new: Array, old: Array) -> bool:
        """Say whether an old chunk file is superseded, and note the old samples whose calls change."""
        visible = tuple(map(slice, self.grid.new.extent(*chunk)))
        differs = new[visible] != old[visible]
        if new.dtype.kind == "f":
            differs &= ~(np.isnan(new[visible]) & np.isnan(old[visible]))
        if not differs.any():
            return False
        variants, samples = self.grid.old.extent(*chunk)
        changed = differs[:variants, :samples].any(axis=0).reshape(samples, -1).any(axis=1)
        self.written.changed.update((chunk[1] * self.grid.new.chunk[1] + np.flatnonzero(changed)).tolist())
        self.written.replaced += 1
        return True

    def _load(self, chunks: Iterable[Position]) -> None:
        """Mark chunks to be made, and put in the tile what the old store has of them."""
        old = self.grid.old
        for chunk in chunks:
            if chunk in self.stored:
                continue
            variants, samples = old.extent(*chunk)
            self.stored[chunk] = old.read(*chunk) if variants and samples else {}
            if self.stored[chunk]:
                arrays = {name: array[:variants, :samples] for name, array in self.stored[chunk].items()}
                self.calls.put(*self._place(chunk, (variants, samples)), Typing.of(arrays, old.ploidy))

    def _place(self, chunk: Position, extent: tuple[int, int]) -> tuple[slice, slice]:
        """Return where the first so many variants and samples of a chunk are in the tile."""
        row = chunk[0] * self.grid.new.chunk[0] - self.top
        column = chunk[1] * self.grid.new.chunk[1] - self.left
        return slice(row, row + extent[0]), slice(column, column + extent[1])
