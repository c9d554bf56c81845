"""NumPy's `Generator`, drawing on a device."""

from __future__ import annotations

import math
import operator
from collections.abc import MutableSequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from towpath.arrays import namespace
from towpath.arrays.core.access import as_nonscalar
from towpath.arrays.core.array import Array, as_shape, checked_dtype
from towpath.arrays.core.creation import Place, Shape, asarray
from towpath.arrays.core.elementwise import apply, as_result, cast, laid_out
from towpath.arrays.core.masked import host_array
from towpath.arrays.core.missing import missing
from towpath.arrays.core.requirements import refuse
from towpath.errors import DeviceError
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_engine, current_recording, refuse_in_recording
from towpath.runtime.submission.recordings.recording import companion_of
from towpath.support.locks import library_lock

from . import _stream
from ._recorded import RecordedDraws
from ._stream import Draw, Formula

ON_THE_HOST = "Draw with NumPy's own generator, and upload the result with tp.asarray."

_counting = library_lock()


class Generator:
    """Random arrays, with the methods of NumPy's generator but a stream of its own, the same on every device.

    With no `size` and no array among its parameters, a method gives a plain number, as NumPy's does.
    """

    __module__ = "towpath.random"  # Pickles name it.

    def __init__(self, seed: Any = None) -> None:
        if isinstance(seed, np.random.Generator | np.random.BitGenerator | np.random.RandomState):
            raise TypeError("Towpath cannot continue one of NumPy's streams. Give an integer as the seed.")
        if not isinstance(seed, np.random.SeedSequence):
            seed = np.random.SeedSequence(seed.tolist() if isinstance(seed, Array) else seed)
        self.__setstate__((int(seed.generate_state(1, np.uint64).view(np.int64)[0]), 0))

    def __getstate__(self) -> tuple[int, int]:
        return self._key, self._draws

    def __setstate__(self, state: tuple[int, int]) -> None:
        refuse_in_recording("Creating, copying or seeding a random generator")
        self._key, self._draws = state

    def __getattr__(self, name: str) -> Any:
        raise missing("Towpath's Generator", name, np.random.Generator, ON_THE_HOST)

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

    def uniform(
        self,
        low: Any = 0.0,
        high: Any = 1.0,
        size: Shape | None = None,
        *,
        dtype: DTypeLike = np.float64,
        device: Place = None,
    ) -> Any:
        shape, device, (low, high) = _parameters(size, device, dtype, low, high)
        width = high - low
        is_infinite = ~apply(np.isfinite, width) if isinstance(width, Array) else not math.isfinite(width)
        refuse(is_infinite, "uniform: the range from low to high is not finite.", OverflowError)
        return _finished(low + width * self.random(shape, dtype, device=device), size)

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
        shape, device, (loc, scale) = _parameters(size, device, dtype, loc, scale)
        return _finished(loc + scale * self.standard_normal(shape, dtype, device=device), size)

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
        return _finished(apply(np.exp, exponent), size) if isinstance(exponent, Array) else float(np.exp(exponent))

    def exponential(
        self, scale: Any = 1.0, size: Shape | None = None, *, dtype: DTypeLike = np.float64, device: Place = None
    ) -> Any:
        _check_scale(scale)
        shape, device, (scale,) = _parameters(size, device, dtype, scale)
        return _finished(scale * self._standard(_stream.exponentials, shape, dtype, None, device), size)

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
        if size is not None and not math.prod(_shape(size)):  # An empty draw accepts any range, as in NumPy.
            low, high, endpoint = 0, 1, False
        low, high = (0, _integer_bound(low)) if high is None else (_integer_bound(low), _integer_bound(high))
        refuse(low > high if endpoint else low >= high, "integers: the range is empty, as high is not above low.")
        excluded = int(not endpoint)  # Subtracting this from an array's lowest value would wrap.
        refuse(low < least, f"integers: low is out of bounds for {element}.")
        refuse((high > most) & (high - excluded > most), f"integers: high is out of bounds for {element}.")
        if isinstance(low, int) and isinstance(high, int):
            high -= excluded
            if size is None:
                return self._reserve(1).integers_on_host(low, high, 1, element)[0]
            shape, engine = _shape(size), current_engine(device)
            return self._reserve(1).integers(low, high, math.prod(shape), element, engine).reshape(shape)
        wrapped = (bound % 2**64 if isinstance(bound, int) else bound for bound in (low, high))
        common, device, (low, high) = _parameters(size, device, np.uint64, *wrapped)
        assert common is not None
        words = self._reserve(1).pairs(_stream.bits, 2 * math.prod(common), np.uint64, current_engine(device))
        first, second = words[::2].reshape(common), words[1::2].reshape(common)
        return _finished(cast(low + _stream.up_to(first, second, high - low - excluded), element), size)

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
        engine = _engine(device, a, p)
        population, count = _population(a, axis, engine)
        shape = () if size is None else _shape(size)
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
        return _finished(namespace.take(population, chosen, axis=axis), size)

    def permutation(self, x: Any, axis: int = 0, *, device: Place = None) -> Any:
        """A copy of `x` in random order along an axis, or `range(x)` in random order."""
        engine = _engine(device, x)
        population, count = _population(x, axis, engine)
        order = self._order(count, engine)
        return order if population is None else namespace.take(population, order, axis=axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Puts an array or a list in random order, in place."""
        if isinstance(x, Array) and x.ndim:
            x[...] = self.permutation(x, axis)
        elif isinstance(x, MutableSequence) and axis == 0:
            items = list(x)
            keys = self._reserve(1).pairs_on_host(_stream.bits, len(items), np.uint64)
            for place, source in enumerate(np.argsort(keys, kind="stable").tolist()):
                x[place] = items[source]
        else:
            raise TypeError("shuffle takes a Towpath array that has an axis, or a list. Try permutation, for a copy.")

    def _reserve(self, count: int) -> Draw:
        """Advances by so many draws, and gives the first."""
        if recording := current_recording():
            draws: RecordedDraws = companion_of(recording, self, lambda: RecordedDraws(self._reserve))
            return draws.reserve(count)
        with _counting:
            self._draws += count
            return Draw(self._key, self._draws - count)

    def _standard(self, formula: Formula, size: Shape | None, dtype: DTypeLike, out: Any, device: Place) -> Any:
        element = _float_type(dtype)
        if out is not None:
            if not isinstance(out, Array) or out.dtype != element:
                raise TypeError(f"out must be a Towpath array of {element}, which is the dtype asked for.")
            if size is not None and _shape(size) != out.shape:
                raise ValueError(f"size is {size}, but out has shape {out.shape}. Leave size out.")
            out[...] = self._standard(formula, out.shape, element, None, _engine(device, out).device)
            return out
        if size is None:
            return float(self._reserve(1).pairs_on_host(formula, 1, element)[0])
        shape, engine = _shape(size), current_engine(device)
        return self._reserve(1).pairs(formula, math.prod(shape), element, engine).reshape(shape)

    def _order(self, count: int, engine: Engine) -> Any:
        return namespace.argsort(self._reserve(1).pairs(_stream.bits, count, np.uint64, engine), stable=True)

    def _weighted(self, p: Array, wanted: int, replace: bool) -> Any:
        if replace:
            totals = namespace.cumsum(p)
            return namespace.searchsorted(totals / totals[-1], self.random(wanted, device=p.device), side="right")
        # Of exponential variates with rates p, each is the smallest with a probability in proportion to its rate.
        return namespace.argsort(self.exponential(size=len(p), device=p.device) / p, stable=True)[:wanted].copy()


def _finished(numbers: Any, size: Shape | None) -> Any:
    """The draw as NumPy gives it: row-major whatever its parameters are, and a scalar only if there was no size."""
    if not isinstance(numbers, Array):
        return numbers
    return laid_out(as_result(numbers) if size is None else as_nonscalar(numbers), None)


def _shape(size: Shape) -> tuple[int, ...]:
    shape = as_shape(size)
    if min(shape, default=0) < 0:
        raise ValueError(f"size is {size}, but cannot be negative.")
    return shape


def _float_type(dtype: DTypeLike) -> np.dtype[Any]:
    if (element := np.dtype(dtype)) not in (np.float32, np.float64):
        raise TypeError(f"dtype is {element}, but random floats are float32 or float64.")
    return element


def _operand(value: Any) -> Any:
    return value if isinstance(value, Array | int | float) else host_array(value)


def _check_scale(scale: Any) -> None:
    refuse(_operand(scale) < 0, "A distribution's scale cannot be negative.")


def _integer_bound(bound: Any) -> Any:
    """A bound of `integers` as a Python int or an integer array. Floats are truncated, as in NumPy."""
    bound = _operand(bound)
    if not isinstance(bound, Array) and not np.ndim(bound):
        return int(bound)
    return bound if bound.dtype.kind in "iu" else bound.astype(np.int64)


def _engine(device: Place, *operands: Any) -> Engine:
    places = {operand.device for operand in operands if isinstance(operand, Array)}
    if device is not None or not places:
        places.add(current_engine(device).device)
    if len(places) > 1:
        names = " and ".join(sorted(map(str, places)))
        raise DeviceError(f"A draw and its parameters share one device, not {names}. Move them with to_device.")
    return current_engine(places.pop())


def _parameters(
    size: Shape | None, device: Place, dtype: Any, *values: Any
) -> tuple[tuple[int, ...] | None, Place, list[Any]]:
    """The draw's shape and device, and its parameters as numbers or as arrays of `dtype` on that device."""
    operands = [_operand(value) for value in values]
    if any(np.iscomplexobj(operand) for operand in operands):
        raise TypeError("A distribution's parameters are real. Draw the real and imaginary parts separately.")
    number = float if np.dtype(dtype).kind == "f" else np.dtype(dtype).type
    is_array = [isinstance(operand, Array) or np.ndim(operand) > 0 for operand in operands]
    if any(is_array):
        device = _engine(device, *operands).device
        common = np.broadcast_shapes(*(getattr(operand, "shape", ()) for operand in operands))
        size = common if size is None else size
        if np.broadcast_shapes(common, _shape(size)) != _shape(size):
            raise ValueError(f"Parameters of shape {common} do not broadcast to size {size}.")
    converted = [
        asarray(operand, device=device).astype(dtype, copy=False) if array else number(operand)
        for operand, array in zip(operands, is_array, strict=True)
    ]
    return None if size is None else _shape(size), device, converted


def _population(items: Any, axis: int, engine: Engine) -> tuple[Array | None, int]:
    """The array and its length, or None and the count where `items` is an integer."""
    items = _operand(items)
    if getattr(items, "ndim", 0):
        return asarray(items, device=engine.device), items.shape[normalize_axis_index(axis, items.ndim)]
    if (count := operator.index(items)) < 0:
        raise ValueError(f"The number of items is {count}, but cannot be negative.")
    return None, count


def _probabilities(p: Any, count: int, needed: int, engine: Engine) -> Array:
    p = _operand(p)
    if getattr(p, "shape", ()) != (count,):
        raise ValueError(f"choice: p must have shape ({count},), with a probability for each item.")
    tolerance = math.sqrt(np.finfo(np.float32 if p.dtype == np.float32 else np.float64).eps)
    p = p.astype(np.float64, copy=False)
    refuse(p < 0, "choice: a probability is negative.")
    refuse(~(abs(p.sum() - 1) <= tolerance), "choice: the probabilities do not add up to 1. Pass p / p.sum().")
    if needed > 1:
        refuse((p > 0).sum() < needed, "choice: too few probabilities are above 0 for replace=False.")
    return asarray(p, device=engine.device)
