"""Building matrices on a device, and their operations, against SciPy."""

import copy

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import towpath as tp
from towpath import sparse
from towpath.compressed import product_batches
from towpath.sparse._matrix.product import multiply_values
from towpath.sparse._matrix.transpose import transposed


def random_matrix(rows, columns, per_row, dtype=float, seed=0):
    """Its values are small whole numbers, so that sums are exact in any order."""
    random = np.random.default_rng(seed)
    count = int(rows * per_row) if columns else 0
    real, imaginary = random.integers(1, 9, (2, count))
    values = (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)
    places = random.integers(0, max(rows, 1), count), random.integers(0, max(columns, 1), count)
    return scipy.sparse.coo_array((values, places), shape=(rows, columns)).tocsr()


def arrow(n):
    matrix = scipy.sparse.lil_array(2 * scipy.sparse.eye(n))
    matrix[3, :] = np.arange(1, n + 1)
    matrix[::2, 5] = 3
    return matrix.tocsr()


def assert_same(matrix, expected):
    expected = scipy.sparse.csr_array(expected, copy=True)
    expected.sum_duplicates()
    assert (matrix.shape, matrix.dtype, matrix.nnz) == (expected.shape, expected.dtype, expected.nnz)
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(tp.to_numpy(getattr(matrix, name)), getattr(expected, name))
    x = np.arange(expected.shape[1], dtype=float) % 3
    np.testing.assert_array_equal(matrix.matvec(x), expected @ x)


@pytest.mark.parametrize(("shape", "count"), [((40, 30), 500), ((3, 900), 1500), ((1, 1), 300), ((5, 0), 0)])
def test_coordinates_are_sorted_and_repeats_added(device, shape, count):
    random = np.random.default_rng(0)
    row, column = (random.integers(0, max(size, 1), count) for size in shape)
    values = random.integers(1, 9, count)
    matrix = sparse.csr((tp.asarray(values), (tp.asarray(row), tp.asarray(column))), shape=shape)
    assert matrix.device == device
    assert_same(matrix, scipy.sparse.coo_array((values.astype(float), (row, column)), shape=shape))


def test_repeats_are_added_in_the_order_given(device):
    random = np.random.default_rng(0)
    row, column = random.integers(0, 4, (2, 2000))
    values = random.standard_normal(2000) * 10.0 ** random.integers(-8, 8, 2000)
    expected = np.zeros((4, 4))
    np.add.at(expected, (row, column), values)
    np.testing.assert_array_equal(tp.to_numpy(sparse.csr((values, (row, column))).toarray()), expected)


def test_compressed_arrays_may_be_unsorted_and_are_copied(device):
    data, indices, indptr = tp.asarray([1.0, 2, 3, 4]), tp.asarray([2, 0, 2, 1]), tp.asarray([0, 3, 3, 4])
    matrix = sparse.csr((data, indices, indptr))
    data[...] = indices[...] = 0
    assert_same(matrix, np.array([[2.0, 0, 4], [0, 0, 0], [0, 4, 0]]))


@pytest.mark.parametrize(
    ("given", "shape", "error", "message"),
    [
        (([1.0], ([2], [0])), (2, 2), ValueError, "row index 2 is beyond the matrix's 2 rows"),
        (([1.0], ([0], [-1])), None, ValueError, "column index -1 is negative"),
        (([1.0], ([0, 1], [0])), None, ValueError, "data has 1 elements but row has 2"),
        (([1.0], ([0.0], [0])), None, TypeError, "row holds float64"),
        (([[1.0]], ([0], [0])), None, ValueError, "data has shape"),
        (([1.0], ([0], [0])), (2.5, 2), TypeError, "two integers"),
        (([1.0], ([0], [0])), (-1, 2), ValueError, "negative"),
        (([1.0], ([0], [0])), (2, 2**62), ValueError, "too many to sort"),
        (([1.0, 2], [0, 1], [0, 2, 1, 2]), None, ValueError, "never fall"),
        (([1.0, 2], [0, 1], [1, 2]), None, ValueError, "start at 0"),
        (([1.0, 2], [0, 1], [0, 1]), None, ValueError, "number of entries, 2"),
        (([1.0, 2], [0, 1], [0, 2]), (2, 2), ValueError, "2 rows need 3"),
        (([1.0, 2], [0, 2], [0, 2]), (1, 2), ValueError, "column index 2"),
        ((3, 3), None, TypeError, "A tuple for csr"),
        (np.eye(2), (3, 3), ValueError, "Leave shape out"),
    ],
)
def test_bad_arrays_are_refused(given, shape, error, message):
    with pytest.raises(error, match=message):
        sparse.csr(given, "cpu", shape=shape)


