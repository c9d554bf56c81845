"""Pending work beside recordings, threads, interruptions, exports, memory limits and long loops."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.common import counted, in_new_thread
from support.libraries import Mock

import towpath as tp
from towpath.arrays.core.access import view_of


@pytest.mark.parametrize("shape", [(), (4,), (3, 4)])
def test_a_loop_does_not_work_out_its_history_again(gpu, shape):
    """If it did, each turn would have a longer expression, and so a new kernel."""
    u, clock = tp.zeros((3, 4)), tp.zeros(shape)
    for _ in range(100):
        clock = clock + 1
        u += clock * 2
    assert len(u._engine.plans) <= 8 and u.tolist() == [[10100] * 4] * 3


@pytest.mark.parametrize("other", [lambda x, y: [y + number for number in range(300)], lambda x, y: x.fill(3)])
def test_another_thread_takes_nothing_out_of_a_recording(other):
    tp.init("cpu")
    x, y = tp.ones(4), tp.ones(4)
    with tp.record() as step:
        result = x + 1
        in_new_thread(lambda: other(x, y))
    x[...] = 5
    step.replay()
    assert result.tolist() == [6] * 4


def test_a_recording_says_how_to_update_a_scalar():
    tp.init("cpu")
    x = tp.ones(4)
    total = tp.array(x.sum())
    with tp.record() as step:
        total += x.sum()
    step.replay(2)
    assert float(total) == 12
    total = x.sum()
    with pytest.raises(RuntimeError, match=r"start from tp\.array"), tp.record():
        total += x.sum()


def test_ctrl_c_on_entering_any_function_changes_no_result():
    tp.init("sim")

    def interrupt(frame, event, _):
        nonlocal calls
        if event == "call" and frame.f_code.co_name not in ("__del__", "<genexpr>"):  # These may swallow it.
            calls -= 1
            if not calls:
                raise KeyboardInterrupt

    for last in range(1, 1000):
        a, calls = tp.ones(4), last
        y = a + 1
        z = y * 2
        view_of(a).engine.plans.clear()  # A known kernel is launched without entering any Python function.
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            try:
                a[...] = 7
            finally:
                sys.setprofile(None)
        a[...] = 9
        y[0] = 0
        tp.wait()
        assert (y.tolist(), z.tolist()) == ([0, 2, 2, 2], [4] * 4)
        if calls > 0:
            break
    assert 10 < last < 999


def test_threads_share_pending_arrays_while_their_operand_is_written(device):
    a = tp.zeros(4)
    latest = [a + 0.0]

    def work(_):
        for _ in range(40):
            own, other = a + 0.0, latest[0]
            latest[0], doubled, total = own, own * 2.0, other.sum()
            a.__iadd__(1.0)
            assert doubled.tolist() == [2 * number for number in own.tolist()] and float(total) == sum(other.tolist())

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, range(3)))
    finally:
        sys.setswitchinterval(interval)
    assert a.tolist() == [120] * 4


def test_fusion_resumes_when_an_export_has_gone():
    tp.init("cpu")
    a = tp.ones(4)
    np.from_dlpack(a)[:] = 2
    with counted() as count:
        assert ((a + 1) * (a + 2)).tolist() == [12] * 4
    assert count.launches == 1


def test_a_gpu_librarys_writes_do_not_reach_an_expression():
    tp.init("sim")
    with contextlib.closing(Mock()) as library:
        ours, theirs = tp.ones(8, int), library.full(3)
        before = ours + 1
        library.fill(exported := library.take(ours), 5)
        during, imported, element = ours + 1, before + theirs, tp.from_dlpack(theirs)[0]
        library.fill(exported, 0)
        library.fill(theirs, 0)
        assert [array.tolist() for array in (before, during, imported, element)] == [[2] * 8, [6] * 8, [5] * 8, 3]


def test_dropped_arrays_are_let_go_sooner_when_memory_is_short():
    tp.init("sim")
    size = 1 << 18
    tp.set_memory_limit(int(4.5 * 8 * size))
    masks = [tp.ones(size) > 0 for _ in range(6)]
    assert masks[0].tolist() == [True] * size


def test_a_loop_of_writes_does_not_search_many_elements_each_time():
    tp.init("sim")
    a = tp.asarray(np.arange(200))
    held = list(a[:100])
    a[100] = 0
    with counted() as count:
        tp.evaluate(*held)
    assert count.launches == 0 and [int(element) for element in held] == list(range(100))
