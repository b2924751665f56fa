"""The columns of a wide table that hold no calls, and so whether its rows are samples or markers.

Each such column has a role. A table of markers has the role "name", and a table of samples has "iid".
"""

import logging
import re

from scalegk.errors import InputError, quoted
from scalegk.formats.genotypes.call_datasets import FAM_ROLES
from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.genotypes.statistics import may_name_statistic, names_statistic
from scalegk.formats.tables.table import names_ids, names_row_numbers
from scalegk.formats.tables.text import MISSING

log = logging.getLogger(__name__)

_SAMPLE_ROLES = (*FAM_ROLES, "sid", "sire", "dam", "family", "breed", "pop", "population", "group")
_MARKER_ROLES = {
    "name": re.compile(r"(markers?|snps?|variants?|rs|locus|loci|probe(set)?)[ _.]?(id|name|#)?"),
    "contig": re.compile(r"chr|chrom|chromosome|contig|lg"),
    "position": re.compile(r"pos|position|bp"),
    "reference": re.compile(r"ref"),
    "alternative": re.compile(r"alt"),
    "counted": re.compile(r"counted"),
    "alleles": re.compile(r"alleles"),
    "other": re.compile(
        r"\(c\)m|cm|a[12]|allele_?[12ab]|strand|maf|freq|frequency|assembly[#.]?|center|\w+lsid|panel|qccode"
    ),
}
_MOST_MARKER_COLUMNS = 12
_HARD_CALL = re.compile(r"-1|[012]|([ABCGTN-][/:]?){2}")


def without_row_numbers(table: CallTable) -> CallTable:
    """Drop the first column, if R or pandas has put row numbers before the ids or the markers' names."""
    second = table.header[1].casefold() if len(table.header) > 1 else ""
    second_names_rows = names_ids(second) or second == "fid" or _MARKER_ROLES["name"].fullmatch(second)
    if not names_row_numbers(table.header[0]) or not second_names_rows:
        return table
    return table.without_first_column()


def label_columns(table: CallTable, rows: str | None) -> dict[str, int]:
    """Return the place of each column that holds no calls, by its role.

    `rows` says what the rows are, if the user has said so.
    """
    header = [name.casefold() for name in table.header]
    id_column = header.index("id") if "id" in header else 0
    leading_roles = _marker_roles(header)
    roles = _trailing_roles(header) | leading_roles
    header_shows_markers = roles.get("name") == 0 or {"contig", "position"} <= roles.keys()
    if rows != "markers" and not (rows is None and header_shows_markers):
        return _sample_roles(table, header, id_column)

    _refuse_samples_named_like_roles(table, header, roles)
    name_is_elsewhere = id_column > 0 or "name" in leading_roles
    if name_is_elsewhere and 0 not in roles.values():
        roles["number"] = 0
    return {"name": id_column} | roles


def _marker_roles(header: list[str]) -> dict[str, int]:
    """Return the leading columns that would describe markers. A role that comes again gets the column's number."""
    roles: dict[str, int] = {}
    for k, name in enumerate(header[:_MOST_MARKER_COLUMNS]):
        role = next((role for role, pattern in _MARKER_ROLES.items() if pattern.fullmatch(name)), None)
        if role in roles:
            roles[f"{role} {k}"] = k
        elif role is not None:
            roles[role] = k
        elif k > 0 and name != "id" and not names_statistic(name) and not may_name_statistic(name):
            break
    return roles


def _trailing_roles(header: list[str]) -> dict[str, int]:
    """Return the columns of a map that come after the calls, if they give both contigs and positions."""
    last = len(header) - 1
    roles = {
        role: last - k for role, k in _marker_roles(header[::-1]).items() if role in ("name", "contig", "position")
    }
    return roles if {"contig", "position"} <= roles.keys() else {}


def _refuse_samples_named_like_roles(table: CallTable, header: list[str], roles: dict[str, int]) -> None:
    """Refuse a column such as A1 whose cells all look like calls, since it could be a sample."""
    has_map = any(re.match("chr|contig|pos", header[k]) for k in roles.values())
    for k in roles.values():
        may_be_sample = header[k] in ("a1", "a2", "ref", "alt") or (header[k] in ("bp", "cm", "lg") and not has_map)
        is_among_wells = header[k] in ("a1", "a2") and "a3" in header
        if may_be_sample and (is_among_wells or all(map(_is_hard_call, table.first_cells([k])))):
            raise InputError(
                f"{table.path.name}: {table.header[k]!r} could be a sample, or describe the markers. Rename it."
            )


def _is_hard_call(cell: str) -> bool:
    return cell in MISSING or _HARD_CALL.fullmatch(cell) is not None


def _sample_roles(table: CallTable, header: list[str], id_column: int) -> dict[str, int]:
    """Return the column of ids, and the leading columns that describe the samples."""
    if header[:2] == ["fid", "iid"]:
        id_column = 1
    roles = {}
    for k, name in enumerate(header):
        if k == id_column:
            continue
        if name not in _SAMPLE_ROLES:
            break
        roles[name] = k
    if roles and "phenotype" not in roles:
        log.info(
            "%s: the columns %s describe the samples, and are not read as markers.", table.path.name, quoted(roles)
        )
    roles["iid"] = id_column
    if id_column > 0 and not header[0]:
        roles["number"] = 0
    return roles
