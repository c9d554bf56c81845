from towpath.backends.cuda.chain cimport *

cdef class Calls:
    cdef readonly object _library
    cdef object _failure
    cdef dict _addresses

    cpdef address(self, name)
