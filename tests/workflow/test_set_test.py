"""A scan over sets: its inputs, its features, relatives, and SKAT's answers."""

import json

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import scalegk as sk
from scalegk.genotypes import source
from scalegk.planning import scan
from tests import builders
from tests.reference import dense, sets

RANDOM = np.random.default_rng(0)
X = RANDOM.binomial(2, RANDOM.uniform(0.05, 0.9, 40), (90, 40)).astype(float)
X[:, 30:32] = 2
Y = 2 * (X[:, 3] == 1) + RANDOM.normal(size=90) / 2
NAMES = builders.ids(40, "m")
GENES = {"a": NAMES[:5], "b": NAMES[4:12], "flat": NAMES[30:32], "none": ["rs1"], "c": [*NAMES[35:20:-3], "rs2", "m35"]}
DS = builders.dataset(X, y=Y, sick=Y > 1)


@pytest.mark.parametrize("name", ["skat_example/skat_example.bed", "lct/LCT.bed"])
def test_skat_gives_the_p_values_of_the_r_package(name, data):
    path = data / name
    ds = sk.add_phenotypes(sk.open_genotypes(path), path.with_name("phenotypes.csv"))
    for answer in json.loads(path.with_name("reference.json").read_text())["tests"]:
        method = f"skat:burden={answer['burden']},b={25 if answer['kernel'] == 'linear.weighted' else 1}"
        effects = {"factors" if "population" in answer["covariates"] else "covariates": answer["covariates"]}
        effects |= {"sets": {"all": ds["variant_id"].values}, "max_maf": min(answer["max_maf"], 0.5)}
        result = sk.set_test(ds, traits=answer["trait"], methods=method, **effects)
        assert result["n_tested"].item() == answer["markers"]
        assert_allclose(result["statistic"].item(), answer["Q"], rtol=1e-7)
        assert_allclose(result["p_value"].item(), answer["p"], rtol=0, atol=1e-6)


def test_every_set_gets_a_row_and_a_promising_one_goes_on_past_the_bonferroni_threshold(caplog):
    result = sk.set_test(DS, traits="y", sets=GENES, alpha=0.002).squeeze()
    assert result["note"].values.tolist() == ["", "", "monomorphic", "empty", ""]
    assert result["n_variants"].values.tolist() == [5, 8, 2, 0, 5]
    assert result["n_unknown"].values.tolist() == [0, 0, 0, 1, 1]
    assert (result["permutations"][0], result["p_value"][0]) == (12_500, 1 / 12_501)
    assert 20 <= result["permutations"][4] < 400
    assert_allclose(result["p_bonferroni"], np.minimum(3 * result["p_value"], 1))
    assert result["q_value"][0] == result["p_bonferroni"][0] < 0.002
    assert "Relatedness was not checked" in caplog.text


def test_results_depend_on_no_workers_blocks_formats_or_other_sets(tmp_path, two_processes, monkeypatch):
    x = np.where(RANDOM.random(X.shape) < 0.03, np.nan, X)
    settings = {"traits": ["y", "sick"], "methods": ["ksir", "vt", "skat"], "kernels": ["ibs", "wright_fisher"]}
    settings |= {"permutations": 600, "features": True}
    alone = sk.set_test(builders.dataset(x, y=Y, sick=Y > 1), sets=GENES, **settings, runtime=sk.Runtime(threads=1))
    bed = sk.open_genotypes(
        builders.write_bed(tmp_path / "x.bed", x, chromosome=["1"] * 40, bp_position=np.arange(1, 41))
    ).assign(y=DS["y"], sick=DS["sick"])
    with dask.config.set(scheduler=two_processes):
        xr.testing.assert_equal(sk.set_test(bed, sets=GENES, **settings), alone)
    reads = []
    rows = source._rows
    monkeypatch.setattr(source, "_rows", lambda data, places, *rest: reads.extend(places) or rows(data, places, *rest))
    monkeypatch.setattr(scan, "_BLOCK_BYTES", 1)
    some = sk.set_test(bed, sets={name: GENES[name] for name in "cb"}, **settings)
    assert sorted(reads) == sorted(2 * [*range(4, 12), *range(23, 36, 3)])  # once to look for chips, and once to test
    xr.testing.assert_equal(some["p_value"], alone["p_value"].sel(sets=["c", "b"]))


