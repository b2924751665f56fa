"""Join a table of variants to the genotypes."""

import logging

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.dataset.account import report_dropped
from scalegk.formats import layout
from scalegk.formats.attributes import NOT_NUMERIC
from scalegk.formats.tables.frames import TableSource
from scalegk.formats.tables.lists import read_keyed
from scalegk.formats.tables.text import is_mostly_numbers
from scalegk.genotypes.variants import Variants

log = logging.getLogger(__name__)


def join_annotations(ds: xr.Dataset, path: TableSource) -> xr.Dataset:
    """Return `ds` with each column of a table of variants as a variable, ``variant_<column>``."""
    labels = Variants(*layout.variant_labels(ds)).labels
    table = read_keyed(path, set(labels))
    report_dropped(f"variants of {path.name} are not in the genotypes", sorted(set(table.ids) - set(labels)))
    rows = pd.Index(table.ids).get_indexer(labels)
    variables = {}
    for name, column in table.columns.items():
        if f"variant_{name}" in ds:
            log.warning("The column %r of %s is left out: the genotypes have their own.", name, path.name)
        else:
            if NOT_NUMERIC in column.attributes and is_mostly_numbers(column.values[:1000]):
                fault, _, _ = column.attributes[NOT_NUMERIC].partition(". Correct it")
                log.warning("%s, so the whole column is text.", fault.rstrip("."))
            absent = np.nan if column.values.dtype.kind == "f" else ""
            variables[f"variant_{name}"] = "variants", np.where(rows < 0, absent, column.values[rows])
    return ds.assign(variables)
