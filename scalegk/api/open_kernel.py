"""The verb that opens a kernel from a file."""

import xarray as xr

from scalegk.api.verb import verb
from scalegk.formats.tables.frames import TableLike
from scalegk.results.indexed import indexed
from scalegk.workflow.kernel_matrix import lazy_kernel_of_file


@verb()
def open_kernel(location: TableLike) -> xr.Dataset:
    """Open a kernel as a lazy Dataset. In `fit`, it stands in for genotypes that no kernel needs.

    Parameters
    ----------
    location
        A tile store on a path or behind a URL; a GRM of GCTA or PLINK, such as a ``.grm.bin`` or a ``.rel``; or a
        labelled table or DataFrame. A store's tiles are checked against their checksums as they are read.

    Returns
    -------
    xarray.Dataset
        The whole symmetric ``kernel``, over ``samples_0`` × ``samples_1``, and ``sample_id``.

    Examples
    --------
    >>> import scalegk as sk
    >>> sk.write_kernel(sk.simulate(samples=50, variants=200, seed=1), "G.zarr")
    >>> sk.open_kernel("G.zarr")["kernel"].dims
    ('samples_0', 'samples_1')
    """
    return indexed(lazy_kernel_of_file(location))
