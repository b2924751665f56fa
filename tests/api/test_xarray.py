"""Datasets as xarray's users make them go in, and results come out indexed, and go back beside the genotypes."""

import pickle

import dask.array
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import scalegk as sk
from tests import builders
from tests.reference import dense

X = builders.dosages(40, 60)
Y = builders.trait(X, {"additive": 1})
IDS = builders.ids(40)
PCS = np.random.default_rng(0).standard_normal((40, 2))
GIVEN = {"additive": 1.0, "residual": 0.5}
DS = builders.dataset(X, "call_dosage", y=Y)


def fit(ds, **options):
    return sk.fit(ds, traits="y", variances=GIVEN, **options)


def values(result):
    return result["genetic_value"].sel(traits="y", drop=True)


@pytest.fixture(scope="module")
def model():
    return fit(DS)


def test_every_result_is_indexed(model):
    kernel = dense.kernel("additive", X)
    inverse = np.linalg.inv(kernel + 0.5 * np.eye(40))
    blup = kernel @ inverse @ (Y - inverse.sum(axis=0) @ Y / inverse.sum())
    for result in (model, sk.predict(DS, model=model), pickle.loads(pickle.dumps(model))):
        assert_allclose(values(result).sel(samples="s12"), blup[12])
    assert model["observed"].sel(records="s7").item() == Y[7]
    assert_allclose(model["variant_mean"].sel(variants="m3"), X[:, 3].mean())
    assert sk.cross_validate(DS, traits="y", variances=GIVEN, folds=2)["observed"].sel(records="s7").item() == Y[7]
    assert_allclose(sk.kernel_matrix(DS).sel(samples_0="s3", samples_1="s9"), kernel[3, 9])
    options = {"sets": {"A": ["m1", "m2"]}, "relatedness": "none", "permutations": 19, "features": True}
    tests = sk.set_test(DS, traits="y", candidates=DS.isel(samples=[5]), **options)
    assert_allclose(tests["feature"].sel(samples="s5"), tests["candidate_feature"].sel(candidates="s5"))


RESHAPED = {
    "coordinate": lambda ds: ds.assign_coords(samples=IDS).sel(samples=IDS[::-1]),
    "set_index": lambda ds: ds.set_index(samples="sample_id", variants="variant_id"),
    "loci": lambda ds: ds.set_index(variants=["variant_contig", "variant_position"]),
    "swap_dims": lambda ds: ds.swap_dims(samples="sample_id", variants="variant_id"),
    "set_xindex": lambda ds: ds.set_coords("sample_id").set_xindex("sample_id"),
    "transposed": lambda ds: ds.transpose("alleles", "samples", ...).chunk(samples=15, variants=25),
}


@pytest.mark.parametrize("name", RESHAPED)
def test_any_shape_of_dataset_is_read(name, model, tmp_path):
    ds = RESHAPED[name](DS)
    refitted = fit(ds)
    assert_allclose(values(refitted).sel(samples=IDS), values(model))
    assert_array_equal(refitted["variant_id"], DS["variant_id"])
    sk.write_genotypes(ds, tmp_path / "copy.vcz")
    for candidates in (ds, sk.open_genotypes(tmp_path / "copy.vcz")):
        scores = sk.predict(candidates, model=model, reliability="none")
        assert_allclose(values(scores).sel(samples=IDS), values(model))
    added = sk.add_results(ds, model)
    assert_allclose(values(added), values(model).sel(samples=added["sample_id"].values))


def test_one_selected_sample_is_predicted(model):
    for one in (DS.isel(samples=3), DS.set_index(samples="sample_id").sel(samples="s3")):
        assert_allclose(values(sk.predict(one, model=model)), values(model)[3:4])


def test_a_result_has_the_labels_of_the_users_own_index(model):
    ds = DS.assign_coords(samples=np.arange(140, 100, -1))
    scores = sk.predict(ds.sel(samples=[101, 140]), model=model)
    assigned = ds.assign(value=values(scores))["value"]
    assert_allclose(assigned.dropna("samples"), values(model)[[0, 39]])
    assert sk.kernel_matrix(ds)["samples_1"].values[0] == 140


