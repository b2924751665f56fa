"""Take the calls of a file block by block, in bounded memory, and give them back as one chunked array.

Every reader that must go through a whole file uses `CallWriter`, and returns a Dataset of what it gives::

    with CallWriter(f"Reading {path.name}", rows="samples", share_read=lambda: file.tell() / size) as writer:
        for block in blocks:  # each (some samples, all variants)
            writer.append(block)
    return layout.genotype_dataset(writer.finish(), sample_ids, variant_ids, contigs, positions, alleles)

That one Dataset serves `fit`, and `write_genotypes` makes VCF Zarr of it chunk by chunk. It names the original file as
its location, so a saved model never refers to anything temporary.
"""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import Any, Literal, Self

import numcodecs
import numpy as np

from scalegk.formats import layout
from scalegk.formats.spill import SpillFolder
from scalegk.runtime.graph import dask_array
from scalegk.runtime.machine import available_to_process
from scalegk.runtime.progress import stage
from scalegk.runtime.resources import active_runtime
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array

FILL = -2
"""The allele index that fills up a call with fewer alleles than others have."""

_MOST_BLOCK_BYTES = 2**25
_BLOCKS_IN_BUDGET = 64
_HELD_SHARE = 1 / 16  # of the budget, for compressed calls
_PROGRESS_STEPS = 100
_TEXT_BYTES = 64  # that Python takes for a short text
_CALLS_IN_BLOCK = 2**20
_MOST_ROWS_IN_BLOCK = 2**12

_open_files: ContextVar[int] = ContextVar("open_files", default=1)


@contextmanager
def reading_together(files: int) -> Iterator[None]:
    """Let so many files, which are read while the block runs, hold no more calls in memory than one would."""
    earlier = _open_files.set(_open_files.get() * files)
    try:
        yield
    finally:
        _open_files.reset(earlier)


def memory_budget() -> int:
    """Return the bytes that reading may use: the budget of the active runtime, if this process can have that much."""
    available = _available_in(int(time.monotonic()))
    return min(active_runtime().budget or available, available)


@lru_cache(maxsize=1)
def _available_in(second: int) -> int:
    """Ask the system once a second at most, since that takes as long as to read a small file."""
    return available_to_process()


