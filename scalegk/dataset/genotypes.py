"""Open and convert genotypes, and see a Dataset as a source of calls."""

import glob
import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scalegk.errors import InputError
from scalegk.formats import layout
from scalegk.formats.attributes import LOCATION, MERGE, OPENED, PLOIDY
from scalegk.formats.genotypes import registry, vcz
from scalegk.formats.genotypes.bed_selection import bed_selection
from scalegk.formats.genotypes.call_writer import reading_together
from scalegk.formats.genotypes.genotype_format import ReadOptions
from scalegk.formats.genotypes.joining import joined
from scalegk.formats.staging import staged
from scalegk.formats.tables.text import MissingCodes
from scalegk.genotypes.source import ArraySource, BedSource, Source
from scalegk.genotypes.variants import Variants
from scalegk.runtime import preflight
from scalegk.runtime.machine import cpu_count
from scalegk.runtime.places import Place, is_url, redact
from scalegk.runtime.resources import Runtime
from scalegk.runtime.schedulers import active_client
from scalegk.typedefs import Array, PathLike, Paths

_PLACE = "scalegk_place"  # in the encoding: where the genotypes are, with credentials, which attributes must not hold
_BUDGET_OF_THREAD = 250_000_000  # bytes, for each thread that writes genotypes


def open_genotypes(
    path: Paths,
    *,
    coding: str | None = None,
    ploidy: int | None = None,
    missing: Iterable[object] | str | float | None = None,
    rows: str | None = None,
    dosages: bool | None = False,
) -> xr.Dataset:
    """Open one or several files as one Dataset, which remembers where they are.

    The parameters are those of `scalegk.open_genotypes`.
    """
    if ploidy is not None and ploidy < 2:
        raise InputError(f"The ploidy must be 2 or more, not {ploidy}. For haploid 0/1 data, use the coding 01.")
    paths = genotype_paths(path)
    options = ReadOptions(coding, ploidy, MissingCodes(missing), rows, dosages)
    with reading_together(len(paths)):
        parts = {redact(os.fspath(file)): registry.read_file(file, options) for file in paths}
    ds = joined(parts) if len(parts) > 1 else next(iter(parts.values()))

    first, *others = map(Place.at, paths)
    if ploidy is not None:
        ds = _with_ploidy(ds, ploidy, first)
    opened = {"others": [place.shown for place in others], "dosages": dosages}
    if MERGE in ds.attrs:  # so that a model can find these calls again when the store has grown
        opened[MERGE] = ds.attrs[MERGE]
    ds = ds.assign_attrs({LOCATION: first.shown, OPENED: json.dumps(opened)})
    ds.encoding[_PLACE] = first
    return ds


def genotype_paths(given: Paths) -> list[PathLike]:
    """Return the files that some paths, patterns or URLs name. A pattern's come in the order of their numbers."""
    entries = [given] if isinstance(given, str | os.PathLike) else given
    paths: list[PathLike] = []
    for entry in entries:
        paths += [entry] if is_url(entry) else _matching_files(entry)
    if not paths:
        raise InputError("No genotypes were given.")
    return paths


def _matching_files(pattern: PathLike) -> list[Path]:
    """Return the files that match a pattern, or the path itself if it exists or nothing matches."""
    path = Path(pattern).expanduser()
    if path.exists():
        return [path]
    names = sorted(glob.glob(os.path.expanduser(pattern)), key=_with_padded_numbers)
    return [Path(name).expanduser() for name in names] or [path]


