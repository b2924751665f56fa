"""What batches say of their samples or variants besides the calls, such as sexes, joined into one table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from scalegk.formats import layout
from scalegk.typedefs import Array, Flags, Indexes


class Columns:
    """Columns along an axis that grows. What is not known is NaN among numbers, and "" among texts."""

    def __init__(self) -> None:
        self._values: dict[str, Array] = {}
        self._types: dict[str, Any] = {}
        self._disputed: dict[str, Flags] = {}
        self._length = 0

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __getitem__(self, name: str) -> Array:
        return self._values[name]

    def grow(self, length: int) -> None:
        """Lengthen the axis, with nothing known of the new places."""
        added = length - self._length
        for name, values in self._values.items():
            self._values[name] = np.concatenate([values, _unknown(added, values)])
            self._disputed[name] = np.pad(self._disputed[name], (0, added))
        self._length = length

    def add(self, name: str, places: Indexes, given: Array, first_holds: bool) -> Mapping[int, str]:
        """Fill what is not known at some `places`. Return a note, by position in `given`, of each value that differs.

        Such a value and the earlier one both become unknown, unless the `first_holds`.
        """
        self._types[name] = (
            np.result_type(self._types.get(name, given.dtype), given.dtype) if _is_numeric(given) else object
        )
        if name not in self._values:
            self._values[name] = _unknown(self._length, given)
            self._disputed[name] = np.zeros(self._length, bool)
        if _is_numeric(given) and _is_numeric(self._values[name]):
            given = given.astype(float)
        else:
            given = layout.texts(given)
            if _is_numeric(self._values[name]):
                self._values[name] = layout.texts(self._values[name])
        values = self._values[name]
        earlier = values[places]
        fills = ~_is_known(earlier) & ~self._disputed[name][places]
        values[places[fills]] = given[fills]
        differing = np.flatnonzero(_is_known(earlier) & _is_known(given) & (earlier != given))
        if not first_holds:
            values[places[differing]] = _unknown(len(differing), values)
            self._disputed[name][places[differing]] = True
        pairs = zip(differing.tolist(), layout.texts(earlier[differing]), layout.texts(given[differing]), strict=True)
        return {k: f"{name} was {before} and is {now} here" for k, before, now in pairs}

    def take(self, order: Indexes) -> None:
        """Put the places in another order."""
        self._values = {name: values[order] for name, values in self._values.items()}
        self._disputed = {name: flags[order] for name, flags in self._disputed.items()}

    def arrays(self) -> dict[str, Array]:
        """Return the columns. Numbers have the type in which they came, unless that cannot hold a NaN among them."""
        return {
            name: values.astype(self._types[name]) if _is_known(values).all() else values
            for name, values in self._values.items()
        }


def _is_numeric(values: Array) -> bool:
    return values.dtype.kind in "fiub"


def _is_known(values: Array) -> Flags:
    return ~pd.isna(values) if _is_numeric(values) else values != ""


def _unknown(count: int, like: Array) -> Array:
    return np.full(count, np.nan) if _is_numeric(like) else np.full(count, "", object)
