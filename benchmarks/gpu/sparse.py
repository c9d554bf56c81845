"""The sparse product on matrices with long rows, beside an even matrix and CuPy."""

import cupy
import cupyx.scipy.sparse
import numpy as np
import scipy.sparse
from harness.measure import Row, medians, repeated

import towpath as tp
from towpath import sparse

PRODUCTS = 10  # in one timing


def long_rows(n=5_000_000):
    """Times products with rows of several lengths. Every matrix has n columns and 10 n entries."""
    even = _product_seconds(_banded(n, n, 10))
    yield _beside_cupy("Sparse product, 10 entries a row", even)
    long = _product_seconds(scipy.sparse.vstack([_scattered(8, n, 5 * n // 8), _banded(n, n, 5)], format="csr"))
    yield _beside_cupy("The same, half its entries in 8 rows", long)
    yield Row("Long rows, over even ones", "", long["ours"] / even["ours"], target=2)
    for length in (27, 200, 5000):
        yield _beside_cupy(
            f"The same, {length:,} entries a row", _product_seconds(_banded(10 * n // length, n, length))
        )


def _beside_cupy(work, seconds):
    return Row(work, "µs", seconds["ours"] * 1e6, "cupyx.scipy", seconds["theirs"] * 1e6)


def _banded(rows, columns, length):
    first = np.linspace(0, columns - length, rows).astype(np.int32)
    return _with_columns(first[:, None] + np.arange(length, dtype=np.int32), columns)


def _scattered(rows, columns, length):
    """Each row's entries lie at random over all the columns."""
    random = np.random.default_rng(0)
    edges = np.arange(length + 1) * columns // length
    return _with_columns(random.integers(edges[:-1], edges[1:], (rows, length), dtype=np.int32), columns)


def _with_columns(row_columns, columns):
    rows, length = row_columns.shape
    values = np.random.default_rng(1).random(row_columns.size)
    start = np.arange(rows + 1, dtype=np.int32) * length
    return scipy.sparse.csr_matrix((values, row_columns.ravel(), start), shape=(rows, columns))


def _product_seconds(host):
    x = np.random.default_rng(2).random(host.shape[1])
    ours, our_x = sparse.csr(host), tp.asarray(x)
    theirs, their_x = cupyx.scipy.sparse.csr_matrix(host), cupy.asarray(x)
    expected = host @ x
    np.testing.assert_allclose(tp.to_numpy(ours @ our_x), expected, rtol=1e-10)
    np.testing.assert_allclose((theirs @ their_x).get(), expected, rtol=1e-10)
    runs = {
        "ours": repeated(PRODUCTS, lambda: ours @ our_x, then=tp.wait),
        "theirs": repeated(PRODUCTS, lambda: theirs @ their_x, then=cupy.cuda.runtime.deviceSynchronize),
    }
    return {name: seconds / PRODUCTS for name, seconds in medians(runs, rounds=7).items()}


BENCHMARKS = [long_rows]
