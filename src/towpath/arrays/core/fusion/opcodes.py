"""The operations that expressions are made of, and the entry to the CPU's interpreter of them."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as i64
from cython.cimports.towpath.arrays.core.fusion.interpreter import tp_apply_to_numbers, tp_interpret, tp_take_loop
from cython.cimports.towpath.arrays.core.fusion.interpreter_types import (
    TP_CAST,
    TP_CHECKED,
    TP_COMPLEX,
    TP_FOLD,
    TP_JOIN,
    TP_LOAD,
    TP_NATURAL,
    TP_RAMP,
    TP_READ,
    TP_ROLL,
    TP_SCRATCH_BYTES,
    TP_SELECT,
    TP_UFUNC,
    TP_VIEW,
    TP_WHERE,
    tp_fault,
    tp_program,
)
from cython.cimports.towpath.support.capi import PyBytes_AS_STRING, PyMem_Free, PyMem_Malloc

from towpath.compiler.fused.recipe import FOLDS, Step
from towpath.compiler.intrinsics.standard_values import DIFFERING
from towpath.runtime.core import faults

if not cython.compiled:
    from towpath.runtime.core.views import DTYPE_CODES


_KINDS = {"read": TP_READ, "ramp": TP_RAMP, "cast": TP_CAST, "where": TP_WHERE, "complex": TP_COMPLEX}
_KINDS |= {"load": TP_LOAD, "checked": TP_CHECKED, "natural": TP_NATURAL}
_KINDS |= {"shifted": TP_READ, "view": TP_VIEW, "roll": TP_ROLL, "join": TP_JOIN, "select": TP_SELECT}
_KINDS |= dict.fromkeys(FOLDS, TP_FOLD)
_ROUNDED_ALIKE = {np.add, np.subtract, np.multiply, np.divide, np.sqrt, np.square, np.negative, np.absolute}
_ROUNDED_ALIKE |= {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.isnan, np.isfinite}
_WORK_WITH_THE_GIL = cython.declare(i64, 1 << 15)  # elements times instructions
_known: dict[object, Opcode] = {}
_spare_scratch = cython.declare(cython.p_char, cython.NULL)


@cython.cclass
class Opcode:
    """A `Step`, with what the core needs to know of it. There is one object for each, and it lives for ever."""

    if not cython.compiled:
        native: Any
        number: int  # its place in OPCODES

    def __init__(self, function: Any, inputs: Any, dtype: Any) -> None:
        self.step, self.inputs, self.dtype = Step(function, inputs, dtype), inputs, dtype
        self.cost: int = self.step.cost
        self.adds: bool = function is np.add
        self.itemsize: int = dtype.itemsize
        self.native.kind, self.native.code = _KINDS.get(function, TP_UFUNC), DTYPE_CODES[dtype]
        self.native.inputs = len(inputs)
        for at, given in enumerate(inputs):
            self.native.input_codes[at] = DTYPE_CODES[given]
        self.is_exact = _is_exact(function, inputs, dtype)
        self.is_interpreted = self.native.kind != TP_UFUNC or _takes_loop(self, function)


def _is_exact(function: Any, inputs: Any, dtype: Any) -> bool:
    """Whether every device gives NumPy's bits."""
    kinds = {given.kind for given in (*inputs, dtype)}
    return kinds <= set("biu") or function in ("cast", "where") or ("c" not in kinds and function in _ROUNDED_ALIKE)


@cython.cfunc
def _takes_loop(opcode: Opcode, function: Any) -> bool:
    """Whether NumPy or SciPy has an inner loop that gives the step's values. Otherwise it is always compiled."""
    if not isinstance(function, np.ufunc) or (function in DIFFERING and opcode.dtype.kind == "c"):
        return False
    wanted = [*opcode.inputs, opcode.dtype]
    for place, letters in enumerate(function.types):
        if [np.dtype(letter) for letter in letters.replace("->", "")] == wanted:
            return tp_take_loop(cython.address(opcode.native), function, place)
    return False


def opcode_of(function: Any, inputs: Any, dtype: Any) -> Opcode:
    """`function` is a ufunc, or one of the names that `Step` lists."""
    key = function, inputs, dtype
    found: Opcode | None = _known.get(key)
    if found is None:
        found = Opcode(function, inputs, dtype)
        OPCODES.append(found)
        found.number = len(OPCODES) - 1
        found = _known.setdefault(key, found)
    return found


OPCODES: list[Opcode] = []
# By the dtype's code.
READS = [opcode_of("read", (), dtype) for dtype in DTYPE_CODES]
CASTS = [opcode_of("cast", (dtype,), dtype) for dtype in DTYPE_CODES]
CHOICES = [opcode_of("where", (np.dtype(bool), dtype, dtype), dtype) for dtype in DTYPE_CODES]


def apply_to_numbers(opcode: Opcode, numbers: Any, codes: Any, result: Any) -> None:
    tp_apply_to_numbers(cython.address(opcode.native), numbers, codes, result)


def interpret(payload: tuple[Any, ...]) -> None:
    """Runs a plan on the host. The payload is its number of elements and a `tp_program`."""
    global _spare_scratch
    program = cython.cast(cython.pointer[tp_program], PyBytes_AS_STRING(payload[1]))
    fault: tp_fault = cython.declare(tp_fault)
    scratch: cython.p_char = _spare_scratch or cython.cast(cython.p_char, PyMem_Malloc(TP_SCRATCH_BYTES))
    if not scratch:
        raise MemoryError(f"There is no room for {TP_SCRATCH_BYTES:,} bytes on the host, to work out an expression.")
    _spare_scratch = cython.NULL
    if cython.cast(i64, payload[0]) * program.instructions < _WORK_WITH_THE_GIL:
        has_failed: bool = tp_interpret(program, scratch, cython.address(fault))
    else:
        with cython.nogil:
            has_failed = tp_interpret(program, scratch, cython.address(fault))
    PyMem_Free(_spare_scratch)  # which another thread may have left
    _spare_scratch = scratch
    if has_failed:
        raise faults.exception(fault.site, fault.index, fault.extent)
