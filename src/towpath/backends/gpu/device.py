"""One GPU's context, streams, kernels and graphs, on any backend's driver."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from towpath.backends.blas_call import BlasCall
from towpath.backends.contract import (
    FORKED,
    Args,
    Blas,
    Copy,
    Driver,
    Fft,
    Function,
    Graphs,
    Ipc,
    KernelNode,
    MappedMemory,
    OpenDevice,
    Payload,
    PeerAccess,
    PitchedCopy,
    Result,
)
from towpath.errors import CompileError, DeviceError
from towpath.support.locks import new_lock

from .batches import Batch, KernelStarter
from .fft_plans import FftPlans
from .workspace import (
    HEADER_BYTES,
    MAILBOX_BYTES,
    PARTIAL_TOTAL_BYTES,
    REPLAY_NUMBER_OFFSET,
    WORKSPACE_BYTES,
    CopiedMailbox,
    Mailbox,
)

if TYPE_CHECKING:
    from towpath.compiler.ir import nodes as ir

_MOST_BLOCKS = 2**31 - 1
_UNLOADED_TOGETHER = 32  # kernels, as unloading takes a wait for the whole device
# The owners of pinned memory, by address. Were it freed while pinned, copies would still use the old pages.
_pinned: dict[int, object] = {}
_kept_contexts: set[tuple[Driver, int]] = set()
_EMPTY_MAILBOX = Mailbox()  # for streams that run none of our kernels


class Gpu(OpenDevice):
    def __init__(self, driver: Driver, ordinal: int) -> None:
        if driver.forked:
            raise DeviceError(FORKED)
        driver.check_usable(ordinal)
        self.driver, self.ordinal = driver, ordinal
        self.info = driver.devices()[ordinal]
        self.target, self.description = self.info.target, self.info.name
        self.context = driver.retain(ordinal)
        # Undoes everything that was created here, last first.
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(driver.release, ordinal)
        self._graphs: set[int] = set()
        self.batches: list[Batch] = []
        self.fft_plans: list[FftPlans] = []
        self._functions: dict[weakref.ref[GpuKernel], Function] = {}
        self.peers: dict[int, bool] = {}  # by ordinal: whether copies to and from that GPU are direct
        self.retired_graphs: deque[dict[Any, int]] = deque()  # those of dropped recordings, put here by finalisers
        try:
            self._transfers = self.create(driver.create_stream, driver.destroy_stream)
        except BaseException:
            self._cleanup.close()
            raise

    @property
    def memory(self) -> int:
        return self.info.memory

    @functools.cached_property
    def graphs(self) -> Graphs:
        return self.driver if isinstance(self.driver, Graphs) else self._lacks("graphs")

    @functools.cached_property
    def blas(self) -> Blas:
        return self.driver if isinstance(self.driver, Blas) else self._lacks("BLAS")

    @functools.cached_property
    def fft(self) -> Fft:
        return self.driver if isinstance(self.driver, Fft) else self._lacks("Fourier transforms")

    @functools.cached_property
    def ipc(self) -> Ipc:
        return self.driver if isinstance(self.driver, Ipc) else self._lacks("memory that processes can share")

    def _lacks(self, part: str) -> NoReturn:
        raise DeviceError(f"The backend of this GPU ({self.description}) has no {part}.\nUse another device.")

    def call(self, function: Callable[[*Args], Result], *args: *Args) -> Result:
        return self.driver.call_in(self.context, function, *args)

    def create(self, create: Callable[[*Args], Result], destroy: Callable[[Result], None], *args: *Args) -> Result:
        """Creates a driver object, and has it destroyed at `close`."""
        created = self.call(create, *args)
        self.at_close(destroy, created)
        return created

    def at_close(self, destroy: Callable[[Result], None], created: Result) -> None:
        self._cleanup.callback(lambda: self.call(destroy, created))

    def close(self) -> None:
        for function in self._functions.values():
            self.at_close(self.driver.unload, function)
        self._functions.clear()
        for graph in self._graphs:
            self.at_close(self.graphs.destroy_graph, graph)
        for batch in self.batches:
            self.at_close(Batch.release_chains, batch)
            self._cleanup.callback(batch.close)
        for plans in self.fft_plans:
            self._cleanup.callback(plans.close)
        self._cleanup.close()

    def keep_context(self) -> None:
        """Has the context outlast `close`, and last as long as the process."""
        if (self.driver, self.ordinal) not in _kept_contexts:
            self.driver.retain(self.ordinal)
            _kept_contexts.add((self.driver, self.ordinal))

    def wait(self) -> None:
        for batch in self.batches:
            batch.flush()
        self.call(self.driver.wait_for_device)

    def free_memory(self) -> int:
        return self.call(self.driver.free_memory)

    def allocate(self, size: int) -> int:
        return self.call(self.driver.allocate, size)

    def free(self, address: int) -> None:
        self.call(self.driver.free, address)

    def register(self, address: int, size: int, owner: object) -> int:
        """Pins host memory, and keeps its owner alive. `unregister` must follow, even if this raises."""
        _pinned[address] = owner
        return self.call(self.driver.register, address, size)

    def unregister(self, address: int, is_sure: bool) -> None:
        """Unpins host memory. `is_sure` is False if `register` did not finish, and then errors are ignored."""
        with contextlib.suppress(*(() if is_sure else (DeviceError,))):
            if not self.driver.forked:
                self.call(self.driver.unregister, address)
        _pinned.pop(address, None)

    def copy_now(self, copy: Copy) -> None:
        """Copies on a stream of its own, behind no queue's work, and returns when that is done."""
        try:
            self.call(self.driver.copy, copy, self._transfers)
            self.call(self.driver.wait_for_stream, self._transfers)
        except BaseException:
            self.call(self.driver.wait_for_stream, self._transfers)  # The caller is about to let go of the memory.
            raise

    def connect(self, peer: Gpu) -> bool:
        """Enables peer access both ways, if the driver allows. Closing leaves it on, as other libraries share it."""
        driver = self.driver
        direct = isinstance(driver, PeerAccess) and all(
            driver.can_reach(near.ordinal, far.ordinal) and near.call(driver.enable_peer_access, far.context)
            for near, far in ((self, peer), (peer, self))
        )
        self.peers[peer.ordinal] = peer.peers[self.ordinal] = direct
        return direct

    def source(self, kernel: ir.Kernel) -> str:
        from towpath.compiler.codegen import sources  # Importing Towpath does not need the code generator.

        return sources.DIALECTS[self.target.dialect](kernel, self.target)

    def load(self, kernel: ir.Kernel, source: str) -> GpuKernel:
        """One thread at a time may call it. Holding the result's `start` or `nodes` also keeps the code loaded."""
        from towpath.compiler.codegen import tuning

        if kernel.scratch_bytes > (limit := self.target.shared_memory - tuning.reserved_bytes(kernel, self.target)):
            raise CompileError(
                f"{kernel.name}: a team's scratch is {kernel.scratch_bytes:,} bytes, and the limit on this GPU "
                f"({self.info.name}) is {limit:,}.\nUse smaller tiles."
            )
        self._unload_unused()
        function = self.call(self.driver.load, kernel, source, self.info)
        try:
            loaded = GpuKernel(self, kernel, function)
        except BaseException:
            self.call(self.driver.unload, function)
            raise
        self._functions[weakref.ref(loaded)] = function
        return loaded

    def _unload_unused(self) -> None:
        unused = [holder for holder in self._functions if holder() is None]
        if len(unused) >= _UNLOADED_TOGETHER:
            self.destroy_retired_graphs()
            self.wait()  # for their last launches, of which there is no record
            for batch in self.batches:
                self.call(batch.release_chains)
            for holder in unused:
                self.call(self.driver.unload, self._functions.pop(holder))

    def create_graph(self, nodes: Sequence[KernelNode | Copy]) -> int:
        self.destroy_retired_graphs()
        graph = self.call(self.graphs.create_graph, nodes)
        self._graphs.add(graph)
        return graph

    def destroy_retired_graphs(self) -> None:
        with contextlib.suppress(IndexError):  # Another thread took the last.
            while self.retired_graphs:
                # The recording's own dict is emptied, as another finaliser may yet replay it.
                retired = self.retired_graphs.popleft()
                while retired:
                    self._destroy_graph(retired.popitem()[1])

    def _destroy_graph(self, graph: int) -> None:
        self._graphs.discard(graph)
        try:
            self.call(self.graphs.destroy_graph, graph)
        except DeviceError:
            self._graphs.add(graph)
            raise


