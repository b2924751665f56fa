"""The verb that gives the limit which the markers set on prediction."""

from collections.abc import Iterable

import xarray as xr

from scalegk.api.fit import fit
from scalegk.api.verb import verb
from scalegk.results.indexed import indexed
from scalegk.runtime.resources import Runtime
from scalegk.workflow.accuracy_bound import Loci, bound_accuracy


@verb(fit)
def accuracy_bound(
    ds: xr.Dataset,
    *,
    heritability: float,
    loci: Loci | None = None,
    test: Iterable[str] | None = None,
    seed: int = 0,
    runtime: Runtime | None = None,
) -> xr.Dataset:
    """Return the bound R² ≤ h²·[1 − (1 − b)²] of de los Campos et al. (2013), on the prediction of phenotypes.

    b is the slope of a sample's marker relationships with the training samples on those at the causal loci.

    Parameters
    ----------
    ds
        Genotypes in sgkit's layout.
    heritability
        The trait's h², between 0 and 1.
    seed
        Seed of the choice of loci.
    loci
        The variants that stand in for the causal loci, and are left out of the markers: their ids, a file of
        them, or how many to take at random. By default a fifth, and at most 5,000.
    test
        Ids of the test samples, with all others as the training set. By default, each sample against the rest.

    Returns
    -------
    xarray.Dataset
        ``relationship_slope`` and ``r2_bound`` for each test sample, and ``mean_r2_bound`` at their mean slope.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=100, variants=500, seed=1)
    >>> 0 < sk.accuracy_bound(ds, heritability=0.5)["mean_r2_bound"].item() <= 0.5
    True
    """
    return indexed(bound_accuracy(ds, heritability, loci, test, seed, runtime or Runtime()), ds)
