"""What a backend must provide, and what it may. These docstrings are the specification.

The runtime sees every device as an `OpenDevice`. A GPU backend does not write one: it writes a `Driver`, on which
`gpu.device.Gpu` builds it. tests/backends/test_contract.py holds each backend to this file.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar, TypeVarTuple

import numpy as np

from towpath.backends.blas_call import BlasCall
from towpath.backends.fft_call import FftCall, FftLayout
from towpath.compiler.codegen.target import Target
from towpath.errors import DeviceError

if TYPE_CHECKING:
    from towpath.backends.gpu.senders import Sender
    from towpath.compiler.ir import nodes as ir

Args = TypeVarTuple("Args")
Result = TypeVar("Result")

Bytes = np.ndarray[Any, np.dtype[np.uint8]]
MemoryKind = Literal["host", "pinned", "device", "managed"]
Direction = Literal["upload", "download", "device"]

Payload = tuple[Any, ...]  # a launch's number of iterations, its packed arguments, and whatever it keeps alive

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # the default streams of the current context
BLAS_WORKSPACE_BYTES = 32 << 20
FORKED = (
    "CUDA and OpenCL cannot be used in a forked child of a process that had started them.\n"
    'Start children with multiprocessing.get_context("spawn").'
)


class NoGpu(DeviceError):
    """The machine has no driver or no GPU, as opposed to one that does not work."""

    def __reduce__(self) -> tuple[object, ...]:
        return DeviceError, self.args  # A pickle names only public classes.


class DeviceInfo(NamedTuple):
    name: str
    architecture: int  # 90 for sm_90, or 0 where the driver does the compiling
    multiprocessors: int
    memory: int
    target: Target
    largest_allocation: int | None = None  # in bytes, where that is less than all its memory


class Pointer(NamedTuple):
    kind: MemoryKind
    ordinal: int = 0
    context: int = 0  # 0 for memory that belongs to none, such as a pool's


class Function(NamedTuple):
    """A loaded kernel."""

    handle: Any
    threads: int  # in a block
    resident_blocks: int  # how many one multiprocessor runs at once
    compiled: bool  # False if it came from the cache
    scratch_bytes: int = 0
    native: tuple[int, int] = (0, 0)  # for a sender in C: its handles for a launch, and for a node of a graph


class KernelNode(NamedTuple):
    function: Function
    blocks: int
    workspace: int
    arguments: bytes


class Copy(NamedTuple):
    direction: Direction
    destination: int
    source: int
    size: int


class PitchedCopy(NamedTuple):
    """A copy of `lines` runs of `width` bytes. A pitch is the bytes from the start of one run to the next."""

    direction: Direction
    destination: int
    source: int
    width: int
    lines: int
    destination_pitch: int
    source_pitch: int


class ArrayLayout(NamedTuple):
    address: int  # of the first element
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]


class ImportedArray(NamedTuple):
    ordinal: int
    layout: ArrayLayout
    writable: bool
    stream: int  # on which its library uses it
    owner: tuple[Any, object]  # the array, and whatever keeps its address valid


class Span(NamedTuple):
    """Device memory, from one address up to another."""

    start: int
    stop: int
    writes: bool


def failure(call: str, reason: str, sticky: bool = False) -> DeviceError:
    advice = "\nThis error is fatal: CUDA is unusable until the process restarts." if sticky else ""
    return DeviceError(f"The CUDA driver failed in {call}: {reason}.{advice}")


class GpuBackend(NamedTuple):
    """An entry of the registry."""

    start: Callable[[], Driver]  # Gives the same driver each time, or raises `NoGpu` or another `DeviceError`.
    loaded: Callable[[], Driver | None]  # the driver, if getting it loads and starts nothing
    has_cuda_memory: bool = False  # whether CuPy, PyTorch and a CUDA-aware MPI take its addresses and streams


class LoadedKernel(Protocol):
    """On the host it has `runner` (see `CpuKernel`), and on a GPU `start` and `nodes` (see `GpuKernel`)."""

    compiled: bool  # False if it came from the cache


class OpenDevice(ABC):
    """One device in use. A constructor that fails leaves nothing behind."""

    target: Target
    description: str  # for messages

    @property
    @abstractmethod
    def memory(self) -> int:
        """All its bytes, whether free or not."""

    @abstractmethod
    def source(self, kernel: ir.Kernel) -> str:
        """The kernel in the target's dialect. Equal kernels give equal text, which is the key of the caches."""

    @abstractmethod
    def load(self, kernel: ir.Kernel, source: str) -> LoadedKernel:
        """Compiles the source, or raises `CompileError`. The code stays loaded while anything holds the result."""

    @abstractmethod
    def close(self) -> None:
        """Frees the device's resources. Call it only after all its work has ended."""


