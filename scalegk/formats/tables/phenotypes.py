"""Phenotype tables: text ids, and columns that are numbers where all their cells are."""

import logging
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cache, reduce
from itertools import chain
from typing import Any

import numpy as np

from scalegk.errors import InputError, quoted, repeated
from scalegk.formats.attributes import NOT_NUMERIC
from scalegk.formats.layout import texts
from scalegk.formats.tables.column_cells import ColumnCells, FrameCells, ListedCells, PackedCells
from scalegk.formats.tables.column_choice import WantedColumns, groupings_among
from scalegk.formats.tables.column_values import ParsedColumn, parse_column, with_doubtful_marks
from scalegk.formats.tables.frames import Frame, TableSource
from scalegk.formats.tables.header_rows import count_rows_of_units, stacked_by_classes
from scalegk.formats.tables.headless import plink_header
from scalegk.formats.tables.id_column import find_id_column, guess_id_column, id_candidates
from scalegk.formats.tables.long_tables import is_long, widened
from scalegk.formats.tables.room import Room
from scalegk.formats.tables.table import Table, blocks_of, open_table
from scalegk.formats.tables.text import MissingCodes, names_totals, plain_cells
from scalegk.typedefs import Array, Indexes, Texts

log = logging.getLogger(__name__)

MOST_COLUMNS = 16_384
PLINK_ENDINGS = (".fam", ".psam")

_WIDEST = 10**6  # columns of a table of which only some are read, or that has no records
_FIRST_ROWS = 1000  # that show which columns may hold ids or labels
_MOST_UNASKED_CELLS = 2**21  # in columns that are kept although they are not wanted
_CELL_BYTES = 16  # a number as it was read, and as it is laid along the samples
_LONG_ROW_BYTES = 300  # to find each row's record in a long table
_LONG_CELL_BYTES = 40


@dataclass(frozen=True, eq=False)
class Column:
    """A column of a phenotype table.

    Attributes
    ----------
    values
        Floats with NaN for missing, or text with "".
    rows
        The number of each value's row in the file.
    attributes
        Those of its variable in a Dataset. For text, they say why it is not numeric.
    as_typed
        The cells as text, where numbers lose a difference between them.
    """

    values: Array
    rows: Indexes
    attributes: dict[str, Any]
    as_typed: Texts | None = None

    @property
    def labels(self) -> Texts:
        """The cells as they were typed, with "" for missing."""
        labels = texts(self.values)
        return labels if self.as_typed is None else np.where(labels == "", "", self.as_typed)


@dataclass(frozen=True, eq=False)
class Phenotypes:
    """A table with a row for each record.

    Attributes
    ----------
    ids
        The id of each row.
    families
        The FID of each row, if the table has that column.
    columns
        The named columns that were read, but not that of the ids.
    id_column
        The header of that one, or "" if the ids are made of the parents'.
    unread
        The names of the columns that were not read.
    """

    ids: Texts
    families: Texts | None
    columns: dict[str, Column]
    id_column: str = ""
    unread: Sequence[str] = ()


def read_phenotypes(
    path: TableSource,
    id_column: str | None,
    missing: MissingCodes,
    known: Set[str],
    of_records: bool = True,
    names: Iterable[str] | None = None,
) -> Phenotypes:
    """Read a wide or a long table in one pass, within the memory of the active runtime.

    `known` holds the genotypes' ids, which settle the id column if it is not given. A table that is not `of_records`
    describes markers, samples or environments, and may be far wider. Given some `names`, it reads only those columns
    and, if the table is not very long, a few that hold labels.
    """
    wanted = WantedColumns(names)
    remedy = "name the columns in use, with columns=" if of_records and wanted.are_all else "leave out rows or columns"
    room = Room(path.name, remedy)
    with open_table(path, lambda rows: plink_header(path, rows, known)) as table:
        table = stacked_by_classes(table)
        _check_header(table, MOST_COLUMNS if of_records and wanted.are_all else _WIDEST)
        first_rows = next(blocks_of(table.rows, _FIRST_ROWS), [])
        if not first_rows:
            raise InputError(f"{path} has a header but no rows.")
        first_cells = [plain_cells(list(cells)) for cells in zip(*(row for _, row in first_rows), strict=True)]
        skipped = count_rows_of_units(table, [line for line, _ in first_rows], first_cells, known)
        first_cells = [cells[skipped:] for cells in first_cells]

        if id_column is None:
            candidates = id_candidates(table, first_cells, known)
        else:
            candidates = {find_id_column(table, id_column)}
        may_be_long = is_long(table, first_cells)
        asked = {k for k, name in enumerate(table.header) if may_be_long or name in wanted or name.casefold() == "fid"}
        places = asked | candidates
        if not wanted.are_all:
            places.update(groupings_among(first_cells))
        cells: ColumnCells
        if isinstance(path, Frame):
            cells = FrameCells(path, skipped)
        else:
            cells = PackedCells(table, chain(first_rows[skipped:], table.rows), sorted(places), room)

    key = min(candidates) if id_column is not None else guess_id_column(table, cells, candidates, known, of_records)
    log.info("%s: the ids are in column %d, %r.", path.name, key + 1, table.header[key])
    _require_ids(table, cells, key, known)
    unread_cells = [first_cells[k] for k in range(len(table.header)) if k not in places]
    if may_be_long:
        table, cells, key = _widened(table, cells, key, wanted, room)
        places = {k for k in range(len(table.header)) if len(cells.lines_of(k))}
    elif len(places - asked) * len(cells.lines_of(key)) > _MOST_UNASKED_CELLS:
        places = asked

    if path.suffix.lower() in PLINK_ENDINGS:
        missing = MissingCodes([*missing.given, -9])
    if table.header[0].lower() == "<trait>":
        missing = MissingCodes([*missing.given, -99, -999])  # as TASSEL reads that form
    read = [k for k in sorted(places) if table.header[k] and k != key]
    columns = _columns(table, cells, read, missing, unread_cells, room)
    family_column = table.find("fid")
    families = None if family_column is None or family_column == key else np.array(cells[family_column], object)
    unread = [name for k, name in enumerate(table.header) if name and k != key and k not in places]
    return Phenotypes(np.array(cells[key], object), families, columns, table.header[key], unread)


