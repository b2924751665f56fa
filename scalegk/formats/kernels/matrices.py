"""Kernels that other programs made: the GRMs of GCTA, PLINK and LDAK, a labelled table, or a tile store."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from scalegk.errors import InputError
from scalegk.formats.genotypes import registry
from scalegk.formats.kernels import grm, text_grm
from scalegk.formats.kernels.labelled import read_labelled, require_symmetric
from scalegk.formats.tables.frames import Frame, TableSource, table_source
from scalegk.runtime.places import Place, is_url
from scalegk.runtime.store import TileStore
from scalegk.typedefs import Floats, Indexes, Texts

_TEXT_READERS = {
    ".grm": text_grm.read_pairs,
    ".grm.sp": text_grm.read_sparse_pairs,
    ".grm.raw": text_grm.read_rel,
    ".rel": text_grm.read_rel,
}
_GRM_NAME = re.compile(r"(.*\.(?:grm|rel))(\.bin|(?<=grm)\.sp|(?<=grm)\.raw|)(\.gz|\.zst|)", re.IGNORECASE)
_SAMPLED_ENTRIES = 100_000  # that show to how many decimals a triangle was written
_ROUNDING = 1e-6  # of an entry near one, in float32 or in six digits


class Entries(Protocol):
    """A reader of the entries of a symmetric matrix."""

    def __call__(self, rows: Indexes, columns: Indexes) -> Floats:
        """Return the entries at these places, which broadcast against each other."""


@dataclass(frozen=True, eq=False)
class MatrixFile:
    """A kernel in a file.

    Attributes
    ----------
    names
        Each way to call its samples.
    entries
        The reader of its entries.
    rounding
        A bound on the error of an entry, over the mean diagonal.
    stamp
        A text that changes if the file does.
    held_bytes
        The memory that the reader takes.
    pairwise
        Whether its format is that of programs which average each entry over the markers that both samples have.
    """

    names: list[Texts]
    entries: Entries
    rounding: float
    stamp: str
    held_bytes: int = 0
    pairwise: bool = False


def is_store(location: str) -> bool:
    """Say whether a location is that of a tile store."""
    return is_url(location) or location.rstrip("/").endswith(".zarr")


def open_matrix(location: str | Frame) -> MatrixFile:
    """Open a kernel in the format that its ending shows. Only text is read into memory."""
    if isinstance(location, str) and is_store(location):
        store, _ = TileStore.open(Place.at(location))
        return MatrixFile([np.array(store.ids(), object)], _StoredEntries(store), 1e-12, store.key)
    path = table_source(location)
    if isinstance(path, Frame):
        return _open_table(path, str(path))
    if not path.is_file():
        raise InputError(f"The kernel {path} does not exist.")
    stamp = f"{path.stat().st_size} {path.stat().st_mtime_ns}"
    if name := _GRM_NAME.fullmatch(path.name):
        return _open_grm(path, name, stamp)
    if not registry.is_table(path):
        raise InputError(
            f"A kernel is read from {grm.ENDING}, .grm.gz, .grm, .grm.sp, .grm.raw, .rel, .rel.bin, .zarr or a "
            f"labelled table, and {path.name} is none."
        )
    return _open_table(path, stamp)


def ids_of_matrix(location: str) -> Texts:
    """Return the ids of a kernel's samples. Those of a GRM are found without reading its entries."""
    path = Path(location).expanduser()
    if path.is_file() and (name := _GRM_NAME.fullmatch(path.name)):
        return grm.read_ids(_id_file(path, name))[0]
    return open_matrix(location).names[0]


def _id_file(path: Path, name: re.Match[str]) -> Path:
    """Return the file that lists the samples of a GRM, whose own `name` has been matched."""
    id_file = path.with_name(f"{name[1]}.id")
    if not id_file.is_file():
        raise InputError(f"The samples of {path.name} must be listed in {id_file}, which does not exist.")
    return id_file


