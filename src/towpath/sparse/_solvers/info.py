"""What a solve reports."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True, eq=False)
class SolveInfo:
    """How a solve went. With several right-hand sides, it gives the worst column's result, and `columns` has all."""

    __module__ = "towpath.sparse"

    iterations: int
    converged: bool
    relative_residual: float  # ‖b - A x‖ / ‖b‖, worked out from x
    message: str  # why it stopped
    history: Any = field(repr=False)  # the recurrence's relative residual, before and after each iteration
    # Release 1's pickles lack the other fields, and get these values.
    method: str = "cg"
    preconditioner: str = "unknown"
    setup_seconds: float = field(default=0.0, repr=False)
    tried: tuple[str, ...] = ()  # the choices that were given up, each with the reason
    columns: tuple[SolveInfo, ...] = field(default=(), repr=False)


def combined(columns: list[SolveInfo]) -> SolveInfo:
    """The report for several right-hand sides."""
    worst = max(range(len(columns)), key=lambda k: (not columns[k].converged, columns[k].iterations))
    return replace(
        columns[worst],
        relative_residual=max(column.relative_residual for column in columns),
        message=f"Column {worst + 1} of {len(columns)} was the hardest. {columns[worst].message}",
        setup_seconds=sum(column.setup_seconds for column in columns),
        tried=tuple(dict.fromkeys(choice for column in columns for choice in column.tried)),
        columns=tuple(columns),
    )
