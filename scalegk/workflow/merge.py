"""A merge from top to bottom: match the labels, cut the batches into pieces, and make the store's tiles of them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from scalegk.dataset.genotypes import files_of, open_genotypes
from scalegk.errors import InputError, naming
from scalegk.formats import layout, zarr_io
from scalegk.formats.attributes import CODING, MERGE, PLOIDY
from scalegk.formats.genotypes import merge_history, vcz
from scalegk.formats.genotypes.call_chunks import CONFLICT, CallChunks, chunk_for
from scalegk.formats.genotypes.merge_history import Before
from scalegk.formats.spill import SpillFolder
from scalegk.formats.staging import staged
from scalegk.genotypes.allele_union import NEW
from scalegk.runtime import preflight
from scalegk.runtime.digest import digest
from scalegk.runtime.places import Place, is_url
from scalegk.runtime.progress import stage
from scalegk.runtime.resources import Runtime
from scalegk.runtime.store import read_json
from scalegk.typedefs import Floats, PathLike
from scalegk.workflow.merging import account
from scalegk.workflow.merging.account import Entry
from scalegk.workflow.merging.batches import (
    Batch,
    Batches,
    Genotypes,
    MergeOptions,
    named_inputs,
    open_batches,
    unwanted,
)
from scalegk.workflow.merging.budget import plan_merge
from scalegk.workflow.merging.markers import MarkerUnion
from scalegk.workflow.merging.pieces import PIECE, Cut, Cutter
from scalegk.workflow.merging.samples import SampleUnion
from scalegk.workflow.merging.store import OldStore, write_labels, write_marker_notes
from scalegk.workflow.merging.tiles import TileGrid, Written

log = logging.getLogger(__name__)

_OUTGROWN = 16  # times the width of its chunks, which a new store of that size would have


def merge_batches(
    given: Batches, out: PathLike, options: MergeOptions, overwrite: bool, runtime: Runtime
) -> xr.Dataset:
    """Do what `scalegk.merge` describes."""
    if is_url(out) or not Path(out).name.endswith(vcz.FORMAT.endings):
        raise InputError("A merge writes VCF Zarr on a path: the name of --out must end in .vcz or .zarr.")
    path = Path(out).expanduser().resolve()
    everything = named_inputs(given)
    inputs = {name: entry for name, entry in everything.items() if not _is_path_of(entry, path)}
    adds = len(inputs) < len(everything)
    _check_inputs(list(inputs.values()), path, adds, overwrite)
    sources = [file for entry in inputs.values() for file in _files_of(entry)]

    # Once a grown store has been exchanged for the old one, no new one arrives, and it must stay.
    staging = staged(path.parent, [path.name], overwrite or adds, sources, lambda _, replaced: replaced)
    with runtime.activate(), staging as folder:
        runtime = replace(runtime, temporary_dir=runtime.temporary_dir or folder.parent)
        with runtime.for_reading():
            preflight.check_folder(Place.at(folder), f"the folder {path.parent}")
            old = OldStore.open(path) if adds else None
            batches = open_batches(inputs, options, old.batch if old else None)
            _write_store(folder / path.name, old, batches, options, runtime)
        if old:
            old.replace_by(folder / path.name)
    return open_genotypes(path)


def _is_path_of(entry: Genotypes, store: Path) -> bool:
    return not isinstance(entry, xr.Dataset) and store in _files_of(entry)


def _files_of(entry: Genotypes) -> list[Path]:
    """Return the local files that a batch is read from."""
    if isinstance(entry, xr.Dataset):
        return [file.resolve() for file in files_of(entry)]
    return [] if is_url(entry) else [Path(entry).expanduser().resolve()]


def _check_inputs(batches: Sequence[Genotypes], path: Path, adds: bool, overwrite: bool) -> None:
    if not batches:
        remedy = f" To put {path.name} in order, give another --out." if adds else ""
        raise InputError(f"No batch was given to merge.{remedy}")
    if any(path in _files_of(batch) for batch in batches):
        raise InputError(f"A Dataset of the merge was opened from {path.name}. To add to that store, give its path.")
    if not adds and not overwrite and zarr_io.is_group(path):
        raise InputError(
            f"{path} already exists. To add to it, name it among the genotypes too. To replace it, give --overwrite."
        )


def _write_store(
    path: Path, old: OldStore | None, batches: list[Batch], options: MergeOptions, runtime: Runtime
) -> None:
    """Write a new store or, of a grown one, all but the files that it shares with the `old` one."""
    stored = [old.batch] if old else []
    ploidy = batches[0].ploidy
    unwanted_samples, unwanted_markers = unwanted(batches, options)
    samples = SampleUnion()
    sample_places = [samples.add(batch, {}) for batch in stored]
    sample_places += [samples.add(batch, unwanted_samples) for batch in batches]
    old_chunks = old.chunks if old else CallChunks(Place.at(path), (0, 0), chunk_for(len(samples)), ploidy, {}, {})
    budget = plan_merge([*stored, *batches], old_chunks.chunk, runtime.capacity())

    markers = MarkerUnion()
    folder = SpillFolder()
    cutter = Cutter(budget.tile, folder)
    written = Written()
    with replace(runtime, threads=budget.threads).activate():
        old_sums = np.zeros((2, 0))
        if old:
            places = markers.add(old.batch, {})
            recalled = old.recall(markers)
            columns = sample_places.pop(0).columns
            old_sums = cutter.cut(old.batch, 0, places, columns, keep=False).sums if recalled is None else recalled
        entries = []
        with stage("Matching markers", len(batches)) as advance:
            for batch, sample_place in zip(batches, sample_places, strict=True):
                with naming(batch.name):
                    entries.append(Entry.of(batch, sample_place, markers.add(batch, unwanted_markers)))
                _warn_if_apart(entries[-1])
                advance()
        if not old:  # An old store's markers stay where they are, and new ones follow them.
            _sort_markers(markers, entries)

        sums = np.pad(old_sums, ((0, 0), (0, len(markers) - old_sums.shape[1])))
        cuts = [_cut(cutter, number, entry, sums, options) for number, entry in enumerate(entries)]
        shape = len(markers), len(samples)
        new_chunks = old_chunks.created(Place.at(path), shape, _arrays_needed(cuts, entries, old_chunks))
        state = digest(old and old.state, samples.ids, markers.chip.names, sums)[:16]
        write_labels(new_chunks, samples, markers, _attributes(old, [*stored, *batches]) | {MERGE: state})

        grid = TileGrid(old_chunks, new_chunks, budget.tile, folder, [entry.samples.first_new for entry in entries])
        meeting, others = grid.work(np.concatenate([np.empty(0, PIECE), *(cut.pieces for cut in cuts)]))
        diversity = account.diversity_of(sums, ploidy)
        grid.write(meeting, diversity, written, "Joining typings")
        for number, entry in enumerate(entries):
            entry.count([counts for counts in written.counts if counts.batch == number], len(markers))
        account.check_individuals(entries, samples, options.trust_ids)
        grid.write(others, diversity, written, "Writing")
        folder.place.remove()

        history = merge_history.next_folder(old.chunks.store if old else None, Place.at(path))
        (old.keep_earlier_calls(written.changed, history) if old else Before()).write(history)
    write_marker_notes(path, markers.strands, sums, state)
    account.write_account(entries, markers.chip, Path(history.path))
    if old:
        _log_growth(old, shape, written)


def _warn_if_apart(entry: Entry) -> None:
    """Point out a batch that has nothing in common with those before it, as when its markers have other names."""
    is_first = not entry.samples.first_new
    used = entry.markers.outcome[entry.markers.rows >= 0]
    if not is_first and not len(entry.samples.retyped) and np.all(used == NEW):
        log.warning(
            "%s shares no marker and no sample with the batches before it. Check the names of its markers, such as %r.",
            entry.batch.name,
            entry.batch.chip.variants.labels[0],
        )


def _sort_markers(markers: MarkerUnion, entries: Sequence[Entry]) -> None:
    new_places = markers.sort()
    moved = {places: places.moved(new_places) for places in {entry.markers for entry in entries}}
    for entry in entries:
        entry.markers = moved[entry.markers]


def _cut(cutter: Cutter, number: int, entry: Entry, sums: Floats, options: MergeOptions) -> Cut:
    """Read a batch, check its alleles against the `sums` of the earlier ones, and add its own to those."""
    with naming(entry.batch.name):
        cut = cutter.cut(entry.batch, number, entry.markers, entry.samples.columns)
    rows = entry.markers.rows
    if not options.trust_alleles:
        account.check_unnamed_alleles(entry, cut.sums, sums[:, rows])
    sums[:, rows[rows >= 0]] += cut.sums[:, rows >= 0]
    return cut._replace(sums=np.zeros((2, 0)))  # Those of a hundred batches would add up.


def _arrays_needed(cuts: Sequence[Cut], entries: Sequence[Entry], old: CallChunks) -> list[str]:
    names = ["call_genotype", "call_genotype_mask", "call_genotype_phased"]
    if any(cut.has_dosages for cut in cuts) or "call_dosage" in old.metadata:
        names += ["call_dosage", "call_dosage_mask"]
        if any(cut.has_haploid_dosages for cut in cuts):
            names.append(layout.HAPLOID)
    if any(cut.has_conflicts for cut in cuts) or any(len(entry.samples.retyped) for entry in entries):
        names.append(CONFLICT)
    return names


def _attributes(old: OldStore | None, batches: Sequence[Batch]) -> dict[str, object]:
    """Return the old store's attributes, with the ploidy, and with the coding if all the batches have the same."""
    attributes = dict(read_json(Place.at(old.opened.path)) or {}) if old else {}
    attributes = {key: value for key, value in attributes.items() if not key.startswith(CODING)}
    codings = {batch.coding for batch in batches}
    if len(codings) == 1 and None not in codings:
        attributes[CODING] = codings.pop()
    return attributes | {PLOIDY: batches[0].ploidy}


def _log_growth(old: OldStore, shape: tuple[int, int], written: Written) -> None:
    name = old.path.name
    log.info(
        "%d chunk files of %s are replaced, and %d old samples change.", written.replaced, name, len(written.changed)
    )
    if chunk_for(shape[1])[1] >= _OUTGROWN * old.chunks.chunk[1]:
        log.warning("%s has outgrown its chunks. It will be read faster if you merge it alone into a new store.", name)