class Driver(ABC):
    """The required part of a GPU backend.

    Handles and addresses are plain integers. Unless it says otherwise, a call needs the context of its
    objects to be current. Failures are `DeviceError`s, except that memory running out is a `MemoryError`.
    """

    started_in: int | None = None  # the id of the process that started it
    # For a driver that queues without limit: the runtime keeps a thread within twice this many submissions.
    pace: int | None = None

    @property
    def forked(self) -> bool:
        return self.started_in not in (None, os.getpid())

    @abstractmethod
    def call_in(self, context: int, function: Callable[[*Args], Result], *args: *Args) -> Result:
        """Makes a context current for one call, and leaves the thread's own as it was, even after Ctrl-C."""

    @abstractmethod
    def devices(self) -> Sequence[DeviceInfo]:
        """Its devices, by ordinal. Creates no context, and needs none."""

    @abstractmethod
    def describe(self) -> Iterator[str]:
        """Its lines in `towpath info`. Creates no context."""

    def check_usable(self, ordinal: int) -> None:  # noqa: B027
        """Raises a `DeviceError` that gives the fix, if kernels cannot be built for the device. Creates no context."""

    @abstractmethod
    def retain(self, ordinal: int) -> int:
        """The device's primary context, which does not become current. Needs no context."""

    @abstractmethod
    def release(self, ordinal: int) -> None:
        """The last release destroys the context. Needs no context."""

    @abstractmethod
    def has_context(self, ordinal: int) -> bool:
        """Whether anyone in this process has retained the device's primary context. Needs no context."""

    @abstractmethod
    def push_context(self, context: int) -> None:
        """Makes it current in this thread, on top of whatever was."""

    @abstractmethod
    def pop_context(self) -> None:
        """Undoes this thread's last `push_context`."""

    @abstractmethod
    def current_context(self) -> int:
        """This thread's current context, or 0."""

    @abstractmethod
    def wait_for_device(self) -> None:
        """Waits for all the context's streams, other libraries' too."""

    @abstractmethod
    def free_memory(self) -> int:
        """The bytes that the device has left."""

    @abstractmethod
    def allocate(self, size: int) -> int:
        """The address of new memory, a multiple of 256. Adding an offset to it gives an address within."""

    @abstractmethod
    def free(self, address: int) -> None:
        """No unfinished work may use the memory. May wait for the whole device."""

    @abstractmethod
    def register(self, address: int, size: int) -> int:
        """Pins host memory for all devices. With `MappedMemory` it returns where kernels see it, or else `address`."""

    @abstractmethod
    def unregister(self, address: int) -> None:
        """Unpins host memory, given its host address. No unfinished work may use it."""

    @abstractmethod
    def create_stream(self) -> int:
        """Its work runs in the order of submission, and is not ordered against any other stream's."""

    @abstractmethod
    def destroy_stream(self, stream: int) -> None:
        """Work under way still finishes."""

    @abstractmethod
    def wait_for_stream(self, stream: int) -> None:
        """Returns when its work so far has ended, however much other threads go on to add."""

    @abstractmethod
    def stream_done(self, stream: int) -> bool:
        """Never waits. Asking again and again must be enough for the work to end."""

    def note_started(self, stream: int, number: int) -> None:  # noqa: B027
        """The host has read a result of this submission from pinned memory. Only the simulator needs to be told."""

    @abstractmethod
    def create_event(self) -> int: ...

    @abstractmethod
    def create_timing_event(self) -> int:
        """An event that also notes when its stream reaches it, which makes it slower to record."""

    @abstractmethod
    def seconds_between(self, first: int, second: int) -> float:
        """Both are timing events that have been reached, on any of the context's streams. It may be negative."""

    @abstractmethod
    def destroy_event(self, event: int) -> None: ...

    @abstractmethod
    def record_event(self, event: int, stream: int) -> None:
        """Places the event after the stream's work so far. Earlier waits for the event are not affected."""

    @abstractmethod
    def wait_for_event(self, event: int) -> None:
        """Returns when the work before its latest recording has ended, or at once if it was never recorded."""

    @abstractmethod
    def event_done(self, event: int) -> bool:
        """Whether `wait_for_event` would return at once."""

    @abstractmethod
    def order_after(self, stream: int, event: int) -> None:
        """Makes the stream's later work wait for the event, which may be another device's."""

    @abstractmethod
    def copy(self, copy: Copy, stream: int) -> None:
        """Asynchronous, though it may wait if the host memory is not registered."""

    @abstractmethod
    def copy_from_peer(self, copy: Copy, destination_context: int, source_context: int, stream: int) -> None:
        """Without peer access, the bytes pass through the host."""

    @abstractmethod
    def copy_pitched(self, copy: PitchedCopy, destination_context: int, source_context: int, stream: int) -> None:
        """Asynchronous. Host memory must be registered. The contexts matter only between devices."""

    @abstractmethod
    def load(self, kernel: ir.Kernel, source: str, device: DeviceInfo) -> Function:
        """Compiles source in the target's dialect and loads it now, so that no launch waits for that."""

    @abstractmethod
    def unload(self, function: Function) -> None:
        """No unfinished work may run it."""

    @abstractmethod
    def sender(self, stream: int, context: int) -> Sender:
        """What launches kernels on the stream, from any thread and whichever context is current."""


