"""Open the batches of a merge, and keep of each only its labels and its lazy calls."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from scalegk.dataset.genotypes import check_workers_see, genotype_paths, location_of, open_genotypes
from scalegk.dataset.indexes import in_layout
from scalegk.dataset.selection import Ids, select_samples, select_variants
from scalegk.errors import InputError, naming, quoted, repeated
from scalegk.formats import families, layout
from scalegk.formats.attributes import CODING, CODING_GUESSED, ROWS_GUESSED
from scalegk.formats.genotypes import dosage, vcz
from scalegk.formats.genotypes.call_chunks import CONFLICT, TYPES
from scalegk.formats.genotypes.registry import is_table
from scalegk.formats.tables.parent_codes import spell_unknown
from scalegk.genotypes.variants import Variants
from scalegk.runtime.places import redact
from scalegk.runtime.progress import stage
from scalegk.typedefs import Array, Flags, PathLike, Texts

log = logging.getLogger(__name__)

Genotypes: TypeAlias = PathLike | xr.Dataset
Batches: TypeAlias = Genotypes | Iterable[Genotypes] | Mapping[str, Genotypes]

BATCH = "sample_batch"
FAMILY, MEMBER, SIRE, DAM = families.VARIABLES
SEX = "sample_sex"
LABELS = ("sample_id", "contig_id", "variant_id", "variant_contig", "variant_position", "variant_allele")


@dataclass(frozen=True, eq=False, kw_only=True)
class MergeOptions:
    """The parameters of `scalegk.merge` that say how the batches are read, what is taken, and what is trusted."""

    coding: str | None = None
    ploidy: int | None = None
    missing: Iterable[object] | str | float | None = None
    rows: str | None = None
    dosages: bool = False
    keep: Ids | None = None
    remove: Ids | None = None
    extract: Ids | None = None
    exclude: Ids | None = None
    trust_alleles: bool = False
    trust_ids: bool = False


@dataclass(frozen=True, eq=False)
class Chip:
    """A list of markers. Batches that have the same list share one of these.

    Attributes
    ----------
    names, loci, alleles
        As in `Variants`.
    contigs, positions
        The parts of the loci.
    """

    names: Texts
    loci: Texts
    alleles: Texts
    contigs: Texts
    positions: Array

    @classmethod
    def of(cls, ds: xr.Dataset) -> "Chip":
        """Return the markers of a Dataset."""
        unknown = np.full(ds.sizes["variants"], layout.UNKNOWN_POSITION)
        positions = ds["variant_position"].values if "variant_position" in ds else unknown
        positions = np.nan_to_num(positions, nan=layout.UNKNOWN_POSITION).astype(np.int64)
        return cls(*layout.variant_labels(ds), layout.contigs_or_unknown(ds), positions)

    @property
    def variants(self) -> Variants:
        """What identifies each marker."""
        return Variants(self.names, self.loci, self.alleles)

    @property
    def is_mapped(self) -> Flags:
        """Whether each marker has a position. To PLINK, 0 is none."""
        return (self.positions > 0) & (self.contigs != layout.UNKNOWN_CONTIG)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, chosen: Array) -> "Chip":
        return Chip(*(values[chosen] for values in vars(self).values()))

    def equals(self, other: "Chip") -> bool:
        """Say whether two lists are the same in every respect."""
        return all(np.array_equal(getattr(self, field.name), getattr(other, field.name)) for field in fields(self))


@dataclass(frozen=True, eq=False)
class Batch:
    """One file or Dataset of a merge.

    Attributes
    ----------
    name
        What messages and tables call it.
    ids, chip
        Its samples and markers.
    sample_columns, variant_columns
        What else it says of them.
    calls
        Its arrays of calls by their names, as Dask arrays with the same chunks. Each chunk has all of a call's alleles.
    coding
        How it was coded, if it is or was a table of dosages.
    others
        The names of its variables that a merge does not keep.
    """

    name: str
    ids: Texts
    chip: Chip
    sample_columns: dict[str, Array]
    variant_columns: dict[str, Array]
    calls: dict[str, Any]
    ploidy: int
    coding: str | None
    others: list[str]

    @classmethod
    def of(cls, name: str, ds: xr.Dataset, chips: list[Chip], is_store: bool = False) -> "Batch":
        """Take what a merge needs of a Dataset. Its markers are added to the `chips`, unless they are among them.

        A statistic of the variants holds for one batch only, so only the store that is added to keeps such columns.
        """
        ids = layout.sample_ids(ds)
        vcz.refuse_misread(ds)
        calls, ploidy = _call_arrays(ds)
        chip = Chip.of(ds)
        if np.any(chip.variants.labels == ""):
            raise InputError("Some variants have neither a name nor a position, and so cannot be matched.")
        chip = next((known for known in chips if known.equals(chip)), chip)
        if chip not in chips:
            chips.append(chip)
        further = {str(key): values for key, values in ds.variables.items() if key not in (*LABELS, *TYPES, *ds.dims)}
        of_samples = {key: values.values for key, values in further.items() if values.dims == ("samples",)}
        of_variants = {
            key: values.values
            for key, values in further.items()
            if values.dims == ("variants",) and (is_store or key == "variant_cm")
        }
        others = [key for key in further if key not in of_samples and key not in of_variants]
        if "call_DS" in others and "call_dosage" in calls and not is_store:  # It has been taken as the dosages.
            others.remove("call_DS")
        of_samples = {BATCH: np.full(len(ids), name, object)} | _with_families(of_samples, ds)
        return cls(name, ids, chip, of_samples, of_variants, calls, ploidy, ds.attrs.get(CODING), others)


def _call_arrays(ds: xr.Dataset) -> tuple[dict[str, Any], int]:
    """Return `Batch.calls`, and their ploidy."""
    calls, ploidy = layout.call_array(ds)
    check_workers_see(ds, calls)
    arrays = {"call_dosage" if calls.ndim == 2 else "call_genotype": calls}
    for name in ("call_genotype", "call_genotype_phased", layout.HAPLOID, CONFLICT):
        if name in ds and name not in arrays and (ds[name].ndim == 2 or ds.sizes["ploidy"] <= ploidy):
            data = ds[name].variable.transpose(*layout.CALL_DIMENSIONS[: ds[name].ndim]).data
            arrays[name] = layout.lazy_calls(data)
    return {name: array.rechunk((*calls.chunks[:2], -1)[: array.ndim]) for name, array in arrays.items()}, ploidy


def _with_families(columns: dict[str, Array], ds: xr.Dataset) -> dict[str, Array]:
    """Return the columns with parents called by their ``sample_id``, and with what a .fam does not know as unknown."""
    columns = {name: values for name, values in columns.items() if name != MEMBER}
    of_family = {
        FAMILY: families.identities(ds).families,
        **dict(zip((SIRE, DAM), families.parent_ids(ds), strict=True)),
    }
    for name, values in of_family.items():
        if name in columns:
            columns[name] = np.where(spell_unknown(values), "", values)
    if SEX in columns:
        sexes = families.sex_codes(columns[SEX])
        columns[SEX] = np.where(sexes == families.UNKNOWN_SEX, np.nan, sexes)
    return columns


def named_inputs(given: Batches) -> dict[str, Genotypes]:
    """Return each batch by its name, which is that of its file where that tells it from the others."""
    if isinstance(given, Mapping) and not isinstance(given, xr.Dataset):
        return {str(name): entry for name, entry in given.items()}
    entries: list[Genotypes] = []
    for entry in [given] if isinstance(given, str | os.PathLike | xr.Dataset) else given:
        entries += [entry] if isinstance(entry, xr.Dataset) else genotype_paths(entry)
    locations = [location_of(each) if isinstance(each, xr.Dataset) else redact(os.fspath(each)) for each in entries]
    files = [location for location, entry in zip(locations, entries, strict=True) if not isinstance(entry, xr.Dataset)]
    if twice := repeated(files):
        raise InputError(f"The genotypes {quoted(twice)} are given more than once. Give each batch once.")
    times = Counter(locations) + Counter(
        Path(location).name for location in locations if Path(location).name != location
    )
    inputs = {}
    for number, (location, entry) in enumerate(zip(locations, entries, strict=True), 1):
        names = [name for name in (Path(location).name, location) if name and times[name] == 1]
        inputs[names[0] if names else f"batch {number}"] = entry
    return inputs


def open_batches(inputs: Mapping[str, Genotypes], options: MergeOptions, store: Batch | None) -> list[Batch]:
    """Open the batches. A table that leaves its rows or its coding in doubt waits, and is read as the others show."""
    if store:
        inputs = _with_new_names(inputs, set(store.sample_columns[BATCH]))
    are_tables = [not isinstance(entry, xr.Dataset) and is_table(Path(redact(str(entry)))) for entry in inputs.values()]
    chips = [store.chip] if store else []
    batches = {}
    doubtful = {}
    with stage("Opening batches", len(inputs)) as advance:
        for (name, entry), table in zip(inputs.items(), are_tables, strict=True):
            ds = (
                in_layout(entry)
                if isinstance(entry, xr.Dataset)
                else _open(entry, options, table or not any(are_tables))
            )
            if ds.attrs.get(ROWS_GUESSED) or ds.attrs.get(CODING_GUESSED):
                doubtful[name] = ds
            else:
                with naming(name):
                    batches[name] = Batch.of(name, ds, chips)
            advance()
    codings = [each.coding for each in (*batches.values(), *filter(None, [store]))]
    codings += [ds.attrs.get(CODING) for ds in doubtful.values() if not ds.attrs.get(CODING_GUESSED)]
    for name, ds in doubtful.items():
        with naming(name):
            ds = dosage.oriented(ds, markers={label for chip in chips for label in chip.names})
            batches[name] = Batch.of(name, _with_coding_of_others(ds, codings), chips)
    for batch in batches.values():
        if batch.others:
            log.warning("%s: the merged store does not keep its variables %s.", batch.name, quoted(batch.others, 12))
    _require_one_ploidy([*filter(None, [store]), *batches.values()])
    return [batches[name] for name in inputs]


def _with_new_names(inputs: Mapping[str, Genotypes], used: set[str]) -> dict[str, Genotypes]:
    """Number each batch whose name the store has `used`. Every month's file may have the same one."""
    renamed: dict[str, Genotypes] = {}
    for name, entry in inputs.items():
        numbered = (f"{name} ({number})" for number in count(2))
        free = (each for each in numbered if each not in used and each not in inputs)
        renamed[next(free) if name in used else name] = entry
    return renamed


