"""Join a phenotype table to genotypes.

A check is an ungenotyped id with several rows, such as a standard variety that is sown in every block.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.dataset.account import note_left_out, removed_ids, report_dropped
from scalegk.dataset.screening import ORIGINS, Origin
from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.attributes import (
    AS_TYPED,
    ID_COLUMNS,
    INDIVIDUAL_ID,
    LEFT_OUT,
    RECORD_ID,
    ROWS_GUESSED,
    UNMATCHED,
    UNREAD,
)
from scalegk.formats.genotypes import dosage
from scalegk.formats.tables.frames import TableSource
from scalegk.formats.tables.phenotypes import PLINK_ENDINGS, Column, Phenotypes, read_crosses, read_phenotypes
from scalegk.formats.tables.text import MissingCodes, near_misses, require_same_letters
from scalegk.runtime.lookup import places_among
from scalegk.typedefs import Array, Flags, Indexes, Texts

log = logging.getLogger(__name__)

_RESERVED = {"sample_id", RECORD_ID, "samples", "records", "variants", "alleles", "contigs", "contig_id", "ploidy"}
_RESERVED |= {"individuals", INDIVIDUAL_ID, "individual_sire", "individual_dam"}


@dataclass(frozen=True, eq=False)
class _Population:
    """The individuals that a row of phenotypes can belong to.

    Attributes
    ----------
    ids
        The genotyped samples, and after them the other members of the pedigree.
    samples
        The number of genotyped samples.
    members
        The place among the `ids` of each member of the pedigree, in its order.
    """

    ids: Texts
    samples: int
    members: Indexes

    @classmethod
    def of(cls, ds: xr.Dataset) -> "_Population":
        sample_ids = layout.sample_ids(ds)
        pedigree_ids = layout.texts(ds[INDIVIDUAL_ID]) if INDIVIDUAL_ID in ds else np.empty(0, object)
        members = places_among(sample_ids, pedigree_ids)
        is_ungenotyped = members < 0
        members[is_ungenotyped] = len(sample_ids) + np.arange(is_ungenotyped.sum())
        return cls(np.concatenate([sample_ids, pedigree_ids[is_ungenotyped]]), len(sample_ids), members)

    def places(self, ids: Texts) -> Indexes:
        """Return the place of each id in the population, or −1."""
        return places_among(self.ids, ids)

    def variable(self, values: Array, owners: Indexes) -> tuple[str, Array]:
        """Lay values along the samples or, if relatives have some, along the pedigree.

        `owners` has the place of each value's individual, or −1.
        """
        column = _spread(values[owners >= 0], owners[owners >= 0], len(self.ids))
        if owners.max() < self.samples:
            return "samples", column[: self.samples]
        return "individuals", column[self.members]


def phenotypes_alone(
    path: TableSource, id_column: str | None, missing: MissingCodes, names: list[str] | None = None
) -> xr.Dataset:
    """Return a Dataset of a table, whose samples are its ids."""
    table = read_phenotypes(path, id_column, missing, set(), names=names)
    ds = xr.Dataset({"sample_id": ("samples", pd.unique(table.ids))})
    return _joined(ds, table, path, missing, keep_all=False)


def join_phenotypes(
    ds: xr.Dataset,
    path: TableSource,
    id_column: str | None,
    missing: MissingCodes,
    parents: Sequence[str] = (),
    keep_all: bool = False,
    names: list[str] | None = None,
) -> xr.Dataset:
    """Return `ds` with the columns of a table as variables, as `scalegk.add_phenotypes` describes."""
    if ds.attrs.get(ROWS_GUESSED):
        on_either_axis = {*layout.sample_ids(ds), *layout.texts(ds["variant_id"])}
        ds = dosage.oriented(ds, _sample_names(path, id_column, missing, parents, on_either_axis))
    if parents:
        table = read_crosses(path, id_column, missing, parents, names)
        keep_all |= table.id_column.casefold() not in map(str.casefold, parents)
    else:
        ids = set(_Population.of(ds).ids)
        table = read_phenotypes(path, id_column, missing, ids, names=names)
        keep_all |= ids.isdisjoint(table.ids) and table.families is None and _names_parents(table, ids)
    return _joined(ds, table, path, missing, keep_all)


def _sample_names(
    path: TableSource, id_column: str | None, missing: MissingCodes, parents: Sequence[str], known: set[str]
) -> Texts:
    """Return the cells of a table that should name samples: its ids, and any `parents`."""
    if parents:
        table = read_crosses(path, id_column, missing, parents, names=())
    else:
        table = read_phenotypes(path, id_column, missing, known, names=())
    wanted = {name.casefold() for name in parents}
    of_parents = [column.labels for name, column in table.columns.items() if name.casefold() in wanted]
    return np.concatenate(of_parents or [table.ids])


def _names_parents(table: Phenotypes, ids: set[str]) -> bool:
    """Return whether two columns hold nothing but genotyped ids, and several of them, as the parents of hybrids do."""
    distinct = (set(column.labels) - {""} for column in table.columns.values())
    return sum(len(labels) > 2 and labels <= ids for labels in distinct) >= 2


def _joined(ds: xr.Dataset, table: Phenotypes, path: TableSource, missing: MissingCodes, keep_all: bool) -> xr.Dataset:
    """Join the rows of genotyped ids and of checks or, with `keep_all`, every row."""
    population = _Population.of(ds)
    if keep_all:
        keys, owners = table.ids, population.places(table.ids)
        _require_one_table_of_records(ds, path)
        is_check = owners < 0
        is_used = np.ones(len(keys), bool)
        unmatched = []
    else:
        keys, owners = _match_rows(ds, population, table, path)
        is_check = _flag_checks(ds, population, keys, owners, path)
        is_used = (owners >= 0) | is_check
        unmatched = list(dict.fromkeys(keys[owners < 0]))
        _report_unmatched(path, keys, is_used, is_check, near_misses(unmatched, population.ids))

    row_ids = np.where(owners < 0, keys, population.ids[owners])
    record_places = None
    if keep_all or _has_repeats(owners):
        ds = _without_records(ds, population).assign({RECORD_ID: ("records", row_ids[is_used])})
        record_places = np.arange(is_used.sum())
    elif is_check.any():
        ds, record_places = _with_records(ds, row_ids[is_used], is_check[is_used])

    def as_variable(values: Array) -> tuple[str, Array]:
        if record_places is None:
            return population.variable(values, owners)
        return "records", _spread(values[is_used], record_places, ds.sizes["records"])

    variables: dict[str, Any] = {}
    origins = {}
    for name, column in _usable_columns(ds, table, path).items():
        attributes = dict(column.attributes)
        if column.as_typed is not None:
            attributes[AS_TYPED] = f"{name}_as_typed"
            variables[attributes[AS_TYPED]] = as_variable(column.as_typed)
        variables[name] = *as_variable(column.values), attributes
        if column.values.dtype.kind == "f":
            origins[name] = _origin(path, name, column, row_ids, missing)

    notes = [note for note in ds.encoding.get(LEFT_OUT, ()) if note[0] not in variables]
    if unmatched:
        notes += _notes_of_unused_values(table, is_used)
    joined = ds.assign(variables)
    joined.encoding = {
        **ds.encoding,
        UNMATCHED: [*ds.encoding.get(UNMATCHED, ()), *unmatched],
        UNREAD: [*ds.encoding.get(UNREAD, ()), *table.unread],
        LEFT_OUT: notes,
        ID_COLUMNS: [*ds.encoding.get(ID_COLUMNS, ()), table.id_column],
        ORIGINS: ds.encoding.get(ORIGINS, {}) | origins,
    }
    return joined


def _require_one_table_of_records(ds: xr.Dataset, path: TableSource) -> None:
    if RECORD_ID in ds:
        raise InputError(f"{path.name} and an earlier table both have records of their own. Put them in one table.")


def _flag_checks(ds: xr.Dataset, population: _Population, keys: Texts, owners: Indexes, path: TableSource) -> Flags:
    """Flag the rows of checks. None is kept if an earlier table repeats samples, since ``records`` is then taken."""
    if RECORD_ID in ds and _has_repeats(population.places(layout.texts(ds[RECORD_ID]))):
        if _has_repeats(owners):
            raise InputError(f"{path.name} and an earlier table both repeat ids. Put the records in one table.")
        return np.zeros(len(keys), bool)
    is_check = owners < 0
    unmatched = pd.Index(keys[is_check])
    is_check[owners < 0] = unmatched.duplicated(keep=False) & ~unmatched.isin(removed_ids(ds))
    return is_check


def _report_unmatched(path: TableSource, keys: Texts, is_used: Flags, is_check: Flags, near: list[str]) -> None:
    unused = dict.fromkeys(keys[~is_used])
    checks = dict.fromkeys(keys[is_check])
    report_dropped(f"ids in {path.name} have no genotypes, and their rows are not used", unused)
    report_dropped(
        f"ids in {path.name} have no genotypes but several rows, and may serve as checks", checks, logging.INFO
    )
    report_dropped(f"ids in {path.name} differ from a genotyped id only in case or leading zeros", near)


def _usable_columns(ds: xr.Dataset, table: Phenotypes, path: TableSource) -> dict[str, Column]:
    """Return the columns whose names the genotypes do not use. Warn of the others, and of any that replace one."""
    columns = {}
    for name, column in table.columns.items():
        if name in _RESERVED or (name in ds and "variants" in ds[name].dims) or name in layout.CALLS:
            log.warning("The column %r of %s is left out: the genotypes use that name. Rename it.", name, path.name)
            continue
        if name in ds:
            log.warning("The column %r of %s replaces an earlier one of that name.", name, path.name)
        columns[name] = column
    return columns


def _notes_of_unused_values(table: Phenotypes, is_used: Flags) -> list[tuple[str, str, tuple[str, ...]]]:
    """Return, as `note_left_out` would note them, the ids of each column's values in rows that are not used."""
    notes = []
    for name, column in table.columns.items():
        has_value = column.values != "" if column.values.dtype == object else ~np.isnan(column.values)
        notes.append((name, "no genotypes", tuple(table.ids[~is_used & has_value])))
    return notes


