"""CuPy, PyTorch and a mock GPU library on the simulated driver, behind one small interface.

Arrays hold eight int64s. Like the real ones, the mock orders nothing but its own current stream.
"""

import ctypes
import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import towpath as tp
from towpath.backends import sim
from towpath.backends.contract import Copy
from towpath.runtime.core import neighbours

SIZE = 8
SLOW_CYCLES = 100_000_000


def capsule_fields(capsule):
    """The address, device and flags in a capsule, read as the DLPack header lays them out."""
    name = repr(capsule).split('"')[1].encode()
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    start = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    tensor = start + (32 if name.endswith(b"versioned") else 0)
    return SimpleNamespace(
        address=ctypes.c_uint64.from_address(tensor).value,
        device=(ctypes.c_int32 * 2).from_address(tensor + 8),
        flags=None if tensor == start else ctypes.c_uint64.from_address(start + 24).value,
    )


def interface(address, **changes):
    return {"version": 3, "shape": (SIZE,), "typestr": "<i8", "data": (address, False), **changes}


def with_interface(address, owner=None, **changes):
    return SimpleNamespace(__cuda_array_interface__=interface(address, **changes), owner=owner)


class MockArray:
    def __init__(self, library, address, owner=None):
        self.library, self.address, self.owner = library, address, owner

    def __del__(self):
        if self.owner is None:
            self.library.recycled.append(self.address)

    def __dlpack_device__(self):
        return 2, self.library.ordinal

    def __dlpack__(self, *, stream=None):
        """As from before DLPack 1."""
        library = self.library
        if stream != -1:
            event = library.call("create_event")
            library.call("record_event", event, library.current)
            library.call("order_after", stream or 1, event)
        capsule = np.asarray(SimpleNamespace(__array_interface__=interface(self.address), owner=self)).__dlpack__()
        capsule_fields(capsule).device[:] = self.__dlpack_device__()
        return capsule


class Mock:
    Array = MockArray

    def __init__(self, ordinal=0):
        self.driver, self.ordinal = sim.driver(), ordinal
        self.context = self.driver.retain(ordinal)
        self.current, self.recycled = 1, []
        self.other = self.call("create_stream")

    def close(self):
        try:
            self.call("wait_for_device")
        finally:
            self.driver.release(self.ordinal)

    def call(self, name, *args):
        return self.driver.call_in(self.context, getattr(self.driver, name), *args)

    @contextmanager
    def on(self, handle):
        before, self.current = self.current, handle
        try:
            yield SimpleNamespace(__cuda_stream__=lambda: (0, handle))
        finally:
            self.current = before

    def other_stream(self):
        return self.on(self.other)

    def following(self, queue):
        return self.on(queue.handle)

    def full(self, value):
        array = self.Array(self, self.recycled.pop() if self.recycled else self.call("allocate", 8 * SIZE))
        self.fill(array, value)
        return array

    def take(self, x):
        capsule = x.__dlpack__(stream=self.current)
        return self.Array(self, capsule_fields(capsule).address, capsule)

    def take_by_interface(self, x):
        found = x.__cuda_array_interface__
        assert found["stream"] in (self.current, None)
        return MockArray(self, found["data"][0], x)

    def take_address(self, address):
        return MockArray(self, address, "nobody")

    def address(self, array):
        return array.address

    def delay(self):
        """The simulator holds work back by itself."""

    def fill(self, array, value):
        for at in range(SIZE):
            self.call("write_word", array.address + 8 * at, value, self.current)

    def copy(self, array):
        copy = self.Array(self, self.call("allocate", 8 * SIZE))
        self.call("copy", Copy("device", copy.address, array.address, 8 * SIZE), self.current)
        return copy

    def get(self, array):
        values = np.empty(SIZE, np.int64)
        self.call("copy", Copy("download", values.ctypes.data, array.address, values.nbytes), self.current)
        return int(values[-1])


class NamedArray(MockArray):
    def __dlpack__(self, *, stream=None):
        """CuPy would order another GPU's stream, and PyTorch raises."""
        assert self.library.driver.current_context() == self.library.context, "the array's GPU is not current"
        return super().__dlpack__(stream=stream)

    def is_neg(self):
        return False

    is_conj = is_neg


