"""Solves for each right-hand side, going down a list of choices until one converges."""

from __future__ import annotations

import time
from typing import Any

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty

from .choice import SMALL, Choice
from .driver import Callback, Driver, Progress, Stop, explain
from .info import SolveInfo, combined
from .methods.base import Method
from .methods.bicgstab import BiCgStab
from .methods.cg import ConjugateGradients
from .methods.gmres import Gmres
from .methods.minres import Minres
from .preconditioning import name_of
from .problem import Problem

# "direct" is GMRES on the full factors, which refines their solution until it meets the tolerance.
METHODS: dict[str, Any] = {
    "cg": ConjugateGradients,
    "minres": Minres,
    "gmres": Gmres,
    "bicgstab": BiCgStab,
    "direct": Gmres,
}
_REFINEMENTS = 5  # in one cycle of "direct"


class Solver:
    def __init__(self, problem: Problem, choices: list[Choice], restart: int) -> None:
        self._problem, self._choices, self._restart = problem, choices, restart
        self._built: dict[str, Any] = {}  # preconditioners, by name
        self._current: tuple[Choice, Method] | None = None
        self._setup_seconds = 0.0

    def solve(
        self, rtol: float, atol: float, maxiter: int | None, callback: Callback | None
    ) -> tuple[Array, SolveInfo]:
        b, x0, system = self._problem.b, self._problem.x0, self._problem.system
        x = empty(b.shape, self._problem.dtype, device=b.device)
        infos = []
        for column in [(...,)] if b.ndim == 1 else [(..., k) for k in range(b.shape[1])]:
            residual = system.load(b[column], None if x0 is None else x0[column], rtol, atol)
            infos.append(self._solve_column(Progress(system, residual, callback), maxiter))
            system.store(x[column], is_solved=infos[-1].converged)
        return x, infos[0] if b.ndim == 1 else combined(infos)

    def _solve_column(self, progress: Progress, maxiter: int | None) -> SolveInfo:
        self._setup_seconds, start = 0.0, progress.residual
        outcomes: list[tuple[Choice, str]] = []
        exhausted: set[str] = set()
        used: tuple[Choice, str] | None = None  # the choice that x comes from, and why it stopped
        failure: Exception | None = None
        for choice in list(self._choices):
            if str(choice) in exhausted:
                continue
            try:
                method = self._method(choice)
            except (ValueError, MemoryError) as error:
                failure = failure or error
                exhausted.add(str(choice))
                outcomes.append((choice, str(error).partition("\n")[0]))
                continue
            before = progress.residual.square
            limit = progress.iterations + 10 * self._problem.order if maxiter is None else maxiter
            stop = Driver(method, progress, limit, choice.patience).solve()
            outcomes.append((choice, explain(stop, method, progress)))
            del method  # The next choice may need its memory.
            if stop is Stop.BREAKDOWN and len(self._choices) == 1 and progress.residual.square >= start.square:
                raise ValueError(outcomes[-1][1])
            is_resumed = used is not None and str(used[0]) == str(choice)
            if not used or is_resumed or stop in (Stop.CONVERGED, Stop.LIMIT) or progress.residual.square < before / 4:
                used = outcomes[-1]
            if stop is Stop.CONVERGED:
                self._choices.sort(key=lambda other: other is not choice)  # The next column starts with it.
            if self._is_final(stop, choice, progress) or (maxiter is not None and progress.iterations >= maxiter):
                break
            if stop is not Stop.SLOW:
                exhausted.add(str(choice))
        if used is None:
            assert failure is not None
            raise failure
        choice, message = used
        return SolveInfo(
            progress.iterations,
            progress.is_solved,
            progress.residual.relative,
            message,
            progress.history(),
            choice.method,
            name_of(choice.preconditioner),
            max(self._problem.group.gather(self._setup_seconds)),
            tuple(f"{outcome[0]}: {outcome[1]}" for outcome in outcomes if outcome is not used),
        )

    def _is_final(self, stop: Stop, choice: Choice, progress: Progress) -> bool:
        """Whether no other choice could do better."""
        if stop is Stop.CONVERGED or (progress.is_at_rounding_level and progress.residual.scaled < 1e-3):
            return True
        # Unstable factors also keep the true residual from following the recurrence.
        is_factored = name_of(choice.preconditioner) in ("ilu", "lu")
        return stop is Stop.ROUNDING and self._problem.order > SMALL and not is_factored

    def _method(self, choice: Choice) -> Method:
        if self._current and self._current[0] is choice:
            return self._current[1]
        self._current, problem, given, kind = None, self._problem, choice.preconditioner, METHODS[choice.method]
        start = time.perf_counter()
        try:
            if isinstance(given, str) and given not in ("none", "jacobi"):
                if given not in self._built:
                    self._built.clear()
                    self._built[given] = problem.build(given)
                given = self._built[given]
            preconditioning = problem.preconditioning(given, kind.diagonal_part)
        finally:
            self._setup_seconds += time.perf_counter() - start
        restart = max(min(_REFINEMENTS if choice.method == "direct" else self._restart, problem.order), 1)
        with problem.group.together():
            method: Method = kind(problem.system, preconditioning, *([restart] if kind is Gmres else []))
        self._current = choice, method
        return method
