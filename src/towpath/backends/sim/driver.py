"""The simulated driver's kernels, graphs and libraries. Its calls reject whatever a real driver is allowed to."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence

from towpath.backends.contract import (
    Blas,
    Bytes,
    Copy,
    DeviceInfo,
    Fft,
    Function,
    Graphs,
    Ipc,
    KernelNode,
    LibraryRoutines,
    MappedMemory,
    PeerAccess,
    PointerQueries,
    Span,
)
from towpath.backends.cpu import host_blas
from towpath.backends.gpu.senders import PythonSender
from towpath.compiler.codegen import tuning
from towpath.compiler.ir import nodes as ir

from ..blas_call import BlasCall
from ..fft_call import FftCall, FftLayout
from . import transforms
from .allocations import MemoryCalls
from .contexts import Rejected, driver_call
from .copies import CopyCalls
from .kernels import SimulatedKernel
from .memory import IllegalAddress, real_address
from .schedule import Work
from .streams import StreamCalls


class SimulatedDriver(
    MemoryCalls,
    StreamCalls,
    CopyCalls,
    MappedMemory,
    Graphs,
    Ipc,
    PeerAccess,
    Blas,
    Fft,
    PointerQueries,
    LibraryRoutines,
):
    def _reset(self) -> None:
        super()._reset()
        self._graphs: dict[int, list[KernelNode | Copy]] = {}
        self._blas_streams: dict[int, int] = {}  # by handle
        self._fft_streams: dict[int, int] = {}  # by plan

    @driver_call
    def create_blas(self, stream: int) -> int:
        self._stream(stream)
        handle = self._create()
        self._blas_streams[handle] = stream
        return handle

    @driver_call
    def destroy_blas(self, handle: int) -> None:
        self._destroy(handle)
        del self._blas_streams[handle]

    @driver_call
    def call_blas(self, handle: int, call: BlasCall) -> None:
        self._context(handle)
        matrices, size = (call.a, call.b, call.c), call.dtype.itemsize
        if not all(matrix.columns > 0 and 0 < matrix.rows <= matrix.pitch for matrix in matrices):
            raise Rejected("a matrix is empty, or its columns are longer than its pitch")
        spans = [
            Span(matrix.address, matrix.address + (matrix.extent + (call.stacked - 1) * matrix.step) * size, writes)
            for matrix, writes in zip(matrices, (False, False, True), strict=True)
        ]
        a, b, c = (matrix._replace(address=real_address(matrix.address)) for matrix in matrices)

        def run(_: object) -> None:
            for single in call._replace(a=a, b=b, c=c).unstacked():
                host_blas.run(single)

        self.call_library(call.routine, spans, run, self._blas_streams[handle])

    @driver_call
    def create_fft(self, layout: FftLayout, stream: int) -> tuple[int, int]:
        self._stream(stream)
        plan = self._create()
        self._fft_streams[plan] = stream
        return plan, transforms.workspace_bytes(layout)

    @driver_call
    def destroy_fft(self, plan: int) -> None:
        self._destroy(plan)
        del self._fft_streams[plan]

    @driver_call
    def call_fft(self, plan: int, call: FftCall) -> None:
        self._context(plan)

        def run(memories: list[Bytes]) -> None:
            if plan not in self._fft_streams:
                raise IllegalAddress("a transform's plan was destroyed before it ran")
            transforms.run(call, memories)

        self.call_library("fft", transforms.spans(call), run, self._fft_streams[plan])

    @driver_call
    def call_library(self, name: str, spans: Sequence[Span], call: Callable[[list[Bytes]], None], stream: int) -> None:
        context, stream = self._context(), self._stream(stream)

        def run(work: Work) -> None:
            reached = []
            for start, stop, writes in spans:
                allocation = self._memory.resolve(start, stop, context)
                if allocation.storage is None:
                    raise IllegalAddress(f"{start:#x} is not device memory")
                self._memory.access(work, allocation, start, stop, writes)
                reached.append(allocation.storage[start - allocation.start : stop - allocation.start])
            call(reached)

        self._schedule.enqueue(stream, name, run)

    def load(self, kernel: ir.Kernel, source: str, device: DeviceInfo) -> Function:
        loaded = SimulatedKernel(kernel, source, self._seed)
        self.load_module()
        return Function(loaded, tuning.gpu_shape(kernel, device.target).threads, 4, loaded.compiled)

    @driver_call
    def load_module(self) -> None:
        """The part of `load` that comes after compiling."""
        self._context()

    @driver_call
    def unload(self, function: Function) -> None:
        self._context()
        function.handle.loaded = False

    def sender(self, stream: int, context: int) -> PythonSender:
        """Its batches are not sent by a timer, so that the seed alone decides the order of work."""
        return PythonSender(functools.partial(self.launch, stream, context))

    @driver_call
    def launch(
        self, handle: int, context: int, function: Function, blocks: int, arguments: bytes, receipt: list[object]
    ) -> None:
        stream, (workspace, number) = self.call_in(context, self._stream, handle), struct.unpack_from("=QQ", arguments)
        self._enqueue_kernel(KernelNode(function, blocks, workspace, arguments[16:]), number, stream)
        self._schedule.number_latest(stream, number)
        receipt.append(True)

    def _enqueue_kernel(self, node: KernelNode, number: int, stream: int) -> None:
        kernel, context = node.function.handle, self._owner(stream)
        if not kernel.loaded or not 0 < node.blocks < 2**31:
            raise Rejected("the kernel is not loaded, or its grid is impossible")
        self._schedule.enqueue(
            stream,
            kernel.name,
            lambda work: kernel.run(work, self._memory, context, node.workspace, number, node.arguments),
        )

    @driver_call
    def create_graph(self, nodes: Sequence[KernelNode | Copy]) -> int:
        graph = self._create()
        self._graphs[graph] = list(nodes)
        return graph

    @driver_call
    def launch_graph(self, graph: int, stream: int) -> None:
        context, stream = self._context(graph), self._stream(stream)
        for node in self._graphs[graph]:
            if isinstance(node, Copy):
                self._enqueue_copy(node, context, context, stream)
            else:
                self._enqueue_kernel(node, 0, stream)

    @driver_call
    def destroy_graph(self, graph: int) -> None:
        self._destroy(graph)
        del self._graphs[graph]
