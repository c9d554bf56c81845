"""Hand-written C and CUDA C that stand in for what a team kernel would compile to."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Native:
    """Given as one of a kernel's arguments. The Python code still declares the reads and writes. It runs on
    `sim`, and on a GPU that has no matrix instructions.

    Each text is a whole program. In it, a dollar name is the kernel's parameter of that name, or one of `$entry`,
    `$parameters`, `$slots` (the same, as the fields of a structure) and `$teams` (their number).
    """

    cpu: str
    gpu: str
    threads: int  # in a GPU's block, which holds several teams
