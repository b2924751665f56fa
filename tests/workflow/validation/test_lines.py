"""One line under several ids stays on one side of a split."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import scalegk as sk
from tests import builders, populations
from tests.reference import dense

N = 80
COPIES = 20
RANDOM = np.random.default_rng(0)
LINE = np.append(np.arange(N), RANDOM.permutation(N)[:COPIES])
FAMILY = np.arange(N + COPIES) // 4
Y = RANDOM.standard_normal(N)[LINE] + 0.1 * RANDOM.standard_normal(N + COPIES)
GIVEN = {"additive": 1, "residual": 0.5}


def mistyped(x, values=(0, 1, 2)):
    """With a random call in 1.5% of the places, and none in 4%."""
    random = np.random.default_rng(1)
    x = np.where(random.random(x.shape) < 0.015, random.choice(values, x.shape), x)
    return np.where(random.random(x.shape) < 0.04, np.nan, x)


X = mistyped(builders.dosages(N, 700)[LINE])
DISTINCT = builders.dosages(N + COPIES, 700)


def validate(x=X, columns=None, variable="call_genotype", **options):
    ds = builders.dataset(x, variable, y=Y, **(columns or {}))
    return sk.cross_validate(ds, traits="y", variances=GIVEN, **options).isel(traits=0)


def assert_together(folds):
    assert np.array_equal(folds, folds[:, LINE])


@pytest.mark.parametrize(
    "layout",
    [{"folds": 5, "repeats": 2}, {"layout": "subsample", "repeats": 3}, {"layout": "within-family", "group": "family"}],
)
def test_copies_share_a_fold_and_all_others_keep_theirs(layout):
    folds, dealt = (validate(x, {"family": FAMILY}, **layout)["fold"].values for x in (X, DISTINCT))
    assert_together(folds)
    single = np.bincount(LINE)[LINE] == 1
    assert np.array_equal(folds[:, single], dealt[:, single])
    assert not np.array_equal(dealt, dealt[:, LINE])


def test_dosages_on_tiles_and_an_imported_kernel(tmp_path, scheduler):
    runtime = sk.Runtime(tile_size=40)
    assert_together(validate(variable="call_dosage", folds=3, runtime=runtime)["fold"].values)
    ids = builders.ids(len(LINE))
    kernel = dense.kernel("additive", DISTINCT[LINE])
    path = builders.write_table(tmp_path / "k.csv", ids, dict(zip(ids, kernel, strict=True)))
    assert_together(validate(kernels={"additive": f"imported:file={path}"}, folds=3, runtime=runtime)["fold"].values)


def test_a_copy_on_a_smaller_chip():
    x = builders.dosages(N, 6000)[LINE]
    x[N:, np.random.default_rng(2).random(6000) > 0.1] = np.nan
    assert_together(validate(x, folds=3)["fold"].values)


def test_a_parent_is_no_copy_of_its_offspring_where_heterozygotes_are_uncertain(scheduler):
    x = populations.herd(np.random.default_rng(3), size=40, generations=2, markers=1000).x[LINE]
    uncertain = np.where(x == 1, 0.8, x)
    runtime = sk.Runtime(tile_size=40)
    folds = validate(uncertain, variable="call_dosage", folds=3, runtime=runtime)["fold"].values
    assert_together(folds)
    assert np.array_equal(folds, validate(x, folds=3)["fold"].values)


def test_groups_that_share_a_line_stay_whole_and_together():
    pair = np.arange(N + COPIES) // 2
    folds = validate(columns={"pair": pair}, group="pair", folds=4)["fold"].values
    assert_together(folds)
    assert np.array_equal(folds[:, ::2], folds[:, 1::2])
    with pytest.raises(sk.InputError, match="link the folds into one"):
        validate(columns={"part": np.arange(N + COPIES) // N}, group="part", folds=2)


def test_a_cell_is_a_line_in_an_environment():
    sample = np.repeat(np.arange(N + COPIES), 2)
    site = np.tile([1, 2], N + COPIES)
    ds = builders.with_records(builders.dataset(X), sample, y=Y[sample] + np.cos(np.arange(len(site))), site=site)
    folds = sk.cross_validate(ds, traits="y", layout="new-cells", group="site", folds=3)["fold"].values.reshape(-1, 2).T
    assert_together(folds)
    assert np.any(folds[0] != folds[1])


def test_leave_one_out_leaves_out_the_whole_line():
    closed = validate(layout="leave-one-out")
    refitted = validate(columns={"line": LINE}, fold_column="line")
    names = ["predicted", "predicted_adjusted", "r"]
    xr.testing.assert_allclose(closed[names], refitted[names], atol=1e-8)
    assert abs(closed["r"]) < 0.25  # the trait is noise, which a copy would predict almost perfectly


def test_inbred_sister_lines_are_not_copies():
    """Sisters differ in one segment, at as few markers as copies with typing errors do."""
    random = np.random.default_rng(3)
    lines = 2.0 * random.integers(2, size=(N, 1000))
    sisters = lines[LINE]
    sisters[N:, 400:470] = 2.0 * random.integers(2, size=(COPIES, 70))
    assert_together(validate(mistyped(lines[LINE], (0, 2)), folds=5)["fold"].values)
    assert np.array_equal(validate(sisters, folds=5)["fold"], validate(DISTINCT, folds=5)["fold"])


def test_an_older_copy_of_a_held_out_line_is_not_trained_on():
    young = np.arange(N + COPIES) >= N
    cv = validate(columns={"born": 1 + young}, layout="generations", group="born", impute="mean")
    training = np.flatnonzero(~np.isin(LINE, LINE[young]))
    g = dense.kernel("additive", X)
    v = g[np.ix_(training, training)] + 0.5 * np.eye(len(training))
    f = np.ones((len(training), 1))
    expected = dense.fixed_effects(v, f, Y[training])[0] + dense.blup(g, v, training, f, Y[training])[0]
    assert_allclose(cv["predicted"][0, young], expected[young], atol=1e-8)


def test_a_users_folds_are_kept_and_the_copies_named(caplog):
    part = 1 + np.arange(N + COPIES) // N
    assert validate(columns={"part": part}, fold_column="part")["fold"].values[0].tolist() == list(map(str, part))
    assert f"{2 * COPIES} samples have the genotypes of one in another fold of 'part'" in caplog.text
