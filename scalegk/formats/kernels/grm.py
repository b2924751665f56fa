"""GCTA's binary GRM: the lower triangle by rows as float32, the markers behind each entry, and the ids.

PLINK's ``.rel.bin`` has the same triangle or the whole square, as float32 or float64.
"""

import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scalegk.errors import InputError
from scalegk.formats.families import refuse_spaces
from scalegk.formats.mapped import read_mapped
from scalegk.formats.stamps import StampedFile
from scalegk.formats.tables.text import open_text, tidy
from scalegk.runtime import scratch
from scalegk.runtime.places import Place
from scalegk.runtime.progress import stage
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array, Floats, Indexes, Texts

ENDING = ".grm.bin"

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")  # Linux draws it anew each time that it starts
_THIS_RUN = uuid.uuid4().hex


def companions(path: Path) -> list[Path]:
    """Return the three files of a GRM: the values, the counts of markers and the ids."""
    stem = path.name[: -len(ENDING)]
    return [path.with_name(stem + ending) for ending in (ENDING, ".grm.N.bin", ".grm.id")]


@dataclass(frozen=True)
class GrmReader:
    """A reader of entries of a GRM.

    Attributes
    ----------
    opened
        The file of values, as it was when it was opened.
    dtype
        The type of the values.
    width
        The length of every row, or 0 if each ends at the diagonal.
    """

    opened: StampedFile
    dtype: str = "<f4"
    width: int = 0

    def __call__(self, rows: Indexes, columns: Indexes) -> Floats:
        """Read the entries at these places, which broadcast against each other."""
        if self.width:  # Above the diagonal, PLINK's square0 has zeros.
            places = np.maximum(rows, columns) * self.width + np.minimum(rows, columns)
        else:
            places = places_in_triangle(rows, columns)
        with self.opened.unchanged():
            try:
                entries = os.path.getsize(self.opened.path) // np.dtype(self.dtype).itemsize
                values = read_mapped(self.opened.path, self.dtype, 0, (entries,), places.ravel())
                return values.astype(float).reshape(places.shape)
            except (OSError, ValueError, IndexError) as error:
                raise InputError(f"Cannot read {self.opened.path}: {error}") from None


def places_in_triangle(rows: Indexes, columns: Indexes) -> Indexes:
    """Return where the entries of a symmetric matrix lie in its lower triangle, which is stored by rows."""
    lower = np.maximum(rows, columns)
    return lower * (lower + 1) // 2 + np.minimum(rows, columns)


def open_binary(path: Path, id_file: Path, samples: int) -> GrmReader:
    """Return a reader of a ``.grm.bin`` or a ``.rel.bin``. The size of the latter shows its shape and its type."""
    opened = StampedFile.of(path)
    entries = samples * (samples + 1) // 2
    reader_by_size = {4 * entries: GrmReader(opened)}
    if not path.name.lower().endswith(ENDING):
        reader_by_size[8 * entries] = GrmReader(opened, "<f8")
        reader_by_size[4 * samples**2] = GrmReader(opened, "<f4", samples)
        reader_by_size[8 * samples**2] = GrmReader(opened, "<f8", samples)
    actual = path.stat().st_size
    if actual not in reader_by_size:
        expected = " or ".join(map(str, sorted(reader_by_size)))
        raise InputError(
            f"{path} has {actual} bytes, but the {samples:,} samples of {id_file.name} need {expected}. The file "
            "is truncated, or the two do not belong together."
        )
    return reader_by_size[actual]


