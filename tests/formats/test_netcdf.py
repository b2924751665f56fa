"""Results go to NetCDF by xarray's own method, and come back as they were."""

import shutil

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import scalegk as sk
from scalegk.formats import netcdf
from scalegk.results.indexed import indexed
from tests import builders

X = builders.dosages(30, 40)
DS = builders.dataset(X, "call_dosage", prefix="Kuh ö", y=builders.trait(X, {"additive": 1}), herd=["a", "b"] * 15)


@pytest.fixture(scope="module")
def model():
    return sk.fit(DS, traits="y", kernels=["additive", "gaussian"], factors="herd", keep_genotypes=True)


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_a_model_comes_back_and_predicts(engine, model, tmp_path):
    path = tmp_path / "model.nc"
    model.to_netcdf(path, engine=engine)
    xr.testing.assert_identical(sk.open_model(path), model)
    expected = sk.predict(DS, model=model)
    for saved in (path, xr.load_dataset(path)):
        assert_allclose(sk.predict(DS, model=saved)["se"], expected["se"])
    assert xr.load_dataset(path)["se"].sel(samples="Kuh ö3") == model["se"][0, 3]
    sk.open_model(path).to_zarr(tmp_path / "model.zarr")


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_every_type_survives(engine, tmp_path):
    variables = {
        "checksum": ("a", np.array([2**64 - 1, 0], np.uint64)),
        "position": ("a", [2**40, -1]),
        "byte": ("a", np.array([255, 0], np.uint8)),
        "flag": ("a", [True, False]),
        "blank": ("a", np.array(["", ""], object)),
        "nothing": (("a", "b"), np.empty((2, 0), object)),
    }
    attributes = {
        "none": None,
        "blank": "",
        "flag": True,
        "one": ["x"],
        "no": [],
        "seed": 2**40,
        "nested": {"a": [0.1]},
    }
    ds = xr.Dataset(variables, attrs=attributes)
    indexed(ds).to_netcdf(tmp_path / "types.nc", engine=engine)
    restored = netcdf.open_result(tmp_path / "types.nc")
    xr.testing.assert_identical(restored, ds)
    assert restored.dtypes == ds.dtypes
    assert restored.attrs == attributes


def test_joined_files_keep_their_longest_label(tmp_path):
    for trait in ("y", "yield"):
        indexed(xr.Dataset(coords={"traits": [trait]})).to_netcdf(tmp_path / f"{trait}.nc")
    joined = xr.concat([xr.load_dataset(tmp_path / f"{trait}.nc") for trait in ("y", "yield")], "traits")
    assert netcdf.decoded(joined)["traits"].values.tolist() == ["y", "yield"]


def test_a_validation_is_reported_from_its_file(tmp_path):
    sk.cross_validate(DS, traits="y", folds=2).to_netcdf(tmp_path / "cv.nc")
    sk.write_report(xr.load_dataset(tmp_path / "cv.nc"), tmp_path / "report.html")
    with pytest.raises(sk.InputError, match="not a scalegk model"):
        sk.open_model(tmp_path / "cv.nc")


def test_the_models_of_an_earlier_format_go_to_netcdf(tmp_path):
    shutil.unpack_archive(builders.STORED / "format-1.zip", tmp_path)
    for name in ("gblup", "bayes-a"):
        model = sk.open_model(tmp_path / f"{name}.zarr")
        model.to_netcdf(tmp_path / "model.nc")
        xr.testing.assert_identical(sk.open_model(tmp_path / "model.nc"), model)


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_a_truncated_file_is_refused(engine, model, tmp_path):
    path = tmp_path / "model.nc"
    model.to_netcdf(path, engine=engine)
    content = path.read_bytes()
    for length in (0, 50, len(content) - 100):
        path.write_bytes(content[:length])
        with pytest.raises(sk.InputError, match="damaged"):
            sk.open_model(path)
