"""Kernels fitted to training genotypes, and the tasks that build their tiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import getitem

import numpy as np

from scalegk.genotypes.calls import Calls
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.markers import Census, Coding, Markers
from scalegk.genotypes.products import Panel, cross_products, make_panel
from scalegk.kernels.base import Kernel, Pairs
from scalegk.linalg.tiled import TiledMatrix
from scalegk.runtime.graph import Graph, Handle
from scalegk.variables import Floats


@dataclass(frozen=True, eq=False)
class FittedKernels:
    """The kernels of one model, with all that they learnt from the training samples.

    One `block` serves training and prediction, so new samples are never centred on themselves.
    """

    kernels: Mapping[str, Kernel]
    markers: Markers

    @property
    def codings(self) -> frozenset[Coding]:
        return frozenset().union(*(kernel.codings for kernel in self.kernels.values()))

    def panel(self, calls: Calls) -> Panel:
        return make_panel(calls, self.markers, self.codings)

    def block(self, rows: Panel, columns: Panel | None) -> list[Floats]:
        """Each kernel between two panels, from one cross-product. None stands for `rows` again."""
        products = cross_products(rows, columns, self.markers, self.codings)
        if columns is None:
            for coding, product in products.items():
                np.fill_diagonal(product, rows.norms[coding])  # so that a sample's distance to itself is 0
        left = {coding: norms[:, None] for coding, norms in rows.norms.items()}
        pairs = Pairs(products, left, (columns or rows).norms)
        return [kernel.evaluate(pairs) for kernel in self.kernels.values()]

    def diagonal(self, panel: Panel) -> Floats:
        """Each kernel between each sample and itself, (kernels, samples)."""
        pairs = Pairs(panel.norms, panel.norms, panel.norms)
        return np.stack([kernel.evaluate(pairs) for kernel in self.kernels.values()])


def fit_kernels(kernels: Mapping[str, Kernel], census: Census) -> FittedKernels:
    return FittedKernels({name: kernel.fit(census) for name, kernel in kernels.items()}, census.markers)


def add_panels(graph: Graph, fitted: Handle, calls: Sequence[Handle]) -> list[Handle]:
    return [graph.add(FittedKernels.panel, fitted, tile) for tile in calls]


def add_triangle(graph: Graph, fitted: Handle, panels: Sequence[Handle]) -> dict[tuple[int, int], Handle]:
    """Add a task for each tile on or below the diagonal. Each gives a list, with one array for each kernel."""
    return {
        (i, j): graph.add(FittedKernels.block, fitted, rows, None if i == j else panels[j])
        for i, rows in enumerate(panels)
        for j in range(i + 1)
    }


def build(fitted: FittedKernels, training: Cohort, new: Cohort | None = None) -> list[TiledMatrix]:
    """Each kernel among the `training` samples (one triangle), or between `new` samples and them."""
    graph = Graph()
    shared = graph.share(fitted)
    columns = add_panels(graph, shared, training.tiles)
    if new is None:
        blocks = add_triangle(graph, shared, columns)
    else:
        blocks = {
            (i, j): graph.add(FittedKernels.block, shared, rows, panel)
            for i, rows in enumerate(add_panels(graph, shared, new.tiles))
            for j, panel in enumerate(columns)
        }
    count = range(len(fitted.kernels))
    tiles = graph.persist_all(
        {(k, at): graph.add(getitem, block, k) for at, block in blocks.items() for k in count}, "Building kernels"
    )
    return [
        TiledMatrix((new or training).tiling, training.tiling, {at: tiles[k, at] for at in blocks}, new is None)
        for k in count
    ]


def diagonals(fitted: FittedKernels, cohort: Cohort) -> Floats:
    """Each kernel between each sample and itself, (kernels, samples)."""
    graph = Graph()
    shared = graph.share(fitted)
    keys = [graph.add(FittedKernels.diagonal, shared, panel) for panel in add_panels(graph, shared, cohort.tiles)]
    return np.concatenate(graph.compute(keys), axis=1)
