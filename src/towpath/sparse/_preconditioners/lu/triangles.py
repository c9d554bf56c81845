"""Sparse triangular solves on a device.

A GPU solves level by level, where a level is a set of rows that depend only on earlier levels. A wide level is one
launch, and one team goes through each run of narrow ones. The CPU takes the rows in order, on one thread.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import asarray, empty
from towpath.arrays.interop.host import to_numpy
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.teams import Teams
from towpath.runtime.core.devices import Device, target_of

_TEAM = 256
_FEW_ROWS = 3  # A team sums this many rows, one after another, in the time of a launch.
_SHORT_ROW = 32  # And a thread sums this many entries.


@kernel(check=False)
def _find_levels(team: Any, start: Any, column: Any, level: Any) -> None:
    for i in range(len(level)):
        deepest = team.max(int(level[column[k]]) for k in team.range(start[i], start[i + 1]))
        level[i] = max(deepest, -1) + 1


def _solve_row(team: Any, i: int, triangle: Any, b: Any, x: Any) -> None:
    start, column, value, diagonal, source, target = triangle
    total = team.sum(value[k] * x[column[k]] for k in team.range(start[i], start[i + 1]))
    x[target[i]] = (b[source[i]] - total) / diagonal[i]


@kernel(check=False, fma=True, independent=True)
def _solve_wide_level(team: Any, first: int, triangle: Any, b: Any, x: Any) -> None:
    _solve_row(team, first + team.index, triangle, b, x)


@kernel(check=False, fma=True, independent=True)
def _solve_narrow_levels(team: Any, bounds: Any, triangle: Any, b: Any, x: Any) -> None:
    start, column, value, diagonal, source, target = triangle
    for level in range(len(bounds) - 1):
        first, stop = bounds[level], bounds[level + 1]
        if stop - first <= _FEW_ROWS:
            for row in range(first, stop):
                _solve_row(team, row, triangle, b, x)
        else:
            for i in team.range(first, stop):
                left = b[source[i]]
                for k in range(start[i], start[i + 1]):
                    left -= value[k] * x[column[k]]
                x[target[i]] = left / diagonal[i]


class Triangle:
    """Solves L y = b[source] and stores y in x[target], for a lower triangular SciPy CSR matrix L."""

    def __init__(self, lower: Any, source: Any, target: Any, device: Device) -> None:
        import scipy.sparse

        strict, diagonal = scipy.sparse.tril(lower, -1, format="csr"), lower.diagonal()
        index = strict.indptr.dtype
        if not target_of(device).is_gpu:
            order, bounds = np.arange(len(diagonal)), np.arange(len(diagonal) + 1)
            self._stages: list[range | Array] = [asarray(bounds, index, device=device)]
        else:
            level = empty(len(diagonal), index, device=device)
            pattern = (asarray(part, device=device) for part in (strict.indptr, strict.indices))
            parallel_for(Teams(1, 32), _find_levels, *pattern, level)
            levels = to_numpy(level)
            order, bounds = np.argsort(levels, kind="stable"), np.append(0, np.cumsum(np.bincount(levels)))
            strict = strict[order]
            self._stages = _stages(bounds, np.diff(strict.indptr), asarray(bounds, index, device=device))
        target = target.astype(index)
        parts = (strict.indptr, target[strict.indices], strict.data, diagonal[order], source[order].astype(index))
        self._arrays = tuple(asarray(part, device=device) for part in (*parts, target[order]))
        self.nnz: int = lower.nnz

    def solve(self, b: Array, x: Array) -> None:
        for stage in self._stages:
            if isinstance(stage, range):
                parallel_for(Teams(len(stage), 32), _solve_wide_level, stage.start, self._arrays, b, x)
            else:
                parallel_for(Teams(1, _TEAM), _solve_narrow_levels, stage, self._arrays, b, x)


def _stages(bounds: Any, lengths: Any, on_device: Array) -> list[range | Array]:
    """The launches of a solve: the rows of each wide level, and the bounds of each run of narrow ones."""
    rows = np.diff(bounds)
    if not rows.size:
        return []
    longest = np.maximum.reduceat(lengths, bounds[:-1])
    is_wide = (rows > _FEW_ROWS) & ((rows > 2 * _TEAM) | (longest > _SHORT_ROW))
    cuts = np.flatnonzero(np.r_[True, is_wide[1:] | is_wide[:-1], True]).tolist()
    return [
        range(bounds[first], bounds[stop]) if is_wide[first] else on_device[first : stop + 1]
        for first, stop in pairwise(cuts)
    ]
