import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import scalegk as sk
from scalegk.formats.tables.text import protect, unprotect
from scalegk.workflow.formula import Formula
from scalegk.workflow.records import RecordTable
from tests import builders

IDS = ["02003", "1E5", "NA", "Zoé"]
CLEAN = "id,yield,herd\nZoé,-2.5,b\n02003,0,a\nNA,1.25,\n1E5,NA,a\n"


@pytest.fixture
def read(tmp_path):
    def joined(text, name="p.csv", ids=IDS, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        ds = builders.dataset(np.zeros((len(ids), 1))).assign(sample_id=("samples", np.array(ids, object)))
        ds = sk.add_phenotypes(ds, tmp_path / name, **options)
        return RecordTable.of(ds, np.array(ids, object), Formula(traits="yield"))

    return joined


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.encode(encoding) for encoding in ("cp1252", "utf-16", "utf-16-le", "utf-16-be")),
        CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("1.25,", "1.25,.").replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n") + ",,,,\n\n",
        "Trial 2024\n\n" + CLEAN,
        "Trial 2024,,\nsite,north,\n,,\n" + CLEAN,
        "Trial 2024, north, spring\n" + CLEAN,
        '"","cow","yield","herd"\n1,Zoé,-2.5,b\n2,02003,0,a\n3,NA,1.25,\n4,1E5,NA,a\n',
        "##herd,book,spring\n" + CLEAN,
        "<Phenotype>\ntaxa,data,factor\n" + CLEAN,
        CLEAN.replace("id,yield,herd\n", "<Trait>,yield,herd\n<Header name=env>,a,a\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("id,yield,herd", "ID,Yield,HERD"),
        CLEAN.replace("id,", '"",'),
        CLEAN.replace("id,", "").replace("1.25,", "1.25,NA").replace(",", " "),
        CLEAN.replace("-2.5", '"−2,5"').replace("1.25", '"1,25"'),
        CLEAN.replace("NA,a", "NaN,a"),
        CLEAN.replace("NA,a", ".,a"),
        "herd,yield,id\nb,-2.5,Zoé\na,0,02003\n,1.25,NA\na,,1E5\nc,7,stranger\n",
        "#FID IID yield herd\nf Zoé -2.5 b\nf 02003 0 a\ng NA 1.25 NA\ng 1E5 NA a\n",
    ],
)
def test_saved_in_any_way_a_table_reads_the_same(read, text):
    table = read(text)
    assert_array_equal(table.numbers(table.traits[0]), [0, np.nan, 1.25, -2.5])
    herd = next(name for name in table.ds if name.lower() == "herd")
    assert table.labels(herd).tolist() == ["a", "a", "", "b"]


def test_gzip(read):
    assert_array_equal(read(gzip.compress(CLEAN.encode()), "p.csv.gz").numbers("yield"), [0, np.nan, 1.25, -2.5])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("1.25", "dead"), "p.csv, row 4, column 'yield': 'dead' is not a number"),
        (CLEAN.replace("1.25", "1_0"), "'1_0' is not a number"),
        (CLEAN.replace("1.25", "inf"), "'inf' is not a number"),
        (CLEAN.replace("1.25", '"1,250"'), "'1,250' could be a decimal or have grouped thousands"),
        ("id;yield\nNA;1.250\n1E5;980,5\n", "'1.250' could be a decimal"),
        (CLEAN.replace("1.25", "-999"), "row 4, column 'yield': -999 looks like a code.*--missing -999"),
        (CLEAN.replace("1.25", "1,25").replace("25,", "25,a"), "row 4, has 4 cells"),
        ("id;yield\nNA;8.123\n1E5;987\nZoé;10.250\n", "'8.123' could be a decimal"),
        ("id,yield\n1,3,52\n2,2,71\n3,1,10\n", "has 3 cells"),
        ("id,yield,z\nNA,10,5,\n1E5,20,6,sick\n", "row 3, has 4 cells"),
        (CLEAN + "#1,1\n", "row 6, has 2 cells"),
        (CLEAN.replace("02003,", ","), "row 3, column 'id', has no id"),
        (CLEAN.replace(",b", ',"b'), "quotation mark is never closed"),
        (CLEAN.replace("herd", "yield"), "more than one column called 'yield'"),
        (CLEAN.encode("utf-16")[:-1], "not text in UTF-8, UTF-16 or Windows-1252"),
        (CLEAN.encode("utf-32"), "not text in UTF-8"),
        ("id,yield\n2003,1\nx,2\n", r"None of the 2 ids .*file: '2003'; genotypes: '02003'.*leading zeros"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, cause):
    with pytest.raises(sk.InputError, match=cause):
        read(text).records()


def test_the_users_missing_codes(read):
    text = CLEAN.replace("1.25", "-9.0")
    assert_array_equal(read(text, missing=-9).numbers("yield"), [0, np.nan, np.nan, -2.5])
    assert_array_equal(read(text, missing="NA").records()[0].traits["yield"], [0, -9, -2.5])
    with pytest.raises(sk.InputError, match="-9 looks like a code"):
        read(text, missing=-999).records()


def test_the_id_column_is_never_a_guess_between_two(read):
    numbers = ["1", "2", "3", "4"]
    assert_array_equal(
        read("animal_id,line,yield\n4,1,40\n3,1,30\n2,2,20\n1,2,10\n", ids=numbers).numbers("yield"), [10, 20, 30, 40]
    )
    text = '"","cow","yield"\n1,4,40\n2,3,30\n3,2,20\n4,1,10\n'
    with pytest.raises(sk.InputError, match=r"columns 1 \(''\) and 2 \('cow'\).*--id-column"):
        read(text, ids=numbers)
    assert_array_equal(read(text, ids=numbers, id_column="cow").numbers("yield"), [10, 20, 30, 40])
    assert_array_equal(read(text, ids=numbers, id_column="1").numbers("yield"), [40, 30, 20, 10])


def test_levels_that_look_like_the_same_number_stay_apart(read):
    table = read("id,yield,season\n02003,1,2020.1\n1E5,2,2020.10\nNA,3,07\nZoé,4,7\n")
    assert table.labels("season").tolist() == ["2020.1", "2020.10", "07", "7"]


def test_rows_without_genotypes_and_near_misses_are_reported(read, caplog):
    assert_array_equal(read(CLEAN.replace("Zoé", "zoé")).numbers("yield"), [0, np.nan, 1.25, np.nan])
    assert "1 ids in p.csv have no genotypes" in caplog.text
    assert "'zoé ~ Zoé'" in caplog.text


def test_family_ids_are_used_where_individual_ids_repeat(tmp_path):
    bed = builders.write_bed(tmp_path / "x.bed", np.zeros((3, 2)), fid=["f", "g", "g"], iid=["1", "1", "2"])
    (tmp_path / "p.txt").write_text("FID IID y\ng 1 20\nf 1 10\n")
    assert_array_equal(sk.add_phenotypes(sk.open_genotypes(bed), tmp_path / "p.txt")["y"], [10, 20, np.nan])


@given(st.text("'=+-@1a.", max_size=5))
def test_protected_text_is_no_formula_and_reads_back(text):
    cell = protect(text)
    assert unprotect(cell) == text
    assert not cell.startswith(("=", "@"))
    if cell.startswith(("+", "-")):
        assert np.isfinite(float(cell))
