"""Dosage tables, with a row for each sample or for each marker. PLINK's .raw and .traw are among them."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain, islice, takewhile
from pathlib import Path

import numpy as np
import xarray as xr

from scalegk.errors import InputError, some
from scalegk.formats import layout, plink
from scalegk.formats.table import Row, Table, names_ids, names_row_numbers
from scalegk.formats.text import MISSING, MissingCodes, number, tidy, unprotect
from scalegk.runtime.progress import stage
from scalegk.variables import CODING, CODING_GUESSED, MISSING_CALLS, PLOIDY, ROWS, ROWS_GUESSED, Array

log = logging.getLogger(__name__)

CODINGS = ("012", "-101", "01")
"""Allele counts from 0 to the ploidy; counts less half the ploidy; and shares of the ploidy, 0 to 1."""

ORIENTATIONS = ("samples", "markers")
_OTHER = dict(zip(ORIENTATIONS, ORIENTATIONS[::-1], strict=True))
_BY_HEADER, _BY_DEFAULT = "by the header", "by default"
ENDINGS = (".csv", ".tsv", ".txt", ".raw", ".traw", ".hmp", ".hapmap", ".xlsx")
_MOST_REMEMBERED = 100_000

_OF_SAMPLES = ("fid", "iid", "pat", "mat", "sex", "phenotype")
_ABOUT_SAMPLES = (*_OF_SAMPLES, "sid", "sire", "dam", "family", "breed", "pop", "population", "group")
_OF_MARKERS = {
    "name": re.compile(r"(markers?|snps?|variants?|rs|locus|loci|probe(set)?)[ _.]?(id|name|#)?"),
    "contig": re.compile(r"chr|chrom|chromosome|contig|lg"),
    "position": re.compile(r"pos|position|bp"),
    "reference": re.compile(r"ref"),
    "alternative": re.compile(r"alt"),
    "counted": re.compile(r"counted"),
    "other": re.compile(r"\(c\)m|cm|alleles|a[12]|allele_?[12ab]|strand|maf|freq|frequency"),
}
_LIKE_A_MARKER = re.compile(r"(rs|snp|marker|ax-|bovinehd|ars-|hapmap|wpt\.)[\w.-]*\d.*|(s|chr)?\d+[_:]\d{4,}.*", re.I)


def is_table(path: Path) -> bool:
    return re.sub(r"(?<=\.xlsx):.*", "", path.name.lower()).removesuffix(".gz").endswith(ENDINGS)


def _limits(coding: str, ploidy: int) -> tuple[float, float]:
    """The values that stand for no copy and for all copies of the allele."""
    return {"012": (0, ploidy), "-101": (-ploidy / 2, ploidy / 2), "01": (0, 1)}[coding]


class _Values(dict[str, float]):
    """The value of each cell text. Few differ, so nearly every cell costs one look-up."""

    def __init__(self, missing: MissingCodes) -> None:
        self.missing = missing

    def __missing__(self, cell: str) -> float:
        parsed = (np.nan, "") if cell.strip() in self.missing else number(cell.strip())
        if parsed is None:
            raise KeyError(cell)
        if len(self) < _MOST_REMEMBERED:
            self[cell] = parsed[0]
        return parsed[0]


def read_dosages(table: Table, coding: str | None, ploidy: int, missing: MissingCodes, rows: str | None) -> xr.Dataset:
    """Read the table into memory: four bytes a call for whole numbers, eight for fractions."""
    for name, value, known in (("coding", coding, CODINGS), ("kind of rows", rows, ORIENTATIONS)):
        if value is not None and value not in known:
            raise InputError(f"Unknown {name} {value!r}. The choices are {some(known)}.")
    top = list(islice(table.rows, 50))
    about, table = _columns_about(table, top, rows), replace(table, rows=chain(top, table.rows))
    is_raw = all(name in about for name in _OF_SAMPLES[1:])
    calls = [
        k for k, name in enumerate(table.header) if k not in about.values() and not (is_raw and name.endswith("_HET"))
    ]
    across = [table.header[k] for k in calls]
    if not across or "" in across or len(set(across)) < len(across):
        twice = [name for name, times in Counter(across).items() if times > 1 or not name]
        raise InputError(
            f"{table.path.name} needs a distinct name for each column of calls, and has {some(twice)} unnamed or twice."
        )
    lines, labels, values = _read_rows(table, about, calls, _Values(missing))
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    coding = coding or ("012" if is_raw or "counted" in about else None)
    chosen = coding or ("-101" if low <= -ploidy / 4 and high <= ploidy / 2 else "01" if high <= 1 else "012")
    least, most = _limits(chosen, ploidy)
    if low < least or high > most:
        row, column = np.argwhere((values < least) | (values > most))[0]
        raise InputError(
            f"{table.place(lines[row], calls[column])}: {values[row, column]:g} is outside {least:g} to {most:g}, the "
            f"range of the coding {chosen}. Give --coding or --ploidy, or --missing-call if it means a missing call."
        )
    log.info("%s: values %g to %g, read with the coding %s and ploidy %d.", table.path.name, low, high, chosen, ploidy)
    values -= least
    values *= ploidy / (most - least)
    if "name" in about:
        ds = _by_marker(values, across, labels, table.path)
    elif is_raw:
        ds = _from_raw(values.T, across, labels, table.path)
    else:
        ds = _unmapped(
            values.T, plink.sample_names(labels.get("fid", labels["iid"]), labels["iid"], table.path), across
        )
    # Values above the others' range can only be counts, and negative ones only centred.
    guessed = {CODING_GUESSED: coding is None and chosen == "01"}
    ds = ds.assign_attrs({CODING: chosen, PLOIDY: ploidy, MISSING_CALLS: missing.given} | guessed)
    ds.attrs[ROWS] = "markers" if "name" in about else "samples"
    if rows is None and len(about) == 1 and ("name" in about or _is_neutral(corner := table.header[about["iid"]])):
        ds.attrs[ROWS_GUESSED] = _BY_HEADER if "name" in about or corner.casefold() == "id" else _BY_DEFAULT
        if "iid" in about and _look_like_markers(labels["iid"]) and not _look_like_markers(across):
            return _transposed(ds)
    return ds


def _is_neutral(corner: str) -> bool:
    return corner.casefold() == "id" or not names_ids(corner)


def _look_like_markers(names: Sequence[str]) -> bool:
    return 2 * sum(bool(_LIKE_A_MARKER.fullmatch(name)) for name in names[:100]) > len(names[:100])


def without_row_numbers(table: Table) -> Table:
    """Less the first column, if R or pandas has put row numbers before the ids or the markers' names."""
    second = table.header[1].casefold() if table.header[1:] else ""
    if not names_row_numbers(table.header[0]) or not (
        names_ids(second) or second == "fid" or _OF_MARKERS["name"].fullmatch(second)
    ):
        return table
    return replace(table, header=table.header[1:], rows=((line, cells[1:]) for line, cells in table.rows))


