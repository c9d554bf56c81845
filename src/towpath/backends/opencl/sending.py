"""Launches on an OpenCL queue, by sending.h."""

from __future__ import annotations

from typing import Any

import cython

if not cython.compiled:
    from cython.cimports.towpath.backends.opencl.sending import tp_send_to_opencl, tp_set_buffer

    from towpath.backends.gpu.senders import Sender

CALLS = ("clSetKernelArg", "clEnqueueNDRangeKernel", "clFlush", "clCreateBuffer", "clReleaseMemObject")


def set_buffer(number: cython.size_t, handle: cython.size_t) -> None:
    """Says which buffer launches get for the addresses with this number. 0 is none."""
    with cython.nogil:
        tp_set_buffer(number, cython.cast(cython.p_void, handle))


@cython.cclass
class OpenClSender(Sender):
    if not cython.compiled:
        _opencl: Any

    def __init__(self, address_of: Any, queue: cython.size_t, context: cython.size_t, failure: Any) -> None:
        """`address_of` finds a call by its name, and `failure` makes an exception of that name and a status."""
        calls = cython.cast(cython.pointer[cython.size_t], cython.address(self._opencl.calls))
        for at, name in enumerate(CALLS):
            calls[cython.cast(cython.int, at)] = address_of(name)
        self._opencl.queue = cython.cast(cython.p_void, queue)
        self._opencl.context = cython.cast(cython.p_void, context)
        self._failure, self.is_timed = failure, True
        self.native.send, self.native.state = tp_send_to_opencl, cython.address(self._opencl)

    def take_error(self) -> Any:
        status: cython.int = self._opencl.status
        if not status:
            return None
        self._opencl.status = 0
        return self._failure(CALLS[self._opencl.failed_call], status)
