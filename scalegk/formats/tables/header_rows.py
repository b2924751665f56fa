"""Rows under the names of a phenotype table's columns that hold no records: units, and TASSEL's environments."""

import logging
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from scalegk.errors import InputError, quoted, repeated
from scalegk.formats.tables.table import Row, Table
from scalegk.formats.tables.text import MISSING, number

log = logging.getLogger(__name__)

_MOST_ROWS = 2  # such as one of descriptions and one of units
_NO_ID = re.compile(r"[-–—#]*|#? ?units?:?|[(\[].*[)\]]", re.IGNORECASE)
_UNIT = re.compile(
    r"[-–—]+|[(\[].*[)\]]|.*[%°‰].*|[^\W\d]+ ?/ ?[\w /.-]+|\d+ ?(-|–|to) ?\d+|[kmcdµμu]?[glm][23²³]?|t|lbs?|in|ppm"
    r"|[dh]|(day|week|month|year|hour|min)s?|score|count|number|n|no\.?|units?|numeric|integer|data|covariate|factor",
    re.IGNORECASE,
)


def count_rows_of_units(table: Table, lines: Sequence[int], first_cells: Sequence[list[str]], known: Set[str]) -> int:
    """Return how many rows of units or descriptions come before the records.

    `first_cells` has each column's first cells, which are on these `lines`. Such a row has no number and no `known`
    id, but words above numbers. If no ids are known, its first cell must also be no id, or all those words units.
    """
    count = 0
    while count < min(_MOST_ROWS, len(lines) - 1):
        row = [cells[count] for cells in first_cells]
        if any(map(number, row)) or not known.isdisjoint([*row, "_".join(row[:2])]):
            break
        words = [cells[count] for cells in first_cells if cells[count] not in MISSING and _ends_in_a_number(cells)]
        if not words or not (known or _NO_ID.fullmatch(row[0]) or all(map(_UNIT.fullmatch, words))):
            break
        log.info(
            "%s, row %d, describes the columns (%s), and is no record.", table.path.name, lines[count], quoted(words)
        )
        count += 1
    return count


def _ends_in_a_number(cells: list[str]) -> bool:
    """Say whether the last of some cells that is not missing is a number."""
    return number(next(cell for cell in reversed(cells) if cell not in MISSING)) is not None


def stacked_by_classes(table: Table) -> Table:
    """Return a table of TASSEL's that has a trait once for each environment as one with a row for each record.

    Each of the table's `classes` becomes a column. A table in which no trait comes twice stays as it is.
    """
    traits = [name.casefold() for name in table.header[1:]]
    if not table.classes or not repeated(traits):
        return table
    for name, labels in table.classes.items():
        if len(labels) != len(traits):
            raise InputError(
                f"{table.path.name} has {len(traits):,} columns of traits, but {len(labels):,} labels in its row "
                f"<Header name={name}>. Give one for each."
            )
    names: dict[str, str] = {}
    columns_of_class: dict[tuple[str, ...], dict[str, int]] = {}
    for k, (trait, *labels_of_column) in enumerate(zip(traits, *table.classes.values(), strict=True), 1):
        names.setdefault(trait, table.header[k])
        if columns_of_class.setdefault(tuple(labels_of_column), {}).setdefault(trait, k) != k:
            raise InputError(
                f"{table.path.name} has more than one column of {table.header[k]!r} in {quoted(labels_of_column)}. "
                "Tell them apart in a further row, such as <Header name=rep>."
            )

    def records() -> Iterator[Row]:
        for line, cells in table.rows:
            for labels, column_of in columns_of_class.items():
                values = [cells[column_of[trait]] if trait in column_of else "" for trait in names]
                yield line, [cells[0], *labels, *values]

    log.info("%s has a record of each id for each of %d classes.", table.path.name, len(columns_of_class))
    return replace(table, header=[table.header[0], *table.classes, *names.values()], rows=records(), classes={})
