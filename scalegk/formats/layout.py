"""sgkit's layout of a genotype Dataset, made and read without importing sgkit, which takes seconds."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import is_dask_collection

from scalegk.errors import InputError, quoted, repeated
from scalegk.formats.attributes import PLOIDY
from scalegk.formats.tables.text import MISSING, may_be_thousands, number, tidy, tidy_all
from scalegk.runtime.graph import dask_array
from scalegk.typedefs import Array, Texts
from scalegk.version import VERSION

log = logging.getLogger(__name__)

SOURCE = f"scalegk-{VERSION}"
CALLS = ("call_dosage", "call_genotype")
HAPLOID = "call_haploid"  # beside call_dosage, where some calls are haploid and there is no call_genotype to show it
CALL_DIMENSIONS = ("variants", "samples", "ploidy")
UNKNOWN_CONTIG = "0"  # as in PLINK
UNKNOWN_POSITION = -9
CHUNKS = {"variants": 1024, "samples": 4096}  # a task holds a few chunks at once, under any budget
_TALLEST = 16  # times the usual variants in a chunk


def chunks_for(samples: int) -> dict[str, int]:
    """Return the chunks of calls. Where the samples are few, a chunk has more variants, so that chunks are fewer."""
    fitting = max(CHUNKS["samples"] // max(samples, 1), 1)
    return CHUNKS | {"variants": CHUNKS["variants"] * min(1 << fitting.bit_length() - 1, _TALLEST)}


def genotype_dataset(
    calls: Any, sample_id: Sequence[str], variant_id: Any, contig: Any, position: Array, alleles: Any
) -> xr.Dataset:
    """Return a Dataset of calls and their labels.

    `calls` holds allele indexes, (variants, samples, ploidy), or dosages, (variants, samples). They may be lazy, and so
    may the variants' ids and alleles.
    """
    codes, contigs = pd.factorize(contig)
    name = "call_genotype" if calls.ndim == 3 else "call_dosage"
    variables: dict[str, Any] = {
        name: (CALL_DIMENSIONS[: calls.ndim], calls),
        "sample_id": ("samples", np.array(sample_id, object)),
        "contig_id": ("contigs", np.array(contigs, object)),
        "variant_id": ("variants", variant_id if is_dask_collection(variant_id) else np.array(variant_id, object)),
        "variant_contig": ("variants", codes.astype(np.int32)),
        "variant_position": ("variants", position),
        "variant_allele": (("variants", "alleles"), alleles.astype(object)),
    }
    if calls.ndim == 3:
        variables["call_genotype_mask"] = (CALL_DIMENSIONS, calls < 0)
    return xr.Dataset(variables, attrs={"source": SOURCE})


def lazy_calls(calls: Any) -> Any:
    """Return calls as a Dask array. Those that are in memory get the usual chunks."""
    if is_dask_collection(calls):
        return calls
    chunks = *chunks_for(calls.shape[1]).values(), -1
    return dask_array().from_array(calls, chunks[: calls.ndim], name=False)


def texts(values: Any) -> Texts:
    """Return labels of any type as stripped text. None and NaN are empty, and 3.0 is "3"."""
    array = np.asarray(values)
    if array.dtype.kind in "mM":  # dates and durations
        array = np.where(np.isnat(array), "", array.astype(str))
    labels = array.ravel().tolist()
    try:
        labels = tidy_all(labels)
    except TypeError:  # Some are not text.
        labels = [_text(value) for value in labels]
    return np.fromiter(labels, object, len(labels)).reshape(array.shape)


def listed_texts(values: Iterable[Any]) -> list[str]:
    """Return the labels in any collection as `texts` does. The items of a DataArray would each be a DataArray."""
    labels: list[str] = texts(values if hasattr(values, "__array__") else list(values)).ravel().tolist()
    return labels


def _text(value: object) -> str:
    if isinstance(value, str):
        return tidy(value)
    if isinstance(value, bytes):
        return tidy(value.decode())
    if pd.isna(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        return f"{value:.0f}"
    return str(value)


def sample_ids(ds: xr.Dataset) -> Texts:
    """Return the samples' ids as text. They must be unique."""
    if not isinstance(ds, xr.Dataset):
        raise InputError(f"Genotypes must be an xarray Dataset, not {type(ds).__name__}. Use open_genotypes.")
    if "sample_id" not in ds:
        raise InputError("The genotypes have no sample_id variable. Add one along the 'samples' dimension.")
    ids = texts(ds["sample_id"])
    require_unique_samples(ids)
    return ids


