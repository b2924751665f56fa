"""The arrays of calls in a VCF Zarr store, chunk file by chunk file, for a store that grows.

Zarr itself would rewrite a chunk to change its array's shape or part of its values, and would not say which files it
had touched. A chunk at an edge is stored whole, and here holds missing calls beyond the edge. So it stays right when
the store gains variants.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numcodecs
import numpy as np

from scalegk.errors import InputError
from scalegk.formats import layout
from scalegk.formats.zarr_arrays import DIMENSIONS
from scalegk.runtime.places import Place
from scalegk.runtime.store import array_description, read_json
from scalegk.typedefs import Array

CONFLICT = "call_conflict"
"""Flags for the calls that are missing because two typings disagreed."""

TYPES = {
    "call_genotype": "|i1",
    "call_genotype_mask": "|b1",
    "call_genotype_phased": "|b1",
    "call_dosage": "<f4",
    "call_dosage_mask": "|b1",
    layout.HAPLOID: "|b1",
    CONFLICT: "|b1",
}
"""The arrays that a store may have along both variants and samples, with their types in Zarr's words."""

_BY_ALLELE = ("call_genotype", "call_genotype_mask")
_SEPARATOR = {"dimension_separator": "."}  # which a .zarray may leave out
_CHUNK_VARIANTS = 4096
_COLUMNS = 64  # of chunks, in a new store
_LEAST_WIDTH = 16
_MOST_WIDTH = 512


def chunk_for(samples: int) -> tuple[int, int]:
    """Return the variants and samples in a chunk of a new store.

    The chunks are narrow, because a changed call replaces its chunk, and new samples replace the last column of chunks
    unless that is full. Of the widths that would do, one that leaves the least over is taken.
    """
    least = min(max(samples // _COLUMNS, _LEAST_WIDTH), _MOST_WIDTH)
    return _CHUNK_VARIANTS, min(range(least, 2 * least + 1), key=lambda width: samples % width)


@dataclass(frozen=True, eq=False)
class CallChunks:
    """Arrays of calls that share a shape and a grid of chunks.

    Attributes
    ----------
    store
        The folder of their group.
    shape, chunk
        The variants and samples of an array, and of a chunk.
    ploidy
        The length of any third axis.
    metadata, attributes
        The contents of each array's ``.zarray`` and ``.zattrs``.
    """

    store: Place
    shape: tuple[int, int]
    chunk: tuple[int, int]
    ploidy: int
    metadata: dict[str, Any]
    attributes: dict[str, Any]

    @classmethod
    def of_store(cls, store: Place, ploidy: int) -> "CallChunks | None":
        """Return the arrays of a store, or None if they are not laid out so that they can be extended."""
        metadata = {name: content for name in TYPES if (content := read_json(store / name / ".zarray"))}
        attributes = {name: read_json(store / name / ".zattrs") for name in metadata}
        first = next(iter(metadata.values()), None)
        if first is None:
            return None
        chunks = cls(store, tuple(first["shape"][:2]), tuple(first["chunks"][:2]), ploidy, metadata, attributes)
        for name, content in metadata.items():
            usual = chunks._usual_metadata(name) | {"compressor": content["compressor"]}
            if name == "call_dosage" and content["dtype"] == "<f8":
                usual["dtype"] = "<f8"
            is_usual = _SEPARATOR | content == _SEPARATOR | usual and content["compressor"]
            if not is_usual or attributes[name][DIMENSIONS] != chunks._dimensions(name):
                return None
        return chunks

    def created(self, store: Place, shape: tuple[int, int], names: Iterable[str]) -> "CallChunks":
        """Make the folders of these arrays, and of any further `names`, in a new store where they have a new shape."""
        grown = replace(self, store=store, shape=shape, metadata={}, attributes={})
        for name in sorted({*self.metadata, *names}):
            usual = grown._usual_metadata(name)
            grown.metadata[name] = self.metadata.get(name, usual) | {"shape": usual["shape"]}
            grown.attributes[name] = self.attributes.get(name, {DIMENSIONS: self._dimensions(name)})
            if name == "call_genotype":
                grown.attributes[name] = {"mixed_ploidy": False} | grown.attributes[name]
            (store / name).make_folder()
        return grown

    @property
    def metadata_files(self) -> dict[str, Any]:
        """What each file of metadata must hold, by its key in the store."""
        descriptions = {f"{name}/.zarray": content for name, content in self.metadata.items()}
        return descriptions | {f"{name}/.zattrs": content for name, content in self.attributes.items()}

    def extent(self, row: int, column: int) -> tuple[int, int]:
        """Return how many variants and samples of the store lie in a chunk. Beyond the store, either is zero."""
        variants = min(max(self.shape[0] - row * self.chunk[0], 0), self.chunk[0])
        return variants, min(max(self.shape[1] - column * self.chunk[1], 0), self.chunk[1])

    def read(self, row: int, column: int) -> dict[str, Array]:
        """Return each array's whole chunk, with what lies beyond the store's edge."""
        arrays = {}
        for name, metadata in self.metadata.items():
            file = self._file(name, row, column)
            try:
                content = numcodecs.get_codec(metadata["compressor"]).decode(file.read(mapped=False))
                arrays[name] = np.frombuffer(content, metadata["dtype"]).reshape(metadata["chunks"])
            except (RuntimeError, TypeError, ValueError):
                raise InputError(f"The chunk {file} is damaged or absent. Restore the store from a copy.") from None
        return arrays

    def write(self, name: str, row: int, column: int, values: Array) -> None:
        """Write one array's whole chunk."""
        metadata = self.metadata[name]
        content = numcodecs.get_codec(metadata["compressor"]).encode(np.ascontiguousarray(values, metadata["dtype"]))
        self._file(name, row, column).write(content)

    def _file(self, name: str, row: int, column: int) -> Place:
        return self.store / name / (f"{row}.{column}.0" if name in _BY_ALLELE else f"{row}.{column}")

    def _dimensions(self, name: str) -> list[str]:
        return list(layout.CALL_DIMENSIONS[: 3 if name in _BY_ALLELE else 2])

    def _usual_metadata(self, name: str) -> dict[str, Any]:
        """Return a new array's ``.zarray``. It has no fill value, which xarray would turn into NaN."""
        alleles = [self.ploidy] if name in _BY_ALLELE else []
        shuffle = numcodecs.Blosc.SHUFFLE if name == "call_dosage" else numcodecs.Blosc.BITSHUFFLE
        are_flags = TYPES[name] == "|b1"  # Nearly all are alike, and the quickest codec does well enough.
        compressor = numcodecs.Blosc("lz4" if are_flags else "zstd", 1, shuffle).get_config()
        plain = array_description([*self.shape, *alleles], [*self.chunk, *alleles], TYPES[name], None)
        return plain | {"compressor": compressor}
