"""From a Dataset's variables to the records of a model."""

import logging
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.dataset.account import Account, first_faults, report_dropped
from scalegk.dataset.columns import find_column, find_covariate, find_grouping
from scalegk.dataset.matrix_columns import with_named_columns
from scalegk.errors import InputError, quoted, repeated
from scalegk.formats.attributes import RECORD_ID
from scalegk.formats.layout import texts
from scalegk.formats.tables.text import near_misses
from scalegk.inference.model.design import CHECK, make_design
from scalegk.inference.model.linear_model import FixedEffectMode
from scalegk.inference.model.records import Records
from scalegk.kernels.term import checked_covariance
from scalegk.kernels.terms import KernelTerms
from scalegk.typedefs import Array, Flags, Floats, Names, Texts, listed
from scalegk.workflow.columns import ColumnTable
from scalegk.workflow.fixed_effects import FixedColumns
from scalegk.workflow.formula import Formula
from scalegk.workflow.usable_records import NO_PREDICTION, UsableRecords, choose_usable, lacking_columns
from scalegk.workflow.weights import NO_WEIGHT, weight_columns

_NAMES_OF_PARENTS = frozenset({"dam", "sire", "mother", "father"})


@dataclass(frozen=True, eq=False)
class RecordTable(ColumnTable):
    """The table of a model's columns, which gives the model's records and an account of those left out.

    Attributes
    ----------
    relatives
        None if the model takes no checks. Otherwise, the ids that cannot be checks, since its pedigree has them.
    least_check_records
        How many records of a trait an entry needs to be a check.
    residual_by, residual_cov
        As in `Records`.
    """

    relatives: Set[str] | None = None
    least_check_records: int = 2
    residual_by: str = ""
    residual_cov: str = ""

    @classmethod
    def of(cls, ds: xr.Dataset, ids: Texts, formula: Formula, terms: KernelTerms | None = None) -> "RecordTable":
        """Find the columns of a formula, and those of its `terms`, for the samples with these `ids`.

        The table has a row for each record if all traits lie along ``records``, and otherwise one for each sample.
        """
        terms = terms or KernelTerms({})
        named = formula.traits, formula.covariates, formula.factors, formula.random, formula.weights
        ds = with_named_columns(ds, [name for names in named for name in listed(names)])
        traits = _find_columns(ds, formula.traits)
        fixed = FixedColumns.of(ds, traits, listed(formula.covariates), listed(formula.factors))
        random = [find_grouping(ds, name) for name in formula.random]
        groupings = [column for parts in terms.parts.values() for column in parts.groupings]
        numeric = [column for parts in terms.parts.values() for column in parts.numeric]
        if twice := repeated([*traits, *fixed.covariates, *fixed.factors, *random]):
            raise InputError(
                f"The column {twice[0]!r} is given twice. A column is one trait, covariate, factor or random term."
            )
        sample = np.arange(len(ids))
        rows = None
        if all(ds[name].dims == ("records",) for name in traits):
            sample_of_record = pd.Index(ids).get_indexer(texts(ds[RECORD_ID]))
            without_sample = np.sum(sample_of_record < 0)  # These sort first.
            rows = np.argsort(sample_of_record, kind="stable")[without_sample:]
            sample = sample_of_record[rows]
        table = cls(
            ds,
            ids,
            sample,
            rows,
            traits=traits,
            covariates=fixed.covariates,
            factors=fixed.factors,
            only_for=fixed.only_for,
            random=random,
            weights=_find_columns(ds, formula.weights),
            environments={name: find_grouping(ds, name) for name in (*groupings, formula.residual_by) if name},
            positions={name: find_column(ds, name) for name in numeric},
            parents={name: find_grouping(ds, name) for name in terms.parents},
            independent_parents=_independent_parents(ds, formula, terms),
            keep_outliers=formula.keep_outliers,
            residual_by=formula.residual_by or "",
            residual_cov=checked_covariance(formula.residual_cov) if formula.residual_cov else "",
        )
        return table._of_entries() if terms.of_parents else table

    def _of_entries(self) -> "RecordTable":
        """Return the table of a model of parents, in which the records' own ids are entries beyond the samples."""
        if self.rows is None:
            own_ids = self.row_ids
            rows = None
        else:
            own_ids = texts(self.ds[RECORD_ID])
            rows = np.argsort(pd.factorize(own_ids)[0], kind="stable")
            own_ids = own_ids[rows]
        entry, entries = pd.factorize(own_ids)
        ids = np.append(self.ids, entries)
        return replace(self, ids=ids, sample=len(self.ids) + entry, rows=rows, samples=len(self.ids))

    def with_checks(self, relatives: Set[str], least_records: int) -> "RecordTable":
        """Return a table whose `records` include those of checks, which any entry but the `relatives` may be."""
        return replace(self, relatives=relatives, least_check_records=least_records)

    def records(self, known: Flags | None = None) -> tuple[Records, Flags]:
        """Return the usable records, and which rows they are. The records of checks follow them, and are no rows.

        Given the samples that are `known`, log all that is dropped.
        """
        report = known is not None
        usable = self._usable(known, report)
        table = usable.table
        ids = table.row_ids
        of_checks = usable.of_checks
        checks, check_of_record = np.unique(ids[of_checks], return_inverse=True)
        check_rows = np.flatnonzero(of_checks)[np.argsort(check_of_record, kind="stable")]
        rows = np.append(np.flatnonzero(usable.of_samples), check_rows)

        traits = {name: values[rows] for name, values in usable.traits.items()}
        weights = {name: values[rows] for name, values in usable.weights.items()}
        covariates = {name: self._where_needed(name, table.numbers(name)[rows], traits) for name in self.covariates}
        factors = {name: self._where_needed(name, table.labels(name)[rows], traits) for name in self.factors}
        in_covariates = {
            part: np.where(np.isnan(values), np.nan, table.numbers(part)[rows])
            for name, values in covariates.items()
            for part in self.parts_of(name)
        }
        groupings = self.environments | {name: name for name in self.random}
        labels = {name: table.labels(column)[rows] for name, column in groupings.items()}
        positions = {column: table.numbers(column)[rows] for column in self.positions.values()}
        self.screen(traits | in_covariates | positions, ids[rows], factors | labels)
        labels |= {name: texts(positions[column]) for name, column in self.positions.items() if name not in labels}
        for name, column in self.parents.items():
            labels[name] = table.labels(column)[rows]
            self._require_samples(name, labels[name], known)
        for column in sorted(self.may_be_unknown):
            _report_unknown(column, table.labels(column)[rows], ids[rows], report)

        if len(checks):
            if CHECK in factors:
                raise InputError(f"The factor {CHECK!r} has the name of the checks' effects. Rename the column.")
            factors[CHECK] = np.where(of_checks, ids, "")[rows]
        if report:
            report_dropped("entries have no genotypes, and are checks: each has a fixed effect of its own", checks)
        # The checks are numbered after the model's samples.
        sample = np.append(table.sample[usable.of_samples], len(self.ids) + np.sort(check_of_record))
        design = make_design(len(rows), covariates, factors, self.traits, self.only_for)
        entries = () if self.samples is None else self.ids[self.samples :].tolist()
        residual = self.residual_by, self.residual_cov
        origin = None if self.rows is None or table.rows is None else table.rows[rows]
        records = Records(sample, design, traits, weights, labels, self.random, *residual, entries, origin=origin)
        return records, usable.of_samples[: len(self.sample)]

    def _where_needed(self, name: str, column: Array, traits: Mapping[str, Floats]) -> Array:
        """Return a covariate or a factor, with nothing in the records that have none of its traits."""
        if name not in self.only_for:
            return column
        is_needed = np.any([~np.isnan(traits[trait]) for trait in self.only_for[name]], axis=0)
        return np.where(is_needed, column, np.nan if name in self.covariates else "")

    def _require_samples(self, column: str, parents: Texts, known: Flags | None) -> None:
        """Refuse `parents` that the kernels do not know."""
        samples = self.ids[: self.samples]
        is_named = parents != ""
        strangers = parents[is_named & ~pd.Index(parents).isin(samples if known is None else samples[known])]
        if len(strangers):
            distinct = list(dict.fromkeys(strangers))
            near = near_misses(distinct, samples)
            hint = f" Some differ from an id only in case or leading zeros: {quoted(near, 2)}." if near else ""
            raise InputError(
                f"The column {column!r} names {quoted(distinct)}, whom the kernel of of={column} does not know: they "
                f"have no genotypes, or are in no pedigree. Add them, or leave an unknown parent's cell empty.{hint}"
            )

    def _with_entries(self, known: Flags) -> Flags:
        """Extend flags on the samples to any entries, which need no kernel to know them."""
        return np.append(known, np.ones(len(self.ids) - len(known), bool))

    def add_to(self, account: Account, known: Flags, others: Mapping[str, Mapping[str, Flags]] | None = None) -> None:
        """Enter in an account how many of each trait's records are used, and why each of the rest is not.

        `others` has, for any trait, further reasons to leave out some of the rows.
        """
        usable = self._usable(known, report=False)
        weights = weight_columns(self)
        ids = self.row_ids
        for trait in self.traits:
            used = ~np.isnan(usable.traits[trait])
            faults: dict[str, Flags] = {}
            if trait in weights:
                faults[NO_WEIGHT] = ~(self.numbers(weights[trait]) > 0)
            faults |= lacking_columns(self, trait)
            faults[NO_PREDICTION] = ~self._with_entries(known)[self.sample] & ~used[: len(ids)]
            if others:
                faults |= others.get(trait, {})
            measured = ~np.isnan(self.numbers(trait))
            faults_of_records = {f"they {reason}": flags[measured] for reason, flags in faults.items()}
            used_in_table, left_out = first_faults(ids[measured], faults_of_records)
            used_beyond_table = int(used[len(ids) :].sum())  # These are of checks.
            left_out = {"no genotypes": usable.ungenotyped(trait, self.ids)} | left_out
            account.add(f"records of {trait}", used_in_table + used_beyond_table, left_out, trait)

    def _usable(self, known: Flags | None, report: bool) -> UsableRecords:
        known = None if known is None else self._with_entries(known)
        return choose_usable(self, known, self.relatives, self.least_check_records, report)


