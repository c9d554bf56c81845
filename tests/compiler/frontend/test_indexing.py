"""Arrays of any layout, policies, and bounds checks."""

import itertools
import re

import numpy as np
import pytest
from support.common import needs_gpu

import towpath as tp
from towpath.compiler.frontend.lowering import lower
from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import integer
from towpath.compiler.ir.types import ArrayType
from towpath.compiler.passes import hoist


@pytest.mark.parametrize("rank", range(8))
def test_arrays_of_any_rank_and_strides(device, load, rank):
    indexes = [f"i // {2**axis} % 2 - {2 * (axis % 2)}" for axis in range(rank)]
    element = f"[{', '.join(indexes) or '()'}]"
    kernel = load(f"def kernel(i, x, y): y{element} = x{element} * 2 + i").kernel
    key = (*([slice(None, None, -2), slice(1, None), slice(None, None, 2)] * 3)[:rank], ...)
    x, y = np.arange(3**rank).reshape((3,) * rank), np.zeros((3,) * rank, int)
    on_device = tp.asarray(y, copy=True)
    tp.parallel_for(2**rank, kernel, tp.asarray(x)[key].T, on_device[key])
    for i in range(2**rank):
        kernel(i, x[key].T, y[key])
    assert on_device.tolist() == y.tolist()


def test_overlapping_arguments(device):
    def overlapping(i, a, b, first):
        a[i] = 5
        a[i] += b[i] + 1
        b[i] = b[i] * 2 + a[i] + (first if i == 0 else 0)

    x = tp.zeros(100, tp.int64)
    tp.parallel_for(1, overlapping, x, x, x[0, ...])
    tp.parallel_for(range(1, 100), overlapping, x, x[:], x[0, ...])
    assert x.tolist() == [44] + [33] * 99


def test_ranges(device):
    def visit(i, seen):
        seen[i] += 1

    for policy in [7, np.int32(3), 0, -2, range(3, 9), range(-5, 5), range(9, 2), range(18, -1, -4), range(1, 20, 7)]:
        seen, expected = tp.zeros(20, tp.int64), np.zeros(20, int)
        tp.parallel_for(policy, visit, seen)
        expected[list(policy if isinstance(policy, range) else range(policy))] = 1
        assert seen.tolist() == expected.tolist(), policy


def test_tuple_policies(device):
    def visit(i, j, k, seen):
        seen[i, j, k] += 1 + i + 10 * j + 100 * k

    for policy in [(3, range(4, -1, -2), range(1, 300)), (2, range(0, 5, 3), range(0)), (1, range(1, 2, 9), range(7))]:
        seen, expected = tp.zeros((3, 5, 300), tp.int64), np.zeros((3, 5, 300), int)
        tp.parallel_for(policy, visit, seen)
        for indexes in itertools.product(range(policy[0]), *policy[1:]):
            visit(*indexes, expected)
        np.testing.assert_array_equal(seen, expected)


@pytest.mark.parametrize(
    ("policy", "error"),
    [(2.0, TypeError), (True, TypeError), ([2], TypeError), ((), ValueError), (2**63, OverflowError)],
)
def test_bad_policies(cpu, policy, error):
    with pytest.raises(error):
        tp.parallel_for(policy, lambda i: None)


def test_ranges_inside_a_kernel(device):
    def walk(i, start, stop, step):
        count = last = 0
        for k in range(start, stop, step):
            count, last = count + 1, k
        return count, last

    for bounds in [
        (0, 10, 3),
        (10, 0, -3),
        (5, 5, 1),
        (0, 9, -1),
        (-(2**63), 2**63 - 1, 2**62),
        (1, -(2**63), -(2**63)),
    ]:
        assert tuple(total.item() for total in tp.parallel_reduce(1, walk, *bounds)) == walk(0, *bounds)
    with pytest.raises(ValueError, match=r"(?s)must not be zero.*for k in range"):
        tp.parallel_reduce(1, walk, 0, 1, 0)[0].item()


VECTOR = ArrayType(np.dtype(float), 1, True)


def lowered(function, arrays, check=True):
    args = tuple(object() for _ in range(arrays))
    return lower(function, args, [True], None, check, lambda value: VECTOR if type(value) is object else None).kernel


def checks(body):
    return sum(isinstance(statement, ir.Index) and statement.site is not None for statement in ir.walk(body))


def versions(kernel):
    (dimension,) = kernel.dimensions
    return hoist.split(kernel, {dimension.counter: (integer(0), dimension.length)})


def test_read_and_write_sets():
    def put(array, i, value):
        array[i] = value

    def kernel(i, read, written, both, measured, unused):
        alias = both
        alias[i] += len(measured)
        if i > 5:
            put(written, i, read[i])

    found = lowered(kernel, 5)
    assert found.reads == {found.arrays[0], found.arrays[2]}
    assert found.writes == {found.arrays[1], found.arrays[2]}


def test_the_bare_loop_checks_only_what_is_not_affine():
    def at(x, k):
        return x[k]

    def affine(i, x, y):
        left = i - 1
        y[i] = x[left] + at(x, 2 * i + 1) + x[len(x) - 1 - i] + x[0] + x[-1]

    def gather(i, x, y):
        y[i] = x[int(x[i])] + x[i * i]

    assert [checks(versions(lowered(kernel, 2)).careful) for kernel in (affine, gather)] == [6, 4]
    assert [checks(versions(lowered(kernel, 2)).bare) for kernel in (affine, gather)] == [0, 2]
    assert checks(lowered(gather, 2, check=False).body) == 0


