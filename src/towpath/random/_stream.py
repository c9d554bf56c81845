"""Turns Philox's bits into arrays of numbers.

Each block of a draw is two 64-bit words. The formulas on them serve kernels and NumPy arrays alike, which is how
small CPU arrays get the same numbers with no compiler.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import empty
from towpath.parallel.kernels import kernel
from towpath.parallel.patterns import parallel_for
from towpath.parallel.philox import philox
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.transfers import on_host

Formula = Callable[[Any, Any], tuple[Any, Any]]
Place = tuple[int, int, int]  # the key, a position in the result, and the draw's number
Sampler = Callable[..., Any]  # a function of a `Place` and the parameters, in the kernel language

_FEW_BLOCKS = 8  # Plain Python is quicker than NumPy up to here.


def bits(first: Any, second: Any) -> tuple[Any, Any]:
    return first, second


def fractions(first: Any, second: Any) -> tuple[Any, Any]:
    return (first >> 11) * 2.0**-53, (second >> 11) * 2.0**-53


def short_fractions(first: Any, second: Any) -> tuple[Any, Any]:
    """Two floats in [0, 1) with 24 bits each. In float32, a longer fraction could round up to 1."""
    return (first >> 40) * 2.0**-24, (second >> 40) * 2.0**-24


def open_fractions(first: Any, second: Any) -> tuple[Any, Any]:
    """Two floats that are neither 0 nor 1, nor exactly a half."""
    return ((first >> 12) + 0.5) * 2.0**-52, ((second >> 12) + 0.5) * 2.0**-52


def normals(first: Any, second: Any) -> tuple[Any, Any]:
    """Box and Muller's transform."""
    u, v = fractions(first, second)
    radius, angle = np.sqrt(-2 * np.log(1 - u)), 2 * math.pi * v
    return radius * np.cos(angle), radius * np.sin(angle)


def exponentials(first: Any, second: Any) -> tuple[Any, Any]:
    u, v = fractions(first, second)
    return -np.log1p(-u), -np.log1p(-v)


def up_to(first: Any, second: Any, largest: Any) -> Any:
    """An integer from 0 to `largest`: the words as a 128-bit fraction, times `largest + 1`. Its bias is below 2⁻⁶⁴."""
    upper, lower = _times_successor(first, largest)
    carried, _ = _times_successor(second, largest)
    return upper + (lower + carried < lower)


def _times_successor(x: Any, y: Any) -> tuple[Any, Any]:
    """The upper and lower words of `x * (y + 1)`, where `y + 1` may be 2**64."""
    x_low, x_high, y_low, y_high = x & 0xFFFFFFFF, x >> 32, y & 0xFFFFFFFF, y >> 32
    middle = x_high * y_low + (x_low * y_low >> 32)
    other = x_low * y_high + (middle & 0xFFFFFFFF)
    lower = x * y + x
    return x_high * y_high + (middle >> 32) + (other >> 32) + (lower < x), lower


def _words(key: int, block: int, draw: int) -> tuple[np.uint64, np.uint64]:
    a, b, c, d = philox(key, block, draw)
    return np.uint64(b) << 32 | np.uint64(a), np.uint64(d) << 32 | np.uint64(c)


def _fill_pairs(block: int, out: Any, formula: Formula, key: int, draw: int) -> None:
    first, second = _words(key, block, draw)
    out[2 * block], out[2 * block + 1] = formula(first, second)


def _fill_integers(block: int, out: Any, low: np.uint64, largest: np.uint64, key: int, draw: int) -> None:
    first, second = _words(key, block, draw)
    out[block] = out.dtype.type(low + up_to(first, second, largest))  # A negative number has wrapped.


def _fill_recorded_pairs(block: int, out: Any, formula: Formula, state: Any, draw: int) -> None:
    _fill_pairs(block, out, formula, int(state[0]), int(state[1]) + draw)


def _fill_recorded_integers(block: int, out: Any, low: np.uint64, largest: np.uint64, state: Any, draw: int) -> None:
    _fill_integers(block, out, low, largest, int(state[0]), int(state[1]) + draw)


def uniform_pair(place: Place, attempt: int) -> tuple[Any, Any]:
    """Two open fractions for an attempt at one number. Attempts count in the bits above any array's length."""
    key, position, draw = place
    first, second = _words(key, position + (attempt << 48), draw)
    return open_fractions(first, second)


def _fill_samples(at: int, out: Any, sampler: Sampler, numbers: Any, table: Any, key: int, draw: int) -> None:
    if table is None:
        out[at] = sampler((key, at, draw), *numbers)
    else:
        out[at] = sampler((key, at, draw), *table[at])


def _fill_recorded_samples(
    at: int, out: Any, sampler: Sampler, numbers: Any, table: Any, state: Any, draw: int
) -> None:
    _fill_samples(at, out, sampler, numbers, table, int(state[0]), int(state[1]) + draw)


