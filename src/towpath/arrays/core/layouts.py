"""The order in which a new array's axes lie in memory, by NumPy's rules.

It decides which reshapes are views, and what `order="K"` and `"A"` give. Strides may count elements or bytes, as only
their relative sizes matter.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence

from towpath.runtime.core.views import row_major

Ints = tuple[int, ...]
Order = Ints | None  # the axes from slowest to fastest. None is row-major
Strided = tuple[Ints, Ints]  # a shape and its strides


def as_order(shape: Ints, axes: Iterable[int]) -> Order:
    """These axes, slowest first, as an `Order`. It is None if those longer than 1 are in row-major order."""
    order = tuple(axes)
    long = [axis for axis in order if shape[axis] > 1]
    return None if long == sorted(long) or 0 in shape else order


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: Ints, order: Order) -> Ints:
    if order is None:
        return row_major(shape)
    strides = dict(zip(order, row_major(tuple(shape[axis] for axis in order)), strict=True))
    return tuple(strides[axis] for axis in range(len(shape)))


def is_column_major(shape: Ints, strides: Ints) -> bool:
    """Whether the array is contiguous in column-major order but not in row-major order. Strides count elements."""
    order = as_order(shape, reversed(range(len(shape))))
    expected = dense_strides(shape, order)
    return order is not None and all(n == 1 or a == b for n, a, b in zip(shape, strides, expected, strict=True))


def checked_letter(letter: str | None, default: str, allowed: str = "CFAK") -> str:
    """Checks an `order=` argument, and gives it in upper case."""
    if letter is None:
        return default
    if not isinstance(letter, str) or len(letter) != 1 or letter.upper() not in allowed:
        raise ValueError(f"order is {letter!r}, but must be {', '.join(map(repr, allowed[:-1]))} or {allowed[-1]!r}.")
    return letter.upper()


@functools.lru_cache(maxsize=1024)
def of_copy(shape: Ints, strides: Ints, letter: str = "K", new_shape: Ints | None = None) -> Order:
    """The order of a copy of this array, or of a new array like it. For the letter "A", strides count elements."""
    new_shape = shape if new_shape is None else new_shape
    axes = range(len(new_shape))
    if letter == "F" or (letter == "A" and is_column_major(shape, strides)):
        return as_order(new_shape, reversed(axes))
    if letter != "K" or len(new_shape) != len(shape):
        return None
    if new_shape != shape:  # The strides of axes of one element say little, and those axes may grow.
        if is_column_major(shape, strides):
            return as_order(new_shape, reversed(axes))
        if 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, row_major(shape), strict=True)):
            return None
    return as_order(new_shape, sorted(axes, key=lambda axis: -abs(strides[axis])))


@functools.lru_cache(maxsize=1024)
def of_view(shape: Ints, strides: Ints) -> Order:
    """The order of an element-wise function of this one array. Unlike in a copy, broadcast axes keep their places."""
    return of_elementwise(shape, ((shape, strides),))


@functools.lru_cache(maxsize=1024)
def of_elementwise(shape: Ints, operands: tuple[Strided, ...]) -> Order:
    return as_order(shape, loop_order(len(shape), operands))


def loop_order(ndim: int, operands: Iterable[Strided]) -> list[int]:
    """The axes from slowest to fastest, as NumPy goes through operands that broadcast together."""
    ranks = [
        {
            axis: abs(stride)
            for axis, extent, stride in zip(itertools.count(ndim - len(shape)), shape, strides)
            if extent > 1 and stride
        }
        for shape, strides in operands
    ]
    return _sorted_where_agreed(reversed(range(ndim)), ranks)[::-1]


def of_joined(shape: Ints, parts: Iterable[Strided]) -> Order:
    """The order of the result of `concat` or `stack`."""
    ranks = [
        {axis: -abs(stride) for axis, stride in enumerate(strides) if extents[axis] != 1}
        for extents, strides in set(parts)
    ]
    return as_order(shape, _sorted_where_agreed(range(len(shape)), ranks))


def _sorted_where_agreed(axes: Iterable[int], ranks: Sequence[dict[int, int]]) -> list[int]:
    """An insertion sort, in which an axis passes another if every array that ranks both ranks it lower."""
    done: list[int] = []
    for axis in axes:
        place = len(done)
        for at in reversed(range(len(done))):
            votes = [rank[axis] < rank[done[at]] for rank in ranks if axis in rank and done[at] in rank]
            if not all(votes):
                break
            place = at if votes else place
        done.insert(place, axis)
    return done