def block_bytes() -> int:
    """Return the size of block that the budget allows, such that a reader may hold several copies of one."""
    return min(memory_budget() // _BLOCKS_IN_BUDGET, _MOST_BLOCK_BYTES)


def rows_in_block(columns: int) -> int:
    """Return how many rows to gather for one `CallWriter.append`, if they come one by one."""
    return max(min(_CALLS_IN_BLOCK // columns, block_bytes() // (8 * columns), _MOST_ROWS_IN_BLOCK), 1)


class CallWriter:
    """A chunked, compressed store to which rows are added. Their number need not be known beforehand.

    It holds `block_bytes` of plain rows, and compressed ones up to a sixteenth of the budget. Any more go to a
    temporary folder in the work directory, or else in the temporary directory. That is removed when nothing refers to
    the calls any longer, and at exit. The budget and the folders are those of the active `Runtime`.

    As a context manager, it reports progress after each block.

    Parameters
    ----------
    label
        What the progress is called. With None, there is none.
    rows
        Whether the rows that are added are ``"variants"``, as in a VCF, or ``"samples"``, as in a final report.
    share_read
        Says how much of the input has been read, from 0 to 1. Without it, progress is a count of blocks.

    Attributes
    ----------
    count
        The number of rows so far.
    """

    def __init__(
        self,
        label: str | None = None,
        *,
        rows: Literal["variants", "samples"] = "variants",
        share_read: Callable[[], float] | None = None,
    ) -> None:
        self.count = 0
        self._label = label
        self._runtime = active_runtime()
        self._rows_are_samples = rows == "samples"
        self._share_read = share_read
        self._tile_width = layout.CHUNKS["variants" if self._rows_are_samples else "samples"]
        self._most_plain = block_bytes()
        self._most_held = memory_budget() * _HELD_SHARE / _open_files.get()
        self._columns: int | None = None
        self._plain: list[Array] = []
        self._plain_bytes = 0
        self._bands: list[_Band] = []
        self._held_bytes = 0
        self._folder: SpillFolder | None = None
        self._stage = ExitStack()
        self._advance: Callable[[], None] = lambda: None
        self._steps = 0

    def __enter__(self) -> Self:
        self._advance = self._stage.enter_context(stage(self._label, _PROGRESS_STEPS if self._share_read else None))
        return self

    def __exit__(self, *error: object) -> None:
        self._stage.close()

    def append(self, block: Array) -> None:
        """Add rows. The writer keeps the array, so the caller must not change it afterwards.

        Parameters
        ----------
        block
            Dosages or any other numbers, (rows, columns); or allele indexes, (rows, columns, ploidy), with −1 for a
            missing one. All blocks have the same columns. They may differ in ploidy, and are filled up to the greatest
            with `FILL`. They may differ in type too, and all get the type that holds every one. Text, of the type
            ``object``, is stored too, and is filled up with "".
        """
        if self._columns not in (None, block.shape[1]):
            raise ValueError(f"A block has {block.shape[1]} columns, and those before it had {self._columns}.")
        self._columns = block.shape[1]
        self.count += len(block)
        self._plain.append(block)
        self._plain_bytes += _bytes_of(block)
        if self._plain_bytes > self._most_plain:
            self._compress(is_last=False)
        steps = int(self._share_read() * _PROGRESS_STEPS) if self._share_read else self._steps + 1
        while self._steps < steps:
            self._steps += 1
            self._advance()

    def finish(self, variants_in_chunk: int | None = None) -> Any:
        """Return all the calls as (variants, samples) or (variants, samples, ploidy), whichever the rows were.

        They are a Dask array in the chunks of `layout.chunks_for`, unless `variants_in_chunk` says otherwise. If they
        never filled a block, they are a NumPy array, since a small fit takes less time than to import ``dask.array``.
        What depends on the whole file, such as its coding, is best noted while reading and applied to this array.
        At least one block must have been added.
        """
        if not self._bands and self._plain_bytes <= self._most_held:
            calls = stacked(self._plain)
            return calls.swapaxes(0, 1) if self._rows_are_samples else calls
        self._compress(is_last=True)
        stored = _StoredCalls(self._bands, self._tile_width, self._folder)
        usual = layout.chunks_for(stored.shape[0 if self._rows_are_samples else 1])
        chunks = [variants_in_chunk or usual["variants"], usual["samples"]][:: -1 if self._rows_are_samples else 1]
        meta = np.empty((0,) * stored.ndim, stored.dtype)
        calls = dask_array().from_array(stored, (*chunks, -1)[: stored.ndim], name=False, fancy=False, meta=meta)
        return calls.swapaxes(0, 1) if self._rows_are_samples else calls

    def _compress(self, is_last: bool) -> None:
        """Turn the plain rows into bands. Their height is a power of two, so that they seldom straddle chunks."""
        if not self._plain:
            return
        rows = stacked(self._plain)
        fitting = max(self._most_plain // max(_bytes_of(rows[:1]), 1), 1)
        tallest = layout.CHUNKS["samples"] if self._rows_are_samples else layout.chunks_for(rows.shape[1])["variants"]
        height = min(tallest, 1 << fitting.bit_length() - 1)
        stop = len(rows) if is_last else len(rows) // height * height
        self._plain = [rows[stop:].copy()] if stop < len(rows) else []
        self._plain_bytes = _bytes_of(rows[stop:])
        for span in Tiling.regular(stop, height).slices:
            self._keep(_Band.of(rows[span], self._tile_width))

    def _keep(self, band: "_Band") -> None:
        """Add a band. Once those in memory take more than their share, they and all later ones go to disk."""
        self._bands.append(band)
        self._held_bytes += int(band.offsets[-1])
        first_held = len(self._bands) - 1
        if self._folder is None and self._held_bytes > self._most_held:
            self._folder = SpillFolder(self._runtime)
            first_held = 0
        if self._folder is not None:
            for k in range(first_held, len(self._bands)):
                self._folder.write(k, self._bands[k].data)
                self._bands[k] = replace(self._bands[k], data=b"")


def _bytes_of(block: Array) -> int:
    return block.size * _TEXT_BYTES if block.dtype == object else block.nbytes


def stacked(blocks: list[Array]) -> Array:
    """Put blocks end to end, filled up to the greatest ploidy."""
    if len(blocks) == 1:
        return blocks[0]
    ploidy = max(block.shape[2:] for block in blocks)
    return np.concatenate([_filled(block, ploidy) for block in blocks])


def _filled(block: Array, ploidy: tuple[int, ...]) -> Array:
    if block.shape[2:] == ploidy:
        return block
    filled = np.full((*block.shape[:2], *ploidy), "" if block.dtype == object else FILL, block.dtype)
    filled[..., : block.shape[2]] = block
    return filled


def _encoded(tile: Array) -> bytes:
    values = np.ascontiguousarray(tile)
    if tile.dtype == object:
        return bytes(numcodecs.Blosc("lz4", 5, numcodecs.Blosc.NOSHUFFLE).encode(numcodecs.VLenUTF8().encode(values)))
    shuffle = numcodecs.Blosc.BITSHUFFLE if tile.itemsize == 1 else numcodecs.Blosc.SHUFFLE
    return bytes(numcodecs.Blosc("lz4", 5, shuffle).encode(values))


def _decoded(data: bytes, dtype: np.dtype[Any]) -> Array:
    plain = numcodecs.Blosc().decode(data)
    return numcodecs.VLenUTF8().decode(plain) if dtype.kind == "O" else np.frombuffer(plain, dtype)


@dataclass(frozen=True, eq=False)
class _Band:
    """Some consecutive rows, compressed in tiles of columns.

    Attributes
    ----------
    shape, dtype
        Those of the rows.
    data
        The tiles, end to end. It is empty if they are on disk.
    offsets
        Where each tile starts, and the last one ends.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    data: bytes
    offsets: Array

    @classmethod
    def of(cls, rows: Array, width: int) -> Self:
        tiles = [_encoded(rows[:, span]) for span in Tiling.regular(rows.shape[1], width).slices]
        return cls(rows.shape, rows.dtype, b"".join(tiles), np.cumsum([0, *map(len, tiles)]))


class _StoredCalls:
    """Bands as one array, of which tasks read slices. `width` is the number of columns in a tile."""

    def __init__(self, bands: list[_Band], width: int, folder: SpillFolder | None) -> None:
        self.bands = bands
        self.width = width
        self.folder = folder
        self.starts = list(accumulate((band.shape[0] for band in bands), initial=0))
        self.shape = (self.starts[-1], *max(band.shape[1:] for band in bands))
        self.dtype = np.result_type(*{band.dtype for band in bands})
        self.ndim = len(self.shape)

    def __getitem__(self, selection: tuple[Any, ...]) -> Array:
        selection = (*selection, slice(None), slice(None))[: self.ndim]
        top, bottom = _bounds(selection[0], self.shape[0])
        left, right = _bounds(selection[1], self.shape[1])
        calls = np.empty((bottom - top, right - left, *self.shape[2:]), self.dtype)
        if calls.size:
            self._read_into(calls, top, left)
        within = [slice(None, None, index.step) if isinstance(index, slice) else 0 for index in selection[:2]]
        return calls[(*within, *selection[2:])]

    def _read_into(self, calls: Array, top: int, left: int) -> None:
        """Fill `calls` with the rectangle whose first row and column are `top` and `left`."""
        bottom = top + calls.shape[0]
        right = left + calls.shape[1]
        for k in range(bisect_right(self.starts, top) - 1, bisect_right(self.starts, bottom - 1)):
            for j in range(left // self.width, (right - 1) // self.width + 1):
                down = self.starts[k] - top
                across = j * self.width - left
                rows = slice(max(-down, 0), calls.shape[0] - down)
                columns = slice(max(-across, 0), calls.shape[1] - across)
                part = self._tile(k, j)[rows, columns]
                calls[max(down, 0) :, max(across, 0) :][: part.shape[0], : part.shape[1]] = part

    def _tile(self, k: int, j: int) -> Array:
        band = self.bands[k]
        start, stop = band.offsets[j : j + 2].tolist()
        data = band.data[start:stop] if self.folder is None else self.folder.read(k, start, stop)
        tile = _decoded(data, band.dtype).reshape(band.shape[0], -1, *band.shape[2:])
        return _filled(tile, self.shape[2:])


def _bounds(index: slice | int, size: int) -> tuple[int, int]:
    """Return the least position that a slice or a number selects, and one past the greatest."""
    chosen = range(size)[index]
    if isinstance(chosen, int):
        return chosen, chosen + 1
    return (min(chosen[0], chosen[-1]), max(chosen[0], chosen[-1]) + 1) if chosen else (0, 0)