def read_ids(id_file: Path) -> list[Texts]:
    """Return the ways to call the samples of a GRM: by IID if those are unique, and as ``FID_IID``."""
    with open_text(id_file) as file:
        rows = [_cells(line) for line in file if line.strip() and not line.startswith("##")]
    if rows and rows[0][0] in ("#FID", "#IID"):
        columns = 2 if rows[0][0] == "#FID" else 1  # PLINK 2 may add a SID.
        rows = [row[:columns] if len(row) == len(rows[0]) else row for row in rows[1:]]
    if not rows:
        raise InputError(f"{id_file} lists no samples.")
    if len(set(map(len, rows))) > 1:
        raise InputError(f"The rows of {id_file} differ in length. If an id holds a space, put tabs between the ids.")
    members = [row[1] if len(row) > 1 else row[0] for row in rows]
    with_families = ["_".join(row[:2]) for row in rows]
    names = [np.array(ids, object) for ids in (members, with_families) if len(set(ids)) == len(ids)]
    if not names:
        raise InputError(f"{id_file} lists a sample more than once.")
    return names


def _cells(line: str) -> list[str]:
    """Split a line of ids. Where there is a tab, it alone separates them, so that they may hold spaces."""
    line = tidy(line)
    return [cell.strip() for cell in line.split("\t" if "\t" in line else None) if cell.strip()]


class GrmWriter:
    """A writer of a GRM by tiles, whose tasks may run on several machines.

    A network file system caches and writes whole pages, and the rows of neighbouring tiles share pages, so two
    machines that wrote into one file could undo each other's work. Only tasks that share the cache of the process
    that made the writer put their tiles in place. Any other leaves its tile in a file of its own, for `finish`.
    """

    def __init__(self, path: Path, tiling: Tiling, families: Texts, members: Texts, markers: int) -> None:
        self.path = path.resolve()
        self.tiling = tiling
        self.markers = markers
        refuse_spaces([families, members], "ids", ".grm.id", ".zarr")
        lines = (f"{family or member}\t{member}\n" for family, member in zip(families, members, strict=True))
        _, _, id_file = companions(path)
        id_file.write_text("".join(lines), encoding="utf-8")
        path.touch()
        self._cache = page_cache_of(self.path.parent)
        self._parts = Place.at(f"{self.path}.parts")
        self._parts.make_folder()

    def write(self, i: int, j: int, tile: Floats) -> scratch.StoredArray | None:
        """Write the tile (i, j) in place if that is safe here. Otherwise return the file that it is left in."""
        values = tile.astype("<f4")
        if page_cache_of(self.path.parent) != self._cache:
            return scratch.save(self._parts, values)
        self._put_in_place(i, j, values)
        return None

    def finish(self, parts: Mapping[tuple[int, int], scratch.StoredArray | None]) -> None:
        """Put in place the tiles that `write` has returned, by their positions, and write the counts of markers."""
        waiting = {position: part for position, part in parts.items() if part is not None}
        with stage("Joining the tiles" if waiting else None, len(waiting)) as advance:
            for (i, j), part in waiting.items():
                self._put_in_place(i, j, np.asarray(part))
                part.file.remove()
                advance()
        self._parts.remove()
        # The counts come last, so that they take the room on disk that the parts have given up.
        _write_counts(self.path, self.tiling.length, self.markers)

    def _put_in_place(self, i: int, j: int, tile: Array) -> None:
        """Write what the tile (i, j) has of the lower triangle."""
        top = self.tiling.slices[i].start
        left = self.tiling.slices[j].start
        with open(self.path, "r+b") as file:
            for row, values in enumerate(tile, top):
                file.seek(4 * (row * (row + 1) // 2 + left), os.SEEK_SET)
                file.write(values[: row + 1 - left].tobytes())


def page_cache_of(folder: Path) -> str:
    """Return a name that two processes have in common only if they see a folder's files through one cache.

    That takes one running system, and one mount on it. Where the system has no name, each process stands alone.
    """
    system = f"{_THIS_RUN} {os.getpid()}"
    with suppress(OSError):
        system = _BOOT_ID.read_text()
    return f"{system} {folder.stat().st_dev}"


def _write_counts(path: Path, samples: int, markers: int) -> None:
    """Write the file of counts. Missing calls are imputed, so every entry rests on all the `markers` that vary."""
    counts = np.full(samples, markers, "<f4")
    _, count_file, _ = companions(path)
    with open(count_file, "wb") as file:
        for row in range(samples):
            file.write(counts[: row + 1].tobytes())
