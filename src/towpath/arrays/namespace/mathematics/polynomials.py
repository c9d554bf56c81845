"""Polynomials as vectors of coefficients, the highest power's first. `linalg` has those that need a factorisation."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import full, zeros
from towpath.arrays.core.elementwise import as_arrays, ramp
from towpath.arrays.namespace.searching.selection import where
from towpath.arrays.namespace.shapes.editing import trim_zeros
from towpath.arrays.namespace.shapes.joining import concat
from towpath.arrays.namespace.shapes.manipulation import atleast_1d
from towpath.arrays.namespace.summaries import reductions

from .calculus import convolve

__all__ = ["polyadd", "polyder", "polydiv", "polyint", "polymul", "polysub", "polyval", "vander"]


def coefficients(*polynomials: Any) -> list[Array]:
    vectors = [atleast_1d(p) for p in as_arrays(*polynomials)]
    if shapes := [vector.shape for vector in vectors if vector.ndim != 1]:
        raise ValueError(f"A polynomial is a vector of coefficients, and this has shape {shapes[0]}.")
    return vectors


def polyval(p: Any, x: Any) -> Any:
    """The polynomial with coefficients `p`, the highest power's first, at `x`."""
    p, x = as_arrays(p, x)
    if not p.ndim:
        raise TypeError("polyval takes a sequence of coefficients, not one number.")
    total = where(x, x.dtype.type(0), x.dtype.type(0))  # zeros that take no memory
    for power in range(len(p)):
        total = total * x + p[power, ...]
    return total


def _of_one_length(a1: Any, a2: Any) -> list[Array]:
    pair = coefficients(a1, a2)
    length = max(map(len, pair))
    return [concat([zeros(length - len(p), p.dtype, device=p.device), p]) for p in pair]


def polyadd(a1: Any, a2: Any) -> Any:
    return operator.add(*_of_one_length(a1, a2))


def polysub(a1: Any, a2: Any) -> Any:
    return operator.sub(*_of_one_length(a1, a2))


def polymul(a1: Any, a2: Any) -> Any:
    """The product. The host waits, as leading zeros are dropped."""
    a, b = (trim_zeros(p, "f") for p in coefficients(a1, a2))
    a, b = (p if p.size else zeros(1, p.dtype, device=p.device) for p in (a, b))
    return convolve(a, b)


def polydiv(u: Any, v: Any) -> tuple[Array, Array]:
    """The quotient and the remainder. The host waits, as the remainder's leading zeros are dropped."""
    u, v = (p + 0.0 for p in coefficients(u, v))
    if not (u.size and v.size):
        raise ValueError("polydiv takes polynomials of at least one coefficient.")
    rest, steps = u.astype(np.result_type(u.dtype, v.dtype)), len(u) - len(v) + 1
    quotient = zeros(max(steps, 1), rest.dtype, device=u.device)
    for at in range(steps):
        quotient[at] = 1.0 / v[0] * rest[at]
        rest[at : at + len(v)] -= quotient[at] * v
    counts = ~(abs(rest) <= 1e-8)  # NumPy's threshold
    counts[-1] = True
    return quotient, rest[int(reductions.argmax(counts)) :]


def _order(name: str, m: int) -> int:
    if operator.index(m) < 0:
        raise ValueError(f"{name}: the order m is {m}, and cannot be negative.")
    return m


def _powers(p: Array) -> Any:
    """From `len(p)` down to 1."""
    return len(p) - ramp(p.shape, (1,), p._engine)


def polyder(p: Any, m: int = 1) -> Array:
    (result,) = coefficients(p)
    for _ in range(_order("polyder", m)):
        result = result[:-1] * _powers(result[:-1])
    return result


def polyint(p: Any, m: int = 1, k: Any = None) -> Array:
    """The `m`th antiderivative. `k` has the constant of each integration, or one for all."""
    result, constants = coefficients(p, 0.0 if k is None else k)
    if len(constants) != 1 and len(constants) < m:
        raise ValueError(f"polyint: k has {len(constants)} constants. Give one, or one for each of {m} integrations.")
    for at in range(_order("polyint", m)):
        result = concat([result / _powers(result), constants[at % len(constants), None]])
    return result


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Array:
    """A row of `N` powers for each element."""
    (x,) = as_arrays(x)
    if x.ndim != 1:
        raise ValueError(f"vander takes a vector, and this has shape {x.shape}.")
    powers = full((len(x), len(x) if N is None else N), 1, np.result_type(x.dtype, np.int64), device=x.device)
    rising = powers if increasing else powers[:, ::-1]
    rising[:, 1:] = x[:, None]
    rising[...] = reductions.cumprod(rising, axis=1)
    return powers
