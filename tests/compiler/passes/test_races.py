"""The simulator runs iterations in a seeded order, and reports those that are not independent."""

import numpy as np
import pytest

import towpath as tp


def same_element(i, x):
    x[i // 2] = i


def shift(i, x, y):
    if i:
        x[i] = y[i - 1]


def peeks(i, x):
    tp.atomic_add(x, 0, 1)
    x[i + 1] = x[0]


def no_barrier(team, x):
    tile = team.scratch(9)
    for k in team.range(8):
        tile[k] = 1
        x[k] = tile[k + 1]


def two_teams(team, x):
    for k in team.range(4):
        x[k + 3 * team.index] = 1


def scatter(i, x):
    x[int(x[9])] = i


def promised(kernel, **options):
    """Without the promise, these launches would be refused."""
    return tp.kernel(kernel, independent=True, **options)


RACES = {
    r"x\[i // 2\] = i\nand another writes it\n.*line 10": lambda x: tp.parallel_for(8, promised(same_element), x),
    r"x\[i\] = y\[i - 1\]\nand another": lambda x: tp.parallel_for(8, promised(shift), x, x),
    "as part of": lambda x: tp.parallel_for(4, promised(shift), x[1:], x[::2]),
    "atomically changes": lambda x: tp.parallel_for(8, promised(peeks), x),
    "of 'team.scratch'": lambda x: tp.parallel_for(tp.Teams(1), promised(no_barrier), x),
    r"element 3 \(in row-major order\) of 'x'": lambda x: tp.parallel_for(tp.Teams(2), promised(two_teams), x),
    "A race": lambda x: tp.parallel_for(8, promised(same_element, check=False), x),
    "writes element 0": lambda x: tp.parallel_for(8, scatter, x),
}


@pytest.mark.parametrize("message", RACES)
def test_a_race_is_reported_with_its_lines(message):
    tp.init("sim")
    x = tp.zeros(10)
    RACES[message](x)
    with pytest.raises(tp.DeviceError, match=message):
        tp.wait()


def test_interleaved_views_do_not_race():
    tp.init("sim")
    x = tp.arange(10.0)
    tp.parallel_for(5, shift, x[::2], x[1::2])
    assert x.tolist() == [0, 1, 1, 3, 3, 5, 5, 7, 7, 9]


def take_ticket(i, counter, tickets):
    tickets[i] = tp.atomic_add(counter, (), 1)
    return 1 / (i + 1)


def test_the_order_follows_the_seed_and_sums_do_not(monkeypatch):
    runs = []
    for seed in ("1", "1", "2"):
        monkeypatch.setenv("TOWPATH_SIM_SEED", seed)
        tp.init("sim")
        total = tp.parallel_reduce(500, take_ticket, tp.zeros((), np.int64), tickets := tp.zeros(500, np.int64))
        runs.append((tickets.tolist(), float(total)))
        tp.finalize()
    assert runs[0] == runs[1] and runs[0][0] != runs[2][0] and runs[0][1] == runs[2][1]
    assert runs[0][0] != sorted(runs[0][0]) == list(range(500))
