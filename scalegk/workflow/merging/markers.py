"""The union of the batches' markers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scalegk.dataset.account import report_dropped
from scalegk.errors import InputError
from scalegk.formats import layout
from scalegk.genotypes import matching
from scalegk.genotypes.allele_union import NEW, UNKNOWN_STRAND, BatchMatch, Strands, match_batch
from scalegk.genotypes.variants import bare_contig
from scalegk.typedefs import Array, Indexes, Texts
from scalegk.workflow.merging.batches import Batch, Chip
from scalegk.workflow.merging.columns import Columns

_LEAST_CONFLICTS = 10  # markers with other alleles that refuse a batch, if they are most of those that it shares


@dataclass(frozen=True, eq=False)
class MarkerPlaces:
    """Where the markers of a batch go. Each array has an entry for each of them.

    Attributes
    ----------
    found
        The place of the store's marker, or −1 if the user's lists leave it out.
    rows
        The same, but −1 wherever the calls are left out.
    indexes
        The store's index of each allele.
    outcome, notes
        What was found, and what else the user should know.
    """

    found: Indexes
    rows: Indexes
    indexes: Array
    outcome: Texts
    notes: Texts

    def moved(self, places: Indexes) -> "MarkerPlaces":
        """Return the places in a store whose markers have been moved to these `places`."""
        places = np.append(places, -1)
        return replace(self, found=places[self.found], rows=places[self.rows])


class MarkerUnion:
    """The markers of all batches so far. Each has the name, position and alleles of the first batch that knew them.

    Attributes
    ----------
    chip
        Their labels.
    strands
        What shows whether a later batch's A/T and C/G markers can be trusted.
    columns
        What else is known of them.
    """

    def __init__(self) -> None:
        nothing = np.empty(0, object)
        self.chip = Chip(nothing, nothing, np.empty((0, 2), object), nothing, np.empty(0, np.int64))
        self.strands = Strands(np.empty(0, np.intp), np.empty((0, 0), np.int8))
        self.columns = Columns()
        self._places_of_chip: dict[Chip, MarkerPlaces] = {}  # which hold while the union stays as it is

    def __len__(self) -> int:
        return len(self.chip)

    def add(self, batch: Batch, unwanted: Mapping[str, str]) -> MarkerPlaces:
        """Place the markers of a batch, but not those with `unwanted` labels."""
        places = self._places_of_chip.get(batch.chip)
        if places is None:
            before = self.chip
            places = self._place(batch.chip, unwanted)
            if self.chip.equals(before):
                self._places_of_chip[batch.chip] = places
            else:
                self._places_of_chip.clear()
        used = places.rows >= 0
        self.columns.grow(len(self))
        for name, values in batch.variant_columns.items():
            self.columns.add(name, places.rows[used], values[used], first_holds=True)
        labels = batch.chip.variants.labels
        for outcome in (matching.CONFLICT, matching.OTHER_INDEL, matching.AMBIGUOUS):
            reason = f"markers of {batch.name} cannot be matched, and its calls at them are left out ({outcome})"
            report_dropped(reason, labels[places.outcome == outcome])
        noted = places.notes != ""
        report_dropped(f"markers of {batch.name} have another position, or another's position", labels[noted])
        return places

    def _place(self, whole_chip: Chip, unwanted: Mapping[str, str]) -> MarkerPlaces:
        """Match a chip, and add to the union all that is new."""
        outcome = np.array([unwanted.get(label, "") for label in whole_chip.variants.labels], object)
        wanted = np.flatnonzero(outcome == "")
        chip = self._with_known_contigs(whole_chip[wanted])
        match = self._match(chip)
        is_new = match.outcome == NEW
        found = np.where(is_new, len(self) + np.cumsum(is_new) - 1, match.found)

        places = MarkerPlaces(
            found=np.full(len(whole_chip), -1),
            rows=np.full(len(whole_chip), -1),
            indexes=np.tile(np.arange(chip.alleles.shape[1], dtype=np.int8), (len(whole_chip), 1)),
            outcome=outcome,
            notes=np.full(len(whole_chip), "", object),
        )
        places.found[wanted] = found
        places.rows[wanted] = np.where(match.used, found, -1)
        places.indexes[wanted] = match.indexes
        places.outcome[wanted] = match.outcome
        places.notes[wanted] = self._notes(chip, match)
        if len(chip):
            self._extend(chip, match, found)
        return places

    def _match(self, chip: Chip) -> BatchMatch:
        if not len(self) or not len(chip):
            count = len(chip)
            indexes = np.arange(chip.alleles.shape[1], dtype=np.int8)
            flipped = np.full(len(self), UNKNOWN_STRAND, np.int8)
            alleles = self.chip.alleles.tolist()
            return BatchMatch(
                np.full(count, -1), np.full(count, NEW, object), np.ones(count, bool), indexes, alleles, flipped
            )
        match = match_batch(self.chip.variants, self.strands, chip.variants)
        conflicts = np.flatnonzero(match.outcome == matching.CONFLICT)
        shared = np.sum(match.found >= 0)
        if len(conflicts) >= _LEAST_CONFLICTS and 2 * len(conflicts) > shared:
            k = conflicts[0]
            raise InputError(
                f"{len(conflicts):,} of the {shared:,} markers that it shares with earlier batches have other alleles: "
                f"{chip.names[k]} has {spelt(chip.alleles[k])} for {spelt(self.chip.alleles[match.found[k]])}. "
                "Export all batches with alleles of one kind, such as bases, or A and B."
            )
        return match

    def _with_known_contigs(self, chip: Chip) -> Chip:
        """Return the chip with ``chr1`` for ``1``, or the reverse, if the union has that."""
        spellings = {bare_contig(name): name for name in pd.unique(self.chip.contigs)}
        codes, names = pd.factorize(chip.contigs)
        return replace(
            chip, contigs=np.array([spellings.get(bare_contig(name), name) for name in names], object)[codes]
        )

    def _notes(self, chip: Chip, match: BatchMatch) -> Texts:
        """Note each marker whose position is not the union's, and each new one that only has another name."""
        notes = np.full(len(chip), "", object)
        known = self.chip
        shared = np.flatnonzero((match.found >= 0) & chip.is_mapped)
        there = known[match.found[shared]]
        moved = there.is_mapped & (
            (there.positions != chip.positions[shared]) | (there.contigs != chip.contigs[shared])
        )
        notes[shared[moved]] = "the store has it at " + there.loci[moved]

        new = np.flatnonzero((match.found < 0) & chip.is_mapped & np.isin(chip.positions, known.positions))
        near = known[np.isin(known.positions, chip.positions[new])]
        label_at = dict(zip(_sites(near), near.variants.labels, strict=True))
        for k, site in zip(new, _sites(chip[new]), strict=True):
            if site in label_at:
                notes[k] = f"{label_at[site]} has the same position and alleles"
        return notes

    def _extend(self, chip: Chip, match: BatchMatch, found: Indexes) -> None:
        """Append the new markers, and take from the chip whatever the union lacks of the others."""
        is_new = match.outcome == NEW
        new = chip[is_new]
        was_named = np.pad(np.any(self.chip.alleles != "", axis=1), (0, len(new)))
        alleles = layout.padded_alleles([*match.alleles, *new.alleles.tolist(), [""] * chip.alleles.shape[1]])[:-1]
        joined = {
            name: np.concatenate([values, getattr(new, name)])
            for name, values in vars(self.chip).items()
            if values.ndim == 1
        }
        union = Chip(alleles=alleles, **joined)
        lacks_name = match.used & (union.names[found] == "")
        union.names[found[lacks_name]] = chip.names[lacks_name]
        gains_position = match.used & ~union.is_mapped[found] & chip.is_mapped
        for name in ("loci", "contigs", "positions"):
            getattr(union, name)[found[gains_position]] = getattr(chip, name)[gains_position]
        names_alleles = match.used & ~was_named[found] & np.any(chip.alleles != "", axis=1)
        self.strands = self.strands.with_batch(match.flipped, found[is_new | names_alleles], len(union))
        self.chip = union

    def sort(self) -> Indexes:
        """Order the markers by contig, as they first came, and by position. Return the new place of each."""
        contigs, _ = pd.factorize(self.chip.contigs)
        order = np.lexsort((np.where(self.chip.is_mapped, self.chip.positions, 0), contigs))
        self.chip = self.chip[order]
        self.strands = Strands(self.strands.origin[order], self.strands.flipped[:, order])
        self.columns.take(order)
        self._places_of_chip.clear()
        return np.argsort(order)


def spelt(alleles: Iterable[str]) -> str:
    """Return a marker's alleles for a message or a table. One of the first two that has no name is a point."""
    return "/".join(allele or "." for k, allele in enumerate(alleles) if allele or k < 2)


def _sites(chip: Chip) -> list[tuple[str, int, frozenset[str]]]:
    return list(zip(chip.contigs, chip.positions.tolist(), matching.allele_sets(chip.variants), strict=True))
