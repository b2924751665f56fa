"""The variants of each set, from a list, from regions or from sgkit's windows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.dataset.account import report_dropped
from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.tables.frames import TableLike, TableSource, table_source
from scalegk.formats.tables.sets import Region, holds_regions, read_regions, read_sets
from scalegk.genotypes.variants import Variants, bare_contig
from scalegk.typedefs import Indexes

SetsLike: TypeAlias = TableLike | Mapping[str, Iterable[str]] | None
"""A table of sets or regions, each set's variants by its name, or None for sgkit's windows."""

_FURTHEST = 2**62  # position, so that a larger one in a file of regions cannot overflow


@dataclass(frozen=True, eq=False)
class Sets:
    """Sets of variants, found in the genotypes.

    Attributes
    ----------
    places
        For each set by its name, the sorted places of its variants.
    unknown
        For each set, how many of its variants are not in the genotypes.
    """

    places: dict[str, Indexes]
    unknown: list[int]

    @classmethod
    def of(cls, ds: xr.Dataset, variants: Variants, given: SetsLike) -> "Sets":
        """Find the `given` sets among the `variants` of `ds`."""
        if isinstance(given, pd.DataFrame) and given.index.name is None and given.index.dtype.kind in "iu":
            given = given.reset_index(drop=True)  # These are the row numbers that a choice of rows has left.
        if given is None:
            places = _in_windows(ds, variants)
        elif isinstance(given, Mapping):
            return cls._listed(variants, given)
        elif holds_regions(table := table_source(given)):
            regions = read_regions(table)
            places = _in_regions(ds, regions)
            _require_contigs(ds, {contig for contig, _, _ in chain.from_iterable(regions.values())})
        else:
            return cls._listed(variants, table)
        return cls(places, [0] * len(places))

    @classmethod
    def _listed(cls, variants: Variants, given: TableSource | Mapping[str, Iterable[str]]) -> "Sets":
        """Find variants that are listed by id or by ``contig:position``."""
        find = _variant_finder(variants)
        if not isinstance(given, Mapping):
            given = read_sets(given, lambda label: bool(find(label)))
        labels_of_set = {str(name): _distinct_labels(labels) for name, labels in given.items()}
        unknown = dict.fromkeys(label for label in chain.from_iterable(labels_of_set.values()) if not find(label))
        places = {}
        for name, labels in labels_of_set.items():
            places[name] = np.unique([place for label in labels for place in find(label)]).astype(np.intp)
        if not any(map(len, places.values())):
            raise InputError(
                f"None of the sets' {len(unknown):,} variants is in the genotypes (sets: {quoted(unknown, 1)}; "
                f"genotypes: {quoted(variants.labels[:1])})."
            )
        report_dropped("variants of the sets are not in the genotypes", unknown)
        return cls(places, [sum(label in unknown for label in labels) for labels in labels_of_set.values()])


def _variant_finder(variants: Variants) -> Callable[[str], list[int]]:
    """Return a function that gives the places of an id or a locus. One that variants share stands for all of them."""
    places_of: dict[str, list[int]] = {}
    for place, (name, locus) in enumerate(zip(variants.names, variants.loci, strict=True)):
        for label in {name, bare_contig(locus)} - {""}:
            places_of.setdefault(label, []).append(place)

    def find(label: str) -> list[int]:
        if label not in places_of and ":" in label:
            label = bare_contig(label)
        return places_of.get(label, [])

    return find


def _distinct_labels(labels: Iterable[str]) -> list[str]:
    if isinstance(labels, str):
        labels = [labels]
    return list(dict.fromkeys(layout.listed_texts(labels)))


def _in_regions(ds: xr.Dataset, regions_of_set: Mapping[str, list[Region]]) -> dict[str, Indexes]:
    """Return the places of the variants in each set's regions."""
    if "variant_contig" not in ds or "variant_position" not in ds or not np.any(ds["variant_position"] > 0):
        raise InputError("The genotypes have no positions, so regions cannot be used. List each set's variants.")
    contigs, contig_of_variant = np.unique(layout.contig_labels(ds), return_inverse=True)
    bare_contigs = np.array([bare_contig(contig) for contig in contigs], object)
    positions = ds["variant_position"].values
    on_contig = {}  # the places and the positions of its variants, in the order of the positions
    for contig in set(bare_contigs):
        places = np.flatnonzero((bare_contigs == contig)[contig_of_variant])
        places = places[np.argsort(positions[places])]
        on_contig[contig] = places, positions[places]

    def within(contig: str, first: int, last: int) -> Indexes:
        if bare_contig(contig) not in on_contig:
            return np.empty(0, np.intp)
        places, sorted_positions = on_contig[bare_contig(contig)]
        start, stop = np.searchsorted(sorted_positions, [min(first, _FURTHEST), min(last + 1, _FURTHEST)])
        return places[start:stop]

    return {
        name: np.unique(np.concatenate([within(*region) for region in regions]))
        for name, regions in regions_of_set.items()
    }


