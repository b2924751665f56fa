"""The writer gives back what was added to it, wherever it had to keep that."""

import gc
import pickle

import numpy as np
import pytest

import scalegk as sk
from scalegk.errors import InputError
from scalegk.formats import layout
from scalegk.formats.genotypes.call_writer import CallWriter, reading_together


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(layout, "CHUNKS", {"variants": 32, "samples": 48})


def written(calls, rows, runtime):
    with runtime.activate(), CallWriter("Reading", rows=rows, share_read=lambda: writer.count / len(calls)) as writer:
        for block in np.split(calls, [1, 1, 8, 50, 51, 120]):
            writer.append(block)
    return writer.finish()


@pytest.mark.parametrize("rows", ["variants", "samples"])
@pytest.mark.parametrize("memory", ["10kB", "1MB", "1GB"])
@pytest.mark.parametrize("ploidy", [(), (2,)])
def test_calls_come_back_and_nothing_is_left(tmp_path, rows, memory, ploidy):
    calls = np.random.default_rng(0).integers(-1, 2, (150, 110, *ploidy)).astype(np.int8 if ploidy else np.float32)
    reports = []
    runtime = sk.Runtime(memory=memory, temporary_dir=tmp_path, progress=lambda *report: reports.append(report))
    result = written(calls, rows, runtime)
    expected = calls if rows == "variants" else calls.swapaxes(0, 1)
    assert isinstance(result, np.ndarray) == (memory == "1GB")
    assert any(tmp_path.iterdir()) == (memory == "10kB")
    for choice in (np.s_[:], np.s_[5:70:3, 100:3:-2], np.s_[40], np.s_[:, 49], np.s_[[3, 90], 7:7], np.s_[..., 1]):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(result))[choice], expected[choice], strict=True)
    assert ("Reading", 80, 100) in reports
    del result
    gc.collect()
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("memory", ["1kB", "1GB"])
def test_blocks_are_filled_up_to_the_greatest_ploidy(tmp_path, memory):
    with sk.Runtime(memory=memory, temporary_dir=tmp_path).activate():
        writer = CallWriter()
        writer.append(np.ones((20, 3, 1), np.int8))
        writer.append(np.zeros((20, 3, 2), np.int8))
    assert np.asarray(writer.finish())[[0, -1], 0].tolist() == [[1, -2], [0, 0]]


def test_a_removed_file_is_an_error(tmp_path):
    calls = written(np.arange(150 * 110.0).reshape(150, 110), "variants", sk.Runtime(memory="9kB", work_dir=tmp_path))
    next(tmp_path.glob("*/0")).unlink()
    with pytest.raises(InputError, match="Open the genotypes again"):
        calls.compute()


def test_files_that_are_read_together_share_the_memory(tmp_path):
    calls = np.random.default_rng(0).random((150, 110))
    runtime = sk.Runtime(memory="10MB", temporary_dir=tmp_path)
    assert isinstance(written(calls, "variants", runtime), np.ndarray)
    with reading_together(30):
        result = written(calls, "variants", runtime)
    assert any(tmp_path.iterdir())
    np.testing.assert_array_equal(result, calls)
