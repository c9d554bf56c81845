"""Rows that teams take, in the product and in conjugate gradients."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from support.common import counted

import towpath as tp
from towpath import sparse
from towpath.sparse._matrix.long_rows import ROW_LIMIT, SEGMENT_LIMIT

COLUMNS = 3 * SEGMENT_LIMIT + 50
AROUND_THE_LIMITS = [limit + step for limit in (ROW_LIMIT, SEGMENT_LIMIT, 2 * SEGMENT_LIMIT) for step in (-1, 0, 1)]
UNEVEN = [COLUMNS, 0, 3, *AROUND_THE_LIMITS, 0, 1, 500, COLUMNS]


def random_values(count, dtype=float, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, count))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def with_row_lengths(lengths, dtype=float):
    random = np.random.default_rng(1)
    columns = np.concatenate([np.sort(random.choice(COLUMNS, length, replace=False)) for length in lengths])
    parts = (random_values(columns.size, dtype, seed=2), columns, np.cumsum([0, *lengths]))
    return scipy.sparse.csr_array(parts, shape=(len(lengths), COLUMNS))


def band(reach, n=300):
    offsets = np.arange(-reach, reach + 1)
    return scipy.sparse.diags_array(1 / (1.0 + abs(offsets)) ** 2, offsets=offsets, shape=(n, n))


def arrow(n=2 * SEGMENT_LIMIT + 9):
    """Positive definite, with a full row 5 and a row 9 that is one segment."""
    upper = scipy.sparse.diags([np.full(n - 1, -1.0)], [1], format="lil")
    upper[5, 6:] = random_values(n - 6) / 100
    upper[9, 10:400] = random_values(390) / 100
    return (upper + upper.T + scipy.sparse.diags(3.0 + np.arange(n) % 7)).tolil()


@pytest.mark.parametrize(("dtype", "x_dtype"), [(float, float), (np.float32, np.float32), (np.complex64, float)])
def test_rows_of_every_length(gpu, dtype, x_dtype):
    host, x = with_row_lengths(UNEVEN, dtype), random_values(COLUMNS, x_dtype)
    y = sparse.csr(host) @ x
    assert y.dtype == np.result_type(dtype, x_dtype)
    np.testing.assert_allclose(y, host.astype(complex) @ x, rtol=0, atol=2000 * np.finfo(y.dtype).eps)


@pytest.mark.parametrize(
    ("lengths", "launches"),
    [
        ([ROW_LIMIT] + [0] * 9, 1),
        ([30, 0, ROW_LIMIT] * 9, 1),
        ([ROW_LIMIT, 70, 300], 2),
        ([ROW_LIMIT + 1] * 300, 2),
        ([1, SEGMENT_LIMIT], 2),
        ([SEGMENT_LIMIT + 1] * 40, 3),
    ],
)
def test_only_long_rows_cost_launches_and_none_a_wait(gpu, lengths, launches):
    host, x = with_row_lengths(lengths), random_values(COLUMNS)
    matrix, on_device = sparse.csr(host), tp.asarray(x)
    with counted() as count:
        y = matrix @ on_device
    assert (count.launches, count.host_waits) == (launches, 0)
    np.testing.assert_allclose(y, host @ x, atol=1e-11)


@pytest.mark.parametrize("reach", [12, 40])
def test_small_teams_take_the_rows_of_a_wide_band(device, reach):
    host = band(reach)
    matrix, b = sparse.csr(sparse.csr(host, "cpu"), device), random_values(300)
    assert matrix._long_rows.takes_every_row == (device.kind != "cpu")
    x, info = sparse.cg(matrix, b, 1e-12)
    assert info.converged
    np.testing.assert_allclose(host @ tp.to_numpy(x), b, atol=1e-10)


@pytest.mark.parametrize(("value", "message"), [(7.0, "not symmetric"), (np.nan, "NaN or infinity")])
@pytest.mark.parametrize("full_rows", [0, 1])
def test_the_rows_of_small_teams_are_checked_too(gpu, value, message, full_rows):
    host = band(12).toarray()
    host[:full_rows] = host[:, :full_rows] = 0.01
    host[100, 103] = value
    with pytest.raises(ValueError, match=f"{message}: row 101, column 104 "):
        sparse.cg(host, np.ones(300))


def test_a_pickle_from_an_absent_gpu_multiplies_on_the_cpu():
    host, x = band(12), random_values(300)
    stored = pickle.dumps(sparse.csr(host, "sim:0")).replace(b"sim:0", b"sim:9")
    with tp.Queue("cpu"), pytest.warns(RuntimeWarning, match="loaded on cpu"):
        matrix = pickle.loads(stored)
    np.testing.assert_allclose(matrix @ x, host @ x, atol=1e-11)
    assert b"towpath.sparse._" not in stored  # Private modules may move.


@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(("part", "at", "value"), [("indices", 0, -1), ("indices", -1, 30), ("indptr", 1, 10**9)])
def test_an_index_outside_the_matrix_is_refused(form, part, at, value):
    host = band(2, 30).asformat(form)
    np.testing.assert_array_equal(sparse.csr(host, "cpu").diagonal(), host.diagonal())
    getattr(host, part)[at] = value
    with pytest.raises(ValueError, match="index arrays do not fit its shape"):
        sparse.csr(host)


def test_a_recorded_product_follows_its_vector(device):
    host, x = with_row_lengths(UNEVEN), tp.zeros(COLUMNS)
    matrix = sparse.csr(host)
    with tp.record() as product:
        y = matrix @ x
    for seed in range(2):
        x[...] = values = random_values(COLUMNS, seed=seed)
        product.replay()
        np.testing.assert_allclose(y, host @ values, atol=1e-11)


def test_threads_share_a_matrix_and_get_the_same_bits(device):
    matrix = sparse.csr(with_row_lengths(UNEVEN))
    vectors = [tp.asarray(random_values(COLUMNS, seed=seed)) for seed in range(4)]
    alone = [tp.to_numpy(matrix @ x) for x in vectors]

    def multiply(x):
        with tp.Queue():
            return [matrix @ x for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        for products, expected in zip(pool.map(multiply, vectors), alone, strict=True):
            for y in products:
                np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(("lengths", "launches"), [([500, 2], 2), (UNEVEN, 3)])
def test_long_rows_move_with_the_matrix(gpu, lengths, launches):
    host, x = with_row_lengths(lengths), random_values(COLUMNS)
    moved, on_device = sparse.csr(sparse.csr(host, "cpu"), gpu), tp.asarray(x)
    with counted() as count:
        y = moved @ on_device
    assert (y.device, count.launches) == (gpu, launches)
    np.testing.assert_allclose(y, host @ x, atol=1e-11)


def test_an_arrow_matrix_is_solved_as_in_scipy(gpu):
    host = arrow().tocsr()
    matrix, b, steps = sparse.csr(host), random_values(host.shape[0]), []
    expected, _ = scipy.sparse.linalg.cg(host, b, rtol=1e-11, callback=steps.append)
    x, info = sparse.cg(matrix, b, 1e-11, preconditioner=None)
    assert info.converged and info.iterations == len(steps) > 16
    assert info.relative_residual == pytest.approx(np.linalg.norm(b - host @ expected) / np.linalg.norm(b), rel=0.01)
    np.testing.assert_allclose(x, expected, atol=1e-13)

    launches = []
    for maxiter in (1, 17):
        with counted() as count:
            sparse.cg(matrix, b, 0, maxiter, None)
        launches.append(count.launches)
    assert launches[1] - launches[0] == 5 * 16


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({(5, 4100): 7.0}, "not symmetric: row 6, column 4101 "),
        ({(9, 5): 7.0}, "not symmetric: row 6, column 10 "),  # both rows are long
        ({(9, 5): 7.0, (1, 2): 7.0}, "not symmetric: row 2, column 3 "),
        ({(9, 9): np.nan}, "NaN or infinity: row 10, column 10 "),
    ],
)
def test_the_first_bad_entry_is_named(gpu, changes, message):
    host = arrow()
    for place, value in changes.items():
        host[place] = value
    with pytest.raises(ValueError, match=message):
        sparse.cg(host, np.ones(host.shape[0]))
