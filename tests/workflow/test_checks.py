"""Ungenotyped checks in an augmented trial, against the mixed-model equations written out."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

import scalegk as sk
from tests import builders
from tests.reference import dense

LINES = 72
BLOCKS = 12
CHECKS = ["Check A", "Check B", "Check C"]
X = builders.dosages(LINES, 120)
G = dense.kernel("additive", X)
GENETIC = builders.normal(G + 1e-9 * np.eye(LINES), 0)
VALUES = ["genetic_value", "se", "reliability"]
GIVEN = {"additive": 1.0, "residual": 0.4}


def augmented_trial():
    """Each line has one plot, beside its relatives, and each check one in every block. Two sites share the blocks."""
    random = np.random.default_rng(1)
    entry = np.append(np.arange(LINES), LINES + np.repeat(np.arange(3), BLOCKS))
    block = np.append(np.arange(LINES) // 6, np.tile(np.arange(BLOCKS), 3))
    signal = np.append(GENETIC, [3, -1, 5])[entry] + random.normal(0, 2, BLOCKS)[block]
    return pd.DataFrame(
        {
            "id": np.append(builders.ids(LINES), CHECKS)[entry],
            "block": block,
            "site": block % 2,
            "w": random.uniform(0.5, 2, len(entry)),
            "y": signal + random.normal(0, 0.6, len(entry)),
            "z": signal + random.normal(0, 1, len(entry)),
        }
    )


TRIAL = augmented_trial()
Y = TRIAL["y"].to_numpy()
OF_LINES = np.eye(len(TRIAL), LINES)
OF_CHECKS = np.equal.outer(TRIAL["id"].to_numpy(), CHECKS) * 1.0
OF_BLOCKS = dense.indicators(TRIAL["block"].to_numpy())
ONES = np.ones((len(TRIAL), 1))
FIXED = np.hstack([ONES, OF_BLOCKS[:, 1:], OF_CHECKS])


@pytest.fixture
def join(tmp_path):
    def joined(table=TRIAL, ds=None):
        table.sample(frac=1, random_state=0).to_csv(tmp_path / "trial.csv", index=False)
        return sk.add_phenotypes(builders.dataset(X) if ds is None else ds, tmp_path / "trial.csv")

    return joined


def accuracy(model):
    return np.corrcoef(model["genetic_value"][0], GENETIC)[0, 1]


def test_reml_with_checks_is_the_dense_one(join):
    model = sk.fit(join(), traits="y", factors="block", runtime=sk.Runtime(tile_size=32))
    terms = [OF_LINES @ G @ OF_LINES.T, OF_LINES @ OF_LINES.T, np.eye(len(Y))]
    variances = dense.reml(terms, FIXED, Y)
    assert model["components"].values.tolist() == ["additive", "permanent_environment", "residual"]
    assert_allclose(model["variance"][0], variances, atol=1e-5)
    effects, errors = dense.fixed_effects(dense.covariance(variances, terms), FIXED, Y)
    of_checks = model.sel(terms=[f"ungenotyped={name}" for name in CHECKS])
    assert_allclose([of_checks["fixed"][0], of_checks["fixed_se"][0]], [effects[-3:], errors[-3:]], atol=1e-4)
    among_lines = variances[0] * (G.diagonal().mean() - G.mean())
    assert_allclose(
        model["share"][0, 0], among_lines / (among_lines + variances[1] * (1 - 1 / LINES) + variances[2]), atol=1e-5
    )
    assert_array_equal(model["sample_id"], builders.ids(LINES))
    assert_array_equal(model["record_id"], TRIAL["id"])
    assert model["account_used"].sel(kinds=1) == model["account_in"].sel(kinds=1) == len(TRIAL)
    assert accuracy(model) > 0.05 + accuracy(sk.fit(join(TRIAL[:LINES]), traits="y", factors="block"))


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_random_blocks_weights_and_interactions_and_the_saved_model(solver, join, tmp_path):
    kernels = {"additive": "gaussian:h=1", "by site": "additive*environment:column=site"}
    variances = GIVEN | {"by site": 0.3, "block": 4.0}
    options = {"solver": solver, "reliability": "exact", "runtime": sk.Runtime(tile_size=40)}
    ds = join()
    model = sk.fit(ds, traits="y", kernels=kernels, random="block", weights="w", variances=variances, **options)
    of_entries = np.hstack([OF_LINES, OF_CHECKS])
    among_entries = of_entries @ block_diag(G, G.diagonal().mean() * np.eye(3)) @ of_entries.T
    same_site = np.equal.outer(TRIAL["site"].to_numpy(), TRIAL["site"].to_numpy())
    terms = [
        (OF_LINES, dense.kernel("gaussian:h=1", X)),
        (np.eye(len(Y)), 0.3 * among_entries * same_site),
        (OF_BLOCKS, 4 * np.eye(BLOCKS)),
    ]
    _, effects, errors = dense.henderson(np.hstack([ONES, OF_CHECKS]), Y, 0.4 / TRIAL["w"].to_numpy(), terms)
    assert_allclose(model["genetic_value"][0], effects[0], atol=1e-5)
    assert_allclose(model["se"][0], np.sqrt(errors[0].diagonal()), atol=1e-5)
    assert_allclose(model["level_effect"][0], effects[2], atol=1e-5)
    model.to_zarr(tmp_path / "model.zarr")
    again = sk.predict(ds, model=tmp_path / "model.zarr", training=ds, **options)
    xr.testing.assert_allclose(again[VALUES], model[VALUES], atol=1e-5)


def test_kriging_gives_a_line_the_fixed_part_of_lines(join):
    ds = join()
    model = sk.fit(ds, traits="y", factors="block", variances=GIVEN, kriging=True)
    fixed, (values,), _ = dense.henderson(FIXED, Y, 0.4, [(OF_LINES, G)])
    assert_allclose(model["kriged"][0], FIXED[:LINES] @ fixed + values, atol=1e-7)
    assert_allclose(sk.predict(ds, model=model, kriging=True)["kriged"], model["kriged"], atol=1e-7)


def test_several_traits_and_repeated_lines(join):
    table = pd.concat([TRIAL, TRIAL[:20].assign(block=11, y=Y[:20] + np.sin(range(20)), z=np.cos(range(20)))])
    table.loc[table["id"] == "Check C", "z"] = np.nan
    between = {
        "additive": [[1, 0.5], [0.5, 1]],
        "permanent_environment": np.eye(2) / 5,
        "residual": [[0.4, 0.1], [0.1, 1]],
    }
    model = sk.fit(join(table), traits=["y", "z"], factors="block", multi_trait=True, variances=between)
    of_lines, of_checks = (np.equal.outer(table["id"].to_numpy(), ids) * 1.0 for ids in (builders.ids(LINES), CHECKS))
    terms = [of_lines @ G @ of_lines.T, of_lines @ of_lines.T, np.eye(len(table))]
    v = sum(np.kron(matrix, term) for matrix, term in zip(between.values(), terms, strict=True))
    y = np.append(table["y"], table["z"])
    used = ~np.isnan(y)
    fixed = np.kron(np.eye(2), np.hstack([dense.indicators(table["block"].to_numpy()), of_checks]))[used, :-1]
    weights = dense.projection(v[np.ix_(used, used)], fixed) @ y[used]
    expected = np.kron(between["additive"], G @ of_lines.T)[:, used] @ weights
    assert_allclose(model["genetic_value"].values.ravel(), expected, atol=1e-7)


CHAINS = {"chains": 1, "iterations": 600}


@pytest.mark.parametrize(
    "options",
    [
        {"precorrect": True},
        {"method": "gibbs", **CHAINS},
        {"method": "gibbs", "ordinal": True, **CHAINS},
        {"method": "bayes-a", **CHAINS},
        {"method": "rjmcmc", **CHAINS},
        {"method": "single-snp:spacing=0,threshold=5"},
        {"method": "svr"},
        {"method": "lasso:penalty=0.1"},
    ],
)
def test_every_method_takes_checks(options, join):
    """Nothing but a check's own effect may depend on how good the check is."""
    table = TRIAL
    if "ordinal" in options:
        table = TRIAL.assign(y=np.digitize(Y, np.quantile(Y, [0.25, 0.5, 0.75])))
    ds = join(table)
    model = sk.fit(ds, traits="y", factors="block", **options)
    assert model["n_records"] == len(TRIAL)
    assert accuracy(model) > 0.3
    assert np.isfinite(model["residual"]).all()
    assert_allclose(sk.predict(ds, model=model)["genetic_value"], model["genetic_value"], atol=1e-6)
    if "ordinal" not in options:
        shifted = sk.fit(join(TRIAL.assign(y=Y + OF_CHECKS @ [1, -2, 3])), traits="y", factors="block", **options)
        assert_allclose(shifted["genetic_value"], model["genetic_value"], atol=1e-3)


