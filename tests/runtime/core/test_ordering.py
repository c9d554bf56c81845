"""G4: work is ordered across queues by the device, and a value that reaches the host is final."""

import contextlib
import sys
import threading

import numpy as np
import pytest
from support.common import assert_still_busy, counted, in_new_thread, slow_fill
from support.libraries import Mock, with_interface

import towpath as tp
from towpath.runtime.core.lanes import Lane
from towpath.runtime.devices.lifecycle import engine_of
from towpath.runtime.submission.queues import current_lane


@tp.kernel
def add(i, out, x, amount):
    out[i] = x[i] + amount


@tp.kernel
def term(i, x):
    return x[i]


def settled(*arrays):
    """Also compiles the kernels, which would otherwise give slow work the time to finish."""
    for array in arrays:
        other = tp.zeros_like(array)
        slow_fill(other[:1], 0.0)
        tp.parallel_for(len(array), add, other, array, 0.0)
        tp.parallel_reduce(len(array), term, other)
    tp.wait()
    return arrays


def read_after_write():
    x, y = settled(tp.zeros(64), tp.zeros(64))
    other = tp.Queue()
    with counted() as count:
        slow_fill(x, 5.0)
        with other:
            tp.parallel_for(64, add, y, x, 1.0)
    return count, tp.to_numpy(y), 6.0


def write_after_read():
    x, y, delay = settled(tp.ones(64), tp.zeros(64), tp.zeros(64))
    other = tp.Queue()
    with counted() as count:
        slow_fill(delay, 0.0)
        tp.parallel_for(64, add, y, x, 1.0)
        with other:
            x[...] = 7.0
    other.wait()
    return count, tp.to_numpy(y), 2.0


def write_after_write():
    (x,) = settled(tp.zeros(64))
    other = tp.Queue()
    with counted() as count:
        slow_fill(x, 5.0)
        with other:
            x[...] = 7.0
    other.wait()
    tp.wait()
    return count, tp.to_numpy(x), 7.0


HAZARDS = [read_after_write, write_after_read, write_after_write]


@pytest.mark.parametrize("program", HAZARDS)
def test_a_hazard_between_queues_costs_one_wait_on_the_device(gpu, program):
    count, values, expected = program()
    assert (values == expected).all()
    assert (count.queue_waits, count.host_waits) == (1, 0)


@pytest.mark.parametrize("program", HAZARDS)
def test_twin_without_the_wait_the_hazard_bites(gpu, program, monkeypatch):
    monkeypatch.setattr(Lane, "follow", lambda *args: None)
    if gpu.kind == "sim":
        with pytest.raises(tp.DeviceError, match="race"):
            program()
            tp.wait()
    else:
        _, values, expected = program()
        assert (values != expected).any()


