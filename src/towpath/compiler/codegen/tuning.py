"""How a kernel's iterations are shared out, judged from its code alone."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.arithmetic import LIBRARY_FUNCTIONS
from towpath.compiler.ir.atomic_updates import local_sums
from towpath.compiler.ir.special import IN_TEMPLATES
from towpath.compiler.passes.interleaving import is_straight

from .target import Target

_WORK_PER_CHUNK = 1 << 16  # in statements: about what repays waking another thread
_LOOP_WORK = 1 << 12  # a guess, as trip counts are not known
_FUNCTION_WORK = 32
_WORK_OF = dict.fromkeys(LIBRARY_FUNCTIONS, _FUNCTION_WORK) | dict.fromkeys(IN_TEMPLATES, 4 * _FUNCTION_WORK)
_BYTES_IN_FLIGHT = 24  # for each GPU thread: what keeps memory busy. More only spreads its accesses further apart.
_FEW_OPERATIONS, _FEW_NUMBERS = 48, 16  # what 48 registers can serve
_INSTRUCTIONS = ("sqrt", "fabs", "absolute", "floor", "ceil", "rint", "trunc")
_MOST_WITHOUT_WARPS = 256  # threads in a block
_SCANNED_BYTES = 128  # for each GPU thread: half of its registers


class GpuShape(NamedTuple):
    threads: int  # in a block
    unroll: int  # iterations that a thread runs at once, where there are enough
    one_block_up_to: int  # iterations
    most_resident: int  # blocks of a reduction on each multiprocessor
    walk: int = 1  # neighbouring iterations that a thread takes, along the first of several ranges
    least_resident: int = 0  # blocks that must fit a multiprocessor, which limits each thread's registers
    always_limited: bool = False  # whether `most_resident` also holds for a kernel that is no reduction
    once: bool = False  # whether each thread runs its iterations side by side, with no loop
    team_threads: int = 0  # fewer than `threads` where several teams share a block
    two_passes: bool = False  # whether it is a scan that is launched twice, the first time for its totals only
    spare_blocks: int = 1  # a factor on a grid that leaves the GPU room, as the tiles at the ranges' ends are not full


def smallest_cpu_chunk(kernel: ir.Kernel) -> int:
    return 1 if kernel.fused and kernel.has_loops else max(1, _WORK_PER_CHUNK // _work(kernel))


def gpu_shape(kernel: ir.Kernel, target: Target) -> GpuShape:
    target = _within_the_stack(kernel, target)
    if kernel.team_size:
        return _for_teams(kernel, target)
    shape = _for_loops(kernel) or _for_heavy_work(kernel) or _for_ordered_terms(kernel)
    shape = shape or _adapted(_for_light_work(kernel), kernel, target)
    if kernel.scan and not target.blocks_may_wait:
        shape = shape._replace(unroll=min(shape.unroll, 8), two_passes=True)
    if kernel.folds and not target.has_warps:  # Totals then pass through shared memory, with barriers at each step.
        shape = shape._replace(threads=min(shape.threads, _MOST_WITHOUT_WARPS))
    shape = shape._replace(threads=min(shape.threads, 1 << target.most_threads.bit_length() - 1))
    if shape.once:  # It has no loop, in which one block could do more.
        shape = shape._replace(one_block_up_to=shape.threads)
    if shape.least_resident * shape.threads > target.resident_threads:  # No limit on registers would make them fit.
        shape = shape._replace(least_resident=0)
    # Each block adds its copy to the array at its end, so there should be few.
    return shape._replace(always_limited=True) if sums_in_blocks(kernel) else shape


def _within_the_stack(kernel: ir.Kernel, target: Target) -> Target:
    """Allows a block only as many threads as their local arrays have room. A body is printed up to three times."""
    if not (target.block_stack and (own := 3 * sum(array.nbytes for array in ir.arrays_in(kernel.body, "local")))):
        return target
    return dataclasses.replace(target, most_threads=max(1, min(target.most_threads, target.block_stack // own)))


def sums_in_blocks(kernel: ir.Kernel) -> list[ir.Array]:
    """The arrays of which each block has a copy. Teams need their shared memory for scratch."""
    return [] if kernel.team_size or kernel.ordered else local_sums(kernel)


def _for_teams(kernel: ir.Kernel, target: Target) -> GpuShape:
    size, warp_width = kernel.team_size, target.warp_width if target.has_warps else 1
    if kernel.native and target.matrix_instructions:
        threads, team_threads = kernel.native.threads, size
    elif size > target.most_threads:  # Each thread has the private arrays of equally many members.
        is_free = not ir.arrays_in(kernel.body, "private")
        threads = team_threads = next(n for n in range(target.most_threads, 0, -1) if is_free or size % n == 0)
    elif size <= warp_width and not (kernel.folds or kernel.scratch):
        # A GPU starts blocks too slowly, and holds too few, for each small team to have its own.
        threads, team_threads = min(128, target.most_threads), 1 << (size - 1).bit_length()
    else:
        threads = team_threads = -(-size // warp_width) * warp_width
    shape = GpuShape(threads, unroll=1, one_block_up_to=1, most_resident=32, team_threads=team_threads)
    shape = shape._replace(two_passes=kernel.scan is not None)
    # Left to itself, the compiler may put a row that is meant for registers in memory, to fit a second block.
    return (
        shape._replace(least_resident=1024 // threads)
        if kernel.fused and ir.arrays_in(kernel.body, "private")
        else shape
    )


def _for_loops(kernel: ir.Kernel) -> GpuShape | None:
    if kernel.fused and kernel.has_loops:
        is_light = _work(kernel) < _LOOP_WORK + _FUNCTION_WORK * 2
        shape = GpuShape(256, unroll=1, one_block_up_to=256, most_resident=8, least_resident=8 if is_light else 0)
        # A tile takes long, so a block that had a second one would run on alone after the others had ended.
        return shape._replace(spare_blocks=2) if len(kernel.dimensions) > 1 else shape
    if kernel.folds:
        return None
    loops = _loops(kernel.body)
    innermost = [loop for loop in loops if not _loops(loop.body)]
    if len(innermost) == len(loops) and any(map(_is_memory_bound, loops)):
        return GpuShape(256, unroll=1, one_block_up_to=256, most_resident=3, always_limited=True)
    if len(innermost) < len(loops) and all(_needs_few_registers(loop, kernel) for loop in innermost):
        # The outer loops' variables can wait in memory, and leave their registers to more threads.
        return GpuShape(128, unroll=1, one_block_up_to=128, most_resident=16, least_resident=10)
    return None


def _for_heavy_work(kernel: ir.Kernel) -> GpuShape | None:
    if (work := _work(kernel)) <= 4 * _FUNCTION_WORK:
        return None
    if kernel.fused and len(kernel.dimensions) == 1 and not kernel.folds and is_straight(kernel.body):
        # Single precision has its constants within the instructions, and a very long body would compile slowly.
        in_double = any(step.type.dtype.char == "d" for step in _operations(kernel.body))
        unroll = 3 if in_double and work < 32 * _FUNCTION_WORK else 1
        return GpuShape(128, unroll, one_block_up_to=128, most_resident=8, once=True)
    if kernel.fused and not kernel.ordered:
        # In a loop, the functions' constants would each take a register, and leave room for few threads.
        return GpuShape(256, unroll=1, one_block_up_to=256, most_resident=8, least_resident=4)
    return GpuShape(256, unroll=1, one_block_up_to=256, most_resident=4 if kernel.has_loops else 8)


def _for_ordered_terms(kernel: ir.Kernel) -> GpuShape | None:
    if kernel.scan:
        # Terms wait in registers until the earlier tiles' totals arrive.
        unroll = next((rows for rows in (32, 16, 8, 4) if rows * _total_bytes(kernel) <= _SCANNED_BYTES), 2)
        return GpuShape(512 if unroll >= 8 else 256, unroll, one_block_up_to=256, most_resident=8)
    if kernel.ordered:
        # Terms wait in registers for their turn, so only small ones can be many.
        threads, unroll = (1024, 16) if _total_bytes(kernel) <= 8 else (256, 4)
        return GpuShape(threads, unroll, one_block_up_to=threads, most_resident=8)
    return None


def _for_light_work(kernel: ir.Kernel) -> GpuShape:
    accesses = (node for node in ir.walk(kernel.body) if isinstance(node, ir.Load | ir.Store) and node.indexes)
    moved = sum(access.array.type.dtype.itemsize for access in accesses)
    if len(kernel.dimensions) > 1:
        # A thread takes neighbours along the slowest range, and so loads what they share only once.
        shape = GpuShape(512, unroll=2, one_block_up_to=512, most_resident=8, walk=16 if kernel.fused else 64)
        if kernel.fused and moved >= 2 * _BYTES_IN_FLIGHT:  # A second iteration's registers would cost more threads.
            return shape._replace(unroll=1, least_resident=_stencil_blocks(kernel))
        return shape
    threads = 512 if kernel.folds else 256
    unroll = next((copies for copies in (1, 2, 4) if copies * moved >= _BYTES_IN_FLIGHT), 8)
    # Combining the totals of several blocks takes longer than a few more light iterations.
    return GpuShape(threads, unroll, one_block_up_to=threads * (4 if kernel.folds else 1), most_resident=8)


def _adapted(light: GpuShape, kernel: ir.Kernel, target: Target) -> GpuShape:
    """In OpenCL, addresses take registers, and those cannot be limited. With fewer threads, each needs more loads."""
    if target.dialect != "opencl" or kernel.folds:
        return light
    return light._replace(threads=256, unroll=min(2 * light.unroll, 8), one_block_up_to=256)


def _stencil_blocks(kernel: ir.Kernel) -> int:
    """How many blocks of 512 threads leave registers enough: 32 each for a small stencil, and 40 for a larger one."""
    if len(kernel.arrays) <= 8 and len(_operations(kernel.body)) <= 12:
        return 4
    return 3 if len(kernel.arrays) <= 12 else 0


def _loops(body: ir.Body) -> list[ir.For | ir.Forever]:
    return [node for node in ir.walk(body) if isinstance(node, ir.For | ir.Forever)]


def _operations(body: ir.Body) -> list[ir.Apply]:
    values = (statement.value for statement in ir.walk(body) if isinstance(statement, ir.Assign | ir.Store))
    return [node for value in values for node in ir.nodes(value) if isinstance(node, ir.Apply) and node.op != "cast"]


def _is_memory_bound(loop: ir.For | ir.Forever) -> bool:
    """Whether a loop does little but read memory.

    Threads that each walk their own stretch of it share the L1 cache. With an SM full of them they evict each
    other's lines, and a sparse product takes three times as long.
    """
    loads = sum(isinstance(node, ir.Load) and node.array.space == "argument" for node in ir.walk(loop.body))
    return isinstance(loop, ir.For) and 0 < len(_operations(loop.body)) <= loads


def _needs_few_registers(loop: ir.For | ir.Forever, kernel: ir.Kernel) -> bool:
    operations = _operations(loop.body)
    given = {arg for operation in operations for arg in operation.args if isinstance(arg, ir.Var)}
    given -= {*ir.assigned(loop.body), *kernel.scalars}
    held = len(given) + sum(array.nbytes // 8 for array in ir.arrays_in(loop.body, "local"))
    simple = not any(step.op in _WORK_OF and step.op not in _INSTRUCTIONS for step in operations)
    return simple and len(operations) <= _FEW_OPERATIONS and held <= _FEW_NUMBERS


def reserved_bytes(kernel: ir.Kernel, target: Target) -> int:
    """An upper bound on the shared memory in which a block combines its threads' values."""
    return 3 << 10 if target.has_warps else 16 * gpu_shape(kernel, target).threads + 512


def partial_bytes(kernel: ir.Kernel, target: Target) -> int:
    """An upper bound on the bytes that one block's partial totals take in the workspace."""
    warps = gpu_shape(kernel, target).threads // target.warp_width if kernel.ordered and target.has_warps else 1
    return _total_bytes(kernel) * warps


def _total_bytes(kernel: ir.Kernel) -> int:
    sizes = [term.type.dtype.itemsize for fold in kernel.folds for term in fold.terms]
    return len(sizes) * max(4, *sizes)


def _work(kernel: ir.Kernel) -> int:
    """A rough cost of one iteration."""
    accesses = sum(isinstance(node, ir.Load | ir.Store | ir.Atomic) for node in ir.walk(kernel.body))
    arithmetic = sum(_WORK_OF.get(step.op, 1) for step in _operations(kernel.body))
    return 1 + _LOOP_WORK * kernel.has_loops + 2 * accesses + arithmetic
