"""What decides a fused kernel's code. Sizes, addresses and numbers are not part of it."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from towpath.compiler.ir.types import DType

NUMBER = -1  # in place of a slot: the next of the launch's numbers

_CHEAP = set(
    "read ramp cast where add subtract multiply negative positive absolute square minimum maximum "
    "less less_equal greater greater_equal equal not_equal logical_and logical_or logical_not".split()
)


class Step:
    """An operation on operands of these dtypes.

    Its function is a NumPy ufunc, or one of these names:
    read, ramp: the next operand's element, or the sum of its strides times the counters;
    checked: an index, wrapped and checked against a size; natural: an integer, checked not to be negative;
    load: the element at an offset in the next flat array; cast, where, complex; erf, erfc, gamma, lgamma.
    """

    __slots__ = ("costly", "dtype", "function", "inputs")

    def __init__(self, function: Any, inputs: tuple[DType, ...], dtype: DType) -> None:
        self.function, self.inputs, self.dtype = function, inputs, dtype
        self.costly = getattr(function, "__name__", function) not in _CHEAP


INT64 = np.dtype(np.int64)

# A step, then the slot of each operand. Its own slot is its place in the code.
Instruction = tuple[Any, ...]


class Access(NamedTuple):
    """How the loops move through one operand."""

    axes: tuple[int, ...]  # the loops that move it
    unit_stride: bool  # along the last of those
    twin: int | None  # an earlier operand with the same strides


class Loops(NamedTuple):
    kept: int  # the outer ones, over which a reduction has its results
    reduced: int
    accesses: tuple[Access, ...]


class Whole(NamedTuple):
    """A reduction or scan of all the elements."""

    slot: int
    op: str
    dtype: DType
    scans: bool


class Along(NamedTuple):
    """A reduction or scan along the reduced loops, into the last operand.

    In the form "serial", a thread takes the terms in turn. In "team", `width` threads share the last reduced loop.
    In "lanes" and "columns", one CPU thread keeps `width` totals, along the last reduced or the last kept loop.
    """

    slot: int
    op: str
    dtype: DType
    scans: bool
    form: Literal["serial", "team", "lanes", "columns"]
    width: int
    split: int | None = None  # the reduced loop that segments share, if there are several
    on_gpu: bool = False  # where segments take turns at it, and a thread loads several terms at once


class Scatter(NamedTuple):
    """Writes values at offsets in the last flat array."""

    offset: int
    value: int
    condition: int | None
    atomic: str | None
    dtype: DType


Sink = Whole | Along | Scatter | None


class Recipe(NamedTuple):
    code: tuple[Instruction, ...]
    stores: tuple[tuple[int, int], ...]  # a slot, and the operand that gets it
    loops: Loops
    sink: Sink