def read_crosses(
    path: TableSource,
    id_column: str | None,
    missing: MissingCodes,
    parents: Sequence[str],
    names: Iterable[str] | None = None,
) -> Phenotypes:
    """Read a table whose rows are named by their `parents`, which are columns. It need have no ids of its own."""
    table = read_phenotypes(path, id_column, missing, set(), names=None if names is None else [*names, *parents])
    wanted = [name.casefold() for name in parents]
    if id_column is not None or len(wanted) < 2 or table.id_column.casefold() not in wanted:
        return table
    lines = next(iter(table.columns.values())).rows if table.columns else np.arange(len(table.ids))
    columns = {table.id_column: Column(table.ids, lines, {}), **table.columns}
    named = [column.labels for name, column in columns.items() if name.casefold() in wanted]
    return Phenotypes(reduce(lambda left, right: left + ":" + right, named), None, columns, unread=table.unread)


def _check_header(table: Table, most_columns: int) -> None:
    name = table.path.name
    if len(table.header) > most_columns:
        remedy = " Name those in use, with columns=." if most_columns == MOST_COLUMNS else ""
        raise InputError(f"{name} has {len(table.header):,} columns, and the limit is {most_columns:,}.{remedy}")
    if twice := repeated(filter(None, table.header)):
        raise InputError(f"{name} has more than one column called {quoted(sorted(twice))}. Rename them.")


def _require_ids(table: Table, cells: ColumnCells, key: int, known: Set[str]) -> None:
    """Refuse a row without an id. With no `known` ids, a last row of totals would be a record, and is refused too."""
    ids = cells[key]
    if "" in ids:
        place = table.place(cells.lines_of(key)[ids.index("")], key)
        raise InputError(f"{place}, has no id. Give it one, or delete the row if it holds notes or totals.")
    if not known and names_totals(ids[-1]):
        raise InputError(f"{table.place(cells.lines_of(key)[-1], key)}: {ids[-1]!r} looks like no id. Delete the row.")


def _widened(
    table: Table, cells: ColumnCells, key: int, wanted: WantedColumns, room: Room
) -> tuple[Table, ColumnCells, int]:
    """Return a long table in wide form, with the new place of its ids."""
    lines = cells.lines_of(key)
    room.take(len(lines) * (_LONG_ROW_BYTES + _LONG_CELL_BYTES * len(table.header)), f"its {len(lines):,} rows")
    columns = [_sharing_equal_texts(cells[k]) for k in range(len(table.header))]
    table, wide_cells, wide_lines, key = widened(table, columns, lines.tolist(), key, wanted, room)
    return table, ListedCells(wide_cells, wide_lines), key


def _sharing_equal_texts(cells: list[str]) -> list[str]:
    first_of: dict[str, str] = {}
    return list(map(first_of.setdefault, cells, cells))


def _columns(
    table: Table,
    cells: ColumnCells,
    places: list[int],
    missing: MissingCodes,
    unread_cells: list[list[str]],
    room: Room,
) -> dict[str, Column]:
    """Return the columns at some `places` as numbers or, if any cell of one is not plainly a number, as text.

    The first cells of the columns that were not read may still show which mark is the decimal one.
    """
    what = f"the {len(places):,} columns that are read"
    room.take(_CELL_BYTES * sum(len(cells.lines_of(k)) for k in places), what)
    parsed = {}
    for k in places:
        parsed[k] = _parsed(cells, k, missing.of_column(table.header[k]))
        room.take(parsed[k].text_bytes, what)

    @cache
    def marks_of_table() -> set[str]:
        others = (parse_column(first_cells, missing) for first_cells in unread_cells)
        return {mark for column in chain(parsed.values(), others) for mark in column.decimal}

    columns = {}
    for k, column in parsed.items():
        name = table.header[k]
        lines = cells.lines_of(k)
        if column.first_text is not None:
            text = column.values
            row = column.first_text
            reason = "is not a number. Correct it, or name it as a missing-value code (--missing)"
        elif marks := column.doubtful_marks(table.separator, marks_of_table):
            text, row = with_doubtful_marks(cells[k], missing.of_column(name), marks)
            reason = "could be a decimal or have grouped thousands. Save the numbers without thousands separators"
        else:
            columns[name] = Column(column.values, lines, {}, column.as_typed)
            continue
        columns[name] = Column(text, lines, {NOT_NUMERIC: f"{table.place(lines[row], k)}: {text[row]!r} {reason}."})
    return columns


def _parsed(cells: ColumnCells, k: int, missing: MissingCodes) -> ParsedColumn:
    values = cells.numbers(k)
    if values is None:
        return parse_column(cells[k], missing)
    values[np.isin(values, list(missing.numbers))] = np.nan
    return ParsedColumn(values)
