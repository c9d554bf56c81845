"""Launching IR on views."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from towpath.backends.contract import Graphs, Payload
from towpath.backends.cpu.device import CpuKernel
from towpath.backends.gpu.device import GpuKernel
from towpath.compiler.ir import arguments as layout
from towpath.runtime.core import faults
from towpath.runtime.devices.engines import Engine

from .submit import Operation

if TYPE_CHECKING:
    from towpath.compiler.ir import nodes as ir


class Program:
    """A kernel that is ready to be submitted to one engine."""

    def __init__(self, engine: Engine, kernel: ir.Kernel) -> None:
        self.first_site = faults.numbered(kernel.sites).first
        self.pack = struct.Struct(layout.struct_format(kernel)).pack
        loaded, name = engine.load(kernel), f"kernel {kernel.name}"
        if isinstance(loaded, CpuKernel):
            self.operation = Operation(
                name, engine, kind="kernel", run=loaded.runner(faults.exception), launches=1, kernel=kernel
            )
        else:
            assert isinstance(loaded, GpuKernel)
            nodes = loaded.nodes if engine.offers(Graphs) else None
            self.operation = Operation(
                name, engine, kind="kernel", start=loaded.start, nodes=nodes, launches=1, kernel=kernel
            )

    def payload(self, lengths: Sequence[int], *arguments: Any) -> Payload:
        """Packs a launch whose ranges start at 0 and step by 1. Launchers and plans pack their own."""
        ranges = (word for length in lengths for word in (0, length, 1))
        return math.prod(lengths), self.pack(self.first_site, *ranges, *arguments)
