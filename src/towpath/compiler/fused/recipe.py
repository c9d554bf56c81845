"""What decides a fused kernel's code. Sizes, addresses and numbers are not part of it."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from towpath.compiler.ir.types import DType

NUMBER = -1  # in place of a slot: the next of the launch's numbers
FOLDS = {f"{op}_of_row": op for op in ("sum", "prod", "min", "max", "any", "all")}

# In additions, roughly. Any other step costs as much as a function such as `exp`.
_COSTS = dict.fromkeys(["view", "roll", "join", "select", *FOLDS], 0) | dict.fromkeys(
    "divide reciprocal sqrt".split(), 8
)
_COSTS |= dict.fromkeys(
    "read shifted ramp cast where add subtract multiply negative positive absolute square minimum "
    "maximum less less_equal greater greater_equal equal not_equal logical_and logical_or logical_not".split(),
    1,
)


class Step:
    """An operation on operands of these dtypes.

    Its function is a ufunc, or one of these names:
    read, ramp: the next operand's element, or the sum of its strides times the counters;
    shifted: the next operand's element that lies so many further on;
    those in FOLDS: the total of its input along the reduced loops;
    checked: an index, wrapped and checked against a size; natural: an integer, checked not to be negative;
    load: the element at an offset in the next flat array; cast, where, complex.
    """

    __slots__ = ("cost", "dtype", "function", "inputs")

    def __init__(self, function: Any, inputs: tuple[DType, ...], dtype: DType) -> None:
        self.function, self.inputs, self.dtype = function, inputs, dtype
        self.cost = _COSTS.get(getattr(function, "__name__", function), 32)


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
    """Reductions of all the elements, or one scan. There is a slot, an op and a dtype for each."""

    terms: tuple[tuple[int, str, DType], ...]
    scans: bool


class Rows(NamedTuple):
    """The code has folds, whose results it uses or stores. The forms are those of `Along`."""

    form: Literal["serial", "team", "lanes"]
    width: int
    on_gpu: bool
    held: int  # if not 0, the row has at most this many elements for each thread, which keeps them in registers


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


Sink = Whole | Rows | Along | Scatter | None


class Recipe(NamedTuple):
    code: tuple[Instruction, ...]
    stores: tuple[tuple[int, int], ...]  # a slot, and the operand that gets it
    loops: Loops
    sink: Sink