def _has_repeats(owners: Indexes) -> bool:
    """Say whether an individual has several rows. A row that belongs to none has −1."""
    matched = owners[owners >= 0]
    return bool(np.bincount(matched).max(initial=0) > 1)


def _spread(values: Array, places: Indexes, length: int) -> Array:
    """Put the values in their `places` in a column of that length, which is missing elsewhere."""
    numeric = values.dtype.kind in "fiub"
    column = np.full(length, np.nan) if numeric else np.full(length, "", object)
    column[places] = values if numeric else layout.texts(values)
    return column


def _along_records(ds: xr.Dataset) -> dict[str, xr.DataArray]:
    return {str(name): column for name, column in ds.items() if column.dims == ("records",) and name != RECORD_ID}


def _with_records(ds: xr.Dataset, row_ids: Texts, is_check: Flags) -> tuple[xr.Dataset, Indexes]:
    """Make room for a table in which only checks have several rows, and return each row's place along ``records``.

    A sample's row joins the record that an earlier such table gave it. Nothing shows which rows of a check would.
    """
    earlier = layout.texts(ds[RECORD_ID]) if RECORD_ID in ds else row_ids[:0]
    place_of = {name: place for place, name in enumerate(earlier)}
    places = np.array([place_of.get(name, -1) for name in row_ids])
    is_new = is_check | (places < 0)
    places[is_new] = len(earlier) + np.arange(is_new.sum())
    record_ids = np.append(earlier, row_ids[is_new])
    longer = {
        name: ("records", _spread(column.values, np.arange(len(earlier)), len(record_ids)), column.attrs)
        for name, column in _along_records(ds).items()
    }
    ds = ds.drop_vars([*longer, RECORD_ID], errors="ignore")
    return ds.assign({RECORD_ID: ("records", record_ids), **longer}), places


