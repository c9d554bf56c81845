"""What all the Krylov methods share. `test_cg.py` has the checks of the input."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from support.common import counted

import towpath as tp
from towpath import sparse
from towpath.runtime.submission import transfers
from towpath.sparse._solvers.methods import gmres

N = 120
B = np.cos(np.arange(N * 1.0) ** 2)
METHODS = ["cg", "minres", "gmres", "bicgstab"]


def suited_to(method, dtype=float):
    """Definite for CG, indefinite for MINRES, and unsymmetric for the others."""
    off, diagonal = -1 + 0.5j if np.dtype(dtype).kind == "c" else -1, 2.5 + np.arange(N) % 7
    if method == "minres":
        diagonal *= (-1) ** (np.arange(N) // 5)
    above = np.conj(off) if method in ("cg", "minres") else 0.4
    return scipy.sparse.diags([off, diagonal, above], [-1, 0, 1], (N, N), "csr", dtype)


def neumann(side, dtype=float):
    line = scipy.sparse.diags([-1.0, np.r_[1, np.full(side - 2, 2.0), 1], -1.0], [-1, 0, 1], (side, side))
    return scipy.sparse.kronsum(line, line).astype(dtype)


def residual(matrix, x, b):
    return np.linalg.norm(b - matrix @ tp.to_numpy(x)) / np.linalg.norm(b)


class Operator:
    def __init__(self, matrix):
        self.shape, self.dtype, self._matrix, self.products = matrix.shape, matrix.dtype, sparse.csr(matrix), 0

    def __matmul__(self, x):
        self.products += 1
        return self._matrix @ x


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("dtype", "preconditioner"), [(float, "jacobi"), (complex, None)])
def test_history_is_the_true_residual_and_ends_at_the_tolerance(device, method, dtype, preconditioner):
    matrix, solve = suited_to(method, dtype), getattr(sparse, method)
    x, info = solve(matrix, B, 1e-10, preconditioner=preconditioner)
    assert (info.converged, info.method, info.preconditioner) == (True, method, preconditioner or "none")
    assert len(info.history) == info.iterations + 1 and info.history[-1] <= 1e-10 < info.history[-2]
    assert residual(matrix, x, B) == pytest.approx(info.history[-1], rel=1e-3)
    x, early = solve(matrix, B, maxiter=5, preconditioner=preconditioner)
    assert (early.iterations, early.converged) == (5, False)
    assert residual(matrix, x, B) == pytest.approx(info.history[5])


@pytest.mark.parametrize("method", ["minres", "gmres", "bicgstab"])
def test_iterates_are_scipys(device, method):
    matrix = suited_to(method, float if method == "minres" else complex)
    ours, theirs = (
        ({"maxiter": 21, "restart": 7}, {"maxiter": 3, "restart": 7}) if method == "gmres" else [{"maxiter": 9}] * 2
    )
    x, _ = getattr(sparse, method)(matrix, B, 0, preconditioner=None, x0=B[::-1], **ours)
    expected, _ = getattr(scipy.sparse.linalg, method)(matrix, B, B[::-1], rtol=0, **theirs)
    np.testing.assert_allclose(x, expected, atol=1e-11)


@pytest.mark.parametrize("method", METHODS)
def test_an_operator_and_a_function_take_the_steps_of_a_matrix_and_jacobi(device, method):
    matrix, solve = suited_to(method), getattr(sparse, method)
    weights, operator = (
        tp.asarray(abs(matrix.diagonal()) if method == "minres" else matrix.diagonal()),
        Operator(matrix),
    )

    def divide_in_place(r):
        r /= weights
        return r

    expected, stored = solve(matrix, B)
    x, info = solve(operator, B, preconditioner=divide_in_place)
    assert (info.iterations, info.preconditioner) == (stored.iterations, "function")
    assert operator.products <= (info.iterations + 4) * (1 + (method == "bicgstab"))
    np.testing.assert_allclose(x, expected, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_a_recorded_preconditioner_takes_the_steps_of_a_function(device, method):
    matrix = scipy.sparse.diags([-1.0, 2.2, -1.0], [-1, 0, 1], (N, N))
    inverse = sparse.ilu(matrix + 8 * scipy.sparse.eye_array(N))
    x, info = sparse.solve(matrix, B, method, inverse)
    expected, plain = sparse.solve(matrix, B, method, lambda r: inverse(r))
    assert info.converged and info.iterations == plain.iterations > 16
    np.testing.assert_allclose(x, expected, atol=1e-12)


def test_an_operator_stops_at_the_exact_iteration(gpu):
    matrix = suited_to("cg")
    for rtol in (1e-1, 1e-3):
        (x, info), (expected, stored) = (sparse.cg(A, B, rtol, preconditioner=None) for A in (Operator(matrix), matrix))
        assert info.iterations == stored.iterations
        np.testing.assert_allclose(x, expected, atol=1e-13)


def test_scipys_operators_get_numpy_arrays(device):
    matrix = suited_to("gmres")
    inverse = scipy.sparse.linalg.LinearOperator(matrix.shape, scipy.sparse.linalg.splu(matrix.tocsc()).solve)
    x, info = sparse.solve(scipy.sparse.linalg.aslinearoperator(matrix), B, preconditioner=inverse)
    assert info.iterations == 1 and residual(matrix, x, B) < 1e-14


def test_gmres_takes_a_preconditioner_that_varies(device):
    matrix = suited_to("gmres")
    on_device = sparse.csr(matrix)
    x, info = sparse.gmres(on_device, B, preconditioner=lambda r: sparse.bicgstab(on_device, r, maxiter=1)[0])
    assert info.iterations < 10 and residual(matrix, x, B) <= 1e-8


@pytest.mark.parametrize(("scale", "preconditioner"), [(1, "jacobi"), (1j, None), (1e60, None), (1e-60, None)])
def test_a_basis_in_single_precision_costs_no_accuracy(device, monkeypatch, scale, preconditioner):
    matrix = scipy.sparse.diags([-1.05, 2.02, -0.95], [-1, 0, 1], (N, N)) * scale
    _, exact = sparse.gmres(matrix, B, 1e-13, preconditioner=preconditioner, restart=10)
    monkeypatch.setattr(gmres, "LARGE_BASIS_BYTES", 0)
    x, info = sparse.gmres(matrix, B, 1e-13, preconditioner=preconditioner, restart=10)
    assert residual(matrix, x, B) <= 1e-13 and info.iterations <= 1.05 * exact.iterations
    assert info.history[15] != exact.history[15] or abs(scale) != 1


def test_a_real_preconditioner_of_lower_precision_serves_a_complex_system(device):
    matrix, b = suited_to("gmres"), B + 1j * B[::-1]
    x, info = sparse.gmres(matrix, b, 1e-12, preconditioner=sparse.ilu(matrix.astype(np.float32)))
    assert info.iterations < 6 and residual(matrix, x, b) <= 1e-12


@pytest.mark.parametrize("method", METHODS)
def test_the_host_does_not_wait_in_every_iteration(gpu, method):
    matrix = sparse.csr(scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(600, 600)))
    for preconditioner in ("jacobi", lambda r: r):
        with counted() as count:
            _, info = getattr(sparse, method)(matrix, np.ones(600), maxiter=120, preconditioner=preconditioner)
        assert info.iterations == 120 and count.host_waits < 35


def test_an_unsymmetric_matrix_stays_on_the_device(gpu, monkeypatch):
    matrix, sizes, download = sparse.csr(suited_to("gmres")), [], transfers.download
    monkeypatch.setattr(transfers, "download", lambda view, into: (sizes.append(into.size), download(view, into)))
    assert sparse.gmres(matrix, B)[1].converged and 0 < max(sizes) < N


def test_guesses_atol_and_several_columns(device):
    matrix = suited_to("cg")
    expected = np.column_stack([B, np.zeros(N), 1e-6 * B[::-1], B])
    b, guess = matrix @ expected, expected * [0, 0, 0, 1] + [0, 1, 0, 0]
    x, info = sparse.cg(matrix, b, x0=guess)
    np.testing.assert_allclose(x, expected, rtol=1e-4)
    assert [column.iterations > 0 for column in info.columns] == [True, False, True, False] and info.converged
    x, loose = sparse.cg(matrix, b[:, 0], 0, atol=1e-3)
    assert loose.converged and 1e-4 < np.linalg.norm(b[:, 0] - matrix @ tp.to_numpy(x)) <= 1e-3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("penalty", [1e10, 1e30])
def test_a_penalty_does_not_pass_for_convergence(method, penalty):
    matrix = scipy.sparse.diags([-1.0, np.r_[penalty, np.full(38, 2.0), penalty], -1.0], [-1, 0, 1], (40, 40))
    x, info = getattr(sparse, method)(sparse.csr(matrix, "cpu"), matrix @ np.ones(40))
    assert info.converged
    np.testing.assert_allclose(x, 1, atol=1e-3)


@pytest.mark.parametrize("method", [*METHODS, "auto"])
def test_singular_systems(method):
    matrix, b = neumann(30), np.random.default_rng(0).random(900) - 0.49
    x, info = sparse.solve(sparse.csr(matrix, "cpu"), b - b.mean(), method, "auto" if method == "auto" else "jacobi")
    assert info.converged and residual(matrix, x, b - b.mean()) <= 1e-8
    x, info = sparse.solve(sparse.csr(matrix, "cpu"), b, method, "auto" if method == "auto" else "jacobi")
    least = abs(b.mean()) * 30 / np.linalg.norm(b)
    assert not info.converged and info.iterations < 3000 and "singular" in info.message, info
    assert residual(matrix, x, b) == pytest.approx(info.relative_residual) and info.relative_residual < 4 * least


def test_a_solve_that_drifts_away_returns_its_best_iterate(device):
    matrix, b = neumann(16, np.float32), np.random.default_rng(2).standard_normal(256).astype(np.float32)
    b -= b.mean()
    x, info = sparse.cg(matrix, b)
    assert residual(matrix, x, b) < 1e-5 and "Loosen rtol" in info.message


def test_bicgstab_restarts_after_a_breakdown():
    # The load is in a row that the first iteration solves, so the next residual is orthogonal to the first.
    matrix = suited_to("gmres").tolil()
    matrix[0] = np.eye(N)[0]
    x, info = sparse.bicgstab(sparse.csr(matrix, "cpu"), np.eye(N)[0])
    assert info.converged and residual(matrix, x, np.eye(N)[0]) <= 1e-8


BAD = {
    "no method 'qmr'": {"method": "qmr"},
    "not symmetric": {"method": "minres"},
    "takes no preconditioner": {"method": "direct", "preconditioner": "amg"},
    "atol is -1": {"atol": -1},
    "starting guess has shape": {"x0": np.ones((N, 2))},
    "starting guess holds NaN": {"x0": B * np.nan},
    "preconditioner gave shape": {"preconditioner": lambda r: r[1:]},
    "complex numbers for a real system": {"preconditioner": lambda r: r * 1j},
}


def test_bad_options_are_named():
    matrix = suited_to("gmres")
    for message, options in BAD.items():
        with pytest.raises(ValueError, match=message):
            sparse.solve(matrix, B, **options)
    with pytest.raises(ValueError, match="restart is 0"):
        sparse.gmres(matrix, B, restart=0)
    with pytest.raises(ValueError, match="needs the entries"):
        sparse.gmres(Operator(matrix), B, preconditioner="ilu")
    with pytest.raises(ValueError, match="Build it from this matrix"):
        sparse.gmres(matrix, B, preconditioner=sparse.ilu(matrix[:5, :5]))