def require_unique_samples(ids: Iterable[str]) -> None:
    """Refuse samples that share an id."""
    if twice := repeated(ids):
        raise InputError(f"The genotypes have more than one sample called {quoted(twice)}. Ids must be unique.")


def call_array(ds: xr.Dataset, lazy: bool = True) -> tuple[Any, int]:
    """Return the calls and their ploidy. ``call_dosage`` comes before ``call_genotype``.

    They are a Dask array or, unless they must be `lazy`, the NumPy array that the Dataset has.
    """
    name = next((name for name in CALLS if name in ds), None)
    if name is None:
        raise InputError(f"The Dataset has neither call_genotype nor call_dosage; it has {quoted(ds.variables, 12)}.")
    are_dosages = name == "call_dosage"
    dimensions = CALL_DIMENSIONS[:2] if are_dosages else CALL_DIMENSIONS
    if set(ds[name].dims) != set(dimensions):
        raise InputError(f"{name} must have the dimensions {dimensions}, not {ds[name].dims}.")
    if not ds[name].size:
        raise InputError(f"The genotypes are empty: {dict(ds[name].sizes)}.")

    has_mask = are_dosages and "call_dosage_mask" in ds
    calls = _data(ds[name], dimensions, lazy or has_mask)
    stated_ploidy = int(ds.attrs.get(PLOIDY, ds.sizes.get("ploidy", 2))) if are_dosages else calls.shape[2]
    ploidy = max(stated_ploidy, 2)
    _refuse_decoded_calls(ds[name], ploidy)
    if has_mask:
        mask = _data(ds["call_dosage_mask"], dimensions, lazy=True)
        dtype = np.result_type(calls.dtype, np.float32)
        calls = dask_array().blockwise(_masked, "ij", calls, "ij", mask, "ij", dtype=dtype)
    return calls, ploidy


def _data(variable: xr.DataArray, dimensions: Sequence[str], lazy: bool) -> Any:
    """Return a variable's array with its axes in this order, and as a Dask array if it must be `lazy`."""
    data = variable.variable.transpose(*dimensions).data
    return lazy_calls(data) if lazy else data


def _refuse_decoded_calls(calls: xr.DataArray, ploidy: int) -> None:
    """Refuse calls in which xarray has turned a store's fill value into NaN, although that value is a real call."""
    fill = calls.encoding.get("_FillValue")
    if calls.dtype.kind == "f" and fill is not None and fill in range(ploidy + 1):
        raise InputError(
            f"xarray has read every {fill:g} in {calls.name} as missing, because that is the store's fill value. "
            "Open the store with scalegk.open_genotypes, or with mask_and_scale=False."
        )


def _masked(dosage: Array, mask: Array) -> Array:
    dosage = dosage.astype(np.result_type(dosage.dtype, np.float32), copy=False)
    return np.where(mask, np.nan, dosage) if mask.any() else dosage


def dosages_of(genotypes: Any, ploidy: int) -> Any:
    """Count every allele but the first along the last axis. A call with fewer alleles is scaled up to the `ploidy`."""
    called = (genotypes >= 0).sum(axis=-1)
    dosages = ploidy * (genotypes > 0).sum(axis=-1) / np.maximum(called, 1)
    is_missing = (genotypes == -1).any(axis=-1) | (called == 0)
    return np.where(is_missing, np.nan, dosages).astype(np.float32)


