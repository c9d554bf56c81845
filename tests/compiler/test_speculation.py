"""Loops that check values, or divide Python ints, give Python's results and store nothing that Python would not."""

import math

import numpy as np
import pytest

import towpath as tp

N = 1500  # more than one piece, both of a kernel's own loop and of a loop within it


def in_python(count, kernel, *arrays):
    copies = [array.copy() for array in arrays]
    for i in range(count):
        kernel(i, *copies)
    return [array.tolist() for array in copies]


def launched(count, kernel, *arrays):
    copies = [tp.asarray(array) for array in arrays]
    tp.parallel_for(count, kernel, *copies)
    return [array.tolist() for array in copies]


def in_place(i, x, out):
    out[i] = out[i] + int(x[i])
    x[i] = math.floor(-x[i]) // 3


def in_a_branch(i, x, out):
    if x[i] > 0:
        out[i] = x[i]
    elif x[i] < -50:
        return
    x[i] = round(x[i])


def reading_back(i, x, out):
    out[i] = x[i]
    x[i] = out[i] // 2


def in_a_loop(i, x, out):
    last = 0.0
    for k in range(3, len(x)):
        if int(x[k]) % 5 == 0:
            last = x[k]
            continue
        out[k] = x[k]
    x[0] = last


@pytest.mark.parametrize("large", [7.5, 2.0**51, -(2.0**60)])
@pytest.mark.parametrize(("kernel", "count"), [(in_place, N), (in_a_branch, N), (reading_back, N), (in_a_loop, 1)])
def test_floats_of_any_size_become_the_ints_that_python_makes(device, kernel, count, large):
    x = np.random.default_rng(0).uniform(-100, 100, N)
    x[[300, N - 2]] = large
    assert launched(count, kernel, x, np.arange(N)) == in_python(count, kernel, x, np.arange(N))


def convert(i, x, out):
    out[i] = x[i]


def convert_all(i, x, out):
    for k in range(len(x)):
        out[k] = x[k]


@pytest.mark.parametrize(("kernel", "count"), [(convert, N), (convert_all, 1)])
@pytest.mark.parametrize(("source", "target"), [("float64", "int32"), ("float32", "int8"), ("int64", "int16")])
def test_the_ends_of_a_dtype_fit_and_a_fault_stores_no_wrong_value(device, kernel, count, source, target):
    limits, x = np.iinfo(target), np.full(N, 5, source)
    x[:2] = limits.min, limits.max
    assert launched(count, kernel, x, np.ones(N, target))[1] == x.tolist()
    for wrong in (limits.min - 1, limits.max + 1):
        x[:2], x[700] = 5, wrong
        out = tp.ones(N, target)
        with pytest.raises(OverflowError, match=target):
            tp.parallel_for(count, kernel, tp.asarray(x), out)
            tp.wait()
        assert out.tolist()[700] == 1
        assert set(out.tolist()) <= {1, 5}


def divide(i, a, b, out):
    out[i] = int(a[i]) / int(b[i]) + 0 / int(b[i])


def divide_counters(i, a, b, out):
    out[i] = (2**53 - 700 + i) / 7


def divide_in_a_loop(i, a, b, out):
    for k in range(len(a)):
        out[k] = int(a[k]) / 10**9


@pytest.mark.parametrize(("kernel", "count"), [(divide, N), (divide_counters, N), (divide_in_a_loop, 1)])
def test_a_quotient_of_ints_is_rounded_once(either_way, kernel, count):
    random = np.random.default_rng(0)
    a, b = random.integers(-(2**63), 2**63, (2, N)) >> random.integers(0, 16, (2, N))
    b >>= random.integers(0, 64, N)
    b[b == 0] = 3
    a[:4], b[:4] = (-(2**63), -(2**63), 1, 2**53 + 1), (-1, -(2**63), 2**63 - 1, 1)
    assert launched(count, kernel, a, b, np.zeros(N)) == in_python(count, kernel, a, b, np.zeros(N))
