"""Pedigree tables: a row for each individual, with its sire and its dam."""

import logging
import re
from collections.abc import Set
from typing import NamedTuple

import numpy as np

from scalegk.errors import InputError, quoted
from scalegk.formats.tables.frames import TableSource
from scalegk.formats.tables.parent_codes import parent, spell_unknown, without_codes
from scalegk.formats.tables.table import names_row_numbers, open_rows, read_cells
from scalegk.formats.tables.text import names_ids, names_totals, number
from scalegk.formats.tables.unnamed_parents import find_trio
from scalegk.pedigree.table import PedigreeTable
from scalegk.typedefs import Flags, Indexes, Texts

log = logging.getLogger(__name__)

_TITLES = 20  # rows among which the header is looked for
_INDIVIDUAL = re.compile(
    r"(animal|individual|indiv|ind|progeny|offspring|child|calf|line|genotype|name)[ _.]?(id)?", re.I
)
_SIRE = re.compile(r"(sire|father|pat|paternal|male|parent[ _.]?1|p1)[ _.]?(id|parent)?", re.I)
_DAM = re.compile(r"(dam|mother|mat|maternal|female|parent[ _.]?2|p2)[ _.]?(id|parent)?", re.I)


class _Layout(NamedTuple):
    """Where a table has its pedigree.

    Attributes
    ----------
    first_row
        The place of the first row of data.
    width
        The number of cells that a row may fill.
    columns
        The places of the individual, its sire and its dam.
    """

    first_row: int
    width: int
    columns: list[int]


class _Rows:
    """The rows of a file, which may differ in width. `cells` has all their cells, one row after another."""

    def __init__(self, cells: Texts, widths: Indexes, lines: Indexes) -> None:
        self.cells = cells
        self.widths = widths
        self.lines = lines
        self.starts = np.cumsum(widths) - widths

    def row(self, k: int) -> list[str]:
        return self.cells[self.starts[k] : self.starts[k] + self.widths[k]].tolist()

    def column(self, k: int, first_row: int) -> Texts:
        """Return the cells in a column, of those rows that reach it."""
        return self.cells[self.starts[first_row:][self.widths[first_row:] > k] + k]

    def block(self, first_row: int) -> Texts | None:
        """Return the rows from one on, less any comments, as (rows, columns); or None if they differ in width."""
        rows = first_row + np.flatnonzero(self.column(0, first_row).astype("U1") != "#")
        if len(set(self.widths[rows].tolist())) != 1:
            return None
        return self.cells[self.starts[rows, None] + np.arange(self.widths[rows[0]])]

    def with_cell(self, cell: str) -> int:
        """Count the rows that have a cell."""
        return len(np.unique(np.searchsorted(self.starts, np.flatnonzero(self.cells == cell), "right")))

    def wider_than(self, width: int) -> Flags:
        """Flag the rows that have something beyond so many cells."""
        flags = self.widths > width
        flags[flags] = [any(self.row(k)[width:]) for k in np.flatnonzero(flags).tolist()]
        return flags


def read_pedigree(path: TableSource, known: Set[str]) -> PedigreeTable:
    """Return each individual with its sire and its dam.

    The columns are found by name. Three with other names, or with no header, are taken in that order; among more,
    their cells must show which they are. `known` holds the ids of the samples.
    """
    with open_rows(path) as (_, lines):
        rows = _Rows(*read_cells(lines))
    first_row, width, columns = _find_layout(path, rows, known)
    log.info("%s: individual, sire and dam are in columns %d, %d and %d.", path.name, *(k + 1 for k in columns))
    is_comment = rows.column(0, first_row).astype("U1") == "#"
    data = first_row + np.flatnonzero(~is_comment)
    is_ragged = (rows.widths[data] <= max(columns)) | rows.wider_than(width)[data]
    ragged = data[is_ragged]
    if len(ragged):  # An earlier row may have another fault.
        data = data[data < ragged[0]]
    elif len(data) and _holds_totals(rows, data[-1], columns[0], known):
        log.info("%s, row %d, holds totals, and is no individual.", path.name, rows.lines[data[-1]])
        data = data[:-1]
    table = PedigreeTable.of(rows.cells[rows.starts[data, None] + columns])
    unknown = spell_unknown(table.names)
    for k in np.flatnonzero(unknown[table.individuals]):
        individual, sire, dam = rows.cells[rows.starts[data[k]] + columns]
        if individual in known or parent(sire) or parent(dam):
            raise InputError(
                f"{path.name}, row {rows.lines[data[k]]}: the id {individual!r} would stand for an unknown parent. "
                "Give another."
            )
    if len(ragged):
        raise InputError(
            f"{path.name}, row {rows.lines[ragged[0]]}, has {rows.widths[ragged[0]]} cells, unlike the others. "
            "Write 0 for an unknown parent."
        )
    if unknown[table.individuals].all():
        raise InputError(f"{path} has a header but no rows.")
    return without_codes(table, known, unknown)


