"""One transform over a few axes, by a GPU's library or on the host."""

from __future__ import annotations

import importlib
import math
from typing import Any, NamedTuple

import numpy as np

from towpath.arrays.core.access import view_of
from towpath.arrays.core.array import Array
from towpath.arrays.core.assignment import copy_of, new_view
from towpath.arrays.core.indexing import permuted
from towpath.arrays.interop.delegation import delegate
from towpath.backends.contract import Fft
from towpath.backends.fft_call import FftLayout
from towpath.compiler.ir.types import DType
from towpath.runtime.interop import fft_calls
from towpath.runtime.interop.libraries import Routine
from towpath.support import settings

MOST_AXES = 3  # that cuFFT transforms at once
_SMALLEST_THREADED = 1 << 15  # elements


class Transform(NamedTuple):
    """One library call. The dtypes choose real to complex, complex to complex, or (1-d) complex to real."""

    name: str
    axes: tuple[int, ...]
    lengths: tuple[int, ...]  # of the signal along them
    inverse: bool
    norm: str
    source_shape: tuple[int, ...]
    source_dtype: DType
    shape: tuple[int, ...]
    dtype: DType

    def of(self, a: Array) -> Array:
        view = view_of(a)
        if not (view.engine.offers(Fft) and view.size):
            return delegate(Routine(self.name, self._on_host), [a], (self.shape, self.dtype))[0]
        result = self._on_gpu(a)
        if self.norm != "ortho" and self.inverse != (self.norm == "backward"):
            return result
        scaled: Array = result * math.prod(self.lengths) ** (-0.5 if self.norm == "ortho" else -1)
        return scaled

    def _on_host(self, _: Any, x: Any, out: Any) -> Any:
        name = "i" * self.inverse + "r" * (x.dtype != out.dtype) + "fft"
        if x.size < _SMALLEST_THREADED and len(self.axes) == 1:  # NumPy has the same code, and starts it sooner.
            getattr(np.fft, name)(x, *self.lengths, *self.axes, self.norm, out)
            return None
        workers = settings.cpu_threads() if x.size >= _SMALLEST_THREADED else 1
        transform = getattr(importlib.import_module("scipy.fft"), f"{name}n")
        return transform(x, self.lengths, self.axes, self.norm, workers=workers)

    def _on_gpu(self, a: Array) -> Array:
        view, rank, to_real = view_of(a), len(self.axes), self.dtype.kind == "f"
        is_interleaved = self.dtype == view.dtype and self.axes == tuple(range(rank)) and rank < a.ndim
        others = tuple(axis for axis in range(a.ndim) if axis not in self.axes)
        order = self.axes + others if is_interleaved else others + self.axes
        is_in_order = order == tuple(range(a.ndim))
        source = view if is_in_order else permuted(view, order)
        if to_real or not source.contiguous or source.address % max(view.dtype.itemsize, self.dtype.itemsize):
            source = copy_of(source)
        if to_real:  # NumPy ignores the parts that no real signal's spectrum has, and cuFFT may not.
            Array(source).imag[..., :: (self.lengths[0] + 1) // 2] = 0
        result = new_view(view.engine, tuple(self.shape[axis] for axis in order), self.dtype)
        count = math.prod(self.shape[axis] for axis in others)
        layout = FftLayout(self.lengths, count, view.dtype, self.dtype, is_interleaved)
        fft_calls.transform(self.name, layout, self.inverse, source, result)
        return Array(result if is_in_order else permuted(result, [order.index(axis) for axis in range(a.ndim)]))
