from pathlib import Path

import pytest

from scalegk.errors import InputError
from scalegk.formats.staging import staged


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def write(folder, text, overwrite=False, fail=False):
    with staged(folder, ["a", "b"], overwrite) as staging:
        (staging / "a").write_text(text)
        if fail:
            raise KeyboardInterrupt
        (staging / "b").write_text(text)


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "deep" / "out", "new", fail=True)
    assert not list(tmp_path.iterdir())


def test_only_results_are_replaced_and_only_when_asked(tmp_path):
    (tmp_path / "notes").write_text("mine")
    write(tmp_path, "old")
    with pytest.raises(InputError, match="--overwrite"):
        write(tmp_path, "new")
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, "new", overwrite=True, fail=True)
    assert contents(tmp_path) == {"notes": "mine", "a": "old", "b": "old"}
    write(tmp_path, "new", overwrite=True)
    assert contents(tmp_path) == {"notes": "mine", "a": "new", "b": "new"}


def test_an_interruption_between_moves_restores_the_old_results(tmp_path, monkeypatch):
    write(tmp_path, "old")
    rename = Path.rename

    def interrupted(source, target):
        if source.parts[-2:] == ("new", "b"):
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, "new", overwrite=True)
    assert contents(tmp_path) == {"a": "old", "b": "old"}


def test_neither_an_input_nor_a_folder_of_the_users_is_replaced(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "thesis").write_text("mine")
    with pytest.raises(InputError, match="not a Zarr store"):
        write(tmp_path, "new", overwrite=True)
    with pytest.raises(InputError, match="replace the input"), staged(tmp_path, ["b"], True, [tmp_path / "b"]):
        pass
