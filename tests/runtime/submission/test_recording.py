import contextlib
import gc
import pickle

import numpy as np
import pytest
from support.common import counted, cuda_and_sim_only, exported, in_new_thread

import towpath as tp

STEP = 1.0


@tp.kernel
def advance(i, out, x, scale):
    out[i] = x[i] * scale + STEP


@tp.kernel
def term(i, x):
    return x[i]


@pytest.mark.parametrize("times", [0, 1, 3, 200])
def test_a_replay_repeats_the_block(device, times):
    tp.evaluate(a := tp.zeros(8), b := tp.zeros(8))
    with counted() as count, tp.record() as two_steps:
        tp.parallel_for(8, advance, b, a, 1.0)
        tp.parallel_for(8, advance, a, b, 1.0)
    assert count.launches == 0 and a.tolist() == [0] * 8
    with counted() as count:
        two_steps.replay(times)
    assert (count.launches, count.host_waits) == (2 * times, 0)
    assert a.tolist() == [2 * times] * 8


def test_numbers_and_globals_are_frozen_but_0d_arrays_are_not(device, monkeypatch):
    x, out, scale = tp.ones(4), tp.zeros(4), tp.asarray(2.0)
    with tp.record() as step:
        tp.parallel_for(4, advance, out, x, scale)
    monkeypatch.setitem(globals(), "STEP", 100.0)
    scale[...] = 5.0
    step.replay()
    assert out.tolist() == [6] * 4


def test_copies_sums_and_temporaries_replay_on_any_queue(device):
    x, staged, elsewhere = tp.ones(8), tp.pinned(8), tp.zeros(8, device="sim:2")
    with tp.record() as step:
        temporary = x.copy()
        tp.parallel_for(8, advance, x, temporary, 2.0)
        total = tp.parallel_reduce(8, term, x)
        staged[...] = x
        elsewhere[...] = x
        del temporary
    others = [tp.full(8, -1.0) for _ in range(4)]  # would take the temporary's memory if it were free
    for expected, queue in zip([3, 7, 15], [tp.Queue() for _ in range(3)], strict=True):
        with queue:
            step.replay()
        assert (float(total), float(staged[7]), float(elsewhere[7])) == (8 * expected, expected, expected)
    assert all(other.tolist() == [-1] * 8 for other in others)


def test_a_replay_can_be_recorded(device):
    x = tp.zeros(4)
    with tp.record() as inner:
        tp.parallel_for(4, advance, x, x, 1.0)
    with tp.record() as outer:
        inner.replay(3)
    outer.replay(2)
    assert x.tolist() == [6] * 4


def test_a_recording_keeps_its_buffers_until_it_is_dropped(device):
    before = tp.counters().bytes_in_use
    x = tp.zeros(1000)
    with tp.record() as step:
        tp.parallel_for(1000, advance, x, x, 1.0)
    del x
    step.replay()
    assert tp.counters().bytes_in_use == before + 8000
    del step
    assert tp.counters().bytes_in_use == before


def test_dropped_recordings_give_their_graphs_back(driver):
    tp.init("sim")
    x, live = tp.zeros(4), []
    gc.disable()
    try:
        for _ in range(20):
            with tp.record() as step:
                x[...] = 1.0
            step.replay()
            tp.wait()
            live.append(driver.live_objects())
    finally:
        gc.enable()
    del step
    tp.wait()
    assert live[-1] == live[3] == driver.live_objects() + 1


FORBIDDEN = {
    "value": lambda x: float(x[0]),
    "to_numpy": tp.to_numpy,
    "NumPy operand": lambda x: x.__setitem__(..., np.ones(4)),
    "asarray": lambda x: tp.asarray([1.0]),
    "host_view": lambda x: tp.host_view(x).__enter__(),
    "nesting": lambda x: tp.record().__enter__(),
}


@pytest.mark.parametrize("use", FORBIDDEN.values(), ids=FORBIDDEN)
def test_what_cannot_be_replayed_raises(device, use):
    x = tp.zeros(4)
    with pytest.raises(RuntimeError, match=r"inside tp.record"), tp.record() as step:
        x[...] = 1.0
        use(x)
    with pytest.raises(RuntimeError, match="ended in an error"):
        step.replay()
    assert x.tolist() == [0] * 4


def test_rebinding_an_array_that_the_block_read_raises(device):
    x = tp.zeros(4)
    with pytest.raises(RuntimeError, match="in place"), tp.record():
        x = x.copy()


def test_other_threads_are_not_recorded(device):
    x = tp.zeros(4)
    with tp.record() as step:
        assert in_new_thread(lambda: (x.__setitem__(..., 2.0), float(x[0]))) == (None, 2)
    x[...] = 3.0
    step.replay()
    assert x.tolist() == [3] * 4


