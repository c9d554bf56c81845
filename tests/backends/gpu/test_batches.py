"""Small launches wait in a batch, and nothing can tell."""

import random
import time

import numpy as np
import pytest
from support.common import counted, run_script

import towpath as tp
from towpath import blas
from towpath.backends.contract import Copy
from towpath.backends.gpu.device import Stream
from towpath.runtime.submission.queues import current_queue

SIZE = 64


@tp.kernel
def add(i, x, step):
    x[i] += step


@tp.kernel
def double_and_fold(i, x, modulus):
    x[i] = x[i] * 2 % modulus


def raw_values(x):
    """Straight from the driver, after a wait for the stream that Towpath knows nothing of."""
    stream, values = x._engine.default_lane.stream, np.empty(x.shape)
    stream.gpu.call(stream.gpu.driver.wait_for_stream, stream._handle)
    x._engine.copy_now(Copy("download", values.ctypes.data, x._view.address, values.nbytes))
    return values


@pytest.fixture
def batch(gpu):
    """The default queue's. The clock has no say in it, so nothing goes unless Towpath sends it."""
    x = tp.zeros(SIZE)
    tp.parallel_for(SIZE, add, x, 1.0)  # A kernel's first launch never waits.
    tp.wait()
    batch = x._engine.default_lane.stream.batch
    batch.sender.is_timed = False
    return batch


def waiting_in(batch):
    """An array of tens, whose last launches are still in the batch."""
    x = tp.zeros(SIZE)
    for _ in range(10):
        tp.parallel_for(SIZE, add, x, 1.0)
    assert len(batch) >= 9
    return x


def on_another_queue(x):
    with tp.Queue():
        return x.copy()


def in_a_foreign_block(x):
    with tp.foreign([x], [], "stream"):
        pass


def replaying(x):
    with tp.record() as step:
        tp.parallel_for(SIZE, add, tp.zeros(SIZE), 1.0)
    step.replay()


OBSERVERS = {
    "a wait": lambda x: tp.wait(),
    "a poll": lambda x: current_queue(x._engine).done(),
    "a read": tp.to_numpy,
    "a sum that is read": lambda x: float(x.sum()),
    "a copy to pinned memory": lambda x: tp.pinned(SIZE).__setitem__(..., x),
    "another queue": on_another_queue,
    "an export": lambda x: tp.to_pyopencl(x) if x.device.kind == "opencl" else x.__dlpack__(stream=1),
    "a foreign block": in_a_foreign_block,
    "the handle": lambda x: current_queue(x._engine).handle,
    "a replay": replaying,
    "BLAS": lambda x: blas.gemm(x.reshape(8, 8), x.reshape(8, 8)),
    "a large launch": lambda x: tp.parallel_for(1 << 18, add, tp.empty(1 << 18), 0.0),
}


@pytest.mark.parametrize("observer", OBSERVERS)
def test_whatever_observes_a_queue_sends_its_batch(batch, observer):
    x = waiting_in(batch)
    OBSERVERS[observer](x)
    assert raw_values(x).tolist() == [10] * SIZE


def test_twin_unobserved_work_stays_in_the_batch(batch):
    assert raw_values(waiting_in(batch)).tolist() != [10] * SIZE


@pytest.mark.parametrize("observer", ["a wait", "a poll", "a read", "an export", "a foreign block", "the handle"])
def test_twin_without_the_flush_an_observer_misses_work(batch, observer, monkeypatch):
    x = waiting_in(batch)
    with monkeypatch.context() as patch:
        patch.setattr(Stream, "flush", lambda stream: None)
        OBSERVERS[observer](x)
        values = raw_values(x)
    batch.flush()
    x._engine.gpu.wait()
    assert values.tolist() != [10] * SIZE


def test_a_queue_whose_handle_is_out_does_not_batch(batch):
    x = tp.zeros(SIZE)
    with tp.foreign([], [], "stream") as queue:
        assert queue.handle
        for _ in range(5):
            tp.parallel_for(SIZE, add, x, 1.0)
        assert not len(batch)
    waiting_in(batch)
    assert queue.handle
    for _ in range(5):
        tp.parallel_for(SIZE, add, x, 1.0)
    assert not len(batch)


@pytest.mark.parametrize("is_timed", [False, True])
def test_any_sequence_keeps_its_order_and_its_count(batch, is_timed):
    batch.sender.is_timed = is_timed
    x, expected, rng = tp.zeros(SIZE), np.zeros(SIZE), random.Random(0)
    for length in [*range(12), 63, 64, 65, 700]:
        with counted() as count:
            for _ in range(length):
                part, number = rng.randrange(1, SIZE + 1), float(rng.randrange(1, 1000))
                if rng.random() < 0.5:
                    tp.parallel_for(part, add, x, number)
                    expected[:part] += number
                else:
                    tp.parallel_for(part, double_and_fold, x, number)
                    expected[:part] = expected[:part] * 2 % number
        assert count.launches == length and x.tolist() == expected.tolist()


def test_work_starts_while_the_program_sleeps(batch):
    batch.sender.is_timed = True
    for count in (1, 2, 5, 100):
        x = tp.zeros(SIZE)
        for _ in range(count):
            tp.parallel_for(SIZE, add, x, 1.0)
        time.sleep(0.3)
        assert not len(batch) and raw_values(x).tolist() == [count] * SIZE


def test_a_fault_in_the_middle_names_its_own_line(batch):
    @tp.kernel
    def shifted(i, x, by):
        x[i + by] = -1

    x = waiting_in(batch)
    tp.parallel_for(1, shifted, x, 0)
    tp.parallel_for(SIZE, add, x, 1.0)
    tp.parallel_for(1, shifted, x, SIZE)
    for _ in range(10):
        tp.parallel_for(SIZE, add, x, 1.0)
    assert len(batch) > 10
    with pytest.raises(IndexError, match=r"x\[i \+ by\] = -1"):
        tp.wait()


def test_launches_that_the_driver_refuses_are_not_lost(driver):
    tp.init("sim")
    x = tp.zeros(SIZE)
    for _ in range(10):
        tp.parallel_for(SIZE, add, x, 1.0)
    driver.fail("launch", after=3)
    with pytest.raises(tp.DeviceError, match="launch"):
        tp.wait()
    assert x.tolist() == [10] * SIZE


def test_a_batch_runs_by_exit_and_survives_a_fork(gpu, tmp_path):
    program = """
        import os, towpath as tp
        def shifted(i, x, by):
            x[i + by] = 1
        x = tp.zeros(4)
        x._engine.default_lane.stream.batch.sender.is_timed = True
        for by in [0] * 200:
            tp.parallel_for(4, shifted, x, by)
        if not (child := os.fork()):
            os._exit(int(tp.ones(3, device="cpu").sum()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        for by in [0] * 20 + [1]:
            tp.parallel_for(4, shifted, x, by)
    """
    ended = run_script(tmp_path, program, TOWPATH_DEVICE=str(gpu))
    assert (ended.returncode, ended.stdout) == (1, "3\n") and "IndexError" in ended.stderr
