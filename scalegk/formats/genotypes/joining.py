"""Genotypes in several files, such as one for each chromosome, as one Dataset."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.errors import InputError, quoted
from scalegk.formats import families, layout
from scalegk.formats.attributes import CODING, PLOIDY, ROWS_GUESSED
from scalegk.runtime.graph import dask_array
from scalegk.typedefs import Array, Indexes, Texts


def joined(parts: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Put the variants of several files end to end. All have the same samples, in any order.

    `parts` has the Dataset of each file by its name. What is known of the samples is taken from the first, and
    a sex from the first that knows it.
    """
    first = next(iter(parts.values()))
    ids = layout.sample_ids(first)
    labels = [layout.variant_labels(part) for part in parts.values()]
    ploidy = max(layout.call_array(part)[1] for part in parts.values())
    orders = _sample_orders(parts, ids, labels, ploidy)
    calls, haploid = _joined_calls(list(parts.values()), orders, ploidy)

    ds = layout.genotype_dataset(
        calls,
        ids.tolist(),
        np.concatenate([names for names, _, _ in labels]).tolist(),
        np.concatenate([layout.contigs_or_unknown(part) for part in parts.values()]),
        _joined_column(parts.values(), "variant_position", layout.UNKNOWN_POSITION),
        layout.padded_alleles([row for _, _, alleles in labels for row in alleles.tolist()]),
    )
    if haploid is not None:
        ds[layout.HAPLOID] = layout.CALL_DIMENSIONS[:2], haploid
    ds = ds.assign({name: values for name, values in first.items() if values.dims == ("samples",)})
    for part, order in zip(parts.values(), orders, strict=True):
        if "sample_sex" in part:  # PLINK asks for the sexes only with X, so that file alone may have them.
            sexes = ds["sample_sex"].values if "sample_sex" in ds else part["sample_sex"].values[order]
            is_known = families.sex_codes(sexes) != families.UNKNOWN_SEX
            ds["sample_sex"] = "samples", np.where(is_known, sexes, part["sample_sex"].values[order])
    if "variant_cm" in first:
        ds = ds.assign(variant_cm=("variants", _joined_column(parts.values(), "variant_cm", np.nan)))
    return ds.assign_attrs(first.attrs | {PLOIDY: ploidy, ROWS_GUESSED: ""})


def _sample_orders(
    parts: Mapping[str, xr.Dataset], ids: Texts, labels: list[tuple[Texts, Texts, Texts]], ploidy: int
) -> list[slice | Indexes]:
    """Check that the files go together, and return where each has the samples `ids`."""
    first_name, first = next(iter(parts.items()))
    file_of_variant: dict[tuple[str, ...], str] = {}
    orders: list[slice | Indexes] = []
    for (name, part), (names, loci, alleles) in zip(parts.items(), labels, strict=True):
        part_ids = layout.sample_ids(part)
        if unshared := set(ids).symmetric_difference(part_ids):
            raise InputError(
                f"{first_name} and {name} must have the same samples, and only one has {quoted(sorted(unshared))}. "
                "If they are batches, make one cohort of them with scalegk merge."
            )
        _, part_ploidy = layout.call_array(part)
        if part_ploidy != ploidy or part.attrs.get(CODING) != first.attrs.get(CODING):
            raise InputError(f"{first_name} and {name} differ in ploidy or coding. Give --coding, or convert them.")
        for variant in zip(names, loci, alleles[:, 1], strict=True):
            earlier_file = file_of_variant.setdefault(variant, name)
            if earlier_file != name:
                label = variant[0] or variant[1]
                raise InputError(f"The variant {label!r} is in both {earlier_file} and {name}. Give each once.")
        orders.append(slice(None) if np.array_equal(part_ids, ids) else pd.Index(part_ids).get_indexer(ids))
    return orders


def _joined_calls(parts: list[xr.Dataset], orders: list[slice | Indexes], ploidy: int) -> tuple[Any, Any]:
    """Return the lazy calls, which are dosages if any file has those, and then flags for the haploid ones or None."""
    as_dosages = any("call_dosage" in part for part in parts)
    arrays = []
    haploids = []
    for part, order in zip(parts, orders, strict=True):
        calls, _ = layout.call_array(part)
        if calls.ndim == 3 and as_dosages:
            calls = layout.dosages_of(calls, ploidy)
        elif calls.shape[2:] == (1,):  # A file of haploid calls gets fill for its second allele.
            calls = np.concatenate([calls, np.full_like(calls, -2)], axis=2).rechunk({2: -1})
        arrays.append(calls[:, order])
        haploid = layout.haploid_calls(part) if as_dosages else None
        haploids.append(None if haploid is None else haploid[:, order])
    if all(haploid is None for haploid in haploids):
        return dask_array().concatenate(arrays), None
    flags = [
        np.zeros_like(calls, bool) if haploid is None else haploid
        for calls, haploid in zip(arrays, haploids, strict=True)
    ]
    return dask_array().concatenate(arrays), dask_array().concatenate(flags)


def _joined_column(parts: Iterable[xr.Dataset], name: str, unknown: float) -> Array:
    """Join a variable along the variants, with `unknown` for the files that lack it."""
    columns = [part[name].values if name in part else np.full(part.sizes["variants"], unknown) for part in parts]
    return np.concatenate(columns)
