"""`Reducer`, and the checks on what a reduction or scan is asked for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import TYPE_CHECKING, Any

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array, checked_dtype
from towpath.compiler.ir.types import type_of

if TYPE_CHECKING:
    from towpath.compiler.frontend.reducers import Reduction
    from towpath.compiler.ir import nodes as ir


@dataclass(frozen=True, eq=False)
class Reducer:
    """An `op` of your own. `combine(a, b)` must be associative, and `a` always comes before `b`.

    `identity` changes nothing that it is combined with. If it is a tuple, so are the terms and the results.
    """

    combine: Callable[[Any, Any], Any]
    identity: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "combine", getattr(self.combine, "kernel_function", self.combine))
        if not isinstance(self.combine, FunctionType):
            raise TypeError(
                f"Reducer takes a plain Python function, not {self.combine!r:.60}. Wrap it: lambda a, b: f(a, b)."
            )
        parts = self.identity if isinstance(self.identity, tuple) else (self.identity,)
        if not parts or not all(map(type_of, parts)):
            raise TypeError(f"A Reducer's identity is a number or a tuple of numbers, not {self.identity!r:.60}.")


def checked_reduction(op: Any, dtype: Any, out: Any, scan: ir.Scan | None) -> Reduction:
    from towpath.compiler.frontend.reducers import NAMES, Reduction  # Importing Towpath does not need the compiler.

    caller, ndim = ("parallel_scan", 1) if scan else ("parallel_reduce", 0)
    ops, dtypes, outs = (given if isinstance(given, tuple) else (given,) for given in (op, dtype, out))
    if not all(isinstance(part, Reducer) or (isinstance(part, str) and part in NAMES) for part in ops):
        raise ValueError(
            f"{caller}: op={op!r} is not available.\n"
            f"Use {', '.join(map(repr, NAMES))}, a tp.Reducer, or a tuple of them."
        )
    counts = {len(given) for given in (op, dtype, out) if isinstance(given, tuple)}
    for part in ops:
        if isinstance(part, Reducer) and isinstance(part.identity, tuple):
            if part is not op:
                raise ValueError(f"{caller}: a Reducer of tuples takes all the terms, so it must be the only op.")
            counts.add(len(part.identity))
    for array in outs if out is not None else ():
        if not isinstance(array, Array):
            raise TypeError(
                f"{caller}: out must be a {ndim}-d Towpath array or a tuple of them, not {type(array).__name__}."
            )
        if array.ndim != ndim or not view_of(array).writable:
            advice = "" if scan else "\nUse tp.empty(()), or x[i, ...] for one element of x."
            problem = "read-only" if array.ndim == ndim else f"not {ndim}-d"
            raise ValueError(f"{caller}: out is {problem}. It must be a writable {ndim}-d array.{advice}")
        counts.add(len(outs))
    if len(counts) > 1:
        raise ValueError(f"{caller}: op, dtype and out are for different numbers of terms.")
    return Reduction(
        counts.pop() if counts else None,
        ops,
        tuple(None if element is None else checked_dtype(element) for element in dtypes),
        tuple(None if array is None else view_of(array).signature.type for array in outs),
        scan,
    )
