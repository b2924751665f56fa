"""Cut text into cells with NumPy, a block of lines at a time, so that no Python code runs for each cell.

A block that is not plain, because of a comment, a quoted separator or a row of the wrong width, is left to a function
that goes row by row, and that names any fault.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from io import StringIO
from itertools import chain, compress
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pandas as pd

from scalegk.errors import InputError
from scalegk.formats.genotypes.call_writer import memory_budget
from scalegk.formats.tables.table import Row
from scalegk.formats.tables.text import not_text_error, plain_cells
from scalegk.typedefs import Array, Indexes

BLOCK_CHARACTERS = 2**19  # The arrays of such a block stay in the processor's cache.

_WORD = 8  # bytes
_WIDEST = 64  # bytes of a cell that is gathered in words
_PADDING = bytes(_WIDEST + _WORD)
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(_WORD + 1)], "<u8")
_NEWLINE = ord("\n")
_QUOTE = ord('"')

RowSplitter = Callable[[Iterable[str], int], Iterable[Row]]
"""Turns lines into rows of the right width. It is also given the number of lines that come before them."""


@dataclass(frozen=True, eq=False)
class CellBlock:
    """Some rows of a table, whose cells are still spans of bytes.

    Attributes
    ----------
    data
        The text in UTF-8, and then `_PADDING`.
    starts, lengths
        Where each cell is, (rows, columns).
    lines
        The line of each row in its file.
    """

    data: bytes
    starts: Indexes
    lengths: Indexes
    lines: Indexes

    @classmethod
    def of_rows(cls, rows: Sequence[Row]) -> Self:
        """Return the block of some rows that have been split already."""
        data = "\0".join(chain.from_iterable(cells for _, cells in rows)).encode() + b"\0"
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0).reshape(len(rows), -1)
        starts = _starts_after(ends)
        return cls(data + _PADDING, starts, ends - starts, np.array([line for line, _ in rows], np.intp))

    def of_columns(self, columns: Indexes | Sequence[int] | slice) -> Self:
        """Return the block of these columns."""
        return replace(self, starts=self.starts[:, columns], lengths=self.lengths[:, columns])

    def of_chosen_rows(self, rows: Any) -> Self:
        """Return the block of the rows that an index or flags choose."""
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows], lines=self.lines[rows])

    def texts(self, column: int) -> list[str]:
        """Return the cells of a column, tidied."""
        cells = self._cells(self.starts[:, column], self.lengths[:, column]).tolist()
        return labels_of(cells)

    def runs(self, column: int) -> tuple[list[bytes], Indexes]:
        """Return the cells of a column that differ from the one above, and the rows at which they stand."""
        cells = self._cells(self.starts[:, column], self.lengths[:, column])
        firsts = np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1]]))
        return cells[firsts].tolist(), firsts

    def spellings(self) -> tuple[list[bytes], Indexes]:
        """Return a list of texts, and the place in it of each cell. Cells of up to eight bytes are listed only once."""
        starts = self.starts.ravel()
        lengths = self.lengths.ravel()
        places, words = pd.factorize(self._word_at(starts, lengths))
        texts = words.astype("<u8").view(f"S{_WORD}").tolist()
        if lengths.max() > _WORD:
            long = np.flatnonzero(lengths > _WORD)
            places[long] = len(texts) + np.arange(len(long))
            texts += self._cells(starts[long], lengths[long]).tolist()
            is_used = np.bincount(places, minlength=len(texts)) > 0  # The start of a long cell is no cell.
            texts = list(compress(texts, is_used.tolist()))
            places = (np.cumsum(is_used) - 1)[places]
        return texts, places.reshape(self.starts.shape)

    def _word_at(self, starts: Indexes, lengths: Indexes) -> Array:
        """Return the first eight bytes of each span as a number, with zeros beyond its end."""
        words: Array = np.ndarray(len(self.data) - _WORD + 1, "<u8", self.data, strides=(1,))
        return words[starts] & _FIRST_BYTES.take(lengths, mode="clip")

    def _cells(self, starts: Indexes, lengths: Indexes) -> Array:
        """Return spans as an array whose items are bytes."""
        widest = int(lengths.max(initial=1))
        if widest > _WIDEST:
            spans = map(slice, starts.tolist(), (starts + lengths).tolist())
            return np.fromiter(map(self.data.__getitem__, spans), object, len(starts))
        words = [self._word_at(starts + offset, lengths - offset) for offset in range(0, widest, _WORD)]
        return np.stack(words, axis=1).view(f"S{_WORD * len(words)}")[:, 0]


def labels_of(cells: Iterable[bytes]) -> list[str]:
    """Return cells as names or ids."""
    return plain_cells(list(map(bytes.decode, cells)))


def read_lines(file: IO[str], path: Path) -> Iterator[str]:
    """Yield the lines of a file, and refuse one that the budget could not hold once it is split."""
    longest = max(memory_budget() // 32, 2**20)
    while line := file.readline(longest):
        if len(line) == longest:
            raise InputError(
                f"{path.name} has a line of more than {longest:,} characters. If the file is not damaged, give more "
                "--memory."
            )
        yield line


def read_blocks(
    file: IO[str], path: Path, lines_before: int, separator: str, width: int, split_rows: RowSplitter
) -> Iterator[CellBlock]:
    """Yield the rest of a file, whose rows have `width` cells. A space as the separator stands for any blanks."""
    lines = read_lines(file, path)
    while text := file.read(BLOCK_CHARACTERS):
        data = (text + next(lines, "")).encode()
        if b"\0" in data:
            raise not_text_error(path)
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not data.endswith(b"\n"):
            data += b"\n"
        spans = _plain_spans(data, separator, width)
        if spans is not None:
            count = len(spans[0])
            yield CellBlock(data + _PADDING, *spans, lines_before + 1 + np.arange(count))
        else:
            count = data.count(b"\n")
            if rows := list(split_rows(StringIO(data.decode()), lines_before)):
                yield CellBlock.of_rows(rows)
        lines_before += count


def _plain_spans(data: bytes, separator: str, width: int) -> tuple[Indexes, Indexes] | None:
    """Return the starts and lengths of the cells, if each line is a row of this width."""
    codes = np.frombuffer(data, np.uint8)
    spans = _between_blanks(codes, width) if separator == " " else _between_separators(codes, separator, width)
    if spans is None or b'"' not in data:
        return spans
    starts, lengths = spans
    is_quoted = (lengths > 1) & (codes[starts] == _QUOTE) & (codes[starts + lengths - 1] == _QUOTE)
    starts = starts + is_quoted
    lengths = lengths - 2 * is_quoted
    quotes_only_surround = 2 * np.count_nonzero(is_quoted) == np.count_nonzero(codes == _QUOTE)
    return (starts, lengths) if quotes_only_surround and lengths.any(axis=1).all() else None


def _between_separators(codes: Array, separator: str, width: int) -> tuple[Indexes, Indexes] | None:
    """Find cells that one character separates. Every row may end in the same number of empty cells."""
    ends_line = codes == _NEWLINE
    rows = np.count_nonzero(ends_line)
    ends = np.flatnonzero(ends_line | (codes == ord(separator)))
    if len(ends) % rows or len(ends) < rows * width:
        return None
    ends = ends.reshape(rows, -1)
    starts = _starts_after(ends)
    last_ends = ends[:, width - 1]
    is_plain = (
        ends_line[ends[:, -1]]
        & (ends[:, -1] - last_ends == ends.shape[1] - width)
        & (last_ends - starts[:, 0] >= width)  # The row is not blank.
    )
    return (starts[:, :width], (ends - starts)[:, :width]) if is_plain.all() else None


def _between_blanks(codes: Array, width: int) -> tuple[Indexes, Indexes] | None:
    """Find cells that runs of spaces and tabs separate."""
    line_ends = np.flatnonzero(codes == _NEWLINE)
    edges = np.flatnonzero(np.diff(codes <= ord(" "), prepend=True))
    if len(edges) != 2 * width * len(line_ends):
        return None
    starts = edges[::2].reshape(-1, width)
    ends = edges[1::2].reshape(-1, width)
    if np.any(ends[:, -1] > line_ends) or np.any(starts[1:, 0] < line_ends[:-1]):
        return None
    may_have_comments = np.any(codes[starts[:, 0]] == ord("#"))
    return None if may_have_comments else (starts, ends - starts)


def _starts_after(ends: Indexes) -> Indexes:
    """Return where each cell starts, if one character stands between it and the cell before."""
    starts = np.zeros(ends.size, np.intp)
    np.add(ends.ravel()[:-1], 1, out=starts[1:])
    return starts.reshape(ends.shape)
