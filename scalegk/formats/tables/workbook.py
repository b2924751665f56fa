"""The table in an .xlsx workbook, as rows of text. ``book.xlsx:Name`` chooses a sheet."""

import datetime
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from scalegk.errors import InputError, quoted

_NAME = re.compile(r"(.*\.xls[xm]?)(?::(.+))?", re.IGNORECASE)
_DAMAGE = (
    *(BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # of the archive
    *(ParseError, ValueError, TypeError, LookupError, OverflowError),  # of the XML in it
)


def is_workbook(path: Path) -> bool:
    """Say whether a path names an Excel workbook, or a sheet of one."""
    return bool(_NAME.fullmatch(path.name))


@contextmanager
def open_sheet(path: Path) -> Iterator[Iterator[tuple[int, list[str]]]]:
    """Yield an iterator over the rows that are not blank, each with its number."""
    match = _NAME.fullmatch(path.name)
    assert match is not None
    file_name, sheet_name = match.groups()
    path = path.with_name(file_name)
    if path.suffix.lower() == ".xls":
        raise InputError(f"{path.name} is in Excel's old format. Save it as .xlsx or as 'CSV UTF-8'.")
    with ExitStack() as stack:
        with _explaining_damage(path):
            values = stack.enter_context(closing(_load(path, data_only=True)))
            formulas = stack.enter_context(closing(_load(path, data_only=False)))
            sheet_name = _choose_sheet(values, sheet_name, path)

        def rows() -> Iterator[tuple[int, list[str]]]:
            with _explaining_damage(path):
                yield from _rows(values[sheet_name], formulas[sheet_name], path)

        yield _without_margin(rows())


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    """Name the workbook in whatever error openpyxl ends in when a part of it is damaged."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"Cannot read {path} as a workbook: {getattr(error, 'strerror', None) or error}.") from None


def _load(path: Path, data_only: bool) -> Any:
    """Open a workbook for streaming, with the results of its formulas or else with the formulas themselves."""
    from openpyxl import load_workbook

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of styles and extensions, which hold no data
        try:
            return load_workbook(path, read_only=True, data_only=data_only)
        except KeyError:
            raise BadZipFile("it has no sheets") from None


def _without_margin(rows: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """Drop the empty columns to the left of the first rows. A later row that has something there stays whole."""
    top = list(islice(rows, 50))
    indents = [next(k for k, cell in enumerate(cells) if cell.strip()) for _, cells in top]
    margin = min(indents, default=0)
    return ((line, cells if any(cells[:margin]) else cells[margin:]) for line, cells in chain(top, rows))


def _choose_sheet(book: Any, name: str | None, path: Path) -> str:
    """Return the sheet that the user has named, or else the only visible one that holds a table."""
    if name:
        names = [sheet.title for sheet in book.worksheets if sheet.title == name]
        fault = f"no sheet {name!r}"
    else:
        names = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible" and _has_table(sheet)]
        fault = "tables on several sheets" if names else "no table"
    if len(names) != 1:
        raise InputError(
            f"{path.name} has {fault}. Its sheets are {quoted(book.sheetnames, 20)}: name one, as {path.name}:SHEET."
        )
    return str(names[0])


def _has_table(sheet: Any) -> bool:
    """Say whether two or more of a sheet's first rows have two or more cells."""
    sheet.reset_dimensions()
    rows = islice(sheet.iter_rows(values_only=True), 100)
    cell_counts = [sum(cell is not None for cell in row) for row in rows]
    return sum(count > 1 for count in cell_counts) > 1


def _rows(values: Any, formulas: Any, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows of a sheet, which is given with its values and with its formulas.

    A sheet does not store the empty cells at the end of a row, so rows are as long as the longest so far.
    """
    width = 0
    merged = _merged_down(values)
    above: list[str] = []
    for sheet in (values, formulas):
        sheet.reset_dimensions()
    awaits_calculation = _awaits_calculation(path)
    # A formula's 0 may be a stand-in, unless another formula in its column has a real result.
    stand_ins: dict[int, str] = {}
    calculated_columns = set()
    for line, (row, written) in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), 1):
        for cell, formula in zip(row, written, strict=True):
            if formula.data_type != "f":
                continue
            if cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{path.name}, cell {formula.coordinate}, has a formula but no value. Open and save it."
                )
            if cell.value:
                calculated_columns.add(formula.column)
            elif awaits_calculation:
                stand_ins.setdefault(formula.column, formula.coordinate)
        cells = [_text(cell) for cell in row]
        for column in merged.get(line, ()):
            cells += [""] * (column + 1 - len(cells))
            cells[column] = above[column] if column < len(above) else ""
        above = cells
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            width = max(width, len(cells))
            yield line, cells + [""] * (width - len(cells))
    if columns := stand_ins.keys() - calculated_columns:
        raise InputError(
            f"{path.name}, cell {stand_ins[min(columns)]}, has a formula that was never calculated, with a stand-in "
            "for its result. Open the workbook in a spreadsheet program, recalculate it, and save it."
        )


def _awaits_calculation(path: Path) -> bool:
    """Say whether the writer left the formulas to whoever opens the file. openpyxl reports that of every file."""
    with ZipFile(path) as archive:
        parts = [archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml")]
    return any(re.search(rb'(fullCalcOnLoad|forceFullCalc)="(1|true)"|calcMode="manual"', part) for part in parts)


def _merged_down(sheet: Any) -> dict[int, list[int]]:
    """Return, by row, the columns of the cells that are merged with the one above. openpyxl does not stream these."""
    from openpyxl.utils import range_boundaries

    columns_by_row: dict[int, list[int]] = {}
    with sheet._get_source() as source:
        for area in _merged_areas(source):
            column, first, _, last = range_boundaries(area.decode())
            for line in range(first + 1, min(last, 2**20) + 1):
                columns_by_row.setdefault(line, []).append(column - 1)
    return columns_by_row


def _merged_areas(source: IO[bytes]) -> Iterator[bytes]:
    """Yield the ranges of merged cells in a sheet's XML, which is read in pieces since it can be very large."""
    unfinished = b""
    while piece := source.read(2**20):
        whole_tags, _, unfinished = (unfinished + piece).rpartition(b">")
        yield from re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', whole_tags)


def _text(cell: Any) -> str:
    """Return a cell as the text that a CSV file would have."""
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and value == int(value):
        is_zero_padded = set(cell.number_format) == {"0"}  # An id shown as 02003 is the number 2003.
        digits = len(cell.number_format) if is_zero_padded else 0
        return str(int(value)).zfill(digits)
    return "" if value is None else str(value)
