"""Make a folder's next state beside it, sharing its unchanged files, and put that in its place in one step."""

import ctypes
import logging
import os
import shutil
import sys
from collections.abc import Container
from pathlib import Path

log = logging.getLogger(__name__)

_CURRENT_DIRECTORY = -100  # AT_FDCWD
_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP


def share_files(old: Path, new: Path, superseded: Container[Path]) -> None:
    """Link into `new` each file of `old` that it lacks, except those in `superseded` folders, given from `old`."""
    copied = 0
    for folder, subfolders, names in os.walk(old, followlinks=True):
        relative = Path(folder).relative_to(old)
        subfolders[:] = [name for name in subfolders if relative / name not in superseded]
        target = new / relative
        target.mkdir(exist_ok=True)
        for name in set(names).difference(os.listdir(target)):
            try:
                os.link(os.path.join(folder, name), target / name)
            except OSError:
                shutil.copy2(os.path.join(folder, name), target / name)
                copied += 1
        target.chmod(os.stat(folder).st_mode | 0o700)  # A store that was shared with a group stays so.
    if copied:
        log.warning("%d files of %s could not be linked on this file system, and were copied.", copied, old.name)


def exchange(first: Path, second: Path) -> bool:
    """Make two folders change places at one instant, and return False if the system or the file system cannot."""
    if sys.platform == "win32":
        return False
    system = ctypes.CDLL(None)
    one = os.fsencode(first)
    other = os.fsencode(second)
    if hasattr(system, "renameat2"):
        return bool(system.renameat2(_CURRENT_DIRECTORY, one, _CURRENT_DIRECTORY, other, _EXCHANGE) == 0)
    return hasattr(system, "renamex_np") and system.renamex_np(one, other, _EXCHANGE) == 0
