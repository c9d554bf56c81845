"""Incomplete and complete LU factors, against dense solves."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from support.elliptic import grid, line, poisson

import towpath as tp
from towpath import sparse
from towpath.sparse._preconditioners import factorised
from towpath.sparse._preconditioners.lu import fill


def needs_pivots(n, dtype):
    """Unsymmetric, with shuffled rows, and rows and columns of very different sizes."""
    random = np.random.default_rng(n)
    matrix = random.standard_normal((n, n)) * (random.random((n, n)) < 0.03) + 8 * np.eye(n)
    matrix = matrix * np.exp(1j * random.random((n, n))) if np.dtype(dtype).kind == "c" else matrix
    rows, columns = 10 ** random.uniform(-3, 3, (2, n))
    return (rows[:, None] * matrix[random.permutation(n)] * columns).astype(dtype), columns


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_complete_factors_invert_the_matrix(device, dtype):
    host, sizes = needs_pivots(200, dtype)
    x = np.cos(np.arange(200))
    found = tp.to_numpy(factorised(host)(host @ (x / sizes)))
    assert found.dtype == dtype
    np.testing.assert_allclose(found * sizes, x, atol=1e4 * np.finfo(dtype).eps)


def test_wide_and_narrow_levels_can_be_recorded(device):
    host = grid(line(45, 1), line(45, 2))
    x = np.cos(np.arange(45**2))
    M, b, out = factorised(host), tp.asarray(host @ x), tp.empty(45**2)
    with tp.record() as solve:
        M.apply(b, out)
    solve.replay()
    np.testing.assert_allclose(tp.to_numpy(out), x, atol=1e-12)


def test_a_real_preconditioner_takes_a_complex_vector(device):
    host, x = poisson(4), np.exp(1j * np.arange(16))
    np.testing.assert_allclose(tp.to_numpy(sparse.ilu(host, drop_tol=0) @ (host @ x)), x, atol=1e-13)


def test_incomplete_factors_are_smaller_and_near_the_inverse():
    tp.init("cpu")
    host = grid(*[line(14, 1)] * 3)
    x = np.cos(np.arange(14**3))
    loose, tight = sparse.ilu(host, drop_tol=0.03), sparse.ilu(host, drop_tol=1e-4, fill_factor=50)
    errors = [abs(tp.to_numpy(M(host @ x)) - x).max() for M in (loose, tight)]
    assert 1e-12 < errors[1] < 0.01 < errors[0] < 0.5
    assert loose._nnz < 3 * host.nnz < tight._nnz and not loose.is_symmetric and "Incomplete LU" in repr(loose)


def test_a_positive_definite_matrix_gets_positive_definite_factors():
    tp.init("cpu")
    host = poisson(12) + 0.02j * (scipy.sparse.eye_array(144, k=1) - scipy.sparse.eye_array(144, k=-1))
    M = sparse.ilu(host, drop_tol=0.02)
    dense = np.array([tp.to_numpy(M(unit)) for unit in np.eye(144)]).T
    np.testing.assert_allclose(dense, dense.conj().T, atol=1e-14)
    spectrum = np.linalg.eigvals(dense @ host.toarray()).real
    assert M.is_symmetric and spectrum.min() > 0.3 and spectrum.max() < 2


def test_update_factors_the_new_values():
    tp.init("cpu")
    M, host = sparse.ilu(poisson(5), drop_tol=0), grid(line(5, 3), line(5))
    M.update(host)
    np.testing.assert_allclose(tp.to_numpy(M(host @ np.arange(25))), np.arange(25), atol=1e-12)


@pytest.mark.parametrize("make", [factorised, sparse.ilu])
def test_a_matrix_without_factors_gets_one_clear_message(make):
    for host, message in [
        (np.array([[1.0, 2], [0, 0]]), "singular.*rank of only 1"),
        (np.array([[1.0, np.nan], [0, 1]]), "NaN or infinity"),
        (np.ones((2, 3)), "square"),
    ]:
        with pytest.raises(ValueError, match=message):
            make(host)


def test_other_bad_input():
    with pytest.raises(ValueError, match="singular"):
        factorised(np.ones((3, 3)))
    for options in ({"drop_tol": -1}, {"drop_tol": "small"}, {"fill_factor": 0.5}, {"fill_factor": np.nan}):
        with pytest.raises(ValueError, match=next(iter(options))):
            sparse.ilu(np.eye(2), **options)


def test_factors_that_would_not_fit_are_refused_without_being_computed(monkeypatch):
    tp.init("cpu")
    sizes, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda A, **options: sizes.append(A.shape[0]) or splu(A, **options)
    )
    monkeypatch.setattr(fill, "memory_bytes", lambda: 200 << 20)
    with pytest.raises(MemoryError, match=r"(?s)would hold about .* entries.*iterative method"):
        factorised(poisson(40, 3))  # Its factors have 4e7 entries.
    assert max(sizes) <= 8000
    with pytest.raises(MemoryError, match="would hold"):
        sparse.ilu(poisson(40, 3), fill_factor=30)
    host = poisson(160)  # These have 1.2e6, and a band solver's would have 8e6.
    np.testing.assert_allclose(tp.to_numpy(factorised(host)(host @ np.ones(160**2))), 1, atol=1e-10)
