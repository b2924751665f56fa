"""BLUPF90's genotypes: an id, and then all the dosages in one string. A 5 is a missing call.

Fractional dosages have the same number of decimals each. Where blanks part them, the file is a table with no header.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from scalegk.errors import InputError
from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.genotypes.cell_blocks import CellBlock
from scalegk.formats.genotypes.cells import read_cells
from scalegk.formats.genotypes.dosage import dosage_dataset
from scalegk.formats.genotypes.genotype_format import ReadOptions, TableFormat
from scalegk.formats.genotypes.marker_maps import markers_without_names
from scalegk.formats.genotypes.spellings import Numbers, is_string_of_calls
from scalegk.formats.tables.text import MissingCodes

_NO_CALL = 5
_FEWEST_UNDER_HEADER = 10  # digits that are not one number


def is_blupf90(table: CallTable, options: ReadOptions) -> bool:
    """Say whether the first row is an id and a string of dosages."""
    if len(table.header) != 2 or not table.top:
        return False
    first = table.first_cells([1])[0]
    return is_string_of_calls(first) and (len(first) >= _FEWEST_UNDER_HEADER or not table.has_header)


def read_blupf90(table: CallTable, options: ReadOptions) -> xr.Dataset:
    """Stream the file as a table with a column for each marker."""
    first = table.first_cells([1])[0]
    width = first.index(".", 2) - 1 if "." in first else 1
    offsets = np.arange(len(first) // width) * width

    def cut_up(block: CellBlock) -> CellBlock:
        wrong = np.flatnonzero(block.lengths[:, 1] != width * len(offsets))
        if len(wrong):
            raise InputError(
                f"{table.path.name}, row {block.lines[wrong[0]]}, has {block.lengths[wrong[0], 1]:,} characters of "
                f"calls, and the first row's {len(offsets):,} calls take {width * len(offsets):,}. "
                "Look for a cut-off row."
            )
        starts = np.hstack([block.starts[:, :1], block.starts[:, 1:] + offsets])
        lengths = np.full_like(starts, width)
        lengths[:, 0] = block.lengths[:, 0]
        return replace(block, starts=starts, lengths=lengths)

    markers = markers_without_names(table.path, len(offsets))
    top = [(line, [cell.strip() for cell in cells]) for line, cells in table.top]
    blocks = map(cut_up, replace(table, top=top).blocks())
    in_columns = replace(table, header=["", *markers["name"]], top=[], rest=blocks)
    is_dosage = (options.ploidy or 2) >= _NO_CALL
    numbers = Numbers(options.missing if is_dosage else MissingCodes([*options.missing.given, _NO_CALL]))
    cells = read_cells(in_columns, {"iid": 0}, range(1, len(offsets) + 1), markers, numbers)
    return dosage_dataset(cells, "012", options.ploidy or 2)


FORMAT = TableFormat(recognises=is_blupf90, read=read_blupf90, endings=(".dat", ".snp", ".geno"))
