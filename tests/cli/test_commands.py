"""The commands on small files: what they write, what they refuse, and how they end."""

import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import scalegk as sk
from tests import builders
from tests.reference import dense

X = builders.dosages(70, 200, 0.02)
Y = builders.trait(X, {"additive": 1})
FIT = ["fit", "x.bed", "--pheno", "y.csv", "--trait", "y"]
SCALEGK = [sys.executable, "-m", "scalegk"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builders.write_bed(tmp_path / "x.bed", X)
    builders.write_table(tmp_path / "y.csv", builders.ids(70), {"y": Y, "sex": ["f", "m"] * 35})


def header(path):
    return ",".join(pd.read_csv(path).columns)


def test_predict_lists_the_best_candidates(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("simulate", "--samples", 60, "--variants", 200, "--out", ".")
    cli("fit", "genotypes.vcz", "--pheno", "phenotypes.csv", "--trait", "trait", "--out", "fit")
    shown = cli("predict", "fit", "genotypes.vcz", "--out", "scores").output
    rows = shown.partition("The highest genetic values of trait:\n")[2].splitlines()[1:6]
    best = pd.read_csv("scores/predictions.csv").nlargest(5, "genetic_value")
    assert [row.split()[:2] for row in rows] == [[row.id, f"{row.genetic_value:.4g}"] for row in best.itertuples()]


def test_fit_then_predict_from_another_folder(cli, tmp_path, monkeypatch):
    result = cli(*FIT, "--factor", "sex", "--out", "fit")
    assert "additive" in result.stdout
    tables = [
        "account",
        "fixed",
        "heritability",
        "left_out",
        "likelihood",
        "markers",
        "predictions",
        "residuals",
        "variance",
        "wald",
    ]
    others = ["markers.score", "model.zarr", "report.html", "run.log"]
    assert set(os.listdir("fit")) == {*(f"{name}.csv" for name in tables), *others}
    assert header("fit/variance.csv").startswith("trait,component,variance,se,share,share_se")
    assert header("fit/predictions.csv") == "id,trait,genetic_value,se,reliability,breeding_value,reliability_error"
    assert pd.read_csv("fit/fixed.csv").term.tolist() == ["intercept", "sex=m"]
    assert all(word in (tmp_path / "fit/run.log").read_text() for word in ("Versions", "Plan", "seed 0", "70 records"))
    monkeypatch.chdir("fit")
    assert not cli("predict", "model.zarr", "../x.bed", "--out", "again", "--quiet").output
    pd.testing.assert_frame_equal(pd.read_csv("again/predictions.csv"), pd.read_csv("predictions.csv"), rtol=1e-9)


def test_cv_outputs(cli):
    cli("cv", *FIT[1:], "--folds", 3, "--repeats", 2, "--out", "cv")
    assert header("cv/cv_predictions.csv").startswith("id,trait,repeat,fold,observed,predicted")
    metrics = pd.read_csv("cv/cv.csv")
    records = pd.read_csv("cv/cv_predictions.csv")
    assert metrics.fold.tolist() == ["1", "2", "3"] * 2 + ["pooled"] * 2
    second = records[records.repeat == 2]
    assert_allclose(second.observed, Y)
    by_fold = [fold.observed.corr(fold.predicted) for _, fold in second.groupby("fold")]
    assert_allclose(metrics.r[3:6], by_fold, atol=1e-6)
    assert metrics.r.iloc[-1] == pytest.approx(np.mean(by_fold), abs=0.02)


def test_kernel_files(cli):
    expected = dense.kernel("gaussian:h=2*additive", X)
    for name in ("K.zarr", "K.grm.bin"):
        cli("kernel", "x.bed", "--kernel", "gaussian:h=2*additive", "--tile-size", 27, "--out", name)
    stored = sk.open_kernel("K.zarr")
    plain = xr.open_zarr("K.zarr")["kernel"].values  # any Zarr reader sees one triangle of tiles, and NaN
    assert_allclose(np.tril(plain), np.tril(expected), atol=1e-12)
    assert np.isnan(plain[0, -1])
    assert stored.attrs["scalegk_format_version"] == 1
    assert_allclose(stored["kernel"], expected, atol=1e-12)
    assert_allclose(np.fromfile("K.grm.bin", "<f4"), expected[np.tril_indices(70)], atol=1e-6)
    assert os.path.getsize("K.grm.N.bin") == os.path.getsize("K.grm.bin")
    assert pd.read_csv("K.grm.id", sep="\t", header=None)[1].tolist() == stored["sample_id"].values.tolist()


@pytest.mark.parametrize("ending", ["vcz", "bed"])
def test_simulate_writes_what_fit_reads(ending, cli):
    cli("simulate", "--samples", 301, "--variants", 500, "--additive", 0.8, "--format", ending, "--out", "sim")
    cli("fit", f"sim/genotypes.{ending}", "--pheno", "sim/phenotypes.csv", "--trait", "trait", "--out", "fit")
    assert pd.read_csv("fit/predictions.csv").genetic_value.corr(pd.read_csv("sim/phenotypes.csv").trait_genetic) > 0.85


def test_a_fam_stands_in_for_a_table_of_phenotypes(cli):
    fam = pd.read_csv("x.fam", sep=r"\s+", header=None)
    fam[5] = Y
    fam.to_csv("x.fam", sep=" ", header=False, index=False)
    cli("fit", "x.bed", "--trait", "PHENO1", "--out", "fit")
    assert_allclose(pd.read_csv("fit/residuals.csv").observed, Y)


def test_simulate_offers_a_format_as_soon_as_it_is_registered():
    code = """
import numpy as np
from scalegk.formats.genotypes.genotype_format import FileFormat
from scalegk.formats.genotypes.registry import FORMATS

def write(ds, path):
    np.save(path, ds["call_genotype"].values)
    path.with_suffix(".ids").touch()

FORMATS.append(FileFormat(name="NumPy", endings=(".npy",), companions=(".ids",), read=None, write=write))

from scalegk.cli.main import commands
commands("simulate --samples 10 --variants 20 --format npy --out sim".split())
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert sorted(os.listdir("sim")) == ["genotypes.ids", "genotypes.npy", "phenotypes.csv", "run.log"]


def test_the_demo_keeps_a_model_that_works(cli):
    assert "cross-validation" in cli("demo", "--out", "demo").stdout
    cli("predict", "demo/model.zarr", "demo/candidates.vcz", "--out", "again")
    pd.testing.assert_frame_equal(pd.read_csv("again/predictions.csv"), pd.read_csv("demo/candidates.csv"))


def test_ids_and_traits_stay_text(cli, tmp_path):
    names = ["=1+1", "@x", "-a", "007", *builders.ids(66)]
    builders.write_bed(tmp_path / "x.bed", X, iid=names)
    builders.write_table(tmp_path / "y.csv", names, {"+y": Y})
    cli(*FIT[:-1], "+y", "--out", "fit")
    written = pd.read_csv("fit/predictions.csv", dtype=str)
    assert (written.id[:4].tolist(), written.trait[0]) == (["'=1+1", "'@x", "'-a", "007"], "'+y")
    again = cli("fit", "x.bed", "--pheno", "fit/predictions.csv", "--trait", "se", "--out", "again")
    assert "no genotypes" not in again.stderr


def test_results_are_not_overwritten_unasked(cli, tmp_path):
    cli(*FIT, "--out", "fit")
    before = (tmp_path / "fit/variance.csv").read_text()
    assert "--overwrite" in cli(*FIT, "--kernel", "gaussian", "--out", "fit", status=2).stderr
    cli(*FIT, "--covariate", "sex", "--out", "fit", "--overwrite", status=2)
    assert (tmp_path / "fit/variance.csv").read_text() == before
    cli(*FIT, "--kernel", "gaussian", "--out", "fit", "--overwrite")
    assert "gaussian" in (tmp_path / "fit/variance.csv").read_text()


@pytest.mark.parametrize(
    ("file", "change", "options", "cause"),
    [
        ("y.csv", lambda data: data.replace(b"\ns", b"\nL"), [], "None of the 70 ids in y.csv is in the genotypes"),
        ("x.bed", lambda data: data[:1000], [], "has 1000 bytes"),
        ("y.csv", lambda data: data + b"s3,heavy,f\n", [], "y.csv, row 72, column 'y': 'heavy'"),
        ("y.csv", bytes, ["--kernel", "radial"], "Unknown kernel 'radial'"),
        ("y.csv", bytes, ["--trait", "milk"], "no column 'milk'"),
        ("y.csv", bytes, ["--factor", "herd"], "no column 'herd'"),
        ("y.csv", bytes, ["--covariate", "sex"], "is a factor, not a covariate"),
        ("y.csv", bytes, ["--pheno", "absent.csv"], "absent.csv: No such file"),
        ("y.csv", bytes, ["--memory", "lots"], "amount of memory"),
        ("y.csv", bytes, ["--memory", "1MB"], "would help"),
        ("y.csv", bytes, ["--scheduler", "absent.json"], "neither a scheduler file nor an address"),
    ],
)
@pytest.mark.parametrize("command", ["fit", "cv"])
def test_bad_input_exits_2_and_writes_nothing(command, file, change, options, cause, cli, tmp_path):
    (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    before = sorted(os.listdir())
    assert cause in cli(command, *FIT[1:], *options, "--out", "out", status=2).stderr
    assert sorted(os.listdir()) == before


def test_a_local_cluster_and_a_running_one_give_the_same_fit(cli, two_processes):
    cli(*FIT, "--out", "threads")
    for name, option in (("local", ["--workers", "2"]), ("joined", ["--scheduler", two_processes.scheduler.address])):
        done = subprocess.run(
            [*SCALEGK, *FIT, *option, "--tile-size", "32", "--out", name], capture_output=True, text=True
        )
        without_progress = re.sub(r"^\[\d+ s\] .*\n", "", done.stderr, flags=re.MULTILINE)  # A busy machine has some.
        assert (done.returncode, without_progress) == (0, "")
        pd.testing.assert_frame_equal(pd.read_csv(f"{name}/predictions.csv"), pd.read_csv("threads/predictions.csv"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing(stop, tmp_path):
    before = sorted(os.listdir())
    command = [*SCALEGK, "cv", *FIT[1:], "--repeats", "2000", "--out", "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not any("Kernels are ready" in log.read_text() for log in tmp_path.glob(".*/new/run.log")):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(stop)
        assert process.communicate()[1] == "Interrupted. No result was written.\n"
    assert process.returncode == 130
    assert sorted(os.listdir()) == before


def test_a_small_fit_imports_nothing_heavy():
    libraries = {"sgkit", "distributed", "sklearn", "rich"}
    of_other_commands = {"scalegk.cli.cv", "scalegk.workflow.prediction", "scalegk.inference.sets.methods"}
    code = (
        "import sys; from scalegk.cli.main import commands;"
        f"commands({[*FIT, '--out', 'out', '--quiet']}, standalone_mode=False);"
        f"print(*sorted({libraries | of_other_commands} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
