import gzip
import shutil

import bed_reader
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import scalegk as sk
from scalegk.dataset.genotypes import source_of
from scalegk.genotypes.source import BedSource
from tests import builders
from tests.reference import dense

X = builders.dosages(43, 70, 0.05)


def dosages(ds):
    if "call_dosage" in ds:
        return ds["call_dosage"].values.T
    calls = ds["call_genotype"].values
    return np.where((calls < 0).any(axis=2), np.nan, calls.sum(axis=2)).T


@pytest.fixture
def bed(tmp_path):
    return builders.write_bed(tmp_path / "x.bed", X)


@pytest.mark.parametrize("tile_size", [None, 5, 14])
def test_a_bed_goes_straight_to_bit_planes(bed, tile_size):
    ds = sk.open_genotypes(bed)
    assert_array_equal(dosages(ds), X)
    assert ds["variant_allele"].values[0].tolist() == ["A", "G"]
    assert isinstance(source_of(ds.assign(y=("samples", X[:, 0]))), BedSource)
    assert_allclose(
        sk.kernel_matrix(ds, impute="mean", runtime=sk.Runtime(tile_size=tile_size)),
        dense.kernel("additive", X),
        atol=1e-12,
    )


def test_a_bed_that_was_subset_or_changed_is_read_as_it_now_is(bed):
    ds = sk.open_genotypes(bed)
    assert_allclose(
        sk.kernel_matrix(ds.isel(samples=np.s_[::-1]), impute="mean"), dense.kernel("additive", X[::-1]), atol=1e-12
    )
    changed = X.copy()
    ds["call_genotype"][:9] = -1
    changed[:, :9] = np.nan
    assert_allclose(sk.kernel_matrix(ds, impute="mean"), dense.kernel("additive", changed), atol=1e-12)


def test_a_fam_with_tabs_extra_columns_and_awkward_ids(bed):
    names = ["007", "1E5", "NA", "é 1", *builders.ids(39)]
    bed.with_suffix(".fam").write_text("".join(f"f\t{name}\t0\t0\t1\t-9\t2.5\r\n" for name in names) + "\n", "utf-8")
    assert sk.open_genotypes(bed)["sample_id"].values.tolist() == names


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda bed: bed.write_bytes(bed.read_bytes()[:-5]), "has 768 bytes.*need 773"),
        (lambda bed: bed.write_bytes(b""), "has 0 bytes"),
        (lambda bed: bed.write_bytes(b"chr" + bed.read_bytes()[3:]), "not a variant-major"),
        (lambda bed: bed.with_suffix(".bim").write_text("1 a 0 1 A G\n"), "1 variants"),
        (lambda bed: bed.with_suffix(".bim").write_text("1 a 0 1\n"), "row 1, has 4 columns"),
        (lambda bed: bed.with_suffix(".fam").unlink(), r"x\.fam: No such file"),
    ],
)
def test_damaged_plink_files(bed, damage, cause):
    damage(bed)
    with pytest.raises(sk.InputError, match=cause):
        sk.open_genotypes(bed)


@pytest.mark.parametrize(
    ("values", "expected", "options"),
    [
        (X, X, {}),
        (X - 1, X, {}),
        (X / 2, X, {}),
        (X * 0.9, X * 0.9, {}),
        (X.clip(0, 1), 2 * X.clip(0, 1), {}),
        (X.clip(0, 1), X.clip(0, 1), {"coding": "012"}),
        (2 * X, 2 * X, {"ploidy": 4}),
        (np.nan_to_num(X, nan=9), X, {"missing": 9}),
    ],
)
def test_dosage_codings(values, expected, options, tmp_path):
    assert_array_equal(
        dosages(sk.open_genotypes(builders.write_dosages(tmp_path / "x.csv", values), **options)), expected
    )


def test_rows_of_single_digits_and_rows_that_are_only_as_long(tmp_path):
    (tmp_path / "calls.csv").write_text("id,m1,m2,m3\na,0,1,2\nb,2,9,0\nc,,01,2\nd,1,.,0\n")
    dosages = sk.open_genotypes(tmp_path / "calls.csv", missing=9)["call_dosage"].values.T
    assert_array_equal(dosages, [[0, 1, 2], [2, np.nan, 0], [np.nan, 1, 2], [1, np.nan, 0]])


