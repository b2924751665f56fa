"""A block of calls from one batch, and the rule by which two typings of the same samples become one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numcodecs
import numpy as np

from scalegk.formats import layout
from scalegk.formats.genotypes.call_chunks import CONFLICT
from scalegk.formats.genotypes.call_writer import FILL
from scalegk.genotypes import encode
from scalegk.genotypes.call_bits import HARD_CALL
from scalegk.typedefs import Array, Flags, Indexes

_MISSING = -1
_AGREEMENT = 0.5  # the furthest that two dosages are apart if they agree
_ROUNDING = 1e-6
_OPTIONAL_TYPES = {"dosages": np.float32, "phased": bool, "conflicts": bool}
_CODEC = numcodecs.Blosc("lz4", 1, numcodecs.Blosc.BITSHUFFLE)


class Comparison(NamedTuple):
    """Flags, (variants, samples), for calls that both typings have, that conflict, and that only the later has."""

    compared: Flags
    conflicts: Flags
    filled: Flags


@dataclass(frozen=True, eq=False)
class Typing:
    """The calls of some samples at some variants. All arrays end in those two axes.

    Attributes
    ----------
    genotypes
        Allele indexes, (ploidy, variants, samples). NumPy is slow along a short last axis.
    dosages
        The dosages, or None if the genotypes give them.
    phased, conflicts
        Flags for calls that are phased, and that are missing because typings disagreed. None flags no call.
    """

    genotypes: Array
    dosages: Array | None = None
    phased: Flags | None = None
    conflicts: Flags | None = None

    @classmethod
    def of(cls, arrays: Mapping[str, Array], ploidy: int, allele_count: int = 127) -> "Typing":
        """Take a block of each of a Dataset's arrays of calls, and refuse any value that is no call."""
        dosages = arrays.get("call_dosage")
        if dosages is not None:
            if "call_dosage_mask" in arrays:
                dosages = np.where(arrays["call_dosage_mask"], np.nan, dosages)
            dosages = encode.checked_dosages(dosages, ploidy)
        if "call_genotype" in arrays:
            alleles, _ = encode.checked_alleles(arrays["call_genotype"], allele_count)
            genotypes = np.full((ploidy, *alleles.shape[:2]), FILL, np.int8)
            genotypes[: alleles.shape[2]] = np.moveaxis(alleles, 2, 0)
        else:
            assert dosages is not None
            genotypes = _hard_calls(dosages, arrays.get(layout.HAPLOID), ploidy)
        typing = cls(
            genotypes, None, _unless_none(arrays.get("call_genotype_phased")), _unless_none(arrays.get(CONFLICT))
        )
        if dosages is None or np.array_equal(dosages, typing.all_dosages(), equal_nan=True):
            return typing
        return replace(typing, dosages=dosages)

    @classmethod
    def blank(cls, ploidy: int, shape: tuple[int, int], dosage_type: Any) -> "Typing":
        """Return missing calls that others can be `put` in. They have dosages unless their type is None."""
        dosages = None if dosage_type is None else np.full(shape, np.nan, dosage_type)
        return cls(np.full((ploidy, *shape), _MISSING, np.int8), dosages, np.zeros(shape, bool), np.zeros(shape, bool))

    def __getitem__(self, where: tuple[slice | Indexes, slice | Indexes]) -> "Typing":
        """Return some variants and samples. Two slices give a view."""

        def part(array: Array) -> Array:
            array = array[(..., *(index if isinstance(index, slice) else slice(None) for index in where))]
            for axis, index in zip((-2, -1), where, strict=True):
                array = array if isinstance(index, slice) else array.take(index, axis)
            return array

        return replace(self, **{name: part(array) for name, array in self._arrays.items()})

    def put(self, rows: slice | Indexes, columns: slice | Indexes, calls: "Typing") -> None:
        """Overwrite some variants and samples of what was made as a `blank`."""
        if not isinstance(rows, slice) and not isinstance(columns, slice):
            rows = rows[:, None]
        for name, array in self._arrays.items():
            values = calls.all_dosages() if name == "dosages" else getattr(calls, name)
            array[..., rows, columns] = False if values is None else values

    def all_dosages(self) -> Array:
        """Return the dosages, whether or not they are held."""
        if self.dosages is not None:
            return self.dosages
        return layout.dosages_of(np.moveaxis(self.genotypes, 0, 2), len(self.genotypes))

    def recoded(self, indexes: Array) -> "Typing":
        """Return the calls in other alleles. `indexes`, (variants, alleles), has the new index of each."""
        shifts = indexes - np.arange(indexes.shape[1], dtype=np.int8)
        shifts[indexes < 0] = 0  # Such an index only fills up a row of alleles.
        rows = np.flatnonzero(shifts.any(axis=1))
        if not len(rows):
            return self
        before = self.genotypes[:, rows]
        after = before.copy()
        for allele in np.flatnonzero(shifts.any(axis=0)).tolist():
            after += (before == allele).view(np.int8) * shifts[rows, allele, None]
        keeps_order = after[-1] < 0 if self.phased is None else (after[-1] < 0) | self.phased[rows]
        genotypes = self.genotypes.copy()
        genotypes[:, rows] = _either(keeps_order, after, _sorted(after))
        dosages = None if self.dosages is None else encode.recounted(self.dosages, indexes != 0, len(genotypes))
        return replace(self, genotypes=genotypes, dosages=dosages)

    def sums(self) -> Array:
        """Return the number of calls and the sum of their dosages at each variant, as (2, variants)."""
        if self.dosages is not None:
            return np.array([np.sum(~np.isnan(self.dosages), axis=1), np.nansum(self.dosages, axis=1, dtype=float)])
        called, counted = (_count(self.genotypes >= least) for least in (0, 1))
        return np.array([called / len(self.genotypes), counted])

    def joined(self, later: "Typing") -> tuple["Typing", Comparison]:
        """Join what was made as a `blank` with a later typing of the same variants and samples.

        Calls that agree are kept, a call fills a missing one, and a conflict is missing from then on. Of two that
        agree, a haploid call is preferred to a homozygote, and a dosage to one that is further from a whole number.
        """
        assert self.phased is not None
        assert self.conflicts is not None
        had = self._has_genotype()
        has = later._has_genotype()
        differs = had & has & np.any(self._unordered() != later._unordered(), axis=0)
        is_better = (later.genotypes[1] == FILL) & (self.genotypes[1] != FILL) | (has & ~had)
        if self.dosages is not None:
            dosages = later.all_dosages()
            had = ~np.isnan(self.dosages)
            has = ~np.isnan(dosages)
            differs |= np.abs(dosages - self.dosages) > _AGREEMENT + _ROUNDING
            gain = np.abs(self.dosages - np.rint(self.dosages)) - np.abs(dosages - np.rint(dosages))
            is_better = (gain > _ROUNDING) | (is_better & (gain > -_ROUNDING))
        compared = had & has
        conflicts = compared & differs
        lost = conflicts | self.conflicts if later.conflicts is None else conflicts | self.conflicts | later.conflicts
        takes_later = has & (~had | is_better)

        genotypes = _either(lost, np.int8(_MISSING), _either(takes_later, later.genotypes, self.genotypes))
        phased = (
            self.phased & ~takes_later if later.phased is None else np.where(takes_later, later.phased, self.phased)
        )
        result = Typing(genotypes, None, phased & ~lost, lost)
        if self.dosages is not None:
            result = replace(result, dosages=np.where(lost, np.nan, np.where(takes_later, dosages, self.dosages)))
        return result, Comparison(compared, conflicts, has & ~had & ~lost)

    def as_stored(self) -> dict[str, Any]:
        """Return every array that a store may hold of a `blank`, in sgkit's layout."""
        alleles = np.stack(list(self.genotypes), axis=2)
        arrays: dict[str, Any] = {"call_genotype": alleles, "call_genotype_mask": alleles < 0}
        arrays |= {"call_genotype_phased": self.phased, CONFLICT: self.conflicts}
        if self.dosages is not None:
            is_missing = np.isnan(self.dosages)
            arrays |= {"call_dosage": self.dosages, "call_dosage_mask": is_missing}
            arrays[layout.HAPLOID] = (self.genotypes[1] == FILL) & ~is_missing
        return arrays

    def to_bytes(self) -> bytes:
        """Return the calls compressed, with any dosages as float32."""
        present = [name in self._arrays for name in _OPTIONAL_TYPES]
        parts = [np.array([*self.genotypes.shape, *present], np.int32), np.ascontiguousarray(self.genotypes)]
        for name, dtype in _OPTIONAL_TYPES.items():
            if name in self._arrays:
                parts.append(np.ascontiguousarray(self._arrays[name], dtype))
        parts.append(np.zeros(-sum(part.nbytes for part in parts) % 8, np.uint8))  # Blosc shuffles bits in eights.
        return bytes(_CODEC.encode(b"".join(part.data for part in parts)))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Typing":
        """Undo `to_bytes`."""
        content = _CODEC.decode(data)
        header = np.frombuffer(content, np.int32, 3 + len(_OPTIONAL_TYPES))
        ploidy, variants, samples, *present = header.tolist()
        genotypes = np.frombuffer(content, np.int8, ploidy * variants * samples, header.nbytes)
        offset = header.nbytes + genotypes.nbytes
        arrays = {}
        for (name, dtype), is_present in zip(_OPTIONAL_TYPES.items(), present, strict=True):
            if is_present:
                arrays[name] = np.frombuffer(content, dtype, variants * samples, offset).reshape(variants, samples)
                offset += arrays[name].nbytes
        return cls(genotypes.reshape(ploidy, variants, samples), **arrays)

    @property
    def _arrays(self) -> dict[str, Array]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def _has_genotype(self) -> Flags:
        return (self.genotypes[0] >= 0) & np.all(self.genotypes != _MISSING, axis=0)

    def _unordered(self) -> Array:
        """Return the alleles of each call in order, with a haploid call as a homozygote."""
        return _sorted(_either(self.genotypes == FILL, self.genotypes[0], self.genotypes))


