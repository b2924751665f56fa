"""Sets of variants: a table of sets and their variants, or a BED file of regions."""

import csv
import logging
import re
from collections.abc import Callable, Iterator
from itertools import zip_longest

from scalegk.errors import InputError, quoted
from scalegk.formats.tables.frames import Frame, TableSource
from scalegk.formats.tables.table import Row, open_rows, read_rows
from scalegk.formats.tables.text import (
    MISSING,
    may_be_thousands,
    names_totals,
    number,
    open_text,
    spelt_alike,
    tidy,
    unprotect,
)

log = logging.getLogger(__name__)

Region = tuple[str, int, int]
"""A contig, and the first and last positions in it."""

_SETS = ("set", "set_id", "setid", "set_name", "gene", "gene_id", "gene_name", "pathway", "group", "region", "name")
_VARIANTS = ("variant", "variant_id", "snp", "snp_id", "snpid", "marker", "rsid", "id")
_NAME_COLUMN = 3  # of a BED file


def holds_regions(path: TableSource) -> bool:
    """Say whether a file's name is that of a BED file of regions, or a DataFrame has the columns of one."""
    if isinstance(path, Frame):
        are_named = _as_header(path.header[1:3]) in (["start", "end"], ["start", "stop"], ["chromstart", "chromend"])
        return are_named or (not path.has_header and len(path.header) > 2)
    return path.name.lower().removesuffix(".gz").endswith(".bed")


def _as_header(cells: list[str]) -> list[str]:
    """Return cells as names to look up: in lower case, with underscores for spaces."""
    return ["_".join(cell.casefold().lstrip("#").split()) for cell in cells]


def _find(header: list[str], names: tuple[str, ...]) -> int | None:
    """Return the place in the header of the first of the `names` that it has."""
    return next((header.index(name) for name in names if name in header), None)


def read_sets(path: TableSource, is_known: Callable[[str], bool]) -> dict[str, list[str]]:
    """Read each set's variants, in the order of the file. With two columns, the header is optional."""
    separator, rows = read_rows(path)
    header, rows = _split_off_header(rows)
    rows = [(line, cells) for line, cells in rows if not cells[0].startswith("#") or any(map(is_known, cells))]
    if not rows:
        raise InputError(f"{path.name} has no rows of sets and variants.")
    if header and _have_row_names(rows, len(header)):
        header = ["", *header]
    set_column = _find(header, _SETS)
    variant_column = _find(header, _VARIANTS)
    if set_column is None or variant_column is None:
        rows, set_column, variant_column = _without_header(path, rows, is_known)

    sets: dict[str, list[str]] = {}
    for line, cells in rows:
        name = cells[set_column] if set_column < len(cells) else ""
        variant = cells[variant_column] if variant_column < len(cells) else ""
        if not name:
            raise InputError(f"{path.name}, row {line}, has no set. Fill that column down.")
        if header and any(cells[len(header) :]):
            raise InputError(f"{path.name}, row {line}, has more cells than the header.")
        if variant_column >= len(cells) and separator in (",", ";"):  # Editors strip tabs and spaces at a line's end.
            raise InputError(f"{path.name}, row {line}, has no cell for a variant. Look for a cut-off row, or a note.")
        variants = sets.setdefault(name, [])
        if variant not in MISSING:
            variants.append(variant)
    if alike := spelt_alike(sets):  # They may be different genes, as dl and Dl are in the fly.
        log.warning(
            "In %s, sets such as %s differ only in case or spaces, and are kept apart.", path.name, quoted(alike[0])
        )
    return sets


