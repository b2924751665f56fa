"""VCF is read right in any spelling and any blocks, and under any budget."""

import gzip
import os
import threading
import tracemalloc
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import cyvcf2
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import scalegk as sk
from scalegk.formats import layout
from scalegk.formats.genotypes import vcf_text
from tests import builders
from tests.formats.genotypes.test_other_formats import HEAD, dosages

DEPTHS = '##FORMAT=<ID=AD,Number=.,Type=Integer,Description="">\n##contig=<ID=1>\n##contig=<ID=chr:2>\n'
X = builders.dosages(60, 1500, 0.02)


def text_of(samples, rows):
    header = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *samples]
    return HEAD + DEPTHS + "".join("\t".join(map(str, row)) + "\n" for row in [header, *rows])


def write_vcf(path, x):
    calls = np.array(["0/0", "0|1", "1/1", "./."])[np.nan_to_num(x.T, nan=3).astype(int)]
    rows = ([1, k + 1, f"m{k}", "A", "G" * (k % 3 + 1), ".", ".", ".", "GT", *row] for k, row in enumerate(calls))
    path.write_text(text_of(builders.ids(len(x)), rows))
    return path


def random_record(random, position, samples):
    """Return the cells of a record with GT, and perhaps DS and depths, whose calls may stop early."""
    others = ["A" * (k + 2) for k in range(random.choice([1, 1, 2, 12]))]
    fields = ["GT", *random.permutation(["DS", "AD"])[: random.integers(3)]]
    most_ploidy = random.choice([1, 2, 2, 6])
    calls = []
    for sample in range(samples):
        alleles = random.choice([".", *map(str, range(len(others) + 1))], random.integers(1, most_ploidy + 1))
        numbers = [f"{value:.{random.integers(1, 9)}g}" for value in random.random(len(others)) ** 4 / len(others)]
        values = {"GT": random.choice(["/", "|"]).join(alleles), "DS": random.choice([".", ",".join(numbers)])}
        length = random.integers(1, len(fields) + 1) if sample else len(fields)
        calls.append(":".join(values.get(field, "10,3") for field in fields[:length]))
    contig = random.choice(["1", "chr:2"])
    return [contig, position, random.choice([".", "é"]), "A", ",".join(others), 9, ".", ".", ":".join(fields), *calls]


