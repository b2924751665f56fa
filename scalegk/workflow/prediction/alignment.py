"""Read genotypes as a model needs them: its variants, in its order, counting its alleles."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from scalegk.analysis.reading import read
from scalegk.dataset.account import report_dropped
from scalegk.dataset.genotypes import source_of
from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.attributes import ALLELES_SORTED
from scalegk.formats.genotypes import dosage
from scalegk.genotypes import matching
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.source import BlankSource, Source
from scalegk.results.saved import SavedModel
from scalegk.runtime.scratch import Scratch
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Flags, Indexes, Texts

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class AlignedGenotypes:
    """Genotypes, and how to read them so that their dosages mean what a model's do.

    Attributes
    ----------
    source
        The genotypes.
    counted
        For each of the source's variants, flags for the alleles to count.
    chosen
        For each of the model's markers that vary, its place in the source, or −1.
    outcome
        For each of those markers, how it matched, as a phrase of `scalegk.genotypes.matching`.
    others
        The labels of the variants in the genotypes that are not chosen.
    alleles_sorted
        Whether the alphabet, and not their file, gave the order of each variant's alleles.
    """

    source: Source
    counted: Flags
    chosen: Indexes
    outcome: Texts
    others: Sequence[str] = ()
    alleles_sorted: bool = False

    @classmethod
    def without_calls(cls, samples: Texts) -> "AlignedGenotypes":
        """Return these samples with no variants, for a model that does not need their calls."""
        source = BlankSource.of(samples)
        return cls(source, source.variants.default_counted, np.empty(0, np.intp), np.empty(0, object))

    def read(self, tiling: Tiling, scratch: Scratch) -> Cohort:
        """Read the calls at the model's markers."""
        return read(self.source, tiling, scratch, self.counted, self.chosen)

    def describe_matches(self) -> str:
        """Say how many markers had each outcome."""
        return "; ".join(f"{outcome} {count:,}" for outcome, count in match_report(self).items())


def match_report(aligned: AlignedGenotypes) -> dict[str, int]:
    """Count the markers that had each outcome."""
    outcomes, counts = np.unique(aligned.outcome, return_counts=True)
    return dict(zip(outcomes.tolist(), counts.tolist(), strict=True))


def align(ds: xr.Dataset, model: SavedModel) -> AlignedGenotypes:
    """Match any genotypes to a model's markers and alleles, from their labels alone."""
    ds = dosage.oriented(ds, markers=model.variants.names)
    ds = dosage.recoded(ds, model.training["coding"])
    source = source_of(ds)
    if source.ploidy != model.markers.ploidy:
        raise InputError(
            f"The genotypes have ploidy {source.ploidy}, and the model {model.markers.ploidy}. "
            "For dosages, give --ploidy."
        )
    match = matching.match(model.variants, source.variants)
    counted = match.counted
    chosen = match.chosen[model.varies]
    needed = np.unique(chosen[chosen >= 0])
    others = np.delete(source.variants.labels, needed).tolist()
    if 0 < len(needed) < len(source.variants) / 2:  # a much denser file is not read whole
        source = source_of(ds.isel(variants=needed))
        counted = counted[needed]
        chosen = np.where(chosen < 0, -1, np.searchsorted(needed, chosen))
    alleles_sorted = bool(ds.attrs.get(ALLELES_SORTED))
    return AlignedGenotypes(source, counted, chosen, match.outcome[model.varies], others, alleles_sorted)


def align_candidates(ds: xr.Dataset, model: SavedModel, min_overlap: float) -> AlignedGenotypes:
    """Match the candidates to a model, log the outcome, and refuse them if too few markers match."""
    if not 0 <= min_overlap <= 1:
        raise InputError(f"The least overlap is a share between 0 and 1, not {min_overlap}.")
    if not model.terms.uses_calls:
        return AlignedGenotypes.without_calls(layout.sample_ids(ds))
    aligned = align(ds, model)
    if model.training["opened"].get("dosages") and "call_dosage" not in ds:
        log.warning(
            "The model was fitted to dosages, and the candidates are hard calls. If they have DS, ask for dosages."
        )
    matched = aligned.chosen >= 0
    log.info("Of the model's %d markers that vary: %s.", len(matched), aligned.describe_matches())
    require_overlap(aligned, matched, model, min_overlap)
    lacking = np.setdiff1d(np.concatenate(model.used_markers), np.flatnonzero(matched))
    labels = model.variants.labels[model.varies]
    report_dropped("of the model's markers do not match, and count as missing", labels[lacking])
    return aligned


def require_overlap(aligned: AlignedGenotypes, present: Flags, model: SavedModel, min_overlap: float) -> None:
    """Refuse candidates that have too few of any kernel's markers.

    The markers that are `present` match and, once that is known, have calls.
    """
    markers = min(model.used_markers, key=lambda places: present[places].mean())  # those of the worst-served kernel
    is_present = present[markers]
    if is_present.mean() >= min_overlap and is_present.any():
        return
    whose = "the model's" if len(markers) == len(present) else "a kernel's"
    lacking = model.variants.labels[model.varies][markers][~is_present]
    matched = aligned.chosen[markers] >= 0
    mostly_absent = 2 * np.sum(aligned.outcome[markers] == matching.ABSENT) >= len(lacking)
    if np.any(matched & ~is_present):
        fault = "have a call in any candidate"
        remedy = f"No one has a call at {quoted(lacking, 2)}. Check the genotypes"
    elif mostly_absent:
        fault = "match the genotypes"
        examples = quoted(aligned.source.variants.labels, 2)
        remedy = f"The model has {quoted(lacking, 2)}; the genotypes have {examples}. Check the variant names"
    else:
        fault = "match the genotypes"
        remedy = "Put the candidates on the strand and the alleles of the training genotypes"
    raise InputError(
        f"Only {is_present.sum():,} of {whose} {len(markers):,} markers ({is_present.mean():.1%}) {fault}, and "
        f"the least overlap is {min_overlap:.0%} ({aligned.describe_matches()}). {remedy}. If the candidates are on a "
        "smaller chip, lower --min-overlap."
    )
