"""NVIDIA's driver."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from collections.abc import Iterator, Sequence
from ctypes import addressof, byref, c_int, c_uint64, c_void_p
from typing import TYPE_CHECKING

from towpath.backends.blas_call import BlasCall
from towpath.backends.contract import (
    BLAS_WORKSPACE_BYTES,
    Blas,
    Copy,
    DeviceInfo,
    Driver,
    Fft,
    Function,
    Graphs,
    Ipc,
    KernelNode,
    MappedMemory,
    NoGpu,
    PeerAccess,
    PitchedCopy,
    Pointer,
    PointerQueries,
    failure,
)
from towpath.backends.fft_call import FftCall, FftLayout
from towpath.compiler.codegen.target import Target
from towpath.compiler.ir import arguments as layout
from towpath.errors import CompileError, DeviceError

from . import cublas, cufft, nvrtc
from .calls import Calls
from .chains import CudaSender

if TYPE_CHECKING:
    from towpath.compiler.ir import nodes as ir

_OUT_OF_MEMORY, _NO_DEVICE, _NOT_FOUND, _NOT_READY = 2, 100, 500, 600
_PEER_ALREADY_ENABLED = 704
_PEER_DECLINED = {_OUT_OF_MEMORY, 205, 217, 711}  # no room for the mapping, mapping failed, unsupported, too many peers
_STICKY = {700, 702, 710, *range(714, 720)}
_MULTIPROCESSORS, _MAJOR, _MINOR, _SHARED_MEMORY = 16, 75, 76, 97
_WARP_WIDTH, _RESIDENT_THREADS = 10, 39
_MOST_DYNAMIC_SHARED_MEMORY = 8
_NON_BLOCKING, _NO_TIMING, _PORTABLE_AND_MAPPED = 1, 2, 3
_MEMORY_TYPE, _HOST, _DEVICE = 2, 1, 2
_CONTEXT, _IS_MANAGED, _ORDINAL = 1, 8, 9
_LAZY_PEER_ACCESS = 1
_OLDEST_DRIVER = 12000  # version 525, the first with context-independent kernels
_LARGE_ARGUMENTS_FROM, _ARGUMENT_BYTES_BEFORE = 12010, 4096  # version 530
_LARGEST_PITCH = 2**31 - 1
_COPIES = {
    "upload": "cuMemcpyHtoDAsync_v2",
    "download": "cuMemcpyDtoHAsync_v2",
    "device": "cuMemcpyDtoDAsync_v2",
}

_KERNEL_NODE = struct.Struct("=Q7I4x4Q")  # CUDA_KERNEL_NODE_PARAMS_v2
_COPY_NODE = struct.Struct("=" + "32xI4xQQ32x" * 2 + "3Q")  # CUDA_MEMCPY3D: source, destination, extent
_COPY_2D = struct.Struct("=" + "16xI4xQQ8xQ" * 2 + "2Q")  # CUDA_MEMCPY2D, likewise
_PEER_COPY_3D = struct.Struct("=" + "32xI12xQ8x3Q" * 2 + "3Q")  # CUDA_MEMCPY3D_PEER, likewise


class _IpcHandle(ctypes.Structure):
    _fields_ = [("reserved", ctypes.c_ubyte * 64)]


class Libcuda(Calls, Driver, MappedMemory, Graphs, Ipc, PeerAccess, Blas, Fft, PointerQueries):  # type: ignore[misc]
    def __init__(self) -> None:
        try:
            library = ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise NoGpu("no NVIDIA driver was found (libcuda.so.1). Install one, version 525 or later") from None
        Calls.__init__(self, library, self._fail)
        self._blas_workspaces: dict[int, int] = {}  # by handle
        self.started_in = os.getpid()
        status = self._library.cuInit(0)
        if status == _NO_DEVICE:
            raise NoGpu("the NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES")
        if status:
            raise DeviceError(f"the NVIDIA driver did not start ({self._name(status)}). Check nvidia-smi")
        self.version = self._get("cuDriverGetVersion")  # the newest CUDA that it runs: 12020 for 12.2
        if self.version < _OLDEST_DRIVER:
            raise DeviceError(f"the NVIDIA driver is for CUDA {self.version // 1000}. Install version 525 or later")

    def _name(self, status: int) -> str:
        name = ctypes.c_char_p()
        self._library.cuGetErrorName(status, byref(name))
        return name.value.decode() if name.value else f"error {status}"

    def _fail(self, name: str, status: int) -> Exception:
        if status == _OUT_OF_MEMORY:
            return MemoryError(f"{name}: out of memory")
        return failure(name, self._name(status), status in _STICKY)

    def _get(self, name: str, *args: int) -> int:
        """Calls a driver function whose first argument is an output, and returns that."""
        answer = c_uint64()
        self._call(name, addressof(answer), *args)
        return answer.value

    def devices(self) -> Sequence[DeviceInfo]:
        return self._devices

    @functools.cached_property
    def _devices(self) -> list[DeviceInfo]:
        found = []
        for ordinal in range(self._get("cuDeviceGetCount")):
            device, name = self._get("cuDeviceGet", ordinal), ctypes.create_string_buffer(256)
            self._call("cuDeviceGetName", addressof(name), len(name), device)
            major, minor, units, shared, warp_width, resident_threads = (
                self._get("cuDeviceGetAttribute", attribute, device)
                for attribute in (_MAJOR, _MINOR, _MULTIPROCESSORS, _SHARED_MEMORY, _WARP_WIDTH, _RESIDENT_THREADS)
            )
            target = Target(
                "cuda", warp_width, resident_threads, shared, matrix_instructions=True, largest_blas_pitch=2**63 - 1
            )
            memory = self._get("cuDeviceTotalMem_v2", device)
            found.append(DeviceInfo(name.value.decode(), 10 * major + minor, units, memory, target))
        return found

    def describe(self) -> Iterator[str]:
        yield f"a driver for CUDA {self.version // 1000}.{self.version % 1000 // 10}"
        for ordinal, gpu in enumerate(self._devices):
            yield f"cuda:{ordinal}  {gpu.name}, {gpu.memory / 2**30:.0f} GiB, sm_{gpu.architecture}"
            try:
                self.check_usable(ordinal)
            except DeviceError as error:
                yield from f"unusable: {error}".splitlines()

    def check_usable(self, ordinal: int) -> None:
        gpu = self._devices[ordinal]
        try:
            nvrtc.check_suits(f"cuda:{ordinal} ({gpu.name})", gpu.architecture, self.version)
        except CompileError as error:
            raise DeviceError(str(error)) from None

    def retain(self, ordinal: int) -> int:
        return self._get("cuDevicePrimaryCtxRetain", self._get("cuDeviceGet", ordinal))

    def release(self, ordinal: int) -> None:
        self._call("cuDevicePrimaryCtxRelease_v2", self._get("cuDeviceGet", ordinal))

    def has_context(self, ordinal: int) -> bool:
        flags, active = c_int(), c_int()
        self._call("cuDevicePrimaryCtxGetState", self._get("cuDeviceGet", ordinal), addressof(flags), addressof(active))
        return bool(active.value)

    def push_context(self, context: int) -> None:
        self._call("cuCtxPushCurrent_v2", context)

    def pop_context(self) -> None:
        self._call("cuCtxPopCurrent_v2", 0)

    def current_context(self) -> int:
        return self._get("cuCtxGetCurrent")

    def wait_for_device(self) -> None:
        self._call("cuCtxSynchronize")

    def free_memory(self) -> int:
        total = c_uint64()
        return self._get("cuMemGetInfo_v2", addressof(total))

    def allocate(self, size: int) -> int:
        address = c_uint64()
        try:
            self._call("cuMemAlloc_v2", addressof(address), size)
        except KeyboardInterrupt:  # The call is slow, so Ctrl-C often comes as it returns.
            if address.value:
                self.free(address.value)
            raise
        return address.value

    def free(self, address: int) -> None:
        self._call("cuMemFree_v2", address)

    def allocate_exported(self, size: int) -> tuple[int, bytes]:
        address, handle = self.allocate(size), _IpcHandle()
        try:
            self._call("cuIpcGetMemHandle", addressof(handle), address)
        except BaseException:
            self.free(address)
            raise
        return address, bytes(handle)

    def open_exported(self, handle: bytes) -> int:
        address, name = c_uint64(), "cuIpcOpenMemHandle_v2"
        # The handle is passed by value, unlike any other argument.
        function = ctypes.CFUNCTYPE(c_int, c_void_p, _IpcHandle, ctypes.c_uint)((name, self._library))
        if status := function(addressof(address), _IpcHandle.from_buffer_copy(handle), _LAZY_PEER_ACCESS):
            raise self._fail(name, status)
        return address.value

    def close_exported(self, address: int) -> None:
        self._call("cuIpcCloseMemHandle", address)

    def register(self, address: int, size: int) -> int:
        self._call("cuMemHostRegister_v2", address, size, _PORTABLE_AND_MAPPED)
        return self._get("cuMemHostGetDevicePointer_v2", address, 0)

    def unregister(self, address: int) -> None:
        self._call("cuMemHostUnregister", address)

    def describe_pointer(self, address: int) -> Pointer:
        # This form of the query answers with zeros, not an error, for memory that the driver does not know.
        asked, answers = (c_int * 4)(_MEMORY_TYPE, _IS_MANAGED, _ORDINAL, _CONTEXT), (c_uint64 * 4)()
        places = (c_uint64 * 4)(*range(addressof(answers), addressof(answers) + 32, 8))
        self._call("cuPointerGetAttributes", 4, addressof(asked), addressof(places), address)
        memory_type, managed, ordinal, context = answers
        if not managed and memory_type != _DEVICE:
            return Pointer("pinned" if memory_type == _HOST else "host")
        return Pointer("managed" if managed else "device", ordinal, context)

    def allocation_at(self, address: int) -> tuple[int, int] | None:
        start, size = c_uint64(), c_uint64()
        missing = self._call("cuMemGetAddressRange_v2", addressof(start), addressof(size), address, allowed=_NOT_FOUND)
        return None if missing else (start.value, size.value)

    def create_stream(self) -> int:
        return self._get("cuStreamCreate", _NON_BLOCKING)

    def destroy_stream(self, stream: int) -> None:
        self._call("cuStreamDestroy_v2", stream)

    def owner_of_stream(self, stream: int) -> tuple[int, int]:
        context = c_uint64()
        self._call("cuStreamGetCtx", stream, addressof(context))
        return self.call_in(context.value, self._get, "cuCtxGetDevice"), context.value

    def wait_for_stream(self, stream: int) -> None:
        self._call("cuStreamSynchronize", stream)

    def stream_done(self, stream: int) -> bool:
        return not self._call("cuStreamQuery", stream, allowed=_NOT_READY)

    def create_event(self) -> int:
        return self._get("cuEventCreate", _NO_TIMING)

    def create_timing_event(self) -> int:
        return self._get("cuEventCreate", 0)

    def seconds_between(self, first: int, second: int) -> float:
        milliseconds = ctypes.c_float()
        self._call("cuEventElapsedTime", addressof(milliseconds), first, second)  # Older drivers lack its _v2.
        return milliseconds.value / 1000

    def destroy_event(self, event: int) -> None:
        self._call("cuEventDestroy_v2", event)

    def record_event(self, event: int, stream: int) -> None:
        self._call("cuEventRecord", event, stream)

    def wait_for_event(self, event: int) -> None:
        self._call("cuEventSynchronize", event)

    def event_done(self, event: int) -> bool:
        return not self._call("cuEventQuery", event, allowed=_NOT_READY)

    def order_after(self, stream: int, event: int) -> None:
        self._call("cuStreamWaitEvent", stream, event, 0)

    def copy(self, copy: Copy, stream: int) -> None:
        self._call(_COPIES[copy.direction], copy.destination, copy.source, copy.size, stream)

    def can_reach(self, ordinal: int, peer: int) -> bool:
        return bool(self._get("cuDeviceCanAccessPeer", *(self._get("cuDeviceGet", at) for at in (ordinal, peer))))

    def enable_peer_access(self, peer_context: int) -> bool:
        status = self._library.cuCtxEnablePeerAccess(c_void_p(peer_context), 0)
        if status not in (0, _PEER_ALREADY_ENABLED, *_PEER_DECLINED):
            raise self._fail("cuCtxEnablePeerAccess", status)
        return status not in _PEER_DECLINED

    def copy_from_peer(self, copy: Copy, destination_context: int, source_context: int, stream: int) -> None:
        self._call(
            "cuMemcpyPeerAsync",
            copy.destination,
            destination_context,
            copy.source,
            source_context,
            copy.size,
            stream,
        )

    def copy_pitched(self, copy: PitchedCopy, destination_context: int, source_context: int, stream: int) -> None:
        direction, destination, source, width, lines, destination_pitch, source_pitch = copy
        if max(destination_pitch, source_pitch) > _LARGEST_PITCH:
            for at in range(lines):
                line = Copy(direction, destination + at * destination_pitch, source + at * source_pitch, width)
                self._copy_anywhere(line, destination_context, source_context, stream)
        elif width == destination_pitch == source_pitch:
            whole = Copy(direction, destination, source, width * lines)
            self._copy_anywhere(whole, destination_context, source_context, stream)
        elif direction == "device":
            out_of = (_DEVICE, source, source_context, source_pitch, lines)
            into = (_DEVICE, destination, destination_context, destination_pitch, lines)
            parameters = _buffer(_PEER_COPY_3D.pack(*out_of, *into, width, lines, 1))
            self._call("cuMemcpy3DPeerAsync", addressof(parameters), stream)
        else:
            start = (_HOST, source, 0) if direction == "upload" else (_DEVICE, 0, source)
            end = (_DEVICE, 0, destination) if direction == "upload" else (_HOST, destination, 0)
            parameters = _buffer(_COPY_2D.pack(*start, source_pitch, *end, destination_pitch, width, lines))
            self._call("cuMemcpy2DAsync_v2", addressof(parameters), stream)

    def _copy_anywhere(self, copy: Copy, destination_context: int, source_context: int, stream: int) -> None:
        if destination_context == source_context:
            self.copy(copy, stream)
        else:
            self.copy_from_peer(copy, destination_context, source_context, stream)

    def create_blas(self, stream: int) -> int:
        workspace = self.allocate(BLAS_WORKSPACE_BYTES)
        try:
            handle = cublas.create(stream, workspace)
        except BaseException:
            self.free(workspace)
            raise
        self._blas_workspaces[handle] = workspace
        return handle

    def destroy_blas(self, handle: int) -> None:
        workspace = self._blas_workspaces.pop(handle)
        try:
            cublas.destroy(handle)
        finally:
            self.free(workspace)

    def call_blas(self, handle: int, call: BlasCall) -> None:
        cublas.run(handle, call)

    def create_fft(self, layout: FftLayout, stream: int) -> tuple[int, int]:
        return cufft.create(layout, stream)

    def destroy_fft(self, plan: int) -> None:
        cufft.destroy(plan)

    def call_fft(self, plan: int, call: FftCall) -> None:
        cufft.run(plan, call)

    def write_word(self, address: int, value: int, stream: int) -> None:
        self._call("cuStreamWriteValue64_v2", stream, address, value, 0)

    def load(self, kernel: ir.Kernel, source: str, device: DeviceInfo) -> Function:
        from towpath.compiler.codegen import tuning

        size = 16 + struct.calcsize(layout.struct_format(kernel))
        if size > _ARGUMENT_BYTES_BEFORE and self.version < _LARGE_ARGUMENTS_FROM:
            raise CompileError(
                f"{kernel.name}: its arguments take {size:,} bytes, and this NVIDIA driver allows "
                f"{_ARGUMENT_BYTES_BEFORE:,}.\nPass fewer arrays, or install version 530 or later."
            )
        entry = nvrtc.cubin(source, device.architecture, kernel.fma)
        image, name = (ctypes.create_string_buffer(text) for text in (entry.content, layout.gpu_entry(kernel).encode()))
        library = self._get("cuLibraryLoadData", addressof(image), 0, 0, 0, 0, 0, 0)
        try:
            handle = self._get("cuLibraryGetKernel", library, addressof(name))
            # This loads the code now. Left to the first launch, it could wait under the submit lock.
            function = self._get("cuKernelGetFunction", handle)
            threads = tuning.gpu_shape(kernel, device.target).threads
            if kernel.scratch:
                self._call("cuFuncSetAttribute", function, _MOST_DYNAMIC_SHARED_MEMORY, kernel.scratch_bytes)
            resident = self._get("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, threads, kernel.scratch_bytes)
        except BaseException:
            self._call("cuLibraryUnload", library)
            raise
        return Function(library, threads, resident, entry.built, kernel.scratch_bytes, (handle, function))

    def unload(self, function: Function) -> None:
        self._call("cuLibraryUnload", function.handle)

    def sender(self, stream: int, context: int) -> CudaSender:
        return CudaSender(self, stream, context, self._fail)

    def create_graph(self, nodes: Sequence[KernelNode | Copy]) -> int:
        # Node by node: a stream capture would be broken by another thread that waits for the device.
        graph, last, context = self._get("cuGraphCreate", 0), c_uint64(), self.current_context()
        try:
            for at, node in enumerate(nodes):
                after = (graph, addressof(last), 1) if at else (graph, 0, 0)
                last.value = (
                    self._add_copy(after, node, context) if isinstance(node, Copy) else self._add_kernel(after, node)
                )
            return self._get("cuGraphInstantiateWithFlags", graph, 0)
        finally:
            self._call("cuGraphDestroy", graph)

    def _add_kernel(self, after: tuple[int, int, int], node: KernelNode) -> int:
        arguments = _buffer(struct.pack("=QQ", node.workspace, 0) + node.arguments)
        extra = _argument_buffer(addressof(arguments), len(arguments))
        shape = (node.blocks, 1, 1, node.function.threads, 1, 1, node.function.scratch_bytes)
        parameters = _buffer(_KERNEL_NODE.pack(node.function.native[1], *shape, 0, addressof(extra), 0, 0))
        return self._get("cuGraphAddKernelNode_v2", *after, addressof(parameters))

    def _add_copy(self, after: tuple[int, int, int], copy: Copy, context: int) -> int:
        source = (_HOST, copy.source, 0) if copy.direction == "upload" else (_DEVICE, 0, copy.source)
        destination = (_HOST, copy.destination, 0) if copy.direction == "download" else (_DEVICE, 0, copy.destination)
        parameters = _buffer(_COPY_NODE.pack(*source, *destination, copy.size, 1, 1))
        return self._get("cuGraphAddMemcpyNode", *after, addressof(parameters), context)

    def launch_graph(self, graph: int, stream: int) -> None:
        self._call("cuGraphLaunch", graph, stream)

    def destroy_graph(self, graph: int) -> None:
        self._call("cuGraphExecDestroy", graph)


def _buffer(content: bytes) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(content, len(content))


def _argument_buffer(address: int, size: int) -> ctypes.Array[c_uint64]:
    """A launch's `extra` list: the arguments' address, the address of their size, the end, then that size."""
    extra = (c_uint64 * 6)(1, address, 2, 0, 0, size)
    extra[3] = addressof(extra) + 5 * 8
    return extra


@functools.cache
def driver() -> Libcuda:
    return Libcuda()


def started() -> Libcuda | None:
    """The driver, if Towpath or another library has started it. Asking neither loads nor starts it."""
    if not driver.cache_info().currsize:
        try:
            if ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuDeviceGetCount(byref(c_int())):
                return None
        except OSError:
            return None
    return driver()
