import numpy as np
import pytest

from scalegk.linalg.spectrum import least_eigenpair


@pytest.mark.parametrize("least", [-1, -2e-4, 0, 0.3])
def test_the_search_ends_early_only_where_no_eigenvalue_is_below_the_floor(least):
    values, steps = np.concatenate([[least, 0], np.linspace(0.5, 5, 998)])[:, None], []
    found, _ = least_eigenpair(lambda x: steps.append(1) or values * x, len(values), -1e-4)
    assert (found < -1e-4) == (least < 0) == (len(steps) == 200)
    assert least >= 0 or found == pytest.approx(least)