@pytest.mark.parametrize("tikhonov", [False, True])
def test_features_are_the_reduction_and_new_samples_get_the_same_function(tikhonov):
    ds = DS.assign(y=DS["y"].where(np.arange(90) < 80))
    x = X[:80, :5]
    order = np.random.default_rng(0).permutation(90)
    new = builders.swap_alleles(builders.dataset(X[order], prefix="n"), slice(0, None, 2)).isel(
        variants=slice(None, None, -1)
    )
    kernels = {
        "ibs": 1 - np.abs(X[:, None, :5] - x).mean(axis=2) / 2,
        "gaussian": dense.kernel("gaussian", x, X[:, :5]),
    }
    methods = [f"ksir:epsilon=0.01,tikhonov={tikhonov}", "pca"]
    result = sk.set_test(
        ds, traits="y", sets=GENES, methods=methods, kernels=list(kernels), candidates=new, permutations=9
    )
    for feature, k in zip(result["feature"].values[0, :, 0], kernels.values(), strict=False):
        k = k - k[:80].mean(axis=0) - k.mean(axis=1)[:, None] + k[:80].mean()
        z = sets.kernel_sir(k[:80], Y[:80], np.ones((80, 1)), tikhonov=tikhonov)[2]
        assert_allclose(feature[:80], z, atol=1e-9)
        assert_allclose(feature[80:], k[80:] @ np.linalg.lstsq(k[:80], z, rcond=1e-12)[0], atol=1e-7)
    assert_allclose(result["candidate_feature"], result["feature"][..., order], atol=1e-10)


@pytest.mark.parametrize(
    "kernel",
    [
        "weighted_ibs",
        "vanraden2",
        "vitezica",
        "rbf:centroids=20",
        "nystrom:centroids=20",
        "diffusion:theta=1",
        "additive*dominance",
    ],
)
def test_any_kernel_is_that_of_the_sets_variants_alone(kernel):
    ds = DS.assign(sample_id=("samples", np.arange(90).astype(str).astype(object)))
    k = sk.kernel_matrix(ds.isel(variants=slice(4, 12)), kernel=kernel).values
    result = sk.set_test(
        ds, traits="y", sets={"b": GENES["b"]}, kernels=kernel, methods="ksir:epsilon=0.01", permutations=1
    )
    assert_allclose(result["statistic"].item(), sets.kernel_sir(k, Y, np.ones((90, 1)))[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("sets.csv", "set,variant\na,m0\na,m1\nb,m7\nb,m8\na,m2\ne,\n"),
        ("sets.txt", "a m0\na m1\na m2\nb 1:8\nb m8\ne rs9\n"),
        (
            "sets.csv",
            "\ufeffMy genes;;\r\n\r\nSNP;Score;Gene\r\nm0;1,5;a\r\nm1;2;a\r\nm2;2;a\r\nm7;;b\r\nm8;0;b\r\n;;e\r\n",
        ),
        ("genes.bed", "track name=x\nchr1\t0\t2\ta\nchr1\t1\t3\ta\n1\t7\t9\tb\t0\t+\nchr2\t0\t9\te\n"),
    ],
)
def test_sets_from_files(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    result, expected = (
        sk.set_test(DS, traits="y", sets=given, methods="skat")["statistic"]
        for given in (tmp_path / name, {"a": NAMES[:3], "b": NAMES[7:9], "e": []})
    )
    xr.testing.assert_equal(result, expected)


def test_sets_from_sgkits_windows(sgkit):
    ds = DS.assign(variant_contig=("variants", np.zeros(40, np.int32)))
    result = sk.set_test(sgkit.window_by_position(ds, size=25), traits="y", methods="skat")
    assert dict(zip(result["sets"].values, result["n_variants"].values, strict=True)) == {
        "0 1:1-24": 24,
        "1 1:25-40": 16,
    }
    genes = {
        "id": ["far", "b", "a"],
        "contig_name": np.array(["1"] * 3, object),
        "start": [90, 5, 1],
        "stop": [99, 13, 6],
    }
    ds = sgkit.window_by_interval(
        ds.assign({f"interval_{name}": ("intervals", column) for name, column in genes.items()})
    )
    result, expected = (sk.set_test(ds, traits="y", sets=given, methods="skat")["p_value"] for given in (None, GENES))
    assert_array_equal(result[0, 0], expected.sel(sets=["none", "b", "a"])[0, 0])


def test_all_relatives_are_tested_unless_an_unrelated_subset_is_asked_for():
    x = builders.dosages(200, 5400)
    y = RANDOM.normal(size=200)
    ds = builders.dataset(x, y=y, family=np.arange(200) // 4)
    settings = {"traits": "y", "sets": GENES, "permutations": 50}
    assert sk.set_test(ds, **settings)["n_records"] == 200
    assert sk.set_test(ds, **settings, family="family")["n_records"] == 200
    assert sk.set_test(ds, **settings, unrelated=True)["n_records"] == 50


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"sets": {"a": ["rs1"]}}, "None of the sets' 1 variants"),
        ({"sets": None}, "Give the sets"),
        ({"methods": "sirr"}, "Unknown test 'sirr'"),
        ({"methods": "kbac"}, "needs a binary trait"),
        ({"methods": "vt", "kernels": "ibs"}, "Only the ksir test"),
        ({"methods": "vt", "features": True}, "Only ksir, sir and pca give features"),
        ({"traits": None}, "No trait was given"),
        ({"kernels": "pedigree"}, "no function of a set's genotypes"),
        ({"kernels": "gaussian:h=reml"}, "needs a number"),
        ({"traits": "sick", "covariates": "y"}, "explain all of the trait"),
        ({"unrelated": True}, "5,000 markers"),
        ({"relatedness": "loko"}, "Unknown relatedness 'loko'"),
        ({"relatedness": "genome", "family": "sick"}, "takes no polygenic term"),
        ({"max_maf": 0.7}, "max_maf ≤ 0.5"),
    ],
)
def test_faults_are_named(wrong, message):
    with pytest.raises(sk.InputError, match=message):
        sk.set_test(DS, **{"traits": "y", "sets": GENES} | wrong)


