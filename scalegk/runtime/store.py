"""The tile store: one triangle of a symmetric matrix, as a Zarr group (format 2) on a path or URL.

``kernel`` has a raw float64 chunk for each tile on or below the diagonal. ``checksum`` has a chunk for each
*finished* tile, written after it: the XXH3 of its bytes, seeded by the store's key and the tile's position.
Zarr's own reader would take a lost chunk for its fill value and never notice a flipped byte, so chunks are
read here, and the few lines of metadata are written here too.

In a compact store, ``kernel`` is no Zarr array, and each of its files holds the words of a `CompactTile`. Only such a
store needs format version 2, so any other is written as version 1, which every release reads.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numcodecs import VLenUTF8

from scalegk.errors import DamagedTileError, ResourceError
from scalegk.runtime.compact import CompactTile, opened, word_count
from scalegk.runtime.format_versions import check_format, format_attributes
from scalegk.runtime.graph import Graph
from scalegk.runtime.places import Place
from scalegk.runtime.scratch import StoredArray, checksum
from scalegk.runtime.tiling import Position, Tiling
from scalegk.typedefs import Array, Floats

StoredTile = StoredArray | CompactTile
"""A reference to a tile in a store."""


def read_json(file: Place) -> Any:
    """Return what a JSON file holds, or None if it is absent or damaged."""
    try:
        return json.loads(bytes(file.read() or b""))
    except ValueError:
        return None


def write_json(file: Place, value: object, folder: Place | None = None) -> None:
    """Write a value as JSON. If a `folder` is given, it is made first."""
    data = json.dumps(value).encode()
    if folder is not None:
        # Another job may remove the folder while it is empty, so a failure gets one more try.
        with suppress(ResourceError):
            folder.make_folder()
            file.write(data)
            return
        folder.make_folder()
    file.write(data)


def plain_texts(values: Array) -> Array:
    """Return an array of objects with Python's strings in place of NumPy's, which newer numcodecs refuses."""
    cells = [str(cell) if isinstance(cell, np.str_) else cell for cell in values.flat]
    return np.array(cells, object).reshape(values.shape)


@dataclass(frozen=True)
class TileStore:
    """The lower triangle of a symmetric matrix in square tiles, each a file with a checksum.

    Attributes
    ----------
    place
        The store's folder.
    key
        A digest of the data, the samples and the recipe.
    samples
        The order of the matrix.
    tile_size
        The samples on the side of a tile. The last float64 tiles are padded to it in their files.
    compact
        Whether the tiles are in fixed point, and not float64.
    """

    place: Place
    key: str
    samples: int
    tile_size: int
    compact: bool = False

    @classmethod
    def create(
        cls, place: Place, key: str, tiling: Tiling, ids: Sequence[str], notes: Mapping[str, Any], compact: bool = False
    ) -> "TileStore":
        """Write a store's ids and metadata, with the `notes` among its attributes. Tiles that are there stay."""
        store = cls(place, key, tiling.length, tiling.sizes[0], compact)
        metadata: dict[str, Any] = {".zgroup": {"zarr_format": 2}}
        for name, (dimensions, description) in _describe_arrays(tiling).items():
            (place / name).make_folder()
            if compact and name == "kernel":
                continue
            metadata[f"{name}/.zattrs"] = {"_ARRAY_DIMENSIONS": dimensions}
            metadata[f"{name}/.zarray"] = description
        (place / "sample_id/0").write(bytes(VLenUTF8().encode(plain_texts(np.array(ids, object)))))
        layout = {"key": key, "samples": store.samples, "tile_size": store.tile_size, "triangle": "lower"}
        marks = format_attributes("kernel") | {"compact": True} if compact else format_attributes("kernel", version=1)
        metadata[".zattrs"] = {**notes, **marks, **layout}
        write_json(place / ".zmetadata", {"zarr_consolidated_format": 1, "metadata": metadata})
        for name, value in metadata.items():
            write_json(place / name, value)
        return store

    @classmethod
    def open(cls, place: Place) -> tuple["TileStore", dict[str, Any]]:
        """Return the store at a place, and its attributes."""
        attributes = read_json(place / ".zattrs") or {}
        check_format(attributes, "kernel", str(place))
        compact = attributes.get("compact", False)
        return cls(place, attributes["key"], attributes["samples"], attributes["tile_size"], compact), attributes

    @property
    def tiling(self) -> Tiling:
        """The division of the samples into tiles."""
        return Tiling.regular(self.samples, self.tile_size)

    def ids(self) -> list[str]:
        """Read the ids of the samples."""
        try:
            data = (self.place / "sample_id/0").read() or b""
            return list(VLenUTF8().decode(bytes(data)))
        except ValueError:
            raise DamagedTileError(f"The sample ids of {self.place} are missing or damaged.") from None

    def write(self, i: int, j: int, tile: Floats) -> StoredTile:
        """Write the tile in row i and column j, and then its checksum. Return a reference to it."""
        if self.compact:
            content = np.asarray(CompactTile.of(tile, on_diagonal=i == j).words)
        else:
            padding = [(0, self.tile_size - size) for size in tile.shape]
            content = np.ascontiguousarray(np.pad(tile, padding) if np.any(padding) else tile, "<f8")
        tile_checksum = checksum(content, self._seed(i, j))
        (self.place / f"kernel/{i}.{j}").write(content.data.cast("B"))
        (self.place / f"checksum/{i}.{j}").write(tile_checksum.to_bytes(8, "little"))
        return self._reference(i, j, tile_checksum)

    def read(self, i: int, j: int) -> Floats:
        """Read and verify the tile in row i and column j."""
        return np.array(self._reference(i, j, self._recorded_checksum(i, j) or 0))

    def finished(self) -> list[Position]:
        """Return the positions of the tiles that have a checksum, without reading any."""
        recorded = set((self.place / "checksum").names())
        return [(i, j) for i, j in self.tiling.lower_triangle if f"{i}.{j}" in recorded]

    def intact(self) -> tuple[dict[Position, StoredTile], int]:
        """Return the tiles that are finished and match their checksums, and the number that do not match."""
        finished = self.finished()
        graph = Graph()
        references = graph.compute([graph.add(self._verified, i, j) for i, j in finished], "Checking stored tiles")
        tiles = {position: tile for position, tile in zip(finished, references, strict=True) if tile is not None}
        return tiles, len(finished) - len(tiles)

    def _verified(self, i: int, j: int) -> StoredTile | None:
        """Return a reference to a tile, or None if it does not match its checksum."""
        tile = self._reference(i, j, self._recorded_checksum(i, j) or 0)
        try:
            opened(tile)
        except DamagedTileError:
            return None
        return tile

    def _recorded_checksum(self, i: int, j: int) -> int | None:
        data = (self.place / f"checksum/{i}.{j}").read()
        return None if data is None else int.from_bytes(bytes(data), "little")

    def _seed(self, i: int, j: int) -> int:
        """Return the seed of a tile's checksum, which makes a tile from another store or position fail."""
        kind = " compact" if self.compact else ""
        return checksum(f"{self.key} {self.tile_size} {i} {j}{kind}".encode())

    def _reference(self, i: int, j: int, tile_checksum: int) -> StoredTile:
        """Return a reference to a tile that should have this checksum, without reading it."""
        rows = min(self.tile_size, self.samples - i * self.tile_size)
        columns = min(self.tile_size, self.samples - j * self.tile_size)
        in_file = partial(
            StoredArray,
            file=self.place / f"kernel/{i}.{j}",
            checksum=tile_checksum,
            seed=self._seed(i, j),
            recheck=partial(self._recorded_checksum, i, j),
        )
        if self.compact:
            length = (word_count((rows, columns), on_diagonal=i == j),)
            return CompactTile(in_file(dtype="<i4", shape=length, stored=length), (rows, columns))
        return in_file(dtype="<f8", shape=(rows, columns), stored=(self.tile_size, self.tile_size))


def _describe_arrays(tiling: Tiling) -> dict[str, tuple[list[str], dict[str, Any]]]:
    """Return the dimensions and the ``.zarray`` of each array of a store, by name."""
    samples = tiling.length
    tiles = len(tiling)
    tile_size = tiling.sizes[0]
    kernel = array_description([samples, samples], chunks=[tile_size, tile_size], dtype="<f8", fill_value="NaN")
    checksums = array_description([tiles, tiles], chunks=[1, 1], dtype="<u8", fill_value=0)
    ids = array_description([samples], chunks=[samples], dtype="|O", fill_value=None, filters=[VLenUTF8().get_config()])
    return {
        "kernel": (["samples_0", "samples_1"], kernel),
        "checksum": (["tiles_0", "tiles_1"], checksums),
        "sample_id": (["samples"], ids),
    }


def array_description(
    shape: list[int], chunks: list[int], dtype: str, fill_value: object, filters: list[Any] | None = None
) -> dict[str, Any]:
    """Return Zarr's description of an array that is not compressed."""
    return {
        "zarr_format": 2,
        "shape": shape,
        "chunks": chunks,
        "dtype": dtype,
        "fill_value": fill_value,
        "filters": filters,
        "compressor": None,
        "order": "C",
    }
