import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import scalegk as sk
from tests import builders
from tests.reference import dense

X = builders.dosages(90, 300, 0.02)
Y = builders.trait(X, {"additive": 0.8})
VALUES = ["genetic_value", "se", "reliability"]


def test_each_trait_uses_its_own_records():
    traits = {"a": Y, "b": np.where(np.arange(90) % 4 == 0, np.nan, builders.trait(X, {"additive": 1}, 1)), "c": Y**2}
    ds = builders.dataset(X, **traits)
    together = sk.fit(ds, traits=list(traits))
    assert together["n_records"].values.tolist() == [90, 67, 90]
    for name in traits:
        alone = sk.fit(ds, traits=name)
        xr.testing.assert_allclose(together[["variance", *VALUES]].sel(traits=[name]), alone[["variance", *VALUES]])


def test_repeated_records_are_all_used_with_a_permanent_environment(tmp_path):
    random = np.random.default_rng(0)
    sample = random.integers(0, 90, 200)
    parity = random.integers(1, 3, 200)
    y = Y[sample] + parity + random.normal(0, 0.5, 200)
    table = builders.write_table(tmp_path / "records.csv", builders.ids(90)[sample], {"y": y, "parity": parity})
    ds = sk.add_phenotypes(builders.dataset(X), table)
    model = sk.fit(ds, traits="y", factors="parity", runtime=sk.Runtime(tile_size=32))

    g = dense.kernel("additive", X)
    f = np.column_stack([np.ones(200), parity == 2])
    terms = [g[np.ix_(sample, sample)], np.equal.outer(sample, sample), np.eye(200)]
    variances = dense.reml(terms, f, y)
    assert model["components"].values.tolist() == ["additive", "permanent_environment", "residual"]
    assert_allclose(model["variance"][0], variances, atol=1e-5)
    expected = dense.blup(variances[0] * g, dense.covariance(variances, terms), sample, f, y)
    assert_allclose([model[name][0] for name in VALUES], expected, atol=1e-5)
    xr.testing.assert_allclose(sk.predict(ds, model=model)[VALUES], model[VALUES])


@pytest.mark.parametrize("kernel", ["additive", "gaussian"])
def test_a_sample_without_calls_is_named_and_changes_nothing(kernel, caplog):
    x = X.copy()
    x[5] = np.nan
    ds = builders.dataset(x, y=Y)
    others = np.arange(90) != 5
    model = sk.fit(ds, traits="y", kernels=kernel)
    assert "no call at any marker that varies, and get no prediction: 's5'" in caplog.text
    assert model[VALUES].isel(samples=5).to_dataarray().isnull().all()
    without = sk.fit(ds.isel(samples=others), traits="y", kernels=kernel)
    xr.testing.assert_allclose(model[VALUES].isel(samples=others), without[VALUES])


def test_records_that_lack_a_covariate_are_counted(caplog):
    age = np.where(np.arange(90) < 2, np.nan, np.arange(90.0))
    model = sk.fit(builders.dataset(X, y=Y, age=age), traits="y", covariates="age")
    assert model["n_records"].item() == 88
    assert "2 records lack 'age', and are not used: 's0', 's1'" in caplog.text


def test_sgkits_own_datasets(sgkit):
    ds = sgkit.simulate_genotype_call_dataset(n_variant=200, n_sample=60, n_contig=3, missing_pct=0.02, seed=1)
    calls = ds["call_genotype"].values
    x = np.where((calls < 0).any(axis=2), np.nan, calls.sum(axis=2)).T
    assert_allclose(sk.kernel_matrix(ds, impute="mean"), dense.kernel("additive", x), atol=1e-12)
    ds["y"] = "samples", builders.trait(x, {"additive": 3})
    model = sk.fit(ds, traits="y")
    order = np.random.default_rng(0).permutation(200)
    scores = sk.predict(ds.isel(samples=[7, 3], variants=order), model=model)
    xr.testing.assert_allclose(scores[VALUES], model[VALUES].isel(samples=[7, 3]))


def test_progress_reaches_the_listener(scheduler):
    events = []
    runtime = sk.Runtime(tile_size=40, progress=lambda *event: events.append(event))
    sk.fit(builders.dataset(X, y=np.append(np.nan, Y[1:])), traits="y", runtime=runtime)
    last = {label: (done, total) for label, done, total in events}
    assert {"Reading genotypes", "Building kernels", "REML", "Reliabilities"} <= set(last)
    assert all(done == total > 0 for done, total in last.values())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda ds: ds.drop_vars("sample_id"), "no sample_id"),
        (lambda ds: ds.drop_vars("call_genotype"), "neither call_genotype nor call_dosage"),
        (lambda ds: ds.isel(samples=[0, 1, 2, 1]), "more than one sample called 's1'"),
        (lambda ds: ds.isel(variants=[]), "empty"),
        (lambda ds: ds.rename(y="milk"), "no column 'y'.*'milk'"),
        (lambda ds: ds.assign(y=ds["sample_id"]), "'y' holds 's0' for sample 's0', which is not a number"),
        (lambda ds: ds.assign(call_genotype=ds["call_genotype"] * 5), "no index into 2 alleles"),
    ],
)
def test_unusable_datasets(change, cause):
    with pytest.raises(sk.InputError, match=cause):
        sk.fit(change(builders.dataset(X, y=Y)), traits="y")


def test_a_table_pasted_twice_is_refused(tmp_path):
    table = builders.write_table(tmp_path / "y.csv", np.tile(builders.ids(90), 2), {"y": np.tile(Y, 2)})
    with pytest.raises(sk.InputError, match="Remove the repeated rows"):
        sk.fit(sk.add_phenotypes(builders.dataset(X), table), traits="y")