def _require_contigs(ds: xr.Dataset, wanted: set[str]) -> None:
    """Report the `wanted` contigs that the genotypes lack, and stop if they lack all."""
    present = dict.fromkeys(layout.contig_labels(ds))
    bare_present = set(map(bare_contig, present))
    absent = sorted(name for name in wanted if bare_contig(name) not in bare_present)
    if len(absent) == len(wanted):
        raise InputError(
            f"No region is on a contig of the genotypes (regions: {quoted(absent)}; genotypes: {quoted(present)})."
        )
    report_dropped("contigs of the regions are not in the genotypes", absent)


def _in_windows(ds: xr.Dataset, variants: Variants) -> dict[str, Indexes]:
    """Return the places of the variants in each of sgkit's windows, named by its interval or by its ends."""
    if "window_start" not in ds or "window_stop" not in ds:
        raise InputError("Give the sets: a table of set and variant, a BED file of regions, or sgkit's windows.")
    bounds = list(zip(ds["window_start"].values.tolist(), ds["window_stop"].values.tolist(), strict=True))
    if not all(0 <= start <= stop <= len(variants) for start, stop in bounds):
        raise InputError("The windows reach beyond the variants. Make them again after choosing variants.")
    intervals = _intervals_behind_windows(ds, bounds)
    if intervals is not None:
        return _in_regions(ds, intervals)

    labels = np.where(variants.loci != "", variants.loci, variants.names)
    places = {}
    for k, (start, stop) in enumerate(bounds):
        name = str(k)
        if start < stop:
            _, _, last_position = labels[stop - 1].rpartition(":")
            name += f" {labels[start]}-{last_position}"
        places[name] = np.arange(start, stop)
    return places


def _intervals_behind_windows(ds: xr.Dataset, bounds: list[tuple[int, int]]) -> dict[str, list[Region]] | None:
    """Return the intervals of `ds` by name, if the windows with these `bounds` were made from them.

    sgkit makes no window for an interval without variants, so the names cannot simply be taken in order.
    """
    if not {"interval_id", "interval_contig_name", "interval_start", "interval_stop"} <= set(ds.variables):
        return None
    contigs = layout.texts(ds["interval_contig_name"])
    firsts = ds["interval_start"].values.tolist()
    lasts = (ds["interval_stop"].values - 1).tolist()
    regions = list(zip(contigs, firsts, lasts, strict=True))
    in_each = _in_regions(ds, {str(k): [region] for k, region in enumerate(regions)})
    bounds_of_intervals = [(places[0], places[-1] + 1) for places in in_each.values() if len(places)]
    if sorted(bounds_of_intervals) != sorted(bounds):
        return None
    intervals: dict[str, list[Region]] = {}
    for name, region in zip(layout.texts(ds["interval_id"]), regions, strict=True):
        intervals.setdefault(name, []).append(region)
    return intervals
