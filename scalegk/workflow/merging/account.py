"""What became of each batch, sample and marker of a merge; and the checks that only the calls allow."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scalegk.errors import InputError, naming, quoted
from scalegk.formats.tables.table import write_table
from scalegk.genotypes import matching
from scalegk.genotypes.allele_union import NEW
from scalegk.genotypes.duplicates import DISCORDANCE_OF_ERRORS
from scalegk.genotypes.markers import MarkerSums, markers_of
from scalegk.typedefs import Flags, Floats, Texts
from scalegk.workflow.merging.batches import Batch, Chip
from scalegk.workflow.merging.markers import MarkerPlaces, spelt
from scalegk.workflow.merging.samples import SamplePlaces, SampleUnion
from scalegk.workflow.merging.tiles import MEASURES, Counts
from scalegk.workflow.prediction.alleles import Sides, check_frequencies

log = logging.getLogger(__name__)

BATCHES = "batches.csv"

_SAME_INDIVIDUAL = 0.25  # the most conflicts of two typings, as a share of the least that unrelated samples have
_DEVIATIONS = 3  # by which a count of conflicts must exceed that
_LEAST_BY_CHANCE = 15  # conflicts, below which not even unrelated samples would be told apart as a rule
_LEAST_REFERENCE = 10  # calls that give a frequency to hold others to


@dataclass(eq=False)
class Entry:
    """A batch, with where its samples and markers go, and what came of the samples that were typed before.

    Attributes
    ----------
    measures
        The `MEASURES` of each of its samples, (measures, samples).
    conflicts
        The conflicts at each of its markers, or None if no sample was typed before.
    """

    batch: Batch
    samples: SamplePlaces
    markers: MarkerPlaces
    measures: Floats
    conflicts: Floats | None = None

    @classmethod
    def of(cls, batch: Batch, samples: SamplePlaces, markers: MarkerPlaces) -> "Entry":
        """Return the entry of a batch whose calls have not been compared yet."""
        return cls(batch, samples, markers, np.zeros((len(MEASURES), len(batch.ids))))

    def count(self, counts: Sequence[Counts], variants: int) -> None:
        """Add up the counts of its tiles, in a store of so many `variants`."""
        retyped = self.samples.retyped
        columns = pd.Index(self.samples.columns[retyped])
        by_row = np.zeros(variants + 1)  # The last is for the markers that are left out.
        for tile in counts:
            self.measures[:, retyped[columns.get_indexer(tile.columns)]] += tile.measures
            by_row[tile.rows] += tile.conflicts
        self.conflicts = by_row[self.markers.rows] if counts else None

    @property
    def are_others(self) -> Flags:
        """Flag the samples that are clearly not the individuals that had their ids before."""
        compared, conflicts, _, by_chance = self.measures
        # Where few of the markers vary, typing errors alone give that share.
        allowed = np.clip(DISCORDANCE_OF_ERRORS * compared, _SAME_INDIVIDUAL * by_chance, by_chance / 2)
        return conflicts > allowed + _DEVIATIONS * np.sqrt(allowed) + 1


def diversity_of(sums: Floats, ploidy: int) -> Floats:
    """Return 2pq at each marker. With one more copy of each allele, a few samples do not make it seem fixed."""
    called, total = sums
    frequency = (total + 1) / (ploidy * called + 2)
    return 2 * frequency * (1 - frequency)


def check_unnamed_alleles(entry: Entry, sums: Floats, earlier: Floats) -> None:
    """Where names do not show it, refuse a batch whose frequencies are not those of the allele that the store counts.

    `sums` are the batch's, and `earlier` those of all before it at the same markers.
    """
    unnamed = pd.Series(entry.markers.outcome).isin(matching.UNVERIFIED).to_numpy()
    unnamed = unnamed & (sums[0] > 0) & (earlier[0] > 0)  # A marker without calls often has no alleles either.
    if not unnamed.any():
        return
    name = entry.batch.name
    log.warning(
        "At %d markers, names cannot show that %s counts the same allele as the earlier batches. Files that each count "
        "their own minor allele do not, and would give wrong calls.",
        unnamed.sum(),
        name,
    )
    sides = Sides("its samples", "the earlier samples")
    if np.median(sums[0, unnamed]) > np.median(earlier[0, unnamed]):  # The larger side has the better frequencies.
        sums, earlier = earlier, sums
        sides = Sides(*reversed(sides))
    judged, reference = (MarkerSums(called, total, total, False, False) for called, total in (sums, earlier))
    comparable = unnamed & (reference.called >= _LEAST_REFERENCE)
    samples = max(round(judged.called[unnamed].max()), 1)
    with naming(name):
        check_frequencies(comparable, markers_of(reference, entry.batch.ploidy), judged, samples, sides)


def check_individuals(entries: Sequence[Entry], samples: SampleUnion, trusted: bool) -> None:
    """Refuse two typings of one id that are clearly of different individuals or, if ids are `trusted`, warn of them."""
    descriptions = []
    for entry in entries:
        compared, conflicts, *_ = entry.measures
        for k in np.flatnonzero(entry.are_others):
            first = samples.first_batches[entry.samples.columns[k]]
            share = f"{conflicts[k]:,.0f} of {compared[k]:,.0f} calls, {conflicts[k] / compared[k]:.0%}"
            descriptions.append(f"{entry.batch.ids[k]!r} in {first} and in {entry.batch.name} ({share})")
    if not descriptions:
        return
    most = 50
    rest = f"; and {len(descriptions) - most:,} more" if len(descriptions) > most else ""
    fault = f"The two typings of these ids differ as different individuals do: {'; '.join(descriptions[:most])}{rest}."
    if trusted:
        log.warning("%s They are joined all the same.", fault)
        return
    raise InputError(
        f"{fault} Correct the ids, or leave them out with --remove. If all the samples that were typed twice are here, "
        "the batches may count different alleles. If the calls really are so poor, give --trust-ids."
    )


def write_account(entries: Sequence[Entry], chip: Chip, folder: Path) -> None:
    """Write a table of the batches, of their samples and of their markers, and log the first. `chip` is the store's."""
    summaries = [_summary(entry) for entry in entries]
    for summary in summaries:
        log.info("Merged: %s.", ", ".join(f"{key} {value}" for key, value in summary.items()))
    for entry, summary in zip(entries, summaries, strict=True):
        if summary["conflicts"]:
            ids = entry.batch.ids[np.argsort(-entry.measures[1], kind="stable")[: np.count_nonzero(entry.measures[1])]]
            message = "%d calls of %s conflict with an earlier typing, and are now missing. They are of %s."
            log.warning(message, summary["conflicts"], entry.batch.name, quoted(ids))
    _write_parts(folder / BATCHES, [{key: [value] for key, value in each.items()} for each in summaries])
    _write_parts(folder / "samples.csv", [_sample_rows(entry) for entry in entries])
    _write_parts(folder / "variants.csv", [_variant_rows(entry, chip) for entry in entries])


