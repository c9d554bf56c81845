from towpath.backends.gpu.launch cimport *
from towpath.support.capi cimport *

cdef class Sender:
    cdef tp_sender native
    cdef public bint is_timed

    cpdef take_error(self)

cdef class PythonSender(Sender):
    cdef object _launch, _error

    cdef int send(self, tp_launch** launches, int count) noexcept
