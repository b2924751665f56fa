"""The mixed model y = Fβ + Σ_k L·g_k + e on stored kernels. A trait or a fold is a choice of records."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from scalegk.errors import InputError, ScalegkError
from scalegk.inference.design import Basis, Design, full_rank
from scalegk.inference.projection import Projection
from scalegk.inference.reml import RemlFit, reml
from scalegk.linalg.contract import Solver
from scalegk.linalg.operators import Covariance, CrossCovariance, Identity, Mapped, Operator, RecordMap, SameSample
from scalegk.linalg.tiled import TiledMatrix
from scalegk.variables import PERMANENT, RESIDUAL, Flags, Floats, Indexes, Texts


@dataclass(frozen=True, eq=False)
class Records:
    """Records sorted by sample, with their fixed design and each trait's values (NaN for missing)."""

    sample: Indexes
    design: Design
    traits: Mapping[str, Floats]

    def used(self, trait: str) -> Flags:
        return ~np.isnan(self.traits[trait])


def has_repeats(sample: Indexes) -> bool:
    return bool(np.any(sample[1:] == sample[:-1]))


def require_variation(y: Floats, subject: str) -> None:
    if np.ptp(y) == 0:
        raise InputError(f"{subject} is constant: all {len(y):,} records are {y[0]:g}, so it has no variance.")


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Say in any error which trait or fold it concerns."""
    try:
        yield
    except ScalegkError as error:
        raise type(error)(f"{subject}: {error}") from None


@dataclass(frozen=True, eq=False)
class Solved:
    """One fit. `basis` says which fixed effects were estimated, and `components` which variances."""

    components: list[str]
    basis: Basis
    estimates: RemlFit
    sample_weights: Floats


class MixedModel:
    """The model on one set of records. Traits that have the same records share it, and so its solver.

    Where a sample has several records, they share a permanent-environment effect, which would otherwise be
    taken for genetic variance.
    """

    def __init__(
        self,
        kernels: Mapping[str, TiledMatrix],
        sample_ids: Texts,
        sample: Indexes,
        design: Design,
        make_solver: Callable[[Covariance], Solver],
    ) -> None:
        self.kernels = list(kernels.values())
        self.records = RecordMap(sample, self.kernels[0].columns)
        terms: dict[str, Operator] = {name: Mapped(kernel, self.records) for name, kernel in kernels.items()}
        if has_repeats(sample):
            terms[PERMANENT] = SameSample(self.records)
        terms[RESIDUAL] = Identity(self.records.tiling)
        self.components = list(terms)
        self.basis = full_rank(design)
        self.solver = make_solver(Covariance(list(terms.values()), sample_ids[sample]))

    def fit(self, y: Floats) -> tuple[Solved, Projection]:
        require_variation(y, "The trait")
        estimates, projection = reml(self.solver, self.basis, y, self.components)
        return Solved(self.components, self.basis, estimates, self.records.to_samples(estimates.weights)), projection

    def projection(self, variances: Floats) -> Projection:
        """P at variances that are already known."""
        return Projection.of(self.solver.invert(variances), self.basis.vectors, self.basis.vectors[:, :0])[0]

    def cross(self, variances: Floats, kernels: list[TiledMatrix] | None = None) -> CrossCovariance:
        """The genetic covariance with the training samples: of themselves, or of the rows of `kernels`."""
        return CrossCovariance(variances[: len(self.kernels)], kernels or self.kernels, self.records)


def sharing_records(used: Mapping[str, Flags]) -> list[tuple[Flags, list[str]]]:
    """Group the traits that use the same records."""
    groups: dict[bytes, tuple[Flags, list[str]]] = {}
    for trait, flags in used.items():
        groups.setdefault(flags.tobytes(), (flags, []))[1].append(trait)
    return list(groups.values())
