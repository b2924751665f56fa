"""Genotypes that have been read: one `Calls` for each tile of samples, held where tasks run."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import add, iadd

import numpy as np

from scalegk.errors import InputError
from scalegk.genotypes.calls import Calls, HeldCalls, centred
from scalegk.genotypes.markers import Census, Coding, Markers, Tally, markers_of
from scalegk.runtime.graph import Graph, Handle, holders, threads
from scalegk.runtime.shelf import Shelf
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Array, Flags, Floats


@dataclass(frozen=True, eq=False)
class Cohort:
    """`shelf` is where the tiles are, and keeps them for as long as the cohort is in use."""

    tiling: Tiling
    tiles: list[Handle]
    shelf: Shelf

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
        return np.concatenate(self.each(_has_calls, markers))

    def fingerprint(self, markers: Markers) -> str:
        """A digest of the calls at the markers that vary. It does not depend on tiling or file format."""
        return hashlib.sha256(np.concatenate(self.each(_checksums, markers)).astype("<i8").tobytes()).hexdigest()

    def project(self, markers: Markers, coding: Coding, effects: Floats) -> Floats:
        """Z·effects, for the centred codes Z and a block of vectors."""
        return np.concatenate(self.each(_project, markers, coding, effects))

    def back_project(self, markers: Markers, coding: Coding, weights: Floats) -> Floats:
        """Z'·weights. A task sums over a worker's tiles, since each sum is as long as the markers."""
        graph, at = Graph(), self.tiling.slices
        shared, parts = graph.share(markers), []
        for worker, group in self._groups():
            pairs = [[self.tiles[i], weights[at[i]]] for i in group]
            parts.append(graph.add(_back_project, pairs, shared, coding, on=worker))
        return graph.compute([graph.add_tree(add, parts)])[0]

    def each(self, function: Callable[..., Array], *arguments: object) -> list[Array]:
        """``function(calls, *arguments)`` for each tile, run where the calls are."""
        graph, groups = Graph(), self._groups()
        shared = [graph.share(argument) for argument in arguments]
        keys = [
            graph.add(_apply, function, [self.tiles[i] for i in group], *shared, on=worker) for worker, group in groups
        ]
        results = dict(zip(chain(*(group for _, group in groups)), chain(*graph.compute(keys)), strict=True))
        return [results[i] for i in range(len(self.tiles))]

    def _groups(self) -> list[tuple[str, list[int]]]:
        """Tiles that one worker holds, in about two groups for each thread."""
        size, held = -(-len(self.tiles) // (2 * threads())), dict[str, list[int]]()
        for i, worker in enumerate(holders(self.tiles)):
            held.setdefault(worker, []).append(i)
        return [
            (worker, tiles[start : start + size])
            for worker, tiles in held.items()
            for start in range(0, len(tiles), size)
        ]


def add_census(graph: Graph, tiles: Sequence[Handle], ploidy: int) -> tuple[Handle, list[Handle]]:
    """Add the tasks that give the `Census` of `tiles`, and each tile's flags for samples with calls."""
    tally = _add_tally(graph, tiles)
    markers = graph.add(markers_of, tally, ploidy)
    flags = [graph.add(_has_calls, tile, markers) for tile in tiles]
    return graph.add(_census, markers, tally, flags), flags


def _add_tally(graph: Graph, tiles: Sequence[Handle]) -> Handle:
    return graph.add_tree(add, [graph.add(_tally, tile) for tile in tiles])


def _tally(calls: HeldCalls) -> Tally:
    return calls.load().tally()


def _census(markers: Markers, tally: Tally, flags: Sequence[Flags]) -> Census:
    census = Census(markers, tally, sum(int(part.sum()) for part in flags))
    if census.mean_squared_distance <= 1e-9:
        raise InputError(
            f"None of the {len(markers.mean):,} markers varies among the samples, so there is no kernel to build. "
            "Check the genotypes and their missing-value code."
        )
    return census


def _has_calls(calls: HeldCalls, markers: Markers) -> Flags:
    return calls.load().sum_by_sample(lambda dosage, at: ~np.isnan(dosage) & markers.varies[at, None]) > 0


def _checksums(calls: Calls, markers: Markers) -> Floats:
    """For each sample, a weighted sum of whole numbers that stays below 2⁵³, and so is exact in any order.

    Stored models hold its digest, so it must never change.
    """
    mixed = np.cumsum(markers.varies).astype(np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(multiplier)
    weights = np.where(markers.varies, (mixed >> np.uint64(50)) + 1.0, 0.0)
    return calls.sum_by_sample(lambda dosage, at: np.nan_to_num(np.rint(dosage * 4096), nan=-1) * weights[at, None])


def _apply(function: Callable[..., Array], tiles: Sequence[HeldCalls], *arguments: object) -> list[Array]:
    return [function(tile.load(), *arguments) for tile in tiles]


def _project(calls: Calls, markers: Markers, coding: Coding, effects: Floats) -> Floats:
    return calls.project(centred(markers, coding), effects)


def _back_project(pairs: Sequence[tuple[HeldCalls, Floats]], markers: Markers, coding: Coding) -> Floats:
    return reduce(iadd, (calls.load().back_project(centred(markers, coding), weights) for calls, weights in pairs))
