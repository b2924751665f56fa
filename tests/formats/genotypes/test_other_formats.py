"""VCF, BCF, .pgen, HapMap, .raw, tables by marker, several files, and lists of ids."""

import gzip
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import scalegk as sk
from scalegk.formats import layout
from scalegk.formats.genotypes import vcf_text
from tests import builders

X = builders.dosages(12, 8, 0.1, seed=3)
HEAD = "##fileformat=VCFv4.2\n" + "".join(
    f'##FORMAT=<ID={name},Number={count},Type={kind},Description="">\n'
    for name, count, kind in (("GT", 1, "String"), ("DS", "A", "Float"))
)
AWKWARD = (
    HEAD
    + """#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c d
chr2 9 multi A C,T . . . GT:DS 0/2:0.1,0.9 1|2:1,1 ./1:. 0/0:0,0
scaffold_7 5 . G T . . UNDECLARED=1 GT 1 0 . 0/1
chr2 3 ds C G . . . DS 0.25 2 . 1
""".replace(" ", "\t")
)


def dosages(ds):
    """Of every allele but the first, by the stated rules."""
    if "call_dosage" in ds:
        return ds["call_dosage"].values.T
    calls = ds["call_genotype"].values
    return np.where(np.any(calls == -1, axis=2), np.nan, 2 * np.sum(calls > 0, axis=2) / np.sum(calls > -2, axis=2)).T


@pytest.mark.parametrize("name", ["x.vcf", "x.vcf.gz"])
def test_a_vcf_with_no_index_no_contig_lines_and_awkward_calls(name, tmp_path, monkeypatch):
    monkeypatch.setattr(vcf_text, "_BLOCK_BYTES", 4)
    (tmp_path / name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(AWKWARD.encode()))
    ds = sk.open_genotypes(tmp_path / name)
    assert_array_equal(dosages(ds).T, [[1, 2, np.nan, 0], [2, 0, np.nan, 1], [np.nan] * 4])
    assert layout.variant_labels(ds)[1].tolist() == ["chr2:9", "scaffold_7:5", "chr2:3"]
    assert ds["variant_allele"].values[0].tolist() == ["A", "C", "T"]
    read_back = dosages(sk.open_genotypes(tmp_path / name, dosages=True)).T
    assert_allclose(read_back, [[1, 2, np.nan, 0], [2, 0, np.nan, 1], [0.25, 2, np.nan, 1]], rtol=1e-6)


def test_tetraploid_calls(tmp_path):
    rows = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c\n1 1 m A T . . . GT 0/0/0/1 0/1/1/1 1/1/1/1\n"
    (tmp_path / "x.vcf").write_text(HEAD + rows.replace(" ", "\t"))
    z = np.array([1, 3, 4]) - 8 / 3
    assert_allclose(sk.kernel_matrix(sk.open_genotypes(tmp_path / "x.vcf")), np.outer(z, z) / (4 * 2 / 9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (AWKWARD[:-20], "cut short at its record 3"),
        (AWKWARD.replace("0/2", "0/3"), "has allele 3"),
        (AWKWARD.partition("chr2")[0], "no variants"),
        ("id,m\n", "as VCF or BCF"),
    ],
)
def test_damaged_vcf(text, cause, tmp_path):
    (tmp_path / "x.vcf").write_text(text)
    with pytest.raises(sk.InputError, match=cause):
        sk.open_genotypes(tmp_path / "x.vcf")


def test_multi_allelic_calls_and_dosages_in_a_pgen(plink2, tmp_path):
    (tmp_path / "x.vcf").write_text(AWKWARD.replace("./1", "./.").partition("scaffold")[0])
    assert_array_equal(
        dosages(sk.open_genotypes(f"{plink2('--vcf', tmp_path / 'x.vcf', '--make-pgen')}.pgen")).T, [[1, 2, np.nan, 0]]
    )
    (tmp_path / "x.vcf").write_text(AWKWARD.partition("chr2")[0] + AWKWARD.splitlines()[-1] + "\n")
    path = plink2("--vcf", tmp_path / "x.vcf", "dosage=DS", "--make-pgen", "vzs").with_suffix(".pgen")
    path.with_suffix(".pvar").unlink()
    assert_allclose(dosages(sk.open_genotypes(path)).T, [[0.25, 2, np.nan, 1]])
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(sk.InputError, match="damaged"):
        sk.open_genotypes(path)


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    for ending, text in (("pgen", ""), ("pvar", ""), ("psam", "#IID\na\n")):
        (tmp_path / f"x.{ending}").write_text(text)
    monkeypatch.setitem(sys.modules, "pgenlib", None)
    with pytest.raises(sk.InputError, match=r"pip install 'scalegk\[pgen\]'"):
        sk.open_genotypes(tmp_path / "x.pgen")


