"""Output that appears whole or not at all, and never replaces a result unasked."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from scalegk.errors import InputError
from scalegk.formats.zarr_io import is_group
from scalegk.runtime import owners
from scalegk.runtime.places import Place


def _check_free(directory: Path, names: Sequence[str], overwrite: bool) -> None:
    for target in (directory / name for name in names):
        if os.path.lexists(target) and not overwrite:
            raise InputError(f"{target} already exists. Choose another place, or give --overwrite to replace it.")
        if target.is_dir() and not is_group(target) and any(target.iterdir()):
            raise InputError(f"{target} is a folder that is not a Zarr store, so it will not be replaced.")


@contextmanager
def staged(directory: Path, names: Sequence[str], overwrite: bool, inputs: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield a hidden folder to write `names` in. If the block succeeds, they move into `directory`.

    Nothing else in `directory` is touched, and none of `inputs` is replaced.
    """
    directory = directory.resolve()
    home = next(folder for folder in (directory, *directory.parents) if folder.exists())
    if not home.is_dir():
        raise InputError(f"{home} is a file, and the results need a folder.")
    for source in inputs:
        if any(source.resolve().is_relative_to((directory / name).resolve()) for name in names):
            raise InputError(f"The output would replace the input {source}. Choose another place.")
    _check_free(directory, names, overwrite)
    for left in home.glob(".scalegk-*.partial"):  # by a job that was killed, unless it holds earlier results
        if owners.is_alive(left.stem.removeprefix(".scalegk-")) is False and not (left / "old").exists():
            Place.at(left).remove()
    work = home / f".scalegk-{owners.new_token()}.partial"
    new, old = work / "new", work / "old"
    try:
        new.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot write in {home}: {error.strerror}.") from None
    try:
        yield new
        _check_free(directory, names, overwrite)  # another job may have finished meanwhile
        if directory.exists():
            old.mkdir()
            moves = [(directory / name, old / name) for name in names if os.path.lexists(directory / name)]
            _move_all(moves + [(new / name, directory / name) for name in names if (new / name).exists()])
        else:
            directory.parent.mkdir(parents=True, exist_ok=True)
            new.rename(directory)
    finally:
        Place.at(work).remove()


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make all the moves or, if interrupted, undo those made."""
    begun = 0
    try:
        for begun, (source, target) in enumerate(moves, 1):  # noqa: B007
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves[:begun]):
            if not os.path.lexists(source):
                target.rename(source)
        raise
