"""BLAS among the rest of a program: waits, memory, threads, errors."""

import contextvars
import io
import itertools
import os
import re
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.common import assert_still_busy, counted, needs_gpu, run_script, slow_fill

import towpath as tp
from towpath import blas
from towpath.backends.contract import Blas
from towpath.backends.gpu import device as cuda
from towpath.blas._arithmetic import steps
from towpath.blas._transfers import pitched, triangles
from towpath.blas._transfers.staging import Staging
from towpath.runtime.core import events, lanes, state

N = 64
TILE = 16 * 16 * 8  # the bytes of the smallest
A, B = np.random.default_rng(0).random((2, N, N))


def pinned(values):
    array = tp.pinned(values.shape, values.dtype)
    array[...] = values
    return array


@pytest.fixture
def log():
    """The runtime's events, as text."""
    lines = []
    events.listeners.append(listener := lambda event: lines.append(event.text))
    yield lines
    events.listeners.remove(listener)


def product_of_a_slow_input(place):
    a, b, out = tp.zeros((N, N)), pinned(B), pinned(A)
    source = pinned(A) if place == "pinned" else a
    writer, unrelated, idle = tp.Queue(), tp.Queue(), tp.zeros(1)
    for _ in range(2):  # The first round loads code, which may wait for the whole device.
        a[...] = 0
        tp.wait()
        with writer:
            slow_fill(a.reshape(-1), 2.0)
            source[...] = a
        with unrelated:
            for _ in range(10):
                slow_fill(idle, 1.0)
        with counted() as count:
            blas.gemm(source, b, out, memory_limit=63 * TILE)
        result = tp.to_numpy(out)
    return np.allclose(result, np.full((N, N), 2) @ B), count.host_waits, unrelated


@pytest.mark.parametrize("place", ["device", "pinned"])
def test_a_slow_input_is_waited_for_and_nothing_else(gpu, place, log):
    right, host_waits, unrelated = product_of_a_slow_input(place)
    assert (right, host_waits) == (True, 0)
    assert not [entry for entry in log if f"waits for {unrelated._lane.name} " in entry and "tp.wait" not in entry]
    if gpu.kind != "sim":
        assert_still_busy(unrelated)


def test_without_the_runtimes_waits_the_product_races(monkeypatch):
    tp.init("sim:0")
    a, b, out = pinned(A), pinned(B), pinned(A)
    monkeypatch.setattr(lanes.Lane, "follow", lambda *_: None)
    blas.gemm(a, b, out, memory_limit=63 * TILE)
    with pytest.raises(tp.DeviceError, match="race"):
        tp.wait()
    monkeypatch.setattr("towpath.backends.sim.memory.Memory.access", lambda *_: None)  # for the work that is left
    tp.finalize()


@pytest.mark.parametrize("devices", [["sim:0"], ["sim:1"], ["sim:0", "sim:1", "sim:2", "sim:3"]])
def test_the_current_queue_covers_the_result(devices):
    tp.init("sim:0")
    a, b, out = pinned(A), pinned(B), pinned(A)
    with tp.Queue() as queue, counted() as call:
        blas.gemm(a, b, out, devices=devices, memory_limit=63 * TILE)
    queue.wait()
    np.testing.assert_allclose(out._view.as_numpy(), A @ B)  # read with no ordering
    assert call.host_waits == 0


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("depth", [16, N])
@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("beta", [0, 1])
def test_overlapping_byte_ranges_of_tiles_hold_up_no_upload_or_product(log, transposed, depth, devices, beta):
    tp.init("sim:0")
    a, b, out = pinned(A[:, :depth]), pinned(B[:depth]), pinned(A)
    with counted() as count:
        blas.gemm(a, b, out.T if transposed else out, 1, beta, [f"sim:{at}" for at in range(devices)], 63 * TILE)
    assert count.queue_waits == sum(" waits for " in entry for entry in log) > 0
    # Queue 0 computes, 1 uploads and 2 downloads. These are the waits that are not for a tile's buffer on a device.
    waits = [re.sub(r"sim:\d | #.*", "", entry) for entry in log if " waits for " in entry and " on cpu," in entry]
    # The caller follows the other devices at the end, and each of the four lines of out leaves after it has arrived.
    assert sorted(waits) == ["queue 0 waits for queue 2"] * (devices - 1) + ["queue 2 waits for queue 1"] * 4 * beta


