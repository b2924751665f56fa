"""Find out whether lazy calls are still those of a .bed, and which of its variants and samples they are.

Ids cannot show that: a user may rename samples, or shuffle the calls and leave the ids. So the answer is read from the
Dask graph, by following every chunk back to the file. Only plain indexing may lie on the way. Any other task, known or
not, means that the calls may have been changed, and they are then computed as any other array is.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from dask.core import istask

from scalegk.formats.genotypes.plink import ORIGIN, BedFile
from scalegk.runtime.graph import dask_array
from scalegk.typedefs import Indexes

_Places = tuple[Indexes, Indexes]
"""The places in the file of the variants and of the samples of a chunk."""

# Dask's tasks for indexing. The first two take part of a chunk. The third joins such parts, and puts them in order.
_INDEX = "dask.array.chunk", "getitem"
_LABELLED_INDEX = "dask.array._shuffle", "_getitem"
_MERGE = "dask.array._shuffle", "concatenate_arrays"


@dataclass(frozen=True, eq=False)
class BedSelection:
    """Some of the calls of a .bed, unchanged.

    Attributes
    ----------
    file
        The file.
    variants, samples
        Their places in the file, in the order of the Dataset. None stands for all, in the order of the file.
    """

    file: BedFile
    variants: Indexes | None = None
    samples: Indexes | None = None


def bed_selection(ds: xr.Dataset, calls: Any) -> BedSelection | None:
    """Return the part of a .bed that the `calls` of `ds` are, or None unless it is certain that they are one."""
    if "call_genotype" not in ds or ORIGIN not in ds["call_genotype"].encoding:
        return None
    array_name, file = ds["call_genotype"].encoding[ORIGIN]
    if not isinstance(calls, dask_array().Array) or calls.chunks[2:] != ((2,),):
        return None
    if calls.name == array_name:
        return BedSelection(file)

    tracer = _Tracer(calls.dask, array_name)
    rows, columns, _ = calls.numblocks
    try:
        chunks = [[tracer.places((calls.name, k, i, 0)) for i in range(columns)] for k in range(rows)]
        variants = [_common([variants for variants, _ in row]) for row in chunks]
        samples = [_common([samples for _, samples in column]) for column in zip(*chunks, strict=True)]
    except (_NoSelectionError, RecursionError):
        return None
    return BedSelection(file, _unless_all(variants, file.variants), _unless_all(samples, file.samples))


class _NoSelectionError(Exception):
    """The calls may be something else than a choice of the file's variants and samples."""