def _without_records(ds: xr.Dataset, population: _Population) -> xr.Dataset:
    """Free ``records`` of an earlier table in which only checks had several rows. Their rows go."""
    if RECORD_ID not in ds:
        return ds
    record_ids = layout.texts(ds[RECORD_ID])
    owners = population.places(record_ids)
    report_dropped("ungenotyped ids of an earlier table are not used", dict.fromkeys(record_ids[owners < 0]))
    columns = {}
    for name, column in _along_records(ds).items():
        has_value = layout.texts(column) != ""
        ds = note_left_out(ds, name, "no genotypes", record_ids[(owners < 0) & has_value])
        columns[name] = *population.variable(column.values, owners), column.attrs
    return ds.drop_vars([*columns, RECORD_ID]).assign(columns)


def _origin(path: TableSource, name: str, column: Column, ids: Texts, missing: MissingCodes) -> Origin:
    """Return a numeric column as its file had it, with what is known of its codes."""
    # Giving NA as the missing code says that the codes of PLINK and its kin are real values here.
    if "NA" in missing.given:
        return Origin(path.name, ids, column.values, column.rows, vouched_for=(-9, -99, -999, -9999))
    # To PLINK, 0 beside the 1 and 2 of controls and cases is missing.
    is_case_control = path.suffix.lower() in PLINK_ENDINGS and set(column.values[~np.isnan(column.values)]) == {0, 1, 2}
    codes = [0] if is_case_control and name != "SEX" else []
    return Origin(path.name, ids, column.values, column.rows, codes=codes)


