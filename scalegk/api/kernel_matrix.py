"""The verb that gives a kernel as a lazy array."""

from typing import overload

import xarray as xr

from scalegk.api.fit import fit
from scalegk.api.verb import verb
from scalegk.errors import InputError
from scalegk.kernels.spec import KernelLike, KernelsLike, named
from scalegk.results.indexed import indexed
from scalegk.runtime.resources import Runtime
from scalegk.workflow.kernel_matrix import lazy_kernels


@overload
def kernel_matrix(
    ds: xr.Dataset,
    *,
    kernel: KernelLike = ...,
    impute: str | None = ...,
    seed: int = ...,
    runtime: Runtime | None = ...,
) -> xr.DataArray: ...
@overload
def kernel_matrix(
    ds: xr.Dataset, *, kernels: KernelsLike, impute: str | None = ..., seed: int = ..., runtime: Runtime | None = ...
) -> xr.Dataset: ...
@verb(fit)
def kernel_matrix(
    ds: xr.Dataset,
    *,
    kernel: KernelLike | None = None,
    kernels: KernelsLike | None = None,
    impute: str | None = None,
    seed: int = 0,
    runtime: Runtime | None = None,
) -> xr.DataArray | xr.Dataset:
    """Return a kernel between all samples, as a lazy, Dask-backed array over ``samples_0`` × ``samples_1``.

    Nothing is read until it is computed, and then only one triangle of tiles is built. A kernel that must first learn
    more than allele counts (a bandwidth by rule, sampled calls, centroids, a rescaling, single-step) does that
    learning at once.

    Parameters
    ----------
    ds
        Genotypes in sgkit's layout.
    kernel
        A kernel or a SPEC; by default ``"additive"``.
    kernels
        In place of `kernel`, several, or a mapping from names to them. They share one pass over the genotypes when
        they are computed together.
    seed
        Seed of sampled calls and of centroids.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        The matrix of `kernel`, or a variable for each of `kernels`. The samples' ids are the coordinates.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=50, variants=200, seed=1)
    >>> matrix = sk.kernel_matrix(ds, kernel="gaussian:h=1")
    >>> matrix.shape
    (50, 50)
    >>> round(float(matrix[0, 0]), 6)
    1.0
    """
    if kernel is not None and kernels is not None:
        raise InputError("Give either kernel, for one matrix, or kernels, for a Dataset of several.")
    recipes = named([kernel or "additive"] if kernels is None else kernels, impute)
    matrices = indexed(lazy_kernels(ds, recipes, seed, runtime or Runtime()), ds)
    return matrices[next(iter(recipes))] if kernels is None else matrices
