"""The solvers' public functions, and the checks of their options."""

from __future__ import annotations

import math
import numbers
from typing import Any

from towpath.arrays.core.array import Array

from .choice import choices
from .driver import Callback
from .info import SolveInfo
from .preconditioning import is_preconditioner_object, name_of
from .problem import Problem, group_of
from .solver import METHODS, Solver

_PRECONDITIONERS = ("auto", "none", "jacobi", "amg", "ilu")
_RESTART = 30


def solve(
    A: Any,
    b: Any,
    method: str = "auto",
    preconditioner: Any = "auto",
    *,
    x0: Any = None,
    rtol: float = 1e-8,
    atol: float = 0,
    maxiter: int | None = None,
    callback: Callback | None = None,
) -> tuple[Array, SolveInfo]:
    """Solves the square system A x = b, and returns x and a report.

    `A` is a matrix, or any object with `shape`, `dtype` and `@`. `b` is a vector, or has a column for each system.
    `method` is "cg", "minres", "gmres", "bicgstab" or "direct". `preconditioner` is None, "jacobi", "amg", "ilu", an
    object from `amg` or `ilu`, or a function of a vector. What is left as "auto" is chosen from the matrix, and is
    changed if it stalls.

    It has converged when ‖b - A x‖ ≤ max(rtol ‖b‖, atol), and the diagonally scaled residual is within √rtol.
    `maxiter` limits the iterations of all choices together; without it, each has 10 n.
    `callback(iterations, relative_residual)` is called every few iterations. Bad input raises `ValueError`.
    If A is spread over ranks, they all call this, and each gets its own rows of x and the same report.
    """
    return _solve(A, b, method, preconditioner, x0, rtol, atol, maxiter, _RESTART, callback)


def cg(
    A: Any,
    b: Any,
    rtol: float = 1e-8,
    maxiter: int | None = None,
    preconditioner: Any = "jacobi",
    *,
    x0: Any = None,
    atol: float = 0,
    callback: Callback | None = None,
) -> tuple[Array, SolveInfo]:
    """Conjugate gradients, for a symmetric or Hermitian positive definite A. `solve` describes the arguments."""
    return _solve(A, b, "cg", preconditioner, x0, rtol, atol, maxiter, _RESTART, callback)


def minres(
    A: Any,
    b: Any,
    rtol: float = 1e-8,
    maxiter: int | None = None,
    preconditioner: Any = "jacobi",
    *,
    x0: Any = None,
    atol: float = 0,
    callback: Callback | None = None,
) -> tuple[Array, SolveInfo]:
    """MINRES, for any symmetric or Hermitian A, with a positive definite preconditioner. See `solve`."""
    return _solve(A, b, "minres", preconditioner, x0, rtol, atol, maxiter, _RESTART, callback)


def gmres(
    A: Any,
    b: Any,
    rtol: float = 1e-8,
    maxiter: int | None = None,
    preconditioner: Any = "jacobi",
    *,
    x0: Any = None,
    atol: float = 0,
    restart: int = _RESTART,
    callback: Callback | None = None,
) -> tuple[Array, SolveInfo]:
    """Flexible GMRES, for any square A. It restarts after `restart` iterations. `solve` describes the rest."""
    return _solve(A, b, "gmres", preconditioner, x0, rtol, atol, maxiter, restart, callback)


def bicgstab(
    A: Any,
    b: Any,
    rtol: float = 1e-8,
    maxiter: int | None = None,
    preconditioner: Any = "jacobi",
    *,
    x0: Any = None,
    atol: float = 0,
    callback: Callback | None = None,
) -> tuple[Array, SolveInfo]:
    """BiCGStab, for any square A. An iteration takes two products. `solve` describes the arguments."""
    return _solve(A, b, "bicgstab", preconditioner, x0, rtol, atol, maxiter, _RESTART, callback)


def _solve(
    A: Any,
    b: Any,
    method: Any,
    preconditioner: Any,
    x0: Any,
    rtol: Any,
    atol: Any,
    maxiter: Any,
    restart: Any,
    callback: Any,
) -> tuple[Array, SolveInfo]:
    group, preconditioner = group_of(A), "none" if preconditioner is None else preconditioner
    with group.together():
        _check_choice(method, preconditioner)
        _check_numbers(rtol, atol, maxiter, restart)
    if len(set(group.gather((method, name_of(preconditioner), x0 is None, rtol, atol, maxiter, restart)))) > 1:
        raise ValueError("The ranks differ in their options, or in whether they give x0. Give the same on every rank.")
    problem = Problem(A, b, x0)
    if method in ("cg", "minres"):
        problem.require_hermitian()
    solver = Solver(problem, choices(problem, method, preconditioner), int(restart))
    return solver.solve(float(rtol), float(atol), None if maxiter is None else int(maxiter), callback)


def _check_choice(method: Any, preconditioner: Any) -> None:
    if not (isinstance(method, str) and method in ("auto", *METHODS)):
        raise ValueError(f"There is no method {method!r:.60}. Use one of: auto, {', '.join(METHODS)}.")
    is_name = isinstance(preconditioner, str)
    if not (
        preconditioner in _PRECONDITIONERS
        if is_name
        else callable(preconditioner) or is_preconditioner_object(preconditioner)
    ):
        raise ValueError(
            f'There is no preconditioner {preconditioner!r:.60}. Use None, "jacobi", "amg", "ilu", an object from '
            "sparse.amg or sparse.ilu, or a function of a vector, such as lambda r: M @ r."
        )
    if method == "direct" and not (is_name and preconditioner in ("auto", "none")):
        raise ValueError('The method "direct" takes no preconditioner. Leave that out, or use another method.')


def _check_numbers(rtol: Any, atol: Any, maxiter: Any, restart: Any) -> None:
    for name, value in (("rtol", rtol), ("atol", atol)):
        if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
            raise ValueError(f"{name} is {value!r}, but must be a finite number from 0 up, such as 1e-8.")
    for name, value, least in (("maxiter", 0 if maxiter is None else maxiter, 0), ("restart", restart, 1)):
        if not (isinstance(value, numbers.Integral) and int(value) >= least):
            raise ValueError(f"{name} is {value!r}, but must be a whole number from {least} up.")
