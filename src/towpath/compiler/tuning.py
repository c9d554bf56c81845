"""How a kernel's iterations are shared out, judged from its code alone."""

from __future__ import annotations

from typing import NamedTuple

from . import ir
from .arithmetic import LIBRARY_FUNCTIONS

_WORK_PER_CHUNK = 1 << 16  # in statements: about what repays waking another thread
_LOOP_WORK = 1 << 12  # a guess, as trip counts are not known
_FUNCTION_WORK = 32
_BYTES_IN_FLIGHT = 24  # for each GPU thread: what keeps memory busy. More only makes its streams wider apart.
_SCANNED_BYTES = 128  # for each GPU thread: half of its registers


class GpuShape(NamedTuple):
    threads: int  # in a block
    unroll: int  # iterations that a thread runs at once, where there are enough
    one_block_up_to: int  # iterations
    most_resident: int  # blocks of a reduction on each multiprocessor
    walk: int = 1  # neighbouring iterations that a thread takes, along the first of several ranges


def smallest_cpu_chunk(kernel: ir.Kernel) -> int:
    return max(1, _WORK_PER_CHUNK // _work(kernel))


def gpu_shape(kernel: ir.Kernel) -> GpuShape:
    if kernel.team_size:
        return GpuShape(-(-kernel.team_size // 32) * 32, unroll=1, one_block_up_to=1, most_resident=32)
    if _work(kernel) > 4 * _FUNCTION_WORK:
        # Threads that each walk their own stretch of memory share the L1 cache. With an SM full of them they
        # evict each other's lines, and a sparse product takes three times as long.
        return GpuShape(256, unroll=1, one_block_up_to=256, most_resident=4 if kernel.has_loops else 8)
    if kernel.scan:
        # Terms wait in registers until the earlier tiles' totals arrive.
        unroll = next((rows for rows in (32, 16, 8, 4) if rows * _total_bytes(kernel) <= _SCANNED_BYTES), 2)
        return GpuShape(512 if unroll >= 8 else 256, unroll, one_block_up_to=256, most_resident=8)
    if kernel.ordered:
        # Terms wait in registers for their turn, so only small ones can be many.
        threads, unroll = (1024, 16) if _total_bytes(kernel) <= 8 else (256, 4)
        return GpuShape(threads, unroll, one_block_up_to=threads, most_resident=8)
    if len(kernel.dimensions) > 1:
        # A thread takes neighbours along the slowest range, and so loads what they share only once.
        return GpuShape(512, unroll=2, one_block_up_to=512, most_resident=8, walk=64)
    threads = 512 if kernel.folds else 256
    accesses = (each for each in ir.walk(kernel.body) if isinstance(each, ir.Load | ir.Store) and each.indexes)
    moved = sum(each.array.type.dtype.itemsize for each in accesses)
    unroll = next((copies for copies in (1, 2, 4) if copies * moved >= _BYTES_IN_FLIGHT), 8)
    # Combining the totals of several blocks takes longer than a few more light iterations.
    return GpuShape(threads, unroll, one_block_up_to=threads * (4 if kernel.folds else 1), most_resident=8)


def partial_bytes(kernel: ir.Kernel) -> int:
    """At least what one block's totals take in the workspace."""
    return _total_bytes(kernel) * (gpu_shape(kernel).threads // 32 if kernel.ordered else 1)


def _total_bytes(kernel: ir.Kernel) -> int:
    sizes = [term.type.dtype.itemsize for each in kernel.folds for term in each.terms]
    return len(sizes) * max(4, *sizes)


def _work(kernel: ir.Kernel) -> int:
    """A rough cost of one iteration."""
    work = 1 + _LOOP_WORK * kernel.has_loops
    for statement in ir.walk(kernel.body):
        work += 2 * isinstance(statement, ir.Load | ir.Store | ir.Atomic)
        if isinstance(statement, ir.Assign | ir.Store):
            for node in ir.nodes(statement.value):
                if isinstance(node, ir.Apply) and node.op != "cast":
                    work += _FUNCTION_WORK if node.op in LIBRARY_FUNCTIONS else 1
    return work
