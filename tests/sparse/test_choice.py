"""`sparse.solve` with no options."""

import numpy as np
import pytest
import scipy.sparse
from support.common import DATA, needs_data

import towpath as tp
from towpath import sparse

FILES = [path for name in ("matrices", "general") for path in sorted(DATA.glob(f"{name}/*.gz"))]


def grid(side, dimensions, shift=0.0, flow=0.0):
    """A Laplacian, less `shift` on the diagonal, with upwind convection along every axis."""
    matrix = line = scipy.sparse.diags([-1 - flow, 2 + flow, -1.0], [-1, 0, 1], (side, side))
    for _ in range(dimensions - 1):
        matrix = scipy.sparse.kronsum(matrix, line)
    return scipy.sparse.csr_array(matrix - shift * scipy.sparse.eye_array(side**dimensions))


def solved(host, **options):
    b = host @ np.ones(host.shape[0])
    x, info = sparse.solve(host, b, **options)
    assert info.converged and np.linalg.norm(b - host @ tp.to_numpy(x)) <= 1e-8 * np.linalg.norm(b), info
    return info


@needs_data
@pytest.mark.parametrize("path", [path for path in FILES if "_b." not in path.name], ids=lambda path: path.name)
def test_public_matrices(device, path):
    solved(sparse.csr(path, "cpu").to_scipy())


def with_identity_rows(matrix, count):
    is_fixed = np.arange(matrix.shape[0]) < count
    return scipy.sparse.diags_array(1.0 - is_fixed) @ matrix + scipy.sparse.diags_array(1.0 * is_fixed)


CHOICES = {
    "small and definite": (lambda: grid(20, 2), "cg", "jacobi"),
    "small and unsymmetric": (lambda: grid(20, 2, flow=1), "direct", "lu"),
    "dominant diagonal": (lambda: grid(125, 2, shift=-2), "cg", "jacobi"),
    "few layers": (lambda: grid(23, 3), "cg", "jacobi"),
    "large and definite": (lambda: grid(125, 2), "cg", "amg"),
    "boundary rows": (lambda: with_identity_rows(grid(125, 2), 125), "gmres", "amg"),
}


@pytest.mark.parametrize("name", CHOICES)
def test_first_choice(name):
    build, method, preconditioner = CHOICES[name]
    info = solved(build())
    assert (info.method, info.preconditioner, info.tried) == (method, preconditioner, ())


def test_it_moves_on_from_an_indefinite_matrix_and_says_so():
    info = solved(grid(20, 2, shift=1.1))
    assert info.method == "direct" and len(info.history) == info.iterations + 1
    assert info.tried == ("cg with jacobi: The matrix, or the preconditioner, is not positive definite.",)


def test_later_columns_start_with_the_choice_that_worked():
    _, info = sparse.solve(grid(20, 2, shift=1.1), np.eye(400, 2))
    assert [(column.method, len(column.tried)) for column in info.columns] == [("direct", 1), ("direct", 0)]


def test_what_the_caller_names_is_kept():
    assert solved(grid(20, 2, flow=1), preconditioner="jacobi").method == "gmres"
    assert solved(grid(20, 2, flow=1), method="bicgstab").preconditioner == "jacobi"
    assert solved(grid(20, 2), method="direct").iterations == 1


def test_maxiter_counts_all_choices():
    _, info = sparse.solve(grid(20, 2, shift=1.1), np.ones(400), maxiter=3)
    assert (info.converged, info.iterations) == (False, 3)


def test_a_singular_matrix_defeats_only_the_direct_method():
    host = scipy.sparse.csr_array([[1.0, 2, 0], [2, 4, 0], [0, 1, 3]])
    with pytest.raises(ValueError, match="singular"):
        solved(host, method="direct")
    assert "singular" in solved(host).tried[0]
    # No polynomial in this matrix maps b to a solution.
    assert solved(scipy.sparse.csr_array([[0.0, 1], [0, 0]])).preconditioner == "damped"


@pytest.mark.parametrize("factor", [1, 1j])
def test_a_consistent_system_is_solved_where_no_krylov_space_holds_a_solution(factor):
    weights = 10.0 ** np.random.default_rng(0).uniform(-3, 0, 299)
    assert solved(scipy.sparse.diags_array([factor * weights], offsets=[1]).tocsr()).preconditioner == "damped"


def test_dead_ends_in_the_pattern_do_not_stall_the_test_of_its_rank():
    # Matching the last row to a column has one way out, and 3⁴⁰ paths into the ladder that lead nowhere.
    chain = scipy.sparse.diags_array([1.0, 1.0], offsets=[0, 1], shape=(42, 43))
    ladder = scipy.sparse.kron(scipy.sparse.eye(40) + scipy.sparse.eye(40, k=1) / 2, np.ones((3, 3)) + np.eye(3))
    last = np.isin(np.arange(163), [0, 43])[None] * 1.0
    assert solved(scipy.sparse.vstack([scipy.sparse.block_diag([chain, ladder]), last]), method="direct").converged


def test_a_sparse_right_hand_side():
    host = grid(5, 2)
    x, _ = sparse.solve(host, host[:, :2])
    np.testing.assert_allclose(x, np.eye(25, 2), atol=1e-7)


def test_an_inconsistent_system_gets_its_least_squares_solution_and_the_cause():
    x, info = sparse.solve(np.ones((2, 2)), [1.0, 2.0])
    assert not info.converged and "outside its range" in info.message and abs(float(x.sum()) - 1.5) < 1e-8


def test_an_unsymmetric_inconsistent_system_ends_at_the_least_residual():
    random, line = np.random.default_rng(0), grid(30, 1).toarray()
    line[0, 0] = line[-1, -1] = 1
    host = scipy.sparse.diags_array(random.random(900) + 0.5) @ scipy.sparse.kronsum(line, line)
    b = random.random(900)
    x, info = sparse.solve(host, b)
    least = np.linalg.norm(b - host @ np.linalg.lstsq(host.toarray(), b)[0])
    assert not info.converged and np.linalg.norm(b - host @ tp.to_numpy(x)) < 1.001 * least
