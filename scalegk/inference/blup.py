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
from scalegk.inference.mixed import Centred
from scalegk.inference.sampling import Simulation
from scalegk.kernels.fitted import FittedKernels
from scalegk.linalg.operators import CrossCovariance
from scalegk.variables import Flags, Floats


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that scores samples for one trait.

    `weights` is L'Py, and `shift` comes from `dominance_shift`. Without `centred` there are no reliabilities,
    and with `simulation` they are estimated.
    """

    fitted: FittedKernels
    weights: Floats
    shift: Floats
    centred: Centred | None
    simulation: Simulation | None

    def score(self, targets: Cohort, has_calls: Flags, cross: CrossCovariance) -> dict[str, Floats]:
        centred, columns = self.centred, [self.weights[:, None]]
        if centred is not None:
            on_records = np.column_stack([centred.mean_weights, centred.projection.removed])
            columns += [centred.mean[:, None], cross.records.to_samples(on_records)]
        products = cross.products(np.hstack(columns))
        values = {"genetic_value": products[:, :, 0].sum(axis=0)}
        if centred is not None:
            values |= self._errors(centred, targets, has_calls, cross, products[:, :, 1:].sum(axis=0))
        if has_breeding_value(self.fitted):
            values["breeding_value"] = breeding_values(self.fitted, targets, products[:, :, 0], self.shift)
        return {name: np.where(has_calls, column, np.nan) for name, column in values.items()}

    def _errors(
        self, centred: Centred, targets: Cohort, has_calls: Flags, cross: CrossCovariance, products: Floats
    ) -> dict[str, Floats]:
        """The columns of `products` are C times: the mean's weights, L'Pc̄, and L'B."""
        prior = cross.diagonal()
        centred_prior = prior - 2 * products[:, 0] + centred.mean @ centred.with_mean
        # c'Pc − c̃'Pc̃, which is known exactly either way.
        by_mean = 2 * products[:, 1] - centred.with_mean[cross.records.sample] @ centred.mean_weights
        if self.simulation is None:
            explained = centred.projection.inverse.quadratic_forms(cross) - np.square(products[:, 2:]).sum(axis=1)
            reliability, error = (explained - by_mean) / np.where(centred_prior > 0, centred_prior, np.inf), 0 * prior
        else:
            reliability, error = self.simulation.reliabilities(centred, targets, cross, has_calls)
            explained = reliability * centred_prior + by_mean
        # Only rounding, or the stated error, can put either outside its range.
        se = np.sqrt(np.maximum(prior - explained, 0))
        return {"se": se, "reliability": reliability.clip(0, 1), "reliability_error": error}
