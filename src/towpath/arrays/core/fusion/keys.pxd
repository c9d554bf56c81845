cimport cython

from towpath.support.capi cimport *

@cython.final
cdef class Key:
    cdef readonly bytes structure
    cdef readonly object sink
    cdef int* words
    cdef Py_ssize_t count, hashed

    cdef void point_at(self, int* words, Py_ssize_t count, sink)
    cdef Key kept(self)
