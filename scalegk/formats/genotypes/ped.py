"""PLINK's text files: .ped with its .map, and .tped with its .tfam. An allele 0 is missing."""

import re
from pathlib import Path

import xarray as xr

from scalegk.errors import InputError
from scalegk.formats.genotypes.call_datasets import FAM_ROLES
from scalegk.formats.genotypes.call_table import open_columns
from scalegk.formats.genotypes.cells import Labels, names_in, read_cells
from scalegk.formats.genotypes.genotype_format import FileFormat, ReadOptions
from scalegk.formats.genotypes.letter_calls import CHIP, coded_alleles, letter_dataset
from scalegk.formats.genotypes.marker_maps import PLINK_ROLES, read_columns, read_plink_map, stem_of
from scalegk.formats.genotypes.spellings import Letters


def read_ped(path: Path, options: ReadOptions) -> xr.Dataset:
    """Stream a .ped or a .tped. A call is two cells or, as with PLINK's compound genotypes, one."""
    is_transposed = ".tped" in path.name.lower()[-8:]
    ending = ".tfam" if is_transposed else ".map"
    in_capitals = Path(f"{stem_of(path)}{ending.upper()}")
    companion = in_capitals if in_capitals.exists() else in_capitals.with_suffix(ending)
    labels: Labels
    if is_transposed:
        labels = dict(zip(FAM_ROLES, read_columns(companion, 5), strict=False))
        layouts = [PLINK_ROLES]
    else:
        labels = read_plink_map(companion)
        layouts = [FAM_ROLES, ("iid",)]  # Axiom's software writes the sample's name alone.
    count = len(names_in(labels))
    roles_by_width = {len(layouts[0]) + count: layouts[0]} | {len(roles) + 2 * count: roles for roles in layouts[::-1]}

    def width_of(first_row: list[str]) -> int:
        if len(first_row) not in roles_by_width:
            raise InputError(
                f"{path.name} has {len(first_row):,} cells in its first row, and the {count:,} rows of "
                f"{companion.name} need {len(layouts[0]) + 2 * count:,}. One is cut short, or they do not belong "
                "together."
            )
        return len(first_row)

    letters = Letters(options.missing)
    with open_columns(path, width_of) as table:
        width = len(table.header)
        roles = {role: k for k, role in enumerate(roles_by_width[width])}
        cells = read_cells(table, roles, range(len(roles), width), labels, letters)
    _keep_deletions(letters)
    listed = CHIP if coded_alleles(letters) == CHIP else ()
    return letter_dataset(cells, letters, [listed] * len(cells.markers["name"]), options.ploidy)


def _keep_deletions(letters: Letters) -> None:
    """Let "-" be an allele, as it is to PLINK, if any call has it beside bases. Otherwise "- -" is a missing call."""
    if any(re.fullmatch("-/[ACGT]+", spelling) for spelling in letters.spellings):
        letters.spellings = {
            spelling.replace("/", ":") if "-" in spelling else spelling: k for spelling, k in letters.spellings.items()
        }


FORMAT = FileFormat(name="PLINK text", endings=(".ped", ".ped.gz", ".tped", ".tped.gz"), read=read_ped)
