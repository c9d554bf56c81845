"""Matrices that are spread over real MPI ranks, and the heat example."""

import re
from pathlib import Path

import pytest
import ranks
from support import needs_data, needs_gpu

CHECKS = Path(__file__).with_name("row_block_checks.py")
NAMES = [name for name in re.findall(r"^def (check_\w+)", CHECKS.read_text(), re.MULTILINE) if "public" not in name]


@pytest.mark.parametrize(("device", "count"), [("cpu", 4), ("sim", 2), pytest.param("cuda", 2, marks=needs_gpu)])
def test_row_blocks(device, count):
    assert ranks.passed(count, CHECKS, *NAMES, TOWPATH_DEVICE=device) == NAMES


@needs_data
def test_public_matrices_converge_on_one_to_four_ranks():
    assert ranks.passed(4, CHECKS, "public", TOWPATH_DEVICE="cpu") == ["check_public_matrices"]
