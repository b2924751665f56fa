"""GenomeStudio's final reports, in the standard form or as a matrix, and its Full Data Table.

Of several sets of alleles, Top is taken first, since it is the same on every chip. Then come Plus, Forward, Design and
AB. GenomeStudio has applied its threshold for the GC score already, so scores are not read.
"""

import logging
import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import xarray as xr

from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.genotypes.call_table import CallTable, open_call_table
from scalegk.formats.genotypes.cells import Cells, Labels, columns_of_calls, read_cells, require_distinct
from scalegk.formats.genotypes.genotype_format import ReadOptions, TableFormat
from scalegk.formats.genotypes.letter_calls import CHIP, coded_alleles, complement, letter_dataset, listed_alleles
from scalegk.formats.genotypes.long_table import long_columns, read_long, warn_of_absent
from scalegk.formats.genotypes.spellings import Letters
from scalegk.formats.genotypes.statistics import bare_name, columns_named

log = logging.getLogger(__name__)

_STATED = re.compile(r"\W*(num snps|num samples|file)\W+(\d+)(?: of (\d+))?", re.IGNORECASE)
_SUBCOLUMNS = {".top alleles": "top", ".gtype": "ab"}  # of the Full Data Table
_MAP_NAME = re.compile(r".*snp_?map\.(txt|csv)(\.gz)?", re.IGNORECASE)
_MAP_ROLES = {
    "name": "(snp)?name",
    "contig": "chr(omosome)?",
    "position": "position",
    "alleles": "snp",
    "strand": "ilmnstrand",
}


def is_genomestudio(table: CallTable, options: ReadOptions) -> bool:
    """Say whether the table comes under [Data], or has columns that only GenomeStudio writes."""
    if table.preamble and "[data]" in table.preamble[-1].casefold():
        return True
    columns = long_columns(table)
    return bool(columns.strand) if columns else any(name.casefold().endswith((*_SUBCOLUMNS,)) for name in table.header)


def read_report(table: CallTable, options: ReadOptions) -> xr.Dataset:
    """Stream a report, and place its markers by the SNP map beside it."""
    letters = Letters(options.missing)
    columns = long_columns(table)
    if columns is None:
        cells, strand = _read_wide(table, letters)
        _require_stated_size(table, cells, cells.values.size, 0)
    else:
        strand = columns.strand
        cells, calls = read_long(table, columns, letters)
        _require_stated_size(table, cells, calls.count, calls.absent)
        warn_of_absent(table, calls)

    mapped = _mapped(cells.rows["name"], table.path)
    cells = replace(cells, rows=mapped | cells.rows)
    listed = CHIP if strand == "ab" else coded_alleles(letters)
    ds = letter_dataset(cells, letters, [listed] * len(cells.rows["name"]), options.ploidy)
    if strand == "top" and {"alleles", "strand"} <= mapped.keys():
        _name_uncalled_alleles(ds, mapped)
    return ds


def _read_wide(table: CallTable, letters: Letters) -> tuple[Cells, str]:
    """Read a matrix or a Full Data Table, and return its strand too if its header says that."""
    roles = columns_named(table.header, {role: _MAP_ROLES[role] for role in ("name", "contig", "position")})
    for ending, strand in _SUBCOLUMNS.items():
        ids = {k: name[: -len(ending)] for k, name in enumerate(table.header) if name.casefold().endswith(ending)}
        if ids and "name" in roles:
            require_distinct(list(ids.values()), table.path)
            return read_cells(table, roles, list(ids), {"iid": list(ids.values())}, letters), strand
    if any(re.fullmatch(r"sample(id|name)|allele[12].*|gcscore", bare_name(name)) for name in table.header):
        raise InputError(
            f"{table.path.name} has the columns {quoted(table.header, 12)}. Export the final report again with "
            "SNP Name, Sample ID, and both alleles, as Allele1 - Top and Allele2 - Top."
        )
    columns = columns_of_calls(table, [0])
    samples = [table.header[k] for k in columns]
    require_distinct(samples, table.path)
    return read_cells(table, {"name": 0}, columns, {"iid": samples}, letters), ""


def _require_stated_size(table: CallTable, cells: Cells, calls: int, absent: int) -> None:
    """Refuse a report with fewer calls than its header promises. One of several files need only be rectangular."""
    stated = {match[1].casefold(): match for match in map(_STATED.match, table.preamble) if match}
    if not {"num snps", "num samples"} <= stated.keys():
        return
    markers = int(stated["num snps"][2])
    samples = int(stated["num samples"][2])
    is_part = "file" in stated and int(stated["file"][3] or 1) > 1
    if calls >= markers * samples or (is_part and not absent and len(cells.rows["name"]) >= markers):
        return
    raise InputError(
        f"{table.path.name} is cut short: it has {calls:,} calls, and its header promises {markers:,} SNPs for each of "
        f"{samples:,} samples. If some were taken out on purpose, delete the line Num SNPs."
    )


def _mapped(names: list[str], report: Path) -> Labels:
    """Return what the SNP map beside the report says of these markers. Of several, the most alike in name is used."""
    paths = [path for path in sorted(report.parent.iterdir()) if _MAP_NAME.fullmatch(path.name) and path != report]
    if not paths:
        return {}
    likeness = [sum(takewhile(bool, map(str.__eq__, path.name, report.name))) for path in paths]
    if likeness.count(max(likeness)) > 1:
        log.warning(
            "None of the maps %s is used: name one as the report is named.", quoted(path.name for path in paths)
        )
        return {}
    path = paths[likeness.index(max(likeness))]
    with open_call_table(path) as table:
        roles = columns_named(table.header, _MAP_ROLES)
        if not {"name", "contig", "position"} <= roles.keys():
            log.warning("%s is not used as a map: it needs the columns Name, Chromosome and Position.", path.name)
            return {}
        columns: Labels = {role: [] for role in roles}
        for block in table.blocks():
            for role, k in roles.items():
                columns[role] += block.texts(k)

    row_of = {name: row for row, name in enumerate(columns.pop("name"))}
    rows = [row_of.get(name, -1) for name in names]
    lacking = rows.count(-1)
    level = logging.WARNING if lacking else logging.INFO
    log.log(level, "%s places %d of the %d markers of %s.", path.name, len(rows) - lacking, len(rows), report.name)
    for role, column in columns.items():
        column.append(layout.UNKNOWN_CONTIG if role == "contig" else "")
    return {role: [column[row] for row in rows] for role, column in columns.items()}


def _name_uncalled_alleles(ds: xr.Dataset, mapped: Labels) -> None:
    """Give markers that do not vary their other Top allele. The map has the alleles on the strand of the design."""
    alleles = ds["variant_allele"].values
    for k in (alleles[:, 1] == "").nonzero()[0]:
        designed = listed_alleles(mapped["alleles"][k])
        top = complement(designed) if mapped["strand"][k].upper() == "BOT" else designed
        if len(top) == 2 and alleles[k, 0] in ("", *top):
            alleles[k, :2] = top[::-1] if alleles[k, 0] == top[1] else top


FORMAT = TableFormat(recognises=is_genomestudio, read=read_report)
