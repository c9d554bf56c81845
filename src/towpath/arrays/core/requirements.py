"""Checks of an array's values that do not make the host wait."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from towpath.compiler.ir import nodes as ir
from towpath.compiler.ir.types import ArrayType, Scalar
from towpath.runtime.core.faults import caller
from towpath.runtime.devices.engines import Engine
from towpath.runtime.submission.programs import Program
from towpath.runtime.submission.queues import current_recording
from towpath.runtime.submission.submit import submit

from .array import Array


def refuse(invalid: Any, message: str, error: Any = ValueError) -> None:
    """Raises `error` if any element of `invalid` is true. A GPU checks it in a kernel, and the next wait raises."""
    invalid = invalid if isinstance(invalid, bool) else invalid.any()
    if isinstance(invalid, Array) and (invalid._engine.target.is_gpu or current_recording()):
        flag = invalid._view
        program = _checking_kernel(flag.engine, flag.signature.type, message, error, caller())
        submit(program.operation, (flag,), (), program.payload((1,), flag.packed))
    elif invalid:
        raise error(message)


@functools.lru_cache(maxsize=256)
def _checking_kernel(engine: Engine, flag_type: ArrayType, message: str, error: Any, where: str) -> Program:
    flag, invalid = ir.Array("flag", flag_type), ir.Var("invalid", Scalar(np.dtype(bool)))
    body = (ir.Load(invalid, flag, ()), ir.If(invalid, (ir.Fault(0),)))
    site = ir.Site(error, message, where)
    return Program(engine, ir.Kernel("check", (ir.Dimension.numbered(0),), (flag,), (), body, sites=(site,)))
