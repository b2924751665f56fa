"""Axiom's calls, from Array Power Tools or Analysis Suite: a row for each probe set, and a column for each CEL file.

Calls are AA, AB and BB, numbers that stand for those, or bases. Columns of metrics and annotations may follow.
"""

import logging
import re
from itertools import product, takewhile

import xarray as xr

from scalegk.errors import InputError, quoted
from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.genotypes.cells import columns_of_calls, read_cells, require_distinct
from scalegk.formats.genotypes.genotype_format import ReadOptions, TableFormat
from scalegk.formats.genotypes.letter_calls import CHIP, coded_alleles, letter_dataset, listed_alleles
from scalegk.formats.genotypes.spellings import Letters, are_letters, is_call
from scalegk.formats.genotypes.statistics import bare_name, columns_named

log = logging.getLogger(__name__)

_SAMPLE = re.compile(r"(.+?)(\.cel(_call_code)?|_call_code)", re.IGNORECASE)
_CALL_CODES = {"-4": "OTV_1", "-3": "NoCall_1", "-2": "OTV", "-1": "NoCall", "0": "AA", "1": "AB", "2": "BB"}
_CODES_OF_FEWER_COPIES = {"3": "ZeroCN", "4": "A", "5": "B"}  # as SNPolisher reads a file that declares none
_ALLELE_CODES = "ABCDEFGHIJKL"
_LUMPED = str.maketrans("GHIJKL", "FFFFFF")  # These would pass for bases. A dosage counts them all alike.
_OPENS_EXPORT = ("##batch-folder=", "##annotation-file=", "##snp-count=", "##samples-per-snp=")
_STATED_COUNT = re.compile(r"##snp-count=(\d+)")
_ANNOTATION = re.compile(
    r"affysnpid|chrid|start|stop|strand\w*|dbsnp\w+|extendedrsid|inhapmap|probecount|cytoband|chrxpar|\w*allele\w*"
    r"|custid|cr|(hom)?fld|hetso|homro|nclus|n(aa|ab|bb|nc)|hemizygous|best(probeset|andrecommended)|homhet|hwpvalue"
)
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
    if any(line.startswith(("#%", "#Calls", *_OPENS_EXPORT)) for line in table.preamble):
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
        ids = {k: table.header[k] for k in _columns_of_samples(table, roles)}
    require_distinct(list(ids.values()), table.path)
    declared = {match[2]: match[1] for match in map(_DECLARED_CODE.match, table.preamble) if match}
    first_cells = table.first_cells(ids)
    if any(re.fullmatch(r"\d+\.\d*[1-9]\d*", cell) for cell in first_cells):
        raise InputError(f"{table.path.name} holds Axiom's confidences or intensities. Give the file of calls.")

    aliases = _CALL_CODES | _CODES_OF_FEWER_COPIES | declared
    has_codes = not are_letters(first_cells, options.missing) or not {"AB", "BB"}.isdisjoint(first_cells)
    if has_codes:
        codes = {first + second for first, second in product(_ALLELE_CODES, ["", *_ALLELE_CODES])}
        aliases |= {code: code for code in codes}
        aliases = {cell: code.translate(_LUMPED) if code in codes else code for cell, code in aliases.items()}
    letters = Letters(options.missing, has_gaps=True, aliases=aliases)
    cells = read_cells(table, roles, list(ids), {"iid": list(ids.values())}, letters)
    count = len(cells.rows["name"])
    _warn_of_fewer_than_stated(table, count)
    pairs = zip(cells.rows.get("a", [""] * count), cells.rows.get("b", [""] * count), strict=True)
    bases = [listed_alleles(f"{a}/{b}") for a, b in pairs]
    if has_codes or coded_alleles(letters) == CHIP:
        return letter_dataset(cells, letters, [CHIP] * count, options.ploidy, names=bases)
    return letter_dataset(cells, letters, bases, options.ploidy)


def _columns_of_samples(table: CallTable, roles: dict[str, int]) -> list[int]:
    """Return the columns of samples that are not named after files. In an export, they end where annotations start."""
    if not any(line.startswith(_OPENS_EXPORT) for line in table.preamble):
        return columns_of_calls(table, roles.values())

    def holds_calls(k: int) -> bool:
        cells = list(filter(None, table.first_cells([k])))
        return not _ANNOTATION.fullmatch(bare_name(table.header[k])) and (not cells or any(map(is_call, cells)))

    others = range(1, len(table.header)) if roles["name"] == 0 else range(len(table.header) - 1)[::-1]
    columns = sorted(takewhile(holds_calls, others))
    if not columns:
        raise InputError(f"{table.path.name} has no columns of calls after {table.header[roles['name']]!r}.")
    if annotations := [table.header[k] for k in others[len(columns) :]]:
        log.info("%s: the columns %s describe the markers, and are no samples.", table.path.name, quoted(annotations))
    return columns


def _warn_of_fewer_than_stated(table: CallTable, count: int) -> None:
    """Compare the rows with the header of an export. People often take rows out, and leave that as it was."""
    for match in filter(None, map(_STATED_COUNT.match, table.preamble)):
        if count < int(match[1]):
            log.warning(
                "%s has %d probe sets, and its header says %s. Unless some were taken out, it is cut short.",
                table.path.name,
                count,
                match[1],
            )


FORMAT = TableFormat(recognises=is_axiom, read=read_axiom)
