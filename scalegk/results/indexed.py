"""The last step of every result: it gets its indexes, and learns to write itself as NetCDF."""

import logging
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.dataset.indexes import INDEX_OF, own_index
from scalegk.formats import layout, netcdf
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

    If the user has indexed the samples of the `given` Dataset by other labels, such as numbers, the result gets
    those, since xarray aligns the two by them.
    """
    coordinates = {}
    for dimension, name in _LABELS.items():
        if name in result and result[name].dims == (dimension,) and dimension not in result.variables:
            coordinates[dimension] = dimension, _labels(result, name), {INDEX_OF: name}
    result = result.assign_coords(coordinates)
    if given is not None:
        result = _with_own_labels(result, given)
    labelled = Dataset({name: result.variables[name] for name in result}, result.coords, result.attrs)
    labelled.encoding = result.encoding
    return labelled


def variant_labels(result: xr.Dataset) -> Texts:
    """Return the name of each of a model's variants or, if it has none, its locus."""
    names = result["variant_id"].values
    return np.where(names != "", names, result["variant_locus"].values)


def _labels(result: xr.Dataset, name: str) -> Array:
    values = result[name].values
    if name == "variant_id":
        return variant_labels(result)
    if name == "point":
        return values.astype(float)
    if name.endswith("_component"):
        levels = result[name.replace("_component", "_level")].values
        return np.array([f"{a}[{b}]" if b else a for a, b in zip(values, levels, strict=True)], object)
    return values


def _with_own_labels(result: xr.Dataset, given: xr.Dataset) -> xr.Dataset:
    """Return a result whose samples have the labels of the index of `given`, if that has one which is not their ids."""
    index = own_index(given, "samples")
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
