"""DArT's SNP reports, whole or trimmed. Their codes look like allele counts, and are not.

With one row for a marker, 0 is the reference homozygote, 1 the other homozygote, and 2 the heterozygote. With two rows,
each says whether its allele is present. A "-" is a missing call. DArTag's allele dose report alone has counts, and
they are of the reference allele.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from scalegk.errors import InputError
from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.genotypes.cells import Cells
from scalegk.formats.genotypes.chunkwise import Span
from scalegk.formats.tables.table import Row
from scalegk.formats.tables.text import MISSING, number, tidy_all
from scalegk.typedefs import Array

CODING = "dart"

# Only DArT has the columns of the first pattern. Other programs have those of the second too.
_METRIC_COLUMN = re.compile(
    r"(allele|trimmed)sequence\w*|oneratio(ref|snp)?|freq(hets|homref|homsnp)|pic(ref|snp)|avgpic|avgcount(ref|snp)"
    r"|ratioavgcount\w*|repavg|aln(cnt|evalue)_.*|qpmr"
)
_SHARED_COLUMN = re.compile(r"snp|snpposition|callrate|pic|reproducibility|\w*readdepth|chrom(pos\w*)?_.*|strand_.*")
_DOSE_COLUMNS = {"markerid", "avgcountref", "avgcountsnp", "chrom", "chrompos"}
_ROLES = {
    "name": "alleleid|marker(name|id)",
    "clone": "cloneid",
    "change": "snp|variant",
    "heterozygosity": "freqhets",
    "contig": r"chr(om(osome)?)?(_.*)?",
    "position": r"pos(ition)?|chrompos((snp)?_.*)?",
}
_FEWEST_SAMPLES = 20  # whose frequencies say anything
_CODES = {(value, mark) for value in (0, 1, 2) for mark in ("", ".", ",")}  # as `number` gives them
_ALLELE_ID = re.compile(r"\d+[|.]F[|.]0[-.].*")  # R puts dots for the other signs in the name of a column
_CLONE_ID = re.compile(r"\d{6}")  # its start
_REFERENCE_ID = re.compile(r"\d+\|F\|0-(-.*)?")
_CHANGE = re.compile(r":([ACGT])>([ACGT])$")


def below_stars(table: CallTable) -> CallTable:
    """Return the table under the rows that give each sample's order, plate and well, and have stars for the rest.

    In a dose report, the header has DArT's own numbers of the samples, and the row above it has their names.
    """
    rows = [table.header, *(cells for _, cells in table.top)]
    starred = list(takewhile(lambda cells: "*" in (cells[0].strip(), cells[-1].strip()), rows))
    if len(starred) in (0, len(rows)):
        return table
    header = tidy_all(rows[len(starred)])
    if is_dose_report(header):
        header = [name if above == "*" else above for name, above in zip(header, tidy_all(starred[-1]), strict=True)]
    return replace(table, header=header, top=table.top[len(starred) :])


def is_dose_report(header: Sequence[str]) -> bool:
    """Say whether the header is that of DArTag's allele dose report."""
    names = set(map(str.casefold, header))
    return names >= _DOSE_COLUMNS and names.isdisjoint(("freqhets", "snp", "variant"))


def label_columns(header: Sequence[str], top: Sequence[Row]) -> dict[str, int]:
    """Return the columns that describe the markers, by their roles; or nothing, if the header is not DArT's.

    Reports differ in their columns. An unknown one among the known describes the markers too, unless its `top` rows
    hold calls.
    """
    names = [re.sub(r"[ .]", "", name.casefold()) for name in header]
    if not any(_holds_its_ids(names, top, k) for k in (0, -1)) and not any(map(_METRIC_COLUMN.fullmatch, names)):
        return {}
    roles: dict[str, int] = {}
    for k, name in enumerate(names):
        role = next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, name)), None)
        if role is not None and role not in roles:
            roles[role] = k
        elif _METRIC_COLUMN.fullmatch(name):
            roles[f"metric {k}"] = k
        elif role is not None or _SHARED_COLUMN.fullmatch(name):
            roles[f"other {k}"] = k
    unknown_columns = set(range(max(roles.values()))) - set(roles.values())
    for k in unknown_columns:
        calls = sum(_is_call(cells[k].strip()) for _, cells in top)
        if 2 * calls < len(top):
            roles[f"other {k}"] = k
    return {"name": roles.get("clone", 0)} | roles


