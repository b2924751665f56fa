"""A kernel as a square table, with ids down the side and, unless it is TASSEL's or GAPIT's, along the top."""

import re
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from scalegk.errors import InputError, quoted, repeated
from scalegk.formats.kernels import grm
from scalegk.formats.kernels.text_grm import numbers_in
from scalegk.formats.stamps import StampedFile
from scalegk.formats.tables.frames import Frame, TableSource
from scalegk.formats.tables.room import Room
from scalegk.formats.tables.table import Table, blocks_of, names_row_numbers, open_table
from scalegk.formats.tables.text import MISSING, names_ids, number, plain_cells
from scalegk.typedefs import Floats, Texts

MOST_ROWS = 15_000  # of a table, which is held in memory
_COPIES = 4  # of the matrix, while it is put in order and checked
_FIRST_ROWS = 16  # that show which column has the ids
_UNNAMED = "\0"  # the name of each column in a table without a header


def read_labelled(path: TableSource) -> tuple[Texts, Floats]:
    """Return the ids and the entries. One triangle may be left blank."""
    watching = nullcontext() if isinstance(path, Frame) else StampedFile.of(path).unchanged()
    with watching, open_table(path, _header_of_bare_rows) as table:
        first_rows = next(blocks_of(table.rows, _FIRST_ROWS), [])
        table = replace(table, rows=chain(first_rows, table.rows))
        id_column, columns = _find_columns(table.header, [cells for _, cells in first_rows])
        names = [table.header[k] for k in columns]
        if len(names) > MOST_ROWS:
            raise InputError(
                f"{path.name} has {len(names):,} columns, and a table of a kernel may have {MOST_ROWS:,}. "
                f"Give it as {grm.ENDING}."
            )
        room = Room(path.name, f"write it as {grm.ENDING}, which is read a tile at a time")
        room.take(8 * _COPIES * len(names) ** 2, f"a table of {len(names):,} samples")
        ids, values = _numeric_frame(path, id_column, columns) or _read_rows(table, id_column, columns)
    values = values[:, _order_of_columns(path, names, ids)]
    lower_triangle = np.tri(len(ids), k=-1, dtype=bool)
    for triangle in (lower_triangle, lower_triangle.T):
        if np.isnan(values[triangle]).all():
            values = np.where(triangle, values.T, values)
    return np.array(ids, object), values


def _header_of_bare_rows(rows: list[list[str]]) -> list[str] | None:
    """Return a header if the first row has an id and numbers, and those are not the ids of the next rows."""
    first_id, *cells = rows[0]
    are_entries = all(cell in MISSING or number(cell) for cell in cells)
    later_ids = {row[0] for row in rows[1:]}
    if (
        not first_id
        or names_ids(first_id)
        or not are_entries
        or 2 * len(later_ids.intersection(cells)) > len(later_ids)
    ):
        return None
    return ["", *[_UNNAMED] * len(cells)]


def _find_columns(header: list[str], rows: list[list[str]]) -> tuple[int, list[int]]:
    """Return the place of the ids, and those of the entries, from the first `rows`.

    The ids are first, unless more cells of another column are names in the header. Row numbers may then be first.
    A column with text and no number, such as one of remarks, holds no entries.
    """
    names = set(header)
    columns = [{cells[k].strip() for cells in rows} - MISSING for k in range(len(header))]
    best = max(range(len(header)), key=lambda k: len(names & columns[k]))
    id_column = best if 2 * len(names & columns[best]) > len(rows) else 0
    are_entries = [not cells or any(map(number, cells)) for cells in columns]
    first = 1 if names_row_numbers(header[0]) else 0
    return id_column, [k for k in range(first, len(header)) if k != id_column and are_entries[k]]


def _numeric_frame(frame: TableSource, id_column: int, places: list[int]) -> tuple[list[str], Floats] | None:
    """Return the ids and the entries of a DataFrame, if it holds those as numbers."""
    if not isinstance(frame, Frame):
        return None
    columns = [column for column in map(frame.numbers, places) if column is not None]
    if not columns or len(columns) < len(places):
        return None
    return plain_cells(frame.cells(id_column)), np.column_stack(columns)


def _read_rows(table: Table, id_column: int, places: list[int]) -> tuple[list[str], Floats]:
    """Return the id of each row, and its numbers at these `places`."""

    def place(line: int, k: int) -> str:
        is_named = table.header[places[k]] != _UNNAMED
        return table.place(line, places[k]) if is_named else f"{table.path.name}, row {line}, column {places[k] + 1}"

    ids = []
    rows = []
    for line, cells in table.rows:
        ids.append(cells[id_column])
        rows.append(numbers_in([cells[k] for k in places], partial(place, line)))
        if len(rows) > MOST_ROWS:
            raise InputError(f"{table.path.name} is not square: it has far more rows than columns.")
    if not rows:
        raise InputError(f"{table.path} has a header but no rows.")
    return plain_cells(ids), np.array(rows)


def _order_of_columns(path: TableSource, names: list[str], ids: list[str]) -> list[int]:
    """Return the place among the columns' `names` of each of the rows' `ids`. The two must be the same."""
    if len(names) + 1 == len(ids) and all(map(number, ids)):
        raise InputError(
            f"{path.name} has no ids down its side. Write it with its row names or, if it holds only numbers, call it "
            "K.rel and list the ids in K.rel.id."
        )
    if twice := repeated(ids):
        raise InputError(f"{path.name} has more than one row for {quoted(twice)}.")
    if _UNNAMED in names:
        if len(names) != len(ids):
            raise InputError(f"{path.name} is not square: it has {len(ids):,} rows of {len(names):,} entries.")
        names = ids
    if names == list(map(_as_r_names_columns, ids)) or list(map(str.casefold, names)) == list(map(str.casefold, ids)):
        names = ids
    if sorted(names) != sorted(ids):
        raise InputError(
            f"{path.name} must have the same ids along the top and down the side. It has {len(names):,} and "
            f"{len(ids):,}, and only one of the two has {quoted(sorted(set(names) ^ set(ids)))}."
        )
    column_of = {name: k for k, name in enumerate(names)}
    return [column_of[name] for name in ids]


def _as_r_names_columns(name: str) -> str:
    """Return an id as R rewrites it for the name of a column."""
    if not name[:1].isalpha():
        name = f"X{name}"
    return re.sub(r"[^\w.]", ".", name)


def require_symmetric(path: TableSource, ids: Texts, values: Floats, tolerance: float) -> None:
    """Refuse a matrix in which an entry and its mirror image differ by more than the `tolerance`."""
    with np.errstate(invalid="ignore"):  # An infinite entry is named where it is used.
        gaps = np.nan_to_num(np.abs(values - values.T), copy=False)
    i, j = np.unravel_index(gaps.argmax(), values.shape)
    if gaps[i, j] > tolerance:
        raise InputError(
            f"{path.name} is not symmetric: it has {values[i, j]:g} in row {ids[i]!r} and column {ids[j]!r}, but "
            f"{values[j, i]:g} the other way round."
        )
