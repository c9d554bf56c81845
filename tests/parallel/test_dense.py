"""The tiled product that stands in for BLAS, against NumPy."""

import gc

import numpy as np
import pytest
from support.common import counted

import towpath as tp
from towpath import blas
from towpath.backends.contract import Blas
from towpath.parallel import dense
from towpath.runtime.devices.engines import Engine


@pytest.fixture
def without_blas(gpu, monkeypatch):
    offers = Engine.offers
    monkeypatch.setattr(Engine, "offers", lambda engine, part: part is not Blas and offers(engine, part))


def small_integers(*shape):
    """Their products are exact, in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(float)


@pytest.mark.parametrize("dtype", ["f", "D"])
def test_large_tiles_take_any_strides_and_stacks(gpu, monkeypatch, dtype):
    monkeypatch.setattr(dense, "_FEWEST_LARGE_TILES", 1)
    a, b, c = (small_integers(*shape).astype(dtype) for shape in [(2, 131, 38), (70, 19), (2, 131, 70)])
    b = b * (1 + 2j) if dtype == "D" else b
    out = tp.asarray(c)
    left, right = dense.Matrices.of(tp.asarray(a)[:, ::-1, ::2]._view), dense.Matrices.of(tp.asarray(b)._view)
    dense.multiply(left, right.adjoint(), dense.Matrices.of(out._view), 2, -3)
    np.testing.assert_array_equal(tp.to_numpy(out), 2 * a[:, ::-1, ::2] @ b.conj().T - 3 * c)


def test_compiling_keeps_no_operand_until_the_next_collection(driver):
    tp.init("sim:0")
    a, out = tp.asarray(np.eye(2, dtype="F")), tp.empty((2, 2), "F")
    gc.disable()
    try:
        dense.multiply_views(a._view, a._view, out._view)
        del a, out
        assert tp.memory_usage().in_use == 0
    finally:
        gc.enable()


def test_matmul_is_one_tiled_kernel(without_blas, monkeypatch):
    a, b, calls, multiply = small_integers(2, 130, 66), small_integers(66, 250), [], dense.multiply
    a[0, 0, -1] = np.inf  # The padding of a tile must not meet it.
    monkeypatch.setattr(dense, "multiply", lambda *args: (calls.append(args), multiply(*args)))
    x, y = tp.asarray(a), tp.asarray(b)
    with counted() as count:
        product = x @ y
    assert (len(calls), count.launches, count.host_waits) == (1, 1, 0)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(tp.to_numpy(product), a @ b)


@pytest.mark.always_on_opencl
def test_factors_and_solves_need_no_library(without_blas):
    root, b = small_integers(70, 70), small_integers(70, 9)
    a = root @ root.T + 70 * np.eye(70)
    factor = blas.cholesky(tp.asarray(a))
    np.testing.assert_allclose(tp.to_numpy(factor), np.linalg.cholesky(a).T, atol=1e-12)
    x = blas.trsm(factor, blas.trsm(factor, b, trans="T"))
    np.testing.assert_allclose(tp.to_numpy(x), np.linalg.solve(a, b), atol=1e-14)
    np.testing.assert_allclose(tp.to_numpy(blas.trmm(factor, blas.trmm(factor, x), trans="T")), b, atol=1e-12)
    np.testing.assert_allclose(tp.to_numpy(blas.symm(np.triu(a), x)), b, atol=1e-12)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        blas.cholesky(np.ones((40, 40)))
