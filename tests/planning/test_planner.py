import pytest

from scalegk.errors import ResourceError
from scalegk.planning.planner import Job, plan_fit
from scalegk.runtime.resources import Capacity


def plan(samples, kernels=1, sharing=1, memory=16e9, solver="auto"):
    job = Job(samples, 50_000, 0.25, kernels, records=samples, sharing=sharing)
    return plan_fit(job, Capacity(int(memory), 2, 1), None, solver, 0)


@pytest.mark.parametrize(
    ("job", "solver"),
    [
        ({"samples": 600}, "spectral"),
        ({"samples": 600, "kernels": 2}, "cholesky"),
        ({"samples": 5000}, "cholesky"),
        ({"samples": 5000, "sharing": 20}, "spectral"),
        ({"samples": 25_000, "sharing": 20}, "cholesky"),
        ({"samples": 45_000}, "cg"),
        ({"samples": 600, "solver": "cg"}, "cg"),
    ],
)
def test_the_choice_of_solver(job, solver):
    assert plan(**job).solver == solver


def test_small_is_one_tile_and_a_tight_budget_makes_tiles_smaller():
    assert plan(600).tiling.sizes == (600,)
    tight = plan(8000, memory=1e9)
    assert tight.memory <= 1.1e9
    assert tight.tiling.sizes[0] < plan(8000).tiling.sizes[0]


def test_a_job_that_cannot_fit_says_what_it_needs():
    with pytest.raises(ResourceError, match=r"100,000 samples .* need about \d+\.\d+ GB .* 16\.00 GB .* would help"):
        plan(100_000)
