"""The details of DLPack, the array interfaces and the buffer protocol, with real NumPy."""

import array
import ctypes
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support.common import counted, cuda_and_sim_only, slow_fill
from support.libraries import SIZE, add, capsule_fields, last, with_interface, zeros

import towpath as tp
from towpath.compiler.ir.types import C_NAMES


def only_dlpack(x, old=False):
    export = (lambda stream=None: x.__dlpack__()) if old else x.__dlpack__
    return SimpleNamespace(__dlpack__=export, __dlpack_device__=x.__dlpack_device__)


@pytest.mark.parametrize("dtype", C_NAMES, ids=str)
@pytest.mark.parametrize("old", [False, True])
def test_numpy_and_back_without_a_copy(dtype, old):
    values = np.arange(24).reshape(4, 6).astype(dtype)
    for part in (values, values.T, values[::-1, 1::2], values[2, 3, ...], values[:0]):
        x = tp.from_dlpack(only_dlpack(part, old))
        back = np.from_dlpack(only_dlpack(x, old))
        np.testing.assert_array_equal(back, part, strict=True)
        assert np.shares_memory(back, part) or not part.size


@cuda_and_sim_only
def test_a_round_trip_of_a_gpu_array_keeps_its_layout(gpu):
    x = tp.arange(24).reshape(4, 6)[::-1, 1::2]
    for carrier in (only_dlpack(x), SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)):
        back = tp.asarray(carrier, copy=False)
        assert (back.device, back.data_ptr(), back.strides, back.tolist()) == (gpu, x.data_ptr(), x.strides, x.tolist())
    empty = tp.zeros((0, 3))
    assert empty.__cuda_array_interface__["data"][0] == 0
    assert (tp.from_dlpack(only_dlpack(empty)).shape, tp.locate(only_dlpack(empty)).device) == ((0, 3), gpu)


def test_host_memory_is_shared_by_every_protocol_and_as_a_kernel_argument():
    tp.init("cpu")
    values = np.zeros(4, np.int64)
    buffers = [array.array("q", [0] * 4), memoryview(bytearray(32)).cast("q")]
    for producer in (
        values,
        only_dlpack(values),
        SimpleNamespace(__array_interface__=values.__array_interface__),
        *buffers,
    ):
        tp.asarray(producer, copy=False)[3] = 5
        tp.parallel_for(4, add, producer, producer, 1)
    assert (values.tolist(), buffers[0].tolist(), buffers[1].tolist()) == ([3, 3, 3, 6], [1, 1, 1, 6], [1, 1, 1, 6])
    tp.parallel_for(4, lambda i, pair: pair[0][i], (values, 1))
    copied = tp.asarray(values), tp.from_dlpack(values, copy=True), tp.asarray(only_dlpack(values))
    values[:] = 0
    assert [last(copy) for copy in copied] == [6] * 3 and not hasattr(copied[0], "__cuda_array_interface__")


def test_either_side_may_drop_host_memory():
    tp.init("cpu")
    values = np.ones(4)
    alive, x = weakref.ref(values), tp.from_dlpack(values)
    exported = np.from_dlpack(tp.full(4, 2.0))
    del values
    tp.full(4, 3.0)
    assert x.tolist() == [1] * 4
    del x
    tp.finalize()
    assert alive() is None and exported.tolist() == [2] * 4


def test_uses_of_shared_host_memory_finish_before_returning(gpu):
    x, staged = zeros(), tp.pinned(SIZE, np.int64)
    slow_fill(x, 1)
    staged[...] = x
    shared = np.from_dlpack(staged)
    assert shared[-1] == 1
    slow_fill(x, 2)
    staged[...] = x
    assert shared[-1] == 2
    slow_fill(x, 3)
    x[...] = staged
    shared[:] = 9
    assert last(x) == 2
    del shared
    with counted() as count:
        staged[...] = x
    assert count.host_waits == 0


@pytest.mark.parametrize("stream", [None, 1, 2, "own"])
def test_every_stream_value_orders_the_consumer(mock, stream):
    x = zeros()
    slow_fill(x, 1)
    handle = mock.other if stream == "own" else stream
    with counted() as count, mock.on(handle or 1):
        capsule = x.__dlpack__(stream=handle)
        assert mock.get(mock.take_address(capsule_fields(capsule).address)) == 1
    assert count.host_waits == 0


@cuda_and_sim_only
def test_stream_minus_one_orders_nothing(gpu):
    x = zeros()
    slow_fill(x, 1)
    with counted() as count:
        x.__dlpack__(stream=-1)
    assert (count.queue_waits, count.host_waits) == (0, 0)


@cuda_and_sim_only
def test_versions_copies_and_other_devices(gpu):
    x = zeros()
    slow_fill(x, 1)
    capsules = [x.__dlpack__(**options) for options in ({}, {"max_version": (0, 8)}, {"max_version": (1, 3)})]
    capsules += [x.__dlpack__(max_version=(2, 0), copy=True), x[0].__dlpack__(max_version=(1, 0))]
    fields = [capsule_fields(capsule) for capsule in capsules]
    assert [found.flags for found in fields] == [None, None, 0, 2, 1]
    assert [found.address == x.data_ptr() for found in fields] == [True, True, True, False, False]
    assert tuple(fields[0].device) == x.__dlpack_device__() == (2, 0)
    assert np.from_dlpack(x, device="cpu").tolist() == [1] * SIZE
    assert str(tp.from_dlpack(only_dlpack(x), device="cpu").device) == "cpu"


