"""Genetic values with their standard errors and reliabilities, for training and new samples alike.

With C the covariance of the summed kernel terms, and c_i its column between sample i and the records,

    PEV_i = C_ii − c_i'Pc_i            reliability_i = c̃_i'Pc̃_i / C̃_ii

The tilde centres on the mean of the fit's samples. Without it a kernel's constant part, which is
confounded with the intercept, would count as error.
"""

from dataclasses import dataclass

import numpy as np

from scalegk.genotypes.cohort import Cohort
from scalegk.inference.breeding import breeding_values, has_breeding_value
from scalegk.inference.projection import Projection
from scalegk.kernels.fitted import FittedKernels, diagonals
from scalegk.linalg.operators import CrossCovariance
from scalegk.variables import Flags, Floats


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """What the errors of any targets need: P, the weights u of the mean sample, u'Cu, Pc̄ and c̄'Pc̄."""

    projection: Projection
    mean: Floats
    mean_variance: float
    mean_weights: Floats
    mean_explained: float

    @classmethod
    def of(cls, projection: Projection, training: CrossCovariance, centre_on: Flags) -> "Uncertainty":
        mean = centre_on / centre_on.sum()
        with_mean = training.products(mean[:, None]).sum(axis=0)[:, 0]
        at_records = with_mean[training.records.sample]
        weights = projection.apply(at_records[:, None])[:, 0]
        return cls(projection, mean, float(mean @ with_mean), weights, float(at_records @ weights))

    def errors(self, cross: CrossCovariance, own: Floats) -> tuple[Floats, Floats]:
        """The standard error and reliability of each target. `own` is K_ii, (kernels, targets)."""
        on_records = np.column_stack([self.mean_weights, self.projection.removed])
        products = cross.products(np.column_stack([self.mean, cross.records.to_samples(on_records)])).sum(axis=0)
        prior = cross.variances @ own
        explained = self.projection.inverse.quadratic_forms(cross) - np.square(products[:, 2:]).sum(axis=1)
        centred_prior = prior - 2 * products[:, 0] + self.mean_variance
        centred_explained = explained - 2 * products[:, 1] + self.mean_explained
        reliability = np.divide(centred_explained, centred_prior, out=np.zeros(len(prior)), where=centred_prior > 0)
        # Only rounding can put either outside its range.
        return np.sqrt(np.maximum(prior - explained, 0)), reliability.clip(0, 1)


def genetic_values(
    fitted: FittedKernels,
    targets: Cohort,
    has_calls: Flags,
    cross: CrossCovariance,
    weights: Floats,
    shift: Floats,
    uncertainty: Uncertainty | None,
) -> dict[str, Floats]:
    """All that is reported for each target. `weights` is L'Py, and `shift` comes from `dominance_shift`."""
    by_kernel = cross.products(weights[:, None])[:, :, 0]
    values = {"genetic_value": by_kernel.sum(axis=0)}
    if uncertainty is not None:
        values["se"], values["reliability"] = uncertainty.errors(cross, diagonals(fitted, targets))
    if has_breeding_value(fitted):
        values["breeding_value"] = breeding_values(fitted, targets, by_kernel, shift)
    return {name: np.where(has_calls, column, np.nan) for name, column in values.items()}
