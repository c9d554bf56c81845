cimport cython

from towpath.runtime.core.deferred cimport *
from towpath.runtime.core.ordering cimport needed_by_host

cdef dict claims

cdef class Claim:
    cdef readonly object reads, writes
    cdef public LaneState lane
    cdef readonly bint lent
    cdef bint has_no_readers
    cdef readonly size_t thread

    cdef void begin(self, EngineState engine)
    cdef void end(self)

cdef Claim new_claim(reads, writes)
cpdef void wait_for_conflicts(reads, writes, bint lent=*, bint has_no_readers=*)
cpdef void refuse_unreplayed(views)
cdef bint is_any_lent()
