"""The list of crosses that a model of parents is to predict."""

import os
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from scalegk.errors import InputError, quoted
from scalegk.formats.layout import texts
from scalegk.formats.tables.frames import Frame
from scalegk.formats.tables.phenotypes import read_crosses
from scalegk.formats.tables.text import MissingCodes
from scalegk.inference.blup.crosses import Crosses
from scalegk.kernels.terms import KernelTerms
from scalegk.names import OWN_ID
from scalegk.typedefs import Flags, PathLike, Texts

CrossesLike: TypeAlias = PathLike | Mapping[str, Iterable[Any]] | pd.DataFrame


def crosses_of(given: CrossesLike, terms: KernelTerms, candidates: Texts, tested: Crosses) -> Crosses:
    """Return the crosses in a table with the model's columns of parents, which name some of the `candidates`.

    A cross is the `tested` entry that has its parents and, if the table has ids, its id.
    """
    if isinstance(given, str | os.PathLike):
        table = read_crosses(Path(given).expanduser(), None, MissingCodes(None), terms.parents)
        columns = {name: column.labels for name, column in table.columns.items()}
        if table.id_column:
            columns[table.id_column] = table.ids
        if table.id_column.casefold() not in ("", *map(str.casefold, terms.parents)):
            columns[OWN_ID] = table.ids
    elif isinstance(given, pd.DataFrame):
        frame = Frame(given)
        columns = {name or OWN_ID: texts(frame.cells(k)) for k, name in enumerate(frame.header)}
    else:
        columns = {str(name): texts(list(given[name])) for name in given}
    columns = {name.casefold(): labels for name, labels in columns.items()}
    if lacking := [name for name in terms.parents if name.casefold() not in columns]:
        raise InputError(f"The list of crosses lacks the column {quoted(lacking)}, which names a parent in the model.")
    parents = {name: columns[name.casefold()] for name in terms.parents}
    if len({len(labels) for labels in columns.values()}) > 1 or not len(parents[terms.parents[0]]):
        raise InputError("The list of crosses needs at least one, and the same number of ids in each column.")
    of_parents = (labels for name, labels in columns.items() if name in map(str.casefold, parents))
    ids = columns.get(OWN_ID, reduce(lambda left, right: left + ":" + right, of_parents))
    crosses = Crosses(ids, parents).found_among(tested, by_ids=OWN_ID in columns)
    require_parents(crosses, candidates, np.ones(len(candidates), bool))
    return crosses


def require_parents(crosses: Crosses, candidates: Texts, known: Flags) -> None:
    """Refuse crosses with a parent that is not among the `known` candidates."""
    for column, parents in crosses.parents.items():
        if len(strangers := parents[~pd.Index(parents).isin(candidates[known])]):
            raise InputError(
                f"The crosses have {quoted(dict.fromkeys(strangers))} as {column!r}, who have no genotypes among the "
                "candidates. Give genotypes that hold all the parents, tested or not."
            )