def _open_grm(path: Path, name: re.Match[str], stamp: str) -> MatrixFile:
    """Open a matrix whose samples are listed in a file beside it."""
    stem, kind, compression = (part.lower() for part in name.groups())
    if compression == ".zst" or (kind == ".bin" and compression):
        tool = "plink2 --zst-decompress" if compression == ".zst" else "gunzip"
        raise InputError(f"{path.name} cannot be read while it is compressed. Unpack it with {tool}.")
    id_file = _id_file(path, name)
    names = grm.read_ids(id_file)
    samples = len(names[0])
    if kind == ".bin":
        return MatrixFile(names, grm.open_binary(path, id_file, samples), _ROUNDING, stamp, pairwise=True)
    values = _TEXT_READERS[stem[-4:] + kind](path, id_file, samples)
    entries = text_grm.TriangleEntries(values)
    scale = _scale_of(entries(np.arange(samples), np.arange(samples)))
    rounding = _rounding_of_table(values[:_SAMPLED_ENTRIES], scale)
    return MatrixFile(names, entries, rounding, stamp, values.nbytes, pairwise=True)


def _open_table(path: TableSource, stamp: str) -> MatrixFile:
    ids, values = read_labelled(path)
    scale = _scale_of(values.diagonal())
    rounding = _rounding_of_table(values, scale)
    require_symmetric(path, ids, values, 2 * rounding * scale)
    return MatrixFile([ids], _EntriesInMemory((values + values.T) / 2), rounding, stamp, values.nbytes)


def _scale_of(diagonal: Floats) -> float:
    """Return the mean size of the finite entries of a diagonal, which is never quite zero."""
    sizes = np.abs(diagonal[np.isfinite(diagonal)])
    return max(float(sizes.sum() / max(len(sizes), 1)), 1e-300)


def _rounding_of_table(values: Floats, scale: float) -> float:
    """Return the error, over `scale`, that the number of decimals in a table allows."""
    decimals = next((count for count in range(7) if np.array_equal(values.round(count), values, equal_nan=True)), 0)
    if decimals <= 2:  # With so few, the values are more likely exact.
        return _ROUNDING
    return float(np.clip(10.0**-decimals / scale, _ROUNDING, 1e-3))


@dataclass(frozen=True, eq=False)
class _EntriesInMemory:
    """The entries of a matrix that was read whole."""

    values: Floats

    def __call__(self, rows: Indexes, columns: Indexes) -> Floats:
        return self.values[rows, columns]


@dataclass(frozen=True)
class _StoredEntries:
    """The entries of a tile store. It gives a part of the diagonal for two vectors of places, and else a block."""

    store: TileStore

    def __call__(self, rows: Indexes, columns: Indexes) -> Floats:
        if rows.ndim == 1:
            return self._diagonal(rows)
        return self._block(rows.ravel(), columns.ravel())

    def _diagonal(self, places: Indexes) -> Floats:
        tile_of, within_tile = np.divmod(places, self.store.tile_size)
        entries = np.empty(len(places))
        for i in np.unique(tile_of).tolist():
            in_tile = tile_of == i
            entries[in_tile] = self.store.read(i, i).diagonal()[within_tile[in_tile]]
        return entries

    def _block(self, rows: Indexes, columns: Indexes) -> Floats:
        tile_of_row, row_within_tile = np.divmod(rows, self.store.tile_size)
        tile_of_column, column_within_tile = np.divmod(columns, self.store.tile_size)
        entries = np.empty((len(rows), len(columns)))
        for i in np.unique(tile_of_row).tolist():
            down = np.flatnonzero(tile_of_row == i)
            for j in np.unique(tile_of_column).tolist():
                across = np.flatnonzero(tile_of_column == j)
                tile = self.store.read(i, j) if i >= j else self.store.read(j, i).T
                entries[np.ix_(down, across)] = tile[np.ix_(row_within_tile[down], column_within_tile[across])]
        return entries
