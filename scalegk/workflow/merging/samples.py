"""The union of the batches' samples."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from scalegk.dataset.account import report_dropped
from scalegk.formats import families
from scalegk.formats.tables.text import near_misses
from scalegk.typedefs import Array, Indexes, Texts
from scalegk.workflow.merging.batches import BATCH, DAM, FAMILY, MEMBER, SEX, SIRE, Batch
from scalegk.workflow.merging.columns import Columns


@dataclass(frozen=True, eq=False)
class SamplePlaces:
    """Where the samples of a batch go.

    Attributes
    ----------
    columns
        The place of each in the store, or −1 if it is left out.
    first_new
        The number of samples before the batch. Those with a lower place have been typed before.
    notes
        For each, why it is left out, or what the batch says of it that earlier ones contradict.
    """

    columns: Indexes
    first_new: int
    notes: Texts

    @property
    def retyped(self) -> Indexes:
        """The positions in the batch of the samples that have been typed before."""
        return np.flatnonzero((self.columns >= 0) & (self.columns < self.first_new))


class SampleUnion:
    """The samples of all batches so far, in the order in which they came."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self._columns = Columns()

    def __len__(self) -> int:
        return len(self._places)

    @property
    def ids(self) -> Texts:
        return np.array(list(self._places), object)

    @property
    def first_batches(self) -> Texts:
        """The name of the batch that brought each sample."""
        return self._columns[BATCH]

    def add(self, batch: Batch, unwanted: Mapping[str, str]) -> SamplePlaces:
        """Place the samples of a batch, but not the `unwanted`, and join what it says of them to what is known."""
        notes = np.array([unwanted.get(name, "") for name in batch.ids], object)
        wanted = np.flatnonzero(notes == "")
        ids = self._known_ids(batch)
        new_ids = [name for name in ids[wanted] if name not in self._places]
        report_dropped(
            f"ids in {batch.name} differ from an earlier one only in case or leading zeros, and are other samples",
            near_misses(new_ids, self._places),
        )
        first_new = len(self)
        self._places.update({name: place for place, name in enumerate(new_ids, first_new)})
        self._columns.grow(len(self))
        columns = np.full(len(ids), -1)
        columns[wanted] = [self._places[name] for name in ids[wanted]]

        renamed = dict(zip(batch.ids, ids, strict=True))
        for name, values in batch.sample_columns.items():
            if name in (SIRE, DAM):
                values = np.array([renamed.get(parent, parent) for parent in values], object)
            first_holds = name in (BATCH, FAMILY)
            differences = self._columns.add(name, columns[wanted], values[wanted], first_holds)
            if name == BATCH:
                continue
            for k, note in differences.items():
                notes[wanted[k]] = "; ".join(filter(None, [notes[wanted[k]], note]))
            result = "the earlier one is kept" if first_holds else "it is now unknown"
            report_dropped(f"samples have another {name} in {batch.name}, and {result}", ids[wanted[list(differences)]])
        return SamplePlaces(columns, first_new, notes)

    def _known_ids(self, batch: Batch) -> Texts:
        """Return the batch's ids as earlier ones have them. A .fam has ``FID_IID`` only if its own IIDs repeat."""
        if FAMILY not in batch.sample_columns or FAMILY not in self._columns:
            return batch.ids
        ids = batch.ids.copy()
        own = set(ids)
        for k, (name, family) in enumerate(zip(batch.ids, batch.sample_columns[FAMILY], strict=True)):
            for other in (f"{family}_{name}", name.removeprefix(f"{family}_")):
                is_free = family and other in self._places and other not in own
                if is_free and self._columns[FAMILY][self._places[other]] == family:
                    ids[k] = other
                    own.add(other)
        return ids

    def variables(self) -> dict[str, Array]:
        """Return the store's variables along the samples, besides their ids, with unknowns as a .fam has them."""
        arrays = self._columns.arrays()
        for name in (FAMILY, SIRE, DAM):
            if name in arrays:
                arrays[name] = np.where(arrays[name] == "", "0", arrays[name])
                arrays[MEMBER] = self.ids
        if SEX in arrays:
            arrays[SEX] = np.nan_to_num(arrays[SEX], nan=families.UNKNOWN_SEX).astype(np.int8)
        return arrays
