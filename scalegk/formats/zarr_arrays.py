"""One array of a Zarr store: its description in format 2 or 3, and its chunks, which numcodecs decodes.

The zarr library would take an I/O error, or a folder that a worker cannot see, for chunks of the fill value. Its
versions 2 and 3 also share no way to prevent that, and version 2 reads no format 3.
"""

import base64
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
from numcodecs.compat import ensure_ndarray

from scalegk.errors import InputError
from scalegk.formats.stamps import StampedStore
from scalegk.runtime.places import Place
from scalegk.typedefs import Array

DIMENSIONS = "_ARRAY_DIMENSIONS"
"""The attribute in which xarray names the dimensions of an array of format 2."""

_SELF_DESCRIBING = ("blosc", "gzip", "zstd", "vlen-utf8", "vlen-bytes")  # They decode without their settings.
_TYPES_OF_FORMAT_3 = {
    "string": "O",
    "variable_length_bytes": "O",
    "fixed_length_utf32": "U{letters}",
    "null_terminated_bytes": "S{length_bytes}",
    "numpy.datetime64": "M8[{scale_factor}{unit}]",
    "numpy.timedelta64": "m8[{scale_factor}{unit}]",
}


def group_file(place: Place) -> Place | None:
    """Return the file that makes a folder a group in Zarr format 2 or 3, if there is one."""
    return next((place / name for name in (".zgroup", "zarr.json") if (place / name).exists()), None)


def read_file(store: StampedStore, key: str) -> bytes | None:
    """Return a file of a store, or None if it is really absent. Refuse a store that has gone or has been rewritten."""
    content = (store.place / key).read(mapped=False)  # so that nothing can change it after the check
    if content is None and group_file(store.place) is None:
        raise InputError(f"{store.place} has gone, or this worker cannot see it.")
    store.check(key)
    return content


