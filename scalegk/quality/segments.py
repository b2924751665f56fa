"""Tell two samples that differ in segments of the genome from two copies, whose typing errors are scattered."""

import numpy as np

from scalegk.genotypes.call_bits import CallBits
from scalegk.quality.panel import Panel
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array, Flags, Floats, Indexes

_PAIRS_AT_ONCE = 2500
_MOST_BLOCKS = 256  # so that a few faulty markers side by side are no segment
_STRETCHES = 20  # of the genome, in which a pair may have shared calls
_FEW_STRETCHES = 0.25  # of those, within which full sibs may be the same
# What a pair may look like. Its likelihood is the mean over the combinations.
_RATES_INSIDE = (0.05, 0.2, 0.4)  # of differences in a segment. The first is only that of a badly typed region.
_SHARES_OUTSIDE = (0.1, 0.5, 0.9)  # of the pair's overall rate
_SEGMENTS = 3
_SEGMENT_LENGTH = 0.02  # of the genome
_SIGNIFICANT = 8  # the log-likelihood ratio, which scattered errors reach less than once in 10,000


def judge_segments(panel: Panel, pairs: Indexes) -> tuple[Flags, Flags]:
    """Flag the `pairs` that differ in segments, and those whose shared calls lie in a small part of the genome."""
    in_segments = np.zeros(pairs.shape[1], bool)
    in_one_region = np.zeros(pairs.shape[1], bool)
    for span in Tiling.regular(pairs.shape[1], _PAIRS_AT_ONCE).slices:
        counts = panel.compare(_count_by_byte, pairs[:, span], _end_to_end)
        in_segments[span] = _log_ratio(*_in_blocks(counts, _MOST_BLOCKS)) > _SIGNIFICANT
        _, shared = _in_blocks(counts, _STRETCHES)
        in_one_region[span] = np.mean(shared > 0, axis=0) <= _FEW_STRETCHES
    return in_segments, in_one_region


def _in_blocks(counts: Array, most: int) -> Array:
    """Add up `counts`, (pairs, 2, bytes), in up to so many blocks. The result is (2, blocks, pairs)."""
    length = counts.shape[2]
    blocks = min(length, most)
    return np.add.reduceat(counts, np.arange(blocks) * length // blocks, axis=2, dtype=np.int32).transpose(1, 2, 0)


def _log_ratio(differences: Array, shared: Array) -> Floats:
    """Return the log of each pair's likelihood with segments, over that with only typing errors.

    Both counts are (blocks, pairs). Segments are the second state of a hidden Markov model, and this is its forward
    algorithm.
    """
    overall = np.clip(differences.sum(axis=0) / shared.sum(axis=0), 1e-9, 0.5)
    # Each state's rates broadcast to (rates inside, shares outside, pairs).
    rates = np.multiply.outer(_SHARES_OUTSIDE, overall)[None], np.reshape(_RATES_INSIDE, (-1, 1, 1))
    of_difference = [np.log(rate / overall) for rate in rates]
    of_agreement = [np.log((1 - rate) / (1 - overall)) for rate in rates]
    enters = min(_SEGMENTS / len(shared), 0.2)
    leaves = min(1 / (_SEGMENT_LENGTH * len(shared)), 0.5)

    outside = np.zeros(1)
    inside = np.full(1, -np.inf)
    for differing, agreeing in zip(differences, shared - differences, strict=True):
        ends_outside = np.logaddexp(outside + np.log1p(-enters), inside + np.log(leaves))
        ends_inside = np.logaddexp(outside + np.log(enters), inside + np.log1p(-leaves))
        outside = ends_outside + differing * of_difference[0] + agreeing * of_agreement[0]
        inside = ends_inside + differing * of_difference[1] + agreeing * of_agreement[1]
    by_rate_inside = np.logaddexp.reduce(np.logaddexp(outside, inside), axis=1) - np.log(len(_SHARES_OUTSIDE))
    with_segments = np.logaddexp.reduce(by_rate_inside[1:]) - np.log(len(_RATES_INSIDE) - 1)
    return with_segments - np.maximum(by_rate_inside[0], 0)  # Zero is that of one rate throughout.


# What follows runs in tasks.


def _count_by_byte(first: CallBits, second: CallBits) -> Array:
    """Count each pair's differences and shared calls at every eight markers, (pairs, 2, bytes)."""
    return np.stack([np.bitwise_count(np.ascontiguousarray(bits).view("u1")) for bits in first.differences(second)], 1)


def _end_to_end(first: Array, second: Array) -> Array:
    return np.concatenate([first, second], axis=-1)
