"""Find each sample's level in the column of a genetic trend."""

import logging
from contextlib import suppress

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.dataset.account import report_dropped
from scalegk.dataset.columns import find_column
from scalegk.errors import InputError, quoted
from scalegk.formats.attributes import RECORD_ID
from scalegk.formats.layout import texts
from scalegk.formats.tables.chronology import chronological_ranks
from scalegk.inference.model.design import coded
from scalegk.inference.model.trend import TrendLevels
from scalegk.typedefs import Texts
from scalegk.workflow.columns import ColumnTable

MOST_LEVELS = 500


def trend_levels(ds: xr.Dataset, ids: Texts, name: str, keep_outliers: bool) -> TrendLevels:
    """Return the levels of the samples with these `ids`. A sample needs no phenotype, only a value in the column."""
    column = find_column(ds, name)
    sample = np.arange(len(ids))
    rows = None
    if ds[column].dims == ("records",):
        sample = pd.Index(ids).get_indexer(texts(ds[RECORD_ID]))
        rows = np.flatnonzero(sample >= 0)
        sample = sample[rows]
    table = ColumnTable(ds, ids, sample, rows, [], [], [], keep_outliers=keep_outliers)
    is_given = table.labels(column) != ""
    sample = sample[is_given]
    labels, of_rows = coded(table.labels(column)[is_given])
    if not 0 < len(labels) <= MOST_LEVELS:
        raise InputError(
            f"The samples have {len(labels):,} levels of {column!r}, and a trend takes 1 to {MOST_LEVELS}, since each "
            "costs a solve. Give a column such as the year of birth."
        )
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce").to_numpy(float)
    if np.isfinite(numbers).all():
        table.screen({column: numbers[of_rows]}, ids[sample], {})
        order = np.argsort(numbers, kind="stable")
    else:
        numbers = np.full(len(labels), np.nan)
        order = np.arange(len(labels))
        with suppress(InputError):  # Labels such as breeds have no order in time.
            ranks = chronological_ranks(labels, column)
            order = np.argsort([ranks[label] for label in labels], kind="stable")
    of_rows = np.argsort(order)[of_rows]
    level = np.full(len(ids), -1)
    level[sample] = of_rows
    if len(differing := sample[level[sample] != of_rows]):
        raise InputError(
            f"{quoted(dict.fromkeys(ids[differing]))} have several values of {column!r}, and a trend needs one for "
            "each sample. Give a column such as the year of birth, and not that of the record."
        )
    report_dropped(f"samples lack {column!r}, and are not in the trend", ids[level < 0], logging.INFO)
    return TrendLevels(column, [labels[k] for k in order], numbers[order], level)
