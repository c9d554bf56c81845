"""The simulated driver's Fourier transforms."""

from __future__ import annotations

import math

import numpy as np

from towpath.backends.contract import Bytes, Span
from towpath.backends.fft_call import FftCall, FftLayout

from .contexts import Rejected


def workspace_bytes(layout: FftLayout) -> int:
    """As in cuFFT, only some lengths take any."""
    size = math.prod(layout.lengths)
    return layout.count * size * 16 if size & size - 1 else 0


def spans(call: FftCall) -> list[Span]:
    """The source, the result, and any workspace."""
    layout = call.layout
    if any(address % max(layout.source.itemsize, layout.result.itemsize) for address in (call.source, call.result)):
        raise Rejected("an address is not aligned for complex numbers")
    ends = (call.source, layout.source, layout.result.kind == "f"), (call.result, layout.result, True)
    found = [
        Span(start, start + layout.count * math.prod(layout.shape(dtype)) * dtype.itemsize, writes)
        for start, dtype, writes in ends
    ]
    size = workspace_bytes(layout)
    return [*found, Span(call.workspace, call.workspace + size, True)] if size else found


def run(call: FftCall, memories: list[Bytes]) -> None:
    layout, rank = call.layout, len(call.layout.lengths)
    source, result = (
        np.moveaxis(memory.view(dtype).reshape(*layout.shape(dtype), -1), -1, 0)
        if layout.is_interleaved
        else memory.view(dtype).reshape(-1, *layout.shape(dtype))
        for memory, dtype in zip(memories, (layout.source, layout.result), strict=False)
    )
    transform = getattr(np.fft, "i" * call.inverse + "r" * (layout.source != layout.result) + "fftn")
    with np.errstate(all="ignore"):
        result[...] = transform(source, layout.lengths, range(-rank, 0), "forward" if call.inverse else "backward")
    if layout.result.kind == "f":  # cuFFT promises neither what these give, nor what it leaves in the source.
        result[(source[:, [0, -1][: 2 - layout.lengths[0] % 2]].imag != 0).any(axis=1)] = np.nan
        source[...] = np.nan
