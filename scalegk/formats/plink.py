"""PLINK 1 files: .bed with its .bim and .fam.

As in PLINK 2 and bio2zarr, A2 is the first allele, so a dosage counts A1 (column 5 of the .bim).
"""

import logging
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scalegk.errors import InputError
from scalegk.formats import layout
from scalegk.formats.text import open_text
from scalegk.runtime.graph import Graph, dask_array
from scalegk.runtime.progress import stage
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Array

log = logging.getLogger(__name__)

_MAGIC = b"\x6c\x1b\x01"
_FIELDS = (np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3
_PAIRS = np.array([[1, 1], [-1, -1], [0, 1], [0, 0]], np.int8)[_FIELDS].reshape(256, 8).view(np.uint64)[:, 0]
_ENCODING_KEY = "scalegk_bed"


@dataclass(frozen=True)
class BedFile:
    """Reads a rectangle of the bytes of a .bed: a row for each variant, four samples to a byte."""

    path: Path
    variants: int
    samples: int

    def __call__(self, variants: slice | Array, columns: slice) -> Array:
        shape = self.variants, -(-self.samples // 4)
        try:
            return np.array(np.memmap(self.path, np.uint8, "r", len(_MAGIC), shape)[variants, columns])
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {self.path}, which has been moved or cut short: {error}") from None

    def alleles(self, variants: slice, samples: slice) -> Array:
        data = self(variants, slice(samples.start // 4, -(-samples.stop // 4)))
        return _PAIRS[data].view(np.int8).reshape(len(data), -1, 2)[:, : samples.stop - samples.start]


def open_bed(path: Path) -> xr.Dataset:
    fam, bim = _columns(path.with_suffix(".fam"), 5), _columns(path.with_suffix(".bim"), 6)
    file = BedFile(path.resolve(), len(bim[0]), len(fam[0]))
    _check(file)
    try:
        positions = np.array(bim[3], float).astype(np.int64)
    except ValueError as error:
        raise InputError(f"Column 4 of {path.with_suffix('.bim')} must hold positions: {error}.") from None
    ids = sample_names(fam[0], fam[1], path)
    name = f"bed-{uuid.uuid4().hex}"
    rows, columns = map(Tiling.regular, (file.variants, file.samples), layout.CHUNKS.values())
    tasks = {
        (name, k, i, 0): (file.alleles, variants, samples)
        for k, variants in enumerate(rows.slices)
        for i, samples in enumerate(columns.slices)
    }
    calls = dask_array().Array(tasks, name, (rows.sizes, columns.sizes, (2,)), meta=np.empty((0, 0, 0), np.int8))
    ds = layout.genotype_dataset(
        calls, ids, bim[1], np.array(bim[0], object), positions, np.array([bim[5], bim[4]], object).T
    )
    if np.nan_to_num(centimorgans := pd.to_numeric(pd.Series(bim[2]), errors="coerce").to_numpy(float)).any():
        ds["variant_cm"] = "variants", centimorgans
    ds = with_families(ds, fam)
    ds["call_genotype"].encoding[_ENCODING_KEY] = name, file
    return ds


def sample_names(families: Sequence[str], members: Sequence[str], path: Path) -> list[str]:
    if len(set(members)) == len(members) or families is members:
        return list(members)
    log.info("Individual ids repeat in %s, so samples are called FID_IID.", path.name)
    return [f"{family}_{member}" for family, member in zip(families, members, strict=True)]


def with_families(ds: xr.Dataset, columns: Sequence[Sequence[str]]) -> xr.Dataset:
    """With the first four columns of a .fam, as sgkit names them."""
    names = ("family", "member", "paternal", "maternal")
    return ds.assign(
        {f"sample_{name}_id": ("samples", np.array(own, object)) for name, own in zip(names, columns, strict=False)}
    )


def untouched_file(ds: xr.Dataset, calls: Any) -> BedFile | None:
    """The .bed behind `calls`, if they are still all of that file, in its order."""
    name, file = (
        ds["call_genotype"].encoding.get(_ENCODING_KEY, (None, None)) if "call_genotype" in ds else (None, None)
    )
    return file if name == getattr(calls, "name", "") else None


def _columns(path: Path, count: int) -> list[list[str]]:
    """The first `count` columns. Tabs separate them where there are enough, so an id may hold spaces."""
    rows = []
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            cells = line.split()
            if len(cells) > 6 and line.count("\t") >= 5:
                cells = [cell.strip() for cell in line.strip().split("\t") if cell.strip()]
            if 0 < len(cells) < count:
                raise InputError(f"{path}, row {number}, has {len(cells)} columns, and needs 6.")
            if cells:
                rows.append(cells[:count])
    if not rows:
        raise InputError(f"{path} is empty.")
    return [list(column) for column in zip(*rows, strict=True)]


def _check(file: BedFile) -> None:
    width = -(-file.samples // 4)
    expected, actual = len(_MAGIC) + file.variants * width, file.path.stat().st_size
    with open(file.path, "rb") as stream:
        start = stream.read(len(_MAGIC))
    if len(start) == len(_MAGIC) and start != _MAGIC:
        raise InputError(f"{file.path} is not a variant-major PLINK .bed. Write it again with plink --make-bed.")
    if actual != expected:
        raise InputError(
            f"{file.path} has {actual} bytes, but {file.samples:,} samples (.fam) and {file.variants:,} variants "
            f"(.bim) need {expected}. The file is truncated, or the three do not belong together."
        )


def write_bed(ds: xr.Dataset, path: Path) -> None:
    """Write diploid, biallelic hard calls, a block of variants at a time."""
    calls, ploidy = layout.call_array(ds)
    if ploidy != 2:
        raise InputError(f"A .bed holds diploid calls, and these have ploidy {ploidy}. Write a .vcz.")
    ids, (names, _, alleles) = layout.sample_ids(ds), layout.variant_labels(ds)
    count = len(ids)

    def column(name: str, default: object) -> Iterable[object]:
        return layout.texts(ds[name]) if name in ds else np.broadcast_to(np.array(default, object), count)

    _write_columns(
        path.with_suffix(".fam"),
        [column("sample_family_id", "0"), column("sample_member_id", ids), column("sample_paternal_id", "0"),
         column("sample_maternal_id", "0"), ["0"] * count, ["-9"] * count],
    )  # fmt: skip
    alleles[alleles == ""] = "0"
    centimorgans = np.nan_to_num(ds["variant_cm"].values) if "variant_cm" in ds else ["0"] * len(names)
    _write_columns(
        path.with_suffix(".bim"),
        [layout.contig_labels(ds), np.where(names == "", ".", names), centimorgans,
         ds["variant_position"].values, alleles[:, 1], alleles[:, 0]],
    )  # fmt: skip
    width = max(calls.chunks[1][0] // 4, 1) * 4
    graph = Graph()
    keys = graph.include(calls.rechunk({1: width, 2: -1} if calls.ndim == 3 else {1: width}))
    with open(path, "wb") as file, stage("Writing", len(keys)) as advance:
        file.write(_MAGIC)
        for row in keys:
            parts = [graph.add(_to_bytes, key[0] if calls.ndim == 3 else key) for key in row]
            file.write(np.hstack(graph.compute(parts)).tobytes())
            advance()


def _write_columns(path: Path, columns: list[Iterable[object]]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.writelines("\t".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def _to_bytes(calls: Array) -> Array:
    if calls.ndim == 3:
        first, last = calls[..., 0], calls[..., -1]
        last = np.where(last == -2, first, last)
        fits, dosage = calls.max() <= 1, np.where((first < 0) | (last < 0), 3, first + last)
    else:
        dosage = np.nan_to_num(calls, nan=3)
        fits = np.all(np.isin(calls, (0, 1, 2)) | np.isnan(calls))
    if not fits:
        raise InputError("A .bed holds biallelic hard calls, and these genotypes have others. Write a .vcz.")
    fields = np.pad(np.array([3, 2, 0, 1], np.uint8)[dosage.astype(np.uint8)], ((0, 0), (0, -calls.shape[1] % 4)))
    return fields[:, ::4] | fields[:, 1::4] << 2 | fields[:, 2::4] << 4 | fields[:, 3::4] << 6
