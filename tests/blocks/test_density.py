"""Density matrices, against diagonalisation."""

import runpy
import sys
import weakref

import numpy as np
import pytest
import scipy.linalg
from support import block_cases as cases
from support.block_cases import WATER, WATER_EXAMPLE
from support.common import needs_data

import towpath as tp
from towpath.blocks import BlockMatrix, _density, density_matrix, multiply


def check_against_diagonalisation(dtype):
    rng = np.random.default_rng(8)
    n = cases.sizes(rng, 5)
    noise = (cases.with_symmetry(cases.random_dense(rng, n, n, dtype), "hermitian") / 30 for _ in range(2))
    f, s = np.diag(np.arange(sum(n)) % 3.0) + next(noise), np.eye(sum(n)) + next(noise)
    occupied, steps = -(-sum(n) // 3), []
    states = scipy.linalg.eigh(f, s)[1][:, :occupied]
    F, S = (BlockMatrix.from_dense(matrix, n) for matrix in (f, s))
    P = density_matrix(F, S, occupied, 1e-10, progress=lambda *step: steps.append(step))
    np.testing.assert_allclose(tp.to_numpy(P.to_dense()), states @ states.conj().T, rtol=0, atol=1e-8)
    assert steps[0][:2] == ("inverse root", 1) and steps[-1][0] == "purification" and steps[-1][2] < 1e-8


def test_it_projects_on_the_lowest_states(device):
    check_against_diagonalisation(np.float64)


def test_complex_matrices(fast_device):
    check_against_diagonalisation(np.complex128)


@needs_data
def test_the_water_example(fast_device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(WATER)])
    runpy.run_path(str(WATER_EXAMPLE), run_name="__main__")
    cases.assert_water_report(capsys.readouterr().out)


def diagonal(*values, dtype=np.float64):
    return BlockMatrix.from_dense(np.diag(np.resize(values, sum(cases.SIZES)).astype(dtype)), cases.SIZES)


@pytest.mark.parametrize(("occupied", "dtype"), [(0, "d"), (19, "d"), (10, "d"), (10, "f")])
def test_any_number_of_states(cpu, occupied, dtype):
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
def test_it_says_why_it_cannot_converge(cpu, error, message, f, s, occupied):
    with pytest.raises(error, match=message):
        density_matrix(diagonal(*f), diagonal(*s), occupied)


def made_to_order(gap=1, condition=10, shift=0):
    """F, S and the exact P for 30 states. Elements fall away from the diagonal, so the filter has work to do."""
    rng, n = np.random.default_rng(0), 4 * sum(cases.SIZES)
    noise = rng.standard_normal((2, n, n)) * scipy.linalg.toeplitz(np.exp(-np.arange(n))) / 2
    states, basis = (scipy.linalg.expm(matrix - matrix.T) for matrix in noise)
    root = (basis * rng.permutation(np.geomspace(condition**-0.5, 1, n))) @ basis.T
    levels = rng.permutation([*np.linspace(-1, 0, 30), *np.linspace(gap, gap + 1, n - 30)])
    occupied = np.linalg.solve(root, states[:, levels <= 0])
    return root @ (states * (levels + shift)) @ states.T @ root, root @ root, occupied @ occupied.T


def solved(f, s, eps):
    F, S = (BlockMatrix.from_dense(matrix, 4 * cases.SIZES) for matrix in (f, s))
    return tp.to_numpy(density_matrix(F, S, 30, eps).to_dense())


@pytest.mark.parametrize(
    ("problem", "f_unit", "s_unit", "eps", "tolerance"),
    [
        ({"condition": 1e7}, 1, 1, 1e-7, 1e-4),
        ({"shift": 1e6}, 1, 1, 1e-7, 1e-6),
        ({"gap": 1e-8}, 1, 1, 0, 1e-6),
        ({}, 1e-18, 1, 1e-7, 1e-6),
        ({}, 1, 1e6, 1e-7, 1e-6),
    ],
)
def test_hard_problems(cpu, problem, f_unit, s_unit, eps, tolerance):
    f, s, p = made_to_order(**problem)
    assert np.linalg.norm(solved(f * f_unit, s * s_unit, eps) * s_unit - p) < tolerance * np.linalg.norm(p)


@pytest.mark.parametrize(("gap", "eps"), [(0, 1e-5), (1, 0.1)])
def test_a_gap_that_noise_could_have_made_is_refused(cpu, gap, eps):
    with pytest.raises(np.linalg.LinAlgError, match="needs a gap after state 30"):
        solved(*made_to_order(gap)[:2], eps)


def test_rounding_does_not_split_a_level(cpu):
    s = made_to_order()[1]
    with pytest.raises(np.linalg.LinAlgError, match="needs a gap after state 30"):
        solved(s / 3, s, 1e-7)


def test_no_overlap_is_the_identity(cpu):
    f, steps = made_to_order(condition=1, shift=1e3)[0], []
    states = np.linalg.eigh(f)[1][:, :30]
    P = density_matrix(BlockMatrix.from_dense(f, 4 * cases.SIZES), None, 30, progress=lambda *step: steps.append(step))
    np.testing.assert_allclose(tp.to_numpy(P.to_dense()), states @ states.T, atol=1e-6)
    assert {stage for stage, *_ in steps} == {"purification"}


def test_the_inverse_root_is_reused_until_anything_changes(cpu):
    f, s, _ = made_to_order()
    F, S = (BlockMatrix.from_dense(matrix, 4 * cases.SIZES) for matrix in (f, s))

    def computes_a_root(F=F, eps=1e-9):
        stages = set()
        p = tp.to_numpy(density_matrix(F, S, 30, eps, progress=lambda stage, *_: stages.add(stage)).to_dense())
        states = scipy.linalg.eigh(tp.to_numpy(F.to_dense()), tp.to_numpy(S.to_dense()))[1][:, :30]
        np.testing.assert_allclose(p, states @ states.T, atol=1e-6)
        return "inverse root" in stages

    assert [computes_a_root(), computes_a_root(), computes_a_root(F.plus_diagonal(0.01))] == [True, False, False]
    S[1, 1] *= 1.1
    assert [computes_a_root(), computes_a_root()] == [True, False]
    multiply(S, diagonal_like(S, 2), S)
    assert [computes_a_root(), computes_a_root(eps=1e-10), computes_a_root(eps=1e-10)] == [True, True, False]
    assert computes_a_root(F.astype(complex), 1e-10)


def diagonal_like(matrix, value):
    return BlockMatrix(matrix.row_sizes).plus_diagonal(value)


def test_the_inverse_root_goes_with_the_matrix_that_it_was_made_from(cpu):
    def kept_for(S):
        density_matrix(diagonal(-1, 1), S, 10)
        return weakref.ref(_density._roots[S._contents][S._store].Z)

    root = kept_for(S := diagonal(4))
    S[0, 0] *= 2
    S.trace()
    assert root() is None
    root = kept_for(S)
    assert root() is not None
    del S
    assert root() is None


def test_a_coarse_filter_does_not_excuse_an_f_that_is_not_hermitian(cpu):
    f, s, _ = made_to_order()
    with pytest.raises(ValueError, match="F is not hermitian"):
        solved(np.triu(f), s, 1e-2)
