"""Put the values of a result beside the user's genotypes and phenotypes, matched by their ids."""

import logging
import re
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.dataset.account import report_dropped
from scalegk.dataset.indexes import ID_VARIABLES, INDEX_OF, sample_labels
from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.attributes import RECORD_ID
from scalegk.genotypes.variants import Variants
from scalegk.results.indexed import variants_of
from scalegk.runtime.lookup import places_among
from scalegk.typedefs import Indexes, Texts

# What a model keeps for its own use, and what the user's Dataset has already.
_OF_THE_MODEL = re.compile(r"(record|call)_.*|sample_(id|known|has_calls|sex|key)|variant_(id|locus|allele|draw)")
_OF_SGKIT = ("components", "windows")  # dimensions that its functions may add later


def join_result(ds: xr.Dataset, result: xr.Dataset, names: Sequence[str], prefix: str) -> xr.Dataset:
    """Do what `scalegk.add_results` describes."""
    if not isinstance(result, xr.Dataset):
        raise InputError(f"Give the whole result, not a {type(result).__name__}, and name its parts in variables=.")
    ids = layout.sample_ids(ds)
    names = _checked(result, names) if names else _default_names(result, ds)
    if taken := [prefix + name for name in names if prefix + name in ds.variables]:
        raise InputError(f"The Dataset has {quoted(taken)} already. Give a prefix, or choose other variables.")
    values = xr.Dataset({prefix + name: result[name].variable for name in names})
    for dimension in set(ID_VARIABLES) & set(values.dims):
        values = _placed(values, dimension, _places(ds, result, dimension))
    if "records" in values.dims and "record_row" not in result:
        values = xr.Dataset({name: _along_samples(values[name].variable) for name in values})

    new_names = {}
    for other in set(values.dims) - set(ID_VARIABLES):
        labels = result[other].variable
        new_names[other] = _free_name(ds, other, labels, prefix)
        if other in result.coords:
            values = values.assign_coords({other: labels})
    values = values.rename({old: new for old, new in new_names.items() if old != new})
    joined = ds.assign({name: values.variables[name] for name in values}).assign_coords(values.coords)
    if any("samples" in ds[name].dims for name in ds.xindexes):
        return joined
    numbers = sample_labels(ds)
    return joined.assign_coords(samples=("samples", ids if numbers is None else numbers, {INDEX_OF: "sample_id"}))


def _along_samples(variable: xr.Variable) -> xr.Variable:
    dimensions = ["samples" if dimension == "records" else dimension for dimension in variable.dims]
    return xr.Variable(dimensions, variable.data, variable.attrs)


def _checked(result: xr.Dataset, names: Sequence[str]) -> Sequence[str]:
    if lacking := [name for name in names if name not in result.data_vars]:
        raise InputError(f"The result has no {quoted(lacking)}. It has {quoted(result.data_vars, 20)}.")
    return names


def _default_names(result: xr.Dataset, ds: xr.Dataset) -> list[str]:
    """Return the variables that have a value for each sample, record or variant, and that are of use to a reader."""
    dimensions = {"samples"} | ({"variants"} & set(ds.dims))
    if "record_row" not in result or RECORD_ID in ds:
        dimensions.add("records")
    names = [str(name) for name, variable in result.items() if not dimensions.isdisjoint(variable.dims)]
    names = [name for name in names if not _OF_THE_MODEL.fullmatch(name) and result[name].size]
    if not names:
        raise InputError("The result has no values of samples, records or variants. Name others in variables=.")
    return names


def _places(ds: xr.Dataset, result: xr.Dataset, dimension: str) -> Indexes:
    """Return the place in the result of each of the user's samples, records or variants, or −1."""
    if ID_VARIABLES[dimension] not in result:
        raise InputError(f"The result has lost its {ID_VARIABLES[dimension]}. Give it whole, with variables=.")
    ours = layout.texts(result[ID_VARIABLES[dimension]])
    if dimension == "variants":
        return _variant_places(ds, result)
    if dimension == "records" and "record_row" in result:
        return _record_places(ds, ours, result["record_row"].values)
    if not pd.Index(ours).is_unique:
        raise InputError(f"The result repeats ids along {dimension!r}, and does not say which row is which.")
    ids = layout.sample_ids(ds)
    places = places_among(ours, ids)
    if np.all(places < 0):
        raise InputError(f"No id of the result is in the Dataset (result: {quoted(ours, 1)}; Dataset: {ids[0]!r}).")
    report_dropped(f"{dimension} of the result are not in the Dataset", np.delete(ours, places[places >= 0]))
    return places


def _record_places(ds: xr.Dataset, ids: Texts, rows: Indexes) -> Indexes:
    """Place records by the `rows` that they had, which the Dataset must still have, since their `ids` repeat."""
    theirs = layout.texts(ds[RECORD_ID]) if RECORD_ID in ds else ids[:0]
    if rows.max() >= len(theirs) or np.any(theirs[rows] != ids):
        raise InputError(
            "The records of the Dataset are not those of the result, in their order. Give the Dataset that it came "
            "from, or name only values of samples in variables=."
        )
    places = np.full(len(theirs), -1)
    places[rows] = np.arange(len(rows))
    return places


def _variant_places(ds: xr.Dataset, result: xr.Dataset) -> Indexes:
    """Match variants by their labels and any first alleles, since an effect is that of the other alleles."""

    def keys(variants: Variants) -> pd.Index:
        has_alleles = "variant_allele" in result
        return pd.Index(variants.labels + " " + variants.alleles[:, 0] if has_alleles else variants.labels)

    variants = Variants(*layout.variant_labels(ds))
    of_result = variants_of(result)
    labels = of_result.labels
    theirs = keys(variants)
    ours = keys(of_result)
    if theirs.equals(ours):
        return np.arange(len(ours))
    distinct = np.flatnonzero(~ours.duplicated(keep=False))
    places = np.append(distinct, -1)[ours[distinct].get_indexer(theirs)]
    places[theirs.duplicated(keep=False)] = -1
    is_lost = pd.Index(variants.labels).isin(labels) & (places < 0)
    report_dropped("variants have another first allele or a repeated name, and get no value", variants.labels[is_lost])
    unused = np.delete(labels, places[places >= 0])
    report_dropped("variants of the result are not in the Dataset", unused, logging.INFO)
    return places


def _placed(values: xr.Dataset, dimension: str, places: Indexes) -> xr.Dataset:
    """Take the `places` along a dimension. The place −1 gives NaN, or an empty text."""
    values = values.isel({dimension: places})
    if np.all(places >= 0):
        return values
    is_present = xr.Variable(dimension, places >= 0)
    for name, variable in values.items():
        if dimension in variable.dims:
            values[name] = variable.where(is_present, "" if variable.dtype.kind in "OU" else np.nan)
    return values


def _free_name(ds: xr.Dataset, dimension: Hashable, labels: xr.Variable, prefix: str) -> Hashable:
    """Return a dimension's own name or, if the Dataset or sgkit uses that for something else, a prefixed one."""
    prefixed = f"{prefix or 'model_'}{dimension}"
    for name in [prefixed] if dimension in _OF_SGKIT else [dimension, prefixed]:
        if name not in ds.dims and name not in ds.variables:
            return name
        if name in ds.dims and np.array_equal(ds[name].values, labels.values):
            return name
    raise InputError(f"The Dataset has other {dimension!r} than the result, and other {name!r}. Give another prefix.")
