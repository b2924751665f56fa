"""The verb that opens a saved model."""

import xarray as xr

from scalegk.api.verb import verb
from scalegk.results.indexed import indexed
from scalegk.results.saved import open_saved
from scalegk.typedefs import PathLike


@verb()
def open_model(path: PathLike) -> xr.Dataset:
    """Open a saved or an exported model, checking its format version and that no part is lost.

    Parameters
    ----------
    path
        The Zarr store, a folder of results that holds ``model.zarr``, or the file that ``to_netcdf`` wrote.

    Returns
    -------
    xarray.Dataset
        The model, as `fit` or `export` returned it.

    Examples
    --------
    >>> import scalegk as sk
    >>> model = sk.fit(sk.simulate(samples=100, variants=200, seed=1), traits="trait")
    >>> _ = model.to_zarr("model.zarr")
    >>> sk.open_model("model.zarr")["traits"].values.tolist()
    ['trait']
    """
    return indexed(open_saved(path))
