"""Which samples and markers fail. Each default is measured against the cohort itself, and not against an ideal one."""

from dataclasses import dataclass, fields

import numpy as np

from scalegk.errors import InputError
from scalegk.genotypes.calls import HeldCalls
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.markers import Markers
from scalegk.genotypes.recoding import fill_missing
from scalegk.names import DUPLICATE
from scalegk.quality.copies import Copies
from scalegk.quality.counts import SampleCounts, first_reasons, heterozygosity_among, share
from scalegk.quality.parentage import Parentage
from scalegk.quality.statistics import Statistics
from scalegk.quality.structure import Components
from scalegk.typedefs import Array, Flags, Floats, Indexes, Texts

_USUAL_CALL_RATE = 0.9
_AS_MANY_CALLS = 0.98  # of the best copy's, with which an earlier copy stays in its place
_HARD = 0.9  # the share of a marker's dosages that must be hard calls for its F to be judged
_LEAST_EXCESS = 1.3  # the relative heterozygosity of a mixture of two samples is about 1.6, and of a crossbred 1.2
_LEAST_DEPARTURE = 0.25  # of a marker's F from the usual one
_MANY_LINES = 0.25  # of the samples
_SIGNIFICANT = 1e-6
_DEVIATIONS = 5


@dataclass(frozen=True)
class Thresholds:
    """The limits that the user has set, as `scalegk.qc` describes them. None stands for the cohort's own."""

    sample_call_rate: float | None = None
    call_rate: float | None = None
    maf: float | None = None
    hwe: float | None = None
    heterozygosity: float | None = None
    concordance: float | None = None
    conflict_rate: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            most = 0.5 if field.name == "maf" else 1
            if value is not None and not (isinstance(value, int | float | np.number) and 0 <= value <= most):
                raise InputError(f"{field.name} must be a share between 0 and {most}, not {value!r}.")


@dataclass(frozen=True, eq=False)
class Verdicts:
    """The verdicts on the samples, or on the markers.

    Attributes
    ----------
    reasons
        The first fault of each, or "".
    call_rates, least_call_rate
        Their call rates within their chips, and the limit that those were held to.
    """

    reasons: Texts
    call_rates: Floats
    least_call_rate: float

    @property
    def passed(self) -> Flags:
        """Whether each has no fault."""
        return np.asarray(self.reasons == "")

    @property
    def well_called(self) -> Flags:
        """Whether each has enough calls."""
        return (self.call_rates >= self.least_call_rate) & (self.call_rates > 0)


def judge_samples(
    statistics: Statistics, thresholds: Thresholds, copies: Copies, parentage: Parentage, ids: Texts
) -> Verdicts:
    """Fail the samples with too few calls or too many heterozygous ones, and all but one of each set of duplicates."""
    rates = statistics.chips.sample_call_rates(statistics.at_autosomal.called, statistics.autosomal)
    least = _least_call_rate(rates, thresholds.sample_call_rate)
    if thresholds.heterozygosity is None:
        mixed = _too_heterozygous(statistics.at_common, rates >= least) & ~parentage.of_both_parents(len(ids))
    else:
        mixed = share(statistics.at_autosomal.heterozygous, statistics.at_autosomal.hard) > thresholds.heterozygosity
    reasons = first_reasons({"no calls": rates == 0, "low call rate": rates < least, "high heterozygosity": mixed})

    # The copy that stays is the one that bears the right id, as far as the pedigree shows, and then the best called.
    individual = copies.individuals(len(ids))
    most_calls = np.zeros(len(ids))
    np.maximum.at(most_calls, individual, statistics.sample_calls)
    calls = np.minimum(statistics.sample_calls, _AS_MANY_CALLS * most_calls[individual])
    order = np.lexsort((-calls, -parentage.support(len(ids)), reasons != ""))
    _, first = np.unique(individual[order], return_index=True)
    kept = order[first][individual]
    is_spare = (kept != np.arange(len(ids))) & (reasons == "")
    reasons[is_spare] = f"{DUPLICATE} of " + ids[kept[is_spare]]
    return Verdicts(reasons, rates, least)


def judge_markers(
    cohort: Cohort, statistics: Statistics, thresholds: Thresholds, samples: Verdicts, components: Components
) -> Verdicts:
    """Fail the markers that have too few calls, vary too little, or have an unusual share of heterozygotes."""
    markers = statistics.markers
    rates = statistics.chips.marker_call_rates(
        cohort, samples.well_called, statistics.sexes.likely, statistics.autosomal
    )
    least = _least_call_rate(rates, thresholds.call_rate)
    faults = {
        "no calls": statistics.marker_calls == 0,
        "low call rate": rates < least,
        "monomorphic": ~markers.varies,
        "rare": np.minimum(markers.frequency, 1 - markers.frequency) < (thresholds.maf or 0) - 1e-12,
    }
    if thresholds.hwe is not None:
        if markers.ploidy != 2 and thresholds.hwe > 0:
            raise InputError("Only diploids have an exact test of Hardy–Weinberg equilibrium. Leave out --hwe.")
        faults["out of Hardy-Weinberg equilibrium"] = statistics.p_values < thresholds.hwe
    else:
        # Heterozygotes are the first to be lost among uncertain dosages.
        judged = statistics.common & (rates >= least) & (statistics.hard_calls >= _HARD * statistics.marker_calls)
        excess, deficit, usual = _departures(statistics, judged)
        excess[excess] = _beyond_crosses(cohort, statistics, np.flatnonzero(excess))
        deficit[deficit] = _beyond_structure(cohort, statistics, np.flatnonzero(deficit), components.scores, usual)
        faults |= {"too many heterozygotes": excess, "too few heterozygotes": deficit}
    return Verdicts(first_reasons(faults), rates, least)


