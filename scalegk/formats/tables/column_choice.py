"""Which columns of a wide table to read: those that a model names, and a few that group its records."""

import re
from collections.abc import Iterable, Sequence
from itertools import combinations, islice

from scalegk.formats.tables.text import MISSING, number, tidy

_JOINING_SIGNS = re.compile(r"[:@+,]")
_MOST_PARTS = 8  # of one column's name, between such signs
_MOST_GROUPINGS = 16


class WantedColumns:
    """The columns that some `names` stand for, in any case of letters. With None, all are wanted.

    A name may be written as in a model, where ``herd:year@milk`` has three columns. Since a column's own name may hold
    those signs too, every run of its parts counts.
    """

    def __init__(self, names: Iterable[str] | None) -> None:
        self.are_all = names is None
        self._names: set[str] = set()
        for name in map(str, names or ()):
            cuts = [-1, *(sign.start() for sign in _JOINING_SIGNS.finditer(name)), len(name)]
            runs = [name[cuts[i] + 1 : cuts[j]] for i, j in combinations(range(len(cuts)), 2) if j - i <= _MOST_PARTS]
            self._names.update(tidy(run).casefold() for run in (name, *runs))

    def __contains__(self, name: str) -> bool:
        return self.are_all or name.casefold() in self._names


def groupings_among(first_cells: Sequence[list[str]]) -> list[int]:
    """Return the places of the first few columns whose first cells repeat labels, as those of sites do.

    A model need not name them. They show that a few far values are those of one small site, and that blocks recur.
    """
    places = (k for k, cells in enumerate(first_cells) if 2 * len(set(cells)) <= len(cells) and are_labels(cells))
    return list(islice(places, _MOST_GROUPINGS))


def are_labels(cells: list[str]) -> bool:
    """Say whether some cells are not all missing, and are text or whole numbers."""
    given = set(cells) - MISSING
    return bool(given) and (all(map(str.isdecimal, given)) or not all(map(number, given)))