def write_hapmap(path, x, ids, names, alleles, letters=2):
    iupac = {"AG": "R", "CT": "Y", "CG": "S", "AT": "W", "GT": "K", "AC": "M"}
    about = [
        "rs#",
        "alleles",
        "chrom",
        "pos",
        "strand",
        "assembly#",
        "center",
        "protLSID",
        "assayLSID",
        "panelLSID",
        "QCcode",
    ]
    rows = [[*about, *ids]]
    for k, (column, name, (a, b)) in enumerate(zip(x.T, names, alleles, strict=True)):
        calls = [a + a, a + b, b + b, "NN"] if letters == 2 else [a, iupac["".join(sorted(a + b))], b, "N"]
        rows.append(
            [
                name,
                f"{a}/{b}",
                "2",
                str(k + 1),
                "+",
                *["NA"] * 6,
                *(calls[int(v)] for v in np.nan_to_num(column, nan=3)),
            ]
        )
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("letters", [1, 2])
def test_hapmap(letters, tmp_path):
    path = write_hapmap(tmp_path / "x.hmp.txt", X, builders.ids(12), builders.ids(8, "m"), ["TC"] * 8, letters)
    assert_array_equal(dosages(sk.open_genotypes(path)), X)
    path.write_text("rs#,alleles,chrom,pos,a,b,c,d\nm,NA,1,1,G/A,AN,--,tt\nindel,+/-,1,2,+,-,0,N\n")
    assert_array_equal(dosages(sk.open_genotypes(path)).T, [[2, np.nan, np.nan, 0], [0, 2, 1, np.nan]])
    path.write_text("rs#,alleles,chrom,pos,a,b\nm,A/G,1,1,AG,2\n")
    with pytest.raises(sk.InputError, match="row 2, column 'b': '2' is no call"):
        sk.open_genotypes(path)


def test_the_lct_samples_in_every_format_give_the_same_predictions_and_score_each_other(data, plink2, tmp_path):
    import bio2zarr.vcf

    bed = data / "lct" / "LCT.bed"
    table = data / "lct" / "phenotypes.csv"
    first = sk.open_genotypes(bed)
    x = dosages(first)
    ids = first["sample_id"].values
    names = first["variant_id"].values
    bio2zarr.vcf.convert([data / "lct" / "LCT.vcf.gz"], tmp_path / "x.vcz", worker_processes=0)
    stem = plink2("--vcf", data / "lct" / "LCT.vcf.gz", "--make-pgen", "--export", "A", "A-transpose", "bcf")
    paths = [
        bed,
        data / "lct" / "LCT.vcf.gz",
        tmp_path / "x.vcz",
        *(stem.with_suffix(f".{e}") for e in ("pgen", "bcf", "raw", "traw")),
    ]
    paths += [write_hapmap(tmp_path / "x.hmp.txt", x, ids, names, first["variant_allele"].values, 1)]
    paths += [builders.write_table(tmp_path / "x.csv", ids, dict(zip(names, x.T, strict=True)))]
    opened = [sk.open_genotypes(path) for path in paths]
    models = [
        sk.fit(sk.add_phenotypes(ds, table), traits="sim_signal", factors="population", reliability="none")
        for ds in opened
    ]
    assert models[0]["genetic_value"].std() > 0.05
    for path, ds, model in zip(paths, opened, models, strict=True):
        # A plain table names no alleles, and counts those of the .bed.
        scores = sk.predict(ds, model=models[0], reliability="none"), sk.predict(first, model=model, reliability="none")
        for result in (model, *scores):
            assert_allclose(result["genetic_value"], models[0]["genetic_value"], atol=1e-8, err_msg=str(path))