def _holds_totals(rows: _Rows, k: int, column: int, known: Set[str]) -> bool:
    """Say whether a row is called as one of totals is, by a name that no sample and no parent has."""
    label = rows.row(k)[column]
    return names_totals(label) and label not in known and rows.with_cell(label) == 1


def _find_layout(path: TableSource, rows: _Rows, known: Set[str]) -> _Layout:
    """Look for a header that names a sire and a dam. A name that recurs below it is an id."""
    for header_row in range(min(len(rows.widths), _TITLES)):
        cells = rows.row(header_row)
        names = [cell.removeprefix("#").strip() for cell in cells]
        sires = [k for k, name in enumerate(names) if _SIRE.fullmatch(name)]
        dams = [k for k, name in enumerate(names) if _DAM.fullmatch(name)]
        if sires and dams and rows.with_cell(cells[sires[0]]) == 1 and cells[0] not in known:
            return _layout_by_names(rows, header_row + 1, names, sires[0], dams[0], known)
    return _layout_by_order(path, rows, known)


def _layout_by_names(rows: _Rows, first_row: int, names: list[str], sire: int, dam: int, known: Set[str]) -> _Layout:
    """Return the layout under a header. The individuals are in the column that has most samples and parents."""
    # R gives row names no cell in the header.
    has_row_names = (rows.widths[first_row:] == len(names) + 1).all() and all(rows.column(len(names), first_row))
    shift = 1 if has_row_names else 0

    def ids_under(k: int) -> set[str]:
        return set(rows.column(k + shift, first_row))

    named_like_ids = [k for k, name in enumerate(names) if names_ids(name) or _INDIVIDUAL.fullmatch(name)]
    before_parents = [k for k in range(min(sire, dam)) if not names_row_numbers(names[k])]
    candidates = named_like_ids or before_parents[:1] or [0]
    individual = candidates[0]
    if len(candidates) > 1:
        expected = {*known, *ids_under(sire), *ids_under(dam)}
        individual = max(candidates, key=lambda k: len(expected & ids_under(k)))
    return _Layout(first_row, len(names) + shift, [individual + shift, sire + shift, dam + shift])


def _layout_by_order(path: TableSource, rows: _Rows, known: Set[str]) -> _Layout:
    """Return the layout of columns with no header, or with one that does not name the parents."""
    if not (rows.widths > 1).any():
        raise InputError(f"{path.name} has no rows with an individual, its sire and its dam.")
    top = int(np.argmax(rows.widths > 1))
    cells = rows.row(top)
    width = 3
    columns: list[int] | None = [0, 1, 2]
    if rows.wider_than(3).any():
        block = rows.block(top + 1)
        width = 0 if block is None else block.shape[1]
        columns = None if block is None or len(cells) != width else find_trio(block)
    if columns is not None:
        trio = [cells[k] for k in columns if k < len(cells)]
        is_data = any(cell in known or not parent(cell) or number(cell) or rows.with_cell(cell) > 1 for cell in trio)
        if is_data or not any(_SIRE.fullmatch(cell) or _DAM.fullmatch(cell) for cell in cells):
            return _Layout(top if is_data else top + 1, width, columns)
    raise InputError(
        f"Cannot tell which columns of {path.name} hold the individual, its sire and its dam: the first row is "
        f"{quoted(cells, 8)}. Give it a header with id, sire and dam."
    )
