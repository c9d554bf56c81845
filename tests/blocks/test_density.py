"""Density matrices, against diagonalisation."""

import runpy
import sys

import block_cases as cases
import numpy as np
import pytest
from block_cases import WATER, WATER_EXAMPLE
from support import needs_data, needs_gpu

import towpath as tp
from towpath.blocks import BlockMatrix, density_matrix

ON_FAST_DEVICES = pytest.mark.parametrize("name", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])


def test_it_projects_on_the_lowest_states(device):
    cases.check_density_matrix(None)


@ON_FAST_DEVICES
def test_complex_matrices(name):
    tp.init(name)
    cases.check_density_matrix(None, np.complex128)


@needs_data
@ON_FAST_DEVICES
def test_the_water_example(name, monkeypatch, capsys):
    tp.init(name)
    monkeypatch.setattr(sys, "argv", ["", str(WATER)])
    runpy.run_path(str(WATER_EXAMPLE), run_name="__main__")
    cases.assert_water_report(capsys.readouterr().out)


def diagonal(*values, dtype=np.float64):
    return BlockMatrix.from_dense(np.diag(np.resize(values, sum(cases.SIZES)).astype(dtype)), cases.SIZES, device="cpu")


@pytest.mark.parametrize(("occupied", "dtype"), [(0, "d"), (19, "d"), (10, "d"), (10, "f")])
def test_any_number_of_states(occupied, dtype):
    P = density_matrix(diagonal(-1, 1, dtype=dtype), diagonal(4, dtype=dtype), occupied, 0)
    expected = np.resize({0: [0], 19: [0.25], 10: [0.25, 0]}[occupied], 19)
    np.testing.assert_allclose(tp.to_numpy(P.diagonal()), expected, atol=1e-6)
    assert P.dtype == dtype


@pytest.mark.parametrize(
    ("error", "message", "f", "s", "occupied"),
    [
        (np.linalg.LinAlgError, "S must be positive definite", (-1, 1), (1, -0.1), 10),
        (np.linalg.LinAlgError, "S must be positive definite", (-1, 1), (1, 1e-13), 10),
        (np.linalg.LinAlgError, "needs a gap after state 7", (-1, 1), (1,), 7),
        (ValueError, "F holds NaN", (np.nan, 1), (1,), 10),
        (ValueError, "whole number from 0 to 19", (-1, 1), (1,), 20),
    ],
)
def test_it_says_why_it_cannot_converge(error, message, f, s, occupied):
    with pytest.raises(error, match=message):
        density_matrix(diagonal(*f), diagonal(*s), occupied)