@pytest.mark.parametrize("corner", ["marker", "id", "", "SNP,chrom,pos", "workbook"])
def test_markers_in_rows(corner, tmp_path):
    about = {"SNP,chrom,pos": lambda k: ["1", k + 1]}.get(corner, lambda k: [])
    rows = [[*corner.split(","), *builders.ids(12)], *([f"x{k}", *about(k), *X[:, k]] for k in range(8))]
    path = tmp_path / ("x.xlsx" if corner == "workbook" else "x.csv")
    (pd.DataFrame.to_excel if corner == "workbook" else pd.DataFrame.to_csv)(
        pd.DataFrame(rows), path, header=False, index=False
    )
    table = builders.write_table(tmp_path / "y.csv", builders.ids(12), {"y": np.sin(np.arange(12))})
    ds = sk.add_phenotypes(sk.open_genotypes(path), table)
    assert_array_equal(dosages(ds), X)
    assert_array_equal(dosages(sk.open_genotypes(path, rows="markers")), X)
    sk.fit(ds, traits="y", variances={"additive": 1, "residual": 1}).to_zarr(tmp_path / "model.zarr")
    scores = sk.predict(sk.open_genotypes(path), model=tmp_path / "model.zarr")
    assert_allclose(scores["genetic_value"], sk.open_model(tmp_path / "model.zarr")["genetic_value"], atol=1e-12)


