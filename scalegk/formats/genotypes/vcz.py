"""VCF Zarr, as sgkit and bio2zarr write it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scalegk.errors import InputError
from scalegk.formats import families, layout, zarr_io
from scalegk.formats.attributes import LOCATION, MISSING_CALLS, OPENED, ROWS, ROWS_GUESSED
from scalegk.formats.genotypes import imputed
from scalegk.formats.genotypes.genotype_format import FileFormat, ReadOptions
from scalegk.formats.zarr_arrays import group_file
from scalegk.runtime.places import Place, is_url
from scalegk.typedefs import Array, PathLike

_LABELS = frozenset(
    {"sample_id", "contig_id", "variant_id", "variant_contig", "variant_position", "variant_allele"}
    | {"sample_family_id", "sample_member_id"}
)
_ATTRIBUTES_OF_OPENING = (LOCATION, MISSING_CALLS, OPENED, ROWS, ROWS_GUESSED)  # which say nothing of a copy
_PROBED_VARIANTS = 256
_SEX_CHROMOSOME = re.compile(r"(chr)?(x|z|23)", re.IGNORECASE)


def open_vcz(location: PathLike | Place, options: ReadOptions) -> xr.Dataset:
    """Open a store in a folder or behind a URL. All but the labels is lazy."""
    place = Place.at(location)
    # The new source says that absent chunks are now read right.
    ds = zarr_io.open_dataset(place, _LABELS).assign_attrs(source=layout.SOURCE)
    if "call_dosage" in ds:
        return ds
    may_take_dosages = options.dosages is not False or "call_genotype" not in ds
    if "call_DS" in ds and may_take_dosages:
        return ds.assign(call_dosage=(layout.CALL_DIMENSIONS[:2], _dosages(ds)))
    if options.dosages:
        raise InputError(f"{place} has no dosages: neither call_DS nor call_dosage.")
    return ds


def _dosages(ds: xr.Dataset) -> Any:
    """Return the lazy dosages of a store that has DS, as they would be read from its VCF."""
    allele_axes = [name for name in ds["call_DS"].dims if name not in layout.CALL_DIMENSIONS]
    summed = ds["call_DS"].sum(allele_axes, min_count=1) if allele_axes else ds["call_DS"]
    dosages = summed.transpose("variants", "samples").data
    if "call_genotype" not in ds:
        return dosages
    genotypes = ds["call_genotype"].transpose(*layout.CALL_DIMENSIONS).data
    # To read the whole store here would take too long, so the middle of X or Z shows the scale of haploid DS.
    contigs = layout.contig_labels(ds).tolist() if "variant_contig" in ds else []
    sex_linked = [k for k, contig in enumerate(contigs) if _SEX_CHROMOSOME.fullmatch(contig)]
    start = len(sex_linked) // 2 if len(sex_linked) > _PROBED_VARIANTS else 0
    probed = sex_linked[start : start + _PROBED_VARIANTS]
    in_full = bool(probed) and imputed.counts_haploids_in_full(dosages[probed], genotypes[probed])
    return imputed.completed(dosages, genotypes, max(genotypes.shape[2], 2), in_full)


def refuse_misread(ds: xr.Dataset) -> None:
    """Refuse a Dataset that zarr 2 has filled in part with uninitialised memory."""
    if zarr_io.omits_zero_chunks(ds.attrs):
        writer = ds.attrs["source"]
    elif _origin_omits_zero_chunks(ds):
        writer = "bio2zarr 0.2 or later"
    else:
        return
    raise InputError(
        f"This Dataset comes from a store written by {writer}, which sgkit.load_dataset and xarray misread: "
        "all-zero chunks come back as arbitrary values. Open it with scalegk.open_genotypes."
    )


def _origin_omits_zero_chunks(ds: xr.Dataset) -> bool:
    """Ask the local store from which xarray opened `ds`, since `ds` may have lost its attributes."""
    origin = ds.encoding.get("source")
    if not origin or is_url(origin) or not zarr_io.is_group(Place.at(origin)):
        return False
    attributes, _ = zarr_io.open_arrays(Place.at(origin))
    return zarr_io.omits_zero_chunks(attributes)


def write_vcz(ds: xr.Dataset, path: Path) -> None:
    """Write hard calls as ``call_genotype``, which sgkit's functions need, and others as ``call_dosage``."""
    calls, ploidy = layout.call_array(ds)
    ds = families.with_present_names(ds)
    if "call_genotype" not in ds and _are_hard_calls(calls):
        ds = _with_dosages_as_genotypes(ds, calls, ploidy)
    ds = _with_masks(ds).copy()
    ds.attrs = {key: value for key, value in ds.attrs.items() if key not in _ATTRIBUTES_OF_OPENING}
    ds.attrs["source"] = layout.SOURCE
    ds.attrs.setdefault("vcf_zarr_version", "0.3")
    zarr_io.write_dataset(ds, path, layout.chunks_for(ds.sizes["samples"]))


def _are_hard_calls(dosages: Any) -> bool:
    is_whole = np.isnan(dosages) | (dosages == dosages.round())
    return all(part.all().compute() for part in (is_whole.blocks[0, 0], is_whole))  # One chunk may settle it.


def _with_dosages_as_genotypes(ds: xr.Dataset, dosages: Any, ploidy: int) -> xr.Dataset:
    """Replace whole dosages by allele indexes. A haploid call gets one allele, and then fill."""
    alleles = dosages.map_blocks(_alleles, ploidy, new_axis=2, chunks=(*dosages.chunks, (ploidy,)), dtype=np.int8)
    haploid = layout.haploid_calls(ds)
    if haploid is not None:
        has_one_allele = haploid & (dosages % ploidy == 0)
        is_fill = has_one_allele[..., None] & (np.arange(ploidy) > 0)
        alleles = np.where(is_fill, np.int8(-2), alleles)
    ds = ds.drop_vars(["call_dosage", "call_dosage_mask", layout.HAPLOID], errors="ignore")
    return ds.assign(call_genotype=(layout.CALL_DIMENSIONS, alleles))


def _with_masks(ds: xr.Dataset) -> xr.Dataset:
    """Add what sgkit expects beside the calls and `ds` lacks: their mask, and for genotypes their phase and ploidy."""
    if "call_genotype" not in ds:
        return ds if "call_dosage_mask" in ds else ds.assign(call_dosage_mask=ds["call_dosage"].isnull())
    genotype = ds["call_genotype"]
    ds = ds.assign(call_genotype=genotype.assign_attrs({"mixed_ploidy": False} | genotype.attrs))
    defaults = {
        "call_genotype_mask": genotype < 0,
        "call_genotype_phased": xr.zeros_like(genotype.isel(ploidy=0), bool).drop_attrs(),
    }
    return ds.assign({name: values for name, values in defaults.items() if name not in ds})


def _alleles(dosage: Array, ploidy: int) -> Array:
    """Return the allele indexes that have these whole dosages, with the reference alleles first."""
    alleles = (dosage[..., None] >= np.arange(ploidy, 0, -1)).astype(np.int8)
    alleles[np.isnan(dosage)] = -1
    return alleles


FORMAT = FileFormat(
    name="VCF Zarr",
    endings=(".vcz", ".zarr"),
    is_folder=True,
    read=open_vcz,
    read_url=open_vcz,
    write=write_vcz,
    file_for_workers=lambda place: group_file(place) or place / ".zgroup",
    workers_write=True,
)
