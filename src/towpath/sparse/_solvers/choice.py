"""Which methods and preconditioners to try on a matrix, and in which order."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from towpath.groups.group import ALONE

from .preconditioning import is_preconditioner_object, name_of
from .problem import Problem

SMALL = 10_000  # Up to this many rows a factorisation is quick, and multigrid does not repay its set-up.
_MEDIUM = 50_000  # Up to this many, a factorisation comes before thousands of iterations.


class Choice(NamedTuple):
    method: str
    preconditioner: Any  # a name, an object or a function
    patience: int | None = None  # the most iterations for each digit, or None to go on for as long as there is hope

    def __str__(self) -> str:
        name = name_of(self.preconditioner)
        return (
            "direct" if self.method == "direct" else f"{self.method} with {name.replace('none', 'no preconditioner')}"
        )


_DIRECT = Choice("direct", "lu", 10)


def choices(problem: Problem, method: str, preconditioner: Any) -> list[Choice]:
    """Either argument may be "auto"."""
    if method == "direct":
        return [_DIRECT._replace(patience=None)]
    if not (isinstance(preconditioner, str) and preconditioner == "auto"):
        if preconditioner == "jacobi" and not problem.has_diagonal:
            preconditioner = "none"
        return [Choice(method, preconditioner)] if method != "auto" else _methods_for(problem, preconditioner)
    simple = "jacobi" if problem.has_full_diagonal else "none"
    if problem.matrix is None:
        return choices(problem, method, simple)
    strong = []
    if problem.has_full_diagonal and problem.order > SMALL and not problem.is_dominant:
        strong.append(
            Choice("cg" if _may_be_definite(problem) else "gmres", "amg", 60 if problem.order <= _MEDIUM else 150)
        )
    if method == "auto":
        return _any_method(problem, strong, simple)
    if method in ("cg", "minres"):
        return [choice._replace(method=method) for choice in strong if choice.method == "cg"] + [Choice(method, simple)]
    tried = [*strong, Choice(method, simple, _long_patience(problem)), Choice(method, "ilu", 300)]
    return [*(choice._replace(method=method) for choice in tried), Choice(method, simple)]


def _may_be_definite(problem: Problem) -> bool:
    return problem.matrix is not None and not problem.asymmetry and problem.has_definite_diagonal


def _long_patience(problem: Problem) -> int:
    """For Jacobi, whose iterations grow with the width of the mesh."""
    return 300 if problem.order <= SMALL else int(10 * math.sqrt(problem.order))


def _any_method(problem: Problem, strong: list[Choice], simple: str) -> list[Choice]:
    patience = _long_patience(problem)
    if _may_be_definite(problem):
        first = strong or [Choice("cg", simple, patience)]
        if strong and problem.is_narrow_and_even:  # Jacobi will probably end before multigrid could be set up.
            first = [Choice("cg", simple, 100), *strong]
        # CG comes last without a time limit, since it solves any definite system in the end.
        later, last = [Choice("minres", simple, patience)], [Choice("cg", simple), Choice("minres", simple)]
    elif not problem.asymmetry:
        first, later, last = [], [Choice("minres", simple, patience)], [Choice("minres", simple)]
    else:
        quick = [Choice("bicgstab", simple, patience // 3)]
        first, later = (strong, quick) if strong or problem.order <= SMALL else (quick, [])
        later, last = [*later, Choice("gmres", simple, patience // 3)], [Choice("gmres", simple)]
    incomplete = Choice("gmres", "ilu", 150)
    for_singular = [Choice("gmres", "damped", 30)] if problem.group is ALONE else []
    if problem.order <= _MEDIUM:
        return [*first, _DIRECT, *later, incomplete, *for_singular, *last]
    return [*first, *later, incomplete, _DIRECT, *for_singular, *last]


def _methods_for(problem: Problem, preconditioner: Any) -> list[Choice]:
    if isinstance(preconditioner, str):
        is_symmetric = preconditioner != "ilu"
    else:
        is_symmetric = is_preconditioner_object(preconditioner) and preconditioner.is_symmetric
    if problem.matrix is not None and not problem.asymmetry and is_symmetric:
        methods = ["cg", "minres", "gmres"] if problem.has_definite_diagonal else ["minres", "gmres"]
        return [Choice(method, preconditioner) for method in methods]
    patience = _long_patience(problem)
    return [
        Choice("gmres", preconditioner, patience),
        Choice("bicgstab", preconditioner, patience),
        Choice("gmres", preconditioner),
    ]