def _open(path: PathLike, options: MergeOptions, takes_table_options: bool) -> xr.Dataset:
    """Open a file. Among mixed formats, only the tables get their options, and DS is taken where there is any."""
    of_tables: dict[str, Any] = {"coding": options.coding, "missing": options.missing, "rows": options.rows}
    dosages = None if options.dosages else False
    return open_genotypes(path, ploidy=options.ploidy, dosages=dosages, **(of_tables if takes_table_options else {}))


def _with_coding_of_others(ds: xr.Dataset, codings: Sequence[str | None]) -> xr.Dataset:
    """Settle a coding that was guessed. A small batch may show only 0 and 1 under any coding."""
    if not ds.attrs.get(CODING_GUESSED) or not codings:
        return ds
    stated = set(codings) - {None}
    coding = stated.pop() if len(stated) == 1 else None
    try:
        settled = dosage.recoded(ds, coding)
    except InputError:
        raise InputError(
            "Its values do not show how it is coded, and nor do the other batches. Give --coding."
        ) from None
    return settled.assign_attrs({CODING: ds.attrs[CODING] if settled is ds else coding})


def _require_one_ploidy(batches: Sequence[Batch]) -> None:
    for batch in batches:
        if batch.ploidy != batches[0].ploidy:
            raise InputError(
                f"{batches[0].name} has ploidy {batches[0].ploidy}, and {batch.name} has {batch.ploidy}. A store has "
                "one ploidy. For dosages, give --ploidy."
            )


def unwanted(batches: Sequence[Batch], options: MergeOptions) -> tuple[dict[str, str], dict[str, str]]:
    """Return the samples, and then the labels of variants, that the user's lists leave out, each with the reason."""
    samples: dict[str, str] = {}
    variants: dict[str, str] = {}
    for option in ("keep", "remove", "extract", "exclude"):
        given = getattr(options, option)
        if given is None:
            continue
        if option in ("keep", "remove"):
            left_out, select, dimension, variable = samples, select_samples, "samples", "sample_id"
            lists = [batch.ids for batch in batches]
        else:
            left_out, select, dimension, variable = variants, select_variants, "variants", "variant_id"
            lists = [chip.variants.labels for chip in dict.fromkeys(batch.chip for batch in batches)]
        labels = [label for label in dict.fromkeys(np.concatenate(lists)) if label not in left_out]
        chosen = select(xr.Dataset({variable: (dimension, np.array(labels, object))}), given, option)
        left_out |= dict.fromkeys(set(labels).difference(chosen[variable].values), f"left out by {option}")
    return samples, variants
