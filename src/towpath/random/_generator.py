"""NumPy's `Generator`, drawing on a device."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import MutableSequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from towpath.arrays import namespace
from towpath.arrays.core.array import Array, checked_dtype
from towpath.arrays.core.creation import Place, Shape, asarray
from towpath.arrays.core.elementwise import apply, cast, into
from towpath.arrays.core.masked import host_array
from towpath.arrays.core.requirements import refuse
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_engine

from . import _stream
from ._arguments import as_operand, broadcast_parameters, check_out, checked_size, engine_for, finished, float_type
from ._bit_generator import Philox
from ._multivariate import Multivariate
from ._stream import Formula
from ._univariate import Univariate


class Generator(Univariate, Multivariate):
    """Random arrays, with the methods of NumPy's generator but a stream of its own, the same on every device.

    With no `size` and no array among its parameters, a method gives a plain number, as NumPy's does.
    """

    __module__ = "towpath.random"  # Pickles name it.

    def __init__(self, seed: Any = None) -> None:
        self.bit_generator = seed if isinstance(seed, Philox) else Philox(seed)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.bit_generator.__getstate__()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.bit_generator = Philox.__new__(Philox)
        self.bit_generator.__setstate__(state)

    def spawn(self, n_children: int) -> list[Generator]:
        """New generators, whose streams are independent of this one and of each other."""
        return [type(self)(child) for child in self.bit_generator.spawn(n_children)]

    def bytes(self, length: int) -> builtins.bytes:
        (count,) = checked_size(length)
        return builtins.bytes(self.bit_generator.next_draw().pairs_on_host(_stream.bits, -(-count // 8), "<u8").data)[
            :count
        ]

    def random(
        self,
        size: Shape | None = None,
        dtype: DTypeLike = np.float64,
        out: Array | None = None,
        *,
        device: Place = None,
    ) -> Any:
        """Floats in [0, 1)."""
        formula = _stream.short_fractions if np.dtype(dtype) == np.float32 else _stream.fractions
        return self._standard(formula, size, dtype, out, device)

    def standard_normal(
        self,
        size: Shape | None = None,
        dtype: DTypeLike = np.float64,
        out: Array | None = None,
        *,
        device: Place = None,
    ) -> Any:
        return self._standard(_stream.normals, size, dtype, out, device)

    def standard_exponential(
        self,
        size: Shape | None = None,
        dtype: DTypeLike = np.float64,
        method: str = "zig",
        out: Array | None = None,
        *,
        device: Place = None,
    ) -> Any:
        """`method` is accepted and ignored."""
        return self._standard(_stream.exponentials, size, dtype, out, device)

    def standard_gamma(
        self,
        shape: Any,
        size: Shape | None = None,
        dtype: DTypeLike = np.float64,
        out: Array | None = None,
        *,
        device: Place = None,
    ) -> Any:
        if out is None:
            return self.gamma(shape, size=size, dtype=dtype, device=device)
        check_out(out, size, dtype)
        return into(out, self.gamma(shape, size=out.shape, dtype=dtype, device=engine_for(device, out).device))

    def uniform(
        self,
        low: Any = 0.0,
        high: Any = 1.0,
        size: Shape | None = None,
        *,
        dtype: DTypeLike = np.float64,
        device: Place = None,
    ) -> Any:
        shape, device, (low, high) = broadcast_parameters(size, device, dtype, low, high)
        width = high - low
        is_infinite = ~apply(np.isfinite, width) if isinstance(width, Array) else not math.isfinite(width)
        refuse(is_infinite, "uniform: the range from low to high is not finite.", OverflowError)
        return finished(low + width * self.random(shape, dtype, device=device), size)

    def normal(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        size: Shape | None = None,
        *,
        dtype: DTypeLike = np.float64,
        device: Place = None,
    ) -> Any:
        _check_scale(scale)
        shape, device, (loc, scale) = broadcast_parameters(size, device, dtype, loc, scale)
        return finished(loc + scale * self.standard_normal(shape, dtype, device=device), size)

    def lognormal(
        self,
        mean: Any = 0.0,
        sigma: Any = 1.0,
        size: Shape | None = None,
        *,
        dtype: DTypeLike = np.float64,
        device: Place = None,
    ) -> Any:
        exponent = self.normal(mean, sigma, size, dtype=dtype, device=device)
        return finished(apply(np.exp, exponent), size) if isinstance(exponent, Array) else float(np.exp(exponent))

    def exponential(
        self, scale: Any = 1.0, size: Shape | None = None, *, dtype: DTypeLike = np.float64, device: Place = None
    ) -> Any:
        _check_scale(scale)
        shape, device, (scale,) = broadcast_parameters(size, device, dtype, scale)
        return finished(scale * self._standard(_stream.exponentials, shape, dtype, None, device), size)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Shape | None = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
        *,
        device: Place = None,
    ) -> Any:
        """From `low` up to `high`, or from 0 up to `low`. `high` itself is drawn only with `endpoint`."""
        element = checked_dtype(dtype)
        if element.kind not in "biu":
            raise TypeError(f"integers: dtype is {element}, but must be an integer type or bool.")
        least, most = (0, 1) if element.kind == "b" else (np.iinfo(element).min, np.iinfo(element).max)
        if size is not None and not math.prod(checked_size(size)):  # An empty draw accepts any range, as in NumPy.
            low, high, endpoint = 0, 1, False
        low, high = (0, low) if high is None else (low, high)
        if _is_listed(high) and not endpoint:  # No array holds 2**64.
            high, endpoint = _python_ints(high) - 1, True
        low, high = _integer_bound(low), _integer_bound(high)
        refuse(low > high if endpoint else low >= high, "integers: the range is empty, as high is not above low.")
        excluded = int(not endpoint)  # Subtracting this from an array's lowest value would wrap.
        refuse(low < least, f"integers: low is out of bounds for {element}.")
        refuse((high > most) & (high - excluded > most), f"integers: high is out of bounds for {element}.")
        if isinstance(low, int) and isinstance(high, int):
            high -= excluded
            if size is None:
                return self.bit_generator.next_draw().integers_on_host(low, high, 1, element)[0]
            shape, engine = checked_size(size), current_engine(device)
            return self.bit_generator.next_draw().integers(low, high, math.prod(shape), element, engine).reshape(shape)
        wrapped = (bound % 2**64 if isinstance(bound, int) else bound for bound in (low, high))
        common, device, (low, high) = broadcast_parameters(size, device, np.uint64, *wrapped)
        assert common is not None
        words = self.bit_generator.next_draw().pairs(
            _stream.bits, 2 * math.prod(common), np.uint64, current_engine(device)
        )
        first, second = words[::2].reshape(common), words[1::2].reshape(common)
        return finished(cast(low + _stream.up_to(first, second, high - low - excluded), element), size)

    def choice(
        self,
        a: Any,
        size: Shape | None = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
        *,
        device: Place = None,
    ) -> Any:
        """Picks from `a` along an axis, or from `range(a)`, with probabilities `p`. The order is always random."""
        engine = engine_for(device, a, p)
        population, count = _population(a, axis, engine)
        shape = () if size is None else checked_size(size)
        wanted = math.prod(shape)
        if count < (min(wanted, 1) if replace else wanted):
            raise ValueError(f"choice cannot pick {wanted} of {count} items{'' if replace else ' with replace=False'}.")
        if p is not None:
            chosen = self._weighted(_probabilities(p, count, 1 if replace else wanted, engine), wanted, replace)
        elif size is None:
            chosen = int(self.integers(count))
        elif replace:
            chosen = self.integers(max(count, 1), size=wanted, device=engine.device)
        else:
            chosen = self._order(count, engine)[:wanted].copy()
        chosen = chosen.reshape(shape) if isinstance(chosen, Array) else chosen
        if population is None:
            return int(chosen) if size is None else chosen
        return finished(namespace.take(population, chosen, axis=axis), size)

    def permutation(self, x: Any, axis: int = 0, *, device: Place = None) -> Any:
        """A copy of `x` in random order along an axis, or `range(x)` in random order."""
        engine = engine_for(device, x)
        population, count = _population(x, axis, engine)
        order = self._order(count, engine)
        return order if population is None else namespace.take(population, order, axis=axis)

    def permuted(self, x: Any, *, axis: int | None = None, out: Array | None = None, device: Place = None) -> Any:
        """`x` with each of its lines along an axis in a random order of its own. With no axis, all its elements."""
        engine = engine_for(device, x, out)
        x = asarray(x, device=engine.device)
        if out is not None and getattr(out, "shape", None) != x.shape:
            raise ValueError(f"permuted: out must be an array with the shape of x, {x.shape}.")
        if axis is None:
            return into(out, x.reshape(-1)[self._order(x.size, engine)].reshape(x.shape))
        keys = self.bit_generator.next_draw().pairs(_stream.bits, x.size, np.uint64, engine).reshape(x.shape)
        return into(out, namespace.take_along_axis(x, namespace.argsort(keys, axis), axis=axis))

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Puts an array or a list in random order, in place."""
        if isinstance(x, Array) and x.ndim:
            x[...] = self.permutation(x, axis)
        elif isinstance(x, MutableSequence) and axis == 0:
            items = list(x)
            keys = self.bit_generator.next_draw().pairs_on_host(_stream.bits, len(items), np.uint64)
            for place, source in enumerate(np.argsort(keys, kind="stable").tolist()):
                x[place] = items[source]
        else:
            raise TypeError("shuffle takes a Towpath array that has an axis, or a list. Try permutation, for a copy.")

    def _standard(self, formula: Formula, size: Shape | None, dtype: DTypeLike, out: Any, device: Place) -> Any:
        element = float_type(dtype)
        if out is not None:
            check_out(out, size, element)
            out[...] = self._standard(formula, out.shape, element, None, engine_for(device, out).device)
            return out
        if size is None:
            return float(self.bit_generator.next_draw().pairs_on_host(formula, 1, element)[0])
        shape, engine = checked_size(size), current_engine(device)
        return self.bit_generator.next_draw().pairs(formula, math.prod(shape), element, engine).reshape(shape)

    def _order(self, count: int, engine: Engine) -> Any:
        return namespace.argsort(
            self.bit_generator.next_draw().pairs(_stream.bits, count, np.uint64, engine), stable=True
        )

    def _weighted(self, p: Array, wanted: int, replace: bool) -> Any:
        if replace:
            totals = namespace.cumsum(p)
            return namespace.searchsorted(totals / totals[-1], self.random(wanted, device=p.device), side="right")
        # Of exponential variates with rates p, each is the smallest with a probability in proportion to its rate.
        return namespace.argsort(self.exponential(size=len(p), device=p.device) / p, stable=True)[:wanted].copy()


