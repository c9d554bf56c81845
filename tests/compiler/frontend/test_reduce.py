"""`parallel_reduce`."""

import math

import numpy as np
import pytest

import towpath as tp


def element(i, x):
    return x[i]


def both(i, x):
    return x[i], x[i] > 2


def test_a_tuple_of_sums_has_numpys_dtypes(device):
    def terms(i, x):
        return x[i] > 2, np.int8(x[i]), np.uint8(x[i]), np.float32(x[i]), x[i] * 0.5, np.complex64(x[i] * 1j), 1j + i

    x = np.arange(3000) % 101
    columns = zip(*(terms(i, x) for i in range(len(x))), strict=True)
    for found, column in zip(tp.parallel_reduce(len(x), terms, tp.asarray(x)), columns, strict=True):
        np.testing.assert_array_equal(tp.to_numpy(found), np.sum(column), strict=True)
    assert [total.item() for total in tp.parallel_reduce(0, terms, tp.asarray(x))] == [0] * 7


def test_sums_repeat_bit_for_bit_at_any_length(device):
    x = np.random.default_rng(0).standard_normal(300_007)
    on_device = tp.asarray(x)
    for n in (1, 31, 33, 256, 257, 2049, len(x)):
        (total,) = {tp.parallel_reduce(n, element, on_device).item() for _ in range(4)}
        assert total == pytest.approx(math.fsum(x[:n]), abs=1e-9)


def test_a_long_float32_sum_stays_accurate(device):
    n = 2**25 + 2**22
    assert tp.parallel_reduce(n, lambda i: np.float32(1)).item() == pytest.approx(n, rel=1e-5)


def test_dtype_converts_each_term(either_way):
    x = tp.asarray([100.75, 100.75, 0.5])
    assert tp.parallel_reduce(3, element, x, dtype=tp.int8).item() == -56
    sums = tp.parallel_reduce(3, both, x, op=("sum", "sum"), dtype=(None, bool))
    assert [(total.dtype, total.item()) for total in sums] == [(np.float64, 202), (np.bool_, True)]


def test_out(device):
    x, totals, count = tp.asarray(np.float32([2**24, 1, 1, 1])), tp.full(3, 7.0), tp.full((), 7, tp.int32)
    out = (totals[1, ...], count)
    assert tp.parallel_reduce(4, both, x, out=out) is out
    assert (totals.tolist(), count.item()) == ([7, 2**24 + 3, 7], 1)
    tp.parallel_reduce(0, both, x, out=out)
    assert (totals.tolist(), count.item()) == ([7, 0, 7], 0)


def test_a_reduction_may_write_arrays_and_read_its_out(device):
    def step(i, j, x, last):
        x[i, j] += last
        return x[i, j]

    x, last = tp.zeros((30, 700)), tp.ones(())
    for _ in range(2):
        tp.parallel_reduce(x.shape, step, x, last, out=last)
    assert last.item() == 21000 * 21001


@pytest.mark.parametrize(
    ("kernel", "options", "error", "message"),
    [
        (element, lambda: {"op": "product"}, ValueError, "not available"),
        (element, lambda: {"op": ["sum"]}, ValueError, "not available"),
        (element, lambda: {"op": ()}, tp.CompileError, "is for 0"),
        (element, lambda: {"dtype": "float128"}, TypeError, "float128"),
        (element, lambda: {"dtype": [float]}, TypeError, None),
        (element, lambda: {"out": np.zeros(())}, TypeError, "0-d Towpath array"),
        (element, lambda: {"out": tp.zeros(1)}, ValueError, "not 0-d"),
        (element, lambda: {"out": tp.zeros(2)[0]}, ValueError, "read-only"),
        (element, lambda: {"out": tp.zeros((), tp.int64)}, tp.CompileError, "does not fit"),
        (element, lambda: {"out": tp.zeros((), device="sim:0")}, tp.DeviceError, "'out' is on sim:0"),
        (both, lambda: {"out": tp.zeros(())}, tp.CompileError, "returns 2 terms"),
        (both, lambda: {"out": (tp.zeros(()), None)}, TypeError, "NoneType"),
        (both, lambda: {"op": ("sum",) * 2, "dtype": (float,) * 3}, ValueError, "different numbers"),
        (lambda i, x: None, dict, tp.CompileError, "returns None"),
        (lambda i, x: x, dict, tp.CompileError, "returns a 1-d array"),
        (lambda i, x: (1, (2, 3)), dict, tp.CompileError, "tuple of numbers"),
        (lambda i, x: 1j, lambda: {"dtype": float}, tp.CompileError, "complex"),
    ],
)
def test_bad_arguments(cpu, kernel, options, error, message):
    with pytest.raises(error, match=message):
        tp.parallel_reduce(3, kernel, tp.ones(3), **options())