def _split_off_header(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """Return the row near the top that names both sets and variants, if there is one, and the rows below it."""
    for k, (_, cells) in enumerate(rows[:50]):
        names = _as_header(cells)
        if set(names) & set(_SETS) and set(names) & set(_VARIANTS):
            return names, rows[k + 1 :]
    return [], rows


def _have_row_names(rows: list[Row], header_width: int) -> bool:
    """Say whether the rows are wider than the header and all start differently, as with R's row names."""
    are_wider = all(cells[header_width:] not in ([], [""]) for _, cells in rows)
    return are_wider and len({cells[0] for _, cells in rows}) == len(rows)


def _without_header(path: TableSource, rows: list[Row], is_known: Callable[[str], bool]) -> tuple[list[Row], int, int]:
    """Tell two columns apart by their cells. Return the rows of data, the column of sets and that of variants."""
    columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))
    has_variants = {k: any(map(is_known, column)) for k, column in enumerate(columns) if any(column)}
    if len(has_variants) != 2 or all(has_variants.values()):
        fault = "variants' ids in both columns" if len(has_variants) == 2 else f"{len(has_variants)} columns"
        raise InputError(f"{path.name} has {fault}. Give a row for each set and variant, under the header set,variant.")
    set_column, variant_column = sorted(has_variants, key=has_variants.__getitem__)
    set_names = columns[set_column]
    first_variant = columns[variant_column][0]
    looks_like_a_name = not is_known(first_variant) and re.fullmatch(r"\D*|(V|X|Column ?)\d", first_variant)
    if looks_like_a_name and set_names.count(set_names[0]) == 1:
        log.info("The first row of %s is taken for its header.", path.name)
        rows = rows[1:]
    return rows, set_column, variant_column


def read_regions(path: TableSource) -> dict[str, list[Region]]:
    """Read a BED file, in which a start counts from 0 and an end from 1. Regions with one name are one set."""
    sets: dict[str, list[Region]] = {}
    name_column = _NAME_COLUMN
    for line, separator, cells in _lines_of_regions(path):
        if not any(cells) or cells[0].split()[:1] in (["track"], ["browser"]):
            continue
        cells = cells + [""] * (name_column + 4)
        if not sets and _is_title_or_header(cells):
            name_column = max(_find(_as_header(cells), _SETS) or 0, _NAME_COLUMN)
            continue
        if cells[0].startswith("#") and cells[0] not in MISSING:
            continue
        if names_totals(cells[0]):
            log.info("%s, row %d, holds totals, and is no region.", path.name, line)
            continue
        place = f"{path.name}, row {line},"
        region = _region(cells, place)
        name = cells[name_column]
        # After the name comes a score. Any other word there is the rest of a name with a space.
        may_be_split = separator == " " and name_column == _NAME_COLUMN
        if name in ("+", "-") or (may_be_split and cells[4] not in MISSING and not number(cells[4])):
            raise InputError(f"{place} has no clear name. Put it in the fourth column, between tabs.")
        if name in ("", "."):
            name = "{}:{}-{}".format(*region)
        sets.setdefault(name, []).append(region)
    if not sets:
        raise InputError(f"{path.name} holds no region: a contig, a start, an end and a name.")
    return sets


def _lines_of_regions(path: TableSource) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the number, the separator and the tidied cells of each line."""
    if isinstance(path, Frame):
        with open_rows(path) as (separator, rows):
            yield from ((line, separator, cells) for line, cells in rows)
        return
    if path.with_suffix(".bim").exists() and path.with_suffix(".fam").exists():
        raise InputError(f"{path.name} holds PLINK genotypes. A BED file of regions is text: contig, start, end, name.")
    with open_text(path) as file:
        for line, text in enumerate(file, 1):
            try:
                yield line, *_split_line(text)
            except csv.Error as error:
                raise InputError(f"{path.name}, row {line}: {error}.") from None


def _split_line(text: str) -> tuple[str, list[str]]:
    """Return the separator of one line of a BED file, and its tidied cells."""
    separator = next((mark for mark in "\t;," if text.count(mark) >= 2), " ")
    text = text.replace("\t", " ").strip() if separator == " " else text.rstrip("\r\n")
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return separator, [unprotect(tidy(cell)) for cell in cells]


def _bounds(cells: list[str]) -> list[int]:
    """Return those of a row's start and end that are whole numbers."""
    return [int(parsed[0]) for parsed in map(number, cells[1:3]) if parsed and parsed[0].is_integer()]


def _is_title_or_header(cells: list[str]) -> bool:
    has_missing_bound = any(cell and cell in MISSING for cell in cells[1:3])
    return not _bounds(cells) and not has_missing_bound


def _region(cells: list[str], place: str) -> Region:
    """Return the region of a row, which an error says to be at `place`."""
    bounds = _bounds(cells)
    are_plain = len(bounds) == 2 and not any(map(may_be_thousands, cells[1:3]))
    if cells[0] in MISSING or not are_plain or not 0 <= bounds[0] <= bounds[1]:
        raise InputError(f"{place} has {cells[:3]} for a contig, a start, and an end not before it.")
    return cells[0], bounds[0] + 1, bounds[1]
