"""Stacks of banded systems, against SciPy's solution of each."""

import numpy as np
import pytest
import scipy.linalg
from support.common import EXHAUSTIVE, counted

import towpath as tp
from towpath.scipy import linalg


def check(bands, ab, b, tolerance=1e-9):
    found = tp.to_numpy(linalg.solve_banded(bands, tp.asarray(ab), tp.asarray(b)))
    batch = np.broadcast_shapes(ab.shape[:-2], b.shape[:-2])
    assert found.shape == batch + b.shape[-2:] and found.dtype == np.result_type(ab, b)
    ab, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (ab, b))
    for index in np.ndindex(batch):
        expected = scipy.linalg.solve_banded(bands, ab[index], b[index])
        np.testing.assert_allclose(found[index], expected, 0, tolerance * abs(expected).max(initial=0))


@pytest.mark.parametrize(
    ("n", "dtype"), [(2, float), (37, float), (256, float), *[(300, np.float32), (20, complex)] * EXHAUSTIVE]
)
def test_tridiagonal_systems_with_and_without_dominance(device, n, dtype):
    rng = np.random.default_rng(n)
    ab, b = (rng.uniform(-1, 1, shape).astype(dtype) for shape in ((5, 3, n), (5, n, 2)))
    ab[:3, 1] += 3 + (1j if dtype is complex else 0)
    ab[3] = [[-1], [2], [-1]]  # only just dominant
    ab[4, 1, 0], ab[4, 1, 1:] = 0, 4  # It needs an exchange of rows.
    check((1, 1), ab, b, 5e-3 if dtype is np.float32 else 1e-9)


@pytest.mark.parametrize("bands", [(0, 0), (2, 1), (0, 3), (4, 4)])
def test_any_bands_and_broadcasting(device, bands):
    rng = np.random.default_rng(0)
    for n in (3, 12):
        ab = rng.normal(size=(2, 3, sum(bands) + 1, n))
        check(bands, ab, rng.normal(size=(3, n, 2)))
        check(bands, ab[0, 0], rng.normal(size=(n, 2)))


def test_vectors_and_empty_stacks(device):
    ab = np.random.default_rng(0).normal(size=(2, 4, 12))
    check((2, 1), ab, np.arange(12.0))
    check((2, 1), ab[:0], np.ones((12, 1)))
    check((2, 1), ab, np.ones((12, 0)))


def test_the_host_does_not_wait(gpu):
    ab, b = tp.asarray(np.tile([[-1.0], [4], [-1]], (5, 1, 37))), tp.ones((5, 37, 2))
    with counted() as grown:
        x = linalg.solve_banded((1, 1), ab, b)
    assert grown.host_waits == 0 and float(x[0, 18, 0]) == pytest.approx(0.5)


def test_one_long_system_goes_to_lapack(gpu):
    with pytest.warns(tp.HostFallbackWarning):
        check((1, 1), np.tile([[-1.0], [4], [-1]], 5000), np.ones(5000))


@pytest.mark.parametrize(("diagonal", "error"), [(1.0, np.linalg.LinAlgError), (np.nan, ValueError)])
def test_bad_values_raise(device, diagonal, error):
    ab = np.tile([[-1.0], [2], [-1]], (5, 1, 37))
    ab[2, 1, [0, -1]] = diagonal  # With 1, each row sums to zero.
    with pytest.raises(error, match="singular" if diagonal == 1 else "NaN"):
        tp.to_numpy(linalg.solve_banded((1, 1), tp.asarray(ab), tp.ones((5, 37, 2))))


def test_shapes_that_do_not_fit_name_the_fix(device):
    with pytest.raises(ValueError, match=r"b\[\.\.\., None\]"):
        linalg.solve_banded((1, 1), tp.ones((5, 3, 8)), tp.ones((5, 8)))
    with pytest.raises(ValueError, match=r"l \+ u \+ 1 rows"):
        linalg.solve_banded((1, 2), tp.ones((3, 8)), tp.ones(8))