def test_tiles_are_uploaded_once_if_they_fit_and_out_not_at_all(log, driver):
    tp.init("sim:0")
    a, b, out = pinned(A), pinned(B), pinned(A)
    for call, uploads in [
        (lambda: blas.gemm(a, b, out, memory_limit=63 * TILE), 32),
        (lambda: blas.gemm(a, b, out, beta=1, memory_limit=63 * TILE), 48),
        (lambda: blas.syrk(a, out, memory_limit=63 * TILE), 16),
        (lambda: blas.trsm(a, b, b, memory_limit=63 * TILE), 10 + 16),
    ]:
        log.clear()
        call()
        assert sum("(upload)" in entry for entry in log) == uploads


def test_operands_on_the_device_take_one_call_outside_the_lock(gpu, monkeypatch):
    a, b, out = tp.asarray(A), tp.asarray(B), tp.empty((N, N))
    locked = []
    for name in ("prepare_for_blas", "call_blas"):
        method = getattr(cuda.Stream, name)
        monkeypatch.setattr(cuda.Stream, name, lambda *args, m=method: (locked.append(state.held_here()), m(*args)))
    with counted() as count:
        blas.gemm(a.T, b, out)
    has_blas = out._engine.offers(Blas)  # If not, the product is one kernel.
    assert (locked, count.launches) == (([False, False], 0) if has_blas else ([], 1))
    assert (count.queue_waits, count.host_waits, tp.memory_usage().cached) == (0, 0, 0)
    np.testing.assert_allclose(tp.to_numpy(out), A.T @ B)


def test_pending_expressions_keep_their_order(device):
    a, out = tp.asarray(A), tp.asarray(B)
    before = out * 2
    blas.gemm(a * 2, a, out)
    np.testing.assert_allclose(tp.to_numpy(before), B * 2)
    np.testing.assert_allclose(tp.to_numpy(out), 2 * A @ A)


def test_a_product_into_a_memory_map_ten_times_the_limit(gpu, tmp_path):
    a, b = np.random.default_rng(0).random((2, 1280, 24))
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.float64, (1280, 1280))
    limit, held = out.nbytes // 10, []
    blas.gemm(A, B)  # imports
    tp.trim()

    def note_memory(_):
        usage = tp.memory_usage()
        held.append(usage.in_use + usage.cached)

    tracemalloc.start()
    try:
        blas.gemm(a, b.T, out, memory_limit=limit, progress=note_memory)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0 < max(held) <= limit
    assert peak < 2 * limit  # The simulated device's memory is the host's too.
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), a @ b.T)


def test_calls_in_a_row_share_their_memory(driver):
    tp.init("sim:0")
    a, b, out = pinned(A * 1j), pinned(B * 1j), pinned(A * 1j)
    for _ in range(3):
        blas.gemm(a.T, b.T, out, memory_limit=40 * TILE, trans_a="C", trans_b="C")
    assert 0 < tp.memory_usage().cached <= 40 * TILE
    blas.gemm(A, B)
    registered = driver.calls["register"]
    blas.gemm(A, B)
    assert driver.calls["register"] == registered


def test_tiles_fit_the_memory_that_is_left(driver):
    driver.capacity = 3 * (260 << 10) + 60 * TILE  # Each queue has a workspace.
    tp.init("sim:0")
    tp.set_memory_limit(6 * TILE)
    np.testing.assert_allclose(blas.gemm(A, B), A @ B)
    tp.set_memory_limit(TILE)
    with pytest.raises(MemoryError, match="smallest"):
        blas.gemm(A, B)
    tp.set_memory_limit(None)
    a = np.random.default_rng(0).random((128, 128))
    np.testing.assert_allclose(blas.gemm(a, a), a @ a)


