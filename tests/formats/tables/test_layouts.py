"""Tables as other programs and spreadsheets lay them out: encodings, units, TASSEL's, dates and wider pedigrees."""

import datetime
import gzip
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import scalegk as sk
from scalegk.dataset.sets import Sets
from scalegk.formats.layout import variant_labels
from scalegk.formats.tables import text
from scalegk.formats.tables.chronology import days_of_dates
from scalegk.formats.tables.pedigree import read_pedigree
from scalegk.formats.tables.sets import read_regions, read_sets
from scalegk.genotypes.variants import Variants
from tests import builders

DS = builders.dataset(np.zeros((3, 1)))


def written(folder, content, name="table.txt"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@given(
    st.lists(
        st.tuples(st.sampled_from("ABÉÖØÅŠ"), st.text("aeknéèüñøßçœ1", max_size=6)).map("".join), min_size=1, max_size=4
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_short_western_table_keeps_its_letters(tmp_path_factory, ids, encoding):
    content = "id;weight\r\n" + "".join(f"{name};1,5\r\n" for name in ids)
    path = written(tmp_path_factory.getbasetemp(), gzip.compress(content.encode(encoding)), "ids.csv.gz")
    with text.open_text(path) as file:
        assert file.read() == content


def test_an_accent_beyond_the_head_is_read_right_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_HEAD_BYTES", 64)
    content = "id,y\n" + "a,1\n" * 5000 + "Zoé,2\n"
    assert sk.add_phenotypes(None, written(tmp_path, content))["sample_id"].values.tolist() == ["a", "Zoé"]
    with pytest.raises(sk.InputError, match=r"not text in .* throughout"):
        sk.add_phenotypes(None, written(tmp_path, content.encode("cp1252")))


def test_ids_in_another_code_page_stop_the_run(tmp_path):
    ds = DS.assign(sample_id=("samples", ["Zoé", "Müsli", "s2"]))
    content = "id,sire,dam\rZoé,0,0\rMüsli,0,0\rs2,0,0\r"
    path = written(tmp_path, content.encode("mac-roman"))
    for read in (sk.add_phenotypes, sk.add_pedigree, lambda ds, path: sk.select(ds, remove=path)):
        with pytest.raises(sk.InputError, match=r"where they have '(Zoé|Müsli)'.*CSV UTF-8"):
            read(ds, path)
    assert sk.select(ds, keep=["Zoé", "Mösli"]).sizes["samples"] == 1


@pytest.mark.parametrize(
    "content",
    ["cow,herd\n3,1\n2,2", "Herd code,Animal ID,parity\n1,3,1\n1,2,2", '"","id"\n"1",3\n"2",2', "cow 9\ncow 2\ncow 3"],
)
def test_a_list_of_samples_is_in_the_column_that_is_named_so(content, tmp_path):
    ds = DS.assign(sample_id=("samples", ["1", "2", "3"]))
    assert sk.select(ds, keep=written(tmp_path, content))["sample_id"].values.tolist() == ["2", "3"]


def test_sets_that_are_spelt_alike_are_named_and_totals_are_no_region(tmp_path, caplog):
    assert len(read_sets(written(tmp_path, "set,snp\nDGAT,m0\ndgat,m1\n"), bool)) == 2
    assert "differ only in case" in caplog.text
    assert list(read_regions(written(tmp_path, "1\t0\t9\tDGAT\nTotal\t0\t9\n"))) == ["DGAT"]


def test_regions_may_be_a_choice_of_a_dataframes_rows():
    regions = pd.DataFrame({"chrom": "1", "start": 0, "end": 5, "name": ["A", "B", "C"]})
    assert list(Sets.of(DS, Variants(*variant_labels(DS)), regions[1:]).places) == ["B", "C"]


def test_beside_genotypes_any_words_may_describe_the_columns(tmp_path):
    ds = sk.add_phenotypes(DS, written(tmp_path, "id,y\near tag,Mg ha-1\ns0,1.5\ns1,2\n"))
    assert_array_equal(ds["y"], [1.5, 2, np.nan])


def test_tassels_traits_have_its_missing_codes(tmp_path):
    ds = sk.add_phenotypes(DS, written(tmp_path, "<trait> y\n<header name=env> A\ns0 -999\ns1 -9\ns2 -99\n"))
    assert_array_equal(ds["y"], [np.nan, -9, np.nan])


@pytest.mark.parametrize("units", [",,kg", "-,text,Kilogramm", "ear tag,name,(kg)", "tag,,g/day", ",herd,Mass\n,,kg"])
def test_a_row_of_units_is_no_record(units, tmp_path):
    ds = sk.add_phenotypes(None, written(tmp_path, f"id,herd,y\n{units}\ns0,a,1.5\ns1,b,2\n"))
    assert ds["y"].to_series().tolist() == [1.5, 2]


@pytest.mark.parametrize(("row", "ds"), [("s2,a,kg", DS), ("s2,a,dead", None)])
def test_a_first_record_with_text_is_not_taken_for_units(row, ds, tmp_path):
    ds = sk.add_phenotypes(ds, written(tmp_path, f"id,herd,y\n{row}\ns0,a,1.5\ns1,b,2\n"))
    assert "row 2, column 'y'" in ds["y"].attrs["scalegk_not_numeric"]


def test_a_row_of_totals_is_no_record_and_no_individual(tmp_path):
    path = written(tmp_path, "id,sire,dam,y\ns0,0,0,1\ns1,s0,0,2\nTotal,,,3\n")
    assert len(read_pedigree(path, set())) == 2
    with pytest.raises(sk.InputError, match="row 4, column 'id': 'Total'"):
        sk.add_phenotypes(None, path)


def test_rs_table_of_one_trait_has_one_name(tmp_path):
    ds = sk.add_phenotypes(DS, written(tmp_path, '"live weight"\n"s1" 2.5\n"s0" NA\n"s2" 1\n'))
    assert_array_equal(ds["live weight"], [np.nan, 2.5, 1])


def test_annotations_may_have_their_ids_last(tmp_path):
    assert sk.add_annotations(DS, written(tmp_path, "score,region,snp\n1.5,exon,m0\n"))["variant_score"] == 1.5


@pytest.mark.parametrize("separator", ["\t", " "])
def test_tassels_environments_become_records(separator, tmp_path):
    rows = ["<Trait>|ear|plant|ear|Plant", "<Header name=env>|A|A|B|B", "s0|1|2|3|4", "s1|5|NA|7|8"]
    path = written(tmp_path, "# maize, 2026\n" + "\n".join(rows).replace("|", separator))
    records = sk.add_phenotypes(DS, path)[["record_id", "env", "ear", "plant"]].to_dataframe().fillna(0)
    assert records.values.tolist() == [["s0", "A", 1, 2], ["s0", "B", 3, 4], ["s1", "A", 5, 0], ["s1", "B", 7, 8]]


@pytest.mark.parametrize("head", ["# note\n<phenotype>\ntaxa\tcovariate\nTaxa\tQ1\n", "<Covariate>\n<Trait>\tQ1\n"])
def test_tassels_other_headers(head, tmp_path):
    assert_array_equal(sk.add_phenotypes(DS, written(tmp_path, head + "s1\t0.5\ns0\t1\n"))["Q1"], [1, 0.5, np.nan])


@given(
    st.lists(st.dates(datetime.date(1950, 1, 1), datetime.date(2060, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d%b%Y"]),
)
def test_dates_give_their_days_or_are_in_doubt(dates, form):
    expected = {date.strftime(form): (date - datetime.date(1970, 1, 1)).days for date in dates}
    is_ambiguous = all(date.day <= 12 for date in dates) and any(date.day != date.month for date in dates)
    if is_ambiguous and form in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"):
        with pytest.raises(sk.InputError, match="several ways"):
            days_of_dates(list(expected), "born")
    else:
        assert days_of_dates(list(expected), "born") == expected


def test_times_of_day_and_faulty_dates():
    assert days_of_dates(["1/13/1970 6:00 PM", "1970-01-02T06:00:00"], "t") == {
        "1/13/1970 6:00 PM": 12.75,
        "1970-01-02T06:00:00": 1.25,
    }
    with pytest.raises(sk.InputError, match="'2024-02-30' is no date"):
        days_of_dates(["2024-02-28", "2024-02-30"], "born")


def test_a_date_is_a_covariate_of_days():
    x = builders.dosages(40, 30)
    days = np.arange(40) * 7 % 90
    dates = pd.Timestamp("2024-11-20") + pd.to_timedelta(days, "D")
    spellings = {"days": days, "stamps": dates, "text": dates.strftime("%d/%m/%Y")}
    spellings["packed"] = dates.strftime("%Y%m%d").astype(int)
    ds = builders.dataset(x, y=builders.trait(x, {"additive": 1}) + days / 30, **spellings)
    slopes = [sk.fit(ds, traits="y", covariates=name)["fixed"].values[0, 1] for name in spellings]
    assert_allclose(slopes, slopes[0], rtol=1e-6)


TRIOS = [[str(2000 + k), *(["0", "0"] if k < 6 else [str(2000 + k % 3), str(2003 + k % 3)])] for k in range(30)]


@pytest.mark.parametrize(
    "layout",
    [
        "N{0} {1} {2} {year}",
        "N{0},{1},{2},{sex},{year}-03-14",
        "N{0} {year} {1} {2}",
        "N{0} {1} {2} herd{sex} 0.{year}",
        "fam{sex} N{0} {1} {2} {sex} -9",
    ],
)
def test_a_pedigree_may_have_more_columns_and_no_header(layout, tmp_path):
    trios = [[own, *(name if name == "0" else f"N{name}" for name in parents)] for own, *parents in TRIOS]
    lines = [layout.format(*trio, year=2018 + k // 10, sex=1 + k % 2) for k, trio in enumerate(trios)]
    expected = [(f"N{own}", *("" if name == "0" else name for name in parents)) for own, *parents in trios]
    assert list(map(tuple, read_pedigree(written(tmp_path, "\n".join(lines)), set()))) == expected


@pytest.mark.parametrize("layout", ["{0} {year} {1} {2}", "N{0} N{1} N{2} N{1}"])
def test_columns_that_could_all_be_parents_need_a_header(layout, tmp_path):
    lines = [layout.format(*trio, year=2018 + k // 10) for k, trio in enumerate(TRIOS)]
    with pytest.raises(sk.InputError, match="Give it a header"):
        read_pedigree(written(tmp_path, "\n".join(lines)), set())


def test_a_slash_in_a_name_lasts_through_every_file(tmp_path, cli):
    x = builders.dosages(40, 30)
    columns = {"g/day": builders.trait(x, {"additive": 1}), "pen/row": np.arange(40) % 3, "../kg": np.sin(range(40))}
    table = builders.write_table(tmp_path / "y.csv", builders.ids(40), columns)
    ds = sk.add_phenotypes(builders.dataset(x), table)
    sk.write_genotypes(ds, store := tmp_path / "x.vcz")
    for name in columns:
        xr.testing.assert_identical(sk.open_genotypes(store)[name], ds[name])
    assert "g%2Fday" in xr.open_zarr(store)
    model = ["--trait", "g/day", "--factor", "pen/row", "--covariate", "../kg@g/day", "--kernel", "additive:by=pen/row"]
    cli("fit", store, *model, "--work-dir", tmp_path / "work", "--out", tmp_path / "fit")
    cli("predict", tmp_path / "fit", store, "--pheno", table, "--out", tmp_path / "scores")
    sk.open_model(tmp_path / "fit").drop_encoding().to_zarr(tmp_path / "copy.zarr", write_empty_chunks=True)
    assert sk.open_model(tmp_path / "copy.zarr")["traits"].values.tolist() == ["g/day"]
    assert set(pd.read_csv(tmp_path / "scores/environments.csv").trait) == {"g/day"}


@pytest.mark.parametrize("value", ["x", "1e999"])
def test_a_damaged_cell_of_a_workbook_is_a_clear_error(value, tmp_path):
    pd.DataFrame({"id": ["s0", "s1"], "y": [1, 77]}).to_excel(tmp_path / "sound.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "sound.xlsx") as sound, zipfile.ZipFile(tmp_path / "y.xlsx", "w") as damaged:
        for name in sound.namelist():
            damaged.writestr(name, sound.read(name).decode().replace("<v>77<", f"<v>{value}<"))
    with pytest.raises(sk.InputError, match=r"y\.xlsx as a workbook"):
        sk.add_phenotypes(DS, tmp_path / "y.xlsx")


@pytest.mark.parametrize("name", ["y.xlsx", "y.csv.gz", "y.txt"])
@given(st.floats(0, 1), st.integers(0, 255), st.booleans())
def test_cut_or_mangled_bytes_give_no_other_error(name, tmp_path_factory, share, byte, is_cut):
    path = tmp_path_factory.getbasetemp() / name
    if name == "y.xlsx":
        book = openpyxl.Workbook()
        for row in (["id", "y"], ["s0", 1], ["s1", 2]):
            book.active.append(row)
        book.save(path)
    else:
        pd.DataFrame({"id": ["s0", "s1"], "y": [1, 2]}).to_csv(path, index=False, encoding="utf-16")
    content = path.read_bytes()
    place = int(share * len(content))
    path.write_bytes(content[:place] + (b"" if is_cut else bytes([byte]) + content[place + 1 :]))
    with suppress(sk.InputError):
        sk.add_phenotypes(DS, path)
