"""A pedigree beside the genotypes, and the families that it shows."""

import logging
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from scalegk.dataset.account import report_dropped
from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.attributes import INDIVIDUAL_ID, UNMATCHED
from scalegk.formats.families import parent_ids
from scalegk.formats.genotypes import dosage
from scalegk.formats.tables.frames import TableSource
from scalegk.formats.tables.parent_codes import require_real_parents, spell_unknown, without_codes
from scalegk.formats.tables.pedigree import read_pedigree
from scalegk.formats.tables.text import near_misses, require_same_letters
from scalegk.pedigree.table import PedigreeTable, inverse_order
from scalegk.typedefs import Flags, Texts

log = logging.getLogger(__name__)

_VARIABLES = (INDIVIDUAL_ID, "individual_sire", "individual_dam")
_CODES = ("individual_sire_group", "individual_dam_group")
_TABLE = "pedigree_table"  # in a Dataset's encoding: the `PedigreeTable`, which takes long to make, and its cells


def join_pedigree(ds: xr.Dataset, path: TableSource | None) -> xr.Dataset:
    """Return `ds` with the pedigree of a table, or else of its own samples' parents, along ``individuals``."""
    if INDIVIDUAL_ID in ds:
        raise InputError("The genotypes already have a pedigree. Put all individuals in one table.")
    ids = layout.sample_ids(ds)
    table = given_rows(ds) if path is None else read_pedigree(path, set(ids))
    ds = dosage.oriented(ds, samples=table.names[table.individuals].tolist())
    return _with_pedigree(ds, completed(table, layout.sample_ids(ds)).parents_first(), table.codes)


def pedigree_alone(path: TableSource) -> xr.Dataset:
    """Return a Dataset with the pedigree of a table, whose samples are the individuals that have a row there."""
    table = read_pedigree(path, set())
    # New texts lie in memory in their own order, which makes each of the many passes over them several times faster.
    ids = table.names.astype(str)[pd.unique(table.individuals)].astype(object)
    ds = xr.Dataset({"sample_id": ("samples", ids)})
    _check_parents(table, table.among(table.individuals), np.zeros(0, object))
    return _with_pedigree(ds, table.parents_first(), table.codes)


def _with_pedigree(ds: xr.Dataset, table: PedigreeTable, codes: Texts) -> xr.Dataset:
    unmatched = ds.encoding.get(UNMATCHED, ())
    if unmatched and (lost := sorted(set(unmatched).intersection(table.names))):
        raise InputError(
            f"The records of {quoted(lost)}, who are in the pedigree but have no genotypes, have been left out. "
            "Call add_pedigree before add_phenotypes."
        )
    log.info("Pedigree: %d individuals, of whom %d have no known parent.", len(table), np.sum(~table.has_parent))
    # As in `pedigree_alone`, the names are made anew in the order in which most passes will take them.
    names = np.empty(len(table), object)
    names[table.individuals] = table.names.astype(str)[table.individuals].astype(object)
    table = replace(table, names=names)
    cells = table.cells()
    joined = ds.assign({name: ("individuals", column) for name, column in zip(_VARIABLES, cells.T, strict=True)})
    if len(codes):
        by_name = np.full((len(names), 2), "", object)
        by_name[table.places(codes[:, 0])] = codes[:, 1:]
        by_row = np.where(table.parents < 0, by_name[table.individuals], "")
        joined = joined.assign({name: ("individuals", column) for name, column in zip(_CODES, by_row.T, strict=True)})
    joined.encoding = {**ds.encoding, _TABLE: (table, cells.copy())}
    return joined


