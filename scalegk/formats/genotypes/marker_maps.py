"""The maps that lie beside files of calls, and name or place their markers."""

import logging
from pathlib import Path

from scalegk.errors import InputError
from scalegk.formats.genotypes.call_table import open_columns
from scalegk.formats.genotypes.cells import Labels
from scalegk.formats.genotypes.statistics import columns_named
from scalegk.formats.tables.text import number

log = logging.getLogger(__name__)

PLINK_ROLES: tuple[str, ...] = ("contig", "name", "cm", "position")

_NAMED_ROLES = {"name": r"snp(id|name)?|name|marker", "contig": r"chr(om(osome)?)?", "position": r"pos(ition)?|bp"}
_NUMBERED_ROLES = ("number", "contig", "position", "name")  # BLUPF90's older map, whose names are optional


def stem_of(path: Path) -> Path:
    """Return a path without its ending, and without any .gz after that."""
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).with_suffix("")


def read_plink_map(path: Path) -> Labels:
    """Read a .map, which may lack the column of centimorgans."""
    columns = read_columns(path, 3)
    if len(columns) == 3:
        columns.insert(2, ["0"] * len(columns[0]))
    return dict(zip(PLINK_ROLES, columns, strict=False))


def markers_without_names(path: Path, count: int) -> Labels:
    """Return the labels of the markers in a file that has none, from its map if one lies beside it.

    Names that are made up say how many markers there are, so that they match no other chip's.
    """
    labels = {"name": [f"{k}_of_{count}" for k in range(1, count + 1)]}
    stem = stem_of(path)
    candidates = [Path(name) for name in (f"{stem}.map", f"{path}.map", f"{stem}_map.txt")]
    map_path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if map_path is None:
        log.info(
            "%s does not name its markers, and has no %s: only their order is known.", path.name, candidates[0].name
        )
        return labels
    mapped = _read_any_map(map_path)
    if len(mapped["contig"]) != count:
        raise InputError(
            f"{path.name} has {count:,} calls in a row, and {map_path.name} has {len(mapped['contig']):,} markers. One "
            "is cut short, or they do not belong together."
        )
    log.info("The markers of %s are those of %s.", path.name, map_path.name)
    return labels | mapped


def _read_any_map(path: Path) -> Labels:
    """Read BLUPF90's map, with its header or in its older form without one, or else PLINK's."""
    columns = read_columns(path, 3)
    roles = columns_named([column[0] for column in columns], _NAMED_ROLES)
    if "contig" in roles:
        return {role: columns[k][1:] for role, k in roles.items()}
    # BLUPF90 numbers the markers where PLINK has their chromosomes, and has the chromosomes where PLINK has names.
    is_numbered = len(set(columns[0])) == len(columns[0]) and all(map(str.isdigit, columns[0] + columns[1]))
    if is_numbered:
        return dict(zip(_NUMBERED_ROLES, columns, strict=False))
    if len(columns) > 4 or number(columns[-1][0]) is None or len(set(columns[1])) < len(set(columns[0])):
        raise InputError(f"Cannot tell the columns of {path.name}. Give it a header with SNP_ID, CHR and POS.")
    return read_plink_map(path)


def read_columns(path: Path, fewest: int) -> list[list[str]]:
    """Read a file that has blanks between its columns, and at least so many of them."""

    def width_of(first_row: list[str]) -> int:
        if len(first_row) < fewest:
            raise InputError(f"{path.name} has {len(first_row)} columns, and needs {fewest} or more.")
        return len(first_row)

    with open_columns(path, width_of) as table:
        columns: list[list[str]] = [[] for _ in table.header]
        for block in table.blocks():
            for k, column in enumerate(columns):
                column += block.texts(k)
    return columns
