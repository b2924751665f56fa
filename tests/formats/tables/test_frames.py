"""A DataFrame gives what its file gives, with its ids in a column or in its index."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import scalegk as sk
from scalegk.dataset.sets import Sets
from scalegk.formats import layout
from scalegk.genotypes.variants import Variants
from tests import builders
from tests.reference import dense

X = builders.dosages(30, 12)
IDS = builders.ids(30)
MARKERS = builders.ids(12, "m")
DS = builders.dataset(X)
RANDOM = np.random.default_rng(0)
RECORDS = pd.DataFrame(
    {
        "id": IDS,
        "y": np.where(np.arange(30) % 7, RANDOM.normal(size=30), -99),
        "single": RANDOM.normal(size=30).astype(np.float32),
        "count": pd.array([*range(29), None], "Int64"),
        "herd": pd.Categorical([" a", "b", None] * 10),
        "pen": ["007", "7", "NA"] * 10,
        "born": pd.date_range("2024-01-01", periods=30),
        "alive": [True, False] * 15,
    }
)
PEDIGREE = pd.DataFrame(builders.pedigree(30), columns=["animal", "sire", "dam"]).replace("0", np.nan)
WEIGHTS = pd.DataFrame({"snp": MARKERS, "weight": RANDOM.random(12)})
OMICS = pd.DataFrame(RANDOM.normal(size=(30, 3)), columns=list("abc")).assign(id=IDS)[["id", *"abc"]]
KERNEL = pd.DataFrame(dense.kernel("additive", X), IDS, IDS).rename_axis("id").reset_index()
SETS = pd.DataFrame({"variant": MARKERS, "gene": list("ABC") * 4})


def sets_of(table):
    sets = Sets.of(DS, Variants(*layout.variant_labels(DS)), table)
    return xr.Dataset({name: (f"in_{name}", places) for name, places in sets.places.items()})


READERS = {
    "phenotypes": (RECORDS, lambda table: sk.add_phenotypes(DS, table, missing=-99)),
    "long": (RECORDS.melt("id", ["y", "count"]), lambda table: sk.add_phenotypes(DS, table)),
    "pedigree": (PEDIGREE, lambda table: sk.add_pedigree(builders.dataset(X, prefix="p"), table)),
    "annotations": (SETS, lambda table: sk.add_annotations(DS, table)),
    "keep": (RECORDS[:9], lambda table: sk.select(DS, keep=table)),
    "exclude": (WEIGHTS[:5], lambda table: sk.select(DS, exclude=table)),
    "sets": (SETS, sets_of),
    "variants": (WEIGHTS[:5], lambda table: sk.kernel_matrix(DS, kernel=sk.kernels.additive(variants=table))),
    "weights": (WEIGHTS, lambda table: sk.kernel_matrix(DS, kernel=sk.kernels.additive(weights=table))),
    "omics": (OMICS, lambda table: sk.kernel_matrix(DS, kernel=sk.kernels.omics(table))),
    "imported": (KERNEL, lambda table: sk.kernel_matrix(DS, kernel=sk.kernels.imported(table))),
}


@pytest.mark.parametrize("kind", READERS)
def test_a_frame_gives_what_its_file_gives(kind, tmp_path):
    frame, read = READERS[kind]
    frame = frame.sample(frac=0.9 if kind == "phenotypes" else 1, random_state=0)
    frame.to_csv(tmp_path / "table.csv", index=False)
    expected = read(tmp_path / "table.csv")
    before = frame.copy()
    indexed = frame.set_index(frame.columns[0])
    for form in (frame, indexed, indexed.rename_axis(None), frame.set_index(frame.columns[0], drop=False)):
        xr.testing.assert_equal(read(form), expected)
    pd.testing.assert_frame_equal(frame, before)


def test_numbered_animals_are_found_in_floats_and_in_the_index():
    ds = xr.Dataset({"sample_id": ("samples", ["1", "2", "3"])})
    pedigree = pd.DataFrame({"sire": [1.0, np.nan, np.nan], "dam": [2.0, np.nan, np.nan]}, index=[3, 1, 2])
    assert sk.add_pedigree(ds, pedigree)["individual_sire"].values.tolist() == ["", "", "1"]
    assert sk.add_phenotypes(ds, pd.Series([30.5, 10.5, 20.5], [3, 1, 2], name="y"))["y"][0] == 10.5
    filtered = pd.DataFrame({"id": [9, 3, 2, 1], "y": [0.5, 30.5, 20.5, 10.5]})[1:]
    assert sk.add_phenotypes(ds, filtered)["y"][0] == 10.5


def test_regions_and_frames_without_a_header():
    first, last = DS["variant_position"].values[[2, 4]]
    regions = pd.DataFrame({"chrom": layout.contig_labels(DS)[2:3], "start": first - 1, "end": last, "name": "A"})
    assert sets_of(regions)["A"].values.tolist() == [2, 3, 4]
    plink = pd.DataFrame([["f", "s1", 1.5], ["f", "s0", 2.5]])
    assert sk.add_phenotypes(DS, plink)["PHENO1"].values[:2].tolist() == [2.5, 1.5]
    assert sk.select(DS, keep=plink)["sample_id"].values.tolist() == ["s0", "s1"]
    assert sk.select(DS, remove=RECORDS[:0]).sizes["samples"] == 30


def test_a_model_keeps_no_frame_and_asks_for_it(tmp_path):
    ds = DS.assign(y=("samples", OMICS["a"].to_numpy() + builders.trait(X, {"additive": 1})))
    kernels = {"G": sk.kernels.additive(weights=WEIGHTS), "T": sk.kernels.omics(OMICS)}
    model = sk.fit(ds, traits="y", kernels=kernels, keep_genotypes=True)
    model.to_zarr(tmp_path / "model.zarr")
    with pytest.raises(sk.InputError, match=r"was a DataFrame.*kernel_files"):
        sk.predict(ds, model=tmp_path / "model.zarr")
    scores = sk.predict(ds, model=tmp_path / "model.zarr", kernel_files=OMICS)
    assert_allclose(scores["genetic_value"], model["genetic_value"], atol=1e-8)