def test_ids_that_are_numbers_label_the_result(model):
    ds = DS.assign(sample_id=("samples", np.arange(140, 100, -1)))
    refitted = fit(ds)
    assert_allclose(values(refitted).sel(samples=ds["sample_id"].values), values(model))
    for indexed in (ds.assign_coords(samples=ds["sample_id"].values), sk.add_results(ds, refitted)):
        assert_allclose(indexed.assign(value=values(refitted))["value"], values(model))


OWN_VARIANTS = {
    "numbered": lambda ds: ds.assign_coords(variants=np.arange(60)),
    "loci": RESHAPED["loci"],
    "nameless": lambda ds: ds.assign(variant_id=("variants", ["."] * 60)),
    "bytes": lambda ds: ds.assign(variant_allele=ds["variant_allele"].astype("S1")),
}


@pytest.mark.parametrize("name", OWN_VARIANTS)
def test_a_model_merges_with_the_variants_as_they_were_given(name, model, tmp_path):
    ds = OWN_VARIANTS[name](DS)
    refitted = fit(ds)
    assert_allclose(xr.merge([ds, refitted], join="exact", compat="no_conflicts")["variant_mean"], X.mean(axis=0))
    refitted.to_netcdf(tmp_path / "model.nc")
    sk.open_model(tmp_path / "model.nc").to_zarr(tmp_path / "model.zarr")
    assert_allclose(values(sk.predict(DS, model=tmp_path / "model.zarr", reliability="none")), values(model))


def test_a_results_labels_are_taken_back(model):
    assert_array_equal(sk.select(DS, keep=model["samples"][:2])["sample_id"], IDS[:2])
    weights = model["variant_effect"][0] ** 2
    by_name = sk.kernel_matrix(DS, kernel=sk.kernels.additive(weights=weights[::-1]))
    assert_allclose(by_name, sk.kernel_matrix(DS, kernel=sk.kernels.additive(weights=weights.values)))
    assert sk.fit(DS, traits=model["traits"], variances=GIVEN)["traits"] == "y"


def test_a_quality_control_is_added_to_opened_genotypes_which_go_to_netcdf(tmp_path):
    ds = sk.open_genotypes(builders.write_bed(tmp_path / "x.bed", X))
    added = sk.add_results(ds, sk.qc(ds.isel(variants=slice(None, None, -1))))
    added[["sample_heterozygosity", "variant_frequency"]].to_netcdf(tmp_path / "added.nc")
    assert_allclose(xr.load_dataset(tmp_path / "added.nc")["variant_frequency"], X.mean(axis=0) / 2)


