"""Runs any Krylov method: when to restart it, when to stop, which iterate to keep, and what to tell the caller.

A method's own residual drifts from the true one. So the driver measures the true residual after every run, and starts
another for as long as that helps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any

import numpy as np

from .methods.base import SQUARE, Method
from .system import Residual, System

Callback = Callable[[int, float], object]

_LEAST_GAIN = 0.9999  # A run that leaves more of the residual than this has stalled.
_ROUNDING_IN_EPSILONS = 1000


class Stop(Enum):
    CONVERGED = auto()
    LIMIT = auto()
    ROUNDING = auto()  # the recurrence converges, and the true residual does not follow
    STALLED = auto()
    DIVERGED = auto()
    BREAKDOWN = auto()
    SLOW = auto()  # given up for another choice
    INDEFINITE = auto()  # likewise


class Progress:
    """The state of one right-hand side's solve, which outlasts any one method."""

    def __init__(self, system: System, residual: Residual, callback: Callback | None) -> None:
        self.system, self.residual, self._callback = system, residual, callback
        self.iterations = 0
        self._squares = [residual.square]

    @property
    def is_solved(self) -> bool:
        return self.system.error(self.residual) <= self.system.tolerance

    @property
    def is_at_rounding_level(self) -> bool:
        return self.residual.relative < _ROUNDING_IN_EPSILONS * float(np.finfo(self.system.x.dtype).eps)

    def history(self) -> Any:
        return np.sqrt(self._squares) / self.system.norm

    def add(self, squares: list[float]) -> None:
        self._squares += squares
        self.iterations += len(squares)
        with self.system.operator.group.together():
            if self._callback:
                self._callback(self.iterations, math.sqrt(squares[-1]) / self.system.norm)


class _Run:
    """What the host has learnt from the log of one run."""

    def __init__(self, square: float) -> None:
        self.steps, self.stop = 0, Stop.STALLED
        self.best_step, self.best_square = 0, square  # before any warning
        self.warned_at: int | None = None


