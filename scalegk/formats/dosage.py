"""Dosage tables: a row for each sample, its id, then a column for each marker."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from scalegk.errors import InputError, some
from scalegk.formats import layout
from scalegk.formats.table import Table, open_table
from scalegk.formats.text import MissingCodes, number, unprotect
from scalegk.runtime.progress import stage
from scalegk.variables import CODING, CODING_GUESSED, MISSING_CALLS, PLOIDY, Array

log = logging.getLogger(__name__)

CODINGS = ("012", "-101", "01")
"""Allele counts from 0 to the ploidy; counts less half the ploidy; and shares of the ploidy, 0 to 1."""

ENDINGS = (".csv", ".tsv", ".txt")
_MOST_REMEMBERED = 100_000


def is_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(ENDINGS)


def _limits(coding: str, ploidy: int) -> tuple[float, float]:
    """The values that stand for no copy and for all copies of the allele."""
    return {"012": (0, ploidy), "-101": (-ploidy / 2, ploidy / 2), "01": (0, 1)}[coding]


class _Values(dict[str, float]):
    """The value of each cell text. Few differ, so nearly every cell costs one look-up."""

    def __init__(self, missing: MissingCodes) -> None:
        self.missing = missing

    def __missing__(self, cell: str) -> float:
        parsed = (np.nan, "") if cell.strip() in self.missing else number(cell.strip())
        if parsed is None:
            raise KeyError(cell)
        if len(self) < _MOST_REMEMBERED:
            self[cell] = parsed[0]
        return parsed[0]


def open_dosage_table(path: Path, coding: str | None, ploidy: int, missing: MissingCodes) -> xr.Dataset:
    """Read the table into memory: four bytes a call for whole numbers, eight for fractions."""
    if coding is not None and coding not in CODINGS:
        raise InputError(f"Unknown coding {coding!r}. The codings are {some(CODINGS)}.")
    with open_table(path) as table:
        table = _ids_first(table)
        first = 2 if [name.casefold() for name in table.header[:2]] == ["fid", "iid"] else 1
        names = table.header[first:]
        _check_markers(table, names)
        lines, ids, rows = _read_rows(table, first, _Values(missing))
    values = np.stack(rows).T
    del rows
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    chosen = coding or ("-101" if low <= -ploidy / 4 and high <= ploidy / 2 else "01" if high <= 1 else "012")
    least, most = _limits(chosen, ploidy)
    if low < least or high > most:
        marker, sample = np.argwhere((values < least) | (values > most))[0]
        raise InputError(
            f"{table.place(lines[sample], first + marker)}: {values[marker, sample]:g} is outside {least:g} to "
            f"{most:g}, the range of the coding {chosen}. Give --coding or --ploidy, or --missing-call if it "
            "stands for a missing call."
        )
    log.info("%s: values %g to %g, read with the coding %s and ploidy %d.", path.name, low, high, chosen, ploidy)
    values -= least
    values *= ploidy / (most - least)
    count = len(names)
    ds = layout.genotype_dataset(
        layout.lazy_calls(values),
        ids, names, np.full(count, "0", object), np.zeros(count, np.int32), np.full((count, 2), "", object),
    )  # fmt: skip
    # Values above the others' range can only be counts, and negative ones only centred.
    guessed = coding is None and chosen == "01"
    return ds.assign_attrs({CODING: chosen, CODING_GUESSED: guessed, PLOIDY: ploidy, MISSING_CALLS: missing.given})


def _ids_first(table: Table) -> Table:
    """Move a column called id to the front."""
    key = table.find("id")
    if not key:
        return table

    def moved(cells: list[str]) -> list[str]:
        return [cells[key], *cells[:key], *cells[key + 1 :]]

    return replace(table, header=moved(table.header), rows=((line, moved(cells)) for line, cells in table.rows))


def _check_markers(table: Table, names: list[str]) -> None:
    repeated = [name for name, times in Counter(names).items() if times > 1 or not name]
    if repeated or not names:
        raise InputError(
            f"{table.path.name} needs a header with a distinct name for each marker, and has {some(repeated)} "
            "unnamed or more than once. The table has a row for each sample, with its id first."
        )


def _read_rows(table: Table, first: int, values: _Values) -> tuple[list[int], list[str], list[Array]]:
    lines, ids, rows = [], [], []
    with stage(f"Reading {table.path.name}") as advance:
        for line, cells in table.rows:
            try:
                row = np.fromiter(map(values.__getitem__, cells[first:]), float, len(cells) - first)
            except KeyError as error:
                raise InputError(
                    f"{table.place(line, cells.index(error.args[0], first))}: {error.args[0].strip()!r} is not a "
                    "dosage. Correct it, or name it as a code for a missing call (--missing-call)."
                ) from None
            if not cells[first - 1].strip():
                raise InputError(f"{table.place(line, first - 1)}, has no id.")
            short = row.astype(np.float32)
            rows.append(short if np.array_equal(short, row, equal_nan=True) else row)
            lines.append(line)
            ids.append(unprotect(cells[first - 1].strip()))
            advance()
    if not rows:
        raise InputError(f"{table.path} has a header but no rows.")
    return lines, ids, rows


def recoded(ds: xr.Dataset, coding: str | None) -> xr.Dataset:
    """Replace a guessed coding by the `coding` of the table that a model was trained on.

    A few candidates may happen to show only 0 and 1 under any coding, so the guess cannot stand for them.
    """
    if not ds.attrs.get(CODING_GUESSED) or ds.attrs[CODING] == coding:
        return ds
    if coding is None or "call_dosage" not in ds:
        raise InputError(
            "The candidates' table holds values from 0 to 1 only, which could be allele counts or the 0/1 of "
            "inbred lines, and the model does not settle it. Read the table with --coding 012 or --coding 01."
        )
    ploidy = ds.attrs[PLOIDY]
    log.info("The candidates are read with the model's coding, %s.", coding)
    return ds.assign(call_dosage=ds["call_dosage"] / ploidy - _limits(coding, ploidy)[0])
