"""Pooled and pinned memory, and lending it to NumPy."""

import threading

import numpy as np
import pytest
from support.common import counted, slow_fill

import towpath as tp


def test_bytes_in_use_follows_live_arrays(device):
    before = tp.counters().bytes_in_use
    x = tp.empty(1000)
    part = x[10:20]
    del x
    assert tp.counters().bytes_in_use == before + 8000
    del part
    assert tp.counters().bytes_in_use == before


def test_a_loop_of_temporaries_stops_allocating(driver):
    tp.init("sim")
    before = driver.calls["allocate"]
    for size in range(4000, 4100):
        tp.zeros(size)
    assert driver.calls["allocate"] - before <= 2


def test_growing_arrays_do_not_pile_up_in_the_pool(driver):
    tp.init("sim")
    before = driver.calls["allocate"] - driver.calls["free"]
    for megabytes in range(8, 40):
        tp.empty(megabytes << 20, np.uint8)
    assert driver.calls["allocate"] - driver.calls["free"] - before <= 4


def test_memory_is_reclaimed_before_it_runs_out(driver):
    driver.capacity = 4 << 20
    tp.init("sim")
    kept = tp.full(4, 7.0)
    for kilobytes in (2000, 2500, 3000):
        tp.zeros(kilobytes << 10, np.uint8)
    with pytest.raises(MemoryError, match="no room for 8,000,000 bytes on sim:0"):
        tp.empty(10**6)
    assert kept.tolist() == [7] * 4


def test_too_large_an_array_is_a_memory_error(device):
    with pytest.raises(MemoryError):
        tp.empty(1 << 45)
    assert tp.ones(2).tolist() == [1, 1]


@pytest.mark.parametrize("part", [slice(None), slice(None, None, -2)], ids=["contiguous", "strided"])
def test_copies_of_pinned_memory_do_not_wait(gpu, part):
    source, result, x, delay = tp.pinned(64), tp.pinned(64), tp.zeros(64), tp.zeros(64)
    with tp.host_view(source) as lent:
        lent[:] = np.arange(64)
    with counted() as count:
        slow_fill(delay, 0.0)
        x[part] = source[part]
        result[part] = x[part]
    # OpenCL's kernels cannot reach pinned memory, so there the host spreads out what it has downloaded.
    assert count.host_waits == (gpu.kind == "opencl" and part.step is not None)
    source[...] = -1.0  # must wait for the upload
    with tp.host_view(result) as lent:
        np.testing.assert_array_equal(lent[part], np.arange(64)[part])


@pytest.mark.parametrize("size", [64, 1 << 18])
def test_an_operation_has_finished_with_numpy_memory_on_return(gpu, size):
    x, values = tp.zeros(size), np.ones(size)
    slow_fill(x[:64], 5.0)
    x[...] = values
    values[:] = 2
    assert (tp.to_numpy(x) == 1).all()


def test_host_view_lends_only_cpu_arrays(gpu):
    with pytest.raises(tp.DeviceError, match="to_numpy"), tp.host_view(tp.zeros(4)):
        pass


def test_using_lent_memory_inside_the_block_raises():
    tp.init("cpu")
    x, other = tp.zeros(4), tp.zeros(4)
    with pytest.raises(RuntimeError, match="lent out"), tp.host_view(x[:2]) as lent:
        lent[:] = 1
        other[...] = 2.0
        x[3] = 5.0
    x[2] = 3.0  # The claim was released by the exception.
    assert (x.tolist(), other.tolist()) == ([1, 1, 3, 0], [2] * 4)


def test_another_thread_waits_for_the_loan_to_end():
    tp.init("cpu")
    x, seen = tp.zeros(4), []
    with tp.host_view(x) as lent:
        reader = threading.Thread(target=lambda: seen.append(x.tolist()))
        reader.start()
        reader.join(0.1)
        lent[:] = 9
    reader.join()
    assert seen == [[9] * 4]


def test_a_loan_that_outlives_its_block_keeps_its_memory_and_is_read_only():
    tp.init("cpu")
    with tp.host_view(tp.full(4, 1.0)) as lent:
        pass
    tp.full(4, 2.0)
    tp.finalize()
    assert lent.tolist() == [1] * 4 and not lent.flags.writeable


def test_a_limit_is_kept_by_reclaiming_and_its_error_gives_the_state(gpu):
    tp.set_memory_limit(4 << 20)
    kept = tp.full(1 << 17, 7.0)
    for kilobytes in (2000, 2500, 3072):
        cycle = [tp.zeros(kilobytes << 10, np.uint8)]
        cycle.append(cycle)
        usage = tp.memory_usage()
        assert usage.in_use + usage.cached <= usage.limit == 4 << 20
        del cycle
    message = rf"4,000,000 bytes on {gpu} \(.* bytes free.*\n.*use 1,048,576 bytes.*limit of 4,194,304.*\n.*raise the"
    with pytest.raises(MemoryError, match=message):
        tp.empty(500_000)
    tp.set_memory_limit(None)
    assert (tp.empty(500_000).size, float(kept[-1])) == (500_000, 7)


def test_trim_gives_back_what_is_cached(device):
    kept = tp.ones(1 << 17)
    for size in (1 << 17, 1 << 18):
        tp.zeros(size)
    assert tp.memory_usage().cached == tp.trim(device) == 3 << 20
    assert (tp.memory_usage().cached, tp.trim(), float(kept[-1])) == (0, 0, 1)


@pytest.mark.parametrize(
    ("text", "limit"), [("1000", 1000), ("2 GiB", 2 << 30), ("1.5mb", 1_500_000), ("25%", 4 << 30)]
)
def test_the_limit_can_come_from_the_environment(monkeypatch, text, limit):
    monkeypatch.setenv("TOWPATH_MEMORY_LIMIT", text)
    assert (tp.memory_usage("sim:1").limit, tp.memory_usage("cpu").limit) == (limit, None)


def test_a_bad_limit_is_named(monkeypatch, driver):
    with pytest.raises(ValueError, match="whole number of bytes"):
        tp.set_memory_limit(0.5, "sim")
    with pytest.raises(tp.DeviceError, match="the CPU"):
        tp.set_memory_limit(1, "cpu")
    monkeypatch.setenv("TOWPATH_MEMORY_LIMIT", "lots")
    with pytest.raises(tp.DeviceError, match="TOWPATH_MEMORY_LIMIT is 'lots'"):
        tp.init("sim")
    assert driver.devices_with_context() == []


def test_a_new_queue_takes_its_memory_from_the_cache_if_it_must(driver):
    tp.init("sim:0")
    driver.capacity = 4 << 20
    tp.empty(15 << 18, np.uint8)
    assert tp.memory_usage().cached
    with tp.Queue():
        assert not tp.memory_usage().cached and tp.ones(2).tolist() == [1, 1]
