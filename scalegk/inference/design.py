"""The fixed effects: their design matrix, and its reduction to full rank."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from scalegk.errors import InputError
from scalegk.variables import INTERCEPT, Flags, Floats, Indexes, Texts

MOST_LEVELS = 2000
_ALIASED = 1e-7  # a column is aliased if less than this share of its length is its own


@dataclass(frozen=True, eq=False)
class Design:
    """The intercept, the covariates, and an indicator for every level of every factor.

    `factor` gives the number of each column's factor, or −1.
    """

    matrix: Floats
    terms: Texts
    factor: Indexes

    def __getitem__(self, rows: Flags | Indexes) -> "Design":
        return Design(self.matrix[rows], self.terms, self.factor)


def make_design(records: int, covariates: Mapping[str, Floats], factors: Mapping[str, Texts]) -> Design:
    """The design of complete records. A level's term is called ``factor=level``."""
    blocks: list[np.ndarray] = [np.ones((records, 1)), *(values[:, None] for values in covariates.values())]
    terms, factor = [INTERCEPT, *covariates], [-1] * len(blocks)
    for number, (name, labels) in enumerate(factors.items()):
        levels, codes = coded(labels)
        if len(levels) > MOST_LEVELS:
            raise InputError(
                f"The factor {name!r} has {len(levels):,} levels, and the limit is {MOST_LEVELS:,}. "
                "If it is a measurement, give it as a covariate."
            )
        blocks.append(codes[:, None] == np.arange(len(levels)))
        terms += [f"{name}={level}" for level in levels]
        factor += [number] * len(levels)
    if len(set(terms)) < len(terms):
        twice = next(term for term in terms if terms.count(term) > 1)
        raise InputError(f"Two fixed effects would both be called {twice!r}. Rename that column.")
    return Design(np.hstack(blocks), np.array(terms, object), np.array(factor))


def coded(labels: Texts) -> tuple[list[str], Indexes]:
    """The distinct labels, whole numbers first and by value, and each label's place among them."""
    levels = sorted(set(labels), key=lambda label: (0, int(label), label) if label.isdecimal() else (1, 0, label))
    place = {level: k for k, level in enumerate(levels)}
    return levels, np.array([place[label] for label in labels], np.intp)


@dataclass(frozen=True, eq=False)
class Basis:
    """An orthonormal basis of the design's columns: ``matrix[:, kept] = vectors @ triangle``.

    Working in it keeps REML well conditioned whatever the covariates' units and offsets. `aliased` lists the
    columns that were dropped as combinations of earlier ones, other than each factor's baseline level.
    """

    vectors: Floats
    triangle: Floats
    kept: Indexes
    aliased: Indexes

    def estimable(self, training: Floats, others: Floats) -> Flags:
        """Whether each row of `others` obeys the relations that tie the dropped columns to the kept ones.

        A row that does not, such as one with an unseen level, has no defined prediction.
        """
        dropped = np.setdiff1d(np.arange(training.shape[1]), self.kept)
        means = training.mean(axis=0)
        training, others = training - means, others - means
        relation = np.linalg.solve(self.triangle[1:, 1:], self.vectors[:, 1:].T @ training[:, dropped])
        gap = np.abs(others[:, dropped] - others[:, self.kept[1:]] @ relation)
        slack = 1e-5 * np.abs(training[:, dropped]).max(axis=0) + 1e-12 * np.abs(means[dropped])
        return np.all(gap <= slack, axis=1)


def full_rank(design: Design) -> Basis:
    """Drop levels without records, each factor's first level, and columns aliased with earlier ones."""
    matrix = design.matrix
    candidate = (design.factor < 0) | matrix.any(axis=0)
    for number in range(design.factor.max() + 1):
        candidate[np.argmax(candidate & (design.factor == number))] = False
    vectors = np.empty((np.count_nonzero(candidate), len(matrix)))
    vectors[0], kept, aliased = len(matrix) ** -0.5, [0], []
    for column in np.flatnonzero(candidate)[1:]:
        values = matrix[:, column] - matrix[:, column].mean()
        length = np.linalg.norm(values)
        for _ in range(2):  # once is not enough for columns that are nearly parallel
            values -= (vectors[: len(kept)] @ values) @ vectors[: len(kept)]
        own = np.linalg.norm(values)
        if own > _ALIASED * length + 1e-13 * np.linalg.norm(matrix[:, column]):
            vectors[len(kept)] = values / own
            kept.append(column)
        else:
            aliased.append(column)
    basis = vectors[: len(kept)].T
    means = matrix[:, kept].mean(axis=0)
    triangle = np.triu(basis.T @ (matrix[:, kept] - means))
    triangle[0] = means * len(matrix) ** 0.5
    return Basis(np.ascontiguousarray(basis), triangle, np.array(kept), np.array(aliased, np.intp))
