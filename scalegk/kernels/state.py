"""The stored form of a kernel, which saved models hold and whose digest is the kernel's key.

A state is a dict: the stored name of the class under "kind", and then each stored field under its stored name, in the
order of the class's fields. No such name comes from Python, so classes and attributes can be renamed at will:

- A kernel's class is stored under its `name`, which is that of its SPEC, or else under its `stored_as`.
- A `setting` is stored under its name, which is public. Any other field of a kernel says `stored_as`.
- The classes of lower layers, and their fields, are named in the table below.

To store anything else is a TypeError. A change to a stored name makes saved models unreadable, and stored kernels
are then no longer found.
"""

from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, fields, is_dataclass
from enum import Enum
from functools import cache
from typing import Any

from scalegk.formats.tables.frames import Frame
from scalegk.genotypes.hemizygous import SexLinked
from scalegk.genotypes.linkage import Linkage
from scalegk.genotypes.views import Codes, GenotypeView
from scalegk.kernels.recipe import CONVERT, OPTIONAL, STORED_AS, as_text
from scalegk.pedigree.relationships import Pedigree

_KIND = "kind"

_KIND_NAMES: dict[type, str] = {
    GenotypeView: "View",
    Codes: "Codes",
    Pedigree: "Pedigree",
    SexLinked: "SexLinked",
    Linkage: "Linkage",
}
"""The stored name of each class. Kernels add theirs, through `register`."""

_FIELD_NAMES: dict[type, dict[str, str]] = {
    GenotypeView: {"kept": "kept", "seed": "seed", "as_called": "as_called", "diploid": "diploid"},
    Codes: {"coding": "coding", "view": "view", "weights": "weights"},
    Pedigree: {"ids": "ids", "by_id": "by_id", "parents": "parents", "variances": "variances", "diagonal": "diagonal"},
    SexLinked: {"contig": "contig", "sex": "sex"},
    Linkage: {
        "mean": "mean",
        "heterozygosity": "heterozygosity",
        "members": "members",
        "cores": "cores",
        "correlations": "correlations",
        "loadings": "loadings",
        "eigenvalues": "eigenvalues",
        "spikes": "spikes",
        "segments": "segments",
        "samples": "samples",
    },
}
"""For the classes of lower layers: each attribute, and then its stored name."""

_OPTIONAL_FIELDS: dict[type, set[str]] = {GenotypeView: {"as_called", "diploid"}}
"""The stored names of those of their fields that are optional."""


@dataclass(frozen=True)
class StoredField:
    """One field of a class, as the format has it.

    Attributes
    ----------
    attribute
        Its name in Python.
    name
        Its name in the format.
    default
        Its default value.
    optional
        Whether it is left out at its default, so that the keys of kernels that do not use it stay as they were.
    is_setting
        Whether a user may set it.
    """

    attribute: str
    name: str
    default: Any
    optional: bool
    is_setting: bool


def register(kind: type, name: str) -> None:
    """Give a class of kernels its stored name."""
    _KIND_NAMES[kind] = name


def stored_kinds() -> dict[str, type]:
    """Return every class that can be stored, by its stored name."""
    return {name: kind for kind, name in _KIND_NAMES.items()}


@cache
def stored_fields(kind: type) -> tuple[StoredField, ...]:
    """Return the fields of a class that are stored, in their order."""
    stored: list[StoredField] = []
    for item in fields(kind):
        name = _stored_name(kind, item)
        if name is None:
            continue
        if name == _KIND or any(name == earlier.name for earlier in stored):
            raise TypeError(f"The field {item.name} of {kind.__name__} has the stored name {name!r}, which is taken.")
        if kind in _FIELD_NAMES:
            optional = name in _OPTIONAL_FIELDS.get(kind, ())
        else:
            optional = item.metadata.get(OPTIONAL, False)
        stored.append(StoredField(item.name, name, item.default, optional, is_setting=CONVERT in item.metadata))
    return tuple(stored)


def _stored_name(kind: type, item: Field[Any]) -> str | None:
    """Return the name that a field declares, or None if it declares that it is not stored."""
    if CONVERT in item.metadata:
        return item.name
    if STORED_AS in item.metadata:
        return item.metadata[STORED_AS]
    if item.name in _FIELD_NAMES.get(kind, ()):
        return _FIELD_NAMES[kind][item.name]
    raise TypeError(
        f"The field {item.name} of {kind.__name__} has no stored name. In a kernel, declare it with setting or "
        f"learned; in any other class, add it to the table in {__name__}."
    )


def state_of(value: Any, number: Callable[[float], Any] = float) -> Any:
    """Return a kernel, or anything in one, as nested plain data and arrays. Each float goes through `number`."""
    if is_dataclass(value):
        return _state_of_object(value, number)
    if isinstance(value, tuple):
        if value and is_dataclass(value[0]):
            return [state_of(part, number) for part in value]
        return as_text(value)
    if isinstance(value, Frame):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, float):
        return number(value)
    return value


def _state_of_object(value: Any, number: Callable[[float], Any]) -> dict[str, Any]:
    kind: type = type(value)
    if kind not in _KIND_NAMES:
        raise TypeError(
            f"The class {kind.__name__} has no stored name. Give a kernel its own name or stored_as; add any other "
            f"class to the table in {__name__}."
        )
    state = {_KIND: _KIND_NAMES[kind]}
    for item in stored_fields(kind):
        part = getattr(value, item.attribute)
        is_default = part is item.default or (type(part) is type(item.default) is float and part == item.default)
        if not (item.optional and is_default):
            state[item.name] = state_of(part, number)
    return state


def restore(state: Any) -> Any:
    """Return the object that `state_of` made a state from. A field that the state lacks gets its default."""
    if isinstance(state, list):
        return tuple(restore(part) for part in state)
    if not isinstance(state, Mapping):
        return state
    kind = stored_kinds()[state[_KIND]]
    by_name = {item.name: item for item in stored_fields(kind)}
    arguments = {}
    for name, part in state.items():
        if name == _KIND:
            continue
        item = by_name[name]
        # The text of a default need not convert back to it: no chromosome is stored as "".
        if item.is_setting and part == state_of(item.default):
            continue
        arguments[item.attribute] = restore(part)
    return kind(**arguments)