def _unless_none(flags: Array | None) -> Flags | None:
    return flags.astype(bool) if flags is not None and flags.any() else None


def _hard_calls(dosages: Array, haploid: Array | None, ploidy: int) -> Array:
    """Return the genotypes of the dosages that are near a whole number. A haploid call keeps its fill in any case."""
    whole = np.rint(dosages)
    genotypes = (whole >= np.arange(ploidy, 0, -1, dtype=np.float32)[:, None, None]).astype(np.int8)
    is_near = np.abs(dosages - whole) <= HARD_CALL + _ROUNDING
    if haploid is not None:
        haploid = haploid.astype(bool)
        is_near &= ~haploid | (genotypes[0] == genotypes[-1])
    genotypes = _either(is_near, genotypes, np.int8(_MISSING))
    if haploid is not None:
        genotypes[1:, haploid] = FILL
    return genotypes


def _either(condition: Any, chosen: Any, other: Any) -> Array:
    """Do as ``numpy.where`` does for int8, in arithmetic, which is many times faster where the flags are scattered."""
    return other + condition.view(np.int8) * (chosen - other)


def _sorted(genotypes: Array) -> Array:
    """Sort the alleles of each call, by comparing whole planes."""
    planes = list(genotypes)
    for last in range(len(planes) - 1, 0, -1):
        for k in range(last):
            planes[k : k + 2] = np.minimum(planes[k], planes[k + 1]), np.maximum(planes[k], planes[k + 1])
    return np.stack(planes)


def _count(flags: Flags) -> Array:
    """Count the flags, (ploidy, variants, samples), of each variant."""
    return flags.view(np.uint8).sum(axis=0, dtype=np.uint8).sum(axis=1, dtype=np.uint32)