def test_relatives_are_left_out_of_the_users_dataset(tmp_path, caplog):
    rows = [(str(k), str(100 + k // 8), str(200 + k // 4)) for k in range(1, 41)]
    numbered = DS.assign(sample_id=("samples", np.arange(1, 41))).set_index(samples="sample_id")
    ds = sk.add_pedigree(numbered, builders.write_pedigree(tmp_path / "pedigree.csv", rows))
    model = sk.fit(ds, traits="y", kernels="pedigree", variances={"pedigree": 1, "residual": 1})
    assert 100 in model.indexes["samples"]
    for joined in (sk.add_results(ds, model), ds.assign(genetic_value=model["genetic_value"])):
        assert_allclose(values(joined), values(model)[:40])
    assert "17 samples of the result are not in the Dataset" in caplog.text


def test_xarray_merges_a_result_or_refuses(model):
    assert_allclose(DS.merge(model)["genetic_value"], model["genetic_value"])
    assert_allclose(values(fit(DS.assign(value=values(model)))), values(model))
    backwards = sk.predict(DS.isel(samples=slice(None, None, -1)), model=model)
    fewer = backwards.isel(samples=slice(10))
    with pytest.raises(xr.MergeError):
        DS.merge(backwards, compat="no_conflicts")
    with pytest.raises(ValueError, match="conflicting dimension sizes"):
        DS.assign(value=values(fewer))
    with pytest.raises(sk.InputError, match="misaligned"):
        fit(DS.assign(value=values(backwards)))
    indexed = DS.assign_coords(samples=IDS)
    assert_allclose(indexed.assign(value=values(backwards))["value"], values(model))
    assert_allclose(values(indexed.merge(fewer, join="left"))[30:], values(model)[30:])


def test_results_are_added_by_id(model):
    shuffled = np.random.default_rng(0).permutation(40)
    ds = builders.swap_alleles(DS, [1]).isel(samples=shuffled[:30], variants=[2, 1, 0])
    scores = sk.predict(DS.isel(samples=shuffled[:19:-1]), model=model)
    added = sk.add_results(sk.add_results(ds, model), scores, prefix="new_")
    assert_array_equal(added["sample_id"], ds["sample_id"])
    assert_allclose(values(added), values(model)[shuffled[:30]])
    assert_allclose(added["observed"][0], ds["y"])
    assert_allclose(added["new_genetic_value"][0], np.where(np.arange(30) < 20, np.nan, values(added)))
    assert_allclose(added["variant_effect"][0], model["variant_effect"][0, [2, 1, 0]] * [1, np.nan, 1])
    with pytest.raises(sk.InputError, match="Give a prefix"):
        sk.add_results(added, scores)
    with pytest.raises(sk.InputError, match="No id of the result"):
        sk.add_results(builders.dataset(X, prefix="other"), scores)


def test_repeated_records_go_back_to_their_rows():
    random = np.random.default_rng(1)
    sample = random.permutation(np.repeat(np.arange(40), 2))
    y = np.where(np.arange(80) % 9, Y[sample] + random.standard_normal(80), np.nan)
    ds = builders.with_records(DS.drop_vars("y"), sample, y=y)
    model = fit(ds)
    for result in (model, sk.cross_validate(ds, traits="y", variances=GIVEN, folds=2)):
        assert_array_equal(sk.add_results(ds, result)["observed"][0], y)
    with pytest.raises(sk.InputError, match="not those of the result"):
        sk.add_results(ds.isel(records=slice(None, None, -1)), model)


def test_a_sorted_model_and_a_spread_dataset_are_refused(model):
    for changed in (model.sortby(values(model)), model.sel(samples=IDS[:20])):
        with pytest.raises(sk.InputError, match="selected or sorted"):
            sk.predict(DS, model=changed)
    with pytest.raises(sk.InputError, match="with sel or isel"):
        fit(DS.where(DS["y"] > 3, drop=True))


def test_a_covariate_with_two_dimensions_is_its_columns():
    apart = DS.assign(a=("samples", PCS[:, 0]), b=("samples", PCS[:, 1]))
    together = DS.assign(pc=(("components", "samples"), PCS.T))
    cases = [(apart, ["a", "b"]), (together, "pc")]
    models = [fit(ds, covariates=names, kriging=True) for ds, names in cases]
    assert models[1]["terms"].values.tolist() == ["intercept", "pc[0]", "pc[1]"]
    assert_allclose(*(model["fixed"] for model in models))
    assert_allclose(sk.predict(together, model=models[1], kriging=True)["kriged"], models[0]["kriged"])
    validations = [sk.cross_validate(ds, traits="y", variances=GIVEN, covariates=names, folds=2) for ds, names in cases]
    assert_allclose(*(cv["predicted"] for cv in validations))
    options = {"traits": "y", "sets": {"A": ["m1", "m2"]}, "methods": "skat", "relatedness": "none"}
    assert_allclose(*(sk.set_test(ds, covariates=names, **options)["p_value"] for ds, names in cases))
    for ds in (together, DS):
        assert sk.add_results(ds, models[1])["component_value"].dims == ("traits", "model_components", "samples")


def test_columns_are_named_by_their_labels_and_computed_once():
    passes = []

    def project():
        passes.append(1)
        return np.where(np.arange(40)[:, None] == 0, [1000, 0.5], PCS)  # The first sample is of another population.

    lazy = dask.array.from_delayed(dask.delayed(project)(), PCS.shape, float)
    ds = DS.assign(pc=(("samples", "axes"), lazy), age=("samples", np.arange(40) % 7)).assign_coords(axes=["u", "v"])
    model = fit(ds, covariates=["pc[u]", "age:pc"], kriging=True)
    assert model["terms"].values.tolist() == ["intercept", "pc[u]", "age:pc[u]", "age:pc[v]"]
    assert len(passes) == 1
    with pytest.raises(sk.InputError, match="Only a covariate"):
        fit(ds, factors="pc")
