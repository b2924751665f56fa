"""The store that a merge adds to, and the one that it makes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scalegk.dataset.genotypes import open_genotypes
from scalegk.errors import InputError, quoted
from scalegk.formats import growing, layout, zarr_io
from scalegk.formats.attributes import MERGE
from scalegk.formats.genotypes import merge_history, vcz
from scalegk.formats.genotypes.call_chunks import CallChunks
from scalegk.formats.genotypes.merge_history import Before
from scalegk.formats.stamps import StampedFile
from scalegk.genotypes.allele_union import Strands
from scalegk.runtime.places import Place
from scalegk.runtime.store import read_json
from scalegk.typedefs import Floats
from scalegk.workflow.merging.batches import Batch
from scalegk.workflow.merging.markers import MarkerUnion
from scalegk.workflow.merging.samples import SampleUnion

_LABEL_CHUNKS = {"variants": 2**17, "samples": 2**17}
_REMEDY = "Merge it with the batches into a new store, with another --out. That one can be added to."


@dataclass(frozen=True, eq=False)
class OldStore:
    """A store to which batches are added. Nothing in it is written to.

    Attributes
    ----------
    path
        Its folder.
    ds, batch, chunks
        Its contents: as a Dataset, as the first batch, and as chunk files.
    opened
        A file of its metadata, which any other merge replaces.
    """

    path: Path
    ds: xr.Dataset
    batch: Batch
    chunks: CallChunks
    opened: StampedFile

    @classmethod
    def open(cls, path: Path) -> "OldStore":
        """Open a store, and refuse it if anything in it would be lost or wrong once it has grown."""
        opened = StampedFile.of(path / ".zattrs")
        ds = open_genotypes(path)
        batch = Batch.of(path.name, ds, [], is_store=True)
        if batch.others:
            raise InputError(f"{path.name} has {quoted(batch.others)}, which a merge cannot extend. {_REMEDY}")
        chunks = CallChunks.of_store(Place.at(path), batch.ploidy)
        if chunks is None or zarr_io.omits_zero_chunks(read_json(Place.at(opened.path)) or {}):
            raise InputError(f"The calls of {path.name} are not stored in a way that can be added to. {_REMEDY}")
        return cls(path, ds, batch, chunks, opened)

    @property
    def state(self) -> str:
        """What the last merge called the store's state, or ""."""
        return self.ds.attrs.get(MERGE, "")

    def recall(self, markers: MarkerUnion) -> Floats | None:
        """Give the `markers` the strands that the last merge noted, and return its sums, unless it left no notes."""
        place = Place.at(self.path) / merge_history.FOLDER / merge_history.MARKERS
        if not zarr_io.is_group(place):
            return None
        notes = zarr_io.open_dataset(place, frozenset({"origin", "flipped", "sums"}))
        if notes.attrs.get(MERGE) != self.state or notes.sizes["variants"] != len(markers):
            return None
        markers.strands = Strands(notes["origin"].values, notes["flipped"].values)
        return notes["sums"].values

    def keep_earlier_calls(self, changed: set[int], folder: Place) -> Before:
        """Write the samples in the `changed` columns as they are, for the models that were fitted to them."""
        if changed:
            names = [name for name in self.ds if not str(name).startswith("call_") or name in layout.CALLS]
            vcz.write_vcz(self.ds[names].isel(samples=sorted(changed)), Path(folder.path) / merge_history.BEFORE)
        return Before(self.state, *self.chunks.shape, "call_dosage" in self.ds, len(changed))

    def replace_by(self, new: Path) -> None:
        """Give the `new` store the files that it shares with this one, and try to put it in this one's place.

        If it is still at `new` afterwards, the file system cannot exchange folders, and the caller must rename it.
        """
        self._require_unchanged()
        arrays = [file.parent.name for file in self.path.glob("*/.zarray")]
        superseded = {Path(name) for name in arrays if name not in self.chunks.metadata}
        growing.share_files(self.path, new, superseded | {Path(merge_history.FOLDER, merge_history.MARKERS)})
        self._require_unchanged()
        # Were the old store ever at `new`, an interruption could make it pass for the new one.
        aside = new.rename(new.with_name("exchanged"))
        if not growing.exchange(aside, self.path):
            aside.rename(new)

    def _require_unchanged(self) -> None:
        try:
            self.opened.check()
        except InputError:
            raise InputError(
                f"Something else has changed {self.path.name} during this merge, which has added nothing. Run it again."
            ) from None


def write_labels(calls: CallChunks, samples: SampleUnion, markers: MarkerUnion, attributes: dict[str, Any]) -> None:
    """Write all of a store but the chunks of its `calls`."""
    chip = markers.chip
    no_calls = np.broadcast_to(np.float32(0), (len(chip), len(samples)))
    names = np.where(chip.names == "", ".", chip.names)
    ds = layout.genotype_dataset(
        no_calls, samples.ids.tolist(), names.tolist(), chip.contigs, chip.positions, chip.alleles
    )
    ds = ds.drop_vars("call_dosage")
    ds = ds.assign({name: ("samples", values) for name, values in samples.variables().items()})
    ds = ds.assign({name: ("variants", values) for name, values in markers.columns.arrays().items()})
    ds.attrs = {"vcf_zarr_version": "0.3"} | attributes | ds.attrs
    zarr_io.write_dataset(ds, Path(calls.store.path), _LABEL_CHUNKS, calls.metadata_files)


def write_marker_notes(path: Path, strands: Strands, sums: Floats, state: str) -> None:
    """Write what `OldStore.recall` reads."""
    variables = {
        "origin": ("variants", strands.origin),
        "flipped": (("origins", "variants"), strands.flipped),
        "sums": (("sum", "variants"), sums),
    }
    notes = xr.Dataset(variables, attrs={MERGE: state})
    zarr_io.write_dataset(notes, path / merge_history.FOLDER / merge_history.MARKERS, _LABEL_CHUNKS)
