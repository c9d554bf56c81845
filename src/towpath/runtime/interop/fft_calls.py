"""Submits a Fourier transform to a GPU's library."""

from __future__ import annotations

import numpy as np

from towpath.backends.fft_call import FftCall, FftLayout
from towpath.backends.gpu.device import Stream
from towpath.runtime.core import neighbours
from towpath.runtime.core.claims import while_open
from towpath.runtime.core.views import View
from towpath.runtime.submission.queues import current_lane
from towpath.runtime.submission.submit import Operation, submit

_BYTE = np.dtype(np.uint8)


def transform(name: str, layout: FftLayout, inverse: bool, source: View, result: View) -> None:
    """The workspace is an operand, so it is ordered, recorded and counted like any array."""
    engine = result.engine
    lane = current_lane(engine)
    assert lane is not None
    if (known := engine.plans.get(key := (name, layout))) is None:
        neighbours.keep_context(engine)
        size = engine.pools[0].with_room(
            "a transform's plan", lambda: while_open(engine, lambda: lane.stream.fft_plans.workspace_bytes(layout))
        )
        known = engine.plans[key] = Operation(name, engine, call=_run), size
    operation, size = known
    writes, address = [result, source] if result.dtype.kind == "f" else [result], 0
    if size:
        writes.append(workspace := engine.new_view((size,), _BYTE, lane))
        address = workspace.address
    submit(operation, (source,), writes, FftCall(layout, inverse, source.address, result.address, address))


def _run(stream: Stream, call: FftCall) -> None:
    stream.fft_plans.run(call)
