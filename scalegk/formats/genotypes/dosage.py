"""Tables whose calls are numbers, such as PLINK's .raw and .traw; and how a guess about a table is put right."""

import logging
import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import xarray as xr

from scalegk.errors import InputError, quoted
from scalegk.formats import layout
from scalegk.formats.attributes import CODING, CODING_GUESSED, PLOIDY, ROWS, ROWS_GUESSED
from scalegk.formats.genotypes import chunkwise, codings, dart, statistics
from scalegk.formats.genotypes.call_datasets import FAM_ROLES, dataset_of, unmapped
from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.genotypes.cells import Cells, Labels, log_statistics, names_in, read_cells
from scalegk.formats.genotypes.genotype_format import ReadOptions
from scalegk.formats.genotypes.spellings import Numbers
from scalegk.formats.tables.text import MissingCodes

log = logging.getLogger(__name__)

CODINGS = ("012", "-101", "01", dart.CODING)
"""Allele counts from 0 to the ploidy; counts less half the ploidy; shares of the ploidy, 0 to 1; and DArT's codes."""

ORIENTATIONS = ("samples", "markers")
"""What the rows of a table may be."""

# The values of the attribute ROWS_GUESSED, which say how good the guess is.
BY_HEADER = "by the header"
BY_DEFAULT = "by default"

_RAW_COLUMN = re.compile(r"(.+)_([^_(]+)(?:\(/(.*)\))?")


def require_choices(options: ReadOptions) -> None:
    """Refuse a coding or a kind of rows that does not exist."""
    for what, value, choices in (("coding", options.coding, CODINGS), ("kind of rows", options.rows, ORIENTATIONS)):
        if value is not None and value not in choices:
            raise InputError(f"Unknown {what} {value!r}. The choices are {quoted(choices)}.")


def is_raw(roles: Collection[str]) -> bool:
    """Say whether the columns are those of PLINK's .raw, which may lack FID."""
    return all(role in roles for role in FAM_ROLES[1:])


def read_dosages(
    table: CallTable, roles: dict[str, int], columns: list[int], labels: Labels, is_dart: bool, options: ReadOptions
) -> xr.Dataset:
    """Stream a wide table of numbers. `is_dart` says that its header is DArT's, and the rest is as for `read_cells`."""
    ploidy = options.ploidy or 2
    is_from_plink = is_raw(roles) or "counted" in roles
    if not is_dart and not is_from_plink:
        is_dart = dart.are_allele_ids(table.first_cells([roles.get("name", 0)])) or dart.are_allele_ids(
            names_in(labels)
        )
    is_dart = is_dart or options.coding == dart.CODING

    missing = MissingCodes([*options.missing.given, "-"]) if is_dart else options.missing
    cells = _without_statistics(read_cells(table, roles, columns, labels, Numbers(missing)))
    if dart.is_dose_report(table.header):
        ds = dosage_dataset(cells, "012", ploidy)
        return ds.assign(call_dosage=ploidy - ds["call_dosage"])
    coding = options.coding
    is_guess = False
    if is_dart and (ploidy == 2 or coding == dart.CODING):
        cells, coding, is_guess = dart.decided(cells, coding)
    if is_from_plink:
        cells = _with_plinks_labels(cells)
        coding = coding or "012"
    ds = dosage_dataset(cells, coding, ploidy)
    return ds.assign_attrs({CODING_GUESSED: True}) if is_guess else ds


def dosage_dataset(cells: Cells, coding: str | None, ploidy: int) -> xr.Dataset:
    """Return the Dataset of numbers in this coding, or else in the one that they show."""
    span = chunkwise.Span.of(cells.values)
    is_guess = False
    if coding is None:
        coding = codings.guess_coding(cells, span, ploidy)
        is_guess = codings.is_uncertain(coding, span, cells.values.shape)
    _check_range(cells, span, coding, ploidy)
    ds = dataset_of(cells, codings.to_dosages(cells.by_marker, coding, ploidy))
    return ds.assign_attrs({CODING: coding, PLOIDY: ploidy, CODING_GUESSED: is_guess})


def _without_statistics(cells: Cells) -> Cells:
    """Leave out the columns and rows that their values show to be statistics."""
    probe, in_rows, in_columns = cells.probed()
    column_names = np.array(names_in(probe.columns), object)
    row_names = np.array(names_in(probe.rows), object)
    odd_columns = statistics.statistics_among(column_names.tolist(), probe.values.T)
    odd_rows = statistics.statistics_among(row_names.tolist(), probe.values[:, ~odd_columns])
    log_statistics([*column_names[odd_columns], *row_names[odd_rows]], cells.path, logging.WARNING)
    in_columns[in_columns] = odd_columns
    in_rows[in_rows] = odd_rows
    if in_columns.any():
        cells = cells.of_columns(~in_columns)
    return cells.of_rows(~in_rows) if in_rows.any() else cells


def _with_plinks_labels(cells: Cells) -> Cells:
    """Take the alleles from the header of a .raw, or the families from that of a .traw.

    A column of a .raw is called ``name_A`` or ``name_A(/B)``, and counts the allele A.
    """
    header = names_in(cells.columns)
    if not cells.rows_are_markers:
        matches = zip(header, map(_RAW_COLUMN.fullmatch, header), strict=True)
        parts = [match.groups("") if match else (column, "", "") for column, match in matches]
        names, counted, others = map(list, zip(*parts, strict=True))
        return replace(cells, columns={"name": names, "reference": others, "alternative": counted})
    others = cells.rows.get("alternative", [""] * len(cells.rows["name"]))
    markers = cells.rows | {"reference": others, "alternative": cells.rows["counted"]}
    families, members = map(list, zip(*map(_family_and_member, header), strict=True))
    return replace(cells, rows=markers, columns={"fid": families, "iid": members} if all(members) else cells.columns)