class Driver:
    def __init__(self, method: Method, progress: Progress, limit: int, patience: int | None = None) -> None:
        """It stops when `progress` counts `limit` iterations.

        With `patience`, it gives up if that many iterations gain no digit, or if the method does not suit the matrix.
        """
        self._method, self._progress, self._system = method, progress, progress.system
        self._limit, self._patience = limit, patience
        self._last_digit = progress.iterations, progress.residual.square

    def solve(self) -> Stop:
        progress, system = self._progress, self._system
        lowest, least_error, for_scaled = progress.residual.relative, system.error(progress.residual), False
        while not progress.is_solved:
            start = progress.residual
            for_scaled |= start.relative <= system.tolerance
            goal = system.goal(start, for_scaled=for_scaled)
            if progress.iterations >= self._limit:
                return Stop.LIMIT
            if not start.square > goal * 1.001:
                return Stop.ROUNDING
            run = self._run(start.square, goal)
            end = self._best_iterate(run, start, goal)
            gain = 0.5 if run.stop is Stop.DIVERGED else _LEAST_GAIN
            has_gained = end.relative < gain * lowest or system.error(end) < gain * least_error
            is_better = has_gained or system.error(end) < system.error(start)
            if is_better or (run.stop is Stop.LIMIT and self._method.minimises_error() and math.isfinite(end.square)):
                progress.residual = end
                if not progress.is_solved:
                    system.save()
            else:
                progress.residual = system.restore(system.checkpoint)
            may_gain = has_gained or self._method.forgo_shortcuts()
            if not progress.is_solved and (not may_gain or run.stop in (Stop.SLOW, Stop.INDEFINITE)):
                return run.stop
            if run.stop is Stop.DIVERGED and not progress.is_solved and progress.iterations >= self._limit:
                return run.stop
            lowest, least_error = min(lowest, end.relative), min(least_error, system.error(end))
        return Stop.CONVERGED

    def _run(self, square: float, goal: float) -> _Run:
        run, method, progress = _Run(square), self._method, self._progress
        for log in self._sound_rows(run, square, goal, self._limit - progress.iterations):
            for row in log:
                run.steps += 1
                if run.warned_at is None and row[SQUARE] < run.best_square:
                    run.best_step, run.best_square = run.steps, row[SQUARE]
                if method.is_warning(row) and run.warned_at is None:
                    run.warned_at = run.steps
            progress.add([row[SQUARE] for row in log])
            # A merely ill-conditioned matrix can give the same warning, so the method gets time to recover.
            if run.warned_at is not None and run.steps > 2 * run.warned_at + 32:
                method.stop()
            if run.stop is Stop.STALLED and (reason := self._reason_to_give_up(run.best_square)):
                run.stop = reason
                method.stop()
        method.end(run.steps)
        if run.warned_at is not None:
            run.stop = Stop.DIVERGED
        elif progress.iterations >= self._limit:
            run.stop = Stop.LIMIT
        return run

    def _sound_rows(self, run: _Run, square: float, goal: float, most: int) -> Iterator[list[list[float]]]:
        """Yields the log, up to the iteration that reaches the goal or to the last before a breakdown."""
        for batch in self._method.run(square, goal, most):
            log = batch.tolist()  # For a few rows, Python is quicker than NumPy, and a GPU may be waiting.
            last = next((k for k, row in enumerate(log) if not goal < row[SQUARE] < math.inf), None)
            if last is not None:
                run.stop = Stop.ROUNDING if log[last][SQUARE] <= goal else Stop.BREAKDOWN
                log = log[: last + (run.stop is Stop.ROUNDING)]
            if log:
                yield log
            if last is not None:
                return

    def _reason_to_give_up(self, square: float) -> Stop | None:
        if self._patience is None:
            return None
        if self._method.is_indefinite:
            return Stop.INDEFINITE
        if square < self._last_digit[1] / 100:
            self._last_digit = self._progress.iterations, square
        return Stop.SLOW if self._progress.iterations - self._last_digit[0] > self._patience else None

    def _best_iterate(self, run: _Run, start: Residual, goal: float) -> Residual:
        """Leaves the run's best iterate in x, and returns its true residual."""
        system, method = self._system, self._method
        end = system.measure()
        has_failed = run.stop in (Stop.DIVERGED, Stop.BREAKDOWN)
        is_sound = not has_failed and (end.square <= start.square or method.minimises_error())
        is_solved = system.error(end) <= system.tolerance
        if is_solved or is_sound or end.square <= run.best_square or not 0 < run.best_step < run.steps:
            return end
        # Runs repeat bit for bit. Repeating one that failed is cheaper than copying x in all that do not.
        rows = self._sound_rows(_Run(start.square), system.restore(system.checkpoint).square, goal, run.best_step)
        method.end(sum(map(len, rows)))
        return system.measure()

    def explain(self, stop: Stop) -> str:
        """Why the method stopped, and what to do about it."""
        method, progress = self._method, self._progress
        count, (_, relative, scaled) = progress.iterations, progress.residual
        if stop is Stop.CONVERGED:
            return f"Converged in {count} iterations."
        if stop is Stop.LIMIT:
            hint = "Raise maxiter, loosen rtol, or use a stronger preconditioner"
            if relative <= progress.system.tolerance:
                hint = f"The diagonally scaled residual is still {scaled:.1e}. {hint}"
            elif method.is_indefinite:
                hint = "It may never converge: the matrix is not positive definite"
            return f"Stopped at the limit of {count} iterations. {hint}."
        if stop is Stop.INDEFINITE:
            return "The matrix, or the preconditioner, is not positive definite."
        if stop is Stop.SLOW:
            return f"The residual fell too slowly, to {relative:.1e}."
        if relative <= progress.system.tolerance:
            return (
                f"The residual is small, but is {scaled:.1e} once each row is divided by its diagonal entry, "
                "so x may be far off. Scale the rows alike."
            )
        if stop is Stop.ROUNDING or progress.is_at_rounding_level:
            return f"Rounding errors keep the residual from falling below {relative:.1e}. Loosen rtol."
        if stop is Stop.BREAKDOWN:
            return (
                f"{method.title} had a breakdown in iteration {count + 1}. {method.breakdown_cause}, "
                "or is scaled beyond its dtype's range. Use another method, or rescale."
            )
        sign = method.warning_sign if stop is Stop.DIVERGED else "the residual stopped falling"
        return (
            f"Stopped early, because {sign}; x is the best that was found. The matrix is probably singular, with a "
            "right-hand side outside its range, or needs another method or a stronger preconditioner."
        )
