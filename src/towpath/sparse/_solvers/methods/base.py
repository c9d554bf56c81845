"""Runs a method's iterations in batches, with every scalar on the device.

Each iteration writes its scalars to its own row of a small circular log, and the host reads the log a batch at a time.
Once the residual is small enough the kernels do nothing. So the solution is that of the exact iteration at which it
converged, however late the host finds out. An iteration that breaks down logs NaN, which stops the kernels too.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty, pinned, zeros
from towpath.arrays.interop.host import to_numpy
from towpath.groups.group import ALONE
from towpath.runtime.core.devices import target_of
from towpath.runtime.submission.recordings.recording import Recording, record
from towpath.sparse._solvers.operator import Gate
from towpath.sparse._solvers.preconditioning import Preconditioning
from towpath.sparse._solvers.system import System

BATCH = 16
SQUARE = 0  # the log's column for r·r


def whole(value: Any) -> Any:
    return value


class Method:
    """One Krylov method, with its workspace. A run is the iterations from one true residual to the next."""

    title: str  # its name in messages
    columns = 1  # of the log
    diagonal_part: Any = staticmethod(whole)  # what Jacobi takes of a diagonal entry
    longest_run: float = math.inf
    warning_sign = "the residual grew"  # what `is_warning` finds
    breakdown_cause = "The matrix may be singular"
    is_indefinite = False  # whether it has found out that it does not suit the matrix

    def __init__(self, system: System, preconditioning: Preconditioning, rows: int = BATCH) -> None:
        self.operator, self.x, self.r = system.operator, system.x, system.r
        self.n, self.real = self.x.size, np.finfo(self.x.dtype).dtype
        self.epsilon = float(np.finfo(self.real).eps)
        self.inverse, self.apply = preconditioning.inverse, preconditioning.apply
        self._log = zeros((rows, self.columns), self.real, device=self.x.device)
        self.log = [[self._log[row, column, ...] for column in range(self.columns)] for row in range(rows)]
        self._goal = 0.0
        self._is_fused = self.operator.is_recordable and self.apply is None
        # Whether reading a result at once costs nothing, because no work could overlap with it.
        is_gpu = target_of(self.x.device).is_gpu
        self._is_synchronous = not is_gpu or self.operator.group is not ALONE or preconditioning.waits
        self._recordings: dict[Hashable, Recording] = {}
        self._remaining = 0

    def begin(self, square: float) -> None:
        """Starts a run from the residual in `r`, whose squared norm is given. It may write the log's last row."""
        raise NotImplementedError

    def iterate(self, row: int) -> None:
        """Submits the iteration that reads the log's row before this one, and writes this one."""
        raise NotImplementedError

    def end(self, steps: int) -> None:
        """Brings `x` up to date after a run of so many sound iterations."""

    def is_warning(self, row: list[float]) -> bool:
        """Is given every sound row of the log in turn. Tells whether it suggests a singular matrix or divergence."""
        return False

    def minimises_error(self) -> bool:
        """Whether the last iterate is the best, whatever the residual says."""
        return False

    def forgo_shortcuts(self) -> bool:
        """Tells whether the last run traded accuracy for speed. If so, no later run does."""
        return False

    def variant(self) -> Hashable:
        """What else decides which kernels `iterate` submits."""
        return None

    def vector(self) -> Array:
        return zeros(self.n, self.x.dtype, device=self.x.device)

    def scalar(self, dtype: Any) -> Array:
        return empty((), dtype, device=self.x.device)

    def gate(self, row: int) -> Gate:
        return self.log[row - 1][SQUARE], self._goal

    def run(self, square: float, goal: float, iterations: int) -> Iterator[Any]:
        """Yields each batch's rows of the log. Rows after one with r·r at most `goal`, or NaN, mean nothing."""
        if goal != self._goal:
            self._recordings.clear()
        self._remaining, self._goal = int(min(iterations, self.longest_run)), goal
        self.log[-1][SQUARE][...] = square
        self.begin(square)
        return self._replayed_batches() if self._is_fused else self._predicted_batches(square)

    def stop(self) -> None:
        """Ends the run after the batches that are already submitted."""
        self._remaining = 0

    def _take_rows(self, first: int, most: int) -> range:
        rows = range(first, min(first + min(most, self._remaining), len(self.log)))
        self._remaining -= len(rows)
        return rows

    def _replayed_batches(self) -> Iterator[Any]:
        """Idle iterations cost little here, so the host reads one batch while the next runs."""
        copies = [pinned(self._log.shape, self.real) for _ in range(2)]
        unread: list[Array] = []
        first = 0
        while self._remaining:
            rows = self._take_rows(first, BATCH)
            self._replay(rows)
            copies.reverse()
            copies[0][...] = self._log
            unread.append(copies[0][rows.start : rows.stop])
            first = rows.stop % len(self.log)
            if self._is_synchronous or len(unread) == 2:
                yield to_numpy(unread.pop(0))
        yield from map(to_numpy, unread)

    def _replay(self, rows: range) -> None:
        if len(rows) < BATCH and rows.stop < len(self.log):
            return self._submit(rows)
        key = rows, self.variant()
        if key not in self._recordings:
            with record() as recording:
                self._submit(rows)
            self._recordings[key] = recording
        self._recordings[key].replay()

    def _submit(self, rows: range) -> None:
        for row in rows:
            self.iterate(row)

    def _predicted_batches(self, square: float) -> Iterator[Any]:
        """The operator or preconditioner runs even in idle iterations, so a batch ends before convergence is due."""
        first, size = 0, 2 if self.apply else BATCH
        while self._remaining:
            rows = self._take_rows(first, size)
            for row in rows:
                self.iterate(row)
                if self._is_synchronous and not float(self.log[row][SQUARE]) > self._goal:
                    break
            log = to_numpy(self._log)[first : row + 1]
            yield log
            first, earlier, square = rows.stop % len(self.log), square, float(log[-1, SQUARE])
            size = min(4 * size, BATCH)
            if self._goal < square < earlier and not self._is_synchronous:
                expected = len(rows) * math.log(self._goal / square) / math.log(square / earlier)
                size = min(size, max(int(0.8 * expected), 1))