def test_a_file_for_each_chromosome_from_fit_to_prediction(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, at, order in (("2", np.s_[:3], np.s_[:]), ("10", np.s_[3:], np.s_[::-1])):
        names = builders.ids(8, "m")[at]
        builders.write_bed(
            tmp_path / f"chr{name}.bed",
            X[order, at],
            iid=builders.ids(12)[order],
            sid=names,
            chromosome=[name] * len(names),
        )
    assert_array_equal(dosages(sk.open_genotypes("chr*.bed")), X)
    builders.write_table(tmp_path / "y.csv", builders.ids(12), {"y": np.sin(np.arange(12))})
    cli("fit", "chr2.bed", "chr10.bed", "--pheno", "y.csv", "--trait", "y", "--variance", "additive=1", "--out", "fit")
    cli("predict", "fit", builders.write_bed(tmp_path / "new.bed", X, prefix="n"), "--out", "new")
    assert_allclose(*(pd.read_csv(f"{out}/predictions.csv").genetic_value for out in ("fit", "new")), atol=1e-9)
    for others, cause in (
        (["new.bed"], "same samples"),
        ([builders.write_bed(tmp_path / "all.bed", X, chromosome=["2"] * 8)], "in both"),
    ):
        with pytest.raises(sk.InputError, match=cause):
            sk.open_genotypes(["chr2.bed", *others])


@pytest.mark.parametrize(
    "text",
    [
        "2\n5\n",
        "1 2\n1 5\n",
        "#FID\tIID\n1\t2\n1\t5\n",
        "1 2 0 0 1 -9\n1 5 0 0 2 -9\n",
        "\ufeffid,kg\r\n2,40.5\r\n5,31\r\n\r\n",
    ],
)
def test_lists_of_samples_as_plink_users_write_them(text, tmp_path):
    ds = builders.dataset(X, prefix="")
    (tmp_path / "ids").write_bytes(text.encode())
    assert sk.select(ds, keep=tmp_path / "ids")["sample_id"].values.tolist() == ["2", "5"]
    assert_array_equal(dosages(sk.select(ds, remove=tmp_path / "ids")), np.delete(X, [2, 5], axis=0))


def test_every_sample_record_and_marker_is_accounted_for(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = builders.dosages(40, 30)
    x[:, :2] = 2
    x[:, 2] = np.nan
    x[:, 3] = np.arange(40) == 20
    x[7] = np.nan
    x[:, 4:] = np.where(np.arange(40)[:, None] == 7, np.nan, np.random.default_rng(0).integers(3, size=(40, 26)))
    builders.write_bed(tmp_path / "x.bed", x)
    ids = [*builders.ids(36), "s0", "s8", "stranger", "nothing"]
    y = np.where(np.isin(range(40), [1, 39]), np.nan, np.sin(np.arange(40)))
    age = np.where(np.arange(40) == 2, np.nan, np.cos(np.arange(40)))
    builders.write_table(tmp_path / "y.csv", ids, {"y": y, "age": age})
    (tmp_path / "remove").write_text("0 s8\n")
    (tmp_path / "exclude").write_text("m9\nm10\n")
    lists = ["--remove", "remove", "--exclude", "exclude", "--maf", 0.05]
    for command, more in (("fit", []), ("cv", ["--folds", 2])):
        cli(command, "x.bed", "--pheno", "y.csv", "--trait", "y", "--covariate", "age", *lists, *more, "--out", command)
        assert pd.read_csv(f"{command}/account.csv").values.tolist() == [
            ["samples", 40, 38],
            ["records of y", 38, 33],
            ["markers", 30, 24],
        ]
        assert pd.read_csv(f"{command}/left_out.csv").groupby(["kind", "reason"]).id.agg(" ".join).to_dict() == {
            ("samples", "left out by remove"): "s8",
            ("samples", "no call at any marker that is used"): "s7",
            ("records of y", "no genotypes"): "stranger",
            ("records of y", "their sample is left out by remove"): "s8 s8",
            ("records of y", "they lack 'age'"): "s2",
            ("records of y", "they belong to samples that get no prediction"): "s7",
            ("markers", "left out by exclude"): "m9 m10",
            ("markers", "no calls"): "m2",
            ("markers", "monomorphic"): "m0 m1",
            ("markers", "too rare"): "m3",
        }
    assert "records of y: 38 came in, and 33 were used" in (tmp_path / "fit" / "run.log").read_text()
    cli("predict", "fit", "x.bed", "--out", "again")
    assert pd.read_csv("again/account.csv").values.tolist() == [
        ["samples", 40, 39],
        ["markers", 30, 25],
        ["model's markers", 25, 25],
    ]


def read(path, ids=("02003", "7", "c"), **options):
    return sk.add_phenotypes(builders.dataset(X[:3]).assign(sample_id=("samples", list(ids))), path, **options)


def test_a_workbook_with_a_title_numeric_ids_dates_and_notes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["These are notes"])
    sheet = book.create_sheet("Yield")
    for row in (
        ["Trial of 2026"],
        [],
        ["ID", "kg", "sown", "pen"],
        ["c", 987, pd.Timestamp("2026-03-01")],
        [2003, 8.123],
        [7.0, "NA", None, 4],
    ):
        sheet.append(row)
    sheet["A5"].number_format = "00000"
    book.save(tmp_path / "y.xlsx")
    ds = read(tmp_path / "y.xlsx")
    assert_array_equal(ds["kg"], [8.123, np.nan, 987])
    assert ds["sown"].values.tolist() == ["", "", "2026-03-01"]
    book.copy_worksheet(sheet)["B4"] = "=1+1"
    book.save(tmp_path / "y.xlsx")
    assert_array_equal(read(tmp_path / "y.xlsx:Yield")["kg"], ds["kg"])
    for name, cause in (
        ("y.xlsx", "several sheets"),
        ("y.xlsx:Yield Copy", "B4, has a formula"),
        ("z.xlsx", "No such file"),
    ):
        with pytest.raises(sk.InputError, match=cause):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("y.txt", "7 c 1.5 2\n7 7 NA 3\n7 02003 0 4\n"),
        ("y.txt", "x x 3.5 1\nc c 1.5 2\n7 7 NA 3\n02003 02003 0 4\n"),
        ("y.csv", "c,1.5,2\n7,,3\n02003,0,4\n"),
        ("y.fam", "f c 0 0 1 1.5 2\nf 7 0 0 2 -9 3\nf 02003 0 0 0 0 4\n"),
        (
            "y.csv",
            "id,trait,value,unit\nc,PHENO1,1.5,kg\n7,PHENO2,3,m\n02003,PHENO2,4,m\nc,PHENO2,2,m\n02003,PHENO1,0,kg\n",
        ),
    ],
)
def test_phenotypes_in_plinks_form_and_long(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    ds = read(tmp_path / name)
    assert_array_equal([ds["PHENO1"], ds["PHENO2"]], [[0, np.nan, 1.5], [4, 3, 2]])


def test_a_long_table_keeps_repeated_records_and_names_the_row_of_a_fault(tmp_path):
    (tmp_path / "y.csv").write_text("id,year,variable,value\nc,1,a,1\nc,1,b,2\nc,2,a,3\nc,2,a,4\n7,1,b,tall\n")
    ds = read(tmp_path / "y.csv")
    assert_array_equal([ds["year"], ds["a"]], [[1, 2, 2, 1], [1, 3, 4, np.nan]])
    with pytest.raises(sk.InputError, match="row 6, column 'b': 'tall'"):
        sk.fit(ds, traits="b")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,sex,m0,m1\na,1,0,1\nb,2,1,0\n", [[0, 2], [2, 0]]),
        (",marker,chr,pos,A1,A2,maf,a,b\n1,m0,1,2.5,A,G,0.2,0,2\n2,m1,1,3,C,T,0.1,2,0\n", [[0, 2], [2, 0]]),
        ("IID PAT MAT SEX PHENOTYPE m0_A m1_A\na 0 0 1 1 0 1\nb 0 0 2 1 1 0\n", [[0, 1], [1, 0]]),
        ("Marker,m0,m1\na,0,2\nb,1,0\n", [[0, 2], [1, 0]]),
        ("marker,BP,a,b\nm0,1,0,1\nm1,2,2,1\n", "'BP' could be a sample"),
        (",a,b,c\na,0,2,1\nb,1,0,1\n", "both the rows and the columns"),
    ],
)
def test_dosage_tables_with_columns_that_hold_no_calls(text, expected, tmp_path):
    (tmp_path / "x.txt").write_text(text)
    table = builders.write_table(tmp_path / "y.csv", ["a", "b"], {"y": [1, 2]})
    if isinstance(expected, str):
        with pytest.raises(sk.InputError, match=expected):
            sk.add_phenotypes(sk.open_genotypes(tmp_path / "x.txt"), table)
    else:
        assert_array_equal(dosages(sk.add_phenotypes(sk.open_genotypes(tmp_path / "x.txt"), table)), expected)


