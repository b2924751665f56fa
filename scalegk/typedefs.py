"""The types of arrays and paths that all layers use in their annotations."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]
Flags = NDArray[np.bool_]
Texts = NDArray[np.object_]
Array = NDArray[Any]

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

Names = str | Iterable[str]


def listed(names: Names | None) -> list[str]:
    """Return one name, several names, an array of them or None as a list."""
    if names is None:
        return []
    if isinstance(names, str):
        return [names]
    return list(np.asarray(names).ravel().tolist() if hasattr(names, "__array__") else names)