def given_rows(ds: xr.Dataset) -> PedigreeTable:
    """Return the pedigree that `ds` holds in any form. It may be empty."""
    if INDIVIDUAL_ID in ds:
        table = _along_individuals(ds)
        if not all(name in ds for name in _CODES):
            return table
        codes = np.column_stack([layout.texts(ds[name]) for name in (INDIVIDUAL_ID, *_CODES)])
        return replace(table, codes=codes[(codes[:, 1:] != "").any(axis=1)])
    ids = layout.sample_ids(ds)
    if "parent_id" in ds:
        parents = layout.texts(ds["parent_id"].transpose("samples", ...))
    elif "sample_paternal_id" in ds and "sample_maternal_id" in ds:
        parents = np.column_stack(parent_ids(ds))
    else:
        return PedigreeTable.of([])
    parents[spell_unknown(parents.ravel()).reshape(parents.shape)] = ""
    sires, dams = parents.T
    table = without_codes(PedigreeTable.of(np.column_stack([ids, sires, dams])), set(ids))
    return table if table.has_parent.any() else PedigreeTable.of([])


def _along_individuals(ds: xr.Dataset) -> PedigreeTable:
    if _TABLE in ds.encoding:
        table, cells = ds.encoding[_TABLE]
        # The bytes of an array of texts are their addresses, so they show any change without a look at the texts.
        if all(ds[name].values.tobytes() == cells[:, k].tobytes() for k, name in enumerate(_VARIABLES)):
            return table
    return PedigreeTable.of(np.column_stack([layout.texts(ds[name]) for name in _VARIABLES]))


def completed(table: PedigreeTable, ids: Texts) -> PedigreeTable:
    """Check a pedigree against the samples `ids`, and return it with those that it lacks as founders."""
    if not table:
        raise InputError(
            "There is no pedigree: the genotypes name no parents. Give one with --pedigree (add_pedigree)."
        )
    places = table.places(ids)
    lacking = ids[places < 0]
    if len(lacking):
        require_same_letters(table.names, ids, "the pedigree")
    if len(lacking) == len(ids):
        first = table.names[table.individuals[0]]
        raise InputError(
            f"None of the {len(ids):,} samples is in the pedigree (pedigree: {first!r}; genotypes: {ids[0]!r}). "
            "Check its ids."
        )
    _check_parents(table, table.among(table.individuals) | table.among(places), lacking)
    return table.with_founders(lacking)


def _check_parents(table: PedigreeTable, listed: Flags, lacking: Texts) -> None:
    """Check and report the parents that are not `listed`, with a row or as samples, and the `lacking` samples."""
    require_real_parents(table, listed, lacking)
    report_dropped("samples are not in the pedigree, and count as unrelated founders", lacking)
    founders = table.names[~listed].tolist()
    report_dropped("parents have no row in the pedigree, and count as founders", founders, logging.INFO)
    near = near_misses(founders, chain(table.names[listed], lacking))
    report_dropped("of those parents differ from another id only in case or leading zeros", near)


def other_members(ds: xr.Dataset, ids: Texts) -> Texts:
    """Return the members of the pedigree that are not among the `ids`, with parents first."""
    table = given_rows(ds)
    is_other = ~table.among(table.places(ids))
    if not is_other.any():
        return np.zeros(0, object)
    members = table.parents_first().individuals
    return table.names[members[is_other[members]]]


def families(ds: xr.Dataset, ids: Texts, unrelated: bool) -> Texts:
    """Label each of the `ids` by its full-sib family, or by its connected part if families must be `unrelated`."""
    table = given_rows(ds).parents_first()
    if not table:
        raise InputError("This layout needs families. Name their column with --group, or give a --pedigree.")
    labels = np.full(len(table) + 1, "", object)  # The place −1 finds the last.
    labels[table.individuals] = _connected_parts(table) if unrelated else _full_sib_families(table)
    return labels[table.places(ids)]


def _full_sib_families(table: PedigreeTable) -> list[str]:
    """Label each row whose parents are both known by them, in either role."""
    return ["\t".join(sorted((sire, dam))) if sire and dam else "" for _, sire, dam in table]


def _connected_parts(table: PedigreeTable) -> list[str]:
    """Label each row by its connected part of a pedigree that has one row for each name."""
    from scipy.sparse.csgraph import connected_components

    offspring, side = np.nonzero(table.parents >= 0)
    parents = inverse_order(table.individuals)[table.parents[offspring, side]]
    graph = sparse.coo_array((np.ones(len(parents)), (offspring, parents)), (len(table), len(table)))
    _, parts = connected_components(graph)
    return [f"part {part}" for part in parts.tolist()]