def test_an_inner_loop_has_a_bare_version():
    def rows(i, x, y):
        for k in range(int(y[i]), int(y[i + 1])):
            y[i] += x[k]

    loops = [statement for statement in ir.walk(versions(lowered(rows, 2)).bare) if isinstance(statement, ir.For)]
    assert [checks(loop.body) for loop in loops] == [0, 1]


def test_guarded_edges_and_negative_indexes(device):
    def stencil(i, x, y):
        left = x[i - 1] if i > 0 else 0
        y[i] = left + x[i - 3] + (i + 1 < len(x) and x[i + 1])
        for k in range(i, i + 20):
            if k >= len(x):
                break
            y[i] += x[k]

    for n in (3, 17, 5000):
        x, expected, y = np.arange(1, n + 1), np.zeros(n, int), tp.zeros(n, tp.int64)
        tp.parallel_for(n, stencil, tp.asarray(x), y)
        for i in range(n):
            stencil(i, x, expected)
        np.testing.assert_array_equal(y, expected)


def outer_affine(i, x, first, stride, count):
    x[first + stride * i] = 1


def inner_affine(i, x, first, stride, count):
    if i == 0:
        for k in range(count):
            x[first + stride * k] = 1


@pytest.mark.parametrize("kernel", [outer_affine, inner_affine])
def test_affine_indexes_never_leave_their_array(device, kernel):
    """The huge strides wrap round, so that the first and last indexes are in range and the others are not."""
    strides = [0, 1, -1, 2, -3, 2**31, 2**32, 2**62, 2**62 + 1, -(2**63), 2**63 - 1, (2**64 + 2) // 3]
    for first, stride, count in itertools.product([0, 4, 9, 10, -10, -11, 2**63 - 1], strides, [1, 3, 4, 5, 11]):
        whole = tp.zeros(90, tp.int8)
        indexes = [(first + stride * k + 2**63) % 2**64 - 2**63 for k in range(count)]
        expected = {40 + index % 10 for index in indexes if -10 <= index < 10}
        if (
            kernel is outer_affine
            and device.kind == "sim"
            and len(expected) < sum(-10 <= index < 10 for index in indexes)
        ):
            continue  # Two iterations write one element, which the simulator reports.
        try:
            tp.parallel_for(count, kernel, whole[40:50], first, stride, count)
            tp.wait()
            faulted = False
        except IndexError:
            faulted = True
        written = set(np.flatnonzero(tp.to_numpy(whole)))
        assert faulted == any(not -10 <= index < 10 for index in indexes), (first, stride, count)
        assert written <= expected if faulted else written == expected, (first, stride, count)


def fetch(x, row, column):
    return x[row, column]


def gather(i, x, columns):
    return fetch(x, 0, columns[i])


@pytest.mark.parametrize("wrong", [4, -5, 2**40, -(2**63)])
def test_an_index_error_gives_its_place_and_the_next_call_works(device, wrong):
    x = tp.ones((2, 4))
    with pytest.raises(IndexError) as caught:
        tp.parallel_reduce(3, gather, x, tp.asarray([0, wrong, -4])).item()
    assert f"index {wrong} is out of bounds for axis 1 of 'x' with size 4" in str(caught.value)
    place = f'File "{__file__}", line {fetch.__code__.co_firstlineno + 1}, in fetch'
    assert re.search(re.escape(place) + r"\s+return x\[row, column\]", str(caught.value))
    assert tp.parallel_reduce(3, gather, x, tp.asarray([0, 3, -4])).item() == 3


def test_other_index_errors(either_way):
    x = tp.ones((2, 4))
    for kernel, args in [
        (gather, (x, tp.asarray(np.uint64([2**64 - 1])))),
        (gather, (x[:0], tp.asarray([0]))),
        (lambda i, x: x[0, 0xFFFFFFFFFFFFFFFF], (x,)),
        (lambda i, x: x.shape[i + 2], (x,)),
    ]:
        with pytest.raises(IndexError, match="line"):
            tp.parallel_reduce(1, kernel, *args).item()


def test_an_unchecked_kernel_still_counts_from_the_end(device):
    unchecked = tp.kernel(check=False)(lambda i, x: x[i - 2] * 10**i)
    assert tp.parallel_reduce(3, unchecked, tp.asarray([1, 2, 3])).item() == 132


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])
def test_a_range_above_2_to_the_32(name):
    tp.init(name)
    n = 2**32 + 1001
    assert tp.parallel_reduce(n, lambda i: i, dtype=tp.uint64).item() == n * (n - 1) // 2


@needs_gpu
def test_an_array_of_more_than_2_to_the_32_elements():
    def mark(i, x):
        x[i] = 1 + (i >> 31)

    def mark_rows(i, j, x):
        x[i, j] += i

    tp.init("cuda:0")
    n = 2**32 + 1002
    x = tp.zeros(n, tp.int8)
    tp.parallel_for(n, mark, x)
    assert x[2**32 - 1 : 2**32 + 1].tolist() == [2, 3]
    tp.parallel_for((2, n // 2), mark_rows, x.reshape(2, n // 2))
    assert tp.parallel_reduce(n, lambda i, x: x[-1 - i], x).item() == 3 * 2**31 + 3 * 1002 + n // 2
    with pytest.raises(IndexError, match=f"index {n} "):
        tp.parallel_reduce(n + 1, lambda i, x: x[i], x).item()