def _columns_about(table: Table, top: list[Row], rows: str | None) -> dict[str, int]:
    """The columns that hold no calls. With a "name" the rows are markers, and with an "iid" samples."""
    header, about, key = [name.casefold() for name in table.header], dict[str, int](), table.find("id") or 0
    for k, name in enumerate(header[:12]):
        if kind := next((kind for kind, pattern in _OF_MARKERS.items() if pattern.fullmatch(name)), None):
            about[kind if kind not in about else f"{kind} {k}"] = k
        elif k and name != "id":
            break
    if rows == "markers" or (rows is None and (about.get("name") == 0 or {"contig", "position"} <= about.keys())):
        mapped = any(re.match("chr|contig|pos", header[k]) for k in about.values())
        for k in about.values():
            doubtful = header[k] in ("a1", "a2", "ref", "alt") or (header[k] in ("bp", "cm", "lg") and not mapped)
            if doubtful and all(cells[k].strip() in {"-1", "0", "1", "2", *MISSING} for _, cells in top):
                raise InputError(
                    f"{table.path.name}: {table.header[k]!r} could be a sample, or describe the markers. Rename it."
                )
        return {"name": key} | about | ({} if 0 in about.values() or not (key or "name" in about) else {"number": 0})
    key = 1 if header[:2] == ["fid", "iid"] else key
    leading = takewhile(lambda k: k == key or header[k] in _ABOUT_SAMPLES, range(len(header)))
    about = {header[k]: k for k in leading if k != key}
    if about and "phenotype" not in about:
        log.info("%s: the columns %s describe the samples, and are not read as markers.", table.path.name, some(about))
    return about | {"iid": key} | ({"number": 0} if key and not header[0] else {})


def _read_rows(
    table: Table, about: dict[str, int], calls: list[int], values: _Values
) -> tuple[list[int], dict[str, list[str]], Array]:
    lines, labels, rows, key = [], {name: list[str]() for name in about}, [], about.get("name", about.get("iid", 0))
    with stage(f"Reading {table.path.name}") as advance:
        for line, cells in table.rows:
            own = cells[calls[0] :] if len(cells) - calls[0] == len(calls) else [cells[k] for k in calls]
            try:
                row = np.fromiter(map(values.__getitem__, own), float, len(own))
            except KeyError as error:
                raise InputError(
                    f"{table.place(line, calls[own.index(error.args[0])])}: {error.args[0].strip()!r} is not a "
                    "dosage. Correct it, or name it as a code for a missing call (--missing-call)."
                ) from None
            if not cells[key].strip():
                raise InputError(f"{table.place(line, key)}, has no id.")
            short = row.astype(np.float32)
            rows.append(short if np.array_equal(short, row, equal_nan=True) else row)
            lines.append(line)
            for name, k in about.items():
                labels[name].append(unprotect(tidy(cells[k])))
            advance()
    if not rows:
        raise InputError(f"{table.path} has a header but no rows.")
    return lines, labels, np.stack(rows)


