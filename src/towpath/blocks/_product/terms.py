"""Which products of two blocks count, and how the rows are cut into batches of bounded size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.arrays.interop.host import to_numpy
from towpath.blocks._storage.pattern import Pattern
from towpath.blocks._storage.sorted_rows import row_teams
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams
from towpath.runtime.devices.engines import Engine

_DEVICE_BYTES_PER_PRODUCT = 512


def batch_limit(engine: Engine) -> int:
    """The most products that a batch lists, unless one row has more. Each takes 12 bytes."""
    if not engine.target.is_gpu:
        return 1 << 24
    return min(1 << 20 if engine.target.is_simulated else 1 << 26, engine.usable_memory() // _DEVICE_BYTES_PER_PRODUCT)


@dataclass(frozen=True, eq=False)
class Terms:
    a: Pattern
    b: Pattern
    a_norms: Array
    b_norms: Array
    floors: Array  # for each row: a product is skipped if that of its two norms is smaller
    upper: bool  # whether blocks below the diagonal are left out


@dataclass(frozen=True)
class RowWork:
    """How much work each row of a product takes, as arrays on the host."""

    candidates: np.ndarray[Any, Any]  # products, before any is skipped
    span: np.ndarray[Any, Any]  # from the first column that they reach to the last
    mean_loop: float  # the blocks in a row of B that a block of A meets
    like: Array

    def teams(self, rows: range) -> Teams:
        return row_teams(len(rows), self.mean_loop, self.like)

    def batches(self, other_costs: np.ndarray[Any, Any]) -> Iterator[range]:
        limit = batch_limit(view_of(self.like).engine)
        ends, first = np.cumsum(self.candidates + other_costs), 0
        while first < len(ends):
            stop = max(first + 1, int(np.searchsorted(ends, (ends[first - 1] if first else 0) + limit, "right")))
            yield range(first, stop)
            first = stop


def is_computed(terms: Any, i: int, p: int, q: int) -> Any:
    """For kernels: whether the product of A's block p, in row i, and B's block q is computed."""
    return terms.a_norms[p] * terms.b_norms[q] >= terms.floors[i] and (terms.b.column[q] >= i or not terms.upper)


def row_work(a: Pattern, b: Pattern) -> RowWork:
    found = empty((2, len(a.rows)), np.int64, device=a.device)
    parallel_for(Teams(len(a.rows), 32), _count_row_work, a, b, found)
    candidates, span = to_numpy(found)
    return RowWork(candidates, span, candidates.sum() / max(a.count, 1), found)


def _length(b: Any, k: int) -> Any:
    return b.start[k + 1] - b.start[k]


@kernel
def _count_row_work(team: Any, a: Any, b: Any, found: Any) -> None:
    first, stop = a.start[team.index], a.start[team.index + 1]
    total = team.sum(_length(b, a.column[p]) for p in team.range(first, stop))
    low = team.min(b.column[b.start[a.column[p]]] for p in team.range(first, stop) if _length(b, a.column[p]))
    high = team.max(b.column[b.start[a.column[p] + 1] - 1] for p in team.range(first, stop) if _length(b, a.column[p]))
    found[0, team.index] = total
    found[1, team.index] = high - low + 1 if total else 0
