"""Makes the operation for a plan whose structure an engine has not seen."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from towpath.compiler.fused.recipe import NUMBER, Access, Loops, Recipe
from towpath.errors import CompileError, DeviceError
from towpath.runtime.submission.programs import Program
from towpath.runtime.submission.submit import Operation

_MOST_PLANS = 4096
_LEAVES = ("read", "shifted", "ramp")


def interpreted(engine: Any, name: str, interpret: Callable[[Any], None]) -> Operation:
    """`name` is "fused", "copy" or "fill"."""
    kind, label = "copy" if name == "copy" else "kernel", "kernel fused" if name == "fused" else name
    return _kept(engine, name, Operation(label, engine, kind=kind, run=interpret, launches=name == "fused"))


def compiled(engine: Any, key: Any, name: str, opcodes: Sequence[Any]) -> Operation:
    """The `Key` names steps by their places in `opcodes`."""
    return _kept(engine, key, _operation(engine, _recipe(key, opcodes), name))


def compile_in_background(engine: Any, key: Any, opcodes: Sequence[Any], heat: Any) -> None:
    """For a small plan on the CPU, and only if the kernel would give the interpreter's bits."""
    recipe = _recipe(key, opcodes)
    inexact = {opcode.step for opcode in opcodes if not opcode.is_exact and opcode.step.function not in _LEAVES}
    for step, *slots in recipe.code:
        given = [recipe.code[slot][0].dtype.kind for slot in slots if slot != NUMBER]
        if step in inexact or (step.dtype.kind in "iu" and not set(given) <= set("biu")):
            return  # C leaves open what becomes of a float that does not fit an integer.

    def build() -> None:
        with contextlib.suppress(CompileError, DeviceError):  # With no compiler, or after finalize, nothing needs it.
            heat.operation = _operation(engine, recipe, "fused")

    with contextlib.suppress(RuntimeError):  # Python is exiting, or has no room for a thread.
        threading.Thread(target=build, name="towpath-compiler").start()


def _operation(engine: Any, recipe: Recipe, name: str) -> Operation:
    from towpath.compiler.fused.kernels import fused_kernel  # Small work on the CPU seldom needs it.

    return Program(engine, fused_kernel(recipe, name)).operation


def _recipe(key: Any, opcodes: Sequence[Any]) -> Recipe:
    structure, (kind, *fields) = key.structure, key.sink or (None,)
    words = iter(memoryview(structure).cast("i"))

    def take(count: int, width: int) -> list[tuple[int, ...]]:
        return [tuple(itertools.islice(words, width)) for _ in range(count)]

    ((length, store_count, operands, kept, loops),) = take(1, 5)
    code = tuple((opcodes[at].step, *slots[: len(opcodes[at].inputs)]) for at, *slots in take(length, 4))
    stores: Any = tuple(take(store_count, 2))
    accesses = tuple(
        Access(
            tuple(loop for loop in range(loops) if (high << 32 | low & 0xFFFFFFFF) >> loop & 1),
            bool(unit_stride),
            None if twin == at else twin,
        )
        for at, (low, high, unit_stride, twin) in enumerate(take(operands, 4))
    )
    return Recipe(code, stores, Loops(kept, loops - kept, accesses), kind and kind(*fields))


def _kept(engine: Any, key: object, operation: Operation) -> Operation:
    make_room(engine.plans)
    engine.plans[key] = operation
    return operation


def make_room(plans: dict[Any, Any]) -> None:
    for old in list(plans)[: _MOST_PLANS // 2] if len(plans) >= _MOST_PLANS else ():
        plans.pop(old, None)
