"""Stop a run at values that are probably faults of typing or coding, and say where they are."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.errors import InputError, quoted
from scalegk.formats.attributes import COLUMN_OF
from scalegk.formats.tables.text import spelt_alike
from scalegk.formats.tables.wild_values import missing_codes, slips
from scalegk.typedefs import Array, Flags, Floats, Indexes, Texts

ORIGINS = "scalegk_origins"
"""In a Dataset's encoding, the `Origin` of each numeric column that was read from a file."""

_SMALLEST_GROUP = 20  # records, for a level to be screened by itself
_SHOWN = 8  # places that an error names


@dataclass(frozen=True, eq=False)
class Origin:
    """A numeric column as its file had it.

    Attributes
    ----------
    file
        The name of the file.
    ids, values, rows
        The id, the value and the row number of each cell.
    vouched_for
        Values that the user has said are real.
    codes
        Values that the file's format says may not be.
    """

    file: str
    ids: Texts
    values: Floats
    rows: Indexes
    vouched_for: Sequence[float] = ()
    codes: Sequence[float] = ()


def require_distinct_levels(name: str, labels: Texts) -> None:
    """Stop at levels that differ only in case or spaces, since each would get an effect of its own."""
    if alike := spelt_alike(labels):
        shown = "; ".join(quoted(spellings) for spellings in alike[:_SHOWN])
        raise InputError(
            f"The column {name!r} has levels that differ only in case or spaces: {shown}. Spell each level one way "
            "or, if they are different levels, give them clearly different names."
        )


def require_plausible(
    ds: xr.Dataset, name: str, values: Floats, ids: Texts, groupings: Sequence[Indexes] = (), covariate: bool = False
) -> None:
    """Stop at missing codes and slips among the `values` of the variable `name`, which belong to the samples `ids`.

    Each of the `groupings` numbers the records' levels of a factor. Where the levels have very different means, as
    sites may, each is screened by itself as well.
    """
    origin = ds.encoding.get(ORIGINS, {}).get(name)
    vouched_for = origin.vouched_for if origin else ()
    codes_of_format = origin.codes if origin else ()
    measured = ~np.isnan(values) & ~np.isin(values, vouched_for)
    for rows in _parts(values, measured, groupings):
        part = values[rows]
        codes = missing_codes(part) or [code for code in codes_of_format if code in part]
        if not codes and COLUMN_OF in ds[name].attrs:  # A principal component may set a few samples far apart.
            continue
        wild = np.isin(part, codes) if codes else slips(part, may_be_skewed=covariate)
        if not wild.any() or (not codes and _are_a_group(ds, name, part[wild])):
            continue
        places = _places(name, origin, ids[rows[wild]], part[wild])
        rest = part if wild.all() else part[~wild]
        others = f"the other values ({rest.min():g} to {rest.max():g})"
        if codes:
            remedy = _options_for_codes(name, codes) if origin else "make it NaN"
            raise InputError(
                f"{places}: {_listed(codes)} looks like a code for a missing value among {others}. If it is one, "
                f"{remedy}; if it is a real value, give --keep-outliers."
            )
        raise InputError(
            f"{places}: {_listed(part[wild].tolist())} lies far outside {others}, as if a decimal point had slipped. "
            "Correct it, or name a code for a missing value with --missing. If it is real, give --keep-outliers."
        )


def _options_for_codes(name: str, codes: Sequence[float]) -> str:
    """Tell the user which options make these codes missing values."""
    in_all_columns = " ".join(f"--missing {code:.12g}" for code in codes)
    in_one_column = f"{name}={codes[0]:.12g}"
    if re.search(r"[^\w=.-]", in_one_column):  # A shell needs quotes.
        in_one_column = repr(in_one_column)
    return f"give {in_all_columns} (or --missing {in_one_column}, for this column alone)"


def _parts(values: Floats, measured: Flags, groupings: Sequence[Indexes]) -> Iterator[Indexes]:
    """Yield all measured rows, and then those of each large level of a factor that accounts for most of the spread."""
    rows = np.flatnonzero(measured)
    yield rows
    if len(rows) <= _SMALLEST_GROUP:
        return
    for levels in groupings:
        column = pd.Series(values[rows])
        by_level = column.groupby(levels[rows])
        within = (column - by_level.transform("median")).abs().mean()
        overall = (column - column.median()).abs().mean()
        if 2 * within < overall:
            yield from (rows[places] for places in by_level.indices.values() if len(places) >= _SMALLEST_GROUP)


def _are_a_group(ds: xr.Dataset, name: str, wild: Floats) -> bool:
    """Say whether another column sets the wild values apart, as it does those of a small site with its own mean."""
    flags = np.isin(ds[name].values, wild)
    if len(np.unique(wild)) < 2 or not flags.any():
        return False
    for other, variable in ds.variables.items():
        if other != name and variable.dims == ds[name].dims:
            labels: Array = variable.values
            levels = pd.unique(labels[flags])
            members = pd.Series(labels).isin(levels).to_numpy() & ds[name].notnull().values
            if 2 * len(levels) <= flags.sum() and flags[members].mean() > 0.8:
                return True
    return False


def _places(name: str, origin: Origin | None, ids: Texts, values: Floats) -> str:
    """Name the rows of the file, if it still has these values, and otherwise the samples."""
    if origin is not None:
        wanted = set(zip(ids, values, strict=True))
        cells = zip(origin.ids, origin.values, origin.rows, strict=True)
        if rows := sorted(row for sample, value, row in cells if (sample, value) in wanted):
            shown = ", ".join(f"row {row}" for row in rows[:_SHOWN])
            rest = f" and {len(rows) - _SHOWN:,} more" if len(rows) > _SHOWN else ""
            return f"{origin.file}, {shown}{rest}, column {name!r}"
    return f"{name!r} of {quoted(dict.fromkeys(ids), _SHOWN)}"


def _listed(values: Sequence[float]) -> str:
    """Name the different values as the subject of a sentence."""
    shown = [f"{value:.12g}" for value in dict.fromkeys(values)]
    return shown[0] if len(shown) == 1 else f"each of {', '.join(shown[:_SHOWN])}"
