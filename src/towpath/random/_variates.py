"""The variates from which the other distributions are built."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from towpath.arrays import namespace
from towpath.arrays.core.array import Array
from towpath.arrays.core.creation import Place, full
from towpath.runtime.submission.queues import current_engine

from . import _samplers, _stream
from ._bit_generator import Philox
from ._stream import Formula, Sampler

LARGEST_COUNT = 9.2e18  # An int64 holds this, and many standard deviations more.
LARGEST_URN = 1e15  # Floats count its items exactly.


class Variates:
    """Each method is one draw: an array of this shape or, if the shape is None, one NumPy number."""

    def __init__(self, bits: Philox, shape: tuple[int, ...] | None, device: Place) -> None:
        self._bits, self._shape, self._device = bits, shape, device

    def uniform(self) -> Any:
        """Between 0 and 1, and never either."""
        return self._by_formula(_stream.open_fractions)

    def normal(self) -> Any:
        return self._by_formula(_stream.normals)

    def exponential(self) -> Any:
        return -np.log(self.uniform())

    def gamma(self, shape: Any) -> Any:
        return self.sampled(_samplers.gamma, np.float64, shape)

    def log_gamma(self, shape: Any) -> Any:
        return self.sampled(_samplers.log_gamma, np.float64, shape)

    def poisson(self, mean: Any) -> Any:
        return self.sampled(_samplers.poisson, np.int64, mean)

    def binomial(self, n: Any, p: Any) -> Any:
        rarer = self.sampled(_samplers.binomial, np.int64, n, np.minimum(p, 1 - p))
        return np.where(p > 0.5, n - rarer, rarer)

    def hypergeometric(self, good: Any, bad: Any, picks: Any) -> Any:
        return self.sampled(_samplers.hypergeometric, np.int64, good, bad, picks)

    def sampled(self, sampler: Sampler, dtype: DTypeLike, *parameters: Any) -> Any:
        given: Any = tuple(value if isinstance(value, Array) else np.float64(value) for value in parameters)
        if self._shape is None:
            return np.dtype(dtype).type(self._bits.next_draw().sample_on_host(sampler, given))
        count, engine = math.prod(self._shape), current_engine(self._device)
        if any(isinstance(value, Array) for value in given):
            columns = [
                namespace.broadcast_to(value.astype(np.float64, copy=False), self._shape)
                if isinstance(value, Array)
                else full(self._shape, value, device=engine.device)
                for value in given
            ]
            given = namespace.stack(columns, axis=-1).reshape(count, len(columns))
        return self._bits.next_draw().samples(sampler, given, count, dtype, engine).reshape(self._shape)

    def _by_formula(self, formula: Formula) -> Any:
        if self._shape is None:
            return self._bits.next_draw().pairs_on_host(formula, 1, np.float64)[0]
        count, engine = math.prod(self._shape), current_engine(self._device)
        return self._bits.next_draw().pairs(formula, count, np.float64, engine).reshape(self._shape)


def away_from_underflow(largest: Any) -> Any:
    """A factor for gamma variates' shapes that keeps the largest one's logarithm finite.

    With shapes so small, one variate dwarfs the others, and which one depends only on the shapes' ratios.
    """
    return np.where(largest < 1e-200, 1e150, 1.0)
