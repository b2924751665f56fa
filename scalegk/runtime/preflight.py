"""Check a cluster's workers, at first and as they join: each must run this version and see the same files."""

from collections.abc import Iterable
from functools import partial
from pkgutil import resolve_name

from scalegk.errors import InputError, ScalegkError, quoted
from scalegk.runtime.cluster import Check, ClusterMonitor
from scalegk.runtime.places import Place
from scalegk.runtime.replays import note_cpus
from scalegk.runtime.schedulers import active_cluster


def check_versions() -> None:
    """Refuse a cluster whose scheduler or workers have another scalegk or Dask, and note the workers' CPUs."""
    _require(_same_versions)
    _require(note_cpus)


def check_folder(folder: Place, what: str) -> None:
    """Refuse a cluster unless each worker sees a file that this process writes in `folder`. `what` names that."""
    _require(partial(_folder_visible, folder, what))


def check_visible(files: Iterable[Place], what: str) -> None:
    """Refuse a cluster unless each worker finds `files` with the sizes that they have here. `what` names them."""
    _require(partial(_files_visible, list(files), what))


def _require(check: Check) -> None:
    cluster = active_cluster()
    if cluster is not None:
        cluster.require(check)


def _same_versions(cluster: ClusterMonitor) -> Iterable[str]:
    _same_version("distributed", cluster)  # Its versions do not understand each other's graphs.
    return _same_version("scalegk", cluster)


def _same_version(package: str, cluster: ClusterMonitor) -> Iterable[str]:
    """Compare the versions that are loaded. Dask's own report has, in newer Dask, those that are installed."""
    read_version = partial(resolve_name, f"{package}:__version__")  # a call that needs no scalegk
    here = read_version()
    try:
        on_scheduler = cluster.call(lambda: cluster.client.run_on_scheduler(read_version))
    except ImportError as error:
        on_scheduler = error
    on_workers = cluster.run(read_version, expected=(ImportError,))
    for name, version in {"the scheduler": on_scheduler, **on_workers}.items():
        if version != here:
            installed = f"no {package}" if isinstance(version, ImportError) else f"{package} {version}"
            raise InputError(
                f"{name} has {installed}, and this process has {here}. Install the same version on the scheduler "
                "and on every worker."
            )
    return on_workers


def _folder_visible(folder: Place, what: str, cluster: ClusterMonitor) -> Iterable[str]:
    if folder.local and not folder.exists():  # The job has done with it.
        return cluster.workers
    probe = folder / ".scalegk-probe"
    probe.write(b"scalegk")
    try:
        return _files_visible([probe], what, cluster)
    finally:
        probe.remove()


def _files_visible(files: list[Place], what: str, cluster: ClusterMonitor) -> Iterable[str]:
    expected = _sizes(files)
    sizes_by_worker = cluster.run(partial(_sizes, files))
    blind = [worker for worker, sizes in sizes_by_worker.items() if sizes != expected]
    if blind:
        raise InputError(
            f"The workers {quoted(blind)} cannot see {what}. Put it on a file system that all of them mount at the "
            "same path, or behind a URL for which they have credentials."
        )
    return sizes_by_worker


def _sizes(files: list[Place]) -> list[int | None]:
    """Return the size of each file, or None for one that this process cannot find."""

    def size(file: Place) -> int | None:
        try:
            return file.size()
        except ScalegkError:
            return None

    return [size(file) for file in files]
