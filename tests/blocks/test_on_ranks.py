"""Block matrices that are spread over real MPI ranks."""

from pathlib import Path

import pytest
from support import ranks
from support.common import CUDA, DATA, OPENCL


def assert_passed(count, device, *checks):
    script = Path(__file__).with_name("on_ranks.py")
    assert len(ranks.passed(count, script, *checks, TOWPATH_DEVICE=device, seconds=200)) == len(checks)


def test_six_ranks_and_fewer():
    assert_passed(6, "cpu", "grids", "contractions", "more_ranks", "rounds", "panels")


def test_four_ranks():
    water = ["water"] if DATA.is_dir() else []
    checks = "grids", "contractions", "tensors", "files", "forms", "operations", "failure", "progress", "overlap"
    assert_passed(4, "cpu", *checks, "any_message", *water)
    if not water:
        pytest.skip(f"all else passed, but the water example needs {DATA}")


@pytest.mark.parametrize("device", ["sim", CUDA, OPENCL])
def test_two_ranks_on_gpus(device):
    checks = "grids", "contractions", "files", "forms", "failure", "any_message", "allocations", "rounds", "panels"
    assert_passed(2, device, *checks)
