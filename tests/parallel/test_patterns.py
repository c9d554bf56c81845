"""G4 for every pattern under every policy: it joins the current queue, never waits, and its value is final."""

import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support.common import counted, slow_fill

import towpath as tp
from towpath.runtime.core.lanes import Lane

SIZE, THREADS = 24, 3


# Each kernel copies or returns one element of x, in the order of the policy.
def element(i, x):
    return x[i]


def copy(i, x, out):
    out[i] = x[i]


def grid_element(i, j, x):
    return x[6 * i + j]


def grid_copy(i, j, x, out):
    out[6 * i + j] = x[6 * i + j]


def team_element(team, x):
    return team.sum(x[team.index + k] for k in team.range(1))


def team_copy(team, x, out):
    out[team.index] = team_element(team, x)


def team_grid_element(team, x):
    i, j = team.index
    return team.sum(x[6 * i + j + k] for k in team.range(1))


def team_grid_copy(team, x, out):
    i, j = team.index
    out[6 * i + j] = team_grid_element(team, x)


# A policy, its two kernels, and the elements that they visit.
POLICIES = {
    "int": (SIZE, element, copy, slice(None)),
    "stepped range": (range(1, SIZE, 3), element, copy, slice(1, None, 3)),
    "ranges": ((range(1, 4), range(6)), grid_element, grid_copy, slice(6, None)),
    "teams": (tp.Teams(SIZE), team_element, team_copy, slice(None)),
    "grid of teams": (tp.Teams((4, 6)), team_grid_element, team_grid_copy, slice(None)),
}
ADDITION = tp.Reducer(lambda earlier, later: earlier + later, 0.0)
PATTERNS = ["for", "reduce", "reducer", "scan"]

every_launch = pytest.mark.parametrize(("pattern", "policy"), list(itertools.product(PATTERNS, POLICIES)))


def launch(pattern, policy_name, x, out):
    policy, term, copier, visited = POLICIES[policy_name]
    if pattern == "for":
        tp.parallel_for(policy, copier, x, out)
        return out[visited]
    if pattern == "scan":
        return tp.parallel_scan(policy, term, x)
    return tp.parallel_reduce(policy, term, x, op=ADDITION if pattern == "reducer" else "sum")


def expected(pattern, policy_name, value):
    terms = np.full(SIZE, value)[POLICIES[policy_name][3]]
    return {"for": terms, "scan": terms.cumsum()}.get(pattern, terms.sum())


def read(result):
    """A number is read from the mailbox, and an array by a copy."""
    return tp.to_numpy(result) if result.ndim else float(result)


def settled(pattern, policy):
    """Arrays for a launch whose kernels are compiled, as compiling would give slow work the time to finish."""
    x, out = tp.zeros(SIZE), tp.zeros(SIZE)
    slow_fill(x, 0.0)
    launch(pattern, policy, x, out)
    tp.wait()
    return x, out


@every_launch
def test_threads_launch_on_their_own_queues_and_read_final_values(gpu, pattern, policy):
    arrays = [settled(pattern, policy) for _ in range(THREADS)]
    queues, values = [tp.Queue() for _ in arrays], [5.0 + number for number in range(THREADS)]
    together = threading.Barrier(THREADS, timeout=60)

    def submit(queue, value, x_and_out):
        together.wait()
        with queue:
            slow_fill(x_and_out[0], value)
            return launch(pattern, policy, *x_and_out)

    def finish(queue, result):
        together.wait()
        with queue:
            return read(result)

    with ThreadPoolExecutor(THREADS) as pool:
        with counted() as count:
            results = list(pool.map(submit, queues, values, arrays))
        # On any other queue, the launch would have had to wait for the fill.
        assert (count.queue_waits, count.host_waits) == (0, 0)
        for found, value in zip(pool.map(finish, queues, results), values, strict=True):
            np.testing.assert_array_equal(found, expected(pattern, policy, value))


def after_a_fill_on_another_queue(pattern, policy):
    x, out = settled(pattern, policy)
    first, second = tp.Queue(), tp.Queue()
    with counted() as count:
        with first:
            slow_fill(x, 5.0)
        with second:
            result = launch(pattern, policy, x, out)
    return count, read(result)


@every_launch
def test_it_follows_another_queue_on_the_device(gpu, pattern, policy):
    count, found = after_a_fill_on_another_queue(pattern, policy)
    assert (count.queue_waits, count.host_waits) == (1, 0)
    np.testing.assert_array_equal(found, expected(pattern, policy, 5.0))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_twin_without_the_wait_a_team_reads_too_soon(gpu, pattern, monkeypatch):
    monkeypatch.setattr(Lane, "follow", lambda *args: None)
    if gpu.kind == "sim":
        with pytest.raises(tp.DeviceError, match="race"):
            after_a_fill_on_another_queue(pattern, "teams")
            tp.wait()
    else:
        _, found = after_a_fill_on_another_queue(pattern, "teams")
        assert np.any(found != expected(pattern, "teams", 5.0))


def test_a_kernel_does_not_keep_the_arrays_inside_its_first_arguments(device):
    @tp.kernel
    def fill(i, holder):
        holder.x[i] = 1

    gc.collect()
    before = tp.counters().bytes_in_use
    tp.parallel_for(10, fill, SimpleNamespace(x=tp.zeros(100_000)))
    tp.wait()
    gc.collect()
    assert tp.counters().bytes_in_use <= before
