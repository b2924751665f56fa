"""Phenotype tables: text ids, and columns that are numbers where all their cells are."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scalegk.errors import InputError, some
from scalegk.formats.table import Table, open_table
from scalegk.formats.text import MissingCodes, may_be_thousands, number, unprotect
from scalegk.variables import NOT_NUMERIC, SUSPECT, SUSPECT_MESSAGE, Array, Floats, Texts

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


def read_phenotypes(path: Path, id_column: str | None, missing: MissingCodes) -> Phenotypes:
    with open_table(path) as table:
        rows = list(table.rows)
    key = table.id_column() if id_column is None else table.find(id_column)
    if key is None:
        raise InputError(f"{path.name} has no column {id_column!r}. Its columns are {some(table.header, 20)}.")
    names = [name for name in table.header if name]
    if len(set(names)) < len(names):
        twice = sorted({name for name in names if names.count(name) > 1})
        raise InputError(f"{path.name} has more than one column called {some(twice)}. Rename them.")
    lines = [line for line, _ in rows]
    cells = [[unprotect(cell.strip()) for cell in column] for column in zip(*(row for _, row in rows), strict=True)]
    if not rows or "" in cells[key]:
        where = f"{table.place(lines[cells[key].index('')], key)}, has no id" if rows else f"{path} has no rows"
        raise InputError(f"{where}. Every record needs its sample's id.")
    wanted = [k for k, name in enumerate(table.header) if name and k != key]
    parsed = {k: {cell: number(cell) for cell in set(cells[k]) if cell not in missing} for k in wanted}
    marks = {k: _certain_marks(parsed[k]) for k in wanted}
    in_table = set().union(*(marks[k] for k in wanted if all(parsed[k].values())))
    reader = _Reader(table, lines, bool(missing.given))
    family = table.find("fid")
    return Phenotypes(
        np.array(cells[key], object),
        None if family in (None, key) else np.array(cells[family or 0], object),
        {table.header[k]: reader.column(k, cells[k], parsed[k], marks[k] or in_table) for k in wanted},
    )


_Parsed = dict[str, tuple[float, str] | None]


def _certain_marks(parsed: _Parsed) -> set[str]:
    """The marks that some cell shows to be decimal."""
    return {found[1] for cell, found in parsed.items() if found and found[1] and not may_be_thousands(cell)}


@dataclass(frozen=True)
class _Reader:
    table: Table
    lines: list[int]
    codes_given: bool

    def column(self, k: int, cells: list[str], parsed: _Parsed, marks: set[str]) -> Column:
        # With no evidence, 1.234 is a decimal, and 1,234 is one only between semicolons.
        used = {found[1] for found in parsed.values() if found} - {""}
        decimal = marks or ({","} if self.table.separator == ";" and "," in used else {"."})
        text = np.array([cell if cell in parsed else "" for cell in cells], object)
        doubtful = {
            cell
            for cell, found in parsed.items()
            if found is None
            or (
                may_be_thousands(cell)
                and decimal != {found[1]}
                and not (found[1] == "." and "," not in used and "." in decimal)
            )
        }
        if doubtful:
            row = _first(cells, doubtful)
            reason = (
                "is not a number. Correct it, or name it as a missing-value code (--missing)"
                if parsed[cells[row]] is None
                else "could be a decimal or have grouped thousands. Save the numbers without thousands separators"
            )
            return Column(text, {NOT_NUMERIC: f"{self.table.place(self.lines[row], k)}: {cells[row]!r} {reason}."})
        numbers = {cell: found[0] for cell, found in parsed.items() if found}
        values = np.array([numbers.get(cell, np.nan) for cell in cells])
        lossy = len(set(numbers.values())) < len(numbers) or any(
            cell.isdecimal() and cell != f"{value:.0f}" for cell, value in numbers.items()
        )
        return Column(values, {} if self.codes_given else self._suspect(k, values), text if lossy else None)

    def _suspect(self, k: int, values: Floats) -> dict[str, Any]:
        """A usual missing-value code that lies far below the other values, or is their only negative one."""
        others = values[~np.isnan(values) & ~np.isin(values, _USUAL_CODES)]
        for code in _USUAL_CODES:
            if len(others) and code in values and code < others.min():
                far = others.min() >= 0 or code < others.mean() - 5 * others.std()
                if far:
                    place = self.table.place(self.lines[int(np.argmax(values == code))], k)
                    message = (
                        f"{place}: {code} lies far outside the other values ({others.min():g} to {others.max():g}). "
                        f"If it means missing, give --missing {code}; if it is a real value, give --missing NA."
                    )
                    return {SUSPECT: code, SUSPECT_MESSAGE: message}
        return {}


def _first(cells: Iterable[str], among: set[str]) -> int:
    return next(row for row, cell in enumerate(cells) if cell in among)