def _match_rows(ds: xr.Dataset, population: _Population, table: Phenotypes, path: TableSource) -> tuple[Texts, Indexes]:
    """Return the key by which each row is matched, and the place of its individual in the population or −1."""
    keys, index = _keys_and_index(ds, population, table, path)
    owners = places_among(index.to_numpy(), keys)
    require_same_letters(keys, index[: population.samples], path.name)
    matched = owners[owners >= 0]
    if not len(matched):
        unmatched = list(dict.fromkeys(keys))
        near = near_misses(unmatched, index)
        hint = f" Some differ only in case or leading zeros: {quoted(near, 2)}." if near else ""
        raise InputError(
            f"None of the {len(unmatched):,} ids in {path.name} is in the genotypes (file: {keys[0]!r}; "
            f"genotypes: {index[0]!r}). Check the id column.{hint}"
        )
    log.info(
        "%s: %d rows, of which %d belong to %d of the %d %s.",
        path.name,
        len(owners),
        len(matched),
        np.count_nonzero(np.bincount(matched)),
        len(population.ids),
        "genotyped samples" if len(population.ids) == population.samples else "samples and relatives",
    )
    return keys, owners


def _keys_and_index(
    ds: xr.Dataset, population: _Population, table: Phenotypes, path: TableSource
) -> tuple[Texts, pd.Index]:
    """Return the names under which to compare the rows and the population.

    Family ids are used only where the individual ids need them.
    """
    index = pd.Index(population.ids)
    if table.families is None:
        return table.ids, index
    pairs = table.families + "_" + table.ids
    if np.sum(index.get_indexer(pairs) >= 0) > np.sum(index.get_indexer(table.ids) >= 0):
        return pairs, index
    is_ambiguous = len(set(pairs)) > len(set(table.ids))
    if not is_ambiguous:
        return table.ids, index
    if "sample_family_id" not in ds:
        raise InputError(
            f"{path.name} uses one IID in several families, and the genotypes have no family ids to tell "
            "them apart. Make the ids unique."
        )
    sample_ids, relatives = np.split(population.ids, [population.samples])
    sample_pairs = layout.texts(ds["sample_family_id"]) + "_" + sample_ids
    return pairs, pd.Index([*sample_pairs, *relatives])
