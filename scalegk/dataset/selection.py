"""Keep or leave out samples and variants by their ids."""

from collections.abc import Iterable
from itertools import chain
from typing import TypeAlias, cast

import numpy as np
import xarray as xr

from scalegk.dataset.account import UNGENOTYPED, note_left_out, report_dropped
from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.attributes import INDIVIDUAL_ID, RECORD_ID
from scalegk.formats.genotypes import dosage
from scalegk.formats.tables.frames import TableLike, is_table_like, table_source
from scalegk.formats.tables.lists import read_list, read_samples
from scalegk.formats.tables.text import near_misses, require_same_letters
from scalegk.genotypes.variants import Variants
from scalegk.typedefs import Flags, Texts

Ids: TypeAlias = TableLike | Iterable[str]
"""Some ids, or a file or a DataFrame of them."""


def select_samples(ds: xr.Dataset, given: Ids, option: str) -> xr.Dataset:
    """Return `ds` with only the given samples if the `option` is "keep", and without them if it is "remove"."""
    removes = option == "remove"
    # Ungenotyped relatives and checks can be removed, but stay where a list of the genotyped is kept.
    others: list[str] = []
    if removes:
        for name in (RECORD_ID, INDIVIDUAL_ID):
            if name in ds:
                others.extend(layout.texts(ds[name]))
    if is_table_like(given):
        listed = read_samples(table_source(given), {*layout.sample_ids(ds), *others})
    else:
        listed = layout.listed_texts(cast(Iterable[str], given))
    ds = dosage.oriented(ds, samples=listed)
    ids = np.array(list(dict.fromkeys(chain(layout.sample_ids(ds), others))), object)
    is_listed = _flag_listed(ids, listed, option)
    reason = f"left out by {option}"
    ds = _without_samples(ds, ids, is_listed if removes else ~is_listed, reason)
    if removes:  # Phenotypes that are added later must not make checks of them.
        ds = note_left_out(ds, UNGENOTYPED, reason, sorted(set(listed) - set(ids)))
    return ds


def select_variants(ds: xr.Dataset, given: Ids, option: str) -> xr.Dataset:
    """Return `ds` with only the given variants if the `option` is "extract", and without them if it is "exclude"."""
    if is_table_like(given):
        listed = read_list(table_source(given), set(_variant_labels(ds)))
    else:
        listed = layout.listed_texts(cast(Iterable[str], given))
    ds = dosage.oriented(ds, markers=listed)
    labels = _variant_labels(ds)
    is_listed = _flag_listed(labels, listed, option)
    stays = is_listed if option == "extract" else ~is_listed
    if not stays.any():
        raise InputError(f"{option} leaves no variant.")
    return note_left_out(ds.isel(variants=np.flatnonzero(stays)), "markers", f"left out by {option}", labels[~stays])


def _variant_labels(ds: xr.Dataset) -> Texts:
    return Variants(*layout.variant_labels(ds)).labels


def _flag_listed(labels: Texts, listed: list[str], option: str) -> Flags:
    """Flag the labels that are `listed`, and report the listed ids that are not among them."""
    wanted = dict.fromkeys(listed)
    flags = np.array([label in wanted for label in labels], bool)
    present = set(labels)
    unknown = [name for name in wanted if name not in present]
    require_same_letters(wanted, present, f"the list for {option}")
    if not wanted and option in ("keep", "extract"):
        raise InputError(f"The list for {option} has no ids, and so would leave nothing.")
    if unknown and not flags.any():
        raise InputError(
            f"None of the {len(wanted):,} ids for {option} is in the genotypes (list: {quoted(unknown, 1)}; genotypes: "
            f"{quoted(labels[:1])})."
        )
    report_dropped(f"ids for {option} are not in the genotypes", unknown)
    near = near_misses(unknown, labels[~flags])
    report_dropped("of them differ from an id there only in case or leading zeros", near)
    return flags


def _without_samples(ds: xr.Dataset, ids: Texts, leaves: Flags, reason: str) -> xr.Dataset:
    """Leave out the flagged `ids`, among which the genotyped samples come first, and all their records."""
    genotyped = slice(ds.sizes["samples"])
    if leaves[genotyped].all():
        raise InputError(f"All samples are {reason}.")
    ds = note_left_out(ds, "samples", reason, ids[genotyped][leaves[genotyped]])
    leaving = set(ids[leaves])
    for dimension, id_variable in (("samples", "sample_id"), ("records", RECORD_ID), ("individuals", INDIVIDUAL_ID)):
        if id_variable in ds:
            ds = _without_rows(ds, dimension, layout.texts(ds[id_variable]), leaving, reason)
    return ds


def _without_rows(ds: xr.Dataset, dimension: str, ids: Texts, leaving: set[str], reason: str) -> xr.Dataset:
    """Leave out some ids along one dimension, and note the values that go with them."""
    leaves = np.array([name in leaving for name in ids], bool)
    numeric = [str(name) for name, column in ds.items() if column.dims == (dimension,) and column.dtype.kind in "fiub"]
    for name in numeric:
        ds = note_left_out(ds, name, f"their sample is {reason}", ids[leaves & ds[name].notnull().values])
    if dimension == "individuals":  # They stay in the pedigree as links, and only lose their values.
        return ds.assign({name: ds[name].where(~leaves) for name in numeric})
    return ds.isel({dimension: np.flatnonzero(~leaves)})