def test_a_kernel_that_no_set_can_have_is_an_error_and_a_large_set_is_refused():
    with pytest.raises(sk.InputError, match=r"no set could be tested\. The ibs kernel needs diploid hard calls"):
        sk.set_test(builders.dataset(X * 0.9, "call_dosage", y=Y), traits="y", sets=GENES)
    with pytest.raises(sk.ResourceError, match="largest set has 8 variants"):
        sk.set_test(DS, traits="y", sets=GENES, runtime=sk.Runtime(memory="400MB"))


def test_the_command_line(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builders.write_bed(tmp_path / "x.bed", X)
    builders.write_table(tmp_path / "y.csv", builders.ids(90), {"y": Y})
    (tmp_path / "sets.csv").write_text(
        "set,variant\n" + "".join(f"={name},{v}\n" for name, ids in GENES.items() for v in ids)
    )
    command = ["set-test", "x.bed", "--pheno", "y.csv", "--trait", "y", "--sets", "sets.csv", "--out", "out"]
    assert "up to 10,000" in cli(*command, "--dry-run").output
    cli(*command, "--permutations", 500, "--candidates", "x.bed")
    result = pd.read_csv("out/sets.csv")
    expected = sk.set_test(DS, traits="y", sets=GENES, permutations=500).squeeze()
    assert result.columns[:4].tolist() == ["set", "n_variants", "statistic", "p_value"]
    assert result["set"][0] == "'=a"
    assert_allclose(result[["statistic", "p_value"]].T, [expected["statistic"], expected["p_value"]])
    features = pd.read_csv("out/features.csv")
    assert_allclose(features[features.candidate].feature, features[~features.candidate].feature, atol=1e-10)
    cli(*command, "--max-maf", 1e-6, "--overwrite")
    assert pd.read_csv("out/sets.csv")["p_value"].isna().all()


def test_candidates_are_read_as_dosages_too(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blurred = 0.8 * np.nan_to_num(X.T) + np.random.default_rng(0).uniform(0, 0.4, X.T.shape)
    sk.write_genotypes(DS.drop_vars("y").assign(call_DS=(("variants", "samples"), blurred)), "x.vcz")
    builders.write_table(tmp_path / "y.csv", builders.ids(90), {"y": Y})
    (tmp_path / "sets.csv").write_text("set,variant\n" + "".join(f"a,{name}\n" for name in GENES["a"]))
    data = "x.vcz", "--dosages", "--pheno", "y.csv", "--trait", "y", "--sets", "sets.csv", "--kernel", "additive"
    cli("set-test", *data, "--permutations", 99, "--candidates", "x.vcz", "--out", "out")
    features = pd.read_csv("out/features.csv")
    assert_allclose(features[features.candidate].feature, features[~features.candidate].feature, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.bed", '1,0,2,"A, one"\n1,2e0,5.0,"A, two"\n', {"A, one": 2, "A, two": 3}),
        ("a.bed", "#chrom\tstart\tend\tstrand\tname\n1\t0\t2\t+\tA\n#1\t5\t9\t+\tB\n", {"A": 2}),
        ("a.bed", "1 0 2 my A\n1 2 5 my B\n", "no clear name"),
        ("a.bed", "1\tNA\tNA\tA\n1\t0\t2\tB\n", "row 1, has"),
        ("a.bed", "1\t1.000\t2.000\tA\n", "row 1, has"),
        ("a.bed", "\n", "holds no region"),
        ("a.csv", "A,rs999\n#5,m2\n# a note\nB,chr1:4\n", {"A": 0, "#5": 1, "B": 1}),
        ("a.csv", "V1,V2\nB,m1\n", {"B": 1}),
        ("a.csv", '"set" "variant"\n"1" "B" "m1"\n"2" "B" "m2"\n', {"B": 2}),
        ("a.csv", "A,B\nm1,m3\nm2,m5\n", "in both columns"),
        ("a.csv", "set,variant\nA,m1\n,m2\n", "row 3, has no set"),
    ],
)
def test_awkward_files_of_sets_are_read_right_or_refused(name, text, expected, tmp_path):
    (tmp_path / name).write_text(text)
    if isinstance(expected, str):
        with pytest.raises(sk.InputError, match=expected):
            sk.set_test(DS, traits="y", sets=tmp_path / name)
    else:
        result = sk.set_test(DS, traits="y", sets=tmp_path / name, methods="skat")
        assert result["n_variants"].to_pandas().to_dict() == expected
