"""The genotypes as one kernel sees them: its markers, its missing calls, its codes and their weights.

Whatever lies along markers here covers only those that vary, which are all that a stored model keeps.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from scalegk.genotypes.calls import Calls, Recode, centred, checksums, has_calls
from scalegk.genotypes.markers import Coding, Markers
from scalegk.runtime.digest import digest
from scalegk.variables import Array, Flags, Floats, Indexes


class ByContent:
    """Equal where the digests are."""

    @cached_property
    def key(self) -> str:
        raise NotImplementedError

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByContent) and self.key == other.key


@dataclass(frozen=True, eq=False)
class View(ByContent):
    """The markers that are `kept` (None for all) and, with a `seed`, missing calls drawn at random."""

    kept: Flags | None = None
    seed: int | None = None

    @cached_property
    def key(self) -> str:
        return digest(self.kept, self.seed)

    def places(self, markers: Markers) -> Indexes:
        """Where the markers of this view that vary lie among all."""
        return np.flatnonzero(markers.varies)[slice(None) if self.kept is None else self.kept]

    def markers(self, markers: Markers) -> Markers:
        return markers if self.kept is None else markers[self.places(markers)]

    def calls(self, calls: Calls, markers: Markers) -> Calls:
        """A draw depends on the seed, the marker and the sample's own calls: not on tiles, order or ids."""
        calls = calls if self.kept is None else calls.take(self.places(markers))
        if self.seed is None:
            return calls
        markers = self.markers(markers)
        called = has_calls(calls, markers)
        salt = int(digest(self.seed)[:15], 16)
        keys = checksums(calls, markers).astype(np.int64).view(np.uint64) + np.uint64(salt)
        return calls.sampled(keys, called, np.cumsum(markers.varies).astype(np.uint64), markers)


@dataclass(frozen=True, eq=False)
class Codes(ByContent):
    """Z: the centred codes of a view's calls, each marker's times the root of its weight."""

    coding: Coding
    view: View = field(default_factory=View)
    weights: Floats | None = None

    @cached_property
    def key(self) -> str:
        return digest(self.coding.value, self.view.key, self.weights)

    def recode(self, seen: Markers) -> Recode:
        """`seen` holds the view's markers."""
        plain = centred(seen, self.coding)
        if self.weights is None:
            return plain
        roots = np.sqrt(seen.spread_out(self.weights))

        def weighted(dosage: Array, at: slice) -> Array:
            return plain(dosage, at) * roots[at, None]

        return weighted

    def matrix(self, calls: Calls, markers: Markers) -> Floats:
        """Z, (samples, markers), for few of either."""
        seen, calls = self.view.markers(markers), self.view.calls(calls, markers)
        return calls.recoded(self.recode(seen), slice(0, calls.markers))[seen.varies].T

    def project(self, calls: Calls, markers: Markers, effects: Floats) -> Floats:
        """Z·effects, for a block of vectors."""
        seen = self.view.markers(markers)
        return self.view.calls(calls, markers).project(self.recode(seen), seen.spread_out(effects))

    def back_project(self, calls: Calls, markers: Markers, weights: Floats) -> Floats:
        """Z'·weights."""
        seen = self.view.markers(markers)
        sums = self.view.calls(calls, markers).back_project(self.recode(seen), weights)
        return sums if seen.varies.all() else sums[seen.varies]


def distinct_rows(rows: Array) -> tuple[Array, Indexes, Indexes]:
    """The distinct genotypes, each sample's place among them, and their counts. Missing calls equal each other."""
    keys = np.fmax(rows, -1)
    keys = np.ascontiguousarray(whole if np.array_equal(whole := keys.astype(np.int8), keys) else keys)
    _, first, row, counts = np.unique(keys.view(f"V{keys[0].nbytes}")[:, 0], True, True, True)
    return rows[first], row, counts
