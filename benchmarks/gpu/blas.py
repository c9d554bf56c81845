"""Level-3 BLAS from host memory beside cuBLASXt at its best tile size, and on the device beside cuBLAS or cuSOLVER."""

import ctypes
import functools
import time
from ctypes import byref, c_double, c_int, c_size_t, c_void_p

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from harness.measure import Row, medians

import towpath as tp
from towpath import blas

N = 16_384
TILE_SIZES = (2048, 4096, 8192, 16_384)  # Smaller ones are slower still.
ONE, ZERO = byref(c_double(1)), byref(c_double(0))
PLAIN, TRANSPOSED, LOWER, RIGHT, NON_UNIT = 0, 1, 0, 1, 0


class Nvidia:
    """Calls cuBLAS and cuBLASXt through ctypes. Both are column-major, so they solve the transposed equations."""

    def __init__(self):
        self._library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        self._xt, self._plain = c_void_p(), c_void_p()
        with tp.foreign(contract="blocking"):
            self._call("cublasXtCreate", byref(self._xt))
            self._call("cublasXtDeviceSelect", self._xt, 1, (c_int * 1)(tp.device().index))
            self._call("cublasCreate_v2", byref(self._plain))

    def close(self):
        with tp.foreign(contract="blocking"):
            self._call("cublasXtDestroy", self._xt)
            self._call("cublasDestroy_v2", self._plain)

    def _call(self, name, *args):
        if status := getattr(self._library, name)(*args):
            raise RuntimeError(f"{name} gave status {status}")

    def _call_xt(self, tile, name, *args):
        with tp.foreign(contract="blocking"):
            self._call("cublasXtSetBlockDim", self._xt, tile)
            self._call(name, self._xt, *args)

    def gemm(self, a, b, c, tile):
        n = c_size_t(N)
        self._call_xt(
            tile, "cublasXtDgemm", PLAIN, PLAIN, n, n, n, ONE, _address(b), n, _address(a), n, ZERO, _address(c), n
        )

    def syrk(self, a, c, tile):
        n = c_size_t(N)
        self._call_xt(tile, "cublasXtDsyrk", LOWER, TRANSPOSED, n, n, ONE, _address(a), n, ZERO, _address(c), n)

    def trsm(self, a, b, tile):
        n = c_size_t(N)
        self._call_xt(tile, "cublasXtDtrsm", RIGHT, LOWER, PLAIN, NON_UNIT, n, n, ONE, _address(a), n, _address(b), n)

    def resident_gemm(self, a, b, c):
        with tp.foreign([a, b], [c]):
            self._call(
                "cublasDgemm_v2", self._plain, 0, 0, N, N, N, ONE, _address(b), N, _address(a), N, ZERO, _address(c), N
            )


def _address(array):
    return c_void_p(array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr())


def _waited(function, *args, **options):
    return lambda: (function(*args, **options), tp.wait())


def _seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def _beside_xt(ours, theirs, rounds):
    """Returns the median seconds by name, and cuBLASXt's label and milliseconds at its best tile size."""
    theirs(TILE_SIZES[2])  # loads its kernels
    tile = min(TILE_SIZES, key=functools.partial(_seconds, theirs))
    seconds = medians({**ours, "theirs": lambda: theirs(tile)}, rounds)
    return seconds, (f"cuBLASXt, tile {tile}", 1e3 * seconds["theirs"])


def _check(run, out, expected_row):
    """Checks the result's first row, which crosses every column of tiles."""
    out[0, :] = np.nan
    run()
    np.testing.assert_allclose(np.asarray(out[0]), expected_row, rtol=1e-9)


def _pinned_copy(x):
    copy = tp.pinned(x.shape)
    copy[...] = x
    return copy


