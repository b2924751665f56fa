"""A store grows without being rewritten, whole or not at all, and its models keep working."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import scalegk as sk
from scalegk.formats import growing
from scalegk.formats.genotypes import call_chunks
from scalegk.workflow.merging import store as stores
from tests import builders
from tests.batches import cohort, dosages_like, respelt, table, write_bed, write_vcf
from tests.test_docs import ROOT, follow

X, COHORT = cohort(100, 300)
OLD = COHORT.isel(samples=slice(64), variants=slice(250))


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Four columns of three chunks, the last of which are half full."""
    monkeypatch.setattr(call_chunks, "_CHUNK_VARIANTS", 100)
    sk.merge(OLD, tmp_path / "cohort.vcz")
    return tmp_path / "cohort.vcz"


def files(store, pattern="call_*/[0-9]*"):
    """Return the bytes, time and inode of each chunk file of calls."""
    paths = [path for path in store.glob(pattern) if path.is_file()]
    return {
        path.relative_to(store).as_posix(): (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_ino)
        for path in paths
    }


def replaced(before, store):
    after = files(store)
    return {name for name in before if after[name] != before[name]}


def retyped(sample, marker):
    """A second typing of a sample with one other call."""
    batch = OLD.isel(samples=[sample]).copy(deep=True)
    batch["call_genotype"].values[marker] = 1 if X[sample, marker] == 0 else 0
    assert not np.isnan(X[sample, marker])
    return batch


def test_new_samples_new_markers_and_typings_that_agree_replace_no_chunk(store):
    before = files(store)
    batches = [respelt(COHORT.isel(samples=slice(64, 100)), 1), respelt(OLD.isel(samples=[3, 40]), 2)]
    merged = sk.merge([store, *batches], store)
    assert len(before) == 36
    assert not replaced(before, store)
    expected = X.copy()
    expected[:64, 250:] = np.nan
    assert_array_equal(dosages_like(merged, COHORT), expected)
    assert table(store, "batches", 2).retyped.tolist() == [0, 2]


def test_only_a_chunk_that_gains_or_changes_a_call_is_replaced(store):
    before = files(store)
    sk.merge([store, retyped(20, 150), COHORT.isel(samples=slice(64, 70))], store)
    assert replaced(before, store) == {"call_genotype/1.1.0", "call_genotype_mask/1.1.0"}
    before = files(store)
    sk.merge([store, COHORT.isel(samples=slice(70, 100))], store)
    assert {name.split(".")[1] for name in replaced(before, store)} == {"4"}  # the column that was not full


def test_batches_of_one_name_stay_apart_and_one_that_comes_twice_changes_nothing(store):
    for part in (slice(64, 80), slice(80, 100), slice(80, 100)):
        before = files(store)
        merged = sk.merge({"store": store, "calls.bed": COHORT.isel(samples=part)}, store)
    assert not replaced(before, store)
    assert merged["sample_batch"].values[64:].tolist() == ["calls.bed"] * 16 + ["calls.bed (2)"] * 20


def test_dosages_add_an_array_and_leave_the_hard_calls(store):
    before = files(store)
    imputed = builders.dataset(np.nan_to_num(X[64:70], nan=0.7), "call_dosage", "t")
    merged = sk.merge([store, imputed.assign(variant_allele=COHORT["variant_allele"])], store)
    assert not replaced(before, store)
    assert_array_equal(merged["call_dosage"][:250, :64].T, X[:64, :250])
    assert_allclose(merged["call_dosage"][:, 64:], imputed["call_dosage"])


@pytest.mark.parametrize("form", ["merged", "converted", "dosages"])
def test_a_model_of_the_old_store_predicts_as_it_did(store, tmp_path, form):
    if form != "merged":
        old = builders.dataset(X[:64, :250] * 0.99, "call_dosage").assign(variant_allele=OLD["variant_allele"])
        sk.write_genotypes(OLD if form == "converted" else old, store, overwrite=True)
    ds = sk.open_genotypes(store).assign(y=("samples", builders.trait(X[:64], {"additive": 1})))
    model = sk.fit(ds, traits="y", kernels="gaussian")
    model.to_zarr(tmp_path / "model.zarr")
    candidates = COHORT.isel(samples=slice(64, 100))
    expected = sk.predict(candidates, model=model)

    sk.merge([store, respelt(COHORT.isel(samples=[5, 6, *range(64, 90)]), 1), retyped(20, 150)], store)
    imputed = builders.dataset(np.nan_to_num(X[:30], nan=0.7), "call_dosage").assign(
        variant_allele=COHORT["variant_allele"]
    )
    sk.merge([store, retyped(20, 7), imputed, COHORT.isel(samples=slice(90, 100))], store)
    before = sk.open_genotypes(store / "merges" / ("2" if form == "merged" else "1") / "before.vcz")
    assert before["sample_id"].values.tolist() == (["s5", "s6", "s20"] if form == "dosages" else ["s20"])
    for saved in (model, tmp_path / "model.zarr"):
        assert_allclose(sk.predict(candidates, model=saved)["se"], expected["se"], atol=1e-9)
    moved = shutil.move(store, tmp_path / "moved.vcz")
    scores = sk.predict(sk.open_genotypes(moved), model=tmp_path / "model.zarr")
    order = [scores["sample_id"].values.tolist().index(name) for name in candidates["sample_id"].values]
    assert_allclose(scores["genetic_value"][:, order], expected["genetic_value"], atol=1e-7)


