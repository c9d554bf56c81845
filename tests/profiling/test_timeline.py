"""What a profile shows, and that it leaves the program as it was."""

import inspect
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from support.common import counted, in_new_thread, needs_gpu, slow_fill
from support.traces import Trace, rows

import towpath as tp
from towpath import blas
from towpath.profiling import timeline


@tp.kernel
def axpy(i, y, a, x):
    y[i] += a * x[i]


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


def operands(n=1000):
    return tp.asarray(np.zeros(n)), tp.asarray(np.ones(n))


def test_a_kernel_has_its_name_lines_and_bytes(device, path, capsys):
    y, x = operands()
    with tp.profile(path):
        for _ in range(3):
            line = next_line()
            tp.parallel_for(1000, axpy, y, 2.0, x)
    slices, definition = Trace(path).named("axpy"), inspect.getsourcelines(inspect.unwrap(axpy))[1] + 1
    assert [event.lane for event in slices] == ["MainThread" if device.kind == "cpu" else f"{device} queue 0"] * 3
    for event in slices:
        assert event.args["defined at"] == f"{__file__}:{definition}"
        assert event.args["called from"] == f"{__file__}:{line}"
        assert event.args["bytes"] == 3 * 8000
    [row] = rows(capsys.readouterr().err, "Operation")
    assert (row["Operation"], row["Calls"], row["Source"]) == ("axpy", "3", f"test_timeline.py:{definition}")
    assert float(row["GB/s"]) == pytest.approx(72000 / sum(event.seconds for event in slices) / 1e9, rel=0.06, abs=1e-3)
    assert np.all(tp.to_numpy(y) == 6)


def test_a_split_replay_gives_each_kernel_its_time(device, path):
    y, x = operands()
    with tp.record() as steps:
        tp.parallel_for(1000, axpy, y, 2.0, x)
    with tp.profile(path, table=False, split_replays=True):
        steps.replay(3)
    assert [event.args["bytes"] for event in Trace(path).named("axpy")] == [3 * 8000] * 3
    assert np.all(tp.to_numpy(y) == 6)


def test_each_inserted_wait_is_an_arrow_that_names_its_buffer(gpu, path):
    (y, x), other = operands(), tp.Queue()
    tp.wait()
    with tp.profile(path), counted() as grown:
        slow_fill(x, 3.0)
        with other:
            tp.parallel_for(1000, axpy, y, 2.0, x)
    [arrow] = Trace(path).arrows
    assert (grown.queue_waits, grown.host_waits) == (1, 0)
    assert arrow.name == arrow.target.args["waited for"] == str(x._view)
    assert (arrow.source.name, arrow.source.lane) == ("_slow_fill", f"{gpu} queue 0")
    assert (arrow.target.name, arrow.target.lane) == ("axpy", f"{gpu} queue 1")
    assert arrow.target.start > (arrow.source.start + arrow.source.end) / 2, "the wait is not part of the kernel's time"


def test_arrows_reach_earlier_work_and_other_libraries_streams(gpu, path):
    (y, x), other = operands(), tp.Queue()
    slow_fill(x, 3.0)
    with tp.profile(path), counted() as grown:
        with other:
            tp.parallel_for(1000, axpy, y, 2.0, x)
        shared = tp.to_pyopencl(y) if gpu.kind == "opencl" else y.__cuda_array_interface__
        tp.parallel_for(1000, axpy, y, 2.0, x)
        del shared
    arrows = Trace(path).arrows
    assert len(arrows) == grown.queue_waits + grown.host_waits
    assert {"work from before the profile", "another library's work"} <= {arrow.source.name for arrow in arrows}
    assert ("end of wait", f"{gpu} default stream") in [(arrow.target.name, arrow.target.lane) for arrow in arrows]


def test_the_lines_that_made_the_host_wait_are_listed(gpu, path, capsys):
    _, x = operands()
    with tp.profile(path):
        for _ in range(2):
            slow_fill(x, 3.0)
            line = next_line()
            assert np.allclose(np.asarray(x), 3)
    waits = rows(capsys.readouterr().err, "Host waited at")
    assert {(wait["Host waited at"], wait["Waits"], wait["Code"]) for wait in waits} == {
        (f"test_timeline.py:{line}", "2", "assert np.allclose(np.asarray(x), 3)")
    }
    assert {wait["For"] for wait in waits} == {f"{gpu} queue 0", "copy (download)"}
    arrows = Trace(path).arrows
    assert [(arrow.source.name, arrow.target.lane, arrow.name) for arrow in arrows] == [
        ("_slow_fill", "MainThread", str(x._view))
    ] * 2


def test_expressions_count_where_they_were_written(device, path):
    _, x = operands()
    before = x + 1
    with tp.profile(path):
        inside = x + 1
    assert len(Trace(path).named("fused")) == 1
    assert np.array_equal(tp.to_numpy(before), tp.to_numpy(inside))


