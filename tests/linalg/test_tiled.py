import numpy as np
import pytest
from numpy.testing import assert_allclose

from scalegk.linalg import tiled
from tests.linalg import matrices


@pytest.mark.parametrize("vectors", [1, 20])
def test_a_pass_over_many_bands_moves_no_tile(vectors, scheduler, two_processes, monkeypatch):
    monkeypatch.setattr(tiled, "_NARROWEST_BAND", 1)
    random = np.random.default_rng(0)
    a, block = random.standard_normal((1801, 1801)), random.standard_normal((1801, vectors))
    matrix = matrices.tiled(a + a.T, 300)
    assert_allclose(matrix.matmul(block), (a + a.T) @ block, atol=1e-10)
    if scheduler == "cluster":
        assert {len(workers) for workers in two_processes.who_has(list(matrix.tiles.values())).values()} == {1}
