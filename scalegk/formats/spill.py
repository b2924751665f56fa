"""A temporary folder for what a reader cannot hold in memory."""

import logging
import weakref

from scalegk.errors import InputError
from scalegk.runtime import preflight, process_tokens
from scalegk.runtime.resources import Runtime, active_runtime

log = logging.getLogger(__name__)

_PREFIX = "scalegk-calls-"


class SpillFolder:
    """Numbered files in the work directory or the temporary directory of a runtime: by default, of the active one.

    They are removed when this object is no longer referred to, or at exit. The copies that a cluster's workers get do
    not own them. What a killed process has left is removed by the next one that makes such a folder there.
    """

    def __init__(self, runtime: Runtime | None = None) -> None:
        runtime = runtime or active_runtime()
        home = runtime.folder
        for name in home.names():
            if name.startswith(_PREFIX) and process_tokens.is_alive(name.removeprefix(_PREFIX)) is False:
                (home / name).remove()
        self.place = home / f"{_PREFIX}{process_tokens.new_token()}"
        self.place.make_folder()
        weakref.finalize(self, self.place.remove)
        if self.place.local and runtime.work_dir is None:  # The system's temporary directory is open to all.
            self.place.filesystem.chmod(self.place.path, 0o700)
        preflight.check_folder(self.place, f"{home} (calls that do not fit memory are kept there: give --work-dir)")
        log.info("The calls do not fit memory, and are kept in %s while they are in use.", self.place)

    def write(self, number: int, data: bytes) -> None:
        """Write a file."""
        (self.place / str(number)).write(data)

    def read(self, number: int, start: int, stop: int) -> bytes:
        """Return some bytes of a file."""
        file = self.place / str(number)
        data = file.read_range(start, stop)
        if len(data) != stop - start:
            raise InputError(f"The temporary file {file} has been removed or cut short. Open the genotypes again.")
        return data
