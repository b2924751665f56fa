"""The genomic kernels, their choice of markers, and their bandwidths."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist

import scalegk as sk
from scalegk.genotypes import encode, products
from scalegk.genotypes.markers import Markers
from scalegk.genotypes.views import GenotypeView
from tests import builders
from tests.reference import dense, pairs

X = builders.dosages(40, 60, 0.05)
VARIES = np.nanstd(X, axis=0) > 0


def matrices(x, kernels, tile_size=None, ds=None, impute="mean", **options):
    ds = builders.dataset(x) if ds is None else ds
    return sk.kernel_matrix(
        ds, kernels=kernels, impute=impute, runtime=sk.Runtime(tile_size=tile_size), **options
    ).compute()


def varying(x):
    return x[:, (dense.means(x) > 0) & (dense.means(x) < 2)]


def sampled(x, seed=0, floats=False):
    """The calls that scalegk draws for those that are missing."""
    calls = encode.from_dosage(x.T, np.tile([False, True], (x.shape[1], 1)), 2)
    calls = encode.FloatCalls(np.array_split(x.T.copy(), 3)) if floats else calls
    filled = GenotypeView(None, seed).calls(calls, Markers(dense.means(x), 2))
    return filled.recoded(lambda dosage, _: dosage, slice(0, x.shape[1])).T


def assert_is(matrix, expected):
    assert_allclose(matrix, expected, rtol=1e-9, atol=1e-11)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-10 * np.abs(expected).max()


@settings(max_examples=12)
@given(
    st.integers(6, 16),
    st.integers(20, 70),
    st.sampled_from([0, 0.2]),
    st.integers(3, 20),
    st.booleans(),
    st.integers(0, 99),
)
def test_each_kernel_equals_its_formula_pair_by_pair(samples, markers, missing, tile_size, weighted, seed):
    x = builders.dosages(samples, markers, missing, seed)
    x[:, 0] = np.nan  # no calls
    x[:, 1] = 2  # no variation
    x[-1] = x[0]  # a clone
    weights = np.random.default_rng(seed).random(markers)
    kept = (dense.means(x) > 0) & (dense.means(x) < 2)
    formulas = pairs.formulas(x[:, kept], weights[kept] if weighted else None)
    options = {"weights": weights} if weighted else {}
    built = matrices(x, {spec: sk.kernels.parse(spec).on(**options) for spec in formulas}, tile_size)
    for spec, formula in formulas.items():
        assert_is(built[spec], pairs.matrix(formula, x[:, kept]))


@settings(max_examples=10)
@given(st.floats(0.5, 6), st.sampled_from([0, 0.2]), st.integers(3, 20), st.integers(0, 99))
def test_diffusion_is_the_product_of_matrix_exponentials(theta, missing, tile_size, seed):
    x = varying(builders.dosages(14, 25, missing, seed))
    kernels = {str(unit): sk.kernels.diffusion(theta, unit) for unit in (True, False)}
    built = matrices(x, kernels, tile_size, impute="sample", seed=seed)
    for unit in (True, False):
        assert_is(built[str(unit)], pairs.matrix(pairs.diffusion(theta, unit), sampled(x, seed)))
    lines = varying(np.where(np.isnan(x), np.nan, 2.0 * (x > 0)))
    hamming = cdist(*[np.where(np.isnan(lines), dense.means(lines), lines) / 2] * 2, "sqeuclidean")
    assert_is(matrices(lines, {"k": sk.kernels.binary_diffusion(theta)}, tile_size)["k"], np.tanh(theta) ** hamming)


def test_ibs_stays_definite_where_mean_imputed_distances_do_not():
    x = np.array([[0, 0], [1, 0], [2, 0], [np.nan, 0], [0, 2], [1, 2], [2, 2], [np.nan, 2], [1, 1]])
    codes = np.hstack([np.nan_to_num(x, nan=1), np.where(np.isnan(x), 0.5, x == 1)])
    assert np.linalg.eigvalsh(1 - cdist(codes, codes, "sqeuclidean") / 8)[0] < -1e-3
    assert np.linalg.eigvalsh(matrices(x, ["ibs"])["ibs"])[0] > -1e-12


@pytest.mark.parametrize("tile_size", [None, 13])
def test_centroid_kernels(tile_size, scheduler):
    gaussian = dense.kernel("gaussian:h=2", X)
    built = matrices(X, ["rbf:centroids=9,h=2", "nystrom:centroids=9,h=2"], tile_size)
    chosen = np.isclose(built["nystrom:centroids=9,h=2"].values.diagonal(), 1, atol=1e-10)
    assert chosen.sum() == 9
    phi = gaussian[:, chosen]
    assert_is(built["rbf:centroids=9,h=2"], phi @ phi.T)
    assert_is(built["nystrom:centroids=9,h=2"], phi @ np.linalg.solve(phi[chosen], phi.T))


def test_rescaling_gives_a_mean_diagonal_of_one():
    product = dense.kernel("additive*dominance", X)
    assert_is(matrices(X, {"k": "rescaled(additive*dominance)"}, 17)["k"], product / product.diagonal().mean())


def test_missing_calls_are_drawn_from_the_frequencies_whatever_the_order_or_the_tiles():
    x = varying(builders.dosages(400, 150, 0.3))
    filled = sampled(x)
    lacking = np.isnan(x)
    assert np.array_equal(filled[~lacking], x[~lacking])
    assert np.array_equal(sampled(x, floats=True), filled)
    assert np.mean(sampled(x, 1)[lacking] != filled[lacking]) > 0.3
    p = dense.means(x) / 2
    z = ((filled - 2 * p) / np.sqrt(2 * p * (1 - p)))[lacking]
    assert abs(z.mean()) < 4 / np.sqrt(len(z))
    assert z.var() == pytest.approx(1, abs=0.06)
    matrix = matrices(x[::-1], {"k": sk.kernels.gaussian(missing="sample")}, 150)["k"][::-1, ::-1]
    assert_allclose(
        matrix, np.exp(-cdist(filled, filled, "sqeuclidean") / pdist(filled, "sqeuclidean").mean()), atol=1e-12
    )


def test_any_choice_of_markers_equals_the_kernel_of_those_markers(tmp_path):
    place = np.arange(60)
    p = dense.means(X) / 2
    ds = builders.dataset(X).drop_vars("contig_id")
    ds = ds.assign(contig_id=("contigs", ["chr1", "chr2", "chrX"]), variant_contig=("variants", place % 3))
    columns = {"class": np.where(place < 25, "coding", "other"), "chip": place % 2, "beta2": place / 10}
    ds = sk.add_annotations(ds, builders.write_table(tmp_path / "snps.csv", builders.ids(60, "m"), columns))
    (tmp_path / "list.txt").write_text("".join(f"m{k}\r\n" for k in [*range(5, 30), 999]))
    choices = {
        "chromosome=2": place % 3 == 1,
        "chromosome=1+X,annotation=chip": (place % 3 != 1) & (place % 2 == 1),
        "annotation=class:coding,exclude=true": place >= 25,
        f"variants={tmp_path / 'list.txt'}": (place >= 5) & (place < 30),
        "maf=0.2,call_rate=0.95": (np.minimum(p, 1 - p) >= 0.2) & (np.isnan(X).sum(axis=0) <= 2),
    }
    for name in ("additive", "dominance", "gaussian"):
        built = matrices(X, {text: f"{name}:{text}" for text in choices}, 17, ds)
        for text, chosen in choices.items():
            assert_is(built[text], dense.kernel(name, X[:, chosen]))
    table = builders.write_table(tmp_path / "w.csv", builders.ids(60, "m")[::-1], {"w": place[::-1] / 10})
    mapping = sk.kernels.additive(weights=dict(zip(builders.ids(60, "m"), place / 10, strict=True)))
    expected = pairs.matrix(pairs.formulas(X[:, VARIES], place[VARIES] / 10)["additive"], X[:, VARIES])
    for matrix in matrices(X, ["additive:weights=beta2", f"additive:weights={table}", mapping], ds=ds).values():
        assert_is(matrix, expected)


@pytest.mark.parametrize("name", ["gaussian", "gaussian:coding=dominance", "exponential", "matern", "diffusion", "t"])
def test_a_rule_sets_the_mean_similarity(name):
    width = {"diffusion": "theta", "t": "nu"}.get(name, "h")
    start = name + (":" if ":" not in name else ",")
    specs = {f"{start}{width}=local": 0.12, f"{start}similarity=0.5": 0.5} | (
        {} if name == "t" else {f"{start}{width}=global": 0.9}
    )
    for spec, matrix in matrices(X, list(specs), 17, impute="auto").items():
        assert matrix.values[np.triu_indices(40, 1)].mean() == pytest.approx(specs[spec], abs=1e-9)


def test_distances_are_made_once_for_all_bandwidths(monkeypatch, tmp_path):
    counted = []
    count_pairs = products.count_pairs
    monkeypatch.setattr(
        products, "count_pairs", lambda *given, **keys: counted.append(1) or count_pairs(*given, **keys)
    )
    ds = builders.dataset(X, y=builders.trait(X, {"gaussian": 3}))
    kernels = ["gaussian:h=local", "gaussian:h=global*gaussian:h=global,coding=dominance", "exponential:h=reml"]
    model = sk.fit(ds, traits="y", kernels=kernels, impute="mean")
    assert len(counted) == 1
    sk.write_kernel(ds, tmp_path / "K.zarr", kernel=kernels[0], impute="mean", runtime=sk.Runtime(tile_size=17))
    assert_allclose(
        sk.open_kernel(tmp_path / "K.zarr")["kernel"], dense.kernel(f"gaussian:h={model['parameter'][0, 0].item()}", X)
    )


SCORED = [
    *pairs.formulas(X[:, VARIES]),
    "rescaled(additive:maf=0.2*dominance)",
    "gaussian:h=local,missing=sample",
    "diffusion:normalised=false",
    "nystrom:centroids=12",
    "rbf:centroids=12",
]


@pytest.mark.parametrize("impute", ["mean", "auto"])
def test_a_saved_model_gives_new_samples_the_blocks_of_training(impute, tmp_path):
    """Half the samples have no records, so that their rows of each kernel are all that predicts them."""
    y = np.where(np.arange(40) % 2, builders.trait(X, {"additive": 1}), np.nan)
    ds = builders.dataset(X, y=y)
    variances = dict.fromkeys([*SCORED, "residual"], 0.3)
    fills = {spec: "sample" if "diffusion" in spec else "mean" for spec in SCORED} if impute == "mean" else {}
    kernels = {spec: sk.kernels.parse(spec).on(missing=fills.get(spec, impute)) for spec in SCORED}
    sk.fit(ds, traits="y", kernels=kernels, variances=variances, keep_genotypes=True).to_zarr(tmp_path / "model.zarr")
    model = sk.open_model(tmp_path / "model.zarr")
    order = [30, 2, 17, 8]
    again = builders.swap_alleles(builders.dataset(X[order], prefix="c"), np.arange(0, 60, 3)).isel(
        variants=np.s_[::-1]
    )
    scores = sk.predict(again, model=model, runtime=sk.Runtime(tile_size=16))
    assert_allclose(scores["component_value"], model["component_value"][:, :-1, order], atol=1e-9)
    assert_allclose(scores["reliability"], model["reliability"][:, order], atol=1e-9)
    if impute == "auto":
        return
    new = builders.dosages(45, 60, 0.05)[40:]
    weights = np.zeros(40)
    weights[model["record_sample"].values] = model["record_solution"][0]
    values = sk.predict(builders.dataset(new, prefix="c"), model=model, reliability="none")["component_value"][0]
    for spec, formula in pairs.formulas(X[:, VARIES]).items():
        assert_allclose(
            values.sel(components=spec), 0.3 * pairs.matrix(formula, new[:, VARIES], X[:, VARIES]) @ weights, atol=1e-9
        )


def test_each_kernel_must_keep_enough_of_its_own_markers():
    ds = builders.dataset(X, y=builders.trait(X, {"additive": 1}))
    model = sk.fit(ds, traits="y", kernels=["additive", sk.kernels.additive(variants=["m3", "m4", "m5"])])
    with pytest.raises(sk.InputError, match="Only 1 of a kernel's 3 markers"):
        sk.predict(ds.drop_isel(variants=[3, 4]), model=model)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ("additive:chromosome=7", "no chromosome '7'. They have '1'"),
        ("additive:maf=0.7", "from 0 to 0.5"),
        ("additive:exclude=true", "names no chromosome"),
        ("additive:annotation=gene", "no annotation 'gene'"),
        (sk.kernels.additive(variants=["rs1"]), "None of the 1 listed"),
        (sk.kernels.additive(chromosome=1, exclude=True), "no marker left"),
        (sk.kernels.additive(weights=np.arange(60.0) - 1), "'m0' have a negative"),
        (sk.kernels.additive(weights={"m0": 1}), "'m1'.* have no weight"),
        (sk.kernels.additive(weights=[1, 2]), "a number for each of the 60"),
        ("gaussian:h=2,similarity=0.3", "not both"),
        ("gaussian:h=reml", "needs phenotypes"),
        ("t:nu=global", "No nu gives .* 0.9"),
        ("binary_diffusion", "two values"),
        ("diffusion:missing=mean", "needs auto or neighbours or sample"),
        ("nystrom", "200 centroids among 40"),
        ("pedigree", "no pedigree"),
    ],
)
def test_kernels_that_cannot_be_made(kernel, cause):
    with pytest.raises(sk.InputError, match=cause):
        matrices(X, [kernel])


def test_a_sample_without_calls_at_the_models_markers_gets_no_prediction():
    x = X.copy()
    x[7, :20] = np.nan
    ds = builders.dataset(x, y=builders.trait(X, {"additive": 1}))
    kernel = sk.kernels.additive(variants=builders.ids(20, "m"))
    model = sk.fit(ds, traits="y", kernels=kernel)
    for result in (model, sk.predict(ds, model=model)):
        assert np.flatnonzero(result["genetic_value"].isnull()).tolist() == [7]


@pytest.mark.parametrize(
    ("parameter", "text"),
    [
        ("variants", "m4, m5\nm6, m9\n"),
        ("variants", '"","x"\n"1","m4"\n"2","m5"\n"3","m6"\n"4","m9"\n'),
        ("variants", "1 m4 0 5 A G\n1 m5 0 6 A G\n1 m6 0 7 A G\n1 m9 0 9 A G\n"),
        ("weights", "".join(f"m{k} {int(k in (4, 5, 6, 9))}\n" for k in range(60))),
        ("weights", "Weight;SNP;bp;note\n" + "".join(f"{int(k in (4, 5, 6, 9))},0;m{k};{k};ok\n" for k in range(60))),
        ("weights", '"snp" "b"\n' + "".join(f'"{k + 1}" "m{k}" {int(k in (4, 5, 6, 9))}\n' for k in range(60))),
    ],
)
def test_lists_and_weights_as_people_write_them(parameter, text, tmp_path):
    (tmp_path / "file.txt").write_text(text)
    matrix = matrices(X, {"k": sk.kernels.additive(**{parameter: tmp_path / "file.txt"})})["k"]
    assert_is(matrix, dense.kernel("additive", X[:, [4, 5, 6, 9]]))
