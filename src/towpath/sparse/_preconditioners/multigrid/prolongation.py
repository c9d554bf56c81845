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
from towpath.compressed.rows import group_by, index_dtype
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


@kernel(check=False, independent=True)
def _fill_jacobi_step(
    i: int, rows: Any, is_strong: Any, mode: Any, lumps: bool, damping: float, hub: int, new_column: Any, new_value: Any
) -> None:
    start, column, value = rows
    is_hub = start[i + 1] - start[i] > hub
    diagonal, lumped, size, place = value.dtype.type(0), value.dtype.type(0), 0.0, int(start[i])
    for k in range(start[i], start[i + 1]):
        if column[k] == i:
            diagonal, place = value[k], int(k)
        if column[k] == i or (lumps and not is_strong[k]):
            lumped += value.dtype.type(relative_to_mode(value[k], mode, i, column[k]))
        else:
            size += float(abs(relative_to_mode(value[k], mode, i, column[k])))
    factor = value.dtype.type(0)
    if diagonal != 0 and size > 0 and not is_hub:
        factor = value.dtype.type(-damping * diagonal.conjugate() / abs(diagonal) / (size + abs(lumped)))
    for k in range(start[i], start[i + 1]):
        stays = not is_hub and (is_strong[k] or not lumps)
        new_column[k], new_value[k] = column[k] if stays else i, factor * value[k] if stays else 0
    if start[i + 1] > start[i]:
        new_column[place], new_value[place] = i, 1 + factor * lumped


class Smoothing(NamedTuple):
    """What decides S, apart from the matrix."""

    is_strong: Array  # for each entry
    mode: Array | None  # a scalar problem's near-null vector, unless that is constant
    is_system: bool  # whether there are several such vectors
    damping: float


def jacobi_step(matrix: CsrMatrix, smoothing: Smoothing) -> CsrMatrix:
    """S = I - damping A / (its rows' 1-norms). Its rows have A's lengths, with repeated columns.

    In a scalar problem, weak entries are moved to the diagonal first, so that P spreads only along strong ones.
    That would spoil a system's other modes.
    """
    (start, column, value), (is_strong, mode, is_system, damping) = matrix._rows, smoothing
    parts = start, empty_like(column), empty_like(value)
    options = (not is_system, damping, longest_coarsened_row(matrix))
    parallel_for(matrix.shape[0], _fill_jacobi_step, matrix._rows, is_strong, mode, *options, *parts[1:])
    return CsrMatrix(matrix.shape, parts)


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
