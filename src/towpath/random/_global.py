"""NumPy's older functions, which share one generator."""

from __future__ import annotations

import contextvars
from typing import Any

from numpy.typing import DTypeLike

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, Shape

from ._generator import Generator

__all__ = [
    "choice", "exponential", "lognormal", "normal", "permutation", "rand", "randint", "randn", "random", "seed",
    "shuffle", "standard_normal", "uniform",
]  # fmt: skip

_shared = contextvars.Context().run(Generator)  # The first use of this module may be inside a recording.

choice, exponential, lognormal, normal = _shared.choice, _shared.exponential, _shared.lognormal, _shared.normal
permutation, random, shuffle = _shared.permutation, _shared.random, _shared.shuffle
standard_normal, uniform = _shared.standard_normal, _shared.uniform


def seed(seed: Any = None) -> None:
    """Starts the shared generator again, as `default_rng(seed)` would."""
    _shared.__setstate__(Generator(seed).__getstate__())


def rand(*shape: int, device: Place = None) -> Any:
    return _shared.random(shape or None, device=device)


def randn(*shape: int, device: Place = None) -> Any:
    return _shared.standard_normal(shape or None, device=device)


def randint(
    low: Any, high: Any = None, size: Shape | None = None, dtype: DTypeLike = int, *, device: Place = None
) -> Any:
    drawn = _shared.integers(low, high, size, dtype, device=device)
    return int(drawn) if dtype is int and not isinstance(drawn, Array) else drawn
