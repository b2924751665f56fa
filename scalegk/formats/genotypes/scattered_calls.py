"""Gather calls that come one by one, in any order, into a matrix that need not fit memory.

They are sorted into bands of markers as they come, and compressed. Each band is then put together once, so that the
time is linear in the number of calls.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np

from scalegk.errors import InputError, quoted
from scalegk.formats.genotypes.call_writer import CallWriter, block_bytes
from scalegk.formats.genotypes.spellings import Spelling
from scalegk.formats.spill import SpillFolder
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array

log = logging.getLogger(__name__)

_BAND_BITS = 10
_BAND = 1 << _BAND_BITS
MOST_SAMPLES = 1 << 32 - _BAND_BITS
_CODEC = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)
_MOST_DISCORDANT = 0.1  # of a sample's repeated calls; two animals differ at far more
_FEW_CONFLICTS = 5


class ScatteredCalls:
    """The calls of one file so far.

    Attributes
    ----------
    count
        How many have been added.
    absent
        How many pairs of a marker and a sample had none, once the matrix has been made.
    """

    def __init__(self, path: Path, spelling: Spelling) -> None:
        self.count = 0
        self.absent = 0
        self._path = path
        self._spelling = spelling
        self._room = max(block_bytes(), 64)
        self._waiting: list[tuple[Array, Array, Array]] = []
        self._sorted = 0
        self._batches: list[bytes] = []  # Each is empty once it is on disk.
        self._types: list[np.dtype[Any]] = []
        self._pieces: dict[int, list[tuple[int, int, int]]] = defaultdict(list)  # by band: batch, start and stop
        self._folder: SpillFolder | None = None

    def add(self, markers: Array, samples: Array, values: Array) -> None:
        """Add the values of calls, with the numbers of their markers and samples."""
        places = samples.astype(np.uint32) << _BAND_BITS | (markers & _BAND - 1).astype(np.uint32)
        bands = markers >> _BAND_BITS
        self._waiting.append((bands.astype(np.min_scalar_type(bands.max())), places, values))
        self.count += len(values)
        if self.count - self._sorted > self._room // 8:
            self._sort_waiting()

    def _sort_waiting(self) -> None:
        if not self._waiting:
            return
        bands, places, values = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting = []
        self._sorted = self.count
        order = np.argsort(bands, kind="stable")  # a radix sort, since the type is small
        records = np.empty(len(order), [("place", np.uint32), ("value", values.dtype)])
        records["place"] = places[order]
        records["value"] = values[order]
        counts = np.bincount(bands)
        present = np.flatnonzero(counts)
        pieces = [_CODEC.encode(piece) for piece in np.split(records, np.cumsum(counts[present])[:-1])]
        spans = pairwise(np.cumsum([0, *map(len, pieces)]).tolist())
        for band, (start, stop) in zip(present.tolist(), spans, strict=True):
            self._pieces[band].append((len(self._batches), start, stop))

        data = b"".join(pieces)
        if self._folder is None and sum(map(len, self._batches)) + len(data) > 2 * self._room:
            self._folder = SpillFolder()
        if self._folder is not None:
            self._folder.write(len(self._batches), data)
        self._batches.append(data if self._folder is None else b"")
        self._types.append(records.dtype)

    def matrix(self, markers: int, ids: Sequence[str]) -> Any:
        """Return the values, (markers, samples), as `CallWriter.finish` does. A call that never came is missing.

        Where a call came twice, one that is missing gives way, and two that differ make a missing one.
        """
        self._sort_waiting()
        dtype = np.result_type(*(records["value"] for records in set(self._types)))
        height = min(max(2 * self._room // (len(ids) * dtype.itemsize), 1), _BAND)
        repeats = np.zeros(len(ids), np.int64)
        conflicts = np.zeros(len(ids), np.int64)
        with CallWriter("Sorting the calls", share_read=lambda: writer.count / markers) as writer:
            for band, size in enumerate(Tiling.regular(markers, _BAND).sizes):
                for rows in Tiling.regular(size, height).slices:
                    values = np.full((rows.stop - rows.start, len(ids)), self._spelling.no_call, dtype)
                    if self._fill(values, band, rows):
                        self._reconcile(values, band, rows, repeats, conflicts)
                    writer.append(values)
        self._report_repeats(np.array(ids, object), repeats, conflicts)
        return writer.finish()

    def _records(self, band: int, rows: slice, samples: int) -> Iterator[tuple[Array, Array]]:
        """Yield the calls in some rows of a band, piece by piece: their flat places in those rows, and their values."""
        for batch, start, stop in self._pieces[band]:
            data = self._batches[batch][start:stop]
            if not data and self._folder is not None:
                data = self._folder.read(batch, start, stop)
            records = np.frombuffer(_CODEC.decode(data), self._types[batch])
            row = (records["place"] & _BAND - 1).astype(np.intp) - rows.start
            places = row * samples + (records["place"] >> _BAND_BITS)
            is_within = (row >= 0) & (row < rows.stop - rows.start)
            yield (places, records["value"]) if is_within.all() else (places[is_within], records["value"][is_within])

    def _fill(self, values: Array, band: int, rows: slice) -> bool:
        """Put the calls in their places, and say whether any place had more than one."""
        is_filled = np.zeros(values.size, bool)
        count = 0
        for places, calls in self._records(band, rows, values.shape[1]):
            values.ravel()[places] = calls
            is_filled[places] = True
            count += len(places)
        filled = np.count_nonzero(is_filled)
        self.absent += values.size - filled
        return count > filled

    def _reconcile(self, values: Array, band: int, rows: slice, repeats: Array, conflicts: Array) -> None:
        """Settle the places that had several calls, and add to each sample's counts of those and of conflicts."""
        samples = values.shape[1]
        flat = values.ravel()
        is_marked = np.zeros(values.size, bool)
        for places, calls in self._records(band, rows, samples):
            is_called = ~np.isnan(self._spelling.comparable(calls))
            flat[places[is_called]] = calls[is_called]
            is_marked[places[is_called]] = True
            repeats += np.bincount(places[is_called] % samples, minlength=samples)
        repeats -= is_marked.reshape(values.shape).sum(axis=0)
        is_marked[:] = False
        for places, calls in self._records(band, rows, samples):
            gaps = self._spelling.comparable(calls) - self._spelling.comparable(flat[places])
            is_marked[places[np.abs(gaps) > 0]] = True
        flat[is_marked] = self._spelling.no_call
        conflicts += is_marked.reshape(values.shape).sum(axis=0)

    def _report_repeats(self, ids: Array, repeats: Array, conflicts: Array) -> None:
        name = self._path.name
        are_two = (conflicts > _FEW_CONFLICTS) & (conflicts > _MOST_DISCORDANT * repeats)
        if are_two.any():
            k = are_two.argmax()
            raise InputError(
                f"{name} has more than one set of calls for {quoted(ids[are_two])}, and they are not of one sample: "
                f"for {ids[k]!r}, {conflicts[k]:,} of {repeats[k]:,} differ. Give each set its own id, or delete one."
            )
        if repeats.any():
            log.warning(
                "%s has more than one call at a marker for %s. Of %d repeated calls, %d differ, and count as missing.",
                name,
                quoted(ids[repeats > 0]),
                repeats.sum(),
                conflicts.sum(),
            )