READS = {
    "float": lambda x: float(x[3]),
    "reduction": lambda x: float(tp.parallel_reduce(64, term, x)) / 64,
    "to_numpy": lambda x: tp.to_numpy(x)[3],
    "asarray": lambda x: np.asarray(x[::2])[3],
    "printing": lambda x: float(str(x[3, ...])),
    "cpu copy": lambda x: float(x.to_device("cpu")[3]),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_value_that_reaches_the_host_is_final(gpu, read):
    (x,) = settled(tp.zeros(64))
    read(x)
    with tp.Queue():
        slow_fill(x, 5.0)
    with counted() as count:
        assert read(x) == 5.0
    assert count.host_waits == 1


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_twin_without_the_host_wait_the_value_is_stale(gpu, read, monkeypatch):
    (x,) = settled(tp.zeros(64))
    read(x)
    with monkeypatch.context() as patch, contextlib.ExitStack() as stack:
        if gpu.kind == "opencl":  # On a CPU, the copy might wait for the threads that run the kernel.
            from support.gates import Gates

            stack.callback((gates := Gates(seconds=5)).open)
            with tp.foreign(contract="stream") as queue:
                gates.hold(tp.to_pyopencl(queue))
        slow_fill(x, 5.0)
        patch.setattr(Lane, "wait", lambda *args, **options: None)
        try:
            assert read(x) != 5.0
        except tp.DeviceError as error:
            assert "race" in str(error)
    try:
        tp.wait()
    except tp.DeviceError as error:
        assert "race" in str(error)


def test_work_lands_on_the_current_queue_without_a_host_wait(gpu):
    x, y, total = *settled(tp.zeros(64), tp.zeros(64)), tp.zeros(())
    staged = tp.pinned(64)
    with tp.record() as recording:
        tp.parallel_for(64, add, y, x, 1.0)
    operations = [
        lambda: tp.parallel_for(64, add, y, x, 1.0),
        lambda: tp.parallel_reduce(64, term, x),
        lambda: tp.parallel_reduce(64, term, x, out=total),
        lambda: y.__setitem__(..., x),
        lambda: x.__setitem__(slice(None, None, 2), 1.0),
        lambda: x.__setitem__(..., np.ones(64)),
        lambda: staged.__setitem__(..., x),
        recording.replay,
    ]
    for operation in operations:
        operation()
        tp.wait()
        with tp.Queue(), counted() as count:
            slow_fill(x, 5.0)
            operation()
        assert (count.queue_waits, count.host_waits) == (0, 0)


def test_readers_and_disjoint_slices_run_together(gpu):
    x, y = settled(tp.ones(64), tp.zeros(64))
    queues = [tp.Queue() for _ in range(4)]
    with counted() as count:
        for _ in range(3):
            for at, queue in enumerate(queues):
                with queue:
                    tp.parallel_for(16, add, y[16 * at : 16 * at + 16], x, float(at))
    assert (count.queue_waits, count.host_waits) == (0, 0)
    np.testing.assert_array_equal(y, np.repeat([1.0, 2.0, 3.0, 4.0], 16))


def test_one_queue_records_no_events(driver):
    tp.init("sim")
    x = tp.zeros(64)
    before = driver.calls["record_event"]
    for _ in range(50):
        tp.parallel_for(64, add, x, x, 1.0)
    assert float(x[0]) == 50
    assert driver.calls["record_event"] == before


def test_a_wait_does_not_cover_later_unrelated_work(gpu):
    x, y, unrelated = settled(tp.zeros(64), tp.zeros(64), tp.zeros(64))
    first, second = tp.Queue(), tp.Queue()
    with second:
        y[...] = 1.0
    with first:
        x[...] = 2.0
        for _ in range(200 if gpu.kind == "sim" else 3):
            slow_fill(unrelated, 3.0)
    with second:
        tp.parallel_for(64, add, y, x, 1.0)
    assert (tp.to_numpy(y) == 3).all()
    assert_still_busy(first)


def test_many_slices_keep_few_stamps_and_stay_ordered(gpu):
    x = tp.zeros(200)
    for at in range(200):
        x[at] = at
    assert len(x._view.block.stamps) <= 16
    with tp.Queue():
        np.testing.assert_array_equal([float(x[at]) for at in (0, 77, 199)], [0, 77, 199])


def test_a_free_is_ordered_as_a_write(gpu):
    y, delay = settled(tp.zeros(64), tp.zeros(64))
    other = tp.Queue()
    sources = [tp.full(64, 1.0) for _ in range(40)]
    slow_fill(delay, 0.0)
    while sources:
        tp.parallel_for(64, add, y, sources.pop(), 1.0)
    with other, counted() as count:
        reused = [tp.full(64, 9.0) for _ in range(40)]
    other.wait()
    assert (tp.to_numpy(y) == 2).all() and (tp.to_numpy(reused[-1]) == 9).all()
    assert count.host_waits == 0


def test_a_sum_that_is_overwritten_or_old_reads_right(gpu):
    x = tp.ones(64)
    old = tp.parallel_reduce(64, term, x)
    changed, uploaded = (tp.parallel_reduce(64, term, x) for _ in range(2))
    changed[...] = 3.0
    with tp.Queue():
        uploaded[...] = np.array(4.0)
    assert (float(changed), float(uploaded)) == (3, 4)
    for count in range(1, 140):
        tp.parallel_reduce(count % 60, term, x)
    assert float(old) == 64


def test_threads_that_share_an_array_lose_no_update(device):
    x = tp.zeros(1 << 16)

    def work():
        with tp.Queue():
            for _ in range(50):
                tp.parallel_for(len(x), add, x, x, 1.0)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (tp.to_numpy(x) == 200).all()


def test_operands_on_two_devices_are_named(gpu):
    with pytest.raises(tp.DeviceError, match=f"add: argument 'out' is on {gpu} but 'x' is on cpu"):
        tp.parallel_for(4, add, tp.zeros(4), tp.zeros(4, device="cpu"), 1.0)


def test_new_arrays_follow_the_current_queue_and_operations_their_operands():
    tp.init("sim:1")
    x = tp.ones(4)
    with tp.Queue("sim:3") as outer:
        with tp.Queue("cpu"):
            assert str(tp.zeros(1).device) == "cpu"
        assert tp.zeros(1).device == outer.device == tp.device("sim:3")
        total = tp.parallel_reduce(4, term, x)
    assert (str(total.device), float(total), str(tp.zeros(1).device)) == ("sim:1", 4, "sim:1")


def test_dropped_queues_are_reused(gpu):
    x = tp.zeros(4)
    for _ in range(200):
        with tp.Queue():
            tp.parallel_for(4, add, x, x, 1.0)
    assert float(x[0]) == 200
    assert len(x._view.engine.lanes) < 40


def zero(i, x):
    x[i] = 0


def by_replay(part):
    with tp.record() as recording:
        part[...] = 0
    recording.replay()


def on_another_queue(part):
    with tp.Queue():
        part[...] = 0


ZEROINGS = {
    "fill": lambda part: part.fill(0),
    "in place": lambda part: part.__imul__(0),
    "NumPy": lambda part: part.__setitem__(..., np.zeros(())),
    "kernel": lambda part: tp.parallel_for(1, zero, part.reshape(1)),
    "reduction": lambda part: tp.parallel_reduce(4, term, tp.zeros(4), out=part),
    "replay": by_replay,
    "queue": on_another_queue,
    "thread": lambda part: in_new_thread(lambda: part.fill(0)),
}


@pytest.mark.parametrize("write", ZEROINGS.values(), ids=ZEROINGS)
def test_a_write_to_part_of_a_sum_is_seen(gpu, write):
    z = tp.full(8, 1 + 2j)
    for name, expected in [("imag", 8), ("real", 16j)] * 2:  # The second time, the block has the parts' old stamps.
        total = tp.parallel_reduce(8, term, z)
        tp.wait()
        write(getattr(total, name))
        tp.wait()
        assert complex(total) == expected
        del total


def test_a_sum_that_is_only_read_still_comes_from_the_mailbox(driver):
    tp.init("sim")
    total = tp.parallel_reduce(8, term, tp.full(8, 1 + 2j))
    tp.evaluate(total.imag + 1)
    tp.wait()
    before = driver.calls["copy"]
    assert (complex(total), driver.calls["copy"]) == (8 + 16j, before)


def test_the_sums_of_one_reduction_take_one_wait(driver):
    tp.init("sim")
    sums = tp.parallel_reduce(8, lambda i, x: (x[i], 2 * x[i], 3 * x[i]), tp.ones(8))
    stream = current_lane(engine_of(tp.device())).stream
    stream.gpu.call(driver.wait_for_stream, stream.handle)  # A real GPU is often done before the host looks.
    with counted() as grown:
        assert [*map(float, sums)] == [8, 16, 24]
    assert grown.host_waits == 1


def read_of_a_sum_orders_two_queues(seed, monkeypatch):
    monkeypatch.setenv("TOWPATH_SIM_SEED", str(seed))
    tp.init("sim")
    x, ones, first, second = *settled(tp.zeros(4), tp.ones(4)), tp.Queue(), tp.Queue()
    with first:
        tp.parallel_for(4, add, x, x, 1.0)
        total = tp.parallel_reduce(4, term, ones)
    for _ in range(20):
        tp.ones(4).tolist()  # Meanwhile the simulator may run the other queue's work.
    float(total)
    with second:
        tp.parallel_for(4, add, x, x, 1.0)
    assert x.tolist() == [2] * 4
    tp.finalize()


def test_the_simulator_knows_that_reading_a_sum_orders_the_host(monkeypatch):
    for seed in range(6):
        read_of_a_sum_orders_two_queues(seed, monkeypatch)


def test_twin_if_it_is_not_told_it_reports_a_race(driver, monkeypatch):
    monkeypatch.setattr(driver, "note_started", lambda *args: None)
    with pytest.raises(tp.DeviceError, match="race"):
        test_the_simulator_knows_that_reading_a_sum_orders_the_host(monkeypatch)


def test_a_write_by_the_host_takes_a_sum_out_of_the_mailbox(gpu):
    total = tp.parallel_reduce(64, term, tp.ones(64))
    tp.wait()
    total[...] = tp.asarray(3.0, device="cpu")  # Ordinary host memory, so the host makes the copy.
    assert float(total) == 3


def lines_run(function):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(outer)
    return count


@pytest.mark.parametrize("queue_count", [1, 2])
@pytest.mark.parametrize("shared", [False, True])
def test_launches_on_many_slices_take_linear_work(queue_count, shared):
    tp.init("sim")
    queues = [tp.Queue() for _ in range(queue_count)]

    def sweep(rows):
        x = tp.zeros((rows, 4), tp.int64)
        if shared:
            x = tp.asarray(with_interface(library.call("allocate", x.nbytes), shape=x.shape), copy=False)
        for at, row in enumerate(x):
            with queues[at * queue_count // rows]:
                tp.parallel_for(4, zero, row)
        tp.wait()

    with contextlib.closing(Mock()) as library:
        sweep(400)  # It compiles the kernel, and creates the events.
        assert lines_run(lambda: sweep(400)) < 4.5 * lines_run(lambda: sweep(100))
