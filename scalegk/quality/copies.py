"""Find all pairs of samples that are one individual, and tell them from near-isogenic lines.

Popcount tiles compare every pair at about a thousand markers, and no tile is kept. The few pairs that are close there
are compared at many more. Typing errors are scattered over the genome, whereas two lines differ in whole segments.
"""

from dataclasses import dataclass
from operator import add

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scalegk.genotypes.call_bits import WORD, CallBits, count_bits
from scalegk.genotypes.duplicates import (
    DISCORDANCE_OF_ERRORS,
    LEAST_SHARED_CALLS,
    SAME_LINE,
    random_pairs,
    usual_discordance,
)
from scalegk.genotypes.markers import Markers
from scalegk.quality.panel import STRIP, Matches, Panel, as_planes, products
from scalegk.quality.segments import judge_segments
from scalegk.runtime.graph import Graph
from scalegk.runtime.grid import owners_of_triangle
from scalegk.runtime.progress import stage
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array, Flags, Floats, Indexes

_CLOSEST_RELATIVES = 0.15  # of the usual discordance, beyond which no allowance for errors may reach
_IDENTICAL = 0.999  # the concordance from which two lines are one, whatever their history
_FEWEST_SCREENED_CALLS = 20
_TILES_IN_A_GRAPH = 4000
_DENSE = 3000  # shared calls, from which a map shows even the few segments of the closest sisters


@dataclass(frozen=True, eq=False)
class Copies:
    """The pairs of samples whose calls are nearly the same.

    Attributes
    ----------
    pairs
        The earlier and the later sample of each, (2, pairs).
    concordance, shared
        The share of their calls that agree, and the number of markers at which both have one.
    near_isogenic
        Whether they differ in segments, and so are two individuals.
    may_be_sisters
        Whether the markers are too few, or lie too badly, to show that they do not.
    markers
        The number of markers at which samples were compared, which is zero if they could not be.
    """

    pairs: Indexes
    concordance: Floats
    shared: Indexes
    near_isogenic: Flags
    may_be_sisters: Flags
    markers: int = 0

    @classmethod
    def none(cls) -> "Copies":
        """Return no pairs."""
        return cls(np.empty((2, 0), np.intp), np.empty(0), np.empty(0, np.intp), np.empty(0, bool), np.empty(0, bool))

    def __getitem__(self, kept: Flags) -> "Copies":
        return Copies(
            self.pairs[:, kept],
            self.concordance[kept],
            self.shared[kept],
            self.near_isogenic[kept],
            self.may_be_sisters[kept],
            self.markers,
        )

    def individuals(self, samples: int) -> Indexes:
        """Return a number for each of so many samples, which duplicates share."""
        duplicates = self.pairs[:, ~self.near_isogenic & ~self.may_be_sisters]
        graph = sparse.coo_array((np.ones(duplicates.shape[1]), tuple(duplicates)), (samples, samples))
        return connected_components(graph)[1]


