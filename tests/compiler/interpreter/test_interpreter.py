"""`TOWPATH_INTERPRET`."""

import gc
import sys
from types import SimpleNamespace

import pytest
from support.common import counted

import towpath as tp

pytestmark = pytest.mark.usefixtures("interpreted")


def halve(value):
    return value / 2


def halves(i, x):
    half = halve(x[i])
    x[i] = half


def test_a_debugger_sees_the_real_lines_and_variables(cpu):
    seen = {}

    def trace(frame, event, argument):
        if event == "line":
            seen[frame.f_code.co_name, frame.f_lineno] = frame.f_locals.get("half")
        return trace if frame.f_code.co_filename == __file__ else None

    x, earlier = tp.asarray([3.0]), sys.gettrace()
    sys.settrace(trace)
    try:
        tp.parallel_for(1, halves, x)
    finally:
        sys.settrace(earlier)
    assert ("halve", halve.__code__.co_firstlineno + 1) in seen
    assert seen["halves", halves.__code__.co_firstlineno + 2] == 1.5


def test_nothing_is_compiled(device):
    x = tp.asarray([2.0, 4.0, 6.0])
    with counted() as grown:
        tp.parallel_for(2, halves, x[::-2])
        assert x.tolist() == [1, 4, 3]
    assert grown.compiles == 0


def test_an_index_error_gives_its_line(device):
    x = tp.asarray([2.0])
    with pytest.raises(IndexError, match=f"(?s)index 1 .*line {halves.__code__.co_firstlineno + 1}, in halves"):
        tp.parallel_for(2, halves, x)
        tp.wait()
    assert x.tolist() == [1]


def test_a_recording_freezes_globals(device, load):
    module = load("""
        STEP = 1
        def step(): return STEP
        def advance(i, x): x[i] += step()
    """)
    x = tp.asarray([0, 10])
    with tp.record() as recording:
        tp.parallel_for(2, module.advance, x)
    module.STEP = 100
    assert x.tolist() == [0, 10]
    recording.replay(3)
    assert x.tolist() == [3, 13]
    tp.parallel_for(2, module.advance, x)
    assert x.tolist() == [103, 113]


def test_overlapping_arguments_overlap(device):
    def twice(i, a, b):
        a[i] += 1
        b[i] *= 2

    x = tp.asarray([1, 2])
    tp.parallel_for(2, twice, x, x)
    assert x.tolist() == [4, 6]


def fill_field(i, holder):
    holder.x[i] = 1


def filling(x):
    return lambda i: halves(i, x)


def test_a_kernel_keeps_neither_an_object_nor_a_closure_alive(cpu):
    gc.collect()
    with counted() as count:
        holder = SimpleNamespace(x=tp.zeros(1000))
        tp.parallel_for(3, fill_field, holder)
        tp.parallel_for(3, filling(holder.x))
        assert holder.x[2] == 0.5
        del holder
        gc.collect()
    assert count.bytes_in_use == 0