def is_haploid(genotypes: Any) -> Any:
    """Flag the calls that have one allele and then only fill. A lone "." is also how a diploid call goes missing."""
    called = genotypes[..., 0] >= 0
    return called & (genotypes[..., 1] == -2) if genotypes.shape[-1] > 1 else called


def haploid_calls(ds: xr.Dataset) -> Any:
    """Flag the calls, (variants, samples), that the file gave as haploid. Return None if `ds` cannot say."""
    if HAPLOID in ds:
        return ds[HAPLOID].variable.transpose(*CALL_DIMENSIONS[:2]).data
    if "call_genotype" in ds:
        return is_haploid(ds["call_genotype"].variable.transpose(*CALL_DIMENSIONS).data)
    return None


def variant_names(ds: xr.Dataset) -> Texts:
    """Return each variant's name, or "" if it has none."""
    names = texts(ds["variant_id"]) if "variant_id" in ds else np.full(ds.sizes["variants"], "", object)
    names[names == "."] = ""
    return names


def variant_labels(ds: xr.Dataset) -> tuple[Texts, Texts, Texts]:
    """Return each variant's name, ``contig:position`` and alleles, with "" for all that is unknown."""
    count = ds.sizes["variants"]
    loci = np.full(count, "", object)
    if "variant_contig" in ds and "variant_position" in ds:
        positions = ds["variant_position"].values.tolist()
        pairs = zip(contig_labels(ds), positions, strict=True)
        loci[:] = [f"{contig}:{position:.0f}" if position >= 0 else "" for contig, position in pairs]

    if "variant_allele" in ds:
        as_written = texts(ds["variant_allele"].transpose("variants", ...))
        alleles = np.frompyfunc(_plain_allele, 1, 1)(as_written)
    else:
        alleles = np.full((count, ds.sizes.get("alleles", 2)), "", object)
    lacking_columns = max(2 - alleles.shape[1], 0)
    return variant_names(ds), loci, np.pad(alleles, ((0, 0), (0, lacking_columns)), constant_values="")


def _plain_allele(allele: str) -> str:
    return "" if allele in (".", "0") else allele.upper()


def contig_labels(ds: xr.Dataset) -> Texts:
    """Return the name of each variant's contig. `ds` must have ``variant_contig``."""
    indexes = ds["variant_contig"].values
    names = ds["contig_id"] if "contig_id" in ds else ds.attrs.get("contigs")
    return texts(indexes) if names is None else texts(names)[indexes.astype(np.intp)]


def contigs_or_unknown(ds: xr.Dataset) -> Texts:
    """Return the name of each variant's contig, or `UNKNOWN_CONTIG` for all if `ds` has none."""
    if "variant_contig" in ds:
        return contig_labels(ds)
    return np.full(ds.sizes["variants"], UNKNOWN_CONTIG, object)


def padded_alleles(alleles: Sequence[Sequence[str]]) -> Texts:
    """Return each variant's alleles as an array, (variants, 2 or more), filled up with ""."""
    width = max(2, *map(len, alleles))
    return np.array([[*listed, *[""] * (width - len(listed))] for listed in alleles], object)


def positions_in(cells: Sequence[str], source: str) -> Array:
    """Read base pairs from the cells of the file `source`. Any fraction or separator makes all unknown."""
    positions = []
    for cell in cells:
        parsed = (float(UNKNOWN_POSITION), "") if cell in MISSING else number(cell)
        if parsed is None or not parsed[0].is_integer() or abs(parsed[0]) >= 2**62 or may_be_thousands(cell):
            log.warning(
                "The positions in %s are not plain whole numbers, and are not used: the file's order is the map.",
                source,
            )
            return np.full(len(cells), UNKNOWN_POSITION)
        positions.append(parsed[0])
    return np.array(positions, np.int64)
