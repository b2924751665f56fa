"""The records of a model: their samples, fixed effects, phenotypes and weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from scalegk.inference.model.design import Design
from scalegk.inference.model.trend import TrendLevels
from scalegk.typedefs import Array, Flags, Floats, Indexes, Texts


@dataclass(frozen=True, eq=False)
class Records:
    """Phenotypic records, sorted by sample.

    Attributes
    ----------
    sample
        Each record's sample.
    design
        Their fixed effects.
    traits
        Each trait's values, with NaN for those that are missing.
    weights
        The precision weights of each trait that has any.
    labels
        Their labels in the columns that any random component names. An unknown parent is "".
    random
        The columns that are random terms.
    residual_by, residual_cov
        Any column for each of whose levels the residual has its own variance, and any covariance among its traits.
    entries
        In a model of parents, the records' own ids, whose places follow those of the samples.
    trend
        The samples' levels in the column of any genetic trend.
    origin
        Each record's place among the user's, if those lie along ``records``. Only the result of a fit reads it.
    """

    sample: Indexes
    design: Design
    traits: Mapping[str, Floats]
    weights: Mapping[str, Floats] = field(default_factory=dict)
    labels: Mapping[str, Texts] = field(default_factory=dict)
    random: Sequence[str] = ()
    residual_by: str = ""
    residual_cov: str = ""
    entries: Sequence[str] = ()
    trend: TrendLevels | None = None
    origin: Indexes | None = None

    def numbers(self, column: str) -> Floats:
        """Return the labels of a numeric column as numbers."""
        return self.labels[column].astype(float)

    def used(self, traits: Sequence[str]) -> Flags:
        """Return whether each record has a value of each trait, (traits, records)."""
        return ~np.isnan([self.traits[trait] for trait in traits])

    def precision(self, traits: Sequence[str]) -> Floats:
        """Return each record's weight, which is 1 for a trait that has none, (traits, records)."""
        return np.array([self.weights.get(trait, np.ones(len(self.sample))) for trait in traits])

    def repeated(self, used: Flags, with_checks: bool = False) -> Flags:
        """Return whether each trait has a sample with several `used` records or, `with_checks`, such a check."""
        counted = used if with_checks else used & ~self.design.of_checks
        return np.array([np.any(np.diff(self.sample[of_trait]) == 0) for of_trait in counted])

    def padded(self, values: Array, for_checks: object) -> Array:
        """Extend `values`, which has one for each record of a sample, to the records of checks."""
        check_records = len(self.sample) - len(values)
        return np.append(values, np.full(check_records, for_checks, values.dtype))


def residual_scales(precision: Floats) -> Floats:
    """Return each record's 1/weight, but at most ten times the upper decile.

    A few records with tiny weights hardly enter a fit, and must not make up most of its residual variance.
    """
    scales = 1 / precision
    return np.minimum(scales, 10 * np.quantile(scales, 0.9))
