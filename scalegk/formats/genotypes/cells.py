"""The values of a table of calls, as they are written, with the labels along their two sides.

Labels are kept by role. Markers have the role "name", and samples have "iid".
"""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np

from scalegk.errors import InputError, quoted
from scalegk.formats.genotypes import chunkwise, statistics
from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.genotypes.call_writer import CallWriter
from scalegk.formats.genotypes.spellings import Spelling
from scalegk.typedefs import Array, Flags, Indexes

log = logging.getLogger(__name__)

Labels = dict[str, list[str]]
"""What is known of each marker or of each sample, by role."""

_MOST_PROBED = 2000  # rows or columns


@dataclass(frozen=True, eq=False)
class Cells:
    """The values of a table.

    Attributes
    ----------
    path
        Its file.
    values
        What a `Spelling` has made of the cells, (rows, columns), in a NumPy or a Dask array.
    rows, columns
        The labels of each.
    lines
        The line in the file of each row, if it has one.
    """

    path: Path
    values: Any
    rows: Labels
    columns: Labels
    lines: Indexes | None = None

    @property
    def rows_are_markers(self) -> bool:
        """Whether the rows are markers, and not samples."""
        return "name" in self.rows

    @property
    def markers(self) -> Labels:
        """The labels of the markers."""
        return self.rows if self.rows_are_markers else self.columns

    @property
    def samples(self) -> Labels:
        """The labels of the samples."""
        return self.columns if self.rows_are_markers else self.rows

    @property
    def by_marker(self) -> Any:
        """The values, (variants, samples)."""
        return self.values if self.rows_are_markers else self.values.T

    def place(self, row: int, column: int) -> str:
        """Say where a value was, for a message."""
        name = names_in(self.columns)[column]
        if self.lines is None:
            return f"{self.path.name}, marker {names_in(self.rows)[row]!r}, sample {name!r}"
        return f"{self.path.name}, row {self.lines[row]}, column {name!r}"

    def of_rows(self, flags: Flags) -> Self:
        """Return the flagged rows."""
        lines = None if self.lines is None else self.lines[flags]
        return replace(self, values=self.values[flags], rows=_chosen(self.rows, flags), lines=lines)

    def of_columns(self, flags: Flags) -> Self:
        """Return the flagged columns."""
        return replace(self, values=self.values[:, flags], columns=_chosen(self.columns, flags))

    def probed(self) -> tuple[Self, Flags, Flags]:
        """Return a part that is small enough to hold, and flags for the rows and the columns that are in it.

        It has both ends of each side, and an even spread between them.
        """
        in_rows, in_columns = map(_probed_along, self.values.shape)
        values = np.empty((in_rows.sum(), in_columns.sum()), self.values.dtype)

        def copy(rows: slice, columns: slice, chunk: Array) -> None:
            part = chunk[in_rows[rows]][:, in_columns[columns]]
            top = np.count_nonzero(in_rows[: rows.start])
            left = np.count_nonzero(in_columns[: columns.start])
            values[top : top + part.shape[0], left : left + part.shape[1]] = part

        chunkwise.visit_chunks(self.values, copy)
        rows = _chosen(self.rows, in_rows)
        return replace(self, values=values, rows=rows, columns=_chosen(self.columns, in_columns)), in_rows, in_columns


def names_in(labels: Labels) -> list[str]:
    """Return the names of markers, or the ids of samples."""
    return labels["name" if "name" in labels else "iid"]


def _chosen(labels: Labels, flags: Flags) -> Labels:
    return {role: list(compress(column, flags)) for role, column in labels.items()}


def _probed_along(length: int) -> Flags:
    flags = np.zeros(length, bool)
    flags[np.linspace(0, length - 1, min(length, _MOST_PROBED)).round().astype(np.intp)] = True
    flags[: statistics.MOST_AT_AN_END] = True
    flags[-statistics.MOST_AT_AN_END :] = True
    return flags


def columns_of_calls(table: CallTable, described: Iterable[int]) -> list[int]:
    """Return the columns that are neither among those that describe the rows, nor named like statistics."""
    left_out = set(described)
    columns = [k for k in range(len(table.header)) if k not in left_out]
    if not columns:
        raise InputError(f"{table.path.name} has no columns of calls.")
    names = [table.header[k] for k in columns]
    is_statistic = list(map(statistics.names_statistic, names))
    log_statistics(compress(names, is_statistic), table.path)
    return [k for k, flag in zip(columns, is_statistic, strict=True) if not flag] or columns


def require_distinct(names: Sequence[str], path: Path) -> None:
    """Refuse columns of calls that have no name, or that share one."""
    if "" in names or len(set(names)) < len(names):
        twice = [name for name, times in Counter(names).items() if times > 1 or not name]
        raise InputError(
            f"{path.name} needs a distinct name for each column of calls, and has {quoted(twice)} unnamed or twice."
        )


def log_statistics(names: Iterable[str], path: Path, level: int = logging.INFO) -> None:
    """Say which rows or columns are left out."""
    if listed := quoted(names, 20):
        log.log(level, "%s: %s hold statistics or notes, and are not read as calls.", path.name, listed)


def read_cells(
    table: CallTable, roles: dict[str, int], columns: Sequence[int], labels: Labels, spelling: Spelling
) -> Cells:
    """Stream a table that has a row for each marker or for each sample.

    The columns with `roles` label the rows. The `columns` hold the calls, and have these `labels`. If there are twice
    as many columns as labels, each holds one allele.
    """
    id_role = "name" if "name" in roles else "iid"
    pairs = len(columns) == 2 * len(names_in(labels))
    needs_ids = not {"alleles", "position"} <= roles.keys()  # which match a marker without its name
    is_run = columns[-1] - columns[0] == len(columns) - 1
    chosen = slice(columns[0], columns[-1] + 1) if is_run else np.array(columns)
    lines = []
    rows: Labels = {role: [] for role in roles}
    writer = CallWriter(rows="variants" if "name" in roles else "samples")
    with table.reading() as blocks:
        for block in blocks:
            ids = block.texts(roles[id_role])
            is_statistic = np.array(list(map(statistics.names_statistic, ids))) & table.has_header
            if is_statistic.any():
                log_statistics(compress(ids, is_statistic), table.path)
                block = block.of_chosen_rows(~is_statistic)
            if not len(block.lines):
                continue
            lines.append(block.lines)
            calls = block.of_columns(chosen)
            writer.append(spelling.values(calls, lambda row, k: table.place(lines[-1][row], columns[k]), pairs))
            if "" in ids and needs_ids:
                place = table.place(block.lines[block.texts(roles[id_role]).index("")], roles[id_role])
                raise InputError(f"{place}, has no id. Name the row, or delete it if it holds no calls.")
            for role, k in roles.items():
                rows[role] += block.texts(k)
    if not lines:
        raise InputError(f"{table.path} has a header but no rows.")
    values = writer.finish()
    return Cells(table.path, values if "name" in roles else values.T, rows, labels, np.concatenate(lines))
