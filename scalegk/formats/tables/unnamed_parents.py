"""Find the individual and its parents among the columns of a pedigree whose header, if it has one, does not say."""

import re

import numpy as np

from scalegk.formats.tables.parent_codes import parent
from scalegk.typedefs import Texts

_YEAR_OR_DATE = re.compile(r"(19|20)\d\d(\.0|(0[1-9]|1[0-2])[0-3]\d)?|\d{1,4}([/.-])\d{1,2}\4\d{1,4}( [\d:]+)?")
_SEXES = ({"1", "2"}, {"m", "f"}, {"m", "w"}, {"male", "female"})


def find_trio(cells: Texts) -> list[int] | None:
    """Return the places of the individual, its sire and its dam among (rows, columns), or None if they are in doubt.

    Columns of years, dates and sexes are set aside, since with numbered animals they would pass for parents. Unless
    the first three are all that is left, the individuals must be first or second, and the next two alone name them.
    """
    given = [set(filter(parent, set(column))) for column in cells.T]
    places = [k for k, labels in enumerate(given) if (labels or k < 3) and not _describes_individuals(labels)]
    if places == [0, 1, 2]:
        return places
    for start in (0, 1) if len(places) > 2 else ():
        individuals, *later = places[start:]
        if len(later) < 2 or 10 * len(given[individuals]) < 9 * len(cells):
            continue
        are_parents = [_names_parents(cells[:, k], cells[:, individuals], given[k], given[individuals]) for k in later]
        if all(are_parents[:2]) and not any(are_parents[2:]):
            return [individuals, *later[:2]]
    return None


def _describes_individuals(labels: set[str]) -> bool:
    """Say whether a column's different labels are years, dates or the two sexes."""
    are_dates = bool(labels) and all(map(_YEAR_OR_DATE.fullmatch, labels))
    return are_dates or (len(labels) == 2 and set(map(str.casefold, labels)) in _SEXES)


def _names_parents(column: Texts, own_ids: Texts, labels: set[str], individuals: set[str]) -> bool:
    """Say whether many of a column's different `labels` are `individuals`, and not those of their own rows."""
    return bool(labels) and 4 * len(labels & individuals) >= len(labels) and bool(np.mean(column == own_ids) < 0.5)
