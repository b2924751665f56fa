"""Which column of a table holds the ids. Numbers of plots, herds and rows match numeric ids by accident."""

from collections.abc import Container, Sequence, Set
from dataclasses import dataclass
from itertools import islice

from scalegk.errors import InputError, quoted
from scalegk.formats.tables.column_cells import ColumnCells
from scalegk.formats.tables.column_choice import are_labels
from scalegk.formats.tables.id_names import is_like_ids, names_individuals, names_places
from scalegk.formats.tables.table import Table, names_row_numbers

_FEWEST = 5  # ids that a column must match to be more than a small factor
_MOST_CANDIDATES = 12  # for each of the reasons to suspect ids in a column


@dataclass(frozen=True)
class _Column:
    """A column, with the evidence that it holds the ids.

    Attributes
    ----------
    place, name
        Its place in the table, from 0, and its name.
    content
        A hash of its cells.
    counts_rows
        Whether the cells only number the rows.
    matches
        The number of different known ids in it.
    share
        The share of its cells that are known ids.
    numeric
        Whether all those cells are whole numbers.
    """

    place: int
    name: str
    content: int = 0
    counts_rows: bool = False
    matches: int = 0
    share: float = 0.0
    numeric: bool = True

    @classmethod
    def of(cls, place: int, name: str, cells: list[str], known: Set[str]) -> "_Column":
        matched = list(filter(known.__contains__, cells))
        numeric = all(map(str.isdecimal, matched))
        counts_rows = _count_rows(name, cells)
        return cls(place, name, hash(tuple(cells)), counts_rows, len(set(matched)), len(matched) / len(cells), numeric)


def _count_rows(name: str, cells: list[str]) -> bool:
    """Say whether the cells of a column only number the rows."""
    if names_row_numbers(name) and all(map(str.isdecimal, cells)):
        return True
    return any(all(cell == str(row) for row, cell in enumerate(cells, start)) for start in (0, 1))


def find_id_column(table: Table, name: str) -> int:
    """Return the place of the column that the user gave by its name or its number."""
    place = table.find(name)
    if place is None and name.isdecimal() and 1 <= int(name) <= len(table.header):
        return int(name) - 1
    if place is None:
        raise InputError(f"{table.path.name} has no column {name!r}. Its columns are {quoted(table.header, 20)}.")
    return place


def id_candidates(table: Table, first_cells: Sequence[list[str]], known: Set[str]) -> set[int]:
    """Return the places of the few columns that may hold the ids, by their names and their `first_cells`."""
    iid = table.find("iid")
    if iid is not None:
        return {iid}
    places = range(len(table.header))
    named = (place for place in places if is_like_ids(table.header[place]))
    candidates = {*places[:2], *islice(named, _MOST_CANDIDATES)}
    if known:
        matches = [len(known & set(cells)) for cells in first_cells]
        matching = sorted(filter(matches.__getitem__, places), key=lambda place: -matches[place])
        candidates.update(matching[:_MOST_CANDIDATES])
        # The genotyped may all come further down.
        candidates.update(islice((place for place in places if are_labels(first_cells[place])), _MOST_CANDIDATES))
    return candidates


def guess_id_column(
    table: Table, cells: ColumnCells, candidates: Container[int], known: Set[str], of_records: bool
) -> int:
    """Return the place of IID, or of the column that is named like ids and matches, or else of the first that matches.

    A table `of_records` may have its ids anywhere, among numbers of plots and herds. Any other table has them first,
    after any row numbers, unless a name says otherwise or only another column of text matches. Where two columns could
    be right, the user is asked.
    """
    iid = table.find("iid")
    if iid is not None:
        return iid
    columns = [
        _Column.of(place, name, cells[place], known) if place in candidates else _Column(place, name)
        for place, name in enumerate(table.header)
    ]
    first = columns[0]
    matching = [column for column in columns if column.matches]
    named = [column for column in matching if is_like_ids(column.name)]
    unnamed = [column for column in matching if _may_hold_ids(column, columns, of_records)]
    if named:
        return _choose_among_named(table, named, first, first_may_hold_ids=first in unnamed)
    if unnamed:
        return _choose_among_unnamed(table, unnamed, columns, of_records)
    if first.matches:
        raise _doubt_error(table, first)
    return next((column.place for column in columns if is_like_ids(column.name)), 0)


def _choose_among_named(table: Table, named: list[_Column], first: _Column, first_may_hold_ids: bool) -> int:
    """Choose among columns that match and are named like ids. The first column may still match far better."""
    best = max(named, key=lambda column: column.matches)
    rivals = [column for column in named if _rivals(column, best)]
    if first_may_hold_ids and first.matches > best.matches:
        if first.matches >= 2 * best.matches and (not first.numeric or best.matches < _FEWEST):
            return first.place
        rivals.append(first)
    elif names_row_numbers(first.name) and _rivals(first, best):
        rivals.append(first)  # R's row names are often the ids.
    _refuse_rivals(table, best, rivals)
    return best.place


def _choose_among_unnamed(table: Table, unnamed: list[_Column], columns: list[_Column], of_records: bool) -> int:
    """Choose among columns that match although their names say nothing. No column that is named like ids matches."""
    first = columns[0]
    best = max(unnamed, key=lambda column: column.matches)
    rivals = [column for column in unnamed if _rivals(column, best)]
    if of_records and best.numeric:
        if first.matches and best is not first:
            rivals.append(first)
        if best.counts_rows and any(is_like_ids(column.name) for column in columns):
            raise _doubt_error(table, best)
    _refuse_rivals(table, best, rivals)
    return best.place


def _refuse_rivals(table: Table, best: _Column, rivals: list[_Column]) -> None:
    """Ask the user to choose, unless every rival has the very cells of the `best` column."""
    for rival in rivals:
        if rival.content != best.content:
            left, right = sorted((best, rival), key=lambda column: column.place)
            raise InputError(
                f"In {table.path.name}, columns {left.place + 1} ({left.name!r}) and {right.place + 1} "
                f"({right.name!r}) both hold ids of the genotypes. Name the right one, or give its number, with "
                "--id-column."
            )


def _may_hold_ids(column: _Column, columns: list[_Column], of_records: bool) -> bool:
    """Say whether a column that matches is not named like ids, and may hold them all the same."""
    if is_like_ids(column.name) or (of_records and names_places(column.name) and column.numeric):
        return False
    if column is columns[0]:
        return True
    if column.place == 1 and columns[0].counts_rows and len(columns) > 2:
        return True
    if not of_records:
        return not column.numeric and not columns[0].matches
    if names_places(column.name):
        return False
    # A trait in whole numbers may match too, and is usually last.
    return not column.numeric or (column.share > 0.9 and column is not columns[-1])


def _rivals(column: _Column, best: _Column) -> bool:
    """Say whether a column with fewer matches could hold the ids all the same, as lines on several plots each do."""
    if 2 * column.matches > best.matches:
        return True
    if names_row_numbers(best.name) and best.counts_rows:
        return column.share > 0.5 and column.place == 1
    repeated_ids = column.matches >= _FEWEST and column.share > 0.5 and names_individuals(column.name)
    return repeated_ids and best.numeric and not names_individuals(best.name)


def _doubt_error(table: Table, column: _Column) -> InputError:
    return InputError(
        f"In {table.path.name}, only column {column.place + 1} ({column.name!r}) matches ids of the genotypes, and its "
        f"numbers may do so by accident. The columns are {quoted(table.header, 20)}. "
        "Name the right one with --id-column."
    )
