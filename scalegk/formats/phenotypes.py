"""Phenotype tables: text ids, and columns that are numbers where all their cells are."""

import logging
from collections.abc import Iterable, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scalegk.errors import InputError, repeated, some
from scalegk.formats.shapes import plink_header, widened
from scalegk.formats.table import Table, names_ids, names_row_numbers, open_table
from scalegk.formats.text import MissingCodes, may_be_thousands, number, tidy, unprotect
from scalegk.variables import NOT_NUMERIC, SUSPECT, SUSPECT_MESSAGE, Array, Floats, Texts

log = logging.getLogger(__name__)

MOST_COLUMNS = 16_384
_OF_PLINK = (".fam", ".psam")
_USUAL_CODES = (-9, -99, -999, -9999)


@dataclass(frozen=True, eq=False)
class Column:
    """Floats with NaN for missing, or text with "". `as_typed` is kept where numbers lose a difference."""

    values: Array
    attributes: dict[str, Any]
    as_typed: Texts | None = None


@dataclass(frozen=True, eq=False)
class Phenotypes:
    ids: Texts
    families: Texts | None
    columns: dict[str, Column]


def read_phenotypes(
    path: Path, id_column: str | None, missing: MissingCodes, known: Set[str], most_columns: int = MOST_COLUMNS
) -> Phenotypes:
    """`known` holds the genotypes' ids, which settle the id column if it is not given."""
    with open_table(path, lambda rows: plink_header(path, rows, known)) as table:
        if len(table.header) > most_columns:
            raise InputError(f"{path.name} has {len(table.header):,} columns, and the limit is {most_columns:,}.")
        rows = list(table.rows)
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    if twice := repeated(filter(None, table.header)):
        raise InputError(f"{path.name} has more than one column called {some(sorted(twice))}. Rename them.")
    cells = [[unprotect(tidy(cell)) for cell in column] for column in zip(*(row for _, row in rows), strict=True)]
    key = _guess_ids(table, cells, known) if id_column is None else _find_ids(table, id_column)
    log.info("%s: the ids are in column %d, %r.", path.name, key + 1, table.header[key])
    if "" in cells[key]:
        raise InputError(f"{table.place(rows[cells[key].index('')][0], key)}, has no id. Every record needs one.")
    table, cells, lines, key = widened(table, cells, [line for line, _ in rows], key)
    reader = _Reader(table, lines, "NA" in missing.given)
    missing = MissingCodes([*missing.given, -9]) if path.suffix in _OF_PLINK else missing
    wanted = [k for k, name in enumerate(table.header) if name and k != key]
    parsed = {k: {cell: number(cell) for cell in set(cells[k]) if cell not in missing} for k in wanted}
    marks = {k: _certain_marks(parsed[k]) for k in wanted}
    in_table = set().union(*(marks[k] for k in wanted if all(parsed[k].values())))
    family = table.find("fid")
    return Phenotypes(
        np.array(cells[key], object),
        None if family in (None, key) else np.array(cells[family or 0], object),
        {table.header[k]: reader.column(k, cells[k], parsed[k], marks[k] or in_table) for k in wanted},
    )


def _find_ids(table: Table, name: str) -> int:
    key = table.find(name)
    if key is None and name.isdecimal() and 1 <= int(name) <= len(table.header):
        return int(name) - 1
    if key is None:
        raise InputError(f"{table.path.name} has no column {name!r}. Its columns are {some(table.header, 20)}.")
    return key


def _guess_ids(table: Table, cells: list[list[str]], known: Set[str]) -> int:
    """IID; else, of the first column and those named like ids, the one that clearly matches most samples."""
    if (key := table.find("iid")) is not None:
        return key
    candidates = [k for k, name in enumerate(table.header) if k == 0 or names_ids(name)]
    # Row numbers, as R and pandas write them, match numeric ids by accident.
    numbered = any(cells[0] == [str(k + start) for k in range(len(cells[0]))] for start in (0, 1))
    unnamed = names_row_numbers(table.header[0]) and all(cell.isdecimal() for cell in cells[0])
    numbered = unnamed or (numbered and not names_ids(table.header[0]))
    candidates += [1] if numbered and 1 not in candidates and len(cells) > 1 else []
    found = {k: len(known & set(cells[k])) for k in candidates}
    best = max(candidates, key=lambda k: (found[k], names_ids(table.header[k]), -k))
    for k in candidates:
        likely = unnamed and best == 0 and 2 * found[k] > len(cells[k])
        if cells[k] != cells[best] and (2 * found[k] > found[best] or likely):
            raise InputError(
                f"In {table.path.name}, columns {best + 1} ({table.header[best]!r}) and {k + 1} ({table.header[k]!r}) "
                "both hold ids of the genotypes. Name the right one, or give its number, with --id-column."
            )
    return best