def test_row_numbers_and_groups_do_not_pass_for_numeric_ids(tmp_path):
    ds = builders.dataset(X[:5], prefix="")
    path = tmp_path / "table.txt"
    for text in ('"","Tag","y"\n"1",4,1.5\n"3",2,2.5\n"4",1,3.5\n', "1 3 10.5\n2 1 11.5\n3 2 12.5\n"):
        path.write_text(text)
        with pytest.raises(sk.InputError, match="both hold ids"):
            sk.add_phenotypes(ds, path)
    for text in ("id,group\n3,1\n4,2\n", "IID,FID\n3,1\n4,2\n", "3,4,9\n"):
        path.write_text(text)
        assert sk.select(ds, keep=path)["sample_id"].values.tolist() == ["3", "4"]
    path.write_text('"","Tag","sire","dam"\n"1",4,2,3\n"2",2,NA,NA\n')
    pedigree = sk.add_pedigree(ds, path)
    assert pedigree["individual_id"].values[pedigree["individual_sire"] == "2"].tolist() == ["4"]


def test_merged_cells_hold_for_all_their_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Animal", "Herd", "Traits"],
        [None, None, "kg", "cm"],
        ["c", "north", 1, 2],
        [None, None, 3, 4],
        [7, None, 5, 6],
    ):
        book.active.append(row)
    for area in ("A1:A2", "B1:B2", "C1:D1", "A3:A4", "B3:B5"):
        book.active.merge_cells(area)
    book.save(tmp_path / "y.xlsx")
    ds = read(tmp_path / "y.xlsx")
    assert [ds[name].values.tolist() for name in ("record_id", "Herd", "cm")] == [
        ["c", "c", "7"],
        ["north"] * 3,
        [2, 4, 6],
    ]


def test_a_model_of_dosages_scores_dosages_whatever_the_alleles_do_to_the_names(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = builders.dosages(12, 8)
    for name, alleles, counts in (("a", "AG", x), ("b", "GA", 2 - x)):
        rows = [["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT", *builders.ids(12)]]
        for k, column in enumerate(counts.T):
            calls = (f"{['0/0', '0/1', '1/1'][int(value)]}:{0.2 + 0.8 * value:g}" for value in column)
            rows.append([f"1 {k + 1} chr1:{k + 1}:{':'.join(alleles)}", *alleles, ". . . GT:DS", *calls])
        (tmp_path / f"{name}.vcf").write_text(HEAD + "".join("\t".join(" ".join(row).split()) + "\n" for row in rows))
    builders.write_table(tmp_path / "y.csv", builders.ids(12), {"y": np.sin(np.arange(12))})
    cli("fit", "a.vcf", "--dosages", "--pheno", "y.csv", "--trait", "y", "--variance", "additive=1", "--out", "fit")
    cli("predict", "fit", "b.vcf", "--out", "again")
    assert_allclose(*(pd.read_csv(f"{out}/predictions.csv").genetic_value for out in ("fit", "again")), atol=1e-6)