PAIRS = {
    "short rows": lambda: (random_matrix(300, 200, 3), random_matrix(200, 250, 3, seed=1)),
    "many products for few columns": lambda: (random_matrix(9, 200, 90), random_matrix(200, 50, 9, seed=1)),
    "rows that overflow their tables": lambda: (arrow(400), arrow(400)),
    "rows that overflow the largest table": lambda: (random_matrix(2, 4, 9), random_matrix(4, 9000, 2000)),
    "mixed dtypes": lambda: (random_matrix(20, 30, 3, np.complex64), random_matrix(30, 10, 3)),
    "no rows": lambda: (random_matrix(0, 4, 2), random_matrix(4, 3, 2)),
    "no inner axis": lambda: (random_matrix(3, 0, 2), random_matrix(0, 4, 2)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_product_and_transpose(device, name, monkeypatch):
    monkeypatch.setattr(product_batches, "batch_limit", lambda engine: 5000)
    a, b = PAIRS[name]()
    assert_same(sparse.csr(a) @ sparse.csr(b), a @ b)
    assert_same(sparse.csr(a).T, a.T)
    assert_same(sparse.csr(a).H, a.conj().T)


def test_product_keeps_entries_that_cancel(device):
    assert (sparse.csr(np.array([[1.0, 1]])) @ sparse.csr(np.array([[1.0], [-1]]))).data.tolist() == [0]


def test_patterns_take_new_values_without_waiting(device):
    host = random_matrix(60, 50, 6)
    a = sparse.csr(host)
    transpose, order = transposed(a)
    product = a @ transpose
    host.data = np.random.default_rng(0).standard_normal(host.nnz)
    a.data = host.data
    with tp.record() as update:
        transpose.data = a.data[order]
        multiply_values(a, transpose, product)
    update.replay()
    np.testing.assert_allclose(tp.to_numpy(product.toarray()), (host @ host.T).toarray(), atol=1e-13)
    assert product.data.tolist() == (a @ a.T).data.tolist()


def test_values_change_in_place_and_copies_do_not(device):
    host = random_matrix(20, 30, 4)
    matrix, x = sparse.csr(host), np.arange(20.0)
    copies = [sparse.csr(matrix), matrix.copy(), copy.copy(matrix), matrix.astype(float), 1 * matrix, 0 + matrix]
    exported, data = matrix.to_scipy(), matrix.data
    assert (x @ matrix).tolist() == (x @ host).tolist()
    matrix.data *= 2
    matrix *= 6
    matrix /= 4
    assert matrix.data is data
    assert_same(matrix, 3 * host)
    assert (x @ matrix).tolist() == (3 * x @ host).tolist()
    for unchanged in [*copies, sparse.csr(exported)]:
        assert_same(unchanged, host)
    for indexes in (matrix.indices, matrix.indptr):
        with pytest.raises(ValueError, match="read-only"):
            indexes[0] = 10**6


def test_sums_and_scaling(device):
    a, b = random_matrix(20, 30, 4), random_matrix(20, 30, 4, complex, seed=1)
    A, B = sparse.csr(a), sparse.csr(b)
    assert_same(A + B, a + b)
    assert_same(a - B, a - b)
    assert_same(A - 2 * A, -a)
    assert_same(sum([A, A / 2]), 1.5 * a)
    assert_same(np.float64(2) * A * tp.asarray(1j), 2j * a)
    assert_same(tp.asarray(2.0) * A, 2 * a)
    assert_same(a.T @ A, a.T @ a)
    for axis in (None, 0, 1, -1):
        assert B.sum(axis).tolist() == b.sum(axis).tolist()


@pytest.mark.parametrize("host", [random_matrix(20, 30, 4, complex), arrow(200)], ids=["short rows", "long rows"])
def test_dense_operands_on_either_side(device, host):
    matrix, (rows, columns) = sparse.csr(host), host.shape
    right, left = np.arange(3.0 * columns).reshape(-1, 3), np.arange(3.0 * rows).reshape(3, -1)
    assert (matrix @ right).tolist() == (host @ right).tolist()
    assert (tp.asarray(left) @ matrix).tolist() == (left @ host).tolist()
    assert (left[1] @ matrix).tolist() == (left[1] @ host).tolist()
    assert matrix.rmatvec(1j * left[1]).tolist() == (host.conj().T @ (1j * left[1])).tolist()
    assert matrix.toarray().tolist() == host.toarray().tolist()
    assert isinstance(matrix.matvec(tp.asarray(right[:, 0])), tp.Array)


def test_scipy_takes_the_matrix(device):
    host = scipy.sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(30, 30))
    matrix, b = sparse.csr(host), np.arange(30.0)
    for solver in ("cg", "gmres", "bicg", "lsqr"):
        x = getattr(scipy.sparse.linalg, solver)(matrix, b)[0]
        np.testing.assert_allclose(host @ x, b, atol=1e-2)
    largest = scipy.sparse.linalg.eigsh(matrix, k=2, v0=b, return_eigenvectors=False)
    np.testing.assert_allclose(sorted(largest), np.linalg.eigvalsh(host.toarray())[-2:])


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("A @ A", ValueError, r"Shapes \(2, 3\) and \(2, 3\) cannot be multiplied"),
        ("A @ np.ones((2, 2))", ValueError, "cannot be multiplied"),
        ("np.ones(3) @ A", ValueError, "cannot be multiplied"),
        ("A + A.T", ValueError, "cannot be added"),
        ("A + 1", TypeError, "Only a sparse matrix"),
        ("A * A", TypeError, "use @"),
        ("np.ones(3) * A", TypeError, "by one number"),
        ("A *= 1j", TypeError, "cannot hold complex"),
        ("A.data = 1j * A.data", TypeError, "cannot hold complex"),
        ("A.data = np.ones(5)", ValueError, "the matrix stores 6"),
        ("A.astype(int)", TypeError, "not int64"),
        ("A + sparse.csr(A, 'sim:0')", tp.DeviceError, "the other is on sim:0"),
        ("sparse.csr((A.data.to_device('sim:0'), A.indices, A.indptr))", tp.DeviceError, "data is on sim:0 but"),
        ("with tp.record(): A.T", RuntimeError, "A.T, which waits"),
    ],
)
def test_bad_operands_are_refused(statement, error, message):
    with pytest.raises(error, match=message):
        exec(statement, {"A": sparse.csr(np.ones((2, 3)), "cpu"), "np": np, "tp": tp, "sparse": sparse})
