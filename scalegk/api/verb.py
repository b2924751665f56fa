"""What the public verbs share.

Their parameters are described once, a wrong keyword is a clear error, any Dataset is put into one layout, and a
notebook shows their progress.
"""

import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from difflib import get_close_matches
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import xarray as xr

from scalegk.dataset.indexes import in_layout
from scalegk.runtime.notebook import shown_in_notebook

P = ParamSpec("P")
T = TypeVar("T")

# The section of a NumPy-style docstring, up to the next heading; and in it, a line of names with its indented text.
_PARAMETERS = re.compile(r"^Parameters\n-+\n(.*?)(?=\n\n\w[\w ]*\n-+\n|\Z)", re.MULTILINE | re.DOTALL)
_ENTRY = re.compile(r"^(\S.*)((?:\n .*)+)", re.MULTILINE)


def verb(*like: Callable[..., Any]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Mark a public function. A parameter that its docstring lacks is described as the first of `like` does."""

    def mark(function: Callable[P, T]) -> Callable[P, T]:
        parameters = inspect.signature(function).parameters

        @wraps(function)
        def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
            for keyword in keywords:
                if keyword not in parameters:
                    raise TypeError(_wrong_keyword(function.__name__, keyword, list(parameters)))
            with shown_in_notebook(function.__name__):
                by_name = {name: _prepared(value) for name, value in keywords.items()}
                return function(*map(_prepared, arguments), **by_name)

        checked.__doc__ = _completed_docstring(function, like)
        return checked

    return mark


def _prepared(argument: Any) -> Any:
    return in_layout(argument) if isinstance(argument, xr.Dataset) else argument


def described_parameters(function: Callable[..., Any]) -> dict[str, str]:
    """Return the indented description of each parameter in a NumPy-style docstring."""
    section = _PARAMETERS.search(inspect.getdoc(function) or "")
    if section is None:
        return {}
    descriptions = {}
    for heading, text in _ENTRY.findall(section[1]):
        names, _, _type = heading.partition(":")
        for name in names.split(","):
            descriptions[name.strip()] = text
    return descriptions


def _completed_docstring(function: Callable[..., Any], like: tuple[Callable[..., Any], ...]) -> str:
    """Return the docstring with an entry for every parameter, in the order of the signature."""
    descriptions: dict[str, str] = {}
    for source in (*reversed(like), function):
        descriptions |= described_parameters(source)
    names_by_text: dict[str, list[str]] = {}
    for name in inspect.signature(function).parameters:
        if name in descriptions:
            names_by_text.setdefault(descriptions[name], []).append(name)
    entries = "\n".join(", ".join(names) + text for text, names in names_by_text.items())
    return _PARAMETERS.sub(lambda _: f"Parameters\n----------\n{entries}", inspect.getdoc(function) or "")


def _wrong_keyword(name: str, keyword: str, parameters: list[str]) -> str:
    """Return the error for a keyword: which of this verb's parameters is spelt like it, and which verbs take it."""
    message = f"{name}() got an unexpected keyword argument {keyword!r}."
    similar = get_close_matches(keyword, parameters, n=1, cutoff=0.8)
    if similar:
        message += f" Did you mean {similar[0]!r}?"
    verbs = _verbs_that_take(keyword)
    if verbs:
        message += f" It is a parameter of {', '.join(verbs)}."
    return message


def _verbs_that_take(keyword: str) -> list[str]:
    """Name the verbs that have this parameter. `plan` is left out, since it has those of the others."""
    verbs = []
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name in ("verb", "plan"):
            continue
        function = getattr(import_module(f"{__package__}.{module.name}"), module.name)
        if keyword in inspect.signature(function).parameters:
            verbs.append(f"{module.name}()")
    return verbs


def from_arguments(kind: type[T], arguments: Mapping[str, Any]) -> T:
    """Make a dataclass of those of a verb's `arguments` that are its fields. None leaves a field at any default."""
    values = {}
    for field in fields(kind):  # type: ignore[arg-type]
        value = arguments.get(field.name)
        if value is not None or field.default is MISSING:
            values[field.name] = value
    return kind(**values)
