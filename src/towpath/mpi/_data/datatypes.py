"""Derived datatypes, as strided views of an array. MPI never sees them, so they work on any device."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from towpath.mpi._core.library import MPI
from towpath.runtime.core.views import View

from .memory import Data, flat, is_column_major, is_contiguous, part

Axis = tuple[int, int]  # a length, and a stride in bytes


class Pattern(NamedTuple):
    """Where a datatype's elements lie, in the order in which they travel."""

    element: MPI.Datatype  # a predefined one
    offset: int
    axes: tuple[Axis, ...]
    extent: int

    @property
    def size(self) -> int:
        return self.element.extent * math.prod(length for length, _ in self.axes)


def is_derived(datatype: object) -> bool:
    return isinstance(datatype, Pattern) or (isinstance(datatype, MPI.Datatype) and not datatype.is_predefined)


def pattern_of(datatype: MPI.Datatype | Pattern, call: str) -> Pattern:
    if isinstance(datatype, Pattern):
        return datatype
    if not isinstance(datatype, MPI.Datatype):
        raise TypeError(f"{call}: {datatype!r} is no MPI datatype. Give one such as MPI.DOUBLE.")
    if not datatype:
        raise ValueError(f"{call}: the datatype is null, or has been freed. Call Free after its last use.")
    if datatype.is_predefined:
        return Pattern(datatype, 0, (), datatype.extent)
    first, combiner, given = datatype.decode()
    bases = given.get("datatypes", [first])
    try:
        if len(bases) != 1:
            raise _irregular(call, combiner)
        base = pattern_of(bases[0], call)
    finally:
        for handle in filter(is_derived, bases):  # Decoding gave new ones.
            handle.Free()
    offset, axes = _repeats(combiner, given, base.extent, call)
    return Pattern(base.element, base.offset + offset, (*axes, *base.axes), datatype.extent)


def _repeats(combiner: str, given: dict[str, Any], extent: int, call: str) -> tuple[int, list[Axis]]:
    """The offset and the axes along which a constructor repeats its base type, which has this extent."""
    unit = 1 if combiner.startswith("H") or combiner == "STRUCT" else extent
    if combiner in ("DUP", "RESIZED"):
        return 0, []
    if combiner == "CONTIGUOUS":
        return 0, [(given["count"], extent)]
    if combiner in ("VECTOR", "HVECTOR"):
        return 0, [(given["count"], given["stride"] * unit), (given["blocklength"], extent)]
    if combiner == "SUBARRAY":
        order = slice(None, None, 1 if given["order"] == MPI.ORDER_C else -1)
        sizes, lengths, starts = (given[name][order] for name in ("sizes", "subsizes", "starts"))
        strides = [extent * math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        return sum(map(math.prod, zip(starts, strides, strict=True))), list(zip(lengths, strides, strict=True))
    if places := given.get("displacements"):
        blocks = set(given.get("blocklengths") or [given["blocklength"]])
        steps = {after - before for before, after in itertools.pairwise(places)} or {0}
        if len(blocks) == len(steps) == 1:
            return places[0] * unit, [(len(places), steps.pop() * unit), (blocks.pop(), extent)]
    raise _irregular(call, combiner)


def _irregular(call: str, combiner: str) -> TypeError:
    return TypeError(
        f"{call}: this {combiner} datatype is not supported, as it is not evenly spaced blocks of one type.\n"
        "Vectors and subarrays are. Send array[indexes] in its place, or an array of records with no datatype."
    )


def decoded(spec: Any, call: str) -> Any:
    """A call's argument with patterns for its derived datatypes, which the program may then free."""
    if type(spec) in (list, tuple):
        return type(spec)(decoded(item, call) for item in spec)
    return pattern_of(spec, call) if is_derived(spec) else spec


def select(data: Data, pattern: Pattern, count: int, start: int, call: str) -> Data:
    """A view of the elements in `count` instances of the pattern, from `start` bytes into the array's memory."""
    if is_column_major(data):  # A datatype describes memory, not rows.
        data = data.reshaped(data.shape[::-1], data.strides[::-1]) if isinstance(data, View) else data.T
    if not is_contiguous(data):
        raise ValueError(f"{call}: a derived datatype needs a contiguous array. Pass a copy, or only a slice.")
    run, width = flat(data), pattern.element.extent
    axes = _merged([(count, pattern.extent), *pattern.axes], width)
    if count < 0:
        raise ValueError(f"{call}: the count is {count}, and cannot be negative.")
    if not (count and pattern.size):
        return part(run, 0, 0)
    start += pattern.offset
    reaches = [(length - 1) * stride for length, stride in axes]
    low, high = start + sum(min(0, reach) for reach in reaches), start + sum(max(0, reach) for reach in reaches) + width
    if low < 0 or high > run.size:
        raise ValueError(
            f"{call}: the datatype reaches from byte {low:,} to byte {high:,}, in an array of {run.size:,} bytes. "
            "Check it, and the counts and displacements."
        )
    dtype = data.dtype
    if dtype.itemsize > width and dtype.itemsize % width == 0 and width in (2, 4, 8):  # as for parts of complex numbers
        dtype = np.dtype(f"u{width}")
    if dtype.itemsize != width or any(step % width for step in (start, *(stride for _, stride in axes))):
        dtype, axes = run.dtype, _merged([*axes, (width, 1)], 1)
    shape, strides = zip(*axes, strict=True)
    if isinstance(run, View):
        steps = tuple(stride // dtype.itemsize for stride in strides)
        return View(run.engine, run.buffer, dtype, shape, steps, run.offset + start)
    return np.ndarray(shape, dtype, run, start, strides)


def _merged(axes: list[Axis], width: int) -> list[Axis]:
    """The same elements with as few axes as possible."""
    merged: list[Axis] = []
    for length, stride in axes:
        if length != 1 and merged and merged[-1][1] == length * stride:
            merged[-1] = merged[-1][0] * length, stride
        elif length != 1:
            merged.append((length, stride))
    return merged or [(1, width)]
