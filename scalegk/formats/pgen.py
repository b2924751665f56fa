"""PLINK 2 files: .pgen with its .pvar and .psam, through pgenlib. A dosage counts every allele but REF."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scalegk.errors import InputError
from scalegk.formats import layout, plink
from scalegk.formats.text import open_text
from scalegk.runtime.graph import dask_array
from scalegk.runtime.tiling import Tiling
from scalegk.variables import Array

_BLOCK_CALLS = 2**22


def _library() -> Any:
    try:
        import pgenlib
    except ImportError:
        raise InputError("Reading a .pgen needs pgenlib: pip install 'scalegk[pgen]'") from None
    return pgenlib


@dataclass(frozen=True, eq=False)
class _PgenFile:
    """Reads a run of variants. `offsets` are where each one's alleles start among all, if any has more than two."""

    path: Path
    samples: int
    variants: int
    offsets: Array | None
    dosages: bool

    def __call__(self, at: slice) -> Array:
        try:
            with _library().PgenReader(os.fsencode(self.path), self.samples, self.variants, None, self.offsets) as file:
                if self.dosages:
                    file.read_dosages_range(
                        at.start, at.stop, calls := np.empty((at.stop - at.start, self.samples), np.float32)
                    )
                    return np.where(calls < 0, np.float32(np.nan), calls)
                alleles = np.empty((at.stop - at.start, 2 * self.samples), np.int32)
                file.read_alleles_range(at.start, at.stop, alleles)
        except RuntimeError as error:
            raise InputError(
                f"Cannot read {self.path}, which is damaged or does not fit its .pvar and .psam: {error}"
            ) from None
        return alleles.clip(-1, 127).astype(np.int8).reshape(len(alleles), -1, 2)


def open_pgen(path: Path) -> xr.Dataset:
    people, (contigs, positions, names, alleles) = _read_samples(path.with_suffix(".psam")), _read_variants(path)
    counts = np.array([0, *map(len, alleles)], np.uintp)
    offsets = counts.cumsum() if counts.max() > 2 else None
    file = _PgenFile(path.resolve(), len(people[0]), len(names), offsets, offsets is None and _may_hold_dosages(path))
    file(slice(file.variants - 1, file.variants))
    name, rows = f"pgen-{uuid.uuid4().hex}", Tiling.regular(file.variants, max(_BLOCK_CALLS // file.samples, 1))
    chunks = (rows.sizes, (file.samples,), (2,))[: 3 - file.dosages]
    tasks = {(name, k, *[0] * (len(chunks) - 1)): (file, at) for k, at in enumerate(rows.slices)}
    calls = dask_array().Array(
        tasks, name, chunks, meta=np.empty((0,) * len(chunks), np.float32 if file.dosages else np.int8)
    )
    ds = layout.genotype_dataset(
        calls,
        plink.sample_names(people[0], people[1], path),
        names,
        np.array(contigs, object),
        np.array(positions),
        layout.padded_alleles(alleles),
    )
    return plink.with_families(ds, people)


def _may_hold_dosages(path: Path) -> bool:
    """Not if the header gives four bits to the type of a record, or is that of a file of two bits a call."""
    with open(path, "rb") as file:
        header = file.read(12).ljust(12, b"\0")
    return header[2] > 2 and (header[2] < 0x10 or header[11] & 15 in range(4, 8))


def _read_samples(path: Path) -> list[list[str]]:
    """The family, individual, paternal and maternal ids."""
    with open_text(path) as file:
        rows = [cells for line in file if (cells := line.split("\t" if "\t" in line else None))]
    rows = [[cell.strip() for cell in cells] for cells in rows if cells[0].strip() and not cells[0].startswith("##")]
    header = rows.pop(0) if rows and rows[0][0] in ("#FID", "#IID") else ["FID", "IID", "PAT", "MAT"]
    header = [name.lstrip("#") for name in header]
    if not rows or min(map(len, rows)) < len(header) or "IID" not in header:
        raise InputError(f"{path} is empty, has no IID, or has a row that is cut short.")
    return [[cells[header.index(n)] if n in header else "0" for cells in rows] for n in ("FID", "IID", "PAT", "MAT")]


def _read_variants(path: Path) -> tuple[Any, ...]:
    found = next((own for ending in (".pvar", ".pvar.zst", ".bim") if (own := path.with_suffix(ending)).exists()), None)
    if found is None:
        raise InputError(f"{path.with_suffix('.pvar')} does not exist.")
    try:
        with _library().PvarReader(os.fsencode(found.resolve())) as file:
            rows = [
                (
                    file.get_variant_chrom(k).decode(),
                    file.get_variant_pos(k),
                    file.get_variant_id(k).decode(),
                    [file.get_allele_code(k, a).decode() for a in range(file.get_allele_ct(k))],
                )
                for k in range(file.get_variant_ct())
            ]
    except (RuntimeError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {found}: {error}") from None
    return tuple(zip(*rows, strict=True))
