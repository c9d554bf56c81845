import csv

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.sparse.linalg
from support.common import DATA, counted, needs_data

import towpath as tp
from towpath import sparse


def references():
    if not DATA.is_dir():
        return ["absent"]
    with open(DATA / "matrices" / "reference.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["positive_definite"] == "True"]
    return [pytest.param(row, id=row["name"]) for row in rows]


def laplacian(n, dtype=float):
    off = -1 + 0.5j if np.dtype(dtype).kind == "c" else -1
    diagonal = 2.5 + np.arange(n) % 7
    return scipy.sparse.diags([np.full(n - 1, off), diagonal, np.full(n - 1, np.conj(off))], [-1, 0, 1]).astype(dtype)


def residual(matrix, x, b):
    return np.linalg.norm(b - matrix @ tp.to_numpy(x)) / np.linalg.norm(b)


@needs_data
@pytest.mark.parametrize("reference", references())
def test_public_matrices_converge_as_in_scipy(device, reference):
    if device.kind == "sim" and int(reference["cg_iterations"]) > 5000:
        pytest.skip("too long for the simulator")
    path = DATA / "matrices" / f"{reference['name']}.mtx.gz"
    matrix, host = sparse.csr(path), scipy.sparse.csr_array(scipy.io.mmread(path))
    b = host @ np.ones(host.shape[0])
    x, info = sparse.cg(matrix, b)
    expected = int(reference["cg_iterations"])
    assert info.converged and abs(info.iterations - expected) <= max(2, 0.05 * expected)
    assert residual(host, x, b) == pytest.approx(info.relative_residual, rel=1e-3, abs=1e-14)
    assert info.relative_residual <= 1e-8


@pytest.mark.parametrize(("dtype", "preconditioner"), [(float, None), (float, "jacobi"), (complex, "jacobi")])
def test_it_stops_at_the_exact_iteration(device, dtype, preconditioner):
    matrix = laplacian(300, dtype)
    b = np.cos(np.arange(300.0))
    inverse = scipy.sparse.diags(1 / matrix.diagonal()) if preconditioner else None
    for rtol in (1e-1, 1e-4, 1e-7, 1e-9, 1e-12):
        steps = []
        expected, _ = scipy.sparse.linalg.cg(matrix, b, rtol=rtol, M=inverse, callback=steps.append)
        x, info = sparse.cg(sparse.csr(matrix), tp.asarray(b), rtol, preconditioner=preconditioner)
        assert info.iterations == len(steps) == len(info.history) - 1
        assert info.history[-1] <= rtol < info.history[-2] and info.history[0] == pytest.approx(1)
        np.testing.assert_allclose(x, expected, atol=1e-13)


@pytest.mark.parametrize("maxiter", [0, 1, 16, 21])
def test_maxiter_is_exact(device, maxiter):
    matrix, b = laplacian(300), np.cos(np.arange(300.0))
    x, info = sparse.cg(matrix, b, rtol=1e-14, maxiter=maxiter, preconditioner=None)
    assert (info.iterations, info.converged) == (maxiter, False) and "limit" in info.message
    np.testing.assert_allclose(x, scipy.sparse.linalg.cg(matrix, b, rtol=0, maxiter=maxiter)[0], atol=1e-13)


def test_an_iteration_is_three_launches_and_no_host_wait(gpu):
    matrix = sparse.csr(scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(2000, 2000)))
    counts, seen = [], []
    for maxiter in (1, 160, 320):
        with counted() as count:
            sparse.cg(matrix, np.ones(2000), maxiter=maxiter, callback=lambda done, _: seen.append(done))
        counts.append(count)
    assert counts[2].launches - counts[1].launches == 3 * 160
    assert counts[2].host_waits <= 320 / 16 + 8 and seen[-2:] == [304, 320]


