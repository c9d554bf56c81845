"""The operation whose payload is a `BlasCall`, on any device."""

from __future__ import annotations

from towpath.backends.contract import Blas
from towpath.backends.cpu import host_blas
from towpath.backends.gpu.device import Stream
from towpath.runtime.core.claims import while_open
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.queues import current_lane
from towpath.runtime.submission.submit import Operation


def has_blas(engine: Engine) -> bool:
    """Whether the device has a BLAS library. If not, products are Towpath's own kernels."""
    return not engine.target.is_gpu or engine.offers(Blas)


def prepare_for_blas(engine: Engine) -> None:
    """Creates cuBLAS's handle and workspace for the current queue, making room for them if need be."""
    if engine.offers(Blas) and (lane := current_lane(engine)) and not lane.stream.has_blas:
        engine.pools[0].with_room("cuBLAS's workspace", lambda: while_open(engine, lane.stream.prepare_for_blas))


def blas_operation(engine: Engine, name: str, marked: bool = False) -> Operation:
    if not engine.gpu:
        return Operation(name, engine, run=host_blas.run)
    return Operation(name, engine, call=Stream.call_blas, marked=marked)
