"""scalegk's own stored objects: models, and kernels as whole symmetric matrices."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scalegk.errors import InputError
from scalegk.formats import zarr_io
from scalegk.runtime.tiling import Tiling
from scalegk.variables import FORMAT, FORMAT_VERSION, FORMAT_VERSIONS, Floats, Texts, format_attributes


def check_format(attributes: Mapping[Any, Any], kind: str, subject: str) -> None:
    if attributes.get(FORMAT) != kind:
        raise InputError(f"{subject} is not a scalegk {kind}.")
    if attributes.get(FORMAT_VERSION) not in range(1, FORMAT_VERSIONS[kind] + 1):
        raise InputError(
            f"{subject} has {kind} format version {attributes.get(FORMAT_VERSION)}, and this scalegk reads up to "
            f"version {FORMAT_VERSIONS[kind]}. Upgrade scalegk."
        )


def require_whole_model(path: Path) -> None:
    """Zarr would read a lost chunk as its fill value."""
    attributes, arrays = zarr_io.open_arrays(path)
    check_format(attributes, "model", str(path))
    for array in arrays.values():
        zarr_io.require_complete(array, path)


def write_model(model: xr.Dataset, path: Path) -> None:
    """What ``model.to_zarr`` does, without the import of distributed that it would cost a small fit."""
    zarr_io.write_dataset(model, path, {"samples": 4096, "records": 4096, "variants": 16384})


def open_model(path: Path) -> xr.Dataset:
    require_whole_model(path)
    return xr.open_zarr(path, consolidated=False, chunks=None)


class KernelWriter:
    """Writes the variable ``kernel``, one chunk for each tile. A chunk that is lost reads as NaN."""

    def __init__(self, path: Path, tiling: Tiling) -> None:
        shape, chunks = (tiling.length,) * 2, (tiling.sizes[0],) * 2
        self.array = zarr_io.create_array(
            path, "kernel", ("samples_0", "samples_1"), {}, shape=shape, chunks=chunks, dtype="<f8",
            fill_value=np.nan, compressor=None,
        )  # fmt: skip
        self.path = path

    def write(self, i: int, j: int, tile: Floats) -> None:
        zarr_io.write_chunk(self.array, (i, j), tile)
        if i != j:
            zarr_io.write_chunk(self.array, (j, i), tile.T)

    def finish(self, ids: Texts, attributes: Mapping[str, Any]) -> None:
        labels = xr.Dataset({"sample_id": ("samples", ids)}, attrs={**format_attributes("kernel"), **attributes})
        zarr_io.write_dataset(labels, self.path, {})
