"""Long phenotype tables, which have a column of traits and one of values, turned into wide ones."""

import logging
import re
from collections import Counter
from dataclasses import replace

import numpy as np

from scalegk.errors import InputError, quoted
from scalegk.formats.tables.column_choice import WantedColumns
from scalegk.formats.tables.room import Room
from scalegk.formats.tables.table import Table
from scalegk.formats.tables.text import MISSING, is_mostly_numbers, number, spelt_alike
from scalegk.typedefs import Indexes

log = logging.getLogger(__name__)

_TRAITS = (
    "trait",
    "trait_name",
    "variable",
    "observation_variable_name",
    "observationvariablename",
    "phenotype",
    "measure",
    "measurement",
)
_VALUES = ("value", "trait_value", "observation", "result", "phenotype", "measurement")
_MOST_CELLS = 10**8  # of a long table, once it is wide
_NOTE_NAME = re.compile(
    r"(.*_)?(time(stamp|taken)?|date|person|collector|operator|observer|recorder|scorer|user|device|notes?|comments?"
    r"|remarks?|photo|(geo_?)?coordinates|gps)(_.*)?|.*_by|observationtimestamp"
)
_NOTE_CELL = re.compile(r".*\d:\d\d.*|\d{4}-\d\d-\d\d|-?\d+\.\d+[;, ]+-?\d+\.\d+.*")  # a time, a date or a GPS fix

Columns = list[list[str]]
"""The cells of a table, column by column."""


def is_long(table: Table, first_cells: Columns) -> bool:
    """Say whether a table has a column of traits and one of values."""
    return _trait_and_value_columns(_plain_names(table), first_cells) is not None


def _plain_names(table: Table) -> list[str]:
    return ["_".join(name.casefold().split()) for name in table.header]


def widened(
    table: Table, cells: Columns, lines: list[int], id_column: int, wanted: WantedColumns, room: Room
) -> tuple[Table, Columns, list[Indexes], int]:
    """Return a table in wide form: its header, its cells, the line of each cell, and the place of its id column.

    A table that is not long stays as it is. In a long one, rows that agree in all other columns are one record, until
    a trait comes again. A column that depends on the trait alone, such as a unit, is left out, as are row numbers.
    Notes on a single observation, such as its time and who took it, do not part a record: where they differ within
    one, each trait gets its own column of them. A trait's column that is not `wanted` has a name, but no cells.
    """
    names = _plain_names(table)
    long_columns = _trait_and_value_columns(names, cells)
    if long_columns is None:
        return table, cells, [np.array(lines)] * len(cells), id_column
    trait_column, value_column = long_columns
    trait_of_row = cells[trait_column]
    traits = _checked_traits(table, trait_of_row, lines, trait_column)

    def describes_records(k: int) -> bool:
        return bool(names[k]) and k not in long_columns and not _is_unit_or_row_number(cells[k], trait_of_row)

    descriptors = [k for k in range(len(cells)) if k == id_column or describes_records(k)]
    notes = _notes(names, cells, descriptors, id_column, trait_column)
    record_of_row = _records(trait_of_row, [cells[k] for k in descriptors if k not in notes])
    records = max(record_of_row) + 1
    notes_by_trait = [k for k in notes if len(set(zip(record_of_row, cells[k], strict=True))) > records]
    shared = [k for k in descriptors if k not in notes_by_trait]
    by_trait = [value_column, *notes_by_trait]
    header = [table.header[k] for k in shared] + traits
    for k in notes_by_trait:
        header += [f"{trait}_{table.header[k]}" for trait in traits]
    filled = [k for k, name in enumerate(header) if k < len(shared) or name in wanted]
    if records * (len(filled) - len(shared)) > _MOST_CELLS:
        raise InputError(
            f"{table.path.name} has {len(traits):,} traits in {records:,} records, and a long table may make "
            f"{_MOST_CELLS:,} cells. Keep only the traits that you need."
        )
    room.take(16 * records * len(filled), f"its {records:,} records in {len(filled):,} columns")
    wide_cells, wide_lines = _pivot(cells, lines, record_of_row, trait_of_row, shared, by_trait, set(filled))
    log.info("%s is long: its %d traits become columns.", table.path.name, len(traits))
    return replace(table, header=header), wide_cells, wide_lines, shared.index(id_column)


