"""Scans long enough for a GPU's tiles to go round their ring many times. Only a GPU runs that code."""

import numpy as np
import pytest
from support.common import needs_gpu

import towpath as tp

pytestmark = needs_gpu

LONG = 2**25 + 12_345


@pytest.fixture(autouse=True)
def _on_cuda():
    tp.init("cuda:0")


def odd_number(i):
    return 2 * i + 1


def is_square(i, totals, shift):
    return totals[i] == (i + shift) ** 2


def are_squares(totals, shift=1):
    return bool(tp.parallel_reduce(len(totals), is_square, totals, shift, op="all"))


@pytest.mark.parametrize("exclusive", [False, True])
def test_lengths_at_the_edges_of_tiles_groups_and_laps(exclusive):
    for n in (2**power + extra for power in range(5, 26) for extra in (-1, 0, 1)):
        assert are_squares(tp.parallel_scan(n, odd_number, exclusive=exclusive), int(not exclusive)), n


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_bits_repeat_on_queues_that_compete_and_in_replays(dtype):
    values = np.random.default_rng(0).standard_normal(LONG, np.float32).astype(dtype)
    x, element = tp.asarray(values), tp.kernel(lambda i, x: x[i])
    with tp.record() as step:
        scans = [tp.parallel_scan(LONG, element, x)]
    for _ in range(4):
        with tp.Queue():
            scans.append(tp.parallel_scan(LONG, element, x))
    step.replay(5)
    for scan in scans[1:]:
        assert tp.parallel_reduce(LONG, lambda i, a, b: a[i] == b[i], scans[0], scan, op="all")
    np.testing.assert_allclose(scans[0][::999], values.cumsum(dtype=np.complex128)[::999], atol=0.1)


def test_order_is_kept_among_totals_of_other_sizes():
    last_and_count = tp.Reducer(lambda a, b: (b[0] if b[1] else a[0], a[1] + b[1]), (0, 0))
    for _ in range(2):
        last, _count = tp.parallel_scan((LONG // 1000, 1000), lambda i, j: ((1000 * i + j) ** 2, 1), op=last_and_count)
        assert are_squares(last, 0)
        assert are_squares(tp.parallel_scan(LONG, odd_number))


def test_a_slow_tile_is_waited_for():
    def sometimes_slow(i):
        state = i
        for _ in range(300_000 if i % 3_000_017 == 5 else 0):
            state = state * 6364136223846793005 + 1442695040888963407 ^ (state >> 17)
        return 2 * i + 1 if state != -1 else 0

    assert are_squares(tp.parallel_scan(LONG, sometimes_slow))


def test_a_fault_stops_no_tile_and_spoils_no_later_scan():
    x = tp.zeros(1, np.int64)
    with pytest.raises(IndexError, match="index 1 "):
        tp.to_numpy(tp.parallel_scan(LONG, lambda i, x: x[int(i == 1_000_000)], x)[:1])
    assert are_squares(tp.parallel_scan(LONG, odd_number))
