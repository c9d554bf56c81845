"""Block matrices that are spread over real MPI ranks."""

from pathlib import Path

import pytest
from support import ranks
from support.common import DATA, needs_gpu


def assert_passed(count, device, *checks):
    script = Path(__file__).with_name("on_ranks.py")
    assert len(ranks.passed(count, script, *checks, TOWPATH_DEVICE=device, seconds=200)) == len(checks)


def test_one_two_three_and_six_ranks():
    assert_passed(6, "cpu", "grids", "more_ranks", "panels")


def test_four_ranks():
    water = ["water"] if DATA.is_dir() else []
    assert_passed(4, "cpu", "grids", "forms", "operations", "failure", "progress", "overlap", *water)
    if not water:
        pytest.skip(f"all else passed, but the water example needs {DATA}")


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=needs_gpu)])
def test_two_ranks_on_gpus(device):
    assert_passed(2, device, "grids", "forms", "failure", "allocations", "panels")
