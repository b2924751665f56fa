"""Delimited tables as people save them. The separator and the header row are found here, for every table."""

import csv
import math
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import chain, compress, count, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from scalegk.errors import InputError
from scalegk.formats.tables.frames import Frame, TableSource
from scalegk.formats.tables.text import (
    MISSING,
    any_formula,
    names_ids,
    not_text_error,
    number,
    open_text,
    plain_cells,
    protect,
    tidy,
    tidy_all,
    unprotect,
)
from scalegk.formats.tables.workbook import is_workbook, open_sheet
from scalegk.typedefs import Indexes, Texts

Row = tuple[int, list[str]]
"""A row's line number and its cells, which may have spaces around them."""

Headless = Callable[[list[list[str]]], list[str] | None]
"""A function that is given the first rows of a table and, if they have no header, returns one for them."""

_SEPARATORS = "\t;,| "  # in order of preference, where several fit equally
_HEAD = 50  # lines that decide the layout
_HEAD_CHARACTERS = 2**23  # of those lines, beyond the fewest
_FEWEST_LINES = 16
_BLOCK_CELLS = 2**18
_CLASS_ROW = re.compile(r"<Header\s+name\s*=\s*(.*?)\s*>", re.IGNORECASE)
_DIRECTIVES = ("##", "<header", "<use>", "<format>", "<covariate>", "<factor>")  # in any case of letters

Cells = TypeVar("Cells", bound=Sized)


def names_row_numbers(name: str) -> bool:
    """Say whether R or pandas would call a first column of row numbers so."""
    return name in ("", "X", "...1", "Unnamed: 0")


@dataclass(frozen=True)
class Table:
    """An open table.

    Attributes
    ----------
    path
        Its file, or what messages call a DataFrame.
    separator
        What stands between the cells, or "" for a workbook or a DataFrame.
    header
        The names of the columns.
    rows
        The rows that have not been read yet. Each is as wide as the header, and none is blank.
    classes
        For each of TASSEL's rows such as ``<Header name=env>``, its labels of the columns after the first.
    """

    path: Path
    separator: str
    header: list[str]
    rows: Iterator[Row]
    classes: Mapping[str, list[str]] = field(default_factory=dict)

    def find(self, name: str) -> int | None:
        """Return the place of the column called `name`, in any case, or None."""
        lowered = [column.casefold() for column in self.header]
        return lowered.index(name.casefold()) if name.casefold() in lowered else None

    def place(self, line: int, column: int) -> str:
        """Say where a cell is, for a message."""
        return f"{self.path.name}, row {line}, column {self.header[column]!r}"


@contextmanager
def open_rows(path: TableSource, lines: Iterable[str] | None = None) -> Iterator[tuple[str, Iterator[Row]]]:
    """Yield the separator, which is "" unless it is text, and an iterator over the rows that are not blank.

    They are those of the `lines`, if the caller has read some from the file already.
    """
    if isinstance(path, Frame):
        yield "", chain([(0, path.header)] if path.has_header else [], path.rows())
        return
    if is_workbook(path):
        with open_sheet(path) as rows:
            yield "", rows
        return
    with open_text(path) if lines is None else nullcontext(iter(lines)) as file:
        head = _read_head(file)
        if any("\0" in line for line in head):
            raise not_text_error(path)
        separator = max(_SEPARATORS, key=lambda candidate: _agreement(head, candidate))
        if not _agreement(head, separator):
            raise InputError(
                f"{path} is not a table with a header and two or more columns, separated by commas, "
                "semicolons, tabs or spaces."
            )
        yield separator, _rows(chain(head, file), separator, path)


def _read_head(file: Iterable[str]) -> list[str]:
    """Read lines until enough of them are not blank."""
    head: list[str] = []
    filled = 0
    characters = 0
    for line in file:
        head.append(line)
        filled += not line.isspace()
        characters += len(line)
        if filled >= (_HEAD if characters < _HEAD_CHARACTERS else _FEWEST_LINES):
            break
    return head


def blocks_of(rows: Iterable[tuple[int, Cells]], most_rows: int = 2**14) -> Iterator[list[tuple[int, Cells]]]:
    """Yield rows in blocks, which are the shorter the wider the rows are. No row beyond a block is read with it."""
    block = []
    cells = 0
    for row in rows:
        block.append(row)
        cells += len(row[1])
        if len(block) >= (most_rows if cells < _BLOCK_CELLS else _FEWEST_LINES):
            yield block
            block = []
            cells = 0
    if block:
        yield block


