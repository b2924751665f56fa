"""Small files about markers, samples or environments: lists of ids, and tables of numbers by id."""

import re
from collections.abc import Sequence, Set
from itertools import zip_longest

import numpy as np

from scalegk.errors import InputError, quoted, repeated
from scalegk.formats.attributes import NOT_NUMERIC
from scalegk.formats.tables.frames import Frame, TableSource
from scalegk.formats.tables.id_names import is_like_ids
from scalegk.formats.tables.phenotypes import Column, Phenotypes, read_phenotypes
from scalegk.formats.tables.table import read_rows
from scalegk.formats.tables.text import MISSING, MissingCodes, names_ids, number, open_text, tidy, unprotect
from scalegk.formats.tables.wild_values import missing_codes
from scalegk.formats.tables.workbook import is_workbook, open_sheet
from scalegk.typedefs import Floats, Texts

_CELL_SEPARATOR = re.compile("[\t,;]")


def _read_words(path: TableSource, known: Set[str]) -> list[list[str]]:
    """Return the words of each line, between spaces, commas or semicolons.

    A `known` id may hold spaces, and so may the names in a header. A DataFrame gives the cells below its header.
    """
    if isinstance(path, Frame):
        return [cells for _, cells in path.rows()]
    if is_workbook(path):
        with open_sheet(path) as rows:
            return [[tidy(cell) for cell in cells if cell.strip()] for _, cells in rows]
    lines: list[list[str]] = []
    with open_text(path) as file:
        for line in file:
            if line.strip() and tidy(line) in known:  # An id with a line to itself may hold anything.
                lines.append([tidy(line)])
                continue
            cells = [cell for text in _CELL_SEPARATOR.split(line) if (cell := unprotect(tidy(text).strip('"')))]
            is_header = not lines and len(cells) > 1 and any(map(is_like_ids, cells))
            words = []
            for cell in cells:
                words += [cell] if is_header or cell in known else cell.split()
            if words:
                lines.append([unprotect(word.strip('"')) for word in words])
    return lines


def read_list(path: TableSource, known: Set[str]) -> list[str]:
    """Read ids, however many stand on a line; or, from a table, the column with most that are `known`."""
    lines = _read_words(path, known)
    columns = [[word for word in column if word] for column in zip_longest(*lines, fillvalue="")]
    matches = [len(known & set(column)) for column in columns]
    # In a table, few words outside the best column are ids.
    is_table = len(lines) > 1 and 2 * sum(matches) <= sum(map(len, lines)) + max(matches)
    if is_table:
        return columns[matches.index(max(matches))]
    return [word for words in lines for word in words if word]


def read_samples(path: TableSource, known: Set[str]) -> list[str]:
    """Read samples in the way that gives most of the `known` ids.

    The file has an id on each line, or all on one; or a family's and an individual's, as PLINK has them; or it is a
    table with a column of ids.
    """
    lines = _read_words(path, known)
    if isinstance(path, Frame) and _id_columns_by_name(path.header):
        lines.insert(0, path.header)
    if len(lines) == 1 and _are_distinct_and_mostly_known(lines[0], known):
        (words,) = lines
        may_be_family_and_member = len(words) <= 2 and all(map(number, words))
        return words[-1:] if may_be_family_and_member else words

    has_header = bool(lines) and _may_be_header(lines[0], lines[1:2], known)
    named_columns = _id_columns_by_name(_with_row_names(lines[0], lines[1:])) if has_header else []
    rows = lines[1:] if named_columns else lines
    readings = []
    for columns in named_columns or [[1], [0, 1], [0]]:
        # A row that is short gives its last word.
        readings.append(["_".join(words[min(k, len(words) - 1)] for k in columns) for words in rows])
    return list(filter(None, max(readings, key=lambda ids: len(known & set(ids)))))


def _may_be_header(first: list[str], next_rows: list[list[str]], known: Set[str]) -> bool:
    """Say whether a line names no sample, and does not start as the next does. A family may be called ``line``."""
    return known.isdisjoint([*first, "_".join(first[:2])]) and all(words[0] != first[0] for words in next_rows)


def _with_row_names(header: list[str], rows: list[list[str]]) -> list[str]:
    """Return a header with a blank first name if the `rows` start with the numbers that R leaves unnamed."""
    numbers = {words[0] for words in rows if len(words) == len(header) + 1 and words[0].isdecimal()}
    return ["", *header] if len(numbers) == len(rows) else header


def _are_distinct_and_mostly_known(words: list[str], known: Set[str]) -> bool:
    distinct = set(words)
    return len(distinct) == len(words) and 2 * len(known & distinct) > len(words)