@pytest.mark.parametrize("options", [{"folds": 3}, {"layout": "leave-one-out"}])
def test_checks_always_train_and_are_never_scored(options, join):
    cv = sk.cross_validate(join(), traits="y", factors="block", variances=GIVEN, **options)
    assert_array_equal(cv["record_id"], builders.ids(LINES))
    folds = cv["fold"].values.ravel() if "folds" in options else np.arange(LINES)
    for fold in np.unique(folds)[:3]:
        out = np.flatnonzero(folds == fold)
        rest = np.setdiff1d(np.arange(len(Y)), out)
        fixed, (values,), _ = dense.henderson(FIXED[rest], Y[rest], 0.4, [(OF_LINES[rest], G)])
        assert_allclose(cv["predicted"].values.ravel()[out], FIXED[out] @ fixed + values[out], atol=1e-7)


def test_models_of_all_kinds_are_compared_with_checks(join, tmp_path):
    rows = [(f"s{line}", f"sire{line // 4}", "Check A") for line in range(LINES)]
    ds = join(ds=sk.add_pedigree(builders.dataset(X), builders.write_pedigree(tmp_path / "pedigree.csv", rows)))
    assert sk.fit(ds, traits="y", factors="block", kernels="pedigree").attrs["checks"] == CHECKS[1:]
    assert sk.fit(ds, traits="y", factors="block", kernels="additive").attrs["checks"] == CHECKS
    models = {"A": "pedigree", "K": ["gibbs:chains=1,iterations=200", "additive"]}
    cv = sk.cross_validate(ds, traits="y", factors="block", models=models, folds=2)
    assert (cv["n"] == LINES).all()


