"""Long tables, with a row for each call: its marker, its sample, and the call or its two alleles."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from scalegk.errors import InputError, quoted, repeated
from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.genotypes.cell_blocks import CellBlock, labels_of
from scalegk.formats.genotypes.cells import Cells, Labels
from scalegk.formats.genotypes.dosage import dosage_dataset
from scalegk.formats.genotypes.genotype_format import ReadOptions, TableFormat
from scalegk.formats.genotypes.letter_calls import coded_alleles, letter_dataset
from scalegk.formats.genotypes.scattered_calls import MOST_SAMPLES, ScatteredCalls
from scalegk.formats.genotypes.spellings import Letters, Numbers, Spelling, are_letters
from scalegk.formats.genotypes.statistics import bare_name, columns_named
from scalegk.formats.tables.text import number
from scalegk.typedefs import Array

log = logging.getLogger(__name__)

# Where a table has several of these, the first that it has is taken. All are bare names.
_MARKERS = ("snpname", "snpid", "markername", "markerid", "marker", "probesetid", "assay(name|id)?", "locus", "snp")
_SAMPLES = ("sampleid", "subjectid", "samplename", "sample", "i?id", "(animal|individual|line|accession)(id)?")
_STRANDS = ("top", "plus", "forward", "design", "ab", "")
_CALLS = ("call", "genotype", "gtype", "gt", "dosage")
_MAP = {"contig": "chr(om(osome)?)?", "position": "pos(ition)?"}
_FEW_COLUMNS = 8
_MOST_COLUMNS = 100
_CONTROL = re.compile(r"((ntc|empty|blank|water|h2o)[\W_]*\d*)?", re.IGNORECASE)


@dataclass(frozen=True)
class LongColumns:
    """Where a long table has what.

    Attributes
    ----------
    marker, sample
        The columns of names and of ids.
    calls
        The column of calls, or the two of alleles.
    strand
        What Illumina's names for those columns end in, in lower case, or "".
    """

    marker: int
    sample: int
    calls: list[int]
    strand: str


def long_columns(table: CallTable) -> LongColumns | None:
    """Return the columns of a long table, or None if it is none. One that is empty at the top does not count."""
    if len(table.header) > _MOST_COLUMNS:
        return None
    names = list(map(bare_name, table.header))

    def first(patterns: Iterable[str]) -> int | None:
        places = (k for pattern in patterns for k, name in enumerate(names) if re.fullmatch(pattern, name))
        return next((k for k in places if any(table.first_cells([k]))), None)

    marker = first(_MARKERS)
    sample = first(_SAMPLES)
    if marker is None or sample is None:
        return None
    for strand in _STRANDS:
        wanted = [f"allele1{strand}", f"allele2{strand}"]
        if all(name in names for name in wanted) and (strand or first(_CALLS) is None):
            return LongColumns(marker, sample, list(map(names.index, wanted)), strand)
        if strand and f"alleles{strand}" in names:  # as for polyploids
            return LongColumns(marker, sample, [names.index(f"alleles{strand}")], strand)
    calls = next((names.index(name) for name in _CALLS if name in names), None)
    return None if calls is None else LongColumns(marker, sample, [calls], "")


class Numbering(dict[bytes, int]):
    """The number of each marker or sample, by its cell, in the order in which they first come.

    With `has_controls`, wells without DNA get −1.

    Attributes
    ----------
    numbers
        The same by name. Cells that differ only in surrounding spaces have one name.
    controls
        The names that got −1.
    """

    def __init__(self, has_controls: bool = False) -> None:
        self.numbers: dict[str, int] = {}
        self.controls: list[str] = []
        self._has_controls = has_controls

    def __missing__(self, cell: bytes) -> int:
        (name,) = labels_of([cell])
        if self._has_controls and _CONTROL.fullmatch(name):
            self.controls.append(name)
            self[cell] = -1
        else:
            self[cell] = self.numbers.setdefault(name, len(self.numbers))
        return self[cell]

    def of_column(self, table: CallTable, block: CellBlock, column: int) -> Array:
        """Return the number of each row. Either markers or samples come in runs, which are looked up once."""
        cells, firsts = block.runs(column)
        numbers = np.fromiter(map(self.__getitem__, cells), np.int32, len(cells))
        if "" in self.numbers:
            line = block.lines[firsts[numbers == self.numbers[""]][0]]
            raise InputError(f"{table.place(line, column)}, is empty. Fill it in, or delete the row.")
        return np.repeat(numbers, np.diff(firsts, append=len(block.lines)))

    def log_controls(self, table: CallTable) -> None:
        """Say which wells were left out."""
        if self.controls:
            log.info("%s: the wells called %s hold no sample.", table.path.name, quoted(self.controls))


def read_long(
    table: CallTable, columns: LongColumns, spelling: Spelling, has_controls: bool = False
) -> tuple[Cells, ScatteredCalls]:
    """Stream a long table into cells with a row for each marker. The second result has the counts of its rows."""
    markers = Numbering()
    samples = Numbering(has_controls)
    roles = columns_named(table.header, _MAP)
    labels: Labels = {role: [] for role in roles}
    calls = ScatteredCalls(table.path, spelling)
    with table.reading() as blocks:
        for block in blocks:
            sample_numbers = samples.of_column(table, block, columns.sample)
            if sample_numbers.min() < 0:
                block = block.of_chosen_rows(sample_numbers >= 0)
                sample_numbers = sample_numbers[sample_numbers >= 0]
            if len(samples.numbers) > MOST_SAMPLES:
                raise InputError(f"{table.path.name} has over {MOST_SAMPLES:,} samples. Split it, and merge the parts.")
            if not len(block.lines):
                continue
            known = len(markers.numbers)
            marker_numbers = markers.of_column(table, block, columns.marker)
            if len(markers.numbers) > known:
                numbers, firsts = np.unique(marker_numbers, return_index=True)
                for role, k in roles.items():
                    labels[role] += block.of_chosen_rows(firsts[numbers >= known]).texts(k)
            calls.add(marker_numbers, sample_numbers, _values(table, block, columns.calls, spelling))
    samples.log_controls(table)
    if not calls.count:
        raise InputError(f"{table.path} has a header but no calls of samples.")
    ids = list(samples.numbers)
    _refuse_emptiness(table, calls.count, len(markers.numbers), len(ids))
    values = calls.matrix(len(markers.numbers), ids)
    used = [table.header[k] for k in (columns.sample, columns.marker, *columns.calls)]
    log.info("%s has a row for each call, read from the columns %s.", table.path.name, quoted(used))
    return Cells(table.path, values, {"name": list(markers.numbers)} | labels, {"iid": ids}), calls


def _values(table: CallTable, block: CellBlock, columns: list[int], spelling: Spelling) -> Array:
    def place(row: int, column: int) -> str:
        return table.place(block.lines[row], columns[column])

    return spelling.values(block.of_columns(columns), place, pairs=len(columns) == 2)[:, 0]


def _refuse_emptiness(table: CallTable, rows: int, markers: int, samples: int) -> None:
    """Refuse names that hardly repeat, of which the matrix would be vast and empty."""
    if markers * samples > max(1000 * rows, 10**7):
        raise InputError(
            f"{table.path.name} has {markers:,} markers and {samples:,} samples in only {rows:,} rows. Check that its "
            "header names the right columns."
        )


def warn_of_absent(table: CallTable, calls: ScatteredCalls) -> None:
    """Count the calls that had no row."""
    if calls.absent:
        log.warning(
            "%s has no row for %d pairs of a sample and a marker, which count as missing. If all were typed, the file "
            "is cut short.",
            table.path.name,
            calls.absent,
        )


def is_long_table(table: CallTable, options: ReadOptions) -> bool:
    """Say whether the table is long. A wide one may have such columns before its samples, and no name in them twice."""
    columns = long_columns(table)
    if columns is None:
        return False
    has_repeats = any(repeated(table.first_cells([k])) for k in (columns.marker, columns.sample))
    return has_repeats or len(table.header) <= _FEW_COLUMNS


def read_long_table(table: CallTable, options: ReadOptions) -> xr.Dataset:
    """Stream a long table of calls in letters, or of dosages."""
    columns = long_columns(table)
    assert columns is not None
    first_cells = table.first_cells(columns.calls)
    in_letters = (
        len(columns.calls) == 2 or are_letters(first_cells, options.missing) or not any(map(number, first_cells))
    )
    spelling = Letters(options.missing) if in_letters else Numbers(options.missing)
    cells, calls = read_long(table, columns, spelling)
    warn_of_absent(table, calls)
    if not isinstance(spelling, Letters):
        return dosage_dataset(cells, options.coding, options.ploidy or 2)
    return letter_dataset(cells, spelling, [coded_alleles(spelling)] * len(cells.rows["name"]), options.ploidy)


FORMAT = TableFormat(recognises=is_long_table, read=read_long_table)
