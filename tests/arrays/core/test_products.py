"""`matmul` by each of its ways: fused kernels, NumPy's loop, cuBLAS and tiles. Also its reductions."""

import itertools

import numpy as np
import pytest
from support.common import counted

import towpath as tp
from towpath.backends.contract import Blas
from towpath.backends.gpu.device import Stream
from towpath.parallel import dense


def operand(*shape, dtype="f8", seed=0):
    """Of small whole numbers, so that every order of adding them gives the same bits."""
    parts = np.random.default_rng([seed, *shape]).integers(-3, 4, (2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def assert_same(got, expected):
    got = tp.to_numpy(got)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(got, expected)


@pytest.fixture
def blas_calls(monkeypatch):
    calls, call_blas = [], Stream.call_blas
    monkeypatch.setattr(Stream, "call_blas", lambda stream, call: (calls.append(call), call_blas(stream, call)))
    return calls


# An expression in a and b, their shapes, and on a GPU the calls to BLAS and the kernels that it takes.
LARGE = [
    ("a @ b", (170, 180), (180, 190), 1, 0),
    ("a.T @ b", (180, 170), (180, 190), 1, 0),
    ("a @ b.T", (170, 180), (190, 180), 1, 0),
    ("a[3:, 1:181] @ b[::2, 2:-2].T", (173, 200), (380, 184), 1, 0),
    ("2 * a @ (b * 0.5)", (170, 180), (180, 190), 1, 0),
    ("2.0**20 * a @ b", (170, 180), (180, 190), 1, 1),
    ("(a + 1) @ b", (170, 180), (180, 190), 1, 1),
    ("a[::-1] @ b[:, ::2]", (170, 180), (180, 380), 1, 0),
    ("a @ b", (9, 80, 70), (9, 70, 90), 1, 0),
    ("a[::-1] @ b.mT", (9, 80, 70), (9, 90, 70), 1, 0),
    ("a @ b", (80, 70), (9, 70, 90), 1, 0),
    ("a[:, 1:] @ b", (9, 81, 70), (70, 90), 1, 0),
    ("a @ b", (20, 30, 1, 90), (90, 80), 1, 0),
    ("a @ b", (80, 90), (20, 30, 90, 1), 1, 0),
    ("a @ b", (3, 4, 80, 70), (3, 4, 70, 90), 1, 0),
    ("a @ b", (3, 1, 80, 70), (4, 70, 90), 3, 0),
    ("a.transpose(0, 2, 1, 3) @ b", (3, 80, 4, 70), (3, 4, 70, 90), 3, 0),
]


@pytest.mark.parametrize(("expression", "left", "right", "calls", "kernels"), LARGE)
def test_a_large_product(device, monkeypatch, blas_calls, expression, left, right, calls, kernels):
    a, b = operand(*left), operand(*right, seed=1)
    arrays = {"a": tp.asarray(a), "b": tp.asarray(b)}
    tiled, multiply = [], dense.multiply
    monkeypatch.setattr(dense, "multiply", lambda *args: (tiled.append(args), multiply(*args)))
    with counted() as grown:
        product = eval(expression, arrays)
    assert_same(product, eval(expression, {"a": a, "b": b}))
    if device.kind != "cpu" and not product._engine.offers(Blas):
        assert (len(tiled), grown.host_waits) == (calls, 0)
    elif device.kind != "cpu":
        assert len(blas_calls) == calls and grown.host_waits == 0
        assert grown.launches == kernels or "::-1" in expression  # BLAS needs a copy of what runs backwards.


@pytest.mark.parametrize("dtype", ["f4", "c8", "c16", "i2", "?"])
@pytest.mark.parametrize("stack", [(), (2,)])
def test_a_large_product_of_each_dtype(device, dtype, stack):
    a, b = operand(*stack, 170, 180, dtype=dtype), operand(*stack, 180, 150, dtype=dtype)
    factor = 1 + 2j if dtype[0] == "c" else 3 if dtype != "?" else True
    assert_same(factor * tp.asarray(a) @ tp.asarray(b), factor * a @ b)


@pytest.mark.parametrize("expression", ["a @ x[:900]", "x[:700] @ a", "a.T @ x[:700, None]", "x[None, :900] @ a.T"])
def test_a_matrix_times_a_vector_absorbs_a_pending_matrix(device, expression):
    a, x = operand(700, 900), operand(900)
    matrix, vector = tp.asarray(a), tp.asarray(x)
    pending = 2 * (matrix.T if "a.T" in expression else matrix) + 1
    in_use = tp.counters().bytes_in_use
    product = eval(expression.replace("a.T", "a"), {"a": pending, "x": vector})
    assert tp.counters().bytes_in_use - in_use < a.nbytes / 10
    assert_same(product, eval(expression, {"a": 2 * a + 1, "x": x}))


@pytest.mark.parametrize(
    "shapes", [((64, 64), (64, 64)), ((600,), (600, 500)), ((50, 40), (40,)), ((9,), (9,)), ((500, 3, 3), (500, 3, 3))]
)
def test_a_small_product_is_one_kernel(gpu, shapes):
    a, b = (operand(*shape) for shape in shapes)
    x, y = tp.asarray(a), tp.asarray(b)
    with counted() as grown:
        product = x @ y
    assert grown.launches == 1
    assert_same(product, a @ b)


def test_small_products_on_the_cpu_have_the_bits_of_numpy():
    tp.init("cpu")
    a, b = np.random.default_rng(0).standard_normal((2, 50, 50))
    for expression in ("a @ b", "a.T @ b[3]", "b[3] @ a", "a[4] @ b[:, 7]", "a[:3, :3] @ b[:3, :9:2]"):
        assert_same(eval(expression, {"a": tp.asarray(a), "b": tp.asarray(b)}), eval(expression))


@pytest.mark.parametrize("transposed", [False, True])
def test_single_precision_is_as_accurate_as_numpy(device, transposed):
    a = np.random.default_rng(0).random((20, 100_000), "f4")
    a, x = np.ascontiguousarray(a.T).T if transposed else a, a[0]
    exact = a.astype("f8") @ x
    error = abs(tp.to_numpy(tp.asarray(a) @ tp.asarray(x)) - exact).max()
    assert error <= max(abs(a @ x - exact).max(), np.spacing(np.float32(exact.max())))


@pytest.mark.parametrize("factor", [0.0, np.inf, 1e-300])
def test_an_extreme_factor_acts_on_the_terms(device, factor):
    a = np.full((170, 170), 1e200)
    a[0, :2] = np.nan, 0
    x = tp.asarray(a)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(tp.to_numpy(factor * x @ x), factor * a @ a)


@pytest.mark.parametrize("size", [4, 170])
def test_a_contiguous_out_takes_no_temporary(device, size):
    a = operand(size + 1, size)
    x, out = tp.asarray(a), tp.empty((size, size))
    assert tp.matmul(x.T, x, out=out) is out
    assert tp.memory_usage().cached == 0
    assert_same(out, a.T @ a)


@pytest.mark.parametrize("size", [4, 170])
def test_out_may_be_under_a_pending_operand(device, size):
    a = operand(size, size)
    x, y = tp.asarray(a), tp.asarray(a.T.copy())
    tp.matmul(2 * x, y, out=x)
    y @= y
    assert_same(x, 2 * a @ a.T)
    assert_same(y, a.T @ a.T)


@pytest.mark.parametrize("size", [4, 170])
def test_products_can_be_recorded(device, size):
    shift = np.roll(np.eye(size), 1, axis=0)
    a, x = operand(size, size), operand(size)
    matrix, vector, step = tp.asarray(a), tp.asarray(x), tp.asarray(shift)
    with tp.record() as steps:
        matrix[...] = 2 * step @ matrix
        vector += matrix @ step[0]
    assert_same(matrix, a)
    steps.replay(2)
    with tp.Queue():
        steps.replay()
    for _ in range(3):
        a = 2 * shift @ a
        x = x + a @ shift[0]
    assert_same(matrix, a)
    assert_same(vector, x)


@pytest.mark.parametrize("op", ["sum", "prod", "max", "any"])
def test_small_reductions_along_any_axes(op):
    """The CPU's interpreter must start each total once, whichever loop it runs innermost."""
    tp.init("cpu")
    for dtype, shape in itertools.product(["f4", "i1"], [(3, 40, 2), (20, 2, 17), (2, 1, 5)]):
        a = operand(*shape, dtype=dtype).clip(-1, 1)
        x = tp.asarray(a)
        for axes, order in itertools.product([0, 1, 2, (0, 1), (0, 2), (1, 2)], [(0, 1, 2), (2, 0, 1)]):
            got = getattr(-x.transpose(order)[::-1], op)(axis=axes)
            assert_same(got, getattr(-a.transpose(order)[::-1], op)(axis=axes))
