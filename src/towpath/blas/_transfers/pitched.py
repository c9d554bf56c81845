"""Copies a column-major matrix by the driver's two-dimensional copy, on the current queue."""

from __future__ import annotations

from towpath.backends.contract import Direction, PitchedCopy
from towpath.blas._operands.matrix import column_major
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.transfers import copy_pitched


def copy_matrix(engine: Engine, destination: View, source: View) -> None:
    """A pitched copy. One view is on the engine's GPU. The other is pinned for it, or on a GPU of the same driver."""
    into, out_of = destination.engine.target.is_gpu, source.engine.target.is_gpu
    direction: Direction = "device" if into and out_of else "upload" if into else "download"
    to, of, size = column_major(destination), column_major(source), source.dtype.itemsize
    copy = PitchedCopy(direction, to.address, of.address, of.rows * size, of.columns, to.pitch * size, of.pitch * size)
    copy_pitched(engine, destination, source, copy)
