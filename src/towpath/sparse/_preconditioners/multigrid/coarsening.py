"""The step from one level to the next: the prolongation P, the restriction R = Pᴴ and the coarse matrix R A P."""

from __future__ import annotations

from typing import Any, NamedTuple

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.sparse._matrix.csr import CsrMatrix

from .aggregation import aggregate
from .layout import Ghosts, Layout, Operator
from .products import empty_product, multiply, multiply_values
from .prolongation import Smoothing, smooth, step_pattern, tentative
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


def coarsen(fine: Operator, layout: Layout, modes: Modes, damping: float) -> tuple[Coarsening | None, Modes]:
    """The step to the next level and that level's modes. The step is None if there is nothing to gain by one."""
    group, count = layout.group, modes.per_aggregate
    first, missing = divmod(layout.rows.start, modes.node_width)
    nodes = Nodes(len(layout.rows), modes.node_width, missing, first)
    mode = fine.ghosts.extend(modes.vectors[:, 0]) if modes.vectors is not None and count == 1 else None
    with group.together():
        graph = connections(fine.matrix, nodes, mode, is_system=count > 1)
    aggregates = aggregate(nodes, graph, fine.matrix.data, fine.ghosts if count == 1 else Ghosts(), group)
    is_strong = graph.is_strong
    del graph
    coarse = layout.coarser(aggregates.size * count)
    if not 0 < coarse.size <= _STALLED * layout.size:
        return None, modes
    with group.together():
        pieces, coarse_modes = tentative(aggregates, modes.vectors, coarse, fine.matrix.dtype)
    step = Coarsening(fine, (layout, coarse), pieces, Smoothing(is_strong, mode, count > 1, damping), modes)
    return step, Modes(coarse_modes, count)


class Coarsening:
    """Keeps the aggregates and the patterns of the products, so that `update` has only their values to compute."""

    def __init__(
        self, fine: Operator, layouts: tuple[Layout, Layout], pieces: CsrMatrix, smoothing: Smoothing, modes: Modes
    ) -> None:
        """`layouts` are the fine level's and the coarse one's, and `pieces` is the tentative prolongation."""
        fine_layout, layout = layouts
        self._fine, self.layout, self._smoothing, together = fine, layout, smoothing, layout.group.together
        self._width = modes.per_aggregate
        prolongation, pieces = pieces, fine.ghosts.extend_rows(pieces)
        is_constant = smoothing.mode is None and not smoothing.is_system  # Then the values are all 1.
        self._pieces = (*pieces._rows[:2], None if is_constant else pieces.data)
        if smoothing.damping:
            with together():
                smoothed = empty_product(step_pattern(fine.matrix, smoothing), pieces, self._width)
            kept, entries = layout.group.sum(smoothed.nnz, fine.matrix.nnz)
            if kept / self._width <= _CROWDED * entries / modes.node_width:
                prolongation = smoothed
                smooth(fine.matrix, smoothing, self._pieces, prolongation)
            else:
                self._smoothing = smoothing._replace(damping=0.0)
            del smoothed
        self.prolongation = layout.operator(prolongation)
        sources = fine_layout.rows_with_entries_in(layout, prolongation)  # the ghosts that R reads
        extended, gathered = fine.ghosts.extend_rows(prolongation), sources.extend_rows(prolongation)
        with together():
            restriction, self._places = layout.own_columns_transposed(gathered)
            half = multiply(fine.matrix, extended, self._width)
        self.restriction, self._half_pattern = Operator(restriction, sources), half._rows[:2]  # of A P
        half = sources.extend_rows(half)
        with together():
            coarse = multiply(restriction, half, self._width)
        self.coarse = layout.operator(coarse)

    def update(self) -> None:
        """Follows the fine matrix's values."""
        fine, (restriction, sources), together = self._fine, self.restriction, self.layout.group.together
        with together():
            prolongation = self.prolongation.with_whole_columns()
            if self._smoothing.damping:
                smooth(fine.matrix, self._smoothing, self._pieces, prolongation)
        extended, gathered = fine.ghosts.extend_rows(prolongation), sources.extend_rows(prolongation)
        with together():
            parallel_for(restriction.nnz, _conjugate_entries, self._places, gathered.data, restriction.data)
            value = empty(len(self._half_pattern[1]), restriction.dtype, device=restriction.device)
            half = CsrMatrix(prolongation.shape, (*self._half_pattern, value))
            multiply_values(fine.matrix, extended, half, self._width)
        half = sources.extend_rows(half)
        with together():
            multiply_values(restriction, half, self.coarse.with_whole_columns(), self._width)

    def coarse_noise(self, noise: Array) -> Array:
        """The size of the rounding errors in each coarse row, from that in the fine rows."""
        (restriction, sources), coarse = self.restriction, empty(len(self.layout.rows), device=noise.device)
        parallel_for(len(coarse), _restrict_noise, restriction._rows, sources.extend(noise), coarse)
        return coarse
