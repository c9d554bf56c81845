"""Copies and BLAS calls on column-major views on the current queue."""

from __future__ import annotations

from typing import Any

from towpath.backends.blas_call import BlasCall, ColumnMajor
from towpath.backends.contract import Direction, PitchedCopy
from towpath.runtime.core.views import View
from towpath.runtime.devices.engines import Engine
from towpath.runtime.interop.blas_calls import blas_operation, has_blas
from towpath.runtime.submission.submit import submit
from towpath.runtime.submission.transfers import copy_pitched


def _column_major(view: View) -> ColumnMajor:
    rows, columns = view.shape
    return ColumnMajor(view.address, rows, columns, view.strides[1] if columns > 1 else rows)


def copy_matrix(engine: Engine, destination: View, source: View) -> None:
    """A pitched copy. One view is on the engine's GPU. The other is pinned for it, or on a GPU of the same driver."""
    into, out_of = destination.engine.target.is_gpu, source.engine.target.is_gpu
    direction: Direction = "device" if into and out_of else "upload" if into else "download"
    to, of, size = _column_major(destination), _column_major(source), source.dtype.itemsize
    copy = PitchedCopy(direction, to.address, of.address, of.rows * size, of.columns, to.pitch * size, of.pitch * size)
    copy_pitched(engine, destination, source, copy)


def call_blas(routine: str, a: View, b: View, c: View, alpha: complex, beta: complex, **letters: Any) -> None:
    """Submits a BLAS call that writes `c`. The views are on one device. `letters` are a `BlasCall`'s options."""
    if not has_blas(c.engine):
        from . import _kernels  # Other devices need not import the compiler.

        return _kernels.call(routine, (a, b, c), alpha, beta, **letters)
    call = BlasCall(routine, c.dtype, _column_major(a), _column_major(b), _column_major(c), alpha, beta, **letters)
    submit(blas_operation(c.engine, routine, marked=True), (a, b), (c,), call)