def _id_columns_by_name(header: list[str]) -> list[list[int]]:
    """Return the ways to make ids from the columns of a header: the ids alone, and joined to any FID."""
    names = [word.lstrip("#").casefold() for word in header]
    named_like_ids = [k for k, name in enumerate(names) if is_like_ids(name)]
    id_columns = (
        [names.index("iid")] if "iid" in names else sorted(named_like_ids, key=lambda k: not names_ids(names[k]))
    )
    joined = [[names.index("fid"), k] for k in id_columns] if "fid" in names else []
    return [[k] for k in id_columns] + joined


def read_weights(path: TableSource, known: Set[str]) -> tuple[tuple[str, float], ...]:
    """Read each variant's weight from a table with a column of `known` ids and one of numbers, or one called weight.

    The header is optional.
    """
    separator, rows = read_rows(path)
    columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))
    if not columns:
        raise InputError(f"{path.name} has no rows of variants and weights.")
    id_column = max(range(len(columns)), key=lambda k: (len(known & set(columns[k])), k))
    first_row = next((row for row, name in enumerate(columns[id_column]) if name in known), None)
    if first_row is None:
        raise InputError(f"No column of {path.name} holds ids of the variants, such as {min(known)!r}.")
    first_cells = rows[first_row][1]
    header = rows[first_row - 1][1] if first_row else []
    names = [""] * (len(first_cells) - len(header)) + header  # R's row names have no name.
    candidates = _weight_columns([column[first_row:] for column in columns], id_column, names, bool(header))
    if len(candidates) != 1:
        raise InputError(f"Cannot tell which column of {path.name} holds the weights. Give it the header 'weight'.")
    (weight_column,) = candidates

    width = len(header or first_cells)
    if separator != ",":  # One more cell may be R's row names. Between commas, it could be half of a decimal.
        width += 1
    weights: dict[str, float] = {}
    for row in range(first_row, len(rows)):
        line, cells = rows[row]
        name = columns[id_column][row]
        cell = columns[weight_column][row]
        parsed = (np.nan, "") if cell in MISSING else number(cell)
        if name in known and name in weights:
            raise InputError(f"{path.name}, row {line}, has a second row for {name!r}.")
        if name in known and (parsed is None or any(cells[width:])):
            raise InputError(f"{path.name}, row {line}, has no single number for {name!r}.")
        weights[name] = parsed[0] if parsed else np.nan
    return tuple(weights.items())


def _weight_columns(columns: Sequence[Sequence[str]], id_column: int, names: list[str], has_header: bool) -> list[int]:
    """Return the columns with numbers that are called weight, or else all those that could be the weights."""
    names = [name.casefold() for name in names] + [""] * len(columns)
    numeric = [k for k, column in enumerate(columns) if k != id_column and any(map(number, column))]
    called_weight = [k for k in numeric if names[k] in ("weight", "weights", "w")]
    return called_weight or [k for k in numeric if names[k] or not has_header]


def read_keyed(path: TableSource, known: Set[str]) -> Phenotypes:
    """Read a table with one row for each id. `known` settles which column holds them."""
    table = read_phenotypes(path, None, MissingCodes(None), known, of_records=False)
    if twice := repeated(table.ids):
        raise InputError(f"{path.name} has more than one row for {quoted(twice)}. Keep one for each.")
    if known.isdisjoint(table.ids):
        raise InputError(
            f"None of the {len(table.ids):,} ids in {path.name} is known (file: {table.ids[0]!r}; expected: "
            f"{min(known, default='')!r}). Check the id column."
        )
    return table


def read_numbers(path: TableSource, known: Set[str]) -> tuple[Texts, list[str], Floats]:
    """Return the ids, the other columns' names, and their values, (ids, columns), with NaN for missing."""
    table = read_keyed(path, known)
    columns = {name: column for name, column in table.columns.items() if name.casefold() != "fid"}
    for name, column in columns.items():
        _require_numbers(path, name, column)
    if not columns:
        raise InputError(f"{path.name} has no column of numbers beside its ids.")
    return table.ids, list(columns), np.column_stack([column.values for column in columns.values()])


def _require_numbers(path: TableSource, name: str, column: Column) -> None:
    """Refuse a column with text, or with a code such as -999 for a missing value."""
    if NOT_NUMERIC in column.attributes:
        fault, _, _ = column.attributes[NOT_NUMERIC].partition(". Correct it")  # The remedy is for phenotypes.
        raise InputError(fault.rstrip(".") + ".")
    # Among thousands of columns, the smaller codes and the positive ones would be met by chance.
    if not np.any(column.values <= -99):
        return
    code = min(missing_codes(column.values[~np.isnan(column.values)]), default=0)
    if code <= -99:
        raise InputError(
            f"{path.name}, row {column.rows[column.values == code][0]}, column {name!r}: {code:g} lies far "
            "outside the other values. Write a missing one as NA."
        )
