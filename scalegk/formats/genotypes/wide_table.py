"""Any other table with a row for each sample or for each marker, whose calls are dosages or letters."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import xarray as xr

from scalegk.errors import InputError
from scalegk.formats.attributes import ROWS, ROWS_GUESSED
from scalegk.formats.genotypes import dart, dosage
from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.genotypes.cells import Labels, columns_of_calls, log_statistics, read_cells, require_distinct
from scalegk.formats.genotypes.dosage_columns import label_columns
from scalegk.formats.genotypes.genotype_format import ReadOptions, TableFormat
from scalegk.formats.genotypes.letter_calls import coded_alleles, letter_dataset, listed_alleles
from scalegk.formats.genotypes.marker_maps import markers_without_names
from scalegk.formats.genotypes.spellings import Letters, are_letters, is_call
from scalegk.formats.genotypes.statistics import may_name_statistic
from scalegk.formats.tables.text import MISSING, names_ids, number, tidy_all

log = logging.getLogger(__name__)

_LIKE_A_MARKER = re.compile(r"(rs|snp|marker|ax-|bovinehd|ars-|hapmap|wpt\.)[\w.-]*\d.*|(s|chr)?\d+[_:]\d{4,}.*", re.I)
_ENDINGS_OF_PAIRS = [
    ("", ""),
    ("", ".1"),
    *((f"{mark}{a}", f"{mark}{b}") for mark in "_.- " for a, b in ("12", "ab", "AB")),
]
_MOST_PROBED = 500  # columns


def read_wide_table(table: CallTable, options: ReadOptions) -> xr.Dataset:
    """Find what the rows are and how the calls are spelt, and stream them."""
    table = dart.below_stars(table)
    dart_roles = dart.label_columns(table.header, table.top) if options.rows != "samples" else {}
    roles = dart_roles or _roles(table, options)
    described = list(roles.values())
    if dosage.is_raw(roles):
        described += [k for k, name in enumerate(table.header) if name.endswith("_HET")]
    columns = columns_of_calls(table, described)
    table, columns, mapped = _below_map(table, roles, columns)

    basis = _basis_of_guessed_rows(table, roles) if options.rows is None else None
    in_letters = are_letters(table.first_cells(_spread(columns)), options.missing)
    is_turned = _shown_by_alleles(table, columns) if basis and in_letters else None
    if basis and not mapped and is_turned is not None:
        log.info(
            "In %s, the alleles show that the rows are %s.", table.path.name, "markers" if is_turned else "samples"
        )
        roles = {"name" if is_turned else "iid": described[0]}
        basis = None

    if in_letters:
        ds = _read_letters(table, roles, columns, mapped, options)
    else:
        labels = _column_labels(table, roles, [table.header[k] for k in columns]) | mapped
        ds = dosage.read_dosages(table, roles, columns, labels, bool(dart_roles), options)
    ds.attrs[ROWS] = "markers" if "name" in roles else "samples"
    if "name" in roles:
        log.info("%s has a row for each marker.", table.path.name)
    if basis is None or mapped or not dosage.can_be_turned(ds):
        return ds
    ds.attrs[ROWS_GUESSED] = basis
    sample_ids, marker_names = (ds[name].values[:100].tolist() for name in ("sample_id", "variant_id"))
    if "iid" in roles and _look_like_markers(sample_ids) and not _look_like_markers(marker_names):
        return dosage.transposed(ds)
    return ds


def _roles(table: CallTable, options: ReadOptions) -> dict[str, int]:
    """Return the columns that hold no calls. Without a header, the first must hold the ids of samples."""
    roles = label_columns(table, options.rows) if table.has_header else {"iid": 0}
    id_column = roles["name" if "name" in roles else "iid"]
    first_cells = table.first_cells([id_column])
    has_ids = len(set(first_cells)) == len(first_cells) or not all(map(is_call, first_cells))
    if table.has_header:
        if not has_ids and len(roles) == 1 and all(first_cells):
            raise InputError(
                f"{table.path.name} has no column that names its rows: {table.header[id_column]!r} holds calls, or ids "
                "that repeat. Start each row with the id of its sample, or the name of its marker."
            )
        return roles
    if options.rows == "markers" or not has_ids or _look_like_markers(first_cells):
        raise InputError(
            f"{table.path.name} has no header, and so does not name its samples. Add a row that names the columns, or "
            "start each sample's row with its id."
        )
    return roles


def _column_labels(table: CallTable, roles: dict[str, int], names: list[str]) -> Labels:
    if not table.has_header:
        return markers_without_names(table.path, len(names))
    require_distinct(names, table.path)
    return {"iid" if "name" in roles else "name": names}


def _below_map(table: CallTable, roles: dict[str, int], columns: list[int]) -> tuple[CallTable, list[int], Labels]:
    """Take off R/qtl's rows of chromosomes and centimorgans. Columns that are empty there are phenotypes."""
    id_column = roles.get("iid")
    if id_column is None or len(table.top) < 2 or table.top[0][1][id_column].strip():
        return table, columns, {}
    contigs = tidy_all(table.top[0][1])
    markers = [k for k in columns if contigs[k]]
    runs = [contig for contig, _ in groupby(contigs[k] for k in markers)]
    if not markers or markers != columns[-len(markers) :] or len(set(runs)) < len(runs):
        return table, columns, {}
    mapped = {"contig": [contigs[k] for k in markers]}
    if not table.top[1][1][id_column].strip():
        mapped["cm"] = [table.top[1][1][k].strip() for k in markers]
    return replace(table, top=table.top[len(mapped) :]), markers, mapped


