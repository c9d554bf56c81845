"""The prolongation P = S T, which takes a coarse vector to the fine level.

The tentative prolongation T has the near-null space, cut into a piece for each aggregate. S is a step of Jacobi's
method, which smooths those pieces' edges.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, empty_like, zeros
from towpath.compressed.product_batches import Pattern
from towpath.compressed.rows import group_by, index_dtype, last_not_above
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._matrix.csr import CsrMatrix

from .aggregation import Aggregates
from .layout import Layout
from .strength import longest_coarsened_row, relative_to_mode

_DEPENDENT = 1e-10  # A mode adds nothing to an aggregate if no more than this fraction of it is new.


@kernel(check=False, independent=True)
def _orthonormalise(group: int, start: Any, members: Any, basis: Any, coarse_modes: Any) -> None:
    """QR factors of one aggregate's rows of the modes, by Gram-Schmidt. Q replaces them in `basis`."""
    count, first, stop = basis.shape[1], start[group], start[group + 1]
    for mode in range(count):
        before = 0.0
        for k in range(first, stop):
            before += abs(basis[members[k], mode]) ** 2
        for step in range(2 * mode):  # The second pass removes the first's rounding errors.
            earlier, overlap = step % mode, basis.dtype.type(0)
            for k in range(first, stop):
                overlap += basis[members[k], earlier].conjugate() * basis[members[k], mode]
            for k in range(first, stop):
                basis[members[k], mode] -= overlap * basis[members[k], earlier]
            coarse_modes[group * count + earlier, mode] += overlap
        after = 0.0
        for k in range(first, stop):
            after += abs(basis[members[k], mode]) ** 2
        norm = math.sqrt(after) if after > _DEPENDENT**2 * before else 0.0
        for k in range(first, stop):
            basis[members[k], mode] *= 1 / norm if norm else 0.0
        coarse_modes[group * count + mode, mode] = norm


@kernel(check=False, independent=True)
def _fill_tentative(i: int, of_row: Any, members_before: Any, basis: Any, count: int, offset: int, rows: Any) -> None:
    start, column, value = rows
    first = int(members_before[i]) * count
    start[i] = first
    if i < len(of_row) and members_before[i + 1] > members_before[i]:
        for mode in range(count):
            column[first + mode] = offset + int(of_row[i]) * count + mode
            value[first + mode] = 1 if basis is None else basis[i, mode]


def tentative(
    aggregates: Aggregates, modes: Array | None, coarse: Layout, dtype: Any
) -> tuple[CsrMatrix, Array | None]:
    """T, and the coarse modes that it takes to `modes`. None stands for one constant mode."""
    rows, device = len(aggregates.of_row), aggregates.of_row.device
    count, basis, coarse_modes = 1 if modes is None else modes.shape[1], modes, None
    if modes is not None and count > 1:
        basis, coarse_modes = modes.copy(), zeros((len(coarse.rows), count), modes.dtype, device=device)
        members = group_by(aggregates.of_row, aggregates.size + 1)
        parallel_for(aggregates.size, _orthonormalise, *members, basis, coarse_modes)
    entries = int(aggregates.start[-1]) * count
    index = index_dtype(entries, rows, coarse.size)
    parts = (
        empty(rows + 1, index, device=device),
        empty(entries, index, device=device),
        empty(entries, dtype, device=device),
    )
    parallel_for(rows + 1, _fill_tentative, aggregates.of_row, aggregates.start, basis, count, coarse.rows.start, parts)
    return CsrMatrix((rows, coarse.size), parts), coarse_modes


class Smoothing(NamedTuple):
    """What decides S = I - damping A / (its rows' 1-norms), apart from the matrix.

    In a scalar problem, weak entries are moved to the diagonal first, so that P spreads only along strong ones.
    That would spoil a system's other modes.
    """

    is_strong: Array  # for each entry
    mode: Array | None  # a scalar problem's near-null vector, unless that is constant
    is_system: bool  # whether there are several such vectors
    damping: float


@kernel(check=False, independent=True)
def _columns_of_step(i: int, rows: Any, smoothing: Any, hub: int, new_column: Any) -> None:
    start, column, _ = rows
    is_hub = start[i + 1] - start[i] > hub
    for k in range(start[i], start[i + 1]):
        new_column[k] = column[k] if not is_hub and (smoothing.is_system or smoothing.is_strong[k]) else i


def step_pattern(matrix: CsrMatrix, smoothing: Smoothing) -> Pattern:
    """S's pattern, which has A's row lengths. A row repeats its own column for each entry that it leaves out."""
    pattern = Pattern(matrix._rows[0], empty_like(matrix._rows[1]))
    hub = longest_coarsened_row(matrix)
    parallel_for(matrix.shape[0], _columns_of_step, matrix._rows, smoothing, hub, pattern.column)
    return pattern


def _add_piece(i: int, factor: Any, j: int, pieces: Any, result: Any) -> None:
    """Adds a multiple of row j of T, whose columns are consecutive, to row i of P."""
    (piece_start, piece_column, piece_value), (start, column, value) = pieces, result
    first, stop = int(piece_start[j]), int(piece_start[j + 1])
    if first < stop:
        shift = last_not_above(column, start[i], start[i + 1], piece_column[first]) - first
        for k in range(first, stop):
            value[k + shift] += factor if piece_value is None else factor * piece_value[k]


@kernel(check=False, independent=True)
def _smooth_row(i: int, rows: Any, smoothing: Any, hub: int, pieces: Any, result: Any) -> None:
    start, column, value = rows
    for k in range(result[0][i], result[0][i + 1]):
        result[2][k] = 0
    diagonal, lumped, size = value.dtype.type(0), value.dtype.type(0), 0.0
    for k in range(start[i], start[i + 1] if start[i + 1] - start[i] <= hub else start[i]):
        if column[k] == i:
            diagonal = value[k]
        if column[k] != i and (smoothing.is_system or smoothing.is_strong[k]):
            size += float(abs(relative_to_mode(value[k], smoothing.mode, i, column[k])))
        else:
            lumped += value.dtype.type(relative_to_mode(value[k], smoothing.mode, i, column[k]))
    factor = value.dtype.type(0)
    if diagonal != 0 and size > 0:
        factor = value.dtype.type(-smoothing.damping * diagonal.conjugate() / abs(diagonal) / (size + abs(lumped)))
        for k in range(start[i], start[i + 1]):
            if column[k] != i and (smoothing.is_system or smoothing.is_strong[k]):
                _add_piece(i, factor * value[k], column[k], pieces, result)
    _add_piece(i, 1 + factor * lumped, i, pieces, result)


def smooth(matrix: CsrMatrix, smoothing: Smoothing, pieces: Any, prolongation: CsrMatrix) -> None:
    """Sets P's values to S T, without forming S. `pieces` are T's three arrays, with None for values that are all 1."""
    hub = longest_coarsened_row(matrix)
    parallel_for(matrix.shape[0], _smooth_row, matrix._rows, smoothing, hub, pieces, prolongation._rows)


def node_width(modes: Any) -> int:
    """How many unknowns a node has, if the first rows of the modes show translations that repeat so often. Else 1."""
    is_used = modes != 0
    for width in range(modes.shape[1], 1, -1):
        component = np.arange(len(modes)) % width
        if len(modes) >= 2 * width and all(
            (is_used == (component == axis)[:, None]).all(axis=0).any() for axis in range(width)
        ):
            return width
    return 1