class NamedMock(Mock):
    """A mock that Towpath takes for "cupy" or "torch", with as much of that module as Towpath calls."""

    Array = NamedArray

    def __init__(self, name, monkeypatch, ordinal=0):
        super().__init__(ordinal)
        cuda = SimpleNamespace(
            Device=lambda index: nullcontext(),
            Stream=SimpleNamespace(from_external=lambda queue: self.on(queue.handle)),
            get_current_stream=lambda index: SimpleNamespace(ptr=self._current_on(index)),
            device=lambda index: nullcontext(),
            is_available=lambda: True,
            is_initialized=lambda: True,
            ExternalStream=lambda handle, index: handle,
            stream=self.on,
        )
        inside = SimpleNamespace(_cuda_getCurrentRawStream=self._current_on)
        module = SimpleNamespace(cuda=cuda, ndarray=NamedArray, Tensor=NamedArray, _C=inside)
        for other in ("cupy", "torch"):
            monkeypatch.setitem(sys.modules, other, module if other == name else None)
        monkeypatch.setattr(neighbours, "DEVICE_KIND", "sim")
        # The mock retains its own context, and one that is kept for good would reach later tests.
        monkeypatch.setattr(neighbours, "keep_context", lambda engine: None)

    def _current_on(self, index):
        return self.current if index == self.ordinal and self.current != 1 else 0

    def take_by_interface(self, x):
        """Like PyTorch, it ignores the stream."""
        return self.Array(self, x.__cuda_array_interface__["data"][0], x)


class Real:
    def warm_up(self):
        """Loading a kernel, or taking memory from the driver, can wait for the device."""
        for stream in (nullcontext(), self.other_stream()):
            with stream:
                self.delay()
                arrays = [self.copy(self.full(0)) for _ in range(4)]
                self.fill(arrays[0], 1)
                self.get(arrays[0])

    def close(self):
        pass

    def following(self, queue):
        """`tp.foreign` has made the queue the current stream already."""
        return nullcontext()

    def take_address(self, address):
        return self.take_by_interface(with_interface(address))

    def fill(self, array, value):
        array[...] = value


class CuPy(Real):
    def __init__(self):
        self.cupy = cupy = pytest.importorskip("cupy")
        self.other = cupy.cuda.Stream(non_blocking=True)
        source = 'extern "C" __global__ void spin(long long n) { for (n += clock64(); clock64() < n;); }'
        self.spin = cupy.RawKernel(source, "spin")
        self.take, self.take_by_interface, self.copy = cupy.from_dlpack, cupy.asarray, cupy.copy
        self.warm_up()

    def other_stream(self):
        return self.other

    def full(self, value):
        return self.cupy.full(SIZE, value, np.int64)

    def address(self, array):
        return array.data.ptr

    def delay(self):
        self.spin((1,), (1,), (np.int64(SLOW_CYCLES),))

    def get(self, array):
        return int(array.get()[-1])


class PyTorch(Real):
    def __init__(self):
        self.torch = torch = pytest.importorskip("torch")
        self.other = torch.cuda.Stream()
        self.take, self.copy = torch.from_dlpack, torch.clone
        self.warm_up()

    @contextmanager
    def other_stream(self):
        with self.torch.cuda.stream(self.other):
            yield self.other

    def full(self, value):
        return self.torch.full((SIZE,), value, dtype=self.torch.int64, device="cuda")

    def take_by_interface(self, x):
        return self.torch.as_tensor(x, device="cuda")

    def address(self, array):
        return array.data_ptr()

    def fill(self, array, value):
        array.fill_(value)

    def delay(self):
        self.torch.cuda._sleep(SLOW_CYCLES)

    def get(self, array):
        return int(array.cpu()[-1])


@tp.kernel
def add(i, out, x, amount):
    out[i] = x[i] + amount


def zeros():
    x = tp.zeros(SIZE, np.int64)
    tp.wait()
    return x


def last(x):
    return int(tp.to_numpy(x)[-1])


def unshared(imported):
    """Takes away the ordering through the default stream, which would hide any other."""
    imported._view.buffer.origin.sharers.clear()
    return imported


def goes_wrong(program, expected):
    """Whether a program without its guard gives a stale value, or the simulator reports its race."""
    wrong = False
    for step in (lambda: program() != expected, tp.wait, tp.wait):
        try:
            wrong |= bool(step())
        except tp.DeviceError as error:
            assert "race" in str(error)
            wrong = True
    return wrong
