"""Expressions run as few kernels, within bounds, and their laziness never shows."""

import threading

import numpy as np
import pytest
from support.common import counted, in_new_thread, slow_fill, writes_overtaking_expressions

import towpath as tp


@tp.kernel
def clear(i, x):
    x[i] = 0


def through_host_view(a):
    with tp.host_view(a) as values:
        values[:] = 0


def through_a_replay(a):
    with tp.record() as step:
        tp.parallel_for(4, clear, a)
    pending = a + 2
    step.replay()
    assert pending.tolist() == [3] * 4


def through_an_export(a):
    tp.from_dlpack(a)[...] = 0


def through_another_queue(a):
    with tp.Queue():
        a[...] = 0


WRITES = [
    lambda a: tp.parallel_for(4, clear, a),
    lambda a: a[::-1].__setitem__(slice(None), 0),
    lambda a: a.__setitem__(..., np.zeros(4)),
    lambda a: a.__imul__(0),
    lambda a: a.__setitem__(tp.asarray([0, 1, 2, 3]), 0),
    lambda a: tp.parallel_scan(4, lambda i: 0.0, out=a),
    lambda a: in_new_thread(lambda: tp.parallel_for(4, clear, a)),
    through_a_replay,
    through_an_export,
    through_another_queue,
]


@pytest.mark.parametrize("write", WRITES)
def test_a_later_write_does_not_reach_an_expression(device, write):
    a = tp.ones(4)
    y, element = a + 1, a[2]
    write(a)
    assert (y.tolist(), float(element), a.tolist()) == ([2] * 4, 1, [0] * 4)


def test_it_would_without_the_flush(device):
    a = tp.ones(4)
    y = a + 1
    with writes_overtaking_expressions():
        tp.parallel_for(4, clear, a)
    assert y.tolist() == [1] * 4


def test_memory_that_numpy_can_write_is_read_at_once():
    tp.init("cpu")
    values, lent, exported = np.ones(4), tp.ones(4), tp.ones(4)
    results = [tp.asarray(values, copy=False) + 1, lent + 1, exported + 1]
    seen = np.from_dlpack(exported)
    results.append(exported * 2)
    values[:] = seen[:] = 0
    through_host_view(lent)
    assert [result.tolist() for result in results] == [[2] * 4] * 4


def test_a_foreign_block_does_not_meet_pending_work(gpu):
    a, b = tp.ones(4), tp.ones(4)
    total = a + b
    with tp.foreign(reads=[a], contract="stream"):
        b[...] = 0
        with pytest.raises(RuntimeError, match="lent out"):
            a + 1
    assert total.tolist() == [2] * 4


def test_a_write_to_an_intermediate_does_not_reach_what_was_made_of_it(device):
    t = tp.ones(4) + 1
    y = t * 2
    t += 10
    assert (y.tolist(), t.tolist()) == ([4] * 4, [12] * 4)


def overlapping(x, d, e):
    x += x.T
    x[1:] = x[:-1]
    x[:, 1:] -= 2 * x[:, :-1]
    x[...] = x[::-1] + x
    x[0, 0] += 1
    total = earlier = x.sum()
    total += 1
    return x, d * e - d, d * e - e, total - earlier, d * 0.0 + 1 / (d * -0.0)


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_overlap_and_shared_subexpressions_are_as_in_numpy(every_way):
    given = [np.random.default_rng(seed).integers(1, 9, (70, 70)) / 2 for seed in range(3)]
    for found, expected in zip(overlapping(*map(tp.asarray, given)), overlapping(*given), strict=True):
        np.testing.assert_array_equal(tp.to_numpy(found), expected)


def black_scholes(xp, price, strike, years):
    def normal(d):
        k = 1 / (1 + 0.2316419 * abs(d))
        series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
        tail = 0.3989422804 * xp.exp(-0.5 * d * d) * series
        return xp.where(d > 0, 1 - tail, tail)

    d1 = (xp.log(price / strike) + 0.065 * years) / (0.3 * xp.sqrt(years))
    d2 = d1 - 0.3 * xp.sqrt(years)
    call = price * normal(d1) - strike * xp.exp(-0.02 * years) * normal(d2)
    return call, strike * xp.exp(-0.02 * years) * normal(-d2) - price * normal(-d1)


def test_black_scholes_and_a_stencil_are_one_launch_each(every_way):
    given = np.random.default_rng(0).uniform(1, 9, (3, 30, 30))
    price, strike, years = (tp.asarray(values) for values in given)
    with counted() as count:
        tp.evaluate(*(results := black_scholes(tp, price, strike, years)))
        strike[1:-1, 1:-1] = (price[:-2, 1:-1] + price[2:, 1:-1] + price[1:-1, :-2] + price[1:-1, 2:]) / 4
    assert (count.launches, count.host_waits) == (2, 0)
    np.testing.assert_allclose([*map(tp.to_numpy, results)], black_scholes(np, *given), atol=1e-13)


