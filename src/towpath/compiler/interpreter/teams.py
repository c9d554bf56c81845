"""The team of an interpreted kernel, which has one thread."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from towpath.compiler.frontend.lowering import Teams
from towpath.compiler.frontend.reducers import UFUNCS, identity_of
from towpath.compiler.ir.types import Scalar, convert, running_dtype
from towpath.compiler.ir.values import LocalKind

from .numbers import as_term, as_type, converted


class InterpretedTeam:
    def __init__(self, indexes: tuple[int, ...], teams: Teams) -> None:
        self.index = indexes if teams.in_a_grid else indexes[0]
        self.size = teams.size
        self._item: Any = None
        self._private: list[tuple[Any, Any]] = []  # what the kernel sees, and every thread's copy

    def range(self, *bounds: Any) -> Iterator[Any]:
        items = itertools.product(*map(range, bounds[0])) if isinstance(bounds[0], tuple) else range(*bounds)
        for position, self._item in enumerate(items):
            for seen, copies in self._private:
                seen[...] = copies[position % self.size]
            yield self._item
            for seen, copies in self._private:
                copies[position % self.size] = seen

    def scratch(self, shape: Any, dtype: Any = float) -> Any:
        return np.empty(shape, dtype)

    def private(self, shape: Any, dtype: Any = float) -> Any:
        seen = np.zeros(shape, dtype)
        self._private.append((seen, np.zeros((self.size, *seen.shape), dtype)))
        return seen

    def scan(self, terms: Iterable[Any], result: Scalar, op: str = "sum", exclusive: bool = False) -> Iterator[Any]:
        total = _start(op, result)
        for term in terms:
            earlier, total = total, UFUNCS[op](total, as_term(term, total.dtype))
            yield self._item, as_type(earlier if exclusive else total, result)

    def sum(self, terms: Iterable[Any], result: Scalar | LocalKind) -> Any:
        return _fold("sum", terms, result)

    def min(self, terms: Iterable[Any], result: Scalar | LocalKind) -> Any:
        return _fold("min", terms, result)

    def max(self, terms: Iterable[Any], result: Scalar | LocalKind) -> Any:
        return _fold("max", terms, result)


def _start(op: str, result: Scalar) -> Any:
    return convert(identity_of(op, result).value, running_dtype(result.dtype))


def _fold(op: str, terms: Iterable[Any], result: Scalar | LocalKind) -> Any:
    start = _start(op, result) if isinstance(result, Scalar) else np.full(result.shape, _start(op, result.type))
    total = functools.reduce(UFUNCS[op], (as_term(term, start.dtype) for term in terms), start)
    return as_type(total, result) if isinstance(result, Scalar) else converted(total, result.type.dtype)
