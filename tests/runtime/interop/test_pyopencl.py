"""Sharing with PyOpenCL. A queue is held back by a user event, so a missing wait always shows."""

import gc
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from support.common import counted
from support.gates import Gates

import towpath as tp
from towpath.backends.opencl import sharing as objects
from towpath.runtime.core import neighbours
from towpath.runtime.interop import foreign, sharing

SIZE = 8


@pytest.fixture
def context():
    tp.init("opencl:0")
    return tp.to_pyopencl(tp.Queue()).context


@pytest.fixture
def gates(context):
    yield (gates := Gates())
    gates.open()


def fill(array, value, queue=None):
    return cl.enqueue_fill_buffer(queue or array.queue, array.base_data, np.float64(value), array.offset, array.nbytes)


def ready(value=0.0):
    x = tp.asarray(np.full(SIZE, value))
    tp.wait()
    return x


def theirs(queue):
    return cl_array.to_device(queue, np.zeros(SIZE))


def last(x):
    return tp.to_numpy(x)[-1]


def we_write_before_a_block(context, gates):
    first, x = tp.Queue(), ready()
    gates.hold(cl.CommandQueue.from_int_ptr(first.handle))
    with first:
        x[...] = np.full(SIZE, 5.0)
    with tp.Queue(), tp.foreign(reads=[x], contract="stream"):
        return tp.to_pyopencl(x).get()[-1]


def they_write_in_a_block(context, gates):
    x = ready()
    with tp.Queue(), tp.foreign(writes=[x], contract="stream") as queue:
        gates.hold(tp.to_pyopencl(queue))
        fill(tp.to_pyopencl(x), 5)
    return last(x)


def they_write_on_an_unknown_queue(context, gates):
    x, other = ready(), tp.to_pyopencl(tp.Queue())
    with tp.foreign(writes=[x]):
        gates.hold(other)
        fill(tp.to_pyopencl(x), 5, other)
    return last(x)


def they_write_after_the_block(context, gates):
    x = ready()
    with tp.Queue(), tp.foreign(writes=[x], contract="stream"):
        kept = tp.to_pyopencl(x)[1:]
    last(x)
    gates.hold(kept.queue)
    fill(kept, 5)
    return last(x)


def we_write_an_export(context, gates):
    x, second = ready(), tp.Queue()
    exported = tp.to_pyopencl(x)
    gates.hold(cl.CommandQueue.from_int_ptr(second.handle))
    with second:
        x[...] = np.full(SIZE, 5.0)
    return exported.get()[-1]


def they_write_an_import(context, gates):
    array = theirs(cl.CommandQueue(context))
    x = tp.asarray(array, copy=False)
    gates.hold(array.queue)
    fill(array, 5)
    return last(x)


def we_write_an_import(context, gates):
    array, second = theirs(cl.CommandQueue(context)), tp.Queue()
    x = tp.asarray(array, copy=False)
    gates.hold(cl.CommandQueue.from_int_ptr(second.handle))
    with second:
        x[...] = np.full(SIZE, 5.0)
    return array.get()[-1]


def an_import_has_events(context, gates):
    array, other = theirs(cl.CommandQueue(context)), cl.CommandQueue(context)
    gates.hold(other)
    array.add_event(fill(array, 5, other))
    return last(tp.asarray(array.with_queue(None), copy=False))


def they_write_on_an_adopted_queue(context, gates):
    queue, x = cl.CommandQueue(context), ready()
    with tp.foreign(reads=[x]):
        buffer = cl.Buffer.from_int_ptr(tp.to_pyopencl(x).data.int_ptr)
    with tp.Queue.from_external(queue):
        x[...] = np.full(SIZE, 1.0)
    gates.hold(queue)
    cl.enqueue_fill_buffer(queue, buffer, np.float64(5), 0, x.nbytes)
    return last(x)


def _forgetting_the_queue(memory, stream, adopt=sharing.adopt):
    return adopt(memory, None)


GUARDS = {
    we_write_before_a_block: (foreign, "submit_marker", lambda *args, **options: None),
    they_write_in_a_block: (foreign, "submit_marker", lambda *args, **options: None),
    they_write_on_an_unknown_queue: (foreign, "_wait_for_device", lambda engine: None),
    they_write_after_the_block: (neighbours, "current_streams", lambda device: []),
    we_write_an_export: (neighbours, "current_streams", lambda device: []),
    they_write_an_import: (sharing, "adopt", _forgetting_the_queue),
    we_write_an_import: (sharing, "adopt", _forgetting_the_queue),
    an_import_has_events: (objects, "_order_after", lambda queue, events: None),
    they_write_on_an_adopted_queue: (tp.Queue, "from_external", lambda queue: tp.Queue()),
}


@pytest.mark.parametrize("program", GUARDS)
def test_opencl_work_is_ordered(program, context, gates):
    assert program(context, gates) == 5


@pytest.mark.parametrize("program", GUARDS)
def test_twin_opencl_work_without_its_guard(program, context, gates, monkeypatch):
    gates.seconds = 5
    monkeypatch.setattr(*GUARDS[program])
    assert program(context, gates) != 5


def test_an_opencl_block_on_one_queue_takes_no_wait_and_shares_nothing(context):
    x = ready()
    with counted() as grown:
        for value in range(3):
            x[...] = np.full(SIZE, 1.0)
            with tp.foreign(writes=[x], contract="stream"):
                fill(tp.to_pyopencl(x), value)
    assert (grown.queue_waits, grown.host_waits, last(x)) == (0, 0, 2)