@pytest.mark.parametrize("seed", range(12))
def test_text_and_bcf_agree_with_htslib(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(vcf_text, "_BLOCK_BYTES", [2000, 10**6][seed % 2])
    samples = builders.ids(random.integers(1, 9))
    path = tmp_path / "x.vcf"
    path.write_bytes(text_of(samples, [random_record(random, k + 1, len(samples)) for k in range(40)]).encode())
    source = cyvcf2.VCF(path)
    records = list(source)
    with closing(cyvcf2.Writer(tmp_path / "x.bcf", source, mode="wb")) as binary:
        for record in records:
            binary.write_record(record)
    genotypes, summed = (sk.open_genotypes(path, dosages=choice) for choice in (False, True))
    assert genotypes.identical(sk.open_genotypes(tmp_path / "x.bcf").assign_attrs(genotypes.attrs))
    assert summed.equals(sk.open_genotypes(tmp_path / "x.bcf", dosages=True))

    assert genotypes["variant_id"].values.tolist() == [record.ID or "" for record in records]
    assert layout.variant_labels(genotypes)[1].tolist() == [f"{record.CHROM}:{record.POS}" for record in records]
    for record, calls, sums in zip(records, genotypes["call_genotype"].values, dosages(summed).T, strict=True):
        assert [call[call > -2].tolist() for call in calls] == [call[:-1] for call in record.genotypes]
        if "DS" in record.FORMAT:
            expected = record.format("DS").sum(axis=1)
            is_plain = ~np.isnan(expected) & ~layout.is_haploid(calls)
            assert_allclose(sums[is_plain], expected[is_plain], rtol=1e-6)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\n\n") + b" ",
        lambda text: text.replace(b"\n", b"\t\n"),
        lambda text: text.replace(b"\n", b" \n") + b"\t" * 17 + b"\n",
        lambda text: text.replace(b"\t0|1", b"\t|0|1"),
        lambda text: gzip.compress(text[:700]) + gzip.compress(text[700:].rstrip()),
    ],
)
def test_other_ways_to_save_the_same_records(save, tmp_path):
    path = write_vcf(tmp_path / "x.vcf", X[:9, :20])
    expected = sk.open_genotypes(path)
    assert_array_equal(expected["call_genotype_phased"].T, X[:9, :20] == 1)
    path.write_bytes(save(path.read_bytes()))
    assert sk.open_genotypes(path).identical(expected)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0|1\n", "0|1\t0|1\n", r"record \d+: it has 19 columns, and the header has 18"),
        ("\t0|1", "\t", r"the call of 's\d' is empty"),
        ("0|1", "A|G", r"the GT of 's\d' cannot be 'A\|G'"),
        ("0|1", "0|" * 99 + "1", "cannot be"),
        ("0|1", "0" * 9999, "over 2,048 characters"),
        ("0|1", "0\0001", "it is not text"),
        ("\t2\tm1", "\t2e5\tm1", "record 2: its POS is '2e5'"),
        ("\tG\t", "\t" + "G," * 200 + "G\t", "202 alleles"),
        ("\ts1\t", "\ts0\t", "more than one sample called 's0'"),
        ("\tFORMAT\t", "\t", "must be FORMAT"),
        ("#CHROM\t", "#CHROM ", "between tabs"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_a_fault_is_named(old, new, cause, tmp_path):
    path = write_vcf(tmp_path / "x.vcf", X[:9, :20])
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(sk.InputError, match=cause):
        sk.open_genotypes(path)


def test_a_line_without_end_is_refused_within_the_budget(tmp_path):
    (tmp_path / "x.vcf.gz").write_bytes(gzip.compress(HEAD.encode()) + 1000 * gzip.compress(bytes(10**6)))
    tracemalloc.start()
    with pytest.raises(sk.InputError, match="has a record of over"):
        sk.open_genotypes(tmp_path / "x.vcf.gz", runtime=sk.Runtime(memory="100MB"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2e7


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="There are no named pipes.")
def test_a_named_pipe(tmp_path):
    text = write_vcf(tmp_path / "x.vcf", X[:9, :20]).read_bytes()
    os.mkfifo(tmp_path / "pipe.vcf")
    threading.Thread(target=(tmp_path / "pipe.vcf").write_bytes, args=[text], daemon=True).start()
    assert_array_equal(dosages(sk.open_genotypes(tmp_path / "pipe.vcf")), X[:9, :20])


def test_dosages_that_start_late_and_end_early(tmp_path, monkeypatch):
    monkeypatch.setattr(vcf_text, "_BLOCK_BYTES", 100)
    calls = [("GT:DS", "0/1:0.5") if k == 20 else ("GT", "1/1") for k in range(40)]
    (tmp_path / "x.vcf").write_text(text_of("a", [[1, k, ".", "A", "G", *"...", *calls[k]] for k in range(40)]))
    assert_array_equal(dosages(sk.open_genotypes(tmp_path / "x.vcf", dosages=None))[0], 2 - 1.5 * (np.arange(40) == 20))


def test_calls_beyond_the_budget_serve_as_any_others(tmp_path, monkeypatch, scheduler):
    monkeypatch.setattr(layout, "CHUNKS", {"variants": 512, "samples": 32})
    monkeypatch.setattr(vcf_text, "_BLOCK_BYTES", 2**15)
    path = write_vcf(tmp_path / "x.vcf", X)
    reports = []
    runtime = sk.Runtime(memory="200kB", work_dir=tmp_path / "work", progress=lambda *report: reports.append(report))
    ds = sk.open_genotypes(path, runtime=runtime)
    assert list((tmp_path / "work").iterdir())
    assert sum(label == "Reading x.vcf" and total == 100 for label, _, total in reports) > 90
    assert ds["variant_id"].chunks == ds["call_genotype"].chunks[:1]
    sk.write_genotypes(ds, tmp_path / "x.vcz")
    stored = sk.open_genotypes(tmp_path / "x.vcz")
    assert_array_equal(dosages(stored), X)
    assert stored.equals(sk.open_genotypes(path))


def test_a_model_finds_the_file_again_and_nothing_temporary_is_left(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("scalegk.formats.genotypes.call_writer.memory_budget", lambda: 20_000)
    monkeypatch.setattr("scalegk.formats.spill.weakref", Mock())  # as if no garbage were collected before the end
    write_vcf(Path("x.vcf"), X[:, :400])
    builders.write_table(tmp_path / "y.csv", builders.ids(60), {"y": np.sin(np.arange(60))})
    builders.write_bed(
        tmp_path / "new.bed",
        X[:, :400],
        prefix="n",
        allele_1=["G" * (k % 3 + 1) for k in range(400)],
        allele_2=["A"] * 400,
    )
    cli("fit", "x.vcf", "--pheno", "y.csv", "--trait", "y", "--variance", "additive=1", "--out", "fit")
    assert "do not fit memory" in Path("fit/run.log").read_text()
    cli("predict", "fit", "new.bed", "--out", "new")
    assert_allclose(*(pd.read_csv(f"{out}/predictions.csv").reliability for out in ("fit", "new")), atol=1e-9)
    cli("convert", "x.vcf", "x.vcz")
    assert not list(tmp_path.rglob("*scalegk-*"))


def test_the_output_is_checked_before_the_input_is_read(tmp_path, cli):
    (tmp_path / "x.vcf").write_text("damaged")
    (tmp_path / "x.bed").touch()
    assert "already exists" in cli("convert", tmp_path / "x.vcf", tmp_path / "x.bed", status=2).output
