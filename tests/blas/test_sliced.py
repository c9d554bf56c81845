"""Operands that only slice, such as HDF5 datasets. test_routines.py checks every routine's values with them."""

import tracemalloc

import numpy as np
import pytest
from support.blas_operands import OnlySlices

import towpath as tp
from towpath import blas

A = np.random.default_rng(0).random((40, 40))


class GivesViews(OnlySlices):
    """Like xarray's, its slices are views of an array in memory."""

    __getitem__ = OnlySlices._part


class Unknown(OnlySlices):
    """Like a Dask expression, it does not say where its values come from."""


class OnDevice:
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key):
        return tp.to_numpy(self.array[key])


@pytest.mark.parametrize("kind", [OnlySlices, Unknown])
def test_memory_stays_within_the_limit(kind):
    tp.init("cpu")
    values = np.random.default_rng(0).random((1024, 1024))
    a, out, limit = kind(values), kind(np.zeros_like(values)), values.nbytes // 4
    blas.syrk(OnlySlices(A))  # imports
    tracemalloc.start()
    try:
        blas.syrk(a, out, memory_limit=limit)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * limit  # with Python's own objects
    assert 0 < max(a.largest, out.largest) <= limit / 16
    np.testing.assert_allclose(out.stored, np.triu(values @ values.T))


def test_other_dtypes_are_converted_both_ways(device):
    whole, out = (A * 9).astype(">i2"), OnlySlices(np.ones((40, 40), np.float32))
    blas.gemm(OnlySlices(whole), OnlySlices(whole), out, beta=1, memory_limit=20_000)
    np.testing.assert_array_equal(out.stored, whole @ whole + 1)
    assert blas.gemm(OnlySlices(whole), whole).dtype == np.float64
    assert blas.gemm(OnlySlices(A[:0]), A).shape == (0, 40)


def test_overlap_is_refused(device):
    stored, values = OnlySlices(A.copy()), A.copy()
    for a, out in (stored, stored), (GivesViews(values), values), (values.T, GivesViews(values)):
        with pytest.raises(ValueError, match="out overlaps a"):
            blas.gemm(a, A, out)
    blas.gemm(GivesViews(values[:20]), A, GivesViews(values[20:]))
    np.testing.assert_allclose(values[20:], A[:20] @ A)


@pytest.mark.parametrize("limit", [None, 20_000])
@pytest.mark.parametrize("hidden", ["a", "out", "a, over a Towpath array"])
def test_out_may_be_an_input_under_another_name(device, hidden, limit):
    def result(routine, start, *others, **options):
        out = start.copy() if hidden in ("a", "out") else tp.array(start, device=device)
        a = out if hidden == "out" else Unknown(out if hidden == "a" else OnDevice(out))
        routine(a, *others, out=Unknown(out) if hidden == "out" else out, memory_limit=limit, **options)
        return tp.to_numpy(tp.asarray(out))

    np.testing.assert_allclose(result(blas.gemm, A, A, trans_a="T", beta=2), A.T @ A + 2 * A)
    np.testing.assert_allclose(result(blas.syrk, A, beta=1), A + np.triu(A @ A.T))
    square = A @ A.T + np.eye(40)
    expected = np.linalg.cholesky(square) + np.triu(square, 1)
    np.testing.assert_allclose(result(blas.cholesky, square, lower=True), expected, atol=1e-12)


def test_copies_that_lie_as_views_would_are_not_taken_for_views():
    heap = np.empty(200)

    class Unlucky(Unknown):
        def __getitem__(self, key):
            part = self._part(key)
            if not 0 < part.size <= 4:
                return part.copy()
            copy = np.frombuffer(heap.data, offset=8 * (2 * key[0].start + key[1].start), count=part.size)
            copy[:] = part.ravel()
            return copy.reshape(part.shape)

    values = A.copy()
    blas.gemm(Unlucky(values), A, values, trans_a="T", devices="cpu", memory_limit=20_000)
    np.testing.assert_allclose(values, A.T @ A)


def test_a_failed_factor_reaches_out_through_the_temporary(device):
    values = np.diag([4.0] * 39 + [-1])
    with pytest.raises(np.linalg.LinAlgError, match=r"out\[:32, :32\] holds"):
        blas.cholesky(Unknown(values), values, memory_limit=20_000)
    np.testing.assert_array_equal(values[:32, :32], 2 * np.eye(32))


def test_hidden_elements_and_read_only_results_are_refused(device):
    with pytest.raises(TypeError, match="mask that hides"):
        blas.gemm(OnlySlices(np.ma.masked_greater(A, 0.9)), A)
    blas.syrk(A, OnlySlices(np.ma.array(A.copy(), mask=np.tri(40, k=-1))), beta=1)  # Only the other triangle is hidden.
    read_only = type("ReadOnly", (), {"shape": A.shape, "dtype": A.dtype, "__getitem__": lambda _, key: A[key].copy()})
    with pytest.raises(TypeError, match="out must be an array"):
        blas.gemm(A, A, read_only())


@pytest.mark.parametrize("library", ["h5py", "zarr"])
def test_real_files(device, tmp_path, library):
    module = pytest.importorskip(library)
    group = (
        module.File(tmp_path / "file", "w") if library == "h5py" else module.open_group(tmp_path / "folder", mode="w")
    )
    (group.create_dataset if library == "h5py" else group.create_array)("a", shape=A.shape, dtype="f8", chunks=(20, 20))
    blas.syrk(A + 9 * np.eye(40), group["a"], memory_limit=40_000)
    expected = np.linalg.cholesky(group["a"][:, :], upper=True)
    with pytest.raises(ValueError, match="out overlaps a"):
        blas.gemm(group["a"], A, group["a"])
    blas.cholesky(group["a"], group["a"], memory_limit=40_000)
    np.testing.assert_allclose(group["a"][:, :], expected, atol=1e-12)
