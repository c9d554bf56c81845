"""Reductions and scans for interpreted kernels: one term after another, by NumPy's own functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from towpath.compiler.frontend.reducers import UFUNCS
from towpath.compiler.ir import nodes as ir

from .numbers import as_term


def running_totals(fold: ir.Fold, terms: Sequence[tuple[Any, ...]], custom: Any) -> list[tuple[Any, ...]]:
    """The fold's results before any term, and after each. `custom` is the function of a `Reducer`."""

    def typed(values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(as_term(value, field.type.dtype) for value, field in zip(values, fold.left, strict=False))

    total = typed([start.value for start in fold.identity if isinstance(start, ir.Const)])
    if fold.op in ("argmin", "argmax"):
        best, totals = total[0], [(-1,)]
        for position, (term,) in enumerate(map(typed, terms)):
            wins = not position or getattr(np, fold.op)([best, term]) == 1
            best = term if wins else best
            totals.append((position,) if wins else totals[-1])
        return list(totals)
    found = [total]
    for term in map(typed, terms):
        combined = (
            custom(found[-1], term) if fold.takes_tuples else ((custom or UFUNCS[fold.op])(found[-1][0], term[0]),)
        )
        found.append(typed(combined))
    return found
