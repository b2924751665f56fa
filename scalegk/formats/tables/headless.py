"""Phenotype tables without a header, as PLINK and GCTA write them."""

import logging
import re
from collections.abc import Set

from scalegk.errors import InputError
from scalegk.formats.tables.frames import TableSource
from scalegk.formats.tables.text import MISSING, names_ids, number

log = logging.getLogger(__name__)


def plink_header(path: TableSource, rows: list[list[str]], known: Set[str]) -> list[str] | None:
    """Return names for the columns if the first of these rows is data: IID, or FID and IID, then PHENO1 and so on.

    `known` holds the ids that the table should have.
    """
    if path.suffix.lower() == ".fam":
        header = ["FID", "IID", "PAT", "MAT", "SEX"]
    elif _is_data(rows[0], rows[1:], known):
        header = _id_columns(path, rows, known)
    else:
        return None
    phenotypes = len(rows[0]) - len(header)
    header += [f"PHENO{k + 1}" for k in range(phenotypes)]
    log.info("%s has no header, so its columns are called %s.", path.name, " ".join(header[:20]))
    return header


def _id_columns(path: TableSource, rows: list[list[str]], known: Set[str]) -> list[str]:
    """Return the names of the one or two columns of ids, by where the `known` ids stand."""

    def matches(columns: slice) -> int:
        return len(known & {"_".join(cells[columns]) for cells in rows})

    in_first = matches(slice(0, 1))
    in_second = matches(slice(1, 2))
    in_both_joined = matches(slice(0, 2))
    width = len(rows[0])
    columns_differ = any(cells[0] != cells[1] for cells in rows if len(cells) > 1)
    if width > 2 and in_first == in_second > in_both_joined and columns_differ:
        raise InputError(f"{path.name} has no header, and its first two columns both hold ids. Give it a header.")
    if width == 2 or in_first > max(in_second, in_both_joined):
        return ["IID"]
    return ["FID", "IID"]


def _is_data(row: list[str], later_rows: list[list[str]], known: Set[str]) -> bool:
    """Say whether a row starts with a known id; or with one like the later rows', and then has only numbers."""
    if not row[0] or any(map(_heads_ids, row[:2])):
        return False
    if row[0] in known or "_".join(row[:2]) in known:
        return True
    if len(row) < 2:
        return False
    if row[1] in known and not number(row[1]):
        return True
    starts_with_id = row[0] == row[1]
    if not starts_with_id and _pattern(row[0]) in {_pattern(cells[0]) for cells in later_rows}:
        has_digits = "0" in _pattern(row[0])
        starts_with_id = has_digits or row[1] in known or row[0] == later_rows[0][0]
    values = row[2:] or row[1:]
    return starts_with_id and all(cell in MISSING or number(cell) for cell in values)


def _heads_ids(cell: str) -> bool:
    return names_ids(cell.lstrip("#")) or cell.casefold() in ("fid", "#fid")


def _pattern(name: str) -> str:
    """Return an id with "a" for each run of letters and "0" for each run of digits."""
    without_letters = re.sub(r"[^\W\d]+", "a", name)
    return re.sub(r"\d+", "0", without_letters)