def test_opencl_layouts_go_both_ways(context):
    values = np.arange(24.0).reshape(4, 6)
    x = tp.asarray(values)
    for part in (np.s_[1:3], np.s_[::-1, 1::2], np.s_[2, 3, ...], np.s_[:0]):
        exported, expected = tp.to_pyopencl(x[part]), values[part]
        imported = tp.asarray(exported, copy=False)
        assert exported.shape == imported.shape == expected.shape
        if expected.size:
            assert exported.strides == imported.strides == expected.strides
            assert exported.offset == imported.data_ptr() - x.data_ptr() == expected.ctypes.data - values.ctypes.data
    np.testing.assert_array_equal(tp.to_pyopencl(x[1:3]).get(), values[1:3])


def test_one_opencl_buffer_has_one_address(context):
    queue = cl.CommandQueue(context)
    array = cl_array.to_device(queue, np.arange(1024.0))
    half = cl_array.Array(queue, 512, np.float64, data=array.data.get_sub_region(4096, 4096))
    whole, again, part = (tp.asarray(given, copy=False) for given in (array, array[512:], half))
    assert whole[512:].data_ptr() == again.data_ptr() == part.data_ptr()
    assert tp.locate(half) == tp.locate(part) == tp.locate(ready())
    tp.parallel_for(512, _double, half)
    np.testing.assert_array_equal(array.get()[510:514], [510, 511, 1024, 1026])
    with pytest.raises(tp.DeviceError, match="smaller than it says"):
        tp.asarray(cl_array.Array(queue, 1025, np.float64, data=array.data), copy=False)


@tp.kernel
def _double(i, x):
    x[i] *= 2


def test_an_opencl_import_is_kept_until_its_last_use(context, gates):
    array, x, queue = theirs(cl.CommandQueue(context)), ready(1), tp.Queue()
    owner, gates.seconds = weakref.ref(array), 5
    imported = tp.asarray(array, copy=False)
    address = imported.data_ptr()
    gates.hold(cl.CommandQueue.from_int_ptr(queue.handle))
    with queue:
        imported[...] = np.ones(SIZE)
    del array, imported
    gc.collect()
    tp.asarray(tp.to_pyopencl(x), copy=False)  # Importing lets go of those that have finished.
    assert owner() is not None
    gates.open()
    queue.wait()
    assert owner() is None and tp.locate(address).kind == "host"


def test_an_opencl_export_outlives_its_array_and_finalize(context):
    kept = tp.to_pyopencl(ready(7))[1:]
    ready(1)
    tp.finalize()
    tp.init("opencl:0")
    ready(2)
    assert kept.get().tolist() == tp.asarray(kept, copy=False).tolist() == [7] * (SIZE - 1)


def test_opencl_objects_that_cannot_be_shared(context):
    other_context = cl.Context(context.devices)  # Intel's queues do not keep theirs alive.
    elsewhere = cl.CommandQueue(other_context)
    unordered = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    for queue, reason in ((elsewhere, "another context"), (unordered, "out of order")):
        array = cl_array.to_device(queue, np.arange(3.0))
        with pytest.raises(tp.DeviceError, match=reason):
            tp.Queue.from_external(queue)
        with pytest.raises(tp.DeviceError, match=reason):
            tp.asarray(array, copy=False)
        assert tp.asarray(array).tolist() == tp.asarray(array.with_queue(None)).tolist() == [0, 1, 2]
    for ours in (tp.zeros(1, device="cpu"), tp.Queue("sim")):
        with pytest.raises(tp.DeviceError, match='needs an "opencl" device'):
            tp.to_pyopencl(ours)


def test_no_opencl_address_or_queue_reaches_another_library(context):
    x = ready(3)
    for options in ({}, {"stream": -1}, {"copy": True}, {"dl_device": (2, 0)}):  # mpi4py gives the second
        with pytest.raises(BufferError, match="opencl:0"):
            x.__dlpack__(**options)
    with pytest.raises(AttributeError, match="to_pyopencl"):
        x.__cuda_array_interface__  # noqa: B018
    with pytest.raises(tp.DeviceError, match="no CUDA stream"):
        tp.Queue().__cuda_stream__()
    with pytest.raises(tp.DeviceError, match="OpenCL"):
        tp.Queue.from_external(1 << 20)
    with tp.foreign(contract="stream") as queue:
        assert sharing.receiving_stream(0) != queue.handle
    assert np.from_dlpack(x, device="cpu").tolist() == [3] * SIZE


def test_opencl_converts_pinned_arrays_by_copies(context):
    """Its kernels cannot reach them."""
    staged, x = tp.pinned(2 * SIZE), ready()
    staged[...] = np.arange(2 * SIZE)
    x[...] = staged[::2]
    staged[1::2] = x
    assert staged.tolist() == np.repeat(np.arange(0, 2 * SIZE, 2), 2).tolist()


def test_a_recording_notices_swapped_opencl_arrays(context):
    a, b = (theirs(cl.CommandQueue(context)) for _ in range(2))
    with pytest.raises(RuntimeError, match="replay"), tp.record():
        tp.parallel_for(SIZE, _double, a)
        a, b = b, a
