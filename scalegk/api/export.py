"""The verb that exports a model as marker effects."""

import xarray as xr

from scalegk.api.verb import verb
from scalegk.results.export import export_model
from scalegk.results.indexed import indexed
from scalegk.typedefs import PathLike


@verb()
def export(
    model: xr.Dataset | PathLike, out: PathLike | None = None, *, mac: int = 0, overwrite: bool = False
) -> xr.Dataset:
    """Reduce a linear model to its marker effects, to give to someone who may not see the training set.

    `predict` takes the result, and gives the same genetic and breeding values, without standard errors. It holds
    the names of the traits and, for each marker that the model uses, its name, position, alleles, mean dosage and
    effects. It holds no sample id, record, factor level, path or date. The mean dosages and effects are still
    statistics of the training set, and those of a very rare allele are about its few carriers.

    Parameters
    ----------
    model
        What `fit` returned, or the path of a saved model. Its genetic terms must be additive or dominance kernels
        on markers, with any weights, by any method; or it is a model of `fit_markers` with no polygenic term.
    out
        Where to write the result, as ``FILE.zarr``.
    mac
        Leave out the markers with fewer copies of the minor allele among the training samples. This changes the
        predictions, so by default none is left out.
    overwrite
        Whether to replace an earlier `out`.

    Returns
    -------
    xarray.Dataset
        The exported model.

    Examples
    --------
    >>> import scalegk as sk
    >>> ds = sk.simulate(samples=100, variants=200, seed=1)
    >>> exported = sk.export(sk.fit(ds, traits="trait"), "effects.zarr")
    >>> "sample_id" in exported
    False
    >>> sk.predict(ds, model="effects.zarr")["genetic_value"].shape
    (1, 100)
    """
    return indexed(export_model(model, out, mac, overwrite))