def _unmapped(values: Array, ids: Sequence[str], names: Sequence[str], alleles: Array | None = None) -> xr.Dataset:
    count = len(names)
    alleles = np.full((count, 2), "", object) if alleles is None else alleles
    return layout.genotype_dataset(values, ids, names, np.full(count, "0", object), np.zeros(count, np.int32), alleles)


def _by_marker(values: Array, ids: list[str], labels: dict[str, list[str]], path: Path) -> xr.Dataset:
    log.info("%s has a row for each marker.", path.name)
    count, alleles = len(values), ("alternative", "counted") if "counted" in labels else ("reference", "alternative")
    if "counted" in labels:  # a .traw joins each family's id to the individual's
        families, _, members = zip(*(name.partition("_") for name in ids), strict=True)
        ids = plink.sample_names(families, members, path) if all(members) else ids
    positions = layout.positions_in(labels.get("position", ["0"] * count), path.name)
    return layout.genotype_dataset(
        values, ids, labels["name"], np.array(labels.get("contig", ["0"] * count), object),
        np.array(positions), np.array([labels.get(name, [""] * count) for name in alleles], object).T,
    )  # fmt: skip


def _from_raw(values: Array, columns: list[str], labels: dict[str, list[str]], path: Path) -> xr.Dataset:
    """A column is called ``name_A`` or ``name_A(/B)``, and counts the allele A."""
    found = [re.fullmatch(r"(.+)_([^_(]+)(?:\(/(.*)\))?", column) for column in columns]
    parts = [own.groups("") if own else (column, "", "") for own, column in zip(found, columns, strict=True)]
    ids = plink.sample_names(labels.setdefault("fid", labels["iid"]), labels["iid"], path)
    ds = _unmapped(values, ids, [name for name, _, _ in parts], np.array([part[:0:-1] for part in parts], object))
    return plink.with_families(ds, [labels[name] for name in _OF_SAMPLES[:4]])


def _transposed(ds: xr.Dataset) -> xr.Dataset:
    samples, markers = (ds[name].values.tolist() for name in ("variant_id", "sample_id"))
    log.warning(
        "In the dosage table, %s is read as a sample and %s as a marker. --rows overrules that.",
        some(samples[:1]),
        some(markers[:1]),
    )
    turned = _unmapped(ds["call_dosage"].values.T, samples, markers)
    turned.attrs, turned.encoding = ds.attrs | {ROWS: _OTHER[ds.attrs[ROWS]]}, ds.encoding
    return turned


def oriented(ds: xr.Dataset, samples: Collection[str] = (), markers: Collection[str] = ()) -> xr.Dataset:
    """A table whose header did not settle what its rows are, turned to agree with some `samples` or `markers`."""
    if not ds.attrs.get(ROWS_GUESSED) or "call_dosage" not in ds or "sample_id" not in ds:
        return ds
    axes = [set(ds[name].values.tolist()) for name in ("sample_id", "variant_id")][:: 1 if len(samples) else -1]
    counts = np.array([len(axis.intersection([*samples, *markers])) for axis in axes])
    shares = counts / [len(axis) for axis in axes]
    clear = shares.min() <= 0.5 and counts.min() <= counts.max() / 2 and counts.argmax() == shares.argmax()
    if not clear and ds.attrs[ROWS_GUESSED] == _BY_DEFAULT:
        raise InputError("The ids match both the rows and the columns of the dosage table. Say which with --rows.")
    ds = _transposed(ds) if clear and counts.argmax() else ds
    return ds.assign_attrs({ROWS_GUESSED: ""}) if counts.any() else ds


def recoded(ds: xr.Dataset, coding: str | None) -> xr.Dataset:
    """Replace a guessed coding by the `coding` of the table that a model was trained on.

    A few candidates may happen to show only 0 and 1 under any coding, so the guess cannot stand for them.
    """
    if not ds.attrs.get(CODING_GUESSED) or ds.attrs[CODING] == coding:
        return ds
    if coding is None or "call_dosage" not in ds:
        raise InputError(
            "The candidates' table holds values from 0 to 1 only, which could be allele counts or the 0/1 of "
            "inbred lines, and the model does not settle it. Read the table with --coding 012 or --coding 01."
        )
    ploidy = ds.attrs[PLOIDY]
    log.info("The candidates are read with the model's coding, %s.", coding)
    return ds.assign(call_dosage=ds["call_dosage"] / ploidy - _limits(coding, ploidy)[0])
