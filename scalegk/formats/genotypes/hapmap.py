"""HapMap tables: a row for each marker, with its alleles, and calls of two letters or of one IUPAC letter."""

import xarray as xr

from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.genotypes.cells import columns_of_calls, read_cells
from scalegk.formats.genotypes.genotype_format import ReadOptions, TableFormat
from scalegk.formats.genotypes.letter_calls import letter_dataset, listed_alleles
from scalegk.formats.genotypes.spellings import Letters
from scalegk.formats.genotypes.statistics import bare_name, columns_named

_OPTIONAL_COLUMNS = {"strand", "assembly", "center", "protlsid", "assaylsid", "panellsid", "panel", "qccode"}
_ROLES = {"name": "rs", "alleles": "alleles", "contig": "chr(om(osome)?)?", "position": "pos(ition)?"}
_MOST_DESCRIBING = 11  # columns, before or after the calls


def is_hapmap(table: CallTable, options: ReadOptions) -> bool:
    """Say whether the header is HapMap's. A user who says what the rows are has dosages under such a header."""
    if options.rows or len(table.header) <= 4:
        return False
    if bare_name(table.header[1]) == "alleles":
        return bare_name(table.header[0]) == "rs" or bool(_optional_columns(table))
    return len(_optional_columns(table)) > 1 and "name" in columns_named(table.header, _ROLES)


def _optional_columns(table: CallTable) -> set[int]:
    places = range(len(table.header))
    at_ends = {*places[:_MOST_DESCRIBING], *places[-_MOST_DESCRIBING:]}
    return {k for k in at_ends if bare_name(table.header[k]) in _OPTIONAL_COLUMNS}


def read_hapmap(table: CallTable, options: ReadOptions) -> xr.Dataset:
    """Stream the table. The first listed allele is the reference, and any that are not listed come last."""
    if bare_name(table.header[1]) == "alleles":
        contig_is_last = table.header[3].casefold().startswith("chr")
        roles = {"name": 0, "alleles": 1, "contig": 2 + contig_is_last, "position": 3 - contig_is_last}
    else:
        roles = columns_named(table.header, _ROLES)
    columns = columns_of_calls(table, {*roles.values(), *_optional_columns(table)})
    letters = Letters(options.missing)
    cells = read_cells(table, roles, columns, {"iid": [table.header[k] for k in columns]}, letters)
    listed = cells.rows.get("alleles", [""] * len(cells.rows["name"]))
    return letter_dataset(cells, letters, list(map(listed_alleles, listed)), options.ploidy)


FORMAT = TableFormat(recognises=is_hapmap, read=read_hapmap, endings=(".hmp", ".hapmap"))
