"""The last step of every result: it gets its indexes, and learns to write itself as NetCDF."""

import logging
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.dataset.indexes import INDEX_OF, own_index, sample_labels
from scalegk.formats import layout, netcdf
from scalegk.genotypes.variants import Variants
from scalegk.runtime.lookup import places_among
from scalegk.typedefs import Array, Texts

log = logging.getLogger(__name__)

# The variable that labels each dimension. It stays a variable too, so that a merge compares it with the user's own.
_LABELS = {
    "samples": "sample_id",
    "candidates": "candidate_id",
    "records": "record_id",
    "variants": "variant_id",
    "crosses": "cross_id",
    "levels": "level_label",
    "points": "point",
    "effects": "effect_component",
    "slots": "slot_component",
}
_SAMPLE_DIMENSIONS = ("samples", "samples_0", "samples_1")


class Dataset(xr.Dataset):
    """An ``xarray.Dataset`` whose nested attributes, such as a model's kernels, go to NetCDF as JSON."""

    __slots__ = ()

    def to_netcdf(self, *arguments: Any, **keywords: Any) -> Any:
        """Do what ``xarray.Dataset.to_netcdf`` does. `scalegk.open_model` gives a model back as it was."""
        return netcdf.encoded(self).to_netcdf(*arguments, **keywords)


def indexed(result: xr.Dataset, given: xr.Dataset | None = None) -> xr.Dataset:
    """Return a result with an index of labels along its samples, variants, records and the like.

    If the `given` Dataset has other labels for its samples or variants, such as numbers, the result gets those, since
    xarray aligns the two by them.
    """
    coordinates = {}
    for dimension, name in _LABELS.items():
        if name in result and result[name].dims == (dimension,) and dimension not in result.variables:
            coordinates[dimension] = dimension, _labels(result, name), {INDEX_OF: name}
    result = result.assign_coords(coordinates)
    if given is not None:
        result = _with_own_variants(_with_own_labels(result, given), given)
    labelled = Dataset({name: result.variables[name] for name in result}, result.coords, result.attrs)
    labelled.encoding = result.encoding
    return labelled


def variants_of(result: xr.Dataset) -> Variants:
    """Return the variants of a model or of a quality control, however their genotypes spelt what is unknown."""
    names, _, alleles = layout.variant_labels(result)
    return Variants(names, layout.texts(result["variant_locus"]), alleles)


def _labels(result: xr.Dataset, name: str) -> Array:
    values = result[name].values
    if name == "variant_id":
        return np.where(values != "", values, result["variant_locus"].values)
    if name == "point":
        return values.astype(float)
    if name.endswith("_component"):
        levels = result[name.replace("_component", "_level")].values
        return np.array([f"{a}[{b}]" if b else a for a, b in zip(values, levels, strict=True)], object)
    return values


def _with_own_variants(result: xr.Dataset, given: xr.Dataset) -> xr.Dataset:
    """Return a result of all the variants of `given` with their index, and their names and alleles as spelt there.

    A merge would otherwise find a conflict between a VCF's "." and no name, or between sgkit's bytes and text.
    """
    has_variants = "variant_id" in result and "variants" in given.dims
    if not has_variants or not np.array_equal(result["variant_id"].values, layout.variant_names(given)):
        return result
    for name in ("variant_id", "variant_allele"):
        if name in result and name in given and given[name].sizes == result[name].sizes:
            result = result.assign({name: _respelt(result[name].variable, given[name].variable)})
    if "variants" not in given.xindexes:
        return result
    index = own_index(given, "variants")
    # No file holds an index of several levels. Without one, xarray goes by position.
    return result.drop_vars("variants") if index is None else result.assign_coords(variants=index.to_numpy())


def _respelt(ours: xr.Variable, theirs: xr.Variable) -> xr.Variable:
    """Return our variable with their values, if those are texts or bytes, which every file holds."""
    values = theirs.transpose(*ours.dims).values
    if values.dtype.kind == "S":  # xarray would read single bytes back as the letters of one text.
        return ours.copy(data=values.astype(np.promote_types(values.dtype, "S2")))
    values = values.astype(object)
    return ours.copy(data=values) if pd.api.types.infer_dtype(values.ravel(), skipna=False) == "string" else ours


def _with_own_labels(result: xr.Dataset, given: xr.Dataset) -> xr.Dataset:
    """Return a result whose samples have the labels that they have in `given`, if those are not their ids as text."""
    index = sample_labels(given)
    if index is None or not index.is_unique:
        return result
    ids = layout.sample_ids(given)
    if np.array_equal(index, ids):
        return result
    for dimension in set(_SAMPLE_DIMENSIONS) & set(result.dims):
        if (labels := _relabelled(result[dimension].values, ids, index)) is not None:
            result = result.assign_coords({dimension: labels})
        else:
            log.warning(
                "The result has relatives that the index of the Dataset cannot label, so it is indexed by sample_id. "
                "Join the two with add_results."
            )
    return result


def _relabelled(wanted: Texts, ids: Texts, index: pd.Index) -> Array | None:
    """Return the label in `index` of each of the `wanted` ids. Any other keeps its id, if that can be such a label."""
    places = places_among(ids, wanted)
    labels = index.to_numpy()[places]
    others = wanted[places < 0]
    try:
        labels[places < 0] = others.astype(labels.dtype)
    except (ValueError, OverflowError):
        return None
    are_kept = np.array_equal(layout.texts(labels[places < 0]), others)
    return labels if are_kept and pd.Index(labels).is_unique else None