def find_copies(
    screen: Panel,
    panel: Panel,
    markers: Markers,
    inbred: Flags,
    has_map: bool,
    inflation: float,
    least_concordance: float | None,
) -> Copies:
    """Screen all pairs, and judge the close ones on the `panel`, which has these `markers`.

    Without a `least_concordance`, two copies may differ at a tenth of the calls at which two samples usually do.
    `inflation` is the markers' `error_inflation`.
    """
    usual = usual_discordance(*panel.compare(_count_differences, random_pairs(np.arange(panel.tiling.length))).T)
    allowance = min(inflation, 2)
    # A few samples may all be copies.
    usual = max(usual, allowance * float(np.mean(markers.frequency * (1 - markers.frequency))))
    most_discordance = allowance * _CLOSEST_RELATIVES * usual if least_concordance is None else 1 - least_concordance

    pairs = _screen_all_pairs(screen, most_discordance).pairs[::-1]
    pairs = pairs[:, np.lexsort(pairs[::-1])]
    differences, shared = panel.compare(_count_differences, pairs).T
    limits = most_discordance * shared
    if least_concordance is None:
        by_errors = inflation * DISCORDANCE_OF_ERRORS * shared
        limits = np.clip(by_errors + 4.5 * np.sqrt(by_errors), SAME_LINE * usual * shared, limits)
    close = (shared >= LEAST_SHARED_CALLS) & (differences <= limits + 1e-9)
    pairs = pairs[:, close]
    shared = shared[close]
    concordance = 1 - differences[close] / shared

    near_isogenic, in_one_region = judge_segments(panel, pairs)
    # Where a line has near-isogenic sisters, it may have closer ones still, whose few segments a thin map misses.
    among_sisters = np.isin(pairs, pairs[:, near_isogenic]).any(axis=0) & (shared < _DENSE)
    lines_in_doubt = inbred[pairs].all(axis=0) & (among_sisters | (not has_map))
    may_be_sisters = (lines_in_doubt & (concordance < _IDENTICAL)) | (in_one_region & has_map)
    may_be_sisters &= ~near_isogenic & (least_concordance is None)
    return Copies(pairs, concordance, shared, near_isogenic, may_be_sisters, len(markers.mean))


def _screen_all_pairs(screen: Panel, most_discordance: float) -> Matches:
    """Return, for each sample, the earlier ones that may differ from it at no more than this share of their calls."""
    owners = list(owners_of_triangle(screen.tiling).items())
    starts = [span.start for span in screen.tiling.slices]
    graphs = -(-len(owners) // _TILES_IN_A_GRAPH)
    label = "Comparing all pairs"
    matches = Matches.none()
    with stage(label if graphs > 1 else None, graphs) as advance:
        for first in range(graphs):
            graph = Graph()
            tasks = [
                graph.add(
                    _close_pairs, screen.tiles[i], screen.tiles[j], starts[i], starts[j], most_discordance, on=owner
                )
                for (i, j), owner in owners[first::graphs]
            ]
            matches += graph.compute([graph.add_tree(add, tasks)], None if graphs > 1 else label)[0]
            advance()
    return matches


# What follows runs in tasks.


def _close_pairs(rows: Array, columns: Array, first_row: int, first_column: int, most_discordance: float) -> Matches:
    """Screen one tile of pairs, below the diagonal, by the sum of the differences between their dosages.

    For each k, let a call be +1 if it has k copies or more, −1 if it has fewer, and 0 if it is missing. Summed over k
    and the markers, the product of two samples is the ploidy times their shared calls, less twice that distance.
    """
    left = CallBits(np.asarray(rows))
    right = CallBits(np.asarray(columns))
    ploidy = left.ploidy
    right_signed = as_planes(np.repeat(right.called[None], ploidy, axis=0), right.at_least[1:])
    right_called = as_planes(right.called[None])
    # A difference is as a rule of one copy or two. The rest allows for the screen's few markers.
    by_errors = most_discordance * np.arange(left.called.shape[1] * WORD + 1)
    limits = (2 * (by_errors + 3 * np.sqrt(by_errors))).astype(np.int32)
    limits[:_FEWEST_SCREENED_CALLS] = -1

    matches = Matches.none()
    for span in Tiling.regular(len(left.called), STRIP).slices:
        strip = left[span]
        shared = products(as_planes(strip.called[None]), right_called)
        signed = as_planes(np.repeat(strip.called[None], ploidy, axis=0), strip.at_least[1:])
        distances = (ploidy * shared - products(signed, right_signed)) >> 1
        are_close = distances <= limits.take(shared)
        if first_row == first_column:
            are_close &= np.tri(len(are_close), right_called.samples, span.start - 1, dtype=bool)
        matches += Matches.within(distances, shared, are_close, (first_row + span.start, first_column))
    return matches


def _count_differences(first: CallBits, second: CallBits) -> Indexes:
    return np.column_stack([count_bits(bits) for bits in first.differences(second)])