def test_copies_replays_blas_and_foreign_blocks_are_shown(gpu, path):
    (y, x), host = operands(), tp.pinned(1000, tp.float64)
    with tp.record() as steps:
        tp.parallel_for(1000, axpy, y, 2.0, x)
    with tp.profile(path):
        steps.replay(3)
        host[...] = y
        product = blas.gemm(np.eye(8), np.eye(8))
        with tp.foreign(reads=[y], contract="stream"):
            slow_fill(x, 1.0)
        with tp.foreign(reads=[y]):
            pass
    trace = Trace(path)
    on_gpu = {event.name: event for event in reversed(trace.slices) if event.lane.startswith(str(gpu))}
    if gpu.kind == "opencl":  # which has no graphs, and no BLAS library
        assert len(trace.named("axpy")) == 3 and "_multiply_tile" in on_gpu
    else:
        assert on_gpu["replay"].args["detail"] == "3 kernels" and "gemm" in on_gpu
    assert 8000 in [event.args["bytes"] for event in trace.named("copy (download)")]
    assert np.array_equal(product, np.eye(8))
    block, inner = on_gpu["a foreign block"], on_gpu["_slow_fill"]
    assert block.start <= inner.start and inner.end <= block.end
    assert [event.lane for event in trace.named("a foreign block")].count("MainThread") == 2
    assert trace.named(f"all of {gpu}")


def test_each_thread_has_a_lane(device, path):
    (y, x), name = operands(), 'a "thread"\n[bold]'
    with tp.profile(path):
        threads = [threading.Thread(target=tp.parallel_for, args=(1000, axpy, y, 2.0, x), name=name) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    slices = Trace(path).named("axpy" if device.kind == "cpu" else "submit axpy")
    assert len({event.tid for event in slices}) == 3 and {event.lane for event in slices} == {name}


def test_neither_queues_nor_the_host_get_more_waits(driver, path):
    tp.init("sim:0")
    (y, x), queues = operands(), [tp.Queue(), tp.Queue()]
    tp.wait()
    with tp.profile(path):
        before = driver.calls.copy()
        for _ in range(100):
            for queue, array in zip(queues, (x, y), strict=True):
                with queue:
                    slow_fill(array, 1.0)
        made = driver.calls - before
    assert made["launch"] == 200
    assert not {"order_after", "wait_for_event", "wait_for_stream", "wait_for_device"} & {*made}


@needs_gpu
def test_queues_overlap_on_cuda(path):
    tp.init("cuda:0")
    (y, x), queues = operands(32), [tp.Queue(), tp.Queue()]
    slow_fill(x, 1.0)
    tp.wait()
    with tp.profile(path), counted() as grown:
        for queue, array in zip(queues, (x, y), strict=True):
            with queue:
                slow_fill(array, 1.0)
        assert not any(queue.done() for queue in queues)
    first, second = Trace(path).named("_slow_fill")
    assert first.lane != second.lane and second.start < (first.start + first.end) / 2
    assert (grown.queue_waits, grown.host_waits) == (0, 0)


def test_memory_is_bounded_and_the_table_is_whole(driver, path, monkeypatch, capsys):
    monkeypatch.setattr(timeline, "MOST_ENTRIES", 50)
    tp.init("sim:0")
    y, x = operands(4)
    before = driver.calls["create_timing_event"]
    with tp.profile(path):
        for step in range(600):
            tp.parallel_for(4, axpy, y, 1.0, x)
            if step % 10 == 9:
                tp.wait()
    text, trace = capsys.readouterr().err, Trace(path)
    assert driver.calls["create_timing_event"] - before < 120
    assert 0 < len(trace.slices) <= 50 and "It was full" in text
    assert rows(text, "Operation")[0]["Calls"] == "600"


def test_no_array_is_kept_alive(device):
    with tp.profile(table=False):
        y, x = operands()
        with tp.foreign(reads=[x], contract="stream"):
            pass
        in_new_thread(lambda y=y, x=x: tp.parallel_for(1000, axpy, y, 2.0, x))
        tp.to_numpy(y)
        del y, x
        assert tp.counters().bytes_in_use == 0


def test_finalize_may_come_inside_the_block(driver, path):
    before = driver.live_objects()
    with tp.profile(path):
        for _ in range(2):
            tp.init("sim:0")
            slow_fill(operands()[0], 1.0)
            tp.finalize()
    assert len(Trace(path).named("_slow_fill")) == 2
    assert driver.live_objects() <= before


def test_a_fault_is_left_for_the_programs_own_wait(gpu, path):
    y, x = operands()
    with tp.profile(path):
        tp.parallel_for(1001, axpy, y, 2.0, x)
    assert Trace(path).named("axpy")
    with pytest.raises(IndexError):
        tp.wait()


def test_nvtx_ranges_are_made_only_during_a_profile(device, monkeypatch):
    calls = []
    nvtx = SimpleNamespace(
        push_range=lambda name, domain: calls.append(name), pop_range=lambda domain: calls.append(f"end in {domain}")
    )
    monkeypatch.setitem(sys.modules, "nvtx", nvtx)
    y, x = operands()
    tp.parallel_for(1000, axpy, y, 2.0, x)
    with tp.profile():
        tp.parallel_for(1000, axpy, y, 2.0, x)
    tp.parallel_for(1000, axpy, y, 2.0, x)
    assert calls == ["axpy", "end in towpath"]