@pytest.mark.parametrize("scale", [0.0, 1e-300, 1e300])
def test_any_scale_of_right_hand_side(device, scale):
    matrix = laplacian(50)
    x, info = sparse.cg(matrix, matrix @ np.full(50, scale))
    assert info.converged
    np.testing.assert_allclose(x, np.full(50, scale), rtol=1e-6)


def test_a_tolerance_beyond_the_precision_is_not_reported_as_met(device):
    matrix, b = laplacian(200, np.float32), np.cos(np.arange(200, dtype=np.float32))
    x, info = sparse.cg(matrix, b, rtol=1e-12)
    assert x.dtype == np.float32 and not info.converged and "Loosen rtol" in info.message
    assert 1e-12 < info.relative_residual < 1e-6


def test_a_singular_matrix_is_named_as_the_likely_cause():
    matrix = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(50, 50)).toarray().astype(">f8")
    matrix[0, 0] = matrix[-1, -1] = 1
    _, info = sparse.cg(sparse.csr(matrix, "cpu"), np.random.default_rng(0).random(50), maxiter=60)
    assert not info.converged and "singular" in info.message


UNFIT = {
    "not square": (np.ones((2, 3)), [1, 1], {}, "2 × 3, which is not square"),
    "unsymmetric": ([[2, 1], [0, 2]], [1, 1], {}, "not symmetric: row 1, column 2 .* is 1.0, but .* is 0.0"),
    "not Hermitian": ([[2, 1j], [1j, 2]], [1, 1], {}, "not Hermitian"),
    "zero diagonal": ([[1, 1], [1, 0]], [1, 1], {}, "zero on its diagonal, in row 2"),
    "NaN": ([[1, 0], [0, np.nan]], [1, 1], {}, "NaN or infinity: row 2, column 2"),
    "NaN in b": (np.eye(2), [1, np.nan], {}, "right-hand side holds NaN or infinity, in row 2"),
    "size of b": (np.eye(2), [1, 1, 1], {}, r"shape \(3,\).*2 values"),
    "breakdown": ([[1, 0], [0, -1]], [1, 1], {"preconditioner": None}, "breakdown in iteration 1"),
    "overflow": (np.eye(2) * 1e-200, [1e200, 1e200], {}, "too large or too small for float64"),
    "underflow": (np.eye(2) * 1e200, [1e-200, 1e-200], {}, "too large or too small for float64"),
    "SciPy's habit": (np.eye(2, dtype=">f8"), [1, 1], {"preconditioner": np.eye(2)}, "no preconditioner array"),
    "rtol": (np.eye(2), [1, 1], {"rtol": -1}, "rtol"),
    "maxiter": (np.eye(2), [1, 1], {"maxiter": 1.5}, "maxiter"),
    "preconditioner": (np.eye(2), [1, 1], {"preconditioner": "ssor"}, "'ssor'"),
}


def test_unfit_systems_are_named(device):
    for matrix, b, options, message in UNFIT.values():
        with pytest.raises(ValueError, match=message):
            sparse.cg(matrix, np.array(b, float), **options)


def test_the_product_matches_scipy_and_leaves_its_input_alone(device):
    values, columns, starts = [1.0, 2.0, 3.0, 4.0], [3, 0, 3, 1], [0, 3, 3, 4]  # unsorted, repeated, an empty row
    host = scipy.sparse.csr_array((values, columns, starts), shape=(3, 4))
    matrix, x = sparse.csr(host), np.arange(4.0) + 1
    assert (matrix.shape, matrix.nnz, matrix.device, host.indices.tolist()) == ((3, 4), 3, device, columns)
    np.testing.assert_array_equal(matrix @ tp.asarray(x), host @ x)
    np.testing.assert_array_equal(matrix.diagonal(), [2, 0, 0])


def test_a_masked_matrix_is_refused(device):
    with pytest.raises(TypeError, match="mask that hides"):
        sparse.csr(np.ma.masked_all((2, 2)))
