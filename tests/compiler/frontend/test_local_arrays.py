"""Small arrays in kernels mean what they mean in NumPy."""

import numpy as np
import pytest
from support.common import counted

import towpath as tp
from towpath.compiler.codegen.printer import Printer
from towpath.compiler.frontend import lowering
from towpath.compiler.ir.types import ArrayType

WEIGHTS = np.array([[1.0, -2.0, np.inf], [0.5, np.nan, 3.0]])
PHASES = np.array([1j, -1, 2 - 1j], np.complex64)
STEPS = [3, -1, 4]
NESTED = [[0] * 70] * 70


def kick(velocity, force):
    velocity += force / 2
    return velocity


def unit(axis):
    made = np.zeros(3)
    made[axis] = 1
    return made


def vectors(i, x, out):
    d = x[i] - x[i - 1, :]
    d -= 4 * np.rint(d / 4)
    total = np.zeros(3, x.dtype)
    for k in range(3):
        total = total + d * k
    kick(total, unit(i % 3))
    a, b, c = total
    out[i, 0] = total
    out[i, 1] = np.cross(d, x[i]) + (d @ d) - np.array([c, b, a])
    out[i, 2] = np.where(d > 0, abs(d), -1) * sum(d) + max(d) + d.argmin()
    out[i, 2] *= 2
    out[i, 3] = np.linalg.norm(np.array((3, 4))), (d * 2)[i % 3], (d < 1).all() + d.astype(np.int8).prod()


def matrices(i, x, out):
    square, other = np.outer(x[i], x[i - 1]), np.ones((3, 3))
    square[i % 3] += x[0]
    square[0][1] = 7
    earlier, later = x[i].copy(), x[0].copy()
    for _ in range(i % 4):
        earlier, later = later, earlier + later
    other = other + square.T @ square - later
    for row in other:
        out[i, 3] += row
    out[i, 0], out[i, 1] = other @ x[i], earlier
    out[i, 2, :] = other.max() + np.full(3, i, np.int32).sum()


def tables(i, x, out):
    out[i, 0] = WEIGHTS[i % 2] * x[i]
    out[i, 1] = (PHASES * PHASES[i % 3]).imag + STEPS[i % len(STEPS)]
    for step in STEPS:
        out[i, 2, 0] += step * WEIGHTS[0, -2] + WEIGHTS.shape[1]


def views(i, x, out):
    square = np.eye(3) * x[i].mean() + np.outer(x[i], x[0])
    kick(square.T[0], x[i, ::-1])
    square[1:, 2] -= square[:2, 0]
    last = out[i, 1:][-1]
    out[i, 0] = square[:, i % 3] + x.T[:, i] + np.trace(square)
    out[i, 1:3, ::2] = square[1:, :2].T
    last[1:] = x[i, : min(x.shape[1], 2)]
    out[i, :, 1] += last[1:][1]


def second_names(i, x, out):
    total, many = x[i].copy(), np.full((10, 10), i)
    for k in range(3):
        total += k
        signed = total if i % 2 else -total
        out[i, k] = signed
    total = kick(total, x[0])
    many[i % 10, 3] = -1
    out[i, 3] = total + many[4, 3]


@pytest.mark.parametrize("interpret", ["", "1"])
@pytest.mark.parametrize("function", [vectors, matrices, tables, views, second_names])
def test_a_kernel_equals_plain_numpy(device, function, interpret, monkeypatch):
    monkeypatch.setenv("TOWPATH_INTERPRET", interpret)
    values, expected, out = (
        np.random.default_rng(0).integers(1, 20, (40, 3)) / 2,
        np.zeros((40, 4, 3)),
        tp.zeros((40, 4, 3)),
    )
    for i in range(40):
        function(i, values, expected)
    tp.parallel_for(40, function, tp.asarray(values), out)
    np.testing.assert_array_equal(out, expected)


def test_a_row_keeps_its_precision_and_its_length_may_change(either_way):
    kernel = tp.kernel(lambda i, x: (0.5 * x[i]) @ x[i])
    for length in (2, 3, 2):
        total = tp.parallel_reduce(4, kernel, tp.ones((4, length), np.float32))
        assert (float(total), total.dtype) == (2 * length, np.float32)


