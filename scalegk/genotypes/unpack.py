"""Compiled products of bit planes with blocks of vectors: a piece at a time is unpacked into cache for BLAS."""

import numpy as np

from scalegk.genotypes.bitplanes import compiled
from scalegk.genotypes.simd import GROUP, look_up
from scalegk.variables import Array, Floats

_MARKERS, _GROUPS = 256, 8  # a piece is half a megabyte


@compiled
def _unpacked(planes: Array, table: Floats, first: int, scratch: Floats) -> Floats:
    """``table[marker, code]`` for the groups `planes` and the markers from `first`, as (markers, samples)."""
    groups, markers = len(planes), min(_MARKERS, len(table) - first)
    for group in range(groups):
        words = planes[group]
        for marker in range(markers):
            look_up(words, table, first + marker, scratch, marker * groups + group)
    return scratch[: markers * groups].reshape((markers, groups * GROUP))


@compiled
def multiply(planes: Array, table: Floats, block: Floats, by_marker: bool, scratch: Floats, out: Floats) -> None:
    """Add Z·block to `out`, or with `by_marker` Z'·block. Samples are padded to whole groups."""
    for start in range(0, len(planes), _GROUPS):
        groups = planes[start : start + _GROUPS]
        for first in range(0, len(table), _MARKERS):
            piece = _unpacked(groups, table, first, scratch)
            top, bottom = start * GROUP, (start + len(groups)) * GROUP
            if by_marker:
                _add(out[first:], np.dot(piece, block[top:bottom]))
            else:
                _add(out[top:], np.dot(piece.T, block[first : first + len(piece)]))


@compiled
def _add(out: Floats, term: Floats) -> None:
    for row in range(len(term)):
        for column in range(term.shape[1]):
            out[row, column] += term[row, column]


scratch_shape = (_MARKERS * _GROUPS, GROUP)
