"""The shapes and strides of products of stacks of matrices."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from towpath.runtime.core.views import View

from . import indexing, layouts
from .indexing import broadcast
from .layouts import Ints, Order, Strided


def misfit(name: str, first: Ints, one: int, second: Ints, other: int) -> ValueError:
    """The error for two shapes whose summed axes differ in length."""
    return ValueError(
        f"{name}: shapes {first} and {second} do not fit. Axis {one % len(first)} of the first and axis "
        f"{other % len(second)} of the second must be as long as each other."
    )


@functools.lru_cache(maxsize=1024)
def result_layout(a: Strided, b: Strided, last: Ints) -> tuple[Ints, Order]:
    """The shape that ends in `last`. As in NumPy, the stack's axes lie in memory as the operands' do."""
    stack = np.broadcast_shapes(a[0][:-2], b[0][:-2])
    axes = layouts.loop_order(len(stack), [(shape[:-2], strides[:-2]) for shape, strides in (a, b)])
    return stack + last, layouts.as_order(stack + last, [*axes, *range(len(stack), len(stack + last))])


def split(a: View, b: View, c: View) -> Iterator[tuple[View, ...]]:
    """`c = a @ b` as a few products of views with three axes. `c` is dense, and each of its matrices row-major."""
    stack = c.shape[:-2]
    if c.shape[-1] == 1 and b.size > b.shape[-2]:  # Columns that meet one matrix are then rows, and can join.
        a, b, c = (indexing.permuted(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)) for x in (b, a, c))
    strides = [broadcast(x, stack + x.shape[-2:]).strides for x in (a, b, c)]
    # Each loop is a length and the three views' strides. The first goes down the rows.
    loops = [(c.shape[-2], a.strides[-2], 0, c.strides[-2])]
    for axis in sorted((axis for axis, extent in enumerate(stack) if extent > 1), key=c.strides.__getitem__):
        steps, (length, *before) = [own[axis] for own in strides], loops[-1]
        if length == 1 and not steps[1]:
            loops[-1] = (stack[axis], *steps)  # type: ignore[assignment]
        elif length > 1 and steps == [length * step for step in before]:
            loops[-1] = (length * stack[axis], *before)  # type: ignore[assignment]
        else:
            loops.append((stack[axis], *steps))  # type: ignore[arg-type]
    rows, a_row, _, c_row = loops[0]
    *outer, (count, *steps) = sorted(loops[1:]) or [(1, 0, 0, 0)]
    matrices = [(rows, a.shape[-1], a_row), (*b.shape[-2:], b.strides[-2]), (rows, c.shape[-1], c_row)]
    for place in itertools.product(*(range(loop[0]) for loop in outer)):
        yield tuple(
            view.reshaped(
                (count if step else 1, height, width),
                (step, pitch, view.strides[-1]),
                sum(index * loop[1 + at] for index, loop in zip(place, outer, strict=True)),
            )
            for at, (view, step, (height, width, pitch)) in enumerate(zip((a, b, c), steps, matrices, strict=True))
        )