def _report_unknown(column: str, parents: Texts, own_ids: Texts, report: bool) -> None:
    """Refuse a column that names no parent at all and, if asked to `report`, log the records that name none."""
    is_unknown = parents == ""
    if is_unknown.all():
        raise InputError(f"No record names a parent in the column {column!r}, so of={column} has no effect.")
    if report:
        reason = f"records have an unknown {column!r}, and so no effect of one"
        report_dropped(reason, own_ids[is_unknown], logging.INFO)


def _independent_parents(ds: xr.Dataset, formula: Formula, terms: KernelTerms) -> list[str]:
    """Return the columns of dams and sires that only give independent effects. A sampler needs a level in each."""
    if not formula.estimator.uses_solver:
        return []
    owners = [column for parts in terms.parts.values() if parts.kernel is None for column in parts.owners]
    by = [formula.residual_by or "", *listed(formula.factors), *(parts.term.by for parts in terms.parts.values())]
    of_parents = _NAMES_OF_PARENTS - {name.casefold() for name in by}
    return [find_grouping(ds, name) for name in (*formula.random, *owners) if name.casefold() in of_parents]


def _find_columns(ds: xr.Dataset, names: Names | None) -> list[str]:
    return [find_column(ds, name) for name in listed(names)]


def design_of_samples(
    ds: xr.Dataset,
    ids: Texts,
    covariates: Any,
    factors: Any,
    means: FixedEffectMode,
    reliability: str,
    keep_outliers: bool = False,
) -> tuple[dict[str, Floats], dict[str, Texts]]:
    """Return each sample's covariates and its levels of the factors, for kriging."""
    if means.precorrected or reliability == "none":
        raise InputError("Kriging needs errors of prediction, and fixed effects that are not pre-corrected.")
    ds = with_named_columns(ds, covariates)
    table = ColumnTable(ds, ids, np.arange(len(ids)), None, [], covariates, factors, keep_outliers=keep_outliers)
    columns = {name: find_covariate(ds, name) for name in covariates}
    numbers = {name: table.numbers(column) for name, column in columns.items()}
    table.screen({part: table.numbers(part) for column in columns.values() for part in table.parts_of(column)}, ids, {})
    levels = {name: table.labels(find_grouping(ds, name)) for name in factors}
    return numbers, levels
