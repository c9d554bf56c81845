cimport cython

from towpath.support.capi cimport *

@cython.final
cdef class Site:
    cdef readonly object code
    cdef readonly int offset
    cdef readonly Py_ssize_t latest
    cdef bint ends_turns, is_read_again
    cdef unsigned unrollings, kernels
    cdef int line
    cdef dict inner

@cython.final
cdef class Code:
    cdef object code
    cdef bint is_ours
    cdef list sites

cdef Site user_site()
cdef Site step_site()
