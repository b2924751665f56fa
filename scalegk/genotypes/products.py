"""Cross-products of centred genotypes between two tiles of samples."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from scalegk.genotypes.calls import (
    GROUP,
    Calls,
    HeldCalls,
    PackedCalls,
    Recode,
    aligned_zeros,
    require_hard_calls,
    strips,
)
from scalegk.genotypes.markers import Coding, Markers
from scalegk.genotypes.views import Codes, View
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Array, Floats

# For bit planes: the integer u that stands for each code (heterozygous, missing, 0, 2), and the multiple of
# the count of opposite homozygotes in u_i·u_j. For heterozygosity, u = 1 − H; the sign cancels in a product.
_INTEGERS = {Coding.DOSAGE: np.array([0, 0, -1, 1]), Coding.HETEROZYGOSITY: np.array([0, 0, 1, 1])}
_OPPOSITE = {Coding.DOSAGE: -2, Coding.HETEROZYGOSITY: 0}
_SIGN = {Coding.DOSAGE: 1, Coding.HETEROZYGOSITY: -1}
_MISSING = np.array([0, 1, 0, 0])
SLAB_BYTES = 2**14  # for each sample, in one call of BLAS


def _integer_centre(markers: Markers, coding: Coding) -> Floats:
    return _SIGN[coding] * (markers.centre(coding) - 1)


def _counted(codes: Codes) -> bool:
    """Whether popcounts give the products of these codes."""
    return codes.coding in _INTEGERS and codes.weights is None


def _by_view(wanted: Collection[Codes]) -> dict[View, list[Codes]]:
    groups: dict[View, list[Codes]] = {}
    for codes in wanted:
        groups.setdefault(codes.view, []).append(codes)
    return groups


@dataclass(frozen=True, eq=False)
class Summed:
    """A tile's calls, with two sums for each sample and kind of codes that every product with it needs.

    With z a sample's centred codes and c the centre of the integers u, `norms` is z·z, and `shifts` is
    u·c − c·c/2, missing calls taking u = c.
    """

    calls: HeldCalls
    norms: dict[Codes, Floats]
    shifts: dict[Codes, Floats]

    @classmethod
    def of(cls, held: HeldCalls, markers: Markers, wanted: Collection[Codes]) -> "Summed":
        summed = cls(held, {}, {})
        for view, group in _by_view(wanted).items():
            calls, seen = view.calls(held.load(), markers), view.markers(markers)
            if any(codes.coding in (Coding.HETEROZYGOSITY, Coding.DEVIATION) for codes in group):
                require_hard_calls(calls)
            for codes in group:
                summed._add(calls, seen, codes)
        return summed

    def _add(self, calls: Calls, seen: Markers, codes: Codes) -> None:
        z = codes.recode(seen)
        self.norms[codes] = calls.sum_by_sample(lambda dosage, at: z(dosage, at) ** 2)
        if _counted(codes) and isinstance(calls, PackedCalls):
            c = _integer_centre(seen, codes.coding)
            along = calls.sum_by_sample(lambda dosage, at: z(dosage, at) * c[at, None])
            self.shifts[codes] = _SIGN[codes.coding] * along + c @ c / 2


def cross_products(
    rows: Summed, columns: Summed | None, markers: Markers, wanted: Collection[Codes], product_type: type
) -> dict[Codes, Floats]:
    """Z_rows·Z_columns' for each kind of codes, in float64. A missing call adds nothing.

    With `columns` None, the symmetric product of `rows` with itself, at half the cost. Where BLAS makes it, each
    slab of markers is multiplied in the `product_type`.
    """
    products: dict[Codes, Floats] = {}
    for view, group in _by_view(wanted).items():
        left, seen = view.calls(rows.calls.load(), markers), view.markers(markers)
        right = left if columns is None else view.calls(columns.calls.load(), markers)
        if isinstance(left, PackedCalls) and isinstance(right, PackedCalls) and any(map(_counted, group)):
            shifts = {c: (rows.shifts[c], (columns or rows).shifts[c]) for c in group if _counted(c)}
            products |= _by_popcount(left, right, columns is None, seen, shifts)
        for codes in set(group) - set(products):
            products[codes] = _float_product(left, None if columns is None else right, codes.recode(seen), product_type)
    return products


def _by_popcount(
    left: PackedCalls, right: PackedCalls, lower: bool, seen: Markers, shifts: dict[Codes, tuple[Floats, Floats]]
) -> dict[Codes, Floats]:
    from scalegk.genotypes import popcount

    counts = count_pairs(left, right, lower)
    lists = cache(lambda calls: popcount.list_missing(calls.planes, calls.missing))
    products = {}
    for codes, both in shifts.items():
        correct = partial(_missing_correction, lists, _integer_centre(seen, codes.coding), _INTEGERS[codes.coding])
        by_row = correct(left, right)
        by_column = by_row if lower else correct(right, left)
        products[codes] = out = np.empty((left.samples, right.samples))
        popcount.combine(counts, _OPPOSITE[codes.coding], by_row, by_column, *both, lower, out)
    return products


def count_pairs(left: PackedCalls, right: PackedCalls, lower: bool = False) -> Array:
    """The exact counts of `scalegk.genotypes.popcount`, which serve both codings."""
    from scalegk.genotypes import popcount

    counts = aligned_zeros((len(left.planes), len(right.planes), 2, GROUP, GROUP), np.int32)
    popcount.count_pairs(left.planes, right.planes, lower, counts)
    return counts


def _missing_correction(
    lists: Callable[[PackedCalls], tuple[Array, ...]], c: Floats, u: Array, calls: PackedCalls, other: PackedCalls
) -> Floats:
    """S, with S_ij = Σ c_s·(u_js + c_s·M_js/2) over the markers s that i lacks, and M = 1 where missing.

    Mean imputation makes the codes u + M∘c, whose product is uu' + S + (the same from j's side)'.
    """
    from scalegk.genotypes import popcount

    if not calls.missing:
        return np.empty((0, 0, GROUP))
    table = np.outer(c, u) + np.outer(c * c / 2, _MISSING)
    out = aligned_zeros((len(other.planes), len(calls.planes) * GROUP, GROUP), np.float64)
    scratch = aligned_zeros(popcount.stretch_shape, np.float64)
    popcount.sum_over_missing(*lists(calls), other.planes, table, scratch, out)
    return out


def _float_product(left: Calls, right: Calls | None, recode: Recode, product_type: type) -> Floats:
    total = np.full((left.samples, (right or left).samples), 0.0)  # unlike `zeros`, in huge pages
    depth = SLAB_BYTES // np.dtype(product_type).itemsize
    term: Array = np.empty(total.shape, product_type)
    sides = [(own, np.empty((min(depth, own.markers), own.samples), term.dtype)) for own in (left, right) if own]
    for at in Tiling.regular(left.markers, depth).slices:
        slabs = [_filled(slab, calls, recode, at) for calls, slab in sides]
        total += np.matmul(slabs[0].T, slabs[-1], out=term)
    return total


def _filled(slab: Array, calls: Calls, recode: Recode, at: slice) -> Array:
    """The recoded calls at some markers, in the first rows of `slab`."""
    for part in strips(at, calls.samples):
        slab[part.start - at.start : part.stop - at.start] = calls.recoded(recode, part, slab.dtype.type)
    return slab[: at.stop - at.start]