def _write_parts(path: Path, parts: Sequence[dict[str, Any]]) -> None:
    """Write tables with the same columns as one."""
    write_table(path, {name: _column(parts, name) for name in parts[0]})


def _column(parts: Iterable[dict[str, Any]], name: str) -> Iterator[Any]:
    for part in parts:
        yield from part[name]


def _summary(entry: Entry) -> dict[str, Any]:
    outcomes = Counter(entry.markers.outcome.tolist())
    _, conflicts, filled, _ = entry.measures.sum(axis=1)
    return {
        "batch": entry.batch.name,
        "samples": len(entry.batch.ids),
        "new_samples": int(np.sum(entry.samples.columns >= entry.samples.first_new)),
        "retyped": len(entry.samples.retyped),
        "samples_left_out": int(np.sum(entry.samples.columns < 0)),
        "variants": len(entry.batch.chip),
        "new_variants": outcomes[NEW],
        "same": outcomes[matching.SAME],
        "swapped": outcomes[matching.SWAPPED],
        "other_strand": outcomes[matching.OTHER_STRAND],
        "unverified": sum(outcomes[outcome] for outcome in matching.UNVERIFIED),
        "variants_left_out": int(np.sum(entry.markers.rows < 0)),
        "filled": int(filled),
        "conflicts": int(conflicts),
    }


def _sample_rows(entry: Entry) -> dict[str, Any]:
    places = entry.samples
    outcome: Texts = np.where(places.columns < 0, "left out", NEW).astype(object)
    outcome[places.retyped] = "joined"
    outcome[(outcome == "joined") & (entry.measures[-1] < _LEAST_BY_CHANCE)] = "joined, with too few calls to check"
    outcome[entry.are_others] = "joined, though they differ"
    counts = dict(zip(MEASURES[:-1], entry.measures.astype(int).tolist(), strict=False))
    ids = entry.batch.ids
    return {"batch": [entry.batch.name] * len(ids), "id": ids, "outcome": outcome, **counts, "note": places.notes}


def _variant_rows(entry: Entry, store: Chip) -> dict[str, Any]:
    """Return the rows of the markers of which there is anything to say."""
    places = entry.markers
    conflicts = np.zeros(len(places.rows)) if entry.conflicts is None else entry.conflicts
    listed = np.flatnonzero((places.outcome != matching.SAME) | (places.notes != "") | (conflicts > 0))
    chip = entry.batch.chip
    found = places.found[listed].tolist()
    return {
        "batch": (entry.batch.name for _ in listed),
        "id": chip.variants.labels[listed],
        "alleles": (spelt(chip.alleles[k].tolist()) for k in listed),
        "outcome": places.outcome[listed],
        "used": ("yes" if places.rows[k] >= 0 else "no" for k in listed),
        "store_id": (store.names[k] or store.loci[k] if k >= 0 else "" for k in found),
        "store_alleles": (spelt(store.alleles[k].tolist()) if k >= 0 else "" for k in found),
        "conflicts": map(int, conflicts[listed]),
        "note": places.notes[listed],
    }
