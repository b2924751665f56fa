"""The first pass of a merge: read each batch once, and cut its calls into pieces for the tiles of the store.

A batch may have its markers and samples in any order. To make a tile straight from the batches could then take all of
their chunks, so the pieces wait on disk, in the store's alleles and order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scalegk.formats.genotypes.call_writer import FILL
from scalegk.formats.spill import SpillFolder
from scalegk.genotypes.encode import OutOfRangeError
from scalegk.runtime.graph import Graph
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array, Indexes
from scalegk.workflow.merging.batches import Batch
from scalegk.workflow.merging.markers import MarkerPlaces
from scalegk.workflow.merging.typings import Typing

PIECE = np.dtype(
    [(name, np.int32) for name in ("row", "column", "batch", "file", "variants", "samples")]
    + [(name, np.int64) for name in ("start", "stop")]
)
"""A piece's tile, its batch, its size, and where it is on disk."""


class Cut(NamedTuple):
    """What the first pass has made of some calls.

    Attributes
    ----------
    pieces
        A `PIECE` for each.
    sums
        `Typing.sums`, for each variant of the batch. Those that are left out have zeros.
    has_dosages, has_haploid_dosages, has_conflicts
        Whether any call needs a dosage, is haploid among such calls, or is flagged as a conflict.
    """

    pieces: Array
    sums: Array
    has_dosages: bool
    has_haploid_dosages: bool
    has_conflicts: bool


@dataclass(frozen=True, eq=False)
class _Block:
    """What a task must know of its chunk of a batch, whose first variant and sample are at `corner`."""

    names: tuple[str, ...]
    ploidy: int
    batch: int
    file: int
    corner: tuple[int, int]
    rows: Indexes
    indexes: Array
    columns: Indexes


class Cutter:
    """Cuts batches into pieces for tiles of one shape, and keeps those in a folder."""

    def __init__(self, tile: tuple[int, int], folder: SpillFolder) -> None:
        self.tile = tile
        self.folder = folder
        self._files = 0

    def cut(self, batch: Batch, number: int, markers: MarkerPlaces, columns: Indexes, keep: bool = True) -> Cut:
        """Read a batch, whose samples go to these `columns`. Unless its pieces are to `keep`, only count its calls."""
        graph = Graph()
        keys = [graph.include(array) for array in batch.calls.values()]
        down, across = (Tiling(sizes).slices for sizes in next(iter(batch.calls.values())).chunks[:2])
        folder = graph.share(self.folder) if keep else None
        tasks = []
        spans = []
        for i, variants in enumerate(down):
            for j, samples in enumerate(across):
                rows = markers.rows[variants]
                if rows.max(initial=-1) < 0 or columns[samples].max(initial=-1) < 0:
                    continue
                corner = variants.start, samples.start
                places = rows, markers.indexes[variants], columns[samples]
                block = _Block(tuple(batch.calls), batch.ploidy, number, self._files, corner, *places)
                chunks = [key[i][j][0] if isinstance(key[i][j], list) else key[i][j] for key in keys]
                tasks.append(graph.add(_cut_block, block, chunks, self.tile, folder))
                spans.append(variants)
                self._files += 1
        try:
            cuts = graph.compute(tasks, f"Reading {batch.name}")
        except OutOfRangeError as error:
            raise error.named(batch.chip.variants.labels, batch.ids) from None
        sums = np.zeros((2, len(batch.chip)))
        for variants, cut in zip(spans, cuts, strict=True):
            sums[:, variants] += cut.sums
        pieces = np.concatenate([np.empty(0, PIECE), *(cut.pieces for cut in cuts)])
        return Cut(pieces, sums, *(any(cut[k] for cut in cuts) for k in range(2, len(Cut._fields))))


def _cut_block(block: _Block, chunks: list[Array], tile: tuple[int, int], folder: SpillFolder | None) -> Cut:
    """Put a chunk of a batch in the store's alleles and order, and write its pieces end to end in one file."""
    try:
        typing = Typing.of(dict(zip(block.names, chunks, strict=True)), block.ploidy, block.indexes.shape[1])
    except OutOfRangeError as error:
        variant, sample, reason = error.args
        raise OutOfRangeError(variant + block.corner[0], sample + block.corner[1], reason) from None
    variants = _in_order(block.rows)
    samples = _in_order(block.columns)
    typing = typing[as_slice(variants), as_slice(samples)].recoded(block.indexes[variants])
    sums = np.zeros((2, len(block.rows)), np.float32)
    sums[:, variants] = typing.sums()

    rows = block.rows[variants]
    columns = block.columns[samples]
    pieces = []
    content = bytearray()
    if folder is not None:
        for i, down in _runs(rows // tile[0]):
            for j, across in _runs(columns // tile[1]):
                start = len(content)
                content += np.concatenate([rows[down] % tile[0], columns[across] % tile[1]]).astype(np.int32).tobytes()
                content += typing[down, across].to_bytes()
                size = down.stop - down.start, across.stop - across.start
                pieces.append((i, j, block.batch, block.file, *size, start, len(content)))
        folder.write(block.file, bytes(content))
    # Only a dosage can be haploid where the genotype is missing, and so needs a flag of its own.
    has_haploids = typing.dosages is not None and bool(
        np.any((typing.genotypes[1] == FILL) & ~np.isnan(typing.dosages))
    )
    return Cut(np.array(pieces, PIECE), sums, typing.dosages is not None, has_haploids, typing.conflicts is not None)


def read_piece(piece: np.void, folder: SpillFolder) -> tuple[Indexes, Indexes, Typing]:
    """Return a piece's rows and columns within its tile, both in order, and its calls."""
    content = folder.read(int(piece["file"]), int(piece["start"]), int(piece["stop"]))
    places = np.frombuffer(content, np.int32, piece["variants"] + piece["samples"])
    rows, columns = np.split(places.astype(np.intp), [piece["variants"]])
    return rows, columns, Typing.from_bytes(content[places.nbytes :])


def as_slice(places: Indexes) -> slice | Indexes:
    """Return places that follow each other as a slice, with which NumPy is much faster."""
    return slice(places[0], places[-1] + 1) if np.all(np.diff(places) == 1) else places


def _in_order(places: Indexes) -> Indexes:
    """Return the positions of the places that are not −1, from the lowest place to the highest."""
    order = np.argsort(places)
    return order[places[order] >= 0]


def _runs(tiles: Indexes) -> Iterator[tuple[int, slice]]:
    """Yield each distinct value of a sorted array, and where it lies."""
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(tiles)) + 1).tolist(), len(tiles)]):
        yield int(tiles[start]), slice(start, stop)