def _holds_its_ids(names: Sequence[str], top: Sequence[Row], column: int) -> bool:
    """Say whether a column names DArT's markers. To a breeder of trees or potatoes, a CloneID is a sample's."""
    if names[column] != _ROLES["clone"]:
        return names[column] == "alleleid"
    return any(map(_SHARED_COLUMN.fullmatch, names)) or all(_CLONE_ID.match(cells[column].strip()) for _, cells in top)


def _is_call(cell: str) -> bool:
    return cell in MISSING or cell == "-" or number(cell) in _CODES


def are_allele_ids(names: Sequence[str]) -> bool:
    """Say whether the names are DArT's, such as ``4100137|F|0-14:A>G-14:A>G``."""
    return all(_ALLELE_ID.fullmatch(name.removeprefix("X")) for name in names[:100])


def decided(cells: Cells, coding: str | None) -> tuple[Cells, str | None, bool]:
    """Return the cells with one row for a marker and with its alleles, and their coding as far as it is known.

    Last comes whether that is a guess, because the samples are too few to show whether they have been recoded.
    """
    is_guess = False
    if cells.rows_are_markers and has_two_rows(cells.rows, cells.path):
        codes = from_two_rows(cells.values, cells.path)
        is_second_row = np.arange(len(cells.rows["name"])) % 2 == 1
        cells = replace(cells.of_rows(is_second_row), values=codes)
    else:
        probe, _, _ = cells.probed()
        has_markers_in_rows = cells.rows_are_markers or are_allele_ids(cells.rows["iid"])
        codes = probe.values if has_markers_in_rows else probe.values.T
        if not has_its_codes(codes, probe.markers, coding, cells.path):
            return cells, coding, False
        if coding is None and codes.shape[1] < _FEWEST_SAMPLES:
            is_guess = heterozygote_by_report(codes, probe.markers) is None
    if not cells.rows_are_markers:
        return cells, CODING, is_guess
    reference, alternative = zip(*alleles(cells.rows), strict=True)
    markers = {"reference": list(reference), "alternative": list(alternative)} | cells.rows
    return replace(cells, rows=markers), CODING, is_guess


def has_two_rows(labels: dict[str, list[str]], path: Path) -> bool:
    """Say whether each marker has a row for its reference allele, and then one for the other."""
    changes = labels.get("change", ["?"] * len(labels["name"]))
    clones = [name.partition("|")[0] for name in labels["name"]]
    is_reference = [
        bool(_REFERENCE_ID.fullmatch(name)) or not change for name, change in zip(labels["name"], changes, strict=True)
    ]
    is_paired = clones[::2] == clones[1::2]
    if all(is_reference[::2]) and not any(is_reference[1::2]) and is_paired:
        return True
    if any(map(_REFERENCE_ID.fullmatch, labels["name"])):
        raise InputError(
            f"{path.name} is a DArT report with two rows for a marker, but they are not in pairs. Each reference "
            "allele's row must be followed by its SNP's, as DArT delivered them."
        )
    return is_paired and "change" not in labels and labels["name"][::2] == labels["name"][1::2]