def _least_call_rate(rates: Floats, given: float | None) -> float:
    """Return the limit that was `given`, or else 90%, or less where the median itself lacks many calls."""
    if given is not None:
        return given
    median = float(np.median(rates[rates > 0])) if rates.any() else 1.0
    return max(min(_USUAL_CALL_RATE, 1 - 3 * (1 - median)), median / 2)


def _fences(values: Floats) -> tuple[float, float, float]:
    """Return the limits below and above which values stand apart, with their median between.

    Each is four times as far from the median as that side's decile, which is five deviations of a normal distribution.
    """
    low, median, high = np.quantile(values, [0.1, 0.5, 0.9])
    return median - 4 * (median - low), median, median + 4 * (high - median)


def _too_heterozygous(counts: SampleCounts, well_called: Flags) -> Flags:
    """Flag the samples that are far more heterozygous than both the others and random mating allow.

    A mixture of two samples is. Inbreeding is no fault, so there is no lower limit.
    """
    relative = counts.relative_heterozygosity
    judged = well_called & ~np.isnan(relative)
    if not judged.any():
        return judged
    _, median, fence = _fences(relative[judged])
    beyond_chance = counts.heterozygous > median * counts.expected + _DEVIATIONS * np.sqrt(counts.expected)
    return (relative > max(fence, _LEAST_EXCESS * max(median, 1))) & beyond_chance


def _departures(statistics: Statistics, judged: Flags) -> tuple[Flags, Flags, float]:
    """Flag the `judged` markers with far too many heterozygotes, and those with far too few. Also return the usual F.

    Inbreeding, families and crosses move F at all markers, and so move the fences too.
    """
    if not judged.any():
        return judged, judged.copy(), 0.0
    inbreeding = statistics.inbreeding
    low, usual, high = _fences(inbreeding[judged])
    margin = np.maximum(_LEAST_DEPARTURE, _DEVIATIONS / np.sqrt(np.maximum(statistics.hard_calls, 1)))
    excess = judged & (inbreeding < np.minimum(low, usual - margin))
    # A few rare homozygotes give a high F by chance. Polyploids have no p-value.
    deficit = judged & (inbreeding > np.maximum(high, usual + margin)) & ~(statistics.p_values > _SIGNIFICANT)
    return excess, deficit, usual


def _beyond_crosses(cohort: Cohort, statistics: Statistics, places: Indexes) -> Flags:
    """Flag those markers at these `places` whose heterozygotes are not just the hybrids in a cohort of lines.

    All the crosses of one tester are heterozygous for its rare alleles.
    """
    lines = statistics.inbred
    if not len(places) or lines.mean() < _MANY_LINES:
        return np.ones(len(places), bool)
    return heterozygosity_among(cohort, statistics.markers, places, lines) > _LEAST_DEPARTURE


def _beyond_structure(cohort: Cohort, statistics: Statistics, places: Indexes, scores: Floats, usual: float) -> Flags:
    """Flag those markers at these `places` whose lack of heterozygotes the principal components do not explain.

    Where allele frequencies vary between samples, heterozygotes are expected to be fewer by twice that variance.
    """
    if not len(places) or not scores.size:
        return np.ones(len(places), bool)
    basis, _ = np.linalg.qr(np.nan_to_num(scores))
    suspects = statistics.markers[places]
    coefficients = cohort.total(_regress, basis, places, suspects)
    # A missing call counts as the mean, which shrinks each coefficient by the share of calls.
    variance = np.sum(coefficients**2, axis=1) * len(basis) / statistics.marker_calls[places] ** 2
    between = np.minimum(variance / (suspects.ploidy * suspects.variance), 1)
    # What the components miss of a fixed difference between breeds must not count as a fault.
    return (between < 0.5) & (statistics.inbreeding[places] - between > (usual + _LEAST_DEPARTURE) * (1 - between))


def _regress(tile: HeldCalls, basis: Floats, places: Indexes, markers: Markers) -> Floats:
    def centred(dosage: Array, span: slice) -> Array:
        return fill_missing(dosage - markers.mean[span, None], dosage, 0)

    return tile.load().take(places).back_project(centred, basis)
