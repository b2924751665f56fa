"""The GRMs that GCTA, PLINK and LDAK write as text, read into a lower triangle that is stored by rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scalegk.errors import InputError
from scalegk.formats.kernels.grm import places_in_triangle
from scalegk.formats.stamps import StampedFile
from scalegk.formats.tables.room import Room
from scalegk.formats.tables.text import MISSING, number, open_text
from scalegk.runtime.progress import stage
from scalegk.typedefs import Floats, Indexes

_BLOCK_CHARACTERS = 2**21
_UNSET = np.inf
_MISMATCH = "The file is cut short, or the two do not belong together."


@dataclass(frozen=True, eq=False)
class TriangleEntries:
    """The entries of a symmetric matrix, whose lower triangle `values` has by rows."""

    values: Floats

    def __call__(self, rows: Indexes, columns: Indexes) -> Floats:
        return self.values[places_in_triangle(rows, columns)]


def numbers_in(cells: list[str], place: Callable[[int], str]) -> Floats:
    """Return the numbers in some cells, with NaN for missing. `place` says where a cell is, for a message."""
    with suppress(ValueError):
        return np.array(cells, float)
    values = []
    for k, cell in enumerate(cells):
        parsed = (np.nan, "") if cell.strip() in MISSING else number(cell.strip())
        if parsed is None:
            raise InputError(f"{place(k)}: {cell[:40]!r} is not a number.")
        values.append(parsed[0])
    return np.array(values)


def read_rel(path: Path, id_file: Path, samples: int) -> Floats:
    """Read a line for each sample, which ends at the diagonal or goes on to the last column.

    What lies beyond the diagonal is not read, since it is either the mirror image or, in PLINK's ``square0``, zeros.
    """
    triangle = _empty_triangle(path, samples)
    row = 0
    is_square = False
    for first_line, lines in _blocks(path):
        for line, cells in _cells_by_line(first_line, lines):
            if row == 0:
                is_square = len(cells) > 1
            width = samples if is_square else row + 1
            if row == samples or len(cells) != width:
                expected = "no more rows" if row == samples else f"{width:,} there"
                raise InputError(
                    f"{path.name}, row {line}, has {len(cells):,} numbers, but the {samples:,} samples of "
                    f"{id_file.name} need {expected}. {_MISMATCH}"
                )
            start = row * (row + 1) // 2
            triangle[start : start + row + 1] = _numbers_of_line(path, line, cells[: row + 1])
            row += 1
    if row < samples:
        raise InputError(f"{path.name} has {row:,} rows, but {id_file.name} has {samples:,} samples. {_MISMATCH}")
    return triangle


def read_pairs(path: Path, id_file: Path, samples: int) -> Floats:
    """Read a line for each pair: the two samples' rows in the `id_file`, from 1, a count of markers, and the entry."""
    triangle = _read_listed(path, id_file, samples, first=1, width=4)
    for row in range(samples):
        entries = triangle[row * (row + 1) // 2 :][: row + 1]
        if _UNSET in entries:
            column = entries.tolist().index(_UNSET)
            raise InputError(
                f"{path.name} has no entry for the samples {row + 1} and {column + 1}, and {id_file.name} has "
                f"{samples:,} samples. {_MISMATCH}"
            )
    return triangle


def read_sparse_pairs(path: Path, id_file: Path, samples: int) -> Floats:
    """Read a line for each entry that is not zero: the two samples' rows in the `id_file`, from 0, and the entry."""
    triangle = _read_listed(path, id_file, samples, first=0, width=3)
    for row in range(samples):
        entries = triangle[row * (row + 1) // 2 :][: row + 1]
        if entries[row] == _UNSET:
            raise InputError(f"{path.name} has no diagonal entry for row {row + 1} of {id_file.name}. {_MISMATCH}")
        entries[entries == _UNSET] = 0
    return triangle


def _read_listed(path: Path, id_file: Path, samples: int, first: int, width: int) -> Floats:
    """Read lines of `width` numbers in any order, which start with two samples and end with their entry."""
    triangle = _empty_triangle(path, samples)
    for first_line, lines in _blocks(path):
        table = _table_of_pairs(path, first_line, lines, width)
        pairs = table[:, :2] - first
        values = table[:, -1]
        is_faulty = ~((pairs >= 0) & (pairs < samples) & (pairs == pairs.round())).all(axis=1)
        fault = f"has no pair of the samples of {id_file.name}, which are numbered {first} to {first + samples - 1}"
        if not is_faulty.any():
            places = places_in_triangle(*pairs.astype(np.intp).T)
            earlier = triangle[places]
            triangle[places] = values
            other = np.where(earlier == _UNSET, triangle[places], earlier)
            is_faulty = (other != values) & ~(np.isnan(other) & np.isnan(values))
            fault = "has a pair to which another row gives another value"
        if is_faulty.any():
            line, _ = list(_cells_by_line(first_line, lines))[is_faulty.argmax()]
            raise InputError(f"{path.name}, row {line}, {fault}.")
    return triangle


def _table_of_pairs(path: Path, first_line: int, lines: list[str], width: int) -> Floats:
    """Return the numbers of some lines, (pairs, width). They are read one by one only if NumPy cannot read them all."""
    with suppress(ValueError):
        table = np.loadtxt(lines, comments=None, ndmin=2)
        if table.shape[1] == width:
            return table
    rows = []
    for line, cells in _cells_by_line(first_line, lines):
        if len(cells) != width:
            raise InputError(
                f"{path.name}, row {line}, has {len(cells):,} cells, where this format has {width}. The file is cut "
                "short, or its ending is that of another format."
            )
        rows.append(_numbers_of_line(path, line, cells))
    return np.array(rows)


def _empty_triangle(path: Path, samples: int) -> Floats:
    entries = samples * (samples + 1) // 2
    room = Room(path.name, "write it as .grm.bin, which is read a tile at a time")
    room.take(8 * entries, f"the entries among its {samples:,} samples")
    return np.full(entries, _UNSET)


def _blocks(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the lines in blocks that are not all blank, each with the number of its first."""
    first_line = 1
    with StampedFile.of(path).unchanged(), open_text(path) as file, stage(f"Reading {path.name}") as advance:
        while lines := file.readlines(_BLOCK_CHARACTERS):
            if not all(map(str.isspace, lines)):
                yield first_line, lines
            first_line += len(lines)
            advance()


def _cells_by_line(first_line: int, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    return ((line, text.split()) for line, text in enumerate(lines, first_line) if not text.isspace())


def _numbers_of_line(path: Path, line: int, cells: list[str]) -> Floats:
    return numbers_in(cells, lambda k: f"{path.name}, row {line}, column {k + 1}")
