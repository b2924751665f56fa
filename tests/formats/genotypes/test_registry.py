"""A format that is in the list is read, written and named in messages with no other change."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import scalegk as sk
from scalegk.formats.genotypes import registry
from scalegk.formats.genotypes.call_datasets import unmapped
from scalegk.formats.genotypes.genotype_format import FileFormat, TableFormat
from tests import builders

X = builders.dosages(4, 6)


def read_npy(path, options):
    return unmapped(np.load(path), builders.ids(4), builders.ids(6, "m"))


def read_counts_of_b(table, options):
    rows = [cells for _, cells in table.top]
    dosages = np.array([[call.count("B") for call in cells[1:]] for cells in rows], float)
    return unmapped(dosages, table.header[1:], [cells[0] for cells in rows])


def test_a_new_format_of_files(tmp_path, monkeypatch):
    npy = FileFormat(
        name="NumPy", endings=(".npy",), read=read_npy, write=lambda ds, path: np.save(path, ds["call_dosage"].values)
    )
    monkeypatch.setattr(registry, "FORMATS", [*registry.FORMATS, npy])
    ds = builders.dataset(X, "call_dosage")
    sk.write_genotypes(ds, tmp_path / "x.npy")
    assert_array_equal(sk.open_genotypes(tmp_path / "x.npy")["call_dosage"], X.T)
    with pytest.raises(sk.InputError, match="apply to dosage tables"):
        sk.open_genotypes(tmp_path / "x.npy", coding="01")
    with pytest.raises(sk.InputError, match=r"must be \.vcz, \.zarr, \.bed or \.npy\.$"):
        sk.write_genotypes(ds, tmp_path / "x.odd")
    (tmp_path / "x.odd").touch()
    with pytest.raises(sk.InputError, match=r"\.bcf, \.npy, and tables"):
        sk.open_genotypes(tmp_path / "x.odd")


@pytest.mark.parametrize("name", ["x.csv", "x.probes"])
def test_a_new_format_of_tables(name, tmp_path, monkeypatch):
    probes = TableFormat(
        recognises=lambda table, options: table.header[0] == "probe set", read=read_counts_of_b, endings=(".probes",)
    )
    monkeypatch.setattr(registry, "FORMATS", [*registry.FORMATS, probes])
    (tmp_path / name).write_text("probe set,a,b\nm0,AA,AB\nm1,BB,AB\n")
    assert_array_equal(sk.open_genotypes(tmp_path / name)["call_dosage"], [[0, 1], [2, 1]])
    assert_array_equal(sk.open_genotypes(builders.write_dosages(tmp_path / name, X))["call_dosage"], X.T)
