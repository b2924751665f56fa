"""Genotypes that have been read: one `Calls` for each tile of samples, held where tasks run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from operator import add

import numpy as np

from scalegk.errors import InputError
from scalegk.genotypes.calls import Calls, centred
from scalegk.genotypes.markers import Census, Coding, Markers, Tally, markers_of
from scalegk.runtime.graph import Graph, Handle
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Array, Flags, Floats


@dataclass(frozen=True, eq=False)
class Cohort:
    tiling: Tiling
    tiles: list[Handle]

    def batches(self, tiles: int) -> list[tuple[slice, "Cohort"]]:
        """Runs of so many tiles, each with its place among the samples."""
        runs = Tiling.regular(len(self.tiles), tiles).slices
        parts = [Cohort(Tiling(self.tiling.sizes[run]), self.tiles[run]) for run in runs]
        return list(zip(Tiling(tuple(part.tiling.length for part in parts)).slices, parts, strict=True))

    def tally(self) -> Tally:
        graph = Graph()
        return graph.compute([_add_tally(graph, self.tiles)])[0]

    def census(self, ploidy: int) -> tuple[Census, Flags]:
        """Learn the markers' means. Also returns whether each sample has a call at a marker that varies."""
        graph = Graph()
        census, flags = add_census(graph, self.tiles, ploidy)
        result, *parts = graph.compute([census, *flags], "Counting alleles")
        return result, np.concatenate(parts)

    def has_calls(self, markers: Markers) -> Flags:
        return np.concatenate(self._each(_has_calls, markers))

    def fingerprint(self, markers: Markers) -> str:
        """A digest of the calls at the markers that vary. It does not depend on tiling or file format."""
        return hashlib.sha256(np.concatenate(self._each(_checksums, markers)).astype("<i8").tobytes()).hexdigest()

    def score(self, markers: Markers, coding: Coding, effects: Floats) -> Floats:
        """Z·effects, for the centred codes Z."""
        return np.concatenate(self._each(_score, markers, coding, effects))

    def back_project(self, markers: Markers, coding: Coding, weights: Floats) -> Floats:
        """Z'·weights."""
        graph = Graph()
        shared = graph.share(markers)
        parts = [
            graph.add(_back_project, tile, shared, coding, weights[at])
            for tile, at in zip(self.tiles, self.tiling.slices, strict=True)
        ]
        return graph.compute([graph.add_tree(add, parts)])[0]

    def _each(self, function: Handle, *arguments: object) -> list[Array]:
        graph = Graph()
        shared = [graph.share(argument) for argument in arguments]
        return graph.compute([graph.add(function, tile, *shared) for tile in self.tiles])


def add_census(graph: Graph, tiles: Sequence[Handle], ploidy: int) -> tuple[Handle, list[Handle]]:
    """Add the tasks that give the `Census` of `tiles`, and each tile's flags for samples with calls."""
    tally = _add_tally(graph, tiles)
    markers = graph.add(markers_of, tally, ploidy)
    flags = [graph.add(_has_calls, tile, markers) for tile in tiles]
    return graph.add(_census, markers, tally, flags), flags


def _add_tally(graph: Graph, tiles: Sequence[Handle]) -> Handle:
    return graph.add_tree(add, [graph.add(_tally, tile) for tile in tiles])


def _tally(calls: Calls) -> Tally:
    return calls.tally()


def _census(markers: Markers, tally: Tally, flags: Sequence[Flags]) -> Census:
    census = Census(markers, tally, sum(int(part.sum()) for part in flags))
    if census.mean_squared_distance <= 1e-9:
        raise InputError(
            f"None of the {len(markers.mean):,} markers varies among the samples, so there is no kernel to build. "
            "Check the genotypes and their missing-value code."
        )
    return census


def _has_calls(calls: Calls, markers: Markers) -> Flags:
    return calls.sum_by_sample(lambda dosage, at: ~np.isnan(dosage) & markers.varies[at, None]) > 0


def _checksums(calls: Calls, markers: Markers) -> Floats:
    """For each sample, a weighted sum of whole numbers that stays below 2⁵³, and so is exact in any order.

    Stored models hold its digest, so it must never change.
    """
    mixed = np.cumsum(markers.varies).astype(np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(multiplier)
    weights = np.where(markers.varies, (mixed >> np.uint64(50)) + 1.0, 0.0)
    return calls.sum_by_sample(lambda dosage, at: np.nan_to_num(np.rint(dosage * 4096), nan=-1) * weights[at, None])


def _score(calls: Calls, markers: Markers, coding: Coding, effects: Floats) -> Floats:
    z = centred(markers, coding)
    return calls.sum_by_sample(lambda dosage, at: z(dosage, at) * effects[at, None])


def _back_project(calls: Calls, markers: Markers, coding: Coding, weights: Floats) -> Floats:
    return calls.sum_by_marker(centred(markers, coding), weights)