def test_a_gzipped_table_with_decimal_commas(tmp_path):
    (tmp_path / "x.csv.gz").write_bytes(gzip.compress("\ufeffa;id;b\r\n0,5;01;2\r\n;1;1,25\r\n".encode()))
    ds = sk.open_genotypes(tmp_path / "x.csv.gz")
    assert ds["sample_id"].values.tolist() == ["01", "1"]
    assert_array_equal(dosages(ds), [[0.5, 2], [np.nan, 1.25]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,a,b\nx,0,1\ny,2,AG\n", "row 3, column 'b': 'AG' is not a dosage"),
        ("id,a,b\nx,0,1\ny,3,2\n", "row 3, column 'a': 3 is outside 0 to 2"),
        ("id,a,b\nx,0,-1\ny,1,2\n", "row 2, column 'b': -1 is outside.*--missing-call"),
        ("id,a,b\nx,0,1\ny,1\nz,1,1\n", "row 3, has 2 cells"),
        ("id,a,a\nx,0,1\n", "'a' unnamed or twice"),
        ("id,a,b\n", "no rows"),
        ("", "not a table"),
    ],
)
def test_bad_dosage_tables(text, cause, tmp_path):
    (tmp_path / "x.csv").write_text(text)
    with pytest.raises(sk.InputError, match=cause):
        sk.open_genotypes(tmp_path / "x.csv")


def test_conversions_keep_fractions_and_return_to_plink(bed, tmp_path, cli):
    cli("convert", builders.write_dosages(tmp_path / "f.csv", X * 0.9), tmp_path / "f.vcz")
    assert_array_equal(dosages(xr.open_zarr(tmp_path / "f.vcz")), X * 0.9)
    assert "biallelic hard calls" in cli("convert", tmp_path / "f.vcz", tmp_path / "f.bed", status=2).stderr
    cli("convert", bed, tmp_path / "x.vcz")
    cli("convert", tmp_path / "x.vcz", tmp_path / "back.bed")
    with bed_reader.open_bed(tmp_path / "back.bed") as back:
        assert_array_equal(back.read(), X)
        assert (back.allele_1[0], back.iid[42], back.sid[69]) == ("G", "s42", "m69")


def test_a_store_that_sgkit_saved(tmp_path, sgkit):
    sgkit.save_dataset(builders.dataset(X).chunk(variants=16, samples=10), tmp_path / "x.zarr")
    assert_array_equal(dosages(sk.open_genotypes(tmp_path / "x.zarr")), X)
    (tmp_path / "x.zarr" / "call_genotype" / "0.0.0").write_bytes(b"not a chunk")
    with pytest.raises(sk.InputError, match=r"chunk of call_genotype .* is damaged"):
        sk.kernel_matrix(sk.open_genotypes(tmp_path / "x.zarr")).compute()
    (tmp_path / "x.zarr" / "call_genotype" / "0.0.0").unlink()
    with pytest.raises(sk.InputError, match="call_genotype has 24 of its 25 chunks"):
        sk.open_genotypes(tmp_path / "x.zarr")


def test_a_fill_value_that_is_a_call_is_not_read_as_missing(tmp_path):
    builders.dataset(X).to_zarr(tmp_path / "x.zarr", encoding={"call_genotype": {"_FillValue": 0}})
    assert_array_equal(dosages(sk.open_genotypes(tmp_path / "x.zarr")), X)
    with pytest.raises(sk.InputError, match="read every 0 in call_genotype as missing"):
        sk.kernel_matrix(xr.open_zarr(tmp_path / "x.zarr"))


def test_a_store_from_bio2zarr_0_2(data, tmp_path, cli, scheduler):
    folder = data / "bio2zarr_0_2"
    with bed_reader.open_bed(folder / "calls.bed") as file:
        expected = dense.kernel("additive", file.read(dtype=float))
    cli("convert", folder / "calls.vcz", tmp_path / "again.vcz")
    opened = [sk.open_genotypes(folder / name) for name in ("calls.bed", "calls.vcz")]
    for ds in (*opened, xr.open_zarr(tmp_path / "again.vcz")):
        assert_allclose(sk.kernel_matrix(ds, impute="mean"), expected, atol=1e-12)


@pytest.mark.parametrize("change", [xr.Dataset.copy, xr.Dataset.load, xr.Dataset.drop_attrs])
def test_bio2zarr_0_2_opened_by_sgkit_is_refused_by_name(data, change, tmp_path, sgkit):
    store = shutil.copytree(data / "bio2zarr_0_2" / "calls.vcz", tmp_path / "calls.vcz")
    ds = change(sgkit.load_dataset(store, consolidated=False))
    for use in (sk.kernel_matrix, lambda ds: sk.write_genotypes(ds, tmp_path / "copy.vcz")):
        with pytest.raises(sk.InputError, match=r"bio2zarr.0\.2.*scalegk.open_genotypes"):
            use(ds)