# The optional parts. A driver offers one by inheriting from it.


class MappedMemory:
    """Lets kernels use pinned host memory. Without it, their faults are copied back before each wait."""


class Graphs(ABC):
    """Launches a fixed sequence of work at once. Without it, a recording submits its steps one by one."""

    @abstractmethod
    def create_graph(self, nodes: Sequence[KernelNode | Copy]) -> int:
        """A graph whose nodes run one after another."""

    @abstractmethod
    def launch_graph(self, graph: int, stream: int) -> None: ...

    @abstractmethod
    def destroy_graph(self, graph: int) -> None:
        """Launches under way are not affected."""

    @abstractmethod
    def write_word(self, address: int, value: int, stream: int) -> None:
        """Writes eight bytes in the stream's order, which is how a graph's frozen kernels learn a new number."""


class Ipc(ABC):
    """Shares device memory between processes. Without it, MPI takes another path within a node."""

    @abstractmethod
    def allocate_exported(self, size: int) -> tuple[int, bytes]:
        """New memory, and a handle of 64 bytes by which other processes on the node can map it. `free` frees it."""

    @abstractmethod
    def open_exported(self, handle: bytes) -> int:
        """Maps another process's memory, which may be another device's. Nothing orders the two processes' work."""

    @abstractmethod
    def close_exported(self, address: int) -> None:
        """No unfinished work may use the mapping."""


class PeerAccess(ABC):
    """Lets one device reach another's memory. Without it, copies between them pass through the host."""

    @abstractmethod
    def can_reach(self, ordinal: int, peer: int) -> bool:
        """Whether the hardware lets one device use another's memory. Creates no context, and needs none."""

    @abstractmethod
    def enable_peer_access(self, peer_context: int) -> bool:
        """Lets the current context reach the peer, until either is destroyed. True also if it could already.

        False if the driver declines, as it does for a device that has too many peers.
        """


class Blas(ABC):
    """Level-3 BLAS. Without it, `towpath.blas` and `matmul` use Towpath's own kernels."""

    @abstractmethod
    def create_blas(self, stream: int) -> int:
        """A handle whose calls go to this stream. It may take `BLAS_WORKSPACE_BYTES`. The first loads the library."""

    @abstractmethod
    def destroy_blas(self, handle: int) -> None: ...

    @abstractmethod
    def call_blas(self, handle: int, call: BlasCall) -> None:
        """Asynchronous, though any call may load code and wait for that. One thread at a time may use a handle."""


class Fft(ABC):
    """Fourier transforms. Without it, `towpath.fft` runs on the host, with a warning."""

    @abstractmethod
    def create_fft(self, layout: FftLayout, stream: int) -> tuple[int, int]:
        """A plan for this stream, and the bytes of workspace that each call needs, which the layout decides."""

    @abstractmethod
    def destroy_fft(self, plan: int) -> None:
        """No unfinished work may use it."""

    @abstractmethod
    def call_fft(self, plan: int, call: FftCall) -> None:
        """Asynchronous, though it may load code and wait for that. One thread at a time may use a plan."""


class PointerQueries(ABC):
    """Identifies other libraries' addresses and streams. Without it, none is taken to be on these devices."""

    @abstractmethod
    def describe_pointer(self, address: int) -> Pointer:
        """What the driver says an address is. It may call host memory a device's. Needs no context."""

    @abstractmethod
    def allocation_at(self, address: int) -> tuple[int, int] | None:
        """The start and size of the device allocation that holds an address."""

    @abstractmethod
    def owner_of_stream(self, stream: int) -> tuple[int, int]:
        """The device and the context of any library's stream, but not of a default one. Needs no context."""


class PyOpenClObjects(ABC):
    """Shares memory and streams as PyOpenCL's objects. No other library may be given its addresses or streams."""

    @abstractmethod
    def export_queue(self, stream: int) -> Any:
        """The stream as a `pyopencl.CommandQueue`."""

    @abstractmethod
    def export_array(self, layout: ArrayLayout, stream: int, holder: object) -> Any:
        """A `pyopencl.array.Array` that works on the stream. It and its views keep `holder` alive."""

    @abstractmethod
    def obstacle(self, queue_or_array: Any) -> str | None:
        """Why it cannot be imported, and the fix. Needs no context."""

    @abstractmethod
    def import_queue(self, queue: Any) -> tuple[int, int]:
        """Its device's ordinal and its stream. The queue is kept as long as the context. Needs no context."""

    @abstractmethod
    def import_array(self, array: Any) -> ImportedArray:
        """Also makes its stream wait for its events. The same memory gets the same address. Needs no context."""


class LibraryRoutines(ABC):
    """Runs NumPy's routines on device memory. Without it CuPy runs them on CUDA's memory, or else the host does."""

    @abstractmethod
    def call_library(self, name: str, spans: Sequence[Span], call: Callable[[list[Bytes]], None], stream: int) -> None:
        """Asynchronous. In the stream's order, `call` gets each span's bytes, and may change those that are written."""
