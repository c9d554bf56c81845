"""NumPy's methods, as calls to the namespace's functions."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any


def forward(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        return getattr(sys.modules["towpath"], name)(self, *args, **options)

    method.__name__, method.__doc__ = name, f"`tp.{name}` of this array."
    return method


class Methods:
    __slots__ = ()

    sum, prod, min, max, any, all = map(forward, ("sum", "prod", "min", "max", "any", "all"))
    mean, var, std, argmin, argmax = map(forward, ("mean", "var", "std", "argmin", "argmax"))
    cumsum, cumprod, nonzero, take = map(forward, ("cumsum", "cumprod", "nonzero", "take"))
    clip, round, conj, conjugate = map(forward, ("clip", "round", "conj", "conjugate"))