@dataclass(frozen=True, eq=False)
class ZarrArray:
    """A stored array, which takes slices and numbers as indexes.

    Attributes
    ----------
    store, name
        The store, and the array's folder in it.
    shape, chunks
        The size of the array and of a chunk.
    stored_dtype, order
        The type of the values in a chunk, and whether they are in the order of "C" or "F".
    fill_value
        What an absent chunk holds, or None if every chunk must be there.
    codecs
        The settings of numcodecs' codecs, in the order in which they decode.
    prefix, separator
        What stands before a chunk's position in its name, and between the parts of that.
    dimensions, attrs
        The names of the axes, if the store gives them, and the other attributes.
    masked_value
        The value that xarray would read as missing, if any.
    """

    store: StampedStore
    name: str
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    stored_dtype: np.dtype[Any]
    order: Any
    fill_value: Any
    codecs: list[dict[str, Any]]
    prefix: tuple[str, ...]
    separator: str
    dimensions: list[str] | None
    attrs: dict[str, Any]
    masked_value: Any

    def __post_init__(self) -> None:
        sizes_are_whole = all(type(size) is int and size >= 0 for size in self.shape + self.chunks)
        if not sizes_are_whole or len(self.chunks) != self.ndim or (self.size and 0 in self.chunks):
            raise ValueError(f"{self.name} has the shape {self.shape} and the chunks {self.chunks}")
        if self.dimensions is not None and len(self.dimensions) != self.ndim:
            raise ValueError(f"{self.name} has the shape {self.shape} and the dimensions {self.dimensions}")
        for settings in self.codecs:
            if settings["id"] == "pickle":
                raise InputError(f"{self.name} in {self.store.place} is pickled, so to read it could run any code.")
            numcodecs.get_codec(settings)

    @classmethod
    def of_format_2(
        cls, store: StampedStore, name: str, description: dict[str, Any], attributes: dict[str, Any]
    ) -> "ZarrArray":
        """Return the array that a ``.zarray`` and a ``.zattrs`` describe."""
        dtype = np.dtype(description["dtype"])
        fill_value = _fill_value(description["fill_value"], dtype)
        encoders = [*(description["filters"] or ()), description["compressor"]]
        return cls(
            store,
            name,
            shape=tuple(description["shape"]),
            chunks=tuple(description["chunks"]),
            stored_dtype=dtype,
            order=description["order"],
            fill_value=fill_value,
            codecs=[settings for settings in reversed(encoders) if settings],
            prefix=(),
            separator=description.get("dimension_separator") or ".",
            dimensions=attributes.pop(DIMENSIONS, None),
            attrs=attributes,
            masked_value=fill_value,
        )

    @classmethod
    def of_format_3(cls, store: StampedStore, name: str, description: dict[str, Any]) -> "ZarrArray":
        """Return the array that a ``zarr.json`` describes."""
        shape = tuple(description["shape"])
        dtype = _dtype_of_format_3(description["data_type"])
        order = "C"
        codecs = []
        for kind, settings in map(_named, reversed(description["codecs"])):
            if kind == "bytes":
                dtype = dtype.newbyteorder(">" if settings.get("endian") == "big" else "<")
            elif kind == "transpose" and order == "C" and settings["order"] == list(range(len(shape)))[::-1]:
                order = "F"
            elif kind in _SELF_DESCRIBING:
                codecs.append({"id": kind})
            elif kind.startswith("numcodecs."):
                codecs.append({**settings, "id": kind.removeprefix("numcodecs.")})
            else:
                raise InputError(
                    f"{name} in {store.place} has Zarr's codec {kind}, which scalegk cannot read. With Zarr 3, "
                    f"xarray.open_zarr({store.place.shown!r}, mask_and_scale=False) gives a Dataset that it takes."
                )
        naming, naming_settings = _named(description["chunk_key_encoding"])
        attributes = description.get("attributes") or {}
        masked_value = attributes.pop("_FillValue", None)
        if isinstance(masked_value, str) and dtype.kind == "f":
            masked_value = np.frombuffer(base64.b64decode(masked_value), "<f8")[0]
        return cls(
            store,
            name,
            shape=shape,
            chunks=tuple(description["chunk_grid"]["configuration"]["chunk_shape"]),
            stored_dtype=dtype,
            order=order,
            fill_value=_fill_value(description["fill_value"], dtype),
            codecs=codecs,
            prefix=("c",) if naming == "default" else (),
            separator=naming_settings.get("separator", "/" if naming == "default" else "."),
            dimensions=description.get("dimension_names", None if shape else []),
            attrs=attributes,
            masked_value=masked_value,
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values as they are returned, which is in this machine's byte order."""
        return self.stored_dtype.newbyteorder("=")

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def chunk_count(self) -> int:
        """The number of chunks."""
        return self.size and math.prod(-(-size // chunk) for size, chunk in zip(self.shape, self.chunks, strict=True))

    def __getitem__(self, selection: tuple[Any, ...]) -> Array:
        """Read the chunks that the selection meets. Axes that it leaves out at the end are taken whole."""
        selection = (*selection, *[slice(None)] * (self.ndim - len(selection)))
        chosen = [range(size)[index] for size, index in zip(self.shape, selection, strict=True)]
        spans = [span if isinstance(span, range) else range(span, span + 1) for span in chosen]
        values = np.empty([len(span) for span in spans], self.dtype)
        for parts in itertools.product(*map(_parts_by_chunk, spans, self.chunks)):
            position, of_chunk, of_values = zip(*parts, strict=True) if parts else ((), (), ())
            chunk = self._read_chunk(position)
            values[of_values] = self.fill_value if chunk is None else chunk[of_chunk]
        return values.reshape([len(span) for span in chosen if isinstance(span, range)])

    def _read_chunk(self, position: tuple[int, ...]) -> Array | None:
        """Return a whole chunk, or None if the fill value stands for it."""
        key = self.separator.join([*self.prefix, *map(str, position)]) or "0"
        data: Any = read_file(self.store, f"{self.name}/{key}")
        if data is None and self.fill_value is not None:
            return None
        try:
            if data is None:
                raise ValueError("it is missing")
            for settings in self.codecs:
                data = numcodecs.get_codec(settings).decode(data)
            flat = ensure_ndarray(data).reshape(-1, order="A")
            return flat.view(self.stored_dtype).reshape(self.chunks, order=self.order)
        except MemoryError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            raise InputError(f"A chunk of {self.name} in {self.store.place} is damaged: {error}") from None


def _parts_by_chunk(span: range, chunk_size: int) -> list[tuple[int, slice, slice]]:
    """Cut some places along an axis where they pass from one chunk to the next.

    Each part is the number of the chunk, the places in that chunk, and which of the given places those are.
    """
    parts = []
    done = 0
    while done < len(span):
        number, first = divmod(span[done], chunk_size)
        to_edge = range(first, chunk_size if span.step > 0 else -1, span.step)
        count = min(len(to_edge), len(span) - done)
        stop = first + count * span.step
        parts.append((number, slice(first, stop if stop >= 0 else None, span.step), slice(done, done + count)))
        done += count
    return parts


def _named(entry: Any) -> tuple[str, dict[str, Any]]:
    """Return the name and the settings of an entry of format 3, which may be a name alone."""
    return (entry, {}) if isinstance(entry, str) else (entry["name"], entry.get("configuration") or {})


def _dtype_of_format_3(data_type: Any) -> np.dtype[Any]:
    """Return NumPy's type for one of format 3. Those of numbers have NumPy's names."""
    name, settings = _named(data_type)
    letters = settings.get("length_bytes", 0) // 4
    return np.dtype(_TYPES_OF_FORMAT_3.get(name, name).format(letters=letters, **settings))


def _fill_value(written: Any, dtype: np.dtype[Any]) -> Any:
    """Return the fill value that a JSON value stands for."""
    if written is None or dtype.kind == "O":
        return written
    if dtype.kind == "S" and isinstance(written, str):
        return base64.b64decode(written)
    if dtype.kind == "f" and str(written).startswith("0x"):
        return np.frombuffer(bytes.fromhex(written[2:]), dtype.newbyteorder(">"))[0]
    if dtype.kind == "c" and isinstance(written, list):
        return complex(*map(float, written))
    return np.array(written, dtype)[()]
