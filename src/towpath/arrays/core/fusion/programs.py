"""Makes the operation for a plan whose structure an engine has not seen."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from towpath.compiler.fused.recipe import Access, Loops, Recipe, Step
from towpath.runtime.submission.programs import Program
from towpath.runtime.submission.submit import Operation

_MOST_PLANS = 4096


def interpreted(engine: Any, name: str, interpret: Callable[[Any], None]) -> Operation:
    """`name` is "fused", "copy" or "fill"."""
    kind, label = "copy" if name == "copy" else "kernel", "kernel fused" if name == "fused" else name
    return _kept(engine, name, Operation(label, engine, kind=kind, run=interpret, launches=name == "fused"))


def compiled(engine: Any, key: Any, name: str, steps: Sequence[Step]) -> Operation:
    """`key` is a plan's, with or without a sink. It names steps by their places in `steps`."""
    from towpath.compiler.fused.kernels import fused_kernel  # Small work on the CPU never needs it.

    structure, (kind, *fields) = key if isinstance(key, tuple) else (key, (None,))
    words = iter(memoryview(structure).cast("i"))

    def take(count: int, width: int) -> list[tuple[int, ...]]:
        return [tuple(itertools.islice(words, width)) for _ in range(count)]

    ((length, store_count, operands, kept, loops),) = take(1, 5)
    code = tuple((steps[number], *slots[: len(steps[number].inputs)]) for number, *slots in take(length, 4))
    stores: Any = tuple(take(store_count, 2))
    accesses = tuple(
        Access(
            tuple(loop for loop in range(loops) if (high << 32 | low & 0xFFFFFFFF) >> loop & 1),
            bool(unit_stride),
            None if twin == at else twin,
        )
        for at, (low, high, unit_stride, twin) in enumerate(take(operands, 4))
    )
    recipe = Recipe(code, stores, Loops(kept, loops - kept, accesses), kind and kind(*fields))
    return _kept(engine, key, Program(engine, fused_kernel(recipe, name)).operation)


def _kept(engine: Any, key: object, operation: Operation) -> Operation:
    for old in list(engine.plans)[: _MOST_PLANS // 2] if len(engine.plans) >= _MOST_PLANS else ():
        engine.plans.pop(old, None)
    engine.plans[key] = operation
    return operation
