"""From the spellings of calls in letters to each marker's alleles, and to indexes into those.

A marker's alleles are those that the file lists, and then any others that are called, in the order of the alphabet.
Only where more than two are called, and none is listed, does the commonest come first. An allele that is neither listed
nor called has no name, and matching by name takes it for whichever allele the other file has left over.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.genotypes import chunkwise
from scalegk.formats.genotypes.call_datasets import dataset_of
from scalegk.formats.genotypes.cells import Cells
from scalegk.formats.genotypes.spellings import Letters
from scalegk.typedefs import Array, Flags

log = logging.getLogger(__name__)

Alleles = tuple[str, ...]
"""The alleles of a marker, or those of a call. A call has none if it is missing, and one if that stands for all."""

CHIP: Alleles = ("A", "B")
"""The alleles of a chip, or of the two parents of a cross."""

_INDEXES: Alleles = ("0", "1")  # as in a VCF
_IUPAC = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"}
_HETEROZYGOTE = "H"
_DOMINANT = ("C", "D")  # In a cross, these are "not A" and "not B".
_BASES = re.compile(r"[ACGT]+|[ID+-]|INS|DEL")
_ANY_ALLELE = re.compile(rf"{_BASES.pattern}|B|\d+")
_LISTED_ALLELE = re.compile(rf"{_BASES.pattern}|B")
_STRAY_SIGN = re.compile(r"[A-T]{2,}[.?+-]|[.?+-][A-T]{2,}")
_COMPLEMENT = str.maketrans("ACGT", "TGCA")
_MOST_ALLELES = 127


@lru_cache(2**12)
def listed_alleles(cell: str) -> Alleles:
    """Return the alleles in a cell such as ``A/G`` or ``[A/G]``."""
    parts = dict.fromkeys(part.strip() for part in re.split("[/,|:>]", cell.strip().strip("[]").upper()))
    return tuple(part for part in parts if _LISTED_ALLELE.fullmatch(part))


def complement(alleles: Alleles) -> Alleles:
    """Return single bases as the other strand has them."""
    return tuple(allele.translate(_COMPLEMENT) if len(allele) == 1 else allele for allele in alleles)


def coded_alleles(letters: Letters) -> Alleles:
    """Return the alleles of every marker, if the table as a whole shows that they are A and B, or 0 and 1."""
    spellings = [spelling for spelling in letters.spellings if spelling != "NC"]
    used = set("".join(spellings)) - set("/:NX?.-")
    if used - {"0"} <= set("ABCDEFH") and used & set("BH"):
        return CHIP
    are_apart = all("/" in spelling for spelling in spellings if spelling.strip("-.N"))
    has_zero_allele = "0/1" in spellings or "1/2" not in spellings
    return _INDEXES if {"0", "1"} <= used <= set("0123456789") and are_apart and has_zero_allele else ()


def letter_dataset(
    cells: Cells, letters: Letters, listed: Sequence[Alleles], ploidy: int | None, names: Sequence[Alleles] = ()
) -> xr.Dataset:
    """Return the Dataset of calls in letters.

    Parameters
    ----------
    cells, letters
        The numbers of the spellings, and what they stand for.
    listed
        Each marker's alleles, as far as the file lists them.
    ploidy
        The ploidy, if the user has given one. Otherwise the length of the calls shows it.
    names
        For each marker, what its `listed` alleles stand for, if they are codes and the file says so.
    """
    codes = cells.by_marker
    spellings = list(letters.spellings)
    is_cross = coded_alleles(letters) == CHIP and all(len(spelling.strip("-N")) <= 1 for spelling in spellings)
    if is_cross and (dominant := [spelling for spelling in _DOMINANT if spelling in spellings]):
        log.warning("In %s, %s leave two genotypes open, and count as missing.", cells.path.name, quoted(dominant))
        spellings = ["" if spelling in dominant else spelling for spelling in spellings]

    kinds: dict[tuple[Alleles, int], int] = {}
    keys = zip(listed, _spellings_at_markers(codes, len(spellings)), strict=True)
    kind_of_marker = np.array([kinds.setdefault(key, len(kinds)) for key in keys], np.int32)
    markers = [_Marker.of(alleles, {k: spellings[k] for k in _set_bits(bits)}) for alleles, bits in kinds]

    lengths: Counter[int] = Counter()
    for marker, count in zip(markers, np.bincount(kind_of_marker).tolist(), strict=True):
        lengths.update({len(call): count for call in marker.calls.values() if call and len(call) > 1})
    ploidy = lengths.most_common(1)[0][0] if lengths else ploidy or 2
    _refuse_faults(cells, letters, markers, kind_of_marker, ploidy)
    _put_commonest_first(codes, markers, kind_of_marker)

    calls = chunkwise.allele_indexes(codes, kind_of_marker, _Indexer(markers, ploidy), ploidy)
    alleles = layout.padded_alleles([marker.alleles for marker in markers])[kind_of_marker]
    if _INDEXES in {marker.alleles[:2] for marker in markers}:
        alleles[:] = ""
    for k, named in enumerate(names):
        if len(named) == 2:
            alleles[k, :2] = named
    log.info("%s: the calls name their alleles, and have ploidy %d.", cells.path.name, ploidy)
    return dataset_of(cells, calls, alleles)


def _spellings_at_markers(codes: Any, spellings: int) -> list[int]:
    """Return for each marker a number with a bit for each spelling that it has."""
    bits = [0] * codes.shape[0]

    def note(markers: slice, _samples: slice, chunk: Array) -> None:
        occurs = np.zeros((len(chunk), spellings), bool)
        occurs[np.arange(len(chunk))[:, None], chunk] = True
        for k, row in enumerate(np.packbits(occurs, axis=1, bitorder="little"), markers.start):
            bits[k] |= int.from_bytes(row.tobytes(), "little")

    chunkwise.visit_chunks(codes, note)
    return bits


def _set_bits(bits: int) -> list[int]:
    places = []
    while bits:
        places.append(bits.bit_length() - 1)
        bits ^= 1 << places[-1]
    return places


@dataclass(frozen=True)
class _Marker:
    """What the spellings mean at all the markers that list the same alleles and have the same spellings.

    Attributes
    ----------
    listed, alleles
        The alleles that the file lists, and all of them.
    calls
        By the number of each spelling, its indexes into the `alleles`, or None if it is no call here.
    """

    listed: Alleles
    alleles: Alleles
    calls: dict[int, tuple[int, ...] | None]

    @classmethod
    def of(cls, listed: Alleles, spellings: dict[int, str]) -> "_Marker":
        if not listed and any("B" in spelling for spelling in spellings.values()):
            listed = CHIP
        calls = {k: _call(spelling, listed) for k, spelling in spellings.items() if spelling != _HETEROZYGOTE}
        called = {allele for call in calls.values() for allele in call or ()}
        alleles = listed
        if called and called.isdisjoint(listed) and called <= set(complement(listed)) and len(listed) > 1:
            alleles = complement(listed)
        alleles = (*alleles, *sorted(called - set(alleles)))[:_MOST_ALLELES]
        indexes = {
            k: None if call is None or not set(call) <= set(alleles) else tuple(sorted(map(alleles.index, call)))
            for k, call in calls.items()
        }
        for k in spellings.keys() - calls.keys():
            indexes[k] = (0, 1) if len(alleles) <= 2 else None
        return cls(listed, alleles, indexes)

    def starting_with(self, first: int) -> "_Marker":
        """Return the same calls, with the allele at this index before the others."""
        order = sorted(range(len(self.alleles)), key=lambda index: index != first)
        calls = {k: call and tuple(sorted(map(order.index, call))) for k, call in self.calls.items()}
        return _Marker(self.listed, tuple(self.alleles[index] for index in order), calls)


@lru_cache(2**12)
def _call(spelling: str, listed: Alleles) -> Alleles | None:
    """Return the alleles of a call at a marker that lists these. None says that it is no call."""
    for pair in product(listed, repeat=2):
        if spelling == "".join(pair) and spelling not in listed:
            return pair
    if spelling in listed:
        return (spelling,)
    gap = next((allele for allele in "-+" if allele in listed), None)
    if spelling == "0" and gap and len(listed) > 1:  # TASSEL writes 0 for the heterozygote of any indel.
        return gap, next(allele for allele in listed if allele != gap)

    are_apart = bool(re.search("[/:]", spelling))
    alleles = tuple(re.split("[/:]", spelling) if are_apart else _IUPAC.get(spelling, spelling))
    kasp_alleles = set("-+XY" if ":" in spelling else "")
    signs_of_missing = set("NX?.0+-") - set(listed) - kasp_alleles
    if signs_of_missing.intersection(alleles):
        return None if _STRAY_SIGN.fullmatch(spelling) else ()
    if listed == CHIP:
        pattern = re.compile("[A-F]")  # A chip may have more than two alleles.
    elif listed == _INDEXES:
        pattern = re.compile(r"\d+")
    elif listed or (spelling.isdigit() and len(spelling) != 2):
        pattern = _BASES
    else:
        pattern = _ANY_ALLELE
    return alleles if all(allele in kasp_alleles or pattern.fullmatch(allele) for allele in alleles) else None


def _put_commonest_first(codes: Any, markers: list[_Marker], kind_of_marker: Array) -> None:
    """Give new kinds to the markers that have more than two alleles, and list none.

    A dosage counts all alleles but the first. If that were a stray one, the marker would tell nobody else apart.
    """
    is_open = np.array([not marker.listed and len(marker.alleles) > 2 for marker in markers])[kind_of_marker]
    if not is_open.any():
        return
    counts: dict[int, Counter[int]] = defaultdict(Counter)

    def note(rows: slice, _samples: slice, chunk: Array) -> None:
        for row in np.flatnonzero(is_open[rows]).tolist():
            calls = markers[kind_of_marker[rows.start + row]].calls
            times = np.bincount(chunk[row], minlength=max(calls) + 1)
            for k, call in calls.items():
                for index in call or ():
                    counts[rows.start + row][index] += int(times[k])

    chunkwise.visit_chunks(codes, note)
    kinds: dict[tuple[int, int], int] = {}
    for row, of_alleles in counts.items():
        key = int(kind_of_marker[row]), max(sorted(of_alleles), key=of_alleles.__getitem__)
        kind_of_marker[row] = kinds.setdefault(key, len(markers) + len(kinds))
    markers += [markers[kind].starting_with(first) for kind, first in kinds]


def _refuse_faults(cells: Cells, letters: Letters, markers: list[_Marker], kind_of_marker: Array, ploidy: int) -> None:
    """Name the first cell that is no call at its marker, or that has another ploidy than most."""
    wrong = [
        kind * len(letters.spellings) + k
        for kind, marker in enumerate(markers)
        for k, call in marker.calls.items()
        if call is None or len(call) not in (0, 1, ploidy)
    ]
    if not wrong:
        return

    def flag(rows: slice, chunk: Array) -> Flags:
        return np.isin(kind_of_marker[rows, None].astype(np.int64) * len(letters.spellings) + chunk, wrong)

    variant, sample, code = chunkwise.first_flagged(cells.by_marker, flag)
    marker = markers[kind_of_marker[variant]]
    cell = letters.as_written[code]
    place = cells.place(*((variant, sample) if cells.rows_are_markers else (sample, variant)))
    if call := marker.calls[code]:
        raise InputError(f"{place}: {cell!r} has {len(call)} alleles, and most calls have {ploidy}. Correct it.")
    alleles = "/".join((marker.listed or marker.alleles)[:5])
    remedy = "For dosages, give --rows markers." if cell.isdigit() and marker.listed else "Correct it."
    raise InputError(
        f"{place}: {cell!r} is no call such as A, R or AG, at a marker with the alleles {alleles!r}. {remedy}"
    )


@dataclass(frozen=True, eq=False)
class _Indexer:
    """A task that turns the numbers of spellings into allele indexes."""

    markers: list[_Marker]
    ploidy: int

    def __call__(self, codes: Array, kinds: Array) -> Array:
        calls = np.empty((*codes.shape, self.ploidy), np.int8)
        for kind in np.unique(kinds).tolist():
            meanings = self.markers[kind].calls
            table = np.full((max(meanings) + 1, self.ploidy), -1, np.int8)
            for k, call in meanings.items():
                table[k] = call or -1
            rows = np.flatnonzero(kinds == kind)
            calls[rows] = table.take(codes[rows], axis=0)
        return calls
