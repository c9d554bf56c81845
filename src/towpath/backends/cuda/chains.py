"""Launches on a CUDA stream, by chain.h."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.towpath.backends.cuda.chain import tp_destroy_chains, tp_send_to_cuda

if not cython.compiled:
    from towpath.backends.gpu.senders import Sender


CALLS = (
    *("cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernelEx", "cuGraphCreate", "cuGraphDestroy"),
    *("cuGraphAddKernelNode_v2", "cuGraphInstantiateWithFlags", "cuGraphExecDestroy"),
    *("cuGraphExecKernelNodeSetParams_v2", "cuGraphLaunch"),
)


@cython.cclass
class CudaSender(Sender):
    if not cython.compiled:
        _cuda: Any

    def __init__(self, driver: Any, stream: cython.size_t, context: cython.size_t, failure: Any) -> None:
        """`failure` makes an exception of a call's name and its status."""
        calls = cython.cast(cython.pointer[cython.size_t], cython.address(self._cuda.calls))
        for at, name in enumerate(CALLS):
            calls[cython.cast(cython.int, at)] = driver.address(name)
        self._cuda.stream, self._cuda.context = cython.cast(cython.p_void, stream), cython.cast(cython.p_void, context)
        self._failure, self.is_timed = failure, True
        self.native.send, self.native.state = tp_send_to_cuda, cython.address(self._cuda)

    def take_error(self) -> Any:
        status: cython.int = self._cuda.status
        if not status:
            return None
        self._cuda.status = 0
        return self._failure(CALLS[self._cuda.failed_call], status)

    def release_chains(self) -> None:
        tp_destroy_chains(cython.address(self._cuda))
