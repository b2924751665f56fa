"""Put the labels of generations, years, seasons and dates in the order that people would, and count dates in days."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, pairwise
from typing import Any

import numpy as np

from scalegk.errors import InputError, quoted
from scalegk.formats.tables.text import number
from scalegk.typedefs import Floats

_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%d%b%Y")
_PLAIN_MONTHS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%b %y")
_READINGS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))
_DATE = re.compile(r"\d{1,4}([/.-])\d{1,2}\1\d{2,4}")
_TIME = re.compile(r"[T ](\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?.*", re.IGNORECASE)
_EPOCH = datetime(1970, 1, 1)
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_CROSS = re.compile(r"p\d?|(?:bc(\d+))?[ _-]?(?:f(\d+))?")
_FOUNDERS = re.compile(r"base|founders?|parents?")
_WORD_ORDER = (
    "jan january feb february mar march apr april may jun june jul july aug august sep sept september oct october "
    "nov november dec december spring summer autumn fall early mid middle late old young new first second third "
    "fourth fifth"
)
_WORDS = _WORD_ORDER.split()
_FOUNDER_PART = (-1, "")
_REMEDY = "Give the generations as numbers, or as dates in the form 2024-03-28."


def chronological_ranks(labels: Iterable[str], column: str) -> dict[str, int]:
    """Return each label's rank, from the earliest. Labels of the same time, such as 3 and 03, have the same rank.

    Labels whose order is in doubt are an error that names the `column`.
    """
    distinct = sorted(set(labels))
    keys = _as_numbers(distinct) or _as_dates(distinct, column) or _as_crosses(distinct) or _as_names(distinct, column)
    return _ranks(keys)


def days_of_dates(labels: Sequence[str], column: str) -> dict[str, float] | None:
    """Return the days from 1970-01-01 to each of some different dates, or None if the first label is no date.

    A time of day adds its fraction. Dates that can be read in two ways are an error that names the `column`.
    """
    all_forms = [*_PLAIN_DATES, *chain.from_iterable(_READINGS)]
    if not labels or not (_date(labels[0], all_forms) or _DATE.fullmatch(labels[0])):
        return None
    day_of = {label: _TIME.sub("", label) for label in labels}
    days = list(dict.fromkeys(day_of.values()))
    readings = [_leading_dates(days, [*_PLAIN_DATES, *reading]) for reading in _READINGS]
    dates = max(readings, key=len)
    if len(dates) < len(days):
        raise InputError(
            f"The column {column!r} starts with dates such as {days[0]!r}, but {days[len(dates)]!r} is no date of that "
            "form. Correct it, or name it as a missing-value code (--missing)."
        )
    for other in readings:
        if len(other) == len(days) and other != dates:
            day = next(day for day in days if other[day] != dates[day])
            raise InputError(
                f"The dates in {column!r} can be read in several ways: {day!r} may be {dates[day]:%Y-%m-%d} or "
                f"{other[day]:%Y-%m-%d}. Write them in the form 2024-03-28."
            )
    return {label: (dates[day] - _EPOCH).days + _share_of_day(label) for label, day in day_of.items()}


def days_of_packed_dates(values: Floats) -> Floats | None:
    """Return the days from 1970-01-01 if all the numbers are dates such as 20240328, and otherwise None."""
    is_given = ~np.isnan(values)
    given = values[is_given]
    if not len(given) or given.min() < 19000101 or given.max() > 21001231 or np.any(given % 1):
        return None
    distinct, places = np.unique(given, return_inverse=True)
    dates = _leading_dates([f"{value:.0f}" for value in distinct], ["%Y%m%d"])
    if len(dates) < len(distinct):
        return None
    days = values.copy()
    days[is_given] = np.array([(date - _EPOCH).days for date in dates.values()])[places]
    return days


def _share_of_day(label: str) -> float:
    """Return the part of a day that has passed at a label's time, on its own clock; or 0 if it has no time."""
    time = _TIME.search(label)
    if time is None:
        return 0.0
    hours, minutes, seconds, half = time.groups()
    hour = int(hours) % 12 + 12 * (half.casefold() == "pm") if half else int(hours)
    return (hour + int(minutes) / 60 + float(seconds or 0) / 3600) / 24


