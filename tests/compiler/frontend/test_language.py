"""Statements, variables and helpers mean what they do in plain Python."""

import math

import numpy as np
import pytest
from support.common import assert_as_in_python

import towpath as tp


def loops(i, out):
    total, k = 0, -1
    for k in range(i):
        if k % 3 == 0:
            continue
        for m in range(k, -2, -2):
            if m == 5:
                break
            m += 100
            total += m
        else:
            if k == 8:
                break
            continue
        total *= 2
    else:
        total = -total
    n = i
    for _ in range(n):
        n -= 2
    while True:
        n += 3
        if n > 7:
            break
    while n < i:
        n += 1
        if n == 11:
            return
    else:
        n = -n
    out[i, 0], out[i, 1], out[i, 2] = total, k, n


def bump(out, i, by):
    out[i, 0] = out[i, 0] * 10 + by
    return by


def order_of_evaluation(i, out):
    out[i, 1] = bump(out, i, 1) + out[i, 0] * bump(out, i, 2)
    out[i, bump(out, i, 2)] = bump(out, i, 3)
    out[i, 0] += bump(out, i, 4)
    out[i, 3] = i > 2 and bump(out, i, 5) or bump(out, i, 0) or 7  # noqa: RUF021
    out[i, 4] = bump(out, i, 1) < i < bump(out, i, 4)
    k = 5
    k, out[i, k] = 6, k
    a = b = k + i
    a, b = b + 1, a
    out[i, 7] = a * 100 + b


def spread(first, *rest, scale=2, shift=(1, 2)):
    for term in rest:
        first += term
    return first * scale + shift[1], (len(rest), first)


def tuples(i, x, out):
    rows, columns = x.shape
    pair = (i, 2.5)
    for _ in range(i):
        pair = (pair[1], pair[0] + 1)
    total, (count, _) = spread(*pair, 3, scale=i)
    row = x[i % rows]
    for element in row:
        total += element
    out[i, 0] = total + count + x.size + x.ndim + len(row) + x.shape[i % 2] + columns
    out[i, 1] = (1, 2.5, i)[i % 3 - 1] + max(pair) + (i in (1, 4)) + (i not in pair) + row[-1]


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (loops, [np.zeros((14, 3), int)]),
        (order_of_evaluation, [np.zeros((14, 8), int)]),
        (tuples, [np.arange(12.0).reshape(3, 4), np.zeros((14, 2))]),
    ],
)
def test_statements(device, monkeypatch, function, args):
    assert_as_in_python(function, 14, *args)
    monkeypatch.setenv("TOWPATH_INTERPRET", "1")
    assert_as_in_python(function, 14, *args)


def test_a_constant_test_compiles_one_side(either_way):
    def weighted(i, x, weights=None):
        value = x[i] if x.ndim == 1 else x[i, 0]
        if weights is not None:
            value *= weights[i]
        return value

    x = tp.asarray([2.0, 3.0])
    assert tp.parallel_reduce(2, weighted, x).item() == 5
    assert tp.parallel_reduce(2, weighted, x.reshape(2, 1), x).item() == 13


def test_python_ints_have_64_bits(either_way):
    def wrapped(i, n):
        return n * n * 2 + 5, n / 2**64, 2**-i, np.uint64(n) * (2**64 - 1), np.cbrt(2**63) > 0

    sums = tp.parallel_reduce(range(2, 3), wrapped, 2**32)
    assert [total.item() for total in sums] == [5, 2.0**-32, 0.25, 2**64 - 2**32, 1]
    with pytest.raises(OverflowError, match="64 bits"):
        tp.parallel_reduce(1, wrapped, 2**63)


def test_nan_is_in_no_tuple(either_way):
    assert tp.parallel_reduce(1, lambda i, x: x in (x, 1.0), math.nan).item() == 0


def test_names_that_mean_something_in_c_or_are_not_ascii(device, load):
    module = load("""
        NULL, errno = 2, 3
        def main(double, __global__): return double * __global__
        def größe(int, float, threadIdx, 数, a_n0, a, fault):
            static, goto, α, β, t0, i64, _, __ = int + 1, NULL, 数, errno, 5, 6, 7, 8
            for counter0 in range(2):
                static += counter0
            float[int] = main(static, goto) + α * β + t0 - i64 + _ * __
            float[int] += threadIdx + a_n0 + a[int] + fault  # */ $x "\\\\
    """)
    assert_as_in_python(module.größe, 3, np.zeros(3), 1, 2.5, 4, np.arange(3), 9)


def test_long_expressions(either_way, load):
    def total(terms):
        return load(f"def total(i): return {' + '.join(['i'] * terms)}").total

    assert tp.parallel_reduce(3, total(200)).item() == 600
    with pytest.raises(tp.CompileError, match="Split it"):
        tp.parallel_reduce(3, tp.kernel(total(900)))


def test_a_long_chain_of_branches(cpu, load):
    chain = "".join(f"    elif i == {k}: n = {k}\n" for k in range(1, 220))
    kernel = load(f"def kernel(i):\n    n = 0\n    if i == 0: pass\n{chain}    return n").kernel
    for _ in range(2):
        with pytest.raises(tp.CompileError, match="Split it"):
            tp.parallel_reduce(3, kernel)


def test_many_nested_calls_of_a_helper(either_way):
    def twice(x):
        return x + x

    def nested(i):
        return twice(twice(twice(i))) + twice(0.25) + divmod(divmod(i + 20, 3)[0], 2)[1]

    assert tp.parallel_reduce(4, nested).item() == sum(map(nested, range(4)))
