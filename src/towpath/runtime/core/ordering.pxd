from towpath.runtime.core.views cimport *

cdef void order_on_device(LaneState lane, submitter, View view, bint writes)
cpdef dict needed_by_host(reads, writes)
cpdef Stamp stamp_for(MemoryBlock block, LaneState lane, Py_ssize_t start, Py_ssize_t stop, bint writes)
