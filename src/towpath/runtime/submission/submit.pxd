cimport cython

from towpath.backends.gpu.batches cimport Batch, KernelStarter
from towpath.runtime.core.claims cimport *
from towpath.runtime.core.ordering cimport order_on_device

@cython.final
cdef class Operation:
    cdef readonly EngineState engine
    cdef readonly object name, kind, run, start, call, nodes, kernel, sites
    cdef readonly LaneState lane
    cdef readonly Py_ssize_t launches
    cdef readonly bint marked, claimed
    cdef Operation _opening
    cdef KernelStarter _starter
    cdef object __weakref__

cdef object STALE

cpdef submit(Operation operation, reads, writes, payload)
cdef submit_planned(Operation operation, reads, writes, payload, Planned planned)
cdef LaneState lane_for(EngineState engine, scope)
cdef recording_in(scope)
cdef bint is_at_hand(View view, bint writes)
