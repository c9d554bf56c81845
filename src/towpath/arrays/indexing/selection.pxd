cimport cython

from towpath.arrays.core.elementwise cimport *
from towpath.arrays.core.indexing cimport is_advanced, select

@cython.final
cdef class Index:
    cdef readonly Value positions
    cdef readonly Py_ssize_t axis, extent, stride
    cdef readonly object on_host

@cython.final
cdef class Selection:
    cdef readonly tuple shape
    cdef readonly object size
    cdef readonly View flat
    cdef Handle _x
    cdef View _rest
    cdef list _indexes
    cdef tuple _together
    cdef Py_ssize_t _place, _masks, _arrays

    cdef void _add(self, key, Py_ssize_t axis, View view)
    cdef _spread(self, rest, together)
    cdef Node _combined(self, strides)
    cpdef Node offsets(self)
