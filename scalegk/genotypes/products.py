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
    aligned_zeros,
    centred,
    require_hard_calls,
    slabs,
)
from scalegk.genotypes.markers import Coding, Markers
from scalegk.variables import Array, Floats

# For bit planes: the integer u that stands for each code (heterozygous, missing, 0, 2), and the multiple of
# the count of opposite homozygotes in u_i·u_j. For heterozygosity, u = 1 − H; the sign cancels in a product.
_INTEGERS = {Coding.DOSAGE: np.array([0, 0, -1, 1]), Coding.HETEROZYGOSITY: np.array([0, 0, 1, 1])}
_OPPOSITE = {Coding.DOSAGE: -2, Coding.HETEROZYGOSITY: 0}
_SIGN = {Coding.DOSAGE: 1, Coding.HETEROZYGOSITY: -1}
_MISSING = np.array([0, 1, 0, 0])


def _integer_centre(markers: Markers, coding: Coding) -> Floats:
    return _SIGN[coding] * (markers.centre(coding) - 1)


@dataclass(frozen=True, eq=False)
class Panel:
    """A tile's calls, with two sums for each sample and coding that every product with it needs.

    With z a sample's centred codes and c the centre of the integers u, `norms` is z·z, and `shifts` is
    u·c − c·c/2, missing calls taking u = c.
    """

    calls: HeldCalls
    norms: dict[Coding, Floats]
    shifts: dict[Coding, Floats]

    def __sizeof__(self) -> int:
        return self.calls.__sizeof__()


def make_panel(held: HeldCalls, markers: Markers, codings: Collection[Coding]) -> Panel:
    calls = held.load()
    if Coding.HETEROZYGOSITY in codings:
        require_hard_calls(calls)
    sums = {coding: _norms_and_shifts(calls, markers, coding) for coding in codings}
    return Panel(held, {c: pair[0] for c, pair in sums.items()}, {c: pair[1] for c, pair in sums.items()})


def _norms_and_shifts(calls: Calls, markers: Markers, coding: Coding) -> tuple[Floats, Floats]:
    z, c = centred(markers, coding), _integer_centre(markers, coding)
    norms = calls.sum_by_sample(lambda dosage, at: z(dosage, at) ** 2)
    along = calls.sum_by_sample(lambda dosage, at: z(dosage, at) * c[at, None])
    return norms, _SIGN[coding] * along + c @ c / 2


def cross_products(
    rows: Panel, columns: Panel | None, markers: Markers, codings: Collection[Coding]
) -> dict[Coding, Floats]:
    """Z_rows·Z_columns' for each coding, in float64, a missing call counting as its marker's mean.

    With `columns` None, the symmetric product of `rows` with itself, at half the cost.
    """
    lower, columns = columns is None, columns or rows
    left = rows.calls.load()
    right = left if lower else columns.calls.load()
    if not (isinstance(left, PackedCalls) and isinstance(right, PackedCalls)):
        return {coding: _float_product(left, None if lower else right, markers, coding) for coding in codings}

    from scalegk.genotypes import popcount

    counts = count_pairs(left, right, lower)
    lists = cache(lambda calls: popcount.list_missing(calls.planes, calls.missing))
    products = {}
    for coding in codings:
        correct = partial(_missing_correction, lists, _integer_centre(markers, coding), _INTEGERS[coding])
        by_row = correct(left, right)
        by_column = by_row if lower else correct(right, left)
        products[coding] = out = np.empty((left.samples, right.samples))
        shifts = rows.shifts[coding], columns.shifts[coding]
        popcount.combine(counts, _OPPOSITE[coding], by_row, by_column, *shifts, lower, out)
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


def _float_product(left: Calls, right: Calls | None, markers: Markers, coding: Coding) -> Floats:
    recode = centred(markers, coding)
    total, term = (np.zeros((left.samples, (right or left).samples)) for _ in range(2))
    for at in slabs(left.markers):
        z = recode(left.dosage(at), at)
        total += np.matmul(z.T, z if right is None else recode(right.dosage(at), at), out=term)
    return total
