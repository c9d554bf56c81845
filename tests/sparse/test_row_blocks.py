"""Matrices that are spread over real MPI ranks, and the heat example."""

from pathlib import Path

import pytest
from support import ranks
from support.common import CUDA, DATA, OPENCL

CHECKS = Path(__file__).with_name("row_block_checks.py")
# Every rank compiles every kernel, so each device gets the checks that say most about it.
ON_CPU = [
    "dealt_evenly",
    "scaling",
    "own_rows",
    "a_share",
    "it_stops",
    "only_the_halo",
    "errors",
    "a_mistake",
    "every_method",
    "heat_flow",
]
ON_GPU = ["dealt_evenly", "long_rows", "only_the_halo", "heat_flow"]


def test_one_to_four_ranks():
    public = ["public_matrices"] if DATA.is_dir() else []
    # One rank goes first, so that four do not each compile the same kernels.
    for count, names in [(1, ["dealt_evenly", *public]), (4, [*ON_CPU, *public])]:
        assert len(ranks.passed(count, CHECKS, *names, TOWPATH_DEVICE="cpu")) == len(names)


@pytest.mark.parametrize("device", ["sim", CUDA, OPENCL])
def test_two_ranks_on_gpus(device):
    assert len(ranks.passed(2, CHECKS, *ON_GPU, TOWPATH_DEVICE=device)) == len(ON_GPU)
