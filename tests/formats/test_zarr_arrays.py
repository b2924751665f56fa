"""Stored arrays against NumPy's indexing and the zarr library's own reading and writing."""

import json

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis.extra.numpy import basic_indices
from numpy.testing import assert_array_equal

import scalegk as sk
from scalegk.formats import zarr_io
from scalegk.runtime.places import Place
from tests.stored.write_with_zarr_3 import variety

VALUES = np.arange(7 * 11 * 2).reshape(7, 11, 2)


def opened(path):
    return zarr_io.open_arrays(Place.at(path))[1]


def write(path):
    zarr_io.write_dataset(xr.Dataset({"x": (("a", "b", "c"), VALUES)}), path, {"a": 3, "b": 4})


@pytest.fixture(scope="module")
def array(tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    write(path)
    return opened(path)["x"]


@given(index=basic_indices(VALUES.shape, allow_ellipsis=False))
def test_any_slices_give_what_numpy_gives(array, index):
    index = np.index_exp[index]
    assert_array_equal(array[index], VALUES[index], strict=True)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_zarr_reads_what_is_written(is_lazy, tmp_path):
    ds = variety().assign(nothing=("none", np.empty(0)), name="one")
    zarr_io.write_dataset(ds.chunk(rows=3) if is_lazy else ds, tmp_path, {"rows": 2, "columns": 3})
    for read in (xr.open_zarr(tmp_path, consolidated=True), zarr_io.open_dataset(Place.at(tmp_path), frozenset())):
        assert read.attrs == ds.attrs
        for name, values in ds.items():
            assert read[name].dims == values.dims
            np.testing.assert_equal(read[name].values.tolist(), values.values.tolist())


@pytest.mark.parametrize(
    "options",
    [
        {"order": "F"},
        {"dtype": ">i4"},
        {"dimension_separator": "/"},
        {"compressor": None},
        {"compressor": numcodecs.Zlib(), "filters": [numcodecs.Delta("<i8")]},
        {"dtype": bool, "filters": [numcodecs.PackBits()]},
        {"dtype": "S3", "fill_value": b"no"},
        {"dtype": "f4", "fill_value": np.nan},
    ],
    ids=str,
)
def test_what_zarr_writes_in_format_2_is_read(options, tmp_path):
    (tmp_path / ".zgroup").write_text('{"zarr_format": 2}')
    options = {"dtype": "<i8", "fill_value": 1, "zarr_format": 2} | options
    if zarr.__version__.startswith("2."):
        options["zarr_version"] = options.pop("zarr_format")
    stored = zarr.create(VALUES.shape, chunks=(3, 4, 2), store=str(tmp_path / "x"), **options)
    stored[:3] = VALUES[:3].astype(stored.dtype)
    assert_array_equal(opened(tmp_path)["x"][()], stored[:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chunks": [3, 0, 2]}, "metadata .* damaged"),
        ({"shape": [7, 11]}, "metadata .* damaged"),
        ({"dtype": "nonsense"}, "metadata .* damaged"),
        ({"compressor": {"id": "unknown"}}, "metadata .* damaged.*unknown"),
        ({"compressor": {"id": "pickle"}}, "pickled"),
        ({"dtype": "<i4"}, "chunk of x .* damaged"),
    ],
    ids=str,
)
def test_a_wrong_description_is_a_clear_error(change, message, tmp_path):
    write(tmp_path)
    file = tmp_path / "x/.zarray"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(sk.InputError, match=message):
        opened(tmp_path)["x"][()]
