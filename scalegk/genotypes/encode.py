"""Turn a block of stored genotypes into `Calls`.

Each function takes `counted`, (markers, alleles) bool, which says which allele indexes the dosage counts.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from scalegk.errors import InputError
from scalegk.genotypes.calls import Calls, join
from scalegk.genotypes.float_calls import FloatCalls
from scalegk.genotypes.lattice_calls import Lattice, LatticeCalls, lattice_loops
from scalegk.genotypes.notes import CallNotes
from scalegk.genotypes.packed_calls import PackedCalls, bitplane_loops, empty_planes
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array, Flags, Texts

_MISSING_DOSAGE = 3  # stands for a missing call among whole dosages
_CODE_OF_DOSAGE = np.array([2, 0, 3, 1], np.uint8)  # dosage 0, 1, 2, missing
_ROUNDING = 1e-6  # how far outside its range rounding may have put a dosage
_COUNTED_AT_ONCE = 2**18  # calls

# The allele indexes that name no allele.
_MISSING = -1
_FILL = -2
_NO_ALLELE = -3  # equals no index that a call can hold


class OutOfRangeError(InputError):
    """A value that is no call. Its arguments are the marker, the sample (both within the block) and why."""

    def named(self, variants: Texts, samples: Texts) -> InputError:
        """Return the error for the user, given the labels of the block."""
        marker, sample, reason = self.args
        return InputError(f"The call of sample {samples[sample]!r} at variant {variants[marker]!r} holds {reason}.")


def from_bed(data: Array, counted: Flags, offset: int, samples: int) -> Calls:
    """Pack the bytes of a .bed, (markers, bytes), whose first sample is `offset` calls into the first byte."""
    planes = empty_planes(samples, len(data))
    table_of_marker = 2 * counted[:, 1] + counted[:, 0]
    bitplane_loops().pack_bed(data, offset, samples, _bed_tables(), table_of_marker, planes)
    return PackedCalls(planes, samples, len(data))


def from_alleles(alleles: Array, counted: Flags) -> Calls:
    """Encode allele indexes, (markers, samples, ploidy), with −1 or NaN for missing and −2 for fill.

    A call with any missing allele is missing. A call with fewer alleles than the ploidy is scaled up to it,
    and haploid data count as diploid. Haploid calls among diploid ones are noted as hemizygous.
    """
    ploidy = alleles.shape[2]
    allele_count = counted.shape[1]
    alleles, least = checked_alleles(alleles, allele_count)
    if ploidy == 1:
        alleles = np.repeat(alleles, 2, axis=2)
    if ploidy > 2 or allele_count > np.iinfo(np.int8).max:
        calls = _count_any_alleles(alleles, counted)
    else:
        calls = _pack_diploid_alleles(alleles, counted)

    if least == _FILL and ploidy == 2:
        haploid = (alleles[..., 0] >= 0) & (alleles[..., 1] == _FILL)
        places = np.flatnonzero(haploid.any(axis=1))
        if len(places):
            flags = np.packbits(haploid[places], axis=1)
            return replace(calls, notes=CallNotes(hemizygous=[(places, flags)]))
    return calls


def checked_alleles(alleles: Array, allele_count: int) -> tuple[Array, int]:
    """Return allele indexes with −1 for any NaN, and the least of them. Refuse one that names no allele."""
    if alleles.dtype.kind == "f":
        alleles = np.nan_to_num(alleles, nan=_MISSING)
    least = alleles.min()
    if least < _FILL or alleles.max() >= allele_count:
        wrong = (alleles < _FILL) | (alleles >= allele_count)
        _refuse(wrong, alleles, f"which is no index into {allele_count} alleles")
    return alleles, int(least)


def from_dosage(dosage: Array, counted: Flags, ploidy: int, pack: bool = True) -> Calls:
    """Encode counts of the alleles after the first, (markers, samples), with NaN for missing.

    Unless it is to `pack` them, they stay floats whatever their values.
    """
    dosage = recounted(checked_dosages(dosage, ploidy), counted, ploidy)
    return _packed(dosage, ploidy) if pack else FloatCalls([dosage])


def checked_dosages(dosage: Array, ploidy: int) -> Array:
    """Return dosages as floats between 0 and the ploidy. Refuse any that is further out than rounding explains."""
    dosage = np.ascontiguousarray(dosage, np.float64 if dosage.dtype == np.float64 else np.float32)
    if np.fmin.reduce(dosage, axis=None) < 0 or np.fmax.reduce(dosage, axis=None) > ploidy:
        wrong = (dosage < -_ROUNDING) | (dosage > ploidy + _ROUNDING)
        if wrong.any():
            _refuse(wrong, dosage, f"which is no dosage between 0 and {ploidy} (a missing dosage is NaN)")
        dosage = dosage.clip(0, ploidy)
    return dosage


def recounted(dosage: Array, counted: Flags, ploidy: int) -> Array:
    """Turn counts of the alleles after the first into counts of those that are `counted`."""
    counts_first = counted[:, :1]
    counts_others = counted[:, 1:2]
    if np.any(counts_first | ~counts_others):
        dosage = dosage * counts_others + (ploidy - dosage) * counts_first
    return dosage


def _refuse(wrong: Array, values: Array, reason: str) -> None:
    """Raise an error about the first of the `values` that is flagged as `wrong`."""
    place = tuple(np.argwhere(wrong)[0])
    raise OutOfRangeError(int(place[0]), int(place[1]), f"{values[place]:g}, {reason}")


@cache
def _bed_tables() -> Array:
    """Return the codes of the calls in each byte, for the four ways to count A2 (index 0) and A1 (index 1)."""
    fields = (np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3  # A1/A1, missing, A1/A2, A2/A2
    tables = []
    for a1 in (0, 1):
        for a2 in (0, 1):
            dosage_of_field = np.array([2 * a1, _MISSING_DOSAGE, a1 + a2, 2 * a2])
            codes = _CODE_OF_DOSAGE[dosage_of_field[fields]]
            tables.append(codes.view(np.uint32)[:, 0])
    return np.stack(tables)


def _count_any_alleles(alleles: Array, counted: Flags) -> Calls:
    """Count alleles for any ploidy and any number of alleles, a few markers at a time, whose floats stay in cache."""
    markers, samples, ploidy = alleles.shape
    indexes = np.ascontiguousarray(alleles, np.min_scalar_type(-counted.shape[1])).reshape(markers, -1)
    blocks = []
    for span in Tiling.regular(markers, max(_COUNTED_AT_ONCE // samples, 1)).slices:
        dosage = np.empty((span.stop - span.start, samples), np.float32)
        lattice_loops().count_alleles(indexes[span], (0,) * ploidy, np.ascontiguousarray(counted[span]), dosage)
        blocks.append(_packed(dosage, ploidy))
    return join(blocks)


def _pack_diploid_alleles(alleles: Array, counted: Flags) -> PackedCalls:
    """Pack pairs of allele indexes that fit int8. At most two alleles of a marker may go uncounted."""
    first_uncounted = np.argmin(counted, axis=1)
    last_uncounted = counted.shape[1] - 1 - np.argmin(counted[:, ::-1], axis=1)
    uncounted = np.column_stack([first_uncounted, last_uncounted]).astype(np.int8)
    uncounted[counted.all(axis=1)] = _NO_ALLELE
    pairs = np.ascontiguousarray(alleles, np.int8).view("<i2")[..., 0]
    codes = np.empty(pairs.shape, np.uint8)
    bitplane_loops().encode_pairs(pairs, uncounted, codes)
    return _pack_codes(codes)


def _packed(dosage: Array, ploidy: int) -> Calls:
    """Return bit planes if all the dosages are diploid hard calls, levels if all lie on a lattice, or else floats."""
    if ploidy == 2 and not np.any(dosage[0] % 1 > 0):  # the first marker shows most fractional dosages
        without_nan = np.fmin(dosage, _MISSING_DOSAGE)
        whole = without_nan.astype(np.uint8)
        if np.array_equal(whole, without_nan):
            return _pack_codes(_CODE_OF_DOSAGE[whole])
    for lattice in Lattice.finest(ploidy, dosage.dtype.type):
        if on_lattice := LatticeCalls.of(dosage, lattice):
            return on_lattice
    return FloatCalls([dosage])


def _pack_codes(codes: Array) -> PackedCalls:
    """Pack two-bit codes, (markers, samples) uint8."""
    markers, samples = codes.shape
    planes = empty_planes(samples, markers)
    bitplane_loops().pack_codes(np.ascontiguousarray(codes), planes)
    return PackedCalls(planes, samples, markers)
