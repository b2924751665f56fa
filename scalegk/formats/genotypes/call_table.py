"""Open a table of calls: set aside what the laboratory wrote above it, read its top, and stream the rest."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Self

from scalegk.errors import InputError
from scalegk.formats.genotypes import cell_blocks
from scalegk.formats.genotypes.cell_blocks import CellBlock, read_blocks, read_lines
from scalegk.formats.genotypes.spellings import is_call, is_string_of_calls
from scalegk.formats.stamps import StampedFile
from scalegk.formats.tables.table import Row, fitted_rows, open_table
from scalegk.formats.tables.text import names_ids, not_text_error, open_text
from scalegk.formats.tables.workbook import is_workbook
from scalegk.runtime.progress import stage

_TOP_ROWS = 50  # that show what the columns hold
_FEWEST_TOP_ROWS = 4  # where they are long
_TOP_CHARACTERS = 2**20
_MOST_PREAMBLE = 2**25  # characters
_FIRST_CELL = re.compile(r'\s*"?([^\t,;"\r\n]{0,60})')
_OPENS_SECTIONS = re.compile(r"\[header\]|\[data\]|kbiosciences.*report")
_STANDS_ABOVE_HEADER = re.compile(r"\[data\]|data")
_NEVER_A_NAME = re.compile(r"-?0[.,]\d+|[ACGT][/:]?[ACGT]")
_COMMENTS = ("##", "#%", "#calls")

KASP_CORNER = re.compile(r"dna\s*\\\s*assay", re.IGNORECASE)
"""What a KASP grid calls its column of samples."""


@dataclass(frozen=True)
class CallTable:
    """An open table of calls.

    Attributes
    ----------
    path
        Its file.
    header
        The names of the columns. They are empty if the file has none.
    top
        The first rows, which show what the table holds.
    rest
        The other rows, which have not been read yet.
    preamble
        The lines that a laboratory's software has put above the header.
    block_count
        About how many blocks there are, if that can be known.
    """

    path: Path
    header: list[str]
    top: list[Row]
    rest: Iterator[CellBlock]
    preamble: list[str] = field(default_factory=list)
    block_count: int | None = None

    @property
    def has_header(self) -> bool:
        """Whether the file names any column."""
        return any(self.header)

    def blocks(self) -> Iterator[CellBlock]:
        """Yield all the rows. That can be done only once."""
        if self.top:
            yield CellBlock.of_rows(self.top)
        yield from self.rest

    @contextmanager
    def reading(self) -> Iterator[Iterator[CellBlock]]:
        """Yield the `blocks`, and report progress as they are taken."""

        def reported(advance: Callable[[], None]) -> Iterator[CellBlock]:
            for block in self.blocks():
                yield block
                advance()

        with stage(f"Reading {self.path.name}", self.block_count) as advance:
            yield reported(advance)

    def first_cells(self, columns: Iterable[int]) -> list[str]:
        """Return the cells of the top rows in these columns, without surrounding spaces."""
        return [cells[k].strip() for k in columns for _, cells in self.top]

    def without_first_column(self) -> Self:
        """Return the table of the other columns."""
        top = [(line, cells[1:]) for line, cells in self.top]
        rest = (block.of_columns(slice(1, None)) for block in self.rest)
        return replace(self, header=self.header[1:], top=top, rest=rest)

    def place(self, line: int, column: int) -> str:
        """Say where a cell is, for a message."""
        return f"{self.path.name}, row {line}, column {self.header[column] or column + 1!r}"


@contextmanager
def open_call_table(path: Path) -> Iterator[CallTable]:
    """Yield the table in a text file or a workbook. The file must not change while it is open."""
    with StampedFile.of(path).unchanged():
        if is_workbook(path):
            with open_table(path, _header_if_lacking, is_value=is_call) as sheet:
                top = list(islice(sheet.rows, _TOP_ROWS))
                batches = iter(lambda: list(islice(sheet.rows, _TOP_ROWS)), [])
                yield CallTable(path, sheet.header, top, map(CellBlock.of_rows, batches))
        else:
            with open_text(path) as file:
                yield _table_in(file, path)


@contextmanager
def open_columns(path: Path, width_of: Callable[[list[str]], int]) -> Iterator[CallTable]:
    """Yield a file that has no header, and blanks between its cells. `width_of` is given the first row to check."""
    with StampedFile.of(path).unchanged(), open_text(path) as file:
        head = _read_head(read_lines(file, path), path)
        first_row = next(filter(_is_row, map(str.split, head)), None)
        if first_row is None:
            raise InputError(f"{path} is empty.")
        yield _columns_in(file, path, head, width_of(first_row))


def _table_in(file: IO[str], path: Path) -> CallTable:
    preamble, head = _preamble_and_head(read_lines(file, path), path)
    # One cell may then be longer than a CSV reader allows. A title such as "Harvest 2025" looks like one such row.
    first_rows = list(islice(filter(None, map(str.split, head)), 2))
    if first_rows and all(map(_has_string_of_calls, first_rows)):
        return _columns_in(file, path, ["\n"] * len(preamble) + head, 2)

    with open_table(path, _header_if_lacking, lines=["\n"] * len(preamble) + head, is_value=is_call) as table:
        top = list(table.rows)
    split_rows = partial(fitted_rows, table)
    rest = read_blocks(file, path, len(preamble) + len(head), table.separator, len(table.header), split_rows)
    return CallTable(path, table.header, top, rest, preamble, _block_count(path, head))


def _columns_in(file: IO[str], path: Path, head: list[str], width: int) -> CallTable:
    def split_rows(lines: Iterable[str], lines_before: int) -> Iterator[Row]:
        for line, cells in enumerate(map(str.split, lines), lines_before + 1):
            if not _is_row(cells):
                continue
            if len(cells) != width:
                raise InputError(
                    f"{path.name}, row {line}, has {len(cells):,} cells, and the first row has {width:,}. Look for a "
                    "cut-off row, or a space in an id."
                )
            yield line, cells

    rest = read_blocks(file, path, len(head), " ", width, split_rows)
    return CallTable(path, [""] * width, list(split_rows(head, 0)), rest, block_count=_block_count(path, head))


def _is_row(cells: list[str]) -> bool:
    return bool(cells) and (not cells[0].startswith("#") or _has_string_of_calls(cells))


def _has_string_of_calls(cells: list[str]) -> bool:
    return len(cells) == 2 and is_string_of_calls(cells[1])


def _block_count(path: Path, head: list[str]) -> int | None:
    """Estimate the blocks of a file, each of which runs on to the end of a line. Gzipped text has no known length."""
    if path.suffix.lower() == ".gz":
        return None
    line = len(head[-1])
    return 2 + path.stat().st_size // (line * (cell_blocks.BLOCK_CHARACTERS // line + 1))


def _read_head(lines: Iterator[str], path: Path) -> list[str]:
    """Read enough lines to show the layout, but only a few if they are long."""
    head = []
    rows = 0
    characters = 0
    for line in lines:
        if "\0" in line:
            raise not_text_error(path)
        head.append(line)
        rows += not (line.isspace() or line.startswith("*"))  # DArT has rows of stars above its header.
        characters += len(line)
        if rows > _TOP_ROWS or (characters > _TOP_CHARACTERS and max(rows, len(head) // _TOP_ROWS) >= _FEWEST_TOP_ROWS):
            break
    return head


def _preamble_and_head(lines: Iterator[str], path: Path) -> tuple[list[str], list[str]]:
    """Return the lines above the header, where a program's own marks show them, and the next few.

    Those are the sections of GenomeStudio and of KASP reports, and Axiom's comments. There may be thousands.
    """
    head = _read_head(lines, path)
    has_sections = any(_OPENS_SECTIONS.fullmatch(_first_cell(line)) or KASP_CORNER.search(line) for line in head)
    lines = chain(head, lines)
    preamble: list[str] = []
    characters = 0
    for line in lines:
        cell = _first_cell(line)
        content = line.strip(",; \t\r\n")
        if has_sections and _STANDS_ABOVE_HEADER.fullmatch(cell or content.casefold()):
            return [*preamble, line], _read_head(lines, path)
        is_comment = cell.startswith(_COMMENTS) or not content
        if not is_comment and (not has_sections or KASP_CORNER.search(line)):
            return preamble, _read_head(chain([line], lines), path)
        preamble.append(line)
        characters += len(line)
        if characters > _MOST_PREAMBLE:
            break
    if "".join(preamble).strip():
        raise InputError(f"{path.name} has a report's opening lines, and no table of calls below. It may be cut short.")
    return [], []


def _first_cell(line: str) -> str:
    match = _FIRST_CELL.match(line)
    return match[1].strip().casefold() if match else ""


def _header_if_lacking(rows: list[list[str]]) -> list[str] | None:
    """Return empty names if the first row holds calls. Short names, such as 1 or A, would not repeat as calls do."""
    corner, *cells = rows[0]
    distinct = set(cells)
    are_unlike_names = len(distinct) < len(cells) or (len(cells) > 2 and any(map(_NEVER_A_NAME.fullmatch, cells)))
    are_calls = are_unlike_names and any(distinct) and all(map(is_call, distinct))
    if names_ids(corner) or not (are_calls or (len(cells) == 1 and is_string_of_calls(cells[0]))):
        return None
    return [""] * max(k + 1 for row in rows for k, cell in enumerate(row) if cell)