_Parsed = dict[str, tuple[float, str] | None]


def _certain_marks(parsed: _Parsed) -> set[str]:
    """The marks that some cell shows to be decimal."""
    return {found[1] for cell, found in parsed.items() if found and found[1] and not may_be_thousands(cell)}


@dataclass(frozen=True)
class _Reader:
    table: Table
    lines: list[list[int]]
    trust_values: bool

    def column(self, k: int, cells: list[str], parsed: _Parsed, marks: set[str]) -> Column:
        # With no evidence, 1.234 is a decimal, and 1,234 is one only between semicolons.
        used = {found[1] for found in parsed.values() if found} - {""}
        decimal = marks or ({","} if self.table.separator == ";" and "," in used else {"."})
        text = np.array([cell if cell in parsed else "" for cell in cells], object)
        if used == {"."} and "." in decimal:
            decimal = {"."}
        # 8.123 and 10.250 beside 987 are thousands more likely than not, whatever other columns hold.
        if not _certain_marks(parsed) and any(len(cell) == 3 and cell.isdecimal() for cell in parsed):
            decimal = set()
        if not self.table.separator:  # a workbook's numbers are numbers
            decimal = {"."}
        doubtful = {
            cell
            for cell, found in parsed.items()
            if found is None or (may_be_thousands(cell) and decimal != {found[1]})
        }
        if doubtful:
            row = _first(cells, doubtful)
            reason = (
                "is not a number. Correct it, or name it as a missing-value code (--missing)"
                if parsed[cells[row]] is None
                else "could be a decimal or have grouped thousands. Save the numbers without thousands separators"
            )
            return Column(text, {NOT_NUMERIC: f"{self.table.place(self.lines[k][row], k)}: {cells[row]!r} {reason}."})
        numbers = {cell: found[0] for cell, found in parsed.items() if found}
        values = np.array([numbers.get(cell, np.nan) for cell in cells])
        lossy = len(set(numbers.values())) < len(numbers) or any(
            cell.isdecimal() and cell != f"{value:.0f}" for cell, value in numbers.items()
        )
        return Column(values, {} if self.trust_values else self._suspect(k, values), text if lossy else None)

    def _suspect(self, k: int, values: Floats) -> dict[str, Any]:
        """A usual missing-value code that lies far below the other values, or is their only negative one."""
        if (
            self.table.path.suffix in _OF_PLINK
            and set(values[~np.isnan(values)]) == {0, 1, 2}
            and self.table.header[k] != "SEX"
        ):
            message = (
                f"{self.table.path.name}, column {self.table.header[k]!r}, holds 0, 1 and 2, and PLINK takes 0 for "
                "missing. If it is, give --missing 0; if it is a real value, give --missing NA."
            )
            return {SUSPECT: 0, SUSPECT_MESSAGE: message}
        others = values[~np.isnan(values) & ~np.isin(values, _USUAL_CODES)]
        for code in _USUAL_CODES:
            if len(others) and code in values and code < others.min():
                far = others.min() >= 0 or code < others.mean() - 5 * others.std()
                if far:
                    place = self.table.place(self.lines[k][int(np.argmax(values == code))], k)
                    message = (
                        f"{place}: {code} lies far outside the other values ({others.min():g} to {others.max():g}). "
                        f"If it means missing, give --missing {code}; if it is a real value, give --missing NA."
                    )
                    return {SUSPECT: code, SUSPECT_MESSAGE: message}
        return {}


def _first(cells: Iterable[str], among: set[str]) -> int:
    return next(row for row, cell in enumerate(cells) if cell in among)
