"""Preconditioners for matrices that are spread over real MPI ranks."""

from pathlib import Path

import pytest
from support import ranks
from support.common import CUDA, OPENCL

CHECKS = Path(__file__).with_name("rank_checks.py")


def test_four_ranks():
    assert len(ranks.passed(4, CHECKS, seconds=200, TOWPATH_DEVICE="cpu")) == 5


@pytest.mark.parametrize("device", ["sim", CUDA, OPENCL])
def test_two_ranks_on_gpus(device):
    assert len(ranks.passed(2, CHECKS, "spans", "factors", seconds=200, TOWPATH_DEVICE=device)) == 2
