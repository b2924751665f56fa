"""GCTA's binary GRM: the lower triangle by rows as float32, the markers behind each entry, and the ids."""

import os
from pathlib import Path

import numpy as np

from scalegk.errors import InputError, some
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Floats, Texts

ENDING = ".grm.bin"


def companions(path: Path) -> list[Path]:
    """The three files: values, marker counts, ids."""
    stem = path.name[: -len(ENDING)]
    return [path.with_name(stem + ending) for ending in (ENDING, ".grm.N.bin", ".grm.id")]


class GrmWriter:
    """Each tile is written to its own place in the file, so tasks need no lock."""

    def __init__(self, path: Path, tiling: Tiling, families: Texts, members: Texts) -> None:
        self.path, self.tiling = path.resolve(), tiling
        spaced = [name for name in (*families, *members) if len(name.split()) != 1]
        if spaced:
            raise InputError(f"A .grm.id cannot hold ids with spaces, such as {some(spaced)}. Write a .zarr.")
        lines = (f"{family}\t{member}\n" for family, member in zip(families, members, strict=True))
        companions(path)[2].write_text("".join(lines), encoding="utf-8")
        path.touch()

    def write(self, i: int, j: int, tile: Floats) -> None:
        top, left = self.tiling.slices[i].start, self.tiling.slices[j].start
        with open(self.path, "r+b") as file:
            for row, values in enumerate(tile.astype("<f4"), top):
                file.seek(4 * (row * (row + 1) // 2 + left), os.SEEK_SET)
                file.write(values[: row + 1 - left].tobytes())


def write_counts(path: Path, samples: int, markers: int) -> None:
    """Missing calls are imputed, so every entry rests on all the `markers` that vary."""
    counts = np.full(samples, markers, "<f4")
    with open(companions(path)[1], "wb") as file:
        for row in range(samples):
            file.write(counts[: row + 1].tobytes())
