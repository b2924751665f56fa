"""The list of genotype formats, and the choice among them for a file.

To add a format, write a module beside this one whose ``FORMAT`` is a `FileFormat` or a `TableFormat`, and put its name
in `_MODULES`. Reading, writing, the checks on a cluster and the messages that list endings all follow from that.
"""

import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

import xarray as xr

from scalegk.errors import InputError
from scalegk.formats.attributes import MISSING_CALLS
from scalegk.formats.genotypes.call_table import CallTable, open_call_table
from scalegk.formats.genotypes.dosage import require_choices
from scalegk.formats.genotypes.dosage_columns import without_row_numbers
from scalegk.formats.genotypes.genotype_format import FileFormat, ReadOptions, TableFormat
from scalegk.formats.tables.workbook import is_workbook
from scalegk.runtime.places import Place, is_url, redact
from scalegk.typedefs import PathLike

_MODULES = (
    "vcz",
    "vcz_zip",
    "plink",
    "ped",
    "pgen",
    "bgen",
    "vcf",
    "genomestudio",
    "kasp",
    "axiom",
    "blupf90",
    "wide_table",
    "hapmap",
    "long_table",
)

FORMATS: list[FileFormat | TableFormat] = [import_module(f".{name}", __package__).FORMAT for name in _MODULES]


def read_file(path: PathLike, options: ReadOptions) -> xr.Dataset:
    """Open one file of genotypes, in the format that its ending or its header shows."""
    if is_url(path):
        return _read_url(str(path), options)
    path = Path(path)
    _require_existing(path)
    if is_table(path):
        require_choices(options)
        with open_call_table(path) as whole_table:
            table = without_row_numbers(whole_table)
            ds = _table_format(table, options).read(table, options)
        return ds.assign_attrs({MISSING_CALLS: options.missing.given})

    if options.are_for_tables:
        raise InputError(f"A coding, rows and missing-call codes apply to dosage tables, and {path.name} is none.")
    file_format = _file_format(path.name, path.is_dir())
    if file_format is None:
        raise InputError(
            f"Cannot tell the format of {path.name} from its ending. scalegk reads "
            f"{', '.join(_endings(_file_formats()))}, and tables ({', '.join(_table_endings())}), gzipped or not."
        )
    return file_format.read(path, options)


def is_table(path: Path) -> bool:
    """Say whether a file's name is that of a table, which may be gzipped or be a sheet of a workbook."""
    without_sheet = re.sub(r"(?<=\.xlsx):.*", "", path.name.lower())
    return without_sheet.removesuffix(".gz").endswith(_table_endings())


def format_to_write(path: Path) -> tuple[FileFormat, list[str]]:
    """Return the format that a path asks for, and the names of all the files that it will write."""
    writable = [file_format for file_format in _file_formats() if file_format.write]
    for file_format in writable:
        for ending in file_format.endings:
            stem = path.name.removesuffix(ending)
            if stem and stem != path.name:
                return file_format, [path.name, *(stem + companion for companion in file_format.companions)]
    *others, last = _endings(writable)
    raise InputError(f"Cannot write {path.name}: its ending must be {', '.join(others)} or {last}.")


def file_for_workers(location: str, place: Place) -> Place | None:
    """Return the file that every worker must see to read the genotypes at a location, if tasks read any."""
    if is_table(Path(location)):
        return None
    file_format = _file_format(location, may_be_folder=True)
    if file_format is None or file_format.file_for_workers is None:
        return None
    return file_format.file_for_workers(place)


def _read_url(url: str, options: ReadOptions) -> xr.Dataset:
    shown = redact(url)
    remote = [file_format for file_format in _file_formats() if file_format.read_url]
    is_coded = options.coding or options.missing.given
    for file_format in remote:
        if file_format.read_url and shown.rstrip("/").endswith(file_format.endings) and not is_coded:
            return file_format.read_url(url, options)
    names = " or ".join(f"{file_format.name} ({', '.join(file_format.endings)})" for file_format in remote)
    raise InputError(f"Only {names} is read from a URL, and with no coding: {shown}")


def _require_existing(path: Path) -> None:
    """Refuse a path that does not exist. It may be the stem of a set of files, as PLINK's options take it."""
    if path.exists() or is_workbook(path):
        return
    sets_of_files = [file_format for file_format in _file_formats() if file_format.companions]
    for ending in _endings(sets_of_files):
        if Path(f"{path}{ending}").exists():
            raise InputError(f"The genotypes {path} do not exist. Did you mean {path}{ending}?")
    raise InputError(f"The genotypes {path} do not exist.")


def _file_format(name: str, may_be_folder: bool) -> FileFormat | None:
    """Return the format that has the ending of this name, or else that of folders if it may be one."""
    for file_format in _file_formats():
        if name.lower().endswith(file_format.endings):
            return file_format
    if may_be_folder:
        return next(file_format for file_format in _file_formats() if file_format.is_folder)
    return None


def _table_format(table: CallTable, options: ReadOptions) -> TableFormat:
    """Return the first format that recognises the table, or else the one that takes any."""
    for table_format in _table_formats():
        if table_format.recognises and table_format.recognises(table, options):
            return table_format
    return next(table_format for table_format in _table_formats() if table_format.recognises is None)


def _file_formats() -> list[FileFormat]:
    return [entry for entry in FORMATS if isinstance(entry, FileFormat)]


def _table_formats() -> list[TableFormat]:
    return [entry for entry in FORMATS if isinstance(entry, TableFormat)]


def _table_endings() -> tuple[str, ...]:
    return ".csv", ".tsv", ".txt", *_endings(_table_formats()), ".xlsx"


def _endings(formats: Iterable[FileFormat | TableFormat]) -> list[str]:
    return [ending for entry in formats for ending in entry.endings]
