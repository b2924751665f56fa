"""Write zarr-3.zip, with what scalegk and xarray write beside Zarr 3. Run it as a module where that is installed."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import scalegk as sk
from tests import builders

ZIP = Path(__file__).resolve().with_name("zarr-3.zip")
X = builders.dosages(30, 20, 0.02)
DS = builders.dataset(X, y=builders.trait(np.nan_to_num(X), {"additive": 1}))


def fit():
    return sk.fit(DS, traits="y", impute="mean", keep_genotypes=True)


def write_own_stores(folder):
    """Write one store of each kind that scalegk writes itself."""
    sk.write_genotypes(DS, folder / "genotypes.vcz")
    sk.write_kernel(DS, folder / "kernel.zarr", impute="mean", runtime=sk.Runtime(tile_size=16))
    sk.export(fit(), folder / "export.zarr")


def variety():
    """Return arrays of many types, some of whose chunks hold only zeros."""
    counts = np.arange(35).reshape(5, 7) * (np.arange(5) > 1)[:, None]
    variables = {
        "small": (("rows", "columns"), counts.astype(np.int8)),
        "fractions": (("rows", "columns"), np.where(counts % 4 == 1, np.nan, counts / 8).astype(np.float32)),
        "flags": (("rows", "columns"), counts % 2 == 1),
        "objects": ("rows", np.array(["", "", "牛", "a b", "c"], object)),
        "letters": ("rows", np.array(["", "", "牛", "a b", "c"])),
        "single": ((), 2.5),
    }
    return xr.Dataset(variables, attrs={"nested": {"list": [1, 2]}})


def main():
    from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, TransposeCodec

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_own_stores(Path())
        for zarr_format in (2, 3):
            fit().to_zarr(f"model-{zarr_format}.zarr", zarr_format=zarr_format, consolidated=False)
        DS.chunk(variants=8, samples=16).to_zarr("genotypes-3.zarr")
        encoding = {
            "small": {"compressors": [BloscCodec()], "filters": [TransposeCodec(order=(1, 0))]},
            "fractions": {"compressors": [GzipCodec()], "serializer": BytesCodec(endian="big")},
            "flags": {"compressors": None, "chunk_key_encoding": {"name": "v2", "separator": "."}},
        }
        variety().chunk(rows=2, columns=3).to_zarr("variety.zarr", encoding=encoding)
        variety()[["small"]].to_zarr("shards.zarr", encoding={"small": {"chunks": (1, 7), "shards": (5, 7)}})
        shutil.make_archive(str(ZIP.with_suffix("")), "zip")


if __name__ == "__main__":
    main()
