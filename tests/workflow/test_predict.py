import pickle
import shutil

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import scalegk as sk
from tests import builders
from tests.builders import STORED
from tests.reference import dense

ALL = builders.dosages(130, 260, 0.015)  # no sample lacks so many calls that it is imputed
NEW = ALL[::5].copy()
X = np.delete(ALL, np.s_[::5], axis=0)
X[:, 0] = 0
X[:, 1] = np.nan  # markers that vary only among the candidates
SPECS = {"additive": 1.0, "dominance": 0.8, "gaussian:h=3": 1.0}
Y = builders.trait(X, SPECS, seed=4)
Y[:10] = np.nan
HERD = np.arange(len(X)) % 3
VALUES = ["genetic_value", "se", "reliability", "breeding_value"]
CANDIDATES = builders.dataset(NEW, prefix="c")


def trained(genotypes, **options):
    ds = genotypes.assign(y=("samples", Y), herd=("samples", HERD))
    return sk.fit(ds, **{"traits": "y", "factors": "herd", "kernels": list(SPECS)} | options)


@pytest.fixture(scope="module")
def model():
    return trained(builders.dataset(X))


@pytest.fixture(scope="module")
def scores(model):
    return sk.predict(CANDIDATES, model=model)


@pytest.fixture
def saved(tmp_path):
    """A model on disk, fitted to a .bed beside it."""
    trained(sk.open_genotypes(builders.write_bed(tmp_path / "training.bed", X))).to_zarr(tmp_path / "model.zarr")
    return tmp_path / "model.zarr"


def assert_same(predicted, expected, tolerance=1e-10):
    by_position = [scores[VALUES].drop_vars("samples") for scores in (predicted, expected)]
    xr.testing.assert_allclose(*by_position, rtol=0, atol=tolerance)


@pytest.mark.parametrize("tile_size", [None, 11])
def test_new_samples_get_the_dense_blup_on_training_frequencies(model, tile_size, scheduler):
    predicted = sk.predict(CANDIDATES, model=model, runtime=sk.Runtime(tile_size=tile_size))
    variances = model["variance"].values[0]
    everyone = np.vstack([X, NEW])
    assert np.all(variances[:2] > 0)
    c = dense.covariance(variances[:-1], [dense.kernel(spec, X, everyone, everyone) for spec in SPECS])
    sample = np.flatnonzero(~np.isnan(Y))
    v = c[np.ix_(sample, sample)] + variances[-1] * np.eye(len(sample))
    expected = dense.blup(c, v, sample, np.eye(3)[HERD[sample]], Y[sample], centre_on=slice(len(X)))
    assert_allclose([predicted[name][0] for name in VALUES[:3]], np.array(expected)[:, len(X) :], atol=1e-9)


def test_training_samples_score_as_they_were_fitted(model):
    assert_same(sk.predict(builders.dataset(X), model=model), model)


def test_a_sample_scored_alone(model, scores):
    assert_same(sk.predict(CANDIDATES.isel(samples=[4]), model=model), scores.isel(samples=[4]))


@pytest.mark.parametrize("variable", ["call_genotype", "call_dosage"])
def test_markers_shuffled_and_alleles_swapped(model, scores, variable):
    random = np.random.default_rng(0)
    ds = builders.swap_alleles(builders.dataset(NEW, variable), random.random(260) < 0.5)
    assert_same(sk.predict(ds.isel(variants=random.permutation(260)), model=model), scores)


def test_a_bed_with_swapped_alleles_on_the_other_strand_among_many_more_markers(model, scores, tmp_path):
    x = np.hstack([builders.dosages(len(NEW), 400), 2 - NEW])
    names = [*builders.ids(400, "extra"), *builders.ids(260, "m")]
    for kept in (np.s_[:], np.s_[390:]):
        count = len(names[kept])
        bed = builders.write_bed(
            tmp_path / "c.bed", x[:, kept], sid=names[kept], allele_1=["T"] * count, allele_2=["C"] * count
        )
        predicted = sk.predict(sk.open_genotypes(bed), model=model)
        assert_same(predicted, scores)
        assert list(predicted.attrs["match"]) == ["other strand"]


def test_absent_markers_count_as_missing_up_to_a_limit(model):
    lacking = NEW.copy()
    lacking[:, 200:] = np.nan
    with pytest.raises(sk.InputError, match=r"Only \d+ of the model's \d+ markers \(76"):
        sk.predict(CANDIDATES.isel(variants=slice(200)), model=model)
    predicted = sk.predict(CANDIDATES.isel(variants=slice(200)), model=model, min_overlap=0.7)
    assert_same(predicted, sk.predict(builders.dataset(lacking), model=model, min_overlap=0.7))


def test_fractional_candidates_against_hard_calls(model):
    additive = trained(builders.dataset(X), kernels="additive")
    imputed = builders.dataset(np.where(np.isnan(NEW), dense.means(X), NEW), "call_dosage")
    assert_same(sk.predict(imputed, model=additive), sk.predict(CANDIDATES, model=additive))
    with pytest.raises(sk.InputError, match="fractional"):
        sk.predict(imputed, model=model)


def test_a_candidate_without_calls_gets_no_prediction(model):
    predicted = sk.predict(builders.dataset(np.vstack([NEW[:1], np.full(260, np.nan)])), model=model)
    assert predicted[VALUES].to_dataarray().isnull().values[:, 0].tolist() == [[False, True]] * 4


