"""The part of the genetic value that is passed on.

Su's dominance is coded by genotype, so the additive term alone is not the breeding value: an allele's
substitution effect is a + (q − p)·d (Vitezica et al. 2013).
"""

import numpy as np

from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.markers import Coding
from scalegk.kernels.fitted import FittedKernels
from scalegk.kernels.linear import Additive, Dominance
from scalegk.variables import Floats


def has_breeding_value(fitted: FittedKernels) -> bool:
    return any(isinstance(kernel, Additive) for kernel in fitted.kernels.values())


def dominance_shift(fitted: FittedKernels, training: Cohort, variances: Floats, weights: Floats) -> Floats:
    """(q − p)·d̂ for each marker, where d̂ = variance/scale × W'·weights."""
    markers, kernels = fitted.markers, fitted.kernels.values()
    multiplier = sum(v / k.scale for v, k in zip(variances, kernels, strict=True) if isinstance(k, Dominance))
    if not multiplier:
        return np.zeros(len(markers.mean))
    return (
        multiplier
        * training.back_project(markers, Coding.HETEROZYGOSITY, weights[:, None])[:, 0]
        * (1 - 2 * markers.frequency)
    )


def breeding_values(fitted: FittedKernels, cohort: Cohort, by_kernel: Floats, shift: Floats) -> Floats:
    """`by_kernel` holds each kernel term's BLUP for the samples of `cohort`."""
    additive = by_kernel[[isinstance(kernel, Additive) for kernel in fitted.kernels.values()]].sum(axis=0)
    return additive + cohort.project(fitted.markers, Coding.DOSAGE, shift[:, None])[:, 0] if shift.any() else additive