@contextmanager
def open_table(
    path: TableSource,
    headless: Headless | None = None,
    *,
    lines: Iterable[str] | None = None,
    is_value: Callable[[str], bool] | None = None,
) -> Iterator[Table]:
    """Yield a table whose rows start below its header.

    `lines` are as for `open_rows`. `is_value` knows the texts that are values and not names, beside numbers.
    """
    if isinstance(path, Frame):
        yield _table_of_frame(path, headless)
        return
    with open_rows(path, lines) as (separator, rows):
        top = next(blocks_of(rows, _HEAD), [])
        classes = _classes(top)
        top = _without_directives(top)
        if not any(len(cells) > 1 for _, cells in top):
            raise InputError(f"{path} is not a table with two or more columns.")
        header_row, header = _find_header(top, separator, is_value)
        first_data_row = header_row + 1
        if not separator:  # A sheet has no cells at the end of a row that is short.
            width = max(len(cells) for _, cells in top)
            top = [(line, cells + [""] * (width - len(cells))) for line, cells in top]

        below_title = next((k for k, (_, cells) in enumerate(top) if len(_filled(cells)) > 1), 0)
        untitled = [cells for _, cells in top[below_title:]]
        if headless and len(untitled[0]) == len(untitled[-1]):
            made_header = headless(list(map(tidy_all, untitled)))
            if made_header:
                header = _header_above_row_names(top[: below_title + 1]) or made_header
                first_data_row = below_title
        if first_data_row >= len(top):
            raise InputError(f"{path} has a header but no rows.")
        yield Table(path, separator, header, _checked(chain(top[first_data_row:], rows), header, path), classes)


def _header_above_row_names(top: list[Row]) -> list[str] | None:
    """Return the header if the last of the `top` rows, which is data, has an id and one value under a lone name.

    That is how R's write.table leaves one column with its row names.
    """
    if len(top) != 2:
        return None
    (line, names), (next_line, cells) = top
    name = unprotect(tidy(names[0]))
    is_header = len(names) == 1 and len(cells) == 2 and next_line == line + 1
    return ["", name] if is_header and not name.startswith("#") and not number(name) else None


def _table_of_frame(frame: Frame, headless: Headless | None) -> Table:
    """Return a DataFrame as a table. Its header is known, so no row is taken for a title."""
    if not frame.columns or not len(frame.lines):
        raise InputError(f"{frame.name} has no rows, or no columns.")
    made_header = None
    if headless and not frame.has_header:
        made_header = headless([cells for _, cells in islice(frame.rows(), _FEWEST_LINES)])
    return Table(Path(frame.name), "", made_header or frame.header, frame.rows())


def _without_directives(top: list[Row]) -> list[Row]:
    """Drop the lines that PLINK 2 and TASSEL put around a header, which would be taken for it or for data."""
    first_cells = [cells[0].strip().lower() for _, cells in top]
    start = next((k for k, cell in enumerate(first_cells) if not cell.startswith("#")), 0)
    if first_cells[start : start + 1] in (["<phenotype>"], ["<phenotypes>"]):
        top = top[start + 2 :]  # The next line has the columns' types.
    elif first_cells[start : start + 1] in (["<trait>"], ["<covariate>"], ["<factor>"]):
        top = top[start:]
    return [(line, cells) for line, cells in top if not cells[0].lower().startswith(_DIRECTIVES)] or top


def _classes(top: list[Row]) -> dict[str, list[str]]:
    """Return the labels in each of TASSEL's rows such as ``<Header name=env>``, by its name."""
    classes = {}
    for _, cells in top:
        tag_cells = 2 if cells[0].strip().lower() == "<header" else 1  # A space may be the separator.
        if tag := _CLASS_ROW.fullmatch(" ".join(cells[:tag_cells]).strip()):
            classes[tag[1]] = [label for label in plain_cells(cells[tag_cells:]) if label]
    return classes


def read_rows(path: TableSource) -> tuple[str, list[Row]]:
    """Return the separator, and all the rows with their cells tidied."""
    with open_rows(path) as (separator, rows):
        return separator, [(line, [unprotect(tidy(cell)) for cell in cells]) for line, cells in rows]


def read_cells(rows: Iterable[Row]) -> tuple[Texts, Indexes, Indexes]:
    """Return the tidied cells of all rows in one flat array, with the rows' widths and line numbers.

    Millions of rows take half the memory so, and the garbage collector has no lists to go through.
    """
    cells: list[str] = []
    widths = array("q")
    lines = array("q")
    for line, row in rows:
        cells += row
        widths.append(len(row))
        lines.append(line)
    return np.fromiter(plain_cells(cells), object, len(cells)), np.array(widths, np.intp), np.array(lines, np.intp)


def _split(lines: Iterable[str], separator: str) -> Any:
    """Return a CSV reader of the lines. A space as the separator stands for any run of spaces and tabs."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _agreement(lines: list[str], separator: str) -> int:
    """Count the lines that have the commonest number of cells, two or more."""
    try:
        widths = Counter(len(cells) for cells in _split(lines, separator) if len(cells) > 1)
    except csv.Error:
        return 0
    return max(widths.values(), default=0)


def fitted_rows(table: Table, lines: Iterable[str], lines_before: int) -> Iterator[Row]:
    """Yield the rows in some later lines of a table's file, as its `rows` would have them."""
    return _checked(_rows(lines, table.separator, table.path, lines_before), table.header, table.path)


