"""A stream's plans for Fourier transforms."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from typing import TYPE_CHECKING

from towpath.backends.fft_call import FftCall, FftLayout
from towpath.support.locks import new_lock

if TYPE_CHECKING:
    from .device import Stream

_MOST_PLANS = 64


class FftPlans:
    """A plan names its stream and its context, so it is destroyed before them. It owns no workspace."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._gpu, self._lock = stream, stream.gpu, new_lock()
        self._plans: OrderedDict[FftLayout, tuple[int, int]] = OrderedDict()  # by last use

    def workspace_bytes(self, layout: FftLayout) -> int:
        with self._lock:
            return self._plan(layout)[1]

    def run(self, call: FftCall) -> None:
        self._stream.flush()
        with self._lock:
            self._gpu.call(self._gpu.fft.call_fft, self._plan(call.layout)[0], call)

    def _plan(self, layout: FftLayout) -> tuple[int, int]:
        if layout not in self._plans:
            if len(self._plans) >= _MOST_PLANS:
                self._stream.wait()  # for the last uses of the older plans, of which there is no record
                self._destroy(_MOST_PLANS // 2)
            self._plans[layout] = self._gpu.call(self._gpu.fft.create_fft, layout, self._stream.handle)
        self._plans.move_to_end(layout)
        return self._plans[layout]

    def _destroy(self, count: int) -> None:
        with contextlib.ExitStack() as steps:
            for _ in range(count):
                steps.callback(self._gpu.call, self._gpu.fft.destroy_fft, self._plans.popitem(last=False)[1][0])

    def close(self) -> None:
        """Call it only after all the stream's work has ended."""
        self._destroy(len(self._plans))
