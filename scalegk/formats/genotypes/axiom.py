"""Axiom's calls, from Array Power Tools or Analysis Suite: a row for each probe set, and a column for each CEL file.

Calls are AA, AB and BB, numbers that stand for those, or bases. Columns of metrics and annotations may follow.
"""

import re

import xarray as xr

from scalegk.errors import InputError
from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.genotypes.cells import columns_of_calls, read_cells, require_distinct
from scalegk.formats.genotypes.genotype_format import ReadOptions, TableFormat
from scalegk.formats.genotypes.letter_calls import CHIP, coded_alleles, letter_dataset, listed_alleles
from scalegk.formats.genotypes.spellings import Letters, are_letters
from scalegk.formats.genotypes.statistics import bare_name, columns_named

_SAMPLE = re.compile(r"(.+?)(\.cel(_call_code)?|_call_code)", re.IGNORECASE)
_CALL_CODES = {"-4": "OTV_1", "-3": "NoCall_1", "-2": "OTV", "-1": "NoCall", "0": "AA", "1": "AB", "2": "BB"}
_DECLARED_CODE = re.compile(r"#%call-code-\d+=(\w+):(-?\d+):")
_ROLES = {
    "name": "probesetid",
    "contig": "chr(id|omosome)?",
    "position": "start|(physical|chromosomal)?position|chromosomestart",
    "a": "allelea",
    "b": "alleleb",
}


def is_axiom(table: CallTable, options: ReadOptions) -> bool:
    """Say whether a table of probe sets has Axiom's calls. A user may have made dosages of them."""
    if _ROLES["name"] not in (bare_name(table.header[0]), bare_name(table.header[-1])):
        return False
    if any(line.startswith(("#%", "#Calls")) for line in table.preamble):
        return True
    columns = [k for k, name in enumerate(table.header) if _SAMPLE.fullmatch(name)]
    cells = table.first_cells(columns)
    numbers = {cell for cell in cells if cell not in options.missing}
    return ("2" in numbers and numbers <= _CALL_CODES.keys()) or are_letters(cells, options.missing)


def read_axiom(table: CallTable, options: ReadOptions) -> xr.Dataset:
    """Stream the table. The alleles are A and B, or their bases if the columns Allele_A and Allele_B give those."""
    roles = columns_named(table.header, _ROLES)
    ids = {k: match[1] for k, match in enumerate(map(_SAMPLE.fullmatch, table.header)) if match}
    if not ids:
        ids = {k: table.header[k] for k in columns_of_calls(table, roles.values())}
    require_distinct(list(ids.values()), table.path)
    declared = {match[2]: match[1] for match in map(_DECLARED_CODE.match, table.preamble) if match}
    first_cells = table.first_cells(ids)
    if any(re.fullmatch(r"\d+\.\d*[1-9]\d*", cell) for cell in first_cells):
        raise InputError(f"{table.path.name} holds Axiom's confidences or intensities. Give the file of calls.")

    letters = Letters(options.missing, has_gaps=True, aliases=_CALL_CODES | declared)
    cells = read_cells(table, roles, list(ids), {"iid": list(ids.values())}, letters)
    count = len(cells.rows["name"])
    pairs = zip(cells.rows.get("a", [""] * count), cells.rows.get("b", [""] * count), strict=True)
    bases = [listed_alleles(f"{a}/{b}") for a, b in pairs]
    if coded_alleles(letters) == CHIP or not are_letters(first_cells, options.missing):
        return letter_dataset(cells, letters, [CHIP] * count, options.ploidy, names=bases)
    return letter_dataset(cells, letters, bases, options.ploidy)


FORMAT = TableFormat(recognises=is_axiom, read=read_axiom)
