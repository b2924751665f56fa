"""Tell apart samples whose hard calls agree only because most of their dosages are uncertain.

At low coverage the few dosages near a whole number are those that the allele frequency alone gives, and so all samples
share them. Where the heterozygotes are the uncertain ones, a parent has the hard calls of its offspring.
"""

import numpy as np

from scalegk.genotypes.call_bits import best_of_stretches, hard_calls
from scalegk.genotypes.calls import HeldCalls
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.markers import Markers
from scalegk.genotypes.recoding import as_dosage
from scalegk.runtime.graph import Graph
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array, Flags, Floats, Indexes

_MARKERS = 512
_SAME_SAMPLE = 0.3  # of the squared distance between strangers, half of which lies between a parent and its offspring
_AMONG_FEW = 0.02  # divided by the samples, a squared difference that is allowed at each marker
_PAIRS_AT_ONCE = 1024


def differ_where_uncertain(cohort: Cohort, markers: Markers, common: Flags, calls: Floats, pairs: Indexes) -> Flags:
    """Flag the `pairs`, (2, pairs), whose uncertain dosages are too far apart for them to be one individual.

    They are compared at those of the `common` markers that have the most `calls`.
    """
    if not pairs.size:
        return np.zeros(0, bool)
    chosen = best_of_stretches(np.flatnonzero(common), calls, _MARKERS)
    samples, renumbered = np.unique(pairs, return_inverse=True)
    dosages = _fetch(cohort, samples, chosen)
    rows = renumbered.reshape(pairs.shape)
    allowance = _AMONG_FEW / cohort.tiling.length  # A few samples may all be copies, and so lie at the mean.
    spans = Tiling.regular(pairs.shape[1], _PAIRS_AT_ONCE).slices
    return np.concatenate([_differ(dosages[rows[:, span]], markers.mean[chosen], allowance) for span in spans])


def _differ(dosages: Array, mean: Floats, allowance: float) -> Flags:
    """Judge pairs by their dosages, (2, pairs, markers). Their distances from the mean add up to that of strangers."""
    dosages = dosages.astype(np.float32)
    squares = (dosages[0] - dosages[1]) ** 2
    shared = ~np.isnan(squares)
    uncertain = np.isnan(hard_calls(dosages)).any(axis=0)
    distance = np.sum(squares, axis=1, where=shared & uncertain)
    of_strangers = np.sum((dosages - mean) ** 2, axis=(0, 2), where=shared)
    return distance > _SAME_SAMPLE * of_strangers + allowance * shared.sum(axis=1)


def _fetch(cohort: Cohort, samples: Indexes, chosen: Indexes) -> Array:
    """Bring here the dosages of some sorted samples at the `chosen` markers, (samples, markers) float16."""
    graph = Graph()
    shared = graph.share(chosen)
    tasks = []
    for tile, span in cohort.tiles_with_rows():
        rows = samples[(samples >= span.start) & (samples < span.stop)] - span.start
        if len(rows):
            tasks.append(graph.add(_dosages, tile, graph.share(rows), shared))
    return np.concatenate(graph.compute(tasks))


def _dosages(tile: HeldCalls, rows: Indexes, chosen: Indexes) -> Array:
    by_marker = tile.load().take(chosen).recoded(as_dosage, slice(0, len(chosen)), np.float32)
    return by_marker.T[rows].astype(np.float16)