def _rows(lines: Iterable[str], separator: str, path: Path, lines_before: int = 0) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    reader = _split(lines, separator)
    line = lines_before
    try:
        for cells in reader:
            # Only a header has cause to span lines: elsewhere, an open quote has swallowed rows.
            spans_lines = lines_before + reader.line_num > line + 1
            if spans_lines and any("\n" in cell and cell.count(separator) >= len(cells) - 1 for cell in cells):
                raise csv.Error("a quotation mark is never closed")
            line = lines_before + reader.line_num
            if any(map(str.strip, cells)):
                yield line, cells
    except csv.Error as error:
        raise InputError(f"{path.name}, row {line + 1}: {error}.") from None


def _filled(cells: Sequence[str]) -> set[int]:
    """Return the places of the cells that are not blank."""
    return set(compress(count(), map(str.strip, cells)))


def _find_header(top: list[Row], separator: str, is_value: Callable[[str], bool] | None) -> tuple[int, list[str]]:
    """Return the place of the header among the `top` rows, and its names.

    It is the first row that names the columns in use, bar the first. The rows above it are titles.
    """
    rows = [cells for _, cells in top]
    widths = Counter(len(cells) for cells in reversed(rows) if len(cells) > 1)
    width, _ = widths.most_common(1)[0]
    in_use = set(chain.from_iterable(_filled(cells) for cells in rows if len(cells) == width))
    fewest_names = max(min(len(in_use) - 1, len(in_use) * 3 // 4 + 1), 1)
    for k, cells in enumerate(rows):
        filled = _filled(cells)
        below = rows[k + 1 :]
        if len(filled) < fewest_names or filled == {0} or (below and _is_title(cells, below[0], is_value)):
            continue
        names = [unprotect(tidy(cell)) for cell in cells]
        names[0] = names[0].removeprefix("#").strip()
        if len(names) == width - 1 and _has_row_names(names, below, separator):
            names.insert(0, "")
        while not names[-1]:
            names.pop()
        return k, names
    return 0, [cell.strip() for cell in rows[0]]


def _is_title(cells: list[str], next_row: list[str], is_value: Callable[[str], bool] | None) -> bool:
    """Say whether the next row looks more like a header. A title can be nearly as wide as the table."""
    words = [cell.strip() for cell in next_row if cell.strip()]
    has_more_names = len(words) > len(_filled(cells))
    alone_names_ids = any(map(names_ids, words)) and not any(map(names_ids, cells))
    if not has_more_names and not alone_names_ids:
        return False
    if is_value and 2 * sum(map(is_value, words[:100])) >= len(words[:100]):
        return False
    return not any(word in MISSING or number(word) for word in words)


def _has_row_names(names: list[str], rows: list[list[str]], separator: str) -> bool:
    """Say whether the rows start with names for which the header has no cell, as R's write.table leaves them.

    A stray cell in each row must not pass for that.
    """
    first = [row[0].strip() for row in rows]
    if len(set(first)) < len(first) or not all(len(row) > len(names) and row[-1].strip() for row in rows):
        return False
    if separator == "," and any(map(number, first)):  # as unquoted decimal commas would look
        return False
    return not names_ids(names[0]) or first == [str(k + 1) for k in range(len(first))]


def _checked(rows: Iterable[Row], header: list[str], path: Path) -> Iterator[Row]:
    """Yield the rows at the width of the header, less any comments, and refuse a row that does not fit."""
    width = len(header)
    for line, cells in rows:
        if len(cells) == width:
            yield line, cells
            continue
        if len(cells) < width and (cells[0].strip() == "#" or cells[0].lstrip().startswith("# ")):
            continue
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{path.name}, row {line}, has {len(cells):,} cells, but the header has {width:,}. "
                "Look for a cut-off row, a note, or a separator inside a value."
            )
        yield line, cells[:width]


def write_table(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """Write CSV. Numbers keep 12 significant digits, NaN is an empty cell, and text stays text."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return "" if math.isnan(value) else f"{value:.12g}"
        return protect(str(value))

    def cells(values: Iterable[Any]) -> Iterator[str]:
        """Return a column's cells. The two commonest kinds of column have quicker ways."""
        if isinstance(values, np.ndarray) and values.dtype == float:
            return ("" if value != value else f"{value:.12g}" for value in map(float, values))
        if isinstance(values, np.ndarray | list) and set(map(type, values)) == {str} and not any_formula(values):
            return iter(values)
        return map(cell, values)

    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(protect, columns))
        writer.writerows(zip(*map(cells, columns.values()), strict=True))