_SAMPLES = kernel(_fill_samples), kernel(_fill_recorded_samples)
_PAIRS = kernel(_fill_pairs), kernel(_fill_recorded_pairs)
_INTEGERS = kernel(_fill_integers), kernel(_fill_recorded_integers)


class Draw(NamedTuple):
    """The random numbers of one call. Each depends only on the key, the call's number and its own position."""

    key: int
    number: int
    # In a recording, this gives an array that holds the key, and the number from which `number` counts.
    state_on: Callable[[Engine], Array] | None = None

    def pairs(self, formula: Formula, count: int, dtype: DTypeLike, engine: Engine) -> Array:
        if count <= engine.small:
            return self._from_host(lambda draw: draw.pairs_on_host(formula, count, dtype), count, dtype, engine)
        out = empty(count + count % 2, dtype, device=engine.device)
        self._launch(_PAIRS, len(out) // 2, engine, out, formula)
        return out[:count]

    def integers(self, low: int, high: int, count: int, dtype: DTypeLike, engine: Engine) -> Array:
        """Integers from `low` to `high`, both included."""
        if count <= engine.small:
            return self._from_host(lambda draw: draw.integers_on_host(low, high, count, dtype), count, dtype, engine)
        out = empty(count, dtype, device=engine.device)
        self._launch(_INTEGERS, count, engine, out, np.uint64(low % 2**64), np.uint64(high - low))
        return out

    def samples(self, sampler: Sampler, parameters: Any, count: int, dtype: DTypeLike, engine: Engine) -> Array:
        """`parameters` is a tuple of numbers, or an array with a row of them for each sample."""
        out = empty(count, dtype, device=engine.device)
        given = ((), parameters) if isinstance(parameters, Array) else (parameters, None)
        self._launch(_SAMPLES, count, engine, out, sampler, *given)
        return out

    def sample_on_host(self, sampler: Sampler, parameters: Any) -> Any:
        self._refuse_if_recorded()
        return sampler((self.key, 0, self.number), *parameters)

    def _launch(self, kernels: tuple[Any, Any], blocks: int, engine: Engine, *arguments: Any) -> None:
        if self.state_on is None:
            parallel_for(blocks, kernels[0], *arguments, self.key, self.number)
        else:
            parallel_for(blocks, kernels[1], *arguments, self.state_on(engine), self.number)

    def _from_host(self, numbers: Callable[[Draw], Any], count: int, dtype: DTypeLike, engine: Engine) -> Array:
        out = empty(count, dtype, device=engine.device)
        if count:
            reads = [] if self.state_on is None else [view_of(self.state_on(engine))]
            state = reads[0].as_numpy() if reads else (self.key, 0)
            target, offset = view_of(out).as_numpy(), self.number

            def fill() -> None:
                target[...] = numbers(Draw(int(state[0]), int(state[1]) + offset))

            on_host("random", engine, reads, (view_of(out),), fill)
        return out

    def pairs_on_host(self, formula: Formula, count: int, dtype: DTypeLike) -> Any:
        out = np.empty(count + count % 2, dtype)
        out[::2], out[1::2] = formula(*self._words_on_host(len(out) // 2))
        return out[:count]

    def integers_on_host(self, low: int, high: int, count: int, dtype: DTypeLike) -> Any:
        first, second = self._words_on_host(count)
        return (np.uint64(low % 2**64) + up_to(first, second, np.uint64(high - low))).astype(dtype)

    def _refuse_if_recorded(self) -> None:
        if self.state_on is not None:
            raise RuntimeError(
                "A plain random number cannot be drawn inside tp.record(), as every replay would repeat it.\n"
                "Draw an array. With size=(), it is 0-d."
            )

    def _words_on_host(self, blocks: int) -> tuple[Any, Any]:
        self._refuse_if_recorded()
        if blocks <= _FEW_BLOCKS:
            words = np.array([_words(self.key, block, self.number) for block in range(blocks)], np.uint64)
            return words.reshape(-1, 2)[:, 0], words.reshape(-1, 2)[:, 1]
        # `philox`, with its first and third words as the rows of one array, and its second and fourth of another.
        counters: Any = np.empty((2, 2, blocks), np.uint64)
        multiplied, mixed = counters
        multiplied[0], mixed[0] = np.arange(blocks), 0
        mixed[1], multiplied[1] = divmod(self.number, 2**32)
        factors = np.array([[0xD2511F53], [0xCD9E8D57]], np.uint64)
        key = np.array([[self.key & 0xFFFFFFFF], [self.key >> 32 & 0xFFFFFFFF]], np.uint64)
        steps = np.arange(10, dtype=np.uint64)[:, None, None] * np.array([[0x9E3779B9], [0xBB67AE85]], np.uint64)
        for round_key in key + steps & 0xFFFFFFFF:
            products = (multiplied * factors)[::-1]
            multiplied, mixed = products >> 32 ^ mixed ^ round_key, products & 0xFFFFFFFF
        first, second = mixed << 32 | multiplied
        return first, second
