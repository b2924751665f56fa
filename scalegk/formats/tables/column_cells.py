"""The cells of some columns of a table, held compactly until each column is asked for."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Protocol

import numpy as np

from scalegk.formats.tables.frames import Frame
from scalegk.formats.tables.room import Room
from scalegk.formats.tables.table import Row, Table, blocks_of
from scalegk.formats.tables.text import not_text_error, plain_cells
from scalegk.runtime.progress import stage
from scalegk.typedefs import Floats, Indexes

_ROW_BYTES = 300  # its id, the joining of that to the samples', and one column as a list of texts


class ColumnCells(Protocol):
    """Columns of a table, by their places."""

    def __getitem__(self, k: int) -> list[str]:
        """Return the tidied cells of a column."""

    def lines_of(self, k: int) -> Indexes:
        """Return the number of the row that each of a column's cells is in."""

    def numbers(self, k: int) -> Floats | None:
        """Return a column that is held as numbers, and so needs no parsing; or else None."""


class PackedCells:
    """The `ColumnCells` of a file at some `places`. Each column is one run of bytes, as long as it is in the file."""

    def __init__(self, table: Table, rows: Iterable[Row], places: Sequence[int], room: Room) -> None:
        self._path = table.path
        self._columns = {k: bytearray() for k in places}
        lines = array("q")
        pick = itemgetter(*places, places[0])  # With one place alone, it would give no tuple.
        picked = ((line, pick(cells)) for line, cells in rows)
        with stage(f"Reading {table.path.name}") as advance:
            for block in blocks_of(picked):
                lines.extend(map(itemgetter(0), block))
                size = _ROW_BYTES * len(block)
                by_column = zip(*map(itemgetter(1), block), strict=True)
                for packed, cells in zip(self._columns.values(), by_column, strict=False):
                    encoded = "\0".join((*cells, "")).encode()
                    packed += encoded
                    size += len(encoded)
                room.take(size, f"{len(places):,} columns of its first {len(lines):,} rows")
                advance()
        self._lines = np.array(lines, np.intp)

    def __getitem__(self, k: int) -> list[str]:
        *cells, _ = self._columns[k].decode().split("\0")
        if len(cells) != len(self._lines):
            raise not_text_error(self._path)
        return plain_cells(cells)

    def lines_of(self, k: int) -> Indexes:
        return self._lines

    def numbers(self, k: int) -> Floats | None:
        return None


@dataclass(frozen=True, eq=False)
class ListedCells:
    """The `ColumnCells` of a long table that was made wide, in which each cell comes from a row of its own."""

    columns: Sequence[list[str]]
    lines: Sequence[Indexes]

    def __getitem__(self, k: int) -> list[str]:
        return self.columns[k]

    def lines_of(self, k: int) -> Indexes:
        return self.lines[k]

    def numbers(self, k: int) -> Floats | None:
        return None


class FrameCells:
    """The `ColumnCells` of a DataFrame, from its `first_row` on."""

    def __init__(self, frame: Frame, first_row: int) -> None:
        self._frame = frame
        self._rows = slice(first_row, None)
        self._lines = frame.lines[self._rows]

    def __getitem__(self, k: int) -> list[str]:
        return plain_cells(self._frame.cells(k, self._rows))

    def lines_of(self, k: int) -> Indexes:
        return self._lines

    def numbers(self, k: int) -> Floats | None:
        values = self._frame.numbers(k)
        return None if values is None else values[self._rows]
