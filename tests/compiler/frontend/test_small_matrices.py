"""`np.linalg`, `searchsorted` and `interp` in kernels, against NumPy's."""

import numpy as np
import pytest
from support.common import EXHAUSTIVE, assert_as_in_python

import towpath as tp

CASES = [(2, "f8"), (3, "f4"), *([(1, "f8"), (2, "f4"), (3, "f8"), (4, "f8")] if EXHAUSTIVE else [])]


def matrices(n, dtype):
    """Random ones, and those that defeat simple formulas."""
    rng = np.random.default_rng(n)
    plain, limits = rng.normal(size=(12, n, n)), np.finfo(dtype)
    special = [np.eye(n), -np.eye(n)[::-1], np.eye(n) + 1e-6 * plain[0], np.linalg.qr(plain[1])[0]]
    singular = [np.zeros((n, n)), np.ones((n, n)), plain[2] * np.arange(n), np.outer(*plain[3:5, 0])]
    extreme = [plain[5] / 64 * limits.max, plain[6] * limits.tiny * 2**30, plain[7] * 1e-7 ** np.arange(n)]
    return np.array([*plain, *special, *singular, *extreme], dtype)


def factor(i, a, u, s, vh, w, v):
    u[i], s[i], vh[i] = np.linalg.svd(a[i])
    found = tp.linalg.eigh(a[i])
    w[i], v[i] = found.eigenvalues, found.eigenvectors


def assert_factors(a):
    n, tolerance = a.shape[1], 20 * np.finfo(a.dtype).eps
    outs = [tp.empty(shape, a.dtype) for shape in (a.shape, a.shape[:2], a.shape, a.shape[:2], a.shape)]
    tp.parallel_for(len(a), factor, tp.asarray(a), *outs)
    u, s, vh, w, v = (tp.to_numpy(out).astype(float) for out in outs)
    size = np.maximum(abs(a).max((1, 2), keepdims=True), np.finfo(a.dtype).tiny).astype(float)
    a, s, w = a / size, s / size[:, 0], w / size[:, 0]
    pairs = [(s, np.linalg.svdvals(a)), (w, np.linalg.eigvalsh(a)), (u * s[:, None] @ vh, a)]
    pairs += [(v * w[:, None] @ v.mT, np.tril(a) + np.tril(a, -1).mT)]
    pairs += [(q @ q.mT, np.broadcast_to(np.eye(n), a.shape)) for q in (u, vh, v)]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("n", "dtype"), CASES)
def test_svd_and_eigh(device, n, dtype):
    assert_factors(matrices(n, dtype))


def test_interpreted_svd_and_eigh(cpu, interpreted):
    assert_factors(matrices(3, "f8"))


def solving(i, a, out):
    out[i, 0] = np.linalg.inv(a[i])
    out[i, 1, 0] = np.linalg.solve(a[i], a[i, 0].real)
    out[i, 2] = np.linalg.det(a[i])
    out[i, 3] = np.linalg.cholesky(a[i].real @ a[i].real.T + np.eye(len(a[i])))


@pytest.mark.parametrize(("n", "dtype"), [(3, "i8"), (4, "f8"), *([(2, "f4"), (1, "f8")] if EXHAUSTIVE else [])])
def test_det_inv_solve_and_cholesky(device, n, dtype):
    a = np.array([*(9 * np.random.default_rng(0).normal(size=(9, n, n))), np.eye(n)[::-1]], dtype)
    expected, found = np.zeros((10, 4, n, n)), tp.zeros((10, 4, n, n))
    for i in range(10):
        solving(i, a, expected)
    tp.parallel_for(10, solving, tp.asarray(a), found)
    np.testing.assert_allclose(tp.to_numpy(found), expected, *[1e-4 if dtype == "f4" else 1e-11] * 2)


def test_det_of_a_nearly_flat_matrix(either_way):
    def determinant(i, a, out):
        out[i] = np.linalg.det(a[i])

    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 3, 3)))[0]
    out = tp.empty(8)
    tp.parallel_for(8, determinant, tp.asarray(turns * [1, 1e-10, 1e-10] @ turns.mT), out)
    np.testing.assert_allclose(tp.to_numpy(out), 1e-20, rtol=1e-4)


def test_a_singular_matrix_raises_on_the_users_line(device):
    def invert(i, a):
        a[i] = np.linalg.inv(a[i])

    with pytest.raises(np.linalg.LinAlgError, match=r"Singular matrix\n.*\n +a\[i\] = np.linalg.inv"):
        tp.parallel_for(1, invert, tp.ones((1, 2, 2), tp.complex128))
        tp.wait()


def looking_up(i, x, xp, fp, places, values):
    places[i] = np.searchsorted(xp, x[i]), np.searchsorted(xp, x[i], side="right"), np.searchsorted(xp, 0.1)
    values[i, :2] = np.interp(x[i], xp[:-1], fp), np.interp(x[i], xp[:-1], fp, left=-1, right=i)
    values[i, 2:] = np.interp(np.array([x[i], 0.5]), (0, 1, 3), [2.0, 4.0, -1.0])


def test_searchsorted_and_interp(device):
    xp, fp = np.array([-2, 0.1, 1, 1, 2, 3, 7, np.nan], "f4"), np.array([1, 0.3, 2, 5, np.inf, np.inf, 1])
    x = np.array([*xp, *np.linspace(-3, 8, 23), np.inf, -np.inf])
    assert_as_in_python(looking_up, len(x), x, xp, fp, np.zeros((len(x), 3), int), np.zeros((len(x), 4)))
