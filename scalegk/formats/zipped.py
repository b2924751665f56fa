"""A Zarr store in a zip file, as a `Place` that is read without unpacking it."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

from fsspec.core import OpenFile
from fsspec.implementations.zip import ZipFileSystem

from scalegk.errors import InputError
from scalegk.formats.stamps import StampedFile
from scalegk.runtime.machine import available_to_process
from scalegk.runtime.places import Place

_GROUP_FILES = (".zgroup", "zarr.json")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)


def store_in_zip(archive: Place) -> Place:
    """Return the store that a zip file holds, either at its top or, as a zipped folder has it, in a folder."""
    if not archive.exists():
        raise InputError(f"{archive} does not exist.")
    try:
        filesystem = _Archive(archive, StampedFile.of(Path(archive.path)) if archive.local else None)
        if archive.local:  # A name has no checksum, and a damaged one would hide a chunk. Each is there twice.
            for entry in filesystem.zip.infolist():
                filesystem.zip.open(entry).close()
    except _ZIP_ERRORS:
        raise InputError(
            f"{archive} is cut short, damaged, encrypted or no zip file. Copy or write it again."
        ) from None
    names = [name.rpartition("/") for name in filesystem.zip.namelist()]
    groups = {folder for folder, _, file in names if file in _GROUP_FILES}
    stores = [group for group in groups if not any(group.startswith(f"{other}/") for other in groups)]
    if "" not in groups and len(stores) != 1:
        raise InputError(f"{archive} must hold one Zarr store, and holds {len(stores)}.")
    return Place(filesystem, "" if "" in groups else stores[0], archive.shown)


class _Archive(ZipFileSystem):
    """The files in a zip file, which must stay as it was when it was `opened`. A worker opens it again for itself."""

    def __init__(self, archive: Place, opened: StampedFile | None) -> None:
        self.archive = archive
        self.opened = opened
        self.room = available_to_process()
        self._check()
        super().__init__(OpenFile(archive.filesystem, archive.path))

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        """Return the whole or a part of one file, after checking its CRC."""
        name = self._strip_protocol(path)
        try:
            entry = self.zip.getinfo(name)
        except KeyError:
            raise FileNotFoundError(name) from None
        if entry.file_size > self.room:
            raise InputError(f"{name} in {self.archive} is too large to be a chunk: {entry.file_size:,} bytes.")
        try:
            return bytes(self.zip.read(entry)[start:end])
        except _ZIP_ERRORS as error:
            raise InputError(f"{name} in {self.archive} is damaged: {error}. Copy or write it again.") from None
        finally:
            self._check()

    def _check(self) -> None:
        if self.opened is not None:
            self.opened.check()
