"""A name has the type of what it was last given, on every path, as in plain Python."""

import functools
import math

import numpy as np
import pytest
from support.common import assert_as_in_python

import towpath as tp
from towpath.compiler.frontend.lowering import lower
from towpath.compiler.ir import nodes as ir

MISSING = -1
N = 300


def label(i, out, m):
    best = m[i]
    if best == 0:
        best = i
    out[i, 0] = best
    out[i, 1] = m[i] if m[i] > 0 else MISSING
    out[i, 2] = max(m[i], i)
    out[i, 3] = min(m[i], -i, 5)
    out[i, 4] = m[i] or 1000
    out[i, 5] = (m[i], 1000, -0.5)[i % 3]


def reused(i, out, m):
    n = 0
    while n < 300:
        out[i, 0] += 1
        n += 1
    n = m[i]
    out[i, 1] = n + n
    for n in range(300):
        out[i, 2] += n
    v = np.int64(m[i]) + 10**18 + 7
    out[i, 3] = v % 10
    v = v / 2
    t = np.float32(m[i])
    out[i, 4] = t / 3
    t = 1e9 + i * 0.5
    out[i, 5] = t - 1e9


def carried(i, out, m):
    """Each total has Python's type after an empty loop, and the array's after any other."""
    total, third, hashed, turning = 0, 1 / 3, 17, 1
    first = second = last = 0.1
    for k in range(i % 4):
        total += m[i - k]
        third = third * third + np.float32(m[i - k])
        hashed = (hashed ^ m[i - k]) * 31
        turning *= 1j
        first, second, last = second, last, np.float32(m[k]) / 7
    out[i, 0], out[i, 1], out[i, 2] = total + 100, third / 3, hashed * 5
    out[i, 3], out[i, 4], out[i, 5] = turning.imag, first * 3, second * 3


def sign(value):
    if value > 100:
        return 1000
    if value == 0:
        return -0.25
    return value


def returned(i, out, m):
    out[i, 0] = sign(m[i])
    out[i, 1] = sign(m[i]) * 2
    out[i, 2], out[i, 3] = divmod(sign(m[i]), 7)
    out[i, 4] = sum((sign(m[i]), sign(m[i]), 1))
    out[i, 5] = sign(m[i]) in (1000, 3)


def local_arrays(i, out, m):
    total = np.array([1, 2, 3])
    for k in range(i % 3):
        total = total / (k + 2)
    total[0] += 1
    total *= 3
    own = np.array([m[i], m[i]]) if i % 2 else np.array([1000, 2000])
    a, b = own + own
    out[i, :3] = total + total[i % 3]
    out[i, 3], out[i, 4] = a + len(own), b + own.sum()
    out[i, 5] = (np.array([m[i] if i % 5 else 7, m[i]]) * 2)[0]


def huge_literals(i, out, m):
    least, hashed = 10**30, 0xCBF29CE484222325
    for k in range(i % 3):
        least = min(least, np.float64(m[i - k]))
        hashed = (hashed ^ np.uint64(m[i - k])) * 1099511628211
    out[i, 0], out[i, 1], out[i, 2] = least * 2, hashed % 1000, hashed >> 20
    out[i, 3], out[i, 4] = hashed // 2**20, hashed > 2**63


def after_loops(i, out, m):
    for k in range(4):
        if m[i - k] > 5:
            break
    for item in (m[i], 2.5):  # noqa: B007
        continue
    out[i, 0], out[i, 1] = k, item
    k = m
    out[i, 2] = k[i]


def narrow(dtype):
    return (np.arange(N) * 37 % 11 * 12).astype(dtype)


@pytest.mark.parametrize("function", [label, reused, carried, returned, local_arrays, huge_literals, after_loops])
@pytest.mark.parametrize("dtype", ["int8", "uint32"])
def test_each_path_keeps_pythons_value(device, monkeypatch, function, dtype):
    count = 11 if function is reused else N  # Its own loops are long, and `narrow` has 11 values.
    assert_as_in_python(function, count, np.zeros((N, 6)), narrow(dtype))
    monkeypatch.setenv("TOWPATH_INTERPRET", "1")
    assert_as_in_python(function, count, np.zeros((N, 6)), narrow(dtype))


def test_a_term_has_a_dtype_that_holds_every_paths_value(either_way):
    def terms(i, m, single):
        total = 0.0
        for k in range(i % 3):
            total += single[k]
        return max(m[i], i), m[i] if i % 2 else MISSING, m[i] if i % 2 else 7, total

    m, single = narrow("uint8"), np.float32([0.5, 0.25])
    found = tp.parallel_reduce(N, terms, tp.asarray(m), tp.asarray(single), op=("max", "min", "max", "max"))
    assert [result.item() for result in found] == [N - 1, -1, 120, 0.75]
    assert [result.dtype for result in found] == ["int64", "int64", "uint8", "float32"]


