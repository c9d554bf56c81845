"""Solves for each right-hand side, going down a list of choices until one converges."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty

from .choice import SMALL, Choice
from .driver import Callback, Driver, Progress, Stop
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
# A cycle's length with factors. One step with damped ones gives the least-squares solution, which more would spoil.
_REFINEMENTS = {"lu": 5, "damped": 1}


class _Result(NamedTuple):
    choice: Choice
    error: float
    checkpoint: Array | None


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
        self._setup_seconds, system = 0.0, progress.system
        first = system.checkpoint
        reasons: dict[str, str] = {}  # why each choice stopped
        too_slow: dict[str, Array | None] = {}  # the checkpoints of those that may be resumed
        best: _Result | None = None
        failure: Exception | None = None
        waiting = list(self._choices)
        while waiting:
            choice = waiting.pop(0)
            name = str(choice)
            if name in reasons and name not in too_slow:
                continue
            try:
                driver = self._driver(choice, progress, maxiter)
            except (ValueError, MemoryError) as error:
                failure, reasons[name] = failure or error, str(error).partition("\n")[0]
                continue
            # A choice that failed may have added huge multiples of null vectors to x, so no other starts from there.
            if best:
                progress.residual = system.restore(too_slow.pop(name, first))
            stop = driver.solve()
            # Damped factors leave only the part of b that the matrix cannot reach.
            is_unreachable = choice.preconditioner == "damped" and stop in (Stop.SLOW, Stop.BREAKDOWN)
            reasons[name] = driver.explain(Stop.STALLED if is_unreachable else stop)
            del driver  # The next choice may need its memory.
            if stop is Stop.BREAKDOWN and len(self._choices) == 1 and system.checkpoint is first:
                raise ValueError(reasons[name])
            if not best or system.error(progress.residual) <= best.error:
                best = _Result(choice, system.error(progress.residual), system.checkpoint)
            if self._is_final(stop, choice, progress) or (maxiter is not None and progress.iterations >= maxiter):
                break
            if stop is Stop.SLOW:
                too_slow[name] = system.checkpoint
            if stop is Stop.INDEFINITE and choice.preconditioner == "jacobi":  # Then the matrix is to blame.
                waiting = [other for other in waiting if other.method != "cg"]
        if not best:
            assert failure is not None
            raise failure
        if progress.is_solved:
            self._choices.sort(key=lambda other: other is not choice)  # The next column starts with it.
        elif best.checkpoint is not system.checkpoint:
            progress.residual = system.restore(best.checkpoint)
        return self._report(progress, best.choice, reasons)

    def _report(self, progress: Progress, used: Choice, reasons: dict[str, str]) -> SolveInfo:
        return SolveInfo(
            progress.iterations,
            progress.is_solved,
            progress.residual.relative,
            reasons[str(used)],
            progress.history(),
            used.method,
            name_of(used.preconditioner),
            max(self._problem.group.gather(self._setup_seconds)),
            tuple(f"{name}: {reason}" for name, reason in reasons.items() if name != str(used)),
        )

    def _is_final(self, stop: Stop, choice: Choice, progress: Progress) -> bool:
        """Whether no other choice could do better."""
        if stop is Stop.CONVERGED or (progress.is_at_rounding_level and progress.residual.scaled < 1e-3):
            return True
        if stop is Stop.DIVERGED and choice.method == "minres" and self._problem.has_definite_diagonal:
            return self._problem.order > SMALL  # x is a least-squares solution, and factors would take long.
        # A large residual that does not follow the recurrence is a sign of an unstable preconditioner instead.
        is_rounding = stop is Stop.ROUNDING and progress.residual.relative < 1e-2
        is_worth_factoring = self._problem.order <= SMALL and choice.method != "direct"
        return is_rounding and not is_worth_factoring and name_of(choice.preconditioner) != "ilu"

    def _driver(self, choice: Choice, progress: Progress, maxiter: int | None) -> Driver:
        limit = progress.iterations + 10 * self._problem.order if maxiter is None else maxiter
        return Driver(self._method(choice), progress, limit, choice.patience)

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
        restart = max(min(_REFINEMENTS.get(name_of(choice.preconditioner), self._restart), problem.order), 1)
        with problem.group.together():
            method: Method = kind(problem.system, preconditioning, *([restart] if kind is Gmres else []))
        self._current = choice, method
        return method
