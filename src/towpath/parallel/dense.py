"""The matrix product as a team kernel, for GPUs whose backend has no BLAS.

A team works out one tile of the result. It keeps a slab of each factor in scratch, and each thread its sums in
registers. Strides and options are arguments, so one compiled kernel serves them all.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.runtime.core.views import View

from .kernels import kernel
from .patterns import parallel_for
from .teams import Teams

WHOLE, LOWER, UPPER = 0, 1, -1  # A triangle is the sign of row minus column.
_SIDE = 16  # A team is a square of threads, and a slab is this deep.
_LARGE_TILE, _LARGE_TILE_OF_16_BYTES, _SMALL_TILE = (8, 4), (4, 2), (2, 2)  # each thread's rows and columns
_FEWEST_LARGE_TILES = 64  # With fewer, most of a GPU would be idle.


class Matrices(NamedTuple):
    """A matrix or a stack of them, as strides over flat memory."""

    memory: Any
    start: int
    layers: int
    rows: int
    columns: int
    step: int  # to the next matrix
    down: int
    across: int
    conjugated: bool = False
    triangle: int = WHOLE  # Only this one is used. In a factor, the other is its mirror image.
    hermitian: bool = False  # whether that image is conjugated, and the diagonal real

    @staticmethod
    def of(view: View) -> Matrices:
        size = view.dtype.itemsize
        start = (view.offset - view.start) // size
        memory = Array(view.reshaped(((view.stop - view.start) // size,), (1,), -start))
        layers, rows, columns = (1, *view.shape)[-3:]
        step, down, across = (0, *view.strides)[-3:]
        return Matrices(memory, start, layers, rows, columns, step if layers > 1 else 0, down, across)

    def transposed(self) -> Matrices:
        return self._replace(
            rows=self.columns, columns=self.rows, down=self.across, across=self.down, triangle=-self.triangle
        )

    def adjoint(self) -> Matrices:
        return self.transposed()._replace(conjugated=not self.conjugated)

    def place(self, row: int, column: int, layer: int = 0) -> int:
        return self.start + layer * self.step + row * self.down + column * self.across


def multiply(a: Matrices, b: Matrices, c: Matrices, alpha: complex = 1, beta: complex = 0) -> None:
    """`c = alpha * a @ b + beta * c`. All have one dtype, none is empty, and `c` shares no element with a factor."""
    if abs(c.down) < abs(c.across) and c.rows > 1:  # Neighbouring threads store along a row.
        a, b, c = b.transposed(), a.transposed(), c.transposed()
    dtype = c.memory.dtype
    for rows, columns in _LARGE_TILE if dtype.itemsize < 16 else _LARGE_TILE_OF_16_BYTES, _SMALL_TILE:
        height, width = _SIDE * rows, _SIDE * columns
        tiles = c.layers, -(-c.rows // height), -(-c.columns // width)
        if c.rows > height // 2 and c.columns > width // 2 and math.prod(tiles) >= _FEWEST_LARGE_TILES:
            break
    scalars = number(dtype, alpha), number(dtype, beta)
    parallel_for(Teams(tiles, _SIDE**2), _multiply_tile, a, b.transposed(), c, *scalars, _SIDE, rows, columns)


def multiply_views(a: View, b: View, c: View) -> None:
    """`c = a @ b`, for views of two or three axes."""
    multiply(Matrices.of(a), Matrices.of(b), Matrices.of(c))


def number(dtype: Any, value: complex) -> Any:
    return dtype.type(value if dtype.kind == "c" else value.real)


def _element(x: Any, layer: int, row: int, column: int) -> Any:
    """Zero beyond the matrix."""
    value = x.memory.dtype.type(0)
    if row < x.rows and column < x.columns:
        is_mirrored = (row - column) * x.triangle < 0
        value = x.memory[x.place(column, row, layer) if is_mirrored else x.place(row, column, layer)]
        if x.hermitian and is_mirrored:
            value = value.conjugate()
        if x.hermitian and row == column:
            value = x.memory.dtype.type(value.real)
    return value


def _share(x: Any, i: int, j: int) -> tuple[int, int]:
    """The first row and the column of a slab that thread (i, j) fetches, so that neighbours read adjacent memory."""
    is_row_major = abs(x.across) <= abs(x.down)
    return i if is_row_major else j, j if is_row_major else i


def _fetch(x: Any, layer: int, top: int, left: int, i: int, j: int, side: int, count: int) -> Any:
    row, column = _share(x, i, j)
    row, column, values = top + row, left + column, np.zeros(count, x.memory.dtype)
    if x.triangle == WHOLE and row + (count - 1) * side < x.rows and column < x.columns:
        first = x.place(row, column, layer)
        for n in range(count):  # the usual case, which needs no test for each element
            values[n] = x.memory[first + n * side * x.down]
    else:
        for n in range(count):
            values[n] = _element(x, layer, row + n * side, column)
    return values


def _fill(slab: Any, x: Any, values: Any, i: int, j: int, side: int) -> None:
    row, column = _share(x, i, j)
    for n in range(len(values)):
        slab[column, row + n * side] = values[n].conjugate() if x.conjugated else values[n]


def _store(c: Any, layer: int, row: int, column: int, total: Any, alpha: Any, beta: Any) -> None:
    if row < c.rows and column < c.columns and (row - column) * c.triangle >= 0:
        place, is_real = c.place(row, column, layer), c.hermitian and row == column
        value = total if alpha == 1 else alpha * total  # A complex 1 would turn infinity into NaN.
        if beta != 0:
            old = c.memory.dtype.type(c.memory[place].real) if is_real else c.memory[place]
            value += old if beta == 1 else beta * old
        c.memory[place] = c.memory.dtype.type(value.real) if is_real else value


@kernel(fma=True, check=False, independent=True)
def _multiply_tile(
    team: Any, a: Any, b: Any, c: Any, alpha: Any, beta: Any, side: int, rows: int, columns: int
) -> None:
    """`b` comes transposed. A thread's elements are `side` apart."""
    layer, top, left = team.index[0], team.index[1] * side * rows, team.index[2] * side * columns
    if (c.triangle == LOWER and top + side * rows <= left) or (c.triangle == UPPER and left + side * columns <= top):
        return
    dtype = c.memory.dtype
    # The padding spreads a column over the banks of shared memory.
    a_slab, b_slab = team.scratch((side, side * rows + 1), dtype), team.scratch((side, side * columns + 1), dtype)
    next_a, next_b = team.private(rows, dtype), team.private(columns, dtype)
    sums = team.private((rows, columns), dtype)

    # Each round multiplies what the one before fetched, so the arithmetic hides the wait for memory.
    for start in range(0, a.columns + side, side):
        for i, j in team.range((side, side)):
            _fill(a_slab, a, next_a, i, j, side)
            _fill(b_slab, b, next_b, i, j, side)
        for i, j in team.range((side, side)):
            of_a = _fetch(a, layer, top, start, i, j, side, rows)
            of_b = _fetch(b, layer, left, start, i, j, side, columns)
            next_a[:], next_b[:] = of_a, of_b
            if start > 0:
                for k in range(side):
                    for m in range(rows):
                        for n in range(columns):
                            sums[m, n] += a_slab[k, i + m * side] * b_slab[k, j + n * side]

    for i, j in team.range((side, side)):
        for m in range(rows):
            for n in range(columns):
                _store(c, layer, top + i + m * side, left + j + n * side, sums[m, n], alpha, beta)
