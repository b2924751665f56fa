"""HapMap tables: a row for each marker, with its alleles, and calls of two letters or of one IUPAC letter."""

import xarray as xr

from scalegk.errors import InputError
from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.genotypes.cells import read_cells
from scalegk.formats.genotypes.genotype_format import ReadOptions, TableFormat
from scalegk.formats.genotypes.letter_calls import letter_dataset, listed_alleles
from scalegk.formats.genotypes.spellings import Letters
from scalegk.formats.genotypes.statistics import bare_name

_OPTIONAL_COLUMNS = {"strand", "assembly", "center", "protlsid", "assaylsid", "panellsid", "panel", "qccode"}


def is_hapmap(table: CallTable, options: ReadOptions) -> bool:
    """Say whether the header is HapMap's. A user who says what the rows are has dosages under such a header."""
    names = [bare_name(name) for name in table.header[:11]]
    if options.rows or len(names) <= 4 or names[1] != "alleles":
        return False
    return names[0] == "rs" or not _OPTIONAL_COLUMNS.isdisjoint(names[4:])


def read_hapmap(table: CallTable, options: ReadOptions) -> xr.Dataset:
    """Stream the table. The first listed allele is the reference, and any that are not listed come last."""
    contig_is_last = table.header[3].casefold().startswith("chr")
    roles = {"name": 0, "alleles": 1, "contig": 2 + contig_is_last, "position": 3 - contig_is_last}
    first_sample = 4
    while first_sample < len(table.header) and bare_name(table.header[first_sample]) in _OPTIONAL_COLUMNS:
        first_sample += 1
    if first_sample == len(table.header):
        raise InputError(f"{table.path.name} has no samples.")

    letters = Letters(options.missing)
    columns = range(first_sample, len(table.header))
    cells = read_cells(table, roles, columns, {"iid": table.header[first_sample:]}, letters)
    return letter_dataset(cells, letters, list(map(listed_alleles, cells.rows["alleles"])), options.ploidy)


FORMAT = TableFormat(recognises=is_hapmap, read=read_hapmap, endings=(".hmp", ".hapmap"))
