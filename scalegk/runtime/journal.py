"""A record of costly evaluations, which a job that is run again replays instead of repeating."""

from collections.abc import Callable

import numpy as np

from scalegk.runtime.places import Place
from scalegk.runtime.shelf import checksum
from scalegk.runtime.store import read_json, write_json
from scalegk.variables import Floats


class Journal:
    """Maps vectors to vectors, in one small file."""

    def __init__(self, folder: Place, name: str) -> None:
        self.folder, self.file, self.replayed = folder, folder / name, 0
        saved = read_json(self.file)
        whole = isinstance(saved, dict) and saved.get("checksum") == _digest(saved.get("entries"))
        self._entries: list[list[list[float]]] = saved["entries"] if whole else []

    def recall(self, argument: Floats, evaluate: Callable[[], Floats]) -> Floats:
        """The recorded result for `argument`, give or take rounding, or else that of `evaluate`."""
        for known, result in self._entries:
            if len(known) == len(argument) and np.allclose(known, argument, rtol=1e-10, atol=0):
                self.replayed += 1
                return np.array(result)
        values = evaluate()
        self._entries.append([argument.tolist(), values.tolist()])
        write_json(self.file, {"entries": self._entries, "checksum": _digest(self._entries)}, self.folder)
        return values


def _digest(entries: object) -> int:
    return checksum(repr(entries).encode())
