"""KASP results from LGC's software: the grid, and the full report, which has a row for each well.

A call is such as A:G, in which "-" is a deletion. Wells without DNA are left out, and a sample may be typed twice.
"""

import re
from itertools import compress, count

import numpy as np
import xarray as xr

from scalegk.errors import InputError
from scalegk.formats.genotypes.call_table import KASP_CORNER, CallTable
from scalegk.formats.genotypes.cell_blocks import CellBlock
from scalegk.formats.genotypes.cells import Cells, columns_of_calls, require_distinct
from scalegk.formats.genotypes.genotype_format import ReadOptions, TableFormat
from scalegk.formats.genotypes.letter_calls import Alleles, letter_dataset, listed_alleles
from scalegk.formats.genotypes.long_table import Numbering, long_columns, read_long, warn_of_absent
from scalegk.formats.genotypes.scattered_calls import ScatteredCalls
from scalegk.formats.genotypes.spellings import Letters
from scalegk.formats.genotypes.statistics import bare_name
from scalegk.typedefs import Array

_LONG_COLUMNS = {"snpid", "subjectid", "call"}


def is_kasp(table: CallTable, options: ReadOptions) -> bool:
    """Say whether the header is that of a grid, or of the report's section Data."""
    return _grid_corner(table) is not None or _LONG_COLUMNS.issubset(map(bare_name, table.header[:30]))


def read_kasp(table: CallTable, options: ReadOptions) -> xr.Dataset:
    """Stream either form. The report's section SNPs names the alleles that no sample has."""
    letters = Letters(options.missing)
    corner = _grid_corner(table)
    if corner is not None:
        cells = _read_grid(table, corner, letters)
    else:
        columns = long_columns(table)
        if columns is None:
            raise InputError(f"{table.path.name} has no SubjectID or no SNPID in its first rows. Fill them in.")
        cells, calls = read_long(table, columns, letters, has_controls=True)
        warn_of_absent(table, calls)
    assays = _alleles_of_assays(table.preamble)
    return letter_dataset(cells, letters, [assays.get(name, ()) for name in cells.rows["name"]], options.ploidy)


def _grid_corner(table: CallTable) -> int | None:
    """Return the column that names the samples, if the table is a grid."""
    return next(compress(count(), map(KASP_CORNER.fullmatch, table.header)), None)


def _read_grid(table: CallTable, corner: int, letters: Letters) -> Cells:
    """Read a row for each well, and a column for each assay."""
    columns = columns_of_calls(table, [corner])
    names = [table.header[k] for k in columns]
    require_distinct(names, table.path)
    samples = Numbering(has_controls=True)
    calls = ScatteredCalls(table.path, letters)

    def add(block: CellBlock, numbers: Array) -> None:
        values = letters.values(block.of_columns(columns), lambda row, k: table.place(block.lines[row], columns[k]))
        calls.add(np.tile(np.arange(len(names)), len(numbers)), np.repeat(numbers, len(names)), values.ravel())

    with table.reading() as blocks:
        for block in blocks:
            numbers = samples.of_column(table, block, corner)
            if numbers.max() >= 0:
                add(block.of_chosen_rows(numbers >= 0), numbers[numbers >= 0])
    samples.log_controls(table)
    if not calls.count:
        raise InputError(f"{table.path} has a header but no calls of samples.")
    ids = list(samples.numbers)
    return Cells(table.path, calls.matrix(len(names), ids), {"name": names}, {"iid": ids})


def _alleles_of_assays(preamble: list[str]) -> dict[str, Alleles]:
    """Return each assay's alleles X and Y, from the rows under SNPID, AlleleY and AlleleX."""
    rows = ([cell.strip().strip('"') for cell in re.split("[,;\t]", line)] for line in preamble)
    header = next((cells for cells in rows if {"SNPID", "AlleleX", "AlleleY"} <= set(cells)), [])
    assays: dict[str, Alleles] = {}
    for cells in rows:
        assay = dict(zip(header, cells, strict=False))
        alleles = listed_alleles(f"{assay.get('AlleleX', '')}/{assay.get('AlleleY', '')}")
        if not any(cells[1:]):  # The section has ended.
            break
        if len(alleles) == 2:
            assays[assay["SNPID"]] = alleles
    return assays


FORMAT = TableFormat(recognises=is_kasp, read=read_kasp)
