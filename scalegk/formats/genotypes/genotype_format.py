"""What a format of genotypes says about itself. `registry` lists the formats."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import xarray as xr

from scalegk.formats.genotypes.call_table import CallTable
from scalegk.formats.tables.text import MissingCodes
from scalegk.runtime.places import Place


@dataclass(frozen=True)
class ReadOptions:
    """How the user wants genotypes to be read. The fields are the parameters of `scalegk.open_genotypes`."""

    coding: str | None
    ploidy: int | None
    missing: MissingCodes
    rows: str | None
    dosages: bool | None

    @property
    def are_for_tables(self) -> bool:
        """Whether any of ``coding``, ``missing`` and ``rows`` was given."""
        return bool(self.coding or self.missing.given or self.rows)


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """A format that the ending of a file's name shows.

    Attributes
    ----------
    name
        What a message calls it.
    endings
        Its endings, in lower case.
    read
        Opens a local file as a Dataset in sgkit's layout.
    read_url
        Opens a URL likewise, if the format can be read from one.
    write
        Writes a Dataset to a path, if the format can be written.
    companions
        The endings of the files that stand beside it under the same stem.
    is_folder
        Whether a folder with an unknown ending is taken to be in this format.
    file_for_workers
        Gives, from the place of the genotypes, the file that every worker must see. It is None if no task reads
        the file, because the calls travel in the graph.
    workers_write
        Whether tasks write the files, so that every worker must see their folder.
    """

    name: str
    endings: tuple[str, ...]
    read: Callable[[Path, ReadOptions], xr.Dataset]
    read_url: Callable[[str, ReadOptions], xr.Dataset] | None = None
    write: Callable[[xr.Dataset, Path], None] | None = None
    companions: tuple[str, ...] = ()
    is_folder: bool = False
    file_for_workers: Callable[[Place], Place] | None = None
    workers_write: bool = False


@dataclass(frozen=True, kw_only=True)
class TableFormat:
    """A format that the header of a table shows, under any table's ending.

    Attributes
    ----------
    recognises
        Says from the header and the top rows whether a table is in this format, and reads no further. It is None for
        the one format that gets the tables which no other recognises.
    read
        Reads an open table as a Dataset in sgkit's layout. It ignores the options that it has no use for.
    endings
        Any endings that it adds to those of tables, in lower case.
    """

    recognises: Callable[[CallTable, ReadOptions], bool] | None
    read: Callable[[CallTable, ReadOptions], xr.Dataset]
    endings: tuple[str, ...] = ()