def test_a_grown_store_passes_sgkit(store, sgkit):
    sk.merge([store, respelt(COHORT.isel(samples=slice(60, 100)), 1), retyped(20, 150)], store)
    ds = sgkit.load_dataset(store)
    sgkit.variables.validate(ds, *(name for name in ds if name in sgkit.variables.SgkitVariables.registered_variables))
    assert ds["call_genotype"].dtype == np.int8
    assert_array_equal(ds["call_genotype_mask"], ds["call_genotype"] < 0)
    assert ds["call_genotype"].equals(sk.open_genotypes(store)["call_genotype"])
    called = np.sum(~np.isnan(dosages_like(ds, ds)), axis=0)
    assert_array_equal(sgkit.variant_stats(ds)["variant_n_called"], called)


@pytest.mark.parametrize("fault", ["another individual", "full disk", "another merge"])
def test_a_failed_add_leaves_the_store_as_it_was(store, monkeypatch, fault):
    batch = COHORT.isel(samples=slice(60, 100))
    before = files(store, "**/*")
    opened = sk.open_genotypes(store)
    if fault == "another individual":
        batch = batch.assign(sample_id=batch["sample_id"][::-1])
    elif fault == "full disk":
        monkeypatch.setattr(call_chunks.CallChunks, "write", lambda *_: open("/dev/full", "wb", 0).write(b"x"))  # noqa: SIM115
    else:
        keep = stores.OldStore.keep_earlier_calls
        monkeypatch.setattr(
            stores.OldStore, "keep_earlier_calls", lambda *given: os.chmod(store / ".zattrs", 0o640) or keep(*given)
        )
    with pytest.raises((sk.InputError, OSError), match=r"different individuals|No space|Something else has changed"):
        sk.merge([store, batch], store)
    assert files(store, "**/*") == before
    assert os.listdir(store.parent) == [store.name]
    assert_array_equal(opened["call_genotype"], OLD["call_genotype"])


KILLED = """
import os, sys, time
from scalegk.formats import growing
from scalegk.formats.genotypes.call_chunks import CallChunks
import scalegk as sk
from scalegk.api import merge

def die_after(owner, name, times):
    original = getattr(owner, name)
    calls = []
    def dying(*arguments):
        result = original(*arguments)
        calls.append(1)
        if len(calls) >= times:
            os.kill(os.getpid(), 9)
        return result
    setattr(owner, name, dying)

store, batch = sys.argv[1:]
for step in (CallChunks, "write", 5), (os, "link", 20), (growing, "exchange", 1):
    if not os.fork():
        die_after(*step)
        sk.merge([store, batch], store)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    input()
"""


def test_a_killed_add_leaves_the_old_store_or_the_new_one(store, tmp_path):
    batch = write_bed(COHORT.isel(samples=slice(60, 100)), tmp_path / "batch.bed")
    before = files(store, "**/*")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLED, store, batch], **pipes) as process:
        for has_grown in (False, False, True):
            assert process.stdout.readline() == "-9\n"
            assert has_grown or files(store, "**/*") == before
            ds = sk.open_genotypes(store)
            assert ds.sizes["samples"] == (100 if has_grown else 64)
            assert_array_equal(dosages_like(ds, OLD), X[:64, :250])
            print(file=process.stdin, flush=True)
    assert sk.merge([store, batch], store).sizes["samples"] == 100
    assert not list(tmp_path.glob(".*"))


def test_a_file_system_without_links_or_exchange_serves_too(store, monkeypatch, caplog):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(growing, "exchange", lambda *_: False)
    (store / "notes.txt").write_text("mine")
    merged = sk.merge([store, COHORT], store)
    assert_array_equal(dosages_like(merged, COHORT), X)
    assert (store / "notes.txt").read_text() == "mine"
    assert "were copied" in caplog.text


def test_a_store_that_would_lose_something_is_not_added_to(store, caplog):
    sk.write_genotypes(OLD.assign(call_DP=OLD["call_genotype"][..., 0]), store, overwrite=True)
    with pytest.raises(sk.InputError, match=r"has 'call_DP', which a merge cannot extend"):
        sk.merge([store, COHORT], store)
    with pytest.raises(sk.InputError, match="give its path"):
        sk.merge([sk.open_genotypes(store), COHORT], store)
    sk.merge([store, COHORT], store.with_name("new.vcz"))
    assert "does not keep its variables 'call_DP'" in caplog.text


def test_the_page_of_the_manual(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for k, name in enumerate(["spring.bed", "summer.vcf", "autumn.vcz", "winter.bed", "late.bed"]):
        write = write_vcf if name.endswith(".vcf") else sk.write_genotypes
        write(respelt(COHORT.isel(samples=slice(20 * k, 20 * k + 22)), k), tmp_path / name)
    assert follow("docs/merging.md", cli)["cohort"].sizes["samples"] == 102
    page = (ROOT / "docs" / "merging.md").read_text(encoding="utf-8")
    for name in ("batches", "samples", "variants"):
        assert f"`{','.join(table(tmp_path / 'cohort.vcz', name, 3))}`" in page
    (tmp_path / "y.csv").write_text("id,y\n" + "".join(f"{name},{k % 7}\n" for k, name in enumerate(builders.ids(80))))
    cli("fit", "sorted.vcz", "--pheno", "y.csv", "--trait", "y", "--factor", "sample_batch", "--out", "fit")
