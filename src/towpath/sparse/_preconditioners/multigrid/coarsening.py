"""The step from one level to the next: the prolongation P, the restriction R = Pᴴ and the coarse matrix R A P."""

from __future__ import annotations

from typing import Any, NamedTuple

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, ones
from towpath.arrays.namespace.shapes.manipulation import broadcast_to
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._matrix.csr import CsrMatrix
from towpath.sparse._matrix.product import multiply, multiply_values

from .aggregation import aggregate
from .layout import Layout, Operator
from .prolongation import jacobi_step, tentative
from .strength import Nodes, connections

_STALLED = 0.8  # A level with more than this fraction of the finer one's rows is not worth its cost.
_CROWDED = 0.75  # If P keeps this fraction of A's entries, the graph has no locality, and R A P would be dense.


class Modes(NamedTuple):
    """A level's near-null space."""

    vectors: Array | None  # as columns. None stands for one constant vector.
    node_width: int = 1

    @property
    def per_aggregate(self) -> int:
        return 1 if self.vectors is None else self.vectors.shape[1]


@kernel(check=False)
def _conjugate_entries(k: int, places: Any, source: Any, target: Any) -> None:
    target[k] = source[places[k]].conjugate()


@kernel(check=False)
def _restrict_noise(i: int, rows: Any, fine: Any, coarse: Any) -> None:
    start, column, value = rows
    total = 0.0
    for k in range(start[i], start[i + 1]):
        total += float(abs(value[k])) ** 2 * fine[column[k]]
    coarse[i] = total


def coarsen(fine: Operator, layout: Layout, modes: Modes, damping: float) -> tuple[Coarsening, Modes] | None:
    """The step to the next level and that level's modes, or None if there is nothing to gain by one."""
    group, count = layout.group, modes.per_aggregate
    nodes = Nodes(len(layout.rows), modes.node_width, layout.rows.start % modes.node_width)
    mode = fine.ghosts.extend(modes.vectors[:, 0]) if modes.vectors is not None and count == 1 else None
    with group.together():
        graph = connections(fine.matrix, nodes, mode, is_system=count > 1)
        aggregates, is_strong = aggregate(nodes, graph, fine.matrix.data), graph.is_strong
        del graph
    coarse = layout.coarser(aggregates.size * count)
    if not 0 < coarse.size <= _STALLED * layout.size:
        return None
    with group.together():
        pieces, coarse_modes = tentative(aggregates, modes.vectors, coarse, fine.matrix.dtype)
    step = Coarsening(fine, coarse, pieces, (is_strong, mode, count > 1), damping, count / modes.node_width)
    return step, Modes(coarse_modes, count)


class Coarsening:
    """Keeps the aggregates and the patterns of the products, so that `update` has only their values to compute."""

    def __init__(
        self, fine: Operator, layout: Layout, pieces: CsrMatrix, strength: Any, damping: float, widening: float
    ) -> None:
        """`pieces` is the tentative prolongation. A coarse node has `widening` times the unknowns of a fine one."""
        self._fine, self.layout, self._strength, self._damping = fine, layout, strength, damping
        self._pieces = fine.ghosts.extend_rows(pieces)
        prolongation = pieces
        if damping:
            with layout.group.together():
                prolongation = multiply(self._jacobi_step(), self._pieces)
            smoothed, entries = layout.group.sum(prolongation.nnz, fine.matrix.nnz)
            if smoothed > _CROWDED * widening * entries:
                self._damping, prolongation = 0.0, pieces
        self._prolongation, (_, mode, is_system) = prolongation, strength
        if mode is None and not is_system:  # The pieces of a constant are all ones, which need not be stored.
            self._pieces = self._pieces.with_data(
                broadcast_to(ones(1, pieces.dtype, device=pieces.device), self._pieces.nnz)
            )
        extended = fine.ghosts.extend_rows(prolongation)
        with layout.group.together():
            restriction, self._places = layout.own_columns_transposed(extended)
            half = multiply(fine.matrix, extended)
        self._half_pattern = half._rows[:2]  # of A P
        half = fine.ghosts.extend_rows(half)
        with layout.group.together():
            self.matrix = multiply(restriction, half)
        self.prolongation, self.restriction = layout.operator(prolongation), Operator(restriction, fine.ghosts)

    def _jacobi_step(self) -> CsrMatrix:
        return jacobi_step(self._fine.matrix, *self._strength, self._damping)

    def update(self) -> None:
        """Follows the fine matrix's values."""
        fine, restriction, together = self._fine, self.restriction.matrix, self.layout.group.together
        if self._damping:
            with together():
                multiply_values(self._jacobi_step(), self._pieces.copy(), self._prolongation)
        extended = fine.ghosts.extend_rows(self._prolongation)
        with together():
            parallel_for(restriction.nnz, _conjugate_entries, self._places, extended.data, restriction.data)
            start, column = self._half_pattern
            value = empty(len(column), restriction.dtype, device=restriction.device)
            half = CsrMatrix(self._prolongation.shape, (start, column, value))
            multiply_values(fine.matrix, extended, half)
        multiply_values(restriction, fine.ghosts.extend_rows(half), self.matrix)

    def coarse_noise(self, noise: Array) -> Array:
        """The size of the rounding errors in each coarse row, from that in the fine rows."""
        coarse = empty(len(self.layout.rows), noise.dtype, device=noise.device)
        parallel_for(
            len(coarse), _restrict_noise, self.restriction.matrix._rows, self._fine.ghosts.extend(noise), coarse
        )
        return coarse