def _leading_dates(labels: Sequence[str], formats: Sequence[str]) -> dict[str, datetime]:
    """Return the date of each label, up to the first that fits none of the `formats`."""
    dates = {}
    for label in labels:
        date = _date(label, formats)
        if date is None:
            break
        dates[label] = date
    return dates


def _ranks(keys: Mapping[str, Any]) -> dict[str, int]:
    """Return the rank of each label's key among the different keys."""
    rank_of_key = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
    return {label: rank_of_key[key] for label, key in keys.items()}


def _as_numbers(labels: Sequence[str]) -> Mapping[str, Any]:
    """Return each label's number, or nothing unless all are numbers. The other `_as_` functions do likewise."""
    numbers = {}
    for label in labels:
        parsed = number(label)
        if parsed is None:
            return {}
        numbers[label] = parsed[0]
    return numbers


def _as_dates(labels: Sequence[str], column: str) -> Mapping[str, Any]:
    """Read all labels with the day first, with the month first and with the year first. Valid readings must agree."""
    orders = []
    for reading in _READINGS:
        dates = _leading_dates(labels, [*_PLAIN_DATES, *_PLAIN_MONTHS, *reading])
        if len(dates) == len(labels):
            orders.append(_ranks(dates))
    if doubtful := [label for label in labels if len({order[label] for order in orders}) > 1]:
        raise InputError(
            f"The dates in {column!r} can be read in several ways, such as day/month and month/day, which put "
            f"{quoted(doubtful)} in different orders. {_REMEDY}"
        )
    if not orders and any(_DATE.match(label) for label in labels):
        raise InputError(f"The labels in {column!r} are not all dates of one form: {quoted(labels, 10)}. {_REMEDY}")
    return orders[0] if orders else {}


def _date(label: str, formats: Sequence[str]) -> datetime | None:
    """Read a label, less any time of day, in the first of the `formats` that fits."""
    words = re.sub(r"[/.,\s-]+", " ", _TIME.sub("", label))
    for form in formats:
        with suppress(ValueError):
            return datetime.strptime(words, form)
    return None


def _as_crosses(labels: Sequence[str]) -> Mapping[str, Any]:
    """Count the generations since the parents: F1 is the first, F2 and BC1 are the second, and BC1F2 is the third."""
    generations = {}
    for label in labels:
        cross = _CROSS.fullmatch(label.casefold())
        if cross is None:
            return {}
        backcrosses, filial = cross.groups()
        if filial is None:
            filial = 1 if backcrosses else 0  # BC1 is short for BC1F1.
        generations[label] = int(backcrosses or 0) + int(filial)
    return generations if any(generations.values()) else {}


def _as_names(labels: Sequence[str], column: str) -> Mapping[str, Any]:
    """Order by any year, and then by the numbers and words from left to right. Founders come first."""
    dated = all(_YEAR.search(label) for label in labels)
    keys = {label: _parts(label, dated) for label in labels}
    for earlier, later in pairwise(sorted(keys, key=keys.__getitem__)):
        if _order_rests_on_spelling(keys[earlier], keys[later]):
            raise InputError(f"Cannot tell whether {earlier!r} or {later!r} comes first in {column!r}. {_REMEDY}")
    return keys


def _order_rests_on_spelling(earlier: Sequence[tuple[float, str]], later: Sequence[tuple[float, str]]) -> bool:
    """Say whether the first parts that differ include an unknown word of more than two letters."""
    for part, later_part in zip(earlier, later, strict=False):
        if part != later_part:
            return part != _FOUNDER_PART and max(len(part[1]), len(later_part[1])) > 2
    return False


def _parts(label: str, dated: bool) -> tuple[tuple[float, str], ...]:
    """Return a rank for each number or known word, and the text of any other word."""
    label = label.casefold()
    if _FOUNDERS.fullmatch(label):
        return (_FOUNDER_PART,)
    year = _YEAR.findall(label)[:1] if dated else []
    tokens = year + re.findall(r"\d+|[^\W\d_]+", label)
    parts = []
    for token in tokens:
        if token.isdecimal():
            parts.append((float(token), ""))
        elif token in _WORDS:
            parts.append((float(_WORDS.index(token)), ""))
        else:
            parts.append((float("inf"), token))
    return tuple(parts)
