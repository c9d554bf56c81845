"""Which entries of a matrix are strong connections, along which the error is smooth and unknowns may be merged."""

from __future__ import annotations

from typing import Any, NamedTuple

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._matrix.csr import CsrMatrix

# A strong entry is this fraction of its node's strongest. Stretched bilinear elements have false ones of a quarter.
_THRESHOLD = 0.3
_SYSTEM_THRESHOLD = 0.2
_DOMINANT = 0.2  # The smoother alone solves a row whose other entries add up to less than this much of its diagonal.
_HUB = 32  # A row this many times the mean length would fill the coarse matrix.


class Nodes(NamedTuple):
    """Groups of `width` consecutive rows that stay together. The first lacks `missing` rows, which another rank has."""

    rows: int
    width: int = 1
    missing: int = 0
    first: int = 0  # its number among all ranks' nodes

    @property
    def size(self) -> int:
        return -(-(self.rows + self.missing) // self.width) if self.rows else 0


class Connections(NamedTuple):
    is_strong: Array  # for each entry
    start: Array  # each node's first entry
    neighbour: Array  # each entry's node if it is strong, or else its own. A system's aggregates stay on one rank.
    is_connected: Array  # for each node: whether it has a strong entry
    is_coarsened: Array  # for each row: false if it is left to the smoother


def rows_of(node: int, nodes: Any) -> Any:
    first = node * nodes.width - nodes.missing
    return max(first, 0), min(first + nodes.width, nodes.rows)


def relative_to_mode(value: Any, mode: Any, i: int, j: int) -> Any:
    """Entry (i, j) in the units in which the one near-null vector is constant."""
    if mode is None:
        return value
    return value * mode[j] / mode[i] if mode[i] != 0 else value


def _strength(value: Any, sign: Any, mode: Any, i: int, j: int, is_system: bool) -> Any:
    """In a scalar problem, only entries of the other sign than the diagonal's pull two unknowns together."""
    return abs(value) if is_system else -(relative_to_mode(value, mode, i, j) * sign).real


@kernel(check=False, independent=True)
def _connect(
    node: int, nodes: Any, rows: Any, mode: Any, is_system: bool, threshold: float, hub: int, out: Any
) -> None:
    start, column, value = rows
    is_strong, node_start, neighbour, is_connected, is_coarsened = out
    count, width, missing = nodes.rows, nodes.width, nodes.missing
    first, stop = rows_of(node, nodes)
    strongest, sign = 0.0, value.dtype.type(1)
    for i in range(first, stop):
        diagonal, others = value.dtype.type(0), 0.0
        for k in range(start[i], start[i + 1]):
            if column[k] == i:
                diagonal = value[k]
            else:
                others += float(abs(value[k]))
        is_coarsened[i] = others > _DOMINANT * abs(diagonal) and start[i + 1] - start[i] <= hub
        if is_coarsened[i]:
            sign = diagonal.conjugate() / abs(diagonal) if diagonal != 0 else sign
            for k in range(start[i], start[i + 1]):
                if not first <= column[k] < stop:
                    strongest = max(strongest, float(_strength(value[k], sign, mode, i, column[k], is_system)))
    for i in range(first, stop):
        is_active = is_coarsened[i] and strongest > 0
        for k in range(start[i], start[i + 1]):
            j = int(column[k])
            strong = is_active and _strength(value[k], sign, mode, i, j, is_system) >= threshold * strongest
            is_strong[k] = strong
            is_usable = strong and (j < count or not is_system)
            neighbour[k] = node if not is_usable else j if width == 1 else (j + missing) // width
    is_connected[node] = strongest > 0
    node_start[node + 1] = start[stop]
    if node == 0:
        node_start[0] = 0


def longest_coarsened_row(matrix: CsrMatrix) -> int:
    return _HUB * max(matrix.nnz // max(matrix.shape[0], 1), 8)


def connections(matrix: CsrMatrix, nodes: Nodes, mode: Array | None, is_system: bool) -> Connections:
    """`mode` is a scalar problem's near-null vector, unless that is constant. A system has several."""
    index, device = matrix._rows[0].dtype, matrix.device
    sizes = (matrix.nnz, nodes.size + 1, matrix.nnz, nodes.size, nodes.rows)
    dtypes: tuple[Any, ...] = (bool, index, index, bool, bool)
    found = Connections(*(empty(size, dtype, device=device) for size, dtype in zip(sizes, dtypes, strict=True)))
    options = (is_system, _SYSTEM_THRESHOLD if is_system else _THRESHOLD, longest_coarsened_row(matrix))
    parallel_for(nodes.size, _connect, nodes, matrix._rows, mode, *options, tuple(found))
    return found
