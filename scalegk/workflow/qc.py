"""A quality control from top to bottom: read the genotypes once, count, compare the samples, and judge."""

import logging
from datetime import UTC, datetime

import numpy as np
import xarray as xr

from scalegk.analysis.reading import read
from scalegk.analysis.storage import Storage
from scalegk.dataset.account import report_dropped
from scalegk.dataset.genotypes import source_of
from scalegk.genotypes import windows
from scalegk.genotypes.call_bits import best_of_stretches
from scalegk.genotypes.cohort import Cohort
from scalegk.genotypes.duplicates import LEAST_SHARED_CALLS, error_inflation
from scalegk.genotypes.source import Source
from scalegk.genotypes.uncertain_dosages import differ_where_uncertain
from scalegk.planning.plan import size_text
from scalegk.planning.quality import COMPONENT_MARKERS, PANEL_MARKERS, SCREEN_MARKERS, QualityPlan, plan_quality
from scalegk.quality.copies import Copies, find_copies
from scalegk.quality.inheritance import Limits
from scalegk.quality.likely_parents import Relatives
from scalegk.quality.panel import Panel
from scalegk.quality.parentage import Parentage, check_parents
from scalegk.quality.pedigrees import listed_parents
from scalegk.quality.statistics import Statistics
from scalegk.quality.structure import Components, principal_components
from scalegk.quality.verdicts import Thresholds, Verdicts, judge_markers, judge_samples
from scalegk.results.quality import quality_dataset
from scalegk.runtime.resources import Runtime
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Flags, Indexes
from scalegk.version import versions

log = logging.getLogger(__name__)

COMPONENTS = 10
_MANY = 0.25  # of the samples
_FEW = 10  # samples or links
_ENOUGH_SHARED_MARKERS = 300


def check_quality(ds: xr.Dataset, thresholds: Thresholds, keep_duplicates: bool, runtime: Runtime) -> xr.Dataset:
    """Do what `scalegk.qc` describes."""
    with runtime.activate(), Storage(runtime) as storage:
        source = source_of(ds)
        ids = source.samples
        parents, parent_names = listed_parents(ds, ids)
        map_order, has_map = windows.map_order(source.variants.loci)
        plan = plan_quality(source, runtime.capacity(), runtime.tile_size)
        log.info("Plan: tiles of %d, calls in %s, up to %s.", plan.tile_size, plan.place, size_text(plan.memory))
        if plan.place == "disk":
            storage.open(needs_disk=True)
        cohort = read(source, Tiling.regular(len(ids), plan.tile_size), storage.scratch(plan.place))

        statistics = Statistics.of(cohort, source)
        copies, parentage = _compare_samples(cohort, statistics, map_order, has_map, parents, thresholds, plan)
        if has_map and _is_one_region(source, copies):
            copies = Copies.none()
            parentage = Parentage.none()
        samples = judge_samples(statistics, thresholds, Copies.none() if keep_duplicates else copies, parentage, ids)
        components = _components(cohort, statistics, map_order, samples.passed)
        markers = judge_markers(cohort, statistics, thresholds, samples, components)

    _warn(source, statistics, samples, markers, parentage)
    result = quality_dataset(source, statistics, samples, markers, components, copies, parentage, parent_names)
    return result.assign_attrs(created=datetime.now(UTC).isoformat(timespec="seconds"), versions=dict(versions()))


def _compare_samples(
    cohort: Cohort,
    statistics: Statistics,
    map_order: Indexes,
    has_map: bool,
    parents: Indexes,
    thresholds: Thresholds,
    plan: QualityPlan,
) -> tuple[Copies, Parentage]:
    """Find the duplicates, and test the listed `parents`."""
    samples = cohort.tiling.length
    markers = statistics.markers
    common = statistics.common
    if samples < 2 or common.sum() < LEAST_SHARED_CALLS:
        log.warning(
            "Duplicates and parents are not checked. That takes two samples and %d common autosomal markers, and there "
            "are %d and %d.",
            LEAST_SHARED_CALLS,
            samples,
            common.sum(),
        )
        return Copies.none(), Parentage.none()
    chosen = statistics.spread(map_order, common, PANEL_MARKERS)
    log.info("Samples are compared at %d common autosomal markers.", len(chosen))
    panel = Panel.of(cohort, chosen, markers.ploidy, plan.slab_markers)
    screen = Panel.of(cohort, statistics.spread(map_order, common, SCREEN_MARKERS), markers.ploidy)
    inbred = statistics.inbred
    inflation = error_inflation(markers[statistics.autosomal], statistics.marker_calls[statistics.autosomal])
    copies = find_copies(screen, panel, markers[chosen], inbred, has_map, inflation, thresholds.concordance)
    if thresholds.concordance is None and np.any(statistics.hard_calls < statistics.marker_calls):
        copies = copies[~differ_where_uncertain(cohort, markers, common, statistics.marker_calls, copies.pairs)]
    if np.all(parents < 0):
        return copies, Parentage.none()
    relatives = Relatives(screen, panel, parents, statistics.sexes, copies.individuals(samples), inbred)
    return copies, check_parents(relatives, Limits.expected(markers[chosen], inflation, thresholds.conflict_rate))


def _is_one_region(source: Source, copies: Copies) -> bool:
    """Say whether, and warn that, many samples are alike because all markers lie on one contig, as around a gene."""
    samples = len(source.samples)
    spare_copies = samples - len(np.unique(copies.individuals(samples)))
    if source.contigs is None or len(set(source.contigs)) > 1 or spare_copies <= max(_MANY * samples, _FEW):
        return False
    log.warning(
        "Duplicates and parents are not checked. All markers are on one contig, and %d samples have the same calls "
        "there as another. Give markers from the whole genome.",
        spare_copies,
    )
    return True


def _components(cohort: Cohort, statistics: Statistics, map_order: Indexes, passed: Flags) -> Components:
    """Return the principal components of the samples that have `passed`, from the markers that all chips have."""
    eligible = statistics.common
    on_all_chips = eligible & statistics.chips.has_marker.all(axis=0)
    if on_all_chips.sum() >= _ENOUGH_SHARED_MARKERS:
        eligible = on_all_chips
    chosen = map_order[eligible[map_order]]
    if len(chosen):
        chosen = best_of_stretches(chosen, statistics.marker_calls, COMPONENT_MARKERS)
    return principal_components(cohort, statistics.markers, chosen, passed, COMPONENTS)


def _warn(source: Source, statistics: Statistics, samples: Verdicts, markers: Verdicts, parentage: Parentage) -> None:
    """Warn of what fails no one, and of a result that should be doubted."""
    report_dropped("samples have calls that suggest the other sex", source.samples[statistics.sexes.mismatched])
    if samples.passed.mean() < 1 - _MANY:
        log.warning(
            "Only %d of %d samples pass. Check the limits, and give --keep-duplicates if they are clones.",
            samples.passed.sum(),
            len(samples.passed),
        )
    failed_links = np.sum(~parentage.passed)
    if failed_links > max(len(parentage.passed) / 2, _FEW):
        log.warning(
            "%d of %d links to a parent fail. Check the ids and the pedigree. If the calls are poor, as at low "
            "coverage, give a --conflict-rate above the usual one in parentage.csv.",
            failed_links,
            len(parentage.passed),
        )
    labels = source.variants.labels
    shared_names = set(labels[markers.passed]) & set(labels[~markers.passed])
    report_dropped("names belong both to a marker that passes and to one that fails", sorted(shared_names))