def test_a_shared_subexpression_is_computed_once(monkeypatch, capsys):
    monkeypatch.setenv("TOWPATH_DEBUG", "4")
    tp.init("sim")
    x = tp.asarray(np.ones(4))
    tp.evaluate(tp.cbrt(2 * x[:]) + tp.cbrt(2 * x[:]))
    assert capsys.readouterr().err.count("= cbrt(") == 1


def test_what_the_program_holds_is_written_out(device):
    a = tp.ones(4)
    first, second = tp.exp(a), tp.sin(a)
    tp.evaluate(first + 1)
    float(second.sum()), float(second.max())
    with counted() as count:
        tp.evaluate(first, second)
    assert count.launches == 0


def test_an_expression_runs_on_the_queue_where_it_was_written(gpu):
    a, busy, written = tp.ones(4), tp.empty(1024), tp.Queue()
    tp.evaluate(a + 1)
    with written:
        y = a + 1
    tp.wait()
    with written:
        y = a + 1
    slow_fill(busy, 1.0)
    with counted() as count:
        tp.evaluate(y)
        written.wait()
        assert y.tolist() == [2] * 4
    assert (count.launches, count.host_waits) == (1, 1)


def test_a_long_loop_stops_compiling_and_its_memory_stays_flat(device):
    data, total, peak = tp.ones(100_000), tp.zeros(()), 0
    for step in range(1000):
        if step == 20:
            compiled = tp.counters().compiles
        x = data[: 70_000 + step if step % 50 < 2 else 5 + step] * (step + 0.5) - step
        total = total + x.sum()
        peak = max(peak, tp.counters().bytes_in_use)
    assert tp.counters().compiles == compiled and peak < 2 * data.nbytes + 1000
    assert float(total) == sum(0.5 * (70_000 + step if step % 50 < 2 else 5 + step) for step in range(1000))


def test_chains_are_bounded_in_depth_operands_and_memory():
    tp.init("cpu")
    x, rows = tp.zeros(4), tp.ones((300, 4))
    for _ in range(3000):
        x = (x + x) * 0.5 + 1
    assert (x.tolist(), sum(rows).tolist()) == ([3000] * 4, [300] * 4)
    held = [x + number for number in range(1000)]
    total, corners = 0, []
    for _ in range(30):
        total = total + tp.ones(50_000)
        corners.append(tp.ones(2**21)[:2] * 2)
        assert tp.counters().bytes_in_use < 6 * 2**24
    assert (float(held[7][0]), float(total[0]), corners[0].tolist()) == (3007, 30, [2, 2])


def test_a_recording_replays_expressions(every_way):
    x = tp.ones(4)
    before = x + 1
    with tp.record() as step:
        x += 0.5 * x
        doubled, total = x * 2, (x * x).sum()
    step.replay(2)
    assert (before.tolist(), doubled.tolist(), float(total)) == ([2] * 4, [4.5] * 4, 4 * 2.25**2)
    del step
    with pytest.raises(RuntimeError, match="dropped"), tp.record():
        x = x + 1


def test_threads_see_each_expression_as_of_when_it_was_written(device):
    a, stop = tp.zeros(4), threading.Event()

    def count_up():
        while not stop.is_set():
            a.__iadd__(1)

    writer = threading.Thread(target=count_up)
    writer.start()
    try:
        for _ in range(150):
            held = a + 0
            later, out = a.copy(), tp.empty(4)
            out[...] = held * 1
            assert out.tolist() == held.tolist() <= later.tolist()
    finally:
        stop.set()
        writer.join()


def test_towpaths_functions_work_in_kernels(device):
    assert float(tp.parallel_reduce(3, lambda i: tp.where(i, tp.sqrt(4.0 * i * i), 0.0))) == 6


def test_an_expression_that_comes_back_is_checked_each_time(every_way):
    """After a few rounds it is launched without planning, and each variation must be told from it."""

    def rounds(xp):
        a, b, wide, results = xp.asarray([1.0, 2, 3, 4]), xp.asarray([5.0, 6, 7, 8]), xp.asarray([1.0, 3] * 4), []
        for at, (x, y, out) in enumerate([(a, a, b)] * 6 + [(a, b, a), (wide[::2], a, b), (a, a, a), (b, b, b[::-1])]):
            product = x * (at + 0.5)
            results += [(y - x * (at + 0.5)).tolist(), (y - product).tolist(), product.tolist()]
            out[...] = y - x * 0.5
            results.append(out.tolist())
        return results

    assert rounds(tp) == rounds(np)
