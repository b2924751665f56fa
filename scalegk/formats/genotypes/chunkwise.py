"""Go through the calls that a `CallWriter` gives, in memory or not, in pieces of a bounded size."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, Self

import dask.local
import numpy as np

from scalegk.formats import layout
from scalegk.runtime.graph import dask_array
from scalegk.runtime.progress import stage
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array, Flags

Visitor = Callable[[slice, slice, Array], None]
"""Takes the rows and the columns that a chunk covers, and the chunk."""


def visit_chunks(values: Any, visit: Visitor) -> None:
    """Give each chunk of a matrix to `visit`, in any order, one at a time and in this process."""
    if isinstance(values, np.ndarray):
        for rows, columns in _spans(values):
            visit(rows, columns, values[rows, columns])
        return
    row_spans, column_spans = (Tiling(sizes).slices for sizes in values.chunks)
    with stage("Checking the calls", len(row_spans) * len(column_spans)) as advance:

        def visit_and_advance(rows: slice, columns: slice, chunk: Array) -> None:
            if chunk.size:
                visit(rows, columns, chunk)
            advance()

        visits = {
            ("visit", i, j): (partial(visit_and_advance, rows, columns), (values.name, i, j))
            for (i, rows), (j, columns) in product(enumerate(row_spans), enumerate(column_spans))
        }
        dask.local.get_sync(dict(values.__dask_graph__()) | visits, list(visits))


@dataclass(frozen=True)
class Span:
    """The least and the greatest of some values, which are NaN if all are missing, and whether any is not whole."""

    low: float
    high: float
    has_fractions: bool

    @classmethod
    def of(cls, values: Any) -> Self:
        """Go through a matrix once."""
        extremes = []
        has_fractions = False

        def note(_rows: slice, _columns: slice, chunk: Array) -> None:
            nonlocal has_fractions
            extremes.extend([np.fmin.reduce(chunk, axis=None), np.fmax.reduce(chunk, axis=None)])
            has_fractions = has_fractions or bool(np.any(np.floor(chunk) < chunk))

        visit_chunks(values, note)
        return cls(float(np.fmin.reduce(extremes)), float(np.fmax.reduce(extremes)), has_fractions)


def first_flagged(values: Any, flag: Callable[[slice, Array], Flags]) -> tuple[int, int, Any]:
    """Return the row, column and value of the first entry that is flagged. `flag` takes rows and their chunk."""
    firsts = []

    def note(rows: slice, columns: slice, chunk: Array) -> None:
        flags = flag(rows, chunk)
        row, column = np.unravel_index(flags.argmax(), flags.shape)
        if flags[row, column]:
            firsts.append((rows.start + int(row), columns.start + int(column), chunk[row, column]))

    visit_chunks(values, note)
    return min(firsts)


def allele_indexes(codes: Any, by_marker: Array, convert: Callable[[Array, Array], Array], ploidy: int) -> Any:
    """Return ``convert(codes, by_marker)``, (variants, samples, ploidy), which is lazy if the codes are."""
    if isinstance(codes, np.ndarray):
        calls = np.empty((*codes.shape, ploidy), np.int8)
        for rows, columns in _spans(codes):
            calls[rows, columns] = convert(codes[rows, columns], by_marker[rows])
        return calls
    array = dask_array()
    lazy_by_marker = array.from_array(by_marker, codes.chunks[:1], name=False)
    options = {"new_axes": {"k": ploidy}, "meta": np.empty((0, 0, 0), np.int8), "name": f"alleles-{uuid.uuid4().hex}"}
    return array.blockwise(convert, "ijk", codes, "ij", lazy_by_marker, "i", **options)


def _spans(values: Array) -> list[tuple[slice, slice]]:
    rows = Tiling.regular(values.shape[0], layout.CHUNKS["variants"])
    columns = Tiling.regular(values.shape[1], layout.CHUNKS["samples"])
    return list(product(rows.slices, columns.slices))