def _spread(columns: list[int]) -> list[int]:
    return columns[:: len(columns) // _MOST_PROBED + 1]


def _shown_by_alleles(table: CallTable, columns: list[int]) -> bool | None:
    """Say whether the rows are markers, if the bases show it: a marker has two, and a sample has all four."""
    columns = _spread(columns)
    by_row = [[cells[k] for k in columns] for _, cells in table.top]

    def share_with_many(groups: Sequence[Sequence[str]]) -> float:
        counts = [len(set("ACGT").intersection("".join(filter(_has_only_bases, set(group))))) for group in groups]
        return sum(count > 2 for count in counts) / len(counts)

    in_rows = share_with_many(by_row)
    in_columns = share_with_many(list(zip(*by_row, strict=True)))
    return in_columns > in_rows if abs(in_rows - in_columns) > 0.4 else None


def _has_only_bases(cell: str) -> bool:
    return not cell.strip("ACGT/|: ")


def _read_letters(
    table: CallTable, roles: dict[str, int], columns: list[int], mapped: Labels, options: ReadOptions
) -> xr.Dataset:
    if not mapped:
        columns = _without_columns_of_numbers(table, columns)
    names = [table.header[k] for k in columns]
    if "iid" in roles and not mapped:
        names = _names_of_pairs(table, columns) or names
    letters = Letters(options.missing)
    cells = read_cells(table, roles, columns, _column_labels(table, roles, names) | mapped, letters)

    markers = cells.markers
    count = len(markers["name"])
    named = map("/".join, zip(*(markers.get(role, [""] * count) for role in ("reference", "alternative")), strict=True))
    listed = list(map(listed_alleles, markers.get("alleles", named)))
    coded = coded_alleles(letters)
    if not coded:
        return letter_dataset(cells, letters, listed, options.ploidy)
    counts_alternative = coded[0].isdigit() and "reference" in markers
    return letter_dataset(cells, letters, [coded] * count, options.ploidy, names=listed if counts_alternative else ())


def _without_columns_of_numbers(table: CallTable, columns: list[int]) -> list[int]:
    """Leave out the columns that have numbers among calls in letters, and a name that a statistic may have."""
    numeric = set()
    for k in columns:
        if may_name_statistic(table.header[k]):
            cells = [cell for cell in table.first_cells([k]) if cell not in MISSING]
            if cells and all(map(number, cells)) and any(cell.strip("012") for cell in cells):
                numeric.add(k)
    log_statistics([table.header[k] for k in sorted(numeric)], table.path)
    return [k for k in columns if k not in numeric]


def _names_of_pairs(table: CallTable, columns: list[int]) -> list[str] | None:
    """Return the markers' names if each has a column for either allele, as m1_1 and m1_2 are."""
    names = [table.header[k] for k in columns]
    cells = set(table.first_cells(_spread(columns))) - MISSING
    if len(names) % 2 or len(names) < 4 or not table.has_header or not cells <= set("ABCDGINT0-?"):
        return None
    for first, second in _ENDINGS_OF_PAIRS:
        if names[0].endswith(first) and names[1] == names[0].removesuffix(first) + second:
            stems = [name.removesuffix(first) for name in names[::2]]
            if [stem + ending for stem in stems for ending in (first, second)] == names:
                return stems
    return None


def _basis_of_guessed_rows(table: CallTable, roles: dict[str, int]) -> str | None:
    """Return what the guess of the rows' kind rests on, or None if the header leaves no doubt."""
    if len(roles) != 1 or not table.has_header:
        return None
    if "name" in roles:
        return dosage.BY_HEADER
    corner = table.header[roles["iid"]]
    if corner.casefold() == "id":
        return dosage.BY_HEADER
    return None if names_ids(corner) else dosage.BY_DEFAULT


def _look_like_markers(names: Sequence[str]) -> bool:
    """Say whether most of the first names are of a form that chips and callers give to markers."""
    first_names = names[:100]
    matching = [name for name in first_names if _LIKE_A_MARKER.fullmatch(name)]
    return 2 * len(matching) > len(first_names)


FORMAT = TableFormat(recognises=None, read=read_wide_table, endings=(".raw", ".traw"))
