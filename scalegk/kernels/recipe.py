"""The fields of a kernel or a method: what a user may set, as text or as a Python value, and what is learnt."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import pandas as pd
import xarray as xr

from scalegk.errors import InputError
from scalegk.formats.tables.frames import Frame, is_table_like
from scalegk.runtime.digest import digest

REML = "reml"
RULES = {"local": 0.12, "global": 0.90}
"""The mean similarities of Morota et al. (2014)."""

# The keys of a field's metadata. A kernel's field that is neither a `setting` nor `learned`, such as the factors of a
# product, declares its stored name as field(metadata={STORED_AS: "name"}).
CONVERT = "convert"
STORED_AS = "stored as"
OPTIONAL = "optional"

Convert = Callable[[Any], Any]
"""A function that returns a setting's value, or raises ValueError with what the setting needs."""

_MOST_LABELS_SHOWN = 40


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """An immutable value that a SPEC names, and whose settings are checked when it is made.

    Attributes
    ----------
    name
        The name that a SPEC gives the class.
    what
        What messages call it, such as "kernel" or "method".
    """

    name: ClassVar[str] = ""
    what: ClassVar[str]

    def __post_init__(self) -> None:
        for item in fields(self):
            if CONVERT not in item.metadata:
                continue
            value = getattr(self, item.name)
            # A default may stand for "not set", and so need not be a value that a user could give.
            if type(value) is type(item.default) and value == item.default:
                continue
            try:
                converted = item.metadata[CONVERT](value)
            except ValueError as needs:
                raise InputError(
                    f"The parameter {item.name} of the {self.name} {self.what} needs {needs}, not {value!r}."
                ) from None
            object.__setattr__(self, item.name, converted)

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """Return the names that a SPEC may set, with their defaults."""
        return {item.name: item.default for item in fields(cls) if CONVERT in item.metadata}

    @property
    def spec(self) -> str:
        """The text that stands for this recipe on the command line."""
        settings = []
        for parameter, default in self.parameters().items():
            value = getattr(self, parameter)
            if value != default:
                settings.append(f"{parameter}={as_text(value)}")
        return f"{self.name}:{','.join(settings)}" if settings else self.name


def setting(default: Any, convert: Convert, optional: bool = False) -> Any:
    """Declare a field that a user may set. Its name is public, and is also its name in a saved model.

    It may be `optional`, as a `learned` field may.
    """
    return field(default=default, metadata={CONVERT: convert, OPTIONAL: optional})


def learned(default: Any = 0.0, *, stored_as: str | None, optional: bool = False) -> Any:
    """Declare a field that comes from the data, and that a SPEC cannot set.

    Parameters
    ----------
    default
        Its value before anything is learnt.
    stored_as
        Its name in saved models and in the keys of stored kernels, which must never change; or None if it is in
        neither.
    optional
        Whether to leave it out of both while it has its default. A field that is added to a released kernel must be
        optional, or that kernel's keys would change.
    """
    return field(default=default, repr=False, compare=False, metadata={STORED_AS: stored_as, OPTIONAL: optional})


def _number(needs: str, is_allowed: Callable[[float], bool]) -> Convert:
    """Return a converter to a finite float that `is_allowed`. `needs` says so in words."""

    def convert(value: Any) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError):
            raise ValueError(needs) from None
        if not (math.isfinite(number) and is_allowed(number)):
            raise ValueError(needs)
        return number

    return convert


def between(low: float, high: float) -> Convert:
    """Return a converter to a number from `low` to `high`, both included."""
    return _number(f"a number from {low:g} to {high:g}", lambda number: low <= number <= high)


def whole(low: int, high: int) -> Convert:
    """Return a converter to an integer from `low` to `high`, both included."""
    needs = f"a whole number from {low} to {high:,}"
    to_number = _number(needs, lambda number: low <= number <= high and number.is_integer())
    return lambda value: int(to_number(value))


positive = _number("a number that is positive", lambda number: number > 0)
not_negative = _number("a number that is not negative", lambda number: number >= 0)


def positive_or(*words: str) -> Convert:
    """Return a converter to a positive number or, in any case of letters, to one of the `words`."""
    to_number = _number(f"a number that is positive, or {' or '.join(words)}", lambda number: number > 0)

    def convert(value: Any) -> float | str:
        if isinstance(value, str) and value.lower() in words:
            return value.lower()
        return to_number(value)

    return convert


number_or_rule = positive_or(*RULES, REML)


def choice(*words: str) -> Convert:
    """Return a converter to one of the `words`, which may be given in any case of letters."""

    def convert(value: Any) -> str:
        word = str(value).lower()
        if word not in words:
            raise ValueError(" or ".join(words))
        return word

    return convert


def flag(value: Any) -> bool:
    """Convert a truth value, or a word for one, to a bool."""
    word = choice("true", "false", "yes", "no", "1", "0")(value)
    return word in ("true", "yes", "1")


def text(value: Any) -> str:
    """Convert a name or a path to a string."""
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a name or a path")
    return os.fspath(value)


def text_or_frame(value: Any) -> str | Frame:
    """Convert the path of a table to a string, or a DataFrame to a `Frame`."""
    if isinstance(value, pd.DataFrame):
        return Frame(value)
    if not isinstance(value, str | os.PathLike | Frame):
        raise ValueError("a path or a DataFrame")
    return value if isinstance(value, Frame) else os.fspath(value)


def labels(value: Any) -> tuple[str, ...]:
    """Convert one label or several, which text joins with +, to a tuple of strings."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = str(value).split("+")
    return tuple(str(label).strip() for label in value)


def text_or_values(value: Any) -> str | Frame | tuple[Any, ...]:
    """Convert a name or a table as `text_or_frame` does, a mapping to a tuple of pairs, and a sequence to a tuple."""
    if is_table_like(value):
        return text_or_frame(value)
    if not isinstance(value, Iterable):
        raise ValueError("a file, or values")
    if isinstance(value, xr.DataArray):
        value = _by_any_names(value)
    if hasattr(value, "items"):
        return tuple(value.items())
    return tuple(value)


def _by_any_names(array: xr.DataArray) -> Iterable[Any]:
    """Return an array's values, which go by name if they are numbers with an index of names, as a result's are."""
    if array.ndim == 1 and array.dtype.kind == "f":
        series = array.to_series()
        if series.index.inferred_type == "string" and series.index.is_unique:
            return series
    return array.values


def text_or_ids(value: Any) -> str | Frame | tuple[Any, ...]:
    """Convert as `text_or_values` does, but take a Series for a sequence."""
    return text_or_values(value.tolist() if isinstance(value, pd.Series) else value)


def as_text(value: Any) -> str:
    """Return a setting as a SPEC shows it. Many values, or any that are not text, show as a digest."""
    if isinstance(value, tuple):
        if len(value) <= _MOST_LABELS_SHOWN and all(isinstance(item, str) for item in value):
            return "+".join(value)
        short_digest = digest([str(item) for item in value])[:8]
        return f"<{len(value)} values {short_digest}>"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value)
