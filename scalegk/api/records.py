"""From a Dataset's variables to the records of a model."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.api.genotypes import report_dropped
from scalegk.errors import InputError, some
from scalegk.formats.layout import texts
from scalegk.formats.text import MISSING, number, tidy
from scalegk.inference.design import make_design
from scalegk.inference.mixed import Records
from scalegk.variables import AS_TYPED, NOT_NUMERIC, RECORD_ID, SUSPECT, SUSPECT_MESSAGE, Array, Flags, Floats, Texts

log = logging.getLogger(__name__)

Names = str | Iterable[str]


@dataclass(frozen=True, eq=False)
class Table:
    """The variables of `ds` along samples or records, seen as one table whose rows are sorted by sample."""

    ds: xr.Dataset
    ids: Texts
    sample: Array
    rows: Array | None
    traits: list[str]
    covariates: list[str]
    factors: list[str]

    @classmethod
    def of(cls, ds: xr.Dataset, ids: Texts, traits: Names, covariates: Names, factors: Names) -> "Table":
        roles = [[resolve(ds, name) for name in _listed(names)] for names in (traits, covariates, factors)]
        names = [name for role in roles for name in role]
        if not roles[0]:
            raise InputError("No trait was given.")
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"The column {twice!r} is given twice. A column is one trait, covariate or factor.")
        if all(ds[name].dims == ("samples",) for name in names):
            return cls(ds, ids, np.arange(len(ids)), None, *roles)
        single = [name for name in roles[0] if ds[name].dims == ("samples",)]
        if single:
            raise InputError(
                f"The trait {some(single)} has one value for each sample, but other columns of the model have "
                "repeated records. Put them in one table, or fit them apart."
            )
        sample = pd.Index(ids).get_indexer(texts(ds[RECORD_ID]))
        report_dropped("records belong to no sample of the genotypes", texts(ds[RECORD_ID])[sample < 0])
        rows = np.argsort(sample, kind="stable")[np.sum(sample < 0) :]
        return cls(ds, ids, sample[rows], rows, *roles)

    def numbers(self, name: str) -> Floats:
        values, attributes = self._values(name), self.ds[name].attrs
        if values.dtype.kind not in "fiub":
            if NOT_NUMERIC in attributes:
                raise InputError(attributes[NOT_NUMERIC] + self._hint(name))
            values = np.array([self._number(name, row, cell) for row, cell in enumerate(texts(values))])
        values = values.astype(float)
        if SUSPECT in attributes and np.any(values == attributes[SUSPECT]):
            raise InputError(attributes[SUSPECT_MESSAGE])
        if np.isinf(values).any():
            raise InputError(f"{name!r} is infinite for sample {self.ids[self.sample[np.isinf(values).argmax()]]!r}.")
        return values

    def labels(self, name: str) -> Texts:
        """A column as text, with "" for missing."""
        labels, typed = texts(self._values(name)), self.ds[name].attrs.get(AS_TYPED, "")
        absent = [label in MISSING for label in labels]
        return np.where(absent, "", texts(self._values(typed)) if typed in self.ds else labels)

    def records(self, has_calls: Flags | None = None) -> tuple[Records, Flags]:
        """The usable records, and which rows they are. With `has_calls`, log all that is dropped."""
        traits = {name: self.numbers(name) for name in self.traits}
        covariates = {name: self.numbers(name) for name in self.covariates}
        factors = {name: self.labels(name) for name in self.factors}
        keep = np.any([~np.isnan(values) for values in traits.values()], axis=0)
        lacking = {f"lack {name!r}": np.isnan(values) for name, values in covariates.items()}
        lacking |= {f"lack {name!r}": labels == "" for name, labels in factors.items()}
        if has_calls is not None:
            lacking["belong to samples without calls"] = ~has_calls[self.sample]
        for reason, flags in lacking.items():
            if has_calls is not None:
                report_dropped(f"records {reason}, and are not used", self.ids[self.sample[keep & flags]])
            keep &= ~flags
        for name, values in traits.items():
            if np.isnan(values[keep]).all():
                why = "" if np.isnan(values).all() else " with all its covariates and factors, and with calls"
                raise InputError(f"The trait {name!r} has no record of a genotyped sample{why}.")
        design = make_design(int(keep.sum()), _rows(covariates, keep), _rows(factors, keep))
        return Records(self.sample[keep], design, _rows(traits, keep)), keep

    def _values(self, name: str) -> Array:
        variable = self.ds[name]
        if variable.dims == ("samples",):
            return variable.values[self.sample]
        if self.rows is None:
            raise InputError(f"{name!r} has repeated records, but the traits have one value for each sample.")
        return variable.values[self.rows]

    def _number(self, name: str, row: int, cell: str) -> float:
        parsed = (np.nan, "") if cell in MISSING else number(cell)
        if parsed is None or parsed[1] == ",":
            raise InputError(
                f"{name!r} holds {cell!r} for sample {self.ids[self.sample[row]]!r}, which is not a number."
                + self._hint(name)
            )
        return parsed[0]

    def _hint(self, name: str) -> str:
        return " A column of categories is a factor, not a covariate." if name in self.covariates else ""


def _listed(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else list(names)


def _rows(columns: dict[str, Array], keep: Flags) -> dict[str, Array]:
    return {name: values[keep] for name, values in columns.items()}


def resolve(ds: xr.Dataset, name: str) -> str:
    """The variable called `name`, or the only one that differs from it in case alone."""
    columns = [str(key) for key, variable in ds.variables.items() if variable.dims in (("samples",), ("records",))]
    alike = [column for column in columns if column.casefold() == tidy(str(name)).casefold()]
    if name in columns or len(alike) == 1:
        return name if name in columns else alike[0]
    if name in ds:
        raise InputError(f"{name!r} must lie along 'samples' alone, not {ds[name].dims}.")
    shown = [c for c in columns if not (c.startswith("sample_") and c.endswith("_id")) and c != RECORD_ID]
    there = f"The columns are {some(shown, 20)}." if shown else "There are none: add them with add_phenotypes."
    raise InputError(f"There is no column {name!r} among the phenotypes. {there}")
