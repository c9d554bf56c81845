"""Every reducer, in reductions and in scans, against NumPy and against the interpreter."""

import functools
import itertools

import numpy as np
import pytest
from support.common import counted, needs_gpu, slow_fill

import towpath as tp

OPS = ("sum", "prod", "min", "max", "any", "all", "argmin", "argmax")
MODULUS = 1_000_003
SIZES = (1, 33, 2049, 300_001)


def element(i, x):
    return x[i]


def eight_times(i, x):
    return x[i], x[i], x[i], x[i], x[i], x[i], x[i], x[i]


def pair(i, x):
    return x[i, 0], x[i, 1]


def then(first, second):
    """One affine map after another, which does not commute."""
    return first[0] * second[0] % MODULUS, (first[1] * second[0] + second[1]) % MODULUS


COMPOSE = tp.Reducer(then, (1, 0))


def running(op, values):
    if op.startswith("arg"):
        best = running(op[3:], values)
        changed = np.r_[True, (best[1:] != best[:-1]) & ~np.isnan(best[:-1].astype(float))]
        return np.maximum.accumulate(np.where(changed, np.arange(len(values)), 0))
    functions = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
    return (functions | {"any": np.logical_or, "all": np.logical_and})[op].accumulate(values)


def samples(dtype, n):
    """Values whose sums and products are exact in any order, with ties, and with a NaN or a zero near the end."""
    random = np.random.default_rng(n)
    values = random.choice([1, 1, -1], n).astype(dtype)
    values[random.integers(n, size=6)] = np.array([2, 2, -4, -4, 4, 4]).astype(dtype)
    yield values.copy()
    values[[-1, -n // 3]] = np.nan if values.dtype.kind == "f" else 0
    yield values


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_every_op_is_numpys(device, dtype):
    for values in itertools.chain(*(samples(dtype, n) for n in SIZES)):
        x = tp.asarray(values)
        reduced, scanned = (launch(len(x), eight_times, x, op=OPS) for launch in (tp.parallel_reduce, tp.parallel_scan))
        for op, total, totals in zip(OPS, reduced, scanned, strict=True):
            np.testing.assert_array_equal(tp.to_numpy(total), getattr(np, op)(values), op, strict=True)
            np.testing.assert_array_equal(tp.to_numpy(totals), running(op, values), op, strict=True)
            np.testing.assert_equal(total.item(), getattr(np, op)(values).item())


def test_an_empty_range_gives_identities_and_an_exclusive_scan_starts_from_them(device):
    x, identities = tp.asarray([3.0, -1.0, 2.0]), [0, 1, np.inf, -np.inf, False, True, -1, -1]
    assert [total.item() for total in tp.parallel_reduce(0, eight_times, x, op=OPS)] == identities
    scanned = tp.parallel_scan(3, eight_times, x, op=OPS, exclusive=True)
    for op, start, totals in zip(OPS, identities, scanned, strict=True):
        assert totals.tolist() == [start, *running(op, np.array([3.0, -1.0]))]
    assert tp.parallel_scan(0, element, x).shape == (0,)


@pytest.mark.parametrize("n", [0, *SIZES])
def test_a_reducer_need_not_commute(device, n):
    maps = np.random.default_rng(0).integers(1, MODULUS, (n, 2))
    expected = np.array(list(itertools.accumulate(maps.tolist(), then, initial=(1, 0))))
    x = tp.asarray(maps)
    assert [int(total) for total in tp.parallel_reduce(n, pair, x, op=COMPOSE)] == expected[-1].tolist()
    for exclusive, part in ((False, expected[1:]), (True, expected[:-1])):
        np.testing.assert_array_equal(tp.parallel_scan(n, pair, x, op=COMPOSE, exclusive=exclusive), part.T)


def test_a_reducer_widens_its_terms_reads_closures_and_mixes_with_others(device):
    cap = 100.0

    def capped(a, b):
        return min(a + b, cap)

    ops, x = (tp.Reducer(capped, 0), "max", "prod"), tp.arange(50, dtype=np.int32)
    kernel = tp.kernel(lambda i, x: (x[i], x[i], 1j))
    assert [total.item() for total in tp.parallel_reduce(50, kernel, x, op=ops)] == [100, 49, -1]
    cap = 2000.5
    with counted() as count:
        total = tp.parallel_reduce(50, kernel, x, op=ops)[0]
    assert (total.item(), total.dtype, count.compiles) == (1225, np.float64, 0)


def test_several_ranges_count_in_row_major_order(device):
    values = np.random.default_rng(0).permutation(7 * 50 * 9).reshape(7, 50, 9)
    x, kernel = tp.asarray(values.T).T, tp.kernel(lambda i, j, k, x: x[i, j, k])
    policy, part = (range(1, 7), range(49, 0, -2), 9), values[1:, 49:0:-2]
    assert int(tp.parallel_reduce(policy, kernel, x, op="argmax")) == part.argmax()
    np.testing.assert_array_equal(tp.parallel_scan(policy, kernel, x), part.cumsum())


def test_the_interpreter_agrees(device, monkeypatch):
    def results():
        patterns = (tp.parallel_reduce, tp.parallel_scan, functools.partial(tp.parallel_scan, exclusive=True))
        calls = [(tp.kernel(eight_times), x, OPS), (tp.kernel(pair), maps, COMPOSE)]
        return [
            tp.to_numpy(total) for run in patterns for kernel, a, op in calls for total in run(33, kernel, a, op=op)
        ]

    x, maps = tp.asarray(list(samples(np.float32, 33))[1]), tp.arange(66).reshape(33, 2)
    compiled = results()
    monkeypatch.setenv("TOWPATH_INTERPRET", "1")
    for ours, theirs in zip(compiled, results(), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_float_scans_repeat_bit_for_bit(device):
    values = np.random.default_rng(0).standard_normal(1_000_003)
    x = tp.asarray(values)
    scans = [tp.to_numpy(tp.parallel_scan(len(x), element, x)) for _ in range(4)]
    assert len({scan.tobytes() for scan in scans}) == 1
    np.testing.assert_allclose(scans[0], values.cumsum(), atol=1e-8)


def test_out_may_be_strided_or_be_what_the_kernel_reads(device):
    values = np.arange(100_000)
    x, wide = tp.asarray(values), tp.zeros((100_000, 2))
    out = wide[::-1, 1]
    assert tp.parallel_scan(len(x), element, x, out=out) is out
    tp.parallel_scan(len(x), lambda i, x: x[i - 1], x, out=x)
    np.testing.assert_array_equal(wide, np.c_[0 * values, values.cumsum()[::-1]])
    np.testing.assert_array_equal(x, np.roll(values, 1).cumsum())


def test_a_scan_is_ordered_replayed_and_reports_its_fault(device):
    x = tp.zeros(64, np.int64)
    with tp.record() as step:
        replayed = tp.parallel_scan(64, element, x)
    tp.wait()
    with counted() as count:
        with tp.Queue():
            slow_fill(x, 2)
            direct = tp.parallel_scan(64, element, x)
        step.replay()
    assert (count.host_waits, count.queue_waits) == (0, device.kind != "cpu")
    assert direct.tolist() == replayed.tolist() == [*range(2, 130, 2)]
    with pytest.raises(IndexError, match="index 64") as raised:
        tp.to_numpy(tp.parallel_scan(65, element, x))
    assert not hasattr(raised.value, "__notes__")


@needs_gpu
def test_a_scan_beyond_2_to_the_32_on_cuda():
    tp.init("cuda")
    n = 2**32 + 1_000_003
    totals = tp.parallel_scan(n, lambda i: i % 3, dtype=np.uint16)
    expected = tp.kernel(lambda i, totals: totals[i] == (i // 3 * 3 + (0, 1, 3)[i % 3]) & 0xFFFF)
    assert tp.parallel_reduce(n, expected, totals, op="all")


def writes(i, x):
    x[i] = 0
    return 1


def test_mistakes_are_named():
    x = tp.ones(3, device="cpu")
    mistakes = [
        (lambda: tp.parallel_scan(3, writes, x), tp.CompileError, "cannot write arrays"),
        (lambda: tp.parallel_scan(3, element, x, out=tp.zeros_like(x[:2])), ValueError, "2 elements.*3 terms"),
        (lambda: tp.parallel_scan(3, element, x, out=x[0, ...]), ValueError, "not 1-d"),
        (lambda: tp.parallel_scan(3, element, x, op="mean"), ValueError, "'argmax', a tp.Reducer"),
        (lambda: tp.parallel_reduce(3, lambda i, x: x[i] * 1j, x, op="max"), tp.CompileError, "no order"),
        (lambda: tp.parallel_reduce(3, element, x, op=COMPOSE), tp.CompileError, "returns 1 terms"),
        (lambda: tp.parallel_reduce(3, pair, x, op=(COMPOSE, "sum")), ValueError, "only op"),
        (lambda: tp.parallel_reduce(3, element, x, op=tp.Reducer(lambda a, b: x[0], 0)), tp.CompileError, "an array"),
        (lambda: tp.parallel_reduce(3, element, x, op=tp.Reducer(lambda a, b: (a, b), 0)), tp.CompileError, "a number"),
        (lambda: tp.parallel_reduce(3, element, x, op=tp.Reducer(lambda a, b: len(x), 0)), tp.CompileError, "an array"),
        (
            lambda: tp.parallel_reduce(3, element, x, op=tp.Reducer(lambda a, b: b, 300), dtype="i1"),
            tp.CompileError,
            "300, does",
        ),
        (lambda: tp.Reducer(max, 0), TypeError, "lambda a, b"),
        (lambda: tp.Reducer(then, None), TypeError, "identity"),
    ]
    for mistake, error, message in mistakes:
        with pytest.raises(error, match=message):
            mistake()
    assert x.tolist() == [1, 1, 1] and not tp.parallel_reduce(3, lambda i, x: x[i] / 2, x, op="any", dtype=int)