def from_two_rows(presence: Any, path: Path) -> Any:
    """Return the codes of a report with one row for a marker. A call in which neither allele is seen is missing."""
    span = Span.of(presence)
    if span.low < 0 or span.high > 1 or span.has_fractions:
        raise InputError(
            f"{path.name} is a DArT report with two rows for a marker, but has values other than 0 and 1, as one of "
            "read counts does. Give the report of calls."
        )
    reference = presence[::2]
    other = presence[1::2]
    return np.where(reference + other > 0, other * (1 + reference), np.nan)


def dosages(codes: Any) -> Any:
    """Turn DArT's codes into counts of the allele that is not the reference."""
    return np.where(codes > 0, 3 - codes, codes)


def alleles(labels: dict[str, list[str]]) -> list[tuple[str, ...]]:
    """Return each marker's two alleles, from a change such as ``14:A>G``, or empty texts."""
    changes = (_CHANGE.search(text) for text in labels.get("change", labels["name"]))
    return [change.groups() if change else ("", "") for change in changes]


def heterozygote_by_report(codes: Array, labels: dict[str, list[str]]) -> int | None:
    """Return the value whose share at each marker is the report's FreqHets, if that is plain."""
    parsed_cells = map(number, labels.get("heterozygosity", ()))
    reported = np.array([parsed[0] if parsed else np.nan for parsed in parsed_cells])
    if not reported.size:
        return None
    gap_of_ones = np.nansum(np.abs(_shares(codes, 1) - reported))
    gap_of_twos = np.nansum(np.abs(_shares(codes, 2) - reported))
    # The report's figures may be of other samples than are left. Hybrids from among inbred lines fit neither value.
    if gap_of_ones < gap_of_twos / 2 and gap_of_ones <= 2 * np.nansum(reported):
        return 1
    if gap_of_twos < gap_of_ones / 2:
        return 2
    return None


def heterozygote_by_frequency(codes: Array) -> int | None:
    """Return 1 or 2 if the other is, at many markers, far commoner than a heterozygote can be in a population."""
    if codes.shape[1] < _FEWEST_SAMPLES:
        return None
    mostly_ones = np.mean(_shares(codes, 1) > 0.8)
    mostly_twos = np.mean(_shares(codes, 2) > 0.8)
    smaller, larger = sorted([mostly_ones, mostly_twos])
    if larger < 0.05 or smaller > larger / 10:
        return None
    return 2 if mostly_ones > mostly_twos else 1


def has_its_codes(codes: Array, labels: dict[str, list[str]], coding: str | None, path: Path) -> bool:
    """Say whether a table with DArT's names still has DArT's codes, or has been turned into allele counts."""
    if not np.all(np.isin(codes, (0, 1, 2)) | np.isnan(codes)):
        return coding == CODING
    if not np.any(codes == 2):  # Lines without heterozygotes, or the presence of a tag, are read alike in either way.
        return coding in (None, CODING, "01") or _has_metrics(labels)
    reported = heterozygote_by_report(codes, labels)
    if coding is not None and reported is not None and (reported == 2) != (coding == CODING):
        raise InputError(
            f"In the DArT report {path.name}, FreqHets shows that {reported} is the heterozygote, which the coding "
            f"{coding} would misread. Give --coding {CODING if reported == 2 else '012'}."
        )
    if coding is not None:
        return coding == CODING
    heterozygote = reported or heterozygote_by_frequency(codes)
    if heterozygote is None and not _has_metrics(labels):
        raise InputError(
            f"{path.name} has DArT's names. DArT writes 2 for the heterozygote and 1 for a homozygote, and the table "
            f"does not show whether it has been recoded. Give --coding {CODING}, or --coding 012 for allele counts."
        )
    return heterozygote != 1


def _has_metrics(labels: dict[str, list[str]]) -> bool:
    return any(role.startswith(("metric", "heterozygosity")) for role in labels)


def _shares(codes: Array, code: int) -> Array:
    """Return the share of each marker's calls that have this code."""
    return np.sum(codes == code, axis=1) / np.maximum(np.sum(~np.isnan(codes), axis=1), 1)
