"""Kernels fitted to training genotypes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from scalegk.genotypes.calls import Calls, HeldCalls, centred
from scalegk.genotypes.markers import Census, Coding, Markers
from scalegk.genotypes.products import Panel, cross_products, make_panel
from scalegk.kernels.base import Kernel, Pairs
from scalegk.kernels.linear import Linear
from scalegk.runtime.graph import Graph, Handle
from scalegk.variables import Floats

_FEATURES = 8  # summed into one draw of a non-linear kernel, which brings it near enough to normal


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

    def only(self, names: Iterable[str]) -> "FittedKernels":
        return FittedKernels({name: self.kernels[name] for name in names}, self.markers)

    def panel(self, calls: HeldCalls) -> Panel:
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

    def draw(self, calls: Calls, variances: Floats, draws: int, random: np.random.Generator) -> Floats:
        """Values with the covariance Σ variance × kernel, (samples, draws).

        Generators in the same state give any tiles of samples their values in the same draws.
        """

        def project(coding: Coding) -> Floats:
            return calls.project(centred(self.markers, coding), self._effects(draws, random))

        total = np.zeros((calls.samples, draws))
        for variance, kernel in zip(variances, self.kernels.values(), strict=True):
            features = 1 if isinstance(kernel, Linear) else _FEATURES
            for _ in range(features if variance else 0):
                total += np.sqrt(variance / features) * kernel.feature(project, random)
        return total

    def _effects(self, draws: int, random: np.random.Generator) -> Floats:
        effects = np.zeros((len(self.markers.mean), draws))
        effects[self.markers.varies] = random.standard_normal((self.markers.varies.sum(), draws))
        return effects


def fit_kernels(kernels: Mapping[str, Kernel], census: Census) -> FittedKernels:
    return FittedKernels({name: kernel.fit(census) for name, kernel in kernels.items()}, census.markers)


def add_panels(graph: Graph, fitted: Handle, calls: Sequence[Handle]) -> list[Handle]:
    return [graph.add(FittedKernels.panel, fitted, tile) for tile in calls]
