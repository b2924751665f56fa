"""What the kernels share that come from a table of measurements, with a row for each sample or environment."""

import logging
from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from scalegk.errors import InputError, quoted
from scalegk.formats.tables.frames import Frame, table_source
from scalegk.formats.tables.lists import read_numbers
from scalegk.genotypes.markers import Markers
from scalegk.kernels.bandwidth import BandwidthKernel
from scalegk.kernels.base import Kernel
from scalegk.kernels.pairs import Pairs, Panel
from scalegk.kernels.recipe import STORED_AS, learned, number_or_rule, setting, text_or_frame
from scalegk.runtime.digest import digest
from scalegk.typedefs import Floats

log = logging.getLogger(__name__)

NO_BANDWIDTH = 0.0
"""The h of a table's linear kernel."""


@dataclass(frozen=True, kw_only=True)
class TableKernel(BandwidthKernel):
    """The kernel WW'/k for a table W of k columns or, with a bandwidth, the Gaussian kernel between its rows.

    Attributes
    ----------
    table_digest
        A digest of the rows that the kernel was learnt from, which stands for the table in the key.
    mean_squared_distance
        The mean squared distance between distinct ones of those rows, over k.
    rows
        The ids of the table's rows.
    measurements
        W, (rows, k), standardised on the rows that the kernel was learnt from.
    """

    heritable = False
    file: str | Frame = setting("", text_or_frame)
    h: Any = setting(NO_BANDWIDTH, number_or_rule)
    table_digest: str = learned("", stored_as="content")
    mean_squared_distance: float = learned(stored_as="spread")
    rows: Any = learned(None, stored_as="rows")
    measurements: Any = learned(None, stored_as="values")

    @property
    def is_gaussian(self) -> bool:
        """Whether it has a bandwidth, and so is made from distances."""
        return bool(self.h or self.similarity)

    @cached_property
    def ingredients(self) -> tuple[Kernel, ...]:
        products = _RowProducts(
            table_digest=self.table_digest,
            as_distances=self.is_gaussian,
            rows=self.rows,
            measurements=self.measurements,
        )
        return (products,)

    def combine(self, tiles: Iterator[Floats]) -> Floats:
        if not self.h:
            return next(tiles)
        return np.exp(next(tiles) * (-self.h / self.mean_squared_distance))

    def _with_table(self, location: str | Frame, known_ids: Set[str], training_ids: Set[str] | None) -> Self:
        """Read the rows of the `known_ids`, and standardise them on those of the `training_ids`.

        With no `training_ids`, all rows are read and used, and the `known_ids` only tell which column holds the ids.
        """
        ids, columns, values = read_numbers(table_source(location), known_ids)
        used_rows = ~np.isnan(values).all(axis=1)
        if training_ids is not None:
            used_rows &= np.isin(ids.astype(str), list(known_ids))
        ids = ids[used_rows]
        values = values[used_rows]
        # Rows and columns are sorted, so that the digest does not depend on their order in the file.
        training_rows = [row for row in np.argsort(ids).tolist() if training_ids is None or ids[row] in training_ids]
        training = values[training_rows]
        used_columns = _varying_columns(training, columns, str(location))
        training = training[:, used_columns]
        values = values[:, used_columns]
        missing_count = np.isnan(values).sum()
        if missing_count:
            log.warning("%d values of %s are missing, and count as their column's mean.", missing_count, location)
        mean = np.nanmean(training, axis=0)
        deviation = np.nanstd(training, axis=0, ddof=1)
        training = np.nan_to_num((training - mean) / deviation)
        return replace(
            self,
            file=str(self.file),  # A DataFrame is let go, so that it travels to no worker.
            rows=ids.astype(str),
            measurements=np.nan_to_num((values - mean) / deviation),
            mean_squared_distance=float(2 * training.var(axis=0, ddof=1).mean()),
            table_digest=digest(training.round(9) + 0.0),  # adding zero turns −0.0 into 0.0
        )


def _varying_columns(values: Floats, columns: list[str], location: str) -> list[int]:
    """Return the positions of the columns that vary, in the order of their names, and warn of the others."""
    largest = np.fmax.reduce(values, axis=0, initial=-np.inf)
    smallest = np.fmin.reduce(values, axis=0, initial=np.inf)
    varies = largest > smallest
    if not varies.any():
        raise InputError(f"No column of {location} varies among the rows that the model uses.")
    if not varies.all():
        constant = np.array(columns)[~varies]
        log.warning("These columns of %s are constant, and add nothing: %s.", location, quoted(constant))
    return [column for column in np.argsort(columns).tolist() if varies[column]]


@dataclass(frozen=True, kw_only=True)
class _RowProducts(Kernel):
    """The ingredient of a `TableKernel`: WW'/k or, with `as_distances`, the squared distances over k.

    Its other attributes are those of that kernel.
    """

    stored_as = "_Rows"
    table_digest: str = field(metadata={STORED_AS: "content"})
    as_distances: bool = field(metadata={STORED_AS: "distance"})
    rows: Any = learned(None, stored_as=None)
    measurements: Any = learned(None, stored_as=None)

    def features(self, panel: Panel, markers: Markers) -> Floats:
        """Return each sample's row of W/√k, or zeros if the table has none."""
        row_of_id = {name: row for row, name in enumerate(self.rows.tolist())}
        rows = np.array([row_of_id.get(name, -1) for name in panel.ids])
        has_row = rows >= 0
        return self.measurements[rows] * has_row[:, None] / np.sqrt(self.measurements.shape[1])

    def evaluate(self, pairs: Pairs) -> Floats:
        row_features, column_features = pairs.features(self)
        product = pairs.inner(row_features, column_features)
        if not self.as_distances:
            return product
        row_norms = np.square(row_features).sum(axis=1)
        column_norms = np.square(column_features).sum(axis=1)
        return pairs.squared_distance_from(product, row_norms, column_norms)

    @property
    def spec(self) -> str:
        return "distances in a table" if self.as_distances else "products of a table"
