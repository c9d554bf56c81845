"""Gives an array's values to NumPy, as a copy or as a temporary view."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Generator
from types import FrameType

import numpy as np

from towpath.arrays.core import assignment
from towpath.arrays.core.array import Array
from towpath.arrays.core.masked import refuse_masked
from towpath.arrays.core.protocols.holder import Holder
from towpath.arrays.core.upper_layers import records
from towpath.errors import DeviceError
from towpath.runtime.core.claims import Claim
from towpath.runtime.core.state import claims
from towpath.runtime.core.views import View
from towpath.runtime.memory.exports import hold
from towpath.runtime.submission.queues import refuse_in_recording
from towpath.runtime.submission.transfers import Host
from towpath.support.interrupts import SureBlock, sure_block


def _checked_view(x: Array, caller: str) -> View:
    if not isinstance(x, Array):
        raise TypeError(f"{caller} takes a Towpath array, not a {type(x).__name__}. Create one with tp.asarray.")
    return x._view


def to_numpy(x: Array, out: Host | None = None) -> Host:
    """Waits, and copies the array's values into a new NumPy array, or into `out`."""
    if type(x) is not Array and isinstance(x, records.RecordArray):
        if out is not None:
            raise TypeError("to_numpy takes no out= for records. Pass one for each field.")
        return np.array(x)
    view = _checked_view(x, "to_numpy")
    if out is None:
        out = assignment.host_like(view)
    elif not isinstance(out, np.ndarray) or not np.can_cast(view.dtype, out.dtype, "same_kind"):
        raise TypeError(f"to_numpy: out must be a NumPy array that can hold {view.dtype}.")
    elif out.shape != view.shape or not out.flags.writeable:
        raise ValueError(f"to_numpy: out must be writable and have shape {view.shape}. Its shape is {out.shape}.")
    else:
        refuse_masked(out)
    assignment.read(view, out)
    return out


def host_view(x: Array) -> SureBlock[Host]:
    """Waits, and lends a `cpu` array's own memory as a NumPy array until the block ends.

    That array is then read-only. A slice of it that outlives the block shares the memory, like `np.from_dlpack(x)`.
    """
    return _lend(x, sys._getframe(1))


@sure_block
def _lend(x: Array, caller: FrameType) -> Generator[Host]:
    view = _checked_view(x, "host_view")
    refuse_in_recording("host_view")
    if view.engine.target.is_gpu:
        raise DeviceError(f"host_view lends cpu arrays, and this is on {x.device}. Use tp.to_numpy(x) for a copy.")
    claim = Claim((), (view,), lent=True)
    lent = np.asarray(holder := Holder(view))
    own_references = sys.getrefcount(lent)
    try:
        claim.acquire(view.engine)
        yield lent
    finally:
        try:
            lent.flags.writeable = False  # Later writes would be ordered with nothing.
            # Slices, memoryviews and tensors stay writable, and each holds a reference. The variable after `as` is
            # harmless, and sharing for its sake would make every copy to a GPU synchronous.
            if (others := sys.getrefcount(lent) - own_references) and others > _count_variables(caller, lent):
                hold(view, holder, shares=True)
        finally:
            claims.pop(claim, None)  # Ctrl-C could keep `release` from starting.
            claim.release()


def _count_variables(frame: FrameType, value: object) -> int:
    """How many of the frame's variables name the value."""
    variables = frame.f_locals
    count = sum(named is value for named in list(variables.values()))
    # Before Python 3.13 a function's frame keeps this copy of its variables, and so their values. Unless the program
    # has it too, from `locals()`, the references are the frame's, ours and the argument.
    if type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED and sys.getrefcount(variables) == 3:
        for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars):
            variables.pop(name, None)
    return count