def test_a_shape_may_come_from_integers_of_several_types(either_way):
    def length(i, wanted):
        size = max(wanted, 2)
        return np.ones(size + 1).sum()

    assert [tp.parallel_reduce(1, length, np.int64(wanted)).item() for wanted in (1, 5)] == [3, 6]


def test_a_teams_terms_keep_their_values(device):
    def extremes(team, m, out):
        out[0] = team.max(max(m[k], k) for k in team.range(len(m)))
        out[1] = team.sum(m[k] if k % 2 else MISSING for k in team.range(len(m)))

    m, out = narrow("uint8"), tp.zeros(2)
    tp.parallel_for(tp.Teams(1), extremes, tp.asarray(m), out)
    assert out.tolist() == [N - 1, int(m[1::2].sum()) - N // 2]


def test_print_shows_each_paths_type(device, capsys):
    def show(i, m):
        value, row = m[i] if i else 0.5, np.zeros(2) if i else np.array([1, 2])
        print(value, (value, 2**70), f"{value!r}", row)

    m = np.float32([1, 0.1])
    tp.parallel_for(2, show, tp.asarray(m))
    found = capsys.readouterr().out
    for i in range(2):
        show(i, m)
    assert found == capsys.readouterr().out


def sums(i, x, out):
    total, count, best = 0.0, 0, -math.inf
    for k in range(i):
        total += x[k]
        count += x[k] > 0
        best = max(best, x[k])
    out[i] = total + best + x[count]


def escapes(i, x, out):
    re = im = 0
    for _ in range(i):
        re, im = re * re - im * im + x[0], 2 * re * im + x[1]
    out[i] = re


@pytest.mark.parametrize(("function", "dtype"), [(sums, "float64"), (escapes, "float32"), (escapes, "float64")])
def test_a_loop_over_ordinary_totals_does_not_ask_for_their_types(cpu, function, dtype):
    x = tp.zeros(4, dtype)
    kernel = lower(function, (x, x), [True], None, True, lambda v: v is x and x._view.signature.type).kernel
    (loop,) = (statement for statement in ir.walk(kernel.body) if isinstance(statement, ir.For))
    assert not any(word in repr(loop) for word in ("'select'", "Fault(", "If("))
    assert_as_in_python(function, 4, np.array([0.1, -0.7, 0.3, 0.9], dtype), np.zeros(4, dtype))


def leg(i, out, a, b):
    out[i] = math.sqrt(a[i] * a[i] - b[i] * b[i])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_product_is_rounded(device, dtype):
    a = np.random.default_rng(0).random(1000).astype(dtype)
    assert_as_in_python(leg, 1000, np.ones(1000), a, a)


def error_of_square(i, out, a):
    out[i] = tp.fma(a[i], a[i], -(a[i] * a[i]))


@pytest.mark.parametrize(("dtype", "small"), [("float32", 2.0**-20), ("float64", 2.0**-40)])
def test_fma_rounds_once(device, monkeypatch, dtype, small):
    a, out = np.array([1 + small], dtype), np.zeros(1, dtype)
    error_of_square(0, out, a)
    assert out[0] == small * small
    with pytest.raises(TypeError, match="real numbers"):
        tp.fma(1j, 1, 1)
    for mode in "01":
        monkeypatch.setenv("TOWPATH_INTERPRET", mode)
        assert_as_in_python(error_of_square, 1, np.zeros(1, dtype), a)


def test_the_fma_option_compiles_its_own_code(device):
    def residue(i, out, a, b):
        out[i] = a[i] * a[i] - b[i]

    small, out = 2.0**-40, tp.zeros(1)
    args = out, tp.asarray([1 + small]), tp.asarray([1 + 2 * small])
    tp.parallel_for(1, tp.kernel(residue, fma=True), *args)
    assert float(out[0]) in ([small * small] if device.kind == "cuda" else [small * small, 0])
    tp.parallel_for(1, residue, *args)
    assert float(out[0]) == 0


@functools.wraps(tp.sqrt)
def safe_sqrt(value):
    return tp.sqrt(abs(value))


def test_a_wrapper_of_an_array_function_is_called(either_way):
    assert float(tp.parallel_reduce(1, lambda i: safe_sqrt(-4.0))) == 2
