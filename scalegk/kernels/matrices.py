"""Fitted kernels as matrices: tiles in memory, tiles in a store, or no tiles at all."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import getitem
from typing import Any

import numpy as np

from scalegk.genotypes.calls import Calls
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.products import Panel
from scalegk.kernels.fitted import FittedKernels, add_panels
from scalegk.kernels.linear import Linear
from scalegk.linalg.tiled import TiledMatrix, multiply
from scalegk.runtime.graph import Graph, Handle, inline
from scalegk.runtime.shelf import StoredArray
from scalegk.runtime.store import TileStore
from scalegk.runtime.tiling import Position, Tiling
from scalegk.variables import Floats, Texts

log = logging.getLogger(__name__)


def digest(*parts: Any) -> str:
    """A digest of arrays of numbers and of plain data."""
    total = hashlib.sha256()
    for part in parts:
        data = part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part, sort_keys=True).encode()
        total.update(hashlib.sha256(data).digest())
    return total.hexdigest()


def store_key(fitted: FittedKernels, name: str, fingerprint: str, ids: Texts) -> str:
    """What a stored kernel was made from: the calls, the samples and the recipe."""
    markers = fitted.markers
    return digest(
        fingerprint, markers.mean[markers.varies].round(10), markers.ploidy, ids.tolist(), fitted.kernels[name].spec
    )


def build(fitted: FittedKernels, cohort: Cohort) -> list[TiledMatrix]:
    """Each kernel's lower triangle, in memory. All come from one cross-product for each tile."""
    graph = Graph()
    shared = graph.share(fitted)
    blocks, count = add_triangle(graph, shared, add_panels(graph, shared, cohort.tiles)), range(len(fitted.kernels))
    keys = {(k, at): graph.add(getitem, block, k) for at, block in blocks.items() for k in count}
    tiles = graph.persist_all(keys, "Building kernels")
    return [TiledMatrix(cohort.tiling, {at: tiles[k, at] for at in blocks}) for k in count]


def add_triangle(graph: Graph, fitted: Handle, panels: Sequence[Handle]) -> dict[Position, Handle]:
    """Add a task for each tile on or below the diagonal. Each gives a list, with one array for each kernel."""
    return {(i, j): graph.add(*block_of(fitted, panels, i, j)) for i in range(len(panels)) for j in range(i + 1)}


def block_of(fitted: Handle, panels: Sequence[Handle], i: int, j: int) -> Handle:
    return inline(FittedKernels.block, fitted, panels[i], None if i == j else panels[j])


def build_stored(fitted: FittedKernels, cohort: Cohort, stores: Sequence[TileStore]) -> list[TiledMatrix]:
    """Fill a store for each kernel. Tiles that are there and intact are kept; the others are built."""
    found = []
    for store in stores:
        intact, damaged = store.intact()
        if damaged:
            log.warning("%d tiles of %s are missing or damaged, and are built again.", damaged, store.place)
        if intact:
            log.info("Reusing %d of the %d tiles of %s.", len(intact), len(store.tiling.lower_triangle), store.place)
        found.append(intact)
    graph = Graph()
    shared = graph.share(fitted)
    panels, writes = add_panels(graph, shared, cohort.tiles), {}
    for i, j in cohort.tiling.lower_triangle:
        wanted = [None if (i, j) in tiles else store for store, tiles in zip(stores, found, strict=True)]
        if any(wanted):  # The tile's own task writes it, so that finished tiles never queue up in memory.
            writes[i, j] = graph.add(_write, wanted, i, j, block_of(shared, panels, i, j))
    for at, written in zip(writes, graph.compute(list(writes.values()), "Building kernels"), strict=True):
        for tiles, tile in zip(found, written, strict=True):
            tiles.setdefault(at, tile)
    return [TiledMatrix(cohort.tiling, dict(sorted(tiles.items()))) for tiles in found]


def _write(stores: Sequence[TileStore | None], i: int, j: int, block: Sequence[Floats]) -> list[StoredArray | None]:
    return [None if store is None else store.write(i, j, tile) for store, tile in zip(stores, block, strict=True)]


def loaded(matrix: TiledMatrix) -> TiledMatrix:
    """A stored matrix, read into memory."""
    graph = Graph()
    keys = {at: graph.add(np.array, tile) for at, tile in matrix.tiles.items()}
    return replace(matrix, tiles=graph.persist_all(keys, "Loading kernels"))


@dataclass(frozen=True, eq=False)
class _Unbuilt:
    """A tile that is built when NumPy asks for it."""

    fitted: FittedKernels
    rows: Panel
    columns: Panel

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return self.fitted.block(self.rows, self.columns)[0]


@dataclass(frozen=True, eq=False)
class Unstored:
    """One kernel between `targets` and `training` samples, of which no tile is kept.

    A linear kernel multiplies as Z·(Z'·block), at 2m flops for each sample and vector. Any other builds its
    tiles as it goes, which suits the few products that prediction needs.
    """

    fitted: FittedKernels
    targets: Cohort
    training: Cohort

    @property
    def rows(self) -> Tiling:
        return self.targets.tiling

    @property
    def columns(self) -> Tiling:
        return self.training.tiling

    @cached_property
    def diagonal(self) -> Floats:
        return np.concatenate(self.targets.each(_diagonal, self.fitted))

    def tile(self, i: int, j: int) -> Handle:
        return inline(np.asarray, self._unbuilt(i, j))

    def matmul(self, block: Floats) -> Floats:
        (kernel,), markers = self.fitted.kernels.values(), self.fitted.markers
        if isinstance(kernel, Linear):
            effects = self.training.back_project(markers, kernel.coding, block)
            return self.targets.project(markers, kernel.coding, effects / kernel.scale)
        tiles = {(i, j): self._unbuilt(i, j) for i in range(len(self.rows)) for j in range(len(self.columns))}
        return multiply(self.rows, self.columns, tiles, {}, False, block)

    @cached_property
    def _held(self) -> tuple[Handle, list[Handle], list[Handle]]:
        graph, count = Graph(), len(self.rows)
        shared = graph.share(self.fitted)
        fitted, *panels = graph.persist(
            [shared, *add_panels(graph, shared, [*self.targets.tiles, *self.training.tiles])]
        )
        return fitted, panels[:count], panels[count:]

    def _unbuilt(self, i: int, j: int) -> Handle:
        fitted, rows, columns = self._held
        return inline(_Unbuilt, fitted, rows[i], columns[j])


def _diagonal(calls: Calls, fitted: FittedKernels) -> Floats:
    return fitted.diagonal(fitted.panel(calls))[0]


def unstored(fitted: FittedKernels, targets: Cohort, training: Cohort) -> Mapping[str, Unstored]:
    return {name: Unstored(fitted.only([name]), targets, training) for name in fitted.kernels}
