"""BLAS calls on column-major views on the current queue."""

from __future__ import annotations

from typing import Any

from towpath.backends.blas_call import BlasCall
from towpath.blas._operands.matrix import column_major
from towpath.runtime.core.views import View
from towpath.runtime.interop.blas_calls import blas_operation, has_blas
from towpath.runtime.submission.submit import submit


def call_blas(routine: str, a: View, b: View, c: View, alpha: complex, beta: complex, **letters: Any) -> None:
    """Submits a BLAS call that writes `c`. The views are on one device. `letters` are a `BlasCall`'s options."""
    if not has_blas(c.engine):
        from . import kernels  # Other devices need not import the compiler.

        return kernels.call(routine, (a, b, c), alpha, beta, **letters)
    call = BlasCall(routine, c.dtype, column_major(a), column_major(b), column_major(c), alpha, beta, **letters)
    submit(blas_operation(c.engine, routine, marked=True), (a, b), (c,), call)