def test_read_only_memory_is_never_written():
    tp.init("cpu")
    values = np.ones(4, np.int64)
    values.flags.writeable = False
    spread = np.lib.stride_tricks.as_strided(np.ones(1, np.int64), (4,), (0,))
    for source in (values, only_dlpack(values), memoryview(values.tobytes()).cast("q"), spread):
        x = tp.asarray(source, copy=False)
        with pytest.raises(ValueError, match="read-only"):
            x[1:] = 0
        with pytest.raises(tp.CompileError, match="'out' is read-only"):
            tp.parallel_for(4, add, source, source, 1)
        with pytest.raises(BufferError, match="read-only"):
            x.__dlpack__()
        assert x.tolist() == [1] * 4 and not np.from_dlpack(x).flags.writeable


def test_mistakes_are_named_and_share_nothing():
    tp.init("sim:0")
    x, host = zeros(), np.zeros(SIZE, np.int64)
    unaligned = np.zeros(33, np.uint8)[1:].view(np.float64)
    elsewhere = SimpleNamespace(__dlpack__=None, __dlpack_device__=lambda: (10, 0))
    mistakes = [
        (lambda: x.__dlpack__(stream=0), ValueError, "0 is not a stream"),
        (lambda: x.__dlpack__(stream=-2), ValueError, "-2 is not a stream"),
        (lambda: x.__dlpack__(stream="1"), TypeError, "handle"),
        (lambda: x.__dlpack__(stream=1 << 40), tp.DeviceError, "no live handle"),
        (lambda: tp.pinned(1).__dlpack__(stream=1), ValueError, "None for an array on the CPU"),
        (lambda: x.__dlpack__(dl_device=(1, 0), copy=False), BufferError, "without a copy"),
        (lambda: x.__dlpack__(dl_device=(2, 1)), BufferError, "to_device"),
        (lambda: x.__dlpack__(max_version=1), TypeError, "two integers"),
        (lambda: x.__dlpack__(dl_device="cpu"), TypeError, "two integers"),
        (lambda: tp.asarray(np.ma.masked_all(2), copy=False), TypeError, "mask"),
        (lambda: tp.locate(ctypes.c_uint64(x.data_ptr())), TypeError, "Python int"),
        (lambda: tp.asarray(with_interface(x.data_ptr(), shape=(1 << 40,))), tp.DeviceError, "smaller than it says"),
        (lambda: tp.asarray(with_interface(x.data_ptr(), shape=(8.5,))), BufferError, "malformed"),
        (lambda: tp.asarray(with_interface(x.data_ptr(), strides=(8, 8))), BufferError, "malformed"),
        (lambda: tp.asarray(with_interface(x.data_ptr(), stream=123456)), tp.DeviceError, "no live handle"),
        (lambda: tp.from_dlpack([1]), TypeError, "__dlpack__"),
        (lambda: tp.from_dlpack(elsewhere), tp.DeviceError, "device type 10"),
        (lambda: tp.from_dlpack(host, device="sim:0", copy=False), ValueError, "takes a copy"),
        (lambda: tp.asarray(host, np.float32, copy=False), ValueError, "takes a copy"),
        (lambda: tp.asarray(host.astype(">i8"), copy=False), TypeError, "holds >i8"),
        (lambda: tp.asarray(unaligned, copy=False), BufferError, "not aligned"),
        (lambda: tp.asarray(with_interface(host.ctypes.data)), tp.DeviceError, "finds no GPU memory"),
        (lambda: tp.asarray(with_interface(x.data_ptr(), stream=0)), ValueError, "0 is not a stream"),
        (lambda: tp.asarray(with_interface(x.data_ptr(), mask=x)), BufferError, "mask"),
        (lambda: tp.asarray(with_interface(x.data_ptr(), typestr=3)), BufferError, "malformed"),
        (lambda: tp.parallel_for(SIZE, add, x, host, 1), tp.DeviceError, "'out' is on sim:0 but 'x' is on cpu"),
        (lambda: tp.Queue.from_external("stream"), TypeError, "handle"),
        (lambda: tp.Queue.from_external(0, "cpu"), tp.DeviceError, "no CUDA streams"),
        (lambda: tp.Queue.from_external(tp.Queue("sim:1"), "sim:0"), tp.DeviceError, "on sim:1"),
    ]
    for mistake, error, message in mistakes:
        with pytest.raises(error, match=message):
            mistake()
    assert not x._view.block.shared and x.tolist() == [0] * SIZE


def test_the_interpreter_runs_on_imported_memory(library, monkeypatch):
    monkeypatch.setenv("TOWPATH_INTERPRET", "1")
    first, second = library.full(0), library.full(4)
    tp.parallel_for(SIZE, tp.kernel(add), first, second, 1)
    assert library.get(first) == 5