def test_a_sample_without_calls_is_a_check(join):
    ds = builders.dataset(np.vstack([np.full((1, 120), np.nan), X]))
    ds = ds.assign(sample_id=("samples", np.append("Check B", builders.ids(LINES))))
    model = sk.fit(join(ds=ds), traits="y", factors="block")
    assert model[VALUES].isel(samples=0).to_dataarray().isnull().all()
    expected = sk.fit(join(), traits="y", factors="block")
    xr.testing.assert_allclose(model[VALUES].isel(samples=slice(1, None)), expected[VALUES])
    assert model["account_used"].sel(kinds=1) == model["account_in"].sel(kinds=1) == len(TRIAL)


def test_entries_that_say_nothing_or_are_too_many_change_nothing(join, caplog):
    expected = sk.fit(join(), traits="y", factors="block")
    ids = [*builders.ids(2000, "once"), *np.repeat(builders.ids(2000, "twice"), 2), "S1", "S1", "copied", "copied"]
    values = np.append(np.random.default_rng(0).normal(0, 2, len(ids) - 2), [1, 1])
    others = pd.DataFrame({"id": ids, "block": np.arange(len(ids)) % BLOCKS, "y": values})
    model = sk.fit(join(pd.concat([TRIAL, others])), traits="y", factors="block")
    xr.testing.assert_allclose(model[VALUES], expected[VALUES])
    assert sorted(model["left_out_id"].values[model["left_out_reason"] == "no genotypes"]) == sorted(ids)
    assert "'S1 ~ s1'" in caplog.text
    assert "Those with 2 records or fewer are not used" in caplog.text


def test_ids_that_were_left_out_stay_out(join):
    table = pd.concat([TRIAL, TRIAL[:1].assign(block=5, y=0)])
    gone = ["s0", "Check B"]
    for ds in (sk.select(join(table), remove=gone), join(table, sk.select(builders.dataset(X), remove=gone))):
        model = sk.fit(ds, traits="y", factors="block", variances=GIVEN)
        assert model.attrs["checks"] == ["Check A", "Check C"]
        assert model["n_records"] == len(TRIAL) - 1 - BLOCKS
    kept = sk.select(join(table), keep=builders.ids(LINES)[1:])
    assert sk.fit(kept, traits="y", factors="block", variances=GIVEN).attrs["checks"] == CHECKS


def test_a_missing_code_in_a_checks_record_is_found(join):
    with pytest.raises(sk.InputError, match="-999 looks like a code"):
        sk.fit(join(TRIAL.assign(y=np.append(Y[:-1], -999))), traits="y", factors="block")


def test_tables_with_checks_go_with_other_tables(join):
    first = TRIAL[["id", "block", "y"]]
    second = TRIAL[["id", "site", "z"]]
    both = join(second, join(first))
    for table, trait, factor in ((first, "y", "block"), (second, "z", "site")):
        options = {"traits": trait, "factors": factor, "variances": GIVEN}
        xr.testing.assert_allclose(sk.fit(both, **options)[VALUES], sk.fit(join(table), **options)[VALUES])
    # The checks have no block in the table of the other trait, and go.
    expected = sk.fit(join(TRIAL[:LINES]), traits="z", factors="block", variances=GIVEN)
    for ds in (both, join(second[:LINES], join(first))):
        xr.testing.assert_allclose(sk.fit(ds, traits="z", factors="block", variances=GIVEN)[VALUES], expected[VALUES])
    twice = pd.concat([second[:LINES], second[:LINES].assign(z=Y[:LINES])])
    assert sk.fit(join(twice, join(first)), traits="z", factors="block")["n_records"] == 2 * LINES


def test_checks_do_not_turn_what_markers_miss_into_heritability():
    """Their replicates show the error of a plot, and the lines vary much more than that for other reasons."""
    random = np.random.default_rng(0)
    x = builders.dosages(400, 600)
    entry = np.append(np.arange(400), 400 + np.repeat(np.arange(4), 20))
    block = np.append(np.arange(400) % 20, np.tile(np.arange(20), 4))
    y = random.normal(0, 0.8, 404)[entry] + random.normal(0, 1, 20)[block] + random.normal(0, 0.4, len(entry))
    columns = {"record_id": builders.ids(404)[entry], "y": y, "block": block}
    ds = builders.dataset(x).assign({name: ("records", values) for name, values in columns.items()})
    model = sk.fit(ds, traits="y", factors="block").isel(traits=0)
    assert len(model.attrs["checks"]) == 4
    assert model["share"].sel(components="additive") < 0.15
    assert model["variance"].sel(components="residual") == pytest.approx(0.16, abs=0.08)
