"""A, pedigree dominance, the blend and single-step H."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import scalegk as sk
from scalegk.kernels import ungenotyped
from tests import builders
from tests.reference import dense

ROWS = builders.pedigree(90, 30)
NAMES = builders.ids(90, "p")
A = dense.numerator(ROWS)
X = builders.gene_drop(ROWS, 150)
X[np.random.default_rng(0).random(X.shape) < 0.02] = np.nan
GENOTYPED = np.flatnonzero(np.random.default_rng(1).random(90) < 0.45)
Y = np.where(np.arange(90) % 5, builders.normal(2 * A + np.eye(90), 0), np.nan)


def herd(folder, genotyped=GENOTYPED, rows=ROWS):
    ds = builders.dataset(X, prefix="p").isel(samples=genotyped)
    return sk.add_pedigree(ds, builders.write_pedigree(folder / "pedigree.csv", rows))


def in_birth_order(ds, spec, tile_size=None):
    matrix = sk.kernel_matrix(ds, kernel=spec, runtime=sk.Runtime(tile_size=tile_size))
    names = [name for name in NAMES if name in matrix["samples_0"]]
    return matrix.sel(samples_0=names, samples_1=names).values


@settings(max_examples=10)
@given(st.integers(12, 90), st.integers(5, 40), st.integers(0, 99))
def test_a_is_the_tabular_method_in_any_order_and_without_founders_rows(tmp_path_factory, count, tile_size, seed):
    rows = builders.pedigree(count, 4, seed)
    rows.append((f"p{count - 1}x", rows[-1][0], rows[-1][0]))  # selfed
    written = [rows[k] for k in np.random.default_rng(seed).permutation(count + 1) if k >= 2]
    ds = xr.Dataset({"sample_id": ("samples", [row[0] for row in rows])})
    ds = sk.add_pedigree(ds, builders.write_pedigree(tmp_path_factory.mktemp("p") / "p.csv", written))
    matrix = sk.kernel_matrix(ds, kernel="pedigree", runtime=sk.Runtime(tile_size=tile_size))
    assert_allclose(matrix, dense.numerator(rows), atol=1e-13)


def test_sgkits_pedigree_is_read_and_its_kinship_agrees(sgkit):
    parents = np.array([row[1:] for row in ROWS], object)
    ds = builders.dataset(X, prefix="p").assign(
        parent_id=(("samples", "parents"), np.where(parents == "0", ".", parents))
    )
    kinship = sgkit.pedigree_kinship(ds, allow_half_founders=True)["stat_pedigree_kinship"]
    assert_allclose(sk.kernel_matrix(ds, kernel="pedigree"), 2 * kinship, atol=1e-13)


def test_pedigree_dominance(tmp_path):
    rows = [(name, "0", "0") for name in NAMES[:12]] + [(NAMES[k], f"p{k % 3}", f"p{3 + k % 4}") for k in range(12, 40)]
    rows += [(NAMES[k], f"p{12 + k % 5}", f"p{7 + k % 5}" if k % 7 else "0") for k in range(40, 90)]
    a = np.pad(dense.numerator(rows), (0, 1))
    place = {name: k for k, name in enumerate(NAMES)}
    s, d = np.array([[place.get(one, -1) for one in row[1:]] for row in rows]).T
    expected = [
        [(a[s[i], s[j]] * a[d[i], d[j]] + a[s[i], d[j]] * a[d[i], s[j]]) / 4 if i != j else 1 for j in range(90)]
        for i in range(90)
    ]
    matrix = in_birth_order(herd(tmp_path, rows=rows), "pedigree_dominance", 25)
    assert_allclose(matrix, expected, atol=1e-13)
    assert np.linalg.eigvalsh(matrix)[0] > 0
    selfed = [(NAMES[k], *[NAMES[k - 1] if k else "0"] * 2) for k in range(90)]
    with pytest.raises(sk.InputError, match="little inbreeding"):
        in_birth_order(herd(tmp_path, rows=selfed), "pedigree_dominance")


def expected_h(share=0.0, matched=False):
    g = dense.kernel("additive", X[GENOTYPED])
    a = A[np.ix_(GENOTYPED, GENOTYPED)]
    if matched:
        shift, scale = np.linalg.solve([[1, g.diagonal().mean()], [1, g.mean()]], [a.diagonal().mean(), a.mean()])
        g = shift + scale * g
    return dense.single_step(A, share * a + (1 - share) * g, GENOTYPED)


@pytest.mark.parametrize(("share", "matched"), [(0, False), (0.2, True)])
def test_h_and_the_blend(share, matched, tmp_path, monkeypatch):
    monkeypatch.setattr(ungenotyped, "BLOCK_VALUES", 90 * 64)
    ds = herd(tmp_path)
    assert_allclose(
        in_birth_order(ds, sk.kernels.single_step(share, matched), 17), expected_h(share, matched), atol=1e-11
    )
    assert_allclose(
        in_birth_order(ds, "blend:pedigree=0.3", 17), expected_h(0.3)[np.ix_(GENOTYPED, GENOTYPED)], atol=1e-12
    )


@pytest.mark.parametrize(
    ("choices", "scheduler"),
    [({"genotypes": "disk"}, "cluster"), ({"solver": "cg", "matrix_free": True}, "threads")],
    indirect=["scheduler"],
)
def test_single_step_solves_the_mixed_model_equations(choices, force, scheduler, tmp_path):
    ds = sk.add_phenotypes(herd(tmp_path), builders.write_table(tmp_path / "y.csv", NAMES, {"y": Y}))
    kernel = sk.kernels.single_step(0.1, True)
    used = ~np.isnan(Y)
    h = expected_h(0.1, True)
    force(**choices)
    runtime = sk.Runtime(tile_size=32, temporary_dir=tmp_path)
    given = {"H": 2, "residual": 1}
    model = sk.fit(ds, traits="y", kernels={"H": kernel}, variances=given, keep_genotypes=True, runtime=runtime)
    _, (values,), (errors,) = dense.henderson(np.ones((72, 1)), Y[used], 1, [(np.eye(90)[used], 2 * h)])
    order = [model["sample_id"].values.tolist().index(name) for name in NAMES]
    assert_allclose(model["breeding_value"][0, order], values, atol=1e-7)
    assert_allclose(model["se"][0, order], np.sqrt(errors.diagonal()), atol=1e-7)

    model.to_zarr(tmp_path / "model.zarr")
    again = sk.predict(
        builders.dataset(X, prefix="p").isel(samples=GENOTYPED[:5]), model=tmp_path / "model.zarr", runtime=runtime
    )
    xr.testing.assert_allclose(
        again[["genetic_value", "se"]], model[["genetic_value", "se"]].isel(samples=range(5)), atol=1e-7
    )


def test_only_a_model_of_the_whole_pedigree_uses_relatives_records(tmp_path, caplog):
    table = builders.write_table(tmp_path / "y.csv", NAMES, {"y": Y})
    ds = sk.add_phenotypes(herd(tmp_path), table)
    used = ~np.isnan(Y)
    terms = [expected_h(0.05, True)[np.ix_(used, used)], np.eye(72)]
    assert_allclose(
        sk.fit(ds, traits="y", kernels="single-step")["variance"][0],
        dense.reml(terms, np.ones((72, 1)), Y[used]),
        atol=1e-5,
    )
    assert sk.fit(ds, traits="y", kernels=["additive", "pedigree"])["n_records"] == used[GENOTYPED].sum()
    assert f"{72 - used[GENOTYPED].sum()} records are of individuals without genotypes" in caplog.text
    cv = sk.cross_validate(ds, traits="y", models={"H": "single_step", "A": "pedigree"}, folds=3)
    assert cv["models"].values.tolist() == ["GBLUP", "H", "A"]
    assert (cv["n"] == used[GENOTYPED].sum()).all()
    with pytest.raises(sk.InputError, match="only with kernels that need no genotypes"):
        sk.fit(ds, traits="y", kernels=["single_step", "gaussian"])
    with pytest.raises(sk.InputError, match="add_pedigree before add_phenotypes"):
        sk.add_pedigree(sk.add_phenotypes(builders.dataset(X[:9], prefix="p"), table), tmp_path / "pedigree.csv")


def test_candidates_join_the_models_pedigree(tmp_path):
    old = herd(tmp_path, np.arange(70), ROWS[:70]).assign(y=("samples", Y[:70]))
    model = sk.fit(old, traits="y", kernels={"A": "pedigree"}, variances={"A": 2, "residual": 1})
    used = np.flatnonzero(~np.isnan(Y[:70]))
    expected = dense.blup(
        2 * A, 2 * A[np.ix_(used, used)] + np.eye(len(used)), used, np.ones((len(used), 1)), Y[used], slice(70)
    )
    scores = sk.predict(herd(tmp_path, np.arange(70, 90), ROWS[70:]), model=model)
    expected = np.array([*expected[:2], 1 - expected[1] ** 2 / (2 * A.diagonal())])
    assert_allclose([scores[name][0] for name in ("breeding_value", "se", "reliability")], expected[:, 70:], atol=1e-10)
    with pytest.raises(sk.InputError, match="candidates' pedigree"):
        sk.predict(builders.dataset(X[:3], prefix="c"), model=model)


@pytest.mark.parametrize(
    "text",
    [
        "p2 p0 p1\np3 p2 0\n",
        "id,sire,dam\np0,00000,0.0\np1,NULL,unk\np2,p0,p1\np3,p2,00000\n",
        "Herd book\n\nDam;Animal ID;Sire;born\np1;p2;p0;2020\nNA;p3;p2;2022\n",
        "Tier,Vater,Mutter\r\np0,,\r\np2,p0,p1\r\np3,p2,\r\np3,p2,\r\n",
        '"id" "sire" "dam"\n"1" "p2" "p0" "p1"\n"2" "p3" "p2" NA\n',
        "#FID\tIID\tPAT\tMAT\nf\tp2\tp0\tp1\nf\tp3\tp2\t0\n",
    ],
)
def test_pedigree_files_as_people_write_them(text, tmp_path):
    (tmp_path / "p.txt").write_text(text)
    ds = sk.add_pedigree(builders.dataset(X[:4], prefix="p"), tmp_path / "p.txt")
    rows = [("p0", "0", "0"), ("p1", "0", "0"), ("p2", "p0", "p1"), ("p3", "p2", "0")]
    assert_allclose(sk.kernel_matrix(ds, kernel="pedigree"), dense.numerator(rows))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (
            [("p0", "p2", "0"), ("p1", "p0", "0"), ("p2", "x", "p1")],
            "cycle: 'p0' is a parent of 'p1' is a parent of 'p2' is",
        ),
        ([("p0", "p0", "0")], "cycle: 'p0' is a parent of 'p0'"),
        ([("p0", "a", "b"), ("p0", "a", "c")], "gives 'p0' the parents"),
        ([("x", "a", "b")], "None of the 4 samples is in the pedigree"),
        ([("p0", "a", "b"), ("p1", "a")], "row 3, has 2 cells"),
    ],
)
def test_pedigrees_that_cannot_be(rows, cause, tmp_path):
    with pytest.raises(sk.InputError, match=cause):
        herd(tmp_path, np.arange(4), rows)


def test_a_doubtful_column_is_refused_and_near_misses_are_named(tmp_path, caplog):
    (tmp_path / "p.csv").write_text("id,sire,sex\np0,0,M\np1,p0,F\n")
    with pytest.raises(sk.InputError, match="Cannot tell which columns"):
        sk.add_pedigree(builders.dataset(X[:2], prefix="p"), tmp_path / "p.csv")
    herd(tmp_path, np.arange(2), [("p0", "0", "0"), ("p1", "P0", "0")])
    assert "only in case or leading zeros: 'P0 ~ p0'" in caplog.text


def test_remove_reaches_the_records_of_ungenotyped_relatives(tmp_path):
    ds = sk.add_phenotypes(herd(tmp_path), builders.write_table(tmp_path / "y.csv", NAMES, {"y": Y}))
    gone = np.setdiff1d(np.flatnonzero(~np.isnan(Y)), GENOTYPED)[:3]
    assert sk.fit(sk.select(ds, remove=NAMES[gone]), traits="y", kernels="single_step")["n_records"] == 72 - 3
