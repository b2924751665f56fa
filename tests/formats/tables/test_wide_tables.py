"""Only the columns in use are read, within the budget, and they get the values that the whole table would give."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import scalegk as sk
from scalegk.formats.tables import phenotypes, room, table
from scalegk.formats.tables.column_values import parse_column
from scalegk.formats.tables.text import MissingCodes, may_be_thousands, number
from tests import builders

IDS = builders.ids(400)
DS = builders.dataset(np.zeros((400, 1)))
VALUES = np.random.default_rng(0).normal(size=(400, 300)).round(2)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    path = tmp_path_factory.mktemp("wide") / "wide.csv"
    pd.DataFrame(VALUES).add_prefix("t").assign(Tier=IDS).to_csv(path, index=False)
    return path


def test_a_few_columns_take_a_small_share_of_the_memory(wide, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK_CELLS", 1000)
    monkeypatch.setattr("scalegk.formats.tables.text._HEAD_BYTES", 1000)
    sk.add_phenotypes(DS, wide, columns="t0")
    tracemalloc.start()
    ds = sk.add_phenotypes(DS, wide, columns=["T7:t9@t299", "absent"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 16 * VALUES.size  # As Python's strings, each cell would take 60 bytes.
    assert_array_equal([ds["t7"], ds["t9"], ds["t299"]], VALUES.T[[7, 9, 299]])
    with pytest.raises(sk.InputError, match="'t8' was not read"):
        sk.fit(ds, traits="t8")
    with pytest.raises(sk.InputError, match="and 280 more"):
        sk.fit(ds, traits="t")


def test_a_table_beyond_the_budget_is_refused(wide, monkeypatch):
    monkeypatch.setattr(room, "_LEAST_BYTES", 0)
    runtime = sk.Runtime(memory=room._PROCESS_BYTES + 500_000)
    with pytest.raises(sk.ResourceError, match=r"wide\.csv does not fit .* 301 columns .*columns="):
        sk.add_phenotypes(DS, wide, runtime=runtime)
    assert "t7" in sk.add_phenotypes(DS, wide, columns="t7", runtime=runtime)


def test_columns_that_are_not_asked_for_still_show_the_ids_and_the_decimal_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(phenotypes, "_FIRST_ROWS", 2)
    (tmp_path / "y.csv").write_text("y\tz\tw\tTier\n1,250\t0,5\t0,5\tx\n2,500\t0,7\t0,1\ty\n3,750\t0,9\t0,2\ts0\n")
    ds = sk.add_phenotypes(DS, tmp_path / "y.csv", columns="y")
    assert ds["y"][0] == 3.75
    assert "w" not in ds


def test_only_the_traits_in_use_of_a_long_table_become_columns(tmp_path):
    (tmp_path / "y.csv").write_text("id,herd,trait,value\ns0,a,milk,1\ns0,a,fat,2\ns1,b,fat,3\n")
    ds = sk.add_phenotypes(DS.isel(samples=[0, 1]), tmp_path / "y.csv", columns=["fat", "herd"])
    assert ds["fat"].values.tolist() == [2, 3]
    assert ds["herd"].values.tolist() == ["a", "b"]
    assert "milk" not in ds


CELLS = st.sampled_from(["", "NA", "-9.0", "1,234", "1.234", "0.234", "−2", "007", "7", "1e999", "1_0", "1e3", "."])


@given(st.lists(CELLS | st.text("0123456789.,-e", max_size=6), min_size=1, max_size=6))
def test_a_column_is_read_as_its_cells_are_one_by_one(cells):
    missing = MissingCodes(-9)
    column = parse_column(cells, missing)
    readings = [(np.nan, "") if cell in missing else number(cell) for cell in cells]
    if None in readings:
        assert column.first_text == readings.index(None)
        return
    assert_array_equal(column.values, [value for value, _ in readings])
    marks = [(mark, may_be_thousands(cell)) for cell, (_, mark) in zip(cells, readings, strict=True) if mark]
    assert column.decimal == {mark for mark, may_group in marks if not may_group}
    assert column.grouping == {mark for mark, may_group in marks if may_group}
