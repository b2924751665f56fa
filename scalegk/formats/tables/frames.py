"""A pandas DataFrame in the place of a table's file. It gives the cells that its CSV file would have."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from scalegk.errors import InputError
from scalegk.formats.layout import texts
from scalegk.formats.tables.text import names_ids
from scalegk.runtime.digest import digest
from scalegk.typedefs import Array, Floats, PathLike

_BLOCK_CELLS = 2**18
_LABEL = re.compile(r"<DataFrame [0-9a-f]{8}>")


class Frame:
    """A DataFrame as a table, whose first columns are any index that may hold ids.

    Two are equal if their contents are. As text, it is a label with a digest of those.

    Attributes
    ----------
    name, suffix
        What messages call it, and its lack of an ending, as a file's path has them.
    header
        The names of the columns.
    has_header
        Whether those are more than the numbers that pandas gives to columns without names.
    columns
        The values of each column, in the rows that are not blank.
    lines
        The number of each of those rows, from 1.
    """

    name = "<DataFrame>"
    suffix = ""

    def __init__(self, frame: pd.DataFrame) -> None:
        named = [*_index_columns(frame), *frame.items()]
        labels = [label for label, _ in named if label is not None]
        self.has_header = labels != list(range(len(labels))) or not labels
        self.header = [_name(label) for label, _ in named]
        self.columns = [_values(column) for _, column in named]
        blank = np.arange(len(frame))
        for column in self.columns:
            blank = blank[texts(column[blank]) == ""] if column.dtype == object else blank[pd.isna(column[blank])]
            if not len(blank):
                break
        self.lines = np.delete(np.arange(1, len(frame) + 1), blank)
        if len(blank):
            self.columns = [column[self.lines - 1] for column in self.columns]

    def cells(self, k: int, rows: slice = slice(None)) -> list[str]:
        """Return some rows of a column as text."""
        cells: list[str] = texts(self.columns[k][rows]).tolist()
        return cells

    def numbers(self, k: int) -> Floats | None:
        """Return a copy of a column that holds numbers, all of which a float keeps as they are; or else None."""
        column = self.columns[k]
        if column.dtype == object:
            return None
        values = column.astype(float)
        limit = np.inf if column.dtype.kind == "f" else 2**53
        return None if np.any(np.abs(values) >= limit) else values

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the number and the cells of each row below the header."""
        step = max(_BLOCK_CELLS // max(len(self.columns), 1), 16)
        for start in range(0, len(self.lines), step):
            span = slice(start, start + step)
            block = [self.cells(k, span) for k in range(len(self.columns))]
            yield from zip(self.lines[span].tolist(), map(list, zip(*block, strict=True)), strict=True)

    @cached_property
    def _digest(self) -> str:
        return digest(self.header, [texts(column) if column.dtype == object else column for column in self.columns])

    def __repr__(self) -> str:
        return f"<DataFrame {self._digest[:8]}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frame) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)


TableLike: TypeAlias = PathLike | pd.DataFrame
"""A table as a user gives it: a file or a DataFrame."""

TableSource: TypeAlias = Path | Frame
"""A table as the readers take it."""


def is_table_like(given: object) -> bool:
    """Say whether something is a path or a DataFrame, and not a plain collection of values."""
    return isinstance(given, str | os.PathLike | pd.DataFrame | Frame)


def table_source(given: object) -> TableSource:
    """Return a path or a DataFrame as the readers take it. A Series is a DataFrame of one column."""
    if isinstance(given, Frame):
        return given
    if isinstance(given, pd.DataFrame | pd.Series):
        return Frame(pd.DataFrame(given))
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"A table must be the path of a file or a pandas DataFrame, not {type(given).__name__}.")
    if _LABEL.fullmatch(str(given)):
        raise InputError(
            f"The kernel's table was a DataFrame, {given}, which a model does not keep. Give one that holds the "
            "training samples and the candidates as kernel_files, or a file with --kernel-file."
        )
    return Path(given).expanduser()


def _index_columns(frame: pd.DataFrame) -> list[tuple[object, pd.Index]]:
    """Return the name and the values of each level of the index, unless it repeats a column or only numbers rows.

    Whole numbers without a name do so if they are pandas' own, in any order, or if a column is named like ids.
    """
    has_ids = any(names_ids(_name(label)) for label in frame.columns)
    levels = []
    for k, label in enumerate(frame.index.names):
        level = frame.index.get_level_values(k)
        if label is None:
            are_whole = level.dtype.kind in "iu"
            is_left_out = are_whole and (has_ids or np.array_equal(np.sort(level), np.arange(len(level))))
        else:
            is_left_out = label in frame.columns and np.array_equal(texts(frame[label]), texts(level))
        if not is_left_out:
            levels.append((label, level))
    return levels


def _name(label: object) -> str:
    """Return a column's label as text. Underscores join the parts of one with several levels."""
    parts = np.fromiter(label if isinstance(label, tuple) else [label], object)
    return "_".join(filter(None, texts(parts))).removeprefix("#")


def _values(column: pd.Series | pd.Index) -> Array:
    """Return float64, integers or objects, whose texts are those of the column's file."""
    kind = column.dtype.kind
    if kind == "f":
        values: Array = column.to_numpy(getattr(column.dtype, "numpy_dtype", column.dtype), na_value=np.nan)
        # A float32 is written as 1.1, and not as 1.100000024.
        return values if values.dtype == float else values.astype(str).astype(float)
    if kind in "iu" and isinstance(column.dtype, np.dtype):
        return np.asarray(column)
    if kind in "mM":
        return np.where(column.isna(), "", np.asarray(column.astype(str), object))
    return np.asarray(column.astype(object))