@cuda_and_sim_only
def test_a_long_replay_is_submitted_in_parts(gpu):
    x = tp.zeros(1)
    with tp.record() as step:
        tp.parallel_for(1, advance, x, x, 1.0)
    with counted() as count:
        step.replay(17_000)
    assert (count.launches, count.host_waits, x.item()) == (17_000, 1, 17_000)


def test_an_expression_in_the_block_reads_its_operand_before_a_later_write(device):
    x = tp.ones(4)
    with tp.record() as step:
        before = x + 1
        tp.parallel_for(4, advance, x, x, 5.0)
    step.replay()
    assert (before.tolist(), x.tolist()) == ([2] * 4, [6] * 4)


def replayed_alone(y):
    with tp.record() as other:
        tp.parallel_for(4, advance, tp.empty(4), y, 1.0)
    other.replay()


def entered(block):
    with block:
        pass


USES = {
    "values": tp.to_numpy,
    "element": lambda y: float(y[1]),
    "printing": str,
    "pickle": pickle.dumps,
    "expression": lambda y: (y[::2] + 1).tolist(),
    "sum": lambda y: float(y.sum()),
    "kernel": lambda y: tp.parallel_for(4, advance, tp.empty(4), y, 1.0),
    "update": lambda y: tp.parallel_for(4, advance, y, y, 1.0),
    "copy": lambda y: y.to_device("sim:1"),
    "export": exported,
    "foreign": lambda y: entered(tp.foreign([y])),
    "blocking foreign": lambda y: entered(tp.foreign([y], contract="blocking")),
    "library": lambda y: tp.blas.gemm(y.reshape(2, 2), y.reshape(2, 2)),
    "another recording": replayed_alone,
    "another thread": lambda y: in_new_thread(y.tolist),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_an_array_of_the_block_cannot_be_used_before_a_replay(device, use):
    x = tp.ones(4)
    with tp.record() as step:
        y = x.copy()
    with contextlib.suppress(KeyError), tp.record():
        copied, pending = x.copy(), x + 1
        raise KeyError
    step.replay(0)
    for array in (y, copied, pending):
        with pytest.raises(RuntimeError, match="has not been replayed"):
            use(array)
    step.replay()
    assert y.tolist() == [1] * 4
    use(y)


def test_an_expression_from_before_the_first_replay_does_not_read_its_values(device):
    x = tp.ones(4)
    with tp.record() as step:
        y = x.copy()
    with pytest.raises(RuntimeError, match="has not been replayed"):
        early = y + 1
        step.replay()
    early = None
    step.replay()
    assert (early, y.tolist()) == (None, [1] * 4)


def test_recordings_hand_arrays_to_each_other(device):
    x = tp.ones(4)
    with tp.record() as first:
        y = x + 1
    with tp.record() as second:
        z = y * 2
    with tp.record() as backwards:
        second.replay(), first.replay()
    with tp.record() as both:
        first.replay(), second.replay()
    for early in (second.replay, z.tolist, backwards.replay, y.tolist):
        with pytest.raises(RuntimeError, match="has not been replayed"):
            early()
    both.replay()
    assert z.tolist() == [4] * 4


def test_the_memory_of_an_unreplayed_array_serves_the_next(device):
    with tp.record() as step:
        tp.ones(4)
    del step
    assert tp.ones(4).tolist() == [1] * 4


def test_an_array_that_another_thread_makes_meanwhile_has_its_values(device):
    with tp.record() as step:
        x = in_new_thread(lambda: tp.ones(4))
        x += 1
    assert x.tolist() == [1] * 4
    step.replay()
    assert x.tolist() == [2] * 4


def test_an_empty_array_of_the_block_is_an_input_unless_a_temporary_had_its_memory(device):
    out = tp.zeros(4)
    with tp.record() as step:
        given = tp.empty(4)
        tp.parallel_for(4, advance, out, given, 2.0)
    given[...] = 3
    step.replay()
    assert out.tolist() == [7] * 4
    with pytest.raises(RuntimeError, match="Create it before the block"), tp.record():
        out[...] = out.copy()
        given = tp.empty(4)


def test_dead_temporaries_share_memory_and_live_ones_do_not(device):
    x, expected, queues = tp.zeros(1000), 0, [tp.Queue() for _ in range(2)]
    tp.wait()
    with counted() as count, tp.record() as step:
        first = x.copy()
        for _ in range(30):
            tp.parallel_for(1000, advance, x, x.copy().to_device("sim:1").to_device(device), 1.0)
        last = x.copy()
    assert count.bytes_in_use <= 4 * x.nbytes
    for turn in range(4):
        with queues[turn % 2]:
            step.replay(2)
        with queues[1 - turn % 2]:
            kept = last.copy()  # The next replay's temporaries must wait for this.
        expected += 60
        assert (float(first[-1]), float(kept[-1])) == (expected - 30, expected)
    del step
    assert tp.ones(1000).sum() == 1000 and last.tolist() == [expected] * 1000