def _family_and_member(name: str) -> tuple[str, str]:
    """Split a .traw's ``FID_IID``. Either may hold underscores too, and often the two are the same."""
    half = name[: len(name) // 2]
    if name == f"{half}_{half}":
        return half, half
    family, _, member = name.partition("_")
    return family, member


def _check_range(cells: Cells, span: chunkwise.Span, coding: str, ploidy: int) -> None:
    """Refuse values that the coding cannot have."""
    least, most = codings.limits(coding, ploidy)
    name = cells.path.name
    if span.low < least or span.high > most:
        row, column, value = chunkwise.first_flagged(cells.values, lambda _, chunk: (chunk < least) | (chunk > most))
        raise InputError(
            f"{cells.place(row, column)}: {value:g} is outside {least:g} to {most:g}, the range of the coding "
            f"{coding}. Give --coding or --ploidy, or --missing-call if it means a missing call."
        )
    if coding == dart.CODING and span.has_fractions:
        raise InputError(f"{name} has fractions, which are not DArT's codes. Give --coding 012.")
    log.info("%s: values %g to %g, read with the coding %s and ploidy %d.", name, span.low, span.high, coding, ploidy)


def can_be_turned(ds: xr.Dataset) -> bool:
    """Say whether a table's calls mean the same if its rows are the other kind: all markers have the same alleles."""
    if "call_dosage" in ds:
        return True
    return "call_genotype" in ds and bool(np.all(ds["variant_allele"].values == ds["variant_allele"].values[0]))


def transposed(ds: xr.Dataset) -> xr.Dataset:
    """Take the samples of a table for its markers, and its markers for its samples."""
    samples = ds["variant_id"].values.tolist()
    markers = ds["sample_id"].values.tolist()
    log.warning(
        "In the table of calls, %s is read as a sample and %s as a marker. --rows overrules that.",
        quoted(samples[:1]),
        quoted(markers[:1]),
    )
    calls = next(ds[name].data for name in layout.CALLS if name in ds)
    alleles = np.tile(ds["variant_allele"].values[0], (len(markers), 1))
    turned = unmapped(calls.swapaxes(0, 1), samples, markers, alleles)
    turned.attrs = ds.attrs | {ROWS: "markers" if ds.attrs[ROWS] == "samples" else "samples"}
    turned.encoding = ds.encoding
    return turned


def oriented(ds: xr.Dataset, samples: Collection[str] = (), markers: Collection[str] = ()) -> xr.Dataset:
    """Turn a table whose header did not settle what its rows are, so that it agrees with `samples` or `markers`."""
    if not ds.attrs.get(ROWS_GUESSED) or "sample_id" not in ds or not can_be_turned(ds):
        return ds
    sample_ids = set(ds["sample_id"].values.tolist())
    marker_ids = set(ds["variant_id"].values.tolist())
    # The axis on which the ids should be comes first.
    axes = [sample_ids, marker_ids] if len(samples) else [marker_ids, sample_ids]
    counts = np.array([len(axis.intersection([*samples, *markers])) for axis in axes])
    shares = counts / [len(axis) for axis in axes]
    is_clear = shares.min() <= 0.5 and counts.min() <= counts.max() / 2 and counts.argmax() == shares.argmax()
    if not is_clear and ds.attrs[ROWS_GUESSED] == BY_DEFAULT:
        raise InputError("The ids match both the rows and the columns of the table of calls. Say which with --rows.")
    if is_clear and counts[1] > counts[0]:
        ds = transposed(ds)
    return ds.assign_attrs({ROWS_GUESSED: ""}) if counts.any() else ds


def recoded(ds: xr.Dataset, coding: str | None) -> xr.Dataset:
    """Replace a guessed coding by the `coding` of the table that a model was trained on.

    A few candidates may happen to show only 0 and 1 under any coding, so the guess cannot stand for them.
    """
    if not ds.attrs.get(CODING_GUESSED) or ds.attrs[CODING] == coding:
        return ds
    if ds.attrs[CODING] == dart.CODING:
        if coding == "012":
            raise InputError(
                "The model's table had allele counts. The candidates' has DArT's columns, and too few samples to show "
                f"whether it has been recoded. Give --coding {dart.CODING} if 2 is the heterozygote, or --coding 012."
            )
        return ds
    if ds.attrs[CODING] == "-101":
        if coding in ("01", dart.CODING):
            raise InputError(
                "The candidates' table holds -1, and the model's had no negative values. If -1 is a missing call, "
                "give --missing-call -1. If the calls are centred, give --coding -101."
            )
        return ds
    if coding is None or "call_dosage" not in ds:
        raise InputError(
            "The candidates' table holds values from 0 to 1 only, which could be allele counts or the 0/1 of "
            "inbred lines, and the model does not settle it. Read the table with --coding 012 or --coding 01."
        )
    ploidy = ds.attrs[PLOIDY]
    log.info("The candidates are read with the model's coding, %s.", coding)
    values = ds["call_dosage"].data / ploidy
    return ds.assign(call_dosage=(ds["call_dosage"].dims, codings.to_dosages(values, coding, ploidy)))
