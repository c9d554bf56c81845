cimport cython

from towpath.support.capi cimport *

@cython.final
cdef class Entry:
    cdef KernelStart _start
    cdef object _owner, _fault
