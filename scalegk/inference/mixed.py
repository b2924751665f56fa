"""The mixed model y = Fβ + Σ_k L·g_k + e on stored kernels. A trait or a fold is a choice of records."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from scalegk.errors import InputError, ScalegkError, some
from scalegk.inference.design import Basis, Design, full_rank
from scalegk.inference.reml import RemlFit, reml
from scalegk.linalg.contract import Solver
from scalegk.linalg.operators import Covariance, CrossCovariance, Identity, Mapped, Operator, RecordMap, SameSample
from scalegk.linalg.projection import Projection
from scalegk.linalg.tiled import KernelMatrix
from scalegk.runtime.journal import Journal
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
class Centred:
    """What reliabilities need: P; the weights u of the fit's mean sample; C·u; and P·c̄, where c̄ = L·C·u."""

    projection: Projection
    mean: Floats
    with_mean: Floats
    mean_weights: Floats


@dataclass(frozen=True, eq=False)
class Solved:
    """One fit. `basis` says which fixed effects were estimated, and `components` which variances."""

    components: list[str]
    basis: Basis
    estimates: RemlFit
    fixed: Floats
    fixed_se: Floats
    sample_weights: Floats
    centred: Centred | None


class MixedModel:
    """The model on one set of records. Traits that have the same records share it, and so its solver.

    Where a sample has several records, they share a permanent-environment effect, which would otherwise be
    taken for genetic variance.
    """

    def __init__(
        self,
        kernels: Mapping[str, KernelMatrix],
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

    def fit(self, y: Floats, centre_on: Flags | None = None, journal: Journal | None = None) -> Solved:
        """REML, and the solve at its variances. For reliabilities, give the samples to `centre_on`."""
        vectors, triangle = self.basis.vectors, self.basis.triangle
        fitted, rest = self._least_squares(y)
        estimates = reml(self.solver, vectors, rest, self.components, journal)
        projection, weights, centred = self._solve(estimates.variances, rest[:, None], centre_on)
        to_terms = np.linalg.inv(triangle)
        return Solved(
            self.components,
            self.basis,
            # log det F'V⁻¹F is for the design as it was given, and not for its orthonormal basis.
            replace(estimates, log_likelihood=estimates.log_likelihood - np.log(np.abs(triangle.diagonal())).sum()),
            to_terms @ (fitted + projection.root @ (projection.removed.T @ rest)),
            np.linalg.norm(to_terms @ projection.root, axis=1),
            self.records.to_samples(weights[:, 0]),
            centred,
        )

    def centred(self, variances: Floats, centre_on: Flags) -> Centred | None:
        """What reliabilities need, at variances that are already known."""
        return self._solve(variances, self.basis.vectors[:, :0], centre_on)[2]

    def cross(self, variances: Floats, kernels: list[KernelMatrix] | None = None) -> CrossCovariance:
        """The genetic covariance with the training samples: of themselves, or of the rows of `kernels`."""
        return CrossCovariance(variances[: len(self.kernels)], kernels or self.kernels, self.records)

    def _least_squares(self, y: Floats) -> tuple[Floats, Floats]:
        """Split `y` into coefficients on the basis and the rest. P ignores the first, which only adds rounding."""
        require_variation(y, "The trait")
        vectors, mean = self.basis.vectors, y.mean()
        if len(y) <= vectors.shape[1] + len(self.components):
            raise InputError(
                f"{len(y)} records are too few for {vectors.shape[1]} fixed effects and {len(self.components)} "
                "variances. Give more records, or fit a smaller model."
            )
        fitted = vectors.T @ (y - mean)
        rest = y - mean - vectors @ fitted
        if rest.var() <= 1e-20 * y.var() + (1e-14 * mean) ** 2:
            raise InputError("The fixed effects explain all of the variation, which leaves no variance to estimate.")
        same = np.flatnonzero(np.diff(self.records.sample) == 0)
        if len(same) and np.array_equal(y[same], y[same + 1]):
            raise InputError(
                f"Every sample with several records has the same value in all of them "
                f"({some(dict.fromkeys(self.solver.covariance.labels[same]))}). Remove the repeated rows."
            )
        fitted[0] += mean * len(y) ** 0.5
        return fitted, rest

    def _solve(
        self, variances: Floats, block: Floats, centre_on: Flags | None
    ) -> tuple[Projection, Floats, Centred | None]:
        """P, P·block and the centring, which all share one block solve."""
        inverse = self.solver.invert(variances)
        if centre_on is None:
            return *Projection.of(inverse, self.basis.vectors, block), None
        mean = centre_on / centre_on.sum()
        with_mean = self.cross(variances).matmul(mean[:, None])[:, 0]
        projection, solved = Projection.of(
            inverse, self.basis.vectors, np.column_stack([block, with_mean[self.records.sample]])
        )
        return projection, solved[:, :-1], Centred(projection, mean, with_mean, solved[:, -1])


def sharing_records(used: Mapping[str, Flags]) -> list[tuple[Flags, list[str]]]:
    """Group the traits that use the same records."""
    groups: dict[bytes, tuple[Flags, list[str]]] = {}
    for trait, flags in used.items():
        groups.setdefault(flags.tobytes(), (flags, []))[1].append(trait)
    return list(groups.values())
