"""What was written beside Zarr 3 opens beside any Zarr, and scalegk's own stores are the same beside all.

The zips of the released formats were written beside Zarr 2, so `make test-latest` tries the other direction.
"""

import shutil

import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import scalegk as sk
from scalegk.formats import zarr_io
from scalegk.runtime.places import Place
from tests.stored.write_with_zarr_3 import DS, ZIP, fit, variety, write_own_stores


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zarr-3")
    shutil.unpack_archive(ZIP, folder)
    return folder


@pytest.mark.parametrize("name", ["model-2.zarr", "model-3.zarr", "export.zarr"])
def test_a_model_predicts(name, written):
    expected = sk.predict(DS, model=fit())["genetic_value"]
    assert_allclose(sk.predict(DS, model=written / name)["genetic_value"], expected, atol=1e-7)


@pytest.mark.parametrize("name", ["genotypes.vcz", "genotypes-3.zarr"])
def test_genotypes_give_the_stored_kernel(name, written):
    kernel = sk.kernel_matrix(sk.open_genotypes(written / name), impute="mean")
    assert_allclose(kernel, sk.open_kernel(written / "kernel.zarr")["kernel"], atol=1e-12)


def test_own_stores_have_the_same_layout_and_values(written, tmp_path):
    write_own_stores(tmp_path)
    for name in ("genotypes.vcz", "kernel.zarr", "export.zarr"):
        for description in (written / name).glob("*/.zarray"):
            assert (tmp_path / description.relative_to(written)).read_bytes() == description.read_bytes()
        # Checksums follow the last bit, in which processors differ.
        earlier = xr.open_zarr(written / name, drop_variables="checksum")
        for variable, values in xr.open_zarr(tmp_path / name)[list(earlier)].variables.items():
            if variable in earlier.variables:
                xr.testing.assert_allclose(values, earlier[variable].variable, atol=1e-7)


def test_the_types_and_codecs_of_format_3(written):
    opened = zarr_io.open_dataset(Place.at(written / "variety.zarr"), frozenset())
    assert opened.attrs == variety().attrs
    for name, values in variety().items():
        assert opened[name].dims == values.dims
        assert opened[name].dtype == values.dtype or values.dtype.hasobject
        assert_array_equal(opened[name], values)


def test_shards_are_refused_by_name(written):
    with pytest.raises(sk.InputError, match=r"sharding_indexed.*xarray\.open_zarr"):
        sk.open_genotypes(written / "shards.zarr")


def test_a_lost_chunk_of_a_model_in_format_3_is_noticed(written, tmp_path):
    model = shutil.copytree(written / "model-3.zarr", tmp_path / "model.zarr")
    (model / "record_solution/c/0/0").unlink()
    with pytest.raises(sk.InputError, match="incomplete: record_solution"):
        sk.open_model(model)
