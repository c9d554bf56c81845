"""What tuning, code generation and the libraries may know about a device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Target:
    """The facts about one device, filled in by its backend. Ask this, and never a device's kind."""

    dialect: Literal["c", "cuda", "opencl", "sim"]  # the language in which its kernels are printed
    warp_width: int  # threads that run in lockstep or, without `has_warps`, a good size for a small team
    resident_threads: int  # the most that one multiprocessor holds at once
    shared_memory: int  # the most bytes that one block can have
    matrix_instructions: bool  # whether a warp multiplies small matrices in one instruction, as tensor cores do
    largest_blas_pitch: int = 2**31 - 1  # in elements, from one column of a matrix to the next
    most_threads: int = 1024  # in a block
    argument_bytes: int = 2**15 - 4  # the most that a launch can carry
    block_stack: int | None = None  # in bytes, where a block's threads keep their local arrays on one stack
    has_warps: bool = True  # whether some of a block's threads can pass values and wait for each other without the rest
    blocks_may_wait: bool = True  # whether a block that waits for one that started before it is sure to go on
    is_gpu: bool = True  # whether it has its own memory and queues. If not, work has ended when its launch returns.
    is_simulated: bool = False  # whether it traces each access, at a great cost in time and memory


HOST = Target("c", warp_width=1, resident_threads=1, shared_memory=0, matrix_instructions=False, is_gpu=False)