def _check_scale(scale: Any) -> None:
    refuse(as_operand(scale) < 0, "A distribution's scale cannot be negative.")


def _is_listed(bound: Any) -> bool:
    return isinstance(bound, list | tuple) or (isinstance(bound, np.ndarray) and bound.dtype.hasobject)


def _python_ints(bound: Any) -> Any:
    """NumPy would make floats of a list such as [1, 2**63], and round them."""
    return np.frompyfunc(int, 1, 1)(host_array(bound, object))


def _integer_bound(bound: Any) -> Any:
    """A bound of `integers` as a Python int or an integer array. Floats are truncated, as in NumPy."""
    if _is_listed(bound) and np.ndim(exact := _python_ints(bound)):
        try:
            return exact.astype(np.int64 if exact.max(initial=0) < 2**63 else np.uint64)
        except OverflowError:
            raise ValueError("integers: low or high is out of bounds for every integer type.") from None
    bound = as_operand(bound)
    if not isinstance(bound, Array) and not np.ndim(bound):
        return int(bound)
    return bound if bound.dtype.kind in "iu" else bound.astype(np.int64)


def _population(items: Any, axis: int, engine: Engine) -> tuple[Array | None, int]:
    """The array and its length, or None and the count where `items` is an integer."""
    items = as_operand(items)
    if getattr(items, "ndim", 0):
        return asarray(items, device=engine.device), items.shape[normalize_axis_index(axis, items.ndim)]
    if (count := operator.index(items)) < 0:
        raise ValueError(f"The number of items is {count}, but cannot be negative.")
    return None, count


def _probabilities(p: Any, count: int, needed: int, engine: Engine) -> Array:
    p = as_operand(p)
    if getattr(p, "shape", ()) != (count,):
        raise ValueError(f"choice: p must have shape ({count},), with a probability for each item.")
    tolerance = math.sqrt(np.finfo(np.float32 if p.dtype == np.float32 else np.float64).eps)
    p = p.astype(np.float64, copy=False)
    refuse(p < 0, "choice: a probability is negative.")
    refuse(~(abs(p.sum() - 1) <= tolerance), "choice: the probabilities do not add up to 1. Pass p / p.sum().")
    if needed > 1:
        refuse((p > 0).sum() < needed, "choice: too few probabilities are above 0 for replace=False.")
    return asarray(p, device=engine.device)