def _with_padded_numbers(name: str) -> str:
    """Return a name that sorts by its numbers, so that chr2 comes before chr10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _with_ploidy(ds: xr.Dataset, ploidy: int, place: Place) -> xr.Dataset:
    """Give dosages the ploidy that the user has stated. Allele indexes must have it already."""
    ds = ds.assign_attrs({PLOIDY: ploidy})
    _, ploidy_of_calls = layout.call_array(ds, lazy=False)
    if ploidy_of_calls != ploidy:
        raise InputError(f"The calls in {place} have ploidy {ds.sizes['ploidy']}, not {ploidy}.")
    return ds


def save_genotypes(ds: xr.Dataset, path: Path, overwrite: bool, runtime: Runtime) -> None:
    """Write genotypes in the format that the ending of `path` asks for. The files appear whole or not at all."""
    file_format, names = registry.format_to_write(path)
    assert file_format.write is not None
    vcz.refuse_misread(ds)
    if runtime.budget and active_client() is None:  # Each thread holds a few chunks, in several forms.
        affordable = max(runtime.budget // _BUDGET_OF_THREAD, 1)
        runtime = replace(runtime, threads=min(runtime.threads or cpu_count(), affordable))
    with runtime.activate(), staged(path.parent, names, overwrite, files_of(ds)) as folder:
        calls, _ = layout.call_array(ds)
        check_workers_see(ds, calls)
        if file_format.workers_write:
            preflight.check_folder(Place.at(folder), f"the folder {path.parent}")
        file_format.write(ds, folder / path.name)


def location_of(ds: xr.Dataset) -> str:
    """Return the file that `ds` was opened from, without credentials, or ""."""
    return redact(str(ds.encoding.get("source") or ds.attrs.get(LOCATION, "")))


def how_opened(ds: xr.Dataset) -> dict[str, Any]:
    """Return the parameters that open `ds` again. They are JSON, since NetCDF takes no nested attribute."""
    opened = ds.attrs.get(OPENED, {})
    return dict(json.loads(opened) if isinstance(opened, str) else opened)  # A Dataset saved by 0.1 has a mapping.


def place_of(ds: xr.Dataset) -> Place | None:
    """Return the place that `ds` was opened from, unless there is none, or it is a URL whose credentials are lost."""
    location = location_of(ds)
    if _PLACE in ds.encoding:
        return ds.encoding[_PLACE]
    return Place.at(location) if location and not is_url(location) else None


def files_of(ds: xr.Dataset) -> list[Path]:
    """Return all the files that `ds` was opened from, which no result may replace."""
    others = how_opened(ds).get("others", ())
    return [Path(location) for location in (location_of(ds), *others) if location]


def source_of(ds: xr.Dataset) -> Source:
    """Return the calls of `ds` as a source. Those that are still a .bed's, or a choice of them, are read packed."""
    ids = layout.sample_ids(ds)
    vcz.refuse_misread(ds)
    calls, ploidy = layout.call_array(ds, lazy=False)
    variants = Variants(*layout.variant_labels(ds))
    check_workers_see(ds, calls)
    bed = bed_selection(ds, calls)
    source: Source
    if bed is None:
        source = ArraySource(ids, variants, ploidy, calls)
    else:
        source = BedSource(ids, variants, ploidy, bed.file, bed.variants, bed.samples)
    contigs = layout.contig_labels(ds) if "variant_contig" in ds else None
    return replace(source, contigs=contigs, sexes=sexes_of(ds))


def sexes_of(ds: xr.Dataset) -> Array | None:
    """Give 1 for each male, 2 for each female and 0 for any other sample, if `ds` has their sexes."""
    if "sample_sex" not in ds:
        return None
    codes = layout.texts(ds["sample_sex"])
    return np.select([codes == "1", codes == "2"], [1, 2], 0).astype(np.int8)


def check_workers_see(ds: xr.Dataset, calls: Any) -> None:
    """On a cluster, check that every worker sees any file that tasks will read by its path.

    Other calls travel in the graph, or are on the workers already.
    """
    location = location_of(ds)
    if active_client() is None or not location:
        return
    from distributed import futures_of

    place = place_of(ds)
    if place is None:
        return
    file = registry.file_for_workers(location, place)
    is_lazy = any(variable.chunks for variable in ds.data_vars.values())
    if file is not None and is_lazy and file.exists() and not futures_of(calls):
        preflight.check_visible([file], f"the genotypes {location}")