class _Tracer:
    """Does to places in the file what the tasks of a Dask graph would do to its calls.

    `array_name` names the Dask array that reads the file.
    """

    def __init__(self, graph: Any, array_name: str) -> None:
        self._graph = graph
        self._array_name = array_name
        self._places_of_key: dict[object, _Places] = {}
        self._results: dict[object, Indexes] = {}

    def places(self, key: object) -> _Places:
        """Return the variants and the samples that the chunk `key` holds."""
        if not _is_key(key):
            raise _NoSelectionError
        if key not in self._places_of_key:
            self._places_of_key[key] = self._follow(key)
        return self._places_of_key[key]

    def _follow(self, key: Any) -> _Places:
        task = _as_tuple(self._graph.get(key))
        if not (isinstance(task, tuple) and istask(task)):  # It can only be another name for a chunk.
            return self.places(task)
        function, *arguments = task
        if key[0] == self._array_name:
            variant_span, sample_span = arguments
            return self._once(_places_in_span, variant_span), self._once(_places_in_span, sample_span)
        name = getattr(function, "__module__", None), getattr(function, "__name__", None)
        if name == _INDEX and len(arguments) == 2:
            return self._index(*arguments)
        if name == _LABELLED_INDEX and len(arguments) == 2:
            _, selection = self._shared(arguments[1])
            return self._index(arguments[0], selection)
        if name == _MERGE and len(arguments) == 3:
            keys, order, axis = arguments
            return self._merge(function, keys, self._shared(order), axis)
        raise _NoSelectionError

    def _shared(self, argument: Any) -> Any:
        """Return the value of an argument. Newer Dask stores one that tasks share once, under a key of its own."""
        if not isinstance(argument, str):
            return argument
        node = self._graph.get(argument)
        return getattr(node, "value", node)

    def _index(self, key: object, selection: Any) -> _Places:
        if not _is_plain_selection(selection):
            raise _NoSelectionError
        variants, samples = self.places(key)
        return self._choose(variants, selection[0]), self._choose(samples, selection[1])

    def _choose(self, places: Indexes, index: slice | Indexes) -> Indexes:
        if isinstance(index, slice) and index == slice(None):
            return places
        return self._once(operator.getitem, places, index)

    def _merge(self, merge: Callable[..., Indexes], keys: Sequence[object], order: Any, axis: int) -> _Places:
        variants, samples = zip(*map(self.places, keys), strict=True)
        if axis == 0:
            return self._once(_merged, merge, order, *variants), _common(samples)
        if axis == 1:
            return _common(variants), self._once(_merged, merge, order, *samples)
        raise _NoSelectionError

    def _once(self, function: Callable[..., Indexes], *arguments: Any) -> Indexes:
        """Make a call, unless it was made before with these very arguments.

        All the chunks of a row or of a column ask for the same places, so this keeps the memory in proportion to the
        sides of the matrix. The graph or this tracer holds every argument, and so no id is used twice.
        """
        identities = [repr(value) if isinstance(value, slice) else id(value) for value in arguments]
        call = function, *identities
        if call not in self._results:
            self._results[call] = function(*arguments)
        return self._results[call]


def _as_tuple(node: Any) -> Any:
    """Return a task of newer Dask, which is an object, as older Dask has it: a tuple in which keys stand bare."""
    match type(node).__name__:
        case "Task" if not node.kwargs:
            return (node.func, *map(_as_tuple, node.args))
        case "Task":
            raise _NoSelectionError
        case "List":
            return [_as_tuple(part) for part in node.args]
        case "TaskRef":
            return node.key
        case "Alias":
            return node.target
    return node


def _is_key(value: object) -> bool:
    return isinstance(value, tuple) and len(value) > 1 and isinstance(value[0], str)


def _is_plain_selection(selection: Any) -> bool:
    """Say whether an index only chooses variants or samples of a chunk, and keeps both alleles of each call."""
    if not isinstance(selection, tuple) or len(selection) != 3:
        return False
    alleles = selection[2]
    if not isinstance(alleles, slice) or range(2)[alleles] != range(2):
        return False
    # NumPy would pair two lists of places, and not cross them.
    lists = [index for index in selection[:2] if not isinstance(index, slice)]
    return len(lists) <= 1 and all(isinstance(index, np.ndarray) and index.ndim == 1 for index in lists)


def _places_in_span(span: slice) -> Indexes:
    return np.arange(span.start, span.stop)


def _merged(merge: Callable[..., Indexes], order: Any, *parts: Indexes) -> Indexes:
    """Join places with Dask's own function, so that they get the order that it gives the calls."""
    return merge(list(parts), order, 0)


def _common(places_of_chunks: Sequence[Indexes]) -> Indexes:
    """Return the places that chunks side by side share. If they differ, the chunks form no grid over the file."""
    first = places_of_chunks[0]
    if not all(places is first or np.array_equal(places, first) for places in places_of_chunks):
        raise _NoSelectionError
    return first


def _unless_all(places_of_chunks: list[Indexes], count: int) -> Indexes | None:
    """Join the places of chunks, or return None if they are all of the file's `count`, in its order."""
    places = np.concatenate(places_of_chunks)
    return None if np.array_equal(places, np.arange(count)) else places
