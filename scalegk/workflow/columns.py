"""A Dataset's variables as the columns of one table, whether they lie along samples, individuals or records."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.dataset.columns import PARENTS
from scalegk.dataset.pedigree import given_rows
from scalegk.dataset.screening import require_distinct_levels, require_plausible
from scalegk.errors import InputError, quoted
from scalegk.formats.attributes import AS_TYPED, INDIVIDUAL_ID, NOT_NUMERIC, RECORD_ID
from scalegk.formats.layout import texts
from scalegk.formats.tables.chronology import days_of_dates, days_of_packed_dates
from scalegk.formats.tables.parent_codes import spell_unknown
from scalegk.formats.tables.text import MISSING, number
from scalegk.inference.model.design import coded
from scalegk.names import OWN_ID
from scalegk.runtime.lookup import places_among
from scalegk.typedefs import Array, Floats, Indexes, Texts

log = logging.getLogger(__name__)

_NUMERIC_KINDS = "fiub"
_ABOUT_COVARIATES = " A column of categories is a factor, not a covariate."


@dataclass(frozen=True, eq=False)
class ColumnTable:
    """The variables of a Dataset, seen as one table whose rows are sorted by sample.

    Attributes
    ----------
    ds
        The Dataset.
    ids
        The ids of the samples.
    sample
        Each row's sample, as a place in `ids`.
    rows
        Each row's place along ``records``. It is None where the rows are the samples themselves.
    traits, covariates, factors, random
        The variables that have each of these parts in the model.
    weights
        The variables of precision weights: none, one for all traits, or one for each.
    environments
        The variable for each column of labels that a term, or the residual, names.
    positions, parents
        Likewise for the columns of numbers, and for those that name samples.
    independent_parents
        The variables that name a dam or a sire who has only an independent effect, and so need be no sample.
    samples
        In a model of parents, how many of the `ids` are samples. The records' own ids follow them.
    only_for
        The traits of each covariate and factor that not all traits have.
    keep_outliers
        Whether values that look like missing codes or slips are let through.
    """

    ds: xr.Dataset
    ids: Texts
    sample: Array
    rows: Array | None
    traits: list[str]
    covariates: list[str]
    factors: list[str]
    random: list[str] = field(default_factory=list)
    weights: list[str] = field(default_factory=list)
    environments: dict[str, str] = field(default_factory=dict)
    keep_outliers: bool = False
    positions: dict[str, str] = field(default_factory=dict)
    parents: dict[str, str] = field(default_factory=dict)
    independent_parents: list[str] = field(default_factory=list)
    samples: int | None = None
    only_for: dict[str, list[str]] = field(default_factory=dict)

    @property
    def row_ids(self) -> Texts:
        """The id of each row's sample."""
        return self.ids[self.sample]

    @property
    def may_be_unknown(self) -> set[str]:
        """The variables that name a parent. An unknown one gives no effect, and leaves the record in."""
        return {*self.parents.values(), *self.independent_parents}

    def numbers(self, name: str) -> Floats:
        """Return a column of `find_covariate` as numbers, with NaN for missing. Text and infinity are refused.

        A date is the number of days since 1970-01-01.
        """
        if name not in self.ds:
            return np.prod([self.numbers(part) for part in self.parts_of(name)], axis=0)
        if (days := self._days(name)) is not None:
            return days.copy()
        values = self._values(name)
        attributes = self.ds[name].attrs
        if values.dtype.kind not in _NUMERIC_KINDS:
            if NOT_NUMERIC in attributes:
                raise InputError(attributes[NOT_NUMERIC] + self._hint(name))
            values = np.array([self._parse_number(name, row, cell) for row, cell in enumerate(texts(values))])
        values = values.astype(float)
        infinite = np.isinf(values)
        if infinite.any():
            raise InputError(f"{name!r} is infinite for sample {self.row_ids[infinite.argmax()]!r}.")
        return values

    def _days(self, name: str) -> Floats | None:
        """Return a column of dates as days, or None if it holds something else."""
        if name not in self._days_by_name:
            days = None
            if self.ds[name].dtype.kind not in _NUMERIC_KINDS:
                labels = [label for label in pd.unique(texts(self.ds[name])) if label not in MISSING]
                if days_by_label := days_of_dates(labels, name):
                    days = pd.Series(texts(self._values(name))).map(days_by_label).to_numpy(float)
            elif name not in (*self.traits, *self.weights):
                days = days_of_packed_dates(self._values(name).astype(float))
            if days is not None:
                log.info("The dates in %r count as days since 1970-01-01.", name)
            self._days_by_name[name] = days
        return self._days_by_name[name]

    @cached_property
    def _days_by_name(self) -> dict[str, Floats | None]:
        """What `_days` has found so far."""
        return {}

    def parts_of(self, covariate: str) -> list[str]:
        """Return the variables whose product a covariate is."""
        return [covariate] if covariate in self.ds else covariate.split(":")

    def labels(self, name: str) -> Texts:
        """Return a column of `find_grouping` as text, as it was typed in its file, with "" for missing."""
        if name not in self._labels:
            labels = self._typed_labels(name) if name in self.ds else self._made_labels(name)
            if name in self.may_be_unknown:  # The codes of an unknown parent may be the ids of samples.
                is_unknown = spell_unknown(labels)
                is_unknown[is_unknown] = ~pd.Index(labels[is_unknown]).isin(self.ids)
                labels = np.where(is_unknown, "", labels)
            labels.flags.writeable = False
            self._labels[name] = labels
        return self._labels[name]

    def _typed_labels(self, name: str) -> Texts:
        labels = texts(self._values(name))
        is_missing = pd.Series(labels, dtype=object).isin(MISSING)
        as_typed = self.ds[name].attrs.get(AS_TYPED, "")
        if as_typed in self.ds:
            labels = texts(self._values(as_typed))
        labels = np.where(is_missing, "", labels)
        if name not in self.parents.values():
            require_distinct_levels(name, labels)
        return labels

    def _made_labels(self, name: str) -> Texts:
        """Return the own ids, a parent in the pedigree, or the combinations of several columns."""
        if name == OWN_ID:
            return self.row_ids
        if name in PARENTS:
            pedigree = given_rows(self.ds)
            places = np.append(pedigree.parents_of_names()[:, list(PARENTS).index(name)], -1)
            return np.append(pedigree.names, "")[places[pedigree.places(self.row_ids)]]
        columns = [self.labels(part) for part in name.split(":")]
        is_missing = np.any([column == "" for column in columns], axis=0)
        labels = np.where(is_missing, "", reduce(lambda left, right: left + ":" + right, columns))
        if len(set(zip(*(column[~is_missing] for column in columns), strict=True))) > len(set(labels[~is_missing])):
            raise InputError(f"Two combinations of {name!r} would have one name, since their labels hold a colon.")
        return labels

    @cached_property
    def _labels(self) -> dict[str, Texts]:
        """The columns that `labels` has made so far. Those of millions of rows take seconds."""
        return {}

    @cached_property
    def _own_sample(self) -> Indexes:
        """Each row's own sample. In a model of parents it is −1 for an entry that is no sample."""
        return self.sample if self.samples is None else places_among(self.ids[: self.samples], self.row_ids)

    @cached_property
    def _places_in_pedigree(self) -> Indexes:
        """Each row's place along ``individuals``, or −1."""
        return places_among(texts(self.ds[INDIVIDUAL_ID]), self.ids)[self.sample]

    def levels(self, column: str) -> list[str]:
        """Return the environments, in a column that a kernel names, in which any trait was measured."""
        measured = np.any([~np.isnan(self.numbers(name)) for name in self.traits], axis=0)
        levels, _ = coded(self.labels(self.environments[column])[measured])
        return [level for level in levels if level]

    def screen(self, columns: Mapping[str, Floats], ids: Texts, labels: Mapping[str, Texts]) -> None:
        """Stop at missing codes and slips in traits and covariates, unless outliers are to be kept."""
        if self.keep_outliers:
            return
        groupings = [pd.factorize(column)[0] for column in labels.values()]
        for name, values in columns.items():
            require_plausible(self.ds, name, values, ids, groupings, covariate=name not in self.traits)

    def places_in_records(self, name: str) -> Indexes:
        """Return each row's place along ``records``, or −1, to read the variable `name`.

        Where the rows are samples, each may have only one record.
        """
        if self.rows is not None:
            return self.rows
        sample_of_record = pd.Index(self.ids[: self.samples]).get_indexer(texts(self.ds[RECORD_ID]))
        records = np.flatnonzero(sample_of_record >= 0)
        if len(np.unique(sample_of_record[records])) < len(records):
            if single := [trait for trait in self.traits if self.ds[trait].dims != ("records",)]:
                raise InputError(
                    f"The trait {quoted(single)} has one value for each sample, but other columns of the model have "
                    "repeated records. Put them in one table, or fit them apart."
                )
            raise InputError(f"{name!r} has repeated records, where one value for each sample is needed.")
        places = np.full(len(self.ids), -1)
        places[sample_of_record[records]] = records
        return places[self._own_sample]

    def _values(self, name: str) -> Array:
        """Return a variable's value for each row, with NaN or "" where it has none."""
        variable = self.ds[name]
        if variable.dims == ("records",):
            places = self.places_in_records(name)
        elif variable.dims == ("samples",):
            places = np.where(self._own_sample < variable.size, self._own_sample, -1)
        else:
            places = self._places_in_pedigree
        values = variable.values[places]
        if np.all(places >= 0):
            return values
        if values.dtype.kind in _NUMERIC_KINDS:
            return np.where(places < 0, np.nan, values)
        return np.where(places < 0, "", texts(values))

    def _parse_number(self, name: str, row: int, cell: str) -> float:
        """Return the number in a cell of text. A decimal comma is refused."""
        if cell in MISSING:
            return np.nan
        if parsed := number(cell):
            value, decimal_mark = parsed
            if decimal_mark != ",":
                return value
        raise InputError(
            f"{name!r} holds {cell!r} for sample {self.row_ids[row]!r}, which is not a number." + self._hint(name)
        )

    def _hint(self, name: str) -> str:
        """Return the advice that ends an error about a column that is not numeric."""
        return _ABOUT_COVARIATES if any(name in self.parts_of(each) for each in self.covariates) else ""
