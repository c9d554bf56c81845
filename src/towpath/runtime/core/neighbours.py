"""CuPy, PyTorch and PyOpenCL, where they have been imported. Nothing here imports them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar

from towpath.backends.contract import LEGACY_STREAM, PER_THREAD_STREAM, PyOpenClObjects
from towpath.backends.registry import GPU_BACKENDS, PYOPENCL_KIND, driver_for, has_cuda_memory

from .devices import Device

if TYPE_CHECKING:
    from towpath.runtime.devices.engines import Engine
    from towpath.runtime.submission.queues import Queue

Result = TypeVar("Result")

DEVICE_KIND = next(filter(has_cuda_memory, GPU_BACKENDS))  # on which CuPy and PyTorch run
# PyOpenCL has no current stream. Its arrays go on using any queue that it was ever given.
pyopencl_streams: dict[Device, list[int]] = {}


def _libraries(device: Device) -> tuple[Any, Any]:
    cupy, torch = (sys.modules.get(name) if device.kind == DEVICE_KIND else None for name in ("cupy", "torch"))
    return cupy, torch if torch and torch.cuda.is_available() else None


def current_streams(device: Device) -> list[int]:
    """CuPy's and PyTorch's current streams on that GPU in this thread, but no default ones. It makes no context.

    A handle is good for the operation in hand only, since its library may destroy the stream afterwards.
    On another kind of device, they are the streams that PyOpenCL has been given.
    """
    if device.kind != DEVICE_KIND:
        return [*pyopencl_streams.get(device, ())]
    streams, cupy, torch = [], sys.modules.get("cupy"), sys.modules.get("torch")
    try:
        if cupy and (stream := cupy.cuda.get_current_stream(device.index).ptr) > PER_THREAD_STREAM:
            streams.append(stream)
    except AttributeError:
        if not _is_being_imported(cupy):
            raise
    try:
        # torch.cuda.current_stream would start CUDA, and builds an object that costs as much as a launch.
        if torch and torch.cuda.is_initialized():
            stream = torch._C._cuda_getCurrentRawStream(device.index)
            if stream > PER_THREAD_STREAM and stream not in streams:
                streams.append(stream)
    except AttributeError:
        if not _is_being_imported(torch):
            raise
    return streams


def _is_being_imported(module: Any) -> bool:
    """Whether another thread is still importing the module, in which case this one has chosen no stream yet."""
    return bool(getattr(module.__spec__, "_initializing", False))


def _is_instance(array: object, library: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(library), name, ()))


def owns(array: object) -> bool:
    return _is_instance(array, "cupy", "ndarray") or _is_instance(array, "torch", "Tensor")


def is_pyopencl_array(value: object) -> bool:
    return _is_instance(value, "pyopencl.array", "Array")


def is_pyopencl_queue(value: object) -> bool:
    return _is_instance(value, "pyopencl", "CommandQueue")


def pyopencl_driver() -> tuple[str, PyOpenClObjects]:
    """The kind of device on which PyOpenCL runs, and its driver."""
    driver = driver_for(PYOPENCL_KIND)
    assert isinstance(driver, PyOpenClObjects)
    return PYOPENCL_KIND, driver


def call_on(engine: Engine, array: object, function: Callable[[], Result]) -> Result:
    """Calls it with the engine's GPU as the current device of the array's library, and then restores the thread's."""

    def in_torch() -> Result:
        # The context is not enough: PyTorch only notes the choice of a device that has none yet.
        with sys.modules["torch"].cuda.device(engine.device.index):
            return function()

    assert engine.gpu is not None
    return engine.gpu.call(in_torch if _is_instance(array, "torch", "Tensor") else function)


def refuse_lazy_view(array: Any) -> None:
    """PyTorch can leave a change of sign to whoever reads the memory, and no protocol says so."""
    if _is_instance(array, "torch", "Tensor") and (array.is_neg() or array.is_conj()):
        state, method = ("negated", "resolve_neg") if array.is_neg() else ("conjugated", "resolve_conj")
        raise BufferError(
            f"This torch.Tensor is lazily {state}, so its memory holds values of the other sign.\n"
            f"Pass tensor.{method}(), which is a copy."
        )


class _StreamHandle(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


def cupy_stream(cupy: Any, handle: int, index: int, owner: object = None) -> Any:
    """CuPy's object for a stream on that GPU. It holds any `owner`, which has `__cuda_stream__`."""
    if handle == LEGACY_STREAM:
        return cupy.cuda.Stream.null
    adopt = getattr(cupy.cuda.Stream, "from_external", None)
    return adopt(owner or _StreamHandle(handle)) if adopt else cupy.cuda.ExternalStream(handle, index)


def keep_context(engine: Engine) -> None:
    """For a library that works in our context. It may keep memory and code there without retaining it."""
    if engine.gpu and engine.device.kind == DEVICE_KIND:
        engine.gpu.keep_context()


def are_imported() -> bool:
    return "cupy" in sys.modules or "torch" in sys.modules


def make_current(queue: Queue, stack: ExitStack) -> None:
    """Makes the queue CuPy's and PyTorch's current stream, until the stack is closed."""
    (cupy, torch), index = _libraries(queue.device), queue.device.index
    default = queue.handle == LEGACY_STREAM  # which PyTorch knows by another handle
    if cupy:
        stack.enter_context(cupy.cuda.Device(index))
        stack.enter_context(cupy_stream(cupy, queue.handle, index, queue))
    if torch:
        stack.enter_context(torch.cuda.device(index))
        stream = torch.cuda.default_stream(index) if default else torch.cuda.ExternalStream(queue.handle, index)
        stack.enter_context(torch.cuda.stream(stream))


def empty_caches(device: Device) -> None:
    """Makes CuPy and PyTorch give their idle memory back to the driver."""
    cupy, torch = _libraries(device)
    if cupy:
        with cupy.cuda.Device(device.index):
            cupy.get_default_memory_pool().free_all_blocks()
    if torch and torch.cuda.is_initialized():
        with torch.cuda.device(device.index):
            torch.cuda.empty_cache()
