"""The verb that puts a result beside the genotypes."""

import xarray as xr

from scalegk.api.verb import verb
from scalegk.results.joining import join_result
from scalegk.typedefs import Names, listed


@verb()
def add_results(ds: xr.Dataset, result: xr.Dataset, *, variables: Names = (), prefix: str = "") -> xr.Dataset:
    """Return `ds` with a result's values for its samples, records and variants, matched by their ids.

    The result may have fewer or more of them, in any order. xarray's own ``assign`` goes by position unless `ds` has an
    index, which sgkit's Datasets lack.

    Parameters
    ----------
    ds
        Genotypes, with any phenotypes and pedigree.
    result
        What `fit`, `predict`, `cross_validate` or `set_test` returned, or one trait of it.
    variables
        The variables to add. By default, all values of samples, records and variants.
    prefix
        A text to put before their names, so that the results of several models can lie side by side.

    Returns
    -------
    xarray.Dataset
        A copy of `ds` in its own order, indexed by its samples, with NaN where the result has no value. A dimension
        that `ds` or sgkit uses for something else, such as ``components``, gets the `prefix`, or else ``model_``.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=100, variants=200, seed=1)
    >>> model = sk.fit(ds.isel(samples=slice(80)), traits="trait")
    >>> scores = sk.predict(ds.isel(samples=[99, 90]), model=model)
    >>> ds = sk.add_results(ds, scores.sel(traits="trait"), variables="genetic_value")
    >>> ds["genetic_value"].dropna("samples")["samples"].values.tolist()
    ['S91', 'S100']
    """
    return join_result(ds, result, listed(variables), prefix)