def _trait_and_value_columns(names: list[str], cells: Columns) -> tuple[int, int] | None:
    """Return the places of the column of traits and of the column of values, or None if the table is not long."""
    # Some names could head either column. The one of traits has text.
    named_like_traits = [k for k, name in enumerate(names) if name in _TRAITS]
    with_text = [k for k in named_like_traits if _has_text(cells[k])]
    trait_columns = [k for k in with_text if not is_mostly_numbers(cells[k])]
    named_like_values = [names.index(name) for name in _VALUES if name in names]
    value_columns = [k for k in named_like_values if k not in with_text]
    if not trait_columns or not value_columns:
        return None
    return trait_columns[0], value_columns[0]


def _has_text(column: list[str]) -> bool:
    return not all(cell in MISSING or number(cell) for cell in set(column))


def _checked_traits(table: Table, trait_of_row: list[str], lines: list[int], trait_column: int) -> list[str]:
    """Return the traits in the order of the file, if each can be the name of a column."""
    traits = list(dict.fromkeys(trait_of_row))
    if "" in traits:
        line = lines[trait_of_row.index("")]
        raise InputError(f"{table.place(line, trait_column)}, names no trait.")
    if twice := set(traits) & set(table.header):
        raise InputError(f"{table.path.name} has both a column and a trait called {min(twice)!r}. Rename one.")
    if alike := spelt_alike(traits):
        raise InputError(
            f"In {table.path.name}, the traits {quoted(alike[0])} differ only in case or spaces. Spell each trait one "
            "way or, if they are different traits, give them clearly different names."
        )
    return traits


def _is_unit_or_row_number(column: list[str], trait_of_row: list[str]) -> bool:
    """Say whether a column only numbers the rows of several traits, or varies with the trait alone."""
    traits = len(set(trait_of_row))
    numbers_rows = traits > 1 and column == [str(row + 1) for row in range(len(column))]
    follows_trait = len(set(column)) > 1 and len(set(zip(trait_of_row, column, strict=True))) == traits
    return numbers_rows or follows_trait


def _pivot(
    cells: Columns,
    lines: list[int],
    record_of_row: list[int],
    trait_of_row: list[str],
    shared: list[int],
    by_trait: list[int],
    filled: set[int],
) -> tuple[Columns, list[Indexes]]:
    """Return the cells with a row for each record, and the line that each came from.

    The `shared` columns come first. Each of the columns `by_trait` then becomes one for each trait. Those that
    are not to be `filled` stay empty.
    """
    traits = list(dict.fromkeys(trait_of_row))
    width = len(shared) + len(by_trait) * len(traits)
    records = max(record_of_row) + 1
    moves_of_trait = {}  # the column in the wide table and in the long one, for each cell of a row
    for k, trait in enumerate(traits):
        columns_of_trait = range(len(shared) + k, width, len(traits))
        moves_of_trait[trait] = [move for move in zip(columns_of_trait, by_trait, strict=True) if move[0] in filled]
    shared_moves = list(enumerate(shared))

    wide_cells = [[""] * (records if k in filled else 0) for k in range(width)]
    wide_lines = [np.zeros(len(column), np.intp) for column in wide_cells]
    for row, record in enumerate(record_of_row):
        for wide_column, long_column in shared_moves + moves_of_trait[trait_of_row[row]]:
            wide_cells[wide_column][record] = cells[long_column][row]
            wide_lines[wide_column][record] = lines[row]
    return wide_cells, wide_lines


def _records(traits: list[str], columns: Columns) -> list[int]:
    """Number the record of each row. Rows that agree in the `columns` share one, until a trait comes again."""
    times: Counter[object] = Counter()
    numbers: dict[object, int] = {}
    records = []
    for trait, *labels in zip(traits, *columns, strict=True):
        times[trait, *labels] += 1
        record = times[trait, *labels], *labels
        records.append(numbers.setdefault(record, len(numbers)))
    return records


def _notes(names: list[str], cells: Columns, descriptors: list[int], id_column: int, trait_column: int) -> list[int]:
    """Return the columns that describe one observation, and not the plot or animal that several traits share."""
    traits = cells[trait_column]

    def parts_traits(column: int) -> bool:
        """Say whether hardly any two traits of an id have the same value there."""
        records = max(_records(traits, [cells[id_column], cells[column]])) + 1
        return records > 0.95 * len(traits)

    def is_note(column: int) -> bool:
        distinct = set(cells[column]) - MISSING
        if _NOTE_NAME.fullmatch(names[column]) or all(map(_NOTE_CELL.fullmatch, distinct)):
            return True
        return 2 * len(distinct) > len(traits) and parts_traits(column)

    notes = [column for column in descriptors if column != id_column and is_note(column)]
    others = [cells[column] for column in descriptors if column not in notes]
    if len(set(zip(traits, *others, strict=True))) == len(traits):
        return notes
    # Traits are measured again, and a date that they share tells which observations go together.
    return [column for column in notes if parts_traits(column)]