def test_a_model_round_trips_and_predicts_the_same(model, scores, saved, tmp_path):
    model.to_zarr(tmp_path / "copy.zarr")
    xr.testing.assert_identical(sk.open_model(tmp_path / "copy.zarr").load(), model)
    for reloaded in (saved, xr.open_zarr(saved), sk.open_model(saved).sel(traits="y").isel(components=[2, 0, 3, 1])):
        assert_same(sk.predict(CANDIDATES, model=reloaded), scores)


def test_a_model_holds_no_genotypes_unless_asked(model, scores, tmp_path):
    assert not [name for name in model if {"samples", "variants"} <= set(model[name].dims)]
    with pytest.raises(sk.InputError, match="came from no file"):
        sk.predict(CANDIDATES, model=pickle.loads(pickle.dumps(model)))
    trained(builders.dataset(X), keep_genotypes=True).to_zarr(tmp_path / "whole.zarr")
    assert_same(sk.predict(CANDIDATES, model=tmp_path / "whole.zarr"), scores)


def test_training_genotypes_may_move_and_change_format_and_order(saved, scores, tmp_path):
    (tmp_path / "training.bed").unlink()
    with pytest.raises(sk.InputError, match=r"no longer at .*training.bed.*--training"):
        sk.predict(CANDIDATES, model=saved)
    everyone = xr.concat([CANDIDATES, builders.dataset(X)], "samples", data_vars="minimal")
    moved = builders.swap_alleles(everyone, np.s_[::2]).isel(samples=np.s_[::-1], variants=np.s_[::-1])
    sk.write_genotypes(moved, tmp_path / "moved.vcz")
    assert_same(sk.predict(CANDIDATES, model=saved, training=tmp_path / "moved.vcz"), scores)
    assert_same(sk.predict(everyone, model=saved).isel(samples=slice(len(NEW))), scores)


def test_changed_training_genotypes_are_refused(saved, tmp_path):
    changed = X.copy()
    changed[[3, 4], 9] = (0, 2) if changed[3, 9] else (2, 0)
    builders.write_bed(tmp_path / "training.bed", changed)
    with pytest.raises(sk.InputError, match="fingerprint differs"):
        sk.predict(CANDIDATES, model=saved)


def test_damaged_newer_and_foreign_models_are_refused(model, saved):
    with pytest.raises(sk.InputError, match="format version 99"):
        sk.predict(CANDIDATES, model=model.assign_attrs(scalegk_format_version=99))
    with pytest.raises(sk.InputError, match="not a scalegk model"):
        sk.predict(CANDIDATES, model=CANDIDATES)
    next(path for path in (saved / "record_solution").rglob("[0-9]*") if path.is_file()).unlink()
    for damaged in (saved, xr.open_zarr(saved)):
        with pytest.raises(sk.InputError, match="incomplete: record_solution"):
            sk.predict(CANDIDATES, model=damaged)


def test_a_stored_model_of_format_1_still_predicts(tmp_path):
    """The model holds its own genotypes, which must keep their fingerprint and score as they were fitted."""
    shutil.unpack_archive(STORED / "model-format-1.zip", tmp_path / "model.zarr")
    old = sk.open_model(tmp_path / "model.zarr")
    predicted = sk.predict(old[["call_genotype", "sample_id", "variant_id", "variant_allele"]], model=old)
    names = ["genetic_value", "se", "reliability", "breeding_value", "environment_value"]
    xr.testing.assert_allclose(predicted[names], old[names], atol=1e-9)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (-1, 1), (0, 0.5)], ids=["012", "-101", "01"])
def test_a_table_of_candidates_is_read_with_the_models_coding(offset, scale, tmp_path):
    table = builders.write_dosages(tmp_path / "training.csv", X * scale + offset)
    fitted = trained(sk.open_genotypes(table), kernels="additive")
    # Under each coding, all this sample's values lie within 0 to 1.
    one = np.clip(NEW[:1] * scale + offset, 0, 1)
    predicted = sk.predict(sk.open_genotypes(builders.write_dosages(tmp_path / "one.csv", one)), model=fitted)
    assert_same(predicted, sk.predict(builders.dataset((one - offset) / scale), model=fitted))


def test_a_table_is_not_guessed_at_for_a_model_from_another_format(model, scores, tmp_path):
    with pytest.raises(sk.InputError, match="--coding 012 or --coding 01"):
        sk.predict(sk.open_genotypes(builders.write_dosages(tmp_path / "a.csv", NEW.clip(0, 1))), model=model)
    assert_same(sk.predict(sk.open_genotypes(builders.write_dosages(tmp_path / "b.csv", NEW)), model=model), scores)
    partly = builders.write_dosages(tmp_path / "d.csv", np.where(np.arange(260) % 3, NEW, 2 - NEW))
    with pytest.raises(sk.InputError, match="seem to count different"):
        sk.predict(sk.open_genotypes(partly), model=model)
    other = sk.open_genotypes(builders.write_dosages(tmp_path / "c.csv", 2 - NEW))
    with pytest.raises(sk.InputError, match="seem to count different"):
        sk.predict(other, model=model)
    assert_same(sk.predict(other, model=model, trust_alleles=True), sk.predict(builders.dataset(2 - NEW), model=model))