def test_operands_on_the_device_are_transposed_in_tiles_if_there_is_no_room_for_a_whole_one(gpu):
    a, b, out = tp.asarray(A), tp.asarray(B.T.copy()).T, tp.asarray(B)
    tp.set_memory_limit(3 * A.nbytes + 5 * TILE)
    blas.symm(a, b, out, beta=2)
    tp.set_memory_limit(None)
    np.testing.assert_allclose(tp.to_numpy(out), (np.triu(A) + np.triu(A, 1).T) @ B + 2 * B)


def test_strided_operands_of_another_device_keep_within_the_limit():
    tp.init("sim:0")
    a, out, devices = tp.asarray(A[:50]), tp.zeros((50, N)), ["sim:0", "sim:1", "sim:2"]
    for _ in range(2):
        blas.gemm(a[::-1], B, out[::-1], devices=devices, memory_limit=6 * TILE)
    assert all(0 < tp.memory_usage(device).cached <= 6 * TILE for device in devices)
    np.testing.assert_allclose(tp.to_numpy(out), A[:50] @ B)


def test_threads_add_into_one_result(device):
    a, b, out = pinned(A), tp.asarray(B), tp.zeros((N, N))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: blas.gemm(a, b, out, 1, 1, memory_limit=20 * TILE), range(3)))
    np.testing.assert_allclose(tp.to_numpy(out), 3 * A @ B)


@pytest.mark.parametrize("call", ["create_blas", "call_blas", "copy_pitched", "interrupt"])
def test_a_call_that_is_cut_short_leaves_nothing_behind(driver, call):
    tp.init("sim:0")
    threads = threading.active_count()

    def interrupt(done):
        if done > 0.3:
            raise KeyboardInterrupt

    if call != "interrupt":
        driver.fail(call, after=0 if call == "create_blas" else 20)
    with pytest.raises(KeyboardInterrupt if call == "interrupt" else tp.DeviceError):
        blas.gemm(A, B, memory_limit=20 * TILE, progress=call == "interrupt" and interrupt)
    assert (state.claims, threading.active_count(), tp.counters().bytes_in_use) == ({}, threads, 0)
    np.testing.assert_allclose(blas.gemm(A, B, memory_limit=20 * TILE), A @ B)
    tp.finalize()
    assert driver.live_objects() == 0


@pytest.mark.parametrize("caller", ["blas", "stream", "unknown"])
def test_ctrl_c_anywhere_after_a_library_began_leaves_its_work_ordered(monkeypatch, caller):
    tp.init("sim:0")
    a, out, other, copy = tp.asarray(A), tp.empty((N, N)), tp.Queue(), pinned(B)
    lane, call_blas, calls = a._engine.default_lane, cuda.Stream.call_blas, []

    def interrupt(frame, event, _):
        ours = frame.f_globals["__name__"].startswith("towpath.runtime") and frame.f_code.co_name != "__del__"
        if event == "call" and ours and not next(countdown):
            raise KeyboardInterrupt

    def call_and_arm(stream, call):
        lane.record_event()  # as when queues take turns
        call_blas(stream, call)
        calls.append(call)
        sys.setprofile(interrupt)

    def in_a_block():
        with tp.foreign([a], [out], caller):
            lane.stream.call_blas(calls[-1])

    monkeypatch.setattr(cuda.Stream, "call_blas", call_and_arm)
    for at in itertools.count(-1):  # The first round is not interrupted.
        countdown, interrupted = itertools.count(at, -1), False
        out[...] = 0
        try:
            contextvars.copy_context().run((lambda: blas.gemm(a, a, out)) if at < 0 or caller == "blas" else in_a_block)
        except KeyboardInterrupt:
            interrupted = True
        finally:
            sys.setprofile(None)
        assert not state.claims
        with other:
            copy[...] = out
        np.testing.assert_allclose(tp.to_numpy(copy), A @ A)
        if at >= 0 and not interrupted:
            break
    assert at > 3


