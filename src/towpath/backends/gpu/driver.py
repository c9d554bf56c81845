"""The narrow interface to a CUDA driver, real or simulated. These docstrings are its specification.

Handles and addresses are plain integers. Unless it says otherwise, a call needs the context of its
objects to be current. Failures are `DeviceError`s, except that memory running out is a `MemoryError`.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar, TypeVarTuple

from towpath.backends.blas_call import BlasCall
from towpath.errors import DeviceError

if TYPE_CHECKING:
    from towpath.compiler.ir import nodes as ir

Args = TypeVarTuple("Args")
Result = TypeVar("Result")

MemoryKind = Literal["host", "pinned", "device", "managed"]
Direction = Literal["upload", "download", "device"]

Payload = tuple[int, bytes]  # a launch's number of iterations, and its packed arguments

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # the default streams of the current context


class Target(Protocol):
    """A stream, with the address of the workspace that its kernels get."""

    handle: int
    workspace: int
    context: int  # bound for a launch on the default stream, whose handle names none


Launcher = Callable[[Target, int, Payload], None]  # the int is the submission's number


class DeviceInfo(NamedTuple):
    name: str
    architecture: int  # 90 for sm_90
    multiprocessors: int
    memory: int
    shared_memory: int  # the most that one block can have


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
    """Of `lines` runs of `width` bytes. A pitch is the bytes from the start of one run to the next."""

    direction: Direction
    destination: int
    source: int
    width: int
    lines: int
    destination_pitch: int
    source_pitch: int


class Span(NamedTuple):
    """Device memory, from one address up to another."""

    start: int
    stop: int
    writes: bool


def failure(call: str, reason: str, sticky: bool = False) -> DeviceError:
    advice = "\nThis error is fatal: CUDA is unusable until the process restarts." if sticky else ""
    return DeviceError(f"The CUDA driver failed in {call}: {reason}.{advice}")


class Driver(ABC):
    started_in: int | None = None  # the process that started it
    version = 13000  # the newest CUDA that it runs: 12020 for 12.2

    @property
    def forked(self) -> bool:
        return self.started_in not in (None, os.getpid())

    @abstractmethod
    def call_in(self, context: int, function: Callable[[*Args], Result], *args: *Args) -> Result:
        """The gate. It binds a context for one call, and leaves the thread's own as it was, even after Ctrl-C."""

    @abstractmethod
    def devices(self) -> Sequence[DeviceInfo]:
        """Creates no context, and needs none."""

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
    def pop_context(self) -> None: ...

    @abstractmethod
    def current_context(self) -> int:
        """0 if this thread has none."""

    @abstractmethod
    def wait_for_device(self) -> None:
        """For all the context's streams, other libraries' too."""

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def allocate(self, size: int) -> int: ...

    @abstractmethod
    def free(self, address: int) -> None:
        """No unfinished work may use the memory. May wait for the whole device."""

    @abstractmethod
    def allocate_exported(self, size: int) -> tuple[int, bytes]:
        """Also gives a handle of 64 bytes, by which other processes on the node can map it. `free` frees it."""

    @abstractmethod
    def open_exported(self, handle: bytes) -> int:
        """Maps another process's memory, which may be another device's. Nothing orders the two processes' work."""

    @abstractmethod
    def close_exported(self, address: int) -> None:
        """No unfinished work may use the mapping."""

    @abstractmethod
    def register(self, address: int, size: int) -> int:
        """Pins host memory for all devices, and returns its address as kernels see it."""

    @abstractmethod
    def unregister(self, address: int) -> None: ...

    @abstractmethod
    def describe_pointer(self, address: int) -> Pointer:
        """The driver's first answer about an address, which is sometimes wrong. Needs no context."""

    @abstractmethod
    def allocation_at(self, address: int) -> tuple[int, int] | None:
        """The start and size of the device allocation that holds an address."""

    @abstractmethod
    def create_stream(self) -> int:
        """It is not ordered against any other stream."""

    @abstractmethod
    def destroy_stream(self, stream: int) -> None: ...

    @abstractmethod
    def owner_of_stream(self, stream: int) -> tuple[int, int]:
        """The device and the context of any library's stream, but not of a default one. Needs no context."""

    @abstractmethod
    def wait_for_stream(self, stream: int) -> None: ...

    @abstractmethod
    def stream_done(self, stream: int) -> bool: ...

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
        """Earlier waits for the event are not affected."""

    @abstractmethod
    def wait_for_event(self, event: int) -> None: ...

    @abstractmethod
    def event_done(self, event: int) -> bool: ...

    @abstractmethod
    def order_after(self, stream: int, event: int) -> None:
        """Makes the stream's later work wait for the event, which may be another device's."""

    @abstractmethod
    def copy(self, copy: Copy, stream: int) -> None:
        """Asynchronous, though it may wait if the host memory is not registered."""

    @abstractmethod
    def can_reach(self, ordinal: int, peer: int) -> bool:
        """Whether the hardware lets one device use another's memory. Creates no context, and needs none."""

    @abstractmethod
    def enable_peer_access(self, peer_context: int) -> bool:
        """From the current context, until either is destroyed. True also if it was enabled already.

        False if the driver declines, as it does for a device that has too many peers.
        """

    @abstractmethod
    def copy_from_peer(self, copy: Copy, destination_context: int, source_context: int, stream: int) -> None:
        """Without peer access, the bytes pass through the host."""

    @abstractmethod
    def copy_pitched(self, copy: PitchedCopy, destination_context: int, source_context: int, stream: int) -> None:
        """Asynchronous. Host memory must be registered. The contexts matter only between devices."""

    @abstractmethod
    def create_blas(self, stream: int) -> int:
        """A BLAS handle, with a workspace of its own, whose calls go to this stream. The first loads the library."""

    @abstractmethod
    def destroy_blas(self, handle: int) -> None: ...

    @abstractmethod
    def call_blas(self, handle: int, call: BlasCall) -> None:
        """Asynchronous, though any call may load code and wait for that. One thread at a time may use a handle."""

    @abstractmethod
    def write_word(self, address: int, value: int, stream: int) -> None:
        """Eight bytes, in the stream's order."""

    @abstractmethod
    def source(self, kernel: ir.Kernel) -> str:
        """The code that this driver's devices run for a kernel. Needs no context."""

    @abstractmethod
    def load(self, kernel: ir.Kernel, source: str, device: DeviceInfo) -> Function: ...

    @abstractmethod
    def unload(self, function: Function) -> None:
        """No unfinished work may run it."""

    @abstractmethod
    def launcher(self, function: Function, argument_bytes: int, blocks: Callable[[int], int]) -> Launcher:
        """Its launches run in their stream's context, whichever is current. One thread at a time may call it.

        `blocks` gives the size of the grid for a number of iterations.
        """

    @abstractmethod
    def create_graph(self, nodes: Sequence[KernelNode | Copy]) -> int:
        """The nodes run one after another."""

    @abstractmethod
    def launch_graph(self, graph: int, stream: int) -> None: ...

    @abstractmethod
    def destroy_graph(self, graph: int) -> None:
        """Launches under way are not affected."""


FORKED = (
    "CUDA cannot be used in a forked child of a process that had started it.\n"
    'Start children with multiprocessing.get_context("spawn").'
)