def blas_products():
    nvidia = Nvidia()
    a, b = (tp.random.default_rng(seed).random((N, N)) for seed in (0, 1))
    c = tp.empty((N, N))
    seconds = medians({"ours": _waited(blas.gemm, a, b, c), "theirs": lambda: nvidia.resident_gemm(a, b, c)}, rounds=5)
    yield Row("gemm, n = 16,384, on the device", "ms", 1e3 * seconds["ours"], "cuBLAS", 1e3 * seconds["theirs"], 0.98)
    product, on_host = tp.to_numpy(c[0]), [_pinned_copy(matrix) for matrix in (a, b, c)]
    yield from _from_pinned(nvidia, *on_host, product)
    yield from _from_numpy(nvidia, *map(tp.to_numpy, on_host), product)
    yield from _syrk_and_trsm(nvidia, *on_host)
    nvidia.close()


def _from_pinned(nvidia, a, b, c, product):
    ours = {"free": _waited(blas.gemm, a, b, c), "limited": _waited(blas.gemm, a, b, c, memory_limit=2 << 30)}
    for run in ours.values():
        _check(run, c, product)
    seconds, peer = _beside_xt(ours, functools.partial(nvidia.gemm, a, b, c), rounds=3)
    yield Row("gemm from pinned memory", "ms", 1e3 * seconds["free"], *peer, 1.3)
    yield Row("The same within 2 GiB, unlike the peer", "ms", 1e3 * seconds["limited"], *peer, 1)


def _from_numpy(nvidia, a, b, c, product):
    ours = {"given": lambda: blas.gemm(a, b, c), "new": lambda: blas.gemm(a, b)}
    _check(ours["given"], c, product)
    seconds = medians(ours, rounds=3)
    # The peer takes seconds a call, so it gets one at each of the sizes that can win.
    theirs, tile = min((_seconds(nvidia.gemm, a, b, c, tile), tile) for tile in TILE_SIZES[2:])
    peer = f"cuBLASXt, tile {tile}", 1e3 * theirs
    yield Row("gemm from NumPy's memory", "ms", 1e3 * seconds["given"], *peer, 4)
    yield Row("The same into a new array", "ms", 1e3 * seconds["new"])


def _syrk_and_trsm(nvidia, a, b, c):
    ours = _waited(blas.syrk, a, c)
    with tp.host_view(a) as values:
        expected = values @ values[0]
    _check(ours, c, expected)
    seconds, peer = _beside_xt({"ours": ours}, functools.partial(nvidia.syrk, a, c), rounds=3)
    yield Row("syrk from pinned memory", "ms", 1e3 * seconds["ours"], *peer, 1)

    with tp.host_view(a) as values:
        np.fill_diagonal(values, N)  # so that solving again and again neither overflows nor underflows
        first_row = values[0].copy()
    ours, expected = _waited(blas.trsm, a, b, b), tp.to_numpy(b[0])
    ours()
    with tp.host_view(b) as solution:
        np.testing.assert_allclose(first_row @ solution, expected, atol=1e-10)
    seconds, peer = _beside_xt({"ours": ours}, functools.partial(nvidia.trsm, a, b), rounds=3)
    yield Row("trsm from pinned memory", "ms", 1e3 * seconds["ours"], *peer, 1)
    yield Row("The same, until the call returns", "ms", 1e3 * _seconds(blas.trsm, a, b, b))
    tp.wait()


def blas_cholesky():
    import cupy

    n = 2 * N
    points, out, last_row = np.random.default_rng(0).random((n, 64)), np.empty((n, n)), []
    a, resident = blas.syrk(points, lower=True), cupy.asarray(points) @ cupy.asarray(points).T
    np.fill_diagonal(a, n)
    cupy.fill_diagonal(resident, n)

    def theirs():
        last_row[:] = [cupy.linalg.cholesky(resident)[-1].get()]

    seconds = medians({"ours": lambda: blas.cholesky(a, out, memory_limit=4 << 30, lower=True), "theirs": theirs}, 3)
    np.testing.assert_allclose(out[-1], last_row[0], atol=1e-10)  # It depends on every other row.
    peer = "cuSOLVER, on the device", 1e3 * seconds["theirs"]
    yield Row("Cholesky from NumPy's memory, n = 32,768, within 4 GiB", "ms", 1e3 * seconds["ours"], *peer, 0.6)


BENCHMARKS = [blas_products, blas_cholesky]
