"""Handing an array's values to NumPy."""

from __future__ import annotations

from collections.abc import Generator

import numpy as np

from towpath.errors import DeviceError
from towpath.runtime.claims import Claim
from towpath.runtime.interrupts import sure_block
from towpath.runtime.queues import refuse_in_recording
from towpath.runtime.state import claims
from towpath.runtime.transfers import Host
from towpath.runtime.views import View

from . import assignment
from .array import Array
from .protocols.holder import Holder


def _view_of(x: Array, caller: str) -> View:
    if not isinstance(x, Array):
        raise TypeError(f"{caller} takes a Towpath array, not a {type(x).__name__}. Create one with tp.asarray.")
    return x._view


def to_numpy(x: Array, out: Host | None = None) -> Host:
    """Waits, and copies the array's values into a new NumPy array, or into `out`."""
    view = _view_of(x, "to_numpy")
    if out is None:
        out = np.empty(view.shape, view.dtype)
    elif not isinstance(out, np.ndarray) or not np.can_cast(view.dtype, out.dtype, "same_kind"):
        raise TypeError(f"to_numpy: out must be a NumPy array that can hold {view.dtype}.")
    elif out.shape != view.shape or not out.flags.writeable:
        raise ValueError(f"to_numpy: out must be writable and have shape {view.shape}. Its shape is {out.shape}.")
    assignment.read(view, out)
    return out


@sure_block
def host_view(x: Array) -> Generator[Host]:
    """Waits, and lends a `cpu` array's own memory as a NumPy array until the block ends."""
    view = _view_of(x, "host_view")
    refuse_in_recording("host_view")
    if view.engine.gpu:
        raise DeviceError(f"host_view lends cpu arrays, and this is on {x.device}. Use tp.to_numpy(x) for a copy.")
    claim = Claim((), (view,), lent=True)
    lent = np.asarray(Holder(view))
    try:
        claim.acquire(view.engine)
        yield lent
    finally:
        lent.flags.writeable = False  # Later writes would be ordered with nothing.
        claims.pop(claim, None)  # Ctrl-C could keep `release` from starting.
        claim.release()
