"""Launching IR on views."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any

from towpath.backends.cpu import CpuKernel
from towpath.backends.cuda import GpuKernel, Stream
from towpath.backends.driver import KernelNode
from towpath.compiler import ir, layout

from . import faults
from .engines import Engine
from .submit import Operation

Payload = tuple[int, bytes]  # the number of iterations, and the packed arguments


class Program:
    """A kernel that is ready to be submitted to one engine."""

    def __init__(self, engine: Engine, kernel: ir.Kernel) -> None:
        self.first_site = faults.register(kernel.sites)
        self.pack = struct.Struct(layout.struct_format(kernel)).pack
        loaded = engine.load(kernel)
        describe = _on_cpu(loaded) if isinstance(loaded, CpuKernel) else _on_gpu(loaded)
        self.operation = Operation(f"kernel {kernel.name}", engine, launches=1, **describe)

    def payload(self, lengths: Sequence[int], *arguments: Any) -> Payload:
        """For ranges from 0 in steps of 1. Launchers of user kernels write this out for themselves."""
        ranges = (each for length in lengths for each in (0, length, 1))
        return math.prod(lengths), self.pack(self.first_site, *ranges, *arguments)


def _on_cpu(kernel: CpuKernel) -> dict[str, Any]:
    main = kernel.run

    def run(payload: Payload) -> None:
        if fault := main(payload[1]):
            raise faults.exception(*kernel.fault_at(fault))

    return {"run": run}


def _on_gpu(kernel: GpuKernel) -> dict[str, Any]:
    launch, blocks = kernel.launch, kernel.blocks

    def start(stream: Stream, number: int, payload: Payload) -> None:
        launch(blocks(payload[0]), stream.handle, stream.workspace, number, payload[1])

    def node(stream: Stream, payload: Payload) -> KernelNode:
        return KernelNode(kernel.function, blocks(payload[0]), stream.workspace, payload[1])

    return {"start": start, "node": node}
