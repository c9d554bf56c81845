"""One transform over an array's last axes, by SciPy or by cuFFT."""

from __future__ import annotations

import functools
import importlib
import math
import threading
from typing import Any, NamedTuple

import numpy as np

from towpath.support import settings

MOST_AXES = 3  # that cuFFT transforms at once
_PLANS_KEPT = 16
_SMALLEST_THREADED = 1 << 15  # elements


class Transform(NamedTuple):
    """One library call. Its arrays' dtypes choose real to complex, complex to complex, or (1-d) complex to real."""

    lengths: tuple[int, ...]
    inverse: bool
    norm: str

    def run(self, library: Any, x: Any, out: Any) -> Any:
        return self._by_scipy(x, out) if library is np else self._by_cufft(library, x, out)

    def _by_scipy(self, x: Any, out: Any) -> Any:
        name = "i" * self.inverse + "r" * (x.dtype != out.dtype) + "fftn"
        workers = settings.cpu_threads() if x.size >= _SMALLEST_THREADED else 1
        transform = getattr(importlib.import_module("scipy.fft"), name)
        return transform(x, self.lengths, range(-len(self.lengths), 0), self.norm, workers=workers)

    def _by_cufft(self, cupy: Any, x: Any, out: Any) -> None:
        to_real = out.dtype.kind == "f"
        # cuFFT overwrites a spectrum that it makes real, and reads real numbers in aligned pairs.
        if to_real or not x.flags.c_contiguous or x.data.ptr % (2 * x.real.itemsize):
            x = x.copy(order="C")
        if to_real:  # NumPy ignores the parts that no real signal's spectrum has, and cuFFT may not.
            x.imag[..., :1].fill(0)
            if self.lengths[0] % 2 == 0:
                x.imag[..., -1:].fill(0)
        cufft = cupy.cuda.cufft
        owner = cupy.cuda.Device().id, cupy.cuda.get_current_stream().ptr, threading.get_ident()
        plan = _plan(cufft, owner, self.lengths, x.shape, x.dtype.char, out.shape, out.dtype.char)
        plan.fft(x, out, cufft.CUFFT_INVERSE if self.inverse else cufft.CUFFT_FORWARD)
        count = math.prod(self.lengths)
        if self.norm == "ortho":
            out *= 1 / math.sqrt(count)
        elif self.inverse == (self.norm == "backward"):
            out *= 1 / count


@functools.lru_cache(_PLANS_KEPT)
def _plan(
    cufft: Any,
    owner: tuple[int, int, int],
    lengths: tuple[int, ...],
    source: tuple[int, ...],
    source_type: str,
    result: tuple[int, ...],
    result_type: str,
) -> Any:
    """A cached cuFFT plan. It owns a workspace, so each stream and thread has its own, unlike in CuPy's cache."""
    letters = {"f": "R", "d": "D", "F": "C", "D": "Z"}
    kind = getattr(cufft, f"CUFFT_{letters[source_type]}2{letters[result_type]}")
    rank = len(lengths)
    batch = math.prod(source[:-rank])
    if rank == 1:
        return cufft.Plan1d(lengths[0], kind, batch)
    read, written = source[-rank:], result[-rank:]
    layout = read, 1, math.prod(read), written, 1, math.prod(written)
    return cufft.PlanNd(lengths, *layout, kind, batch, "C", len(source) - 1, written[-1])
