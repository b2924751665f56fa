"""The sentences, tables and plots of a quality control."""

from collections import Counter
from typing import Any

import numpy as np
import xarray as xr

from scalegk import plots
from scalegk.names import DUPLICATE
from scalegk.quality.sexes import INBRED
from scalegk.report.parts import Part, columns_of, picture

_MOST_ROWS = 25


def describe_quality(checked: xr.Dataset) -> list[str]:
    """Say what passed, what kind of cohort the limits were made for, and what the comparisons found."""
    samples = checked["sample_passed"].values
    markers = checked["variant_passed"].values
    sentences = [
        f"{samples.sum():,} of {len(samples):,} samples and {markers.sum():,} of {len(markers):,} markers pass.",
        f"The least call rate is {checked.attrs['least_sample_call_rate']:.3g} for a sample and "
        f"{checked.attrs['least_call_rate']:.3g} for a marker.",
    ]
    chips = np.bincount(checked["sample_chip"].values)[1:]
    if len(chips) > 1:
        sizes = ", ".join(f"{size:,}" for size in chips)
        sentences.append(
            f"The calls show {len(chips)} chips, with {sizes} samples, and call rates are taken within each."
        )
    if inbred := int(np.sum(checked["sample_inbreeding"].values > 1 - INBRED)):
        sentences.append(f"Samples that are inbred lines, which is no fault: {inbred:,}.")
    if sex_linked := int(np.sum(~checked["variant_autosomal"].values)):
        sentences.append(f"Markers on sex chromosomes, which are left out of the tests: {sex_linked:,}.")
    if not checked.attrs["compared_markers"]:
        return [*sentences, "These markers or samples are too few to check duplicates and parents."]

    is_duplicate = checked["pair_duplicate"].values
    sentences.append(f"Pairs of duplicates: {is_duplicate.sum():,}.")
    if sisters := int(checked["pair_may_be_sisters"].sum()):
        sentences.append(f"Of those, {sisters:,} may be sisters that these markers cannot tell apart, and so are kept.")
    if not is_duplicate.all():
        sentences.append(f"Near-isogenic pairs, which differ in segments and are kept: {np.sum(~is_duplicate):,}.")
    return [*sentences, _describe_links(checked)]


def _describe_links(checked: xr.Dataset) -> str:
    passed = checked["link_passed"].values
    if not len(passed):
        return "No listed parent is among the samples, so none was tested."
    untested = np.sum(passed & (checked["link_reason"].values != ""))
    sentence = f"Of {len(passed):,} links to a genotyped parent, {np.sum(~passed):,} fail"
    if not passed.all():
        sentence += f", and a likely parent is suggested for {np.sum(checked['link_suggested'].values != ''):,}"
    return sentence + (f"; {untested:,} could not be tested." if untested else ".")


def failures(checked: xr.Dataset) -> dict[str, Any]:
    """Return the columns of a table that counts the failed samples, markers and parents by their reasons."""
    counts: Counter[tuple[str, str]] = Counter()
    for kind, prefix in (("samples", "sample"), ("markers", "variant"), ("parents", "link")):
        reasons = checked[f"{prefix}_reason"].values[~checked[f"{prefix}_passed"].values]
        counts.update((kind, DUPLICATE if reason.startswith(DUPLICATE) else reason) for reason in reasons)
    return {
        "Kind": [kind for kind, _ in counts],
        "Reason": [reason for _, reason in counts],
        "Failed": list(counts.values()),
    }


def failed_links(checked: xr.Dataset, most: int) -> dict[str, Any]:
    """Return the columns of a table of the first parents that fail."""
    variables = {
        "Id": "link_id",
        "Role": "link_role",
        "Parent": "link_parent",
        "Conflict rate": "link_conflict_rate",
        "Suggested": "link_suggested",
        "Reason": "link_reason",
    }
    return columns_of(checked.isel(links=np.flatnonzero(~checked["link_passed"].values)[:most]), variables)


def quality_sections(checked: xr.Dataset) -> list[tuple[str, list[Part]]]:
    """Return the headings of the page, each with its plots and those of its tables that have rows."""
    sections = {
        "Failures": [Part("By reason", failures(checked))],
        "Samples": [
            picture("Call rate and heterozygosity; what fails is orange", plots.sample_quality, checked),
            _samples("Samples that fail", checked, ~checked["sample_passed"].values),
            _samples("Samples whose calls suggest the other sex", checked, _of_other_sex(checked)),
        ],
        "Markers": [picture("Call rates, frequencies and heterozygosity", plots.marker_quality, checked)],
        "Population structure": [],
        "Duplicates": [
            _pairs("Duplicates", checked, checked["pair_duplicate"].values),
            _pairs("Near-isogenic pairs", checked, ~checked["pair_duplicate"].values),
        ],
        "Parents": [],
    }
    if checked.sizes["principal_components"] > 1:
        sections["Population structure"] = [picture("Principal components", plots.population_structure, checked)]
    if checked.sizes["links"]:
        title = _counted("Parents that fail", int(np.sum(~checked["link_passed"].values)))
        sections["Parents"] = [
            picture("Conflicts with the listed parents", plots.parent_conflicts, checked),
            Part(title, failed_links(checked, _MOST_ROWS)),
        ]
    return [(heading, [part for part in parts if part.image or part.rows]) for heading, parts in sections.items()]


def _of_other_sex(checked: xr.Dataset) -> Any:
    given = checked["sample_given_sex"].values
    genetic = checked["sample_genetic_sex"].values
    return (given != "") & (genetic != "") & (given != genetic)


def _samples(title: str, checked: xr.Dataset, flags: Any) -> Part:
    variables = {
        "Id": "sample_id",
        "Call rate": "sample_chip_call_rate",
        "Heterozygosity": "sample_heterozygosity",
        "Given sex": "sample_given_sex",
        "Genetic sex": "sample_genetic_sex",
        "Reason": "sample_reason",
    }
    columns = columns_of(checked.isel(samples=np.flatnonzero(flags)[:_MOST_ROWS]), variables)
    return Part(
        _counted(title, flags.sum()), {header: cells for header, cells in columns.items() if np.any(cells != "")}
    )


def _pairs(title: str, checked: xr.Dataset, flags: Any) -> Part:
    variables = {
        "Id": "pair_id",
        "Other id": "pair_other_id",
        "Concordance": "pair_concordance",
        "Markers": "pair_markers",
    }
    shown = checked.isel(pairs=np.flatnonzero(flags)[:_MOST_ROWS])
    return Part(_counted(title, flags.sum()), columns_of(shown, variables))


def _counted(title: str, rows: int) -> str:
    return f"{title}: the first {_MOST_ROWS} of {rows:,}" if rows > _MOST_ROWS else title
