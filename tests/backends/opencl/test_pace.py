"""An OpenCL driver may queue without limit, and its clFinish may wait for work that comes later."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import towpath as tp
from towpath.backends.opencl import library
from towpath.backends.opencl.sending import PACE

COMPLETE = cl.command_execution_status.COMPLETE


@tp.kernel
def fill(i, x):
    x[i] = 2


@pytest.mark.parametrize("kind", ["launches", "copies"])
def test_the_host_runs_ahead_but_not_far(kind):
    with tp.Queue("opencl:0") as queue:
        x, pinned = tp.zeros(4), tp.pinned(4)

        def submit(count):
            for _ in range(count):
                tp.parallel_for(4, fill, x) if kind == "launches" else x.__setitem__(..., pinned)

        submit(1)
        theirs = tp.to_pyopencl(queue)
        gate = cl.UserEvent(theirs.context)
        opener = threading.Timer(0.5, gate.set_status, [COMPLETE])
        cl.enqueue_barrier(theirs, wait_for=[gate])
        submit(PACE)
        opener.start()
        submit(2 * PACE)
        was_open = gate.command_execution_status == COMPLETE
        opener.join()
        assert was_open


def test_a_wait_leaves_out_work_that_comes_later(monkeypatch):
    is_waiting, call = threading.Event(), library.call

    def noting_waits(name, *args, **options):
        if name in ("clFinish", "clWaitForEvents"):
            is_waiting.set()
        return call(name, *args, **options)

    with tp.Queue("opencl:0") as queue, ThreadPoolExecutor(1) as thread:
        theirs = tp.to_pyopencl(queue)
        earlier, later = cl.UserEvent(theirs.context), cl.UserEvent(theirs.context)
        cl.enqueue_barrier(theirs, wait_for=[earlier])
        monkeypatch.setattr(library, "call", noting_waits)
        waiting = thread.submit(queue.wait)
        was_waiting = is_waiting.wait(20)
        cl.enqueue_barrier(theirs, wait_for=[later])
        earlier.set_status(COMPLETE)
        try:
            waiting.result(20)
        finally:
            later.set_status(COMPLETE)
    assert was_waiting


def test_a_read_returns_while_another_thread_keeps_the_queue_busy():
    a, stop, deadline = tp.zeros(20_000, device="opencl:0"), threading.Event(), time.monotonic() + 60
    is_ahead = threading.Event()

    def count_up():
        while not stop.is_set() and time.monotonic() < deadline:
            for _ in range(100):
                a.__iadd__(1)
            is_ahead.set()

    writer = threading.Thread(target=count_up)
    writer.start()
    try:
        is_ahead.wait(60)
        counts = [tp.to_numpy(a) for _ in range(3)]
        assert writer.is_alive(), "the reads lasted until the writer gave up"
    finally:
        stop.set()
        writer.join()
    assert all(np.ptp(count) == 0 for count in counts) and 100 <= counts[0][0] <= counts[1][0] <= counts[2][0]
