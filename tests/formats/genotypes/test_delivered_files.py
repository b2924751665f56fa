"""Files in the forms that laboratories deliver and people edit, beyond the plainest of each kind."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import scalegk as sk
from scalegk.formats import layout
from scalegk.formats.genotypes import call_table, cell_blocks
from tests.formats.genotypes import laboratory as lab
from tests.formats.genotypes.test_other_formats import dosages

NAN = np.nan
EXPORT = "##batch-folder=C:\\run\n##snp-count=2\n"
HAPMAP = "rs# alleles chrom pos strand assembly# center protLSID assayLSID panelLSID QCcode a b"
RANDOM = np.random.default_rng(0)
X = RANDOM.binomial(2, RANDOM.uniform(0.3, 0.7, 200), (30, 200))
ALLELE_IDS = [f"{100 + k}|F|0-7:A>G-7:A>G" for k in range(200)]
DART_CODES = np.array([0, 2, 1])


def opened(tmp_path, text, name="x.txt", **options):
    (tmp_path / name).write_text(text)
    return sk.open_genotypes(tmp_path / name, **options)


def report(codes, **columns):
    calls = pd.DataFrame(codes.T).add_prefix("s")
    return pd.concat([pd.DataFrame(columns), calls], axis=1).to_csv(index=False)


def reversed_columns(text, separator=","):
    return lab.text((line.split(separator)[::-1] for line in text.splitlines()), separator)


@pytest.mark.parametrize("calls", [("AA,AB", "NoCall,BB"), ("0,1", "-1,2"), ("T/T,T/G", "---,AGG/AGG")])
def test_an_axiom_export_under_the_samples_own_names(calls, tmp_path, caplog):
    header = "probeset_id,a,b,Affy_SNP_ID,Chr_id,Start,dbSNP_Loctype,OMIM,Allele_A,Allele_B,Flag\n"
    rows = f"AX-1,{calls[0]},Affx-1,1,5,2,,T,G,1\nAX-2,{calls[1]},Affx-2,,,2,,-,AGG,0\n"
    for table in (header + rows, reversed_columns(header + rows)):
        ds = opened(tmp_path, EXPORT + table).sortby("sample_id")
        assert ds["sample_id"].values.tolist() == ["a", "b"]
        assert ds["variant_allele"].values.tolist() == [["T", "G"], ["-", "AGG"]]
        assert_array_equal(dosages(ds).T, [[0, 1], [NAN, 2]])
    assert "cut short" not in caplog.text
    opened(tmp_path, EXPORT.replace("=2", "=3") + header + rows)
    assert "has 2 probe sets, and its header says 3" in caplog.text


@pytest.mark.parametrize(
    ("declared", "calls", "expected"),
    [
        ("", "3,4,5", [NAN, 0, 2]),
        ("#%call-code-7=AG:9:2\n#%call-code-8=CC:3:2\n", "9,3,-3", [1, 2, NAN]),
        ("", "AJ,GH,ZeroCN", [1, 2, NAN]),
    ],
)
def test_axioms_codes_of_other_copy_numbers_and_further_alleles(declared, calls, expected, tmp_path):
    usual = "0,1,2" if calls[0].isdigit() else "AA,AB,BB"
    ds = opened(tmp_path, f"#%guid=1\n{declared}probeset_id,a.CEL,b.CEL,c.CEL\nAX-1,{usual}\nAX-2,{calls}\n")
    assert_array_equal(dosages(ds).T, [[0, 1, 2], expected])


@pytest.mark.parametrize(("second", "expected"), [("- AGG", [0, 1, 2]), ("- -", [NAN, NAN, 0])])
def test_a_dash_in_a_ped_is_a_deletion_if_it_stands_beside_bases(second, expected, tmp_path):
    (tmp_path / "x.map").write_text("#Chromosome\tMarker ID\tGenetic distance\tPhysical position\n7\tAX-1\t0\t8\n")
    ds = opened(tmp_path, f"#Sample Filename\tGenotypes\na\t- -\nb\t{second}\nc\tAGG AGG\n", "x.ped")
    assert_array_equal(dosages(ds).T, [expected])


def test_a_hash_starts_a_comment_anywhere_in_a_ped_and_may_start_an_id_of_blupf90(tmp_path, monkeypatch):
    assert opened(tmp_path, "#1 01250\n2 01210\n#3 22222\n")["sample_id"].values.tolist() == ["#1", "2", "#3"]
    monkeypatch.setattr(call_table, "_TOP_ROWS", 1)
    (tmp_path / "x.map").write_text("1 m 0 8\n")
    ds = opened(tmp_path, "a A G\n#b A G\nc G G\n#d A A\ne A A\n", "x.ped")
    assert ds["sample_id"].values.tolist() == ["a", "c", "e"]


def test_a_title_that_ends_in_a_year_is_no_row_of_blupf90(tmp_path):
    assert_array_equal(dosages(opened(tmp_path, "Harvest 2025\nid,m1,m2\na,0,1\nb,2,1\n")), [[0, 1], [2, 1]])


@pytest.mark.parametrize("memory", [None, "1kB"])
def test_a_stray_third_allele_does_not_become_the_reference(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "CHUNKS", {"variants": 2, "samples": 2})
    monkeypatch.setattr(cell_blocks, "BLOCK_CHARACTERS", 1)
    rows = "m 1 1 AG TT GG GT GG\nn 1 2 AA AG -- GG GG\no 1 3 AG GG TT GT TT\n"
    runtime = sk.Runtime(memory=memory, temporary_dir=tmp_path)
    ds = opened(tmp_path, "marker chrom pos a b c d e\n" + rows, runtime=runtime)
    assert ds["variant_allele"].values.tolist() == [[*"GAT"], ["A", "G", ""], [*"TAG"]]
    assert_array_equal(dosages(ds).T, [[1, 2, 0, 1, 0], [0, 1, NAN, 2, 2], [2, 2, 0, 1, 0]])


def test_a_call_that_lacks_its_second_allele_has_no_score(tmp_path):
    assert_array_equal(dosages(opened(tmp_path, "marker,chrom,pos,a,b,c\nm,1,1,A|.,A|G,G|G\n")).T, [[NAN, 1, 2]])


@pytest.mark.parametrize("writer", [lab.kasp_grid, lab.kasp_report])
def test_kasp_with_its_columns_reversed(writer, tmp_path):
    batch = lab.Batch.random(6, 8)
    title, rest = writer(batch).split("\n", 1)
    assert_array_equal(lab.counts(opened(tmp_path, f"{title}\n{reversed_columns(rest)}"), batch), batch.x)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (reversed_columns(f"{HAPMAP}\nm G/A 1 5 + NA NA NA NA NA NA GG AG\n", " "), {}),
        (f"{HAPMAP} Remarks\nm G/A 1 5 + NA NA NA NA NA NA GG AG ok\n", {}),
        (f"{HAPMAP}\nm G/A 1 5 + NA NA NA NA NA NA 0 1\n", {"rows": "markers", "coding": "012"}),
        ("[Header]\n[Data]\n,a,b,Remarks\nm,AA,AB,ok\n", {}),
    ],
)
def test_columns_that_describe_a_marker_are_no_samples(text, options, tmp_path):
    assert_array_equal(dosages(opened(tmp_path, text, **options).sortby("sample_id")), [[0], [1]])


def test_dartag_reports_with_one_row_and_with_two(tmp_path):
    names = [f"Chr01_{k}" for k in range(200)]
    ratios = RANDOM.uniform(0.5, 1.9, 400).round(3)
    presence = np.stack([X < 2, X > 0], axis=2).reshape(30, 400).astype(int)
    for text in (
        report(DART_CODES[X], MarkerName=names, Variant="-:A>T", RatioAvgCountRefAvgCountSnp=ratios[:200]),
        report(
            presence, MarkerName=np.repeat(names, 2), Variant=["", "-:A>T"] * 200, RatioAvgCountRefAvgCountSnp=ratios
        ),
    ):
        ds = opened(tmp_path, text)
        assert_array_equal(dosages(ds), X)
        assert ds["variant_allele"].values[0].tolist() == ["A", "T"]


@pytest.mark.parametrize("ploidy", [2, 4])
def test_a_dose_report_counts_the_reference_and_names_its_samples_above_the_header(ploidy, tmp_path):
    header = "*,*,*,*,*,o,o,o\n*,*,*,*,*,a,b,c\nMarkerID,AvgCountRef,AvgCountSnp,Chrom,ChromPos,901,902,903\n"
    ds = opened(tmp_path, header + "m,9.5,3.1,1,1,0,1,2\nn,8.2,7.7,1,2,1,1,-\n", ploidy=ploidy)
    assert ds["sample_id"].values.tolist() == ["a", "b", "c"]
    assert_array_equal(ploidy - ds["call_dosage"].values, [[0, 1, 2], [1, 1, NAN]])


def test_darts_stars_with_reversed_columns_and_with_long_rows(tmp_path, monkeypatch):
    text = f"*,*{',order' * 30}\n" * 6 + report(DART_CODES[X], AlleleID=ALLELE_IDS, RepAvg=1)
    assert_array_equal(dosages(opened(tmp_path, reversed_columns(text)))[::-1], X)
    monkeypatch.setattr(call_table, "_TOP_CHARACTERS", 100)
    assert_array_equal(dosages(opened(tmp_path, text)), X)


def test_a_column_of_clones_names_darts_markers_or_a_breeders_samples(tmp_path):
    assert_array_equal(dosages(opened(tmp_path, "CloneID,m1,m2\nP1,0,1\nP2,2,1\n")), [[0, 1], [2, 1]])
    assert_array_equal(dosages(opened(tmp_path, "CloneID,a,b\n4158886,0,1\n4126851,1,-\n")), [[0, 2], [2, NAN]])


def test_hybrids_cut_from_a_report_of_inbred_lines_keep_darts_codes(tmp_path):
    x = RANDOM.binomial(2, RANDOM.uniform(0.05, 0.4, 200), (12, 200))
    assert_array_equal(dosages(opened(tmp_path, report(DART_CODES[x], AlleleID=ALLELE_IDS, FreqHets=0.01))), x)


def test_a_few_candidates_of_a_recoded_dart_report_are_not_guessed_afresh(tmp_path):
    about = {"AlleleID": ALLELE_IDS, "FreqHets": np.mean(X == 1, axis=0)}
    ds = opened(tmp_path, report(X, **about))
    model = sk.fit(ds.assign(y=("samples", np.sin(np.arange(30)))), traits="y", variances={"additive": 1})
    with pytest.raises(sk.InputError, match=r"too few samples.*--coding 012"):
        sk.predict(opened(tmp_path, report(X[:2], **about), "new.csv"), model=model)


def test_a_vcf_from_r_and_one_without_its_last_line_end(tmp_path):
    text = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b\n1 1.2e+07 m A G . . . GT:DS 0/0:0 0/1:1".replace(
        " ", "\t"
    )
    ds = opened(tmp_path, text, "x.vcf")
    assert ds["variant_position"].values.tolist() == [12_000_000]
    assert_array_equal(dosages(ds), [[0], [1]])
    with pytest.raises(sk.InputError, match="no line end"):
        sk.open_genotypes(tmp_path / "x.vcf", dosages=True)