@pytest.mark.parametrize("place", ["pinned", "strided", "numpy", "sim:1"])
@pytest.mark.parametrize("lower", [False, True])
def test_the_unused_triangle_stays_at_home_and_others_may_write_it(gpu, monkeypatch, place, lower):
    monkeypatch.setattr(triangles, "_STRIP", 8)
    a, used = A[:27], np.tri(27, dtype=bool) if lower else np.tri(27, dtype=bool).T
    start, mark = np.where(used, B[:27, :27], 0), 1234.5
    tiles, take_step = [], steps.take_step
    out = start + mark * ~used
    if place == "strided":
        out = pinned(out.repeat(2, axis=1))[:, ::2]
    elif place != "numpy":
        out = pinned(out) if place == "pinned" else tp.asarray(out, device=place)

    def after_the_upload(step, a, b, c, *rest):
        tiles.append(tp.to_numpy(tp.Array(c.view)))
        out[...] = start - ~used
        take_step(step, a, b, c, *rest)

    def cleared_buffer(self, like, new_buffer=Staging._new_buffer):
        """New memory may hold the mark, from an array that has been freed."""
        tp.Array(buffer := new_buffer(self, like))[...] = 0
        return buffer

    monkeypatch.setattr(Staging, "_new_buffer", cleared_buffer)
    monkeypatch.setattr(steps, "take_step", after_the_upload)
    blas.syrk(a, out, beta=2, lower=lower, devices=gpu)
    assert [mark in tile for tile in tiles] == [False]
    np.testing.assert_allclose(np.asarray(out), np.where(used, a @ a.T + 2 * start, -1))


def test_progress_rises_to_one(device):
    seen = []
    blas.gemm(A[::-1], B, memory_limit=20 * TILE, progress=seen.append)
    assert seen == sorted(seen)
    assert (seen[-1], seen.count(1), len(set(seen)) > 32) == (1, 1, True)


@pytest.mark.parametrize("terminal", [False, True])
def test_the_bar_is_drawn_on_a_terminal_only(monkeypatch, terminal):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda _: terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    blas.gemm(A, B, devices="cpu", progress=True)
    assert ("gemm" in screen.getvalue()) == terminal


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_forked_child_can_use_the_cpu(tmp_path):
    program = """
        import os, numpy as np, towpath as tp
        a = np.ones((800, 800), np.int8)
        assert (tp.blas.gemm(a, a[:, :4]) == 800).all()
        if not (child := os.fork()):
            os._exit(int((tp.blas.gemm(a, a[:, :4], devices="cpu") != 800).any()))
        assert os.waitpid(child, 0)[1] == 0
    """
    result = run_script(tmp_path, program, TOWPATH_DEVICE="sim", TOWPATH_THREADS="2")
    assert result.returncode == 0, result.stderr


@needs_gpu
def test_cuda_copies_between_devices_with_a_pitch():
    # One GPU stands at both ends, as the driver's call is the same.
    tp.init("cuda:0")
    source, destination = tp.asarray(A), tp.zeros((N, 50))
    pitched.copy_matrix(source._engine, destination[1:21, 3:33].T._view, source[2:22, 5:35].T._view)
    expected = np.zeros((N, 50))
    expected[1:21, 3:33] = A[2:22, 5:35]
    np.testing.assert_array_equal(tp.to_numpy(destination), expected)


@needs_gpu
def test_cuda_arrays_of_another_library():
    cupy = pytest.importorskip("cupy")
    tp.init("cuda:0")
    out = cupy.zeros((N, N))
    assert blas.gemm(cupy.asarray(A), B, out, memory_limit=20 * TILE) is out
    np.testing.assert_allclose(out.get(), A @ B)