class Stream:
    """A new stream, or with a `handle` another library's, which is never destroyed here."""

    def __init__(self, gpu: Gpu, handle: int = 0) -> None:
        self.gpu, self.context = gpu, gpu.context
        self._driver = gpu.driver
        self._handle = handle or gpu.create(gpu.driver.create_stream, gpu.driver.destroy_stream)
        self._is_foreign = bool(handle)
        self.batch: Batch | None = None  # once it is prepared for kernels
        self.workspace = 0
        self.mailbox = _EMPTY_MAILBOX
        self._refresh: Copy | None = None  # what brings a mailbox in device memory up to date
        self._refreshed_at = 0, 0  # the last launch before that: its number, and `second_passes`
        self.second_passes = 0  # which have the number of their first
        self.has_blas, self._blas, self._using_blas = False, 0, new_lock()
        self._allocated = 0  # the workspace, until it is ready
        self.fft_plans = FftPlans(self)
        gpu.fft_plans.append(self.fft_plans)

    @property
    def handle(self) -> int:
        """Whoever has it can observe the stream, so the driver is given any batched launches first."""
        self.flush()
        return self._handle

    def flush(self) -> None:
        if self.batch is not None:
            self.batch.flush()

    def hold_batching(self, change: int) -> None:
        """Launches go at once while the changes add up to more than 0."""
        if self.batch is not None:
            self.batch.holds += change

    def prepare_for_kernels(self) -> None:
        gpu, driver = self.gpu, self._driver
        if not self.workspace:
            is_mapped = isinstance(driver, MappedMemory)
            size = WORKSPACE_BYTES if is_mapped else WORKSPACE_BYTES + MAILBOX_BYTES
            workspace = self._allocated = self._allocated or gpu.create(driver.allocate, driver.free, size)
            mailbox = Mailbox() if is_mapped else CopiedMailbox(workspace + WORKSPACE_BYTES, gpu.copy_now)
            gpu.at_close(lambda kept: gpu.unregister(kept.address, bool(kept.mapped_address)), mailbox)
            mailbox.mapped_address = gpu.register(mailbox.address, MAILBOX_BYTES, mailbox)
            header = (ctypes.c_uint64 * (HEADER_BYTES // 8))(mailbox.mapped_address)
            if isinstance(mailbox, CopiedMailbox):
                header[0], self._refresh = mailbox.refresh.source, mailbox.refresh
                gpu.copy_now(Copy("upload", header[0], mailbox.address, MAILBOX_BYTES))
            gpu.copy_now(Copy("upload", workspace, ctypes.addressof(header), ctypes.sizeof(header)))
            gpu.batches.append(batch := Batch(driver.sender(self._handle, self.context), workspace))
            batch.holds = self._is_foreign
            self.batch, self.workspace, self.mailbox = batch, workspace, mailbox

    def _observed(self) -> int:
        """The handle, for a wait or an event. Whoever finds that finished also finds its faults in the mailbox."""
        if self._refresh is None or self.batch is None:
            self.flush()
            return self._handle
        latest = self.batch.latest, self.second_passes
        self.flush()
        if latest != self._refreshed_at:
            self.gpu.call(self._driver.copy, self._refresh, self._handle)
            self._refreshed_at = latest
        return self._handle

    def wait(self, event: int | None = None) -> None:
        """Blocks until the event is reached, or without one until all the stream's work has ended."""
        if event is None:
            self.gpu.call(self._driver.wait_for_stream, self._observed())
        else:
            self.gpu.call(self._driver.wait_for_event, event)

    def done(self, event: int | None = None) -> bool:
        if event is None:
            return self.gpu.call(self._driver.stream_done, self._observed())
        return self.gpu.call(self._driver.event_done, event)

    def record(self, reused: int | None) -> int:
        event = reused or self.gpu.create(self._driver.create_event, self._driver.destroy_event)
        self._driver.call_in(self.context, self._driver.record_event, event, self._observed())
        return event

    def make_wait(self, stream: int, event: int) -> None:
        """Orders a stream of this device after the event, without blocking the host."""
        self._driver.call_in(self.context, self._driver.order_after, stream, event)

    def follow(self, event: int) -> None:
        """`make_wait` for this stream."""
        self.flush()
        self._driver.call_in(self.context, self._driver.order_after, self._handle, event)

    def copy(self, copy: Copy) -> None:
        self.gpu.call(self._driver.copy, copy, self.handle)

    def copy_from_peer(self, copy: Copy, destination: Gpu, source: Gpu) -> None:
        self.gpu.call(self._driver.copy_from_peer, copy, destination.context, source.context, self.handle)

    def copy_pitched(self, copy: PitchedCopy, destination: Gpu, source: Gpu) -> None:
        self.gpu.call(self._driver.copy_pitched, copy, destination.context, source.context, self.handle)

    def prepare_for_blas(self) -> None:
        with self._using_blas:
            self._blas = self._blas or self.gpu.create(
                self.gpu.blas.create_blas, self.gpu.blas.destroy_blas, self.handle
            )
            self.has_blas = True

    def call_blas(self, call: BlasCall) -> None:
        if not self.has_blas:
            self.prepare_for_blas()
        self.flush()
        with self._using_blas:
            self._driver.call_in(self.context, self.gpu.blas.call_blas, self._blas, call)

    def launch_graphs(self, number: int, graphs: Sequence[int]) -> None:
        # A graph's arguments are frozen, so its kernels find the submission's number in the workspace.
        self.gpu.call(self.gpu.graphs.write_word, self.workspace + REPLAY_NUMBER_OFFSET, number, self.handle)
        for graph in graphs:
            self.gpu.call(self.gpu.graphs.launch_graph, graph, self.handle)


class GpuKernel:
    def __init__(self, gpu: Gpu, kernel: ir.Kernel, function: Function) -> None:
        from towpath.compiler.codegen import tuning  # Importing Towpath does not need the compiler.

        self.compiled = function.compiled
        shape = tuning.gpu_shape(kernel, gpu.target)
        self._function, self._two_passes = function, shape.two_passes
        to_fill = min(function.resident_blocks, shape.most_resident) * gpu.info.multiprocessors
        most = to_fill if shape.always_limited else _MOST_BLOCKS
        if kernel.folds:
            to_fill = most = min(to_fill, PARTIAL_TOTAL_BYTES // tuning.partial_bytes(kernel, gpu.target))
        per_block, per_thread = shape.threads // (shape.team_threads or 1), max(shape.unroll, shape.walk)
        per_block, per_thread = per_block // shape.spare_blocks, per_thread * shape.spare_blocks
        if kernel.scan:
            to_fill, per_thread = 0, shape.unroll
        self._starter = KernelStarter(self, function, shape.one_block_up_to, per_block, per_thread, to_fill, most)
        self.start = self._start_passes if self._two_passes else self._starter.start

    def _passes(self, payload: Payload) -> list[Payload]:
        iterations, arguments = payload[:2]
        return [(iterations, arguments[:-8] + struct.pack("=q", 1)), payload] if self._two_passes else [payload]

    def _start_passes(self, stream: Stream, number: int, payload: Payload) -> None:
        for one_pass in self._passes(payload):
            self._starter.start(stream, number, one_pass)
        stream.second_passes += 1

    def nodes(self, stream: Stream, payload: Payload) -> list[KernelNode]:
        passes = self._passes(payload)
        return [
            KernelNode(self._function, self._starter.blocks(count), stream.workspace, arguments)
            for count, arguments, *_ in passes
        ]