def test_rows_may_have_gaps_between_them(device):
    kernel, x = tp.kernel(lambda i, x: x[i].sum()), tp.arange(12.0)
    rows = (x.reshape(4, 3), x.reshape(2, 6)[:, :3], x.reshape(4, 3)[::-2])
    assert [float(tp.parallel_reduce(2, kernel, row)) for row in rows] == [15, 24, 42]


def test_a_table_is_read_at_each_launch(either_way, monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHTS", np.arange(3.0))
    kernel = tp.kernel(lambda i: WEIGHTS[i])
    assert float(tp.parallel_reduce(3, kernel)) == 3
    WEIGHTS[0] = 10
    assert float(tp.parallel_reduce(3, kernel)) == 13
    with counted() as count:
        tp.parallel_reduce(2, kernel)
    assert count.compiles == 0


def test_indexes_of_local_arrays_and_tables_are_checked(device):
    for kernel, name in ((lambda i: np.ones(3)[i], "np.ones"), (lambda i: PHASES[i], "PHASES")):
        with pytest.raises(IndexError, match=f"index 3 .*{name}"):
            complex(tp.parallel_reduce(4, kernel))


def long_loops(i, x):
    sums = np.zeros(16)
    for a in range(30):
        for b in range(30):
            sums[(a + b) % 16] += np.sin(x[int(x[b]) + a])
    return sums[i]


def test_long_loops_are_not_written_out_for_a_gpu():
    """NVRTC would take minutes."""
    array = ArrayType(np.dtype(float), 1, True)
    kernel = lowering.lower(
        long_loops, (array,), [True], None, True, lambda operand: operand if operand is array else None
    ).kernel
    assert "TP_UNROLL" not in Printer().scope(kernel.body)


def two_names(i, x):
    a = np.zeros(3)
    b = a
    b[0] = 1
    x[i] = a


def two_names_through_a_helper(i, x):
    a = np.zeros(3)
    b = kick(a, a)
    b[0] = 1
    x[i] = a


def changed_in_the_next_round(i, x):
    new, old = np.zeros(3), np.zeros(3)
    for _ in range(2):
        new += 1
        x[i] = new - old
        old = new


def changed_through_a_choice(i, x):
    left, right = np.zeros(3), np.zeros(3)
    kick(left if i else right, x[i])
    x[i] = right


def swapped_views(i, x):
    a = np.eye(3)
    a[0], a[1] = a[1], a[0]


def changes_part_of_a_table(i, x):
    kick(PHASES.real, x[i])


def two_targets(i, x):
    a = b = np.zeros(3)
    a += 1
    x[i] = b


def view_and_copy(i, x):
    p = x[i]
    if i:
        p = p + 1
    x[i] = p


def narrowing(i, x):
    counts = np.zeros(3, np.int64)
    counts += x[i]


def writes_a_table(i, x):
    WEIGHTS[0, 0] = 1


MISTAKES = {
    "'a' is read after it is changed here": two_names,
    r"(?s)under another name.*b\[0\] = 1": two_names_through_a_helper,
    "'b' is read after": two_targets,
    "'old' is read after": changed_in_the_next_round,
    "'right' is read after": changed_through_a_choice,
    "a local array or list is read after": swapped_views,
    "changes a constant table": changes_part_of_a_table,
    "384 items in all": lambda i, x: NESTED[0][0],
    r"whole array of shape \(0,\)": lambda i, x: x[i, 3:] * 2,
    "Write it as loops": lambda i, x: np.ones((32, 32)) @ np.ones((32, 32)),
    r"Apply .copy\(\) to the view": view_and_copy,
    "int64 cannot be updated in place with float64": narrowing,
    "constant table": writes_a_table,
    "cannot be broadcast": lambda i, x: x[i] + np.ones(2),
    "known at the launch": lambda i, x: np.zeros(i),
    "1 to 1,024 elements": lambda i, x: np.zeros((100, 100)),
    "limit is 1 to 64": lambda i, x: x * 2,
    "cannot be called like this": lambda i, x: x[i].sum(initial=0),
    "needs no atomics": lambda i, x: kick_atomically(np.zeros(3)),
}


def kick_atomically(a):
    tp.atomic_add(a, 0, 1)


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(cpu, message):
    with pytest.raises(tp.CompileError, match=message):
        tp.parallel_for(1, MISTAKES[message], tp.zeros((100, 3)))
