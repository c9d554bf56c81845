"""Block matrices that are spread over real MPI ranks."""

from pathlib import Path

import pytest
import ranks
from block_cases import WATER, WATER_EXAMPLE, assert_water_report
from support import needs_data, needs_gpu

CHECKS = Path(__file__).with_name("on_ranks.py")


def test_one_to_six_ranks():
    assert len(ranks.passed(6, CHECKS, TOWPATH_DEVICE="cpu", seconds=200)) == 5


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=needs_gpu)])
def test_two_ranks_on_gpus(device):
    assert len(ranks.passed(2, CHECKS, "grids", "failure", TOWPATH_DEVICE=device, seconds=200)) == 2


@needs_data
def test_water_on_four_ranks():
    result = ranks.run(4, WATER_EXAMPLE, WATER, "--mpi", TOWPATH_DEVICE="cpu", seconds=200)
    assert result.returncode == 0, result.stderr
    assert_water_report(result.stdout)
