"""The laboratories' text files give the calls that were written, whole or streamed, or else a clear error."""

import csv
import gzip
import io
import tracemalloc
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import scalegk as sk
from scalegk.formats import layout
from scalegk.formats.genotypes import call_table, cell_blocks, cells
from tests.formats.genotypes import laboratory as lab
from tests.formats.genotypes.laboratory import Batch
from tests.formats.genotypes.test_other_formats import dosages

BATCH = Batch.random(14, 20)
each_kind = pytest.mark.parametrize("writer", lab.WRITERS, ids=lambda writer: writer.__name__)


@pytest.fixture(scope="module", autouse=True)
def small_blocks():
    """Let small files have many blocks and chunks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cell_blocks, "BLOCK_CHARACTERS", 400)
        patch.setattr(call_table, "_TOP_ROWS", 8)
        patch.setattr(layout, "CHUNKS", {"variants": 16, "samples": 12})
        yield


def opened(tmp_path, text, name="x.txt", **options):
    (tmp_path / name).write_text(text)
    return sk.open_genotypes(tmp_path / name, **options)


@each_kind
@settings(max_examples=4)
@given(st.integers(3, 20), st.integers(6, 25), st.integers(0, 999), st.sampled_from(["\n", "\r\n", "\r"]))
def test_each_kind_gives_its_calls(writer, tmp_path_factory, samples, markers, seed, newline):
    batch = Batch.random(samples, markers, seed)
    path = lab.write(tmp_path_factory.mktemp("calls"), writer, batch, newline)
    assert_array_equal(lab.counts(sk.open_genotypes(path), batch), batch.x)


@each_kind
def test_each_kind_streams_through_the_disk(writer, tmp_path):
    reports = []
    runtime = sk.Runtime(memory="2kB", temporary_dir=tmp_path, progress=lambda *report: reports.append(report))
    ds = sk.open_genotypes(lab.write(tmp_path, writer, BATCH), runtime=runtime)
    assert next(ds[name] for name in layout.CALLS if name in ds).chunks
    assert any(tmp_path.glob("scalegk-calls-*"))
    assert any(label.startswith("Reading x.") and done for label, done, _ in reports)
    assert_array_equal(lab.counts(ds, BATCH), BATCH.x)


PIECES = [*',;\t "\n\r#-./:|05', "", "A", "AAA", "NA", "[Data]", "\0", "é", "\n\n", "9" * 70, "m0", "NR_1"]


@each_kind
@settings(max_examples=12)
@given(st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 9, 10**6]), st.sampled_from(PIECES)), max_size=3))
def test_a_mangled_file_gives_no_other_error(writer, tmp_path_factory, edits):
    path = lab.write(tmp_path_factory.getbasetemp(), writer, Batch.random(10, 6), stem=writer.__name__)
    text = path.read_text()
    for share, length, piece in edits:
        text = text[: int(share * len(text))] + piece + text[int(share * len(text)) + length :]
    path.write_bytes(text.encode())
    with suppress(sk.InputError):
        sk.open_genotypes(path)


@each_kind
def test_a_file_that_stops_within_a_row_is_refused(writer, tmp_path):
    path = lab.write(tmp_path, writer, BATCH)
    *whole, last = path.read_text().splitlines(keepends=True)
    path.write_text("".join(whole) + last[: len(last) // 3])
    with pytest.raises(sk.InputError, match=rf"row {len(whole) + 1}\b"):
        sk.open_genotypes(path)


@pytest.mark.parametrize(("writer", "lines"), [(lab.final_report, 3), (lab.final_report, 20), (lab.matrix, 1)])
def test_a_report_with_fewer_calls_than_its_header_states_is_refused(writer, lines, tmp_path):
    with pytest.raises(sk.InputError, match=r"cut short.*20 SNPs for each of 14 samples"):
        opened(tmp_path, "".join(writer(BATCH).splitlines(keepends=True)[:-lines]))


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.text('ab1 ,;"é', max_size=12) | st.just("x" * 70), min_size=3, max_size=3), max_size=30),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_blocks_have_the_cells_that_were_written(tmp_path_factory, rows, separator, quoting):
    rows = [["s", "1", "2"]] * 12 + [["s", *row[1:]] for row in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([["id", "m1", "m2"], *rows])
    (path := tmp_path_factory.getbasetemp() / "cells.csv").write_bytes(text.getvalue().encode("utf-8-sig"))
    with call_table.open_call_table(path) as table:
        blocks = list(table.blocks())
    assert np.concatenate([block.lines for block in blocks]).tolist() == list(range(2, len(rows) + 2))
    spelt = [
        [texts[k].decode().strip() for k in row]
        for block in blocks
        for texts, places in [block.spellings()]
        for row in places
    ]
    assert spelt == [[cell.strip() for cell in row] for row in rows]


@pytest.mark.parametrize("writer", [lab.final_report, lab.two_letters, lab.ped, lab.axiom_export, lab.axiom_numbers])
def test_one_candidate_alone_is_scored_as_in_the_training_set(writer, tmp_path):
    ds = sk.open_genotypes(lab.write(tmp_path, writer, BATCH))
    model = sk.fit(
        ds.assign(y=("samples", np.sin(np.arange(14)))), traits="y", variances={"additive": 1}, impute="mean"
    )
    alone = replace(BATCH, x=BATCH.x[:1], ids=["new"])  # All its homozygous markers have just one allele.
    scores = sk.predict(sk.open_genotypes(lab.write(tmp_path, writer, alone, stem="new")), model=model)
    assert_allclose(scores["genetic_value"], model["genetic_value"][:, :1], atol=1e-9)


def test_top_is_preferred_and_the_snp_map_places_markers_and_names_alleles(tmp_path):
    (tmp_path / "Herd_SNP_Map.txt").write_text(
        "Index\tName\tChromosome\tPosition\tSNP\tILMN Strand\n1\tb\tX\t70\t[T/C]\tBOT\n2\ta\t3\t50\t[A/C]\tTOP\n"
    )
    header = "Sample ID,SNP Name,Allele1 - Forward,Allele2 - Forward,Allele1 - Top,Allele2 - Top\n"
    ds = opened(tmp_path, header + "s,a,T,G,A,C\ns,b,C,C,G,G\ns,c,-,-,-,-\n")
    assert ds["variant_allele"].values.tolist() == [["A", "C"], ["G", "A"], ["", ""]]
    assert layout.variant_labels(ds)[1].tolist() == ["3:50", "X:70", ""]
    assert_array_equal(dosages(ds), [[1, 0, np.nan]])


def test_a_sample_typed_twice_is_reconciled_unless_it_is_two(tmp_path, caplog):
    rows = "id,marker,call\ns,a,AG\ns,b,--\ns,c,AA\nt,a,AA\nt,b,CC\nt,c,GG\ns,a,GA\ns,b,CT\ns,c,AG\nt,b,--\n"
    assert_array_equal(dosages(opened(tmp_path, rows)), [[1, 1, np.nan], [0, 0, 0]])
    assert "Of 2 repeated calls, 1 differ" in caplog.text
    with pytest.raises(sk.InputError, match="'NR_0', and they are not of one sample"):
        opened(tmp_path, lab.final_report(replace(BATCH, ids=["NR_0", *BATCH.ids[:-1]])))


def test_bands_of_a_long_table_in_any_order(tmp_path):
    batch = Batch.random(3, 2100)
    path = lab.write(tmp_path, lab.shuffled_report_of_a_and_b, batch)
    ds = sk.open_genotypes(path, runtime=sk.Runtime(memory="60kB", temporary_dir=tmp_path))
    assert_array_equal(lab.counts(ds, batch), batch.x)


@pytest.mark.parametrize(
    ("calls", "alleles", "expected"),
    [
        ("-:- GATC:- GATC:GATC ?", "- GATC", [0, 1, 2, np.nan]),
        ("X:X Y:X Y:Y Unused", "X Y", [0, 1, 2, np.nan]),
        ("AAAA ABAB BBBA NA", "A B", [0, 2, 3, np.nan]),
        ("CCCT TTTT cccc NNNN", "C T", [1, 4, 0, np.nan]),
        ("a h b c", "A B", [0, 1, 2, np.nan]),
        ("G H T N", "G T", [0, 1, 2, np.nan]),
        ("11 21 22 00", "1 2", [0, 1, 2, np.nan]),
        ("1/1 1/2 2/2 0/0", "1 2", [0, 1, 2, np.nan]),
        ("DD ID II A-", "D I", [0, 1, 2, np.nan]),
    ],
)
def test_spellings(calls, alleles, expected, tmp_path):
    ds = opened(tmp_path, f"marker chrom pos s1 s2 s3 s4\nm 1 1 {calls}\n")
    assert ds["variant_allele"].values.tolist() == [alleles.split()]
    assert_array_equal(dosages(ds).T * ds.sizes["ploidy"] / 2, [expected])


@pytest.mark.parametrize("alleles", [None, "AB"])
def test_letters_under_an_empty_corner_are_turned_by_their_alleles_or_by_the_ids(alleles, tmp_path):
    path = tmp_path / "x.xlsx"
    pd.DataFrame(BATCH.calls(alleles=alleles), BATCH.ids, BATCH.names).T.to_excel(path)
    assert_array_equal(lab.counts(sk.select(sk.open_genotypes(path), keep=BATCH.ids), BATCH), BATCH.x)


def test_a_map_after_the_calls_and_notes_and_totals_among_them(tmp_path):
    ds = opened(tmp_path, "s1,s2,Remarks,Position,Chrom,Marker\nAA,AG,ok,5,1,a\nCT,TT,,9,2,b\n,,,14,3,Total\n")
    assert layout.variant_labels(ds)[1].tolist() == ["1:5", "2:9"]
    assert_array_equal(dosages(ds), [[0, 1], [1, 2]])


def test_blupf90_with_fractions_with_its_older_map_and_with_a_dense_chip(tmp_path):
    (tmp_path / "x.map").write_text("1 4 127 a\n2 4 652 b\n3 5 22 c\n")
    for text in ("7 0.121.502.00\n8 1.000.000.25\n", "7 0.12 1.50 2.00\n8 1.00 0.00 0.25\n"):
        ds = opened(tmp_path, text, "x.dat")
        assert_array_equal(dosages(ds), [[0.12, 1.5, 2], [1, 0, 0.25]])
        assert [labels.tolist() for labels in layout.variant_labels(ds)[:2]] == [[*"abc"], ["4:127", "4:652", "5:22"]]
    with pytest.raises(sk.InputError, match=r"4 calls in a row, and x\.map has 3"):
        opened(tmp_path, "7 0125\n", "x.dat")
    (tmp_path / "dense.dat.gz").write_bytes(gzip.compress(b"a " + b"0125" * 33_000 + b"\n"))
    ds = sk.open_genotypes(tmp_path / "dense.dat.gz")
    assert ds["variant_id"].values[-1] == "132000_of_132000"
    assert_array_equal(dosages(ds)[0, -4:], [0, 1, 2, np.nan])


def test_a_ped_has_the_calls_that_plink_wrote(plink2, tmp_path):
    sk.write_genotypes(sk.open_genotypes(lab.write(tmp_path, lab.final_report, BATCH)), tmp_path / "x.bed")
    stem = plink2("--bfile", tmp_path / "x", "--export", "ped", "tped")
    for ending in (".ped", ".tped"):
        assert_array_equal(lab.counts(sk.open_genotypes(stem.with_suffix(ending)), BATCH), BATCH.x)


def test_a_streamed_table_is_checked_in_all_its_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "_MOST_PROBED", 20)
    batch = Batch.random(14, 130)
    frame = pd.DataFrame(batch.x.T - 1, pd.Index(batch.names, name="marker"), batch.ids).assign(He=0.37)
    frame.to_csv(tmp_path / "x.csv")
    runtime = sk.Runtime(memory="20kB", temporary_dir=tmp_path)
    assert_array_equal(dosages(sk.open_genotypes(tmp_path / "x.csv", runtime=runtime)), batch.x)
    frame.iloc[66, 12] = 7
    frame.to_csv(tmp_path / "x.csv")
    with pytest.raises(sk.InputError, match="row 68, column 'NR_12': 7 is outside"):
        sk.open_genotypes(tmp_path / "x.csv", coding="-101", runtime=runtime)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,a,b\nx,AA,CC\ny,AG,tall\n", "row 3, column 'b': 'tall' is no call"),
        ("id,a,b\nx,AAAB,ABBB\ny,AB,AAAA\n", "row 3, column 'a': 'AB' has 2 alleles, and most calls have 4"),
        ("id,a,b\nx,AA,CC\ny,AG.,CT\n", "row 3, column 'a': 'AG.' is no call"),
        ("m1,m2\nAA,CC\nAA,CT\n", "no column that names its rows"),
        ("0,1,1,2\n0,2,1,1\n", "does not name its samples"),
        ("marker,A1,A2,B1\nm,AA,AG,GG\n", "'A1' could be a sample"),
        ("[Header]\nNum SNPs\t4\n", "cut short"),
        ("[Header]\n[Data]\nSNP Name\tSample ID\tX\nm\ts\t0.5\n", "Export the final report again"),
        ("#%guid=1\nprobeset_id\ta.CEL\nAX-1\t0.0031\n", "confidences"),
        ("id,marker,call\ns,a,AA\n,b,AG\n", "row 3, column 'id', is empty"),
    ],
)
def test_faults_are_named(text, cause, tmp_path):
    with pytest.raises(sk.InputError, match=cause):
        opened(tmp_path, text)


def test_an_endless_line_is_refused_in_little_memory(tmp_path):
    (tmp_path / "x.csv.gz").write_bytes(
        gzip.compress(b"id,m1,m2\n" + b"s,0,1\n" * 99) + gzip.compress(b"0," * 2**19) * 200
    )
    tracemalloc.start()
    try:
        with pytest.raises(sk.InputError, match="a line of more than"):
            sk.open_genotypes(tmp_path / "x.csv.gz", runtime=sk.Runtime(memory="50MB"))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
