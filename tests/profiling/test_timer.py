"""The device timer. Where the simulator's clock is replaced, each kernel takes exactly one second."""

import itertools
import time
from types import SimpleNamespace

import pytest
from support.common import counted, needs_gpu, slow_fill
from support.traces import Trace

import towpath as tp
from towpath.backends.sim import schedule, streams


@pytest.fixture
def arrays(monkeypatch):
    """Two arrays and a second queue."""
    clock = SimpleNamespace(perf_counter=lambda: 0.0)
    monkeypatch.setattr(schedule, "time", clock)
    monkeypatch.setattr(streams, "time", clock)
    run_one = schedule.Schedule._run_one

    def run_for_a_second(self, choices):
        clock.perf_counter = itertools.count().__next__
        run_one(self, choices)
        clock.perf_counter = lambda: 0.0

    tp.init("sim:0")
    made = tp.empty(8), tp.empty(8), tp.Queue()
    monkeypatch.setattr(schedule.Schedule, "_run_one", run_for_a_second)
    return made


def test_only_the_blocks_work_counts_and_only_reading_waits(arrays):
    x = arrays[0]
    slow_fill(x, 1.0)
    with counted() as grown, tp.Timer() as timer:
        slow_fill(x, 2.0)
        slow_fill(x, 3.0)
    slow_fill(x, 4.0)
    assert grown.host_waits == 0
    with counted() as grown:
        assert timer.seconds == timer.seconds == 2
    assert grown.host_waits == 1


def test_work_on_other_queues_counts(arrays):
    x, y, other = arrays
    with tp.Timer() as together:
        slow_fill(x, 1.0)
        with other:
            slow_fill(y, 1.0)
    with tp.Timer() as in_turn:
        slow_fill(x, 1.0)
        with other:
            slow_fill(x, 1.0)
    assert (together.seconds, in_turn.seconds) == (1, 2)


def test_expressions_count_where_they_were_written(arrays):
    x, y, _ = arrays
    kept = [x + 1]
    with tp.Timer() as outer:
        with tp.Timer() as empty:
            pass
        kept.append(y + 1)
    assert (outer.seconds, empty.seconds) == (1, 0)


def test_the_time_outlasts_finalize(arrays):
    with tp.Timer() as timer:
        slow_fill(arrays[0], 1.0)
    tp.finalize()
    assert timer.seconds == 1


def test_events_are_reused(driver):
    x, before = tp.empty(8, device="sim:0"), driver.calls["create_timing_event"]
    for _ in range(50):
        with tp.Timer("sim:0"):
            slow_fill(x, 1.0)
    assert driver.calls["create_timing_event"] - before == 3


def test_it_reads_only_after_one_whole_block(device):
    x = tp.empty(8)
    with tp.Timer() as timer:
        slow_fill(x, 1.0)
        with pytest.raises(RuntimeError, match="has not finished"):
            _ = timer.seconds
    assert timer.seconds > 0
    with pytest.raises(RuntimeError, match="one block"), timer:
        pass
    with pytest.raises(KeyError), tp.Timer() as failed:
        raise KeyError
    with pytest.raises(RuntimeError, match="ended in an error"):
        _ = failed.seconds
    with tp.record(), pytest.raises(RuntimeError, match="record"), tp.Timer():
        pass


@needs_gpu
def test_times_lie_within_the_hosts_on_cuda(path):
    """The kernel is nearly all of each interval, and each interval contains the next."""
    tp.init("cuda:0")
    x = tp.empty(32)
    slow_fill(x, 1.0)
    tp.wait()
    with tp.profile(path):
        start = time.perf_counter()
        with tp.Timer() as timer:
            slow_fill(x, 1.0)
        tp.wait()
        on_host = time.perf_counter() - start
    trace = Trace(path)
    [kernel], [submission] = trace.named("_slow_fill"), trace.named("submit _slow_fill")
    assert on_host / 2 < kernel.seconds <= timer.seconds <= on_host
    assert submission.start <= kernel.start < (submission.start + kernel.end) / 2
