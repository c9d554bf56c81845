"""An OpenCL driver may queue without limit, and its clFinish may wait for work that comes later."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import towpath as tp
from towpath.backends.opencl import library
from towpath.backends.opencl.queues import QueueCalls

COMPLETE, PACE = cl.command_execution_status.COMPLETE, QueueCalls.pace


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


def test_a_thread_that_waits_for_room_holds_up_no_other(monkeypatch, capsys):
    is_waiting, wait = threading.Event(), library.wait
    queue, x, on_cpu = tp.Queue("opencl:0"), tp.zeros(4, device="opencl:0"), tp.zeros(4, device="cpu")

    def launch(count):
        with queue:
            for _ in range(count):
                tp.parallel_for(4, fill, x)

    def other_work():
        tp.parallel_for(4, fill, on_cpu)
        return queue.done()

    launch(1)
    theirs = tp.to_pyopencl(queue)
    gate = cl.UserEvent(theirs.context)
    with tp.profile(), ThreadPoolExecutor(2) as threads:
        monkeypatch.setattr(library, "wait", lambda event: (is_waiting.set(), wait(event)))
        cl.enqueue_barrier(theirs, wait_for=[gate])
        try:
            launching = threads.submit(launch, 3 * PACE)
            assert is_waiting.wait(20)
            assert threads.submit(other_work).result(20) is False
        finally:
            gate.set_status(COMPLETE)
        launching.result()
    assert tp.to_numpy(on_cpu).tolist() == tp.to_numpy(x).tolist() == [2] * 4
    assert "room in opencl:0 queue" in capsys.readouterr().err


def test_a_marker_that_failed_raises_only_once(monkeypatch):
    def fail_with_the_first(driver, event):
        markers.append(driver._markers[event])
        if markers[-1] is markers[0]:
            raise tp.DeviceError("the marker failed")
        return False

    markers, errors = [], 0
    with tp.Queue("opencl:0"):
        x = tp.zeros(4)
        monkeypatch.setattr(QueueCalls, "event_done", fail_with_the_first)
        for _ in range(4 * PACE):
            try:
                tp.parallel_for(4, fill, x)
            except tp.DeviceError:
                errors += 1
        assert errors == 1
        assert tp.to_numpy(x).tolist() == [2] * 4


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
