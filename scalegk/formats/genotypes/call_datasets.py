"""Make a Dataset from the calls of a table and the labels around them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from scalegk.formats import families, layout
from scalegk.formats.genotypes.cells import Cells
from scalegk.formats.tables.text import number
from scalegk.typedefs import Array

FAM_ROLES = ("fid", "iid", "pat", "mat", "sex", "phenotype")


def unmapped(calls: Any, ids: Sequence[str], names: Sequence[str], alleles: Array | None = None) -> xr.Dataset:
    """Return a Dataset whose markers have no contigs or positions."""
    count = len(names)
    if alleles is None:
        alleles = np.full((count, 2), "", object)
    contigs = np.full(count, layout.UNKNOWN_CONTIG, object)
    return layout.genotype_dataset(calls, ids, names, contigs, np.zeros(count, np.int32), alleles)


def dataset_of(cells: Cells, calls: Any, alleles: Array | None = None) -> xr.Dataset:
    """Return the Dataset of the `calls` that have been made of these cells, with variants along their first axis.

    Without `alleles`, they are the labels "reference" and "alternative", if there are any.
    """
    markers = cells.markers
    samples = cells.samples
    count = len(markers["name"])
    if alleles is None:
        alleles = np.array([markers.get(role, [""] * count) for role in ("reference", "alternative")], object).T
    contigs = np.array(markers.get("contig", [layout.UNKNOWN_CONTIG] * count), object)
    positions = np.zeros(count, np.int32)
    if "position" in markers:
        positions = layout.positions_in(markers["position"], cells.path.name)
    family_ids = samples.get("fid", samples["iid"])
    ids = families.sample_names(family_ids, samples["iid"], cells.path)
    ds = layout.genotype_dataset(calls, ids, markers["name"], contigs, positions, alleles)

    centimorgans = np.array([parsed[0] if parsed else np.nan for parsed in map(number, markers.get("cm", ()))])
    if np.nan_to_num(centimorgans).any():
        ds["variant_cm"] = "variants", centimorgans
    if all(role in samples for role in FAM_ROLES[1:5]):
        return families.with_families(ds, [family_ids, *(samples[role] for role in FAM_ROLES[1:5])])
    if "sex" in samples:
        return ds.assign(sample_sex=("samples", families.sex_codes(samples["sex"])))
    return ds
