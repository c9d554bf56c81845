"""The team of an interpreted kernel, which has one thread."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from .frontend import Teams
from .reducers import UFUNCS, identity_of
from .types import Scalar, convert


class InterpretedTeam:
    def __init__(self, indexes: tuple[int, ...], teams: Teams) -> None:
        self.index = indexes if teams.in_a_grid else indexes[0]
        self.size = teams.size

    def range(self, *bounds: Any) -> Iterable[Any]:
        return itertools.product(*map(range, bounds[0])) if isinstance(bounds[0], tuple) else range(*bounds)

    def scratch(self, shape: Any, dtype: Any = float) -> Any:
        return np.empty(shape, dtype)

    def sum(self, terms: Iterable[Any], result: Scalar) -> Any:
        return _fold("sum", terms, result)

    def min(self, terms: Iterable[Any], result: Scalar) -> Any:
        return _fold("min", terms, result)

    def max(self, terms: Iterable[Any], result: Scalar) -> Any:
        return _fold("max", terms, result)


def _fold(op: str, terms: Iterable[Any], result: Scalar) -> Any:
    values = [convert(each, result.dtype) for each in (identity_of(op, result).value, *terms)]
    return UFUNCS[op].reduce(np.array(values))
